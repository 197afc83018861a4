//! Starting a job that fits, with as much of a range as it can have.

use std::borrow::Cow;
use std::sync::Arc;

use super::binding::bind;
use super::board::Board;
use super::candidates::Candidates;
use super::demand::{Demand, greatest};
use super::pass::Verdict;
use super::placement::{Placement, Portion, Score, place};
use super::queue::{Refusal, Turn};
use super::search::{Fate, Search};
use crate::model::{Grant, Job, Run, TimeLimit, Tres};
use crate::scheduler::Scheduler;
use crate::scheduler::accounting::{Accounting, LimitHit};
use crate::scheduler::tenancy::Node;
use crate::scheduler::timeline::Span;
use crate::scheduler::topology::{add_licenses, tres_of};
use crate::scheduler::wait::Wait;

/// How long a slot range waits for jobs that are completing.
const CLEARING: crate::model::Seconds = 10;

impl Scheduler {
    pub(super) fn try_to_start(&mut self, turn: Turn, job: &Arc<Job>, demand: &Demand, board: &mut Board) -> Verdict {
        // More than it preempted for would be what others preempted for.
        let mut demand =
            if self.queue.preemptors.contains(&job.id) { demand.narrowest() } else { Cow::Borrowed(demand) };
        let Some(mut found) = self.find_start(turn, job, &demand, board) else {
            return Verdict::Refused(Refusal::NoRoom);
        };
        if let Some(most) = demand.needs().max_tasks {
            let partition = &self.state.config.partitions[demand.partition];
            let tasks = greatest(demand.total.tasks, most.into(), |tasks| {
                let wider = demand.with_tasks(tasks as u32);
                let tres = wider.requested(&self.state);
                let is_allowed = self.state.accounting.check_start(job, partition, &tres, found.1, self.now).is_ok();
                is_allowed && self.find_start(turn, job, &wider, board).map(|better| found = better).is_some()
            });
            if tasks < most.into() && self.close_while_clearing(&found.0, board) {
                return Verdict::Refused(Refusal::NoRoom);
            }
            demand = Cow::Owned(demand.with_tasks(tasks as u32));
        }
        // A limit may allow only some of a range of nodes.
        while found.0.len() > demand.min_nodes as usize
            && self.check_placement(&self.state.accounting, job, &demand, &found.0).is_err()
        {
            let mut narrower = demand.as_ref().clone();
            narrower.max_nodes = found.0.len() as u32 - 1;
            let Some(fewer) = self.find_start(turn, job, &narrower, board) else { break };
            (found, demand) = (fewer, Cow::Owned(narrower));
        }
        self.start_on(turn, job, &demand, &found.0, found.1, board)
    }

    /// Jobs that were cancelled together leave one by one, and a slot range would be cut at the first to go. So nothing
    /// starts on its nodes until the last has gone. Says whether any is leaving.
    pub(super) fn close_while_clearing(&self, placement: &Placement, board: &mut Board) -> bool {
        let mut tenants = placement.iter().flat_map(|portion| &self.state.nodes[portion.node].tenants);
        let is_clearing =
            tenants.any(|tenant| tenant.run().stop.as_ref().is_some_and(|stop| self.now - stop.at < CLEARING));
        placement.iter().filter(|_| is_clearing).for_each(|portion| board.free[portion.node] = [0; 3]);
        is_clearing
    }

    /// Whether the job's limits would let it have this, which whole cores and whole nodes can make more than it asked for.
    pub(super) fn check_placement(
        &self,
        accounts: &Accounting,
        job: &Job,
        demand: &Demand,
        placement: &Placement,
    ) -> Result<(), LimitHit> {
        let state = &self.state;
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
        accounts.check_placed(job, partition, (&self.tres_for(demand, &nodes), &nodes), limit, self.now)
    }

    fn tres_for(&self, demand: &Demand, nodes: &[Grant]) -> Tres {
        let config = &self.state.config;
        let mut tres = tres_of(nodes, config);
        add_licenses(&mut tres, config, &demand.needs().licenses);
        Tres { billing: self.state.accounting.billing(&config.partitions[demand.partition], &tres), ..tres }
    }

    fn find_start(&self, turn: Turn, job: &Job, demand: &Demand, board: &Board) -> Option<(Placement, TimeLimit)> {
        let guess = self.guess(&turn, job, demand);
        let on = |nodes| {
            let mut search = Search::new(nodes, job, board, self.now);
            search.guess = guess;
            search.longest_start()
        };
        let nodes = || Candidates::new(&self.state, demand);
        let preferred = demand.needs().preference.as_ref().and_then(|_| on(nodes().preferred()?));
        preferred.or_else(|| on(nodes()))
    }

    pub(super) fn start_on(
        &mut self,
        turn: Turn,
        job: &Arc<Job>,
        demand: &Demand,
        placement: &Placement,
        limit: TimeLimit,
        board: &mut Board,
    ) -> Verdict {
        let state = &self.state;
        let partition = &state.config.partitions[demand.partition];
        let grants =
            placement.iter().map(|each| bind(demand, &state.topology.nodes[each.node], &state.nodes[each.node], each));
        let nodes: Vec<_> = grants.collect();
        let tres = self.tres_for(demand, &nodes);
        if let Err(hit) = state.accounting.check_placed(job, partition, (&tres, &nodes), limit, self.now) {
            self.note_obstacle(turn, Wait::Limit(hit));
            return Verdict::Refused(Refusal::Barred);
        }

        let run = Run {
            partition: partition.name.clone(),
            started: self.now,
            nodes,
            tres,
            priority: state.accounting.priority(job, partition).value(),
            backfilled: state.plan.heads[demand.partition].is_some(),
            configuring: !state.config.controller.prolog.is_empty(),
            ..Run::default()
        };
        // The board follows a plain start; what else a start can change calls for a new plan.
        let needs_new_plan = self.stale || state.plan.booking(job.id).is_some() || job.spec.reservation.is_some();
        let licenses = state.license_amounts(&demand.needs().licenses);
        let has_guessed = self.guess(&turn, job, demand).is_some();
        self.queue.preemptors.remove(&job.id);
        let started = self.start(job, run, limit, demand.memory);
        self.stale = needs_new_plan;
        board.has_guessed |= has_guessed;
        board.settle(&self.state, started.id);
        board.licenses.take(Span::until(self.state.tenures[&started.id].end), &licenses);
        if let Some(accounts) = &mut board.booked_accounts {
            accounts.observe(None, Some(&started), self.now);
        }
        self.follow_idle_users();
        Verdict::Started
    }
}

impl Search<'_> {
    /// A start now with the job's time limit, or with as much of it above `--time-min` as the board allows.
    fn longest_start(mut self) -> Option<(Placement, TimeLimit)> {
        let spec = &self.job.spec;
        if let Some(deadline) = spec.deadline {
            self.limit = self.limit.min(TimeLimit::of((deadline - self.now) / 60 * 60).max(TimeLimit::Seconds(60)));
        }
        let asked = self.limit;
        if let Some(placement) = self.start_now() {
            return Some((placement, asked));
        }
        self.limit = Some(TimeLimit::of(spec.time_min?)).filter(|&least| least < asked)?;
        let placement = self.start_now()?;
        let shortages = placement.iter().map(|each| self.profile(each.node).first_shortage(self.now, &each.amounts));
        let gap_ends = shortages.fold(self.license_profile().first_shortage(self.now, &self.licenses), Ord::min);
        let gap = gap_ends - self.now - self.nodes.state.config.scheduling.duration_offset;
        Some((placement, TimeLimit::of(gap / 60 * 60).clamp(self.limit, asked)))
    }

    /// Whether the job would start now if nothing were booked.
    pub(super) fn fits_beside_tenants(&self) -> bool {
        let state = self.nodes.state;
        let nodes = self.nodes.partition_nodes().filter(|&node| self.nodes.threshold(node).is_some());
        let free = |node: usize| self.usable_now(node, state.nodes[node].free().into(), &|_| Fate::Stays);
        let offers: Vec<_> = nodes.filter_map(|node| self.nodes.offer(node, free(node)?)).collect();
        place(self.nodes.demand, &state.topology, &offers, |_, _| Score::default()).is_some()
    }
}
