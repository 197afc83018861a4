//! Arrays: one record for all the tasks that wait, from which tasks are carved as they part ways.

use std::sync::Arc;

use super::Scheduler;
use crate::model::edits::NewArray;
use crate::model::{ArrayExtent, ArrayPart, Caller, Failure, FailureKind, IndexSet, Job, JobId, Tasks};

impl Scheduler {
    pub(super) fn next_job_id(&self) -> JobId {
        JobId(self.counters.job.saturating_add(1).max(self.state.config.jobs.first_job_id))
    }

    pub fn take_job_id(&mut self) -> JobId {
        let id = self.next_job_id();
        self.count(|counters| counters.job = id.0);
        id
    }

    pub(super) fn new_array(&self, id: JobId, array: NewArray) -> Result<Box<ArrayPart>, Failure> {
        let size = self.state.config.jobs.max_array_size;
        let (min, max) =
            (array.tasks.first().zip(array.tasks.last()).filter(|&(_, max)| max < size)).ok_or_else(|| {
                FailureKind::BadArray.because(format!("indexes must be below MaxArraySize, which is {size}"))
            })?;
        let count = array.tasks.len() as u32;
        let gap = array.tasks.iter().nth(1).map_or(1, |second| second - min);
        let is_even = gap > 1 && array.tasks.iter().eq((min..=max).step_by(gap as usize));
        let extent = ArrayExtent { min, max, step: if is_even { gap } else { 1 }, count };
        let throttle = array.throttle.filter(|&most| most > 0);
        Ok(Box::new(ArrayPart { id, tasks: Tasks::Many(array.tasks), throttle, extent }))
    }

    /// Takes some of a record's waiting tasks for a record of their own, which the caller has to `put`.
    pub(super) fn carve(&mut self, job: &Job, tasks: &IndexSet) -> Job {
        let id = if self.leave_rest(job, tasks) { self.take_job_id() } else { job.id };
        part(job, id, tasks)
    }

    /// Like `carve`, but for tasks that will never need an id: the part still has the record's.
    pub(super) fn leave_rest(&mut self, job: &Job, tasks: &IndexSet) -> bool {
        let rest = job.waiting_tasks().map(|waiting| waiting.without(tasks)).filter(|rest| !rest.is_empty());
        rest.map(|rest| self.put(with_tasks(job, job.id, Tasks::Many(rest)))).is_some()
    }

    /// The part of a live record that `tasks` names, in a record of its own. An operator may do so in a full queue.
    pub(super) fn single_out(
        &mut self,
        caller: &Caller,
        job: &Arc<Job>,
        tasks: Option<&IndexSet>,
    ) -> Result<Job, Failure> {
        let Some((waiting, tasks)) = job.waiting_tasks().zip(tasks) else { return Ok(Job::clone(job)) };
        let tasks = waiting.intersection(tasks);
        if tasks != *waiting && !self.state.is_operator(caller) {
            self.check_room(job.owner.uid)?;
        }
        Ok(self.carve(job, &tasks))
    }
}

pub fn part(job: &Job, id: JobId, tasks: &IndexSet) -> Job {
    let one = tasks.first().filter(|_| tasks.len() == 1);
    with_tasks(job, id, one.map_or_else(|| Tasks::Many(tasks.clone()), Tasks::One))
}

fn with_tasks(job: &Job, id: JobId, tasks: Tasks) -> Job {
    let mut job = Job { id, ..job.clone() };
    if let Some(array) = &mut job.array {
        array.tasks = tasks;
    }
    job
}
