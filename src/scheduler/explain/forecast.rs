//! When and where waiting jobs are expected to start.

use foldhash::HashMap;

use crate::model::explanation::Prospect;
use crate::model::{Job, JobId, Timestamp};
use crate::scheduler::planner::Extent;
use crate::scheduler::state::State;

/// A job or one task of an array. Unlike the id of a task's record, it is known before the task starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub job: JobId,
    pub task: Option<u32>,
}

impl TaskId {
    /// Of an array's waiting tasks, the next.
    pub fn of(job: &Job) -> Self {
        Self { job: job.array_id(), task: job.task().or_else(|| job.waiting_tasks()?.first()) }
    }
}

#[derive(Clone, Debug)]
pub struct ExpectedRun {
    pub start: Timestamp,
    /// By its time limit.
    pub end: Option<Timestamp>,
    pub partition: usize,
    pub nodes: Vec<(usize, Extent)>,
}

/// It refers to the nodes and partitions of the state that it was made from.
#[derive(Default)]
pub struct Forecast {
    pub(super) runs: HashMap<TaskId, ExpectedRun>,
}

impl Forecast {
    pub fn get(&self, id: TaskId) -> Option<&ExpectedRun> {
        self.runs.get(&id)
    }

    /// The runs of all that a waiting record stands for, as far as they are foreseen.
    pub fn runs_of(&self, job: &Job) -> Vec<(TaskId, &ExpectedRun)> {
        let first = TaskId::of(job);
        let later = job.waiting_tasks().into_iter().flat_map(|tasks| tasks.iter().skip(1));
        let ids = std::iter::once(first).chain(later.map(|task| TaskId { task: Some(task), ..first }));
        ids.map_while(|id| Some((id, self.get(id)?))).collect()
    }
}

impl ExpectedRun {
    pub fn prospect(&self, state: &State) -> Prospect {
        Prospect {
            start: Some(self.start),
            partition: state.config.partitions[self.partition].name.clone(),
            nodes: state.topology.names(self.nodes.iter().map(|&(node, _)| node)),
            cpus: self.nodes.iter().map(|(_, extent)| extent.cpus).sum(),
        }
    }
}
