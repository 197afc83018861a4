//! What the scheduler hands back: records to be stored, and what may happen once they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::link::Order;
use crate::model::trail::TrailEntry;
use crate::model::{
    Attempt, BlobId, Job, JobId, JobState, MailEvent, Name, NodeSpec, NodeStatus, Partition, Reservation, Step,
    Timestamp, accounts,
};

/// All that is stored besides jobs and steps. New variants go at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Counters(Counters),
    Node(Name, Box<NodeStatus>),
    Reservation(Box<Reservation>),
    Amendments(Amendments),
    Accounts(Box<accounts::Record>),
    /// A uid, and the text of its scrontab.
    Crontab(u32, String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RecordKey {
    Counters,
    Node(Name),
    Reservation(Name),
    Amendments,
    Accounts(accounts::RecordKey),
    Crontab(u32),
}

/// The last of each number that was handed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub job: u32,
    /// Of starts, suspensions and entries of the audit trail.
    pub serial: u64,
    pub reservation: u32,
}

/// What administrators have set over the configuration file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amendments {
    pub partitions: Vec<Amendment<Option<Partition>>>,
    /// The partitions that are gone, whatever the file says.
    pub deleted: Vec<Name>,
    pub nodes: Vec<Amendment<NodeSpec>>,
    /// The nodes that the file does not have.
    #[serde(default)]
    pub created: Vec<NodeSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Amendment<T> {
    pub name: Name,
    /// What the file said at the time. Once it says something else, the file wins.
    pub original: T,
    pub settings: Vec<(Name, String)>,
}

/// What the store holds for a scheduler to start from.
#[derive(Default)]
pub struct Saved {
    pub jobs: Vec<Arc<Job>>,
    pub records: Vec<Record>,
    /// Of the jobs that have ended lately, with the id that their submitters were given.
    pub receipts: Vec<(u64, JobId)>,
}

/// To be stored in one commit.
#[derive(Default)]
pub struct Changes {
    /// Live records; `None` for one that has left the queue.
    pub jobs: BTreeMap<JobId, Option<Arc<Job>>>,
    /// Attempts for history, in the order of their ends.
    pub ended: Vec<Arc<Job>>,
    pub steps: Vec<(Attempt, Step)>,
    pub records: BTreeMap<RecordKey, Option<Record>>,
    /// Scripts and environments of `ended` that are to last as long as its history, with the times of those ends.
    pub archived: Vec<(BlobId, Timestamp)>,
    pub trail: Vec<TrailEntry>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
            && self.ended.is_empty()
            && self.steps.is_empty()
            && self.records.is_empty()
            && self.trail.is_empty()
    }
}

/// To be carried out, in order, only after the changes that came with it are stored.
#[derive(Clone, Debug)]
pub enum Effect {
    Order(Name, Order),
    /// Run `PrologSlurmctld`, and tell the scheduler how it went.
    Prolog(Arc<Job>),
    Epilog(Arc<Job>),
    Mail(Arc<Job>, MailEvent),
    /// Something that an administrator should find in the log.
    Log(String),
    Power(PowerCall),
    /// Close the connection of the node's agent, which dials again if it is there.
    HangUp(Name),
    /// For `JobCompType`.
    Completed(Arc<Job>),
}

/// One of the site's programs, to be run on the controller for these nodes.
#[derive(Clone, Debug)]
pub struct PowerCall {
    pub program: PowerProgram,
    pub nodes: Vec<Name>,
    /// Those that wait for any of the nodes.
    pub jobs: Vec<Arc<Job>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerProgram {
    Suspend,
    Resume,
    ResumeFail,
    Reboot,
}

/// Counts since the scheduler started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub submitted: u64,
    pub started: u64,
    pub backfilled: u64,
    pub completed: u64,
    pub cancelled: u64,
    pub failed: u64,
    /// How often the planner has tried a job.
    pub tried: u64,
}

impl Statistics {
    pub(super) fn count_end(&mut self, job: &Job) {
        let counter = match job.state() {
            JobState::Completed => &mut self.completed,
            JobState::Cancelled => &mut self.cancelled,
            _ => &mut self.failed,
        };
        *counter += job.count();
    }
}
