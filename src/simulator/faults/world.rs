//! The controller, the nodes and the commands, with the wires between them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::Options;
use super::controller::Controller;
use super::dice::Dice;
use super::node::{FromNode, Node};
use super::site::Site;
use super::storage::{Maps, Storage, StoreOnDisk};
use super::succession::Deposed;
use super::witness::{Witness, check_agreement, check_left_alone};
use super::workload::{Command, Request};
use crate::config::Config;
use crate::engine::{self, Engine, Event, Time};
use crate::model::link::Order;
use crate::model::{Job, JobKind, Seconds, Timestamp};
use crate::protocol::agent::Welcome;
use crate::protocol::controllers::Term;
use crate::scheduler::State;

const BEGINNING: Timestamp = Timestamp(1_700_000_000);
/// How long a command goes on retrying.
const PATIENCE: Seconds = 120;

/// A connection. What arrives does so in order; when it breaks, each end learns of that in its own time.
pub struct Wire {
    pub node: usize,
    /// That of the controller at its other end.
    pub term: Term,
    pub up: VecDeque<FromNode>,
    pub down: VecDeque<Order>,
    /// What the agent was told, until the controller reads its first registration.
    pub unannounced: Option<Box<Welcome>>,
    /// The agent still holds its end.
    pub is_held: bool,
    /// The controller's end is gone.
    pub is_closed: bool,
}

pub struct World {
    pub dice: Dice,
    pub options: Options,
    /// True time, which the nodes keep.
    pub elapsed: Seconds,
    /// How far the controller's clock is off.
    pub skew: Seconds,
    pub controller: Option<Controller>,
    pub term: Term,
    /// The leader of an earlier term, for as long as it believes that it leads.
    pub deposed: Option<Deposed>,
    pub orders_overtaken: usize,
    /// As of the last commit that is known to have been made.
    pub published: State,
    pub nodes: Vec<Node>,
    /// Until when each node is cut off, or its agent dead or stopped.
    pub away_until: Vec<Seconds>,
    /// The position of each is its `LinkId`.
    pub wires: Vec<Wire>,
    /// Those without an answer, and when each was first made.
    pub commands: Vec<(Command, Seconds)>,
    /// The comings and goings of `srun` and `salloc` that the loop has yet to hear of.
    pub attendance: Vec<Event>,
    pub witness: Witness,
    pub diary: Vec<String>,
    /// What each commit that has failed since `published` would have stored.
    pub in_doubt: Vec<State>,
    pub site: Site,
    /// As the files have it.
    pub config: Arc<Config>,
    pub storage: Box<dyn Storage>,
    /// The faults have stopped.
    pub is_calm: bool,
}

impl World {
    pub fn new(seed: u64, options: Options) -> Result<Self> {
        let mut dice = Dice(seed);
        let site = Site::new(&mut dice, super::power::is_saved(seed));
        let config = site.config()?;
        let storage: Box<dyn Storage> = match options.uses_store {
            true => Box::new(StoreOnDisk::new(&mut dice, options.bug)?),
            false => Box::new(Maps::default()),
        };
        let time = Time { wall: Duration::from_secs(BEGINNING.0 as u64), monotonic: Duration::ZERO };
        let engine = Engine::new(config.clone(), Arc::default(), storage.load(BEGINNING)?, time);
        Ok(Self {
            dice,
            options,
            elapsed: 0,
            skew: 0,
            term: Term::default(),
            deposed: None,
            orders_overtaken: 0,
            published: engine.snapshot().state,
            controller: Some(Controller::new(engine)),
            nodes: config.nodes.iter().map(|spec| Node::new(spec.clone(), options.bug)).collect(),
            away_until: vec![0; config.nodes.len()],
            wires: Vec::new(),
            commands: Vec::new(),
            witness: Witness::default(),
            diary: Vec::new(),
            in_doubt: Vec::new(),
            attendance: Vec::new(),
            is_calm: false,
            site,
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

    /// An `srun` or `salloc` exits, or loses its way to the controller.
    pub fn lose_attendant(&mut self) {
        let attended = Vec::from_iter(self.published.jobs().filter(|job| job.spec.kind == JobKind::Attended));
        if let Some(job) = attended.get(self.dice.below(attended.len())) {
            let event = if self.dice.one_in(3) { Event::AttendantCutOff(job.id) } else { Event::AttendantLeft(job.id) };
            self.attendance.push(event);
        }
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
            ensure!(!self.nodes[index].is_incompatible, "n{} is sent an order that it cannot read", index + 1);
            self.note(format_args!("n{} obeys {}", index + 1, Brief(&order)));
            if matches!(order, Order::Reboot(_)) {
                self.run_reboot_program(index);
                return Ok(());
            }
            if let Some(attempt) = self.nodes[index].obey(order, &mut self.dice) {
                self.witness.see_start(&self.nodes[index], attempt)?;
            }
        }
        self.wire_of(index).into_iter().for_each(|wire| wire.is_held = !(wire.is_closed && wire.down.is_empty()));
        let (term, is_calm) = (self.term, most == usize::MAX);
        self.notice_silence(index, is_calm);
        if self.wire_of(index).is_none() && self.deposed.is_some() && !is_calm && self.dice.one_in(2) {
            self.dial_deposed(index);
        }
        if self.wire_of(index).is_none() && self.controller.is_some() {
            self.nodes[index].latest_term = Some(term);
            let up = self.nodes[index].is_incompatible.then_some(FromNode::Incompatible).into_iter().collect();
            let down = VecDeque::new();
            let unannounced = engine::welcome(&self.published, self.nodes[index].name()).map(Box::new);
            self.wires.push(Wire { node: index, term, up, down, unannounced, is_held: true, is_closed: false });
            self.nodes[index].outbox.clear();
            self.nodes[index].register();
        }
        let said = std::mem::take(&mut self.nodes[index].outbox);
        let is_listening = self.controller.as_ref().is_some_and(|controller| controller.engine.breakdown().is_none());
        let is_incompatible = self.nodes[index].is_incompatible;
        let Some(wire) = self.wire_of(index) else { return Ok(()) };
        let is_heard = is_listening && wire.term == term && wire.unannounced.is_none() && !wire.is_closed;
        if is_incompatible {
            return if is_heard { check_left_alone(index, &self.published) } else { Ok(()) };
        }
        wire.up.extend(said);
        if is_heard && wire.down.is_empty() { check_agreement(&self.nodes[index], &self.published) } else { Ok(()) }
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
pub struct Brief<'a>(pub &'a Order);

impl std::fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0 {
            Order::Launch(job, _) => write!(f, "Launch({}, {:?})", job.attempt(), job.run().map(|run| &run.nodes)),
            Order::AdmitStep(attempt, step) => write!(f, "AdmitStep({attempt}, {})", step.number),
            order => write!(f, "{order:?}"),
        }
    }
}
