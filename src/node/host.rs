//! What every shepherd needs to know of its node.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::gpus::Gpu;
use super::marks::Mark;
use super::spool::Spool;
use crate::config::AgentSettings;
use crate::model::{Attempt, IndexSet, Name, NodeSpec, Seconds};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub cluster: Name,
    pub hostname: Name,
    pub node: NodeSpec,
    pub settings: AgentSettings,
    pub run_dir: OsString,
    pub configuration: OsString,
    pub spool: Spool,
    /// The kernel's numbers for each of the node's CPUs. Empty if the node claims more than the host has.
    pub cpus: Vec<Vec<u32>>,
    pub gpus: Vec<Gpu>,
    /// The parent of the jobs' cgroups, where they are used.
    pub cgroup: Option<Cgroup>,
}

impl Host {
    /// The kernel's numbers for some of the node's CPUs.
    pub fn kernel_cpus(&self, cpus: &IndexSet) -> IndexSet {
        cpus.iter().filter_map(|cpu| self.cpus.get(cpu as usize)).flatten().copied().collect()
    }

    pub fn job_cgroup(&self, attempt: Attempt) -> Option<Cgroup> {
        Some(self.cgroup.as_ref()?.child(&format!("job-{attempt}")))
    }

    /// That of the attempt's shepherd.
    pub fn mark(&self, attempt: Attempt) -> Mark {
        Mark::of_shepherd(self.spool.directory(), attempt)
    }

    pub fn filters_devices(&self) -> bool {
        self.cgroup.is_some() && self.settings.cgroups.as_ref().is_some_and(|cgroups| cgroups.constrain_devices)
    }
}

/// How many of the CPUs that are scheduled share one core.
pub fn cpus_per_core(node: &NodeSpec) -> u32 {
    (node.cpus / node.sockets.saturating_mul(node.cores_per_socket).max(1)).max(1)
}

/// Bounded, so that it can be added to any instant.
pub fn duration(seconds: Seconds) -> Duration {
    Duration::from_secs(seconds.clamp(0, u32::MAX.into()) as u64)
}
