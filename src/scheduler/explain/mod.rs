//! `rota why`. Every answer comes from the checks that the pass makes, from a rehearsal of the pass, or
//! from playing the scheduler forward.

mod draws;
mod forecast;
mod headline;
mod likely;
mod nodes;
mod place;
mod play;
mod rehearsal;
mod suggestions;

use std::sync::Arc;

pub use self::forecast::{ExpectedRun, Forecast, TaskId};
pub use self::rehearsal::Rehearsal;
use crate::model::edits::JobEdit;
use crate::model::explanation::{Explanation, NodeGroup, Prospect};
use crate::model::{Caller, Job, Timestamp};
use crate::scheduler::jobs::Wait;
use crate::scheduler::planner::Demand;
use crate::scheduler::records::Counters;
use crate::scheduler::state::State;

impl State {
    /// For a pending job. The times are those of `id`, which is the job or one of its tasks.
    pub fn explain(
        &self,
        caller: &Caller,
        job: &Arc<Job>,
        id: TaskId,
        counters: Counters,
        now: Timestamp,
    ) -> Explanation {
        let wait = self.wait(job, now);
        let might_start = job.hold.is_none() && !job.dependency.is_hopeless();
        let by_limits = might_start.then(|| self.forecast_of(id, counters, now)).flatten();
        // Without past runs to guess from, or ends that are under way, every play would be the first again.
        let differs = self.habits.has_runs() || self.active_jobs().any(|job| job.verdict().is_some());
        let likely_start = match &by_limits {
            _ if might_start && differs => self.likely_start(id, counters, now),
            run => run.as_ref().map(|run| run.start),
        };
        let mut explanation = Explanation {
            reason: wait.reason(),
            headline: self.headline(caller, job, now),
            notes: self.advice(caller, job, &wait),
            prospect: by_limits.map(|run| run.prospect(self)),
            likely_start,
            ..Explanation::default()
        };
        if job.eligible.is_none() || matches!(wait, Wait::Throttle) {
            return explanation;
        }
        // Only the owner's own groups are known, and only when it is they who ask.
        let groups = if caller.user.uid == job.owner.uid { caller.groups.clone() } else { Vec::new() };
        let owner = Caller { user: (*job.owner).clone(), groups };
        // Behind jobs that have no end, it has no start, but it has nodes that it waits for.
        let booked = || Rehearsal::new(self, counters, now).change(&owner, job, &[]);
        let prospect = explanation.prospect.clone().or_else(|| booked().map(|it| Prospect { start: None, ..it }));
        let planned_in = prospect.as_ref().map(|prospect| &prospect.partition);
        let Some(partition) =
            planned_in.into_iter().chain(job.partitions()).find_map(|name| self.partition_index(name))
        else {
            return explanation;
        };
        let demand = Demand::new(self, job, partition);
        if self.bar(job, &demand, now).is_none() {
            explanation.nodes = nodes::groups(self, caller, job, &demand, now);
            let is_crowded_out = |each: &NodeGroup| {
                !matches!(each.cause.as_str(), "reserved" | "excluded" | "feature" | "down" | "drained" | "gpu_fault")
            };
            let waits_for_jobs =
                explanation.nodes.iter().any(is_crowded_out) && !matches!(wait, Wait::NodesReserved { .. });
            let behind = prospect.as_ref().filter(|_| waits_for_jobs || explanation.nodes.is_empty());
            (explanation.blockers, explanation.more_blockers) = nodes::blockers(self, caller, job, behind, now);
            explanation.notes.extend(nodes::memory_note(self, job, &demand, &explanation.nodes));
            explanation.place = Some(place::in_queue(self, caller, job, partition));
            explanation.notes.extend(place::by_size(self, job, partition, now));
        }
        // A change is tried on an array's next task, which says nothing of a later one.
        if id == TaskId::of(job) {
            explanation.suggestions = suggestions::find(self, &owner, job, &demand, prospect.as_ref(), counters, now);
        }
        if !self.may_see_partitions(caller) {
            explanation.suggestions.retain(|each| !matches!(each.edit, JobEdit::Partitions(_)));
        }
        Explanation { prospect, ..explanation }
    }
}
