//! Works out every total and index anew from the jobs, and compares.

use std::collections::BTreeSet;

use super::door::Scheduler;
use super::jobs::gate;
use super::timeline::{Profile, Span};
use crate::model::Grant;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// What holds after every pass, whatever has happened.
pub fn audit_indexes(scheduler: &Scheduler) -> Result<(), String> {
    let state = &scheduler.state;
    for (index, (node, machine)) in state.nodes.iter().zip(&state.topology.nodes).enumerate() {
        let name = &machine.spec.name;
        ensure!(machine.withheld == node.withheld_gpus(), "the GPUs that {name} withholds are not its faulty ones");
        let mut profile = Profile::new(&machine.capacity);
        for tenant in &node.tenants {
            profile.take(Span::until(tenant.end.at), &tenant.amounts);
        }
        ensure!(profile == *node.profile, "the profile of {name} is not what its tenants leave");
        let is_here = |grant: &Grant| !grant.finished && state.topology.find(&grant.node) == Some(index);
        let holders = state.jobs().filter(|job| job.active().is_some_and(|run| run.nodes.iter().any(is_here)));
        let tenants: BTreeSet<_> = node.tenants.iter().map(|tenant| tenant.job.id).collect();
        ensure!(holders.map(|job| job.id).eq(tenants.iter().copied()), "the tenants of {name} are not its jobs");
        ensure!(tenants.len() == node.tenants.len(), "a job is on {name} twice");
        ensure!(node.tenants.iter().all(|each| each.end.at > scheduler.now), "an expected end on {name} is past");
    }
    let mut licenses = state.all_licenses();
    for job in state.jobs() {
        let end = state.jobs.expected_end(job.id);
        ensure!(job.ending().is_none(), "job {} has ended and is still in the queue", job.id);
        ensure!(job.id.0 <= scheduler.counters.job, "job {} has an id that is yet to be handed out", job.id);
        ensure!(end.is_some() == job.active().is_some(), "the expected end of job {} is wrong", job.id);
        if let Some(end) = end {
            licenses.take(Span::until(end.at), &state.license_amounts(&job.spec.needs.licenses));
        }
        let should_queue = job.is_pending()
            && !job.is_follower()
            && gate(job, scheduler.now).is_none()
            && state.partitions_of(job).next().is_some();
        ensure!(
            !should_queue || scheduler.planner.is_queued(job.id) != Some(false),
            "job {} is missing from the queue",
            job.id
        );
        ensure!(
            job.is_pending() || scheduler.planner.is_queued(job.id) != Some(true),
            "job {} has started and is queued",
            job.id
        );
        let running = state.members(job.id).filter(|task| task.active().is_some()).count() as u32;
        ensure!(state.jobs.active_tasks(job.id) == running, "array {} is miscounted", job.id);
    }
    ensure!(licenses == *state.licenses, "the licences in use are not those of the running jobs");
    ensure!(scheduler.triggers.singletons().len() == state.jobs.len(), "the index of names has jobs that are gone");
    ensure!(state.jobs.members_are_right(), "the index of arrays is wrong");
    ensure!(scheduler.triggers.all_dependents().all(|id| state.job(id).is_some()), "a dependent is gone");
    state.accounting.audit(state.jobs(), scheduler.now)
}

/// Also that nothing is given out twice. Jobs from before the last change of configuration may have more than is left.
#[cfg(any(test, feature = "internals"))]
pub fn audit_all(scheduler: &Scheduler) -> Result<(), String> {
    use super::nodes::{CPU, licensed};
    use crate::model::{GPU, divides_gpus};

    audit_indexes(scheduler)?;
    let state = &scheduler.state;
    let is_old = |job: &crate::model::Job| job.run().is_some_and(|run| run.serial <= scheduler.configured_at_serial);
    for (name, _) in state.free_licenses().filter(|(_, free)| *free < 0) {
        let mut holders = state.active_jobs().filter(|job| licensed(&job.spec.needs.licenses, name) > 0);
        ensure!(holders.all(|job| is_old(job)), "more of the licence {name} are in use than there are");
    }
    for (node, machine) in state.nodes.iter().zip(&state.topology.nodes) {
        let name = &machine.spec.name;
        let has_lost_cpus = |tenant: &super::nodes::Tenant| !tenant.grant().cpus.without(&machine.cpus).is_empty();
        for (resource, _) in node.free().iter().enumerate().filter(|(_, free)| **free < 0) {
            let mut holders = node.tenants.iter().filter(|tenant| tenant.amounts[resource] > 0);
            // A suspended job resumes on its own CPUs, even if the node's line no longer has them.
            let is_excused = resource == CPU && node.tenants.iter().any(has_lost_cpus);
            ensure!(is_excused || holders.all(|each| is_old(&each.job)), "{name} is over-allocated: {:?}", node.free());
        }
        for (position, one) in node.tenants.iter().enumerate() {
            let (id, grant) = (one.job.id, one.grant());
            ensure!(is_old(&one.job) || !has_lost_cpus(one), "job {id} has CPUs that {name} lacks");
            ensure!(grant.devices(GPU).len() == grant.gres_count(GPU), "job {id} has too few devices for its GPUs");
            for held in grant.gres.iter().filter(|held| divides_gpus(&held.name) && !machine.divisions.is_empty()) {
                ensure!(held.devices.len() == 1, "job {id} has parts of no GPU");
                let all = node.tenants.iter().flat_map(|tenant| &tenant.grant().gres);
                let sum: u64 = all
                    .filter(|other| other.devices == held.devices && other.name == held.name)
                    .map(|other| other.count)
                    .sum();
                ensure!(is_old(&one.job) || sum <= held.out_of, "GPU {} of {name} is in too many parts", held.devices);
            }
            for other in &node.tenants[..position] {
                let may_share =
                    (one.shares_cpus && other.shares_cpus) || one.amounts[CPU] == 0 || other.amounts[CPU] == 0;
                let cpus = grant.cpus.intersection(&other.grant().cpus);
                ensure!(may_share || cpus.is_empty(), "jobs {id} and {} both have CPUs {cpus} of {name}", other.job.id);
                let (ours, theirs) = (grant.devices(GPU), other.grant().devices(GPU));
                let gpus = ours.intersection(&other.grant().gpus()).union(&theirs.intersection(&grant.gpus()));
                ensure!(gpus.is_empty(), "jobs {id} and {} both have GPUs {gpus} of {name}", other.job.id);
            }
        }
    }
    Ok(())
}
