//! Licences that a server elsewhere counts, of which the cluster may use a part.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Timestamp};

/// The server of a resource that names none.
pub const DEFAULT_SERVER: &str = "slurmdb";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub description: Name,
    pub server_type: Name,
    /// All that the server has.
    pub count: u32,
    /// The cluster's part, in percent unless `is_absolute`. `None` if it has been given none.
    pub allowed: Option<u32>,
    pub is_absolute: bool,
    /// What the server last said was in use, by jobs and by others.
    pub last_consumed: u32,
    /// How much of the cluster's part others had taken then.
    pub last_deficit: u32,
    pub updated: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResourceSetting {
    ServerType(Name),
    Count(u32),
    Allowed(u32),
    Absolute(bool),
    LastConsumed(u32),
}

impl Resource {
    /// How many are the cluster's.
    pub fn share(&self) -> Option<u32> {
        let of_count = |percent| (u64::from(self.count) * u64::from(percent) / 100) as u32;
        self.allowed.map(|allowed| if self.is_absolute { allowed } else { of_count(allowed.min(100)) })
    }

    /// What is consumed beyond the part that is not the cluster's, and beyond what its jobs hold.
    pub fn deficit(&self, held: u32) -> u32 {
        let elsewhere = self.count.saturating_sub(self.share().unwrap_or(0));
        self.last_consumed.saturating_sub(elsewhere).saturating_sub(held)
    }
}
