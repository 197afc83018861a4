//! The jobs that wait for nothing but their turn, in the order of their turns.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::demand::Demand;
use super::prediction::Predictor;
use crate::model::{Job, JobId, Seconds};
use crate::scheduler::State;

/// A job's place in one of its partitions. The fields are in the order that decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// A job that has preempted comes first, or its victims could take their places back.
    has_preempted: Reverse<bool>,
    /// Nobody else could use the nodes of an advance reservation.
    has_reservation: Reverse<bool>,
    tier: Reverse<u32>,
    priority: Reverse<u32>,
    family: JobId,
    task: u32,
    pub job: JobId,
    /// The position of the partition in the job's list.
    choice: u16,
    pub shape: u32,
    /// Its run time, as guessed when it was queued.
    pub predicted: Option<u32>,
}

impl Turn {
    pub fn priority(&self) -> u32 {
        self.priority.0
    }
}

/// Jobs that the planner cannot tell apart, and so refuses together.
#[derive(Clone, Debug)]
pub struct Shape {
    pub demand: Arc<Demand>,
    pub key: ShapeKey,
    /// `Demand::floor` and the rest are kept here so that most shapes are refused without a look at the demand.
    pub floor: [i64; 3],
    pub partition: usize,
    /// How long its jobs are expected to run, for `backfill_order`.
    pub expected: Seconds,
    /// The plan in which it was last refused, and how.
    pub refused: Option<(u64, Refusal)>,
    /// The first of its turns. It has none once its jobs have left.
    leader: Option<Turn>,
}

impl Shape {
    pub fn refusal(&self, plan: u64) -> Option<Refusal> {
        self.refused.filter(|&(number, _)| number == plan).map(|(_, refusal)| refusal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Cannot start, and may reserve.
    NoRoom,
    /// Can do neither.
    Barred,
}

/// A hash of all that the planner looks at. It is keyed at random, and wide enough never to collide by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeKey(u64);

impl ShapeKey {
    pub fn of(job: &Job, partition: usize) -> Self {
        static HASHER: std::sync::LazyLock<std::hash::RandomState> = std::sync::LazyLock::new(Default::default);
        let (spec, terms) = (&job.spec, &job.terms);
        let who = (job.owner.uid, &terms.account, &terms.qos, &spec.reservation);
        let when = (spec.time_limit, spec.time_min, spec.deadline, terms.time_limit);
        Self(HASHER.hash_one((partition, who, when, &spec.needs, terms.memory)))
    }
}

#[derive(Clone, Default)]
pub struct Queue {
    /// Every turn, those of a shape together.
    by_shape: BTreeSet<(u32, Turn)>,
    /// The first turn of each shape.
    leaders: BTreeSet<Turn>,
    turns: HashMap<JobId, (Arc<Job>, SmallVec<[Turn; 1]>)>,
    pub shapes: Vec<Shape>,
    shape_index: HashMap<ShapeKey, u32>,
    vacant_shapes: Vec<u32>,
    /// Turns that the current plan has not considered.
    pub arrivals: BTreeSet<Turn>,
    /// Jobs that wait for their victims to leave.
    pub preemptors: BTreeSet<JobId>,
    pub predictor: Predictor,
    /// A cleared queue is filled by the next pass, so that after a restart queries need not wait for that.
    pub is_filled: bool,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.turns.len()
    }

    pub fn job(&self, turn: &Turn) -> Option<&Arc<Job>> {
        self.turns.get(&turn.job).filter(|(_, turns)| turns.contains(turn)).map(|(job, _)| job)
    }

    pub fn turns_of(&self, job: JobId) -> &[Turn] {
        self.turns.get(&job).map_or(&[], |(_, turns)| turns)
    }

    pub fn shape_of(&self, turn: &Turn) -> &Shape {
        &self.shapes[turn.shape as usize]
    }

    fn next_of_shape(&self, turn: Turn) -> Option<Turn> {
        let &(shape, next) = self.by_shape.range(after(Some((turn.shape, turn)))).next()?;
        (shape == turn.shape).then_some(next)
    }

    fn enter(&mut self, turn: Turn) {
        self.by_shape.insert((turn.shape, turn));
        self.arrivals.insert(turn);
        if self.shape_of(&turn).leader.is_none_or(|leader| turn < leader) {
            self.set_leader(turn.shape, Some(turn));
        }
    }

    fn leave(&mut self, turn: Turn) {
        self.by_shape.remove(&(turn.shape, turn));
        self.arrivals.remove(&turn);
        if self.shape_of(&turn).leader == Some(turn) {
            self.set_leader(turn.shape, self.next_of_shape(turn));
        }
    }

    fn set_leader(&mut self, shape: u32, leader: Option<Turn>) {
        if let Some(old) = std::mem::replace(&mut self.shapes[shape as usize].leader, leader) {
            self.leaders.remove(&old);
        }
        self.leaders.extend(leader);
    }

    /// Puts `after` in the place of the job's earlier record, if either is in the queue.
    pub fn replace(&mut self, state: &State, id: JobId, after: Option<&Arc<Job>>) {
        let old = self.turns.remove(&id).map(|(_, turns)| turns).unwrap_or_default();
        old.iter().for_each(|&turn| self.leave(turn));
        if let Some(job) = after {
            let turns = self.new_turns(state, job);
            turns.iter().for_each(|&turn| self.enter(turn));
            self.turns.insert(id, (job.clone(), turns));
        } else {
            self.preemptors.remove(&id);
        }
        // Only now, so that an array does not build its shape anew for each task.
        for turn in old {
            let Shape { key, leader, .. } = *self.shape_of(&turn);
            if leader.is_none() && self.shape_index.remove(&key).is_some() {
                self.vacant_shapes.push(turn.shape);
            }
        }
    }

    /// Takes new priorities for the jobs that `affected` picks, and says whether any has changed.
    pub fn rerank(&mut self, state: &State, affected: impl Fn(&Job) -> bool) -> bool {
        let (mut changed, mut priority) = (false, state.accounting.ranker());
        let mut entries: Vec<_> = self.turns.values_mut().filter(|(job, _)| affected(job)).collect();
        for batch in entries.chunks_mut(Job::WARM_BATCH) {
            batch.iter().for_each(|(job, _)| job.warm());
            for (job, turns) in batch {
                for turn in turns {
                    let partition = &state.config.partitions[self.shapes[turn.shape as usize].partition];
                    let new = Reverse(priority(job, partition).value());
                    changed |= std::mem::replace(&mut turn.priority, new) != new;
                }
            }
        }
        if changed {
            self.put_in_order();
        }
        changed
    }

    fn put_in_order(&mut self) {
        let mut all: Vec<_> = self.turns.values().flat_map(|(_, turns)| turns).map(|&it| (it.shape, it)).collect();
        all.sort_unstable();
        self.leaders = all.chunk_by(|a, b| a.0 == b.0).map(|of_shape| of_shape[0].1).collect();
        self.leaders.iter().for_each(|&leader| self.shapes[leader.shape as usize].leader = Some(leader));
        self.by_shape = all.into_iter().collect();
    }

    /// Forgets every job, and keeps what was learnt from them.
    pub fn clear(&mut self) {
        *self = Self { predictor: std::mem::take(&mut self.predictor), ..Self::default() };
    }

    /// Starts over with those of these jobs that belong in it.
    pub fn fill<'a>(&mut self, state: &State, jobs: impl Iterator<Item = &'a Arc<Job>>) {
        self.clear();
        self.is_filled = true;
        self.turns.reserve(jobs.size_hint().0);
        for job in jobs.filter(|job| Self::takes(job)) {
            let turns = self.new_turns(state, job);
            self.turns.insert(job.id, (job.clone(), turns));
        }
        self.put_in_order();
    }

    pub fn takes(job: &Job) -> bool {
        job.is_pending() && job.eligible.is_some()
    }

    fn new_turns(&mut self, state: &State, job: &Job) -> SmallVec<[Turn; 1]> {
        let partitions = (0..).zip(&job.spec.partitions);
        let known = partitions.filter_map(|(choice, name)| Some((choice, state.partition_index(name)?)));
        known.map(|(choice, partition)| self.turn(state, job, choice, partition)).collect()
    }

    fn turn(&mut self, state: &State, job: &Job, choice: u16, partition: usize) -> Turn {
        let settings = &state.config.partitions[partition];
        Turn {
            has_preempted: Reverse(self.preemptors.contains(&job.id)),
            has_reservation: Reverse(job.spec.reservation.is_some()),
            tier: Reverse(settings.priority_tier),
            priority: Reverse(state.accounting.priority(job, settings).value()),
            family: job.family(),
            task: job.task().or_else(|| job.waiting_tasks()?.first()).unwrap_or(0),
            job: job.id,
            choice,
            predicted: self.predictor.predict(job).map(|seconds| seconds as u32),
            shape: self.shape(state, job, partition),
        }
    }

    fn shape(&mut self, state: &State, job: &Job, partition: usize) -> u32 {
        let key = ShapeKey::of(job, partition);
        *self.shape_index.entry(key).or_insert_with(|| {
            let demand = Arc::new(Demand::new(state, job, partition));
            let limit = demand.time_limit.seconds().or(state.config.scheduling.default_duration.seconds());
            let (floor, expected) = (demand.floor(), limit.unwrap_or(Seconds::MAX));
            let shape = Shape { demand, key, floor, partition, expected, refused: None, leader: None };
            match self.vacant_shapes.pop() {
                Some(index) => {
                    self.shapes[index as usize] = shape;
                    index
                }
                None => {
                    self.shapes.push(shape);
                    self.shapes.len() as u32 - 1
                }
            }
        })
    }
}

/// Goes through a queue in order, while it changes, and pays nothing for the later turns of shapes that are settled.
pub struct Walk {
    cursor: Option<Turn>,
    /// Turns ahead that may lead no shape.
    followers: BTreeSet<Turn>,
}

impl Walk {
    /// It comes to the `certain` turns even if their shapes are settled.
    pub fn new(certain: &[Turn]) -> Self {
        Self { cursor: None, followers: certain.iter().copied().collect() }
    }

    /// A shape that `is_open` has once denied is taken to stay settled.
    pub fn next(&mut self, queue: &Queue, is_open: impl Fn(&Shape) -> bool) -> Option<Turn> {
        let last = self.cursor.filter(|last| is_open(queue.shape_of(last)));
        self.followers.extend(last.and_then(|last| queue.next_of_shape(last)));
        let others = [self.followers.first(), queue.arrivals.range(after(self.cursor)).next()];
        let other = others.into_iter().flatten().min();
        let mut leaders =
            queue.leaders.range(after(self.cursor)).take_while(|it| other.is_none_or(|other| *it < other));
        let next = *leaders.find(|leader| is_open(queue.shape_of(leader))).or(other)?;
        self.followers.remove(&next);
        Some(*self.cursor.insert(next))
    }
}

fn after<T>(start: Option<T>) -> (Bound<T>, Bound<T>) {
    (start.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}
