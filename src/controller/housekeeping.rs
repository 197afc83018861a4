//! Removing what is no longer needed: old history, and the scripts and environments of jobs that cannot run again.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::sync::oneshot;

use super::callers;
use super::shared::{Input, Shared, now, stopping};
use crate::engine::{Command, Operation};
use crate::model::{BlobId, Failure, Job, Timestamp};
use crate::scheduler::State;
use crate::store::{Store, StoreError};

const INTERVAL: Duration = Duration::from_secs(600);
/// Rows removed in one commit, so that the loop is never held up for long.
const BATCH: usize = 1000;

pub async fn run(shared: Arc<Shared>) {
    let mut swept_at = None;
    loop {
        let counters = shared.snapshot().statistics;
        let ended = counters.completed + counters.cancelled + counters.failed;
        let mut tidied = purge(&shared).await;
        // Jobs that ended just before one sweep are old enough only by a later one.
        if swept_at.is_some_and(|(before, kept_any)| before != ended || kept_any) {
            tidied = tidied.and(sweep(&shared, now()).await.map(|kept_any| swept_at = Some((ended, kept_any))));
        }
        swept_at.get_or_insert((ended, true));
        tidied.unwrap_or_else(|failure| tracing::warn!("cannot tidy the store: {failure}"));
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn purge(shared: &Shared) -> Result<(), Failure> {
    let Some(age) = shared.snapshot().state.config.controller.purge_after else { return Ok(()) };
    loop {
        let (removed, count) = oneshot::channel();
        shared.tell_loop(Input::Purge { before: now() - age, most: BATCH, removed });
        if count.await.map_err(|_| stopping())?? < BATCH {
            return Ok(());
        }
    }
}

/// Says whether any blob was kept for a job that has just ended.
pub async fn sweep(shared: &Arc<Shared>, now: Timestamp) -> Result<bool, Failure> {
    let (lease, reader) = (shared.lease(), shared.clone());
    let found = tokio::task::spawn_blocking(move || unused(&reader.store, &reader.snapshot().state, now));
    let (ids, kept_any) = found.await.map_err(|error| Failure::other(error.to_string()))??;
    for batch in ids.chunks(BATCH * 10) {
        // A job submitted since may have the same script, so the loop has the last word.
        shared.perform(Command::new(callers::root(), Operation::RemoveBlobs(lease.clone(), batch.to_vec()))).await?;
    }
    Ok(kept_any)
}

/// The blobs that no live job has, nor one that can still be requeued; and whether any of the latter has a blob.
fn unused(store: &Store, state: &State, now: Timestamp) -> Result<(Vec<BlobId>, bool), StoreError> {
    let blobs =
        |job: &Job| job.payload.as_deref().map(|payload| [payload.script, payload.context]).into_iter().flatten();
    let (mut ids, mut used) = (store.blob_ids()?, HashSet::default());
    for keys in store.ended_since(now - state.config.jobs.min_job_age - 60)?.chunks(BATCH) {
        used.extend(store.ended(keys)?.iter().flat_map(blobs));
    }
    let any_recent = !used.is_empty();
    used.extend(state.jobs().flat_map(|job| blobs(job)));
    ids.retain(|id| !used.contains(id));
    Ok((ids, any_recent))
}
