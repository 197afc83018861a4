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
    let has_whole_nodes = state.has_whole_nodes(job);
    let mut borrowers = BTreeSet::new();
    for (node, own) in state.tenancies(job.id) {
        let running = state.nodes[node].tenants.iter().filter(|tenant| !tenant.is_suspended());
        let mut free = state.nodes[node].free()[CPU];
        for tenant in running.filter(|tenant| has_whole_nodes || tenant.grant().cpus.intersects(&own.grant().cpus)) {
            if has_borrowed(tenant) {
                borrowers.insert(tenant.job.id);
                free += tenant.amounts[CPU];
            } else if !(tenant.shares_cpus && own.shares_cpus) {
                return None;
            }
        }
        // A job that has more CPUs than the node's line has now resumes once it has all that there are.
        let machine = &state.topology.nodes[node];
        if free < machine.amounts_of(own.grant(), sharers, false)[CPU].min(machine.capacity[CPU]) {
            return None;
        }
    }
    Some(borrowers)
}
