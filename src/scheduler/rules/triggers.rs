//! What makes the scheduler look at a job again: the time, and the starts and ends of other jobs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::alarms::{Alarms, next_alarm};
use crate::model::{Job, JobId, Timestamp};
use crate::scheduler::jobs::{Catalog, SingletonIndex};
use crate::scheduler::state::State;

#[derive(Default)]
pub struct Triggers {
    alarms: Alarms,
    /// A parent's id, and a job with a clause that still waits for it.
    dependents: BTreeSet<(JobId, JobId)>,
    singletons: SingletonIndex,
    /// Starts and ends that dependents have yet to hear of.
    dependency_events: Catalog,
    /// Ends that the other components have yet to hear of.
    component_ends: std::collections::VecDeque<Arc<Job>>,
}

impl Triggers {
    /// Follows a change of a job's record. The state has the new record already.
    pub fn follow(&mut self, state: &State, before: Option<&Job>, after: &Job, now: Timestamp) {
        let live = after.ending().is_none().then_some(after);
        if let Some(before) = before {
            self.singletons.remove(before);
        }
        if let Some(after) = live {
            self.singletons.insert(after);
        }
        let (old, new) = (awaited(before), awaited(live));
        for &parent in old.difference(&new) {
            self.dependents.remove(&(parent, after.id));
        }
        for &parent in new.difference(&old) {
            self.dependents.insert((parent, after.id));
        }
        self.alarms.set(after.id, next_alarm(state, after, now));
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.next()
    }

    pub fn pop_due_alarm(&mut self, now: Timestamp) -> Option<(Timestamp, JobId)> {
        self.alarms.pop_due(now)
    }

    pub fn singletons(&self) -> &SingletonIndex {
        &self.singletons
    }

    /// The jobs that wait for this job or array.
    pub fn dependents_of(&self, parent: JobId) -> impl Iterator<Item = JobId> {
        self.dependents.range((parent, JobId(0))..=(parent, JobId(u32::MAX))).map(|&(_, child)| child)
    }

    pub fn all_dependents(&self) -> impl Iterator<Item = JobId> {
        self.dependents.iter().map(|&(_, child)| child)
    }

    /// Notes that the job has started or ended.
    pub fn add_event(&mut self, job: Arc<Job>) {
        self.dependency_events.push(job);
    }

    pub fn add_component_end(&mut self, job: Arc<Job>) {
        self.component_ends.push_back(job);
    }

    pub fn pop_component_end(&mut self) -> Option<Arc<Job>> {
        self.component_ends.pop_front()
    }

    pub fn pending_events(&self) -> &Catalog {
        &self.dependency_events
    }

    pub fn take_events(&mut self) -> Catalog {
        std::mem::take(&mut self.dependency_events)
    }
}

fn awaited(job: Option<&Job>) -> BTreeSet<JobId> {
    job.into_iter().flat_map(|job| &job.dependency.clauses).filter_map(|clause| Some(clause.awaited()?.job)).collect()
}
