//! The time limit and the memory of a job in a partition, where the job has left them open.

use super::State;
use crate::model::{Job, Memory, Needs, Partition, TimeLimit};

impl State {
    pub fn time_limit_in(&self, job: &Job, partition: &Partition) -> TimeLimit {
        let ceiling = || partition.max_time.min(self.accounting.max_wall(job, partition));
        match (job.spec.time_limit, job.spec.time_min) {
            (None, _) => partition.default_time.unwrap_or_else(ceiling).min(partition.max_time),
            (Some(limit), Some(least)) => limit.min(ceiling().max(TimeLimit::of(least))),
            (Some(limit), None) => limit,
        }
    }

    /// Where memory is scheduled and nobody says how much, a job takes all of each node's, as in Slurm.
    pub fn memory_in(&self, needs: &Needs, wants_gpus: bool, partition: &Partition) -> Option<Memory> {
        let jobs = &self.config.jobs;
        let per_gpu = partition.default_memory_per_gpu.or(jobs.default_memory_per_gpu).filter(|_| wants_gpus);
        let own = needs.memory.filter(|memory| wants_gpus || !matches!(memory, Memory::PerGpu(_)));
        let memory = own.or(per_gpu.map(Memory::PerGpu)).or(partition.default_memory).or(jobs.default_memory);
        match (
            memory.or(self.config.scheduling.memory_is_consumable.then_some(Memory::PerNode(0))),
            partition.max_memory.or(jobs.max_memory),
        ) {
            (Some(Memory::PerNode(0)), Some(most)) => Some(most),
            (memory, _) => memory,
        }
    }
}
