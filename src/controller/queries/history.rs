//! Accounting records: history and the queue as one list.

use std::sync::Arc;

use super::jobs::{live, view};
use super::{Parts, in_parts};
use crate::controller::shared::{Shared, Snapshot, now};
use crate::model::{Caller, Failure, INTERACTIVE_STEP, Job, JobState, Sieve, Timestamp};
use crate::protocol::requests::ListHistory;
use crate::protocol::views::HistoryView;
use crate::store::HistoryKey;

pub fn history(
    shared: &Arc<Shared>,
    snapshot: &Arc<Snapshot>,
    caller: Arc<Caller>,
    asked: ListHistory,
) -> Result<Parts<HistoryView>, Failure> {
    let sieve = Sieve::new(asked.filter.clone());
    // History is read after the snapshot was taken, so a job that ends between is in both and never in neither.
    let mut rows: Vec<_> =
        live(&snapshot.state, &sieve).into_iter().map(|job| (HistoryKey::of(job), Some(job.clone()))).collect();
    let ended = if asked.filter.jobs.is_empty() {
        shared.store.ended_since(asked.since.unwrap_or_default())?
    } else {
        shared.store.ended_among(&sieve.jobs)?
    };
    rows.extend(ended.into_iter().map(|key| (key, None)));
    rows.sort_unstable_by_key(|(key, live)| std::cmp::Reverse((*key, live.is_none())));
    rows.dedup_by(
        |(older, _), (kept, _)| if asked.all_attempts { older == kept } else { older.attempt.job == kept.attempt.job },
    );
    rows.reverse();

    let (shared, snapshot, now) = (shared.clone(), snapshot.clone(), now());
    Ok(in_parts(rows, move |rows| {
        let state = &snapshot.state;
        let keys: Vec<_> = rows.iter().filter(|(_, live)| live.is_none()).map(|(key, _)| *key).collect();
        let mut jobs: Vec<_> = shared.store.ended(&keys)?.into_iter().map(Arc::new).collect();
        jobs.extend(rows.into_iter().filter_map(|(_, live)| live));
        if asked.all_attempts && jobs.iter().any(|job| job.resized().is_some()) {
            let sizes = |job: Arc<Job>| {
                job.resized().map_or(vec![job.clone()], |_| job.sizes().into_iter().map(Arc::new).collect())
            };
            jobs = jobs.into_iter().flat_map(sizes).collect();
        }
        jobs.retain(|job| {
            sieve.accepts_in_any_state(job) && is_in_window(job, &asked, now) && state.may_see(&caller, job)
        });
        jobs.sort_by_key(|job| HistoryKey::of(job));
        let with_steps = |job: Arc<Job>| {
            let mut steps = Vec::new();
            if let Some(run) =
                job.run().filter(|run| asked.with_steps && (run.next_step > 0 || run.has_interactive_step))
            {
                steps = shared.store.ended_steps(job.attempt())?;
                steps.extend(run.steps.iter().cloned());
                steps.sort_by_key(|step| (step.number != INTERACTIVE_STEP, step.number));
                steps.dedup_by_key(|step| step.number);
            }
            let gpus = shared.gpus.of(&job).map(|progress| progress.so_far);
            Ok(HistoryView { view: view(state, job, now), steps, cluster: state.config.cluster_name.clone(), gpus })
        };
        jobs.into_iter().map(with_steps).collect()
    }))
}

fn is_in_window(job: &Job, asked: &ListHistory, now: Timestamp) -> bool {
    if asked.since.is_none() && asked.until.is_none() {
        return asked.filter.states.is_empty() || asked.filter.states.contains(&job.recorded_state());
    }
    // The caller's "now" may be a moment behind a job that has only just come.
    let (since, until) = (asked.since.unwrap_or_default(), asked.until.unwrap_or(now + 1));
    let (started, ended) = (job.run().map(|run| run.started), job.verdict().map(|(at, _)| at));
    let meets = |from: Option<Timestamp>, to: Option<Timestamp>| {
        from.is_some_and(|from| from <= until) && to.is_none_or(|to| to >= since)
    };
    let is_instant = since >= until.min(now);
    let was_in = |state: &JobState| match state {
        _ if is_instant && !state.is_final() && until >= now - 1 => {
            job.recorded_state() == *state && meets(job.eligible.or(started), None)
        }
        JobState::Pending => meets(job.eligible, started.or(ended)),
        JobState::Running => meets(started, ended),
        JobState::Suspended => {
            job.run().is_some_and(|run| run.suspension.is_some() || run.suspended_for > 0) && meets(started, ended)
        }
        _ => job.recorded_state() == *state && meets(ended, ended),
    };
    match &asked.filter.states[..] {
        [] => meets(job.eligible.or(started).or((job.restarts > 0).then_some(job.submitted)), ended),
        states => states.iter().any(was_in),
    }
}
