//! One row of a command's table of fields.

use super::Cell;
use super::json::Shape;

/// A column that can be printed for rows of type `R`.
pub struct Field<R> {
    /// As help shows it. Matched in any case. Empty for a field that has only a letter.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub letter: Option<char>,
    pub header: &'static str,
    /// In a [`Report`](super::Report): the default width, negative to align on the left.
    pub width: i16,
    /// Part of `ALL` and of `--helpformat`.
    pub listed: bool,
    /// In a [`Layout`](super::Layout), aligned on the right, a long value overflows instead of being cut.
    pub(super) spills: bool,
    pub json: Option<(&'static str, Shape)>,
    value: Value<R>,
    rank: Option<fn(&R) -> Cell<'_>>,
}

enum Value<R> {
    Of(fn(&R) -> Cell<'_>),
    Fixed(&'static str),
}

/// What the compatibility page says of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldNote {
    pub name: &'static str,
    pub letter: Option<char>,
    /// What it always prints, if it is only accepted.
    pub fixed: Option<&'static str>,
}

impl<R> Field<R> {
    /// The header is the name, unless [`Self::header`] gives another.
    pub const fn new(name: &'static str, value: fn(&R) -> Cell<'_>) -> Self {
        Self::with_value(name, Value::Of(value))
    }

    /// A field for something that rota does not have: it is accepted, and prints what Slurm prints when it is unset.
    pub const fn fixed(name: &'static str, text: &'static str) -> Self {
        Self::with_value(name, Value::Fixed(text))
    }

    const fn with_value(name: &'static str, value: Value<R>) -> Self {
        Self {
            name,
            aliases: &[],
            letter: None,
            header: name,
            width: 10,
            listed: true,
            spills: false,
            json: None,
            rank: None,
            value,
        }
    }

    pub const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn letter(self, letter: char) -> Self {
        Self { letter: Some(letter), ..self }
    }

    pub const fn header(self, header: &'static str) -> Self {
        Self { header, ..self }
    }

    pub const fn width(self, width: i16) -> Self {
        Self { width, ..self }
    }

    /// For a field that does not sort by its value.
    pub const fn sorted_by(self, rank: fn(&R) -> Cell<'_>) -> Self {
        Self { rank: Some(rank), ..self }
    }

    pub const fn spills(self) -> Self {
        Self { spills: true, ..self }
    }

    pub const fn unlisted(self) -> Self {
        Self { listed: false, ..self }
    }

    /// Where `--json` puts it: keys with dots between.
    pub const fn json(self, path: &'static str, shape: Shape) -> Self {
        Self { json: Some((path, shape)), ..self }
    }

    pub fn value<'r>(&self, row: &'r R) -> Cell<'r> {
        match self.value {
            Value::Of(value) => value(row),
            Value::Fixed(text) => Cell::Absent(text),
        }
    }

    pub fn rank<'r>(&self, row: &'r R) -> Cell<'r> {
        self.rank.map_or_else(|| self.value(row), |rank| rank(row))
    }

    pub fn note(&self) -> FieldNote {
        let fixed = if let Value::Fixed(text) = self.value { Some(text) } else { None };
        FieldNote { name: self.name, letter: self.letter, fixed }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied()).filter(|name| !name.is_empty())
    }

    pub fn is_named(&self, word: &str) -> bool {
        self.names().any(|name| name.eq_ignore_ascii_case(word))
    }
}

/// Words in columns of one width, as `--helpformat` lists them.
pub fn in_columns(words: impl IntoIterator<Item = impl AsRef<str>>, width: usize, per_line: usize) -> String {
    let mut text = String::new();
    for (position, word) in words.into_iter().enumerate() {
        if position > 0 && position % per_line == 0 {
            text.push('\n');
        }
        super::pad(&mut text, word.as_ref(), width, false);
    }
    text + "\n"
}
