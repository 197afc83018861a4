//! What `rota doctor` can tell of a script without running it.

use std::collections::BTreeSet;

use super::fields::field_names;
use super::interpreter::{FUNCTIONS, Interpreter, NAME, compile, first_line};
use super::records::OF_JOB;

#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It cannot be loaded, for this reason.
    Broken(String),
    /// It uses something that rota lacks. The text names that and its line.
    Lacking(String),
}

pub fn check(source: &[u8]) -> Vec<Flaw> {
    let compiled = Interpreter::bare().and_then(|it| compile(it.lua(), source).and_then(|_| Ok((it.slurm()?, it))));
    let (slurm, _interpreter) = match compiled {
        Ok(compiled) => compiled,
        Err(error) => return vec![Flaw::Broken(first_line(&error))],
    };
    let text = String::from_utf8_lossy(source);
    let parameter = |function: &str, position: usize| {
        let (_, rest) = text.split_once(&format!("function {function}"))?;
        Some(rest.split_once('(')?.1.split([',', ')']).nth(position)?.trim())
    };
    let descriptions = [Some("job_desc"), parameter(FUNCTIONS[0], 0), parameter(FUNCTIONS[1], 0)];
    let records = [Some("job_rec"), parameter(FUNCTIONS[1], 1)];
    // Another file may define them.
    let may_load_more = ["dofile", "require", "loadfile"].iter().any(|word| text.contains(word));
    let missing = FUNCTIONS.iter().filter(|name| !text.contains(**name) && !may_load_more);
    let mut flaws: Vec<_> = missing.map(|name| Flaw::Broken(format!("{NAME} has no function {name}"))).collect();

    let is_unset = |name: &str| slurm.raw_get::<mlua::Value>(name).is_ok_and(|value| value.is_nil());
    let mut named = BTreeSet::new();
    for (number, line) in (1..).zip(text.lines()) {
        let code = line.split("--").next().unwrap_or_default();
        if code.contains("os.execute") && [")==0", ")~=0"].iter().any(|test| code.replace(' ', "").contains(test)) {
            let lack = "os.execute returns true or nil in Lua 5.4, and never 0; test it without a comparison";
            flaws.push(Flaw::Lacking(format!("{NAME}:{number}: {lack}")));
        }
        for Use { table, field, is_written } in uses(code) {
            let known = field_names().find(|(name, _)| *name == field).map(|(_, is_writable)| is_writable);
            let lack = match known {
                None if descriptions.contains(&Some(table)) => "rota lacks it, so it is nil and cannot be set",
                Some(false) if descriptions.contains(&Some(table)) && is_written => "setting it has no effect in rota",
                None if records.contains(&Some(table)) && OF_JOB.iter().all(|(name, _)| *name != field) => {
                    "rota lacks it, so it is nil"
                }
                _ if table == "slurm" && !is_written && field != "CLUSTER_NAME" && is_unset(field) => {
                    match field.starts_with("ESLURM_") {
                        true => "rota lacks it, so it stands for slurm.ERROR",
                        false => "rota lacks it, so it is nil",
                    }
                }
                _ => continue,
            };
            flaws.extend(
                named
                    .insert((table, field))
                    .then(|| Flaw::Lacking(format!("{NAME}:{number}: {table}.{field}: {lack}"))),
            );
        }
    }
    flaws
}

struct Use<'a> {
    table: &'a str,
    field: &'a str,
    is_written: bool,
}

/// Each `table.field` and `table["field"]` outside quotes.
fn uses(line: &str) -> impl Iterator<Item = Use<'_>> {
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    line.match_indices(['.', '[']).filter_map(move |(at, mark)| {
        let (before, after) = (&line[..at], &line[at + 1..]);
        let table = &before[before.trim_end_matches(is_word).len()..];
        let after = if mark == "[" { after.strip_prefix(['"', '\''])? } else { after };
        let (field, rest) = after.split_at(after.len() - after.trim_start_matches(is_word).len());
        let rest = rest.trim_start_matches(['"', '\'', ']']).trim_start();
        let is_quoted = ['"', '\''].iter().any(|quote| before.matches(*quote).count() % 2 == 1);
        let is_written = rest.starts_with('=') && !rest.starts_with("==");
        (!is_quoted && !table.is_empty() && !field.is_empty()).then_some(Use { table, field, is_written })
    })
}
