//! Takes the waiting jobs in turn. Each starts, or else preempts, or else books.

use std::sync::Arc;

use super::Plan;
use super::board::Board;
use super::demand::Demand;
use super::prediction::{BOOKING_AGE, PATIENCE, gap_needed, urgency};
use super::queue::{Refusal, Shape, Turn, Walk};
use crate::config::{BackfillOrder, PreemptType};
use crate::model::{Job, JobId, Seconds};
use crate::scheduler::Scheduler;
use crate::scheduler::timeline::covers;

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
            if !self.queue.is_filled {
                self.queue.fill(&self.state, self.state.jobs());
                self.stale = true;
            }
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
        self.state.plan = Arc::new(Plan { heads, nodes: self.state.nodes.clone(), ..Plan::default() });
        self.queue.arrivals.clear();

        let order = self.state.config.scheduling.backfill_order;
        let (mut walk, mut backfill) = (Walk::new(self.focus.map_or(&[], |job| self.queue.turns_of(job))), Vec::new());
        while let Some(turn) = walk.next(&self.queue, |shape| self.is_open(shape, &board)) {
            match self.is_worth_a_look(&turn, &board) {
                true if self.is_put_off(&turn) => backfill.push(turn),
                true => drop(self.consider(turn, &mut board)),
                false => {}
            }
            self.queue.arrivals.remove(&turn);
            // A rehearsal has its answer once its job has had its last turn.
            if self.focus.is_some_and(|job| self.queue.turns_of(job).iter().all(|its| *its <= turn)) {
                backfill.clear();
                self.queue.arrivals.clear();
                break;
            }
        }
        let expected = |turn: &Turn| self.queue.shape_of(turn).expected;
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
        let has_aged = || !self.is_responsive() || self.waited(turn.job) >= BOOKING_AGE;
        (self.has_bookings_left() && has_aged())
            || self.state.plan.heads[self.queue.shape_of(turn).partition].is_none()
            || self.focus == Some(turn.job)
    }

    /// Whether the job waits to be tried in the order of backfill. What a job has preempted for is for it alone.
    fn is_put_off(&self, turn: &Turn) -> bool {
        self.state.config.scheduling.backfill_order != BackfillOrder::Priority
            && !self.may_claim(turn)
            && !self.queue.preemptors.contains(&turn.job)
    }

    fn has_bookings_left(&self) -> bool {
        self.state.plan.bookings.len() < self.state.config.scheduling.max_reservation as usize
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

    /// Whether any job of the shape may be worth a look.
    fn is_open(&self, shape: &Shape, board: &Board) -> bool {
        self.has_a_chance(shape, board, || self.has_bookings_left() || self.state.plan.heads[shape.partition].is_none())
    }

    fn is_worth_a_look(&self, turn: &Turn, board: &Board) -> bool {
        self.has_a_chance(self.queue.shape_of(turn), board, || self.may_claim(turn))
    }

    fn has_a_chance(&self, shape: &Shape, board: &Board, may_claim: impl Fn() -> bool) -> bool {
        match shape.refusal(board.number) {
            Some(Refusal::Barred) => false,
            Some(Refusal::NoRoom) => may_claim(),
            None => covers(&board.ceiling, &shape.floor) || self.preempts() || may_claim(),
        }
    }

    /// `None` if the turn has lapsed, or is held back by its array's throttle.
    fn consider(&mut self, turn: Turn, board: &mut Board) -> Option<Verdict> {
        let job = self.queue.job(&turn).filter(|job| !self.state.is_throttled(job))?.clone();
        let shape = self.queue.shape_of(&turn);
        let (demand, may_claim) = (shape.demand.clone(), self.may_claim(&turn));
        let nodes = &self.state.topology.partitions[shape.partition];
        let is_untried = shape.refusal(board.number).is_none();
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
}
