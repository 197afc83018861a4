//! The components of a heterogeneous job share their fate.

use std::sync::Arc;

use super::lifecycle::stop_job;
use crate::model::{Job, Outcome, Restriction};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::is_requeued;
use crate::scheduler::rules::prevailing_hold;

/// Stops the other components of each job that one component's end takes with it.
pub fn spread_component_ends(scheduler: &mut Scheduler) {
    while let Some(ended) = scheduler.triggers.pop_component_end() {
        let Some((_, outcome)) = ended.verdict().filter(|(_, outcome)| ends_all(&ended, outcome)) else { continue };
        let others = scheduler.state.members(ended.family()).filter(|other| other.id != ended.id);
        for other in others.cloned().collect::<Vec<Arc<Job>>>() {
            follow(scheduler, &other, &ended, outcome);
        }
    }
}

/// A follower that has run may be cancelled, or run out of time or memory, by itself.
fn ends_all(job: &Job, outcome: &Outcome) -> bool {
    !job.is_follower()
        || job.run().is_none()
        || is_requeued(job)
        || matches!(outcome, Outcome::NodeFailed(_) | Outcome::LaunchFailed(_) | Outcome::Preempted { .. })
}

fn follow(scheduler: &mut Scheduler, other: &Job, ended: &Job, outcome: &Outcome) {
    let (mut other, requeue) = (other.clone(), is_requeued(ended));
    match other.active_mut().map(|run| &mut run.stop) {
        None if requeue => return,
        // It would wait for ever for a job that is over.
        Some(Some(stop)) if stop.requeue && !requeue => stop.requeue = false,
        Some(Some(_)) => return,
        _ => {}
    }
    let outcome = match outcome {
        Outcome::Exited | Outcome::OutOfMemory if other.is_pending() => Outcome::Cancelled { by: other.owner.uid },
        outcome => outcome.clone(),
    };
    if let Some(run) = other.active_mut().filter(|_| !ended.is_follower()) {
        run.exit = ended.run().and_then(|run| run.exit);
    }
    if requeue {
        other.hold = prevailing_hold(&other, other.hold);
    }
    stop_job(scheduler, &other, outcome, requeue && !other.imposed.contains(&Restriction::NoRequeue));
}
