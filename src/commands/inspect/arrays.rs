//! The waiting part of an array is one record, which listings narrow or spread out.

use std::sync::Arc;

use crate::model::{IndexSet, JobRef, Tasks};
use crate::protocol::views::JobView;

/// Keeps only the tasks that are named, unless the whole array is.
pub fn narrow(view: &mut JobView, named: &[JobRef]) {
    let Some(waiting) = view.job.waiting_tasks() else { return };
    let touching = named.iter().filter(|reference| reference.touches(&view.job));
    let Some(sets) = touching.map(|reference| reference.tasks.as_ref()).collect::<Option<Vec<_>>>() else { return };
    let wanted = IndexSet::from(sets.into_iter().flat_map(IndexSet::ranges).copied().collect::<Vec<_>>());
    let kept = waiting.intersection(&wanted);
    match (kept.first(), kept.len()) {
        (None, _) => {}
        (Some(only), 1) => set_tasks(view, Tasks::One(only)),
        _ => set_tasks(view, Tasks::Many(kept)),
    }
}

/// A record for each waiting task.
pub fn spread(mut view: JobView, onto: &mut Vec<JobView>) {
    let Some(tasks) = view.job.waiting_tasks().cloned() else { return onto.push(view) };
    for task in tasks.iter() {
        set_tasks(&mut view, Tasks::One(task));
        onto.push(view.clone());
    }
}

fn set_tasks(view: &mut JobView, tasks: Tasks) {
    if let Some(array) = &mut Arc::make_mut(&mut view.job).array {
        array.tasks = tasks;
    }
}
