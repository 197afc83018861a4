//! Everything that queries can see. A clone is a snapshot, and costs a few pointers.

mod defaults;
mod occupancy;
mod privacy;
mod reserved_for;
mod set_aside;

use std::sync::Arc;

use super::accounting::Accounting;
use super::jobs::Jobs;
use super::nodes::{Inventory, Nodes};
use super::plan::{Habits, JobMix, Outline};
use super::reservations::Reservations;
use super::timeline::Profile;
use crate::config::Config;
use crate::model::accounts::{AdminLevel, Priority};
use crate::model::{Attempt, Caller, Job, JobId, JobRef, Name, Notice, NoticeCause, Partition, Reservation, Timestamp};
use crate::scheduler::plan::Plan;

#[derive(Clone)]
pub struct State {
    /// The file's, with what administrators have set since.
    pub config: Arc<Config>,
    pub topology: Arc<Inventory>,
    pub accounting: Accounting,
    /// In the order of the inventory.
    pub nodes: Nodes,
    /// In the order of `Config::licenses`.
    pub licenses: Arc<Profile>,
    pub reservations: Reservations,
    pub plan: Arc<Plan>,
    pub(super) mix: Arc<JobMix>,
    pub(super) habits: Habits,
    pub(super) jobs: Jobs,
    pub(super) crontabs: imbl::OrdMap<u32, Arc<str>>,
    /// When this controller took the cluster over. No node could report to it before.
    pub(super) loaded: Timestamp,
}

impl State {
    pub(super) fn empty(config: Arc<Config>, accounting: Accounting) -> Self {
        Self {
            config,
            topology: Arc::default(),
            accounting,
            nodes: Nodes::default(),
            licenses: Arc::new(Profile::new(&[])),
            reservations: Reservations::default(),
            plan: Arc::default(),
            mix: Arc::default(),
            habits: Habits::default(),
            jobs: Jobs::default(),
            crontabs: imbl::OrdMap::new(),
            loaded: Timestamp(0),
        }
    }

    /// When a node that was due at `until` is given up. After a restart of the controller it has all of its time again.
    pub fn boot_deadline(&self, node: usize, until: Timestamp) -> Timestamp {
        until.max(self.loaded + self.topology.nodes[node].power.resume_timeout)
    }

    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.onwards(first)
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(id)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.all()
    }

    pub fn crontab(&self, uid: u32) -> Option<&str> {
        self.crontabs.get(&uid).map(|text| &**text)
    }

    /// How many records the queue has.
    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }

    /// The jobs that hold resources.
    pub fn active_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.active()
    }

    /// The live records of an array: those of several tasks, and then single tasks in order. For a leader, its
    /// components in order.
    pub fn members(&self, array: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.members(array, None, Some(u32::MAX))
    }

    /// The live records that a reference touches.
    pub fn named<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        let alone = self.job(reference.id).filter(|job| !job.has_relatives() || job.family() != job.id);
        let all_tasks = reference.tasks.as_ref().map_or(&[(0, u32::MAX)][..], |tasks| tasks.ranges());
        let members =
            self.jobs.members(reference.id, None, None).chain(self.jobs.single_tasks(reference.id, all_tasks));
        alone.into_iter().chain(members).filter(|job| reference.touches(job))
    }

    pub fn active_attempt(&self, attempt: Attempt) -> Option<Arc<Job>> {
        self.job(attempt.job).filter(|job| job.attempt() == attempt && job.active().is_some()).cloned()
    }

    /// Whether as many tasks of the job's array are running as may.
    pub fn is_throttled(&self, job: &Job) -> bool {
        let throttle = job.array.as_ref().and_then(|array| array.throttle);
        throttle.is_some_and(|most| self.jobs.active_tasks(job.family()) >= most)
    }

    /// `--switches`: the most leaf switches that the job starts under, and until when it insists.
    pub fn switch_wait(&self, job: &Job) -> Option<(u32, Timestamp)> {
        let (most, wait) = job.spec.annotations.as_ref()?.switches.filter(|_| self.topology.network.is_known())?;
        let longest = self.config.scheduling.max_switch_wait;
        Some((most, job.eligible? + if wait > 0 { wait.min(longest) } else { longest }))
    }

    pub(super) fn outline(&self, job: &Job) -> Outline {
        let share = self.accounting.share_of_cluster(&job.terms.requested);
        Outline { owner: job.owner.uid, limit: job.terms.time_limit, share }
    }

    pub fn partition_index(&self, name: &str) -> Option<usize> {
        self.config.partitions.iter().position(|partition| partition.name == name)
    }

    /// The partitions that the job runs or may run in, and that still exist.
    pub fn partitions_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Partition> {
        job.partitions().iter().filter_map(|name| self.config.partition(name))
    }

    pub fn reservation(&self, name: &str) -> Option<&Reservation> {
        self.reservations.named(name)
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

    /// How many of each remote licence jobs may hold together.
    pub fn remote_licenses(&self) -> Vec<(Name, u32)> {
        let resources = self.accounting.directory().resources.iter();
        resources.filter_map(|(name, it)| Some((name.clone(), it.share()?.saturating_sub(it.last_deficit)))).collect()
    }

    pub fn held_licenses(&self) -> impl Iterator<Item = (&Name, u32)> {
        let counts = self.free_licenses().zip(&self.config.licenses);
        counts.map(|((name, free), (_, total))| (name, (i64::from(*total) - free) as u32))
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

    /// An operator, or a coordinator of the job's account who is not its owner.
    pub fn oversees(&self, caller: &Caller, job: &Job) -> bool {
        let coordinates = |account: &Name| self.accounting.coordinates(&caller.user, account);
        self.is_operator(caller)
            || (caller.user.uid != job.owner.uid && job.terms.account.as_ref().is_some_and(coordinates))
    }

    pub fn may_manage(&self, caller: &Caller, job: &Job) -> bool {
        caller.user.uid == job.owner.uid || self.oversees(caller, job)
    }

    /// A notice that the scheduler itself puts on a node.
    pub fn notice(&self, at: Timestamp, cause: NoticeCause, reason: &str) -> Notice {
        Notice { cause, reason: reason.into(), by: self.config.controller.admin_user.clone(), at }
    }
}
