//! Where the simulated controller commits: the real store on a disk that fails, or, faster, encoded records in maps.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redb::{BackendError, StorageBackend};

use super::dice::Dice;
use crate::model::{Job, JobId, JobRef, Timestamp, codec};
use crate::scheduler::{Changes, RecordKey, Saved};
use crate::store::{HistoryKey, Result, Store};

const SECTOR: usize = 512;

pub trait Storage {
    /// With `trouble`, the disk fails somewhere on the way, and all or none of the changes may have been stored.
    fn commit(&mut self, changes: &Changes, trouble: Option<&mut Dice>) -> Result<()>;
    /// After the process has died, and with `power_cut` the machine too.
    fn reopen(&mut self, power_cut: Option<&mut Dice>) -> Result<()>;
    fn load(&self, now: Timestamp) -> Result<Saved>;
    fn recall(&self, references: &[JobRef]) -> Result<Vec<Job>>;
    fn history(&self) -> Result<Vec<Job>>;
}

#[derive(Default)]
pub struct Maps {
    jobs: BTreeMap<JobId, Vec<u8>>,
    records: BTreeMap<RecordKey, Vec<u8>>,
    history: BTreeMap<HistoryKey, Job>,
}

impl Storage for Maps {
    fn commit(&mut self, changes: &Changes, trouble: Option<&mut Dice>) -> Result<()> {
        fn apply<K: Ord + Clone>(map: &mut BTreeMap<K, Vec<u8>>, rows: &BTreeMap<K, Option<impl serde::Serialize>>) {
            for (key, value) in rows {
                match value {
                    Some(value) => map.insert(key.clone(), codec::encode(value)),
                    None => map.remove(key),
                };
            }
        }
        let (fails, is_lost) = (trouble.is_some(), trouble.is_some_and(|dice| !dice.one_in(3)));
        if !is_lost {
            apply(&mut self.jobs, &changes.jobs);
            apply(&mut self.records, &changes.records);
            self.history.extend(changes.ended.iter().map(|job| (HistoryKey::of(job), Job::clone(job))));
        }
        if fails { Err(io::Error::from(io::ErrorKind::StorageFull).into()) } else { Ok(()) }
    }

    fn reopen(&mut self, _: Option<&mut Dice>) -> Result<()> {
        Ok(())
    }

    fn load(&self, _: Timestamp) -> Result<Saved> {
        Ok(Saved {
            jobs: self.jobs.values().map(|bytes| codec::decode(bytes)).collect::<Result<_, _>>()?,
            records: self.records.values().map(|bytes| codec::decode(bytes)).collect::<Result<_, _>>()?,
            receipts: self.history.values().map(|job| (job.receipt, job.family())).collect(),
        })
    }

    fn recall(&self, references: &[JobRef]) -> Result<Vec<Job>> {
        let touched = self.history.values().filter(|job| references.iter().any(|each| each.touches(job)));
        let ids: Vec<_> = touched.map(|job| job.id).collect();
        Ok(self.history.values().filter(|job| ids.contains(&job.id)).cloned().collect())
    }

    fn history(&self) -> Result<Vec<Job>> {
        Ok(self.history.values().cloned().collect())
    }
}

pub struct StoreOnDisk {
    store: Store,
    disk: Disk,
}

impl StoreOnDisk {
    pub fn new(ignores_syncs: bool, sealing_interval: usize) -> Result<Self> {
        let disk = Disk::default();
        let commits = AtomicUsize::new(0);
        let seals = move || commits.fetch_add(1, Ordering::Relaxed).is_multiple_of(sealing_interval);
        let store = Store::on_backend(disk.clone(), Box::new(seals))?;
        disk.platter().ignores_syncs = ignores_syncs;
        Ok(Self { store, disk })
    }
}

impl Storage for StoreOnDisk {
    fn commit(&mut self, changes: &Changes, trouble: Option<&mut Dice>) -> Result<()> {
        self.disk.platter().operations_left = trouble.map(|dice| dice.between(0, 16));
        let committed = self.store.commit(changes, &[]);
        self.disk.platter().operations_left = None;
        committed
    }

    fn reopen(&mut self, power_cut: Option<&mut Dice>) -> Result<()> {
        // A dead process writes no farewell.
        self.disk.platter().operations_left = Some(0);
        self.store.close();
        if let Some(dice) = power_cut {
            self.disk.platter().lose_power(dice);
            // The repair may be cut short too.
            if dice.one_in(4) {
                self.disk.platter().operations_left = Some(dice.between(0, 4));
                self.store.reopen().ok();
                return self.reopen(Some(dice));
            }
        }
        self.disk.platter().operations_left = None;
        self.store.reopen()
    }

    fn load(&self, now: Timestamp) -> Result<Saved> {
        self.store.load(now)
    }

    fn recall(&self, references: &[JobRef]) -> Result<Vec<Job>> {
        self.store.recall(references)
    }

    fn history(&self) -> Result<Vec<Job>> {
        self.store.ended(&self.store.ended_since(Timestamp(0))?)
    }
}

#[derive(Clone, Debug, Default)]
struct Disk(Arc<Mutex<Platter>>);

#[derive(Debug, Default)]
struct Platter {
    bytes: Vec<u8>,
    /// Where each write since the last sync went, and what was there before.
    unsynced: Vec<(usize, Vec<u8>)>,
    /// Once these are used up, every change fails.
    operations_left: Option<u32>,
    ignores_syncs: bool,
}

impl Platter {
    /// Each sector that was not synced keeps the last write to it, or goes back to what it held before any one.
    fn lose_power(&mut self, dice: &mut Dice) {
        let odds = dice.pick(&[1, 2, 20]);
        while let Some((start, before)) = self.unsynced.pop() {
            let written = self.bytes.get_mut(start..).unwrap_or_default();
            for (sector, old) in written.chunks_mut(SECTOR).zip(before.chunks(SECTOR)) {
                let length = sector.len().min(old.len());
                if dice.one_in(odds) {
                    sector[..length].copy_from_slice(&old[..length]);
                }
            }
        }
    }
}

impl Disk {
    fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self) -> io::Result<MutexGuard<'_, Platter>> {
        let mut platter = self.platter();
        if let Some(left) = &mut platter.operations_left {
            *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(platter)
    }
}

fn past_the_end() -> io::Error {
    io::ErrorKind::UnexpectedEof.into()
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.platter().bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let start = offset as usize;
        out.copy_from_slice(self.platter().bytes.get(start..start + out.len()).ok_or_else(past_the_end)?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut platter = self.change()?;
        let zeros = vec![0; (length as usize).saturating_sub(platter.bytes.len())];
        platter.bytes.extend_from_slice(&zeros);
        platter.bytes.truncate(length as usize);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut platter = self.change()?;
        if !platter.ignores_syncs {
            platter.unsynced.clear();
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let (Platter { bytes, unsynced, .. }, start) = (&mut *self.change()?, offset as usize);
        let place = bytes.get_mut(start..start + data.len()).ok_or_else(past_the_end)?;
        unsynced.push((start, place.to_vec()));
        place.copy_from_slice(data);
        Ok(())
    }
}
