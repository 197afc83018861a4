//! The scheduler's parts, and the one door through which a job's record changes. Every index, total and order follows
//! from it here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::configuration::Configuration;
use super::jobs::{Receipts, gate, is_requeued};
use super::outbox::Outbox;
use super::planner::Planner;
use super::records::{Amendments, Counters, Effect, Record, RecordKey, Statistics};
use super::rules::Triggers;
use super::rules::power::Rate;
use super::state::State;
use crate::model::edits::JobEdit;
use crate::model::trail::{Actor, Difference, STATE_CHANGE, Subject, TrailEntry};
use crate::model::{Job, JobId, Name, NodeStatus, Restriction, Run, Timestamp};

pub struct Scheduler {
    pub(super) state: State,
    pub(super) now: Timestamp,
    pub(super) configuration: Configuration,
    pub(super) counters: Counters,
    /// `Counters::serial` when the configuration was last built. Runs up to it were granted under another.
    pub(super) configured_at_serial: u64,
    pub(super) planner: Planner,
    pub(super) triggers: Triggers,
    pub(super) receipts: Receipts,
    pub(super) outbox: Outbox,
    pub(super) statistics: Statistics,
    /// The jobs that wait for nodes to boot.
    pub(super) booting: BTreeSet<JobId>,
    pub(super) suspend_rate: Rate,
    pub(super) resume_rate: Rate,
    /// For reservations with `PURGE_COMP`: when each was last known to have a job.
    pub(super) reservations_used: BTreeMap<Name, Timestamp>,
    /// For whom the event at hand is applied. `None` is the scheduler itself.
    pub(super) mandate: Option<Mandate>,
}

#[derive(Clone, Debug, Default)]
pub struct Mandate {
    pub actor: Actor,
    /// What the site's script has added, and is allowed whatever the caller's rank.
    pub granted: Vec<JobEdit>,
}

impl Scheduler {
    /// A scheduler whose own indexes are empty.
    pub(super) fn around(state: State, now: Timestamp) -> Self {
        Self {
            configuration: Configuration { file: state.config.clone(), amendments: Amendments::default() },
            state,
            now,
            counters: Counters::default(),
            configured_at_serial: 0,
            planner: Planner::default(),
            triggers: Triggers::default(),
            receipts: Receipts::default(),
            outbox: Outbox::default(),
            statistics: Statistics::default(),
            booting: BTreeSet::new(),
            suspend_rate: Rate::default(),
            resume_rate: Rate::default(),
            reservations_used: BTreeMap::new(),
            mandate: None,
        }
    }

    /// Makes `job` the record of its id. An ended job leaves the queue for history.
    pub(super) fn put(&mut self, mut job: Job) -> Arc<Job> {
        if job.hold.is_none() {
            job.imposed.retain(|each| *each != Restriction::Hold);
        }
        if job.is_pending() {
            // A job that is released after its reservation has gone runs without one.
            let is_gone = |name: &Name| self.state.reservation(name).is_none();
            if job.hold.is_none() && job.spec.reservation.as_ref().is_some_and(is_gone) {
                Arc::make_mut(&mut job.spec).reservation = None;
            }
            let is_eligible = gate(&job, self.now).is_none();
            job.eligible = if is_eligible { job.eligible.or(Some(self.now)) } else { None };
        }
        let job = Arc::new(job);
        self.planner.job_will_change(&self.state, &job);
        let before = self.state.jobs.put(&job);
        let before = before.as_deref();
        self.state.accounting.observe(before, Some(&job), self.now);
        self.index(before, &job);
        self.planner.job_changed(&self.state, &job);
        self.outbox.store_job(&job);
        self.outbox.announce(&self.state, before, &job, self.now);
        let has_started = job.active().is_some() && before.and_then(Job::active).is_none();
        let has_ended = job.ending().is_some() && !is_requeued(&job);
        if has_started {
            self.state.habits.started(self.state.outline(&job), self.now);
        } else if job.ending().is_some() && before.and_then(Job::active).is_some() {
            self.state.habits.ended(self.state.outline(&job), &job, self.now);
        }
        if has_started || has_ended {
            self.triggers.add_event(job.clone());
        }
        if job.component().is_some() && job.verdict().is_some() {
            self.triggers.add_component_end(job.clone());
        }
        if has_ended {
            self.statistics.count_end(&job);
        }
        job
    }

    /// Changes the run of an active job.
    pub(super) fn amend(&mut self, job: &Job, change: impl FnOnce(&mut Run)) -> Arc<Job> {
        let mut job = job.clone();
        if let Some(run) = job.active_mut() {
            change(run);
        }
        self.put(job)
    }

    /// Works out anew where the job holds resources, until when, and what it waits for.
    pub(super) fn index(&mut self, before: Option<&Job>, after: &Arc<Job>) {
        let old_end = self.state.jobs.expected_end(after.id);
        if let Some(before) = before {
            self.state.move_out(before, self.now);
        }
        self.state.move_in(after, self.now);
        if after.active().is_some_and(|run| run.boots_until.is_some()) {
            self.booting.insert(after.id);
        } else if !self.booting.is_empty() {
            self.booting.remove(&after.id);
        }
        if let Some(used) = after.spec.reservation.as_ref().and_then(|name| self.reservations_used.get_mut(name)) {
            *used = self.now;
        }
        self.triggers.follow(&self.state, before, after, self.now);
        self.planner.run_changed(before, after, old_end != self.state.jobs.expected_end(after.id));
    }

    pub(super) fn set_node_status(&mut self, index: usize, change: impl FnOnce(&mut NodeStatus)) {
        let mut status = self.state.nodes[index].status.clone();
        change(&mut status);
        if status != self.state.nodes[index].status {
            let name = self.state.topology.name(index).clone();
            let record = Record::Node(name.clone(), Box::new(status.clone()));
            let (old, new) = (self.state.nodes[index].status.in_words(), status.in_words());
            if old != new {
                let told = vec![Difference::new("State", old.0, new.0), Difference::new("Reason", old.1, new.1)];
                self.note(STATE_CHANGE, Subject::Node(name.clone()), told);
            }
            self.outbox.store(RecordKey::Node(name), Some(record));
            self.state.nodes.set_status(index, status);
            self.planner.invalidate();
        }
    }

    /// Takes the node's agent for gone until it connects again.
    pub(super) fn hang_up(&mut self, index: usize) {
        self.state.nodes.set_silent(index, self.now);
        self.outbox.effect(Effect::HangUp(self.state.topology.name(index).clone()));
    }

    /// Whatever is changed from now on is put down to this person, or to the scheduler.
    pub fn act_for(&mut self, mandate: Option<Mandate>) {
        self.mandate = mandate;
    }

    pub(super) fn is_granted(&self, edit: &JobEdit) -> bool {
        self.mandate.as_ref().is_some_and(|mandate| mandate.granted.contains(edit))
    }

    /// Adds to the audit trail, in the commit of the change.
    pub fn note(&mut self, action: &str, subject: Subject, differences: Vec<Difference>) {
        let number = self.count(|counters| counters.serial += 1).serial;
        let actor = self.mandate.as_ref().map(|mandate| mandate.actor.clone());
        let entry = TrailEntry { at: self.now, number, actor, action: action.into(), subject, differences };
        self.outbox.trail().push(entry);
    }

    pub fn take_job_id(&mut self) -> JobId {
        let id = self.next_job_id();
        self.count(|counters| counters.job = id.0);
        id
    }

    pub(super) fn next_job_id(&self) -> JobId {
        JobId(self.counters.job.saturating_add(1).max(self.state.config.jobs.first_job_id))
    }

    /// Those of `ids` that history may know more about. The caller looks them up, and passes what it finds as `past`.
    pub fn wants_history(&self, ids: impl IntoIterator<Item = JobId>) -> Vec<JobId> {
        let is_whole_and_live = |id: &JobId| self.state.job(*id).is_some_and(|job| !job.has_relatives());
        ids.into_iter().filter(|id| !is_whole_and_live(id)).collect()
    }

    /// Advances a counter, and stores them all.
    pub(super) fn count(&mut self, change: impl FnOnce(&mut Counters)) -> Counters {
        change(&mut self.counters);
        self.outbox.store(RecordKey::Counters, Some(Record::Counters(self.counters)));
        self.counters
    }
}
