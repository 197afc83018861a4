//! Remembers recent requests, so that a retry does nothing twice.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::model::{JobId, Seconds, Timestamp};

/// Longer than any command goes on retrying.
pub const RECEIPT_LIFE: Seconds = 150;
/// So many of the latest are kept whatever their age, in case the clock has stepped forward.
pub const RECEIPTS_KEPT: usize = 4096;

#[derive(Default)]
pub struct Receipts {
    jobs: HashMap<u64, JobId>,
    by_age: VecDeque<(Timestamp, u64)>,
}

/// Mixes the user in, so that one who has seen another's token cannot be mistaken for them.
pub fn receipt(uid: u32, token: u64) -> u64 {
    token ^ u64::from(uid).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Receipts {
    pub fn find(&self, receipt: u64) -> Option<JobId> {
        self.jobs.get(&receipt).copied()
    }

    pub fn keep(&mut self, receipt: u64, job: JobId, now: Timestamp) {
        if self.jobs.insert(receipt, job).is_none() {
            self.by_age.push_back((now, receipt));
        }
    }

    pub fn expire(&mut self, now: Timestamp) {
        while self.by_age.len() > RECEIPTS_KEPT
            && let Some((_, receipt)) = self.by_age.pop_front_if(|(kept, _)| now - *kept > RECEIPT_LIFE)
        {
            self.jobs.remove(&receipt);
        }
    }
}
