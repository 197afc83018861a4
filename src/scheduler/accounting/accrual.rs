//! `MaxJobsAccrue` and its kin: only so many of a user's waiting jobs grow older at once.

use super::Accounting;
use super::holding::Who;
use crate::model::accounts::{Record, RecordKey};
use crate::model::{Job, JobId, Timestamp};

/// Knows only the jobs that were under such a limit when they became eligible.
#[derive(Clone, Default)]
pub struct Accrual {
    jobs: imbl::HashMap<JobId, (Who, Timestamp)>,
    /// When each of those that age began to.
    since: imbl::HashMap<JobId, Timestamp>,
    /// The others, in the order in which they became eligible.
    queues: imbl::HashMap<Who, imbl::OrdSet<(Timestamp, JobId)>>,
    changed: imbl::OrdSet<JobId>,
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

    fn dequeue(&mut self, who: &Who, entry: (Timestamp, JobId)) {
        if let Some(queue) = self.queues.get_mut(who) {
            queue.remove(&entry);
            if queue.is_empty() {
                self.queues.remove(who);
            }
        }
    }
}

impl Accounting {
    pub(super) fn follow_accrual(&mut self, id: JobId, job: Option<&Job>) {
        let waiting = job.filter(|job| job.is_pending()).and_then(|job| Some((Who::of(job), job.eligible?)));
        let new = waiting.filter(|(who, _)| self.accrual_room(who).is_some());
        let old = self.accrual.jobs.get(&id).cloned();
        if old.is_some() && old == new {
            return;
        }
        if let Some((who, eligible)) = &old {
            self.accrual.jobs.remove(&id);
            self.accrual.dequeue(who, (*eligible, id));
        }
        if (old.is_some() || new.is_none()) && self.accrual.since.contains_key(&id) {
            self.accrual.since.remove(&id);
            self.accrual.changed.insert(id);
            old.iter().for_each(|(who, _)| self.tally(who, |tally| tally.accruing = tally.accruing.saturating_sub(1)));
        }
        if let Some((who, eligible)) = new {
            if self.accrual.since.contains_key(&id) {
                self.tally(&who, |tally| tally.accruing += 1);
            } else {
                self.accrual.queues.entry(who.clone()).or_default().insert((eligible, id));
            }
            self.accrual.jobs.insert(id, (who, eligible));
        }
    }

    /// Gives the free places to the jobs that have waited longest.
    pub(super) fn admit_accruing(&mut self, now: Timestamp) {
        let head = |this: &Self, who: &Who| this.accrual.queues.get(who)?.get_min().copied();
        let owners: Vec<Who> = self.accrual.queues.keys().cloned().collect();
        let mut heads: std::collections::BTreeMap<_, _> =
            owners.iter().filter_map(|who| Some((head(self, who)?, who))).collect();
        while let Some((entry @ (_, id), who)) = heads.pop_first() {
            if self.accrual_room(who) != Some(false) {
                self.accrual.dequeue(who, entry);
                self.accrual.since.insert(id, now);
                self.accrual.changed.insert(id);
                self.tally(who, |tally| tally.accruing += 1);
                heads.extend(head(self, who).map(|next| (next, who)));
            }
        }
    }

    pub(super) fn retally_accruing(&mut self) {
        for (id, (who, _)) in self.accrual.jobs.clone() {
            if self.accrual.since.contains_key(&id) {
                self.tally(&who, |tally| tally.accruing += 1);
            }
        }
    }
}
