//! Choosing the waiting jobs that grow older, where a limit allows only so many.

use super::books::Accounting;
use super::holding::Who;
use crate::model::{Job, JobId, Timestamp};

impl Accounting {
    pub(super) fn follow_accrual(&mut self, id: JobId, job: Option<&Job>) {
        let is_limited = self.config.accounting.enforce_limits;
        let waiting =
            job.filter(|job| is_limited && job.is_pending()).and_then(|job| Some((Who::of(job), job.eligible?)));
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
            if let Some((who, _)) = &old {
                self.tally(who, |tally| tally.accruing = tally.accruing.saturating_sub(1));
            }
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
