//! What the administrator has imposed on jobs, and the promise that nobody else lifts it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::witness::{Task, tasks};
use super::workload::{Command, NICE, Request};
use crate::model::edits::{JobAction, JobEdit};
use crate::model::{Hold, JobId, Restriction};
use crate::scheduler::State;

#[derive(Clone, Copy, Default)]
struct Imposed {
    is_held: bool,
    pinned_priority: Option<u32>,
    /// It is suspended in this attempt.
    suspended_in: Option<u32>,
    least_nice: Option<i32>,
}

#[derive(Default)]
pub struct Impositions {
    last_seen: BTreeMap<Task, Imposed>,
    /// Jobs and arrays for which the administrator has asked something that may lift an imposition, at any later time.
    pardoned: BTreeSet<JobId>,
}

impl Impositions {
    pub fn see_command(&mut self, command: &Command) {
        let Request::Act(filter, action) = &command.request else { return };
        let may_lift = match action {
            JobAction::Update(edits) => {
                edits.iter().any(|edit| matches!(edit, JobEdit::Priority(1..) | JobEdit::Nice(0)))
            }
            _ => matches!(action, JobAction::Release | JobAction::Resume | JobAction::Requeue(None)),
        };
        if command.uid == 0 && may_lift {
            self.pardoned.extend(filter.jobs.iter().map(|job| job.id));
        }
    }

    /// A task is remembered after it has ended, since it may be requeued.
    pub fn check(&mut self, state: &State) -> Result<()> {
        for job in state.jobs() {
            let is_suspended = job.run().and_then(|run| run.suspension).is_some_and(|each| each.preemptor.is_none());
            let now = Imposed {
                is_held: job.hold == Some(Hold::Admin) || job.imposed.contains(&Restriction::Hold),
                pinned_priority: job.pinned_priority,
                suspended_in: is_suspended.then_some(job.restarts),
                least_nice: job.imposed.contains(&Restriction::Nice(NICE)).then_some(NICE),
            };
            if self.pardoned.contains(&job.id) {
                // The id of an array's record may pass to another of its tasks.
                self.pardoned.insert(job.family());
            }
            for task in tasks(job) {
                let before = self.last_seen.insert(task, now).unwrap_or_default();
                let stands = (now.is_held || !before.is_held)
                    && (now.pinned_priority.is_some() || before.pinned_priority.is_none())
                    && before.suspended_in.is_none_or(|attempt| now.is_held || now.suspended_in == Some(attempt))
                    && before.least_nice.is_none_or(|least| job.spec.nice >= least);
                ensure!(
                    stands || self.pardoned.contains(&job.family()),
                    "{task:?} has got out of what was imposed on it"
                );
            }
        }
        Ok(())
    }
}
