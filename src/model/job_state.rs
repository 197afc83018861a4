//! Job states under Slurm's names.

use serde::{Deserialize, Serialize};

macro_rules! job_states {
    ($($state:ident $code:literal $name:literal,)*) => {
        /// Includes states that no job here ever has, because clients filter by them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum JobState { $($state,)* }

        impl JobState {
            pub const ALL: &[Self] = &[$(Self::$state,)*];

            pub fn code(self) -> &'static str {
                match self { $(Self::$state => $code,)* }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$state => $name,)* }
            }
        }
    };
}

job_states! {
    Pending "PD" "PENDING",
    Running "R" "RUNNING",
    Suspended "S" "SUSPENDED",
    Completed "CD" "COMPLETED",
    Cancelled "CA" "CANCELLED",
    Failed "F" "FAILED",
    Timeout "TO" "TIMEOUT",
    NodeFail "NF" "NODE_FAIL",
    Preempted "PR" "PREEMPTED",
    BootFail "BF" "BOOT_FAIL",
    Deadline "DL" "DEADLINE",
    OutOfMemory "OOM" "OUT_OF_MEMORY",
    Completing "CG" "COMPLETING",
    Configuring "CF" "CONFIGURING",
    Requeued "RQ" "REQUEUED",
    SpecialExit "SE" "SPECIAL_EXIT",
    RequeueHold "RH" "REQUEUE_HOLD",
    RequeueFed "RF" "REQUEUE_FED",
    ResvDelHold "RD" "RESV_DEL_HOLD",
    Resizing "RS" "RESIZING",
    Revoked "RV" "REVOKED",
    Signaling "SI" "SIGNALING",
    StageOut "SO" "STAGE_OUT",
    Stopped "ST" "STOPPED",
}

impl JobState {
    /// From a name or a code, in any case.
    pub fn parse(text: &str) -> Option<Self> {
        let named = |state: &Self| text.eq_ignore_ascii_case(state.code()) || text.eq_ignore_ascii_case(state.name());
        Self::ALL.iter().copied().find(named)
    }

    /// Whether a record in this state is found in history rather than in the queue.
    pub fn is_final(self) -> bool {
        (Self::Completed..=Self::OutOfMemory).contains(&self) || self == Self::Requeued
    }
}
