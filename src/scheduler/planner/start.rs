//! Starting a job that fits, with as much of a range as it can have.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::binding::bind;
use super::candidates::Candidates;
use super::decision::{Decision, Start};
use super::demand::{Demand, greatest};
use super::search::{Fit, Search};
use super::trial::Trial;
use crate::model::{GPU, Run, TimeLimit};
use crate::scheduler::jobs::Wait;
use crate::scheduler::plan::{Placement, Portion};

impl Trial<'_> {
    /// `None` if there is no room for it now.
    pub fn try_to_start(&mut self, demand: &Demand) -> Option<Decision> {
        let state = self.state;
        let mut magnets = state
            .reservations
            .iter()
            .filter(|each| state.draws(each, self.job, demand.time_limit, self.now))
            .collect::<Vec<_>>()
            .into_iter();
        let drawn = magnets.find_map(|magnet| {
            let mut inside = demand.clone();
            Arc::make_mut(&mut inside.spec).reservation = Some(magnet.name.clone());
            self.start_as(&inside)
        });
        drawn.or_else(|| self.start_as(demand))
    }

    fn start_as(&mut self, demand: &Demand) -> Option<Decision> {
        // A job that preempted takes only its minimum, since the rest was freed for other jobs.
        let mut demand =
            if self.queue.preemptors.contains(&self.job.id) { demand.narrowest() } else { Cow::Borrowed(demand) };
        let mut fit = self.find_start(&demand)?;
        if let Some(most) = demand.needs().max_tasks {
            let partition = &self.state.config.partitions[demand.partition];
            let tasks = greatest(demand.total.tasks, most.into(), |tasks| {
                let wider = demand.with_tasks(tasks as u32);
                let tres = wider.requested(self.state);
                if self.state.accounting.check_start(self.job, partition, &tres, fit.limit, self.now).is_err() {
                    return false;
                }
                let Some(better) = self.find_start(&wider) else { return false };
                fit = better;
                true
            });
            if tasks < most.into() && self.close_while_clearing(&fit.placement) {
                return None;
            }
            demand = Cow::Owned(demand.with_tasks(tasks as u32));
        }
        // A limit may allow only some of a range of nodes.
        while fit.placement.len() > demand.min_nodes as usize
            && self.check_placement(&self.state.accounting, &demand, &fit.placement).is_err()
        {
            let mut narrower = demand.as_ref().clone();
            narrower.max_nodes = fit.placement.len() as u32 - 1;
            let Some(fewer) = self.find_start(&narrower) else { break };
            (fit, demand) = (fewer, Cow::Owned(narrower));
        }
        if let Some((typed, fit)) = self.on_allowed_gpus(&demand, &fit) {
            return Some(self.start_on(&typed, &fit.placement, fit.limit));
        }
        Some(self.start_on(&demand, &fit.placement, fit.limit))
    }

    /// A job that takes any GPU may have been given a kind that its limits bar. This tries each of the others.
    fn on_allowed_gpus(&self, demand: &Demand, fit: &Fit) -> Option<(Demand, Fit)> {
        let is_allowed =
            |demand: &Demand, fit: &Fit| self.check_placement(&self.state.accounting, demand, &fit.placement).is_ok();
        if !demand.gres.iter().any(|need| need.name == GPU && need.kind.is_none()) || is_allowed(demand, fit) {
            return None;
        }
        let inventory = &self.state.topology;
        let pools = inventory.classes.iter().flat_map(|&node| inventory.nodes[node].pools(GPU));
        let kinds: BTreeSet<_> = pools.filter_map(|(_, pool)| pool.kind.as_ref()).collect();
        kinds.into_iter().map(|kind| demand.with_gpus_of(kind)).find_map(|typed| {
            let fit = self.find_start(&typed).filter(|fit| is_allowed(&typed, fit))?;
            Some((typed, fit))
        })
    }

    fn find_start(&self, demand: &Demand) -> Option<Fit> {
        let on = |nodes| Search::new(nodes, self.job, self.board, self.now).longest_start();
        let nodes = || Candidates::new(self.state, demand);
        let preferred = demand.needs().preference.as_ref().and_then(|_| on(nodes().preferred()?));
        preferred.or_else(|| on(nodes()))
    }

    pub fn start_on(&mut self, demand: &Demand, placement: &Placement, limit: TimeLimit) -> Decision {
        let (state, job) = (self.state, self.job);
        let partition = &state.config.partitions[demand.partition];
        let grants =
            placement.iter().map(|each| bind(demand, &state.topology.nodes[each.node], &state.nodes[each.node], each));
        let mut nodes: Vec<_> = grants.collect();
        if let Some(wanted) = &job.spec.batch_features {
            let suits = |each: &Portion| wanted.each.accepts(&state.topology.nodes[each.node].spec.features);
            nodes[..=placement.iter().position(suits).unwrap_or(0)].rotate_right(1);
        }
        let tres = self.tres_for(demand, &nodes);
        if let Err(hit) = state.accounting.check_placed(job, partition, (&tres, &nodes), limit, self.now) {
            return self.refuse(Wait::Limit(hit));
        }

        let cpus_per_task = demand.raised_cpus_per_task(&nodes);
        let asleep = placement.iter().map(|each| each.node).filter(|&node| state.nodes[node].is_asleep());
        let boots_until = asleep.map(|node| state.nodes[node].up_at(&state.topology.nodes[node], self.now)).max();
        let drawn_into = demand.spec.reservation.clone().filter(|_| job.spec.reservation.is_none());
        let run = Run {
            partition: partition.name.clone(),
            started: self.now,
            nodes,
            tres,
            priority: state.accounting.priority(job, partition).value(),
            backfilled: state.plan.heads[demand.partition].is_some(),
            configuring: boots_until.is_some() || !state.config.controller.prolog.is_empty(),
            boots_until,
            has_extern_step: state.config.jobs.has_extern_step,
            ..Run::default()
        };
        Decision::Start(Start {
            job: job.clone(),
            run: Box::new(run),
            limit,
            memory: demand.memory,
            cpus_per_task,
            drawn_into,
        })
    }
}
