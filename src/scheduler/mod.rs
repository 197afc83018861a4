//! Every decision, as a function of events and the time. Nothing here does I/O or reads a clock.
//!
//! The caller sets the time, applies any number of events, runs one `pass`, and takes the output. It stores the
//! changes, and only then carries out the effects and answers those who asked.

pub mod accounting;
mod actions;
mod admission;
mod amendments;
mod arrays;
mod audit;
mod catalog;
mod dependencies;
mod detected_gpus;
mod explain;
mod forecast;
mod health;
mod ledger;
mod lifecycle;
mod misfit;
mod namesakes;
mod planner;
mod reach;
mod receipts;
mod records;
mod reports;
mod reservation_rules;
mod reservations;
#[cfg(any(test, feature = "internals"))]
pub mod rig;
mod state;
mod step_layout;
mod steps;
mod tenancy;
mod terms;
#[cfg(test)]
mod tests;
mod timeline;
mod topology;
mod update;
mod wait;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use self::accounting::Accounting;
pub use self::admission::Submission;
use self::catalog::Catalog;
pub use self::forecast::Rehearsal;
use self::ledger::Alarms;
use self::namesakes::Namesakes;
use self::planner::{Board, Queue};
pub use self::planner::{Claim, Claimant, Extent};
use self::receipts::Receipts;
pub use self::receipts::{RECEIPT_LIFE, RECEIPTS_KEPT};
pub use self::records::*;
pub use self::state::State;
pub use self::steps::StepOutcome;
pub use self::tenancy::Link;
pub use self::topology::tres_of;
pub use self::wait::Wait;
use crate::config::Config;
use crate::model::accounts::AccountsEdit;
use crate::model::{Caller, Failure, Job, JobId, Outcome, Seconds, Timestamp};

/// Priorities are never older than this while there are jobs.
const SLOWEST_REFRESH: Seconds = 5;
/// A queue takes new priorities one second less often for each so many jobs in it.
const JOBS_PER_REFRESH_SECOND: usize = 2000;

/// After a restart, so many of the latest jobs stand for the kinds that the cluster sees.
const JOBS_RELEARNT: usize = 1000;

/// A debug build checks every total after each pass, while that is cheap.
const AUDITED_JOBS: usize = 100;

pub struct Scheduler {
    state: State,
    now: Timestamp,
    /// As the files have it, without amendments or detected GPUs.
    file_config: Arc<Config>,
    amendments: Amendments,
    counters: Counters,

    queue: Queue,
    board: Option<Board>,
    /// Something has happened that the plan does not follow from.
    stale: bool,
    /// A job that books wherever it stands in the queue, so that its start can be told.
    focus: Option<JobId>,
    /// Bookings that still fit stay as they are, without a search for a sooner place.
    trusts_plan: bool,
    /// Jobs that the scheduler has suspended.
    preempted: BTreeSet<JobId>,
    /// Users who have gained or lost the priority of having nothing running, with what they had before.
    idle_changes: HashMap<u32, bool>,
    /// Usage has changed since priorities were last taken.
    usage_changed: bool,

    alarms: Alarms,
    /// A parent's id, and a job with a clause that still waits for it.
    dependents: BTreeSet<(JobId, JobId)>,
    namesakes: Namesakes,
    /// Starts and ends that dependents have yet to hear of.
    news: Catalog,
    receipts: Receipts,

    changes: Changes,
    effects: Vec<Effect>,
    statistics: Statistics,
}

impl Scheduler {
    pub fn restore(config: Arc<Config>, saved: Saved, now: Timestamp) -> Self {
        let (mut counters, mut amendments) = (Counters::default(), Amendments::default());
        let (mut accounts, mut statuses, mut reservations) = (Vec::new(), HashMap::default(), Vec::new());
        for record in saved.records {
            match record {
                Record::Counters(saved) => counters = saved,
                Record::Amendments(saved) => amendments = saved,
                Record::Node(name, status) => drop(statuses.insert(name, *status)),
                Record::Reservation(reservation) => reservations.push(*reservation),
                Record::Accounts(record) => accounts.push(*record),
            }
        }
        let mut state = State::empty(config.clone(), Accounting::restore(config.clone(), accounts, now));
        state.reservations = Arc::new(reservations);
        let mut scheduler = Self { file_config: config, amendments, counters, ..Self::around(state, now) };
        for (receipt, id) in saved.receipts {
            scheduler.receipts.keep(receipt, id, now);
        }
        let latest = saved.jobs.len().saturating_sub(RECEIPTS_KEPT);
        for (position, job) in saved.jobs.into_iter().enumerate() {
            if position >= latest || now - job.submitted < RECEIPT_LIFE {
                scheduler.receipts.keep(job.receipt, job.family(), now);
            }
            scheduler.state.accounting.observe(None, Some(&job), now);
            scheduler.state.jobs.insert(job.id, job);
        }
        scheduler.apply_configuration(statuses);
        scheduler.state.jobs.clone().values().rev().take(JOBS_RELEARNT).for_each(|job| scheduler.learn_from(job));
        scheduler.release_lost_nodes();
        scheduler
    }

    /// A scheduler whose own indexes are empty.
    fn around(state: State, now: Timestamp) -> Self {
        Self {
            file_config: state.config.clone(),
            state,
            now,
            amendments: Amendments::default(),
            counters: Counters::default(),
            queue: Queue::default(),
            board: None,
            stale: true,
            focus: None,
            trusts_plan: false,
            preempted: BTreeSet::new(),
            idle_changes: HashMap::default(),
            usage_changed: false,
            alarms: Alarms::default(),
            dependents: BTreeSet::new(),
            namesakes: Namesakes::default(),
            news: Catalog::default(),
            receipts: Receipts::default(),
            changes: Changes::default(),
            effects: Vec::new(),
            statistics: Statistics::default(),
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// The time of the events that follow. It may step either way.
    pub fn set_time(&mut self, now: Timestamp) {
        if now < self.now {
            // Nodes may have room in the time that has come back.
            Arc::make_mut(&mut self.state.plan).forget_openings();
            self.stale = true;
        }
        self.now = now;
    }

    /// Acts on whatever has come due, and starts what can start.
    pub fn pass(&mut self) {
        self.receipts.expire(self.now);
        self.give_up_silent_nodes();
        self.roll_reservations();
        while let Some((due, job)) = self.alarms.pop_due(self.now) {
            self.revisit(job, due);
        }
        let interval = (1 + (self.queue.len() / JOBS_PER_REFRESH_SECOND) as Seconds).min(SLOWEST_REFRESH);
        if !(0..interval).contains(&(self.now - self.statistics.priorities_taken)) {
            self.refresh_priorities();
        }
        self.follow_idle_users();
        self.plan();
        self.spread_news();
        debug_assert_eq!(if self.state.jobs.len() < AUDITED_JOBS { self.audit_indexes() } else { Ok(()) }, Ok(()));
    }

    /// When `pass` next has something to do if no event comes first. `None` on an idle cluster.
    pub fn next_wake(&self) -> Option<Timestamp> {
        let is_behind = self.stale || !self.queue.arrivals.is_empty();
        let refresh =
            match (self.usage_changed && self.queue.len() < JOBS_PER_REFRESH_SECOND, self.state.jobs.is_empty()) {
                (true, _) => Some(self.statistics.priorities_taken + 1),
                (false, false) => Some(self.statistics.priorities_taken + SLOWEST_REFRESH),
                (false, true) => None,
            };
        let wakes = [is_behind.then_some(self.now), refresh, self.state.accounting.next_wake(), self.next_deadline()];
        wakes.into_iter().flatten().min().map(|wake| wake.max(self.now + 1))
    }

    /// The next moment at which time alone changes a job, a node or a reservation, priorities apart.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        [self.alarms.next(), self.next_node_timeout(), self.next_reservation_change()].into_iter().flatten().min()
    }

    pub fn take_output(&mut self) -> (Changes, Vec<Effect>) {
        for (key, record) in self.state.accounting.take_changes() {
            self.changes
                .records
                .insert(RecordKey::Accounts(key), record.map(|record| Record::Accounts(Box::new(record))));
        }
        (std::mem::take(&mut self.changes), std::mem::take(&mut self.effects))
    }

    pub fn edit_accounts(&mut self, caller: &Caller, edit: AccountsEdit) -> Result<Vec<String>, Failure> {
        let report = self.state.accounting.edit(caller, edit, self.now)?;
        self.refresh_priorities();
        self.queue.rerank(&self.state, |_| true);
        self.stale = true;
        Ok(report)
    }

    fn refresh_priorities(&mut self) {
        self.statistics.priorities_taken = self.now;
        self.usage_changed = false;
        if self.state.accounting.refresh(self.now) {
            self.stale |= self.queue.rerank(&self.state, |_| true);
        }
        if self.state.config.accounting.enforce_limits {
            // Limits on minutes loosen as running jobs use theirs up and as usage decays.
            self.stale = true;
            let is_over = |job: &&Arc<Job>| job.verdict().is_none() && self.state.accounting.exhausted(job, self.now);
            for job in self.state.active_jobs().filter(is_over).cloned().collect::<Vec<_>>() {
                self.stop(&job, Outcome::TimedOut, false);
            }
        }
    }

    fn follow_idle_users(&mut self) {
        let accounting = &self.state.accounting;
        self.idle_changes.retain(|&uid, was_idle| accounting.is_idle(uid) != *was_idle);
        if !self.idle_changes.is_empty() {
            let users = std::mem::take(&mut self.idle_changes);
            self.stale |= self.queue.rerank(&self.state, |job| users.contains_key(&job.owner.uid));
        }
    }

    fn count(&mut self, change: impl FnOnce(&mut Counters)) -> Counters {
        change(&mut self.counters);
        self.changes.records.insert(RecordKey::Counters, Some(Record::Counters(self.counters)));
        self.counters
    }

    fn log(&mut self, message: String) {
        self.effects.push(Effect::Log(message));
    }
}
