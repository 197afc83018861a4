//! The eligible jobs, in the order in which the planner tries them.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::backlog::{Backlog, Work};
use super::demand::Demand;
use crate::model::accounts::{Factors, Priority};
use crate::model::{Job, JobId, Name, Seconds};
use crate::scheduler::nodes::Footprint;
use crate::scheduler::plan::{Outline, ShapeHash};
use crate::scheduler::state::State;

/// A job's place in one of its partitions. Keys are compared field by field, from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    pub class: Class,
    priority: Reverse<u32>,
    family: JobId,
    task: u32,
    pub job: JobId,
    /// The position of the partition in the job's list.
    choice: u16,
    pub shape: u32,
    /// Its priority, without what it has gained by waiting.
    pub standing: u32,
    pub is_pinned: bool,
}

/// One for each partition of a job.
type Keys = SmallVec<[QueueKey; 1]>;

/// What comes before priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    /// A job that has preempted comes first, or its victims could take their places back.
    has_preempted: Reverse<bool>,
    /// Jobs in an advance reservation come next, since nobody else could use its nodes.
    has_reservation: Reverse<bool>,
    tier: Reverse<u32>,
}

impl Class {
    pub fn is_ordinary(self) -> bool {
        !self.has_preempted.0 && !self.has_reservation.0
    }
}

impl QueueKey {
    pub fn priority(&self) -> u32 {
        self.priority.0
    }

    pub fn rank(&self) -> (Class, Reverse<u32>) {
        (self.class, self.priority)
    }
}

fn standing(priority: Priority, job: &Job) -> u32 {
    match priority {
        Priority::Computed(factors) => Priority::Computed(Factors { age: 0.0, ..factors }).value(),
        Priority::InOrder(_) => (i32::MAX as u32).wrapping_sub(job.spec.nice as u32),
        Priority::Held | Priority::Pinned(_) => priority.value(),
    }
}

/// Jobs that the planner cannot tell apart, and so refuses together.
#[derive(Clone, Debug)]
pub struct Shape {
    /// Kept from its first trial on. Most shapes of a long queue never have one.
    demand: OnceCell<Arc<Demand>>,
    pub hash: ShapeHash,
    /// `Demand::floor` and the rest are kept here so that most shapes are refused without a look at the demand.
    pub floor: Footprint,
    pub partition: usize,
    pub qos: Name,
    /// How long its jobs are expected to run, for `backfill_order`.
    pub expected: Seconds,
    pub outline: Outline,
    /// The plan in which it was last refused, and how.
    refused: Option<(u64, Refusal)>,
    /// Its first key in the queue. It has none once its jobs have left.
    leader: Option<QueueKey>,
}

impl Shape {
    /// `job` is any of its jobs.
    pub fn demand(&self, state: &State, job: &Job) -> &Demand {
        self.demand.get_or_init(|| Arc::new(Demand::new(state, job, self.partition)))
    }

    pub fn work(&self) -> Work {
        Work::of(self.outline, self.expected)
    }

    pub fn refusal(&self, plan: u64) -> Option<Refusal> {
        self.refused.filter(|&(number, _)| number == plan).map(|(_, refusal)| refusal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It cannot start, but may book.
    NoRoom,
    /// It can neither start nor book.
    Barred,
}

#[derive(Clone, Default)]
pub struct Queue {
    /// The first key of each shape.
    leaders: BTreeSet<QueueKey>,
    /// The other keys, those of a shape together.
    followers: BTreeSet<(u32, QueueKey)>,
    jobs: HashMap<JobId, (Arc<Job>, Keys)>,
    shapes: Vec<Shape>,
    shape_index: HashMap<ShapeHash, u32>,
    vacant_shapes: Vec<u32>,
    /// Keys that the current plan has not considered.
    pub arrivals: BTreeSet<QueueKey>,
    /// Jobs that wait for their victims to leave.
    pub preemptors: BTreeSet<JobId>,
    /// The keys of jobs whose priority an administrator has set.
    pinned: BTreeSet<QueueKey>,
    /// A job that waits in several partitions counts once, as it would run in the first.
    pub backlog: Backlog,
    /// A cleared queue is filled by the next pass, so that after a restart queries need not wait for that.
    pub is_filled: bool,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    pub fn job(&self, key: &QueueKey) -> Option<&Arc<Job>> {
        self.jobs.get(&key.job).filter(|(_, keys)| keys.contains(key)).map(|(job, _)| job)
    }

    pub fn keys_of(&self, job: JobId) -> &[QueueKey] {
        self.jobs.get(&job).map_or(&[], |(_, keys)| keys)
    }

    pub fn shape_of(&self, key: &QueueKey) -> &Shape {
        &self.shapes[key.shape as usize]
    }

    /// Refuses the rest of the key's shape too, for as long as this plan lasts.
    pub fn refuse_shape(&mut self, key: QueueKey, plan: u64, refusal: Refusal) {
        self.shapes[key.shape as usize].refused = Some((plan, refusal));
    }

    /// Lets a shape that found no room be tried again. Says whether it was one.
    pub fn reopen_shape(&mut self, key: QueueKey) -> bool {
        self.shapes[key.shape as usize].refused.take_if(|(_, refusal)| *refusal == Refusal::NoRoom).is_some()
    }

    /// The first key of each shape, in order.
    pub fn leaders(&self) -> impl ExactSizeIterator<Item = &QueueKey> {
        self.leaders.iter()
    }

    /// In order, and each once.
    pub fn pinned_ranks(&self) -> Vec<(Class, Reverse<u32>)> {
        let mut ranks: Vec<_> = self.pinned.iter().map(QueueKey::rank).collect();
        ranks.dedup();
        ranks
    }

    /// The job's key in the same shape as `like`. A change to the job's record gives it new keys.
    pub fn key_in_shape(&self, job: JobId, like: QueueKey) -> Option<QueueKey> {
        self.keys_of(job).iter().copied().find(|key| key.shape == like.shape)
    }

    pub fn next_of_shape(&self, key: QueueKey) -> Option<QueueKey> {
        let leader = self.shapes.get(key.shape as usize)?.leader?;
        if leader > key {
            return Some(leader);
        }
        let &(shape, next) = self.followers.range(after(Some((key.shape, key)))).next()?;
        (shape == key.shape).then_some(next)
    }

    fn enter(&mut self, key: QueueKey) {
        self.arrivals.insert(key);
        self.pinned.extend(key.is_pinned.then_some(key));
        let leader = self.shape_of(&key).leader;
        self.followers.extend(leader.map(|leader| (key.shape, leader.max(key))));
        if leader.is_none_or(|leader| key < leader) {
            self.set_leader(key.shape, Some(key));
        }
    }

    fn leave(&mut self, key: QueueKey) {
        self.arrivals.remove(&key);
        self.pinned.remove(&key);
        if self.shape_of(&key).leader == Some(key) {
            let next = self.next_of_shape(key);
            self.set_leader(key.shape, next);
            if let Some(next) = next {
                self.followers.remove(&(key.shape, next));
            }
        } else {
            self.followers.remove(&(key.shape, key));
        }
    }

    fn set_leader(&mut self, shape: u32, leader: Option<QueueKey>) {
        if let Some(old) = std::mem::replace(&mut self.shapes[shape as usize].leader, leader) {
            self.leaders.remove(&old);
        }
        self.leaders.extend(leader);
    }

    fn insert_job(&mut self, job: &Arc<Job>, keys: Keys) {
        if let Some(key) = keys.first() {
            self.backlog.add(job.owner.uid, self.shape_of(key).work(), job.count());
        }
        self.jobs.insert(job.id, (job.clone(), keys));
    }

    fn remove_job(&mut self, id: JobId) -> Option<Keys> {
        let (job, keys) = self.jobs.remove(&id)?;
        if let Some(key) = keys.first() {
            self.backlog.remove(job.owner.uid, self.shape_of(key).work(), job.count());
        }
        Some(keys)
    }

    /// Puts `after` in the place of the job's earlier record, if either is in the queue.
    pub fn replace(&mut self, state: &State, id: JobId, after: Option<&Arc<Job>>) {
        let old = self.remove_job(id).unwrap_or_default();
        for &key in &old {
            self.leave(key);
        }
        if let Some(job) = after {
            let keys = self.new_keys(state, job);
            for &key in &keys {
                self.enter(key);
            }
            self.insert_job(job, keys);
        } else {
            self.preemptors.remove(&id);
        }
        // Empty shapes are freed last, so that an array does not build its shape anew for each task.
        for key in old {
            let Shape { hash, leader, .. } = *self.shape_of(&key);
            if leader.is_none() && self.shape_index.remove(&hash).is_some() {
                self.vacant_shapes.push(key.shape);
            }
        }
    }

    /// Takes new priorities for the jobs that `affected` picks, and says whether any has changed.
    pub fn rerank(&mut self, state: &State, affected: impl Fn(&Job) -> bool) -> bool {
        let (mut changed, mut priority) = (false, state.accounting.ranker());
        let mut entries: Vec<_> = self.jobs.values_mut().filter(|(job, _)| affected(job)).collect();
        for batch in entries.chunks_mut(Job::WARM_BATCH) {
            for (job, _) in batch.iter() {
                job.warm();
            }
            for (job, keys) in batch {
                for key in keys {
                    let partition = &state.config.partitions[self.shapes[key.shape as usize].partition];
                    let (old, new) = (*key, priority(job, partition));
                    (key.priority, key.standing) = (Reverse(new.value()), standing(new, job));
                    changed |= *key != old;
                }
            }
        }
        if changed {
            self.put_in_order();
        }
        changed
    }

    fn put_in_order(&mut self) {
        let mut all: Vec<_> = self.jobs.values().flat_map(|(_, keys)| keys).map(|&it| (it.shape, it)).collect();
        all.sort_unstable();
        self.leaders = all.chunk_by(|a, b| a.0 == b.0).map(|of_shape| of_shape[0].1).collect();
        for &leader in &self.leaders {
            self.shapes[leader.shape as usize].leader = Some(leader);
        }
        self.pinned = all.iter().map(|&(_, key)| key).filter(|key| key.is_pinned).collect();
        self.followers = all.into_iter().filter(|(_, key)| self.shape_of(key).leader != Some(*key)).collect();
    }

    /// Starts over with those of these jobs that belong in it.
    pub fn fill<'a>(&mut self, state: &State, jobs: impl Iterator<Item = &'a Arc<Job>>) {
        *self = Self { is_filled: true, ..Self::default() };
        self.jobs.reserve(jobs.size_hint().0);
        for job in jobs.filter(|job| Self::takes(job)) {
            let keys = self.new_keys(state, job);
            self.insert_job(job, keys);
        }
        self.put_in_order();
    }

    pub fn takes(job: &Job) -> bool {
        job.is_pending() && job.eligible.is_some() && !job.is_follower()
    }

    fn new_keys(&mut self, state: &State, job: &Job) -> Keys {
        let partitions = (0..).zip(job.spec.partitions.iter());
        let known = partitions.filter_map(|(choice, name)| Some((choice, state.partition_index(name)?)));
        known.map(|(choice, partition)| self.key(state, job, choice, partition)).collect()
    }

    fn key(&mut self, state: &State, job: &Job, choice: u16, partition: usize) -> QueueKey {
        let settings = &state.config.partitions[partition];
        let priority = state.accounting.priority(job, settings);
        QueueKey {
            class: Class {
                has_preempted: Reverse(self.preemptors.contains(&job.id)),
                has_reservation: Reverse(job.spec.reservation.is_some()),
                tier: Reverse(settings.priority_tier),
            },
            priority: Reverse(priority.value()),
            family: job.family(),
            task: job.task().or_else(|| job.waiting_tasks()?.first()).unwrap_or(0),
            job: job.id,
            choice,
            standing: standing(priority, job),
            is_pinned: job.pinned_priority.is_some(),
            shape: self.shape(state, job, partition),
        }
    }

    fn shape(&mut self, state: &State, job: &Job, partition: usize) -> u32 {
        let hash = ShapeHash::of(job, partition);
        *self.shape_index.entry(hash).or_insert_with(|| {
            let demand = Demand::new(state, job, partition);
            let limit = demand.time_limit.seconds().or(state.config.scheduling.default_duration.seconds());
            let (floor, expected) = (demand.floor(), limit.unwrap_or(Seconds::MAX));
            let shape = Shape {
                outline: Outline { limit: demand.time_limit, ..state.outline(job) },
                demand: OnceCell::new(),
                hash,
                floor,
                partition,
                qos: job.terms.qos.clone(),
                expected,
                refused: None,
                leader: None,
            };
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

/// Goes through a queue in order, while it changes, and skips the remaining jobs of a closed shape at no cost.
pub struct Walk {
    cursor: Option<QueueKey>,
    /// Keys still to be visited that need not be their shape's first.
    followers: BTreeSet<QueueKey>,
}

impl Walk {
    /// It visits the `certain` keys even if their shapes are closed.
    pub fn new(certain: &[QueueKey]) -> Self {
        Self { cursor: None, followers: certain.iter().copied().collect() }
    }

    /// A shape that `is_open` has once denied is taken to stay closed.
    pub fn next(&mut self, queue: &Queue, is_open: impl Fn(&Shape) -> bool) -> Option<QueueKey> {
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
