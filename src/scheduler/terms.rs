//! Filling a job's blanks from its partition and the configuration.

use super::State;
use super::planner::Demand;
use crate::model::{Job, JobKind, Memory, Needs, Partition, TimeLimit};

impl State {
    pub(super) fn time_limit_in(&self, job: &Job, partition: &Partition) -> TimeLimit {
        let ceiling = || partition.max_time.min(self.accounting.max_wall(job, partition));
        match (job.spec.time_limit, job.spec.time_min) {
            (None, _) => partition.default_time.unwrap_or_else(ceiling).min(partition.max_time),
            (Some(limit), Some(least)) => limit.min(ceiling().max(TimeLimit::of(least))),
            (Some(limit), None) => limit,
        }
    }

    /// Where memory is scheduled and nobody says how much, a job takes all of each node's, as in Slurm.
    pub(super) fn memory_in(&self, needs: &Needs, wants_gpus: bool, partition: &Partition) -> Option<Memory> {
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

    /// Works out all of a pending job's terms but its account and QOS.
    pub(super) fn fill_terms(&self, job: &mut Job) {
        job.terms.requeue = job.spec.kind == JobKind::Batch && job.spec.requeue.unwrap_or(self.config.jobs.requeue);
        if let Some(partition) = job.spec.partitions.iter().find_map(|name| self.partition_index(name)) {
            let demand = Demand::new(self, job, partition);
            job.terms.memory = demand.memory;
            job.terms.requested = demand.requested(self);
            // Limits on minutes of a resource make the time depend on the amounts.
            job.terms.time_limit = self.time_limit_in(job, &self.config.partitions[partition]);
        }
    }
}
