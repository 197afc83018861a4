//! What queries are answered with: records, and what the controller works out about them.

mod fate;
mod figures;
mod job;
mod listed;
mod node_state;
mod plan;
mod summary;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::*;
pub use fate::*;
pub use figures::*;
pub use job::*;
pub use listed::Listed;
pub use node_state::*;
pub use plan::*;
pub use summary::{Group, Queued, Summaries, Summariser, Summary};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobView {
    pub job: Arc<Job>,
    /// Zero while held. In several partitions, the highest.
    pub priority: u32,
    /// Slurm's word for why it waits or why it ended, or `None`.
    pub reason: Name,
    /// How many nodes it has, or needs at the least.
    pub nodes: u32,
    pub planned: Option<Box<PlannedStart>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedStart {
    /// `None` if it waits for jobs that have no end.
    pub at: Option<Timestamp>,
    pub nodes: Vec<Name>,
    /// In a forecast, the start and nodes of each waiting task of an array, in order. `at` and `nodes` are the first's.
    #[serde(default)]
    pub tasks: Vec<(u32, Timestamp, Vec<Name>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryView {
    pub view: JobView,
    /// Numbered steps, ended or not, in order. The batch step's figures are in the job's run.
    pub steps: Vec<Step>,
    pub cluster: Name,
    /// So far, if it still runs.
    #[serde(default)]
    pub gpus: Option<GpuUsage>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterView {
    pub cluster: Name,
    pub nodes: Vec<NodeView>,
    pub partitions: Vec<PartitionView>,
    #[serde(default)]
    pub switches: Vec<crate::model::Switch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeView {
    pub spec: NodeSpec,
    pub status: NodeStatus,
    /// Its agent is connected. A node that has never been heard from has no `status.hardware` either.
    pub responding: bool,
    pub partitions: Vec<Name>,
    pub configured: Tres,
    pub allocated: Tres,
    /// What is in use of each entry of `spec.gres`.
    pub gres_used: Vec<GresGrant>,
    pub jobs: u32,
    pub completing: bool,
    /// Idle, and kept for a waiting job.
    pub planned: bool,
    /// The active reservation that covers it, and whether that is for maintenance.
    pub reservation: Option<(Name, bool)>,
    pub load: Option<Load>,
    pub last_busy: Option<Timestamp>,
    /// The only user, and the only label, whose jobs it takes for now.
    #[serde(default)]
    pub owner: Option<crate::model::User>,
    #[serde(default)]
    pub mcs_label: Option<Name>,
    /// The GPUs that are given to no job, and why.
    #[serde(default)]
    pub withheld_gpus: Option<(IndexSet, Notice)>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The load average over five minutes, in hundredths.
    pub cpu_hundredths: u32,
    pub free_memory_mb: u64,
    /// The agent's clock less the controller's.
    pub clock_skew: Seconds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionView {
    pub partition: Partition,
    /// Its own mode, or the cluster's.
    pub preempt_mode: PreemptMode,
    pub gang: bool,
    pub total: Tres,
    /// Not hidden, and open to the caller's groups.
    pub visible: bool,
    #[serde(default)]
    pub saves_power: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReservationView {
    pub reservation: Reservation,
    pub cores: u64,
    pub cpus: u64,
    pub active: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LicenseView {
    pub name: Name,
    pub total: u32,
    pub used: u32,
    pub reserved: u32,
    #[serde(default)]
    pub remote: Option<crate::model::accounts::Resource>,
}

/// Counters since `since`, for `sdiag` and the metrics.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnostics {
    pub since: Timestamp,
    pub connections: u64,
    pub agents: u64,
    pub jobs_submitted: u64,
    pub jobs_started: u64,
    pub jobs_backfilled: u64,
    pub jobs_completed: u64,
    pub jobs_cancelled: u64,
    pub jobs_failed: u64,
    pub jobs_pending: u64,
    pub jobs_running: u64,
    pub passes: Timing,
    pub last_pass_at: Option<Timestamp>,
    /// How many jobs passes have tried to place: the last one, and all together.
    pub last_depth: u64,
    pub total_depth: u64,
    pub commits: Timing,
    /// By the name of the request, and by user.
    pub requests: Vec<(Name, Timing)>,
    pub users: Vec<(User, Timing)>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    pub count: u64,
    pub last_us: u64,
    pub max_us: u64,
    pub total_us: u64,
}
