//! The controller, the nodes and the commands, with the wires between them.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};

use super::controller::Controller;
use super::dice::Dice;
use super::node::{FromNode, Node};
use super::storage::{Maps, Storage, StoreOnDisk};
use super::witness::{Witness, check_agreement};
use super::workload::{self, Command, Request};
use super::{Bug, Options};
use crate::config::Config;
use crate::model::link::Order;
use crate::model::{Job, JobId, Seconds, Timestamp};
use crate::scheduler::{Changes, Effect, State};

const BEGINNING: Timestamp = Timestamp(1_700_000_000);
/// How long a command goes on retrying.
const PATIENCE: Seconds = 120;

/// A connection. What arrives does so in order; when it breaks, each end learns of that in its own time.
pub struct Wire {
    pub node: usize,
    pub up: VecDeque<FromNode>,
    pub down: VecDeque<Order>,
    /// The controller has read from it.
    pub is_heard: bool,
    /// The agent still holds its end.
    pub is_held: bool,
    /// The controller's end is gone.
    pub is_closed: bool,
}

/// What befalls one batch of the controller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Fine,
    DiesBeforeCommit,
    CommitFails,
    /// Having sent only some of its orders and answers.
    DiesAfterCommit,
}

pub struct World {
    pub dice: Dice,
    pub options: Options,
    /// True time, which the nodes keep.
    pub elapsed: Seconds,
    /// How far the controller's clock is off.
    pub skew: Seconds,
    pub controller: Option<Controller>,
    /// As of the last commit that is known to have been made.
    pub published: State,
    pub nodes: Vec<Node>,
    /// Until when each node is cut off, or its agent dead or stopped.
    pub away_until: Vec<Seconds>,
    pub wires: Vec<Wire>,
    /// Those without an answer, and when each was first made.
    pub commands: Vec<(Command, Seconds)>,
    pub witness: Witness,
    pub diary: Vec<String>,
    /// What a commit that failed would have stored.
    in_doubt: Option<State>,
    config: Arc<Config>,
    storage: Box<dyn Storage>,
}

impl World {
    pub fn new(seed: u64, options: Options) -> Result<Self> {
        let mut dice = Dice(seed);
        let config = workload::configuration(&mut dice)?;
        let storage: Box<dyn Storage> = match options.uses_store {
            true => Box::new(StoreOnDisk::new(options.bug == Some(Bug::DiskIgnoresSyncs), dice.pick(&[1, 3, 50]))?),
            false => Box::new(Maps::default()),
        };
        let controller = Controller::start(config.clone(), &*storage, BEGINNING)?;
        Ok(Self {
            dice,
            options,
            elapsed: 0,
            skew: 0,
            published: controller.scheduler.state().clone(),
            controller: Some(controller),
            nodes: config.nodes.iter().map(|spec| Node::new(spec.clone(), options.bug)).collect(),
            away_until: vec![0; config.nodes.len()],
            wires: Vec::new(),
            commands: Vec::new(),
            witness: Witness::default(),
            diary: Vec::new(),
            in_doubt: None,
            config,
            storage,
        })
    }

    pub fn now(&self) -> Timestamp {
        BEGINNING + self.elapsed + self.skew
    }

    pub fn note(&mut self, event: std::fmt::Arguments) {
        if self.options.keeps_diary {
            self.diary.push(format!("{:>6} {event}", self.now() - BEGINNING));
        }
    }

    pub fn ask(&mut self, mut command: Command) {
        // An immediate job that is refused leaves a cancelled record, as each retry of it does.
        if let Request::Submit(job) = &mut command.request
            && !job.immediate
        {
            job.spec.comment = Some(smol_str::format_smolstr!("{:x}", command.token));
        }
        self.witness.see_command(&command);
        self.commands.push((command, self.elapsed));
    }

    pub fn ask_as_root(&mut self, request: Request) {
        let token = self.dice.roll();
        self.ask(Command { uid: 0, token, request });
    }

    pub fn pass_time(&mut self, seconds: Seconds) {
        self.elapsed += seconds;
        self.nodes.iter_mut().for_each(|node| node.advance(seconds, &mut self.dice));
        self.commands.retain(|(_, since)| self.elapsed - since < PATIENCE);
    }

    pub fn wire_of(&mut self, node: usize) -> Option<&mut Wire> {
        self.wires.iter_mut().rev().find(|wire| wire.node == node).filter(|wire| wire.is_held)
    }

    /// The agent lets go of its wire. Some of what it has sent may yet arrive.
    pub fn cut(&mut self, node: usize) {
        let kept = self.dice.below(6);
        if let Some(wire) = self.wire_of(node) {
            wire.is_held = false;
            wire.up.truncate(kept);
        }
    }

    /// The agent takes up to `most` orders, and sends what it has to say.
    pub fn run_agent(&mut self, index: usize, most: usize) -> Result<()> {
        if self.away_until[index] > self.elapsed {
            return Ok(());
        }
        for _ in 0..most {
            let Some(order) = self.wire_of(index).and_then(|wire| wire.down.pop_front()) else { break };
            self.note(format_args!("n{} obeys {}", index + 1, Brief(&order)));
            if let Some(attempt) = self.nodes[index].obey(order, &mut self.dice) {
                self.witness.see_start(&self.nodes[index], attempt)?;
            }
        }
        self.wire_of(index).into_iter().for_each(|wire| wire.is_held = !(wire.is_closed && wire.down.is_empty()));
        if self.wire_of(index).is_none() && self.controller.is_some() {
            let (up, down) = Default::default();
            self.wires.push(Wire { node: index, up, down, is_heard: false, is_held: true, is_closed: false });
            self.nodes[index].outbox.clear();
            self.nodes[index].register();
        }
        let said = std::mem::take(&mut self.nodes[index].outbox);
        let Some(wire) = self.wire_of(index) else { return Ok(()) };
        wire.up.extend(said);
        let is_up_to_date = wire.is_heard && !wire.is_closed && wire.down.is_empty();
        if is_up_to_date { check_agreement(&self.nodes[index], &self.published) } else { Ok(()) }
    }

    /// One turn of the loop. Each waiting message or command is left for a later one once in `delay_odds` times.
    pub fn run_controller(&mut self, fate: Fate, delay_odds: usize) -> Result<()> {
        let Some(mut controller) = self.controller.take() else { return Ok(()) };
        let now = self.now();
        let is_due = controller.wake.is_some_and(|wake| wake <= now);
        controller.scheduler.set_time(now);
        let events = self.deliver(&mut controller, delay_odds);
        let answers = self.serve(&mut controller, delay_odds);
        if !is_due && events == 0 && answers.is_empty() && fate == Fate::Fine {
            self.controller = Some(controller);
            return Ok(());
        }
        controller.scheduler.pass();
        controller.scheduler.audit().map_err(|fault| anyhow!("the audit fails: {fault}"))?;
        controller.wake = controller.scheduler.next_wake();
        let (mut changes, mut effects) = controller.scheduler.take_output();
        if self.options.bug == Some(Bug::UsageIsNotStored) {
            changes.records.retain(|key, _| !format!("{key:?}").contains("Member"));
        }
        let is_stored = self.commit(&changes, controller.scheduler.state(), fate)?;
        if !is_stored && self.options.bug != Some(Bug::ActsBeforeCommit) {
            effects.clear();
        } else if fate == Fate::DiesAfterCommit {
            effects.truncate(self.dice.below(effects.len() + 1));
        }
        self.carry_out(&mut controller, effects);
        let is_answering = is_stored || self.options.bug == Some(Bug::AnswersBeforeCommit);
        self.answer(answers, is_answering, if fate == Fate::Fine { delay_odds } else { 2 });
        match fate {
            Fate::Fine => self.controller = Some(controller),
            _ => self.wires.iter_mut().for_each(|wire| wire.is_closed = true),
        }
        Ok(())
    }

    fn deliver(&mut self, controller: &mut Controller, delay_odds: usize) -> usize {
        let mut events = 0;
        for id in 0..self.wires.len() {
            let node = self.wires[id].node;
            while !self.wires[id].is_closed && !self.dice.one_in(delay_odds) {
                let (wire, name) = (&mut self.wires[id], self.nodes[node].name().clone());
                if let Some(message) = wire.up.pop_front() {
                    let is_first = !std::mem::replace(&mut wire.is_heard, true);
                    self.note(format_args!("wire {id} of {name} brings {message:?}"));
                    controller.hear(&name, id, is_first, message);
                } else if !wire.is_held || self.away_until[node] > self.elapsed + 20 {
                    wire.is_closed = true;
                    self.note(format_args!("wire {id} of {name} closes"));
                    controller.hang_up(&name, id);
                } else {
                    break;
                }
                events += 1;
            }
        }
        for (id, wire) in self.wires.iter_mut().enumerate().filter(|(_, wire)| wire.is_heard) {
            wire.is_closed |= controller.links.get(self.nodes[wire.node].name()) != Some(&id);
        }
        while let Some(attempt) = controller.prologs.pop_if(|_| !self.dice.one_in(delay_odds)) {
            controller.scheduler.prolog_done(attempt, if self.dice.one_in(20) { Err("no".into()) } else { Ok(()) });
            events += 1;
        }
        events
    }

    /// Returns the token of each command that was served, and the job that it got.
    fn serve(&mut self, controller: &mut Controller, delay_odds: usize) -> Vec<(u64, Option<JobId>)> {
        let mut answers = Vec::new();
        for index in 0..self.commands.len() {
            if !self.dice.one_in(delay_odds) {
                let command = self.commands[index].0.clone();
                let result = controller.serve(&command, &*self.storage);
                self.note(format_args!("{result:?} for {command:?}"));
                answers.push((command.token, result.unwrap_or_default()));
            }
        }
        answers
    }

    fn commit(&mut self, changes: &Changes, state: &State, fate: Fate) -> Result<bool> {
        let trouble = (fate == Fate::CommitFails).then_some(&mut self.dice);
        let is_stored = match fate {
            Fate::DiesBeforeCommit => false,
            _ if changes.is_empty() => true,
            Fate::CommitFails => self.storage.commit(changes, trouble).is_ok(),
            _ => self.storage.commit(changes, None).map(|()| true)?,
        };
        self.note(format_args!("{fate:?}, stored: {is_stored}"));
        if is_stored {
            self.published = state.clone();
            changes.ended.iter().try_for_each(|job| self.witness.see_end(job))?;
            self.witness.check_state(state, self.now())?;
        } else {
            self.in_doubt = Some(state.clone());
        }
        Ok(is_stored)
    }

    fn carry_out(&mut self, controller: &mut Controller, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Order(node, order) => {
                    self.note(format_args!("to {node}: {}", Brief(&order)));
                    if let Some(&wire) = controller.links.get(&node) {
                        self.wires[wire].down.push_back(order);
                    }
                }
                Effect::Prolog(job) => controller.prologs.push(job.attempt()),
                Effect::Epilog(_) | Effect::Mail(..) | Effect::Log(_) => {}
            }
        }
    }

    /// A command that gets no answer is made again.
    fn answer(&mut self, answers: Vec<(u64, Option<JobId>)>, is_answering: bool, loss_odds: usize) {
        for (token, id) in answers {
            let Some(index) = self.commands.iter().position(|(command, _)| command.token == token) else { continue };
            if is_answering && !self.dice.one_in(loss_odds) {
                let (command, _) = self.commands.remove(index);
                id.into_iter().for_each(|id| self.witness.see_answer(&command, id));
            } else if self.options.bug == Some(Bug::RetryTakesNewToken) {
                self.commands[index].0.token = self.dice.roll();
            }
        }
    }

    /// Starts the controller if it is not running, from a store that has to hold just what was last committed.
    pub fn revive_controller(&mut self) -> Result<()> {
        if self.controller.is_some() {
            return Ok(());
        }
        let is_power_cut = self.dice.one_in(2);
        self.note(format_args!("the controller starts; power was cut: {is_power_cut}"));
        self.storage.reopen(is_power_cut.then_some(&mut self.dice)).context("the store is lost")?;
        let stored = self.check_store()?;
        let in_doubt = self.in_doubt.take();
        let mut candidates = std::iter::once(&self.published).chain(&in_doubt);
        let is_stored = |state: &State| state.jobs().map(|job| &**job).eq(&stored);
        ensure!(candidates.any(is_stored), "a change is lost: the store's queue is not that of the last commit");
        let controller = Controller::start(self.config.clone(), &*self.storage, self.now())?;
        self.controller = Some(controller);
        self.run_controller(Fate::Fine, 2)
    }

    /// Returns the queue that it holds.
    pub fn check_store(&mut self) -> Result<Vec<Job>> {
        let read = || anyhow::Ok((self.storage.load(self.now())?.jobs, self.storage.history()?));
        let (live, history) = read().context("the store is lost")?;
        let live: Vec<_> = live.into_iter().map(Arc::unwrap_or_clone).collect();
        self.witness.check_store(&live, &history).map(|()| live)
    }
}

/// An order without the whole job in it.
struct Brief<'a>(&'a Order);

impl std::fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0 {
            Order::Launch(job, _) => write!(f, "Launch({}, {:?})", job.attempt(), job.run().map(|run| &run.nodes)),
            Order::AdmitStep(attempt, step) => write!(f, "AdmitStep({attempt}, {})", step.number),
            order => write!(f, "{order:?}"),
        }
    }
}
