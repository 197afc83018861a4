//! The model as people write it and as Slurm prints it.

pub mod array;
pub mod constraint;
pub mod cron;
pub mod dependency;
pub mod dialect;
pub mod duration;
pub mod filename;
pub mod gres;
pub mod hostlist;
pub mod job_ref;
pub mod licenses;
pub mod mail;
pub mod moment;
pub mod nodes;
pub mod signal;
pub mod size;
pub mod tres;

#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::str::FromStr;

/// Quotes the text that could not be read, and says what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TextError(String);

impl TextError {
    /// Reads "`text` is not `what`: `fix`".
    pub fn new(text: &str, what: &str, fix: impl Display) -> Self {
        Self(format!("`{}` is not {what}: {fix}", excerpt(text)))
    }
}

impl From<TextError> for String {
    fn from(error: TextError) -> Self {
        error.0
    }
}

/// As much of a text as a message should quote.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A number written in digits alone: no sign and no blank.
pub fn digits<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Parts a text after its leading digits.
pub fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// A count with an optional binary multiplier, such as `4` or `2k`.
pub fn scaled_count(text: &str) -> Option<u64> {
    let (number, suffix) = split_number(text);
    let power = match suffix.to_ascii_lowercase().as_str() {
        "" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        "p" | "pb" | "pib" => 5,
        _ => return None,
    };
    digits::<u64>(number)?.checked_mul(1024u64.pow(power))
}

/// What follows `prefix`, which may be in either case.
pub fn after_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The items of a comma-separated list, trimmed, without the empty ones.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Splits at separators that are not between square brackets, and drops empty pieces.
fn split_outside_brackets(text: &str, is_separator: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let splits = move |character| {
        inside = (inside || character == '[') && character != ']';
        !inside && is_separator(character)
    };
    text.split(splits).filter(|piece| !piece.is_empty())
}
