//! What the loop and the connections have in common.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::sync::{Notify, oneshot};

use super::engine::{Engine, Work};
use super::users::Users;
use super::watch::Watchers;
use crate::model::{Failure, FailureKind, Name, Timestamp, User};
use crate::protocol::tls::Trust;
use crate::protocol::views::{Load, Timing};
use crate::scheduler::{Counters, Scheduler, State, Statistics};
use crate::store::{Store, StoreError};

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// The answer to a request that the controller panicked over.
pub fn bug() -> Failure {
    FailureKind::Other("the controller failed on this request, and changed nothing".into())
        .because("this is a bug in rota; please report it with the controller's log")
}

/// Only counters and caches are behind locks, and they are of use even if a panic has left them half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The state as of a commit.
pub struct Snapshot {
    pub state: State,
    pub counters: Counters,
    pub statistics: Statistics,
    /// The rows of `scontrol show config`.
    pub shown: Arc<Vec<(String, String)>>,
}

impl Snapshot {
    pub fn of(scheduler: &Scheduler, shown: Arc<Vec<(String, String)>>) -> Self {
        Self {
            state: scheduler.state().clone(),
            counters: scheduler.counters(),
            statistics: scheduler.statistics(),
            shown,
        }
    }
}

/// What an agent says of itself and the scheduler has no use for.
#[derive(Clone, Copy, Default)]
pub struct AgentInfo {
    pub port: u16,
    pub load: Option<Load>,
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
    pub store: Store,
    pub trust: Trust,
    pub config_path: PathBuf,
    pub started: Timestamp,
    pub users: Users,
    pub watchers: Watchers,
    pub agents: Mutex<HashMap<Name, AgentInfo>>,
    pub meters: Mutex<Meters>,
    pub connections: AtomicU64,
    pub shutdown: Notify,
    inbox: mpsc::Sender<Work>,
}

impl Shared {
    pub fn new(
        snapshot: Snapshot,
        store: Store,
        inbox: mpsc::Sender<Work>,
        trust: Trust,
        config_path: PathBuf,
    ) -> Self {
        Self {
            snapshot: ArcSwap::from_pointee(snapshot),
            store,
            trust,
            config_path,
            started: now(),
            users: Users::default(),
            watchers: Watchers::default(),
            agents: Mutex::default(),
            meters: Mutex::new(Meters { since: now(), ..Meters::default() }),
            connections: AtomicU64::new(0),
            shutdown: Notify::new(),
            inbox,
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// Has the loop apply an event.
    pub fn post(&self, event: impl FnOnce(&mut Engine) + Send + 'static) {
        // The loop is gone only while the controller stops.
        self.inbox.send(Box::new(event)).ok();
    }

    /// Has the loop apply an event, and waits until what came of it is committed.
    pub async fn change<T: Send + 'static>(
        &self,
        event: impl FnOnce(&mut Engine) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (answer, answered) = oneshot::channel();
        self.post(|engine| match engine.guard(|engine| engine.check_store().and_then(|()| event(engine))) {
            Some(result) => engine.after_commit(|committed| drop(answer.send(committed.and(result)))),
            None => drop(answer.send(Err(bug()))),
        });
        answered.await.unwrap_or_else(|_| Err(FailureKind::Unreachable.because("the controller is stopping")))
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Failure::other(format!("the controller cannot use its store: {error}"))
    }
}
