//! The pass: which jobs start now, and what is kept for those that wait.

mod binding;
mod board;
mod candidates;
mod claim;
mod demand;
mod eviction;
mod job_mix;
mod pass;
mod picture;
mod placement;
mod prediction;
mod preemption;
mod queue;
mod search;
mod start;
mod sweep;

use std::sync::Arc;

pub use board::Hold;
pub(super) use board::{Board, reservation_spans, set_aside_licenses};
pub(super) use candidates::Candidates;
pub(super) use demand::{Demand, Lack, MOST_OVERCOMMITTED, greatest, serves};
pub(super) use job_mix::JobMix;
pub use picture::{Claim, Claimant, Extent};
pub(super) use placement::deal;
pub(super) use queue::{Queue, ShapeKey};
pub(super) use search::Search;

use super::tenancy::{HORIZON, Node};
use super::timeline::Span;
use super::wait::Wait;
use crate::model::{JobId, Timestamp};

/// What the last pass concluded about the jobs that it left waiting.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In the order of the queue.
    pub bookings: Vec<Booking>,
    /// For each partition, the first job that waits for room in it.
    pub heads: Vec<Option<Head>>,
    /// What only an attempt to place a job of that shape could find out.
    pub(super) obstacles: imbl::OrdMap<ShapeKey, Wait>,
    /// The nodes as the plan found them.
    nodes: Arc<Vec<Arc<Node>>>,
}

/// A slot reservation: resources kept for a waiting job from its planned start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Booking {
    pub job: JobId,
    pub partition: usize,
    pub span: Span,
    /// Each node, with the CPUs that the job would have there.
    pub nodes: Vec<(usize, u64)>,
    pub holds: Vec<Hold>,
    shape: ShapeKey,
    placement: placement::Placement,
    open_sooner: Option<Vec<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub job: JobId,
    /// It would fit now, but for a booking from another partition.
    pub outranked: bool,
}

impl Plan {
    pub(super) fn forget_openings(&mut self) {
        self.bookings.iter_mut().for_each(|booking| booking.open_sooner = None);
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
