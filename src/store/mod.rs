//! The controller's state on disk: one redb file, changed only by whole, durable commits.

mod archive;
mod history;
mod medium;
mod migration;
mod overlay;
mod queue;
mod replica;
mod tables;
#[cfg(test)]
mod tests;
mod trail;
mod upkeep;
mod writing;

use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, WriteTransaction};

pub use self::history::HistoryKey;
pub use self::medium::Medium;
use self::medium::OnFile;
use self::overlay::Overlay;
pub use self::replica::{Edit, Incoming, Quorum, View};
pub use self::tables::FORMAT;
use self::tables::{BLOBS, FORMAT_KEY, JOBS, META, RECORDS, TABLES};
pub use self::upkeep::Row;
pub use self::writing::Writes;
use self::writing::Writing;
use crate::model::codec::{self, DecodeError};
use crate::model::{BlobId, Timestamp};
use crate::scheduler::{Changes, RECEIPT_LIFE, Saved};

pub const FILE_NAME: &str = "rota.redb";
const LOCK_NAME: &str = "rota.lock";
/// A controller that was killed keeps its lock until the kernel has freed its memory.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// redb would take a gigabyte. The kernel's page cache serves history just as well.
const CACHE_BYTES: usize = 1 << 20;

/// Up to this size, a store is read whole and checked when it is opened. A larger one would hold up the start, so each
/// of its commits is sealed instead.
const LARGEST_CHECKED: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another controller is using it")]
    InUse,
    #[error(
        "it is in format {0}, and this rota knows formats up to {FORMAT}: upgrade rota, or restore an older backup"
    )]
    Newer(u8),
    #[error(
        "it could not be brought from format {0} to {FORMAT}, and is as it was: {1}. That takes room for a second copy; \
         meanwhile the rota that wrote it can go on using it"
    )]
    Migration(u8, Box<StoreError>),
    #[error("it is not a store of rota's, or is damaged; restore a backup")]
    Foreign,
    #[error("it is damaged ({0}); restore a backup with `rota restore`")]
    Damaged(String),
    #[error("a record cannot be read, as {0}; or else restore a backup")]
    Record(#[from] DecodeError),
    #[error("it could not be opened again after a failed write")]
    Closed,
    #[error("this controller no longer leads")]
    Deposed,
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
    redb::CommitError,
    redb::SetDurabilityError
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

enum Access {
    Writable(Database),
    /// Even opening takes a write, so while the disk takes none, queries read through an `Overlay`.
    Readable(Database),
    Closed,
}

pub struct Store {
    database: RwLock<Access>,
    medium: Box<dyn Medium>,
    is_sealed: AtomicBool,
    /// `None` for a controller that works alone.
    quorum: RwLock<Option<Arc<dyn Quorum>>>,
    /// `None` if it is on no file.
    path: Option<PathBuf>,
    /// redb's own lock lapses while the file is opened anew, and this one does not.
    _lock: Option<File>,
}

impl Store {
    /// Opens the store in `directory`, or makes one. An older one is migrated, and one that is refused is left as it was.
    pub fn open(directory: &Path) -> Result<Self> {
        let lock = lock(directory)?;
        let path = directory.join(FILE_NAME);
        if path.try_exists()? {
            // As in `medium::open`, but first, so that the disk is read while the file is examined.
            if distrusting(|| is_unsealed(&path)).unwrap_or(true) {
                OnFile::new(&path)?.drop_cache()?;
            }
            let format = distrusting(|| format_of(&examine(&path, LARGEST_CHECKED)?.begin_read()?))?;
            if format < FORMAT {
                distrusting(|| migration::migrate(&path, format))
                    .map_err(|error| StoreError::Migration(format, Box::new(error)))?;
            }
        } else {
            create(&path, |_| Ok(()))?;
        }
        let medium = Box::new(OnFile::new(&path)?);
        let database = RwLock::new(Access::Writable(medium.open(&builder())?));
        Ok(Self { database, medium, is_sealed: true.into(), quorum: None.into(), path: Some(path), _lock: Some(lock) })
    }

    /// A new store on something other than a file.
    #[cfg(any(test, feature = "internals"))]
    pub fn on_medium(medium: Box<dyn Medium>) -> Result<Self> {
        let database = medium::open(&*medium)?;
        write(&database, false, lay_out)?;
        let database = RwLock::new(Access::Writable(database));
        Ok(Self { database, medium, is_sealed: true.into(), quorum: None.into(), path: None, _lock: None })
    }

    /// After a failed commit redb refuses all writes until it has been opened again.
    pub fn reopen(&self) -> Result<()> {
        let mut database = self.database.write().unwrap_or_else(PoisonError::into_inner);
        *database = Access::Closed;
        let opened = medium::open(&*self.medium).inspect_err(|_| {
            let view = self.path.as_ref().and_then(|path| examine(path, 0).ok());
            *database = view.map_or(Access::Closed, Access::Readable);
        });
        *database = Access::Writable(opened?);
        Ok(())
    }

    /// Marks the file as shut down cleanly.
    pub fn close(&self) {
        *self.database.write().unwrap_or_else(PoisonError::into_inner) = Access::Closed;
    }

    pub fn load(&self, now: Timestamp) -> Result<Saved> {
        let reading = self.read()?;
        distrusting(|| {
            Ok(Saved {
                jobs: queue::load(&reading.open_table(JOBS)?)?,
                records: decode_all(&reading.open_table(RECORDS)?)?,
                receipts: history::receipts(&reading, now - RECEIPT_LIFE)?,
            })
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
            let records = changes.records.iter().map(|(key, record)| (codec::encode_key(key), record.as_ref()));
            apply(writing, RECORDS, records)?;
            archive::keep(writing, &changes.archived)?;
            trail::append(writing, &changes.trail)?;
            history::append(writing, changes)
        })
    }

    /// Marks the last commit as complete, which takes two syncs and a copy of redb's map of free pages. Until then, an
    /// open after a crash has to read the whole file, and takes damage to that commit for a commit that was cut short.
    pub fn seal(&self) -> Result<()> {
        self.write_as(true, |_| Ok(()))
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed.load(Ordering::Relaxed)
    }

    pub fn blob(&self, id: BlobId) -> Result<Option<Vec<u8>>> {
        Ok(self.read()?.open_table(BLOBS)?.get(&id.0[..])?.map(|bytes| bytes.value().to_vec()))
    }

    fn read(&self) -> Result<ReadTransaction> {
        match &*self.database.read().unwrap_or_else(PoisonError::into_inner) {
            Access::Writable(database) | Access::Readable(database) => Ok(database.begin_read()?),
            Access::Closed => Err(StoreError::Closed),
        }
    }

    /// With a quorum, the change is only rehearsed here. The rows that it wrote are what every controller commits.
    fn write<T>(&self, change: impl FnOnce(&Writing) -> Result<T>) -> Result<T> {
        let Some(quorum) = self.quorum() else {
            return self.write_as(self.medium.is_large(), |transaction| change(&Writing { transaction, list: None }));
        };
        let list = RefCell::default();
        let result = self.writable(|database| {
            let transaction = database.begin_write()?;
            let result = change(&Writing { transaction: &transaction, list: Some(&list) })?;
            transaction.abort()?;
            Ok(result)
        })?;
        quorum.commit(list.into_inner().encode()).map(|()| result)
    }

    fn quorum(&self) -> Option<Arc<dyn Quorum>> {
        self.quorum.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn write_as<T>(&self, sealed: bool, change: impl FnOnce(&WriteTransaction) -> Result<T>) -> Result<T> {
        self.is_sealed.store(sealed, Ordering::Relaxed);
        self.writable(|database| write(database, sealed, change))
    }

    fn writable<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        match &*self.database.read().unwrap_or_else(PoisonError::into_inner) {
            Access::Writable(database) => work(database),
            Access::Readable(_) | Access::Closed => Err(StoreError::Closed),
        }
    }
}

fn lock(directory: &Path) -> Result<File> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let lock = private_file().create(true).open(directory.join(LOCK_NAME))?;
    let began = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => sleep(Duration::from_millis(2)),
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn write<T>(database: &Database, sealed: bool, change: impl FnOnce(&WriteTransaction) -> Result<T>) -> Result<T> {
    let mut writing = database.begin_write()?;
    writing.set_quick_repair(sealed);
    let result = change(&writing)?;
    writing.commit()?;
    Ok(result)
}

/// It holds scripts and environments, so it is its owner's alone.
fn private_file() -> std::fs::OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

fn is_unsealed(path: &Path) -> Result<bool> {
    match builder().set_repair_callback(|repair| repair.abort()).create_with_backend(Overlay::new(File::open(path)?)?) {
        Err(redb::DatabaseError::RepairAborted) => Ok(true),
        opened => Ok(opened.map(|_| false)?),
    }
}

/// Opens a file without touching it, even if it needs repair. Up to `largest` bytes, every checksum is verified.
fn examine(path: &Path, largest: u64) -> Result<Database> {
    let file = File::open(path)?;
    let is_checked = file.metadata()?.len() <= largest;
    let opened = builder().set_check_integrity_on_open(is_checked).create_with_backend(Overlay::new(file)?);
    let database = opened.map_err(|error| match error {
        redb::DatabaseError::Storage(error) => StoreError::Damaged(error.to_string()),
        error => error.into(),
    })?;
    format_of(&database.begin_read()?)?;
    Ok(database)
}

/// redb may panic on a damaged page whose checksum it has not verified.
fn distrusting<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(StoreError::Damaged("a page makes no sense".into())))
}

fn lay_out(writing: &WriteTransaction) -> Result<()> {
    TABLES.iter().try_for_each(|&table| writing.open_table(table).map(drop))?;
    writing.open_table(META)?.insert(FORMAT_KEY, &[FORMAT][..])?;
    Ok(())
}

/// Builds a store beside `path` and then moves it there, so that no crash leaves half of one.
fn create(path: &Path, fill: impl FnOnce(&Database) -> Result<()>) -> Result<()> {
    std::fs::rename(draft(path, fill)?, path)?;
    sync_directory_of(path)
}

/// Builds a store beside `path`, and says where.
fn draft(path: &Path, fill: impl FnOnce(&Database) -> Result<()>) -> Result<PathBuf> {
    let draft = path.with_added_extension("new");
    // What is there may be another user's, who must not get to see what is written.
    std::fs::remove_file(&draft).ok();
    let file = redb::backends::FileBackend::new(private_file().create_new(true).open(&draft)?);
    let built = builder().create_with_backend(file).map_err(StoreError::from).and_then(|database| {
        write(&database, false, lay_out)?;
        fill(&database)
    });
    built.inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
    Ok(draft)
}

fn sync_directory_of(path: &Path) -> Result<()> {
    Ok(File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()?)
}

fn format_of(reading: &ReadTransaction) -> Result<u8> {
    let meta = reading.open_table(META).map_err(|_| StoreError::Foreign)?;
    match meta.get(FORMAT_KEY)?.as_ref().map(|format| format.value()) {
        Some(&[known @ 1..=FORMAT]) => Ok(known),
        Some(&[newer]) if newer > FORMAT => Err(StoreError::Newer(newer)),
        _ => Err(StoreError::Foreign),
    }
}

fn decode_all<T: serde::de::DeserializeOwned>(table: &tables::ReadTable) -> Result<Vec<T>> {
    table.iter()?.map(|row| Ok(codec::decode(row?.1.value())?)).collect()
}

/// Writes each row, or removes it where it is `None`.
fn apply<'a, K: AsRef<[u8]>, T: serde::Serialize + 'a>(
    writing: &Writing,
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
