//! The answer to `rota why`.

use std::sync::Arc;

use super::last_attempts;
use crate::controller::shared::{Shared, Snapshot, now};
use crate::model::{Caller, Failure, FailureKind, JobRef, JobState, Usage};
use crate::protocol::requests::Explained;

pub fn explain(
    shared: &Shared,
    snapshot: &Snapshot,
    caller: &Caller,
    reference: &JobRef,
) -> Result<Explained, Failure> {
    let state = &snapshot.state;
    let job = match state.named(reference).min_by_key(|job| !job.is_pending()) {
        Some(job) => Some(job.clone()),
        None => {
            let ended = last_attempts(shared, state, shared.store.ended_among(std::slice::from_ref(reference))?)?;
            let named = ended.into_iter().filter(|job| reference.touches(job));
            named.min_by_key(|job| job.state() == JobState::Completed).map(Arc::new)
        }
    };
    let job = job.filter(|job| state.may_see(caller, job)).ok_or(FailureKind::NoSuchJob)?;
    let steps = shared.store.ended_steps(job.attempt())?;
    let mut usage = Usage::default();
    for part in steps.iter().map(|step| &step.usage).chain(job.run().map(|run| &run.batch_usage)) {
        let largest = usage.summed_rss_kb.max(part.summed_rss_kb);
        usage.merge(part);
        usage.summed_rss_kb = largest;
    }
    let waiting = job.is_pending().then(|| state.explain(caller, &job, snapshot.counters, now()));
    Ok(Explained { job, waiting, usage })
}
