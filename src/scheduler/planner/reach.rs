//! The most that a job could get by preempting. It rules out most waiting jobs without a search for victims.

use std::sync::Arc;

use super::demand::Demand;
use super::placement::could_suffice;
use crate::model::{Job, Name, PreemptMode, Timestamp};
use crate::scheduler::nodes::{Footprint, Node};
use crate::scheduler::state::State;
use crate::scheduler::timeline::{Resources, Span};

/// The same for all jobs of one partition and QOS.
#[derive(Clone)]
pub struct Reach {
    /// In order of position.
    nodes: Vec<NodeReach>,
    /// The most of each that any node has.
    pub ceiling: Footprint,
}

/// What would be free on a node if every tenant were gone that is leaving or could be preempted.
#[derive(Clone)]
struct NodeReach {
    node: usize,
    free: Resources,
    footprint: Footprint,
    /// It holds for as long as the node is this one, and until a tenant's exemption ends.
    of: Arc<Node>,
    holds: Span,
}

impl NodeReach {
    fn of(state: &State, node: usize, partition: usize, qos: &Name, now: Timestamp) -> Self {
        let gives_way_from = |other: &Job| {
            let mode = state.preempt_mode(other, state.partitions_of(other).next()?)?;
            let from = if mode == PreemptMode::Suspend { Some(now) } else { state.exempt_until(other) };
            state.outranks(qos, &state.config.partitions[partition], other).then_some(from.unwrap_or(now))
        };
        let of = state.nodes[node].clone();
        let (mut free, mut holds) = (Resources::from(of.free()), Span { start: now, end: Timestamp::NEVER });
        for tenant in &of.tenants {
            let is_leaving = tenant.run().stop.is_some() || tenant.run().preemption.is_some();
            match if is_leaving { Some(now) } else { gives_way_from(&tenant.job) } {
                Some(from) if from <= now => {
                    free.iter_mut().zip(&tenant.amounts).for_each(|(free, held)| *free += held)
                }
                Some(from) => holds.end = holds.end.min(from),
                None => {}
            }
        }
        Self { node, footprint: Footprint::of(&state.topology.nodes[node], &free), free, of, holds }
    }
}

impl Reach {
    /// Looks at the tenants of only those nodes that have changed since the `earlier` one was worked out.
    pub fn of(state: &State, partition: usize, qos: &Name, now: Timestamp, earlier: Option<&Self>) -> Self {
        let earlier = earlier.map_or(&[][..], |earlier| &earlier.nodes);
        let on_node = |node: usize| {
            let afresh = || NodeReach::of(state, node, partition, qos, now);
            let known = earlier.binary_search_by_key(&node, |each| each.node).ok().map(|at| &earlier[at]);
            let holds = |known: &&NodeReach| {
                Arc::ptr_eq(&known.of, &state.nodes[node]) && (known.holds.start..known.holds.end).contains(&now)
            };
            let kept = known.filter(holds).inspect(|known| debug_assert_eq!(known.free, afresh().free));
            kept.cloned().unwrap_or_else(afresh)
        };
        let ready = state.topology.partitions[partition].iter().copied().filter(|&node| state.nodes[node].is_ready());
        let mut nodes: Vec<_> = ready.map(on_node).collect();
        nodes.sort_by_key(|each| each.node);
        let ceiling = nodes.iter().map(|each| each.footprint).fold(Footprint::default(), Footprint::most_of_each);
        Self { nodes, ceiling }
    }

    /// The nodes on which at least so much could be had.
    pub fn nodes_with(&self, floor: Footprint) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter(move |each| each.footprint.covers(floor)).map(|each| each.node)
    }

    pub fn could_suffice(&self, state: &State, demand: &Demand) -> bool {
        let (demand, mut rooms) = (demand.narrowest(), Vec::new());
        let floor = demand.floor();
        for each in self.nodes.iter().filter(|each| each.footprint.covers(floor)) {
            rooms.extend(demand.room(&state.topology.nodes[each.node], &each.free));
        }
        could_suffice(&demand, rooms.len(), rooms.into_iter())
    }
}
