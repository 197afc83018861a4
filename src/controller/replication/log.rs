//! Raft's log and vote, in the store's own file. An entry is synced once, and that sync also settles what was applied.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};

use super::disk::Disk;
use super::types::{Entry, LogId, PURGED, Types, VOTE, Vote, failed, last_log_id, note};
use crate::controller::locks::lock;
use crate::model::codec;
use crate::store::Store;

/// Of the entries in one message to a follower, unless a single one is larger.
const MESSAGE_BYTES: usize = 2 << 20;
/// What an entry counts for at the least.
pub const LEAST_WEIGHT: u64 = 2 << 10;

#[derive(Clone)]
pub struct Log {
    disk: Disk,
    /// Followers are sent these while the leader's own disk is still at work.
    unsynced: Arc<Mutex<BTreeMap<u64, Entry>>>,
    /// About the bytes that have been appended.
    pub growth: Arc<AtomicU64>,
}

pub fn weight(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(change) => change.writes.len(),
        _ => 0,
    }
}

impl Log {
    pub fn new(disk: Disk) -> Self {
        Self { disk, unsynced: Arc::default(), growth: Arc::default() }
    }

    fn read(&self, indexes: RangeInclusive<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        // First, since an entry leaves this map only once the file has it.
        let recent = Vec::from_iter(lock(&self.unsynced).range(indexes.clone()).map(|(_, entry)| entry.clone()));
        let (first, mut entries) = (*indexes.start(), Vec::<Entry>::new());
        let first_recent = recent.first().map(|entry| entry.log_id.index);
        if first_recent != Some(first) {
            let last = first_recent.map_or(*indexes.end(), |index| index - 1);
            for bytes in self.disk.store.view().and_then(|it| it.entries(first..=last, most_bytes)).map_err(failed)? {
                entries.push(codec::decode(&bytes).map_err(failed)?);
            }
        }
        if entries.last().is_none_or(|last| Some(last.log_id.index + 1) == first_recent) {
            entries.extend(recent);
        }
        Ok(entries)
    }
}

fn inclusive(range: impl RangeBounds<u64>) -> RangeInclusive<u64> {
    let first = match range.start_bound() {
        Bound::Included(&first) => Some(first),
        Bound::Excluded(before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let last = match range.end_bound() {
        Bound::Included(&last) => Some(last),
        Bound::Excluded(past) => past.checked_sub(1),
        Bound::Unbounded => Some(u64::MAX),
    };
    let (first, last) = first.zip(last).unwrap_or((1, 0));
    first..=last
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.read(inclusive(range), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(inclusive(start..end), MESSAGE_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.disk.store.view().and_then(|view| note(&view, VOTE)).map_err(failed)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let read = |store: &Store| {
            let view = store.view()?;
            Ok(LogState { last_purged_log_id: note(&view, PURGED)?, last_log_id: last_log_id(&view)? })
        };
        self.disk.run(read).await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = codec::encode(vote);
        self.disk.run(move |store| store.edit(|edit| edit.note(VOTE, &vote))).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries = Vec::from_iter(entries);
        let indexes = Vec::from_iter(entries.iter().map(|entry| entry.log_id.index));
        let growth = entries.iter().map(|entry| LEAST_WEIGHT.max(weight(entry) as u64)).sum();
        self.growth.fetch_add(growth, Ordering::Relaxed);
        lock(&self.unsynced).extend(indexes.iter().copied().zip(entries.iter().cloned()));
        let unsynced = self.unsynced.clone();
        let write = move |store: &Store| {
            store.edit(|edit| entries.iter().try_for_each(|it| edit.append(it.log_id.index, &codec::encode(it))))?;
            let mut unsynced = lock(&unsynced);
            indexes.iter().for_each(|index| drop(unsynced.remove(index)));
            Ok(())
        };
        self.disk.queue(write, |result| callback.io_completed(result));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first = last.map_or(0, |last| last.index + 1);
        self.disk.run(move |store| store.edit(|edit| edit.remove_entries(first..=u64::MAX))).await
    }

    /// Entries are applied through the same thread and file, so what they wrote is synced no later than this.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let purge = move |store: &Store| {
            store.edit(|edit| edit.remove_entries(0..=last.index).and(edit.note(PURGED, &codec::encode(&last))))
        };
        self.disk.run(purge).await
    }
}
