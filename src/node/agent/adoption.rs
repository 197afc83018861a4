//! The agent's half of the ssh guard: taking a login into its user's job.

use nix::unistd::Pid;

use super::node::Node;
use crate::model::{Failure, FailureKind, JobId};
use crate::node::cgroup::EXTERN;
use crate::protocol::requests::Adopt;

/// Of several jobs the last that was submitted is taken. On a node without cgroups the login is only let in.
pub fn adopt(node: Option<&Node>, caller: u32, Adopt { uid, pid }: &Adopt) -> Result<JobId, Failure> {
    if caller != 0 || *pid <= 1 {
        return Err(FailureKind::Denied.because("only root may put a process into a job"));
    }
    let mut refusal = FailureKind::NoSuchJob.because("you have no active jobs on this node");
    let Some(node) = node else { return Err(refusal) };
    for attempt in node.going_on().into_iter().rev().filter(|&attempt| node.owner(attempt) == Some(*uid)) {
        let Some(job) = node.host().job_cgroup(attempt) else { return Ok(attempt.job) };
        // The job's own cgroup is not made here: it would have no limits yet, or nobody to end it.
        let own = job.child(EXTERN);
        match own.create().and_then(|()| own.take(Pid::from_raw(*pid))) {
            Ok(()) => {
                tracing::info!("a login of uid {uid}, process {pid}, is now part of job {}", attempt.job);
                return Ok(attempt.job);
            }
            Err(error) => {
                tracing::info!("a login of uid {uid} cannot join job {}: {error}", attempt.job);
                refusal =
                    FailureKind::NotRunning.because(format!("job {} is still starting, or is ending", attempt.job));
            }
        }
    }
    Err(refusal)
}
