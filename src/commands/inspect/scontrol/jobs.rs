//! What `scontrol` does to jobs.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use super::Session;
use super::words::{Setting, complaint, starts_any};
use crate::commands::cli;
use crate::commands::host;
use crate::commands::inspect::cells::granted_hosts;
use crate::commands::inspect::options::{self, failed};
use crate::commands::table::{self, Cell};
use crate::model::edits::{JobAction, JobFilter};
use crate::model::text::job_ref;
use crate::model::{FailureKind, Hold, JobRef, JobState};
use crate::protocol::client::token;
use crate::protocol::requests::{ActOnJobs, ListJobs, ReadScript};
use crate::protocol::views::job_label;

const READINESS_INTERVAL: Duration = Duration::from_millis(250);

/// For words that are ids, lists of them, `JobId=` or `Name=`.
pub fn act_on_words(session: &mut Session, words: &[String], action: JobAction) -> anyhow::Result<ExitCode> {
    let mut filter = JobFilter::default();
    for word in words {
        match word.split_once('=') {
            Some((key, ids)) if starts_any(key, "jobid") => filter.jobs.extend(parse_ids(ids)?),
            Some((key, names)) if starts_any(key, "jobname name") => filter.names.extend(options::names(names)),
            _ => filter.jobs.extend(parse_ids(word)?),
        }
    }
    act(session, filter, action)
}

pub fn parse_ids(list: &str) -> anyhow::Result<Vec<JobRef>> {
    let refuse = |hint: String| complaint(format!("{} for job {list}", FailureKind::NoSuchJob), hint);
    let whole_job = |(job, step): (JobRef, Option<_>)| match step {
        None => Ok(job),
        Some(_) => Err(refuse("name the job, not one of its steps".into())),
    };
    job_ref::parse_list(list).map_err(|error| refuse(error.to_string()))?.into_iter().map(whole_job).collect()
}

pub fn act(session: &mut Session, filter: JobFilter, action: JobAction) -> anyhow::Result<ExitCode> {
    // An empty filter is every job.
    if filter.jobs.is_empty() && filter.names.is_empty() {
        return Err(complaint("too few arguments: no job is named", "name jobs as in `7,9_2` or `Name=train`"));
    }
    let failures = session.client.list(ActOnJobs { token: token(), filter, action })?;
    for (job, failure) in failures.iter().filter(|_| !session.quiet) {
        failure.messages.iter().for_each(|message| cli::error("scontrol", message));
        match failure.kind {
            FailureKind::AlreadyDone => cli::say(format_args!("Job has already finished for job {job}")),
            _ => cli::say(format_args!("{failure} for job {job}")),
        }
        cli::hint("scontrol", &failure.detail);
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn requeue(session: &mut Session, words: &[String], mut hold: Option<Hold>) -> anyhow::Result<ExitCode> {
    let (mut jobs, mut only_incomplete) = (Vec::new(), false);
    for word in words {
        match Setting::parse_all(std::slice::from_ref(word)).as_slice() {
            [only] if starts_any(only.key, "incomplete") => only_incomplete = true,
            [state]
                if hold.is_some() && starts_any(state.key, "state") && starts_any(state.value, "specialexit se") =>
            {
                hold = Some(Hold::SpecialExit);
            }
            [id] if starts_any(id.key, "jobid") => jobs.extend(parse_ids(id.value)?),
            _ => jobs.extend(parse_ids(word)?),
        }
    }
    let mut filter = JobFilter { jobs, ..JobFilter::default() };
    if only_incomplete {
        let is_incomplete = |state: &JobState| !matches!(state, JobState::Completed | JobState::Pending);
        filter.states = JobState::ALL.iter().copied().filter(is_incomplete).collect();
    }
    act(session, filter, JobAction::Requeue(hold))
}

pub fn notify(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    match words {
        [job, message @ ..] if !message.is_empty() => {
            act_on_words(session, std::slice::from_ref(job), JobAction::Notify(message.join(" ")))
        }
        _ => Err(complaint("too few arguments for keyword:notify", "give a job and a message")),
    }
}

/// A job that still waits for its nodes fails this, as in Slurm.
pub fn wait_until_ready(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let [id] = words else { return Err(complaint("too few arguments for keyword:wait_job", "give one job's id")) };
    let (job, _) = job_ref::parse(id).map_err(|error| complaint(format!("Invalid job_id {id}"), error))?;
    let filter = JobFilter { jobs: vec![job.clone()], ..JobFilter::default() };
    loop {
        let views = match session.client.list(ListJobs { filter: filter.clone(), with_ended: true, with_hidden: true })
        {
            Err(failure) if failure.kind == FailureKind::NoSuchJob => Vec::new(),
            listed => listed?,
        };
        let Some(view) = views.iter().find(|view| view.job.id == job.id).or(views.first()) else {
            return Err(complaint(format!("scontrol: Problem running job {job}"), "there is no such job"));
        };
        match view.job.state() {
            JobState::Configuring => std::thread::sleep(READINESS_INTERVAL),
            JobState::Running | JobState::Suspended => break,
            state => {
                return Err(complaint(
                    format!("scontrol: Job {job} no longer running"),
                    format!("it is {}", state.name()),
                ));
            }
        }
    }
    cli::say(format_args!("scontrol: Nodes are ready for job {job}"));
    Ok(ExitCode::SUCCESS)
}

/// `write batch_script JOB [FILE]`.
pub fn write_script(session: &mut Session, id: &str, path: Option<&String>) -> anyhow::Result<ExitCode> {
    let (job, _) = job_ref::parse(id)?;
    let path = path.cloned().unwrap_or_else(|| format!("slurm-{job}.sh"));
    let script = session.client.ask(ReadScript(job.clone())).map_err(failed("job script retrieval failed"))?;
    if path == "-" {
        std::io::stdout().write_all(&script)?;
    } else {
        let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(&script)).with_context(|| format!("cannot write {path}"))?;
        table::print(&format!("batch script for job {job} written to {path}\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The jobs that are being cleared away, and the nodes that they wait for.
pub fn completing(session: &mut Session, _: &[String]) -> anyhow::Result<ExitCode> {
    let filter = JobFilter { states: vec![JobState::Completing], ..JobFilter::default() };
    let views = session.client.list(ListJobs { filter, with_ended: false, with_hidden: true })?;
    table::print_rows(String::new(), &views, |text, view| {
        let (job, now) = (&view.job, host::now());
        let ended = view.end(now).unwrap_or(now);
        let nodes = granted_hosts(job.active().iter().flat_map(|run| &run.nodes).filter(|grant| !grant.finished), "");
        let (id, time) = (job_label(job), Cell::Long(now - ended));
        *text += &format!("JobId={id} EndTime={} CompletingTime={time} Nodes(COMPLETING)={nodes}\n", Cell::from(ended));
    })?;
    Ok(ExitCode::SUCCESS)
}
