//! The real scheduler played forward on a copy of the state, in which nothing is submitted and every job succeeds.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::draws::Draws;
use super::forecast::{ExpectedRun, Forecast, TaskId};
use crate::model::{Exit, GPU, Grant, Job, JobId, Power, Seconds, Timestamp};
use crate::scheduler::door::Scheduler;
use crate::scheduler::events::{complete_reboot, note_arrival, pass, prolog_done, put_or_finish, reboot_deadline};
use crate::scheduler::jobs::HORIZON;
use crate::scheduler::planner::Extent;
use crate::scheduler::records::Counters;
use crate::scheduler::state::State;

/// A play gives up after so many starts, and after so many passes.
const MOST_STARTS: usize = 100_000;
const MOST_PASSES: usize = 4 * MOST_STARTS;
/// With nothing left to end, it waits for this many moments such as begin times. A repeating reservation has no last.
const MOST_IDLE_PASSES: usize = 1000;

/// What it costs to take over one job, in `Planner::effort`.
const REVIVAL_EFFORT: u64 = 30;
/// About a tenth of a second.
const QUICK_EFFORT: u64 = 3_000_000;

/// A play is exact while it is cheap. Each time it has spent this much of `Planner::effort`, beyond what its starts
/// account for, the ends that share a pass may lie twice as far apart.
const EFFORT_PER_DOUBLING: u64 = 1_500_000;
/// How far apart they may lie at first, as a part of the time from now.
const FINEST_BLUR: f64 = 1.0 / 1024.0;
/// After so many doublings, only so many jobs book.
const FEW_BOOKINGS_FROM: u64 = 4;
const FEW_BOOKINGS: u32 = 5;

pub struct Play<'a> {
    scheduler: Scheduler,
    began: Timestamp,
    /// Without them, jobs run to their time limits and `duration_offset`, as in the plan.
    draws: Option<&'a mut Draws>,
    ends: BTreeSet<(Timestamp, JobId)>,
    end_of: HashMap<JobId, Timestamp>,
    /// The jobs and tasks that waited at the outset, have yet to start, and might.
    waiting: u64,
    /// Of those that ran at the outset, the next attempts are not forecast.
    ran_at_outset: HashSet<JobId>,
    forecast: Forecast,
}

impl State {
    /// Of every waiting job that can start, by time limits.
    pub fn forecast(&self, counters: Counters, now: Timestamp) -> Forecast {
        let mut play = Play::new(revive(self, counters, now), None);
        play.until(|_| false);
        play.forecast
    }

    /// The same for one job, which takes only until that starts.
    pub fn forecast_of(&self, id: TaskId, counters: Counters, now: Timestamp) -> Option<ExpectedRun> {
        Play::new(revive(self, counters, now), None).run_of(id).cloned()
    }
}

/// A scheduler around a snapshot that, unlike a rehearsal's, knows what each job waits for.
pub fn revive(state: &State, counters: Counters, now: Timestamp) -> Scheduler {
    let mut scheduler = Scheduler { counters, ..Scheduler::around(state.clone(), now) };
    // The clock may have gone back since the snapshot.
    Arc::make_mut(&mut scheduler.state.plan).forget_openings();
    for job in state.jobs() {
        scheduler.triggers.follow(state, None, job, now);
        scheduler.planner.run_changed(None, job, true);
    }
    // The plan counts on a node in service even while its agent is away.
    for (index, _) in state.nodes.iter().enumerate().filter(|(_, node)| node.is_in_service() && !node.is_ready()) {
        scheduler.state.nodes.connect(index, Vec::new(), Vec::new());
        scheduler.state.nodes.take_strays(index);
    }
    scheduler
}

impl<'a> Play<'a> {
    pub fn new(scheduler: Scheduler, draws: Option<&'a mut Draws>) -> Self {
        let state = scheduler.state.clone();
        let might_start = |job: &&Arc<Job>| job.is_pending() && job.hold.is_none() && !job.dependency.is_hopeless();
        let mut play = Self {
            began: scheduler.now,
            scheduler,
            draws,
            ends: BTreeSet::new(),
            end_of: HashMap::default(),
            waiting: state.jobs().filter(might_start).map(|job| job.count()).sum(),
            ran_at_outset: state.active_jobs().map(|job| job.id).collect(),
            forecast: Forecast::default(),
        };
        state.active_jobs().for_each(|job| play.plan_end(job.id));
        play
    }

    /// Plays until the job has started.
    pub fn run_of(&mut self, id: TaskId) -> Option<&ExpectedRun> {
        self.until(|play| play.forecast.get(id).is_some());
        self.forecast.get(id)
    }

    /// What it has seen of the job so far.
    pub fn seen(&self, id: TaskId) -> Option<&ExpectedRun> {
        self.forecast.get(id)
    }

    /// The job's start, if it comes by `last` and is quick to find.
    pub fn early_start_of(&mut self, id: TaskId, last: Timestamp) -> Option<Timestamp> {
        self.until(|play| {
            play.forecast.get(id).is_some() || play.scheduler.now >= last || play.effort() > QUICK_EFFORT
        });
        self.forecast.get(id).map(|run| run.start).filter(|&start| start <= last)
    }

    /// A rough measure of the time that it has taken: see `Planner::effort`.
    pub fn effort(&self) -> u64 {
        self.scheduler.planner.effort() + REVIVAL_EFFORT * self.scheduler.state.jobs.len() as u64
    }

    /// Plays until all that can start have, or a pass leaves it `is_answered`.
    fn until(&mut self, is_answered: impl Fn(&Self) -> bool) {
        let mut idle_passes = 0;
        for _ in 0..MOST_PASSES {
            self.wake_nodes();
            pass(&mut self.scheduler);
            self.take_changes();
            idle_passes = if self.ends.is_empty() { idle_passes + 1 } else { 0 };
            let gives_up = self.forecast.runs.len() >= MOST_STARTS || idle_passes > MOST_IDLE_PASSES;
            if self.waiting == 0 || is_answered(self) || gives_up || self.advance().is_none() {
                break;
            }
        }
    }

    /// A node that boots takes all the time that it is given, and then comes up.
    fn wake_nodes(&mut self) {
        let scheduler = &mut self.scheduler;
        for index in 0..scheduler.state.nodes.len() {
            let (state, now) = (&scheduler.state, scheduler.now);
            if matches!(state.nodes[index].status.power, Some(Power::Starting(until)) if until <= now) {
                scheduler.state.nodes.connect(index, Vec::new(), Vec::new());
                note_arrival(scheduler, index, true);
            } else if reboot_deadline(state, index).is_some_and(|until| until <= now) {
                scheduler.state.nodes.connect(index, Vec::new(), Vec::new());
                complete_reboot(scheduler, index);
            }
        }
    }

    /// Notes the starts, and does what the nodes would do about each job whose record has changed.
    fn take_changes(&mut self) {
        let (changes, _) = self.scheduler.outbox.take();
        for (id, job) in changes.jobs {
            if let Some(job) = job.filter(|job| !self.ran_at_outset.contains(&job.id)) {
                self.note_start(&job);
            }
            self.plan_end(id);
        }
    }

    fn note_start(&mut self, job: &Job) {
        let (state, now) = (&self.scheduler.state, self.scheduler.now);
        let Some(run) = job.active().filter(|_| self.forecast.get(TaskId::of(job)).is_none()) else { return };
        let on_node = |grant: &Grant| {
            let gpus = grant.gres.iter().filter(|gres| gres.name == GPU).map(|gres| gres.count).sum();
            let extent = Extent { cpus: grant.cpus.len(), memory_mb: grant.memory_mb, gpus };
            Some((state.topology.find(&grant.node)?, extent))
        };
        let start = run.boots_until.map_or(now, |up| up.max(now));
        let expected = ExpectedRun {
            start,
            end: job.terms.time_limit.seconds().map(|limit| start + limit),
            partition: state.partition_index(&run.partition).unwrap_or(0),
            nodes: run.nodes.iter().filter_map(on_node).collect(),
        };
        self.forecast.runs.insert(TaskId::of(job), expected);
        self.waiting = self.waiting.saturating_sub(1);
    }

    fn plan_end(&mut self, id: JobId) {
        if let Some(end) = self.end_of.remove(&id) {
            self.ends.remove(&(end, id));
        }
        let Some(job) = self.scheduler.state.job(id).filter(|job| job.active().is_some()).cloned() else { return };
        prolog_done(&mut self.scheduler, job.attempt(), Ok(()));
        let end = self.end(&job).unwrap_or(Timestamp::NEVER);
        self.end_of.insert(id, end);
        if end < HORIZON {
            self.ends.insert((end, id));
        }
    }

    /// `None` while it is suspended.
    fn end(&mut self, job: &Job) -> Option<Timestamp> {
        let (state, now, run) = (&self.scheduler.state, self.scheduler.now, job.active()?);
        if run.suspension.is_some() && run.stop.is_none() {
            return None;
        }
        let latest = state.jobs.expected_end(job.id)?;
        let likely = match &mut self.draws {
            None => None,
            Some(_) if run.stop.is_some() => Some(now),
            Some(draws) => {
                let elapsed = job.elapsed(now);
                draws.length(job, state.outline(job), elapsed).map(|length| now + (length - elapsed))
            }
        };
        Some(match likely {
            Some(likely) if latest.assumed => likely,
            Some(likely) => likely.min(latest.at),
            None => latest.at,
        })
    }

    /// Sets the clock to the next moment at which something happens, and ends the jobs that are due.
    fn advance(&mut self) -> Option<Timestamp> {
        let soonest = self.scheduler.now + 1;
        let deadline = if self.scheduler.planner.is_behind() { Some(soonest) } else { self.scheduler.next_deadline() };
        let first_end = self.ends.first().map(|&(at, _)| at);
        let first = deadline.into_iter().chain(first_end).min()?.max(soonest);
        let last = first + self.blur(first);
        let mut due = Vec::new();
        while self.ends.first().is_some_and(|&(at, _)| at <= last) {
            due.extend(self.ends.pop_first().and_then(|(at, id)| Some((at, self.scheduler.state.job(id)?.clone()))));
        }
        // Ends that share a pass all come at their mean, weighted by size, so that errors do not add up.
        let (mut sum, mut weights) = (0.0, 0.0);
        for (at, job) in &due {
            let share = self.scheduler.state.outline(job).share;
            sum += share * (*at - first).max(0) as f64;
            weights += share;
        }
        let now = if due.is_empty() { last } else { first + (sum / weights).round() as Seconds };
        self.scheduler.now = now;
        for (_, job) in due {
            let mut job = Job::clone(&job);
            if let Some(run) = job.active_mut() {
                run.exit.get_or_insert(Exit::default());
                run.nodes.iter_mut().for_each(|grant| grant.finished = true);
            }
            self.end_of.remove(&job.id);
            put_or_finish(&mut self.scheduler, job);
        }
        Some(now)
    }

    /// How far after `first` an end may lie and still share its pass. Once it is above zero, passes cut other corners too.
    fn blur(&mut self, first: Timestamp) -> Seconds {
        let Scheduler { planner, state, .. } = &mut self.scheduler;
        let for_starts = self.forecast.runs.len() as u64 * planner.effort_of_start(state);
        let Some(doublings) = (planner.effort().saturating_sub(for_starts) / EFFORT_PER_DOUBLING).checked_sub(1) else {
            return 0;
        };
        planner.place_roughly();
        // Where only a few jobs run at a time, sharing passes saves little.
        if doublings >= FEW_BOOKINGS_FROM && state.config.scheduling.max_reservation > FEW_BOOKINGS {
            Arc::make_mut(&mut state.config).scheduling.max_reservation = FEW_BOOKINGS;
        }
        ((first - self.began) as f64 * FINEST_BLUR * f64::from(1 << doublings.min(10))) as Seconds
    }
}
