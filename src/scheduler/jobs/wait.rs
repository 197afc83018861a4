//! The causes for which a job waits.

use crate::model::text::hostlist;
use crate::model::{Hold, Job, Name, TimeLimit, Timestamp};
use crate::scheduler::accounting::LimitHit;
use crate::scheduler::reservations::OthersReservation;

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
        reservation: OthersReservation,
        maintenance: bool,
    },
    License(Name),
    /// The configuration has lost the licence, or has too few left.
    LicenseGone(Name),
    /// Another component of its heterogeneous job, by its label, has this cause to wait.
    Component(String, Box<Self>),
    /// Even an idle cluster cannot hold all of its job's components at once.
    ComponentsClash,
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
            Self::License(_) | Self::LicenseGone(_) => "Licenses",
            Self::Component(_, cause) => return cause.reason(),
            Self::ComponentsClash => "BadConstraints",
            Self::Resources => "Resources",
            Self::Priority => "Priority",
        })
    }

    /// How near it is to starting. A job in several partitions shows the nearest of its causes.
    pub fn nearness(&self) -> u8 {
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
pub fn gate(job: &Job, now: Timestamp) -> Option<Wait> {
    match (job.hold, job.begin) {
        (Some(hold), _) => Some(Wait::Held(hold)),
        _ if job.dependency.is_hopeless() => Some(Wait::DependencyNeverSatisfied),
        _ if !job.dependency.is_met() => Some(Wait::Dependency),
        (_, Some(begin)) if begin > now => Some(Wait::Begin(begin)),
        _ => None,
    }
}

/// The last moment at which the job can start and still meet its deadline.
pub fn last_start(job: &Job) -> Option<Timestamp> {
    Some(job.spec.deadline? - job.spec.time_min.or(job.spec.time_limit.and_then(|limit| limit.seconds())).unwrap_or(60))
}
