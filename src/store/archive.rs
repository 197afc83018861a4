//! The scripts and environments that `AccountingStoreFlags` keeps. Each stays until the last job that had it is purged.
//!
//! They are copies, so that the sweep of the queue's blobs never has to read through them or through history.

use redb::{ReadableTable, ReadableTableMetadata};

use super::history::time_key;
use super::tables::{ARCHIVE, BLOBS, open_if_there};
use super::{Result, Store, Writing};
use crate::model::{BlobId, Job, Timestamp, codec};

fn end_key(id: BlobId) -> Vec<u8> {
    [&id.0[..], &[0]].concat()
}

pub(super) fn keep(writing: &Writing, kept: &[(BlobId, Timestamp)]) -> Result<()> {
    if kept.is_empty() {
        return Ok(());
    }
    let (mut archive, blobs) = (writing.open_table(ARCHIVE)?, writing.open_table(BLOBS)?);
    for &(id, end) in kept {
        let last_end = archive.get(&end_key(id)[..])?.map(|end| end.value().to_vec());
        if last_end.is_none() {
            let Some(blob) = blobs.get(&id.0[..])? else { continue };
            archive.insert(&id.0[..], blob.value())?;
        }
        archive.insert(&end_key(id)[..], &time_key(end).max(last_end.unwrap_or_default())[..])?;
    }
    Ok(())
}

/// Removes what no job has that ended later than this one, which is given as history stored it.
pub(super) fn release(writing: &Writing, purged: &[u8]) -> Result<()> {
    let mut archive = writing.open_table(ARCHIVE)?;
    if archive.is_empty()? {
        return Ok(());
    }
    let job: Job = codec::decode(purged)?;
    let Some((payload, ending)) = job.payload.as_ref().zip(job.ending()) else { return Ok(()) };
    for id in [payload.script, payload.context] {
        if archive.get(&end_key(id)[..])?.is_some_and(|last| last.value() <= &time_key(ending.at)[..]) {
            archive.remove(&end_key(id)[..])?;
            archive.remove(&id.0[..])?;
        }
    }
    Ok(())
}

impl Store {
    /// Like `blob`, for a job that may have ended long ago.
    pub fn kept_blob(&self, id: BlobId) -> Result<Option<Vec<u8>>> {
        if let Some(bytes) = self.blob(id)? {
            return Ok(Some(bytes));
        }
        let Some(archive) = open_if_there(&self.read()?, ARCHIVE)? else { return Ok(None) };
        Ok(archive.get(&id.0[..])?.map(|bytes| bytes.value().to_vec()))
    }
}
