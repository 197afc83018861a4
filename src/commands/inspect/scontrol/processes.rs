//! `scontrol listpids`, `listjobs`, `liststeps` and `pidinfo`: the processes of jobs on this node.

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::json;

use super::show::print_lines;
use super::words::complaint;
use super::{Session, daemons};
use crate::commands::host;
use crate::commands::inspect::options;
use crate::commands::run::ask_node;
use crate::model::edits::JobFilter;
use crate::model::text::job_ref;
use crate::model::{Failure, FailureKind, Job, JobRef, Name, StepId};
use crate::protocol::requests::{Attach, ListJobs, ListNodes};
use crate::protocol::step::{Purpose, StepProcess};

const ONLY_OWN: &str = "only root sees the processes of other users' jobs";

pub fn list(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let id = words.first().filter(|id| *id != "*");
    let (job, step) =
        id.map(|id| job_ref::parse(id)).transpose()?.map_or((None, None), |(job, step)| (Some(job), step));
    let mut found = gather(session, job, words.get(1))?;
    found.retain(|(_, process)| step.is_none_or(|step| step == process.step));
    if found.is_empty() {
        return Err(match (id, step) {
            (Some(id), Some(_)) => complaint(format!("StepId={id} does not exist on this node."), ONLY_OWN),
            (Some(id), None) => complaint(format!("There are no steps for job {id} on this node."), ONLY_OWN),
            (None, _) => no_steps(),
        });
    }
    if let Some(notation) = session.notation {
        let object = |(job, StepProcess { pid, step, task }): &(Arc<Job>, StepProcess)| {
            let [local, global] = task.map_or([-1, -1], |(local, global)| [local, global].map(i64::from));
            json!({"global_task_id": global, "job_id": job.id.0, "local_task_id": local, "pid": pid, "step_id": step.to_string()})
        };
        notation.print_list("listpids", found.iter().map(object))?;
        return Ok(ExitCode::SUCCESS);
    }
    let line =
        |[pid, job, step, local, global]: [String; 5]| format!("{pid:<8} {job:<8} {step:<8} {local:<7} {global:<8}");
    let rows = found.iter().map(|(job, StepProcess { pid, step, task })| {
        let [local, global] = task.map_or(["-".into(), "-".into()], |task| [task.0.to_string(), task.1.to_string()]);
        [pid.to_string(), job.id.to_string(), step.to_string(), local, global]
    });
    print_lines([["PID", "JOBID", "STEPID", "LOCALID", "GLOBALID"].map(String::from)].into_iter().chain(rows).map(line))
}

pub fn list_jobs(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let mut jobs: Vec<_> = gather(session, None, words.first())?.iter().map(|(job, _)| job.id.0).collect();
    jobs.dedup();
    match session.notation {
        _ if jobs.is_empty() => Err(no_steps()),
        Some(notation) => {
            Ok(notation.print_list("jobs", jobs.iter().map(|id| json!({"job_id": id}))).map(succeeded)?)
        }
        None => print_lines(["JOBID".into()].into_iter().chain(jobs.iter().map(u32::to_string))),
    }
}

pub fn list_steps(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let found = gather(session, None, words.first())?;
    let mut steps: Vec<_> = found.iter().map(|(job, process)| (job.id.0, process.step.to_string())).collect();
    steps.dedup();
    let object = |(job, step): &(u32, String)| json!({"job_id": job, "step_id": step});
    let line = |(job, step): &(u32, String)| format!("{job:<8} {step:<8}");
    match session.notation {
        _ if steps.is_empty() => Err(no_steps()),
        Some(notation) => Ok(notation.print_list("steps", steps.iter().map(object)).map(succeeded)?),
        None => print_lines(["JOBID    STEPID  ".into()].into_iter().chain(steps.iter().map(line))),
    }
}

pub fn explain(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let Some(pid) = words.first().and_then(|word| word.parse::<i32>().ok()).filter(|_| words.len() == 1) else {
        return Err(complaint("invalid arguments for keyword:pidinfo", "give the number of one process"));
    };
    let Some((job, _)) = gather(session, None, None)?.into_iter().find(|(_, process)| process.pid == pid) else {
        return Err(complaint("Failed to locate job for requested pid", ONLY_OWN));
    };
    // Slurm has a job without a time limit end in a year.
    let (now, year) = (host::now(), 365 * 24 * 3600);
    let left = job.time_left(now).unwrap_or(year).max(0);
    print_lines([
        format!("Slurm JobId={} ends at {}", job.id, options::date(now + left)),
        format!("Job remaining time is {left} seconds"),
    ])
}

fn succeeded((): ()) -> ExitCode {
    ExitCode::SUCCESS
}

fn no_steps() -> anyhow::Error {
    complaint("No job steps exist on this node.", ONLY_OWN)
}

/// Of the node that is named, or else of each that this host is.
fn gather(
    session: &mut Session,
    job: Option<JobRef>,
    node: Option<&String>,
) -> anyhow::Result<Vec<(Arc<Job>, StepProcess)>> {
    let nodes: Vec<Name> = match node.cloned().or_else(|| std::env::var("SLURMD_NODENAME").ok()) {
        Some(name) => vec![name.into()],
        None => {
            session.client.ask(ListNodes)?.nodes.iter().filter(daemons::is_own).map(|it| it.spec.name.clone()).collect()
        }
    };
    if nodes.is_empty() {
        return Err(complaint("No job steps exist on this node.", "this host is no node of the cluster"));
    }
    let users = Vec::from_iter((!nix::unistd::getuid().is_root()).then(host::own_uid));
    let filter = JobFilter { jobs: Vec::from_iter(job), nodes: nodes.clone(), users, ..JobFilter::default() };
    let views = match session.client.list(ListJobs { filter, with_ended: false, with_hidden: true }) {
        Err(failure) if failure.kind == FailureKind::NoSuchJob => Vec::new(),
        views => views?,
    };
    let mut found = Vec::new();
    for job in views.into_iter().map(|view| view.job) {
        let grants = job.active().filter(|run| !run.configuring).into_iter().flat_map(|run| &run.nodes);
        for grant in grants.filter(|grant| !grant.finished && nodes.contains(&grant.node)) {
            let attach = Attach { node: grant.node.clone(), attempt: job.attempt(), step: StepId::Batch };
            match ask_node::<StepProcess>(attach, Purpose::ListProcesses) {
                Err(error) if error.downcast_ref().is_some_and(|it: &Failure| it.kind == FailureKind::AlreadyDone) => {}
                listed => found.extend(listed?.into_iter().map(|process| (job.clone(), process))),
            }
        }
    }
    Ok(found)
}
