//! Purging what is old, and copying the store while it is in use.

use std::path::{Path, PathBuf};

use redb::{ReadableDatabase, ReadableTable, TableHandle};

use super::history::{HistoryKey, time_key};
use super::tables::{BLOBS, ENDS, HISTORY, RECORDS, STEPS, TABLES, TASKS, open_if_there};
use super::{FILE_NAME, Result, Store, StoreError, archive, create, examine, write};
use crate::model::codec::{NewFields, Version};
use crate::model::{BlobId, Bytes, Timestamp, codec};
use crate::scheduler::Record;

/// The position of its table, its key and its value.
pub type Row = (u8, Bytes, Bytes);

const BATCH_BYTES: usize = 4 << 20;

impl Store {
    /// Removes up to `most` attempts and entries of the trail from before `before`. Says how many, of the more.
    pub fn purge(&self, before: Timestamp, most: usize) -> Result<usize> {
        self.write(|writing| {
            let (mut history, mut tasks) = (writing.open_table(HISTORY)?, writing.open_table(TASKS)?);
            let (mut ends, mut steps) = (writing.open_table(ENDS)?, writing.open_table(STEPS)?);
            let old = ends.range(..&time_key(before)[..])?.take(most);
            let old = old.map(|row| {
                row.map(|(key, value)| (key.value().to_vec(), HistoryKey::at_end(key.value(), value.value())))
            });
            let old: Vec<_> = old.collect::<Result<_, _>>()?;
            for (end, place) in &old {
                ends.remove(&end[..])?;
                if let Some(job) = history.remove(&place.in_history()[..])? {
                    archive::release(writing, job.value())?;
                }
                tasks.remove(&place.in_tasks()[..])?;
                let (first, past) = (place.in_history(), [place.in_history(), vec![0xff; 5]].concat());
                steps.remove_range(&first[..]..&past[..])?;
            }
            Ok(old.len().max(super::trail::purge(writing, before, most)?))
        })
    }

    pub fn blob_ids(&self) -> Result<Vec<BlobId>> {
        let table = self.read()?.open_table(BLOBS)?;
        table.iter()?.map(|row| Ok(BlobId(row?.0.value().try_into().map_err(|_| StoreError::Foreign)?))).collect()
    }

    pub fn remove_blobs(&self, ids: &[BlobId]) -> Result<()> {
        self.write(|writing| {
            let mut table = writing.open_table(BLOBS)?;
            ids.iter().try_for_each(|id| table.remove(&id.0[..]).map(drop))
        })
    }

    /// Hands over every row as of one commit, in batches, until `each` says to stop.
    pub fn export(&self, each: impl FnMut(Vec<Row>) -> bool) -> Result<()> {
        export(&self.read()?, each)
    }

    /// Makes a store file at `path` from the batches of `export`, which `rows` has to hand to its argument.
    pub fn import<E: From<StoreError>>(
        path: &Path,
        rows: impl FnOnce(&mut dyn FnMut(Vec<Row>)) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut failure = None;
        let made = create(path, |database| {
            let mut written = Ok(());
            let mut insert = |batch: Vec<Row>| {
                if written.is_ok() {
                    written = write(database, false, |writing| insert_all(writing, &batch));
                }
            };
            failure = rows(&mut insert).err();
            written.and(if failure.is_some() { Err(StoreError::Closed) } else { Ok(()) })
        });
        failure.map_or(made.map_err(E::from), Err)
    }

    /// Checks a backup from end to end, and makes it the store of `directory`. The old store is kept beside it.
    pub fn restore(backup: &Path, directory: &Path) -> Result<Option<PathBuf>> {
        let source = examine(backup, u64::MAX)?;
        let reading = source.begin_read()?;
        let _lock = super::lock(directory)?;
        let (path, incoming) = (directory.join(FILE_NAME), directory.join("restored.redb"));
        Self::import(&incoming, |insert| {
            export(&reading, |batch| {
                insert(batch.into_iter().map(doubt_node).collect());
                true
            })
        })?;
        let kept = path.exists().then(|| keep_replaced(&path)).transpose()?;
        // A root who restores must leave a file that the controller's own user can open.
        let owner = std::fs::metadata(directory)?;
        for file in [&incoming, &directory.join(super::LOCK_NAME)] {
            use std::os::unix::fs::MetadataExt;
            std::os::unix::fs::lchown(file, Some(owner.uid()), None)?;
        }
        std::fs::rename(incoming, path)?;
        std::fs::File::open(directory)?.sync_all()?;
        Ok(kept)
    }
}

/// Gives a store that is about to be replaced a second name.
pub(super) fn keep_replaced(path: &Path) -> Result<PathBuf> {
    let mut names = (1..).map(|number| path.with_added_extension(format!("replaced-{number}")));
    let kept = names.find(|name| !name.exists()).unwrap_or_default();
    std::fs::hard_link(path, &kept)?;
    Ok(kept)
}

fn doubt_node((table, key, value): Row) -> Row {
    let is_record = TABLES[usize::from(table)].name() == RECORDS.name();
    let changed = is_record.then(|| doubted_node(&value)).flatten();
    (table, key, changed.map_or(value, Bytes::from))
}

/// A job that an old store has running may have ended since, and been forgotten by its node. With the node's
/// incarnation changed, the scheduler takes such an attempt as lost, and does not start it again.
pub(super) fn doubted_node(record: &[u8]) -> Option<Vec<u8>> {
    let Ok(Record::Node(name, mut status)) = codec::decode(record) else { return None };
    status.hardware.iter_mut().for_each(|hardware| hardware.incarnation = hardware.incarnation.wrapping_add(1));
    // The backup may be of an older format, and is restored as that.
    let mut changed = Vec::new();
    codec::encode_onto(Version::of(record), NewFields::Skip, &Record::Node(name, status), &mut changed)
        .expect("it was read from that version");
    Some(changed)
}

fn export(reading: &redb::ReadTransaction, mut each: impl FnMut(Vec<Row>) -> bool) -> Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for (position, table) in (0..).zip(TABLES) {
        let Some(table) = open_if_there(reading, table)? else { continue };
        for row in table.iter()? {
            let (key, value) = row?;
            bytes += key.value().len() + value.value().len() + 64;
            batch.push((position, Bytes::from(key.value()), Bytes::from(value.value())));
            if bytes >= BATCH_BYTES {
                bytes = 0;
                if !each(std::mem::take(&mut batch)) {
                    return Ok(());
                }
            }
        }
    }
    each(batch);
    Ok(())
}

fn insert_all(writing: &redb::WriteTransaction, batch: &[Row]) -> Result<()> {
    for rows in batch.chunk_by(|left, right| left.0 == right.0) {
        let mut table = writing.open_table(*TABLES.get(usize::from(rows[0].0)).ok_or(StoreError::Foreign)?)?;
        rows.iter().try_for_each(|(_, key, value)| table.insert(&key[..], &value[..]).map(drop))?;
    }
    Ok(())
}
