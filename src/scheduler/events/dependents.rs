//! Telling jobs of the starts and ends that they wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::components::spread_component_ends;
use super::lifecycle::put_dependent;
use super::pairing::part_paired_tasks;
use crate::model::{Condition, Job, JobId, Progress};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::Catalog;
use crate::scheduler::rules::advance_clause;

/// Stores a job with a new dependency, and catches up with what its parents have done so far.
pub fn put_with_dependency(scheduler: &mut Scheduler, mut job: Job, past: &Catalog) {
    for clause in &mut job.dependency.clauses {
        clause.progress = Progress::Waiting;
    }
    let id = job.id;
    put_dependent(scheduler, job);
    tell_dependent(scheduler, id, past);
}

/// Passes on every start and end, and those that they cause in turn. A child hears of all its parents at once.
pub fn spread_dependency_events(scheduler: &mut Scheduler) {
    spread_component_ends(scheduler);
    while !scheduler.triggers.pending_events().records().is_empty() {
        let events = scheduler.triggers.take_events();
        let of = |parent| scheduler.triggers.dependents_of(parent);
        for child in events.ids().flat_map(of).collect::<BTreeSet<_>>() {
            tell_dependent(scheduler, child, &events);
        }
        for job in events.records() {
            tell_next_singleton(scheduler, job);
        }
        spread_component_ends(scheduler);
    }
}

/// Lets the first job with this one's owner and name go, if it waits for `singleton`.
pub fn tell_next_singleton(scheduler: &mut Scheduler, job: &Job) {
    let is_singleton =
        |job: &&Arc<Job>| job.dependency.clauses.iter().any(|each| each.condition == Condition::Singleton);
    if let Some(next) =
        scheduler.triggers.singletons().first(job).and_then(|next| scheduler.state.job(next)).filter(is_singleton)
    {
        put_dependent(scheduler, Job::clone(next));
    }
}

fn tell_dependent(scheduler: &mut Scheduler, child: JobId, events: &Catalog) {
    let mut untold = vec![child];
    while let Some(id) = untold.pop() {
        untold.extend(part_paired_tasks(scheduler, id, events));
        let Some(before) = scheduler.state.job(id).filter(|job| job.is_pending() && !job.dependency.is_met()) else {
            continue;
        };
        let mut dependency = before.dependency.clone();
        dependency.settle(|clause| {
            advance_clause(&scheduler.state, clause, before, events, scheduler.triggers.pending_events(), scheduler.now)
        });
        if dependency != before.dependency {
            put_dependent(scheduler, Job { dependency, ..Job::clone(before) });
        }
    }
}

/// The latest attempt of each ended job with one of these ids, or in an array with one, stored yet or not.
pub fn recall(scheduler: &Scheduler, ids: impl IntoIterator<Item = JobId>, past: &[Job]) -> Catalog {
    let (ids, mut catalog) = (BTreeSet::from_iter(scheduler.wants_history(ids)), Catalog::default());
    if !ids.is_empty() {
        let attempts = past.iter().chain(scheduler.outbox.ended().iter().map(|job| &**job));
        let mut wanted = Vec::from_iter(attempts.filter(|job| ids.contains(&job.id) || ids.contains(&job.family())));
        wanted.sort_by_key(|job| job.restarts);
        let latest: BTreeMap<_, _> = wanted.into_iter().map(|job| (job.id, job)).collect();
        let ended = latest.into_values().filter(|job| scheduler.state.job(job.id).is_none());
        for job in ended {
            catalog.push(Arc::new(job.clone()));
        }
    }
    catalog
}
