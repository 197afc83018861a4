//! The `KEY=VALUE` language of `sacctmgr` and `sreport`: any case, and any start of a word will do.

use crate::commands::cli;
use crate::model::text::after_prefix;
use crate::model::{Failure, FailureKind, Name};

/// One argument, or one part of a line in a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair<'a> {
    pub key: &'a str,
    /// The `+` of `+=` or the `-` of `-=`.
    pub sign: Option<char>,
    pub value: &'a str,
}

impl<'a> Pair<'a> {
    /// `None` for a bare word.
    pub fn of(word: &'a str) -> Option<Self> {
        let (key, value) = word.split_once('=')?;
        let sign = key.chars().next_back().filter(|last| matches!(last, '+' | '-'));
        Some(Self { key: key.trim_end_matches(['+', '-']).trim(), sign, value: unquote(value) })
    }
}

pub fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

pub fn names(list: &str) -> Vec<Name> {
    list.split(',').map(unquote).filter(|name| !name.is_empty()).map(Name::from).collect()
}

/// Accounts and QOS are named in lower case.
pub fn lower_names(list: &str) -> Vec<Name> {
    names(&list.to_lowercase())
}

/// The meaning of the word that is spelt so, or else of the first that starts so.
pub fn lookup<T>(table: impl IntoIterator<Item = (&'static str, T)>, word: &str) -> Option<T> {
    let starts = |name: &str| !word.is_empty() && after_prefix(name, word).is_some();
    let matching = table.into_iter().filter(|(name, _)| starts(name));
    matching.min_by_key(|(name, _)| name.len() != word.len()).map(|(_, meaning)| meaning)
}

/// Like [`lookup`], with an error that lists the choices.
pub fn choose<T: Copy>(table: &[(&'static str, T)], word: &str, what: &str) -> Result<T, Failure> {
    lookup(table.iter().copied(), word).ok_or_else(|| {
        let choices: Vec<_> = table.iter().map(|(name, _)| *name).collect();
        let problem = if word.is_empty() { format!("no {what} was given") } else { format!("invalid {what}: {word}") };
        FailureKind::Other(problem).because(format!("the choices are: {}", choices.join(", ")))
    })
}

pub fn unknown(problem: String, word: &str, known: impl IntoIterator<Item = &'static str>) -> Failure {
    let hint = cli::nearest(word, known).map(|name| format!("did you mean `{name}`?"));
    FailureKind::Other(problem).because(hint.unwrap_or_default())
}
