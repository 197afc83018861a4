//! The loose spellings that `scontrol` takes: any case, any unique prefix, and `job 7` for `job=7`.

use crate::commands::{Verbatim, cli};
use crate::model::Name;
use crate::model::edits::ListEdit;
use crate::model::text::after_prefix;

/// Meanings, each under its spellings with blanks between.
pub type Vocabulary<T> = [(&'static str, T)];

/// The entry that `word` spells, or else the only one that it starts. The error is a hint.
pub fn find<'v, T>(vocabulary: &'v Vocabulary<T>, word: &str) -> Result<&'v (&'static str, T), String> {
    let whole = vocabulary.iter().find(|(names, _)| names.split(' ').any(|name| name.eq_ignore_ascii_case(word)));
    let started: Vec<_> = vocabulary.iter().filter(|(names, _)| starts_any(word, names)).collect();
    match (whole, started.as_slice()) {
        (Some(entry), _) | (None, &[entry]) => Ok(entry),
        (None, []) => match cli::nearest(word, vocabulary.iter().flat_map(|(names, _)| names.split(' '))) {
            Some(name) => Err(format!("did you mean `{name}`?")),
            None => Err(format!("these are known: {}", first_names(vocabulary))),
        },
        (None, several) => Err(format!("`{word}` could be any of: {}", first_names(several.iter().copied()))),
    }
}

pub fn starts_any(word: &str, names: &str) -> bool {
    !word.is_empty() && names.split(' ').any(|name| after_prefix(name, word).is_some())
}

pub fn first_name(names: &str) -> &str {
    names.split(' ').next().unwrap_or(names)
}

fn first_names<'v, T: 'v>(entries: impl IntoIterator<Item = &'v (&'static str, T)>) -> String {
    entries.into_iter().map(|(names, _)| first_name(names)).collect::<Vec<_>>().join(", ")
}

pub fn complaint(line: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Verbatim { line: line.into(), hint: hint.into() }.into()
}

/// One `Key=value`, `Key+=value` or `Key-=value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting<'a> {
    pub key: &'a str,
    pub change: Change,
    pub value: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Set,
    Add,
    Remove,
}

impl<'a> Setting<'a> {
    /// A word without `=` takes the next as its value, if that has none either.
    pub fn parse_all(words: &'a [String]) -> Vec<Self> {
        let mut words = words.iter().peekable();
        let mut settings = Vec::new();
        while let Some(word) = words.next() {
            let next_as_value =
                || (word.as_str(), words.next_if(|next| !next.contains('=')).map_or("", String::as_str));
            let (key, value) = word.split_once('=').unwrap_or_else(next_as_value);
            let change = if key.ends_with('+') {
                Change::Add
            } else if key.ends_with('-') {
                Change::Remove
            } else {
                Change::Set
            };
            let value = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value);
            settings.push(Self { key: key.trim_end_matches(['+', '-']), change, value });
        }
        settings
    }

    pub fn find<'v, T>(&self, vocabulary: &'v Vocabulary<T>) -> anyhow::Result<&'v (&'static str, T)> {
        find(vocabulary, self.key).map_err(|hint| self.unsupported(hint))
    }

    pub fn unsupported(&self, hint: impl Into<String>) -> anyhow::Error {
        let Self { key, value, .. } = self;
        complaint(format!("Update of this parameter is not supported: {key}={value}\nRequest aborted"), hint)
    }

    /// The value, of a key that takes no `+=` or `-=`.
    pub fn plain(&self) -> anyhow::Result<&'a str> {
        anyhow::ensure!(self.change == Change::Set, "{} takes `=`, not `+=` or `-=`", self.key);
        Ok(self.value)
    }

    /// With a sign before the value as another spelling of `+=` and `-=`.
    pub fn signed(&self) -> (Change, &'a str) {
        match (self.change, self.value.split_at_checked(1)) {
            (Change::Set, Some(("+", rest))) => (Change::Add, rest),
            (Change::Set, Some(("-", rest))) => (Change::Remove, rest),
            (change, _) => (change, self.value),
        }
    }

    /// The value's items, each to be added or removed. A sign before an item holds until the next sign.
    pub fn signed_items(&self, items: &[Name]) -> anyhow::Result<Vec<(Change, Name)>> {
        let mut change = if self.change == Change::Remove { Change::Remove } else { Change::Add };
        let mut signed = Vec::new();
        for item in items {
            let (sign, name) = Setting { key: self.key, change: Change::Set, value: item.as_str() }.signed();
            if sign != Change::Set {
                let agrees = self.change == Change::Set || self.change == sign;
                anyhow::ensure!(agrees, "`{item}` goes against the sign after {0}; write {0}=+A,-B", self.key);
                change = sign;
            }
            if !name.is_empty() {
                signed.push((change, Name::from(name)));
            }
        }
        Ok(signed)
    }
}

/// One edit for all the items. If some are added and some removed, it sets what becomes of `old`.
pub fn list_edit<T: Clone + PartialEq>(items: Vec<(Change, T)>, mut old: Vec<T>) -> ListEdit<T> {
    let first = items.first().map_or(Change::Add, |(change, _)| *change);
    if items.iter().all(|(change, _)| *change == first) {
        return first.of_list(items.into_iter().map(|(_, item)| item).collect());
    }
    for (change, item) in items {
        change.of_list(vec![item]).apply(&mut old);
    }
    ListEdit::Set(old)
}

impl Change {
    pub fn of_list<T>(self, items: Vec<T>) -> ListEdit<T> {
        match self {
            Self::Set => ListEdit::Set(items),
            Self::Add => ListEdit::Add(items),
            Self::Remove => ListEdit::Remove(items),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: &Vocabulary<u8> = &[("TimeLimit", 1), ("TimeMin", 2), ("JobName Name", 3), ("NameServer", 4)];

    #[test]
    fn a_key_is_found_in_any_case_and_by_any_unique_prefix() {
        let found = ["timelimit", "TIMEM", "name", "jobn"].map(|word| find(KEYS, word).unwrap().1);
        assert_eq!(found, [1, 2, 3, 3]);
        assert_eq!(find(KEYS, "time").unwrap_err(), "`time` could be any of: TimeLimit, TimeMin");
        assert_eq!(find(KEYS, "timelmit").unwrap_err(), "did you mean `TimeLimit`?");
        assert!(find(KEYS, "").is_err() && find(KEYS, "é").is_err());
    }

    #[test]
    fn settings_are_read_as_administrators_type_them() {
        let words = ["job", "7", "nice", "users+=a", "Comment=\"x=1\""].map(String::from);
        let read: Vec<_> = Setting::parse_all(&words).iter().map(|it| (it.key, it.change, it.value)).collect();
        let set = Change::Set;
        assert_eq!(read, [("job", set, "7"), ("nice", set, ""), ("users", Change::Add, "a"), ("Comment", set, "x=1")]);
    }
}
