//! A bound on the work of one action on many jobs, since every other event waits while it is done.

use std::sync::Arc;

use crate::model::edits::{JobAction, JobFilter};
use crate::model::{Caller, Failure, Job, MOST_JOBS_NAMED, Sieve, codec};
use crate::scheduler::state::State;

/// The new values of an update, times the jobs that get them.
const MOST_BYTES_UPDATED: usize = 64 << 20;
/// Each job that goes to the top is compared with the whole queue.
const MOST_COMPARISONS: usize = 1_000_000;
/// One `Top` makes no more jobs nicer than this. Whoever has more to get past repeats it.
pub const MOST_DEMOTED: usize = 2000;

impl State {
    /// The owner's jobs that `scontrol top` would put behind this one, each with its lead in priority.
    pub fn siblings_ahead<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = (&'a Arc<Job>, u32)> {
        let is_sibling = |other: &&Arc<Job>| {
            (other.hold.is_none() && other.is_pending() && other.pinned_priority.is_none() && other.id != job.id)
                && (other.owner.uid, &other.spec.partitions, &other.terms.account, &other.terms.qos)
                    == (job.owner.uid, &job.spec.partitions, &job.terms.account, &job.terms.qos)
        };
        let (own, mut priority) = (self.priority(job), self.priorities());
        self.jobs().filter(is_sibling).filter_map(move |other| match priority(other) {
            // No priority goes below 1, so making this one nicer again would change nothing.
            ..=1 if other.spec.nice > job.spec.nice => None,
            theirs => Some((other, theirs.checked_sub(own)?)),
        })
    }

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
