//! A scheduler and its nodes. Each job runs for a length of time that only the nodes know.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::config::Config;
use crate::model::accounts::Directory;
use crate::model::edits::NewJob;
use crate::model::link::{Directions, NodeEnd, Order, Registration, Report};
use crate::model::*;
use crate::scheduler::{Effect, Record, Saved, Scheduler, State, Submission, TaskId};

pub struct VirtualCluster {
    scheduler: Scheduler,
    now: Timestamp,
    /// Every group that a partition asks for: the jobs of a trace have been let in once already.
    groups: Vec<Name>,
    submissions: u64,
    lengths: HashMap<JobId, Seconds>,
    flights: HashMap<Attempt, Flight>,
    ends: BTreeSet<(Timestamp, Attempt)>,
    /// Jobs that have left the queue for good, and that nobody has taken yet.
    finished: Vec<Arc<Job>>,
}

/// An attempt that the nodes hold.
struct Flight {
    job: Arc<Job>,
    /// Running time to go, as of `since`.
    left: Seconds,
    /// `None` while it is suspended.
    since: Option<Timestamp>,
    end: Option<Timestamp>,
}

impl VirtualCluster {
    pub fn new(mut config: Config, directory: Directory, now: Timestamp) -> Self {
        config.agent.config_overrides = true;
        for node in &mut config.nodes {
            node.detect_gpus = false;
        }
        let config = Arc::new(config);
        let records = directory.into_records().map(|record| Record::Accounts(Box::new(record))).collect();
        let mut scheduler = Scheduler::restore(config.clone(), Saved { records, ..Saved::default() }, now);
        for node in &config.nodes {
            scheduler.register(&node.name, Registration::default());
        }
        Self {
            scheduler,
            now,
            groups: config.partitions.iter().flat_map(|partition| partition.allow_groups.clone()).collect(),
            submissions: 0,
            lengths: HashMap::default(),
            flights: HashMap::default(),
            ends: BTreeSet::new(),
            finished: Vec::new(),
        }
    }

    pub fn state(&self) -> &State {
        self.scheduler.state()
    }

    #[cfg(feature = "internals")]
    pub fn scheduler(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }

    /// The job's start by time limits, and its likely one. `None` unless it waits, and has both.
    pub fn forecasts(&self, id: JobId) -> Option<(Timestamp, Timestamp)> {
        let (state, counters) = (self.state(), self.scheduler.counters());
        let id = TaskId::of(state.job(id).filter(|job| job.is_pending())?);
        Some((state.forecast_of(id, counters, self.now)?.start, state.likely_start(id, counters, self.now)?))
    }

    /// The next moment at which a job ends or the scheduler has something to do. `None` once nothing can change.
    pub fn next_event(&self) -> Option<Timestamp> {
        let deadline = self.scheduler.next_deadline().filter(|_| self.state().jobs().next().is_some());
        self.ends.first().map(|(at, _)| *at).into_iter().chain(deadline.map(|at| at.max(self.now + 1))).min()
    }

    /// Sets the clock, and ends the jobs that are due.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
        self.scheduler.set_time(now);
        while let Some(&(_, attempt)) = self.ends.first().filter(|(at, _)| *at <= now) {
            self.land(attempt, None);
        }
    }

    pub fn submit(&mut self, owner: &User, job: NewJob, length: Seconds) -> Result<JobId, Failure> {
        self.submissions += 1;
        let caller = Caller { user: owner.clone(), groups: self.groups.clone() };
        let id = self.scheduler.submit(&caller, Submission { token: self.submissions, job, payload: None }, &[])?;
        self.lengths.insert(id, length);
        Ok(id)
    }

    /// Runs passes and obeys them, until one leaves the nodes with nothing to report.
    pub fn settle(&mut self) {
        loop {
            self.scheduler.pass();
            let (changes, effects) = self.scheduler.take_output();
            let mut has_reported = false;
            for effect in effects {
                has_reported |= self.obey(effect);
            }
            for job in changes.ended.into_iter().filter(|job| self.scheduler.state().job(job.id).is_none()) {
                self.lengths.remove(&job.id);
                self.finished.push(job);
            }
            if !has_reported {
                return;
            }
        }
    }

    pub fn take_finished(&mut self) -> Vec<Arc<Job>> {
        std::mem::take(&mut self.finished)
    }

    /// Whether the scheduler has been told something in return.
    fn obey(&mut self, effect: Effect) -> bool {
        match effect {
            Effect::Prolog(job) => {
                self.scheduler.prolog_done(job.attempt(), Ok(()));
                true
            }
            Effect::Order(_, Order::Launch(job, directions)) if !self.flights.contains_key(&job.attempt()) => {
                let (attempt, left) = (job.attempt(), self.lengths.get(&job.id).copied().unwrap_or(1));
                self.flights.insert(attempt, Flight { job, left, since: None, end: None });
                self.direct(attempt, directions)
            }
            Effect::Order(_, Order::Direct(attempt, directions)) => self.direct(attempt, directions),
            _ => false,
        }
    }

    fn direct(&mut self, attempt: Attempt, directions: Directions) -> bool {
        let Some(flight) = self.flights.get_mut(&attempt) else { return false };
        if directions.stop.is_some() {
            self.land(attempt, directions.stop);
            return true;
        }
        if let Some(end) = flight.end {
            self.ends.remove(&(end, attempt));
        }
        flight.left -= flight.since.map_or(0, |since| self.now - since);
        flight.since = (!directions.suspended).then_some(self.now);
        let allowed = directions
            .time_left
            .zip(directions.overtime)
            .map_or(Seconds::MAX, |(left, over)| left.saturating_add(over));
        flight.end = flight.since.map(|since| since + flight.left.min(allowed).max(1));
        self.ends.extend(flight.end.map(|end| (end, attempt)));
        false
    }

    /// Reports the attempt's end from each of its nodes. `stop` is `None` if it ends by itself or by its time limit.
    fn land(&mut self, attempt: Attempt, stop: Option<Outcome>) {
        let Some(flight) = self.flights.remove(&attempt) else { return };
        if let Some(end) = flight.end {
            self.ends.remove(&(end, attempt));
        }
        let is_done = flight.since.is_some_and(|since| self.now - since >= flight.left);
        let outcome = stop.unwrap_or(if is_done { Outcome::Exited } else { Outcome::TimedOut });
        let exit = Some(Exit { signal: if is_done { 0 } else { libc::SIGTERM as u8 }, code: 0 });
        let end = NodeEnd { exit, ..NodeEnd::plain(outcome) };
        for grant in flight.job.run().into_iter().flat_map(|run| &run.nodes) {
            self.scheduler.report(&grant.node, Report::Ended(attempt, Box::new(end.clone())));
        }
    }
}
