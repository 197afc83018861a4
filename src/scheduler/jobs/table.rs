//! The jobs that have not ended, and the indexes that queries need.

use std::sync::Arc;

use super::expected_end::ExpectedEnd;
use crate::model::{Job, JobId};

/// A clone is a snapshot.
#[derive(Clone, Default)]
pub struct Jobs {
    by_id: imbl::OrdMap<JobId, Arc<Job>>,
    array_members: imbl::OrdSet<Member>,
    /// The jobs that hold resources.
    active: imbl::OrdMap<JobId, ExpectedEnd>,
    /// How many of those each array has.
    active_tasks: imbl::OrdMap<JobId, u32>,
}

/// One record of an array or of a heterogeneous job. They sort by array, and then by task.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    array: JobId,
    /// `None` for a record of several tasks.
    task: Option<u32>,
    record: JobId,
}

impl Member {
    fn of(job: &Job) -> Option<Self> {
        job.has_relatives().then(|| Self { array: job.family(), task: job.task(), record: job.id })
    }
}

impl Jobs {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, id: JobId) -> Option<&Arc<Job>> {
        self.by_id.get(&id)
    }

    /// In the order of their ids.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Arc<Job>> {
        self.by_id.values()
    }

    pub fn onwards(&self, first: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.by_id.range(first..).map(|(_, job)| job)
    }

    pub fn active(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.active.keys().filter_map(|id| self.by_id.get(id))
    }

    /// `None` unless the job holds resources.
    pub fn expected_end(&self, id: JobId) -> Option<ExpectedEnd> {
        self.active.get(&id).copied()
    }

    pub fn active_tasks(&self, array: JobId) -> u32 {
        self.active_tasks.get(&array).copied().unwrap_or(0)
    }

    /// The records of an array with tasks from `first` to `last`. `None` stands for the records of several tasks.
    pub fn members(&self, array: JobId, first: Option<u32>, last: Option<u32>) -> impl Iterator<Item = &Arc<Job>> {
        let from = Member { array, task: first, record: JobId(0) };
        let to = Member { array, task: last, record: JobId(u32::MAX) };
        self.array_members.range(from..=to).filter_map(|member| self.by_id.get(&member.record))
    }

    /// The records of single tasks within these ranges, in order. It leaps over the ranges that have none.
    pub fn single_tasks<'a>(
        &'a self,
        array: JobId,
        mut ranges: &'a [(u32, u32)],
    ) -> impl Iterator<Item = &'a Arc<Job>> {
        let next_stretch = move || {
            if let [(from, _), _, ..] = ranges {
                let next = self.members(array, Some(*from), Some(u32::MAX)).next()?.task()?;
                ranges = &ranges[ranges.partition_point(|range| range.1 < next)..];
            }
            let &(first, last) = ranges.split_off_first()?;
            Some(self.members(array, Some(first), Some(last)))
        };
        std::iter::from_fn(next_stretch).flatten()
    }

    /// Makes `job` the record of its id, or drops that if the job has ended. Returns the record before.
    pub fn put(&mut self, job: &Arc<Job>) -> Option<Arc<Job>> {
        let is_live = job.ending().is_none();
        let before = if is_live { self.by_id.insert(job.id, job.clone()) } else { self.by_id.remove(&job.id) };
        if let Some(member) = before.as_deref().and_then(Member::of) {
            self.array_members.remove(&member);
        }
        if is_live && let Some(member) = Member::of(job) {
            self.array_members.insert(member);
        }
        before
    }

    pub fn set_active(&mut self, job: &Job, end: ExpectedEnd) {
        if job.has_relatives() {
            *self.active_tasks.entry(job.family()).or_default() += 1;
        }
        self.active.insert(job.id, end);
    }

    /// Returns the end that the job had, if it was active.
    pub fn unset_active(&mut self, job: &Job) -> Option<ExpectedEnd> {
        let end = self.active.remove(&job.id)?;
        match self.active_tasks.get_mut(&job.family()) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.active_tasks.remove(&job.family());
            }
        }
        Some(end)
    }

    pub fn unset_all_active(&mut self) {
        self.active.clear();
        self.active_tasks.clear();
    }

    /// Whether the index of arrays has the arrays' records, and no others.
    pub fn members_are_right(&self) -> bool {
        let members: Vec<_> = self.all().filter_map(|job| Member::of(job)).collect();
        members.len() == self.array_members.len() && members.iter().all(|member| self.array_members.contains(member))
    }
}
