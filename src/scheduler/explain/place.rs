//! A job's place in the queue, and what decides it.

use std::cmp::Reverse;

use super::nodes::label;
use crate::model::accounts::{Factors, Priority};
use crate::model::explanation::Place;
use crate::model::text::duration;
use crate::model::{Caller, Job, Timestamp};
use crate::scheduler::state::State;

pub fn in_queue(state: &State, caller: &Caller, job: &Job, partition: usize) -> Place {
    let partition = &state.config.partitions[partition];
    let priority = |job: &Job| state.accounting.priority(job, partition);
    let rank = |job: &Job| (Reverse(priority(job).value()), job.family(), job.task(), job.id);
    let own = rank(job);
    let (mut position, mut of, mut next) = (1, 0, None);
    let queued = state.jobs().filter(|other| other.is_pending() && other.eligible.is_some());
    for other in queued.filter(|other| other.spec.partitions.contains(&partition.name)) {
        of += other.count();
        let theirs = rank(other);
        if theirs < own {
            position += other.count();
            if next.is_none_or(|(nearest, _)| nearest < theirs) {
                next = Some((theirs, other));
            }
        }
    }
    let decided_by = next.map(|(_, other)| {
        let who = if state.may_see(caller, other) { format!("job {}", label(other)) } else { "another job".into() };
        format!("{who} is just ahead {}", difference(priority(other), priority(job)))
    });
    Place { partition: partition.name.clone(), position, of, priority: own.0.0, decided_by }
}

/// What else decides the job's turn under `backfill_order=responsive`.
pub fn by_size(state: &State, job: &Job, partition: usize, now: Timestamp) -> Option<String> {
    if !state.config.scheduling.is_responsive() || job.pinned_priority.is_some() || job.spec.reservation.is_some() {
        return None;
    }
    let is_head = state.plan.heads.get(partition).copied().flatten().is_some_and(|head| head.job == job.id);
    if let Some(booked) = state.plan.booking(job.id).and_then(|booking| booking.start()).filter(|_| is_head) {
        let promised = state.plan.promises.get(&job.id).copied().unwrap_or(Timestamp::NEVER);
        let wait = duration::short((promised.clamp(booked, booked + state.slack()) - now).max(0));
        return Some(format!("Far shorter jobs may go first, but only if it can still start within {wait}."));
    }
    let guess = duration::short(state.habits.lengths(state.outline(job), 0)?.quantile(0.5));
    Some(format!(
        "Short jobs go first, and those of users who have little waiting and have run little lately. It is likely to run for {guess}."
    ))
}

fn difference(ahead: Priority, own: Priority) -> String {
    let parts = |factors: Factors| {
        let Factors { age, association, fair_share, job_size, partition, qos, tres, idle_user, nice, site } = factors;
        [
            ("age", age),
            ("its association's priority", association),
            ("fair share", fair_share),
            ("job size", job_size),
            ("partition", partition),
            ("QOS", qos),
            ("the resources it asks for", tres),
            ("its owner having nothing running", idle_user),
            ("its SiteFactor", f64::from(site)),
            ("nice", -f64::from(nice)),
        ]
    };
    match (ahead, own) {
        (Priority::Pinned(_), _) | (_, Priority::Pinned(_)) => "by a priority that an administrator set".into(),
        (Priority::Computed(theirs), Priority::Computed(ours)) if ahead.value() > own.value() => {
            let leads =
                parts(theirs).into_iter().zip(parts(ours)).map(|((name, theirs), (_, ours))| (name, theirs - ours));
            let (name, lead) = leads.max_by(|left, right| left.1.total_cmp(&right.1)).unwrap_or_default();
            format!("by {} points, mostly for {name} (+{lead:.0})", ahead.value() - own.value())
        }
        _ => "for having been submitted earlier".into(),
    }
}
