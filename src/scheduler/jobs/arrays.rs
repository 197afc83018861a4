//! Arrays: one record for all the tasks that wait, from which tasks are carved as they part ways.

use crate::model::edits::NewArray;
use crate::model::{ArrayExtent, ArrayPart, Failure, FailureKind, IndexSet, Job, JobId, Tasks};

/// `size` is `MaxArraySize`.
pub fn new_array(id: JobId, array: NewArray, size: u32) -> Result<Box<ArrayPart>, Failure> {
    let (min, max) = (array.tasks.first().zip(array.tasks.last()).filter(|&(_, max)| max < size))
        .ok_or_else(|| FailureKind::BadArray.because(format!("indexes must be below MaxArraySize, which is {size}")))?;
    let count = array.tasks.len() as u32;
    let gap = array.tasks.iter().nth(1).map_or(1, |second| second - min);
    let is_even = gap > 1 && array.tasks.iter().eq((min..=max).step_by(gap as usize));
    let extent = ArrayExtent { min, max, step: if is_even { gap } else { 1 }, count };
    let throttle = array.throttle.filter(|&most| most > 0);
    Ok(Box::new(ArrayPart { id, tasks: Tasks::Many(array.tasks), throttle, extent }))
}

/// A record with this id, for some of the tasks of `job`.
pub fn array_part(job: &Job, id: JobId, tasks: &IndexSet) -> Job {
    let one = tasks.first().filter(|_| tasks.len() == 1);
    with_tasks(job, id, one.map_or_else(|| Tasks::Many(tasks.clone()), Tasks::One))
}

pub fn with_tasks(job: &Job, id: JobId, tasks: Tasks) -> Job {
    let mut job = Job { id, ..job.clone() };
    if let Some(array) = &mut job.array {
        array.tasks = tasks;
    }
    job
}
