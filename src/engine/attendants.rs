//! The `srun` and `salloc` commands that attend allocations. An allocation ends when it has none left.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::model::{Caller, Exit, JobId};

/// How long an allocation waits for an attendant, as when a daemon between the two restarts.
pub const LONGEST_ABSENCE: Duration = Duration::from_secs(120);

/// An attendant's word that its job is over.
pub struct Farewell {
    pub caller: Arc<Caller>,
    pub token: u64,
    pub exit: Exit,
}

/// Times are on the monotonic clock.
#[derive(Default)]
pub struct Attendants {
    /// How many attend each allocation that has any.
    present: HashMap<JobId, u32>,
    /// When each allocation that waits for one gives up.
    deadlines: HashMap<JobId, Duration>,
    /// Deadlines in order, among them those that have since been lifted or moved.
    queue: VecDeque<(Duration, JobId)>,
}

impl Attendants {
    pub fn is_attended(&self, job: JobId) -> bool {
        self.present.contains_key(&job)
    }

    pub fn arrive(&mut self, job: JobId) {
        *self.present.entry(job).or_default() += 1;
        self.deadlines.remove(&job);
    }

    pub fn leave(&mut self, job: JobId) {
        if let Some(count @ 2..) = self.present.remove(&job) {
            self.present.insert(job, count - 1);
        }
    }

    /// Starts the wait for an attendant, unless one is there.
    pub fn expect(&mut self, job: JobId, now: Duration) {
        if !self.is_attended(job) {
            self.deadlines.insert(job, now + LONGEST_ABSENCE);
            self.queue.push_back((now + LONGEST_ABSENCE, job));
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.queue.front().map(|&(deadline, _)| deadline)
    }

    pub fn pop_overdue(&mut self, now: Duration) -> Option<JobId> {
        while let Some(&(deadline, job)) = self.queue.front() {
            let is_in_force = self.deadlines.get(&job) == Some(&deadline);
            if is_in_force && deadline > now {
                break;
            }
            self.queue.pop_front();
            if is_in_force {
                self.deadlines.remove(&job);
                return Some(job);
            }
        }
        None
    }
}
