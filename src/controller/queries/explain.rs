//! The answer to `rota why`.

use std::sync::Arc;

use super::foremost_ended;
use crate::controller::shared::{Shared, Snapshot, now};
use crate::model::{Caller, Failure, FailureKind, Job, JobRef, JobState, Progress, Usage};
use crate::protocol::requests::Explained;
use crate::protocol::views::job_label;
use crate::scheduler::{State, TaskId};

pub fn explain(
    shared: &Shared,
    snapshot: &Snapshot,
    caller: &Caller,
    reference: &JobRef,
) -> Result<Explained, Failure> {
    let state = &snapshot.state;
    let job = match state.named(reference).min_by_key(|job| !job.is_pending()) {
        Some(job) => Some(job.clone()),
        None => worst_ended(shared, state, reference)?.map(Arc::new),
    };
    let job = job.filter(|job| state.may_see(caller, job)).ok_or(FailureKind::NoSuchJob)?;
    let steps = shared.store.ended_steps(job.attempt())?;
    let mut usage = Usage::default();
    for part in steps.iter().map(|step| &step.usage).chain(job.run().map(|run| &run.batch_usage)) {
        let largest = usage.summed_rss_kb.max(part.summed_rss_kb);
        usage.merge(part);
        usage.summed_rss_kb = largest;
    }
    let named =
        job.waiting_tasks().zip(reference.tasks.as_ref()).and_then(|(own, named)| own.intersection(named).first());
    let id = named.map_or(TaskId::of(&job), |task| TaskId { job: job.array_id(), task: Some(task) });
    let mut waiting = job.is_pending().then(|| state.explain(caller, &job, id, snapshot.counters, now()));
    if let Some(waiting) = &mut waiting {
        waiting.notes.splice(0..0, fates_of_parents(shared, state, caller, &job)?);
    }
    Ok(Explained { gpus: shared.gpus.of(&job), job, waiting, usage })
}

/// How the first few parents ended whose clauses have failed.
fn fates_of_parents(shared: &Shared, state: &State, caller: &Caller, job: &Job) -> Result<Vec<String>, Failure> {
    let failed = job.dependency.clauses.iter().filter(|clause| clause.progress == Progress::Failed);
    let mut notes = Vec::new();
    for parent in failed.filter_map(|clause| clause.condition.parent()).take(5) {
        let worst = worst_ended(shared, state, &parent.into())?.filter(|parent| state.may_see(caller, parent));
        notes.extend(worst.map(|parent| {
            format!(
                "Its parent, job {}, ended as {} with exit code {}.",
                job_label(&parent),
                parent.state().name(),
                parent.exit()
            )
        }));
    }
    Ok(notes)
}

fn worst_ended(shared: &Shared, state: &State, reference: &JobRef) -> Result<Option<Job>, Failure> {
    foremost_ended(shared, state, reference, |job| {
        reference.touches(job).then(|| (job.state() != JobState::Completed, std::cmp::Reverse(job.task())))
    })
}
