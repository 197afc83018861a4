//! Partitions: named sets of nodes with their own limits and defaults.

use serde::{Deserialize, Serialize};

use super::{Memory, Name, Seconds, TimeLimit};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub name: Name,
    /// In the order of `Config::nodes`.
    pub nodes: Vec<Name>,
    pub is_default: bool,
    pub state: PartitionState,
    pub hidden: bool,
    pub max_time: TimeLimit,
    pub default_time: Option<TimeLimit>,
    pub over_time_limit: Option<TimeLimit>,
    pub min_nodes: u32,
    pub max_nodes: Option<u32>,
    pub max_cpus_per_node: Option<u32>,
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub default_cpus_per_gpu: Option<u32>,
    pub default_memory_per_gpu: Option<u64>,
    pub priority_tier: u32,
    pub priority_job_factor: u32,
    /// `None` leaves it to the cluster's `PreemptMode`.
    pub preempt_mode: Option<PreemptMode>,
    pub grace_time: Seconds,
    pub oversubscribe: Oversubscribe,
    pub exclusive_user: bool,
    /// `LLN`: the emptiest nodes first.
    pub least_loaded: bool,
    pub root_only: bool,
    pub disable_root_jobs: bool,
    pub requires_reservation: bool,
    /// Where a closed partition's submissions go.
    pub alternate: Option<Name>,
    pub qos: Option<Name>,
    /// In each of these lists, empty means no restriction.
    pub allow_accounts: Vec<Name>,
    pub deny_accounts: Vec<Name>,
    pub allow_qos: Vec<Name>,
    pub deny_qos: Vec<Name>,
    pub allow_groups: Vec<Name>,
    pub submit_hosts: Vec<Name>,
    pub billing: Option<TresWeights>,
    #[serde(default)]
    pub max_cpus_per_socket: Option<u32>,
    #[serde(default)]
    pub power: Option<Box<PartitionPower>>,
}

/// `None` leaves each to the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionPower {
    pub suspend_time: Option<TimeLimit>,
    pub suspend_timeout: Option<Seconds>,
    pub resume_timeout: Option<Seconds>,
    pub stops_after_jobs: bool,
}

impl Partition {
    /// The most CPUs that its jobs may use together on a node with so many sockets.
    pub fn most_cpus(&self, sockets: u32) -> Option<u32> {
        self.max_cpus_per_socket
            .map(|each| each.saturating_mul(sockets))
            .into_iter()
            .chain(self.max_cpus_per_node)
            .min()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionState {
    #[default]
    Up,
    /// Queues jobs and starts none.
    Down,
    /// Starts jobs and queues no more.
    Drain,
    Inactive,
}

/// What happens to a job that is preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PreemptMode {
    #[default]
    Off,
    Suspend,
    Requeue,
    Cancel,
}

/// The numbers are how many jobs may share each CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Oversubscribe {
    #[default]
    No,
    Exclusive,
    Yes(u32),
    Force(u32),
}

/// `TRESBillingWeights` or `PriorityWeightTRES`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TresWeights {
    /// As it was written.
    pub text: Name,
    /// By the names of `Tres::iter`. Memory's weight is for one megabyte.
    pub weights: Vec<(Name, f64)>,
}
