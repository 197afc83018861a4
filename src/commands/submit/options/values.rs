//! The kinds of value that options take.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Mpi, Source};
use crate::model::text::{self, TextError, after_prefix, duration, excerpt, hostlist, items};
use crate::model::{Bytes, Constraint, Failure, FailureKind, Name, NodeCount};

/// The most that is read from a file that an option names.
const MAX_FILE_BYTES: u64 = 8 << 20;

pub struct Value<'a> {
    pub text: Cow<'a, str>,
    pub bytes: &'a [u8],
    pub source: &'a Source,
}

impl std::ops::Deref for Value<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

/// A value that is refused, by the way that Slurm words it, with the fix.
pub enum Bad {
    Value(String),
    Number(String),
    Worded(String, String),
    Unreadable(String, String),
    /// Slurm leaves it to the controller to refuse.
    Job(Failure),
}

impl From<TextError> for Bad {
    fn from(error: TextError) -> Self {
        Self::Value(error.into())
    }
}

pub type Parsed<T> = Result<T, Bad>;

pub fn put<T>(place: &mut T, value: impl Into<T>) -> Parsed<()> {
    *place = value.into();
    Ok(())
}

pub fn refused_as<T>(kind: FailureKind, read: Result<T, TextError>) -> Parsed<T> {
    read.map_err(|error| Bad::Job(kind.because(error)))
}

pub fn count(text: &str) -> Parsed<u32> {
    let count = text::scaled_count(text.trim()).and_then(|count| u32::try_from(count).ok());
    count
        .filter(|&count| count > 0 && count <= i32::MAX as u32)
        .ok_or(Bad::Number("write a whole number above zero".into()))
}

pub fn number<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.trim().parse().map_err(|_| Bad::Number("write a whole number".into()))
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
    let names = || choices.iter().map(|(name, _)| *name).filter(|name| !name.is_empty()).collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| Bad::Value(format!("`{}` is not one of {}", excerpt(text), names())))
}

/// A switch whose value may be left out.
pub fn switch(text: &str) -> Parsed<bool> {
    choice(text, &[("", true), ("yes", true), ("no", false), ("on", true), ("off", false), ("1", true), ("0", false)])
}

/// An empty value, as from a shell variable that is not set, takes the option back.
pub fn name(text: &str) -> Option<Name> {
    (!text.is_empty()).then(|| text.into())
}

pub fn unless_empty<T>(text: &str, read: impl Fn(&str) -> Result<T, TextError>) -> Result<Option<T>, TextError> {
    (!text.is_empty()).then(|| read(text)).transpose()
}

pub fn names(text: &str) -> Vec<Name> {
    distinct(items(text).map(Name::from).collect())
}

pub fn distinct(mut names: Vec<Name>) -> Vec<Name> {
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

pub fn bytes(value: &Value) -> Bytes {
    Bytes::from(value.bytes)
}

pub fn path(value: &Value) -> PathBuf {
    OsStr::from_bytes(value.bytes).into()
}

pub fn program(value: &Value) -> Option<PathBuf> {
    (!value.eq_ignore_ascii_case("none")).then(|| path(value))
}

pub fn file_contents(path: &Path) -> Parsed<Vec<u8>> {
    let mut contents = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut contents)) {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(contents),
        Ok(_) => Err(Bad::Value(format!("{} is over the limit of {} MiB", path.display(), MAX_FILE_BYTES >> 20))),
        Err(error) => Err(Bad::Value(format!("{} cannot be read: {error}", path.display()))),
    }
}

pub fn hosts(value: &Value) -> Parsed<Vec<Name>> {
    hosts_with_repeats(value).map(distinct)
}

/// A value with a slash in it names a file.
pub fn hosts_with_repeats(value: &Value) -> Parsed<Vec<Name>> {
    if value.contains('/') {
        return super::arbitrary::hosts_in_file(&path(value));
    }
    refused_as(FailureKind::NoSuchNode, hostlist::expand(value))
}

pub fn node_count(text: &str) -> Parsed<NodeCount> {
    let refuse =
        |error: TextError| Bad::Unreadable(format!("\"{}\" is not a valid node count", excerpt(text)), error.into());
    // A range without its low end starts at one.
    let range = if text.starts_with('-') { format!("1{text}") } else { text.into() };
    text::nodes::parse_count(&range).map_err(refuse)
}

pub fn constraint(text: &str) -> Parsed<Option<Box<Constraint>>> {
    Ok(refused_as(FailureKind::BadFeature, unless_empty(text, text::constraint::parse))?.map(Box::new))
}

pub fn minutes(text: &str) -> Parsed<Option<i64>> {
    Ok(duration::parse_limit(text)?.seconds())
}

pub fn priority(text: &str) -> Parsed<u32> {
    if text.eq_ignore_ascii_case("top") { Ok(u32::MAX - 2) } else { number(text) }
}

/// Whichever version of PMIx is named, the node's is used.
pub fn mpi(text: &str) -> Parsed<Mpi> {
    let kinds = [("none", Mpi::None), ("pmi2", Mpi::Pmi2), ("pmix", Mpi::Pmix), ("openmpi", Mpi::None)];
    choice(if after_prefix(text, "pmix_v").is_some() { "pmix" } else { text }, &kinds)
}
