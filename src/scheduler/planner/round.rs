//! One pass of the planner over the queue, or over the jobs that have just arrived.

use super::board::Board;
use super::by_size::BySize;
use super::policy::Policy;
use super::queue::{Queue, QueueKey, Walk};
use crate::model::{JobId, Timestamp};
use crate::scheduler::state::State;

/// Has the board while the scheduler applies decisions.
pub struct Round {
    pub(super) board: Board,
    pub(super) scope: Scope,
    /// Whether a new plan will be needed after the start that was decided last.
    pub(super) needs_new_plan: bool,
}

pub enum Scope {
    Arrivals,
    WholeQueue(QueueOrder),
    BySize(BySize),
}

/// First the jobs that may book, by priority. Then the rest, in the order of backfill.
pub struct QueueOrder {
    walk: Walk,
    put_off: Vec<QueueKey>,
    /// Those that were put off, sorted once the walk has ended.
    backfill: Option<std::vec::IntoIter<QueueKey>>,
    last: Option<QueueKey>,
    last_has_started: bool,
}

impl QueueOrder {
    pub fn new(queue: &Queue, focus: Option<JobId>) -> Self {
        let walk = Walk::new(focus.map_or(&[], |job| queue.keys_of(job)));
        Self { walk, put_off: Vec::new(), backfill: None, last: None, last_has_started: false }
    }

    pub fn note_start(&mut self) {
        self.last_has_started = true;
    }

    /// The next job that is worth a look.
    pub fn next(
        &mut self,
        queue: &mut Queue,
        board: &Board,
        state: &State,
        now: Timestamp,
        focus: Option<JobId>,
    ) -> Option<QueueKey> {
        let last_has_started = std::mem::take(&mut self.last_has_started);
        while self.backfill.is_none() {
            if let Some(last) = self.last.take() {
                queue.arrivals.remove(&last);
                // A rehearsal has its answer once its job has been tried in all its partitions.
                if focus.is_some_and(|job| queue.keys_of(job).iter().all(|key| *key <= last)) {
                    queue.arrivals.clear();
                    return None;
                }
            }
            let policy = Policy { queue, state, now, focus };
            self.last = self.walk.next(queue, |shape| policy.is_open(shape, board));
            match self.last {
                Some(key) if !policy.is_worth_a_look(&key, board) => {}
                Some(key) if policy.is_put_off(&key) => self.put_off.push(key),
                Some(key) => return Some(key),
                None => {
                    policy.sort_for_backfill(&mut self.put_off);
                    self.backfill = Some(std::mem::take(&mut self.put_off).into_iter());
                }
            }
        }
        // An array whose task has just backfilled tries its next task at once.
        let next_task = match self.last {
            Some(last) if last_has_started => queue.key_in_shape(last.job, last),
            _ => None,
        };
        let policy = Policy { queue, state, now, focus };
        self.last = next_task.into_iter().chain(self.backfill.as_mut()?).find(|key| policy.is_worth_a_look(key, board));
        self.last
    }
}
