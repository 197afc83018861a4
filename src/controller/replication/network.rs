//! Carries openraft's messages to the other controllers.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{info, warn};

use super::log::weight;
use super::machine::{Snapshot, Tables};
use super::messages::{Addressee, COPY_PATIENCE, Call, Peer, Reply, Rpc};
use super::types::{Host, Lineage, Types, Vote, failed};
use crate::model::Name;
use crate::protocol::tls::Trust;
use crate::store::{FORMAT, StoreError};

/// For a message without entries. A connection that has been cut is dialled anew after so long.
const PATIENCE: Duration = Duration::from_secs(2);
/// The slowest network and disk that entries are waited for on, in bytes a millisecond.
const SLOWEST: usize = 500;
/// After a copy has failed, as it will again while the other's disk is full.
const COPY_PAUSE: Duration = Duration::from_secs(2);

pub struct Network {
    pub trust: Trust,
    pub port: u16,
    pub lineage: Arc<OnceLock<Lineage>>,
}

pub struct Client {
    peer: Peer,
    id: u64,
    name: Name,
    lineage: Arc<OnceLock<Lineage>>,
    has_complained: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: u64, host: &Host) -> Client {
        let peer = Peer::new(self.trust.clone(), host.address.clone(), self.port);
        Client { peer, id, name: host.name.clone(), lineage: self.lineage.clone(), has_complained: false }
    }
}

/// So long a commit of so many bytes may take on top of a small one.
pub fn time_for(bytes: usize) -> Duration {
    Duration::from_millis((bytes / SLOWEST) as u64)
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

fn out_of_turn() -> io::Error {
    failed("its reply is to another call")
}

impl Client {
    fn address(&self, rpc: Rpc) -> io::Result<Call> {
        let lineage = *self.lineage.get().ok_or_else(|| failed("this controller is in no group"))?;
        Ok(Call::Raft(Addressee { id: self.id, lineage, format: FORMAT }, Box::new(rpc)))
    }

    async fn call(&mut self, rpc: Rpc, bytes: usize) -> Result<Reply, RPCError<Types>> {
        let call = self.address(rpc).map_err(unreachable)?;
        self.peer.call(&call, PATIENCE + time_for(bytes)).await.map_err(unreachable)
    }

    async fn ask_for_vote(&mut self, rpc: Rpc) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Reply::Voted(response) = self.call(rpc, 0).await? else { return Err(unreachable(out_of_turn())) };
        Ok(response)
    }

    /// A batch is read only when the one before has been taken, so a store of any size takes a few megabytes.
    async fn copy(&mut self, vote: Vote, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
        let Tables::Own(view) = snapshot.snapshot else { return Err(failed("only a store that is in use is copied")) };
        let call = self.address(Rpc::Copy(vote, snapshot.meta))?;
        self.peer.call(&call, PATIENCE).await?;
        let mut connection = self.peer.connection().await?;
        let (sender, mut batches) = mpsc::channel(1);
        let read = move || view.copy(|batch| sender.blocking_send(batch).map_err(|_| StoreError::Closed));
        let reader = tokio::task::spawn_blocking(read);
        let mut bytes = 0;
        while let Some(batch) = batches.recv().await {
            bytes += batch.len();
            timeout(COPY_PATIENCE, connection.send_bytes(&batch)).await??;
        }
        reader.await?.map_err(failed)?;
        timeout(COPY_PATIENCE, connection.send_bytes(&[])).await??;
        let Reply::Installed(response) = timeout(COPY_PATIENCE, connection.reply()).await?? else {
            return Err(out_of_turn());
        };
        info!("controller {} has been sent the whole store, {} kB", self.name, bytes.div_ceil(1000));
        Ok(response)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Tables;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let bytes = request.entries.iter().map(weight).sum();
        match self.call(Rpc::Append(request), bytes).await? {
            Reply::Appended(result) => Ok(result.map_err(Into::into)),
            _ => Err(unreachable(out_of_turn())),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Rpc::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Rpc::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(Rpc::Transfer(request), 0).await? {
            Reply::Transferred(response) => Ok(response),
            _ => Err(unreachable(out_of_turn())),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let copy = async {
            let error = match self.copy(vote, snapshot).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if !std::mem::replace(&mut self.has_complained, true) {
                warn!("cannot send the store to controller {}, and will keep trying: {error}", self.name);
            }
            tokio::time::sleep(COPY_PAUSE).await;
            Err(Unreachable::new(&error).into())
        };
        tokio::select! {
            copied = copy => copied,
            closed = cancel => Err(closed.into()),
        }
    }
}
