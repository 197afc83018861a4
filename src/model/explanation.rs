//! Why a job waits, in full.

use serde::{Deserialize, Serialize};

use super::edits::JobEdit;
use super::{Name, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    /// Slurm's word for it.
    pub reason: Name,
    /// The same in a sentence.
    pub headline: String,
    /// What else its owner should know, and what can be done.
    pub notes: Vec<String>,
    pub nodes: Vec<NodeGroup>,
    /// The running jobs that it waits for, the first to end first. Only the first few are named.
    pub blockers: Vec<Blocker>,
    pub more_blockers: u64,
    pub place: Option<Place>,
    pub prospect: Option<Prospect>,
    /// The smallest change first.
    pub suggestions: Vec<Suggestion>,
    /// By guessed run times, where `prospect` goes by the time limits.
    #[serde(default)]
    pub likely_start: Option<Timestamp>,
}

/// Nodes that cannot take the job now, for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeGroup {
    /// One word for programs: `feature`, `cpus`, `memory`, `gres`, `drained`, `reserved` and so on.
    pub cause: Name,
    pub detail: String,
    pub nodes: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocker {
    /// The job and its owner; `None` where `PrivateData` keeps them from the caller.
    pub who: Option<(String, Name)>,
    pub cpus: u64,
    pub gpus: u64,
    pub nodes: Vec<Name>,
    /// `None` if it has no time limit, or is suspended.
    pub ends: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub partition: Name,
    /// From 1, among `of` that wait for their turn there.
    pub position: u64,
    pub of: u64,
    pub priority: u32,
    /// What puts the job just ahead of it there.
    pub decided_by: Option<String>,
}

/// Where and when a job would start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prospect {
    /// `None` if it comes after jobs that have no end.
    pub start: Option<Timestamp>,
    pub partition: Name,
    pub nodes: Vec<Name>,
    pub cpus: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suggestion {
    pub edit: JobEdit,
    /// The change as `sbatch` takes it, and as `scontrol update job` does.
    pub option: String,
    pub setting: String,
    pub start: Option<Timestamp>,
    pub starts_now: bool,
}
