//! `scontrol update job`.

use std::sync::Arc;

use super::arrays::single_out;
use super::dependents::{put_with_dependency, tell_next_singleton};
use super::lifecycle::{put_dependent, put_or_finish};
use super::shrink::{given_back, shrink};
use crate::model::edits::JobEdit;
use crate::model::{Caller, Failure, FailureKind, IndexSet, Job};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::Catalog;
use crate::scheduler::rules::{EditKind, apply_edit, authorize_edit, check_dependency};

pub fn update_job(
    scheduler: &mut Scheduler,
    caller: &Caller,
    before: &Arc<Job>,
    tasks: Option<&IndexSet>,
    edits: &[JobEdit],
    past: &Catalog,
) -> Result<(), Failure> {
    let mut job = Job::clone(before);
    let (mut needs_admission, mut gone) = (false, Vec::new());
    for edit in edits {
        if !scheduler.is_granted(edit) {
            authorize_edit(&scheduler.state, caller, &job, edit)?;
        }
        if let Some(nodes) = given_back(&job, edit) {
            gone = nodes?;
            continue;
        }
        match apply_edit(&mut job, edit, scheduler.now)? {
            EditKind::Label => {}
            _ if !job.is_pending() && matches!(edit, JobEdit::Qos(_)) && scheduler.state.is_operator(caller) => {
                let partition = scheduler.state.partitions_of(&job).next().ok_or(FailureKind::NoSuchPartition)?;
                let (account, qos) = (job.terms.account.as_ref(), job.spec.qos.as_ref());
                job.terms.qos = scheduler.state.accounting.enrol(&job.owner, account, qos, partition)?.1;
            }
            _ if !job.is_pending() => return Err(FailureKind::NotPending.into()),
            kind => needs_admission |= kind == EditKind::Terms,
        }
    }
    scheduler.state.address_mail(&mut job);
    if edits.iter().any(|edit| matches!(edit, JobEdit::WcKey(_))) {
        scheduler.state.settle_wckey(&mut job)?;
    }
    job.spec.check_bounds()?;
    if job.hold.is_some() && edits.contains(&JobEdit::Priority(0)) {
        scheduler.state.hold(caller, &mut job, false);
    }
    if job.active().is_some() && job.terms.time_limit > before.terms.time_limit && !scheduler.state.is_operator(caller)
    {
        return Err(FailureKind::Denied.because("only an operator may give a running job more time"));
    }
    if needs_admission {
        scheduler.state.admit(caller, &mut job, Some(before), scheduler.now)?;
    }
    scheduler.state.settle_update(caller, edits, (before, &mut job), scheduler.now)?;
    let has_new_dependency = edits.iter().any(|edit| matches!(edit, JobEdit::Dependency(_)));
    if has_new_dependency {
        check_dependency(&scheduler.state, &job, tasks, past)?;
    }

    let part = single_out(scheduler, caller, before, tasks)?;
    job.id = part.id;
    if let (Some(array), Some(part)) = (&mut job.array, part.array) {
        array.tasks = part.tasks;
    }
    let is_renamed = job.spec.name != before.spec.name;
    scheduler.planner.invalidate();
    if !job.is_pending() {
        shrink(scheduler, caller, &mut job, &gone);
        put_or_finish(scheduler, job);
    } else if has_new_dependency {
        put_with_dependency(scheduler, job, past);
    } else {
        put_dependent(scheduler, job);
    }
    if is_renamed {
        tell_next_singleton(scheduler, before);
    }
    Ok(())
}
