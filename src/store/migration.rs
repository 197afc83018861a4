//! Brings a store of an older format up to date, by copying it row by row. The old file is only read, and is kept.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, ReadableTableMetadata};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::info;

use super::tables::{BLOBS, ENDS, FORMAT, HISTORY, JOBS, RECORDS, STEPS, TABLES, TASKS, Table, open_if_there};
use super::{Result, draft, examine, sync_directory_of, write};
use crate::model::codec::{self, format1};
use crate::model::{BlobId, Context, Job, Step};
use crate::scheduler::Record;

/// Each commit of the copy holds about so much, which bounds the memory that a migration takes.
const BATCH_BYTES: usize = 16 << 20;
const PROGRESS_PAUSE: Duration = Duration::from_secs(2);

/// Until the one rename at the end, `path` is the old store. After a crash before that, the next start begins again.
pub fn migrate(path: &Path, format: u8) -> Result<()> {
    info!("migrating the store from format {format} to {FORMAT}; checking it first");
    let old = examine(path, u64::MAX)?;
    let reading = old.begin_read()?;
    let copy = draft(path, |new| Copier::new(&reading, new)?.copy_all())?;
    let kept = keep(path, format)?;
    std::fs::rename(copy, path)?;
    sync_directory_of(path)?;
    info!("the store is migrated; the old one is kept as {}, and may be deleted", kept.display());
    Ok(())
}

/// Gives the old store a second name. One that an earlier migration has left is not replaced.
fn keep(path: &Path, format: u8) -> Result<PathBuf> {
    let inode = path.metadata()?.ino();
    let (mut kept, mut number) = (path.with_added_extension(format!("format-{format}")), 1);
    while kept.symlink_metadata().is_ok_and(|other| other.ino() != inode) {
        number += 1;
        kept = path.with_added_extension(format!("format-{format}-{number}"));
    }
    if !kept.exists() {
        std::fs::hard_link(path, &kept)?;
    }
    sync_directory_of(path)?;
    Ok(kept)
}

struct Copier<'a> {
    old: &'a ReadTransaction,
    new: &'a Database,
    rows: u64,
    copied: u64,
    last_told: Instant,
}

type KeyAndValue = (Vec<u8>, Vec<u8>);

impl<'a> Copier<'a> {
    fn new(old: &'a ReadTransaction, new: &'a Database) -> Result<Self> {
        let mut rows = 0;
        for table in TABLES {
            rows += open_if_there(old, table)?.map_or(Ok(0), |table| table.len())?;
        }
        Ok(Self { old, new, rows, copied: 0, last_told: Instant::now() })
    }

    fn copy_all(mut self) -> Result<()> {
        // Only the jobs that use a blob tell whether it is a script or an encoded context.
        let (blobs, mut contexts) = (self.old.open_table(BLOBS)?, BTreeSet::new());
        for table in [JOBS, HISTORY] {
            self.copy(table, |key, value| {
                let job: Job = codec::decode(value)?;
                if let Some(payload) = &job.payload
                    && blobs.get(&payload.context.0[..])?.is_some()
                {
                    contexts.insert(payload.context);
                }
                Ok((key.into(), codec::encode(&job)))
            })?;
        }
        self.copy(BLOBS, |key, value| {
            let is_context = key.try_into().is_ok_and(|id| contexts.contains(&BlobId(id)));
            Ok((key.into(), if is_context { recode::<Context>(value)? } else { value.into() }))
        })?;
        self.copy(RECORDS, |key, value| Ok((format1::without_version(key).into(), recode::<Record>(value)?)))?;
        self.copy(STEPS, |key, value| Ok((key.into(), recode::<Step>(value)?)))?;
        for table in [ENDS, TASKS] {
            self.copy(table, |key, value| Ok((key.into(), value.into())))?;
        }
        Ok(())
    }

    fn copy(&mut self, table: Table, mut convert: impl FnMut(&[u8], &[u8]) -> Result<KeyAndValue>) -> Result<()> {
        let source = self.old.open_table(table)?;
        let mut rows = source.iter()?.peekable();
        while rows.peek().is_some() {
            write(self.new, false, |writing| {
                let (mut target, mut bytes) = (writing.open_table(table)?, 0);
                while bytes < BATCH_BYTES
                    && let Some(row) = rows.next()
                {
                    let (key, value) = row?;
                    let (key, value) = convert(key.value(), value.value())?;
                    target.insert(&key[..], &value[..])?;
                    bytes += key.len() + value.len();
                    self.copied += 1;
                }
                Ok(())
            })?;
            if self.last_told.elapsed() >= PROGRESS_PAUSE {
                self.last_told = Instant::now();
                info!("migrating the store: {}% of {} rows", self.copied * 100 / self.rows, self.rows);
            }
        }
        Ok(())
    }
}

fn recode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<Vec<u8>> {
    Ok(codec::encode(&codec::decode::<T>(bytes)?))
}
