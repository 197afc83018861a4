//! What an operator has imposed on a job stands until an operator lifts it. Neither the owner nor the job's fate does.

use std::cmp::Ordering;

use crate::model::{Caller, Failure, FailureKind, Hold, Job, Restriction};
use crate::scheduler::state::State;

/// The hold that a job is left with when its owner, or what befalls it, calls for `wanted`.
pub fn prevailing_hold(job: &Job, wanted: Option<Hold>) -> Option<Hold> {
    // The next attempt is not suspended, so it is held instead.
    let was_suspended = job.run().and_then(|run| run.suspension).is_some_and(|each| each.preemptor.is_none());
    if job.hold == Some(Hold::Admin) || was_suspended { Some(Hold::Admin) } else { wanted }
}

impl State {
    /// The hold with which a job comes back when the caller requeues it.
    pub fn hold_on_requeue(&self, caller: &Caller, job: &Job, wanted: Option<Hold>) -> Option<Hold> {
        if self.oversees(caller, job) && job.hold != Some(Hold::Admin) { wanted } else { prevailing_hold(job, wanted) }
    }

    /// `releasable` is an operator's leave for the owner to release the job.
    pub fn hold(&self, caller: &Caller, job: &mut Job, releasable: bool) {
        if self.is_operator(caller) && !releasable {
            job.hold = Some(Hold::Admin);
        } else if job.hold != Some(Hold::Admin) || (releasable && self.oversees(caller, job)) {
            job.hold = Some(Hold::User);
        }
    }

    pub fn release(&self, caller: &Caller, job: &mut Job) -> Result<(), Failure> {
        if self.oversees(caller, job) {
            job.pinned_priority = None;
        } else if job.hold == Some(Hold::Admin) {
            return Err(FailureKind::Denied.because("an administrator holds the job, and only one can release it"));
        }
        job.hold = None;
        Ok(())
    }

    /// Notes what an operator's update has tightened or loosened, and refuses another's that loosens it.
    pub fn guard_restrictions(&self, caller: &Caller, before: &Job, after: &mut Job) -> Result<(), Failure> {
        let is_operator = self.is_operator(caller);
        for restriction in Restriction::ALL {
            let is_imposed = before.imposed.contains(&restriction);
            match leeway(restriction, before, after) {
                Ordering::Less if is_operator && !is_imposed && caller.user.uid != before.owner.uid => {
                    after.imposed.push(restriction);
                }
                Ordering::Greater if is_operator => after.imposed.retain(|each| *each != restriction),
                Ordering::Greater if is_imposed => {
                    let key = restriction.key();
                    return Err(FailureKind::Denied
                        .because(format!("an administrator has set {key} of the job, and only one can loosen it")));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether an update gives the job less leeway than before, or more.
fn leeway(restriction: Restriction, before: &Job, after: &Job) -> Ordering {
    let at_once = |job: &Job| job.array.as_ref().and_then(|array| array.throttle).unwrap_or(u32::MAX);
    match restriction {
        // A default follows the partition, and is nobody's decision about this job.
        Restriction::TimeLimit if after.spec.time_limit == before.spec.time_limit => Ordering::Equal,
        Restriction::TimeLimit => after.terms.time_limit.cmp(&before.terms.time_limit),
        Restriction::Nice => before.spec.nice.cmp(&after.spec.nice),
        Restriction::Begin => before.begin.cmp(&after.begin),
        Restriction::Throttle => at_once(after).cmp(&at_once(before)),
        Restriction::Requeue => after.terms.requeue.cmp(&before.terms.requeue),
    }
}
