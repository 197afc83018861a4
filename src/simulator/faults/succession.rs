//! Changes of leader. The new one starts from what was committed, and the old one has not heard of it: its orders are
//! still on their way, and agents may dial it again.
//!
//! The daemon also asks its majority before it repeats an order. That is left out here, so the agents' refusal of an
//! earlier term has to be enough by itself.

use anyhow::Result;

use super::Bug;
use super::controller::Fate;
use super::node::FromNode;
use super::world::{Wire, World};
use crate::engine::{self, Engine, Event, LinkId, Output};
use crate::protocol::controllers::Term;

pub struct Deposed {
    engine: Engine,
    term: Term,
}

impl World {
    pub fn change_leader(&mut self, delay_odds: usize) -> Result<()> {
        // A commit that the old leader could not finish may or may not have reached the new one.
        let fate = if self.dice.one_in(4) { Fate::CommitFails } else { Fate::Fine };
        self.run_controller(fate, delay_odds)?;
        let in_flight: usize = self.wires.iter().filter(|wire| wire.is_held).map(|wire| wire.down.len()).sum();
        self.note(format_args!("another controller takes over, with {in_flight} orders in flight"));
        self.orders_overtaken += in_flight;
        let engine = self.controller.take().map(|old| old.engine).filter(|engine| engine.breakdown().is_none());
        self.deposed = engine.map(|engine| Deposed { engine, term: self.term });
        self.term.number += 1;
        self.revive_controller()
    }

    /// An agent that holds a wire to an old leader finds it silent in the end.
    pub fn notice_silence(&mut self, node: usize, is_calm: bool) {
        let term = self.term;
        if self.wire_of(node).is_some_and(|wire| wire.term != term) && (is_calm || self.dice.one_in(2)) {
            self.cut(node);
        }
    }

    /// The agent dials the old leader, and takes what that has to say unless it knows of a later one.
    pub fn dial_deposed(&mut self, index: usize) {
        let Some(Deposed { mut engine, term }) = self.deposed.take() else { return };
        let node = &mut self.nodes[index];
        let refuses = term.is_before(node.latest_term) && self.options.bug != Some(Bug::AgentIgnoresTerms);
        let welcome = engine::welcome(engine.scheduler().state(), node.name()).map(Box::new);
        if let Some(welcome) = welcome.filter(|_| !refuses && !node.is_incompatible) {
            node.outbox.clear();
            node.register();
            let Some(FromNode::Register(registration)) = node.outbox.drain(..).next() else { return };
            let link = LinkId(self.wires.len() as u64);
            engine.apply(Event::Connected { link, welcome, registration });
            // It has no majority, so it learns that it is deposed when it has something to commit.
            let Some(commit) = engine.pass().filter(|commit| commit.changes.is_empty()) else { return };
            engine.stored(commit.number);
            let down = engine.take_outputs().into_iter().filter_map(|output| match output {
                Output::Order { link: to, order, .. } if to == link => Some(order),
                _ => None,
            });
            let (up, down) = (Default::default(), down.collect());
            self.wires.push(Wire { node: index, term, up, down, unannounced: None, is_held: true, is_closed: true });
            self.note(format_args!("n{} dials the leader of term {}", index + 1, term.number));
        }
        self.deposed = Some(Deposed { engine, term });
    }
}
