//! What controllers say to each other: one call and its reply at a time, on the port that agents dial.

use std::io;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::types::{Lineage, LogId, SnapshotMeta, Types, Vote, failed};
use crate::model::Name;
use crate::model::codec::{self, NewFields, Version};
use crate::protocol::tls::{TlsStream, Trust};
use crate::protocol::{frame, versions};

/// One commit may hold many of the largest requests, so `frame::MAX_FRAME` is not enough.
const LARGEST_MESSAGE: usize = 2 << 30;
/// For each batch of a store that is copied, and for the copy to be put in place.
pub const COPY_PATIENCE: Duration = Duration::from_secs(60);

pub const WORKS_ALONE: &str = "its controller works alone, without SlurmctldParameters=replicate";

#[derive(Serialize, Deserialize)]
pub enum Call {
    Inquire,
    /// Like `Inquire`, after it has read its files anew.
    Reread,
    /// `scontrol shutdown`.
    Stop,
    Raft(Addressee, Box<Rpc>),
}

/// Whom a message is for. Anyone else who has taken over the address refuses it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Addressee {
    pub id: u64,
    pub lineage: Lineage,
    /// That of the sender's store.
    pub format: u8,
}

#[derive(Serialize, Deserialize)]
pub enum Rpc {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Once it is answered with `Done`, batches of rows follow, and last an empty one. That gets `Installed`.
    Copy(Vote, SnapshotMeta),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Standing(Standing),
    Done,
    Refused(String),
    Appended(StreamAppendResult<Types>),
    Voted(VoteResponse<Types>),
    Transferred(TransferLeaderResponse<Types>),
    Installed(SnapshotResponse<Types>),
}

/// What a controller says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    pub name: Name,
    pub release: Name,
    /// `None` while it runs no Raft.
    pub id: Option<u64>,
    /// `None` until it has founded a group, or a leader has called it.
    pub lineage: Option<Lineage>,
    pub has_state: bool,
    pub leads: bool,
    pub last: Option<LogId>,
    pub files: Files,
    pub trouble: Option<String>,
    /// The programs and scripts that it would miss as the leader.
    pub lacks: Vec<String>,
}

/// A controller's own configuration files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    /// `None` if they have an error.
    pub digest: Option<u64>,
    pub replicates: bool,
    /// They are those that it was started with.
    pub is_as_started: bool,
    /// A hash of `job_submit.lua`, if it is used and there.
    pub script: Option<u64>,
}

pub struct Connection {
    pub stream: TlsStream,
    pub version: Version,
}

impl Connection {
    pub async fn send<T: Serialize>(&mut self, message: &T) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(1024);
        codec::encode_onto(self.version, NewFields::Skip, message, &mut bytes).map_err(failed)?;
        self.send_bytes(&bytes).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        frame::unpack(&self.receive_bytes().await?)
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (head, rest) = bytes.split_at(bytes.len().min(16 << 10));
        // A small message leaves in one packet.
        self.stream.write_all(&[&(bytes.len() as u64).to_le_bytes(), head].concat()).await?;
        self.stream.write_all(rest).await?;
        self.stream.flush().await
    }

    pub async fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        let length = self.stream.read_u64_le().await?;
        if length > LARGEST_MESSAGE as u64 {
            return Err(failed(format!("a message of {length} bytes is over the limit of 2 GiB")));
        }
        let mut bytes = Vec::with_capacity((length as usize).min(4 << 20));
        (&mut self.stream).take(length).read_to_end(&mut bytes).await?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    pub async fn reply(&mut self) -> io::Result<Reply> {
        match self.receive().await? {
            Reply::Refused(reason) => Err(failed(reason)),
            reply => Ok(reply),
        }
    }
}

/// Another controller, which is dialled when there is something to say.
pub struct Peer {
    trust: Trust,
    address: Name,
    port: u16,
    connection: Option<Connection>,
}

impl Peer {
    pub fn new(trust: Trust, address: Name, port: u16) -> Self {
        Self { trust, address, port, connection: None }
    }

    /// A call that fails or is dropped takes its connection with it.
    pub async fn call(&mut self, call: &Call, patience: Duration) -> io::Result<Reply> {
        let exchange = async {
            let mut connection = self.connection().await?;
            connection.send(call).await?;
            let reply = connection.reply().await?;
            self.connection = Some(connection);
            io::Result::Ok(reply)
        };
        match timeout(patience, exchange).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            // rustls says this with a link to its manual.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(failed("it has hung up")),
            result => result,
        }
    }

    pub async fn connection(&mut self) -> io::Result<Connection> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let mut stream = self.trust.dial(&self.address, self.port).await?;
        match versions::agree_with_controller(&mut stream, true).await? {
            (Ok(version), Some(_)) => Ok(Connection { stream, version }),
            (Ok(_), None) => Err(failed(WORKS_ALONE)),
            (Err(mismatch), _) => Err(failed(mismatch.explain("that controller", "this one"))),
        }
    }
}
