//! A disk in memory behind a page cache like Linux's. It fails midway, fails to sync, and tears what is not synced.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redb::{BackendError, Builder, Database, DatabaseError, StorageBackend};

use super::Bug;
use super::dice::Dice;
use crate::store::Medium;

const SECTOR: usize = 512;
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// After so many, every change fails. What was written stays dirty in the cache.
    FailsAfter(u32),
    /// After so many, a sync fails. Pages that it did not write are marked clean all the same.
    SyncFailsAfter(u32),
}

#[derive(Clone, Debug)]
pub struct Disk(Arc<Mutex<Drive>>);

#[derive(Debug)]
struct Drive {
    /// What reads see.
    cache: Vec<u8>,
    /// Where each write since the last sync went, and what was there before.
    dirty: Vec<(usize, Vec<u8>)>,
    /// What the disk holds of the sectors that the cache wrongly takes for written.
    unwritten: BTreeMap<usize, Vec<u8>>,
    trouble: Option<Trouble>,
    commits_to_a_seal: usize,
    dice: Dice,
    bug: Option<Bug>,
}

impl Drive {
    /// Each dirty sector gets the last write to it, or keeps what it held before any one.
    fn write_back_in_part(&mut self) {
        let odds = self.dice.pick(&[1, 2, 20]);
        while let Some((start, before)) = self.dirty.pop() {
            for (sector, old) in (start..).step_by(SECTOR).zip(before.chunks(SECTOR)) {
                if self.dice.one_in(odds) {
                    self.unwritten.insert(sector, old.to_vec());
                }
            }
        }
    }

    fn evict_clean_pages(&mut self) {
        for (start, on_disk) in std::mem::take(&mut self.unwritten) {
            if let Some(cached) = self.cache.get_mut(start..start + on_disk.len()) {
                cached.copy_from_slice(&on_disk);
            }
        }
    }

    fn count_change(&mut self) -> io::Result<()> {
        if let Some(Trouble::FailsAfter(left)) = &mut self.trouble {
            *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        match &mut self.trouble {
            Some(Trouble::SyncFailsAfter(0)) => {
                self.trouble = None;
                self.write_back_in_part();
                return Err(io::Error::from_raw_os_error(libc::EIO));
            }
            Some(Trouble::SyncFailsAfter(left)) => *left -= 1,
            _ => self.count_change()?,
        }
        if self.bug != Some(Bug::DiskIgnoresSyncs) {
            self.dirty.clear();
        }
        Ok(())
    }
}

impl Disk {
    /// One commit in `commits_to_a_seal` is sealed.
    pub fn new(dice: Dice, commits_to_a_seal: usize) -> Self {
        let (cache, dirty, unwritten) = Default::default();
        Self(Arc::new(Mutex::new(Drive { cache, dirty, unwritten, trouble: None, commits_to_a_seal, dice, bug: None })))
    }

    pub fn plant(&self, bug: Option<Bug>) {
        self.drive().bug = bug;
    }

    pub fn set_trouble(&self, trouble: Option<Trouble>) {
        self.drive().trouble = trouble;
    }

    pub fn lose_power(&self) {
        let mut drive = self.drive();
        drive.write_back_in_part();
        drive.evict_clean_pages();
    }

    fn drive(&self) -> MutexGuard<'_, Drive> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Medium for Disk {
    fn open(&self, builder: &Builder) -> Result<Database, DatabaseError> {
        builder.create_with_backend(self.clone())
    }

    fn is_large(&self) -> bool {
        let Drive { dice, commits_to_a_seal, .. } = &mut *self.drive();
        dice.one_in(*commits_to_a_seal)
    }

    fn drop_cache(&self) -> io::Result<()> {
        let mut drive = self.drive();
        if drive.bug != Some(Bug::CacheIsTrusted) {
            drive.sync().ok();
            drive.evict_clean_pages();
        }
        Ok(())
    }
}

fn past_the_end() -> io::Error {
    io::ErrorKind::UnexpectedEof.into()
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.drive().cache.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let start = offset as usize;
        out.copy_from_slice(self.drive().cache.get(start..start + out.len()).ok_or_else(past_the_end)?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let (mut drive, length) = (self.drive(), length as usize);
        drive.count_change()?;
        let zeros = vec![0; length.saturating_sub(drive.cache.len())];
        drive.cache.extend_from_slice(&zeros);
        drive.cache.truncate(length);
        drive.unwritten.retain(|&start, _| start < length);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.drive().sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let (mut drive, start) = (self.drive(), offset as usize);
        drive.count_change()?;
        let (Drive { cache, dirty, unwritten, .. }, end) = (&mut *drive, start + data.len());
        let place = cache.get_mut(start..end).ok_or_else(past_the_end)?;
        // A write makes its pages dirty again as a whole.
        dirty.extend(unwritten.extract_if(start - start % PAGE..end.next_multiple_of(PAGE), |_, _| true));
        dirty.push((start, place.to_vec()));
        place.copy_from_slice(data);
        Ok(())
    }
}
