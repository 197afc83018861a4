//! What has become of a job, in the words of `rota why`.

use crate::model::text::{duration, hostlist, moment};
use crate::model::{Job, Outcome, Run, Timestamp};

/// What has become of a job that is not pending.
pub fn fate(job: &Job, now: Timestamp) -> String {
    let nodes = |run: &Run| hostlist::fold(run.nodes.iter().filter(|grant| !grant.finished).map(|grant| &grant.node));
    let Some((at, outcome)) = job.verdict() else {
        return match job.active().map(|run| (run, run.suspension.map(|suspension| suspension.preemptor))) {
            Some((_, Some(Some(by)))) => {
                format!("is suspended to make room for job {by}, and resumes when its CPUs are free")
            }
            Some((_, Some(None))) => format!("was suspended by an operator; `scontrol resume {}` resumes it", job.id),
            Some((Run { boots_until: Some(until), .. }, None)) => {
                format!("has its nodes, and waits for them to boot; they are given until about {}", moment::iso(*until))
            }
            Some((run, None)) if run.configuring => "is about to start: PrologSlurmctld is running".into(),
            Some((run, None)) => format!("is running on {}", nodes(run)),
            None => "waits".into(),
        };
    };
    let cause = cause_of_end(job, outcome);
    match job.active() {
        Some(run) => format!(
            "is completing, as {cause}. It waits for its processes and the epilog to end on {0}; if they never do, an \
             administrator can end it with `scontrol update NodeName={0} State=DOWN Reason=stuck`",
            nodes(run)
        ),
        None => format!("ended as {} at {}: {cause}", job.state().name(), moment::format(at, now)),
    }
}

pub fn cause_of_end(job: &Job, outcome: &Outcome) -> String {
    let exit = job.exit();
    match outcome {
        Outcome::Exited if exit.signal != 0 => format!("it was killed by signal {}", exit.signal),
        Outcome::Exited => format!("it exited with code {}", exit.code),
        Outcome::Cancelled { .. } if job.ended_idle().is_some() => {
            format!("its GPUs had all been idle for {}", duration::short(job.ended_idle().unwrap_or(0)))
        }
        Outcome::Cancelled { by } if *by == job.owner.uid => "its owner cancelled it".into(),
        Outcome::Cancelled { by } => format!("the user with uid {by} cancelled it"),
        Outcome::DependencyNeverSatisfied => "its dependency could no longer be met".into(),
        Outcome::TimedOut => "it reached its time limit".into(),
        Outcome::Deadline => "it could no longer end by its deadline".into(),
        Outcome::OutOfMemory => "it used more memory than it asked for".into(),
        Outcome::NodeFailed(node) => format!("node {node} failed"),
        Outcome::Preempted { by } => format!("it had to make room for job {by}"),
        Outcome::Requeued => "it was requeued".into(),
        Outcome::Resized => "it gave nodes back".into(),
        Outcome::LaunchFailed(cause) => format!("it could not be started: {cause}"),
    }
}
