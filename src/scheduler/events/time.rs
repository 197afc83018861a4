//! What the passing of time does to jobs.

use std::sync::Arc;

use super::lifecycle::{put_dependent, stop_job};
use crate::model::{Job, JobId, Outcome, Timestamp};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::last_start;
use crate::scheduler::rules::mail_moments;

/// The job's alarm, set for `due`, has rung.
pub fn revisit(scheduler: &mut Scheduler, id: JobId, due: Timestamp) {
    let Some(job) = scheduler.state.job(id).cloned() else { return };
    scheduler.planner.invalidate();
    let Some(run) = job.active() else {
        if last_start(&job).is_some_and(|last| last < scheduler.now) {
            return stop_job(scheduler, &job, Outcome::Deadline, false);
        }
        return put_dependent(scheduler, Job::clone(&job));
    };
    let now = scheduler.now;
    for (_, event) in mail_moments(&job).filter(|(moment, _)| (due..=now).contains(moment)) {
        scheduler.outbox.mail(&job, event);
    }
    match run.preemption.filter(|preemption| preemption.ends <= now && run.stop.is_none()) {
        Some(preemption) => stop_job(scheduler, &job, Outcome::Preempted { by: preemption.by }, preemption.requeue),
        None => scheduler.index(Some(&job), &job),
    }
}

/// Takes a new view of usage and age, and ends the jobs that have used up a budget.
pub fn refresh_priorities(scheduler: &mut Scheduler) {
    let may_differ = scheduler.state.accounting.refresh(scheduler.now);
    scheduler.planner.priorities_refreshed(&scheduler.state, may_differ, scheduler.now);
    if scheduler.state.config.accounting.enforce_limits {
        let is_over =
            |job: &&Arc<Job>| job.verdict().is_none() && scheduler.state.accounting.exhausted(job, scheduler.now);
        for job in scheduler.state.active_jobs().filter(is_over).cloned().collect::<Vec<_>>() {
            stop_job(scheduler, &job, Outcome::TimedOut, false);
        }
    }
}
