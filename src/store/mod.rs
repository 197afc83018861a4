//! The controller's state on disk: one redb file, changed only by whole, durable commits.

mod history;
mod tables;
mod upkeep;

use std::fs::{File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, WriteTransaction};

pub use self::history::HistoryKey;
use self::tables::{BLOBS, FORMAT, FORMAT_KEY, JOBS, META, RECORDS, TABLES};
pub use self::upkeep::Row;
use crate::model::codec::{self, DecodeError};
use crate::model::{BlobId, Timestamp};
use crate::scheduler::{Changes, RECEIPT_LIFE, Saved};

pub const FILE_NAME: &str = "rota.redb";
const LOCK_NAME: &str = "rota.lock";

/// redb would take a gigabyte. The kernel's page cache serves history just as well.
const CACHE_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another controller is using it")]
    InUse,
    #[error(
        "it is in format {0}, and this rota knows formats up to {FORMAT}: upgrade rota, or restore an older backup"
    )]
    Newer(u8),
    #[error("it is not a store of rota's, or is damaged; restore a backup")]
    Foreign,
    #[error("a record cannot be read, as {0}; restore a backup")]
    Record(#[from] DecodeError),
    #[error("it could not be opened again after a failed write")]
    Closed,
    #[error(transparent)]
    Database(Box<redb::Error>),
}

macro_rules! from_redb {
    ($($error:ty),*) => {$(
        impl From<$error> for StoreError {
            fn from(error: $error) -> Self {
                Self::Database(Box::new(error.into()))
            }
        }
    )*};
}

from_redb!(
    std::io::Error,
    redb::DatabaseError,
    redb::TransactionError,
    redb::TableError,
    redb::StorageError,
    redb::CommitError
);

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A script or an encoded context, with the id that it is stored under.
pub struct Blob {
    pub id: BlobId,
    bytes: Vec<u8>,
}

impl Blob {
    pub fn new(bytes: Vec<u8>) -> Self {
        let mut id = BlobId::default();
        id.0.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref());
        Self { id, bytes }
    }
}

pub struct Store {
    path: PathBuf,
    /// `None` only while it cannot be opened again.
    database: RwLock<Option<Database>>,
    /// redb's own lock lapses while the file is opened anew, and this one does not.
    _lock: File,
}

impl Store {
    /// Opens the store in `directory`, or makes one. One that is refused is left as it was.
    pub fn open(directory: &Path) -> Result<Self> {
        let lock = lock(directory)?;
        let path = directory.join(FILE_NAME);
        if !path.try_exists()? {
            create(&path, |_| Ok(()))?;
        }
        // Opening for writing marks the file. After a crash there is no other way to read it.
        match redb::ReadOnlyDatabase::open(&path) {
            Ok(database) => check_format(&database.begin_read()?)?,
            Err(redb::DatabaseError::RepairAborted) => {}
            Err(error) => return Err(error.into()),
        }
        let database = builder().open(&path)?;
        check_format(&database.begin_read()?)?;
        Ok(Self { path, database: RwLock::new(Some(database)), _lock: lock })
    }

    /// After a failed commit redb refuses all writes until it has been opened again.
    pub fn reopen(&self) -> Result<()> {
        let mut database = self.database.write().unwrap_or_else(PoisonError::into_inner);
        *database = None;
        *database = Some(builder().open(&self.path)?);
        Ok(())
    }

    /// Marks the file as shut down cleanly.
    pub fn close(&self) {
        *self.database.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub fn load(&self, now: Timestamp) -> Result<Saved> {
        let reading = self.read()?;
        Ok(Saved {
            jobs: decode_all(&reading.open_table(JOBS)?)?,
            records: decode_all(&reading.open_table(RECORDS)?)?,
            receipts: history::receipts(&reading, now - RECEIPT_LIFE)?,
        })
    }

    /// When this returns `Ok`, all of it is on the disk. Otherwise all or none of it may be.
    pub fn commit(&self, changes: &Changes, blobs: &[Blob]) -> Result<()> {
        self.write(|writing| {
            if !blobs.is_empty() {
                let mut table = writing.open_table(BLOBS)?;
                for blob in blobs {
                    if table.get(&blob.id.0[..])?.is_none() {
                        table.insert(&blob.id.0[..], &blob.bytes[..])?;
                    }
                }
            }
            let jobs = changes.jobs.iter().map(|(id, job)| (id.0.to_be_bytes(), job.as_ref()));
            apply(writing, JOBS, jobs)?;
            apply(writing, RECORDS, changes.records.iter().map(|(key, record)| (codec::encode(key), record.as_ref())))?;
            history::append(writing, changes)
        })
    }

    pub fn blob(&self, id: BlobId) -> Result<Option<Vec<u8>>> {
        Ok(self.read()?.open_table(BLOBS)?.get(&id.0[..])?.map(|bytes| bytes.value().to_vec()))
    }

    fn read(&self) -> Result<ReadTransaction> {
        let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
        Ok(database.as_ref().ok_or(StoreError::Closed)?.begin_read()?)
    }

    fn write<T>(&self, change: impl FnOnce(&WriteTransaction) -> Result<T>) -> Result<T> {
        let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
        write(database.as_ref().ok_or(StoreError::Closed)?, change)
    }
}

fn lock(directory: &Path) -> Result<File> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let lock = private_file(&directory.join(LOCK_NAME))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse,
        TryLockError::Error(error) => error.into(),
    })?;
    Ok(lock)
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn write<T>(database: &Database, change: impl FnOnce(&WriteTransaction) -> Result<T>) -> Result<T> {
    let mut writing = database.begin_write()?;
    // Without this, the first open after a crash reads the whole file.
    writing.set_quick_repair(true);
    let result = change(&writing)?;
    writing.commit()?;
    Ok(result)
}

/// It holds scripts and environments, so it is its owner's alone.
fn private_file(path: &Path) -> std::io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Builds a store beside `path` and then moves it there, so that no crash leaves half of one.
fn create(path: &Path, fill: impl FnOnce(&Database) -> Result<()>) -> Result<()> {
    let draft = path.with_added_extension("new");
    private_file(&draft)?;
    let built = builder().create(&draft).map_err(StoreError::from).and_then(|database| {
        write(&database, |writing| {
            TABLES.iter().try_for_each(|&table| writing.open_table(table).map(drop))?;
            writing.open_table(META)?.insert(FORMAT_KEY, &[FORMAT][..])?;
            Ok(())
        })?;
        fill(&database)
    });
    built.inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
    std::fs::rename(&draft, path)?;
    Ok(File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()?)
}

fn check_format(reading: &ReadTransaction) -> Result<()> {
    let meta = reading.open_table(META).map_err(|_| StoreError::Foreign)?;
    match meta.get(FORMAT_KEY)?.as_ref().map(|format| format.value()) {
        Some([FORMAT]) => Ok(()),
        Some(&[newer]) if newer > FORMAT => Err(StoreError::Newer(newer)),
        _ => Err(StoreError::Foreign),
    }
}

fn decode_all<T: serde::de::DeserializeOwned>(table: &tables::ReadTable) -> Result<Vec<T>> {
    table.iter()?.map(|row| Ok(codec::decode(row?.1.value())?)).collect()
}

/// Writes each row, or removes it where it is `None`.
fn apply<'a, K: AsRef<[u8]>, T: serde::Serialize + 'a>(
    writing: &WriteTransaction,
    table: tables::Table,
    rows: impl ExactSizeIterator<Item = (K, Option<&'a T>)>,
) -> Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    let mut table = writing.open_table(table)?;
    for (key, value) in rows {
        match value {
            Some(value) => table.insert(key.as_ref(), &codec::encode(value)[..])?,
            None => table.remove(key.as_ref())?,
        };
    }
    Ok(())
}
