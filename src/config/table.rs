//! What a row of a key table is, and how a line's pairs are applied through one.

use super::syntax::{ConfigError, Line, Pair, Warnings};
use crate::model::text::{duration, excerpt};

/// An error says what is wrong with the value, and the fix.
pub type Setter<T> = fn(&mut T, &str) -> Result<(), String>;

pub struct Key<T> {
    pub name: &'static str,
    /// Applied and shown where the file says nothing. Empty for none.
    pub default: &'static str,
    /// What it does, or why it does nothing.
    pub about: &'static str,
    pub support: Support,
    pub set: Setter<T>,
    pub style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Works,
    /// Tunes a part of Slurm that rota does without.
    Unneeded,
    /// Asks for something that rota does not do.
    Missing,
    /// Slurm itself has dropped it.
    Retired,
}

/// How `scontrol show config` prints the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Unit(&'static str),
    Upper,
    Lower,
    Duration,
    YesNo,
    /// May be given several times, and is printed with an index.
    Each,
    /// Printed only if the file sets it.
    IfSet,
    Hidden,
}

/// A key, for the manual.
pub struct KeyInfo {
    pub name: &'static str,
    pub default: &'static str,
    pub about: &'static str,
    pub support: Support,
}

pub const fn works<T>(name: &'static str, default: &'static str, about: &'static str, set: Setter<T>) -> Key<T> {
    Key { name, default, about, support: Support::Works, set, style: Style::Plain }
}

const fn inert<T>(name: &'static str, default: &'static str, about: &'static str, support: Support) -> Key<T> {
    Key { name, default, about, support, set: |_, _| Ok(()), style: Style::Plain }
}

pub const fn unneeded<T>(name: &'static str, default: &'static str, why: &'static str) -> Key<T> {
    inert(name, default, why, Support::Unneeded)
}

pub const fn missing<T>(name: &'static str, why: &'static str) -> Key<T> {
    inert(name, "", why, Support::Missing)
}

pub const fn retired<T>(name: &'static str) -> Key<T> {
    inert(name, "", "Slurm has retired it too, and it can be removed", Support::Retired).shown(Style::Hidden)
}

impl<T> Key<T> {
    pub const fn shown(mut self, style: Style) -> Self {
        self.style = style;
        self
    }

    /// For a key that is harmless with most values: `judge` remarks on the others.
    pub const fn judged(mut self, judge: Setter<T>) -> Self {
        self.set = judge;
        self
    }

    /// For a key without effect: the value that `scontrol show config` prints where the file has none.
    pub const fn unset(mut self, default: &'static str, style: Style) -> Self {
        self.default = default;
        self.shown(style)
    }

    /// Whether the value turns off, or leaves alone, what the key is about.
    fn asks_nothing(&self, value: &str) -> bool {
        ["", "0", "no", self.default].iter().any(|word| word.eq_ignore_ascii_case(value))
            || value.ends_with("none")
            || duration::is_unlimited(self.default)
                && (duration::is_unlimited(value) || value.eq_ignore_ascii_case("none"))
    }

    pub fn apply(&self, target: &mut T, value: &str) -> Result<(), String> {
        (self.set)(target, value).map_err(|problem| format!("{}: {problem}", self.name))
    }
}

/// Keys that set the same thing. Where both are given, the second counts, whichever comes first.
const RIVALS: [(&str, &str); 3] =
    [("Procs", "CPUs"), ("DefMemPerCPU", "DefMemPerNode"), ("MaxMemPerCPU", "MaxMemPerNode")];

pub fn overrules(stronger: &Pair, weaker: &Pair) -> bool {
    let names_amount = !["", "0"].contains(&stronger.value.as_str()) && !duration::is_unlimited(&stronger.value);
    names_amount && RIVALS.iter().any(|(weak, strong)| weaker.is(weak) && stronger.is(strong))
}

/// Whether one of the others overrules the pair, which is then warned about.
pub fn gives_way<'a>(
    line: &Line,
    pair: &Pair,
    others: impl IntoIterator<Item = &'a Pair>,
    warnings: &mut Warnings,
) -> bool {
    let Some(stronger) = others.into_iter().find(|other| overrules(other, pair)) else { return false };
    let overruled = format_args!("{} has no effect beside {}; keep one of them", pair.key, stronger.key);
    warnings.add_about_key(line, &pair.key, overruled, None);
    true
}

/// Stores a value that has been read.
pub fn put<V, E: Into<String>>(place: &mut V, value: Result<impl Into<V>, E>) -> Result<(), String> {
    *place = value.map_err(Into::into)?.into();
    Ok(())
}

pub trait Table<T: 'static>: IntoIterator<Item = &'static Key<T>> + Clone {
    fn named(self, name: &str) -> Result<&'static Key<T>, String> {
        self.clone().into_iter().find(|key| key.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let lower = excerpt(name).to_ascii_lowercase();
            let scored =
                self.into_iter().map(|key| (strsim::osa_distance(&lower, &key.name.to_ascii_lowercase()), key.name));
            let guess =
                scored.min().filter(|(distance, _)| *distance <= 2).map(|(_, name)| format!("; did you mean {name}?"));
            format!("{} is not a known key here{}", excerpt(name), guess.unwrap_or_default())
        })
    }

    /// The row for a pair. A key that is unknown or does nothing is warned about.
    fn look_up(self, line: &Line, pair: &Pair, warnings: &mut Warnings) -> Option<&'static Key<T>> {
        let key = self
            .named(&pair.key)
            .map_err(|problem| match super::neighbour_with(&pair.key) {
                Some(file) => format!("{} is not a known key here; it belongs in {file}", pair.key),
                None => problem,
            })
            .inspect_err(|problem| warnings.add_about_key(line, &pair.key, format_args!("ignored: {problem}"), None))
            .ok()?;
        let asks_nothing = key.asks_nothing(&pair.value);
        let support = if key.support == Support::Missing && asks_nothing { Support::Unneeded } else { key.support };
        let verdict = if support == Support::Missing { "is not supported" } else { "has no effect" };
        if support != Support::Works {
            warnings.add_about_key(
                line,
                key.name,
                format_args!("{} {verdict}: {}", key.name, key.about),
                Some(support),
            );
        }
        Some(key)
    }

    fn apply(self, target: &mut T, line: &Line, pairs: &[Pair], warnings: &mut Warnings) -> Result<(), ConfigError> {
        for pair in pairs {
            if gives_way(line, pair, pairs, warnings) {
                continue;
            }
            if let Some(key) = self.clone().look_up(line, pair, warnings) {
                key.apply(target, &pair.value).map_err(|problem| line.error(problem))?;
            }
        }
        Ok(())
    }

    fn defaults(self) -> T
    where
        T: Default,
    {
        let mut target = T::default();
        for key in self.into_iter().filter(|key| !key.default.is_empty()) {
            let applied = key.apply(&mut target, key.default);
            debug_assert_eq!(applied, Ok(()));
        }
        target
    }
}

impl<T: 'static, I: IntoIterator<Item = &'static Key<T>> + Clone> Table<T> for I {}

pub fn describe<T: 'static>(keys: impl Table<T>) -> Vec<KeyInfo> {
    let info = |key: &Key<T>| KeyInfo { name: key.name, default: key.default, about: key.about, support: key.support };
    let mut rows: Vec<_> = keys.into_iter().map(info).collect();
    rows.sort_by_key(|row| row.name.to_ascii_lowercase());
    rows
}
