//! Everything that queries can see. A clone is a snapshot, and costs a few pointers.

use std::sync::Arc;

use super::accounting::Accounting;
use super::planner::{JobMix, Plan};
use super::tenancy::{Node, Tenure};
use super::timeline::Profile;
use super::topology::Topology;
use crate::config::Config;
use crate::model::accounts::{AdminLevel, Priority};
use crate::model::{Caller, Job, JobId, JobRef, Name, Partition, Reservation, Timestamp};

#[derive(Clone)]
pub struct State {
    /// The file's, with what administrators have set since.
    pub config: Arc<Config>,
    pub topology: Arc<Topology>,
    pub accounting: Accounting,
    /// In the order of the topology.
    pub nodes: Arc<Vec<Arc<Node>>>,
    /// In the order of `Config::licenses`.
    pub licenses: Arc<Profile>,
    pub reservations: Arc<Vec<Reservation>>,
    pub plan: Arc<Plan>,
    pub(super) mix: Arc<JobMix>,
    /// Those that have not ended.
    pub(super) jobs: imbl::OrdMap<JobId, Arc<Job>>,
    /// The records of each array, as the array's id, the task if it is one, and the record's id.
    pub(super) members: imbl::OrdSet<(JobId, Option<u32>, JobId)>,
    /// The jobs that hold resources.
    pub(super) tenures: imbl::OrdMap<JobId, Tenure>,
    pub(super) running_tasks: imbl::OrdMap<JobId, u32>,
}

impl State {
    pub(super) fn empty(config: Arc<Config>, accounting: Accounting) -> Self {
        Self {
            config,
            topology: Arc::default(),
            accounting,
            nodes: Arc::default(),
            licenses: Arc::new(Profile::new(&[])),
            reservations: Arc::default(),
            plan: Arc::default(),
            mix: Arc::default(),
            jobs: imbl::OrdMap::new(),
            members: imbl::OrdSet::new(),
            tenures: imbl::OrdMap::new(),
            running_tasks: imbl::OrdMap::new(),
        }
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(&id)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    /// The jobs that hold resources.
    pub fn active_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.tenures.keys().filter_map(|id| self.jobs.get(id))
    }

    /// The live records of an array: those of several tasks, and then single tasks in order.
    pub fn members(&self, array: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.stretch(array, (None, Some(u32::MAX)))
    }

    fn stretch(&self, array: JobId, (first, last): (Option<u32>, Option<u32>)) -> impl Iterator<Item = &Arc<Job>> {
        let members = self.members.range((array, first, JobId(0))..=(array, last, JobId(u32::MAX)));
        members.filter_map(|(.., id)| self.jobs.get(id))
    }

    /// The live records that a reference touches.
    pub fn named<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        let alone = self.job(reference.id).filter(|job| job.array.is_none() || job.family() != job.id);
        let members = reference.stretches().flat_map(|tasks| self.stretch(reference.id, tasks));
        alone.into_iter().chain(members).filter(|job| reference.touches(job))
    }

    pub fn partition_index(&self, name: &str) -> Option<usize> {
        self.config.partitions.iter().position(|partition| partition.name == name)
    }

    /// The partitions that the job runs or may run in, and that still exist.
    pub fn partitions_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Partition> {
        job.partitions().iter().filter_map(|name| self.config.partition(name))
    }

    pub fn reservation(&self, name: &str) -> Option<&Reservation> {
        self.reservations.iter().find(|reservation| reservation.name == name)
    }

    /// The one number that every command shows.
    pub fn priority(&self, job: &Job) -> u32 {
        self.priority_by(job, |job, partition| self.accounting.priority(job, partition))
    }

    /// `priority` for many jobs in a row.
    pub fn priorities(&self) -> impl FnMut(&Job) -> u32 {
        let mut rank = self.accounting.ranker();
        move |job| self.priority_by(job, &mut rank)
    }

    fn priority_by<'a>(&'a self, job: &Job, mut rank: impl FnMut(&Job, &'a Partition) -> Priority) -> u32 {
        match job.run() {
            Some(run) if job.verdict().is_none() && (run.suspension.is_some() || job.hold.is_some()) => 0,
            Some(run) => job.pinned_priority.unwrap_or(run.priority),
            None if job.hold.is_some() => 0,
            None => {
                let partitions = job.partitions().iter().filter_map(|name| self.config.partition(name));
                partitions.map(|partition| rank(job, partition).value()).max().unwrap_or(0)
            }
        }
    }

    /// How many of each licence no job holds.
    pub fn free_licenses(&self) -> impl Iterator<Item = (&Name, i64)> {
        let names = self.config.licenses.iter().map(|(name, _)| name);
        names.zip(self.licenses.at(Timestamp(i64::MIN)).iter().copied())
    }

    pub fn is_operator(&self, caller: &Caller) -> bool {
        self.accounting.level(&caller.user) >= AdminLevel::Operator
    }

    pub fn is_admin(&self, caller: &Caller) -> bool {
        self.accounting.level(&caller.user) >= AdminLevel::Admin
    }

    /// An operator, or a coordinator of the job's account.
    pub fn oversees(&self, caller: &Caller, job: &Job) -> bool {
        let coordinates = |account: &Name| self.accounting.coordinates(&caller.user, account);
        self.is_operator(caller) || job.terms.account.as_ref().is_some_and(coordinates)
    }

    pub fn may_manage(&self, caller: &Caller, job: &Job) -> bool {
        caller.user.uid == job.owner.uid || self.oversees(caller, job)
    }

    pub fn may_see(&self, caller: &Caller, job: &Job) -> bool {
        !self.config.accounting.private.jobs || self.may_manage(caller, job)
    }

    pub(super) fn node_mut(&mut self, index: usize) -> &mut Node {
        Arc::make_mut(&mut Arc::make_mut(&mut self.nodes)[index])
    }
}
