//! The controller's loop without its I/O: events in; a commit and outputs out.
//!
//! A driver repeats one turn: `set_time`, `recover` if that is due, `apply` each waiting event, `pass`, store the
//! commit, say `stored` or `break_down`, and carry out `take_outputs`. The daemon and the simulation are such drivers.

mod attendants;
mod command;
mod event;
mod history;
mod links;
mod serve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use self::attendants::{Attendants, Farewell};
pub use self::command::{Command, Operation, Reply, Script, bug};
pub use self::event::{CommandId, Event, LinkId, Output};
use self::history::RecentEnds;
pub use self::history::{History, Lease, dependency_references};
use self::links::Links;
pub use self::links::{heartbeat, welcome};
use crate::config::Config;
use crate::model::link::{NodeEnd, Report};
use crate::model::trail::TrailEntry;
use crate::model::{BlobId, Failure, FailureKind, Job, JobId, JobKind, Outcome, Run, Timestamp};
use crate::scheduler::{Changes, Counters, Effect, Saved, Scheduler, State, Statistics};
use crate::store::Blob;

/// How long after a failed commit the store is tried again.
const STORE_RETRY: Duration = Duration::from_secs(2);
/// The wall clock may be stepped during a sleep, which would not notice.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// A reading of the driver's two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    /// Since 1970. It may step either way.
    pub wall: Duration,
    /// Since any fixed moment. It never steps.
    pub monotonic: Duration,
}

impl Time {
    fn timestamp(self) -> Timestamp {
        Timestamp(self.wall.as_secs() as i64)
    }
}

/// What one batch of events has changed.
pub struct Commit {
    /// Rises with each commit of one engine.
    pub number: u64,
    /// To be removed first, since `blobs` may bring one of them back.
    pub unused_blobs: Vec<BlobId>,
    /// To be stored with `blobs`, all or none. If it is empty, neither needs a write.
    pub changes: Changes,
    pub blobs: Vec<Blob>,
}

/// The state as of a commit.
pub struct Snapshot {
    pub state: State,
    pub counters: Counters,
    pub statistics: Statistics,
    /// The rows of `scontrol show config`.
    pub shown: Arc<Vec<(String, String)>>,
}

impl Snapshot {
    pub fn of(scheduler: &Scheduler, shown: Arc<Vec<(String, String)>>) -> Self {
        Self {
            state: scheduler.state().clone(),
            counters: scheduler.counters(),
            statistics: scheduler.statistics(),
            shown,
        }
    }
}

/// Why the scheduler no longer agrees with the store. Commands are refused until it is loaded anew.
#[derive(Clone, Debug, PartialEq)]
pub enum Breakdown {
    /// With what to tell commands.
    Store(Failure),
    /// The scheduler may be halfway through a change.
    Panic,
}

impl Breakdown {
    pub fn refusal(&self) -> Failure {
        match self {
            Self::Store(failure) => failure.clone(),
            // Commands take this for a restart, and ask again.
            Self::Panic => FailureKind::Unreachable.because("the controller met a bug; see its log"),
        }
    }
}

struct Broken {
    cause: Breakdown,
    /// On the monotonic clock.
    recover_at: Duration,
}

/// What the events since the last pass have added to the scheduler's own output.
#[derive(Default)]
struct Batch {
    needs_pass: bool,
    blobs: Vec<Blob>,
    /// Each list was unused as of its lease.
    unused_blobs: Vec<(Lease, Vec<BlobId>)>,
    answers: Vec<Output>,
}

/// What waits for word that a commit is stored.
struct InFlight {
    number: u64,
    snapshot: Snapshot,
    outputs: Vec<Output>,
}

pub struct Engine {
    scheduler: Scheduler,
    /// As the files have it.
    file_config: Arc<Config>,
    shown: Arc<Vec<(String, String)>>,
    time: Time,
    /// When the scheduler needs a pass even if no event comes.
    next_pass: Option<Timestamp>,
    links: Links,
    attendants: Attendants,
    /// Those that are not known to be stored.
    farewells: BTreeMap<JobId, Farewell>,
    recent_ends: RecentEnds,
    batch: Batch,
    last_commit: u64,
    in_flight: Option<InFlight>,
    /// Released, for the driver to take.
    outputs: Vec<Output>,
    broken: Option<Broken>,
}

impl Engine {
    pub fn new(config: Arc<Config>, shown: Arc<Vec<(String, String)>>, saved: Saved, time: Time) -> Self {
        let mut engine = Self {
            scheduler: Scheduler::restore(config.clone(), saved, time.timestamp()),
            file_config: config,
            shown,
            time,
            next_pass: None,
            links: Links::default(),
            attendants: Attendants::default(),
            farewells: BTreeMap::new(),
            recent_ends: RecentEnds::default(),
            batch: Batch::default(),
            last_commit: 0,
            in_flight: None,
            outputs: Vec::new(),
            broken: None,
        };
        engine.resume();
        engine
    }

    /// It may be ahead of the store, so nothing in it is to be told to anyone.
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// For a driver to publish before the first turn. Later ones come from `stored`.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.scheduler, self.shown.clone())
    }

    /// To be taken before history is read for a command.
    pub fn lease(&self) -> Lease {
        self.recent_ends.lease()
    }

    pub fn breakdown(&self) -> Option<&Breakdown> {
        self.broken.as_ref().map(|broken| &broken.cause)
    }

    /// How long the driver may sleep if no event comes. `None` is for ever.
    pub fn sleep_limit(&self, time: Time) -> Option<Duration> {
        if let Some(broken) = &self.broken {
            return Some(broken.recover_at.saturating_sub(time.monotonic));
        }
        if self.batch.needs_pass {
            return Some(Duration::ZERO);
        }
        let until = |at: Timestamp| Duration::from_secs(at.0.max(0) as u64).saturating_sub(time.wall);
        let pass = self.next_pass.map(|at| until(at).min(LONGEST_SLEEP));
        let absence = self.attendants.next_deadline().map(|at| at.saturating_sub(time.monotonic));
        pass.into_iter().chain(absence).min()
    }

    /// The time of the events that follow.
    pub fn set_time(&mut self, time: Time) {
        let now = time.timestamp();
        self.batch.needs_pass |= now < self.time.timestamp() || self.next_pass.is_some_and(|at| at <= now);
        self.time = time;
        self.scheduler.set_time(now);
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Command(id, command) => self.serve(id, command),
            Event::Connected { link, welcome, registration } => {
                let node = welcome.node.name.clone();
                if self.links.connect(link, welcome, self.scheduler.state(), &mut self.outputs) {
                    self.change(|scheduler| scheduler.register(&node, *registration));
                }
            }
            Event::Incompatible { node, link, reason } => {
                self.links.connect_incompatible(node.clone(), link, &mut self.outputs);
                self.change(|scheduler| scheduler.incompatible(&node, reason));
            }
            Event::Registered { node, link, registration } => {
                if self.links.of(&node) == Some(link) {
                    self.change(|scheduler| scheduler.register(&node, *registration));
                }
            }
            Event::Reported { node, link, report } => {
                if self.links.of(&node) == Some(link) {
                    self.change(|scheduler| scheduler.report(&node, report));
                }
            }
            Event::Disconnected { node, link } => {
                if self.links.of(&node) == Some(link) {
                    self.links.remove(&node);
                    self.change(|scheduler| scheduler.disconnected(&node));
                }
            }
            Event::PrologDone { attempt, result } => self.change(|scheduler| scheduler.prolog_done(attempt, result)),
            Event::GpusIdle { attempt, idle_for } => self.change(|scheduler| scheduler.gpus_idle(attempt, idle_for)),
            Event::ScriptUnreadable { node, link, attempt, cause } => {
                let outcome = Outcome::LaunchFailed(format!("the controller cannot read the job's script: {cause}"));
                let end = NodeEnd::plain(outcome);
                // On a later link the launch has been sent again, and may have gone through.
                self.apply(Event::Reported { node, link, report: Report::Ended(attempt, Box::new(end)) });
            }
            Event::AttendantArrived(job) => self.attendants.arrive(job),
            Event::AttendantCutOff(job) => {
                self.attendants.leave(job);
                self.attendants.expect(job, self.time.monotonic);
            }
            Event::AttendantLeft(job) => {
                self.attendants.leave(job);
                if !self.attendants.is_attended(job) && self.scheduler.state().job(job).is_some() {
                    self.change(|scheduler| scheduler.abandon(job));
                }
            }
        }
    }

    /// Ends the batch. `None` if there is nothing to do, after a breakdown, and until the last commit is stored.
    pub fn pass(&mut self) -> Option<Commit> {
        if self.broken.is_some() || self.in_flight.is_some() {
            return None;
        }
        while let Some(job) = self.attendants.pop_overdue(self.time.monotonic) {
            self.change(|scheduler| scheduler.abandon(job));
        }
        if self.broken.is_some() || !self.batch.needs_pass {
            return None;
        }
        self.guard(Self::make_commit)
    }

    /// Releases what waited for the commit, and returns the snapshot to publish before those outputs are carried out.
    /// `None` if a breakdown has come between.
    pub fn stored(&mut self, number: u64) -> Option<Snapshot> {
        let mut released = self.in_flight.take_if(|in_flight| in_flight.number == number)?;
        self.recent_ends.stored(number);
        let is_going_on = |job: &Arc<Job>| job.spec.kind != JobKind::Batch && job.verdict().is_none();
        self.farewells.retain(|&id, _| released.snapshot.state.job(id).is_some_and(is_going_on));
        self.outputs.append(&mut released.outputs);
        Some(released.snapshot)
    }

    /// To be carried out in order.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        // The driver has published the new lease by now, and so let go of the old one.
        self.recent_ends.trim();
        std::mem::take(&mut self.outputs)
    }

    /// Gives up all that is not known to be stored, and refuses the commands that waited for it.
    pub fn break_down(&mut self, cause: Breakdown) {
        let in_flight = self.in_flight.take().map(|in_flight| in_flight.outputs).unwrap_or_default();
        for output in in_flight.into_iter().chain(std::mem::take(&mut self.batch).answers) {
            if let Output::Answer(id, _) = output {
                self.outputs.push(Output::Answer(id, Err(cause.refusal())));
            }
        }
        let pause = if cause == Breakdown::Panic { Duration::ZERO } else { STORE_RETRY };
        self.broken = Some(Broken { cause, recover_at: self.time.monotonic + pause });
    }

    pub fn is_recovery_due(&self) -> bool {
        self.broken.as_ref().is_some_and(|broken| broken.recover_at <= self.time.monotonic)
    }

    /// Starts over from what the store holds. Agents connect anew, and so report again what went unrecorded.
    pub fn recover(&mut self, saved: Saved) {
        self.guard(|engine| {
            engine.scheduler = Scheduler::restore(engine.file_config.clone(), saved, engine.time.timestamp());
            engine.broken = None;
            engine.links.close_all(&mut engine.outputs);
            // The commit that failed may have been stored all the same, so what was loaded gets a number of its own.
            engine.last_commit += 1;
            engine.recent_ends = RecentEnds::after(engine.last_commit);
            engine.repeat_farewells();
            engine.resume();
        });
    }

    /// Takes up what a restart or a breakdown has interrupted.
    fn resume(&mut self) {
        self.batch.needs_pass = true;
        let state = self.scheduler.state();
        for job in state.active_jobs() {
            if job.active().is_some_and(Run::awaits_prolog) {
                self.outputs.push(Output::Prolog(job.clone()));
            }
        }
        // A client that left meanwhile could not end its allocation.
        for job in state.jobs().filter(|job| job.spec.kind == JobKind::Attended) {
            self.attendants.expect(job.id, self.time.monotonic);
        }
    }

    fn make_commit(&mut self) -> Commit {
        self.scheduler.pass();
        self.next_pass = self.scheduler.next_wake();
        let (changes, effects) = self.scheduler.take_output();
        self.recent_ends.record(&changes.ended);

        let mut outputs = Vec::with_capacity(effects.len() + self.batch.answers.len());
        // A link that is forgotten has to close even if the commit fails, so that does not wait.
        self.links.update_welcomes(self.scheduler.state(), &mut outputs, &mut self.outputs);
        let line = |entry: &TrailEntry| format!("{}: {}", entry.who(), entry.what()).escape_debug().to_string();
        outputs.extend(changes.trail.iter().map(line).map(Output::Info));
        outputs.extend(effects.into_iter().filter_map(|effect| self.output_for(effect)));
        let unused_blobs = self.recent_ends.still_unused(&self.batch.unused_blobs, self.scheduler.state());
        let snapshot = self.snapshot();

        // Taken last, so that a panic above still finds the commands that it has to refuse.
        let mut batch = std::mem::take(&mut self.batch);
        outputs.append(&mut batch.answers);
        self.last_commit += 1;
        self.in_flight = Some(InFlight { number: self.last_commit, snapshot, outputs });
        Commit { number: self.last_commit, unused_blobs, changes, blobs: batch.blobs }
    }

    fn output_for(&mut self, effect: Effect) -> Option<Output> {
        Some(match effect {
            // A node that is away is told everything anew when it registers.
            Effect::Order(node, order) => Output::Order { link: self.links.for_orders(&node)?, node, order },
            Effect::Prolog(job) => Output::Prolog(job),
            Effect::Epilog(job) => Output::Epilog(job),
            Effect::Completed(job) => Output::Completed(job),
            Effect::Power(call) => Output::Power(call),
            Effect::HangUp(node) => {
                self.outputs.push(Output::Close(self.links.of(&node)?));
                self.links.remove(&node);
                return None;
            }
            Effect::Mail(job, event) => Output::Mail(job, event),
            Effect::Log(message) => Output::Warning(message.escape_debug().to_string()),
        })
    }

    /// During a breakdown the change is dropped: after the recovery, whatever caused it is reported or run again.
    fn change(&mut self, change: impl FnOnce(&mut Scheduler)) {
        if self.broken.is_none() {
            self.batch.needs_pass = true;
            self.guard(|engine| change(&mut engine.scheduler));
        }
    }

    /// A panic costs what a failed commit does: the batch.
    fn guard<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let done = catch_unwind(AssertUnwindSafe(|| work(self))).ok();
        if done.is_none() {
            self.break_down(Breakdown::Panic);
        }
        done
    }
}
