//! What would happen: the real pass, run on a copy of the state whose output is thrown away.

use std::sync::Arc;

use super::forecast::TaskId;
use super::play::{Play, revive};
use crate::model::edits::{JobEdit, NewJob};
use crate::model::explanation::Prospect;
use crate::model::{Caller, Failure, FailureKind, Job, JobId, Timestamp};
use crate::scheduler::door::Scheduler;
use crate::scheduler::events::{Submission, submit, update_job, update_plan};
use crate::scheduler::jobs::array_part;
use crate::scheduler::planner::Planner;
use crate::scheduler::records::Counters;
use crate::scheduler::state::State;

/// A scheduler of its own around a snapshot.
pub struct Rehearsal(Scheduler);

impl Rehearsal {
    /// With only the waiting jobs that have a booking or head a partition. The rest could not start, so they are in nobody's way.
    pub(super) fn new(state: &State, counters: Counters, now: Timestamp) -> Self {
        let plan = &state.plan;
        let claimants =
            plan.bookings.iter().map(|each| each.job).chain(plan.heads.iter().flatten().map(|each| each.job));
        let jobs = claimants.filter_map(|id| state.job(id));
        Self::with(state, counters, Planner::with_jobs(state, jobs), now)
    }

    fn with(state: &State, counters: Counters, planner: Planner, now: Timestamp) -> Self {
        let mut scheduler = Scheduler { counters, planner, ..Scheduler::around(state.clone(), now) };
        // The clock may have gone back since the snapshot.
        Arc::make_mut(&mut scheduler.state.plan).forget_openings();

        Self(scheduler)
    }

    /// The prospect of a job that is yet to be submitted, as if it had no hold. If no start can be foreseen, as it
    /// waits for jobs that are held or have no end, it is told where it would book.
    pub fn estimate(
        state: &State,
        counters: Counters,
        now: Timestamp,
        caller: &Caller,
        job: NewJob,
        past: &[Job],
    ) -> Result<Prospect, Failure> {
        let mut scheduler = revive(state, counters, now);
        let unheld = NewJob { hold: false, immediate: false, ..job.clone() };
        let id = submit(&mut scheduler, caller, Submission { token: 0, job: unheld, payload: None }, past)?;
        let followers = scheduler.state.members(id).filter(|job| job.is_follower());
        let parts: Vec<_> = scheduler.state.job(id).into_iter().chain(followers).map(|job| TaskId::of(job)).collect();
        let mut play = Play::new(scheduler, None);
        if let Some(&leader) = parts.first() {
            play.run_of(leader);
        }
        let prospects = parts.iter().filter_map(|&id| Some(play.seen(id)?.prospect(state)));
        let whole = prospects.reduce(|all, next| Prospect {
            cpus: all.cpus + next.cpus,
            nodes: [all.nodes, next.nodes].concat(),
            ..all
        });
        whole.map_or_else(|| Self::new(state, counters, now).submit(caller, job, past), Ok)
    }

    /// The start of a waiting job, if its owner made this change and it then came by `last`, near the front of the queue.
    pub(super) fn start_after_change(
        state: &State,
        counters: Counters,
        now: Timestamp,
        owner: &Caller,
        job: &Arc<Job>,
        edit: &JobEdit,
        last: Timestamp,
    ) -> Option<Timestamp> {
        let mut scheduler = revive(state, counters, now);
        update_job(&mut scheduler, owner, job, None, std::slice::from_ref(edit), &Default::default()).ok()?;
        Play::new(scheduler, None).early_start_of(TaskId::of(job), last)
    }

    /// Where a job that is yet to be submitted would book, if it had no hold and no dependency.
    fn submit(mut self, caller: &Caller, job: NewJob, past: &[Job]) -> Result<Prospect, Failure> {
        let begin = job.begin;
        let job = NewJob { hold: false, immediate: false, begin: None, ..job };
        let id = submit(&mut self.0, caller, Submission { token: 0, job, payload: None }, past)?;
        if let Some(job) = self.0.state.job(id) {
            self.0.put(Job { dependency: Default::default(), ..Job::clone(job) });
        }
        let mut prospect = self.prospect(id).ok_or_else(|| {
            let headline = self.0.state.job(id).map(|job| self.0.state.headline(caller, job, self.0.now));
            FailureKind::Busy.because(format!("no start can be planned: {}", headline.unwrap_or_default()))
        })?;
        let followers = self.0.state.members(id).filter(|job| job.is_follower());
        for follower in followers.filter_map(|job| self.outlook(job.id)) {
            prospect.cpus += follower.cpus;
            prospect.nodes.extend(follower.nodes);
        }
        Ok(Prospect { start: prospect.start.map(|start| start.max(begin.unwrap_or(start))), ..prospect })
    }

    /// The prospect of a waiting job if its owner made these changes.
    pub(super) fn change(mut self, owner: &Caller, job: &Arc<Job>, edits: &[JobEdit]) -> Option<Prospect> {
        update_job(&mut self.0, owner, job, None, edits, &Default::default()).ok()?;
        self.prospect(job.id)
    }

    /// Runs a pass in which the job books wherever it stands in the queue. For an array, of its next task.
    fn prospect(&mut self, id: JobId) -> Option<Prospect> {
        let job = self.0.state.job(id)?.clone();
        if let Some(tasks) = job.waiting_tasks() {
            self.0.put(array_part(&job, id, &tasks.first_n(1)));
        }
        let leader = job.component().map_or(id, |component| component.leader);
        if leader != id {
            self.0.put(Job::clone(self.0.state.job(leader)?));
        }
        self.0.planner.focus_on(leader);
        update_plan(&mut self.0);
        self.outlook(id)
    }

    fn outlook(&self, id: JobId) -> Option<Prospect> {
        let state = &self.0.state;
        if let Some(run) = state.job(id)?.run() {
            let nodes = run.nodes.iter().map(|grant| grant.node.clone()).collect();
            return Some(Prospect {
                start: Some(run.started),
                partition: run.partition.clone(),
                nodes,
                cpus: run.tres.cpus,
            });
        }
        state.plan.booking(id).map(|booking| Prospect {
            start: booking.start(),
            partition: state.config.partitions[booking.partition].name.clone(),
            nodes: state.topology.names(booking.nodes.iter().map(|&(node, _)| node)),
            cpus: booking.nodes.iter().map(|&(_, cpus)| cpus).sum(),
        })
    }
}
