//! Connections from commands, on this host's socket or through an agent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::dispatch::{Exchange, dispatch};
use super::queries;
use super::reply::{Duplex, send};
use super::shared::Shared;
use super::users::{Allowance, CONNECTIONS_PER_USER};
use crate::model::{Failure, FailureKind};
use crate::protocol::agent::Relayed;
use crate::protocol::requests::{Answer, Request};
use crate::protocol::{frame, tunnel};

/// A request longer than this waits its turn to be read, so that one user's cannot fill the memory.
const SMALL_REQUEST: u32 = 32 << 10;
/// For the rest of a request, once it has begun.
const UPLOAD: Duration = Duration::from_secs(30);

pub async fn accept(shared: Arc<Shared>, listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let shared = shared.clone();
                tokio::spawn(async move {
                    shared.connections.fetch_add(1, Ordering::Relaxed);
                    // A command that has gone, or that sent nonsense, is its own user's affair.
                    serve_local(&shared, stream).await.ok();
                    shared.connections.fetch_sub(1, Ordering::Relaxed);
                });
            }
            // Out of files, most likely. Connections that end will free some.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn serve_local(shared: &Arc<Shared>, stream: UnixStream) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let mut stream = BufReader::new(stream);
    let allowance = shared.users.allowance(peer.uid());
    let Ok(_connection) = allowance.connections.try_acquire() else { return refuse(&mut stream, too_many()).await };
    loop {
        let request = match read_request(&mut stream, &allowance).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return refuse(&mut stream, Failure::other(error.to_string())).await;
            }
            request => request?,
        };
        if let Request::Attach(attach) = request {
            match queries::locate(shared, &attach.node) {
                Ok(endpoint) => tunnel::attach(&shared.trust, &endpoint, peer.uid(), *attach, stream).await,
                Err(failure) => refuse(&mut stream, failure).await?,
            }
            return Ok(());
        }
        let caller = shared.users.caller(peer.uid(), peer.gid()).await;
        dispatch(Exchange { shared, caller, allowance: &allowance, stream: &mut stream, is_relayed: false }, request)
            .await?;
    }
}

async fn read_request(stream: &mut BufReader<UnixStream>, allowance: &Allowance) -> io::Result<Request> {
    let begun = stream.fill_buf().await?;
    let is_small = begun.first_chunk().is_some_and(|&header| u32::from_le_bytes(header) <= SMALL_REQUEST);
    let _turn = if is_small || begun.is_empty() { None } else { allowance.uploads.acquire().await.ok() };
    timeout(UPLOAD, frame::receive(stream)).await?
}

/// The agent holds the cluster's key, and so is believed about who calls.
pub async fn serve_relay(shared: &Arc<Shared>, mut stream: impl Duplex) -> io::Result<()> {
    while let Relayed::Request { uid, gid, request } = frame::receive(&mut stream).await? {
        let allowance = shared.users.allowance(uid);
        let Ok(_connection) = allowance.connections.try_acquire() else { return refuse(&mut stream, too_many()).await };
        let caller = shared.users.caller(uid, gid).await;
        dispatch(Exchange { shared, caller, allowance: &allowance, stream: &mut stream, is_relayed: true }, request)
            .await?;
    }
    Ok(())
}

fn too_many() -> Failure {
    FailureKind::QueueFull.because(format!("one user may have {CONNECTIONS_PER_USER} commands connected at a time"))
}

async fn refuse(stream: &mut dyn Duplex, failure: Failure) -> io::Result<()> {
    send(stream, &frame::pack(&Answer::<()>::Failed(failure))).await
}
