//! What the loop and the connections have in common.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Notify, oneshot};

use super::callers::Callers;
use super::forecasts::Forecasts;
use super::gpu_readings::GpuReadings;
use super::holders::Holders;
pub use super::locks::lock;
use super::replication::Lead;
pub use super::site::{now, stopping};
use super::users::Users;
use super::watch::Watchers;
use super::workers::Workers;
use crate::config::Sources;
pub use crate::engine::Snapshot;
use crate::engine::{Command, Engine, Event, History, Lease, LinkId, Reply};
use crate::model::link::Order;
use crate::model::{Attempt, Bytes, Context, Failure, JobRef, Name, Timestamp, User};
use crate::protocol::agent::Welcome;
use crate::protocol::controllers::Controllers;
use crate::protocol::tls::Trust;
use crate::protocol::views::{Load, Timing};
use crate::scheduler::Statistics;
use crate::store::{Store, StoreError};

/// What the loop's thread is sent.
pub enum Input {
    Event(Event),
    Command(Box<Command>, Responder),
    /// Removes up to `most` attempts from history. It is sent here since the store has one writer.
    Purge {
        before: Timestamp,
        most: usize,
        removed: oneshot::Sender<Result<usize, Failure>>,
    },
    /// Commits the configuration that the loop has taken, for the leaders after this one.
    KeepConfiguration(Box<Sources>, oneshot::Sender<Result<(), Failure>>),
    /// To be called, which shows that the thread is alive.
    Watchdog(fn()),
    Stop,
}

pub type Responder = oneshot::Sender<Result<Reply, Failure>>;

/// What is queued for an agent's connection.
pub enum Outgoing {
    Welcome(Box<Welcome>),
    /// Shared, so that a thousand tasks of one array queue one script.
    Payload(Attempt, Arc<(Bytes, Context)>),
    Order(Order),
    Alive,
    CheckHealth,
    /// Makes the agent of this node say something.
    Probe(Name),
}

/// What an agent says of itself and the scheduler has no use for.
#[derive(Clone, Copy, Default)]
pub struct AgentInfo {
    pub port: u16,
    pub load: Option<Load>,
    /// Where it dials from.
    pub address: Option<IpAddr>,
}

#[derive(Default)]
pub struct Meters {
    pub since: Timestamp,
    /// The scheduler's counts at `since`.
    pub baseline: Statistics,
    pub passes: Timing,
    pub last_pass_at: Option<Timestamp>,
    pub last_depth: u64,
    pub commits: Timing,
    pub requests: HashMap<&'static str, Timing>,
    pub users: HashMap<User, Timing>,
}

pub fn record(timing: &mut Timing, taken: Duration) {
    let last_us = taken.as_micros() as u64;
    *timing = Timing {
        count: timing.count + 1,
        last_us,
        max_us: timing.max_us.max(last_us),
        total_us: timing.total_us + last_us,
    };
}

pub struct Shared {
    pub snapshot: ArcSwap<Snapshot>,
    pub store: Arc<Store>,
    /// `None` for a controller that works alone.
    pub lead: Option<Arc<Lead>>,
    /// From `--name`.
    pub name: Option<Name>,
    pub trust: Trust,
    pub config_path: PathBuf,
    pub started: Timestamp,
    pub users: Users,
    pub callers: Callers,
    pub watchers: Watchers,
    pub agents: Mutex<HashMap<Name, AgentInfo>>,
    pub holders: Holders,
    pub gpus: GpuReadings,
    pub forecasts: Forecasts,
    /// Removing one closes its connection.
    pub links: Mutex<HashMap<LinkId, UnboundedSender<Outgoing>>>,
    pub meters: Mutex<Meters>,
    pub connections: AtomicU64,
    pub shutdown: Notify,
    /// This host's name.
    pub host: Name,
    pub policy: Workers,
    pub turn_to_replication: Notify,
    pub reconfiguring: tokio::sync::Mutex<()>,
    lease: Mutex<Lease>,
    inbox: mpsc::Sender<Input>,
}

impl Shared {
    pub fn new(
        engine: &Engine,
        store: Arc<Store>,
        inbox: mpsc::Sender<Input>,
        trust: Trust,
        config_path: PathBuf,
    ) -> Self {
        Self {
            snapshot: ArcSwap::from_pointee(engine.snapshot()),
            lease: Mutex::new(engine.lease()),
            links: Mutex::default(),
            store,
            lead: None,
            name: None,
            trust,
            config_path,
            started: now(),
            users: Users::default(),
            callers: Callers::default(),
            watchers: Watchers::default(),
            agents: Mutex::default(),
            holders: Holders::default(),
            gpus: GpuReadings::default(),
            forecasts: Forecasts::default(),
            meters: Mutex::new(Meters { since: now(), ..Meters::default() }),
            connections: AtomicU64::new(0),
            shutdown: Notify::new(),
            host: crate::node::hardware::hostname(),
            policy: Workers::default(),
            turn_to_replication: Notify::new(),
            reconfiguring: Default::default(),
            inbox,
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// The name of the one node whose agent dials from there, or else the address.
    pub fn host_at(&self, address: IpAddr) -> Name {
        let agents = lock(&self.agents);
        let mut there = agents.iter().filter(|(_, agent)| agent.address == Some(address));
        match (there.next(), there.next()) {
            (Some((name, _)), None) => name.clone(),
            _ if address.is_loopback() => self.host.clone(),
            _ => address.to_string().into(),
        }
    }

    /// Who leads and who lags. Empty without replication.
    pub fn controllers(&self) -> Controllers {
        self.lead.as_ref().map(|lead| lead.controllers()).unwrap_or_default()
    }

    pub fn lease(&self) -> Lease {
        lock(&self.lease).clone()
    }

    pub fn set_lease(&self, lease: Lease) {
        *lock(&self.lease) = lease;
    }

    /// Blocks on the disk.
    pub fn read_history(&self, references: Vec<JobRef>) -> Result<History, StoreError> {
        let lease = self.lease();
        Ok(History { lease, jobs: self.store.recall(&references)?, references })
    }

    pub fn tell_loop(&self, input: Input) {
        // The loop is gone only while the controller stops.
        self.inbox.send(input).ok();
    }

    pub fn post(&self, event: Event) {
        self.tell_loop(Input::Event(event));
    }

    /// Has the loop apply a command, and waits until what came of it is committed.
    pub async fn perform(&self, command: Box<Command>) -> Result<Reply, Failure> {
        let (responder, reply) = oneshot::channel();
        self.tell_loop(Input::Command(command, responder));
        reply.await.unwrap_or_else(|_| Err(Failure::unanswered("the controller has stopped")))
    }

    /// What is sent to a connection that has ended is dropped.
    pub fn send(&self, link: LinkId, outgoing: Outgoing) {
        if let Some(queue) = lock(&self.links).get(&link) {
            queue.send(outgoing).ok();
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            // Commands ask again, and find the next leader.
            StoreError::Deposed => Failure::unanswered(error),
            error => Failure::other(format!("the controller cannot use its store: {error}")),
        }
    }
}
