//! Qualities of service.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Limits;
use crate::model::{Name, PreemptMode, Seconds};

/// The QOS that a new cluster has, and that jobs get when nothing says otherwise.
pub const NORMAL: &str = "normal";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Qos {
    pub id: u32,
    pub description: Name,
    pub priority: u32,
    pub flags: BTreeSet<QosFlag>,
    pub preempts: BTreeSet<Name>,
    /// `None` leaves it to the cluster.
    pub preempt_mode: Option<PreemptMode>,
    /// `PreemptMode=WITHIN`: its jobs may preempt each other.
    pub preempts_within: bool,
    pub grace_time: Seconds,
    pub exempt_time: Option<Seconds>,
    pub usage_factor: f64,
    pub usage_threshold: Option<f64>,
    pub limit_factor: Option<f64>,
    pub limits: Limits,
}

impl Qos {
    pub fn new(id: u32, description: Name) -> Self {
        Self {
            id,
            description,
            priority: 0,
            flags: BTreeSet::new(),
            preempts: BTreeSet::new(),
            preempt_mode: None,
            preempts_within: false,
            grace_time: 0,
            exempt_time: None,
            usage_factor: 1.0,
            usage_threshold: None,
            limit_factor: None,
            limits: Limits::default(),
        }
    }

    pub fn has(&self, flag: QosFlag) -> bool {
        self.flags.contains(&flag)
    }
}

macro_rules! flags {
    ($($flag:ident $name:literal,)*) => {
        /// In the order in which they are shown.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum QosFlag { $($flag,)* }

        impl QosFlag {
            pub const ALL: &[Self] = &[$(Self::$flag,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$flag => $name,)* }
            }
        }
    };
}

flags! {
    DenyOnLimit "DenyOnLimit",
    EnforceUsageThreshold "EnforceUsageThreshold",
    NoReserve "NoReserve",
    PartitionMaxNodes "PartitionMaxNodes",
    PartitionMinNodes "PartitionMinNodes",
    OverPartQos "OverPartQOS",
    PartitionTimeLimit "PartitionTimeLimit",
    RequiresReservation "RequiresReservation",
    NoDecay "NoDecay",
    UsageFactorSafe "UsageFactorSafe",
    Relative "Relative",
}

/// What a QOS says about being preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QosPreemption {
    pub mode: Option<PreemptMode>,
    pub grace_time: Seconds,
    pub exempt_time: Option<Seconds>,
    pub priority: u32,
}
