//! Giving tasks of an array a record of their own, and the ids and the room in the queue that records need.

use std::sync::Arc;

use crate::model::{Caller, Failure, FailureKind, IndexSet, Job, Tasks};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::{array_part, with_tasks};

/// Takes some of a record's waiting tasks for a record of their own, which the caller has to `put`.
pub fn carve(scheduler: &mut Scheduler, job: &Job, tasks: &IndexSet) -> Job {
    let id = if leave_rest(scheduler, job, tasks) { scheduler.take_job_id() } else { job.id };
    array_part(job, id, tasks)
}

/// Takes these tasks out of the record. If no other task waits in it, does nothing and returns false.
pub fn leave_rest(scheduler: &mut Scheduler, job: &Job, tasks: &IndexSet) -> bool {
    let Some(waiting) = job.waiting_tasks() else { return false };
    let rest = waiting.without(tasks);
    if rest.is_empty() {
        return false;
    }
    scheduler.put(with_tasks(job, job.id, Tasks::Many(rest)));
    true
}

/// The part of a live record that `tasks` names, in a record of its own. An operator may do so in a full queue.
pub fn single_out(
    scheduler: &mut Scheduler,
    caller: &Caller,
    job: &Arc<Job>,
    tasks: Option<&IndexSet>,
) -> Result<Job, Failure> {
    let Some((waiting, tasks)) = job.waiting_tasks().zip(tasks) else { return Ok(Job::clone(job)) };
    let tasks = waiting.intersection(tasks);
    if tasks != *waiting && !scheduler.state.is_operator(caller) {
        check_room(scheduler, job.owner.uid)?;
    }
    Ok(carve(scheduler, job, &tasks))
}

/// So that one user cannot lock out the rest, a full queue still takes jobs from users who have less than 1% of
/// `MaxJobCount` in it, until it is 10% over.
pub fn check_room(scheduler: &Scheduler, uid: u32) -> Result<(), Failure> {
    let (queued, most) = (scheduler.state.jobs.len(), scheduler.state.config.jobs.max_job_count as usize);
    let own = || scheduler.triggers.singletons().of_owner(uid);
    let is_full = queued >= most && (queued >= most + most / 10 || own().take(most / 100).count() == most / 100);
    if is_full || scheduler.counters.job == u32::MAX {
        return Err(FailureKind::QueueFull.because(format!("the queue holds MaxJobCount={most} jobs already")));
    }
    Ok(())
}
