//! A bound on the work of one action on many jobs, since every other event waits while it is done.

use crate::model::edits::{JobAction, JobFilter};
use crate::model::{Caller, Failure, MOST_JOBS_NAMED, Sieve, codec};
use crate::scheduler::state::State;

/// The new values of an update, times the jobs that get them.
const MOST_BYTES_UPDATED: usize = 64 << 20;
/// Each job that goes to the top is compared with the whole queue.
const MOST_COMPARISONS: usize = 1_000_000;

impl State {
    pub fn check_reach(&self, caller: &Caller, filter: &JobFilter, action: &JobAction) -> Result<(), Failure> {
        let named = || filter.jobs.iter().flat_map(|reference| self.named(reference));
        if named().nth(self.jobs.len() + MOST_JOBS_NAMED).is_some() {
            return Err(Failure::other("the command names the same jobs over and over"));
        }
        let most = match action {
            JobAction::Top => (MOST_COMPARISONS / self.jobs.len().max(1)).max(1),
            JobAction::Update(edits) => MOST_BYTES_UPDATED / codec::encode(edits).len(),
            _ => return Ok(()),
        };
        let sieve = Sieve::new(filter.clone());
        let found: Box<dyn Iterator<Item = _>> =
            if filter.jobs.is_empty() { Box::new(self.jobs()) } else { Box::new(named()) };
        let mut changed = found.filter(|job| {
            sieve.accepts(job) && self.may_manage(caller, job) && (job.is_pending() || *action != JobAction::Top)
        });
        match changed.nth(most) {
            Some(_) => Err(Failure::other(format!("this can be done to {most} jobs at a time; name fewer"))),
            None => Ok(()),
        }
    }
}
