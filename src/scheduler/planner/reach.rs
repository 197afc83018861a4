//! The most that a job could get by preempting. It rules out most waiting jobs without a search for victims.

use super::demand::Demand;
use super::placement::could_suffice;
use crate::model::{Job, Name, PreemptMode, Timestamp};
use crate::scheduler::nodes::Footprint;
use crate::scheduler::state::State;
use crate::scheduler::timeline::Resources;

/// The same for all jobs of one partition and QOS.
#[derive(Clone)]
pub struct Reach {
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
}

impl Reach {
    pub fn of(state: &State, partition: usize, qos: &Name, now: Timestamp) -> Self {
        let own = &state.config.partitions[partition];
        let gives_way = |other: &Job| {
            let mode = state.partitions_of(other).next().and_then(|its| state.preempt_mode(other, its));
            let is_open = |mode| mode == PreemptMode::Suspend || state.exempt_until(other) <= Some(now);
            mode.is_some_and(is_open) && state.outranks(qos, own, other)
        };
        let on_node = |node: usize| {
            let mut free = Resources::from(state.nodes[node].free());
            for tenant in &state.nodes[node].tenants {
                let run = tenant.run();
                if run.stop.is_some() || run.preemption.is_some() || gives_way(&tenant.job) {
                    for (free, held) in free.iter_mut().zip(&tenant.amounts) {
                        *free += held;
                    }
                }
            }
            NodeReach { node, footprint: Footprint::of(&state.topology.nodes[node], &free), free }
        };
        let ready = state.topology.partitions[partition].iter().copied().filter(|&node| state.nodes[node].is_ready());
        let nodes: Vec<_> = ready.map(on_node).collect();
        let ceiling = nodes.iter().map(|each| each.footprint).fold(Footprint::default(), Footprint::most_of_each);
        Self { nodes, ceiling }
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
