//! The values in which two records differ, as text. They are found through serde, so a new field is never left out.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::model::Timestamp;
use crate::model::text::{duration, hostlist, moment};
use crate::model::trail::Difference;

/// For a record that is new or gone, only the values that say something.
pub fn differences<T: Serialize>(old: Option<&T>, new: Option<&T>) -> Vec<Difference> {
    let is_whole = old.is_none() || new.is_none();
    let [old, mut new] = [old, new].map(|record| {
        let mut values = BTreeMap::new();
        flatten(String::new(), &serde_json::to_value(record).unwrap_or_default(), &mut values);
        values.retain(|key, value| !(is_whole && ["0", "no", "Inherited"].contains(&value.as_str())) && key != "Name");
        values
    });
    let mut all: Vec<_> =
        old.into_iter().map(|(key, old)| Difference::new(&key, old, new.remove(&key).unwrap_or_default())).collect();
    all.extend(new.into_iter().map(|(key, new)| Difference::new(&key, "", new)));
    all.retain(|each| each.old != each.new);
    all
}

fn flatten(key: String, value: &Value, values: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) if !is_variant(value) => {
            for (name, value) in fields {
                let words = name.split('_').filter_map(|word| word.split_at_checked(1));
                let name: String = words.map(|(first, rest)| first.to_uppercase() + rest).collect();
                flatten(format!("{key}{name}"), value, values);
            }
        }
        Value::Array(bounds) if key == "Limits" => {
            for bound in bounds {
                let name = [&bound["limit"], &bound["resource"]].map(|part| text("", part)).join(":");
                values.insert(name.trim_end_matches(':').into(), text("", &bound["value"]));
            }
        }
        _ => drop(values.insert(key.clone(), text(&key, value))),
    }
}

fn is_variant(value: &Value) -> bool {
    value
        .as_object()
        .is_some_and(|fields| fields.len() == 1 && fields.keys().all(|key| key.starts_with(char::is_uppercase)))
}

fn text(key: &str, value: &Value) -> String {
    let each = |values: &mut dyn Iterator<Item = &Value>| {
        values.map(|value| text("", value)).filter(|text| !text.is_empty()).collect::<Vec<_>>()
    };
    match value {
        Value::Null => String::new(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::Number(number) => match number.as_i64() {
            Some(seconds) if ["Start", "End", "Updated"].contains(&key) => moment::iso(Timestamp(seconds)),
            _ => number.to_string(),
        },
        Value::String(text) => text.clone(),
        Value::Array(items) if key == "Nodes" => hostlist::fold(each(&mut items.iter())),
        Value::Array(items) => each(&mut items.iter()).join(","),
        Value::Object(fields) => match fields.iter().next().filter(|_| is_variant(value)) {
            Some((name, Value::Number(seconds))) if name == "Seconds" => duration::long(seconds.as_i64().unwrap_or(0)),
            Some((name, count)) if name == "Count" => text("", count),
            Some((name, inner)) => format!("{name} {}", text("", inner)).trim_end().into(),
            None => each(&mut fields.values().filter(|value| **value != 0 && **value != false)).join(":"),
        },
    }
}
