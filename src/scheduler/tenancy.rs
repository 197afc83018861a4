//! Who holds what on each node, and until when. All of it follows from the running jobs, and none is stored.

use std::sync::Arc;

use super::State;
use super::timeline::{Amounts, Profile, Span};
use super::topology::{CPU, Machine};
use crate::config::SchedulingSettings;
use crate::model::{
    Attempt, Grant, Job, JobId, Name, NodeStatus, Oversubscribe, Partition, Run, Sharing, TimeLimit, Timestamp,
};

/// Where endless jobs are taken to end, so that a job can still be planned after them.
pub const HORIZON: Timestamp = Timestamp(1 << 60);

#[derive(Clone, Debug)]
pub struct Node {
    pub status: NodeStatus,
    pub link: Link,
    /// Attempts that it holds and should not. It gets no work until they are gone.
    pub strays: Vec<Attempt>,
    /// What its agent last said keeps it from working.
    pub problems: Vec<String>,
    pub tenants: Vec<Tenant>,
    /// What its tenants leave free.
    pub profile: Arc<Profile>,
    pub last_busy: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Connected,
    SilentSince(Timestamp),
}

#[derive(Clone, Debug)]
pub struct Tenant {
    pub job: Arc<Job>,
    /// Which of the run's grants is on this node.
    position: usize,
    pub amounts: Amounts,
    pub tenure: Tenure,
    /// Its CPUs may be given to other jobs too.
    pub shares_cpus: bool,
    /// Keeps other users off the node.
    pub excludes_users: bool,
}

/// When a job is expected to give its resources back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub end: Timestamp,
    /// Nothing will make the job end by then.
    pub assumed: bool,
}

impl Node {
    pub(in crate::scheduler) fn new(machine: &Machine, now: Timestamp) -> Self {
        Self {
            status: NodeStatus::default(),
            link: Link::SilentSince(now),
            strays: Vec::new(),
            problems: Vec::new(),
            tenants: Vec::new(),
            profile: Arc::new(Profile::new(&machine.capacity)),
            last_busy: None,
        }
    }

    /// Worth planning on, even if its agent is away for the moment.
    pub fn is_in_service(&self) -> bool {
        self.status.down.is_none() && self.status.drain.is_none() && self.status.hardware.is_some()
    }

    /// Can start a job now.
    pub fn is_ready(&self) -> bool {
        self.is_in_service() && self.link == Link::Connected && self.strays.is_empty()
    }

    pub fn free(&self) -> &[i64] {
        self.profile.at(Timestamp(i64::MIN))
    }
}

impl Tenant {
    pub fn run(&self) -> &Run {
        self.job.active().expect("only active jobs are tenants")
    }

    pub fn grant(&self) -> &Grant {
        &self.run().nodes[self.position]
    }

    pub fn is_suspended(&self) -> bool {
        self.run().suspension.is_some()
    }
}

impl Tenure {
    /// Always after `now`: a job that has outlived its end is given another.
    fn of(job: &Job, run: &Run, settings: &SchedulingSettings, now: Timestamp) -> Self {
        let offset = settings.duration_offset;
        let certain = |end: Timestamp| {
            let end = end + offset;
            Self { end: if end > now { end } else { now + offset.max(1) }, assumed: false }
        };
        let clock_start = now - run.elapsed(now);
        match (&run.stop, run.preemption, job.terms.time_limit, settings.default_duration) {
            (Some(stop), ..) => certain(stop.at),
            (_, Some(preemption), ..) => certain(preemption.ends),
            (_, _, TimeLimit::Seconds(limit), _) if run.suspension.is_some() => {
                Self { assumed: true, ..certain((clock_start + limit.into()).max(now + 60)) }
            }
            (_, _, TimeLimit::Seconds(limit), _) => certain(clock_start + limit.into()),
            (.., TimeLimit::Unlimited) => Self { end: HORIZON, assumed: true },
            (.., TimeLimit::Seconds(duration)) => {
                let duration = i64::from(duration).max(1);
                let outlived = (run.elapsed(now) - offset).max(0) / duration;
                Self { end: clock_start + (outlived + 1) * duration + offset, assumed: true }
            }
        }
    }
}

/// How many jobs may use each of a job's CPUs.
pub fn sharers(partition: &Partition, sharing: Sharing) -> u32 {
    match (partition.oversubscribe, sharing) {
        (_, Sharing::Exclusive) => 1,
        (Oversubscribe::Force(jobs), _) | (Oversubscribe::Yes(jobs), Sharing::Oversubscribe) => jobs.clamp(1, 1024),
        _ => 1,
    }
}

/// How many of one licence a list has, in which a name may repeat.
pub fn licensed(list: &[(Name, u32)], name: &Name) -> i64 {
    list.iter().filter(|(each, _)| each == name).map(|&(_, count)| i64::from(count)).sum()
}

impl State {
    pub(super) fn all_licenses(&self) -> Profile {
        Profile::new(&self.license_amounts(&self.config.licenses))
    }

    pub(super) fn license_amounts(&self, wanted: &[(Name, u32)]) -> Amounts {
        self.config.licenses.iter().map(|(name, _)| licensed(wanted, name)).collect()
    }

    /// Enters an active job on its nodes.
    pub(super) fn move_in(&mut self, job: &Arc<Job>, now: Timestamp) {
        let Some(run) = job.active() else { return };
        let (config, topology) = (self.config.clone(), self.topology.clone());
        let mut tenure = Tenure::of(job, run, &config.scheduling, now);
        let reservation = job.spec.reservation.as_ref().and_then(|name| self.reservation(name));
        if let Some(end) = reservation
            .map(|each| each.end + config.scheduling.duration_offset)
            .filter(|&end| now < end && end < tenure.end)
        {
            tenure = Tenure { end, assumed: false };
        }
        let (partition, sharing) = (config.partition(&run.partition), job.spec.needs.sharing);
        let sharers = partition.map_or(1, |partition| sharers(partition, sharing));
        let excludes_users = sharing == Sharing::ExclusiveUser || partition.is_some_and(|each| each.exclusive_user);
        for (position, grant) in run.nodes.iter().enumerate().filter(|(_, grant)| !grant.finished) {
            let Some(index) = topology.find(&grant.node) else { continue };
            let mut amounts = topology.nodes[index].amounts_of(grant, sharers, config.scheduling.memory_is_consumable);
            if run.suspension.is_some() {
                amounts[CPU] = 0;
            }
            let node = self.node_mut(index);
            Arc::make_mut(&mut node.profile).take(Span::until(tenure.end), &amounts);
            let shares_cpus = sharers > 1;
            node.tenants.push(Tenant { job: job.clone(), position, amounts, tenure, shares_cpus, excludes_users });
        }
        if !job.spec.needs.licenses.is_empty() {
            let licenses = self.license_amounts(&job.spec.needs.licenses);
            Arc::make_mut(&mut self.licenses).take(Span::until(tenure.end), &licenses);
        }
        if job.array.is_some() {
            *self.running_tasks.entry(job.family()).or_default() += 1;
        }
        self.tenures.insert(job.id, tenure);
    }

    /// Undoes `move_in`.
    pub(super) fn move_out(&mut self, job: &Job, now: Timestamp) {
        let (Some(run), Some(tenure)) = (job.active(), self.tenures.remove(&job.id)) else { return };
        for grant in run.nodes.iter().filter(|grant| !grant.finished) {
            let Some(index) = self.topology.find(&grant.node) else { continue };
            let node = self.node_mut(index);
            if let Some(position) = node.tenants.iter().position(|tenant| tenant.job.id == job.id) {
                let tenant = node.tenants.swap_remove(position);
                Arc::make_mut(&mut node.profile).give(Span::until(tenure.end), &tenant.amounts);
                node.last_busy = Some(now);
            }
        }
        if !job.spec.needs.licenses.is_empty() {
            let licenses = self.license_amounts(&job.spec.needs.licenses);
            Arc::make_mut(&mut self.licenses).give(Span::until(tenure.end), &licenses);
        }
        match self.running_tasks.get_mut(&job.family()) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.running_tasks.remove(&job.family())),
        }
    }

    /// The nodes that a job holds, and what it has on each.
    pub fn tenancies(&self, id: JobId) -> impl Iterator<Item = (usize, &Tenant)> {
        let grants = self.job(id).and_then(|job| job.active()).into_iter().flat_map(|run| &run.nodes);
        grants.filter_map(move |grant| {
            let node = self.topology.find(&grant.node)?;
            Some((node, self.nodes[node].tenants.iter().find(|tenant| tenant.job.id == id)?))
        })
    }

    /// Whether as many tasks of the job's array are running as may.
    pub fn is_throttled(&self, job: &Job) -> bool {
        let throttle = job.array.as_ref().and_then(|array| array.throttle);
        throttle.is_some_and(|most| self.running_tasks.get(&job.family()).is_some_and(|&running| running >= most))
    }
}
