//! Creating, stopping and limiting steps.

use crate::model::edits::LimitEdit;
use crate::model::link::Order;
use crate::model::{Caller, Failure, FailureKind, Job, JobId, Outcome, Step, StepSpec};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::receipt;
use crate::scheduler::steps::{StepOutcome, propose_step};

pub fn create_step(
    scheduler: &mut Scheduler,
    caller: &Caller,
    token: u64,
    id: JobId,
    spec: &StepSpec,
) -> Result<StepOutcome, Failure> {
    let unknown = if id.0 <= scheduler.counters.job { FailureKind::AlreadyDone } else { FailureKind::NoSuchJob };
    let job = scheduler.state.job(id).ok_or(unknown)?.clone();
    if caller.user.uid != job.owner.uid {
        return Err(FailureKind::Denied.because(format!("job {id} is another user's")));
    }
    let run = job.active().ok_or(FailureKind::StillPending)?;
    let token = receipt(caller.user.uid, token);
    if let Some(step) = run.steps.iter().find(|step| step.token == token) {
        return Ok(StepOutcome::Created(job.clone(), Box::new(step.clone())));
    }
    let step = match propose_step(&scheduler.state, &job, run, token, spec, scheduler.now)? {
        StepOutcome::Created(_, step) => step,
        blocked @ StepOutcome::Blocked(_) => return Ok(blocked),
    };
    scheduler.outbox.order_all(&step.nodes, Order::AdmitStep(job.attempt(), step.clone()));
    let job = scheduler.amend(&job, |run| {
        run.next_step += 1;
        run.steps.push(Step::clone(&step));
    });
    Ok(StepOutcome::Created(job, step))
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
