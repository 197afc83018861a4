//! The order of a round under `backfill_order=responsive`.
//!
//! Jobs are tried by their sizes (`Habits::size`), the smallest first. The head of each partition, its first job by
//! priority, starts or books when its own turn comes. Until then it holds a promise on the board: one with slack while
//! far smaller jobs are tried, and then one of its earliest start. Jobs of one shape keep the order of the queue, so a
//! round costs by shapes and not by jobs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::board::Board;
use super::policy::Policy;
use super::promise::Promise;
use super::queue::{Class, Queue, QueueKey, Refusal, Shape, Walk};
use crate::model::{JobId, TimeLimit, Timestamp};
use crate::scheduler::state::State;

/// Only a job that is this many times smaller than the first of a partition may put that off.
const FAR_SMALLER: f64 = 3.0;
/// A job of the lowest standing in the queue counts as this many times as large as one of the highest.
const LOWEST_STANDING: f64 = 100.0;

/// What the planner is to do next.
pub enum Step {
    /// Start the job or preempt for it, if that delays no promise and no booking.
    Try(QueueKey),
    /// The same, or else book for it.
    Claim(QueueKey),
    /// Make it a promise, and pass that to `BySize::hold`. If none can be made, the same as `Claim`.
    Promise { key: QueueKey, with_slack: bool },
}

/// Sizes are compared only within a band. Bands are in the order of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Band {
    class: Class,
    /// How many pinned priorities are as high as its own, or higher.
    pins_ahead: usize,
    is_by_size: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    band: Band,
    /// The bits of a number that is not negative, which sort as the number does.
    size: u64,
    key: QueueKey,
}

impl Turn {
    /// Up to here, jobs may use the slack of a head that has this turn.
    fn far_sooner(self) -> Self {
        Self { size: (f64::from_bits(self.size) / FAR_SMALLER).to_bits(), ..self }
    }
}

/// The search for one partition's head.
struct Lane {
    walk: Walk,
    head: Head,
}

enum Head {
    /// It is to be sought, unless the plan has one.
    Unknown,
    Found {
        turn: Turn,
        may_have_slack: bool,
    },
    Promised(Turn, Promise),
    NoMoreJobs,
}

pub struct BySize {
    lanes: Vec<Lane>,
    /// The next job of each shape that might start.
    turns: BinaryHeap<Reverse<Turn>>,
    /// Jobs that found no room while a promise was on the board.
    put_off: Vec<QueueKey>,
    last_tried: Option<QueueKey>,
    /// The head that the last step was about.
    last_head: Option<Turn>,
    pins: Vec<(Class, Reverse<u32>)>,
    /// The standings of the shapes, the highest first.
    standings: Vec<Reverse<u32>>,
    focus: Vec<QueueKey>,
}

impl BySize {
    pub fn new(queue: &Queue, board: &Board, state: &State, now: Timestamp, focus: Option<JobId>) -> Self {
        let mut standings: Vec<_> = queue.leaders().map(|key| Reverse(key.standing)).collect();
        standings.sort_unstable();
        standings.dedup();
        let mut lanes: Vec<_> =
            state.config.partitions.iter().map(|_| Lane { walk: Walk::new(&[]), head: Head::NoMoreJobs }).collect();
        for key in queue.leaders() {
            lanes[queue.shape_of(key).partition].head = Head::Unknown;
        }
        let mut order = Self {
            lanes,
            turns: BinaryHeap::new(),
            put_off: Vec::new(),
            last_tried: None,
            last_head: None,
            pins: queue.pinned_ranks(),
            standings,
            focus: focus.map_or(Vec::new(), |job| queue.keys_of(job).iter().rev().copied().collect()),
        };
        let policy = Policy { queue, state, now, focus };
        let hopeful = queue.leaders().filter(|key| policy.may_start(queue.shape_of(key), board));
        order.turns = hopeful.map(|&key| Reverse(order.turn(key, policy))).collect();
        order
    }

    pub fn next(&mut self, queue: &mut Queue, board: &mut Board, state: &State, now: Timestamp) -> Option<Step> {
        self.follow_last(queue, state, now);
        let policy = Policy { queue, state, now, focus: None };
        loop {
            self.find_heads(policy, board);
            let other = self.next_other(policy, board);
            // A job without a limit might never give back what it took, so it does not get to use any slack.
            let is_endless = other.is_some_and(|it| queue.shape_of(&it.key).outline.limit == TimeLimit::Unlimited);
            let promised = self.first_promise_to_end(queue, is_endless);
            let rival = other.into_iter().chain(promised.map(|(ends, _)| ends)).min();
            if let Some((turn, may_have_slack, partition)) = self.first_found()
                && rival.is_none_or(|rival| turn.band <= rival.band)
            {
                (self.lanes[partition].head, self.last_head) = (Head::Unknown, Some(turn));
                return Some(match rival.filter(|&rival| turn.band.is_by_size && rival < turn) {
                    Some(rival) => {
                        let with_slack = may_have_slack && !is_endless && rival < turn.far_sooner();
                        Step::Promise { key: turn.key, with_slack }
                    }
                    None => Step::Claim(turn.key),
                });
            }
            match promised.filter(|&(ends, _)| other.is_none_or(|other| ends <= other)) {
                Some((_, partition)) => self.release(partition, board),
                None => break,
            }
        }
        let Some(Reverse(Turn { key, .. })) = self.turns.pop() else {
            queue.arrivals.clear();
            // The job of a rehearsal books at the end, if it has not had the chance.
            return self.focus.pop().filter(|key| state.plan.booking(key.job).is_none()).map(Step::Claim);
        };
        self.last_tried = Some(key);
        Some(Step::Try(key))
    }

    /// Follows a `Step::Promise`.
    pub fn hold(&mut self, promise: Promise, queue: &Queue) {
        if let Some(turn) = self.last_head.take() {
            self.lanes[queue.shape_of(&turn.key).partition].head = Head::Promised(turn, promise);
        }
    }

    /// Of the heads that hold no promise, the one of highest priority.
    fn first_found(&self) -> Option<(Turn, bool, usize)> {
        let found = self.lanes.iter().enumerate().filter_map(|(partition, lane)| match lane.head {
            Head::Found { turn, may_have_slack } => Some((turn, may_have_slack, partition)),
            _ => None,
        });
        found.min_by_key(|(turn, ..)| turn.key)
    }

    /// The turn at which it ends, and its partition.
    fn first_promise_to_end(&self, queue: &Queue, must_end_slack: bool) -> Option<(Turn, usize)> {
        let ends = self.lanes.iter().enumerate().filter_map(|(partition, lane)| {
            let Head::Promised(turn, promise) = &lane.head else { return None };
            // Its job may have started in another partition.
            let is_over = queue.job(&turn.key).is_none() || (promise.has_slack && must_end_slack);
            let ends = if promise.has_slack { turn.far_sooner() } else { *turn };
            Some((if is_over { Turn { size: 0, ..ends } } else { ends }, partition))
        });
        ends.min()
    }

    fn release(&mut self, partition: usize, board: &mut Board) {
        if let Head::Promised(turn, promise) = &self.lanes[partition].head {
            promise.earmarks.iter().for_each(|earmark| board.give(earmark));
            board.licenses.give(promise.span, &promise.licenses);
            self.lanes[partition].head = Head::Found { turn: *turn, may_have_slack: false };
        }
    }

    /// After a job has been tried, queues the next of its shape. After a head has had its turn, queues again the jobs
    /// that its promise may have kept from starting.
    fn follow_last(&mut self, queue: &mut Queue, state: &State, now: Timestamp) {
        let mut keys = Vec::new();
        if let Some(last) = self.last_tried.take() {
            if queue.job(&last).is_some() && self.lanes.iter().any(|lane| matches!(lane.head, Head::Promised(..))) {
                self.put_off.push(last);
            }
            keys.extend(queue.next_of_shape(last));
        }
        if self.last_head.take().is_some() {
            keys.extend(self.put_off.drain(..).filter(|&key| queue.reopen_shape(key)));
        }
        for key in keys {
            self.turns.push(Reverse(self.turn(key, Policy { queue, state, now, focus: None })));
        }
    }

    /// Finds the job of highest priority that has not had its turn, in each partition that has no head yet.
    fn find_heads(&mut self, policy: Policy, board: &Board) {
        let Policy { queue, state, .. } = policy;
        for partition in 0..self.lanes.len() {
            let lane = &mut self.lanes[partition];
            let is_sought = match lane.head {
                Head::Unknown => state.plan.heads[partition].is_none(),
                Head::Found { turn, .. } => queue.job(&turn.key).is_none(),
                Head::Promised(..) | Head::NoMoreJobs => false,
            };
            if !is_sought {
                continue;
            }
            let is_own = |shape: &Shape| shape.partition == partition;
            let may_lead = |key: &QueueKey| {
                is_own(queue.shape_of(key)) && queue.job(key).is_some_and(|job| !state.is_throttled(job))
            };
            let is_open = |shape: &Shape| is_own(shape) && shape.refusal(board.number) != Some(Refusal::Barred);
            let next = std::iter::from_fn(|| lane.walk.next(queue, is_open)).find(may_lead);
            // A head counts without its owner's other jobs, or each of them in turn would lose all its slack.
            self.lanes[partition].head = next.map_or(Head::NoMoreJobs, |key| Head::Found {
                turn: self.turn_among(key, 0.0, policy),
                may_have_slack: true,
            });
        }
    }

    /// The first of `turns`, brought up to date: its job may have started as a head, and its size changes with each
    /// start of its owner's.
    fn next_other(&mut self, policy: Policy, board: &Board) -> Option<Turn> {
        loop {
            let &Reverse(known) = self.turns.peek()?;
            let queue = policy.queue;
            let key = queue.job(&known.key).map(|_| known.key).or_else(|| queue.next_of_shape(known.key));
            let key = key.filter(|key| policy.may_start(queue.shape_of(key), board));
            let turn = key.map(|key| self.turn(key, policy));
            if turn == Some(known) {
                return turn;
            }
            self.turns.pop();
            self.turns.extend(turn.map(Reverse));
        }
    }

    fn turn(&self, key: QueueKey, policy: Policy) -> Turn {
        let shape = policy.queue.shape_of(&key);
        self.turn_among(key, policy.queue.backlog.others_like(shape.outline.owner, shape.work()), policy)
    }

    /// The turn of a job whose owner has so many `others` like it waiting.
    fn turn_among(&self, key: QueueKey, others: f64, Policy { queue, state, now, .. }: Policy) -> Turn {
        let pins_ahead = self.pins.partition_point(|pin| *pin <= key.rank());
        let band = Band { class: key.class, pins_ahead, is_by_size: !key.is_pinned && key.class.is_ordinary() };
        if !band.is_by_size {
            return Turn { band, size: 0, key };
        }
        let shape = queue.shape_of(&key);
        let mut size = state.habits.size(shape.outline, shape.expected, others, now);
        if let above @ 1.. = self.standings.partition_point(|each| each.0 > key.standing) {
            size *= libm::pow(LOWEST_STANDING, above as f64 / (self.standings.len() - 1).max(above) as f64);
        }
        Turn { band, size: size.to_bits(), key }
    }
}
