//! Works out the totals anew from the jobs, and compares.

use std::sync::Arc;

use super::books::Accounting;
use super::holding::Who;
use crate::model::{Job, Timestamp};

impl Accounting {
    pub fn audit<'a>(&self, live: impl Iterator<Item = &'a Arc<Job>>, now: Timestamp) -> Result<(), String> {
        let (submitted, holdings, busy) = Default::default();
        let mut anew = Self { submitted, holdings, busy, ..self.clone() };
        for job in live.filter(|job| job.verdict().is_none()) {
            *anew.submitted.entry(Who::of(job)).or_default() += job.count();
            if let Some(holding) = self.holding_of(job) {
                *anew.busy.entry(job.owner.uid).or_default() += 1;
                anew.holdings.insert(job.id, Arc::new(holding));
            }
        }
        anew.retally(now);
        let verdicts = [
            (anew.submitted == self.submitted, "the counts of submitted jobs"),
            (anew.holdings == self.holdings, "the holdings of running jobs"),
            (anew.busy == self.busy, "the counts of each user's running jobs"),
            (anew.tallies.totals == self.tallies.totals, "the totals against limits"),
        ];
        match verdicts.into_iter().find(|(is_right, _)| !is_right) {
            Some((_, what)) => Err(format!("{what} are not those of the queue")),
            None => Ok(()),
        }
    }
}
