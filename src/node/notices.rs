//! The lines that tell a job's log why it ended. Workflow tools search logs for Slurm's words, so those come first.

use std::fmt::Display;

use super::cgroup::OomKill;
use super::hardware::now;
use crate::model::Outcome;
use crate::model::text::moment;

pub fn error(text: impl Display) -> String {
    line("error", text)
}

pub fn hint(text: impl Display) -> String {
    line("hint", text)
}

fn line(kind: &str, text: impl Display) -> String {
    format!("slurmstepd: {kind}: {}\n", text.to_string().replace(char::is_control, "?"))
}

/// `subject` is like `JOB 7` or `STEP 7.0`. Nothing is said of an ordinary end.
pub fn ending(subject: &str, node: &str, outcome: &Outcome) -> Option<String> {
    let (cause, more) = match outcome {
        Outcome::Resized | Outcome::Exited => return None,
        Outcome::TimedOut => (" DUE TO TIME LIMIT", None),
        Outcome::Deadline => (" DUE TO TIME LIMIT", Some("the job's --deadline has passed".into())),
        Outcome::Preempted { by } => (" DUE TO PREEMPTION", Some(format!("job {by} needed the resources"))),
        Outcome::Requeued => (" DUE TO JOB REQUEUE", None),
        Outcome::NodeFailed(failed) => (" DUE TO NODE FAILURE", Some(format!("node {failed} has failed"))),
        Outcome::LaunchFailed(reason) => ("", Some(reason.clone())),
        Outcome::Cancelled { .. } | Outcome::DependencyNeverSatisfied | Outcome::OutOfMemory => ("", None),
    };
    let first = error(format_args!("*** {subject} ON {node} CANCELLED AT {}{cause} ***", moment::iso(now())));
    Some(first + &more.map(hint).unwrap_or_default())
}

/// `step` is like `7.batch` or `7.0`.
pub fn oom_kill(step: &str, oom_kill: &OomKill) -> String {
    let size =
        |megabytes: Option<u64>, otherwise: &str| megabytes.map_or(otherwise.into(), |size| format!("{size} MB"));
    let (limit, peak) = (size(oom_kill.limit_mb, "the node's memory"), size(oom_kill.peak_mb, "not recorded"));
    error(format_args!("Detected oom_kill event in StepId={step}: a process was killed for want of memory."))
        + &hint(format_args!("the limit was {limit} and the peak {peak}; ask for more with --mem or --mem-per-cpu"))
}
