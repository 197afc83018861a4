//! What of each node is in use, and what a job could really have of the rest.

use std::cmp::Reverse;

use super::layout::{Section, Text};
use super::scene::Scene;
use super::words;
use crate::controller::http::{is_node_hidden, nobody};
use crate::controller::queries;
use crate::controller::shared::Shared;
use crate::model::{GPU, IndexSet, Name, Partition, Timestamp, divides_gpus};
use crate::protocol::views::{BaseState, Gap, NodePlan, NodeView, Room};
use crate::scheduler::State;

/// More than any host holds: a count past it is no count of cards.
const MAX_CARDS: u64 = 256;

pub struct Machine {
    pub view: NodeView,
    pub plan: NodePlan,
    /// What a job could start with now, in each partition that is shown.
    pub offers: Vec<(Name, Gap)>,
    pub cards: Vec<Card>,
}

pub struct Card {
    pub model: Name,
    pub index: u32,
    pub state: CardState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CardState {
    InUse,
    Free,
    /// No job has it, and none could have it now, for this reason.
    Unavailable(&'static str),
}

pub fn machines(shared: &Shared, state: &State, now: Timestamp) -> Vec<Machine> {
    let views = queries::cluster(shared, state, &nobody()).map(|cluster| cluster.nodes).unwrap_or_default();
    let plans = queries::plan(state, &nobody(), now).unwrap_or_default().nodes;
    let machine = |(mut view, plan): (NodeView, NodePlan)| {
        view.partitions.retain(|name| state.config.partition(name).is_some_and(|partition| !partition.hidden));
        let partitions = view.partitions.iter().filter_map(|name| state.config.partition(name));
        let gaps = |partition: &Partition| {
            let name = partition.name.clone();
            queries::gaps_in(state, partition, &view.spec, &plan.gaps).into_iter().map(move |gap| (name.clone(), gap))
        };
        let is_kept = view.owner.is_some() || view.mcs_label.is_some();
        let offers = partitions.filter(|_| !is_kept).flat_map(gaps).collect();
        let mut machine = Machine { view, plan, offers, cards: Vec::new() };
        machine.cards = machine.count_cards();
        machine
    };
    let all = views.into_iter().zip(plans).enumerate();
    let shown =
        all.filter(|(index, (view, _))| !is_node_hidden(state, *index) && view.state().base != BaseState::Future);
    shown.map(|(_, both)| machine(both)).collect()
}

impl Machine {
    pub fn name(&self) -> &Name {
        &self.view.spec.name
    }

    /// The most of each that some job could start with.
    pub fn free(&self) -> Room {
        self.offers.iter().fold(Room::default(), |most, (_, Gap { room, .. })| Room {
            cpus: most.cpus.max(room.cpus),
            memory_mb: most.memory_mb.max(room.memory_mb),
            gpus: most.gpus.max(room.gpus),
        })
    }

    pub fn is_troubled(&self) -> bool {
        self.view.state().is_closed() || self.view.state().silent
    }

    fn obstacle(&self) -> &'static str {
        let (view, state) = (&self.view, self.view.state());
        let has_room = view.cpu_counts()[1] > 0 && view.allocated.memory_mb < view.spec.memory_mb;
        match () {
            () if state.drain => "drained",
            () if state.base == BaseState::Down => "down",
            () if state.silent => "not responding",
            () if state.reserved => "reserved",
            () if !self.plan.open => "not ready",
            () if view.owner.is_some() || view.mcs_label.is_some() => "kept for one user",
            () if !has_room => "no CPU or memory left",
            () if self.offers.is_empty() && !view.planned => "partition closed",
            () => "kept for a job or reservation",
        }
    }

    fn count_cards(&self) -> Vec<Card> {
        let pools = || self.view.spec.gres.iter().zip(&self.view.gres_used);
        let held = pools().filter(|(pool, _)| pool.name == GPU || divides_gpus(&pool.name));
        let held: IndexSet = held.flat_map(|(_, used)| used.devices.iter()).collect();
        let (mut cards, mut free) = (Vec::new(), self.free().gpus);
        for (pool, used) in pools().filter(|(pool, _)| pool.name == GPU) {
            for position in 0..pool.count.min(MAX_CARDS) {
                let index = cards.len() as u32;
                let state = if held.contains(index) || (used.devices.is_empty() && position < used.count) {
                    CardState::InUse
                } else if self.view.withheld_gpus.as_ref().is_some_and(|(faulty, _)| faulty.contains(index)) {
                    CardState::Unavailable("faulty")
                } else if free > 0 {
                    free -= 1;
                    CardState::Free
                } else {
                    CardState::Unavailable(self.obstacle())
                };
                cards.push(Card { model: pool.kind.clone().unwrap_or("GPU".into()), index, state });
            }
        }
        cards
    }

    pub fn squares(&self) -> Text {
        let square = |card: &Card| {
            let (class, word) = match card.state {
                CardState::InUse => ("running", "in use"),
                CardState::Free => ("free", "free"),
                CardState::Unavailable(why) => ("closed", why),
            };
            (class, format!("{} {}: {word}", card.model, card.index))
        };
        let free = self.cards.iter().filter(|card| card.state == CardState::Free).count();
        let aside = self.cards.first().map(|card| format!("{}, {free} free", card.model)).unwrap_or_default();
        Text { squares: self.cards.iter().map(square).collect(), aside, ..Text::default() }
    }
}

/// The best `most` offers of each partition. One that another outdoes in every way is left out.
pub fn offers<'m>(scene: &Scene, machines: impl IntoIterator<Item = &'m Machine>, most: usize) -> Section {
    let mut all: Vec<_> =
        machines.into_iter().flat_map(|it| it.offers.iter().map(move |offer| (offer, it.name()))).collect();
    let measures = |Gap { room, longest }: &Gap| {
        [room.gpus, room.cpus, room.memory_mb, longest.map_or(u64::MAX, i64::unsigned_abs)]
    };
    all.sort_by_key(|((partition, gap), _)| (scene.state().partition_index(partition), Reverse(measures(gap))));
    let mut rows = Vec::new();
    for of_partition in all.chunk_by(|a, b| a.0.0 == b.0.0) {
        let mut listed: Vec<[u64; 4]> = Vec::new();
        for alike in of_partition.chunk_by(|a, b| a.0.1 == b.0.1) {
            let (partition, gap) = alike[0].0;
            let is_outdone =
                listed.iter().any(|other| other.iter().zip(measures(gap)).all(|(theirs, own)| *theirs >= own));
            if is_outdone || listed.len() == most {
                continue;
            }
            listed.push(measures(gap));
            rows.push(vec![
                words::size_of(gap.room.cpus, words::rounded_down(gap.room.memory_mb), gap.room.gpus as f64).into(),
                gap.longest.map_or("any time".into(), |longest| format!("up to {}", words::span(longest))).into(),
                partition_text(scene, partition),
                scene.nodes(alike.iter().map(|(_, node)| *node)),
            ]);
        }
    }
    let headers = ["On one node", "For", "Partition", "Nodes"];
    Section::table("offers", "A job could start now with", &headers, rows, "Nothing: a new job would have to wait.")
}

fn partition_text(scene: &Scene, name: &Name) -> Text {
    let Some(partition) = scene.state().config.partition(name).filter(|_| !scene.private().partitions) else {
        return Text::default();
    };
    let lists = [&partition.allow_groups, &partition.allow_accounts, &partition.allow_qos];
    Text::from(name).aside(if lists.iter().any(|list| !list.is_empty()) { "not open to all" } else { "" })
}
