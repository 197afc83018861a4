//! Output fields and the ways they are printed.
//!
//! A command declares each field once, as a [`Field`]. [`Layout`] prints fields as `squeue`, `sinfo` and `sprio` do,
//! [`Report`] as `sacct`, `sacctmgr`, `sshare` and `sreport` do, [`Order`] sorts by them, and [`json`] nests them.
//!
//! A table over rows that borrow is an associated constant: `impl<'a> Row<'a> { const FIELDS: &'a [Field<Self>] }`.

mod cell;
mod field;
mod indent;
pub mod json;
mod layout;
mod order;
mod report;
mod sheet;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

pub use cell::Cell;
pub use field::{Field, FieldNote, in_columns};
pub use json::Notation;
pub use layout::Layout;
pub use order::Order;
pub use report::{Report, Style};
pub use sheet::{Sheet, Source};

/// No column is padded further, so that a mistyped width cannot ask for all of memory.
const MAX_WIDTH: usize = 1 << 16;

/// Writes text to standard output. A closed pipe is an error to pass up, not a panic.
pub fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

/// Prints `text` and then each row, in a few large writes.
pub fn print_rows<T>(
    mut text: String,
    rows: impl IntoIterator<Item = T>,
    mut write_row: impl FnMut(&mut String, T),
) -> io::Result<()> {
    for row in rows {
        write_row(&mut text, row);
        if text.len() > 60 << 10 {
            print(&text)?;
            text.clear();
        }
    }
    print(&text)
}

/// Widths count bytes, as Slurm's do.
fn pad(line: &mut String, text: &str, width: usize, right: bool) {
    const BLANKS: &str = "                                ";
    if !right {
        line.push_str(text);
    }
    // A copy of a fixed length takes no call, so it is quicker to write too many.
    let end = line.len() + width.saturating_sub(text.len());
    while line.len() < end {
        line.push_str(BLANKS);
    }
    line.truncate(end);
    if right {
        line.push_str(text);
    }
}

fn cut(text: &str, width: usize) -> &str {
    &text[..text.floor_char_boundary(width)]
}

/// The width that `text` starts with, or zero, and the rest.
fn split_width(text: &str) -> (usize, &str) {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let width = if digits.is_empty() { 0 } else { digits.parse().unwrap_or(MAX_WIDTH) };
    (width.min(MAX_WIDTH), rest)
}
