//! `aftercorr`: parting an array's waiting tasks as their counterparts end.

use std::collections::BTreeSet;

use super::arrays::{carve, leave_rest};
use super::lifecycle::put_dependent;
use crate::model::{Clause, Condition, IndexSet, Job, JobId, JobRef, JobState, Parent, Progress, Tasks};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::{Catalog, with_tasks};
use crate::scheduler::state::State;

/// Moves the waiting tasks whose counterparts have ended to other records, and returns the ids of those.
pub fn part_paired_tasks(scheduler: &mut Scheduler, id: JobId, events: &Catalog) -> Vec<JobId> {
    let Some(child) = scheduler.state.job(id).filter(|job| job.waiting_tasks().is_some()).cloned() else {
        return Vec::new();
    };
    let paired = child.dependency.clauses.iter().filter(|it| matches!(it.condition, Condition::AfterCorresponding(_)));
    let mut parts = Vec::new();
    for (job, task) in paired.filter_map(Clause::awaited).map(|each| (each.job, each.task)).collect::<BTreeSet<_>>() {
        let parent = Parent { job, task };
        let (awaited, counterparts) =
            (JobRef::from(parent), JobRef { id: parent.job, tasks: child.tasks(), offset: None });
        let ended = events.named(&counterparts).filter(|job| job.ending().is_some() && awaited.touches(job));
        let ended: Vec<_> = ended.filter_map(|job| Some((job.tasks()?, job.state() == JobState::Completed))).collect();
        let has_room = scheduler.state.jobs.len() + ended.len() <= scheduler.state.config.jobs.max_job_count as usize;
        if has_room || parent.task.is_some() {
            parts.extend(ended.iter().filter_map(|(tasks, _)| part_alone(scheduler, id, tasks)));
            continue;
        }
        for has_succeeded in [true, false] {
            let alike = ended.iter().filter(|(_, each)| *each == has_succeeded);
            let tasks: Vec<_> = alike.flat_map(|(tasks, _)| tasks.ranges()).copied().collect();
            parts.extend(part_together(scheduler, id, &tasks.into(), parent, has_succeeded));
        }
    }
    parts.retain(|&part| part != id);
    parts
}

/// The record, and those of `tasks` that still wait in it.
fn still_waiting(scheduler: &Scheduler, id: JobId, tasks: &IndexSet) -> Option<(Job, IndexSet)> {
    let rest = scheduler.state.job(id)?;
    let tasks = tasks.intersection(rest.waiting_tasks()?);
    (!tasks.is_empty()).then(|| (Job::clone(rest), tasks))
}

fn part_alone(scheduler: &mut Scheduler, id: JobId, tasks: &IndexSet) -> Option<JobId> {
    let (rest, tasks) = still_waiting(scheduler, id, tasks)?;
    let part = carve(scheduler, &rest, &tasks);
    Some(scheduler.put(part).id)
}

/// In a full queue, tasks whose counterparts have ended alike share one record, so that they take no further room.
fn part_together(
    scheduler: &mut Scheduler,
    id: JobId,
    tasks: &IndexSet,
    parent: Parent,
    has_succeeded: bool,
) -> Option<JobId> {
    let (rest, tasks) = still_waiting(scheduler, id, tasks)?;
    let mut part = with_tasks(&rest, id, Tasks::Many(tasks.clone()));
    part.dependency.settle(|clause| {
        let is_decided = clause.condition == Condition::AfterCorresponding(parent) && clause.awaited().is_some();
        if is_decided && !has_succeeded {
            clause.progress = Progress::Failed;
        }
        is_decided && has_succeeded
    });
    if leave_rest(scheduler, &rest, &tasks) {
        if let Some(joined) = joined_with_twin(&scheduler.state, &part, &tasks) {
            return Some(scheduler.put(joined).id);
        }
        part.id = scheduler.take_job_id();
    }
    let part_id = part.id;
    put_dependent(scheduler, part);
    Some(part_id)
}

/// A record that differs from `part` only in its tasks, with those of `part` added.
fn joined_with_twin(state: &State, part: &Job, tasks: &IndexSet) -> Option<Job> {
    state.jobs.members(part.family(), None, None).find_map(|other| {
        let own = other.waiting_tasks()?;
        let in_its_place = Job { eligible: other.eligible, ..with_tasks(part, other.id, Tasks::Many(own.clone())) };
        (**other == in_its_place).then(|| with_tasks(other, other.id, Tasks::Many(own.union(tasks))))
    })
}
