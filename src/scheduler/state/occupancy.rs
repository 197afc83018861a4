//! Entering running jobs on their nodes and licences. All of it follows from the jobs, and none is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::State;
use crate::model::text::hostlist;
use crate::model::{GpuFault, Job, JobId, Name, Sharing, Timestamp};
use crate::scheduler::jobs::ExpectedEnd;
use crate::scheduler::nodes::{CPU, Inventory, Machine, Node, Tenant, is_exclusive, licensed, sharers};
use crate::scheduler::timeline::{Profile, Resources, Span};

impl State {
    pub fn all_licenses(&self) -> Profile {
        Profile::new(&self.license_amounts(&self.config.licenses))
    }

    pub fn license_amounts(&self, wanted: &[(Name, u32)]) -> Resources {
        self.config.licenses.iter().map(|(name, _)| licensed(wanted, name)).collect()
    }

    /// Enters an active job on its nodes.
    pub(in crate::scheduler) fn move_in(&mut self, job: &Arc<Job>, now: Timestamp) {
        let Some(run) = job.active() else { return };
        let (config, inventory) = (self.config.clone(), self.topology.clone());
        let reservation = job.spec.reservation.as_ref().and_then(|name| self.reservation(name));
        let end = ExpectedEnd::of(job, run, reservation, &config.scheduling, now);
        let (partition, sharing) = (config.partition(&run.partition), job.spec.needs.sharing);
        let sharers = partition.map_or(1, |partition| sharers(partition, sharing));
        let excludes_users = sharing == Sharing::ExclusiveUser || partition.is_some_and(|each| each.exclusive_user);
        let excludes_labels = job.spec.needs.excludes_other_labels();
        let has_whole_nodes = self.has_whole_nodes(job);
        for (position, grant) in run.nodes.iter().enumerate().filter(|(_, grant)| !grant.finished) {
            let Some(index) = inventory.find(&grant.node) else { continue };
            let mut amounts = inventory.nodes[index].amounts_of(grant, sharers, config.scheduling.memory_is_consumable);
            if run.suspension.is_some() {
                amounts[CPU] = 0;
            } else if has_whole_nodes {
                // The node's line may have gained CPUs since.
                amounts[CPU] = amounts[CPU].max(inventory.nodes[index].capacity[CPU]);
            }

            let shares_cpus = sharers > 1;
            self.nodes.add_tenant(
                index,
                Tenant { job: job.clone(), position, amounts, end, shares_cpus, excludes_users, excludes_labels },
            );
        }
        if !job.spec.needs.licenses.is_empty() {
            let licenses = self.license_amounts(&job.spec.needs.licenses);
            Arc::make_mut(&mut self.licenses).take(Span::until(end.at), &licenses);
        }
        self.jobs.set_active(job, end);
    }

    pub(in crate::scheduler) fn withhold_gpus(&mut self, index: usize, faults: Vec<GpuFault>, now: Timestamp) {
        self.nodes.set_gpu_faults(index, faults, now);
        if self.nodes[index].withheld_gpus() != self.topology.nodes[index].withheld {
            let withheld = |name: &Name| self.topology.find(name).map(|node| self.nodes[node].withheld_gpus());
            self.topology = Arc::new(Inventory::new(&self.config, |name| withheld(name).unwrap_or_default()));
            self.nodes.refit(index, &self.topology.nodes[index]);
        }
    }

    /// Whether a job that has started keeps all others off the CPUs of its nodes.
    pub fn has_whole_nodes(&self, job: &Job) -> bool {
        let sharing = job.spec.needs.sharing;
        self.partitions_of(job).next().map_or(sharing == Sharing::Exclusive, |partition| {
            is_exclusive(&self.config, partition, sharing)
                && partition.most_cpus(1).is_none()
                && sharers(partition, sharing) == 1
        })
    }

    /// Undoes `move_in`.
    pub(in crate::scheduler) fn move_out(&mut self, job: &Job, now: Timestamp) {
        let (Some(run), Some(end)) = (job.active(), self.jobs.unset_active(job)) else { return };
        for grant in run.nodes.iter().filter(|grant| !grant.finished) {
            if let Some(index) = self.topology.find(&grant.node) {
                self.nodes.remove_tenant(index, job.id, now);
            }
        }
        if !job.spec.needs.licenses.is_empty() {
            let licenses = self.license_amounts(&job.spec.needs.licenses);
            Arc::make_mut(&mut self.licenses).give(Span::until(end.at), &licenses);
        }
    }

    /// What running jobs hold that the configuration no longer has as it was, and what follows from that.
    pub fn outgrown(&self) -> Vec<String> {
        let named = |is_meant: &dyn Fn(&Machine, &Node) -> bool| {
            let nodes = self.topology.nodes.iter().zip(self.nodes.iter());
            hostlist::fold(nodes.filter(|(machine, node)| is_meant(machine, node)).map(|(each, _)| &each.spec.name))
        };
        let mut warnings = Vec::new();
        let nodes = named(&|machine, node| node.tenants.iter().any(|each| machine.has_lost_track_of(each.grant())));
        if !nodes.is_empty() {
            warnings.push(format!(
                "running jobs hold generic resources of {nodes} that have changed; none is given out until they end"
            ));
        }
        let held: BTreeSet<_> =
            self.active_jobs().flat_map(|job| &job.spec.needs.licenses).map(|(name, _)| name).collect();
        for name in held.into_iter().filter(|name| licensed(&self.config.licenses, name) == 0) {
            warnings.push(format!("running jobs hold the licence {name}, which is gone; they count against no other"));
        }
        warnings
    }

    /// The nodes that a job holds, and what it has on each.
    pub fn tenancies(&self, id: JobId) -> impl Iterator<Item = (usize, &Tenant)> {
        let grants = self.job(id).and_then(|job| job.active()).into_iter().flat_map(|run| &run.nodes);
        grants.filter_map(move |grant| {
            let node = self.topology.find(&grant.node)?;
            Some((node, self.nodes[node].tenants.iter().find(|tenant| tenant.job.id == id)?))
        })
    }
}
