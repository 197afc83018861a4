//! What openraft is told of rota, and the names under which its state is stored.

use std::fmt;
use std::io;
use std::sync::Arc;

use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Name, Timestamp, codec};
use crate::store::{Result, View};

openraft::declare_raft_types!(pub Types: D = Change, R = (), Node = Host);

pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Members = StoredMembershipOf<Types>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;

/// Notes, which each controller has for itself.
pub const IDENTITY: &str = "identity";
pub const VOTE: &str = "vote";
pub const PURGED: &str = "purged";
pub const APPLIED: &str = "applied";

/// Values that all controllers share.
pub const LINEAGE: &str = "lineage";
pub const CONFIGURATION: &str = "configuration";

/// One commit of the leader's store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub at: Timestamp,
    /// Encoded `store::Writes`.
    pub writes: Arc<Bytes>,
}

/// Scripts and environments stay out of any log.
impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes of writes", self.writes.len())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A `SlurmctldHost`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    pub address: Name,
}

impl From<&(Name, Name)> for Host {
    fn from((name, address): &(Name, Name)) -> Self {
        Self { name: name.clone(), address: address.clone() }
    }
}

/// Names one Raft group. Controllers of different groups never exchange votes or entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Random, and kept by every group that is founded on this cluster's state.
    pub origin: u64,
    /// Rises with each of them.
    pub generation: u64,
    /// The id of the member that founded this one.
    pub founder: u64,
}

impl Lineage {
    pub fn replaces(self, other: Self) -> bool {
        self.origin == other.origin && self.generation > other.generation
    }
}

/// The id is random and is kept in the store. A controller that has lost its disk has forgotten its votes, and must
/// not pass for the member that gave them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub id: u64,
    pub lineage: Lineage,
}

/// How far the tables have come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    pub last: Option<LogId>,
    pub members: Members,
    pub last_change: Option<Timestamp>,
}

pub fn note<T: DeserializeOwned>(view: &View, name: &str) -> Result<Option<T>> {
    Ok(view.note(name)?.map(|bytes| codec::decode(&bytes)).transpose()?)
}

pub fn shared<T: DeserializeOwned>(view: &View, name: &str) -> Result<Option<T>> {
    Ok(view.shared(name)?.map(|bytes| codec::decode(&bytes)).transpose()?)
}

pub fn last_log_id(view: &View) -> Result<Option<LogId>> {
    let last = view.last_entry()?.map(|bytes| codec::decode::<Entry>(&bytes)).transpose()?;
    Ok(last.map(|entry| entry.log_id).max(note(view, PURGED)?))
}

pub fn failed(error: impl fmt::Display) -> io::Error {
    io::Error::other(error.to_string())
}
