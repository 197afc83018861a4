//! `--json` and `--yaml`, in the shape of Slurm's data parser v0.0.42.

use std::io;

use clap::ArgMatches;
use serde_json::{Map, Value, json};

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
        let text = || match cell {
            Cell::Absent(_) | Cell::Unbounded(_) => String::new(),
            Cell::Text(text) | Cell::Hosts(text) | Cell::Measure(_, text) => text.to_string(),
            _ => cell.to_string(),
        };
        let number = || if let Cell::Real(real, _) = cell { Some(json!(real)) } else { cell.number().map(Value::from) };
        let optional = |number: Option<Value>| {
            let infinite = matches!(cell, Cell::Unbounded(_));
            json!({"set": number.is_some(), "infinite": infinite, "number": number.unwrap_or(0.into())})
        };
        match self {
            Self::Text => text().into(),
            Self::Number => number().unwrap_or(0.into()),
            Self::Flag => cell.number().is_some_and(|number| number != 0).into(),
            Self::List => text().split(',').filter(|item| !item.is_empty()).collect(),
            Self::Optional => optional(number()),
            Self::Minutes => optional(cell.number().map(|seconds| (seconds / 60).into())),
            Self::Set => Self::Optional.of(&cell.number().unwrap_or(0).into()),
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
    pub fn print_list(self, key: &str, items: impl IntoIterator<Item = Value>) -> io::Result<()> {
        let now = Cell::Moment(std::time::SystemTime::now().into());
        self.print(json!({key: items.into_iter().collect::<Value>(), "last_update": Shape::Set.of(&now)}))
    }

    /// Prints the object with the `meta`, `errors` and `warnings` that end each of Slurm's documents.
    pub fn print(self, mut document: Value) -> io::Result<()> {
        let mut release = SLURM_VERSION.split('.');
        let version = json!({"major": release.next(), "minor": release.next(), "micro": release.next()});
        let command: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        document["meta"] = json!({
            "plugin": {"type": "", "name": "", "data_parser": "data_parser/v0.0.42", "accounting_storage": ""},
            "command": command,
            "slurm": {"version": version, "release": SLURM_VERSION},
        });
        document["errors"] = json!([]);
        document["warnings"] = json!([]);
        match self {
            Self::Json => super::print(&format!("{document:#}\n")),
            Self::Yaml => super::print(&serde_saphyr::to_string(&document).map_err(io::Error::other)?),
        }
    }
}
