//! Answers the calls of another controller.

use std::io;
use std::sync::Arc;

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::machine::{Snapshot, Tables};
use super::member::Member;
use super::messages::{Addressee, COPY_PATIENCE, Call, Connection, Reply, Rpc};
use super::replica::Replica;
use super::survey;
use super::types::failed;
use crate::controller::site::Next;
use crate::store::{FORMAT, Incoming};

pub async fn serve(replica: Arc<Replica>, mut connection: Connection) -> io::Result<()> {
    loop {
        let reply = match connection.receive().await? {
            Call::Inquire => Ok(Reply::Standing(replica.standing())),
            Call::Reread => {
                survey::read_files(&replica).await;
                Ok(Reply::Standing(replica.standing()))
            }
            Call::Stop => {
                replica.end(Next::Stop);
                Ok(Reply::Done)
            }
            Call::Raft(addressee, rpc) => answer(&replica, addressee, *rpc, &mut connection).await,
        };
        match reply {
            Ok(reply) => connection.send(&reply).await?,
            Err(error) => return connection.send(&Reply::Refused(error.to_string())).await,
        }
    }
}

async fn answer(replica: &Replica, to: Addressee, rpc: Rpc, connection: &mut Connection) -> io::Result<Reply> {
    let member = replica.member().filter(|member| member.id == to.id);
    let member = member.ok_or_else(|| failed("the member that is called does not run here"))?;
    if to.format != FORMAT {
        return Err(failed(format!("its store is in format {FORMAT}, and the caller's in {}", to.format)));
    }
    if !member.belongs_to(to.lineage).await? {
        return Err(failed("its store is not a copy of the caller's"));
    }
    let raft = &member.raft;
    Ok(match rpc {
        Rpc::Append(request) => {
            Reply::Appended(raft.append_entries(request).await.map_err(failed)?.map_err(Into::into))
        }
        Rpc::Vote(request) => Reply::Voted(raft.vote(request).await.map_err(failed)?),
        Rpc::PreVote(request) => Reply::Voted(raft.pre_vote(request).await.map_err(failed)?),
        Rpc::Transfer(request) => Reply::Transferred(raft.handle_transfer_leader(request).await.map_err(failed)?),
        Rpc::Copy(vote, meta) => {
            let snapshot = Snapshot { meta, snapshot: Tables::Received(receive(&member, connection).await?) };
            Reply::Installed(raft.install_full_snapshot(vote, snapshot).await.map_err(failed)?)
        }
    })
}

/// The copy goes to a file of its own, and the store stays whole until that is complete.
async fn receive(member: &Member, connection: &mut Connection) -> io::Result<Incoming> {
    let store = member.disk.store.clone();
    let mut incoming = spawn_blocking(move || store.incoming()).await?.map_err(failed)?;
    connection.send(&Reply::Done).await?;
    loop {
        let batch = timeout(COPY_PATIENCE, connection.receive_bytes()).await??;
        if batch.is_empty() {
            return Ok(incoming);
        }
        incoming = spawn_blocking(move || incoming.add(&batch).map(|()| incoming)).await?.map_err(failed)?;
    }
}
