//! Advance reservations: resources set aside for some users at some time.

use serde::{Deserialize, Serialize};

use super::{Name, Seconds, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub name: Name,
    /// Of the current or next occurrence.
    pub start: Timestamp,
    pub end: Timestamp,
    pub nodes: Vec<ReservedNode>,
    pub licenses: Vec<(Name, u32)>,
    pub partition: Option<Name>,
    pub features: Option<Name>,
    /// A name with a leading `-` is shut out, and then everyone else is let in.
    pub users: Vec<Name>,
    pub accounts: Vec<Name>,
    pub groups: Vec<Name>,
    pub flags: Vec<ReservationFlag>,
    pub comment: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservedNode {
    pub node: Name,
    /// `None` is the whole node.
    pub cpus: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReservationFlag {
    Maint,
    Overlap,
    IgnoreJobs,
    Hourly,
    Daily,
    Weekly,
    /// Jobs may use any node; the reservation is of licences.
    AnyNodes,
    /// Jobs that are left when it ends are released from it instead of held.
    NoHoldJobsAfterEnd,
    /// Its nodes were named, not picked.
    SpecNodes,
    AllNodes,
}

impl Reservation {
    pub fn has(&self, flag: ReservationFlag) -> bool {
        self.flags.contains(&flag)
    }

    /// How long after one occurrence the next begins.
    pub fn period(&self) -> Option<Seconds> {
        self.flags.iter().find_map(|flag| match flag {
            ReservationFlag::Hourly => Some(3600),
            ReservationFlag::Daily => Some(24 * 3600),
            ReservationFlag::Weekly => Some(7 * 24 * 3600),
            _ => None,
        })
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        (self.start..self.end).contains(&now)
    }
}
