//! What is kept for a job that cannot start: its place at the head of its partition, and its booking.

use super::decision::{Book, Decision};
use super::demand::Demand;
use super::search::Search;
use super::sweep::Slot;
use super::trial::Trial;
use crate::model::{Grant, Job, Phase, Reservation, ReservationFlag, Run, Timestamp};
use crate::scheduler::jobs::Wait;
use crate::scheduler::nodes::CPU;
use crate::scheduler::plan::{Booking, Earmark, Head, Placement, Portion};
use crate::scheduler::reservations::reservation_spans;
use crate::scheduler::state::State;
use crate::scheduler::timeline::Span;

impl Trial<'_> {
    /// Makes a job that cannot start the head of its partition, if that has none, and books for it.
    pub fn claim(&mut self, demand: &Demand) -> Decision {
        let (state, job, demand) = (self.state, self.job, &*demand.narrowest());
        let search = self.search(demand);
        let obstacle = obstacle(&search);
        if let Some(unavailable @ Wait::NodesUnavailable(_)) = obstacle {
            return self.refuse(unavailable);
        }
        let is_head = state.plan.heads[demand.partition].is_none()
            && obstacle.is_none()
            && job.spec.reservation.is_none()
            && state.short_license(job, self.now).is_none();
        let head = is_head
            .then(|| Head { job: job.id, outranked: !state.plan.bookings.is_empty() && search.fits_beside_tenants() });

        let found = self.find_slot(&search, is_head).map(|slot| (search.span(slot.start), slot));
        if let Some((_, slot)) = &found
            && let Err(hit) = self.check_placement(&state.accounting, demand, &slot.placement)
        {
            return self.refuse(Wait::Limit(hit));
        }
        if is_head {
            self.lead_partition(demand.partition);
        }
        let mut booking = None;
        if let Some((span, slot)) = found {
            if demand.needs().max_tasks.is_some() {
                self.close_while_clearing(&slot.placement);
            }
            booking = Some(self.book(demand, span, span, slot));
        }
        Decision::Book(Book { partition: demand.partition, shape: self.shape(), obstacle, head, booking })
    }

    pub fn lead_partition(&mut self, partition: usize) {
        self.board.last_claim = self.board.last_claim.max(Some(self.key));
        if !self.state.config.scheduling.backfill {
            for &node in &self.state.topology.partitions[partition] {
                self.board.close(node);
            }
        }
    }

    /// False if the job may not book, or has booked in another partition.
    pub fn is_to_book(&self, search: &Search, is_head: bool) -> bool {
        let is_focus = self.mode.focus == Some(self.job.id);
        (is_focus || self.may_book(search, is_head)) && self.state.plan.booking(self.job.id).is_none()
    }

    pub fn previous_booking(&self) -> Option<&Booking> {
        self.board.previous.booking(self.job.id).filter(|booking| booking.shape == self.shape())
    }

    fn find_slot(&self, search: &Search, is_head: bool) -> Option<Slot> {
        if !self.is_to_book(search, is_head) {
            return None;
        }
        let before = self.previous_booking();
        if self.mode.trusts_plan
            && let Some(slot) = search.as_before(before)
        {
            return Some(slot);
        }
        search.earliest(before)
    }

    fn may_book(&self, search: &Search, is_head: bool) -> bool {
        let (state, job, settings) = (self.state, self.job, &self.state.config.scheduling);
        let is_old_enough = job.eligible.is_some_and(|since| self.now - since >= settings.min_age_to_reserve);
        let is_within_limits = self.board.booked_accounts.as_ref().is_none_or(|accounts| {
            accounts.check_start(job, search.partition(), &job.terms.requested, search.limit, self.now).is_ok()
        });
        let is_within_count =
            state.plan.bookings.len() < settings.max_reservation as usize || (is_head && settings.max_reservation > 0);
        let is_entitled = state.accounting.may_reserve(job, search.partition(), self.key.priority());
        is_old_enough && is_within_limits && is_within_count && is_entitled
    }

    /// Takes the placement and the job's licences from the board.
    pub fn keep(&mut self, demand: &Demand, kept: Span, placement: &Placement) -> Vec<Earmark> {
        let board = &mut *self.board;
        let mut earmarks = Vec::new();
        for portion in placement {
            let mut amounts = portion.amounts.clone();
            if demand.excludes_some() {
                // Another user's job on any CPU of the node would keep it waiting.
                amounts[CPU] = amounts[CPU].max(board.nodes[portion.node].during(kept)[CPU]);
            }
            let own = Earmark { node: portion.node, span: kept, amounts };
            board.take(&own);
            earmarks.push(own);
            if let Some(guard) = board.guard_earmark(self.state, portion.node, kept.start) {
                board.take(&guard);
                earmarks.push(guard);
            }
        }
        board.licenses.take(kept, &self.state.license_amounts(&demand.needs().licenses));
        earmarks
    }

    /// Takes the placement from the board during `kept`, which ends with the `span` that it is planned to run in.
    pub fn book(
        &mut self,
        demand: &Demand,
        span: Span,
        kept: Span,
        Slot { placement, open_sooner, .. }: Slot,
    ) -> Booking {
        let (key, shape, earmarks) = (self.key, self.shape(), self.keep(demand, kept, &placement));
        let board = &mut *self.board;
        board.last_claim = board.last_claim.max(Some(key));

        let cpus = |portion: &Portion| demand.size(&self.state.topology.nodes[portion.node], portion.share).cpus;
        let nodes: Vec<_> = placement.iter().map(|portion| (portion.node, cpus(portion))).collect();
        if self.state.config.accounting.enforce_limits
            && let Some(job) = self.state.job(key.job)
        {
            let accounts = board.booked_accounts.get_or_insert_with(|| self.state.accounting.clone());
            accounts.observe(None, Some(&as_if_running(self.state, job, demand, &nodes, self.now)), self.now);
        }
        let (job, partition) = (key.job, demand.partition);
        let booking = Booking { job, partition, span, nodes, earmarks, shape, placement, open_sooner };
        board.note_repeat(&booking);
        booking
    }
}

/// What keeps the job from starting even on empty nodes, if anything does.
pub fn obstacle(search: &Search) -> Option<Wait> {
    let (state, nodes) = (search.nodes.state, &search.nodes);
    let is_out = |&node: &usize| match state.nodes[node].withheld {
        None => !state.nodes[node].is_in_service() && nodes.threshold(node).is_some(),
        Some(_) => nodes.is_allowed(node) && nodes.demand.threshold(&state.topology.sound().nodes[node]).is_some(),
    };
    let out: Vec<_> = nodes.partition_nodes().filter(is_out).collect();
    // With every node in service, a job has nowhere to run only after a change of configuration. Such a job can book
    // nothing, so the costly check is needed only to keep it from becoming its partition's head.
    let is_worth_checking = !out.is_empty() || state.plan.heads[nodes.demand.partition].is_none();
    if is_worth_checking && nodes.on_empty(|node| state.nodes[node].is_in_service()).is_none() {
        return Some(Wait::NodesUnavailable(state.topology.names(out)));
    }
    let window = search.window(search.now);
    let in_the_way: Vec<(&Reservation, Vec<usize>)> = (state.reservations.iter())
        .filter(|each| {
            nodes.reservation.is_none()
                && !each.tolerates(search.job)
                && (search.would_outlast(each) || reservation_spans(each, search.now).any(|span| span.overlaps(window)))
        })
        .map(|each| (each, each.nodes.iter().filter(|reserved| reserved.cpus.is_none())))
        .map(|(each, whole)| {
            (each, whole.filter_map(|reserved| state.topology.find(&reserved.node)).collect::<Vec<_>>())
        })
        .filter(|(_, reserved)| reserved.iter().any(|&node| nodes.threshold(node).is_some()))
        .collect();
    let (first, _) = in_the_way.iter().min_by_key(|(each, _)| !each.has(ReservationFlag::Maint))?;
    let is_open =
        |node: usize| state.nodes[node].is_in_service() && !in_the_way.iter().any(|(_, taken)| taken.contains(&node));
    let maintenance = first.has(ReservationFlag::Maint);
    nodes.on_empty(is_open).is_none().then(|| Wait::NodesReserved { reservation: (*first).into(), maintenance })
}

pub fn as_if_running(state: &State, job: &Job, demand: &Demand, nodes: &[(usize, u64)], now: Timestamp) -> Job {
    let grant =
        |&(node, _): &(usize, u64)| Grant { node: state.topology.nodes[node].spec.name.clone(), ..Grant::default() };
    let run = Run {
        partition: state.config.partitions[demand.partition].name.clone(),
        started: now,
        nodes: nodes.iter().map(grant).collect(),
        tres: job.terms.requested.clone(),
        ..Run::default()
    };
    Job { array: None, phase: Phase::Active(Box::new(run)), ..job.clone() }
}
