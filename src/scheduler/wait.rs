//! Why a job waits. Worked out when asked, by the checks that the pass itself makes, so it is never out of date.

use super::State;
use super::accounting::LimitHit;
use super::planner::{Demand, ShapeKey, set_aside_licenses};
use crate::model::accounts::QosFlag;
use crate::model::text::hostlist;
use crate::model::{Hold, Job, Memory, Name, Outcome, Partition, PartitionState, TimeLimit, Timestamp};

#[derive(Clone, Debug)]
pub enum Wait {
    Held(Hold),
    Dependency,
    DependencyNeverSatisfied,
    Begin(Timestamp),
    Throttle,
    /// Its partition or reservation no longer exists.
    PartitionGone,
    PartitionDown,
    PartitionInactive,
    PartitionTime {
        most: TimeLimit,
    },
    PartitionNodes {
        least: u32,
        most: Option<u32>,
    },
    PartitionMemory {
        most_mb: u64,
    },
    Reservation {
        begins: Option<Timestamp>,
    },
    Limit(LimitHit),
    /// It cannot run without some of these, which are down or drained.
    NodesUnavailable(Vec<Name>),
    NodesReserved {
        reservation: Name,
        maintenance: bool,
    },
    License(Name),
    /// It is next, and there is no room.
    Resources,
    /// A job ahead of it waits too.
    Priority,
}

impl Wait {
    /// Slurm's word for it.
    pub fn reason(&self) -> Name {
        Name::new_static(match self {
            Self::Held(Hold::User) => "JobHeldUser",
            Self::Held(Hold::Admin) => "JobHeldAdmin",
            Self::Held(Hold::Requeued | Hold::SpecialExit) => "job requeued in held state",
            Self::Held(Hold::LaunchFailed) => "launch failed requeued held",
            Self::Held(Hold::ReservationDeleted) => "ReservationDeleted",
            Self::Dependency => "Dependency",
            Self::DependencyNeverSatisfied => "DependencyNeverSatisfied",
            Self::Begin(_) => "BeginTime",
            Self::Throttle => "JobArrayTaskLimit",
            Self::PartitionGone => "PartitionConfig",
            Self::PartitionDown => "PartitionDown",
            Self::PartitionInactive => "PartitionInactive",
            Self::PartitionTime { .. } => "PartitionTimeLimit",
            Self::PartitionNodes { .. } => "PartitionNodeLimit",
            Self::PartitionMemory { .. } => "MaxMemPerLimit",
            Self::Reservation { .. } => "Reservation",
            Self::Limit(hit) => return hit.reason.clone(),
            Self::NodesUnavailable(nodes) if nodes.is_empty() => "BadConstraints",
            Self::NodesUnavailable(nodes) => {
                return format!("ReqNodeNotAvail, UnavailableNodes:{}", hostlist::fold(nodes)).into();
            }
            Self::NodesReserved { maintenance: true, .. } => "ReqNodeNotAvail, Reserved for maintenance",
            Self::NodesReserved { .. } => "ReqNodeNotAvail, May be reserved for other job",
            Self::License(_) => "Licenses",
            Self::Resources => "Resources",
            Self::Priority => "Priority",
        })
    }

    /// How near it is to starting. Of a job's several partitions, the nearest speaks for it.
    fn nearness(&self) -> u8 {
        match self {
            Self::Resources => 4,
            Self::Priority => 3,
            Self::License(_) | Self::NodesReserved { .. } | Self::NodesUnavailable(_) => 2,
            Self::Limit(_) => 1,
            _ => 0,
        }
    }
}

/// What keeps a pending job out of the queue.
pub(super) fn gate(job: &Job, now: Timestamp) -> Option<Wait> {
    match (job.hold, job.begin) {
        (Some(hold), _) => Some(Wait::Held(hold)),
        _ if job.dependency.is_hopeless() => Some(Wait::DependencyNeverSatisfied),
        _ if !job.dependency.is_met() => Some(Wait::Dependency),
        (_, Some(begin)) if begin > now => Some(Wait::Begin(begin)),
        _ => None,
    }
}

impl State {
    /// Why a pending job waits.
    pub fn wait(&self, job: &Job, now: Timestamp) -> Wait {
        if let Some(wait) = gate(job, now) {
            return wait;
        }
        if self.is_throttled(job) {
            return Wait::Throttle;
        }
        let partitions = job.spec.partitions.iter().filter_map(|name| self.partition_index(name));
        let waits = partitions.map(|partition| self.wait_in(job, partition, now));
        waits
            .reduce(|best, next| if next.nearness() > best.nearness() { next } else { best })
            .unwrap_or(Wait::PartitionGone)
    }

    fn wait_in(&self, job: &Job, partition: usize, now: Timestamp) -> Wait {
        let is_first = self.config.partitions[partition].name == job.spec.partitions[0];
        let (limit, nodes) = match is_first {
            true => (job.terms.time_limit, job.terms.requested.nodes as u32),
            false => {
                let demand = Demand::new(self, job, partition);
                (demand.time_limit, demand.min_nodes)
            }
        };
        let obstacle = || {
            let obstacles = Some(&self.plan.obstacles).filter(|obstacles| !obstacles.is_empty())?;
            obstacles.get(&ShapeKey::of(job, partition)).cloned()
        };
        let is_next = || {
            self.plan.heads.get(partition).copied().flatten().is_some_and(|head| head.job == job.id && !head.outranked)
        };
        (self.bar_in(job, partition, limit, nodes, now))
            .or_else(obstacle)
            .or_else(|| self.short_license(job, now).map(Wait::License))
            .unwrap_or_else(
                || if is_next() || job.spec.reservation.is_some() { Wait::Resources } else { Wait::Priority },
            )
    }

    /// What keeps a job from starting or booking in a partition, however much is free.
    pub(super) fn bar(&self, job: &Job, demand: &Demand, now: Timestamp) -> Option<Wait> {
        self.bar_in(job, demand.partition, demand.time_limit, demand.min_nodes, now)
    }

    fn bar_in(&self, job: &Job, partition: usize, limit: TimeLimit, nodes: u32, now: Timestamp) -> Option<Wait> {
        let partition = &self.config.partitions[partition];
        match partition.state {
            PartitionState::Down => return Some(Wait::PartitionDown),
            PartitionState::Inactive => return Some(Wait::PartitionInactive),
            PartitionState::Up | PartitionState::Drain => {}
        }
        if let Some(wait) = self.partition_limit(job, partition, limit, nodes) {
            return Some(wait);
        }
        if let Some(reservation) = job.spec.reservation.as_ref().map(|name| self.reservation(name))
            && !reservation.is_some_and(|reservation| reservation.is_active(now))
        {
            return Some(Wait::Reservation { begins: reservation.map(|reservation| reservation.start) });
        }
        self.accounting.check_start(job, partition, &job.terms.requested, limit, now).err().map(Wait::Limit)
    }

    pub(super) fn partition_limit(
        &self,
        job: &Job,
        partition: &Partition,
        limit: TimeLimit,
        nodes: u32,
    ) -> Option<Wait> {
        let most_asked = job.spec.needs.nodes.map_or(nodes, |count| count.max.max(nodes));
        let binds = |exemption| !self.accounting.qos_has(&job.terms.qos, exemption);
        if limit > partition.max_time && binds(QosFlag::PartitionTimeLimit) {
            Some(Wait::PartitionTime { most: partition.max_time })
        } else if (partition.max_nodes.is_some_and(|most| nodes > most) && binds(QosFlag::PartitionMaxNodes))
            || (most_asked < partition.min_nodes && binds(QosFlag::PartitionMinNodes))
        {
            Some(Wait::PartitionNodes { least: partition.min_nodes, most: partition.max_nodes })
        } else {
            match (job.spec.needs.memory, partition.max_memory.or(self.config.jobs.max_memory)) {
                (Some(Memory::PerNode(mb)), Some(Memory::PerNode(most_mb @ 1..))) if mb > most_mb => {
                    Some(Wait::PartitionMemory { most_mb })
                }
                _ => None,
            }
        }
    }

    /// A licence of which running jobs, and other people's advance reservations, leave too few.
    pub(super) fn short_license(&self, job: &Job, now: Timestamp) -> Option<Name> {
        let wanted = Some(&job.spec.needs.licenses).filter(|wanted| !wanted.is_empty())?;
        let mut needed = self.license_amounts(wanted);
        let others = self
            .reservations
            .iter()
            .filter(|each| each.is_active(now) && Some(&each.name) != job.spec.reservation.as_ref());
        for kept in others.map(|reservation| set_aside_licenses(self, reservation)) {
            needed.iter_mut().zip(kept).filter(|(needed, _)| **needed > 0).for_each(|(needed, kept)| *needed += kept);
        }
        self.free_licenses()
            .zip(needed)
            .find(|((_, free), needed)| *needed > 0 && free < needed)
            .map(|((name, _), _)| name.clone())
    }

    /// The reason that `squeue` shows, in any state.
    pub fn reason(&self, job: &Job, now: Timestamp) -> Name {
        let exit = job.exit();
        Name::new_static(match job.verdict().map(|(_, outcome)| outcome) {
            None if job.hold.is_some() || job.is_pending() => return self.wait(job, now).reason(),
            Some(Outcome::Exited) if exit.signal != 0 => {
                return format!("RaisedSignal:{}({})", exit.signal, describe_signal(exit.signal.into())).into();
            }
            Some(Outcome::Exited) if exit.code != 0 => "NonZeroExitCode",
            Some(Outcome::TimedOut) => "TimeLimit",
            Some(Outcome::Deadline) => "DeadLine",
            Some(Outcome::OutOfMemory) => "OutOfMemory",
            Some(Outcome::NodeFailed(_)) => "NodeDown",
            Some(Outcome::LaunchFailed(_)) => "JobLaunchFailure",
            Some(Outcome::DependencyNeverSatisfied) => "DependencyNeverSatisfied",
            _ => "None",
        })
    }
}

/// As the C library puts it.
fn describe_signal(signal: i32) -> &'static str {
    match signal {
        libc::SIGHUP => "Hangup",
        libc::SIGINT => "Interrupt",
        libc::SIGQUIT => "Quit",
        libc::SIGILL => "Illegal instruction",
        libc::SIGABRT => "Aborted",
        libc::SIGBUS => "Bus error",
        libc::SIGFPE => "Floating point exception",
        libc::SIGKILL => "Killed",
        libc::SIGUSR1 => "User defined signal 1",
        libc::SIGSEGV => "Segmentation fault",
        libc::SIGUSR2 => "User defined signal 2",
        libc::SIGPIPE => "Broken pipe",
        libc::SIGALRM => "Alarm clock",
        libc::SIGTERM => "Terminated",
        libc::SIGXCPU => "CPU time limit exceeded",
        libc::SIGXFSZ => "File size limit exceeded",
        _ => "Unknown signal",
    }
}
