//! Taking a job into the queue, or refusing it with the cause.

use std::sync::Arc;

use crate::config::EnforcePartitionLimits;
use crate::model::accounts::Resource;
use crate::model::text::{duration, hostlist, size};
use crate::model::{
    Caller, Counts, Failure, FailureKind, Job, Name, Needs, Partition, PartitionState, Per, TimeLimit, Timestamp,
};
use crate::scheduler::jobs::{Wait, last_start};
use crate::scheduler::nodes::licensed;
use crate::scheduler::planner::{Candidates, Demand, misfit};
use crate::scheduler::state::State;

impl State {
    /// Checks a new or changed pending job, and fills in its terms.
    pub fn admit(&self, caller: &Caller, job: &mut Job, old: Option<&Job>, now: Timestamp) -> Result<(), Failure> {
        drop_repeated_nodes(job);
        self.check_names(&job.spec.needs)?;
        if let Some(fix) = Counts::of(&job.spec.needs).contradiction {
            return Err(FailureKind::BadGres.because(fix));
        }
        let partitions = self.resolve_partitions(caller, job, old.is_none())?;
        let enrol = |&index: &usize| {
            let partition = &self.config.partitions[index];
            self.accounting.enrol(&job.owner, job.spec.account.as_ref(), job.spec.qos.as_ref(), partition)
        };
        (job.terms.account, job.terms.qos) = any_ok(partitions.iter().map(enrol))?;
        self.check_reservation(caller, job)?;
        self.settle_mcs(caller, job, old.is_none())?;
        self.fill_terms(job);

        let enforce = self.config.jobs.enforce_partition_limits;
        let mut verdicts = partitions.iter().map(|&index| self.check_in(caller, job, old, index));
        let verdict = match enforce {
            EnforcePartitionLimits::All => verdicts.try_for_each(|verdict| verdict),
            _ => any_ok(verdicts),
        };
        verdict.map_err(|failure| self.point_elsewhere(caller, job, &partitions, failure))?;
        if partitions.len() > 1 {
            // The owner's groups are known only now, so partitions that are closed to the owner are dropped here.
            let is_open = |name: &Name| {
                self.config.partition(name).is_some_and(|each| self.check_may_submit(caller, job, each).is_ok())
            };
            let open = job.spec.partitions.iter().filter(|name| is_open(name)).cloned().collect();
            Arc::make_mut(&mut job.spec).partitions = open;
            self.fill_terms(job);
        }
        if job.spec.time_min.is_some_and(|least| TimeLimit::of(least) > job.terms.time_limit) {
            return Err(Failure::other("Invalid time-min specification (exceeds job's time or other limits)"));
        }
        match last_start(job) {
            Some(last) if last < now.max(job.begin.unwrap_or(now)) => {
                Err(FailureKind::BadTimeLimit
                    .because("the job could not end by its --deadline even if it started at once"))
            }
            _ => Ok(()),
        }
    }

    /// Puts the default or an alternate in place where that is called for, and drops repeats.
    fn resolve_partitions(&self, caller: &Caller, job: &mut Job, is_new: bool) -> Result<Vec<usize>, Failure> {
        let all = &self.config.partitions;
        let known = || {
            let shown = all.iter().filter(|each| self.may_see_partitions(caller) && self.lists_partition(caller, each));
            let names = shown.map(|each| each.name.as_str()).collect::<Vec<_>>().join(", ");
            if names.is_empty() { "none that you may see".into() } else { names }
        };
        let mut names = job.spec.partitions.to_vec();
        if names.is_empty() {
            let reserved = job.spec.reservation.as_ref().and_then(|name| self.reservation(name)?.partition.clone());
            let default = reserved.or_else(|| Some(all.iter().find(|each| each.is_default)?.name.clone()));
            let none = || FailureKind::NoDefaultPartition.because(format!("choose one with -p: {}", known()));
            names.push(default.ok_or_else(none)?);
        }
        let mut indexes = Vec::new();
        for name in names {
            let unknown =
                || FailureKind::NoSuchPartition.because(format!("there is no partition {name}; there are {}", known()));
            let index = self.partition_index(&name).ok_or_else(unknown)?;
            let alternate = all[index].alternate.as_ref().filter(|_| is_new && is_closed(&all[index]));
            let index = alternate.and_then(|name| self.partition_index(name)).unwrap_or(index);
            if !indexes.contains(&index) {
                indexes.push(index);
            }
        }
        if !indexes.iter().map(|&index| &all[index].name).eq(job.spec.partitions.iter()) {
            Arc::make_mut(&mut job.spec).partitions = indexes.iter().map(|&index| all[index].name.clone()).collect();
        }
        Ok(indexes)
    }

    /// Refuses nodes, features, generic resources and licences that the cluster does not have.
    fn check_names(&self, needs: &Needs) -> Result<(), Failure> {
        let machines = || self.topology.classes.iter().map(|&node| &self.topology.nodes[node].spec);
        if let Some(count) = needs.nodes.filter(|count| count.min > count.max) {
            let problem = format!("the job asks for at least {} nodes, and for at most {}", count.min, count.max);
            return Err(FailureKind::BadNodeCount.because(problem));
        }
        if needs.nodes.is_some_and(|count| count.min == 0) || [needs.tasks, needs.cpus_per_task].contains(&Some(0)) {
            return Err(FailureKind::BadNodeCount.because("counts of nodes, tasks and CPUs start at 1"));
        }
        let mut named = needs.required_nodes.iter().chain(&needs.excluded_nodes);
        if let Some(name) = named.find(|name| self.topology.find(name).is_none()) {
            return Err(FailureKind::NoSuchNode.because(format!("there is no node {name}; `sinfo -N` lists them")));
        }
        if let Some(name) = needs.required_nodes.iter().find(|name| needs.excluded_nodes.contains(name)) {
            return Err(FailureKind::NoSuchNode.because(format!("{name} is both asked for and excluded")));
        }
        let mut features = needs.constraint.iter().chain(&needs.preference).flat_map(|each| each.features());
        if let Some(feature) = features.find(|feature| !machines().any(|node| node.features.contains(feature))) {
            return Err(FailureKind::BadFeature
                .because(format!("no node has the feature {feature}; `sinfo -o '%N %f'` lists them")));
        }
        for need in needs.gres.iter().filter(|need| need.count > 0) {
            if !self.config.gres_types.contains(&need.name)
                && !machines().flat_map(|node| &node.gres).any(|pool| pool.name == need.name)
            {
                return Err(FailureKind::BadGres
                    .because(format!("no node has {}; `sinfo -o '%N %G'` lists what they have", need.name)));
            }
        }
        if needs.gres.iter().filter(|need| need.per == Per::Job && need.count > 0).count() > 1 {
            return Err(FailureKind::BadGres
                .because("only one kind can be counted for the whole job; give the others for each node"));
        }
        for (name, _) in &needs.licenses {
            // What others have taken of a remote licence makes a job wait, and does not refuse it.
            let remote = self.accounting.directory().resources.get(name).and_then(Resource::share);
            let total = remote.map_or_else(|| licensed(&self.config.licenses, name), i64::from);
            if licensed(&needs.licenses, name) > total {
                return Err(FailureKind::BadLicense.because(format!("the cluster has {total} of the licence {name}")));
            }
        }
        Ok(())
    }

    fn check_reservation(&self, caller: &Caller, job: &Job) -> Result<(), Failure> {
        let Some(name) = &job.spec.reservation else { return Ok(()) };
        let unknown = || FailureKind::BadReservation.because(format!("there is no reservation {name}"));
        let groups =
            if caller.user.uid == job.owner.uid { &caller.groups[..] } else { std::slice::from_ref(&job.owner.group) };
        let reservation = self.reservation(name).ok_or_else(unknown)?;
        if reservation.float.is_some() {
            Err(FailureKind::ReservationDenied
                .because("it floats ahead of the clock, so no job could ever start in it"))
        } else if self.admits_to(reservation, job, groups) {
            Ok(())
        } else {
            Err(FailureKind::ReservationDenied
                .because(format!("`scontrol show reservation {name}` says whom it is for")))
        }
    }

    /// Who may queue jobs in a partition at all.
    fn check_may_submit(&self, caller: &Caller, job: &Job, partition: &Partition) -> Result<(), Failure> {
        let (name, is_root) = (&partition.name, job.owner.uid == 0);
        let is_member = || {
            let groups = caller.groups.iter().chain([&job.owner.group]);
            caller.user.uid != job.owner.uid || groups.into_iter().any(|group| partition.allow_groups.contains(group))
        };
        if !partition.allow_groups.is_empty() && !self.is_admin(caller) && !is_member() {
            let groups = if self.may_see_partitions(caller) {
                format!("the groups {}", partition.allow_groups.join(", "))
            } else {
                "other groups".into()
            };
            Err(FailureKind::GroupNotAllowed.because(format!("{name} is for {groups}")))
        } else if partition.root_only && caller.user.uid != 0 {
            Err(FailureKind::Denied.because(format!("{name} has RootOnly=YES")))
        } else if partition.disable_root_jobs && is_root {
            Err(FailureKind::Denied.because(format!("{name} has DisableRootJobs=YES")))
        } else if !partition.submit_hosts.is_empty() && !partition.submit_hosts.contains(&job.spec.origin.host) {
            Err(FailureKind::Denied
                .because(format!("{name} takes jobs only from {}", hostlist::fold(&partition.submit_hosts))))
        } else if partition.requires_reservation && job.spec.reservation.is_none() {
            Err(FailureKind::Denied.because(format!("{name} takes only jobs with a --reservation")))
        } else {
            Ok(())
        }
    }

    fn check_in(&self, caller: &Caller, job: &Job, old: Option<&Job>, index: usize) -> Result<(), Failure> {
        let partition = &self.config.partitions[index];
        if is_closed(partition) && !old.is_some_and(|old| old.spec.partitions.contains(&partition.name)) {
            return Err(FailureKind::PartitionClosed.because(format!("{} takes no new jobs for now", partition.name)));
        }
        self.check_may_submit(caller, job, partition)?;
        let demand = Demand::new(self, job, index);
        if self.config.jobs.enforce_partition_limits != EnforcePartitionLimits::No {
            self.accounting.check_access(job, partition)?;
            match self.partition_limit(job, partition, demand.time_limit, demand.min_nodes) {
                Some(Wait::PartitionTime { most }) => {
                    let most = duration::long(most.seconds().unwrap_or(0));
                    return Err(FailureKind::BadTimeLimit.because(format!("{} has MaxTime={most}", partition.name)));
                }
                Some(Wait::PartitionMemory { most_mb }) => {
                    return Err(
                        FailureKind::BadMemory.because(format!("MaxMemPerNode is {}", size::format_mb(most_mb)))
                    );
                }
                Some(_) => {
                    return Err(
                        FailureKind::BadNodeCount.because(format!("see MinNodes and MaxNodes of {}", partition.name))
                    );
                }
                None => {}
            }
        }
        self.accounting.check_submit(job, partition, old)?;
        // As in Slurm, a held job is taken as it is: its owner may mean to change it, or the cluster may grow.
        if job.hold.is_none()
            && let Some(cause) = self.misfit(&demand)
        {
            return Err(FailureKind::NeverFits.because(cause));
        }
        Ok(())
    }

    /// To the refusal of a job that fits none of its partitions' nodes, adds a partition whose nodes it would fit.
    fn point_elsewhere(&self, caller: &Caller, job: &Job, asked: &[usize], mut failure: Failure) -> Failure {
        if failure.kind != FailureKind::NeverFits || !self.may_see_partitions(caller) {
            return failure;
        }
        let would_do = |&(index, partition): &(usize, &Partition)| {
            !asked.contains(&index)
                && self.lists_partition(caller, partition)
                && !is_closed(partition)
                && self.check_may_submit(caller, job, partition).is_ok()
                && self.accounting.check_access(job, partition).is_ok()
                && job.spec.time_limit.is_none_or(|limit| limit <= partition.max_time)
                && self.misfit(&Demand::new(self, job, index)).is_none()
        };
        if let Some((_, partition)) = self.config.partitions.iter().enumerate().find(would_do) {
            failure.detail = format!("{}; partition {} has nodes that it fits", failure.detail, partition.name);
        }
        failure
    }

    fn misfit(&self, demand: &Demand) -> Option<String> {
        let candidates = Candidates::when_sound(self, demand);
        candidates.on_empty(|_| true).is_none().then(|| misfit(&candidates))
    }

    /// Why a queued job could not run even on an empty cluster, if it could not.
    pub fn never_fits(&self, job: &Job) -> Option<String> {
        let partitions = job.partitions().iter().filter_map(|name| self.partition_index(name));
        let causes: Option<Vec<_>> = partitions.map(|index| self.misfit(&Demand::new(self, job, index))).collect();
        causes?.into_iter().next()
    }
}

fn drop_repeated_nodes(job: &mut Job) {
    if job.spec.needs.required_nodes.len() > 1 || job.spec.needs.excluded_nodes.len() > 1 {
        let needs = &mut Arc::make_mut(&mut job.spec).needs;
        for nodes in [&mut needs.required_nodes, &mut needs.excluded_nodes] {
            let mut seen = foldhash::HashSet::default();
            nodes.retain(|name| seen.insert(name.clone()));
        }
    }
}

fn is_closed(partition: &Partition) -> bool {
    matches!(partition.state, PartitionState::Drain | PartitionState::Inactive)
}

/// The first success, or else the first failure.
fn any_ok<T>(mut results: impl Iterator<Item = Result<T, Failure>>) -> Result<T, Failure> {
    let first = results.next().unwrap_or_else(|| Err(FailureKind::NoDefaultPartition.into()));
    first.or_else(|failure| results.find(Result::is_ok).unwrap_or(Err(failure)))
}
