//! `MaxJobsAccrue` and its kin: only so many of a user's waiting jobs grow older at once.

use super::holding::Who;
use super::shared_map::SharedMap;
use crate::model::accounts::{Record, RecordKey};
use crate::model::{Job, JobId, Timestamp};

/// Knows only the jobs that were under such a limit when they became eligible.
#[derive(Clone, Default)]
pub struct Accrual {
    pub jobs: SharedMap<JobId, (Who, Timestamp)>,
    /// When each of those that age began to.
    pub since: SharedMap<JobId, Timestamp>,
    /// The others, in the order in which they became eligible.
    pub queues: SharedMap<Who, imbl::OrdSet<(Timestamp, JobId)>>,
    pub changed: imbl::OrdSet<JobId>,
}

impl Accrual {
    pub fn restore(&mut self, job: JobId, since: Timestamp) {
        self.since.insert(job, since);
    }

    /// The moment from which an eligible job's age counts.
    pub fn start_of(&self, job: &Job) -> Option<Timestamp> {
        if self.jobs.is_empty() || !self.jobs.contains_key(&job.id) {
            return job.eligible;
        }
        self.since.get(&job.id).copied()
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = (RecordKey, Option<Record>)> {
        let record = |job| self.since.get(&job).map(|since| Record::Accrual(job, *since));
        std::mem::take(&mut self.changed).into_iter().map(move |job| (RecordKey::Accrual(job), record(job)))
    }

    pub fn dequeue(&mut self, who: &Who, entry: (Timestamp, JobId)) {
        if let Some(queue) = self.queues.get_mut(who) {
            queue.remove(&entry);
            if queue.is_empty() {
                self.queues.remove(who);
            }
        }
    }
}
