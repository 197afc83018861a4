//! Which jobs the planner looks at, and which of them may book or backfill by a guess.

use std::cmp::Reverse;

use super::board::Board;
use super::demand::Demand;
use super::prediction::{BOOKING_AGE, PATIENCE, gap_needed, urgency};
use super::queue::{Queue, QueueKey, Refusal, Shape};
use crate::config::{BackfillOrder, PreemptType};
use crate::model::{Job, JobId, Seconds, Timestamp};
use crate::scheduler::state::State;

#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub queue: &'a Queue,
    pub state: &'a State,
    pub now: Timestamp,
    pub focus: Option<JobId>,
}

impl Policy<'_> {
    /// Whether the job may book. The first to wait in each partition may even when the bookings have run out, so that
    /// no partition's queue starves another's.
    pub fn may_claim(&self, key: &QueueKey) -> bool {
        let has_aged = || !self.is_responsive() || self.waited(key.job) >= BOOKING_AGE;
        (self.has_bookings_left() && has_aged())
            || self.state.plan.heads[self.queue.shape_of(key).partition].is_none()
            || self.focus == Some(key.job)
    }

    /// Whether the job is tried later, in the order of backfill. One that has preempted is not, or others would take
    /// the room that it made.
    pub fn is_put_off(&self, key: &QueueKey) -> bool {
        self.state.config.scheduling.backfill_order != BackfillOrder::Priority
            && !self.may_claim(key)
            && !self.queue.preemptors.contains(&key.job)
    }

    pub fn is_responsive(&self) -> bool {
        self.state.config.scheduling.backfill_order == BackfillOrder::Responsive
    }

    /// The run time by which a job backfills, if that is less than its limit. No guess is made while there are
    /// advance reservations, since a wrong one would run into them.
    pub fn guess(&self, key: &QueueKey, job: &Job, demand: &Demand) -> Option<Seconds> {
        let is_patient = || self.state.plan.bookings.iter().all(|booking| self.waited(booking.job) < PATIENCE);
        let may_guess = self.is_responsive() && job.spec.time_min.is_none() && self.state.reservations.is_empty();
        let limit = demand.time_limit.seconds()?;
        if !may_guess || self.may_claim(key) || !is_patient() {
            return None;
        }
        Some(gap_needed(limit, key.predicted?.into())).filter(|&gap| gap < limit)
    }

    /// Whether preempting might make room for the smallest share of the shape.
    pub fn is_within_reach(&self, shape: &Shape, board: &Board) -> bool {
        self.state.config.scheduling.preempt_type != PreemptType::None
            && board.reach(self.state, shape.partition, &shape.qos).ceiling.covers(shape.floor)
    }

    /// Whether any job of the shape may be worth a look.
    pub fn is_open(&self, shape: &Shape, board: &Board) -> bool {
        self.has_a_chance(shape, board, || self.has_bookings_left() || self.state.plan.heads[shape.partition].is_none())
    }

    pub fn is_worth_a_look(&self, key: &QueueKey, board: &Board) -> bool {
        self.has_a_chance(self.queue.shape_of(key), board, || self.may_claim(key))
    }

    pub fn sort_for_backfill(&self, keys: &mut [QueueKey]) {
        let expected = |key: &QueueKey| self.queue.shape_of(key).expected;
        if self.is_responsive() {
            keys.sort_by_cached_key(|key| {
                let urgency = urgency(self.waited(key.job), key.predicted.map_or(expected(key), Seconds::from));
                // For numbers above zero, the order of the bits is that of the numbers.
                Reverse(urgency.to_bits())
            });
        } else {
            keys.sort_by_key(expected);
        }
    }

    fn has_a_chance(&self, shape: &Shape, board: &Board, may_claim: impl Fn() -> bool) -> bool {
        match shape.refusal(board.number) {
            Some(Refusal::Barred) => false,
            Some(Refusal::NoRoom) => may_claim(),
            None => board.ceiling.covers(shape.floor) || self.is_within_reach(shape, board) || may_claim(),
        }
    }

    fn has_bookings_left(&self) -> bool {
        self.state.plan.bookings.len() < self.state.config.scheduling.max_reservation as usize
    }

    fn waited(&self, job: JobId) -> Seconds {
        self.state.job(job).and_then(|job| job.eligible).map_or(0, |since| (self.now - since).max(0))
    }
}
