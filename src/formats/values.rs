//! Values with the names of their fields, so that they can be compared after their types have grown.

use serde::Serialize;
use serde_json::Value;

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// By way of MessagePack, whose maps take keys that JSON's do not.
pub fn named<T: Serialize>(value: &T) -> Value {
    let bytes = rmp_serde::to_vec_named(value).unwrap();
    to_json(rmpv::decode::read_value(&mut &bytes[..]).unwrap())
}

fn to_json(value: rmpv::Value) -> Value {
    match value {
        rmpv::Value::Array(elements) => elements.into_iter().map(to_json).collect(),
        rmpv::Value::Binary(bytes) => hex(&bytes).into(),
        rmpv::Value::Map(entries) => {
            let key = |key: rmpv::Value| key.as_str().map_or_else(|| key.to_string(), String::from);
            entries.into_iter().map(|(name, value)| (key(name), to_json(value))).collect()
        }
        plain => serde_json::to_value(plain).unwrap(),
    }
}

/// All that was recorded is still there. Fields may have been added.
#[track_caller]
pub fn assert_kept(recorded: &Value, found: &Value, place: &str) {
    match (recorded, found) {
        (Value::Object(recorded), Value::Object(found)) => {
            for (name, value) in recorded {
                let now = found.get(name).unwrap_or_else(|| panic!("{place} has lost {name}"));
                assert_kept(value, now, &format!("{place}.{name}"));
            }
        }
        // A unit struct that has gained fields.
        (Value::Array(recorded), Value::Object(_)) if recorded.is_empty() => {}
        (Value::Array(recorded), Value::Array(found)) if recorded.len() == found.len() => {
            for (index, (value, now)) in recorded.iter().zip(found).enumerate() {
                assert_kept(value, now, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(recorded, found, "{place}"),
    }
}

#[test]
fn an_added_field_passes_and_a_changed_value_does_not() {
    use serde_json::json;
    let recorded = json!({ "jobs": [{ "id": 1 }] });
    assert_kept(&recorded, &json!({ "jobs": [{ "id": 1, "new": null }] }), "");
    for changed in [json!({ "jobs": [{ "id": 2 }] }), json!({ "jobs": [{}] }), json!({ "jobs": [] })] {
        assert!(std::panic::catch_unwind(|| assert_kept(&recorded, &changed, "")).is_err());
    }
}
