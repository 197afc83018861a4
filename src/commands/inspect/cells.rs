//! Values that several tables of fields print alike.

use serde_json::{Value, json};

use crate::commands::table::Cell;
use crate::commands::table::json::Shape;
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

pub fn exit_json(exit: Exit) -> Value {
    let signal = nix::sys::signal::Signal::try_from(i32::from(exit.signal)).ok();
    let optional = |number: Option<u8>| Shape::Optional.of(&number.map(u32::from).into());
    json!({
        "status": [if exit.signal != 0 { "SIGNALED" } else if exit.code != 0 { "ERROR" } else { "SUCCESS" }],
        "return_code": optional((exit.signal == 0).then_some(exit.code)),
        "signal": {
            "id": optional((exit.signal != 0).then_some(exit.signal)),
            "name": signal.map_or("", |signal| signal.as_str().trim_start_matches("SIG")),
        },
    })
}

/// A value that belongs to a resource, such as `gres/gpu:2`.
pub fn prefixed(resource: &str, value: Option<impl std::fmt::Display>) -> Cell<'static> {
    Cell::or(value.map(|value| format!("{resource}{value}")), NA)
}
