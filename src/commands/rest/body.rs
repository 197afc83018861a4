//! The body of a request: its limits, and reading its fields as loosely as Slurm does.

use serde_json::{Map, Value};

use super::refusal::Refusal;
use crate::model::text::{self, excerpt};

pub const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 32;
/// A value takes many times more memory than the two bytes that it can be written in.
const MAX_VALUES: usize = 200_000;

pub fn parse(bytes: &[u8]) -> Result<Value, Refusal> {
    if bytes.is_empty() {
        return Ok(Value::Null);
    }
    check_size(bytes)?;
    serde_json::from_slice(bytes).map_err(|error| Refusal::unreadable(format_args!("the body is no JSON: {error}")))
}

fn check_size(bytes: &[u8]) -> Result<(), Refusal> {
    let (mut depth, mut values, mut in_string, mut is_escaped) = (0_usize, 0, false, false);
    for &byte in bytes {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => in_string = !in_string,
            _ if in_string => is_escaped = byte == b'\\',
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH || values > MAX_VALUES {
            return Err(Refusal::unreadable(format_args!("a body has at most {MAX_VALUES} values, {MAX_DEPTH} deep")));
        }
    }
    Ok(())
}

/// An object whose fields are taken one by one, so that those which are left can be warned of.
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn of(value: Value, what: &str) -> Result<Self, Refusal> {
        match value {
            Value::Object(map) => Ok(Self(map)),
            Value::Null => Ok(Self(Map::new())),
            _ => Err(Refusal::bad_field(format_args!("{what} must be an object"))),
        }
    }

    /// By keys with dots between. Generated clients send `null`, or `{"set": false}`, for what they leave out.
    pub fn take(&mut self, path: &str) -> Option<Value> {
        let (above, last) = path.rsplit_once('.').unwrap_or(("", path));
        let mut keys = above.split('.').filter(|key| !key.is_empty());
        let object = keys.try_fold(&mut self.0, |object, key| object.get_mut(key)?.as_object_mut())?;
        object.get_mut(last).map(Value::take).filter(|value| !is_unset(value))
    }

    /// A string, a number or a list, as it would be typed on a command line.
    pub fn text(&mut self, path: &str) -> Result<Option<String>, Refusal> {
        self.take(path)
            .map(|value| as_typed(&value).ok_or_else(|| mistyped(path, "a string, a number or a list")))
            .transpose()
    }

    /// Names that narrow a choice, with commas between. A list of blank ones would widen it, and is refused.
    pub fn condition(&mut self, key: &str) -> Result<String, Refusal> {
        let has_items = self.0.get(key).and_then(Value::as_array).is_some_and(|items| !items.is_empty());
        let names = self.text(key)?.unwrap_or_default();
        if (has_items || !names.is_empty()) && text::items(&names).next().is_none() {
            return Err(mistyped(key, "left out, or name something"));
        }
        Ok(names)
    }

    pub fn flag(&mut self, path: &str) -> Result<Option<bool>, Refusal> {
        let read = |text: String| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "1" => Ok(true),
            "false" | "no" | "0" => Ok(false),
            _ => Err(mistyped(path, "true or false")),
        };
        self.text(path)?.map(read).transpose()
    }

    pub fn count(&mut self, path: &str) -> Result<Option<u32>, Refusal> {
        self.text(path)?.map(|text| text.parse().map_err(|_| mistyped(path, "a whole number"))).transpose()
    }

    /// A list's items. An object's are `KEY=VALUE`, and anything else is one item.
    pub fn list(&mut self, path: &str) -> Result<Option<Vec<String>>, Refusal> {
        let items: Option<Vec<String>> = match self.take(path) {
            None => return Ok(None),
            Some(Value::Array(items)) => items.iter().map(as_typed).collect(),
            Some(Value::Object(map)) => {
                map.iter().map(|(key, value)| Some(format!("{key}={}", as_typed(value)?))).collect()
            }
            Some(one) => as_typed(&one).map(|item| vec![item]),
        };
        items.map(Some).ok_or_else(|| mistyped(path, "a list of strings"))
    }

    pub fn objects(&mut self, path: &str) -> Result<Vec<Self>, Refusal> {
        match self.take(path) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => items.into_iter().map(|item| Self::of(item, path)).collect(),
            Some(one) => Ok(vec![Self::of(one, path)?]),
        }
    }

    /// The keys of what has not been taken and says something.
    pub fn left(&self) -> Vec<String> {
        self.0.iter().filter(|(_, value)| !is_blank(value)).map(|(key, _)| key.clone()).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        const MOST: usize = 100;
        self.left()
            .into_iter()
            .take(MOST)
            .map(|key| format!("Ignoring the field \"{}\", which has no effect here", excerpt(&key)))
    }
}

/// What an unlimited number is typed as.
pub const INFINITE: &str = "infinite";

/// A NUL could pass for the end of the text further on, so none is taken.
fn as_typed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => (!text.contains('\0')).then(|| text.clone()),
        Value::Number(number) => Some(match number.as_f64().filter(|real| number.is_f64() && real.fract() == 0.0) {
            Some(whole) => format!("{whole:.0}"),
            None => number.to_string(),
        }),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Array(items) => Some(items.iter().map(as_typed).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Object(_) if value["infinite"] == true => Some(INFINITE.into()),
        Value::Object(map) if map.contains_key("type") => {
            let name = value["name"].as_str().filter(|name| !name.is_empty()).map(|name| format!("/{name}"));
            Some(format!("{}{}={}", value["type"].as_str()?, name.unwrap_or_default(), as_typed(&value["count"])?))
        }
        Value::Object(map) => as_typed(map.get("number")?),
        Value::Null => None,
    }
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || (value["set"] == false && value["infinite"] != true)
}

fn is_blank(value: &Value) -> bool {
    match value {
        _ if is_unset(value) => true,
        Value::Object(map) => map.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        _ => value == "" || value == false || value == 0,
    }
}

fn mistyped(path: &str, expected: &str) -> Refusal {
    Refusal::bad_field(format_args!("{} must be {expected}", excerpt(path)))
}
