//! The layout of the file. Keys and values are plain bytes, so that no change of redb's can alter their meaning.
//! Numbers in keys are big-endian, which makes their order that of the numbers.

use redb::{ReadOnlyTable, ReadTransaction, TableDefinition, TableError, TableHandle};

/// Rises with a change to a table, or to a stored type other than a new field or variant. `migration` has to follow.
pub const FORMAT: u8 = 2;
pub const FORMAT_KEY: &[u8] = b"format";

pub type Table = TableDefinition<'static, &'static [u8], &'static [u8]>;
pub type ReadTable = ReadOnlyTable<&'static [u8], &'static [u8]>;

pub const META: Table = Table::new("meta");
/// Job id: the `Job`, until it ends.
pub const JOBS: Table = Table::new("jobs");
/// `RecordKey`, by `codec::encode_key`: `Record`.
pub const RECORDS: Table = Table::new("records");
/// `BlobId`: a script, or an encoded `Context`.
pub const BLOBS: Table = Table::new("blobs");
/// Job id and attempt: the ended `Job`.
pub const HISTORY: Table = Table::new("history");
/// End time, job id and attempt: array id, task, and the job's receipt.
pub const ENDS: Table = Table::new("ends");
/// Array id, task, job id and attempt: nothing.
pub const TASKS: Table = Table::new("tasks");
/// Job id, attempt and step number: the ended `Step`.
pub const STEPS: Table = Table::new("steps");
/// `BlobId`: a copy of the blob. `BlobId` and a zero byte: the last end of a job that had it.
pub const ARCHIVE: Table = Table::new("archive");

/// A topic, a time and a number: the `TrailEntry` under `Topic::Everything`, and nothing under its other topics.
pub const TRAIL: Table = Table::new("trail");

pub const TABLES: [Table; 10] = [META, JOBS, RECORDS, BLOBS, HISTORY, ENDS, TASKS, STEPS, ARCHIVE, TRAIL];

/// `None` for a table that is newer than the store, and has not been written to yet.
pub fn open_if_there(reading: &ReadTransaction, table: Table) -> Result<Option<ReadTable>, TableError> {
    match reading.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) if [ARCHIVE.name(), TRAIL.name()].contains(&table.name()) => Ok(None),
        opened => opened.map(Some),
    }
}

pub fn key(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

/// The numbers that `key` joined. Those that are missing are zero.
pub fn numbers<const N: usize>(bytes: &[u8]) -> [u32; N] {
    let (words, _) = bytes.as_chunks::<4>();
    std::array::from_fn(|index| words.get(index).map_or(0, |&word| u32::from_be_bytes(word)))
}

pub fn halves(number: u64) -> [u32; 2] {
    [(number >> 32) as u32, number as u32]
}

pub fn whole(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
