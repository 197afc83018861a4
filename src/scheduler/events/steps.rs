//! Creating, stopping and limiting steps.

use crate::model::edits::LimitEdit;
use crate::model::link::Order;
use std::sync::Arc;

use crate::model::{Caller, Failure, FailureKind, INTERACTIVE_STEP, Job, JobId, Outcome, Step, StepSpec};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::receipt;
use crate::scheduler::steps::{StepOutcome, propose_step};

/// Creates every part, or none.
pub fn create_step(
    scheduler: &mut Scheduler,
    caller: &Caller,
    token: u64,
    parts: &[(JobId, &StepSpec)],
) -> Result<StepOutcome, Failure> {
    let token = receipt(caller.user.uid, token);
    let mut proposed: Vec<(Arc<Job>, Box<Step>)> = Vec::new();
    for &(id, spec) in parts {
        let job = job_for_step(scheduler, caller, id, spec)?;
        if proposed.iter().any(|(other, _)| other.id == id || other.family() != job.family()) {
            return Err(Failure::other("a step has at most one part in each component of one job"));
        }
        let run = job.active().ok_or(FailureKind::StillPending)?;
        if let Some(step) = run.steps.iter().find(|step| step.token == token) {
            return Ok(StepOutcome::Created(job.clone(), Box::new(step.clone())));
        }
        match propose_step(&scheduler.state, &job, run, token, spec, scheduler.now)? {
            StepOutcome::Created(job, step) => proposed.push((job, step)),
            blocked @ StepOutcome::Blocked(_) => return Ok(blocked),
        }
    }
    let mut created = None;
    for (job, step) in proposed {
        scheduler.outbox.order_all(&step.nodes, Order::AdmitStep(job.attempt(), step.clone()));
        let job = scheduler.amend(&job, |run| {
            if step.number != INTERACTIVE_STEP {
                run.next_step = step.number + 1;
            }
            run.has_interactive_step |= step.number == INTERACTIVE_STEP;
            run.steps.push(Step::clone(&step));
        });
        // The leader keeps the count, as it outlasts every other component.
        if let Some(leader) = scheduler.state.job(job.family()).filter(|_| job.is_follower()).cloned() {
            scheduler.amend(&leader, |run| run.next_step = run.next_step.max(job.run().map_or(0, |run| run.next_step)));
        }
        created.get_or_insert(StepOutcome::Created(job, step));
    }
    created.ok_or(FailureKind::NoSuchJob.into())
}

fn job_for_step(scheduler: &Scheduler, caller: &Caller, id: JobId, spec: &StepSpec) -> Result<Arc<Job>, Failure> {
    let job = scheduler.state.job(id);
    if let Some(offset) = spec.component
        && job.is_none_or(|job| job.component().map_or(0, |component| component.offset) != offset)
    {
        return Err(FailureKind::NoSuchJob.because(format!("the job has no component {offset}, or that has ended")));
    }
    let unknown = if id.0 <= scheduler.counters.job { FailureKind::AlreadyDone } else { FailureKind::NoSuchJob };
    let job = job.ok_or(unknown)?;
    if caller.user.uid != job.owner.uid {
        return Err(FailureKind::Denied.because(format!("job {id} is another user's")));
    }
    Ok(job.clone())
}

pub fn stop_step(scheduler: &mut Scheduler, job: &Job, number: u32, outcome: Outcome) -> Result<(), Failure> {
    let run = job.active().ok_or(FailureKind::StillPending)?;
    let unknown = if number < run.next_step { FailureKind::AlreadyDone } else { FailureKind::NoSuchJob };
    let position = run.steps.iter().position(|step| step.number == number).ok_or(unknown)?;
    scheduler.outbox.order_all(&run.steps[position].nodes, Order::StopStep(job.attempt(), number, outcome.clone()));
    scheduler.amend(job, |run| {
        run.steps[position].cut_short.get_or_insert(outcome);
    });
    Ok(())
}

/// Of one running step, or of all. The job's own limit still ends them.
pub fn limit_steps(scheduler: &mut Scheduler, job: &Job, only: Option<u32>, edit: LimitEdit) -> Result<(), Failure> {
    let mut steps = job.active().ok_or(FailureKind::StillPending)?.steps.clone();
    let is_named = |step: &Step| only.is_none_or(|number| number == step.number);
    if only.is_some() && !steps.iter().any(is_named) {
        return Err(FailureKind::NoSuchJob.because("the job has no such step running"));
    }
    for step in steps.iter_mut().filter(|step| is_named(step)) {
        (step.time_limit, step.has_new_limit) = (edit.applied_to(step.time_limit)?, true);
    }
    for step in steps.iter().filter(|step| is_named(step)) {
        scheduler.outbox.order_all(&step.nodes, Order::LimitStep(job.attempt(), step.number, step.time_limit));
    }
    scheduler.amend(job, |run| run.steps = steps);
    Ok(())
}
