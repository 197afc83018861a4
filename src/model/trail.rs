//! The audit trail: who changed what, when and from where.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::accounts::AssociationKey;
use super::{JobRef, Name, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrailEntry {
    pub at: Timestamp,
    /// Rises with each entry, and is never used again.
    pub number: u64,
    /// `None` is the scheduler.
    pub actor: Option<Actor>,
    /// A verb: `cancel`, `update`, `add`.
    pub action: Name,
    pub subject: Subject,
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub name: Name,
    pub uid: u32,
    /// Where the command ran.
    pub host: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    /// Those of one owner and account that one command has changed alike.
    Jobs {
        jobs: Vec<JobRef>,
        owner: Name,
        account: Option<Name>,
    },
    Node(Name),
    Partition(Name),
    Reservation(Name),
    Account(Name),
    User(Name),
    Association(AssociationKey),
    Qos(Name),
    Resource(Name),
    Crontab(Name),
    Cluster,
}

/// An empty value is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub key: Name,
    pub old: String,
    pub new: String,
}

/// What the trail can be searched for without reading all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topic {
    Everything,
    Job(super::JobId),
    Node(Name),
    /// What they did, and what was done to them and their jobs.
    User(Name),
    Account(Name),
    /// Every change of a node's state.
    NodeStates,
    /// Every change to accounts, users, QOS and resources.
    Directory,
}

/// The action of an entry whose differences are a node's `State` and `Reason`.
pub const STATE_CHANGE: &str = "state";

impl Difference {
    pub fn new(key: &str, old: impl ToString, new: impl ToString) -> Self {
        Self { key: key.into(), old: old.to_string(), new: new.to_string() }
    }
}

impl TrailEntry {
    /// All but `Everything`.
    pub fn topics(&self) -> Vec<Topic> {
        let mut topics = Vec::from_iter(self.actor.as_ref().map(|actor| Topic::User(actor.name.clone())));
        match &self.subject {
            Subject::Jobs { jobs, owner, account } => {
                topics.extend(jobs.iter().map(|job| Topic::Job(job.id)));
                topics.extend([Topic::User(owner.clone())].into_iter().chain(account.clone().map(Topic::Account)));
            }
            Subject::Node(name) => {
                topics.push(Topic::Node(name.clone()));
                topics.extend((self.action == STATE_CHANGE).then_some(Topic::NodeStates));
            }
            Subject::Account(name) => topics.extend([Topic::Directory, Topic::Account(name.clone())]),
            Subject::User(name) => topics.extend([Topic::Directory, Topic::User(name.clone())]),
            Subject::Association(key) => {
                topics.extend([Topic::Directory, Topic::Account(key.account.clone())]);
                topics.extend(key.user.clone().map(Topic::User));
            }
            Subject::Qos(_) | Subject::Resource(_) => topics.push(Topic::Directory),
            Subject::Crontab(name) => topics.push(Topic::User(name.clone())),
            Subject::Partition(_) | Subject::Reservation(_) | Subject::Cluster => {}
        }
        topics.dedup();
        topics
    }

    /// The new value of a key.
    pub fn value(&self, key: &str) -> Option<&str> {
        self.differences.iter().find(|each| each.key == key).map(|each| each.new.as_str())
    }
}

/// A line names so many jobs, and counts the rest.
const JOBS_NAMED: usize = 10;

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Jobs { jobs, owner, .. } => {
                let named: Vec<_> = jobs.iter().take(JOBS_NAMED).map(ToString::to_string).collect();
                write!(f, "job {}", named.join(","))?;
                if jobs.len() > JOBS_NAMED {
                    write!(f, " and {} more", jobs.len() - JOBS_NAMED)?;
                }
                write!(f, " of {owner}")
            }
            Self::Node(name) => write!(f, "node {name}"),
            Self::Partition(name) => write!(f, "partition {name}"),
            Self::Reservation(name) => write!(f, "reservation {name}"),
            Self::Account(name) => write!(f, "account {name}"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Association(key) => {
                write!(f, "association {}", key.account)?;
                key.user.iter().chain(&key.partition).try_for_each(|name| write!(f, "/{name}"))
            }
            Self::Qos(name) => write!(f, "qos {name}"),
            Self::Resource(name) => write!(f, "resource {name}"),
            Self::Crontab(name) => write!(f, "scrontab of {name}"),
            Self::Cluster => write!(f, "the cluster"),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.old.as_str(), self.new.as_str()) {
            (old, new) if old.is_empty() || old == new => write!(f, "{}={new}", self.key),
            (old, "") => write!(f, "{}: {old} -> (none)", self.key),
            (old, new) => write!(f, "{}: {old} -> {new}", self.key),
        }
    }
}

impl TrailEntry {
    pub fn who(&self) -> String {
        match &self.actor {
            None => "scheduler".into(),
            Some(Actor { name, host, .. }) if host.is_empty() => name.to_string(),
            Some(Actor { name, host, .. }) => format!("{name}@{host}"),
        }
    }

    /// Users' text is in it as they gave it.
    pub fn what(&self) -> String {
        let told = self.differences.iter().filter(|each| !(each.old.is_empty() && each.new.is_empty()));
        let differences: Vec<_> = told.map(ToString::to_string).collect();
        let verb = if self.action == STATE_CHANGE { String::new() } else { format!("{} ", self.action) };
        let colon = if differences.is_empty() { "" } else { ": " };
        format!("{verb}{}{colon}{}", self.subject, differences.join("; "))
    }
}
