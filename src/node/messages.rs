//! What the processes of a node say to each other.
//!
//! A shepherd outlives an upgrade of the agent, so `ToShepherd` and `FromShepherd` pass between releases. A runner is a
//! fork of its shepherd, so `ToRunner` and `FromRunner` never do.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gpus::Reading;
use super::host::Host;
use super::record::Entry;
use crate::model::codec::Version;
use crate::model::edits::SignalTarget;
use crate::model::link::Directions;
use crate::model::{Bytes, Context, Exit, GpuProgress, Job, Login, Name, Outcome, Step, StepId, TimeLimit, Usage};
use crate::protocol::channel::Channel;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToShepherd {
    /// The first message to a new shepherd.
    Host(Arc<Host>),
    Run(Box<Assignment>, Directions),
    Direct(Directions),
    Signal(i32, SignalTarget),
    Notify(String),
    Admit(Box<Step>),
    StopStep(u32, Outcome),
    ForgetStep(u32),
    /// Comes with a connection to the step's `srun`.
    Attach(u32, SrunOrigin),
    /// The step's `srun`, on another host, has gone.
    Abandon(u32),
    /// Comes with a connection to an `sstat`.
    Sample {
        step: StepId,
        #[serde(default)]
        version: CommandVersion,
    },
    LimitStep(u32, TimeLimit),
    /// Comes with a connection to an `scontrol`.
    ListProcesses(CommandVersion),
    GpuReadings(GpuReadings),
    /// Each of these comes with a connection: to an `salloc`, an `sbcast` and an `sattach`.
    IsReady(CommandVersion),
    Deliver,
    Watch(u32, CommandVersion),
}

impl ToShepherd {
    pub fn comes_with_client(&self) -> bool {
        use ToShepherd::*;
        matches!(self, Attach(..) | Sample { .. } | ListProcesses(_) | IsReady(_) | Deliver | Watch(..))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GpuReadings {
    /// Of the GPUs that the attempt holds.
    pub readings: Vec<Reading>,
    /// The time that they stand for.
    pub span_ms: u64,
    /// The answer to `FromShepherd::ReadGpus`.
    pub is_last: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromShepherd {
    /// `Began` answers `Run`, and is repeated to each agent that connects.
    Entry(Entry),
    /// To an agent that has just connected: the record has all that happened up to now.
    Adopted,
    Stuck(String),
    /// The keys of the readings that it wants. Follows `Began`.
    HoldsGpus(Vec<Name>),
    /// The answer to each `GpuReadings`.
    GpuProgress(GpuProgress),
    /// The job's processes are gone, and its end waits a moment for one more reading.
    ReadGpus,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub job: Arc<Job>,
    pub login: Arc<Login>,
    /// The script and its context, on a batch job's first node.
    pub payload: Option<(Bytes, Context)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRunner {
    /// Comes with a connection to `srun`.
    Client(SrunOrigin),
    Abandoned,
    Signal(i32),
    Notify(String),
    /// With so long between TERM and KILL, or with KILL alone.
    Stop(Outcome, Duration),
    Committed,
    /// Not their children.
    SignalTasks(i32),
    /// Comes with a connection to an `sattach`.
    Watcher(CommandVersion),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRunner {
    /// Each task's rank and process.
    Started(Vec<(u32, i32)>),
    Ended(Option<Exit>, Usage, Outcome),
}

/// Where an `srun` has connected from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SrunOrigin {
    /// With no daemon between, so that the end of the connection is the end of `srun` itself.
    pub direct: bool,
    /// The address of its host.
    pub from: IpAddr,
    #[serde(default)]
    pub version: CommandVersion,
}

/// The version that the agent has agreed on with a command whose connection it hands over.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CommandVersion(pub Option<Version>);

impl CommandVersion {
    pub fn channel(self, connection: OwnedFd) -> Channel {
        Channel::speaking(self.0.unwrap_or(Version::OLDEST), connection)
    }
}
