//! Filling a job's blanks from its partition and the configuration.

use std::sync::Arc;

use crate::model::{Job, JobKind};
use crate::scheduler::planner::Demand;
use crate::scheduler::state::State;

impl State {
    /// Works out all of a pending job's terms but its account and QOS.
    pub fn fill_terms(&self, job: &mut Job) {
        job.terms.requeue = job.spec.kind == JobKind::Batch && job.spec.requeue.unwrap_or(self.config.jobs.requeue);
        if let Some(partition) = job.spec.partitions.iter().find_map(|name| self.partition_index(name)) {
            let demand = Demand::new(self, job, partition);
            job.terms.memory = demand.memory;
            job.terms.requested = demand.requested(self);
            // Limits on minutes of a resource make the time depend on the amounts.
            job.terms.time_limit = self.time_limit_in(job, &self.config.partitions[partition]);
        }
    }

    /// Counts a new job among the kinds that placement keeps GPUs usable for.
    pub(in crate::scheduler) fn learn_from(&mut self, job: &Job) {
        if !job.spec.needs.gres.is_empty()
            && let Some(partition) = self.partition_index(&job.partitions()[0])
        {
            let need = Demand::new(self, job, partition).typical();
            Arc::make_mut(&mut self.mix).learn(need, job.count());
        }
    }
}
