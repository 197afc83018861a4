//! What the planner asks the scheduler to do.

use std::sync::Arc;

use super::demand::Demand;
use super::queue::QueueKey;
use crate::model::{Job, JobId, Memory, Run, Seconds, TimeLimit, Timestamp};
use crate::scheduler::jobs::Wait;
use crate::scheduler::plan::{Booking, Head, Placement, ShapeHash};

pub enum Decision {
    Start(Start),
    Preempt(Preempt),
    Book(Book),
    /// The job is to start by then, whichever others go ahead of it.
    Promise {
        job: JobId,
        by: Timestamp,
    },
    /// For the components of a heterogeneous job: all starts, or all bookings.
    All(Vec<Decision>),
    /// Jobs of this shape can neither start nor book.
    Refuse {
        shape: ShapeHash,
        cause: Wait,
    },
}

/// Start the job, or the first waiting task of an array. Then call `Planner::started`.
pub struct Start {
    pub job: Arc<Job>,
    pub run: Box<Run>,
    pub limit: TimeLimit,
    pub memory: Option<Memory>,
    /// If it is more than the job asked for.
    pub cpus_per_task: Option<u32>,
    /// The magnetic reservation that takes it.
    pub drawn_into: Option<crate::model::Name>,
}

/// Evict the victims for the job. Then call `Planner::preempted`.
pub struct Preempt {
    pub job: Arc<Job>,
    pub victims: Vec<JobId>,
    /// The array's next task is to get a record of its own, so that the rest can preempt too while it waits.
    pub splits_array: bool,
    pub(super) key: QueueKey,
    pub(super) demand: Demand,
    pub(super) placement: Placement,
    /// For how long the job is planned to run.
    pub(super) length: Seconds,
    /// The victims go away, so the job has to wait for them. Otherwise they are suspended, and it starts at once.
    pub(super) awaits_victims: bool,
    /// The job outranks some of those that go away, and does not merely wait for other jobs' victims.
    pub(super) has_own_victims: bool,
}

/// The job waits, and the plan is to keep this for it.
pub struct Book {
    pub partition: usize,
    pub shape: ShapeHash,
    /// What keeps it waiting besides other jobs.
    pub obstacle: Option<Wait>,
    /// Set if it is the first to wait for room in its partition.
    pub head: Option<Head>,
    pub booking: Option<Booking>,
}
