//! Types that are stored or sent may only grow.

use std::collections::BTreeSet;
use std::fs;

use super::directory;
use super::roots::roots;
use super::tracer::Tracer;
use crate::store::FORMAT;

pub const RULES: &str = "A new field goes at the end of its struct, with `#[serde(default)]`, and is blank by default: \
    None, false, zero or empty. A new variant goes at the end of its enum. Any other change needs a new version: see \
    \"Formats\" in docs/architecture.md.";

/// Encoded as keys of the store, which a new field would change.
const KEYS: [&str; 5] = ["RecordKey ", "AssociationKey(", "Spender ", "Member(", "JobId("];

fn trace(mut tracer: Tracer) -> BTreeSet<String> {
    for root in roots() {
        (root.samples)(&mut tracer);
        let shape = format!("{} is {}", root.name, tracer.last_shape());
        tracer.shapes.insert(shape);
    }
    tracer.shapes
}

pub fn recorded(format: u8) -> BTreeSet<String> {
    fs::read_to_string(directory(format).join("shapes.txt")).unwrap_or_default().lines().map(String::from).collect()
}

fn has_grown_into(old: &str, new: &str) -> bool {
    let Some(stem) = old.strip_suffix(')') else { return false };
    let Some(added) = new.strip_prefix(stem) else { return false };
    let is_unit_struct = stem.ends_with('(') && !stem.contains(' ');
    let has_fields = stem.contains(": ") && added.starts_with(", ");
    (is_unit_struct || has_fields) && added.contains(": ") && !KEYS.iter().any(|key| old.starts_with(key))
}

fn assert_only_grown(old: &BTreeSet<String>, new: &BTreeSet<String>) {
    let is_broken = |line: &&String| !new.iter().any(|now| has_grown_into(line, now));
    let broken: Vec<_> = old.difference(new).filter(is_broken).collect();
    assert!(broken.is_empty(), "these were stored or sent, and have changed or gone: {broken:#?}\n{RULES}");
    // Fails unless every added field may be missing.
    trace(Tracer::as_far_as(old));
}

pub fn record() {
    let shapes = trace(Tracer::default());
    assert_only_grown(&recorded(FORMAT), &shapes);
    fs::write(directory(FORMAT).join("shapes.txt"), Vec::from_iter(shapes).join("\n") + "\n").unwrap();
}

#[test]
fn stored_and_sent_types_have_only_grown() {
    let shapes = trace(Tracer::default());
    for format in 1..=FORMAT {
        assert_only_grown(&recorded(format), &shapes);
    }
    let recorded = recorded(FORMAT);
    let new: Vec<_> = shapes.difference(&recorded).collect();
    assert!(new.is_empty(), "`cargo test --lib write_fixtures -- --ignored` records these: {new:#?}");
}

#[test]
fn no_option_holds_what_messagepack_would_take_for_none() {
    let is_ambiguous = |line: &String| line.contains("option(option(") || line.contains("option(())");
    assert_eq!(trace(Tracer::default()).into_iter().find(is_ambiguous), None);
}

#[test]
fn only_fields_at_the_end_count_as_growth() {
    assert!(has_grown_into("Exit(code: u8)", "Exit(code: u8, core: bool)"));
    assert!(has_grown_into("Ping()", "Ping(deep: bool)"));
    for (old, new) in [
        ("Exit(code: u8)", "Exit(core: bool, code: u8)"),
        ("Exit(code: u8)", "Exit(code: u16)"),
        ("Hold 00 User()", "Hold 00 User(by: u32)"),
        ("Order 07 Forget(Attempt)", "Order 07 Forget(Attempt, bool)"),
        ("Member(user: text)", "Member(user: text, qos: text)"),
    ] {
        assert!(!has_grown_into(old, new), "{new}");
    }
}
