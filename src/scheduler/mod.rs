//! Every decision, as a function of events and the time. Nothing here does I/O or reads a clock.
//!
//! The caller sets the time, applies any number of events, runs one `pass`, and takes the output. It stores the
//! changes, and only then carries out the effects and answers those who asked.

pub mod accounting;
mod audit;
mod configuration;
mod door;
mod events;
mod explain;
mod jobs;
mod nodes;
mod outbox;
mod plan;
mod planner;
mod records;
mod reservations;
#[cfg(any(test, feature = "internals"))]
pub mod rig;
mod rules;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod timeline;
mod trail;

use std::sync::Arc;

use foldhash::HashMap;

use self::accounting::Accounting;
use self::configuration::Configuration;
pub use self::door::{Mandate, Scheduler};
use self::events::NodeEvents;
pub use self::events::Submission;
pub use self::explain::{ExpectedRun, Forecast, Rehearsal, TaskId};
pub use self::jobs::{RECEIPT_LIFE, RECEIPTS_KEPT, new_array};
pub use self::nodes::{Link, tres_of};
pub use self::planner::{Claim, Claimant, Extent};
pub use self::records::{
    Amendments, Changes, Counters, Effect, PowerCall, PowerProgram, Record, RecordKey, Saved, Statistics,
};
use self::reservations::Reservations;
pub use self::rules::{MOST_DEMOTED, apply_edit};
pub use self::state::State;
pub use self::steps::StepOutcome;
use crate::config::Config;
use crate::model::accounts::AccountsEdit;
use crate::model::edits::{JobAction, JobFilter, NodeEdit, PartitionEdit, ReservationEdit};
use crate::model::import::{Import, Remark};
use crate::model::link::Order;
use crate::model::link::{Registration, Report};
use crate::model::trail::{Difference, Subject};
use crate::model::{Attempt, Caller, Failure, Job, JobId, JobRef, Name, NodeSpec, StepSpec, Timestamp};

/// After a restart, the mix of GPU jobs is learnt from so many of the latest jobs.
const JOBS_RELEARNT: usize = 1000;

impl Scheduler {
    pub fn restore(config: Arc<Config>, saved: Saved, now: Timestamp) -> Self {
        let (mut counters, mut amendments) = (Counters::default(), Amendments::default());
        let (mut accounts, mut statuses, mut reservations) = (Vec::new(), HashMap::default(), Reservations::default());
        let mut crontabs = imbl::OrdMap::new();
        for record in saved.records {
            match record {
                Record::Counters(saved) => counters = saved,
                Record::Amendments(saved) => amendments = saved,
                Record::Node(name, status) => {
                    statuses.insert(name, *status);
                }
                Record::Reservation(reservation) => reservations.put(*reservation),
                Record::Accounts(record) => accounts.push(*record),
                Record::Crontab(uid, text) => drop(crontabs.insert(uid, text.into())),
            }
        }
        let mut state = State::empty(config.clone(), Accounting::restore(config.clone(), accounts, now));
        (state.reservations, state.crontabs, state.loaded) = (reservations, crontabs, now);
        let configuration = Configuration { file: config, amendments };
        let mut scheduler = Self { configuration, counters, ..Self::around(state, now) };
        for (receipt, id) in saved.receipts {
            scheduler.receipts.keep(receipt, id, now);
        }
        let latest = saved.jobs.len().saturating_sub(RECEIPTS_KEPT);
        for (position, job) in saved.jobs.into_iter().enumerate() {
            if position >= latest || now - job.submitted < RECEIPT_LIFE {
                scheduler.receipts.keep(job.receipt, job.family(), now);
            }
            scheduler.state.accounting.observe(None, Some(&job), now);
            scheduler.state.jobs.put(&job);
        }
        events::apply_configuration(&mut scheduler, statuses);
        for job in scheduler.state.jobs.clone().all().rev().take(JOBS_RELEARNT) {
            scheduler.state.learn_from(job);
        }
        events::release_lost_nodes(&mut scheduler);
        scheduler
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn statistics(&self) -> Statistics {
        Statistics { tried: self.planner.tried(), ..self.statistics }
    }

    /// The time of the events that follow. It may step either way.
    pub fn set_time(&mut self, now: Timestamp) {
        if now < self.now {
            // Nodes may have room before the openings that the last plan found.
            Arc::make_mut(&mut self.state.plan).forget_openings();
            self.planner.invalidate();
        }
        self.now = now;
    }

    /// Acts on whatever has come due, and starts what can start.
    pub fn pass(&mut self) {
        events::pass(self);
    }

    /// When `pass` next has something to do if no event comes first. `None` on an idle cluster.
    pub fn next_wake(&self) -> Option<Timestamp> {
        let wakes =
            [self.planner.next_wake(&self.state, self.now), self.state.accounting.next_wake(), self.next_deadline()];
        wakes.into_iter().flatten().min().map(|wake| wake.max(self.now + 1))
    }

    /// The next moment at which time alone changes a job, a node or a reservation, priorities apart.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let timeout = self.state.config.controller.agent_timeout;
        let of_nodes = self.state.nodes.iter().flat_map(|node| [node.gives_up_at(timeout), node.status.resume_at]);
        let reboots = (0..self.state.nodes.len()).filter_map(|index| events::reboot_deadline(&self.state, index));
        let switch = rules::power::next_switch(&self.state, [self.suspend_rate, self.resume_rate], self.now);
        [
            reboots.min(),
            switch,
            events::next_purge(self),
            self.triggers.next_alarm(),
            of_nodes.flatten().min(),
            self.state.reservations.next_change(self.now),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn take_output(&mut self) -> (Changes, Vec<Effect>) {
        for (key, record) in self.state.accounting.take_changes() {
            self.outbox.store(RecordKey::Accounts(key), record.map(|record| Record::Accounts(Box::new(record))));
        }
        self.outbox.take()
    }

    pub fn edit_accounts(&mut self, caller: &Caller, edit: AccountsEdit) -> Result<Vec<String>, Failure> {
        let held: Vec<_> = self.state.held_licenses().map(|(name, count)| (name.clone(), count)).collect();
        let remote_before = self.state.remote_licenses();
        let (before, resets) = (self.state.accounting.clone(), edit.usage_resets());
        let report = self.state.accounting.edit(caller, edit, &held, self.now)?;
        let after = self.state.accounting.clone();
        self.note_directory(before.directory(), after.directory());
        for (subject, usage) in resets {
            self.note("update", subject, vec![Difference::new("RawUsage", "", usage)]);
        }
        if self.state.remote_licenses() != remote_before {
            events::apply_configuration(self, HashMap::default());
        }
        events::refresh_priorities(self);
        self.planner.accounts_changed(&mut self.state);
        Ok(report)
    }

    /// `past` is what history knows of the jobs that it depends on.
    pub fn submit(&mut self, caller: &Caller, submission: Submission, past: &[Job]) -> Result<JobId, Failure> {
        events::submit(self, caller, submission, past)
    }

    /// Returns the jobs on which the action failed. `past` is what history knows of the jobs that are named.
    pub fn act(
        &mut self,
        caller: &Caller,
        token: u64,
        filter: &JobFilter,
        action: &JobAction,
        past: &[Job],
    ) -> Vec<(JobRef, Failure)> {
        events::act(self, caller, token, filter, action, past)
    }

    /// `PrologSlurmctld` has run. A job that it fails twice is held.
    pub fn prolog_done(&mut self, attempt: Attempt, result: Result<(), String>) {
        events::prolog_done(self, attempt, result);
    }

    /// Every reading for so long has shown all of the attempt's GPUs idle.
    pub fn gpus_idle(&mut self, attempt: Attempt, idle_for: crate::model::Seconds) {
        events::gpus_idle(self, attempt, idle_for);
    }

    /// The `srun` or `salloc` that attended the job is gone.
    pub fn abandon(&mut self, id: JobId) {
        events::abandon(self, id);
    }

    /// One step in several components of a job. The outcome is that of the first.
    pub fn create_step_across(
        &mut self,
        caller: &Caller,
        token: u64,
        parts: &[(JobId, &StepSpec)],
    ) -> Result<StepOutcome, Failure> {
        events::create_step(self, caller, token, parts)
    }

    #[cfg(test)]
    pub fn create_step(
        &mut self,
        caller: &Caller,
        token: u64,
        id: JobId,
        spec: &StepSpec,
    ) -> Result<StepOutcome, Failure> {
        self.create_step_across(caller, token, &[(id, spec)])
    }

    /// `past` is what history knows of `Import::references`.
    pub fn import(&mut self, caller: &Caller, slice: Import, past: &[Job]) -> Result<Vec<Remark>, Failure> {
        events::import(self, caller, slice, past)
    }

    /// What `import` would say, from a snapshot.
    pub fn rehearse_import(
        state: &State,
        now: Timestamp,
        caller: &Caller,
        slice: Import,
        past: &[Job],
    ) -> Result<Vec<Remark>, Failure> {
        Self::around(state.clone(), now).import(caller, Import { dry_run: true, ..slice }, past)
    }

    /// Returns the reservation's name.
    pub fn edit_reservation(&mut self, caller: &Caller, edit: ReservationEdit) -> Result<Name, Failure> {
        events::edit_reservation(self, caller, edit)
    }

    /// Takes a newly read configuration. As in Slurm, partitions go back to what the file says.
    pub fn reconfigure(&mut self, caller: &Caller, config: Arc<Config>) -> Result<(), Failure> {
        events::reconfigure(self, caller, config)
    }

    pub fn edit_partition(&mut self, caller: &Caller, edit: PartitionEdit) -> Result<(), Failure> {
        events::edit_partition(self, caller, edit)
    }

    pub fn edit_nodes(&mut self, caller: &Caller, edit: NodeEdit) -> Result<(), Failure> {
        events::edit_nodes(self, caller, edit)
    }

    pub fn set_crontab(&mut self, owner: &Caller, text: Option<String>, jobs: Vec<Submission>) -> Result<(), Failure> {
        events::set_crontab(self, owner, text, jobs)
    }

    pub fn create_nodes(&mut self, caller: &Caller, nodes: Vec<NodeSpec>) -> Result<(), Failure> {
        events::create_nodes(self, caller, nodes)
    }

    pub fn delete_nodes(&mut self, caller: &Caller, names: &[Name]) -> Result<(), Failure> {
        events::delete_nodes(self, caller, names)
    }

    /// It holds until the agent is next told its settings.
    pub fn set_log_level(&mut self, nodes: &[Name], level: crate::model::LogLevel) -> Result<(), Failure> {
        if let Some(unknown) = nodes.iter().find(|name| self.state.topology.find(name).is_none()) {
            return Err(crate::model::FailureKind::NoSuchNode.because(format!("there is no node {unknown}")));
        }
        for name in nodes {
            self.outbox.order(name, Order::SetLogLevel(level));
            self.note("update", Subject::Node(name.clone()), vec![Difference::new("SlurmdDebug", "", level.word())]);
        }
        Ok(())
    }

    /// An agent has connected, or has something new to say of its node.
    pub fn register(&mut self, name: &Name, registration: Registration) {
        if let Some(mut node) = NodeEvents::named(self, name) {
            node.register(registration);
        }
    }

    /// An agent has connected that can be given no orders. Its node is alive, so its jobs are left alone.
    pub fn incompatible(&mut self, name: &Name, reason: String) {
        if let Some(mut node) = NodeEvents::named(self, name) {
            node.incompatible(reason);
        }
    }

    pub fn disconnected(&mut self, name: &Name) {
        if let Some(mut node) = NodeEvents::named(self, name) {
            node.disconnected();
        }
    }

    pub fn report(&mut self, name: &Name, report: Report) {
        if let Some(mut node) = NodeEvents::named(self, name) {
            node.report(report);
        }
    }

    /// Works out every index and total anew, and checks that nothing is given out twice.
    #[cfg(any(test, feature = "internals"))]
    pub fn audit(&self) -> Result<(), String> {
        audit::audit_all(self)
    }
}
