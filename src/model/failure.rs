//! Why a request was refused.

use serde::{Deserialize, Serialize};

/// `kind` prints as the words that Slurm's clients match on. `detail` names the cause and the fix, and is printed
/// on a hint line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}")]
pub struct Failure {
    pub kind: FailureKind,
    pub detail: String,
    /// What `job_submit.lua` has told the user.
    #[serde(default)]
    pub messages: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum FailureKind {
    #[error("Access/permission denied")]
    Denied,
    #[error("Invalid job id specified")]
    NoSuchJob,
    #[error("Invalid node name specified")]
    NoSuchNode,
    #[error("Invalid partition name specified")]
    NoSuchPartition,
    #[error("No partition specified or system default partition")]
    NoDefaultPartition,
    #[error("Required partition not available (inactive or drain)")]
    PartitionClosed,
    #[error("User's group not permitted to use this partition")]
    GroupNotAllowed,
    #[error("Requested node configuration is not available")]
    NeverFits,
    #[error("Node count specification invalid")]
    BadNodeCount,
    #[error("More processors requested than permitted")]
    TooManyCpus,
    #[error("Memory required by task is not available")]
    BadMemory,
    #[error("Requested time limit is invalid (missing or exceeds some limit)")]
    BadTimeLimit,
    #[error("Invalid feature specification")]
    BadFeature,
    #[error("Invalid generic resource (gres) specification")]
    BadGres,
    #[error("Invalid license specification")]
    BadLicense,
    #[error("Job dependency problem")]
    BadDependency,
    #[error("Invalid job array specification")]
    BadArray,
    #[error("Invalid account or account/partition combination specified")]
    BadAccount,
    #[error("Invalid qos specification")]
    BadQos,
    /// Holds the limit's pending reason, such as `QOSMaxCpuPerJobLimit`.
    #[error("Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)")]
    OverLimit(String),
    #[error("Requested reservation is invalid")]
    BadReservation,
    #[error("Access denied to requested reservation")]
    ReservationDenied,
    #[error("Requested reservation is in use")]
    ReservationBusy,
    #[error("Requested reservation overlaps with another reservation")]
    ReservationOverlap,
    #[error("Requested nodes are busy")]
    Busy,
    #[error("Job/step already completing or completed")]
    AlreadyDone,
    #[error("Job is no longer pending execution")]
    NotPending,
    #[error("Job is pending execution")]
    StillPending,
    #[error("Job is not running")]
    NotRunning,
    #[error("Job is not suspended")]
    NotSuspended,
    #[error("Requested operation is presently disabled")]
    Disabled,
    #[error("Invalid node state specified")]
    BadNodeState,
    #[error("Resource temporarily unavailable")]
    QueueFull,
    #[error("Unable to contact slurm controller (connect failure)")]
    Unreachable,
    #[error("Socket timed out on send/recv operation")]
    TimedOut,
    /// Anything that no client of Slurm's matches on, in full.
    #[error("{0}")]
    Other(String),
    #[error("Protocol authentication error")]
    BadToken,
}

impl FailureKind {
    pub fn because(self, detail: impl Into<String>) -> Failure {
        Failure { kind: self, detail: detail.into(), messages: Vec::new() }
    }
}

impl From<FailureKind> for Failure {
    fn from(kind: FailureKind) -> Self {
        kind.because("")
    }
}

/// How a command knows a lost answer from a request that got nowhere. Older commands would refuse a new kind.
const UNANSWERED: &str = ", before the answer came";

impl Failure {
    /// The controller has gone with the request in hand, and may have carried it out.
    pub fn unanswered(cause: impl std::fmt::Display) -> Self {
        FailureKind::Unreachable.because(format!("{cause}{UNANSWERED}"))
    }

    pub fn is_unanswered(&self) -> bool {
        self.kind == FailureKind::Unreachable && self.detail.ends_with(UNANSWERED)
    }

    /// Whether an action failed only because the job is in another state than it applies to.
    pub fn is_about_state(&self) -> bool {
        use FailureKind::{AlreadyDone, NotPending, NotRunning, NotSuspended, StillPending};
        matches!(self.kind, AlreadyDone | NotPending | NotRunning | NotSuspended | StillPending)
    }

    /// Slurm's words for a caller who lacks a rank, and for a user whom it does not know.
    pub fn invalid_user(detail: impl Into<String>) -> Self {
        FailureKind::Other("Invalid user id".into()).because(detail)
    }

    pub fn other(message: impl Into<String>) -> Self {
        FailureKind::Other(message.into()).into()
    }
}
