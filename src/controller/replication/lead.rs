//! One term of this controller as the leader: what the rest of the daemon sees of replication.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use openraft::ReadPolicy;
use openraft::raft::WriteOption;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::member::{LEASE, LeaderId, Member};
use super::messages::{Call, Reply};
use super::network::time_for;
use super::replica::Replica;
use super::survey;
use super::types::{CONFIGURATION, Change, Host};
use crate::config::Sources;
use crate::controller::site::{Next, now};
use crate::model::{Failure, FailureKind, Name, codec};
use crate::protocol::controllers::{Controllers, Role, Term};
use crate::store::{Quorum, Store, StoreError, Writes};

/// A leader answers nothing once its majority has been silent for `LEASE`, and closes its connections after so long.
const LONGEST_SILENCE: Duration = Duration::from_millis(2000);
/// A leader whose commits take longer has a disk that hangs, and makes way.
const COMMIT_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// For the other controller to win its election.
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(5);

pub struct Lead {
    pub(super) replica: Arc<Replica>,
    pub(super) member: Arc<Member>,
    leader: LeaderId,
    is_over: watch::Sender<bool>,
}

impl Lead {
    /// Returns once this controller leads, and its store has every commit that any leader before it has made.
    pub(super) async fn next(replica: &Arc<Replica>) -> Self {
        loop {
            let Some(member) = replica.member() else {
                sleep(RETRY_PAUSE * 5).await;
                continue;
            };
            let Some(leader) = member.leads(LEASE) else {
                let is_elected = member.look(|metrics| metrics.current_leader == Some(member.id));
                member.changed(if is_elected { RETRY_PAUSE } else { LEASE / 4 }).await;
                continue;
            };
            let lead = Self { replica: replica.clone(), member, leader, is_over: watch::Sender::new(false) };
            if lead.propose(Writes::default().encode()).await.is_ok() {
                return lead;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub(super) fn term(&self) -> Term {
        let (origin, generation) = self.member.lineage().map_or((0, 0), |it| (it.origin, it.generation));
        Term { origin, generation, number: self.leader.term, leader: self.leader.node_id }
    }

    /// For what follows from a commit, and so is not to be cut off when the lead moves.
    pub fn lasting_runtime(&self) -> tokio::runtime::Handle {
        self.replica.lasting.clone()
    }

    pub fn host(&self) -> &Name {
        &self.replica.host.name
    }

    /// Whether what it knows is the cluster's state, as nobody else can have been elected.
    pub fn is_current(&self) -> bool {
        !*self.is_over.borrow() && self.member.leads(LEASE) == Some(self.leader)
    }

    pub fn resign(&self) {
        self.is_over.send_replace(true);
    }

    pub async fn ended(&self) {
        let deposed = async {
            while self.member.leads(LONGEST_SILENCE) == Some(self.leader) {
                self.member.changed(LEASE / 5).await;
            }
        };
        let mut is_over = self.is_over.subscribe();
        tokio::select! {
            () = deposed => {}
            _ = is_over.wait_for(|is_over| *is_over) => {}
        }
    }

    pub fn controllers(&self) -> Controllers {
        self.replica.controllers()
    }

    /// Commits the configuration that the loop has just taken, for every later leader. Only the loop may call it.
    pub fn keep_configuration(store: &Store, sources: &Sources) -> Result<(), StoreError> {
        store.share(CONFIGURATION, &codec::encode(sources))
    }

    /// The other controllers whose files say something else.
    pub async fn differing_from(&self, sources: &Sources) -> Vec<Name> {
        let (digest, replica) = (Some(sources.digest()), &self.replica);
        survey::read_files(replica).await;
        let differs = |host: Host| async move {
            let answer = replica.peer(&host).call(&Call::Reread, LEASE).await;
            matches!(answer, Ok(Reply::Standing(it)) if it.files.digest != digest).then_some(host.name)
        };
        join_all(self.others().map(differs)).await.into_iter().flatten().collect()
    }

    fn others(&self) -> impl Iterator<Item = Host> {
        self.replica.hosts().into_iter().filter(|host| host.name != self.replica.host.name)
    }

    /// If it works, this term ends before it returns. The command then asks again, and the new leader says yes.
    pub async fn hand_to(&self, position: usize) -> Result<(), Failure> {
        let all = self.controllers().all;
        let Some(heir) = all.get(position) else {
            let range = format!("the controllers are numbered from 0 to {}", all.len().saturating_sub(1));
            return Err(FailureKind::Other(format!("there is no controller {position}")).because(range));
        };
        let id = self.replica.standings().get(&heir.name).and_then(|standing| standing.id);
        let refuse = |cause| FailureKind::Other(format!("controller {} cannot take over", heir.name)).because(cause);
        match (heir.role, id) {
            (Role::Leads, _) => return Ok(()),
            (Role::Follows, Some(id)) => drop(self.member.raft.trigger().transfer_leader(id).await),
            _ => return Err(refuse(heir.describe())),
        }
        sleep(TAKEOVER_PATIENCE).await;
        Err(refuse("it has not won its election".into()))
    }

    /// Stops every controller, or another would take over.
    pub async fn stop_all(&self) {
        let replica = &self.replica;
        let stop = |host| async move { replica.peer(&host).call(&Call::Stop, LEASE / 2).await };
        join_all(self.others().map(stop)).await;
        replica.end(Next::Stop);
    }

    async fn propose(&self, writes: Vec<u8>) -> Result<(), StoreError> {
        let patience = COMMIT_PATIENCE + time_for(writes.len());
        let change = Change { at: now(), writes: Arc::new(writes.into()) };
        // With the leader named, no write of this term can land in a later one of the same controller.
        let attempt = async {
            let option = WriteOption::expect_leader(self.leader);
            let mut results = self.member.raft.client_write_many([change], option).await.ok()?;
            results.next().await?.ok()?.ok()
        };
        let done = tokio::select! {
            done = timeout(patience, attempt) => done,
            () = self.ended() => Ok(None),
        };
        if done.is_err() {
            warn!("a commit has taken over {} s, so another controller is to lead", patience.as_secs());
            self.member.stand_back().await;
        }
        // It may yet be committed, so this term knows the state no longer.
        done.ok().flatten().map(drop).ok_or(StoreError::Deposed).inspect_err(|_| self.resign())
    }

    async fn ask_majority(&self) -> Result<(), StoreError> {
        let asking = async {
            loop {
                match self.member.raft.get_read_linearizer(ReadPolicy::ReadIndex).await {
                    Ok(read) => return *read.read_log_id().committed_leader_id() == self.leader,
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        };
        tokio::select! {
            true = asking => Ok(()),
            () = self.ended() => Err(StoreError::Deposed),
        }
    }
}

impl Quorum for Lead {
    fn commit(&self, writes: Vec<u8>) -> Result<(), StoreError> {
        if *self.is_over.borrow() {
            return Err(StoreError::Deposed);
        }
        self.replica.runtime.block_on(self.propose(writes))
    }

    fn confirm(&self) -> Result<(), StoreError> {
        self.replica.runtime.block_on(self.ask_majority())
    }
}
