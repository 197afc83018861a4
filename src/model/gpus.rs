//! GPUs: why one is kept from jobs, and what jobs make of theirs.

use serde::{Deserialize, Serialize};

use super::{Name, Seconds, Timestamp};

pub const GPU: &str = "gpu";
pub const SHARD: &str = "shard";
pub const MPS: &str = "mps";

/// Whether the generic resource of this name is parts of GPUs.
pub fn divides_gpus(name: &str) -> bool {
    name == SHARD || name == MPS
}

/// What reads a variable to learn which GPUs it may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuRuntime {
    Cuda,
    Rocm,
    OpenCl,
    LevelZero,
}

/// Why one of a node's GPUs is given to no job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuFault {
    /// Its position on the node.
    pub gpu: u32,
    /// Follows "GPU 2".
    pub cause: Name,
    /// The card itself is at fault, so a job that holds it is told.
    pub is_damage: bool,
}

impl std::fmt::Display for GpuFault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "GPU {} {}", self.gpu, self.cause)
    }
}

/// What a job has made of its GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuUsage {
    /// The time for which it held each and its utilisation could be read, summed. A part counts as its fraction.
    pub watched_ms: u64,
    /// How much of that time kernels ran.
    pub busy_ms: u64,
    /// The most on any one GPU, and what that GPU has.
    pub peak_memory_mb: u64,
    pub memory_mb: u64,
    pub joules: u64,
    /// How many of them were ever seen at work.
    pub used_gpus: u32,
}

impl GpuUsage {
    pub fn merge(&mut self, other: &Self) {
        self.watched_ms = self.watched_ms.saturating_add(other.watched_ms);
        self.busy_ms = self.busy_ms.saturating_add(other.busy_ms);
        (self.peak_memory_mb, self.memory_mb) =
            (self.peak_memory_mb, self.memory_mb).max((other.peak_memory_mb, other.memory_mb));
        self.joules = self.joules.saturating_add(other.joules);
        self.used_gpus = self.used_gpus.saturating_add(other.used_gpus);
    }

    pub fn kilowatt_hours(&self) -> f64 {
        self.joules as f64 / 3.6e6
    }

    /// The part of so many GPU-seconds in which utilisation could be read.
    pub fn coverage(&self, held_seconds: f64) -> f64 {
        if self.watched_ms == 0 { 0.0 } else { (self.watched_ms as f64 / 1000.0 / held_seconds).min(1.0) }
    }

    /// One is every GPU busy all the time. `None` if no reading has told.
    pub fn efficiency(&self) -> Option<f64> {
        (self.watched_ms > 0).then(|| self.busy_ms as f64 / self.watched_ms as f64)
    }
}

/// Slurm's `gres/gpuutil` and `gres/gpumem` of a step's tasks. Peaks are the greatest task's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskGpuUsage {
    /// Means over time, where 100 is one GPU that is always busy. `None` if no reading has told.
    pub summed_percent: Option<u32>,
    pub peak_percent: Option<u32>,
    pub summed_memory_mb: u64,
    pub peak_memory_mb: u64,
    pub joules: u64,
}

impl TaskGpuUsage {
    pub fn merge(&mut self, other: &Self) {
        self.summed_percent = self.summed_percent.into_iter().chain(other.summed_percent).reduce(u32::saturating_add);
        self.peak_percent = self.peak_percent.max(other.peak_percent);
        self.summed_memory_mb = self.summed_memory_mb.saturating_add(other.summed_memory_mb);
        self.peak_memory_mb = self.peak_memory_mb.max(other.peak_memory_mb);
        self.joules = self.joules.saturating_add(other.joules);
    }
}

/// A running job's GPUs at their last reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuProgress {
    pub so_far: GpuUsage,
    /// Between the last two readings.
    pub lately: GpuUsage,
    /// For how long every reading has shown all of them idle. One that fails makes this zero.
    pub idle_for: Seconds,
}

/// What a run's record keeps of its GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuRecord {
    /// Of the nodes on which it has ended.
    pub usage: Option<GpuUsage>,
    /// The damage to them while it ran, each with its node.
    pub faults: Vec<(Name, GpuFault)>,
    /// When its owner was last warned that they are idle.
    pub warned_at: Option<Timestamp>,
    /// It was cancelled since they had been idle for so long.
    pub ended_idle: Option<Seconds>,
}
