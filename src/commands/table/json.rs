//! `--json` and `--yaml`, in the shape of Slurm's data parser v0.0.42.

use std::borrow::Cow;
use std::io::{self, Write};

use clap::ArgMatches;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use serde_json::{Map, Value, json};

use super::indent::Indented;
use super::{Cell, Field};
use crate::commands::cli::{self, SLURM_VERSION};

/// How a cell becomes a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A string, empty if absent.
    Text,
    /// A number, zero if absent.
    Number,
    Flag,
    /// An array of the strings between commas.
    List,
    /// `{"set", "infinite", "number"}`.
    Optional,
    /// Like `Optional`, from seconds.
    Minutes,
    /// Like `Optional`, but set to zero if absent.
    Set,
}

impl Shape {
    pub fn of(self, cell: &Cell) -> Value {
        json!(Shaped(self, cell))
    }
}

/// A cell as it is written in JSON.
pub struct Shaped<'c>(pub Shape, pub &'c Cell<'c>);

#[derive(Serialize)]
#[serde(untagged)]
enum Figure {
    Whole(i64),
    Real(f64),
}

#[derive(Serialize)]
struct Optional {
    set: bool,
    infinite: bool,
    number: Figure,
}

impl Serialize for Shaped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(shape, cell) = *self;
        let text = || match cell {
            Cell::Absent(_) | Cell::Unbounded(_) => Cow::Borrowed(""),
            Cell::Text(text) | Cell::Hosts(text) | Cell::Measure(_, text) => Cow::Borrowed(&**text),
            _ => cell.to_string().into(),
        };
        let figure = || {
            if let Cell::Real(real, _) = cell { Some(Figure::Real(*real)) } else { cell.number().map(Figure::Whole) }
        };
        let optional = |figure: Option<Figure>| Optional {
            set: figure.is_some(),
            infinite: figure.is_none() && matches!(cell, Cell::Unbounded(_)),
            number: figure.unwrap_or(Figure::Whole(0)),
        };
        match shape {
            Shape::Text => serializer.serialize_str(&text()),
            Shape::Number => figure().unwrap_or(Figure::Whole(0)).serialize(serializer),
            Shape::Flag => serializer.serialize_bool(cell.number().is_some_and(|number| number != 0)),
            Shape::List => serializer.collect_seq(text().split(',').filter(|item| !item.is_empty())),
            Shape::Optional => optional(figure()).serialize(serializer),
            Shape::Minutes => optional(cell.number().map(|seconds| Figure::Whole(seconds / 60))).serialize(serializer),
            Shape::Set => optional(Some(Figure::Whole(cell.number().unwrap_or(0)))).serialize(serializer),
        }
    }
}

/// `--json` and `--yaml`, which may name a data parser as Slurm's do.
pub fn options() -> [clap::Arg; 2] {
    let option = |long, help| {
        cli::option(long, None, "PARSER", help).num_args(0..=1).require_equals(true).default_missing_value("")
    };
    [option("json", "Print JSON"), option("yaml", "Print the same as YAML").overrides_with("json")]
}

/// Every field of the row that has a place in JSON.
pub fn object<'t, R: 't>(fields: impl IntoIterator<Item = &'t Field<R>>, row: &R) -> Value {
    let mut object = Value::Object(Map::new());
    for field in fields {
        if let Some((path, shape)) = field.json {
            put(&mut object, path, shape.of(&field.value(row)));
        }
    }
    object
}

/// Sets the value under keys with dots between, making the objects on the way.
pub fn put(object: &mut Value, path: &str, value: impl Into<Value>) {
    *path.split('.').fold(object, |object, key| &mut object[key]) = value.into();
}

/// The versions of Slurm's data parser that the REST API speaks. `--json` is the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parser {
    V40,
    V41,
    #[default]
    V42,
}

impl Parser {
    pub const ALL: [Self; 3] = [Self::V40, Self::V41, Self::V42];

    pub fn name(self) -> &'static str {
        ["v0.0.40", "v0.0.41", "v0.0.42"][self as usize]
    }
}

/// How a document is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Json,
    Yaml,
}

impl Notation {
    /// From [`options`]. `None` is the command's usual text.
    pub fn chosen(matches: &ArgMatches) -> Option<Self> {
        if matches.contains_id("yaml") { Some(Self::Yaml) } else { matches.contains_id("json").then_some(Self::Json) }
    }

    /// Prints a document that is one list, and the time of it.
    pub fn print_list<T: Serialize>(self, key: &str, items: impl IntoIterator<Item = T>) -> io::Result<()> {
        let now = Cell::Moment(std::time::SystemTime::now().into());
        self.write(&ListDocument::new(key, items, ending(json!({"last_update": Shape::Set.of(&now)}))))
    }

    pub fn print(self, document: Value) -> io::Result<()> {
        self.write(&ending(document))
    }

    fn write(self, document: &impl Serialize) -> io::Result<()> {
        if self == Self::Yaml {
            return super::print(&serde_saphyr::to_string(document).map_err(io::Error::other)?);
        }
        let mut output = io::BufWriter::with_capacity(60 << 10, io::stdout().lock());
        document.serialize(&mut serde_json::Serializer::with_formatter(&mut output, Indented::default()))?;
        output.write_all(b"\n")?;
        output.flush()
    }
}

/// The object with the `meta`, `errors` and `warnings` that end each of Slurm's documents.
fn ending(mut document: Value) -> Value {
    let command: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    document["meta"] = json!({
        "plugin": {"type": "", "name": "", "data_parser": "data_parser/v0.0.42", "accounting_storage": ""},
        "command": command,
        "slurm": release(),
    });
    document["errors"] = json!([]);
    document["warnings"] = json!([]);
    document
}

/// `meta.slurm`.
pub fn release() -> Value {
    let mut release = SLURM_VERSION.split('.');
    let version = json!({"major": release.next(), "minor": release.next(), "micro": release.next()});
    json!({"version": version, "release": SLURM_VERSION})
}

/// A long list under a key, and then the entries of an object. Each item is made as it is written, so the document can
/// be written once.
pub struct ListDocument<'k, I> {
    key: &'k str,
    items: Items<I>,
    rest: Value,
}

struct Items<I>(std::cell::Cell<Option<I>>);

impl<'k, I> ListDocument<'k, I> {
    pub fn new(key: &'k str, items: I, rest: Value) -> Self {
        Self { key, items: Items(Some(items).into()), rest }
    }
}

impl<I: IntoIterator<Item: Serialize>> Serialize for Items<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().ok_or_else(|| serde::ser::Error::custom("the list has been written"))?)
    }
}

impl<I: IntoIterator<Item: Serialize>> Serialize for ListDocument<'_, I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(self.key, &self.items)?;
        self.rest.as_object().into_iter().flatten().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}
