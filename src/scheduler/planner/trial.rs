//! One job against the board: what the attempts to start it, preempt for it and book for it have in common.

use std::sync::Arc;

use super::binding::bind;
use super::board::Board;
use super::candidates::Candidates;
use super::decision::Decision;
use super::demand::Demand;
use super::queue::{Queue, QueueKey};
use super::search::Search;
use crate::model::{Grant, Job, JobId, Seconds, TimeLimit, Timestamp, Tres};
use crate::scheduler::accounting::{Accounting, LimitHit};
use crate::scheduler::jobs::Wait;
use crate::scheduler::nodes::{Node, add_licenses, tres_of};
use crate::scheduler::plan::{Placement, Portion, ShapeHash};
use crate::scheduler::state::State;

/// How long a slot range waits for jobs that are completing.
const CLEARING: Seconds = 10;

pub struct Trial<'a> {
    pub state: &'a State,
    pub now: Timestamp,
    pub queue: &'a Queue,
    pub board: &'a mut Board,
    pub job: &'a Arc<Job>,
    pub key: QueueKey,
    pub mode: Mode,
}

/// How a rehearsal plans differently from the real pass.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    /// A job that books wherever it stands in the queue, so that its start can be told.
    pub focus: Option<JobId>,
    /// Bookings that still fit stay as they are, without a search for a sooner place.
    pub trusts_plan: bool,
    /// See `Board::is_rough`.
    pub is_rough: bool,
}

impl Trial<'_> {
    pub fn search<'s>(&'s self, demand: &'s Demand) -> Search<'s> {
        Search::new(Candidates::new(self.state, demand), self.job, self.board, self.now)
    }

    pub fn shape(&self) -> ShapeHash {
        self.queue.shape_of(&self.key).hash
    }

    pub fn refuse(&self, cause: Wait) -> Decision {
        Decision::Refuse { shape: self.shape(), cause }
    }

    /// Jobs that were cancelled together leave one by one, and a slot range would get only what the first one frees.
    /// So if any job is leaving these nodes, they are closed until the next plan. Says whether they were.
    pub fn close_while_clearing(&mut self, placement: &Placement) -> bool {
        let mut tenants = placement.iter().flat_map(|portion| &self.state.nodes[portion.node].tenants);
        let is_clearing =
            tenants.any(|tenant| tenant.run().stop.as_ref().is_some_and(|stop| self.now - stop.at < CLEARING));
        if is_clearing {
            for portion in placement {
                self.board.close(portion.node);
            }
        }
        is_clearing
    }

    /// Checks the job's limits against a placement, which whole cores and nodes can make larger than the request.
    pub fn check_placement(
        &self,
        accounts: &Accounting,
        demand: &Demand,
        placement: &Placement,
    ) -> Result<(), LimitHit> {
        let state = self.state;
        if !state.config.accounting.enforce_limits {
            return Ok(());
        }
        let on_empty = |portion: &Portion| {
            let machine = &state.topology.nodes[portion.node];
            bind(demand, machine, &Node::new(machine, self.now), portion)
        };
        let nodes: Vec<_> = placement.iter().map(on_empty).collect();
        let partition = &state.config.partitions[demand.partition];
        let limit = demand.spec.time_min.map_or(demand.time_limit, TimeLimit::of);
        accounts.check_placed(self.job, partition, (&self.tres_for(demand, &nodes), &nodes), limit, self.now)
    }

    pub fn tres_for(&self, demand: &Demand, nodes: &[Grant]) -> Tres {
        let config = &self.state.config;
        let mut tres = tres_of(nodes, config);
        add_licenses(&mut tres, config, &demand.needs().licenses);
        Tres { billing: self.state.accounting.billing(&config.partitions[demand.partition], &tres), ..tres }
    }
}
