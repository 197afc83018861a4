//! One run of openraft on this controller's store. It ends when the disk fails, or the store joins another group.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver as _;
use openraft::type_config::alias::{LeaderIdOf, WatchReceiverOf};
use openraft::{Config, Instant as _, LogIdOptionExt as _, RaftMetrics, ServerState, SnapshotPolicy};
use tokio::time::{Instant, sleep, timeout};

use super::disk::Disk;
use super::log::{LEAST_WEIGHT, Log};
use super::machine::Machine;
use super::network::Network;
use super::types::{IDENTITY, Identity, Lineage, LogId, Types, failed};
use crate::controller::locks::lock;
use crate::model::codec;
use crate::protocol::client::token;
use crate::protocol::tls::Trust;
use crate::store::Store;

pub type Raft = openraft::Raft<Types, Machine>;
pub type Metrics = RaftMetrics<Types>;
pub type LeaderId = LeaderIdOf<Types>;

const HEARTBEAT_MS: u64 = 150;
/// Followers vote for nobody else for so long after they have heard from a leader, and stand 0.6 to 1 s later.
const LEASE_MS: u64 = 1000;
const SHORTEST_ELECTION_MS: u64 = 600;
pub const LEASE: Duration = Duration::from_millis(LEASE_MS);

/// The log keeps between one and two such stretches. A controller that has missed more is sent the whole store.
const STRETCH_BYTES: u64 = 8 << 20;
/// Up to so much is kept for one that is catching up, or it would need a second copy as soon as it has the first.
const MOST_KEPT_BYTES: u64 = 1 << 30;
/// So long a controller that could not lead leaves that to the others.
const STANDING_BACK: Duration = Duration::from_secs(30);

pub struct Member {
    pub id: u64,
    pub raft: Raft,
    pub disk: Disk,
    lineage: Arc<OnceLock<Lineage>>,
    metrics: WatchReceiverOf<Types, Metrics>,
    growth: Arc<AtomicU64>,
    stands_again: Mutex<Option<Instant>>,
}

impl Member {
    /// Without an identity it waits for a leader to call.
    pub async fn start(store: Arc<Store>, identity: Option<Identity>, trust: Trust, port: u16) -> io::Result<Self> {
        let config = Config {
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: SHORTEST_ELECTION_MS,
            election_timeout_max: LEASE_MS,
            // One that was cut off must not unseat a leader when it returns.
            enable_pre_vote: Some(true),
            // A leader that reaches one follower and no majority must not keep that one from voting.
            quorum_loss_probe_interval: Some(2 * LEASE_MS),
            // One whose disk has just failed would be the first to stand.
            enable_leader_restore: Some(false),
            backoff: Some("50ms 100ms ...400ms".into()),
            // See `tend_log`.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u32::MAX.into(),
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(failed)?);
        let id = identity.map_or_else(token, |identity| identity.id);
        let lineage = Arc::new(identity.map_or_else(OnceLock::new, |identity| identity.lineage.into()));
        let disk = Disk::start(store)?;
        let (log, network) = (Log::new(disk.clone()), Network { trust, port, lineage: lineage.clone() });
        let growth = log.growth.clone();
        let raft = Raft::new(id, config, network, log, Machine(disk.clone())).await.map_err(failed)?;
        Ok(Self { id, metrics: raft.metrics(), raft, disk, lineage, growth, stands_again: Mutex::default() })
    }

    pub fn lineage(&self) -> Option<Lineage> {
        self.lineage.get().copied()
    }

    /// The first leader that calls decides which group a new controller is of.
    pub async fn belongs_to(&self, lineage: Lineage) -> io::Result<bool> {
        if self.lineage.set(lineage).is_ok() {
            // Queued before anything that Raft writes for this group.
            let identity = codec::encode(&Identity { id: self.id, lineage });
            self.disk.run(move |store| store.edit(|edit| edit.note(IDENTITY, &identity))).await?;
        }
        Ok(self.lineage() == Some(lineage))
    }

    pub fn look<T>(&self, at: impl FnOnce(&Metrics) -> T) -> T {
        at(&self.metrics.borrow_watched())
    }

    pub fn last_entry(&self) -> Option<LogId> {
        self.raft.data_metrics().borrow_watched().last_log
    }

    /// Its leadership, if a majority has acknowledged that within so long.
    pub fn leads(&self, within: Duration) -> Option<LeaderId> {
        self.look(|metrics| {
            let is_alone = metrics.membership_config.voter_ids().all(|id| id == self.id);
            let is_backed = is_alone || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < within);
            let leads = metrics.state == ServerState::Leader && metrics.running_state.is_ok() && is_backed;
            leads.then(|| *metrics.vote.leader_id())
        })
    }

    /// For how long it has not heard from another controller that leads.
    pub fn unheard_for(&self) -> Option<Duration> {
        self.look(|metrics| metrics.last_leader_contact.map(|at| at.elapsed()))
    }

    /// How many entries a member lacks, and whether it answers heartbeats. Only a leader knows.
    pub fn progress(&self, id: u64) -> Option<(u64, bool)> {
        self.look(|metrics| {
            let matched = metrics.replication.as_ref()?.get(&id)?.next_index();
            let heard = metrics.heartbeat.as_ref().and_then(|heard| *heard.get(&id)?);
            let is_alive = id == self.id || heard.is_some_and(|at| at.elapsed() < LEASE);
            Some((metrics.local_committed.next_index().saturating_sub(matched), is_alive))
        })
    }

    /// Returns when Raft has stopped by itself, and says why.
    pub async fn failure(&self) -> String {
        loop {
            let stopped = self.look(|metrics| metrics.running_state.as_ref().err().map(ToString::to_string));
            if let Some(cause) = self.disk.failure().or(stopped) {
                return cause;
            }
            sleep(Duration::from_millis(HEARTBEAT_MS)).await;
        }
    }

    /// Returns when its vote or its role has changed, or after so long.
    pub async fn changed(&self, most: Duration) {
        let mut changes = self.raft.server_metrics();
        drop(changes.borrow_and_update());
        if timeout(most, changes.changed()).await.is_ok_and(|changed| changed.is_err()) {
            sleep(most).await;
        }
    }

    /// Gives the lead to the voter that lacks least, so that nobody waits for an election.
    pub async fn hand_over(&self) {
        let others = self.look(|it| Vec::from_iter(it.membership_config.voter_ids().filter(|&id| id != self.id)));
        let alive = others.into_iter().filter_map(|id| Some((self.progress(id).filter(|it| it.1)?, id)));
        if let Some((_, heir)) = alive.min()
            && self.raft.trigger().transfer_leader(heir).await.is_ok()
        {
            let deadline = Instant::now() + LEASE;
            while Instant::now() < deadline && self.unheard_for().is_none() {
                sleep(Duration::from_millis(10)).await;
            }
        }
    }

    /// For a leader that cannot do its work. It goes on voting and keeping the log.
    pub async fn stand_back(&self) {
        *lock(&self.stands_again) = Some(Instant::now() + STANDING_BACK);
        self.raft.runtime_config().elect(false);
        self.hand_over().await;
    }

    /// Never returns. It purges the log by bytes and not by entries, since one entry may be a large import.
    pub async fn tend_log(&self) {
        let (mut mark, kept) = self.look(|it| {
            (it.last_applied.next_index(), it.last_applied.next_index().saturating_sub(it.purged.next_index()))
        });
        self.growth.fetch_add(kept * LEAST_WEIGHT, Ordering::Relaxed);
        let mut seen = None;
        loop {
            sleep(LEASE / 2).await;
            let applied = self.look(|metrics| metrics.last_applied.next_index());
            if seen.replace(applied) == Some(applied) && !self.disk.store.is_sealed() {
                self.disk.run(Store::seal).await.ok();
            }
            if lock(&self.stands_again).take_if(|at| *at <= Instant::now()).is_some() {
                self.raft.runtime_config().elect(true);
            }
            let growth = self.growth.load(Ordering::Relaxed);
            if growth < STRETCH_BYTES || (growth < MOST_KEPT_BYTES && self.is_needed(applied.saturating_sub(mark))) {
                continue;
            }
            self.growth.fetch_sub(growth, Ordering::Relaxed);
            self.raft.trigger().snapshot().await.ok();
            if let Some(last) = std::mem::replace(&mut mark, applied).checked_sub(1) {
                self.raft.trigger().purge_log(last).await.ok();
            }
        }
    }

    /// Whether a member that is alive lacks more than the latest so many entries.
    fn is_needed(&self, kept: u64) -> bool {
        let ids = self.look(|metrics| Vec::from_iter(metrics.membership_config.nodes().map(|(&id, _)| id)));
        ids.into_iter().filter_map(|id| self.progress(id)).any(|(lag, is_alive)| is_alive && lag > kept)
    }

    pub async fn stop(&self) {
        self.raft.shutdown().await.ok();
        self.disk.close().await;
    }
}
