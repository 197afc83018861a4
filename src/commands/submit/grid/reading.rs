//! Finds `qsub`'s script and its dialect, and reads both script and command line in it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::translation::Translation;
use super::{engine, pbs, syntax};
use crate::commands::submit::options::{Mistake, Source};
use crate::commands::submit::script::Script;
use crate::model::Dialect;

pub const DEFAULT_SHELL: &str = "/bin/bash";

/// Reads the command line as `dialect` would, and returns the operands too.
fn attempt(dialect: Dialect, arguments: &[OsString]) -> Result<(Translation, Vec<OsString>), Mistake> {
    let mut job = Translation::new(dialect);
    let operands = job.read(arguments, &Source::CommandLine)?;
    job.binary |= operands.first().is_some_and(|word| word == "--");
    Ok((job, operands.iter().skip_while(|word| *word == "--").cloned().collect()))
}

/// The dialect is the one in which the command line makes sense, else the script's, else the site's, else PBS.
pub fn read(
    arguments: &[OsString],
    configured: impl FnOnce() -> Result<Option<Dialect>, Mistake>,
) -> Result<(Translation, Option<Script>, Vec<OsString>), Mistake> {
    let (as_pbs, as_engine) = (attempt(Dialect::Pbs, arguments), attempt(Dialect::GridEngine, arguments));
    let is_engine_word = |word: &OsString| {
        syntax::options_of(Dialect::GridEngine).iter().any(|row| row.name().len() > 2 && word == row.name())
    };
    let (evident, (glance, operands)) = match (as_pbs, as_engine) {
        (Ok(_), Ok(engine)) if arguments[..arguments.len() - engine.1.len()].iter().any(is_engine_word) => {
            (Some(Dialect::GridEngine), engine)
        }
        (Ok(pbs), Ok(engine)) if !looks_like_pbs(&engine.0) => (None, pbs),
        (Err(pbs), Ok(engine)) if looks_like_pbs(&engine.0) => return Err(pbs),
        (Err(_), Ok(engine)) => (Some(Dialect::GridEngine), engine),
        (Ok(_) | Err(_), Err(engine)) if arguments.iter().any(is_engine_word) => return Err(engine),
        (pbs, _) => (Some(Dialect::Pbs), pbs?),
    };
    let script = match operands.first() {
        _ if glance.interactive => None,
        Some(_) if glance.binary => Some(command_script(&operands)),
        path => Some(Script::read(path.map(OsString::as_os_str).filter(|path| *path != "-"))?),
    };
    let dialect = match evident.or_else(|| dialect_of(script.as_ref()?)) {
        Some(dialect) => dialect,
        None => configured()?.unwrap_or(Dialect::Pbs),
    };
    let mut job =
        script.as_ref().map_or_else(|| Ok(Translation::new(dialect)), |script| read_script(dialect, script))?;
    job.soft = false;
    job.read(arguments, &Source::CommandLine)?;
    let script = script.filter(|_| !job.interactive);
    Ok((job, script, operands))
}

/// Grid Engine takes any counted resource for one of the site's own, PBS's included.
fn looks_like_pbs(as_engine: &Translation) -> bool {
    let gres = as_engine.settings.iter().filter(|setting| setting.option.long == "gres");
    let mut names = gres.flat_map(|setting| setting.value.split(|byte| b",:".contains(byte)));
    names.any(|name| ["nodes", "select", "walltime", "procs", "ncpus"].iter().any(|known| name == known.as_bytes()))
}

fn dialect_of(script: &Script) -> Option<Dialect> {
    match (
        script.has_directive(pbs::PREFIX),
        script.directives_anywhere(engine::PREFIX).map_or(true, |lines| !lines.is_empty()),
    ) {
        (true, false) => Some(Dialect::Pbs),
        (false, true) => Some(Dialect::GridEngine),
        _ => None,
    }
}

pub fn read_script(dialect: Dialect, script: &Script) -> Result<Translation, Mistake> {
    let mut job = Translation::new(dialect);
    let directives = match dialect {
        Dialect::GridEngine => script.directives_anywhere(engine::PREFIX)?,
        _ => script.directives(pbs::PREFIX)?,
    };
    directives.iter().try_for_each(|directive| job.read_directive(directive))?;
    job.hints.extend(script.overlooked(pbs::PREFIX).filter(|_| dialect == Dialect::Pbs));
    if directives.is_empty() && script.has_directive("#SBATCH") {
        job.hints.push("qsub does not read #SBATCH lines; use sbatch".into());
    }
    Ok(job)
}

/// As in Grid Engine, a shell reads the words again.
fn command_script(operands: &[OsString]) -> Script {
    let words: Vec<_> = operands.iter().map(|word| word.as_bytes()).collect();
    Script { name: "the command".into(), text: [&words.join(&b' ')[..], b"\n"].concat() }
}

/// Neither scheduler needs a script to name its interpreter, and `-S` overrides one that does.
pub fn with_interpreter(mut script: Script, shell: Option<&str>) -> Script {
    let first_line = script.text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let named =
        first_line.strip_prefix(b"#!").and_then(|rest| rest.trim_ascii_start().split(u8::is_ascii_whitespace).next());
    let shell = shell.and_then(|list| list.split([',', '@']).next()?.rsplit(':').next());
    if named.is_some_and(|named| shell.map_or(named.starts_with(b"/"), |shell| named == shell.as_bytes())) {
        return script;
    }
    let replaced = if named.is_some() { (first_line.len() + 1).min(script.text.len()) } else { 0 };
    let shell = shell.unwrap_or(DEFAULT_SHELL);
    let line = if shell.starts_with('/') { format!("#!{shell}\n") } else { format!("#!/usr/bin/env {shell}\n") };
    script.text.splice(..replaced, line.into_bytes());
    script
}
