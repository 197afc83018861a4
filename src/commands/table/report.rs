//! Formats like `-o JobID,JobName%20`, printed under a ruled header or between delimiters.

use std::borrow::Borrow;
use std::io;

use clap::{Arg, ArgMatches};

use super::{Cell, Field, cut, pad, split_width};
use crate::commands::cli;
use crate::model::{Failure, FailureKind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub no_header: bool,
    /// Parsable output, which is never padded or clipped.
    pub delimiter: Option<String>,
    /// The last value of a line is followed by the delimiter too.
    pub trailing: bool,
}

impl Style {
    /// `-n`, `-p` and `-P`.
    pub fn options() -> [Arg; 3] {
        [
            cli::flag("noheader", 'n', "Print no header"),
            cli::flag("parsable", 'p', "End each value with `|`").overrides_with("parsable2"),
            cli::flag("parsable2", 'P', "Put `|` between values"),
        ]
    }

    /// From [`Self::options`], and from `--delimiter` if the command has it.
    pub fn from_matches(matches: &ArgMatches) -> Self {
        let trailing = matches.get_flag("parsable");
        let chosen = matches.try_get_one::<String>("delimiter").ok().flatten();
        let delimiter = (trailing || matches.get_flag("parsable2")).then(|| chosen.map_or("|", String::as_str).into());
        Self { no_header: matches.get_flag("noheader"), delimiter, trailing }
    }
}

pub struct Report<'t, R> {
    columns: Vec<Column<'t, R>>,
    style: Style,
}

struct Column<'t, R> {
    field: &'t Field<R>,
    /// Zero is as wide as the value.
    width: usize,
    right: bool,
}

impl<'t, R> Report<'t, R> {
    /// A field is found by its whole name, or else as the first in `fields` whose name starts with the word. `ALL`
    /// is every field.
    pub fn new(fields: &'t [Field<R>], format: &str, style: Style) -> Result<Self, Failure> {
        let mut columns = Vec::new();
        for part in format.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (word, size) = part.split_once('%').map_or((part, None), |(word, size)| (word, Some(size)));
            if word.eq_ignore_ascii_case("all") {
                columns.extend(fields.iter().filter(|field| field.listed).map(|field| Column::new(field, size)));
            } else {
                columns.push(Column::new(find(fields, word)?, size));
            }
        }
        Ok(Self { columns, style })
    }

    pub fn fields(&self) -> impl Iterator<Item = &'t Field<R>> {
        self.columns.iter().map(|column| column.field)
    }

    /// Empty if the style has none.
    pub fn header(&self) -> String {
        let mut text = String::new();
        if self.style.no_header {
            return text;
        }
        let parsable = self.style.delimiter.is_some();
        self.write_line(&mut text, &mut String::new(), |column| {
            let header = column.field.header;
            Cell::Absent(if parsable || column.width == 0 { header } else { cut(header, column.width) })
        });
        if !parsable {
            self.write_line(&mut text, &mut String::new(), |column| "-".repeat(column.width).into());
        }
        text
    }

    pub fn write_row(&self, text: &mut String, scratch: &mut String, row: &R) {
        self.write_line(text, scratch, |column| column.field.value(row));
    }

    pub fn print(&self, rows: impl IntoIterator<Item = impl Borrow<R>>) -> io::Result<()> {
        let mut scratch = String::new();
        super::print_rows(self.header(), rows, |text, row| self.write_row(text, &mut scratch, row.borrow()))
    }

    fn write_line<'c>(&self, line: &mut String, scratch: &mut String, cell: impl Fn(&Column<R>) -> Cell<'c>) {
        for (position, column) in self.columns.iter().enumerate() {
            let cell = cell(column);
            let text = cell.spell(scratch);
            match &self.style.delimiter {
                Some(_) if !self.style.trailing && position + 1 == self.columns.len() => line.push_str(text),
                Some(delimiter) => line.extend([text, delimiter]),
                None => column.fit(line, &cell, text),
            }
        }
        line.push('\n');
    }
}

impl<'t, R> Column<'t, R> {
    fn new(field: &'t Field<R>, size: Option<&str>) -> Self {
        match size {
            Some(size) => {
                Self { field, width: split_width(size.trim_start_matches('-')).0, right: !size.starts_with('-') }
            }
            None => Self { field, width: field.width.unsigned_abs().into(), right: field.width >= 0 },
        }
    }

    /// Text that is too long ends in `+`, a date is cut, and a number overflows, as cutting would make it another.
    fn fit(&self, line: &mut String, cell: &Cell, text: &str) {
        let Self { width, right, .. } = *self;
        match cell {
            _ if width == 0 || text.len() <= width => pad(line, text, width, right),
            Cell::Number(_) | Cell::Real(..) | Cell::Short(_) | Cell::Long(_) => line.push_str(text),
            Cell::Moment(_) => pad(line, cut(text, width), width, right),
            _ => pad(line, &format!("{}+", cut(text, width - 1)), width, right),
        }
        line.push(' ');
    }
}

/// Fields of older Slurms that old scripts still ask for, and what took their place.
const RENAMED: [(&str, &str); 5] = [
    ("Reserved", "Planned"),
    ("ResvCPU", "PlannedCPU"),
    ("ResvCPURAW", "PlannedCPURAW"),
    ("AllocGRES", "AllocTRES"),
    ("ReqGRES", "ReqTRES"),
];

fn find<'t, R>(fields: &'t [Field<R>], word: &str) -> Result<&'t Field<R>, Failure> {
    let starts = |name: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let whole = fields.iter().find(|field| field.is_named(word));
    whole.or_else(|| fields.iter().find(|field| field.names().any(starts))).ok_or_else(|| {
        let is_there = |new: &&str| fields.iter().any(|field| field.is_named(new));
        let renamed = RENAMED.iter().find(|(old, _)| old.eq_ignore_ascii_case(word)).map(|(_, new)| *new);
        let nearest = renamed.filter(is_there).or_else(|| cli::nearest(word, fields.iter().flat_map(Field::names)));
        FailureKind::Other(format!("Invalid field requested: \"{word}\""))
            .because(nearest.map(|name| format!("did you mean `{name}`?")).unwrap_or_default())
    })
}
