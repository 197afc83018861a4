//! Where a job could run if nothing else did.

use super::demand::Demand;
use super::placement::{Offer, Score, could_suffice, place};
use crate::model::{Reservation, ReservationFlag};
use crate::scheduler::nodes::{Inventory, Machine};
use crate::scheduler::plan::Placement;
use crate::scheduler::state::State;
use crate::scheduler::timeline::Resources;

/// The nodes that could ever take a share of a job.
pub struct Candidates<'a> {
    pub state: &'a State,
    pub demand: &'a Demand,
    pub reservation: Option<&'a Reservation>,
    inventory: &'a Inventory,
    /// `Demand::threshold` of each class of node.
    thresholds: Vec<Option<Resources>>,
    /// Nodes that are other components'.
    taken: &'a [usize],
}

impl<'a> Candidates<'a> {
    pub fn new(state: &'a State, demand: &'a Demand) -> Self {
        Self::among(&state.topology, state, demand)
    }

    /// As if no GPU were out of service.
    pub fn when_sound(state: &'a State, demand: &'a Demand) -> Self {
        Self::among(state.topology.sound(), state, demand)
    }

    fn among(inventory: &'a Inventory, state: &'a State, demand: &'a Demand) -> Self {
        let thresholds = inventory.classes.iter().map(|&node| demand.threshold(&inventory.nodes[node])).collect();
        let reservation = demand.spec.reservation.as_ref().and_then(|name| state.reservation(name));
        Self { state, demand, reservation, inventory, thresholds, taken: &[] }
    }

    pub fn as_if_sound(&self) -> Self {
        Self::when_sound(self.state, self.demand).without(self.taken)
    }

    pub fn without(self, taken: &'a [usize]) -> Self {
        Self { taken, ..self }
    }

    /// Only those that also have the features that the job prefers.
    pub fn preferred(mut self) -> Option<Self> {
        let (preference, inventory) = (self.demand.needs().preference.as_ref()?, self.inventory);
        for (threshold, &node) in self.thresholds.iter_mut().zip(&inventory.classes) {
            if !preference.each.accepts(&inventory.nodes[node].spec.features) {
                *threshold = None;
            }
        }
        Some(self)
    }

    /// The job's reservation, if that keeps it to its own nodes and times.
    pub fn bounds(&self) -> Option<&'a Reservation> {
        self.reservation?.bounding()
    }

    pub fn machine(&self, node: usize) -> &'a Machine {
        &self.inventory.nodes[node]
    }

    pub fn partition_nodes(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.state.topology.partitions[self.demand.partition].iter().copied()
    }

    /// Whether the job's own lists of nodes, and its reservation, leave it this node.
    pub fn is_allowed(&self, node: usize) -> bool {
        let (needs, name) = (self.demand.needs(), &self.machine(node).spec.name);
        let is_full = needs.required_nodes.len() >= self.demand.max_nodes as usize;
        let reserved = self.bounds().filter(|each| !each.nodes.is_empty() && !each.has(ReservationFlag::AnyNodes));
        !needs.excluded_nodes.contains(name)
            && !self.taken.contains(&node)
            && (!is_full || needs.required_nodes.contains(name))
            && reserved.is_none_or(|reservation| reservation.nodes.iter().any(|each| each.node == *name))
    }

    pub fn threshold(&self, node: usize) -> Option<&Resources> {
        self.thresholds[self.machine(node).class].as_ref().filter(|_| self.is_allowed(node))
    }

    pub fn offer(&self, node: usize, free: Resources) -> Option<Offer> {
        let mut room = self.demand.room(self.machine(node), &free)?;
        if let Some(tasks) = self.demand.needs().tasks_on(&self.machine(node).spec.name) {
            room.tasks = Some(tasks.into()).filter(|tasks| (1..=room.tasks).contains(tasks))?;
        }
        // A job takes the nodes of its reservation first, and of the others those that are on.
        let is_its_own =
            |reservation: &Reservation| reservation.nodes.iter().any(|each| each.node == self.machine(node).spec.name);
        let is_outside = self.reservation.is_some_and(|each| each.has(ReservationFlag::Flex) && !is_its_own(each));
        let is_asleep = self.state.config.power.is_on() && self.state.nodes[node].is_asleep();
        Some(Offer { node, free, room, cost: 2 * i64::from(is_outside) + i64::from(is_asleep) })
    }

    /// Where the job would run if the nodes that `usable` picks were empty.
    pub fn on_empty(&self, usable: impl Fn(usize) -> bool) -> Option<Placement> {
        let mut rooms: Vec<Option<Offer>> = vec![None; self.thresholds.len()];
        let nodes = self.partition_nodes().filter(|&node| self.threshold(node).is_some() && usable(node));
        let offers = nodes.filter_map(|node| {
            let machine = self.machine(node);
            let alike = &mut rooms[machine.class];
            if alike.is_none() || self.demand.needs().layout.is_some() {
                *alike = self.offer(node, machine.capacity.clone());
            }
            let mut reserved = self.bounds().into_iter().flat_map(|reservation| &reservation.nodes);
            if let Some(part) = reserved.find(|each| each.node == machine.spec.name && each.cpus.is_some()) {
                let mut free = machine.capacity.clone();
                for (position, amount) in machine.reserved_amounts(part) {
                    free[position] = free[position].min(amount);
                }
                return self.offer(node, free);
            }
            Some(Offer { node, ..alike.clone()? })
        });
        let needs = self.demand.needs();
        let any_will_do = self.demand.max_nodes == 1 && needs.constraint.is_none();
        let offers: Vec<_> = if any_will_do {
            offers.filter(|offer| could_suffice(self.demand, 1, [offer.room].into_iter())).take(1).collect()
        } else {
            offers.collect()
        };
        place(self.demand, self.inventory, &offers, |_, _| Score::default())
    }
}
