//! The value of one field in one row.

use std::borrow::Cow;
use std::time::SystemTime;

use crate::commands::cli::printable;
use crate::model::text::{duration, hostlist, moment};
use crate::model::{Bytes, Name, Seconds, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    /// No value, and the word that stands for it, such as `(null)`. Sorts first.
    Absent(&'static str),
    /// No bound, and the word that stands for it. Sorts last.
    Unbounded(&'static str),
    Text(Cow<'a, str>),
    /// Names of hosts, which sort with their numbers compared as numbers.
    Hosts(Cow<'a, str>),
    Number(i64),
    /// With so many decimals.
    Real(f64, usize),
    /// Printed as the text; sorted, and given in JSON, as the number.
    Measure(i64, Cow<'a, str>),
    /// Printed like `5:00`.
    Short(Seconds),
    /// Printed like `00:05:00`.
    Long(Seconds),
    Moment(Timestamp),
}

impl<'a> Cell<'a> {
    pub const BLANK: Self = Self::Absent("");

    /// The value if there is one, or else the word.
    pub fn or(value: Option<impl Into<Self>>, word: &'static str) -> Self {
        value.map_or(Self::Absent(word), Into::into)
    }

    /// The names with commas between, or else the word.
    pub fn list(names: &'a [Name], word: &'static str) -> Self {
        match names {
            [] => Self::Absent(word),
            [name] => name.into(),
            _ => names.join(",").into(),
        }
    }

    /// The hosts folded into ranges, or else the word.
    pub fn hosts(names: impl IntoIterator<Item = &'a Name>, word: &'static str) -> Self {
        let mut names = names.into_iter().peekable();
        match (names.next(), names.peek()) {
            (None, _) => Self::Absent(word),
            (Some(only), None) => Self::Hosts(only.as_str().into()),
            (Some(first), Some(_)) => Self::Hosts(hostlist::fold(std::iter::once(first).chain(names)).into()),
        }
    }

    /// The text to print, which is built in `scratch` if the cell does not hold it.
    pub fn spell<'s>(&'s self, scratch: &'s mut String) -> &'s str {
        scratch.clear();
        match self {
            Self::Absent(word) | Self::Unbounded(word) => return word,
            Self::Text(text) | Self::Hosts(text) | Self::Measure(_, text) => match printable(text) {
                Cow::Borrowed(clean) => return clean,
                Cow::Owned(cleaned) => *scratch = cleaned,
            },
            Self::Number(number) => scratch.push_str(itoa::Buffer::new().format(*number)),
            Self::Real(number, decimals) => *scratch = format!("{number:.decimals$}"),
            Self::Short(seconds) => duration::push_short(scratch, *seconds),
            Self::Long(seconds) => duration::push_long(scratch, *seconds),
            Self::Moment(at) => *scratch = moment::format(*at, SystemTime::now().into()),
        }
        scratch
    }

    pub fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) | Self::Measure(number, _) | Self::Short(number) | Self::Long(number) => Some(*number),
            Self::Moment(at) => Some(at.0),
            _ => None,
        }
    }
}

impl std::fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.spell(&mut String::new()))
    }
}

macro_rules! cells_from {
    ($($source:ty => $convert:expr,)*) => {$(
        impl<'a> From<$source> for Cell<'a> {
            fn from(value: $source) -> Self {
                let convert: fn($source) -> Self = $convert;
                convert(value)
            }
        }
    )*};
}

cells_from! {
    &'a str => |text| Self::Text(text.into()),
    &'a Name => |name| name.as_str().into(),
    &'a String => |text| text.as_str().into(),
    String => |text| Self::Text(text.into()),
    &'a Bytes => |bytes| Self::Text(String::from_utf8_lossy(bytes)),
    i64 => Self::Number,
    i32 => |number| Self::Number(number.into()),
    u32 => |number| Self::Number(number.into()),
    u64 => |number| Self::Number(number.try_into().unwrap_or(i64::MAX)),
    usize => |number| Self::Number(number.try_into().unwrap_or(i64::MAX)),
    bool => |flag| Self::Number(flag.into()),
    Timestamp => Self::Moment,
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        Self::or(value, "")
    }
}
