//! Records of jobs that are not, or are no longer, the live ones: news, and what history knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Scheduler;
use super::ledger::is_requeued;
use crate::model::{Job, JobId, JobRef, JobState, Timestamp};

#[derive(Default)]
pub struct Catalog {
    records: Vec<Arc<Job>>,
    /// An id that names a record, its task, and its position.
    index: BTreeSet<(JobId, Option<u32>, usize)>,
    /// Of all the records that an id names.
    fates: BTreeMap<JobId, Fate>,
}

/// What some records show together.
#[derive(Clone, Copy, Default)]
pub struct Fate {
    /// The latest start, or end without one.
    pub began: Option<Timestamp>,
    pub any_ended: bool,
    pub any_failed: bool,
}

impl Fate {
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
            let fate = self.fates.entry(id).or_default();
            *fate = fate.with(&job);
        }
        self.records.push(job);
    }

    pub fn records(&self) -> &[Arc<Job>] {
        &self.records
    }

    /// Those that name any record.
    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.fates.keys().copied()
    }

    pub fn named<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        let stretch = |(first, last)| self.index.range((reference.id, first, 0)..=(reference.id, last, usize::MAX));
        let records = reference.stretches().flat_map(stretch).map(|&(.., position)| &self.records[position]);
        records.filter(|job| reference.touches(job))
    }

    pub fn fate(&self, reference: &JobRef) -> Fate {
        match reference.tasks {
            None => self.fates.get(&reference.id).copied().unwrap_or_default(),
            Some(_) => self.named(reference).fold(Fate::default(), |fate, job| fate.with(job)),
        }
    }
}

impl Scheduler {
    /// Those of `ids` that history may know more about. The caller looks them up, and passes what it finds as `past`.
    pub fn wants_history(&self, ids: impl IntoIterator<Item = JobId>) -> Vec<JobId> {
        let is_whole_and_live = |id: &JobId| self.state.job(*id).is_some_and(|job| job.array.is_none());
        ids.into_iter().filter(|id| !is_whole_and_live(id)).collect()
    }

    /// The latest attempt of each ended job with one of these ids, or in an array with one, stored yet or not.
    pub(super) fn recall(&self, ids: impl IntoIterator<Item = JobId>, past: &[Job]) -> Catalog {
        let (ids, mut catalog) = (BTreeSet::from_iter(self.wants_history(ids)), Catalog::default());
        if !ids.is_empty() {
            let attempts = past.iter().chain(self.changes.ended.iter().map(|job| &**job));
            let mut wanted =
                Vec::from_iter(attempts.filter(|job| ids.contains(&job.id) || ids.contains(&job.family())));
            wanted.sort_by_key(|job| job.restarts);
            let latest: BTreeMap<_, _> = wanted.into_iter().map(|job| (job.id, job)).collect();
            let ended = latest.into_values().filter(|job| self.state.job(job.id).is_none());
            ended.for_each(|job| catalog.push(Arc::new(job.clone())));
        }
        catalog
    }
}
