//! Values that several tables of fields print alike.

use serde::{Serialize, Serializer};

use crate::commands::table::Cell;
use crate::commands::table::json::{Shape, Shaped};
use crate::model::text::{hostlist, size};
use crate::model::{Exit, Grant, Name, Seconds, TimeLimit};

pub const NULL: &str = "(null)";
pub const NA: &str = "N/A";

/// The text, or the word if it is empty.
pub fn filled<'a>(text: impl Into<Cell<'a>>, word: &'static str) -> Cell<'a> {
    match text.into() {
        Cell::Text(text) if text.is_empty() => Cell::Absent(word),
        cell => cell,
    }
}

/// `spell` is [`Cell::Short`] or [`Cell::Long`].
pub fn limit(limit: TimeLimit, spell: fn(Seconds) -> Cell<'static>) -> Cell<'static> {
    limit.seconds().map_or(Cell::Unbounded("UNLIMITED"), spell)
}

pub fn bound<'a>(most: Option<impl Into<Cell<'a>>>) -> Cell<'a> {
    most.map_or(Cell::Unbounded("UNLIMITED"), Into::into)
}

/// A number that is printed as some other text.
pub fn measure(number: u64, text: impl Into<std::borrow::Cow<'static, str>>) -> Cell<'static> {
    Cell::Measure(number.try_into().unwrap_or(i64::MAX), text.into())
}

pub fn megabytes(size: u64) -> Cell<'static> {
    if size == 0 { 0.into() } else { measure(size, size::format_mb(size)) }
}

/// A size under `--noconvert`.
pub fn unconverted(size: u64) -> Cell<'static> {
    if size == 0 { 0.into() } else { measure(size, format!("{size}M")) }
}

pub fn yes_no(flag: bool) -> Cell<'static> {
    measure(flag.into(), if flag { "YES" } else { "NO" })
}

pub fn exit(exit: Exit) -> Cell<'static> {
    measure(exit.status().into(), exit.to_string())
}

pub fn granted_hosts<'a>(grants: impl IntoIterator<Item = &'a Grant>, word: &'static str) -> Cell<'a> {
    Cell::hosts(grants.into_iter().map(|grant| &grant.node), word)
}

pub fn sorted_hosts<'a>(names: &'a [Name], word: &'static str) -> Cell<'a> {
    let mut names: Vec<_> = names.iter().collect();
    names.sort_by(|a, b| hostlist::compare(a, b));
    Cell::hosts(names, word)
}

/// A job's, as they are usually typed: without a count of one.
pub fn licenses(licenses: &[(Name, u32)], word: &'static str) -> Cell<'static> {
    let each =
        licenses.iter().map(|(name, count)| if *count == 1 { name.to_string() } else { format!("{name}:{count}") });
    filled(each.collect::<Vec<_>>().join(","), word)
}

pub struct ExitJson(pub Exit);

impl Serialize for ExitJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Code<'c> {
            status: [&'static str; 1],
            return_code: Shaped<'c>,
            signal: Signal<'c>,
        }
        #[derive(Serialize)]
        struct Signal<'c> {
            id: Shaped<'c>,
            name: &'static str,
        }
        let Exit { code, signal } = self.0;
        let known = nix::sys::signal::Signal::try_from(i32::from(signal));
        let name = known.map_or("", |signal| signal.as_str().trim_start_matches("SIG"));
        let [return_code, id] = [(signal == 0).then_some(code), (signal != 0).then_some(signal)]
            .map(|number| Cell::from(number.map(u32::from)));
        let written = Code {
            status: [if signal != 0 {
                "SIGNALED"
            } else if code != 0 {
                "ERROR"
            } else {
                "SUCCESS"
            }],
            return_code: Shaped(Shape::Optional, &return_code),
            signal: Signal { id: Shaped(Shape::Optional, &id), name },
        };
        written.serialize(serializer)
    }
}

/// A value that belongs to a resource, such as `gres/gpu:2`.
pub fn prefixed(resource: &str, value: Option<impl std::fmt::Display>) -> Cell<'static> {
    Cell::or(value.map(|value| format!("{resource}{value}")), NA)
}
