//! A job's place in the queue, and what decides it.

use std::cmp::Reverse;

use super::nodes::label;
use crate::model::accounts::{Factors, Priority};
use crate::model::explanation::Place;
use crate::model::{Caller, Job};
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
