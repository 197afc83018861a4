//! Takes the waiting jobs in turn. Each starts, or else preempts, or else books.

use std::sync::Arc;

use super::board::{Board, Hold, reservation_spans};
use super::demand::Demand;
use super::placement::Placement;
use super::prediction::{BOOKING_AGE, PATIENCE, gap_needed, urgency};
use super::queue::{Refusal, Turn};
use super::search::{Candidates, Search};
use super::{Booking, Head, Plan};
use crate::config::{BackfillOrder, PreemptType};
use crate::model::{Grant, Job, JobId, Phase, Reservation, ReservationFlag, Run, Seconds, Timestamp};
use crate::scheduler::timeline::{Span, covers};
use crate::scheduler::wait::Wait;
use crate::scheduler::{Scheduler, State};

/// A start can call for a new plan, and that plan for another. Past this many, the rest waits for the next second.
const MOST_ROUNDS: usize = 8;

/// What came of a job's turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Started,
    /// Its victims are leaving.
    Awaits,
    Refused(Refusal),
}

impl Scheduler {
    /// Brings the plan up to date. If nothing has happened but arrivals, only they are looked at.
    pub(in crate::scheduler) fn plan(&mut self) {
        for _ in 0..MOST_ROUNDS {
            self.spread_news();
            let is_overtaken = || self.state.plan.bookings.iter().any(|booking| booking.span.start < self.now);
            let board = match self.board.take() {
                Some(board) if self.queue.arrivals.is_empty() && !self.stale => return self.board = Some(board),
                Some(board) if !self.stale && !board.has_guessed && !is_overtaken() => self.consider_arrivals(board),
                _ => self.replan(),
            };
            self.board = Some(board);
        }
    }

    fn replan(&mut self) -> Board {
        self.resume_suspended();
        self.stale = false;
        self.statistics.plans += 1;
        let mut board = Board::new(&self.state, self.statistics.plans, self.now);
        let heads = vec![None; self.state.config.partitions.len()];
        self.state.plan = Arc::new(Plan { heads, ..Plan::default() });
        self.queue.arrivals.clear();

        let order = self.state.config.scheduling.backfill_order;
        let (mut cursor, mut backfill) = (None, Vec::new());
        loop {
            let next = self.queue.after(cursor).filter(|turn| self.is_worth_a_look(turn, &board)).find(|&turn| {
                let is_put_off = order != BackfillOrder::Priority && !self.may_claim(turn);
                backfill.extend(is_put_off.then_some(*turn));
                !is_put_off
            });
            let Some(&turn) = next else { break };
            cursor = Some(turn);
            self.consider(turn, &mut board);
            self.queue.arrivals.retain(|arrival| *arrival < turn);
        }
        let expected = |turn: &Turn| self.queue.shapes[turn.shape as usize].expected;
        match order {
            BackfillOrder::Responsive => backfill.sort_by_cached_key(|turn| {
                let urgency = urgency(self.waited(turn.job), turn.predicted.map_or(expected(turn), Seconds::from));
                // For numbers above zero, the order of the bits is that of the numbers.
                std::cmp::Reverse(urgency.to_bits())
            }),
            _ => backfill.sort_by_key(expected),
        }
        for mut turn in backfill {
            while self.is_worth_a_look(&turn, &board) && self.consider(turn, &mut board) == Some(Verdict::Started) {
                let Some(&next) = self.queue.turns_of(turn.job).iter().find(|next| next.shape == turn.shape) else {
                    break;
                };
                turn = next;
            }
        }
        board
    }

    fn consider_arrivals(&mut self, mut board: Board) -> Board {
        // Several arrivals have to be put in the order of backfill, which only a whole plan does.
        self.stale |=
            self.queue.arrivals.len() > 1 && self.state.config.scheduling.backfill_order != BackfillOrder::Priority;
        while let Some(turn) = self.queue.arrivals.pop_first() {
            self.stale |= board.last_claim.is_some_and(|last| turn < last);
            if self.stale {
                break;
            }
            if self.is_worth_a_look(&turn, &board) {
                self.consider(turn, &mut board);
            }
        }
        board
    }

    /// The first job to wait in each partition books whatever the count, so that no partition's queue starves another's.
    fn may_claim(&self, turn: &Turn) -> bool {
        let plan = &self.state.plan;
        let has_aged = || !self.is_responsive() || self.waited(turn.job) >= BOOKING_AGE;
        (plan.bookings.len() < self.state.config.scheduling.max_reservation as usize && has_aged())
            || plan.heads[self.queue.shapes[turn.shape as usize].partition].is_none()
            || self.focus == Some(turn.job)
    }

    fn is_responsive(&self) -> bool {
        self.state.config.scheduling.backfill_order == BackfillOrder::Responsive
    }

    fn waited(&self, job: JobId) -> Seconds {
        self.state.job(job).and_then(|job| job.eligible).map_or(0, |since| (self.now - since).max(0))
    }

    /// The run time by which a job backfills, if that is less than its limit. Advance reservations are never gambled with.
    pub(super) fn guess(&self, turn: &Turn, job: &Job, demand: &Demand) -> Option<Seconds> {
        let is_patient = || self.state.plan.bookings.iter().all(|booking| self.waited(booking.job) < PATIENCE);
        let may_guess = self.is_responsive() && job.spec.time_min.is_none() && self.state.reservations.is_empty();
        let limit = demand.time_limit.seconds().filter(|_| may_guess && !self.may_claim(turn) && is_patient())?;
        Some(gap_needed(limit, turn.predicted?.into())).filter(|&gap| gap < limit)
    }

    fn preempts(&self) -> bool {
        self.state.config.scheduling.preempt_type != PreemptType::None
    }

    fn refusal(&self, turn: &Turn, board: &Board) -> Option<Refusal> {
        let refused = self.queue.shapes[turn.shape as usize].refused;
        refused.filter(|&(number, _)| number == board.number).map(|(_, refusal)| refusal)
    }

    fn is_worth_a_look(&self, turn: &Turn, board: &Board) -> bool {
        match self.refusal(turn, board) {
            Some(Refusal::Barred) => false,
            Some(Refusal::NoRoom) => self.may_claim(turn),
            None => {
                let floor = &self.queue.shapes[turn.shape as usize].floor;
                covers(&board.ceiling, floor) || self.preempts() || self.may_claim(turn)
            }
        }
    }

    /// `None` if the turn has lapsed, or is held back by its array's throttle.
    fn consider(&mut self, turn: Turn, board: &mut Board) -> Option<Verdict> {
        let job = self.queue.job(&turn).filter(|job| !self.state.is_throttled(job))?.clone();
        let shape = &self.queue.shapes[turn.shape as usize];
        let (demand, may_claim) = (shape.demand.clone(), self.may_claim(&turn));
        let nodes = &self.state.topology.partitions[shape.partition];
        let is_untried = self.refusal(&turn, board).is_none();
        let may_fit = is_untried && nodes.iter().any(|&node| covers(&board.free[node], &shape.floor));
        let may_preempt = is_untried && self.preempts();

        self.statistics.tried += 1;
        let mut verdict = Verdict::Refused(Refusal::NoRoom);
        if (may_fit || may_preempt || may_claim) && self.state.bar(&job, &demand, self.now).is_some() {
            verdict = Verdict::Refused(Refusal::Barred);
        }
        if may_fit && verdict == Verdict::Refused(Refusal::NoRoom) {
            verdict = self.try_to_start(turn, &job, &demand, board);
        }
        if may_preempt && verdict == Verdict::Refused(Refusal::NoRoom) {
            verdict = self.try_to_preempt(turn, &job, &demand, board);
        }
        if may_claim && verdict == Verdict::Refused(Refusal::NoRoom) {
            verdict = Verdict::Refused(self.claim(turn, &job, &demand, board));
        }
        // Jobs of one shape have guesses of their own, so one's refusal then says nothing of the next.
        let is_personal = may_fit && self.is_responsive() && verdict == Verdict::Refused(Refusal::NoRoom);
        if let (Verdict::Refused(refusal), false) = (verdict, is_personal) {
            self.queue.shapes[turn.shape as usize].refused = Some((board.number, refusal));
        }
        Some(verdict)
    }

    pub(super) fn note_obstacle(&mut self, turn: Turn, obstacle: Wait) {
        let key = self.queue.shapes[turn.shape as usize].key;
        Arc::make_mut(&mut self.state.plan).obstacles.insert(key, obstacle);
    }

    /// Makes a job that cannot start the head of its partition, if that has none, and books for it.
    fn claim(&mut self, turn: Turn, job: &Arc<Job>, demand: &Demand, board: &mut Board) -> Refusal {
        let (state, settings) = (&self.state, &self.state.config.scheduling);
        let search = Search::new(Candidates::new(state, demand), job, board, self.now);
        let obstacle = obstacle(&search);
        if let Some(unavailable @ Wait::NodesUnavailable(_)) = obstacle {
            self.note_obstacle(turn, unavailable);
            return Refusal::Barred;
        }
        let is_head =
            state.plan.heads[demand.partition].is_none() && obstacle.is_none() && state.short_license(job).is_none();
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
        let shape = self.queue.shapes[turn.shape as usize].key;
        let before = board.previous.booking(job.id).filter(|booking| booking.shape == shape);
        let found = (books && state.plan.booking(job.id).is_none()).then(|| search.earliest(before)).flatten();
        let found = found.map(|(start, placement)| (search.span(start), placement));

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
        if let Some((span, placement)) = found {
            self.book(turn, demand, span, span, &placement, board);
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
        placement: &Placement,
        board: &mut Board,
    ) {
        let mut holds = Vec::new();
        for portion in placement {
            holds.push(Hold { node: portion.node, span: kept, amounts: portion.amounts.clone() });
            holds.last().into_iter().for_each(|hold| board.hold(hold));
            holds.extend(board.doubt(&self.state, portion.node, kept.start).inspect(|hold| board.hold(hold)));
        }
        board.licenses.take(kept, &self.state.license_amounts(&demand.needs().licenses));
        board.last_claim = board.last_claim.max(Some(turn));

        let cpus = |portion: &super::placement::Portion| {
            demand.size(&self.state.topology.nodes[portion.node], portion.share).cpus
        };
        let nodes: Vec<_> = placement.iter().map(|portion| (portion.node, cpus(portion))).collect();
        if let Some(job) = self.state.job(turn.job).filter(|_| self.state.config.accounting.enforce_limits) {
            let accounts = board.booked_accounts.get_or_insert_with(|| self.state.accounting.clone());
            accounts.observe(None, Some(&as_if_running(&self.state, job, demand, &nodes, self.now)), self.now);
        }
        let (shape, placement) = (self.queue.shapes[turn.shape as usize].key, placement.clone());
        let booking = Booking { job: turn.job, partition: demand.partition, span, nodes, holds, shape, placement };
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
            nodes.reservation.is_none() && reservation_spans(each, search.now).any(|span| span.overlaps(window))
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
