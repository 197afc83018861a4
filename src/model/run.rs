//! What a started job holds, and how its processes fared.

use serde::{Deserialize, Serialize};

use super::{
    GPU, GpuRecord, IndexSet, JobId, Name, Outcome, Seconds, Step, TaskGpuUsage, Timestamp, Tres, divides_gpus,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub partition: Name,
    pub started: Timestamp,
    /// Counts the starts and suspensions of the whole cluster, which may fall in one second.
    pub serial: u64,
    /// Never empty. The batch script runs on the first.
    pub nodes: Vec<Grant>,
    pub tres: Tres,
    /// The job's priority when it started.
    pub priority: u32,
    /// Started ahead of a job of higher priority.
    pub backfilled: bool,
    /// Nodes are booting or `PrologSlurmctld` is running, and the nodes have not been told of the job.
    pub configuring: bool,
    pub suspension: Option<Suspension>,
    /// The length of the suspensions that are over.
    pub suspended_for: Seconds,
    pub preemption: Option<Preemption>,
    /// Steps that are running. Those that have ended are in history.
    pub steps: Vec<Step>,
    pub next_step: u32,
    /// Of the batch script, or as the attending client reported it.
    pub exit: Option<Exit>,
    /// The worst exit of any numbered step.
    pub derived_exit: Exit,
    pub batch_usage: Usage,
    pub stop: Option<Stop>,
    /// The last `scontrol notify` for the attending `salloc`, and how many there have been.
    #[serde(default)]
    pub message: Option<Box<(u32, String)>>,
    #[serde(default)]
    pub gpus: Option<Box<GpuRecord>>,
    /// For the leader of a heterogeneous job, with itself first.
    #[serde(default)]
    pub components: Vec<super::ComponentRun>,
    #[serde(default)]
    pub resizes: Vec<super::Resize>,
    /// It has had one. There is only one number for that.
    #[serde(default)]
    pub has_interactive_step: bool,
    /// It waits for nodes to boot, which the plan expects by then. It is `configuring` meanwhile.
    #[serde(default)]
    pub boots_until: Option<Timestamp>,
    /// It did not ask for its reservation, which is magnetic.
    #[serde(default)]
    pub was_drawn: bool,
    #[serde(default)]
    pub has_extern_step: bool,
}

/// A job's or a step's part of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub node: Name,
    pub tasks: u32,
    /// Numbered from 0 by socket, then core, then thread. The agent maps them to its kernel's numbers.
    pub cpus: IndexSet,
    pub memory_mb: u64,
    pub gres: Vec<GresGrant>,
    /// The node has reported that nothing of it is left there.
    pub finished: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GresGrant {
    pub name: Name,
    pub kind: Option<Name>,
    pub count: u64,
    /// Positions among the node's devices of this name; for parts of a GPU, among its GPUs. Empty for a plain count.
    pub devices: IndexSet,
    /// Shows whether the node's line has changed since: of the paths of those devices, or for a plain count of the types
    /// that the node had of it. Zero if nothing is known.
    #[serde(default)]
    pub checksum: u32,
    /// For parts of a GPU, how many that has in all. Otherwise zero.
    #[serde(default)]
    pub out_of: u64,
}

impl GresGrant {
    /// How many GPUs it amounts to.
    pub fn gpu_share(&self) -> f64 {
        match self.out_of {
            _ if self.name == GPU => self.count as f64,
            0 => 0.0,
            all => self.count as f64 / all as f64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspension {
    pub since: Timestamp,
    /// In the count of `Run::serial`.
    pub serial: u64,
    /// The scheduler resumes a job that it suspended; `None` waits for `scontrol resume`.
    pub preemptor: Option<JobId>,
}

/// The job has been picked to make room, and is using its grace time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preemption {
    pub by: JobId,
    pub at: Timestamp,
    pub ends: Timestamp,
    pub requeue: bool,
}

/// The attempt is over, and its nodes are being cleared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub at: Timestamp,
    pub outcome: Outcome,
    /// The job then waits for another attempt.
    pub requeue: bool,
}

/// An exit code, or the signal that killed the process. Ordered so that the worse is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exit {
    pub signal: u8,
    pub code: u8,
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> u8 {
        if self.signal == 0 { self.code } else { 128 | self.signal }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}

/// What the tasks of a step consumed. Peaks are the greatest task's; the rest are sums over tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub user_ms: u64,
    pub system_ms: u64,
    pub peak_rss_kb: u64,
    pub summed_rss_kb: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    #[serde(default)]
    pub gpus: Option<TaskGpuUsage>,
}

impl Usage {
    pub fn merge(&mut self, other: &Self) {
        self.user_ms = self.user_ms.saturating_add(other.user_ms);
        self.system_ms = self.system_ms.saturating_add(other.system_ms);
        self.peak_rss_kb = self.peak_rss_kb.max(other.peak_rss_kb);
        self.summed_rss_kb = self.summed_rss_kb.saturating_add(other.summed_rss_kb);
        self.major_faults = self.major_faults.saturating_add(other.major_faults);
        self.read_bytes = self.read_bytes.saturating_add(other.read_bytes);
        self.written_bytes = self.written_bytes.saturating_add(other.written_bytes);
        if let Some(gpus) = &other.gpus {
            self.gpus.get_or_insert_default().merge(gpus);
        }
    }
}

impl Run {
    pub fn awaits_prolog(&self) -> bool {
        self.configuring && self.boots_until.is_none() && self.stop.is_none()
    }

    /// Time spent running up to `until`, without suspensions and the wait for nodes to boot.
    pub fn elapsed(&self, until: Timestamp) -> Seconds {
        if self.boots_until.is_some() {
            return 0;
        }
        let until = self.suspension.map_or(until, |suspension| suspension.since.min(until));
        (until - self.started - self.suspended_for).max(0)
    }

    /// How many GPUs it holds, with parts as fractions.
    pub fn gpu_share(&self) -> f64 {
        self.nodes.iter().flat_map(|grant| &grant.gres).map(GresGrant::gpu_share).fold(0.0, |sum, share| sum + share)
    }

    pub fn grant(&self, node: &str) -> Option<&Grant> {
        self.nodes.iter().find(|grant| grant.node == node)
    }
}

impl Grant {
    pub fn cpu_count(&self) -> u32 {
        self.cpus.len() as u32
    }

    /// How much of a generic resource it holds, of all kinds together.
    pub fn gres_count(&self, name: &str) -> u64 {
        self.gres.iter().filter(|gres| gres.name == name).map(|gres| gres.count).sum()
    }

    /// The positions of the GPUs that it may use, whole or in part.
    pub fn gpus(&self) -> IndexSet {
        let held = self.gres.iter().filter(|gres| gres.name == GPU || divides_gpus(&gres.name));
        held.flat_map(|gres| gres.devices.iter()).collect()
    }

    /// The devices of a generic resource that it holds, of all kinds together.
    pub fn devices(&self, name: &str) -> IndexSet {
        self.gres.iter().filter(|gres| gres.name == name).flat_map(|gres| gres.devices.iter()).collect()
    }
}
