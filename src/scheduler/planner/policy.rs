//! Which jobs the planner looks at, and which of them may book.

use super::board::Board;
use super::queue::{Queue, QueueKey, Refusal, Shape};
use crate::config::{BackfillOrder, PreemptType};
use crate::model::{JobId, Timestamp};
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
        self.has_bookings_left()
            || self.state.plan.heads[self.queue.shape_of(key).partition].is_none()
            || self.focus == Some(key.job)
    }

    /// Whether the job is tried later, in the order of backfill. One that has preempted is not, or others would take
    /// the room that it made.
    pub fn is_put_off(&self, key: &QueueKey) -> bool {
        self.state.config.scheduling.backfill_order == BackfillOrder::Shortest
            && !self.may_claim(key)
            && !self.queue.preemptors.contains(&key.job)
    }

    /// Whether a job of the shape might start or preempt, as far as a glance can tell.
    pub fn may_start(&self, shape: &Shape, board: &Board) -> bool {
        self.has_a_chance(shape, board, || false)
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
        keys.sort_by_key(|key| self.queue.shape_of(key).expected);
    }

    fn has_a_chance(&self, shape: &Shape, board: &Board, may_claim: impl Fn() -> bool) -> bool {
        match shape.refusal(board.number) {
            Some(Refusal::Barred) => false,
            Some(Refusal::NoRoom) => may_claim(),
            None => board.ceiling.covers(shape.floor) || self.is_within_reach(shape, board) || may_claim(),
        }
    }

    fn has_bookings_left(&self) -> bool {
        let settings = &self.state.config.scheduling;
        !settings.is_responsive() && self.state.plan.bookings.len() < settings.max_reservation as usize
    }
}
