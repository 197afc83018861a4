//! Holds the direction of imports between the modules of `src/`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those after it.
const LAYERS: [&str; 14] = [
    "formats",
    "commands",
    "benchmarks",
    "simulator",
    "controller",
    "policy",
    "node",
    "engine",
    "store",
    "directory",
    "protocol",
    "scheduler",
    "config",
    "model",
];

/// The same inside `node`: its four processes, and then what they share.
const NODE_LAYERS: [&str; 17] = [
    "agent",
    "launcher",
    "shepherd",
    "step",
    "launch",
    "messages",
    "host",
    "notices",
    "spool",
    "record",
    "marks",
    "cgroup",
    "gpus",
    "environment",
    "hardware",
    "processes",
    "os",
];

/// In these, and in every folder beneath them, no modules may use each other in a circle.
const WITHOUT_CIRCLES: [&str; 2] = ["node", "scheduler"];

/// What the scheduler does without, so that the daemon, the tests and the simulator can run the same code.
const OUTSIDE_WORLD: [&str; 7] =
    ["tokio::", "redb::", "std::fs", "std::net", "std::process", "SystemTime::now", "Instant::now"];

#[test]
fn imports_point_down() {
    let mut upward = Vec::new();
    for (rank, layer) in LAYERS.iter().enumerate() {
        for (path, code) in sources(&src().join(layer)) {
            let above = names_after("crate::", &code).into_iter().filter(|named| LAYERS[..rank].contains(named));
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
fn imports_point_down_inside_the_node() {
    for (module, used) in imports_inside("node").into_iter().filter(|(module, _)| module != "mod") {
        let rank = NODE_LAYERS.iter().position(|layer| *layer == module);
        let below = &NODE_LAYERS[rank.unwrap_or_else(|| panic!("add {module} to NODE_LAYERS"))..];
        for other in used {
            assert!(below.contains(&other.as_str()), "node::{module} uses node::{other}");
        }
    }
}

#[test]
fn no_folder_has_a_circle() {
    let mut folders = Vec::from(WITHOUT_CIRCLES.map(String::from));
    while let Some(folder) = folders.pop() {
        let imports = imports_inside(&folder);
        folders.extend(imports.keys().map(|name| format!("{folder}/{name}")).filter(|path| src().join(path).is_dir()));
        assert_eq!(circles(imports), Imports::new(), "in {folder}");
    }
}

#[test]
fn a_circle_is_found() {
    let imports = |pairs: &[(&str, &str)]| -> Imports {
        pairs.iter().map(|(module, used)| (module.to_string(), BTreeSet::from([used.to_string()]))).collect()
    };
    assert_eq!(circles(imports(&[("a", "b"), ("b", "c")])), Imports::new());
    assert_eq!(circles(imports(&[("a", "b"), ("b", "a"), ("c", "d")])), imports(&[("a", "b"), ("b", "a")]));
    assert!(imports_inside("node")["launcher"].contains("shepherd"));
    assert!(imports_inside("node")["shepherd"].contains("step"));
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
    assert_eq!(names_after("crate::", code), ["agent", "config", "model"]);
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

/// For each module of a folder, the others there that it uses. The folder's own `mod.rs` is called `mod`.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn imports_inside(folder: &str) -> Imports {
    let (directory, mut imports) = (src().join(folder), Imports::new());
    for (path, code) in sources(&directory) {
        let inner = path.strip_prefix(&directory).unwrap().with_extension("");
        let parts: Vec<&str> = inner.iter().map(|part| part.to_str().unwrap()).collect();
        // A file's tests may use anything.
        let code = code.split("#[cfg(test)]mod tests {").next().unwrap();
        let depth = parts.iter().filter(|part| **part != "mod").count();
        let relative = if depth == 0 { "self::".into() } else { "super::".repeat(depth) };
        let absolute = format!("crate::{}::", folder.replace('/', "::"));
        let used = imports.entry(parts[0].into()).or_default();
        for name in names_after(&relative, code).into_iter().chain(names_after(&absolute, code)) {
            // A comma before a closing brace leaves an empty name.
            if name.is_empty() || name == "super" {
                continue;
            }
            let is_module = directory.join(name).is_dir() || directory.join(format!("{name}.rs")).exists();
            let module = if is_module { name } else { "mod" };
            if module != parts[0] {
                used.insert(module.into());
            }
        }
    }
    imports
}

/// What is left when modules that use none of the others are taken away, again and again.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let left = imports.clone();
        imports.retain(|_, used| used.iter().any(|other| left.contains_key(other)));
        if imports.len() == left.len() {
            return imports;
        }
    }
}

/// The next name of each path that starts with `prefix`.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let mut paths = Vec::new();
    for rest in code.split(prefix).skip(1) {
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
