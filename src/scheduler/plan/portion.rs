//! How a job is divided among its nodes.

use crate::scheduler::timeline::Resources;

/// The tasks on a node, and its part of the generic resource that was asked for the job as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub tasks: u64,
    pub gres: u64,
}

/// One node's part of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Portion {
    pub node: usize,
    pub share: Share,
    pub amounts: Resources,
}

/// In the order of the nodes.
pub type Placement = Vec<Portion>;
