//! The audit trail, as far as the caller may see it.

use std::sync::Arc;

use super::Parts;
use crate::controller::shared::{Shared, Snapshot};
use crate::model::trail::TrailEntry;
use crate::model::{Caller, Timestamp};
use crate::protocol::requests::ReadTrail;

const PART: usize = 500;

pub fn trail(
    shared: &Arc<Shared>,
    snapshot: &Arc<Snapshot>,
    caller: Arc<Caller>,
    asked: ReadTrail,
) -> Parts<TrailEntry> {
    let (shared, snapshot, mut from) = (shared.clone(), snapshot.clone(), (asked.since.unwrap_or_default(), 0));
    Box::new(move || {
        let mut entries = shared.store.trail(&asked.topic, from, asked.until.unwrap_or(Timestamp::NEVER) + 1, PART)?;
        let is_last = entries.len() < PART;
        from = entries.last().map_or(from, |last| (last.at, last.number + 1));
        entries.retain(|entry| snapshot.state.may_see_entry(&caller, entry));
        Ok((entries, is_last))
    })
}
