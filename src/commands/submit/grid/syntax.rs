//! The rows of a dialect's tables, and how words are read through them.

use std::ffi::OsString;

use super::translation::Translation;
use crate::commands::cli;
use crate::commands::submit::options::{Mistake, Source};
use crate::model::Dialect;
use crate::model::text::excerpt;

/// An error is the fix.
pub type Action = fn(&mut Translation, &str) -> Result<(), String>;

/// An option or a resource.
pub struct Row {
    /// An option as a manual has it, with a word for each value: `-pe NAME SLOTS`. Of a resource, all its names.
    pub spelling: &'static str,
    /// What it does, or why it does nothing.
    pub about: &'static str,
    /// Several values come joined by a blank. `None` is accepted with a hint.
    pub action: Option<Action>,
}

pub const fn works(spelling: &'static str, about: &'static str, action: Action) -> Row {
    Row { spelling, about, action: Some(action) }
}

pub const fn ignored(spelling: &'static str, why: &'static str) -> Row {
    Row { spelling, about: why, action: None }
}

impl Row {
    pub fn name(&self) -> &'static str {
        self.spelling.split(' ').next().unwrap_or_default()
    }

    pub fn apply(&self, job: &mut Translation, name: &str, value: &str) -> Result<(), String> {
        match self.action {
            Some(action) => return action(job, value),
            None => job.hints.push(format!("{}{name} has no effect: {}", job.source, self.about)),
        }
        Ok(())
    }
}

pub fn resource(table: &'static [Row], name: &str) -> Option<&'static Row> {
    table.iter().find(|row| row.spelling.split(' ').any(|each| each.eq_ignore_ascii_case(name)))
}

/// `otherwise` is the fix for a name that is near none of the table's.
pub fn unknown_resource(table: &[Row], name: &str, otherwise: &str) -> String {
    let nearest = cli::nearest(name, table.iter().flat_map(|row| row.spelling.split(' ')));
    let fix = nearest.map_or_else(|| otherwise.to_owned(), |known| format!("did you mean {known}?"));
    format!("`{}` is not a known resource; {fix}", excerpt(name))
}

pub fn options_of(dialect: Dialect) -> &'static [Row] {
    if dialect == Dialect::GridEngine { super::engine::OPTIONS } else { super::pbs::OPTIONS }
}

/// Each table under its title.
pub fn tables() -> [(&'static str, &'static [Row]); 4] {
    [
        ("qsub options for Torque and PBS", super::pbs::OPTIONS),
        ("qsub resources for Torque and PBS", super::pbs_resources::RESOURCES),
        ("qsub options for Grid Engine", super::engine::OPTIONS),
        ("qsub resources for Grid Engine", super::engine_resources::RESOURCES),
    ]
}

/// Options with their values, and the words after them.
pub type Scanned<'a> = (Vec<(&'static Row, String)>, &'a [OsString]);

/// PBS's options are letters that may be grouped and may have their value attached; Grid Engine's are whole words.
pub fn scan<'a>(dialect: Dialect, mut words: &'a [OsString], source: &Source) -> Result<Scanned<'a>, Mistake> {
    let table = options_of(dialect);
    let mut found = Vec::new();
    while let Some(word) =
        words.first().map(|word| word.to_string_lossy()).filter(|word| word.starts_with('-') && word.len() > 1)
    {
        if word == "--" {
            break;
        }
        words = &words[1..];
        let mut rest = &word[1..];
        while !rest.is_empty() {
            let fits = |row: &&Row| {
                if dialect == Dialect::Pbs { rest.starts_with(&row.name()[1..]) } else { row.name() == word }
            };
            let row = table.iter().find(fits).ok_or_else(|| unknown(table, &word, source))?;
            rest = &rest[row.name().len() - 1..];
            let wanted = row.spelling.matches(' ').count();
            let mut values: Vec<_> =
                (wanted > 0 && !rest.is_empty()).then(|| std::mem::take(&mut rest).to_owned()).into_iter().collect();
            let lacking = || {
                Mistake::error(format_args!("{} needs a value", row.name()))
                    .hint(format_args!("{source}write {}", row.spelling))
            };
            let (taken, after) = words.split_at_checked(wanted - values.len()).ok_or_else(lacking)?;
            values.extend(taken.iter().map(|word| word.to_string_lossy().into_owned()));
            words = after;
            found.push((row, values.join(" ")));
        }
    }
    Ok((found, words))
}

fn unknown(table: &[Row], word: &str, source: &Source) -> Mistake {
    let fix = cli::nearest(word, table.iter().map(Row::name))
        .map_or_else(|| "remove it; `qsub --help` lists the options".into(), |name| format!("did you mean {name}?"));
    Mistake::error(format_args!("unknown option {}", excerpt(word))).hint(format_args!("{source}{fix}"))
}
