//! What an operator has imposed on a job stands until an operator lifts it. Neither the owner nor the job's fate does.

use std::mem::discriminant;

use crate::model::edits::JobEdit;
use crate::model::{Caller, Failure, FailureKind, Hold, Job, Outcome, Restriction, Timestamp};
use crate::scheduler::state::State;

fn is_held_by_operator(job: &Job) -> bool {
    job.hold == Some(Hold::Admin) || (job.hold.is_some() && job.imposed.contains(&Restriction::Hold))
}

/// The hold that a job is left with when its owner, or what befalls it, calls for `wanted`.
pub fn prevailing_hold(job: &Job, wanted: Option<Hold>) -> Option<Hold> {
    // The next attempt is not suspended, and has no dependency, so it is held instead.
    let was_suspended = job.run().and_then(|run| run.suspension).is_some_and(|each| each.preemptor.is_none());
    let was_made_to_wait =
        job.ending().is_some() && !job.dependency.is_met() && job.imposed.contains(&Restriction::Dependency);
    if is_held_by_operator(job) {
        job.hold
    } else if was_suspended || was_made_to_wait {
        Some(Hold::Admin)
    } else {
        wanted
    }
}

impl State {
    /// Gives a running or ended job the hold with which it comes back when the caller requeues it.
    pub fn settle_requeue(&self, caller: &Caller, job: &mut Job, wanted: Option<Hold>) -> Result<(), Failure> {
        if self.oversees(caller, job) {
            if !is_held_by_operator(job) {
                job.hold = wanted.or(job.hold.filter(|_| job.ending().is_none()));
                if wanted.is_some() && self.imposes_on(caller, job) {
                    job.imposed.push(Restriction::Hold);
                }
            }
            return Ok(());
        }
        if matches!(job.verdict(), Some((_, Outcome::Cancelled { by })) if *by != job.owner.uid) {
            return Err(FailureKind::Denied.because("an administrator cancelled the job, and only one can requeue it"));
        }
        job.hold = prevailing_hold(job, wanted.or(job.hold.filter(|_| job.ending().is_none())));
        // A task that had ended has missed what was imposed on the rest of its array since.
        if let Some(rest) = self.job(job.array_id()).filter(|_| job.ending().is_some()) {
            if rest.waiting_tasks().is_some() && is_held_by_operator(rest) {
                job.hold = Some(Hold::Admin);
            }
            let throttle = rest.imposed.iter().find(|each| matches!(each, Restriction::Throttle(_)));
            if let (Some(&throttle), Some(array), Some(rest)) = (throttle, &mut job.array, &rest.array) {
                array.throttle = rest.throttle;
                impose(job, throttle, true);
            }
        }
        Ok(())
    }

    /// `releasable` is an operator's leave for the owner to release the job.
    pub fn hold(&self, caller: &Caller, job: &mut Job, releasable: bool) {
        if self.is_operator(caller) && !releasable {
            job.hold = Some(Hold::Admin);
        } else if !is_held_by_operator(job) || (releasable && self.oversees(caller, job)) {
            job.hold = Some(Hold::User);
            impose(job, Restriction::Hold, false);
        }
    }

    pub fn release(&self, caller: &Caller, job: &mut Job) -> Result<(), Failure> {
        if self.oversees(caller, job) {
            job.pinned_priority = None;
        } else if is_held_by_operator(job) {
            return Err(FailureKind::Denied.because("an administrator holds the job, and only one can release it"));
        }
        job.hold = None;
        Ok(())
    }

    /// Notes what an operator's edits impose, and refuses another's that go against it.
    pub fn settle_update(
        &self,
        caller: &Caller,
        edits: &[JobEdit],
        (before, after): (&Job, &mut Job),
        now: Timestamp,
    ) -> Result<(), Failure> {
        if self.is_operator(caller) {
            for edit in edits {
                if let Some((restriction, restricts)) = set_by(edit, after, now) {
                    impose(after, restriction, restricts && self.imposes_on(caller, before));
                }
            }
            return Ok(());
        }
        match before.imposed.iter().find(|&&each| is_broken(each, before, after)) {
            Some(broken) => {
                let key = broken.key();
                Err(FailureKind::Denied
                    .because(format!("an administrator has set {key} of the job, and only one can undo that")))
            }
            None => Ok(()),
        }
    }

    fn imposes_on(&self, caller: &Caller, job: &Job) -> bool {
        self.is_operator(caller) && caller.user.uid != job.owner.uid
    }
}

/// Takes the place of any other of its kind.
fn impose(job: &mut Job, restriction: Restriction, is_in_force: bool) {
    job.imposed.retain(|each| discriminant(each) != discriminant(&restriction));
    job.imposed.extend(is_in_force.then_some(restriction));
}

/// The restriction that an edit is about, and whether its value restricts the job at all.
fn set_by(edit: &JobEdit, edited: &Job, now: Timestamp) -> Option<(Restriction, bool)> {
    Some(match edit {
        JobEdit::TimeLimit(_) | JobEdit::TimeLimitBy(_) | JobEdit::EndTime(_) => {
            let limit = edited.spec.time_limit?;
            (Restriction::TimeLimit(limit), limit.seconds().is_some())
        }
        JobEdit::Nice(nice) => (Restriction::Nice(*nice), *nice > 0),
        JobEdit::Priority(1..) => (Restriction::Nice(0), false),
        JobEdit::Begin(begin) => (Restriction::Begin(*begin), *begin > now),
        JobEdit::Throttle(most) => {
            (Restriction::Throttle(most.unwrap_or(0)), *most > Some(0) && edited.array.is_some())
        }
        JobEdit::Requeue(may) => (Restriction::NoRequeue, !may),
        JobEdit::Partitions(names) => (Restriction::Partition, !names.is_empty()),
        JobEdit::Account(name) => (Restriction::Account, !name.is_empty()),
        JobEdit::Qos(name) => (Restriction::Qos, !name.is_empty()),
        JobEdit::Dependency(dependency) => (Restriction::Dependency, !dependency.is_met()),
        JobEdit::ExcludedNodes(names) => (Restriction::ExcludedNodes, !names.is_empty()),
        _ => return None,
    })
}

fn is_broken(restriction: Restriction, before: &Job, after: &Job) -> bool {
    let (old, new) = (&before.spec, &after.spec);
    match restriction {
        Restriction::Hold => false,
        Restriction::TimeLimit(most) => new.time_limit > Some(most),
        Restriction::Nice(least) => new.nice < least,
        Restriction::Begin(soonest) => after.begin != before.begin && after.begin < Some(soonest),
        Restriction::Throttle(most) => after.array.as_ref().is_some_and(|it| it.throttle.is_none_or(|own| own > most)),
        Restriction::NoRequeue => after.terms.requeue,
        Restriction::Partition => new.partitions.iter().any(|name| !old.partitions.contains(name)),
        Restriction::Account => after.terms.account != before.terms.account,
        Restriction::Qos => after.terms.qos != before.terms.qos,
        Restriction::Dependency => !before.dependency.is_met() && after.dependency != before.dependency,
        Restriction::ExcludedNodes => {
            let still: foldhash::HashSet<_> = new.needs.excluded_nodes.iter().collect();
            old.needs.excluded_nodes.iter().any(|name| !still.contains(name))
        }
    }
}
