//! Jobs as commands name them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{IndexSet, Job, JobId, Parent, Tasks};

/// `7` (a job, or all of an array), `7_3`, `7_[1-4]`, `7+1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRef {
    pub id: JobId,
    pub tasks: Option<IndexSet>,
    /// Names one component of a heterogeneous job. `id` is then that component's own, and not its leader's.
    #[serde(default)]
    pub offset: Option<u32>,
}

impl JobRef {
    /// Names the record and no other, or these of its tasks.
    pub fn part_of(job: &Job, tasks: Option<IndexSet>) -> Self {
        Self { id: job.array_id(), tasks, offset: job.component().map(|component| component.offset) }
    }

    /// Whether the reference names the record, or some of the tasks that it stands for.
    pub fn touches(&self, job: &Job) -> bool {
        match (&self.tasks, job.array.as_deref()) {
            (_, None) if self.offset.is_some() => {
                self.id == job.id && self.offset == job.component().map(|component| component.offset)
            }
            (None, Some(_)) if self.offset.is_some() => false,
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
        let mut by_id: BTreeMap<JobId, Vec<Self>> = BTreeMap::new();
        for reference in references {
            by_id.entry(reference.id).or_default().push(reference);
        }
        let merged = |(id, each): (JobId, Vec<Self>)| {
            if each.contains(&id.into()) {
                return id.into();
            }
            let sets: Vec<_> = each.iter().filter_map(|each| Some(each.tasks.as_ref()?.ranges())).collect();
            let tasks = (!sets.is_empty()).then(|| sets.concat().into());
            Self { id, tasks, offset: each.iter().find_map(|each| each.offset) }
        };
        by_id.into_iter().map(merged).collect()
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, tasks: None, offset: None }
    }
}

impl From<Parent> for JobRef {
    fn from(parent: Parent) -> Self {
        Self { id: parent.job, tasks: parent.task.map(|task| vec![(task, task)].into()), offset: None }
    }
}

impl std::fmt::Display for JobRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(offset) = self.offset {
            return write!(f, "{}+{offset}", self.id.0.saturating_sub(offset));
        }
        match &self.tasks {
            None => write!(f, "{}", self.id),
            Some(tasks) if tasks.len() == 1 => write!(f, "{}_{tasks}", self.id),
            Some(tasks) => write!(f, "{}_[{tasks}]", self.id),
        }
    }
}
