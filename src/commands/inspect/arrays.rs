//! The waiting part of an array is one record, which listings join, narrow or spread out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::model::edits::JobFilter;
use crate::model::{IndexSet, JobId, JobRef, Name, Parent, Progress, Tasks, Timestamp};
use crate::protocol::client::Client;
use crate::protocol::requests::ListJobs;
use crate::protocol::views::{JobView, PlannedStart};

/// Tasks that were changed by themselves have records of their own. Those that still wait under the same name and in
/// the same partitions are shown with the rest, under all their reasons, as Slurm shows them.
pub fn rejoin(views: &mut Vec<JobView>) {
    let is_rest = |view: &JobView| view.job.is_pending() && view.job.waiting_tasks().is_some();
    let mut rests = HashMap::new();
    for (position, view) in views.iter().enumerate().filter(|(_, view)| is_rest(view)) {
        rests.entry(view.job.family()).or_insert(position);
    }
    let mut strays: HashMap<usize, Vec<usize>> = HashMap::new();
    let mut is_kept = vec![true; views.len()];
    for (position, JobView { job, .. }) in views.iter().enumerate().filter(|(_, view)| view.job.array.is_some()) {
        let Some(&rest) = rests.get(&job.family()).filter(|rest| **rest != position && job.is_pending()) else {
            continue;
        };
        if (&job.spec.name, job.partitions()) == (&views[rest].job.spec.name, views[rest].job.partitions()) {
            strays.entry(rest).or_default().push(position);
            is_kept[position] = false;
        }
    }
    for (rest, strays) in strays {
        views[rest] = joined(&views[rest], strays.into_iter().map(|position| &views[position]));
    }
    let mut is_kept = is_kept.into_iter();
    views.retain(|_| is_kept.next().unwrap_or(true));
}

fn joined<'a>(rest: &'a JobView, strays: impl Iterator<Item = &'a JobView>) -> JobView {
    let (mut ranges, mut reasons) = (Vec::new(), Vec::new());
    for view in std::iter::once(rest).chain(strays) {
        ranges.extend(view.job.task().map(|task| (task, task)));
        ranges.extend(view.job.waiting_tasks().into_iter().flat_map(IndexSet::ranges));
        if !reasons.contains(&view.reason.as_str()) {
            reasons.push(view.reason.as_str());
        }
    }
    let mut whole = JobView { reason: reasons.join(",").into(), ..rest.clone() };
    if let Some(array) = &mut Arc::make_mut(&mut whole.job).array {
        (array.tasks, array.throttle) = (Tasks::Many(ranges.into()), None);
    }
    whole
}

/// Keeps only the tasks that are named, unless the whole array is.
pub fn narrow(view: &mut JobView, named: &[JobRef]) {
    let Some(waiting) = view.job.waiting_tasks() else { return };
    let touching = named.iter().filter(|reference| reference.touches(&view.job));
    let Some(sets) = touching.map(|reference| reference.tasks.as_ref()).collect::<Option<Vec<_>>>() else { return };
    let wanted = IndexSet::from(sets.into_iter().flat_map(IndexSet::ranges).copied().collect::<Vec<_>>());
    let kept = waiting.intersection(&wanted);
    if let Some((planned, first)) = view.planned.as_mut().filter(|it| !it.tasks.is_empty()).zip(kept.first()) {
        let own = start_of(first, &planned.tasks);
        (planned.at, planned.nodes) = (own.at, own.nodes);
    }
    match (kept.first(), kept.len()) {
        (None, _) => {}
        (Some(only), 1) => set_tasks(view, Tasks::One(only)),
        _ => set_tasks(view, Tasks::Many(kept)),
    }
}

/// Has a dependency on a whole array shown as `7_*`. A job's record does not say which of its parents are arrays, so
/// those that are not among the views are asked for. One that cannot be found is shown by its id alone.
pub fn star_parents(client: &mut Client, views: &mut [JobView]) {
    let clauses = || views.iter().flat_map(|view| &view.job.dependency.clauses);
    let parents = clauses().filter_map(|clause| clause.condition.parent());
    let mut unseen: HashSet<JobId> = parents.filter(|parent| parent.task.is_none()).map(|parent| parent.job).collect();
    if unseen.is_empty() {
        return;
    }
    let mut arrays: HashSet<JobId> = HashSet::new();
    for view in views.iter() {
        unseen.remove(&view.job.array_id());
        arrays.extend(array_of(view));
    }
    if !unseen.is_empty() {
        let filter = JobFilter { jobs: unseen.into_iter().map(JobRef::from).collect(), ..JobFilter::default() };
        let with_ended = clauses().any(|clause| matches!(clause.progress, Progress::Failed | Progress::Due(_)));
        let request = ListJobs { filter, with_ended, with_hidden: true };
        let _ = client.stream(request, |part: Vec<JobView>| arrays.extend(part.iter().filter_map(array_of)));
    }
    let is_array = |parent: Parent| parent.task.is_none() && arrays.contains(&parent.job);
    for view in views.iter_mut().filter(|view| view.job.dependency.parents().any(is_array)) {
        for clause in &mut Arc::make_mut(&mut view.job).dependency.clauses {
            if let Some(parent) = clause.condition.parent_mut()
                && is_array(*parent)
            {
                parent.task = Some(Parent::EVERY_TASK);
            }
        }
    }
}

fn array_of(view: &JobView) -> Option<JobId> {
    view.job.array.as_ref().map(|array| array.id)
}

/// A record for each waiting task.
pub fn spread(mut view: JobView, onto: &mut Vec<JobView>) {
    let Some(tasks) = view.job.waiting_tasks().cloned() else { return onto.push(view) };
    let starts = view.planned.as_mut().map(|planned| std::mem::take(&mut planned.tasks)).unwrap_or_default();
    for task in tasks.iter() {
        if !starts.is_empty() {
            view.planned = Some(Box::new(start_of(task, &starts)));
        }
        set_tasks(&mut view, Tasks::One(task));
        onto.push(view.clone());
    }
}

fn start_of(task: u32, starts: &[(u32, Timestamp, Vec<Name>)]) -> PlannedStart {
    let Ok(position) = starts.binary_search_by_key(&task, |(task, ..)| *task) else { return PlannedStart::default() };
    let (_, at, nodes) = &starts[position];
    PlannedStart { at: Some(*at), nodes: nodes.clone(), tasks: Vec::new() }
}

fn set_tasks(view: &mut JobView, tasks: Tasks) {
    if let Some(array) = &mut Arc::make_mut(&mut view.job).array {
        array.tasks = tasks;
    }
}
