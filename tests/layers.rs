//! Holds the direction of imports between the top modules of `src/`.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those after it.
const LAYERS: [&str; 11] = [
    "commands",
    "benchmarks",
    "simulator",
    "controller",
    "node",
    "engine",
    "store",
    "protocol",
    "scheduler",
    "config",
    "model",
];

/// What the scheduler does without, so that the daemon, the tests and the simulator can run the same code.
const OUTSIDE_WORLD: [&str; 7] =
    ["tokio::", "redb::", "std::fs", "std::net", "std::process", "SystemTime::now", "Instant::now"];

#[test]
fn imports_point_down() {
    let mut upward = Vec::new();
    for (rank, layer) in LAYERS.iter().enumerate() {
        for (path, code) in sources(&src().join(layer)) {
            let above = named_layers(&code).into_iter().filter(|named| LAYERS[..rank].contains(named));
            upward.extend(above.map(|named| format!("{} uses {named}", path.display())));
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn every_module_has_its_place() {
    for entry in fs::read_dir(src()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(LAYERS.contains(&name.as_str()) || name == "lib.rs" || name == "main.rs", "add {name} to LAYERS");
    }
}

#[test]
fn the_scheduler_and_the_engine_do_no_io_and_read_no_clock() {
    for (path, code) in ["scheduler", "engine"].iter().flat_map(|layer| sources(&src().join(layer))) {
        assert_eq!(OUTSIDE_WORLD.iter().find(|name| code.contains(*name)), None, "in {}", path.display());
    }
}

#[test]
fn paths_are_found_inside_braces() {
    let code = "use crate::{agent::{os, store}, config}; fn f() { crate::model::x(a, controller) }";
    assert_eq!(named_layers(code), ["agent", "config", "model"]);
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The files beneath a directory, without their comment lines.
fn sources(directory: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            found.push((path, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()));
        }
    }
    found
}

/// The first name of each path that starts at the crate's root.
fn named_layers(code: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for rest in code.split("crate::").skip(1) {
        if rest.starts_with('{') { paths.extend(members(rest)) } else { paths.push(rest) }
    }
    paths.iter().filter_map(|path| path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

/// The text from each member on, of the braces that `group` starts with.
fn members(group: &str) -> Vec<&str> {
    let (mut starts, mut depth) = (Vec::new(), 0);
    for (at, character) in group.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (character, depth) {
            (_, 0) => break,
            ('{' | ',', 1) => starts.push(&group[at + 1..]),
            _ => {}
        }
    }
    starts
}
