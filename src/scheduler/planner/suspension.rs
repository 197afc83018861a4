//! When a suspended job can have its cores back.

use std::collections::BTreeSet;

use crate::model::{Job, JobId};
use crate::scheduler::nodes::{CPU, Tenant, sharers};
use crate::scheduler::state::State;

/// The jobs that have to give way for a suspended one; `None` if it cannot resume even then.
pub fn borrowers(state: &State, job: &Job) -> Option<BTreeSet<JobId>> {
    let suspension = job.active()?.suspension?;
    let sharers = state.partitions_of(job).next().map_or(1, |partition| sharers(partition, job.spec.needs.sharing));
    let has_borrowed = |tenant: &Tenant| {
        let gives_way =
            |its| state.preempt_mode(&tenant.job, its).is_some() && !state.outranks(&tenant.job.terms.qos, its, job);
        tenant.run().serial > suspension.serial && state.partitions_of(&tenant.job).any(gives_way)
    };
    let mut borrowers = BTreeSet::new();
    for (node, own) in state.tenancies(job.id) {
        let running = state.nodes[node].tenants.iter().filter(|tenant| !tenant.is_suspended());
        let mut free = state.nodes[node].free()[CPU];
        for tenant in running.filter(|tenant| !tenant.grant().cpus.intersection(&own.grant().cpus).is_empty()) {
            if has_borrowed(tenant) {
                borrowers.insert(tenant.job.id);
                free += tenant.amounts[CPU];
            } else if !(tenant.shares_cpus && own.shares_cpus) {
                return None;
            }
        }
        if free < state.topology.nodes[node].amounts_of(own.grant(), sharers, false)[CPU] {
            return None;
        }
    }
    Some(borrowers)
}
