//! Jobs as commands name them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{IndexSet, Job, JobId, Parent, Tasks};

/// `7` (a job, or all of an array), `7_3`, `7_[1-4]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRef {
    pub id: JobId,
    pub tasks: Option<IndexSet>,
}

impl JobRef {
    /// Whether the reference names the record, or some of the tasks that it stands for.
    pub fn touches(&self, job: &Job) -> bool {
        match (&self.tasks, job.array.as_deref()) {
            (None, _) => self.id == job.id || self.id == job.family(),
            (Some(wanted), Some(array)) if array.id == self.id => match &array.tasks {
                Tasks::One(task) => wanted.contains(*task),
                Tasks::Many(tasks) => tasks.intersects(wanted),
            },
            (Some(_), _) => false,
        }
    }

    /// The first and last `Job::task` of each stretch of records that it may touch.
    pub fn stretches(&self) -> impl Iterator<Item = (Option<u32>, Option<u32>)> {
        let singles = self.tasks.iter().flat_map(IndexSet::ranges).map(|&(first, last)| (Some(first), Some(last)));
        std::iter::once((None, self.tasks.is_none().then_some(u32::MAX))).chain(singles)
    }

    /// The same jobs and tasks, with one reference for each id, in order.
    pub fn merge(references: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut by_id: BTreeMap<JobId, Option<Vec<(u32, u32)>>> = BTreeMap::new();
        for Self { id, tasks } in references {
            match (by_id.entry(id).or_insert(Some(Vec::new())), tasks) {
                (Some(ranges), Some(tasks)) => ranges.extend(tasks.ranges()),
                (whole, _) => *whole = None,
            }
        }
        by_id.into_iter().map(|(id, ranges)| Self { id, tasks: ranges.map(IndexSet::from) }).collect()
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, tasks: None }
    }
}

impl From<Parent> for JobRef {
    fn from(parent: Parent) -> Self {
        Self { id: parent.job, tasks: parent.task.map(|task| vec![(task, task)].into()) }
    }
}

impl std::fmt::Display for JobRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.tasks {
            None => write!(f, "{}", self.id),
            Some(tasks) if tasks.len() == 1 => write!(f, "{}_{tasks}", self.id),
            Some(tasks) => write!(f, "{}_[{tasks}]", self.id),
        }
    }
}
