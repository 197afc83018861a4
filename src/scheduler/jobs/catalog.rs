//! Records of jobs besides the live ones: starts and ends for dependents, and what history knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Job, JobId, JobRef, JobState, Timestamp};

#[derive(Default)]
pub struct Catalog {
    records: Vec<Arc<Job>>,
    /// An id that names a record, its task, and its position.
    index: BTreeSet<(JobId, Option<u32>, usize)>,
    /// For each id, over all the records that it names.
    milestones: BTreeMap<JobId, Milestones>,
}

/// How far some records have come, taken together.
#[derive(Clone, Copy, Default)]
pub struct Milestones {
    /// The latest start, or end without one.
    pub began: Option<Timestamp>,
    pub any_ended: bool,
    pub any_failed: bool,
}

impl Milestones {
    pub fn with(self, job: &Job) -> Self {
        let began = job.run().map(|run| run.started).or(job.ending().map(|ending| ending.at));
        let has_ended = job.ending().is_some() && !is_requeued(job);
        Self {
            began: self.began.max(began),
            any_ended: self.any_ended || has_ended,
            any_failed: self.any_failed || (has_ended && job.state() != JobState::Completed),
        }
    }
}

impl Catalog {
    pub fn push(&mut self, job: Arc<Job>) {
        for id in std::iter::once(job.family()).chain((job.id != job.family()).then_some(job.id)) {
            self.index.insert((id, job.task(), self.records.len()));
            let milestones = self.milestones.entry(id).or_default();
            *milestones = milestones.with(&job);
        }
        self.records.push(job);
    }

    pub fn records(&self) -> &[Arc<Job>] {
        &self.records
    }

    /// The ids of its jobs and of their arrays.
    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.milestones.keys().copied()
    }

    pub fn named<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        let stretch = |(first, last)| self.index.range((reference.id, first, 0)..=(reference.id, last, usize::MAX));
        let records = reference.stretches().flat_map(stretch).map(|&(.., position)| &self.records[position]);
        records.filter(|job| reference.touches(job))
    }

    pub fn milestones(&self, reference: &JobRef) -> Milestones {
        match reference.tasks {
            None if reference.offset.is_none() => self.milestones.get(&reference.id).copied().unwrap_or_default(),
            _ => self.named(reference).fold(Milestones::default(), |milestones, job| milestones.with(job)),
        }
    }
}

/// Whether another attempt follows this ended one.
pub fn is_requeued(job: &Job) -> bool {
    job.run().and_then(|run| run.stop.as_ref()).is_some_and(|stop| stop.requeue)
}
