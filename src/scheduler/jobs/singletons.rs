//! The live jobs by owner and name, in the order in which `singleton` lets them go.

use std::collections::BTreeSet;

use crate::model::{Job, JobId, Name};

#[derive(Default)]
pub struct SingletonIndex(BTreeSet<Entry>);

/// Compared field by field, from the top.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    owner: u32,
    name: Name,
    waits: bool,
    /// A task keeps its array's place, though its own id is newer.
    family: JobId,
    job: JobId,
}

impl Entry {
    fn of(job: &Job) -> Self {
        let (owner, name) = (job.owner.uid, job.spec.name.clone());
        Self { owner, name, waits: job.active().is_none(), family: job.family(), job: job.id }
    }

    fn first(owner: u32, name: Name) -> Self {
        Self { owner, name, waits: false, family: JobId(0), job: JobId(0) }
    }
}

impl SingletonIndex {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, job: &Job) {
        self.0.insert(Entry::of(job));
    }

    pub fn remove(&mut self, job: &Job) {
        self.0.remove(&Entry::of(job));
    }

    /// The first of those with this job's owner and name.
    pub fn first(&self, job: &Job) -> Option<JobId> {
        let first = self.0.range(Entry::first(job.owner.uid, job.spec.name.clone())..).next()?;
        (first.owner == job.owner.uid && first.name == job.spec.name).then_some(first.job)
    }

    /// Whether no other comes before this job, which need not have been entered.
    pub fn is_led_by(&self, job: &Job) -> bool {
        let mut ahead = self.0.range(Entry::first(job.owner.uid, job.spec.name.clone())..Entry::of(job));
        ahead.all(|other| other.job == job.id)
    }

    pub fn of_owner(&self, owner: u32) -> impl Iterator<Item = JobId> {
        let all = self.0.range(Entry::first(owner, Name::default())..);
        all.take_while(move |each| each.owner == owner).map(|each| each.job)
    }
}
