//! What is kept for a job that cannot start: its place at the head of its partition, and its booking.

use std::sync::Arc;

use super::board::{Board, Hold, reservation_spans};
use super::candidates::Candidates;
use super::demand::Demand;
use super::placement::Portion;
use super::queue::{Refusal, Turn};
use super::search::Search;
use super::sweep::Slot;
use super::{Booking, Head};
use crate::model::{Grant, Job, Phase, Reservation, ReservationFlag, Run, Timestamp};
use crate::scheduler::timeline::Span;
use crate::scheduler::topology::CPU;
use crate::scheduler::wait::Wait;
use crate::scheduler::{Scheduler, State};

impl Scheduler {
    pub(super) fn note_obstacle(&mut self, turn: Turn, obstacle: Wait) {
        let key = self.queue.shape_of(&turn).key;
        Arc::make_mut(&mut self.state.plan).obstacles.insert(key, obstacle);
    }

    /// Makes a job that cannot start the head of its partition, if that has none, and books for it.
    pub(super) fn claim(&mut self, turn: Turn, job: &Arc<Job>, demand: &Demand, board: &mut Board) -> Refusal {
        let (state, settings, demand) = (&self.state, &self.state.config.scheduling, &*demand.narrowest());
        let search = Search::new(Candidates::new(state, demand), job, board, self.now);
        let obstacle = obstacle(&search);
        if let Some(unavailable @ Wait::NodesUnavailable(_)) = obstacle {
            self.note_obstacle(turn, unavailable);
            return Refusal::Barred;
        }
        let is_head = state.plan.heads[demand.partition].is_none()
            && obstacle.is_none()
            && job.spec.reservation.is_none()
            && state.short_license(job, self.now).is_none();
        let head = is_head
            .then(|| Head { job: job.id, outranked: !state.plan.bookings.is_empty() && search.fits_beside_tenants() });

        let is_old_enough = job.eligible.is_some_and(|since| self.now - since >= settings.min_age_to_reserve);
        let is_within_limits = board.booked_accounts.as_ref().is_none_or(|accounts| {
            accounts.check_start(job, search.partition(), &job.terms.requested, demand.time_limit, self.now).is_ok()
        });
        let is_within_count =
            state.plan.bookings.len() < settings.max_reservation as usize || (is_head && settings.max_reservation > 0);
        let is_entitled = state.accounting.may_reserve(job, search.partition(), turn.priority());
        let books = (is_old_enough && is_within_limits && is_within_count && is_entitled) || self.focus == Some(job.id);
        let shape = self.queue.shape_of(&turn).key;
        let before = board.previous.booking(job.id).filter(|booking| booking.shape == shape);
        let found = (books && state.plan.booking(job.id).is_none())
            .then(|| search.as_before(before.filter(|_| self.trusts_plan)).or_else(|| search.earliest(before)))
            .flatten();
        let found = found.map(|slot| (search.span(slot.start), slot));

        let over_limit = found
            .as_ref()
            .and_then(|(_, slot)| self.check_placement(&state.accounting, job, demand, &slot.placement).err());
        if let Some(hit) = over_limit {
            self.note_obstacle(turn, Wait::Limit(hit));
            return Refusal::Barred;
        }
        if let Some(obstacle) = obstacle {
            self.note_obstacle(turn, obstacle);
        }
        if let Some(head) = head {
            Arc::make_mut(&mut self.state.plan).heads[demand.partition] = Some(head);
            board.last_claim = board.last_claim.max(Some(turn));
            if !self.state.config.scheduling.backfill {
                self.state.topology.partitions[demand.partition].iter().for_each(|&node| board.free[node] = [0; 3]);
            }
        }
        if let Some((span, slot)) = found {
            if demand.needs().max_tasks.is_some() {
                self.close_while_clearing(&slot.placement, board);
            }
            self.book(turn, demand, span, span, slot, board);
        }
        Refusal::NoRoom
    }

    /// Keeps the placement for the job during `kept`, which ends with the `span` that it is planned to run in.
    pub(super) fn book(
        &mut self,
        turn: Turn,
        demand: &Demand,
        span: Span,
        kept: Span,
        Slot { placement, open_sooner, .. }: Slot,
        board: &mut Board,
    ) {
        let mut holds = Vec::new();
        for portion in &placement {
            let mut amounts = portion.amounts.clone();
            if demand.excludes_users {
                // Another user's job on any CPU of the node would keep it waiting.
                amounts[CPU] = amounts[CPU].max(board.nodes[portion.node].during(kept)[CPU]);
            }
            holds.push(Hold { node: portion.node, span: kept, amounts });
            holds.last().into_iter().for_each(|hold| board.hold(hold));
            holds.extend(board.doubt(&self.state, portion.node, kept.start).inspect(|hold| board.hold(hold)));
        }
        board.licenses.take(kept, &self.state.license_amounts(&demand.needs().licenses));
        board.last_claim = board.last_claim.max(Some(turn));

        let cpus = |portion: &Portion| demand.size(&self.state.topology.nodes[portion.node], portion.share).cpus;
        let nodes: Vec<_> = placement.iter().map(|portion| (portion.node, cpus(portion))).collect();
        if let Some(job) = self.state.job(turn.job).filter(|_| self.state.config.accounting.enforce_limits) {
            let accounts = board.booked_accounts.get_or_insert_with(|| self.state.accounting.clone());
            accounts.observe(None, Some(&as_if_running(&self.state, job, demand, &nodes, self.now)), self.now);
        }
        let (job, shape, partition) = (turn.job, self.queue.shape_of(&turn).key, demand.partition);
        let booking = Booking { job, partition, span, nodes, holds, shape, placement, open_sooner };
        board.note(&booking);
        Arc::make_mut(&mut self.state.plan).bookings.push(booking);
    }
}

/// What keeps the job from starting even on empty nodes, if anything does.
fn obstacle(search: &Search) -> Option<Wait> {
    let (state, nodes) = (search.nodes.state, &search.nodes);
    let is_out = |node: &usize| nodes.threshold(*node).is_some() && !state.nodes[*node].is_in_service();
    let out: Vec<_> =
        nodes.partition_nodes().filter(|&node| !state.nodes[node].is_in_service()).filter(is_out).collect();
    // With every node in service, only a new configuration can leave a job nowhere to run. Such a job books nothing,
    // and has to be found out only before it becomes a head.
    let is_worth_checking = !out.is_empty() || state.plan.heads[nodes.demand.partition].is_none();
    if is_worth_checking && nodes.on_empty(|node| state.nodes[node].is_in_service()).is_none() {
        return Some(Wait::NodesUnavailable(state.topology.names(out)));
    }
    let window = search.window(search.now);
    let in_the_way: Vec<(&Reservation, Vec<usize>)> = (state.reservations.iter())
        .filter(|each| {
            nodes.reservation.is_none()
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
    nodes.on_empty(is_open).is_none().then(|| Wait::NodesReserved { reservation: first.name.clone(), maintenance })
}

fn as_if_running(state: &State, job: &Job, demand: &Demand, nodes: &[(usize, u64)], now: Timestamp) -> Job {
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
