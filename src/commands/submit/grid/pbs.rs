//! The options of Torque's and PBS's `qsub`.

use super::syntax::{Row, ignored, works};
use super::translation::*;
use super::values::{count, yes};
use super::{defaults, patterns, pbs_resources};
use crate::commands::submit::options::{Mistake, Setting};
use crate::commands::submit::script::Script;
use crate::model::Dialect;
use crate::model::text::excerpt;

pub const PREFIX: &str = "#PBS";

#[rustfmt::skip]
pub static OPTIONS: &[Row] = &[
    works("-N NAME", "The job's name", |j, v| j.set("job-name", v)),
    works("-q QUEUE", "The partition", |j, v| j.set("partition", v.split('@').next().unwrap_or(v))),
    works("-l RESOURCES", "Resources; lists and repeats add up", pbs_resources::read),
    works("-A ACCOUNT", "The account to charge", |j, v| j.set("account", v)),
    works("-P PROJECT", "Kept as the job's wckey", |j, v| j.set("wckey", v)),
    works("-o PATH", "The file or directory for output", |j, v| put(&mut j.output, v.to_owned())),
    works("-e PATH", "The file or directory for errors", |j, v| put(&mut j.error, v.to_owned())),
    works("-j oe|eo|n", "Join the two streams", |j, v| put(&mut j.join, join(v)?)),
    works("-k STREAMS", "Logs are always written where they belong, as the job runs", |_, _| Ok(())),
    works("-d DIRECTORY", "Start here, and not in the home directory", |j, v| put(&mut j.directory, v.to_owned())),
    works("-w DIRECTORY", "The same as -d", |j, v| put(&mut j.directory, v.to_owned())),
    works("-S SHELL", "The shell that reads the script", |j, v| put(&mut j.shell, v.to_owned())),
    works("-F ARGUMENTS", "Arguments for the script", arguments),
    works("-V", "Pass on all variables", |j, _| j.export_all()),
    works("-v VARIABLES", "Pass on NAME or NAME=value", Translation::export_some),
    works("-t INDEXES", "An array, with %N to run N at a time", |j, v| j.set_array(v).and(put(&mut j.dashed_logs, true))),
    works("-J INDEXES", "An array", Translation::set_array),
    works("-W ATTRIBUTES", "depend, umask, block and max_run_subjobs", attributes),
    works("-a TIME", "Start no sooner than [[[[CC]YY]MM]DD]hhmm[.SS]", |j, v| set_moment(j, "begin", v)),
    works("-h", "Queue the job held", |j, _| j.set("hold", "")),
    works("-r y|n", "Whether the job may be run again", Translation::set_rerun),
    works("-p PRIORITY", "Below zero, lowers the job's priority", Translation::set_priority),
    works("-m EVENTS", "Mail at a (abort), b (begin) and e (end)", Translation::set_mail),
    works("-M ADDRESS", "Where to send mail", |j, v| j.set("mail-user", v)),
    works("-n", "Share nodes with no other job", |j, _| j.set("exclusive", "")),
    works("-I", "A shell on the job's first node", |j, _| put(&mut j.interactive, true)),
    works("-x", "With -I, run the operand in place of a shell", |j, _| put(&mut j.binary, true)),
    works("-z", "Do not print the job's id", |j, _| put(&mut j.quiet, true)),
    ignored("-X", "displays are not forwarded"),
    ignored("-c CHECKPOINT", "jobs are not checkpointed"),
    ignored("-R STREAMS", "logs are never removed"),
    ignored("-f", "a job ends when one of its nodes fails"),
];

fn join(text: &str) -> Result<Join, &'static str> {
    match text {
        "oe" => Ok(Join::Output),
        "eo" => Ok(Join::Error),
        "n" => Ok(Join::Neither),
        _ => Err("write oe, eo or n"),
    }
}

fn arguments(job: &mut Translation, text: &str) -> Outcome {
    job.arguments = shlex::split(text).ok_or("close the quote")?.into_iter().map(Into::into).collect();
    Ok(())
}

/// `NAME=value` each. A piece without a `=` goes on with the one before, as the kinds of a dependency do.
fn attributes(job: &mut Translation, text: &str) -> Outcome {
    let mut pairs: Vec<(&str, String)> = Vec::new();
    for piece in text.split(',') {
        match (piece.split_once('='), pairs.last_mut()) {
            (Some((name, value)), _) => pairs.push((name.trim(), value.into())),
            (None, Some((_, value))) => value.extend([",", piece]),
            (None, None) => return Err("write NAME=value, as in depend=afterok:7".into()),
        }
    }
    pairs.iter().try_for_each(|(name, value)| attribute(job, name, value))
}

fn attribute(job: &mut Translation, name: &str, value: &str) -> Outcome {
    match name.to_ascii_lowercase().as_str() {
        "depend" => value.split(',').try_for_each(|clause| depend(job, clause)),
        "umask" => put(
            &mut job.umask,
            u32::from_str_radix(value, 8).map_err(|_| "write the mask in octal, as in 027")? & 0o777,
        ),
        "block" => put(&mut job.wait, yes(value)?),
        "max_run_subjobs" => put(&mut job.throttle, count(value)?),
        "group_list" | "x" | "sandbox" => {
            job.hints.push(format!("{}-W {name} has no effect", job.source));
            Ok(())
        }
        _ => Err(format!("{} is not supported; remove it", excerpt(name))),
    }
}

fn depend(job: &mut Translation, clause: &str) -> Outcome {
    let (kind, parents) = clause.split_once(':').ok_or("write depend=TYPE:JOB[:JOB...]")?;
    let kind = match kind.trim_end_matches("array") {
        "after" | "afterstart" => "after",
        "afterok" => "afterok",
        "afternotok" => "afternotok",
        "afterany" => "afterany",
        _ => return Err("choose from after, afterok, afternotok and afterany".into()),
    };
    for parent in parents.split(':') {
        super::parse_job(parent).ok_or_else(|| format!("`{}` is not a job's id", excerpt(parent)))?;
        job.parents.push((kind, parent.into()));
    }
    Ok(())
}

/// What a script's `#PBS` lines mean to `sbatch`, which keeps its own defaults, and the hints about them. As in
/// Slurm, a line that cannot be read does not stop the job.
pub fn settings_for_sbatch(script: &Script) -> Result<(Vec<Setting>, Vec<String>), Mistake> {
    let mut job = Translation::new(Dialect::Pbs);
    for directive in script.directives(PREFIX)? {
        if let Err(mistake) = job.read_directive(&directive) {
            job.hints.push(format!("{} (this {PREFIX} line is not read)", mistake.hint));
        }
    }
    job.chunks.count_memory_by_node();
    let file =
        |path: Option<String>| path.map(|path| defaults::log_pattern(&job, &path)).filter(|path| !path.ends_with('/'));
    let (output, error) = (file(job.output.clone()), file(job.error.clone()).filter(|_| job.join == Join::Neither));
    let dependency = patterns::dependency(&job, &[]);
    let plain = [
        ("output", output),
        ("error", error),
        ("chdir", job.directory.clone()),
        ("dependency", dependency),
        ("export", export_list(&job)),
    ];
    if job.umask.is_some() {
        job.hints.push(format!("sbatch does not apply {PREFIX} -W umask; run umask before sbatch"));
    }
    let settled = plain.into_iter().try_for_each(|(long, value)| value.map_or(Ok(()), |value| job.set(long, value)));
    settled.and_then(|()| job.settle()).map_err(|fix| Mistake::error("cannot use the #PBS lines").hint(fix))?;
    Ok((job.settings, job.hints))
}

/// The variables of `-v` as `--export` takes them, beside all those that `sbatch` passes on anyway.
fn export_list(job: &Translation) -> Option<String> {
    let quoted = |item: &Vec<u8>| match String::from_utf8_lossy(item) {
        item if item.contains('"') => format!(",'{item}'"),
        item if item.contains([',', '\'']) => format!(",\"{item}\""),
        item => format!(",{item}"),
    };
    let chosen: String = job.export.chosen.iter().map(quoted).collect();
    (!chosen.is_empty()).then(|| format!("ALL{chosen}"))
}
