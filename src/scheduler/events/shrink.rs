//! A running job gives nodes back.

use super::node::NodeEvents;
use crate::model::edits::JobEdit;
use crate::model::link::NodeEnd;
use crate::model::{Caller, Failure, FailureKind, Grant, Job, Name, Outcome, Resize, Run};
use crate::scheduler::door::Scheduler;
use crate::scheduler::nodes::{add_licenses, tres_of};
use crate::scheduler::steps::end_step_on;

/// The nodes that the edit takes from a running job. `None` if it is not about that.
pub fn given_back(job: &Job, edit: &JobEdit) -> Option<Result<Vec<Name>, Failure>> {
    let run = job.active().filter(|run| run.stop.is_none())?;
    let no_growth = || FailureKind::NotPending.because("a running job can give nodes back, and cannot get others");
    let names = run.nodes.iter().map(|grant| grant.node.clone());
    let gone: Vec<_> = match edit {
        JobEdit::Nodes(count) if count.min as usize > run.nodes.len() => return Some(Err(no_growth())),
        JobEdit::Nodes(count) => names.skip(count.max.max(1) as usize).collect(),
        JobEdit::RequiredNodes(kept) if kept.iter().any(|name| run.grant(name).is_none()) => {
            return Some(Err(no_growth()));
        }
        JobEdit::RequiredNodes(kept) => names.filter(|name| !kept.contains(name)).collect(),
        _ => return None,
    };
    Some(check(job, run, &gone).map(|()| gone))
}

fn check(job: &Job, run: &Run, gone: &[Name]) -> Result<(), Failure> {
    let first = &run.nodes[0].node;
    let cause = if gone.len() == run.nodes.len() || (job.has_script() && gone.contains(first)) {
        format!("it has to keep {first}")
    } else if run.suspension.is_some() || run.configuring {
        "it can shrink only while it runs".into()
    } else if job.component().is_some() {
        "a heterogeneous job does not shrink; cancel a component".into()
    } else if job.spec.needs.layout.is_some() {
        "its tasks are tied to its nodes by --distribution=arbitrary".into()
    } else {
        return Ok(());
    };
    Err(FailureKind::Disabled.because(cause))
}

/// Whatever the job has running on those nodes is ended, and they get no other work until it has gone. Its
/// request stays, for a later attempt.
pub fn shrink(scheduler: &mut Scheduler, caller: &Caller, job: &mut Job, gone: &[Name]) {
    let (attempt, spec, now) = (job.attempt(), job.spec.clone(), scheduler.now);
    let Some(run) = job.active_mut().filter(|_| !gone.is_empty()) else { return };
    run.resizes.push(Resize {
        at: now.max(run.started),
        nodes: run.nodes.clone(),
        tres: run.tres.clone(),
        suspended_for: run.suspended_for,
    });
    let end = NodeEnd::plain(Outcome::Cancelled { by: caller.user.uid });
    let released: Vec<Grant> = run.nodes.extract_if(.., |grant| gone.contains(&grant.node)).collect();
    for grant in released.iter().filter(|grant| !grant.finished) {
        for number in run.steps.iter().map(|step| step.number).collect::<Vec<_>>() {
            if let Some(step) = end_step_on(run, number, &grant.node, &end, now) {
                scheduler.outbox.store_step(attempt, step);
            }
        }
        if let Some(mut node) = NodeEvents::named(scheduler, &grant.node) {
            node.disown_for(attempt, end.outcome.clone());
        }
    }
    let state = &scheduler.state;
    run.tres = tres_of(&run.nodes, &state.config);
    add_licenses(&mut run.tres, &state.config, &spec.needs.licenses);
    if let Some(partition) = state.config.partition(&run.partition) {
        run.tres.billing = state.accounting.billing(partition, &run.tres);
    }
}
