//! What the store of a replicated controller has besides: a log, notes of its own, and whole copies for its peers.
//!
//! Nothing here knows of Raft. Entries and notes are bytes.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};

use redb::{
    Database, Durability, ReadTransaction, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
    TableError, TableHandle, WriteTransaction,
};

use super::tables::{HISTORY, JOBS, META, RECORDS, ReadTable, Table};
use super::writing::Writes;
use super::{Access, Result, Store, StoreError, builder, lay_out, medium, private_file, upkeep};
use crate::model::codec;
use crate::scheduler::{Counters, Record, RecordKey};

/// Index: an entry of the log.
const LOG: Table = Table::new("replica_log");
/// By name: what this controller has to remember of itself. Like `LOG`, it is in no copy and no backup.
const NOTES: Table = Table::new("replica_notes");

const COPY_BATCH_BYTES: usize = 1 << 20;
/// What the file of a copy that is still arriving has in its name.
const INCOMING: &str = "incoming-";

/// The other controllers, as the store of their leader sees them.
pub trait Quorum: Send + Sync {
    /// Returns once a majority has synced the encoded `Writes`, and this store has made them.
    fn commit(&self, writes: Vec<u8>) -> Result<()>;
    /// Returns once a majority has said that this controller still leads.
    fn confirm(&self) -> Result<()>;
}

impl Store {
    /// From here on, every commit goes through it. `None` is for a controller that works alone.
    pub fn set_quorum(&self, quorum: Option<Arc<dyn Quorum>>) {
        *self.quorum.write().unwrap_or_else(PoisonError::into_inner) = quorum;
    }

    /// To be called before acting on what needed no commit: another controller may have taken over meanwhile.
    pub fn confirm(&self) -> Result<()> {
        self.quorum().map_or(Ok(()), |quorum| quorum.confirm())
    }

    /// Commits a value that all controllers share, and that backups have.
    pub fn share(&self, name: &str, value: &[u8]) -> Result<()> {
        self.write(|writing| writing.open_table(META)?.insert(name.as_bytes(), value).map(drop))
    }

    pub fn view(&self) -> Result<View> {
        self.read().map(View)
    }

    /// `View::digest` of a store that no controller is using. The file is not touched.
    pub fn digest(directory: &Path) -> Result<(u64, String)> {
        let _lock = super::lock(directory)?;
        super::distrusting(|| View(super::examine(&directory.join(super::FILE_NAME), 0)?.begin_read()?).digest())
    }

    /// Changes this store alone, and syncs it.
    pub fn edit<T>(&self, change: impl FnOnce(&Edit) -> Result<T>) -> Result<T> {
        self.write_as(self.medium.is_large(), |transaction| change(&Edit(transaction)))
    }

    /// Like `edit`, and then throws the change away.
    pub fn rehearse<T>(&self, change: impl FnOnce(&Edit) -> Result<T>) -> Result<T> {
        self.writable(|database| change(&Edit(&database.begin_write()?)))
    }

    /// For what the log can bring back. It reaches the disk with the next sync, or not at all.
    pub fn edit_lazily(&self, change: impl FnOnce(&Edit) -> Result<()>) -> Result<()> {
        self.writable(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(Durability::None)?;
            change(&Edit(&transaction))?;
            Ok(transaction.commit()?)
        })
    }

    /// An empty store beside this one, to be filled and then to take its place.
    pub fn incoming(&self) -> Result<Incoming> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let path = self.path.as_ref().ok_or(StoreError::Closed)?.with_added_extension(format!("{INCOMING}{number}"));
        let file = redb::backends::FileBackend::new(private_file().create_new(true).open(&path)?);
        let draft = Draft(path);
        let database = builder().create_with_backend(file)?;
        super::write(&database, false, lay_out)?;
        Ok(Incoming { database, draft })
    }

    /// Removes the copies that were arriving when a controller died.
    pub fn remove_incoming(&self) -> Result<()> {
        let Some(directory) = self.path.as_ref().and_then(|path| path.parent()) else { return Ok(()) };
        let prefix = format!("{}.{INCOMING}", super::FILE_NAME);
        for entry in std::fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Makes a copy the store, with this one's log and notes. Nothing else may write meanwhile.
    pub fn install(&self, incoming: Incoming, change: impl FnOnce(&Edit) -> Result<()>) -> Result<()> {
        let view = self.view()?;
        super::write(&incoming.database, true, |transaction| {
            for table in [LOG, NOTES] {
                let (Some(own), mut copy) = (view.table(table)?, transaction.open_table(table)?) else { continue };
                for row in own.iter()? {
                    let (key, value) = row?;
                    copy.insert(key.value(), value.value())?;
                }
            }
            change(&Edit(transaction))
        })?;
        self.replace_with(incoming)
    }

    /// Starts over with an empty store, and says where the old one is kept.
    pub fn set_aside(&self) -> Result<PathBuf> {
        let (empty, path) = (self.incoming()?, self.path.as_ref().ok_or(StoreError::Closed)?);
        let kept = upkeep::keep_replaced(path)?;
        self.replace_with(empty).map(|()| kept)
    }

    fn replace_with(&self, Incoming { database, draft }: Incoming) -> Result<()> {
        let path = self.path.as_ref().ok_or(StoreError::Closed)?;
        drop(database);
        let mut access = self.database.write().unwrap_or_else(PoisonError::into_inner);
        *access = Access::Closed;
        std::fs::rename(&draft.0, path)?;
        self.medium.follow_rename()?;
        super::sync_directory_of(path)?;
        *access = Access::Writable(medium::open(&*self.medium)?);
        Ok(())
    }
}

/// The store as of one commit.
pub struct View(ReadTransaction);

impl View {
    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.value(NOTES, name)
    }

    pub fn shared(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.value(META, name)
    }

    /// Whether a controller has ever worked with it.
    pub fn has_state(&self) -> Result<bool> {
        for table in [JOBS, RECORDS, HISTORY] {
            if !self.0.open_table(table)?.is_empty()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Stops after the entry with which they reach `most_bytes`.
    pub fn entries(&self, indexes: RangeInclusive<u64>, most_bytes: usize) -> Result<Vec<Vec<u8>>> {
        let (Some(log), false) = (self.table(LOG)?, indexes.is_empty()) else { return Ok(Vec::new()) };
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for row in log.range(&indexes.start().to_be_bytes()[..]..=&indexes.end().to_be_bytes()[..])? {
            let entry = row?.1.value().to_vec();
            bytes += entry.len();
            entries.push(entry);
            if bytes >= most_bytes {
                break;
            }
        }
        Ok(entries)
    }

    pub fn last_entry(&self) -> Result<Option<Vec<u8>>> {
        let Some(log) = self.table(LOG)? else { return Ok(None) };
        Ok(log.last()?.map(|(_, entry)| entry.value().to_vec()))
    }

    /// Hands over all that controllers share, in batches for `Incoming::add`.
    pub fn copy(&self, mut each: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let (mut batch, mut bytes) = (Writes::default(), 0);
        self.each_shared_row(|table, key, value| {
            batch.push(table, key, Some(value));
            bytes += key.len() + value.len() + 16;
            if bytes >= COPY_BATCH_BYTES {
                bytes = 0;
                each(std::mem::take(&mut batch).encode())?;
            }
            Ok(())
        })?;
        each(batch.encode())
    }

    /// How many rows controllers share, and a hash of them.
    pub fn digest(&self) -> Result<(u64, String)> {
        let (mut rows, mut hash) = (0, ring::digest::Context::new(&ring::digest::SHA256));
        self.each_shared_row(|table, key, value| {
            rows += 1;
            for part in [table.as_bytes(), key, value] {
                hash.update(&(part.len() as u64).to_be_bytes());
                hash.update(part);
            }
            Ok(())
        })?;
        Ok((rows, hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()))
    }

    fn each_shared_row(&self, mut each: impl FnMut(&str, &[u8], &[u8]) -> Result<()>) -> Result<()> {
        for table in self.0.list_tables()?.filter(|table| ![LOG.name(), NOTES.name()].contains(&table.name())) {
            for row in self.0.open_table(TableDefinition::<&[u8], &[u8]>::new(table.name()))?.iter()? {
                let (key, value) = row?;
                each(table.name(), key.value(), value.value())?;
            }
        }
        Ok(())
    }

    fn value(&self, table: Table, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(table) = self.table(table)? else { return Ok(None) };
        Ok(table.get(name.as_bytes())?.map(|value| value.value().to_vec()))
    }

    fn table(&self, table: Table) -> Result<Option<ReadTable>> {
        match self.0.open_table(table) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }
}

pub struct Edit<'a>(&'a WriteTransaction);

impl Edit<'_> {
    pub fn note(&self, name: &str, value: &[u8]) -> Result<()> {
        self.0.open_table(NOTES)?.insert(name.as_bytes(), value)?;
        Ok(())
    }

    pub fn share(&self, name: &str, value: &[u8]) -> Result<()> {
        self.0.open_table(META)?.insert(name.as_bytes(), value)?;
        Ok(())
    }

    pub fn append(&self, index: u64, entry: &[u8]) -> Result<()> {
        self.0.open_table(LOG)?.insert(&index.to_be_bytes()[..], entry)?;
        Ok(())
    }

    pub fn remove_entries(&self, indexes: RangeInclusive<u64>) -> Result<()> {
        let (first, last) = (indexes.start().to_be_bytes(), indexes.end().to_be_bytes());
        Ok(self.0.open_table(LOG)?.retain_in(&first[..]..=&last[..], |_, _| false)?)
    }

    /// Takes encoded `Writes`.
    pub fn replay(&self, writes: &[u8]) -> Result<()> {
        Writes::replay(writes, self.0)
    }

    pub fn remove_log_and_notes(&self) -> Result<()> {
        self.0.delete_table(LOG)?;
        self.0.delete_table(NOTES)?;
        Ok(())
    }

    /// For a store that may lack the latest commits. No attempt that a node has forgotten is launched again, and
    /// `skipped_ids` job ids are left out. Returns the last id that the store knew of.
    pub fn doubt(&self, skipped_ids: u32) -> Result<u32> {
        let mut records = self.0.open_table(RECORDS)?;
        let (key, mut changed) = (codec::encode_key(&RecordKey::Counters), Vec::new());
        let mut counters = match records.get(&key[..])?.map(|record| codec::decode(record.value())).transpose()? {
            Some(Record::Counters(counters)) => counters,
            _ => Counters::default(),
        };
        let last_job = counters.job;
        counters.job = last_job.saturating_add(skipped_ids);
        changed.push((key, codec::encode(&Record::Counters(counters))));
        for row in records.iter()? {
            let (key, value) = row?;
            changed.extend(upkeep::doubted_node(value.value()).map(|node| (key.value().to_vec(), node)));
        }
        changed.iter().try_for_each(|(key, value)| records.insert(&key[..], &value[..]).map(drop))?;
        Ok(last_job)
    }
}

/// A copy of another controller's store. Its file is removed unless it is installed.
pub struct Incoming {
    database: Database,
    draft: Draft,
}

struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

impl Incoming {
    pub fn add(&self, batch: &[u8]) -> Result<()> {
        super::write(&self.database, false, |transaction| Writes::replay(batch, transaction))
    }
}
