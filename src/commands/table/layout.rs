//! Formats like `-o '%.18i %j'` and `-O JobID:18,Name`.

use std::borrow::Borrow;
use std::io;

use super::{Cell, Field, cut, pad, split_width};
use crate::commands::cli;

/// The width of a field that `-O` names without a colon.
const NAMED_WIDTH: usize = 20;

pub struct Layout<'t, R> {
    pub(super) prefix: String,
    pub(super) columns: Vec<Column<'t, R>>,
    /// The letters or names that match no field.
    unknown: Vec<String>,
}

pub(super) struct Column<'t, R> {
    pub(super) field: &'t Field<R>,
    /// Zero is as wide as the value.
    width: usize,
    right: bool,
    pub(super) suffix: String,
}

impl<'t, R> Layout<'t, R> {
    /// From `-o`. What names no field is printed as it stands.
    pub fn from_letters(fields: &'t [Field<R>], format: &str) -> Self {
        if format.eq_ignore_ascii_case("%all") {
            return Self::of_all_letters(fields);
        }
        let mut parts = format.split('%');
        let mut layout = Self::starting_with(parts.next().unwrap_or_default());
        for part in parts.filter(|part| !part.is_empty()) {
            let (right, width, rest) = split_size(part);
            let mut rest = rest.chars();
            let letter = rest.next();
            match fields.iter().find(|field| letter.is_some() && field.letter == letter) {
                Some(field) => layout.columns.push(Column { field, width, right, suffix: rest.as_str().into() }),
                None => {
                    let text = layout.columns.last_mut().map_or(&mut layout.prefix, |column| &mut column.suffix);
                    text.extend(["%", part]);
                    layout.unknown.push(letter.into_iter().collect());
                }
            }
        }
        layout
    }

    /// From `-O`. What names no field is left out.
    pub fn from_names(fields: &'t [Field<R>], format: &str) -> Self {
        if format.eq_ignore_ascii_case("all") {
            return Self::of_all_letters(fields);
        }
        let mut layout = Self::starting_with("");
        for part in format.split(',').filter(|part| !part.is_empty()) {
            let (name, (right, width, suffix)) = match part.split_once(':') {
                Some((name, size)) => (name, split_size(size)),
                None => (part, (false, NAMED_WIDTH, "")),
            };
            match fields.iter().find(|field| field.is_named(name)) {
                Some(field) => layout.columns.push(Column { field, width, right, suffix: suffix.into() }),
                None => layout.unknown.push(name.into()),
            }
        }
        layout
    }

    fn of_all_letters(fields: &'t [Field<R>]) -> Self {
        let letters = ('a'..='z').chain('A'..='Z');
        let known = letters.filter(|letter| fields.iter().any(|field| field.letter == Some(*letter)));
        Self::from_letters(fields, &known.map(|letter| format!("%{letter}")).collect::<Vec<_>>().join("|"))
    }

    fn starting_with(prefix: &str) -> Self {
        Self { prefix: prefix.into(), columns: Vec::new(), unknown: Vec::new() }
    }

    /// Says which parts of the format name no field. As in Slurm, the command carries on.
    pub fn warn(self, command: &str, fields: &[Field<R>]) -> Self {
        for word in &self.unknown {
            cli::error(command, format_args!("Invalid job format specification: {word}"));
            if let Some(name) = cli::nearest(word, fields.iter().flat_map(Field::names)).filter(|_| word.len() > 1) {
                cli::hint(command, format_args!("did you mean `{name}`?"));
            }
        }
        self
    }

    pub fn fields(&self) -> impl Iterator<Item = &'t Field<R>> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn header(&self) -> String {
        let mut line = String::new();
        self.write_line(&mut line, &mut String::new(), |field| Cell::Absent(field.header));
        line
    }

    /// A line of other cells in the same columns, such as the weights of `sprio -w`.
    pub fn write_line<'c>(&self, line: &mut String, scratch: &mut String, cell: impl Fn(&Field<R>) -> Cell<'c>) {
        separate(line, &self.prefix);
        for column in &self.columns {
            column.write(line, scratch, &cell(column.field));
            separate(line, &column.suffix);
        }
        line.push('\n');
    }

    pub fn print(&self, with_header: bool, rows: impl IntoIterator<Item = impl Borrow<R>>) -> io::Result<()> {
        let mut scratch = String::new();
        super::print_rows(if with_header { self.header() } else { String::new() }, rows, |text, row| {
            self.write_line(text, &mut scratch, |field| field.value(row.borrow()));
        })
    }
}

impl<R> Column<'_, R> {
    #[inline]
    pub(super) fn write(&self, line: &mut String, scratch: &mut String, cell: &Cell) {
        match (cell.spell(scratch), self.width) {
            (text, 0) => line.push_str(text),
            (text, width) if self.right && self.field.spills && !matches!(cell, Cell::Absent(_)) => {
                pad(line, text, width, true);
            }
            (text, width) => pad(line, cut(text, width), width, self.right),
        }
    }
}

/// What is between columns is nearly always too short to be worth a call to copy it.
pub(super) fn separate(line: &mut String, text: &str) {
    match text.as_bytes() {
        [] => {}
        [b' '] => line.push(' '),
        _ => line.push_str(text),
    }
}

/// `.12rest` is aligned on the right and twelve wide.
fn split_size(text: &str) -> (bool, usize, &str) {
    let unmarked = text.strip_prefix('.');
    let (width, rest) = split_width(unmarked.unwrap_or(text));
    (unmarked.is_some(), width, rest)
}
