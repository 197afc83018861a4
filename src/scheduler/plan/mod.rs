//! The result of planning, which is part of the state that queries see.

mod habits;
mod job_mix;
mod portion;
mod shape_hash;

pub use self::habits::{Habits, Lengths, Outline};
pub use self::job_mix::JobMix;
pub use self::portion::{Placement, Portion, Share};
pub use self::shape_hash::ShapeHash;
use crate::model::{JobId, Timestamp};
use crate::scheduler::jobs::{HORIZON, Wait};
use crate::scheduler::nodes::Nodes;
use crate::scheduler::reservations::Reservations;
use crate::scheduler::timeline::{Resources, Span};

/// What the last pass concluded about the jobs that it left waiting.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In the order of the queue.
    pub bookings: Vec<Booking>,
    /// For each partition, the first job that waits for room in it.
    pub heads: Vec<Option<Head>>,
    /// Why jobs of a shape wait, where only an attempt to place one could find that out.
    pub obstacles: imbl::OrdMap<ShapeHash, Wait>,
    /// Under `backfill_order=responsive`, the latest start of each job that others have been tried ahead of while it
    /// was first in its partition. Each plan takes them over from the last, so a job has its slack only once.
    pub promises: imbl::OrdMap<JobId, Timestamp>,
    /// The nodes and the advance reservations as the plan found them.
    pub(super) nodes: Nodes,
    pub(super) reservations: Reservations,
}

/// A slot reservation: resources kept for a waiting job from its planned start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Booking {
    pub job: JobId,
    pub partition: usize,
    pub span: Span,
    /// Each node, with the CPUs that the job would have there.
    pub nodes: Vec<(usize, u64)>,
    pub earmarks: Vec<Earmark>,
    pub(super) shape: ShapeHash,
    pub(super) placement: Placement,
    /// See `Slot::open_sooner`.
    pub(super) open_sooner: Option<Vec<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub job: JobId,
    /// It would fit now, but for a booking from another partition.
    pub outranked: bool,
}

impl Plan {
    /// Makes the next plan look at every node for a sooner start. Needed when the clock has gone back.
    pub fn forget_openings(&mut self) {
        for booking in &mut self.bookings {
            booking.open_sooner = None;
        }
    }

    pub fn booking(&self, job: JobId) -> Option<&Booking> {
        self.bookings.iter().find(|booking| booking.job == job)
    }
}

impl Booking {
    /// `None` if it comes after jobs that have no end.
    pub fn start(&self) -> Option<Timestamp> {
        Some(self.span.start).filter(|&start| start < HORIZON)
    }
}

/// Something taken from one node's timeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Earmark {
    pub node: usize,
    pub span: Span,
    pub amounts: Resources,
}
