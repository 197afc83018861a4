//! Connections from commands, on this host's socket or through an agent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};

use super::dispatch::dispatch;
use super::exchange::Exchange;
use super::queries;
use super::reply::{Duplex, send};
use super::shared::Shared;
use super::users::CONNECTIONS_PER_USER;
use crate::model::{Failure, FailureKind};
use crate::protocol::agent::Relayed;
use crate::protocol::requests::{Answer, Request};
use crate::protocol::{frame, guard, tunnel};

pub async fn accept(shared: Arc<Shared>, listener: UnixListener) {
    loop {
        let (stream, _) = guard::accept(|| listener.accept()).await;
        let shared = shared.clone();
        tokio::spawn(async move {
            shared.connections.fetch_add(1, Ordering::Relaxed);
            // A command that has gone, or that sent nonsense, is its own user's affair.
            serve_local(&shared, stream).await.ok();
            shared.connections.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

async fn serve_local(shared: &Arc<Shared>, stream: UnixStream) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let mut stream = BufReader::new(stream);
    let allowance = shared.users.allowance(peer.uid());
    let Ok(_connection) = allowance.connections.try_acquire() else { return refuse(&mut stream, too_many()).await };
    loop {
        let (request, _upload) = match guard::receive_request(&mut stream, &allowance.uploads).await {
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
        serve(Exchange { shared, caller, allowance: &allowance, stream: &mut stream, is_relayed: false }, request)
            .await?;
    }
}

async fn serve(exchange: Exchange<'_>, request: Request) -> io::Result<()> {
    use Request::{ListBriefly, ListHistory, ListJobs, ListPriorities, ReadScript};
    let is_listing =
        matches!(request, ListJobs(_) | ListBriefly(_) | ListHistory(_) | ListPriorities(_) | ReadScript(_));
    let allowance = exchange.allowance;
    allowance.take_turn().await;
    let _turn = if is_listing { allowance.listings.acquire().await.ok() } else { None };
    dispatch(exchange, request).await
}

/// The agent holds the cluster's key, and so is believed about who calls.
pub async fn serve_relay(shared: &Arc<Shared>, mut stream: impl Duplex) -> io::Result<()> {
    while let Relayed::Request { uid, gid, request } = frame::receive(&mut stream).await? {
        let allowance = shared.users.allowance(uid);
        let Ok(_connection) = allowance.connections.try_acquire() else { return refuse(&mut stream, too_many()).await };
        let caller = shared.users.caller(uid, gid).await;
        serve(Exchange { shared, caller, allowance: &allowance, stream: &mut stream, is_relayed: true }, request)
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
