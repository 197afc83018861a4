//! `qdel`: cancel jobs.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::ensure;
use clap::Arg;

use super::{fits, parse_job};
use crate::commands::flags::no_effect;
use crate::commands::host;
use crate::commands::{cli, table};
use crate::model::edits::{JobAction, JobFilter};
use crate::model::text::{array, excerpt, items};
use crate::model::{Dialect, FailureKind, Job, JobRef, Name};
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{ActOnJobs, ListJobs};

const NAME: &str = "qdel";

/// Torque exits with the low byte of its error number.
pub const UNKNOWN_JOB_STATUS: u8 = 153;

pub fn describe() -> clap::Command {
    cli::command(NAME, "Cancel jobs, as in Torque, PBS or Grid Engine").args([
        Arg::new("jobs")
            .value_name("JOB")
            .num_args(0..)
            .help("Ids such as 7, 7.host, 7[3] or 7.3; names of your jobs; or all"),
        cli::option("user", 'u', "USERS", "These users' jobs"),
        cli::option("tasks", 't', "INDEXES", "Only these tasks of the arrays"),
        no_effect("force", 'f').short_aliases(['p', 'x']),
        cli::option("delay", 'W', "SECONDS", "Accepted, with no effect"),
    ])
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let users: Option<Vec<Name>> = matches.get_one::<String>("user").map(|list| items(list).map(Name::from).collect());
    let mut words: Vec<&str> = matches.get_many::<String>("jobs").into_iter().flatten().map(String::as_str).collect();
    ensure!(users.as_ref().map_or(!words.is_empty(), |users| !users.is_empty()), "name a job, or write `qdel all`");
    words.extend(words.is_empty().then_some("all"));
    let tasks = matches.get_one::<String>("tasks").map(|list| array::parse_indexes(list)).transpose()?;
    let mut client = Client::default();
    let mut status = 0;
    for word in words.iter().flat_map(|word| if word.contains('[') { vec![*word] } else { word.split(',').collect() }) {
        let found = find(&mut client, word, users.clone())?;
        if found.is_empty() && !word.eq_ignore_ascii_case("all") {
            cli::say(format_args!("{NAME}: Unknown Job Id {}", excerpt(word)));
            status = UNKNOWN_JOB_STATUS;
        }
        for (mut reference, job) in found {
            reference.tasks = reference.tasks.or(tasks.clone());
            status = status.max(cancel(&mut client, reference, &job)?);
        }
    }
    Ok(status.into())
}

/// The jobs that a word stands for, each with one of its records. Only an id reaches other users' jobs unasked.
fn find(
    client: &mut Client,
    word: &str,
    users: Option<Vec<Name>>,
) -> anyhow::Result<Vec<(JobRef, std::sync::Arc<Job>)>> {
    let named = parse_job(word);
    let own = || Vec::from_iter(named.is_none().then(host::own_uid));
    let filter =
        JobFilter { jobs: named.iter().cloned().collect(), users: users.unwrap_or_else(own), ..JobFilter::default() };
    let views = match client.list(ListJobs { filter, with_ended: false, with_hidden: true }) {
        Err(failure) if failure.kind == FailureKind::NoSuchJob => Vec::new(),
        listed => listed?,
    };
    let is_meant = |job: &Job| named.is_some() || word.eq_ignore_ascii_case("all") || fits(word, &job.spec.name);
    let jobs = views.into_iter().map(|view| view.job).filter(|job| is_meant(job));
    let families: std::collections::BTreeMap<_, _> = jobs.map(|job| (job.family(), job)).collect();
    Ok(families.into_iter().map(|(id, job)| (named.clone().unwrap_or(id.into()), job)).collect())
}

fn cancel(client: &mut Client, reference: JobRef, job: &Job) -> anyhow::Result<u8> {
    let filter = JobFilter { jobs: vec![reference], ..JobFilter::default() };
    let failures = client.list(ActOnJobs { token: client::token(), filter, action: JobAction::Cancel })?;
    if let Some((_, failure)) = failures.iter().find(|(_, failure)| failure.kind != FailureKind::AlreadyDone) {
        cli::error(NAME, format_args!("job {}: {failure}", job.family()));
        cli::hint(NAME, &failure.detail);
        return Ok(1);
    }
    if job.spec.origin.dialect == Dialect::GridEngine {
        let line = format!("{} has deleted job {}", job.owner.name, job.family());
        table::print(&format!("{}\n", cli::printable(&line)))?;
    }
    Ok(0)
}
