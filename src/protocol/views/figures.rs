//! What one job held and used.

use super::HistoryView;
use crate::model::{GpuUsage, Step, Timestamp};

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub elapsed: f64,
    pub nodes: f64,
    pub tasks: f64,
    pub cpus: f64,
    pub cpu_seconds: f64,
    pub memory_mb: f64,
    /// By the step that used most, on all its nodes.
    pub used_memory_mb: f64,
    /// The same for one node.
    pub used_node_memory_mb: f64,
    pub gpus: f64,
    pub gpu_usage: GpuUsage,
}

impl Figures {
    /// `None` if the job has not started.
    pub fn of(record: &HistoryView, now: Timestamp) -> Option<Self> {
        let (job, run) = (&record.view.job, record.view.job.run()?);
        let on_nodes = |step: &Step| (step.usage, step.nodes.len().max(1) as f64);
        let steps = || record.steps.iter().map(on_nodes).chain([(run.batch_usage, 1.0)]);
        let memories =
            || steps().map(|(used, nodes)| (used.summed_rss_kb.max(used.peak_rss_kb) as f64 / 1024.0, nodes));
        Some(Self {
            elapsed: job.elapsed(now) as f64,
            nodes: run.nodes.len() as f64,
            tasks: run.nodes.iter().map(|grant| f64::from(grant.tasks)).sum::<f64>().max(1.0),
            cpus: run.tres.cpus as f64,
            cpu_seconds: steps().map(|(used, _)| used.user_ms as f64 + used.system_ms as f64).sum::<f64>() / 1000.0,
            memory_mb: run.tres.memory_mb as f64,
            used_memory_mb: memories().map(|(megabytes, _)| megabytes).fold(0.0, f64::max),
            used_node_memory_mb: memories().map(|(megabytes, nodes)| megabytes / nodes).fold(0.0, f64::max),
            gpus: run.gpu_share(),
            gpu_usage: record.gpus.unwrap_or_default(),
        })
    }

    pub fn cpu_efficiency(&self) -> f64 {
        Some(self.cpu_seconds / (self.elapsed * self.cpus)).filter(|ratio| ratio.is_finite()).unwrap_or(0.0)
    }

    pub fn gpu_coverage(&self) -> f64 {
        self.gpu_usage.coverage(self.gpus * self.elapsed)
    }

    /// Whether the readings speak for the whole run. A few seconds are lost to rounding and to a job's start.
    pub fn are_gpus_read(&self) -> bool {
        let unread = 1.0 - self.gpu_coverage();
        unread < 1.0 && (unread <= 0.1 || unread * self.elapsed <= 3.0)
    }
}
