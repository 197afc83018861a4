//! Where the simulated controller commits: the real store on a disk that fails, or, faster, encoded records in maps.

use std::collections::BTreeMap;
use std::io;

use super::Bug;
use super::dice::Dice;
use super::disk::{Disk, Trouble};
use crate::model::{Job, JobId, JobRef, Timestamp, codec};
use crate::scheduler::{Changes, RecordKey, Saved};
use crate::store::{HistoryKey, Result, Store};

pub trait Storage {
    /// With `trouble`, the disk fails somewhere on the way, and all or none of the changes may have been stored.
    fn commit(&mut self, changes: &Changes, trouble: Option<&mut Dice>) -> Result<()>;
    /// After the process has died, and perhaps the machine too, or after a failed commit.
    fn reopen(&mut self, dice: &mut Dice, is_power_cut: bool) -> Result<()>;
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

    fn reopen(&mut self, _: &mut Dice, _: bool) -> Result<()> {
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
    pub fn new(dice: &mut Dice, bug: Option<Bug>) -> Result<Self> {
        let disk = Disk::new(Dice(dice.roll()), dice.pick(&[1, 3, 50]));
        let store = Store::on_medium(Box::new(disk.clone()))?;
        disk.plant(bug);
        Ok(Self { store, disk })
    }
}

fn some_trouble(dice: &mut Dice) -> Trouble {
    if dice.one_in(2) {
        Trouble::FailsAfter(dice.between(0, 16))
    } else {
        Trouble::SyncFailsAfter(dice.pick(&[0, 0, 0, 1, 2]))
    }
}

impl Storage for StoreOnDisk {
    fn commit(&mut self, changes: &Changes, trouble: Option<&mut Dice>) -> Result<()> {
        self.disk.set_trouble(trouble.map(some_trouble));
        let committed = self.store.commit(changes, &[]);
        self.disk.set_trouble(None);
        committed
    }

    fn reopen(&mut self, dice: &mut Dice, is_power_cut: bool) -> Result<()> {
        // A dead process writes no farewell.
        self.disk.set_trouble(Some(Trouble::FailsAfter(0)));
        self.store.close();
        if is_power_cut {
            self.disk.lose_power();
        }
        // The repair may fail too.
        if dice.one_in(4) {
            self.disk.set_trouble(Some(some_trouble(dice)));
            self.store.reopen().ok();
            let is_power_cut = is_power_cut && dice.one_in(2);
            return self.reopen(dice, is_power_cut);
        }
        self.disk.set_trouble(None);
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
