//! The `Key=value` paragraphs of `scontrol show`.

use crate::commands::table::{Cell, Field};

/// Read from lines of words, of which each is printed as a pair:
///
/// - `Key` takes the value of the field of that name, and `Key:=Name` that of another;
/// - `Key=text` is printed as it stands;
/// - `?` after a word leaves it out if it has no value, and `!` if its text is empty;
/// - `+` before a word keeps it for `--details`.
///
/// A line whose words are all left out is left out. The line `@` stands for the lines that the caller adds.
pub struct Template<'t, R> {
    lines: Vec<Vec<Word<'t, R>>>,
    separator: &'static str,
    ending: &'static str,
}

enum Word<'t, R> {
    Text(&'static str),
    Pair { key: &'static str, field: &'t Field<R>, is_left_out: fn(&Cell) -> bool },
    AddedLines,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Form {
    pub details: bool,
    pub one_line: bool,
}

impl<'t, R> Template<'t, R> {
    /// A name means the first field of that name in `tables`.
    pub fn new(lines: &[&'static str], tables: &[&'t [Field<R>]], form: Form) -> Self {
        let read = |word: &'static str| {
            let word = if form.details { word.trim_start_matches('+') } else { word };
            (!word.starts_with('+')).then(|| Word::read(word, tables))
        };
        let (separator, ending) = if form.one_line { (" ", "\n") } else { ("\n   ", "\n\n") };
        Self { lines: lines.iter().map(|line| line.split(' ').filter_map(read).collect()).collect(), separator, ending }
    }

    pub fn write(&self, text: &mut String, row: &R, added_lines: &[String]) {
        let mut lines: Vec<String> = Vec::new();
        for line in &self.lines {
            if let [Word::AddedLines] = line.as_slice() {
                lines.extend_from_slice(added_lines);
                continue;
            }
            let words: Vec<_> = line.iter().filter_map(|word| word.spell(row)).collect();
            if words.len() == line.len() && !line.is_empty() || words.iter().any(|word| !word.is_empty()) {
                lines.push(words.join(" "));
            }
        }
        text.extend([&lines.join(self.separator), self.ending]);
    }
}

impl<'t, R> Word<'t, R> {
    fn read(word: &'static str, tables: &[&'t [Field<R>]]) -> Self {
        let is_left_out: fn(&Cell) -> bool = match word.chars().last() {
            Some('@') => return Self::AddedLines,
            Some('?') => |cell| matches!(cell, Cell::Absent(_)),
            Some('!') => |cell| matches!(cell, Cell::Absent("")),
            _ => |_| false,
        };
        let pair = word.trim_end_matches(['?', '!']);
        let (key, name) = pair.split_once(":=").unwrap_or((pair, pair));
        let field = tables.iter().copied().flatten().find(|field| field.is_named(name));
        debug_assert!(field.is_some() || name.is_empty() || name.contains('='), "no field is named {name}");
        field.map_or(Self::Text(word), |field| Self::Pair { key, field, is_left_out })
    }

    fn spell(&self, row: &R) -> Option<String> {
        match self {
            Self::Text(text) => Some((*text).into()),
            Self::Pair { key, field, is_left_out } => {
                Some(field.value(row)).filter(|cell| !is_left_out(cell)).map(|cell| format!("{key}={cell}"))
            }
            Self::AddedLines => None,
        }
    }
}
