//! Taking a job into the queue, or refusing it with the cause.

use std::sync::Arc;

use super::arrays::check_room;
use super::dependents::{put_with_dependency, recall};
use super::lifecycle::stop_job;
use super::pass::pass;
use crate::model::edits::{JobEdit, NewJob};
use crate::model::{
    Caller, Component, Dependency, Failure, FailureKind, Hold, Job, JobId, JobKind, JobSpec, Outcome, Payload, Phase,
    Terms,
};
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
    if new.priority.is_some_and(|priority| priority > 0 && !scheduler.is_granted(&JobEdit::Priority(priority)))
        && !scheduler.state.is_operator(caller)
    {
        return Err(FailureKind::Denied.because("only an operator may set a priority"));
    }
    if new
        .followers
        .iter()
        .chain([&new.spec])
        .any(|spec| spec.nice < 0 && !scheduler.is_granted(&JobEdit::Nice(spec.nice)))
        && !scheduler.state.is_operator(caller)
    {
        return Err(
            FailureKind::Other("Invalid --nice value".into()).because("only an operator may set a negative one")
        );
    }
    let id = scheduler.next_job_id();
    let (kind, count) = (new.spec.kind, new.followers.len() as u32 + 1);
    if id.0.checked_add(count - 1).is_none() {
        return Err(FailureKind::QueueFull.because("the job ids have run out"));
    }
    let as_component = |offset: u32, spec: JobSpec| {
        let component = (count > 1).then(|| Box::new(Component { leader: id, offset, count }));
        // Only the leader has a command to attend it.
        let kind = if offset > 0 && kind == JobKind::Attended { JobKind::Detached } else { kind };
        let admin_comment =
            spec.admin_comment.clone().filter(|it| scheduler.is_granted(&JobEdit::AdminComment(Some(it.clone()))));
        let site_factor =
            if scheduler.is_granted(&JobEdit::SiteFactor(spec.site_factor)) { spec.site_factor } else { 0 };
        Arc::new(JobSpec { admin_comment, site_factor, component, kind, ..spec })
    };
    let holder = if scheduler.is_granted(&JobEdit::Priority(0)) { Hold::Admin } else { Hold::User };
    let job = Job {
        id,
        restarts: 0,
        array: new.array.map(|array| new_array(id, array, scheduler.state.config.jobs.max_array_size)).transpose()?,
        owner: Arc::new(caller.user.clone()),
        spec: as_component(0, new.spec),
        terms: Terms::default(),
        payload: payload.map(Arc::new),
        receipt,
        submitted: scheduler.now,
        eligible: None,
        begin: new.begin,
        hold: (new.hold || new.priority == Some(0)).then_some(holder),
        pinned_priority: new.priority.filter(|&priority| priority > 0),
        dependency: new.dependency,
        phase: Phase::Pending,
        imposed: Vec::new(),
    };
    let past = recall(scheduler, job.dependency.parents().map(|parent| parent.job), past);
    check_dependency(&scheduler.state, &job, None, &past)?;
    let follower = |(offset, spec): (u32, JobSpec)| Job {
        id: JobId(id.0 + offset),
        spec: as_component(offset, JobSpec { requeue: job.spec.requeue, ..spec }),
        payload: None,
        dependency: Dependency::default(),
        ..job.clone()
    };
    let mut jobs: Vec<_> = (1..).zip(new.followers).map(follower).collect();
    jobs.insert(0, job);
    jobs.iter_mut().try_for_each(|job| scheduler.state.label_new_job(job))?;
    let admitted = admit_together(scheduler, caller, &mut jobs);
    // Slurm spends an id on a job that gets as far as its nodes, and scripts that count on ids expect that.
    if admitted.as_ref().err().is_none_or(|failure| failure.kind == FailureKind::NeverFits) {
        for _ in 0..count {
            scheduler.take_job_id();
        }
    }
    admitted?;

    // The leader comes last, as its dependency may end it at once, and the others with it.
    for mut job in jobs.into_iter().rev() {
        job.share_with_recent(scheduler.state.jobs.all().rev());
        scheduler.statistics.submitted += job.count();
        scheduler.state.learn_from(&job);
        put_with_dependency(scheduler, job, &past);
    }
    if new.immediate {
        // What the pass does to nodes is not the caller's doing.
        let mandate = scheduler.mandate.take();
        pass(scheduler);
        scheduler.mandate = mandate;
        if let Some(job) = scheduler.state.job(id).filter(|job| job.is_pending()).cloned() {
            let reason = scheduler.state.reason(&job, scheduler.now);
            stop_job(scheduler, &job, Outcome::Cancelled { by: job.owner.uid }, false);
            return Err(FailureKind::Busy.because(format!("it could not start at once: {reason}")));
        }
    }
    scheduler.receipts.keep(receipt, id, scheduler.now);
    Ok(id)
}

/// Each component counts against the limits that the next has to be within.
fn admit_together(scheduler: &Scheduler, caller: &Caller, jobs: &mut [Job]) -> Result<(), Failure> {
    if let [job] = jobs {
        return scheduler.state.admit(caller, job, None, scheduler.now);
    }
    let mut state = scheduler.state.clone();
    for job in jobs.iter_mut() {
        state.admit(caller, job, None, scheduler.now)?;
        state.accounting.observe(None, Some(job), scheduler.now);
    }
    if jobs[0].hold.is_none() && state.components_clash(&Vec::from_iter(jobs.iter().cloned().map(Arc::new))) {
        return Err(
            FailureKind::NeverFits.because("each component needs nodes and licences of its own, and there are too few")
        );
    }
    Ok(())
}
