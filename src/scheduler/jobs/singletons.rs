//! The live jobs by owner and name, in the order in which `singleton` lets them go.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use crate::model::{Job, JobId};

#[derive(Default)]
pub struct SingletonIndex(BTreeSet<Entry>);

/// Compared field by field, from the top.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    owner: u32,
    /// Keyed at random, and wide enough never to collide by chance. A number is smaller than a name, and quicker.
    name_hash: u64,
    waits: bool,
    /// A task keeps its array's place, though its own id is newer.
    family: JobId,
    job: JobId,
}

impl Entry {
    fn of(job: &Job) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let (owner, name_hash) = (job.owner.uid, HASHER.hash_one(&job.spec.name));
        Self { owner, name_hash, waits: job.active().is_none(), family: job.family(), job: job.id }
    }

    /// Before every job of the same owner and name.
    fn start(self) -> Self {
        Self { owner: self.owner, name_hash: self.name_hash, ..Self::default() }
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
        let start = Entry::of(job).start();
        self.0.range(start..).next().filter(|first| first.start() == start).map(|first| first.job)
    }

    /// Whether no other comes before this job, which need not have been entered.
    pub fn is_led_by(&self, job: &Job) -> bool {
        let own = Entry::of(job);
        self.0.range(own.start()..own).all(|other| other.job == job.id)
    }

    pub fn of_owner(&self, owner: u32) -> impl Iterator<Item = JobId> {
        let all = self.0.range(Entry { owner, ..Entry::default() }..);
        all.take_while(move |each| each.owner == owner).map(|each| each.job)
    }
}
