//! The simulation's driver of the real engine. Where the daemon has threads, sockets and a clock, this has dice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};

use super::Bug;
use super::node::{FromNode, INCOMPATIBLE};
use super::workload::{Command, Request};
use super::world::{Brief, World};
use crate::engine::{
    self, Breakdown, CommandId, Commit, Engine, Event, History, LinkId, Operation, Output, Reply, Time,
};
use crate::model::{Attempt, Failure, JobKind, JobRef, Seconds};
use crate::protocol::requests::{ActOnJobs, CreateStep};
use crate::scheduler::{Saved, State};

/// What befalls one turn of the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Fine,
    DiesBeforeCommit,
    CommitFails,
    /// Having sent only some of its orders and answers.
    DiesAfterCommit,
}

/// One life of the process.
pub struct Controller {
    pub engine: Engine,
    /// Attempts whose `PrologSlurmctld` is running.
    prologs: Vec<Attempt>,
    /// By token, the commands whose history has been read and which have yet to enter the loop.
    prepared: BTreeMap<u64, Box<engine::Command>>,
    /// The true time at which the loop turns even if nothing has happened.
    wake: Option<Seconds>,
}

impl Controller {
    pub fn new(engine: Engine) -> Self {
        Self { engine, prologs: Vec::new(), prepared: BTreeMap::new(), wake: Some(0) }
    }
}

impl World {
    pub fn time(&self) -> Time {
        Time { wall: Duration::from_secs(self.now().0 as u64), monotonic: Duration::from_secs(self.elapsed as u64) }
    }

    /// Starts the controller if it is not running.
    pub fn revive_controller(&mut self) -> Result<()> {
        if self.controller.is_some() {
            return Ok(());
        }
        let is_power_cut = self.dice.one_in(2);
        self.note(format_args!("the controller starts; power was cut: {is_power_cut}"));
        self.storage.reopen(&mut self.dice, is_power_cut).context("the store is lost")?;
        let saved = self.load()?;
        self.controller = Some(Controller::new(Engine::new(self.config.clone(), Arc::default(), saved, self.time())));
        self.run_controller(Fate::Fine, 2)
    }

    /// The store has to hold just what was last committed.
    fn load(&mut self) -> Result<Saved> {
        let stored = self.check_store()?;
        let mut candidates = std::iter::once(&self.published).chain(&self.in_doubt);
        let is_stored = |state: &State| state.jobs().map(|job| &**job).eq(&stored);
        ensure!(candidates.any(is_stored), "a change is lost: the store's queue is not that of the last commit");
        Ok(self.storage.load(self.now())?)
    }

    /// One turn of the loop. Each waiting message or command is left for a later one once in `delay_odds` times.
    pub fn run_controller(&mut self, fate: Fate, delay_odds: usize) -> Result<()> {
        let Some(mut controller) = self.controller.take() else { return Ok(()) };
        let mut events = self.messages(delay_odds);
        events.extend(self.side_results(&mut controller, delay_odds));
        events.extend(self.requests(&mut controller, delay_odds)?);
        if !events.is_empty() || fate != Fate::Fine || controller.wake.is_some_and(|wake| wake <= self.elapsed) {
            self.turn(&mut controller, events, fate, delay_odds)?;
        }
        match fate {
            Fate::Fine | Fate::CommitFails => self.controller = Some(controller),
            _ => self.wires.iter_mut().for_each(|wire| wire.is_closed = true),
        }
        Ok(())
    }

    fn turn(&mut self, controller: &mut Controller, events: Vec<Event>, fate: Fate, delay_odds: usize) -> Result<()> {
        let engine = &mut controller.engine;
        engine.set_time(self.time());
        if engine.is_recovery_due() {
            self.note(format_args!("the controller recovers"));
            engine.recover(self.load()?);
        }
        let mut known = self.witness.see_grants(engine.scheduler().state(), None, self.options.bug)?;
        for event in events {
            self.note(format_args!("{event:?}"));
            if matches!(&event, Event::Command(_, command) if matches!(command.operation, Operation::Reconfigure { .. }))
            {
                known = self.witness.see_grants(engine.scheduler().state(), Some(known), self.options.bug)?;
            }
            engine.apply(event);
        }
        let commit = engine.pass();
        self.witness.see_grants(engine.scheduler().state(), Some(known), self.options.bug)?;
        ensure!(engine.breakdown() != Some(&Breakdown::Panic), "a panic");

        let mut outputs = Vec::new();
        if let Some(mut commit) = commit {
            engine.scheduler().audit().map_err(|fault| anyhow!("the audit fails: {fault}"))?;
            if self.store(&mut commit, engine.scheduler().state(), fate)? {
                engine.stored(commit.number);
            } else {
                outputs = self.release_too_soon(engine, &commit);
            }
        }
        if fate == Fate::CommitFails {
            self.storage.reopen(&mut self.dice, false).context("the store is lost")?;
            engine.break_down(Breakdown::Store(disk_failure()));
        }
        outputs.extend(engine.take_outputs());
        if fate == Fate::DiesAfterCommit {
            outputs.truncate(self.dice.below(outputs.len() + 1));
        }
        for output in outputs {
            self.carry_out(controller, output, delay_odds)?;
        }
        let sleep = controller.engine.sleep_limit(self.time());
        controller.wake = sleep.map(|sleep| self.elapsed + sleep.as_secs() as Seconds);
        Ok(())
    }

    /// Says whether the commit is known to be stored.
    fn store(&mut self, Commit { changes, .. }: &mut Commit, state: &State, fate: Fate) -> Result<bool> {
        if self.options.bug == Some(Bug::UsageIsNotStored) {
            changes.records.retain(|key, _| !format!("{key:?}").contains("Member"));
        }
        let is_stored = match fate {
            Fate::DiesBeforeCommit => false,
            _ if changes.is_empty() => true,
            Fate::CommitFails => self.storage.commit(changes, Some(&mut self.dice)).is_ok(),
            _ => self.storage.commit(changes, None).map(|()| true)?,
        };
        self.note(format_args!("{fate:?}, stored: {is_stored}"));
        if is_stored {
            self.published = state.clone();
            self.in_doubt.clear();
            changes.ended.iter().try_for_each(|job| self.witness.see_end(job))?;
            self.witness.check_state(state, self.now())?;
        } else {
            self.in_doubt.push(state.clone());
        }
        Ok(is_stored)
    }

    /// Nothing, unless a bug is planted: the outputs that it lets out of a commit which is not stored.
    fn release_too_soon(&self, engine: &mut Engine, commit: &Commit) -> Vec<Output> {
        let answers = self.options.bug == Some(Bug::AnswersBeforeCommit);
        if !answers && self.options.bug != Some(Bug::ActsBeforeCommit) {
            return Vec::new();
        }
        engine.stored(commit.number);
        engine.take_outputs().into_iter().filter(|output| matches!(output, Output::Answer(..)) == answers).collect()
    }

    fn messages(&mut self, delay_odds: usize) -> Vec<Event> {
        let mut events = Vec::new();
        for (wire, link) in self.wires.iter_mut().zip((0..).map(LinkId)) {
            while wire.term == self.term && !wire.is_closed && !self.dice.one_in(delay_odds) {
                let node = self.nodes[wire.node].name().clone();
                events.push(match wire.up.pop_front() {
                    Some(FromNode::Register(registration)) => match wire.unannounced.take() {
                        Some(welcome) => Event::Connected { link, welcome, registration },
                        None => Event::Registered { node, link, registration },
                    },
                    Some(FromNode::Report(report)) => Event::Reported { node, link, report },
                    Some(FromNode::Incompatible) => {
                        wire.unannounced = None;
                        Event::Incompatible { node, link, reason: INCOMPATIBLE.into() }
                    }
                    None if !wire.is_held || self.away_until[wire.node] > self.elapsed + 20 => {
                        wire.is_closed = true;
                        Event::Disconnected { node, link }
                    }
                    None => break,
                });
            }
        }
        events
    }

    /// What the daemon finds out beside the loop: how prologs end, and whose GPUs are idle.
    fn side_results(&mut self, controller: &mut Controller, delay_odds: usize) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some(attempt) = controller.prologs.pop_if(|_| !self.dice.one_in(delay_odds)) {
            let result = if self.dice.one_in(20) { Err("no".into()) } else { Ok(()) };
            events.push(Event::PrologDone { attempt, result });
        }
        if self.dice.one_in(30) {
            let held = self.nodes.iter().flat_map(|node| &node.held).filter(|(_, held)| !held.grant.gpus().is_empty());
            let idle_for = self.dice.pick(&[30, 60, 600]);
            events.extend(held.map(|(&attempt, _)| Event::GpusIdle { attempt, idle_for }).take(1));
        }
        events
    }

    /// A command that is delayed keeps the history that was read for it, while jobs go on ending.
    fn requests(&mut self, controller: &mut Controller, delay_odds: usize) -> Result<Vec<Event>> {
        let mut events = std::mem::take(&mut self.attendance);
        let mut prepared = std::mem::take(&mut controller.prepared);
        for (asked, _) in self.commands.clone() {
            let command = match prepared.remove(&asked.token) {
                Some(command) => command,
                None => {
                    let is_mistaken = self.options.bug == Some(Bug::OwnerPassesForRoot);
                    let caller = Command { uid: if is_mistaken { 0 } else { asked.uid }, ..asked.clone() }.caller();
                    let command = engine::Command::new(Arc::new(caller), self.operation(&asked));
                    let wanted = command.operation.history_wanted(&self.published);
                    self.with_history(command, wanted, &controller.engine)?
                }
            };
            if self.dice.one_in(delay_odds) {
                controller.prepared.insert(asked.token, command);
            } else {
                events.push(Event::Command(CommandId(asked.token), command));
            }
        }
        Ok(events)
    }

    fn operation(&self, command: &Command) -> Operation {
        let token = command.token;
        match command.request.clone() {
            Request::Submit(job) => Operation::Submit { token, job, script: None },
            Request::Act(filter, action) => Operation::Act(Box::new(ActOnJobs { token, filter: *filter, action })),
            Request::Step(job, spec) => {
                Operation::CreateStep(Arc::new(CreateStep { others: Vec::new(), token, job, spec: *spec, wait: false }))
            }
            Request::Nodes(edit) => Operation::EditNodes(edit),
            Request::Partition(edit) => Operation::EditPartition(edit),
            Request::Reservation(edit) => Operation::EditReservation(edit),
            Request::Accounts(edit) => Operation::EditAccounts(edit),
            Request::Reconfigure => {
                Operation::Reconfigure { config: self.config.clone(), shown: Arc::default(), warnings: Vec::new() }
            }
        }
    }

    fn with_history(
        &self,
        mut command: Box<engine::Command>,
        references: Vec<JobRef>,
        engine: &Engine,
    ) -> Result<Box<engine::Command>> {
        if !references.is_empty() {
            let jobs = self.storage.recall(&references).context("the store is lost")?;
            command.history = Some(History { lease: engine.lease(), references, jobs });
        }
        Ok(command)
    }

    fn carry_out(&mut self, controller: &mut Controller, output: Output, loss_odds: usize) -> Result<()> {
        match output {
            Output::Answer(CommandId(token), Ok(Reply::FetchAgain(command))) => {
                let named = command.operation.history_named();
                controller.prepared.insert(token, self.with_history(command, named, &controller.engine)?);
            }
            Output::Answer(CommandId(token), result) => self.answer(token, result, loss_odds),
            Output::Order { link, node, order } => {
                self.note(format_args!("to {node}: {}", Brief(&order)));
                self.wires[link.0 as usize].down.push_back(order);
            }
            Output::Close(link) => self.wires[link.0 as usize].is_closed = true,
            Output::Prolog(job) => controller.prologs.push(job.attempt()),
            Output::Power(call) => self.switch(&call),
            Output::Completed(_) | Output::LogLevel(_) => {}
            Output::Welcome(..) | Output::Epilog(_) | Output::Mail(..) | Output::Info(_) | Output::Warning(_) => {}
        }
        Ok(())
    }

    /// A command is made again if its answer is lost, or is that the disk has failed.
    fn answer(&mut self, token: u64, result: Result<Reply, Failure>, loss_odds: usize) {
        self.note(format_args!("{token}: {result:?}"));
        let Some(index) = self.commands.iter().position(|(command, _)| command.token == token) else { return };
        if self.dice.one_in(loss_odds) || result.as_ref().is_err_and(|failure| *failure == disk_failure()) {
            if self.options.bug == Some(Bug::RetryTakesNewToken) {
                self.commands[index].0.token = self.dice.roll();
            }
            return;
        }
        let (command, _) = self.commands.remove(index);
        if let (Request::Submit(job), Ok(Reply::Submitted(submitted))) = (&command.request, result) {
            self.witness.see_answer(&command, submitted.id);
            if job.spec.kind == JobKind::Attended && !self.dice.one_in(4) {
                self.attendance.push(Event::AttendantArrived(submitted.id));
            }
        }
    }
}

fn disk_failure() -> Failure {
    Failure::other("the disk has failed")
}
