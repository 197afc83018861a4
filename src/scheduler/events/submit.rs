//! Taking a job into the queue, or refusing it with the cause.

use std::sync::Arc;

use super::arrays::check_room;
use super::dependents::{put_with_dependency, recall};
use super::lifecycle::stop_job;
use super::pass::pass;
use crate::model::edits::NewJob;
use crate::model::{Caller, Failure, FailureKind, Hold, Job, JobId, JobSpec, Outcome, Payload, Phase, Terms};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::{new_array, receipt};
use crate::scheduler::rules::check_dependency;

pub struct Submission {
    /// A second submission with the same token is answered with the first one's job.
    pub token: u64,
    pub job: NewJob,
    pub payload: Option<Payload>,
}

pub fn submit(
    scheduler: &mut Scheduler,
    caller: &Caller,
    submission: Submission,
    past: &[Job],
) -> Result<JobId, Failure> {
    let Submission { token, job: new, payload } = submission;
    let receipt = receipt(caller.user.uid, token);
    if let Some(id) = scheduler.receipts.find(receipt) {
        return Ok(id);
    }
    check_room(scheduler, caller.user.uid)?;
    if new.priority.is_some_and(|priority| priority > 0) && !scheduler.state.is_operator(caller) {
        return Err(FailureKind::Denied.because("only an operator may set a priority"));
    }
    if new.spec.nice < 0 && !scheduler.state.is_operator(caller) {
        return Err(
            FailureKind::Other("Invalid --nice value".into()).because("only an operator may set a negative one")
        );
    }
    let id = scheduler.next_job_id();
    let mut job = Job {
        id,
        restarts: 0,
        array: new.array.map(|array| new_array(id, array, scheduler.state.config.jobs.max_array_size)).transpose()?,
        owner: caller.user.clone(),
        spec: Arc::new(JobSpec { admin_comment: None, site_factor: 0, ..new.spec }),
        terms: Terms::default(),
        payload: payload.map(Arc::new),
        receipt,
        submitted: scheduler.now,
        eligible: None,
        begin: new.begin,
        hold: (new.hold || new.priority == Some(0)).then_some(Hold::User),
        pinned_priority: new.priority.filter(|&priority| priority > 0),
        dependency: new.dependency,
        phase: Phase::Pending,
        imposed: Vec::new(),
    };
    let past = recall(scheduler, job.dependency.parents().map(|parent| parent.job), past);
    check_dependency(&scheduler.state, &job, &past)?;
    scheduler.state.label_new_job(&mut job)?;
    let admitted = scheduler.state.admit(caller, &mut job, None, scheduler.now);
    // Slurm spends an id on a job that gets as far as its nodes, and scripts that count on ids expect that.
    if admitted.as_ref().err().is_none_or(|failure| failure.kind == FailureKind::NeverFits) {
        scheduler.take_job_id();
    }
    admitted?;

    scheduler.statistics.submitted += job.count();
    scheduler.state.learn_from(&job);
    put_with_dependency(scheduler, job, &past);
    if new.immediate {
        pass(scheduler);
        if let Some(job) = scheduler.state.job(id).filter(|job| job.is_pending()).cloned() {
            let reason = scheduler.state.reason(&job, scheduler.now);
            stop_job(scheduler, &job, Outcome::Cancelled { by: job.owner.uid }, false);
            return Err(FailureKind::Busy.because(format!("it could not start at once: {reason}")));
        }
    }
    scheduler.receipts.keep(receipt, id, scheduler.now);
    Ok(id)
}
