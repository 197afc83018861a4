//! The options of Grid Engine's `qsub`.

use super::syntax::{Row, ignored, works};
use super::translation::*;
use super::values::{count, yes};
use super::{defaults, engine_resources};
use crate::model::text::items;

pub const PREFIX: &str = "#$";

/// The names that sites give to a parallel environment of one node.
const ON_ONE_NODE: [&str; 10] =
    ["smp", "threaded", "threads", "thread", "pthreads", "shm", "sharedmem", "omp", "openmp", "serial"];

#[rustfmt::skip]
pub static OPTIONS: &[Row] = &[
    works("-N NAME", "The job's name", |j, v| j.set("job-name", v)),
    works("-q QUEUES", "The partitions, with * and @HOST", queues),
    works("-l RESOURCES", "Resources; lists and repeats add up", engine_resources::read),
    works("-pe NAME SLOTS", "N or MIN-MAX slots: on one node for smp, threaded, shm and the like", slots),
    works("-P PROJECT", "The account to charge", |j, v| j.set("account", v)),
    works("-A ACCOUNT", "Kept as the job's wckey", |j, v| j.set("wckey", v)),
    works("-o PATH", "The file or directory for output", |j, v| put(&mut j.output, v.to_owned())),
    works("-e PATH", "The file or directory for errors", |j, v| put(&mut j.error, v.to_owned())),
    works("-i PATH", "The file for input", |j, v| j.set("input", defaults::log_pattern(j, v))),
    works("-j y|n", "Send errors to the output file",
        |j, v| put(&mut j.join, if yes(v)? { Join::Output } else { Join::Neither })),
    works("-cwd", "Start here, and not in the home directory", |j, _| put(&mut j.directory, ".".to_owned())),
    works("-wd DIRECTORY", "Start in this directory", |j, v| put(&mut j.directory, v.to_owned())),
    works("-S SHELL", "The shell that reads the script", |j, v| put(&mut j.shell, v.to_owned())),
    works("-b y|n", "The operand is a command, not a script", |j, v| put(&mut j.binary, yes(v)?)),
    works("-V", "Pass on all variables", |j, _| j.export_all()),
    works("-v VARIABLES", "Pass on NAME or NAME=value", Translation::export_some),
    works("-t FIRST-LAST:STEP", "An array", Translation::set_array),
    works("-tc N", "Run N tasks at a time", |j, v| put(&mut j.throttle, count(v)?)),
    works("-hold_jid JOBS", "Wait until these jobs end, by id or name", |j, v| parents(j, "afterany", v)),
    works("-hold_jid_ad JOBS", "Each task waits for its match in these arrays to succeed",
        |j, v| parents(j, "aftercorr", v)),
    works("-a TIME", "Start no sooner than [[CC]YY]MMDDhhmm[.SS]", |j, v| set_moment(j, "begin", v)),
    works("-dl TIME", "The deadline", |j, v| set_moment(j, "deadline", v)),
    works("-ar NAME", "The reservation to run in", |j, v| j.set("reservation", v)),
    works("-h", "Queue the job held", |j, _| j.set("hold", "")),
    works("-r y|n", "Whether the job may be run again", Translation::set_rerun),
    works("-R y|n", "Every job reserves what it waits for, whichever is said", |_, v| yes(v).map(drop)),
    works("-p PRIORITY", "Below zero, lowers the job's priority", Translation::set_priority),
    works("-m EVENTS", "Mail at a (abort), b (begin) and e (end)", Translation::set_mail),
    works("-M ADDRESS", "Where to send mail", |j, v| j.set("mail-user", v)),
    works("-soft", "The -l and -q that follow are only wishes", |j, _| put(&mut j.soft, true)),
    works("-hard", "The -l and -q that follow are needs again", |j, _| put(&mut j.soft, false)),
    works("-clear", "Forget the options so far", |j, _| { *j = Translation::new(j.dialect); Ok(()) }),
    works("-notify", "Send USR2 a minute before the time limit", |j, _| j.set("signal", "B:USR2@60")),
    works("-terse", "Print only the job's id", |j, _| put(&mut j.terse, true)),
    works("-sync y|n", "Return when the job ends, with its exit status", |j, v| put(&mut j.wait, yes(v)?)),
    works("-w LEVEL", "A job that can never run is always refused", |_, _| Ok(())),
    ignored("-now y|n", "the job waits its turn"),
    ignored("-shell y|n", "a command is always run by a shell"),
    ignored("-js SHARE", "shares belong to accounts and users"),
    ignored("-ac CONTEXT", "jobs have no context; use -v"),
    ignored("-binding STRATEGY", "the cluster's configuration decides how tasks are bound"),
    ignored("-ckpt NAME", "jobs are not checkpointed"),
    ignored("-c OCCASIONS", "jobs are not checkpointed"),
];

fn queues(job: &mut Translation, list: &str) -> Outcome {
    if job.soft {
        job.hints.push(format!("{}a -soft queue has no effect", job.source));
        return Ok(());
    }
    job.queues = items(list).map(|item| item.split('@').next().unwrap_or(item).to_owned()).collect();
    let hosts: Option<Vec<_>> = items(list).map(|item| Some(item.split_once('@')?.1)).collect();
    job.hosts = hosts.filter(|hosts| !hosts.is_empty()).map(|hosts| hosts.join("|")).or(job.hosts.take());
    Ok(())
}

fn slots(job: &mut Translation, text: &str) -> Outcome {
    let (name, range) = text.rsplit_once(' ').unwrap_or(("", text));
    let (least, most) = range.split_once('-').unwrap_or((range, range));
    let least = if least.is_empty() { 1 } else { count(least)? };
    let most = if most.is_empty() { u32::from(u16::MAX) } else { count(most)? };
    if least == 0 || most < least {
        return Err("write a number of slots above zero, or a rising range such as 4-16".into());
    }
    job.max_slots = (most > least).then_some(most);
    job.unset("nodes");
    let mut words = name.split(|character: char| !character.is_ascii_alphabetic());
    if words.any(|word| ON_ONE_NODE.iter().any(|known| known.eq_ignore_ascii_case(word))) {
        job.set("nodes", 1)?;
    }
    job.set("ntasks", least)
}

fn parents(job: &mut Translation, kind: &'static str, list: &str) -> Outcome {
    job.parents.extend(items(list).map(|parent| (kind, parent.to_owned())));
    Ok(())
}
