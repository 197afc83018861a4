//! The loop's thread. It feeds the engine, and does its I/O: the clock, the store, the answers and the hooks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use tracing::{error, info, warn};

use super::completion::Completions;
use super::courier::Delivery;
use super::hooks::{self, Prologs};
use super::mail;
use super::monitor::Monitor;
use super::replication::Lead;
use super::shared::{Input, Responder, Shared, Snapshot, lock, now, record};
use crate::engine::{Breakdown, CommandId, Commit, Engine, Event, Output, Time};
use crate::model::{Failure, FailureKind, Timestamp};
use crate::store::StoreError;

/// So that a flood of events still sees commits.
const LARGEST_BATCH: usize = 4096;
/// The store is sealed when no event has come for this long.
const LULL: Duration = Duration::from_millis(50);
/// If the pass itself panics, the events of this pause are applied before the next pass, and may take the cause away.
const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(500);
/// The log may be on the very disk that is full.
const COMPLAINT_PAUSE: Duration = Duration::from_secs(60);

pub fn time() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Time { wall: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), monotonic: START.elapsed() }
}

pub struct Driver {
    engine: Engine,
    shared: Arc<Shared>,
    runtime: tokio::runtime::Handle,
    /// Outlasts a leader's term.
    lasting: tokio::runtime::Handle,
    courier: Sender<Vec<Delivery>>,
    /// Of the commands that the engine has yet to answer.
    responders: HashMap<CommandId, Responder>,
    last_command: u64,
    prologs: Prologs,
    completions: Completions,
    monitor: Monitor,
    state_dir: PathBuf,
    complained: Option<Instant>,
    is_stopping: bool,
}

impl Driver {
    pub fn new(
        engine: Engine,
        shared: Arc<Shared>,
        runtime: tokio::runtime::Handle,
        courier: Sender<Vec<Delivery>>,
    ) -> Self {
        Self {
            state_dir: shared.snapshot().state.config.controller.state_dir.clone(),
            lasting: shared.lead.as_ref().map_or_else(|| runtime.clone(), |lead| lead.lasting_runtime()),
            engine,
            shared,
            runtime,
            courier,
            responders: HashMap::default(),
            last_command: 0,
            prologs: Prologs::default(),
            completions: Completions::default(),
            monitor: Monitor::default(),
            complained: None,
            is_stopping: false,
        }
    }

    pub fn run(mut self, inbox: Receiver<Input>) {
        while !self.is_stopping {
            let first = self.wait(&inbox);
            self.engine.set_time(time());
            if self.engine.is_recovery_due() {
                self.guard(Self::recover);
            }
            for input in first.into_iter().chain(inbox.try_iter().take(LARGEST_BATCH)) {
                self.guard(|driver| driver.accept(input));
            }
            self.guard(Self::finish_batch);
            self.carry_out();
            if self.engine.breakdown() == Some(&Breakdown::Panic) {
                std::thread::sleep(PAUSE_AFTER_PANIC);
            }
        }
    }

    /// Sleeps until there is an input, or something else to do.
    fn wait(&mut self, inbox: &Receiver<Input>) -> Option<Input> {
        if self.engine.breakdown().is_none() && !self.shared.store.is_sealed() {
            if let Ok(input) = inbox.recv_timeout(LULL) {
                return Some(input);
            }
            self.guard(|driver| driver.shared.store.seal().unwrap_or_else(|error| driver.break_down(&error)));
        }
        match self.engine.sleep_limit(time()) {
            Some(limit) => inbox.recv_timeout(limit).ok(),
            None => inbox.recv().ok(),
        }
    }

    fn accept(&mut self, input: Input) {
        match input {
            Input::Event(event) => self.engine.apply(event),
            Input::Command(command, responder) => {
                self.last_command += 1;
                let id = CommandId(self.last_command);
                self.responders.insert(id, responder);
                self.engine.apply(Event::Command(id, command));
            }
            Input::Purge { before, most, removed } => drop(removed.send(self.purge(before, most))),
            Input::KeepConfiguration(sources, kept) => {
                let stored = Lead::keep_configuration(&self.shared.store, &sources);
                kept.send(stored.inspect_err(|error| self.break_down(error)).map_err(Failure::from)).ok();
            }
            Input::Watchdog(notify) => notify(),
            Input::Stop => self.is_stopping = true,
        }
    }

    fn purge(&mut self, before: Timestamp, most: usize) -> Result<usize, Failure> {
        if let Some(breakdown) = self.engine.breakdown() {
            return Err(breakdown.refusal());
        }
        Ok(self.shared.store.purge(before, most).inspect_err(|error| self.break_down(error))?)
    }

    fn finish_batch(&mut self) {
        let (began, tried) = (Instant::now(), self.engine.scheduler().statistics().tried);
        let Some(commit) = self.engine.pass() else { return };
        let passed = began.elapsed();
        if let Err(error) = self.store(&commit) {
            return self.break_down(&error);
        }
        let Some(snapshot) = self.engine.stored(commit.number) else { return };

        let mut meters = lock(&self.shared.meters);
        record(&mut meters.passes, passed);
        (meters.last_pass_at, meters.last_depth) = (Some(now()), snapshot.statistics.tried - tried);
        if !commit.changes.is_empty() {
            record(&mut meters.commits, began.elapsed() - passed);
        }
        drop(meters);
        self.publish(snapshot, &commit);
    }

    fn store(&self, commit: &Commit) -> Result<(), StoreError> {
        if !commit.unused_blobs.is_empty() {
            self.shared.store.remove_blobs(&commit.unused_blobs)?;
        }
        if commit.changes.is_empty() {
            // A registration brings orders again and changes nothing, and a deposed leader must not send them.
            return self.shared.store.confirm();
        }
        self.shared.store.commit(&commit.changes, &commit.blobs)
    }

    fn publish(&mut self, snapshot: Snapshot, commit: &Commit) {
        let before = self.shared.snapshot.swap(Arc::new(snapshot));
        // After the snapshot, so that one which is loaded after the lease is no older than it.
        self.shared.set_lease(self.engine.lease());
        self.carry_out();
        self.prologs.follow(&commit.changes);
        self.shared.watchers.notify(&commit.changes);
        self.monitor.write(self.engine.scheduler().state(), &before.state, &commit.changes);
    }

    fn carry_out(&mut self) {
        let mut deliveries = Vec::new();
        for output in self.engine.take_outputs() {
            let config = || self.engine.scheduler().state().config.clone();
            match output {
                Output::Order { link, node, order } => deliveries.push(Delivery::Order { link, node, order }),
                Output::Welcome(link, welcome) => deliveries.push(Delivery::Welcome(link, welcome)),
                Output::Close(link) => deliveries.push(Delivery::Close(link)),
                Output::Answer(id, result) => {
                    // Orders get a head start on the answers that tell of them.
                    self.deliver(&mut deliveries);
                    if let Some(responder) = self.responders.remove(&id) {
                        responder.send(result).ok();
                    }
                }
                Output::Prolog(job) => self.prologs.start(&self.runtime, self.shared.clone(), config(), job),
                Output::Epilog(job) => drop(self.lasting.spawn(hooks::epilog(config(), job))),
                Output::Mail(job, event) => {
                    drop(self.lasting.spawn(mail::send(self.shared.clone(), config(), job, event)))
                }
                Output::Power(call) => drop(self.lasting.spawn(super::power::run(config(), call))),
                Output::Completed(job) => self.completions.add(&self.lasting, config(), job),
                Output::LogLevel(level) => crate::protocol::log_level::set(level),
                Output::Info(message) => info!("{message}"),
                Output::Warning(message) => warn!("{message}"),
            }
        }
        self.deliver(&mut deliveries);
    }

    fn deliver(&self, deliveries: &mut Vec<Delivery>) {
        if !deliveries.is_empty() {
            self.courier.send(std::mem::take(deliveries)).ok();
        }
    }

    fn recover(&mut self) {
        let store = &self.shared.store;
        match store.seal().and_then(|()| store.load(now())) {
            Ok(saved) => self.engine.recover(saved),
            Err(error) => self.break_down(&error),
        }
        // Loading a long queue takes a while.
        self.engine.set_time(time());
    }

    fn break_down(&mut self, error: &StoreError) {
        if let Some(lead) = &self.shared.lead {
            // The next term begins from what a majority has, here or on a controller whose disk works.
            lead.resign();
            self.is_stopping = true;
            return self.engine.break_down(Breakdown::Store(StoreError::Deposed.into()));
        }
        let still_failing = self.shared.store.reopen().err();
        let error = still_failing.as_ref().unwrap_or(error);
        let message = format!("the controller cannot write to {}: {error}", self.state_dir.display());
        if self.complained.is_none_or(|last| last.elapsed() > COMPLAINT_PAUSE) {
            self.complained = Some(Instant::now());
            error!("{message}");
        }
        let detail = "running jobs go on; changes are taken again as soon as the disk has room and works";
        // The pause before the next try counts from now, however long the disk took to fail.
        self.engine.set_time(time());
        self.engine.break_down(Breakdown::Store(FailureKind::Other(message).because(detail)));
    }

    /// The engine catches its own panics, and this those of the I/O around it.
    fn guard(&mut self, work: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| work(self))).is_err() {
            self.engine.break_down(Breakdown::Panic);
        }
    }
}
