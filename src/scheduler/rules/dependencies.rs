//! Dependencies: each clause moves on as its parents start and end.

use std::sync::Arc;

use foldhash::HashSet;

use crate::model::{Clause, Condition, Failure, FailureKind, IndexSet, Job, JobRef, Progress, Timestamp};
use crate::scheduler::jobs::{Catalog, Milestones};
use crate::scheduler::state::State;

/// Refuses parents that never were, and a dependency that would close a circle. With `tasks`, only those of the
/// child's record get the dependency.
pub fn check_dependency(state: &State, child: &Job, tasks: Option<&IndexSet>, past: &Catalog) -> Result<(), Failure> {
    let problem = |detail: String| Err(FailureKind::BadDependency.because(detail));
    let is_unknown = |parent: &JobRef| state.named(parent).chain(past.named(parent)).next().is_none();
    if let Some(parent) = child.dependency.parents().map(JobRef::from).find(is_unknown) {
        return problem(format!("there is no job {parent}, in the queue or in history"));
    }
    // Nothing waits for a job that is new, so it closes no circle.
    if state.job(child.id).is_none() {
        return Ok(());
    }
    let mut ahead: Vec<_> = child.dependency.parents().collect();
    let mut seen = HashSet::default();
    while let Some(parent) = ahead.pop() {
        if !seen.insert(parent) {
            continue;
        }
        let is_other_task = parent.task.zip(tasks).is_some_and(|(task, tasks)| !tasks.contains(task));
        for job in state.named(&parent.into()) {
            if job.id == child.id && !is_other_task {
                return problem(format!("job {} would wait for itself", child.id));
            }
            ahead.extend(job.dependency.parents().filter(|parent| !seen.contains(parent)));
        }
    }
    Ok(())
}

/// Moves a clause on by what `events` show of its parent, and says whether it is met. `pending` has later events.
pub fn advance_clause(
    state: &State,
    clause: &mut Clause,
    child: &Job,
    events: &Catalog,
    pending: &Catalog,
    now: Timestamp,
) -> bool {
    let Some(parent) = clause.awaited().map(JobRef::from) else { return false };
    let milestones = events.milestones(&parent);
    if let Condition::After(_, minutes) = clause.condition {
        let all = state
            .named(&parent)
            .try_fold(milestones, |milestones, job| (!job.is_pending()).then(|| milestones.with(job)));
        if let Some(began) = all.and_then(|milestones| milestones.began) {
            clause.progress = Progress::Due(began + i64::from(minutes) * 60);
        }
        return matches!(clause.progress, Progress::Due(time) if time <= now);
    }
    if !milestones.any_ended {
        return false;
    }
    let own = matches!(clause.condition, Condition::AfterCorresponding(_)).then(|| counterpart(&parent, child, events));
    let any_failed = match own.flatten() {
        Some(own) => own.any_failed,
        None => {
            let any_failed = milestones.any_failed || clause.progress == Progress::SawFailure;
            // A task that is still live, or whose end is yet to be passed on, may fail.
            if state.named(&parent).chain(pending.named(&parent)).next().is_some() {
                clause.progress = if any_failed { Progress::SawFailure } else { Progress::Waiting };
                return false;
            }
            any_failed
        }
    };
    let is_met = match clause.condition {
        Condition::AfterNotOk(_) => any_failed,
        Condition::AfterOk(_) | Condition::AfterCorresponding(_) => !any_failed,
        _ => true,
    };
    if !is_met {
        clause.progress = Progress::Failed;
    }
    is_met
}

/// How the parent's record with all of the child's tasks has ended, if it has.
fn counterpart(parent: &JobRef, child: &Job, events: &Catalog) -> Option<Milestones> {
    let tasks = child.tasks()?;
    let covers = |job: &&Arc<Job>| job.tasks().is_some_and(|theirs| tasks.without(&theirs).is_empty());
    let paired = JobRef { id: parent.id, tasks: Some(tasks.clone()), offset: None };
    let records = events.named(&paired).filter(|job| parent.touches(job)).filter(covers);
    records.map(|job| Milestones::default().with(job)).find(|milestones| milestones.any_ended)
}
