//! Creating and stopping steps.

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
