//! A view of a file in which writes stay in memory, so that a store can be repaired and checked without being touched.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use redb::{BackendError, StorageBackend};

const BLOCK: u64 = 4096;

#[derive(Debug)]
pub struct Overlay {
    file: File,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    length: u64,
    /// How much of the file still shows. Zeros follow.
    shown: u64,
    /// By where each begins.
    blocks: BTreeMap<u64, Vec<u8>>,
}

impl Overlay {
    pub fn new(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { file, changes: Mutex::new(Changes { length, shown: length, blocks: BTreeMap::new() }) })
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_file(&self, shown: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (present, zeros) = out.split_at_mut(shown.saturating_sub(offset).min(out.len() as u64) as usize);
        zeros.fill(0);
        self.file.read_exact_at(present, offset)
    }
}

/// What a block and a run of bytes have in common, as a range of each.
fn common(block: u64, offset: u64, length: usize) -> [std::ops::Range<usize>; 2] {
    let (start, end) = (block.max(offset), (block + BLOCK).min(offset + length as u64));
    [block, offset].map(|base| (start - base) as usize..(end - base) as usize)
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let changes = self.changes();
        let end = offset.checked_add(out.len() as u64).filter(|&end| end <= changes.length);
        let end = end.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
        self.read_file(changes.shown, offset, out)?;
        for (&start, block) in changes.blocks.range(offset - offset % BLOCK..end) {
            let [in_block, in_run] = common(start, offset, out.len());
            out[in_run].copy_from_slice(&block[in_block]);
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut changes = self.changes();
        (changes.length, changes.shown) = (length, changes.shown.min(length));
        for (&start, block) in changes.blocks.range_mut(length - length % BLOCK..) {
            block[length.saturating_sub(start) as usize..].fill(0);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let Changes { shown, blocks, .. } = &mut *self.changes();
        for start in (offset - offset % BLOCK..offset + data.len() as u64).step_by(BLOCK as usize) {
            let block = match blocks.entry(start) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let mut block = vec![0; BLOCK as usize];
                    self.read_file(*shown, start, &mut block)?;
                    entry.insert(block)
                }
            };
            let [in_block, in_run] = common(start, offset, data.len());
            block[in_block].copy_from_slice(&data[in_run]);
        }
        Ok(())
    }
}
