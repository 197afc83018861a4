//! Reading the live jobs, which is most of a restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use redb::{AccessGuard, ReadableTable, ReadableTableMetadata};

use super::Result;
use super::tables::ReadTable;
use crate::model::{Job, codec};

/// Fewer jobs are not worth a second thread.
pub const LONG_QUEUE: u64 = 1000;

type Row<'a> = (AccessGuard<'a, &'static [u8]>, AccessGuard<'a, &'static [u8]>);

/// In the order of their ids. A long queue is read from both ends at once, until the two readers meet.
pub fn load(table: &ReadTable) -> Result<Vec<Arc<Job>>> {
    let (count, taken) = (table.len()?, AtomicU64::new(0));
    let take_one = || taken.fetch_add(1, Ordering::Relaxed) < count;
    std::thread::scope(|scope| {
        let back = (count >= LONG_QUEUE).then(|| scope.spawn(|| decode_while(table.iter()?.rev(), take_one)));
        let mut jobs = decode_while(table.iter()?, take_one)?;
        if let Some(back) = back {
            jobs.extend(back.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?.into_iter().rev());
        }
        Ok(jobs)
    })
}

fn decode_while<'a>(
    rows: impl Iterator<Item = redb::Result<Row<'a>>>,
    goes_on: impl Fn() -> bool,
) -> Result<Vec<Arc<Job>>> {
    let mut jobs = Vec::new();
    for row in rows.take_while(|_| goes_on()) {
        let mut job: Job = codec::decode(row?.1.value())?;
        job.share_with_recent(jobs.iter().rev());
        jobs.push(Arc::new(job));
    }
    Ok(jobs)
}
