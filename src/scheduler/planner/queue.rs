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
    jobs: u32,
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
    order: BTreeSet<Turn>,
    turns: HashMap<JobId, (Arc<Job>, SmallVec<[Turn; 1]>)>,
    pub shapes: Vec<Shape>,
    shape_index: HashMap<ShapeKey, u32>,
    vacant_shapes: Vec<u32>,
    /// Turns that the current plan has not considered.
    pub arrivals: BTreeSet<Turn>,
    /// Jobs that wait for their victims to leave.
    pub preemptors: BTreeSet<JobId>,
    pub predictor: Predictor,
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

    pub fn after(&self, turn: Option<Turn>) -> impl Iterator<Item = &Turn> {
        self.order.range((turn.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    /// Puts `after` in the place of the job's earlier record, if either is in the queue.
    pub fn replace(&mut self, state: &State, id: JobId, after: Option<&Arc<Job>>) {
        // The old turns keep their shapes alive meanwhile, so an array does not build its own anew for each task.
        let old = self.turns.remove(&id).map(|(_, turns)| turns).unwrap_or_default();
        for turn in &old {
            self.order.remove(turn);
            self.arrivals.remove(turn);
        }
        if let Some(job) = after {
            let partitions = (0..).zip(&job.spec.partitions);
            let known = partitions.filter_map(|(choice, name)| Some((choice, state.partition_index(name)?)));
            let turns: SmallVec<_> =
                known.map(|(choice, partition)| self.turn(state, job, choice, partition)).collect();
            self.order.extend(&turns);
            self.arrivals.extend(&turns);
            self.turns.insert(id, (job.clone(), turns));
        } else {
            self.preemptors.remove(&id);
        }
        for turn in old {
            let shape = &mut self.shapes[turn.shape as usize];
            shape.jobs -= 1;
            if shape.jobs == 0 {
                self.shape_index.remove(&shape.key);
                self.vacant_shapes.push(turn.shape);
            }
        }
    }

    /// Takes new priorities for the jobs that `affected` picks, and says whether any has changed.
    pub fn rerank(&mut self, state: &State, affected: impl Fn(&Job) -> bool) -> bool {
        let (mut changed, mut priority) = (false, state.accounting.ranker());
        for (job, turns) in self.turns.values_mut().filter(|(job, _)| affected(job)) {
            for turn in turns {
                let partition = &state.config.partitions[self.shapes[turn.shape as usize].partition];
                let new = Reverse(priority(job, partition).value());
                changed |= std::mem::replace(&mut turn.priority, new) != new;
            }
        }
        if changed {
            self.order = self.turns.values().flat_map(|(_, turns)| turns).copied().collect();
        }
        changed
    }

    /// Forgets every job, and keeps what was learnt from them.
    pub fn clear(&mut self) {
        *self = Self { predictor: std::mem::take(&mut self.predictor), ..Self::default() };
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
        let index = *self.shape_index.entry(key).or_insert_with(|| {
            let demand = Arc::new(Demand::new(state, job, partition));
            let limit = demand.time_limit.seconds().or(state.config.scheduling.default_duration.seconds());
            let (floor, expected) = (demand.floor(), limit.unwrap_or(Seconds::MAX));
            let shape = Shape { demand, key, floor, partition, expected, refused: None, jobs: 0 };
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
        });
        self.shapes[index as usize].jobs += 1;
        index
    }
}
