//! A job's way from pending to history: starting, suspending, stopping and ending.

use std::sync::Arc;

use super::Scheduler;
use super::ledger::{last_start, mail_moments};
use crate::model::edits::SignalTarget;
use crate::model::link::Order;
use crate::model::{
    Attempt, Ending, Hold, Job, JobId, JobKind, Memory, Outcome, Phase, Run, Stop, Suspension, TimeLimit, Timestamp,
};

impl Scheduler {
    /// Starts the job, or the first waiting task of an array.
    pub(super) fn start(&mut self, waiting: &Job, run: Run, limit: TimeLimit, memory: Option<Memory>) -> Arc<Job> {
        let mut job = match waiting.waiting_tasks() {
            Some(tasks) => self.carve(waiting, &tasks.first_n(1)),
            None => waiting.clone(),
        };
        self.statistics.started += 1;
        self.statistics.backfilled += u64::from(run.backfilled);
        let serial = self.count(|counters| counters.serial += 1).serial;
        (job.terms.time_limit, job.terms.memory) = (limit, memory);
        job.phase = Phase::Active(Box::new(Run { serial, ..run }));
        self.put(job)
    }

    pub(super) fn suspend(&mut self, job: &Job, preemptor: Option<JobId>) {
        let (since, serial) = (self.now, self.count(|counters| counters.serial += 1).serial);
        self.amend(job, |run| run.suspension = Some(Suspension { since, serial, preemptor }));
    }

    pub(super) fn resume(&mut self, job: &Job) {
        let now = self.now;
        self.amend(job, |run| run.suspended_for += run.suspension.take().map_or(0, |each| (now - each.since).max(0)));
    }

    pub(super) fn signal(&mut self, job: &Job, signal: i32, target: SignalTarget) {
        if let Some(run) = job.active() {
            self.order_all(run, Order::Signal(job.attempt(), signal, target));
        }
    }

    /// Ends a pending job at once, and an active one when its nodes are clear. The first reason given stands.
    pub(super) fn stop(&mut self, job: &Job, outcome: Outcome, requeue: bool) {
        let mut job = job.clone();
        match job.active_mut() {
            Some(run) => drop(run.stop.get_or_insert(Stop { at: self.now.max(run.started), outcome, requeue })),
            None => job.phase = Phase::Ended(Box::new(Ending { at: self.now, outcome, run: None })),
        }
        self.put_or_finish(job);
    }

    /// Stores an active job's new record, or ends the attempt if no node has anything left of it.
    pub(super) fn put_or_finish(&mut self, mut job: Job) {
        let attempt = job.attempt();
        let Some(run) = job.active_mut().filter(|run| run.nodes.iter().all(|grant| grant.finished)) else {
            self.put(job);
            return;
        };
        let stop = run.stop.get_or_insert(Stop { at: self.now, outcome: Outcome::Exited, requeue: false }).clone();
        for mut step in std::mem::take(&mut run.steps) {
            step.cut_short.get_or_insert(stop.outcome.clone());
            step.ended = Some(stop.at.max(step.started));
            self.changes.steps.push((attempt, step));
        }
        let run = Some(std::mem::take(run));
        let phase = Phase::Ended(Box::new(Ending { at: stop.at, outcome: stop.outcome, run }));
        let ended = self.put(Job { phase, ..job });
        if stop.requeue {
            self.queue_again(&ended, ended.hold);
        }
    }

    /// Queues the next attempt of a job that has ended.
    pub(super) fn queue_again(&mut self, ended: &Job, hold: Option<Hold>) {
        let (restarts, submitted) = (ended.restarts + 1, self.now);
        let is_orphan = ended.spec.reservation.as_ref().is_some_and(|name| self.state.reservation(name).is_none());
        let hold = hold.or(is_orphan.then_some(Hold::ReservationDeleted));
        let mut job =
            Job { restarts, submitted, hold, eligible: None, begin: None, phase: Phase::Pending, ..ended.clone() };
        self.state.fill_terms(&mut job);
        self.put(job);
    }

    /// `PrologSlurmctld` has run. A job that it fails twice is held.
    pub fn prolog_done(&mut self, attempt: Attempt, result: Result<(), String>) {
        let is_waiting = |job: &Arc<Job>| job.active().is_some_and(|run| run.configuring && run.stop.is_none());
        let Some(job) = self.active_attempt(attempt).filter(is_waiting) else { return };
        match result {
            Ok(()) => drop(self.amend(&job, |run| run.configuring = false)),
            Err(cause) => {
                self.log(format!("job {}: {cause}", job.id));
                let hold = job.hold.or((job.restarts > 0).then_some(Hold::LaunchFailed));
                self.stop(&Job { hold, ..Job::clone(&job) }, Outcome::LaunchFailed(cause), job.terms.requeue);
            }
        }
    }

    /// The `srun` or `salloc` that attended the job is gone.
    pub fn abandon(&mut self, id: JobId) {
        if let Some(job) = self.state.job(id).filter(|job| job.spec.kind == JobKind::Attended).cloned() {
            self.stop(&job, Outcome::Cancelled { by: job.owner.uid }, false);
        }
    }

    pub(super) fn active_attempt(&self, attempt: Attempt) -> Option<Arc<Job>> {
        self.state.job(attempt.job).filter(|job| job.attempt() == attempt && job.active().is_some()).cloned()
    }

    /// The job's alarm, set for `due`, has rung.
    pub(super) fn revisit(&mut self, id: JobId, due: Timestamp) {
        let Some(job) = self.state.job(id).cloned() else { return };
        self.stale = true;
        let Some(run) = job.active() else {
            if last_start(&job).is_some_and(|last| last < self.now) {
                return self.stop(&job, Outcome::Deadline, false);
            }
            return self.put_dependent(Job::clone(&job));
        };
        let now = self.now;
        for (_, event) in mail_moments(&job).filter(|(moment, _)| (due..=now).contains(moment)) {
            self.mail(&job, event);
        }
        match run.preemption.filter(|preemption| preemption.ends <= now && run.stop.is_none()) {
            Some(preemption) => self.stop(&job, Outcome::Preempted { by: preemption.by }, preemption.requeue),
            None => self.index(Some(&job), &job),
        }
    }
}
