//! Connections from commands, on this host's socket or through an agent.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};

use super::dispatch::dispatch;
use super::exchange::Exchange;
use super::reply::Duplex;
use super::shared::Shared;
use super::users::{Allowance, too_many};
use super::{queries, tokens};
use crate::model::codec::{Version, format1};
use crate::model::{Failure, FailureKind};
use crate::protocol::agent::Relayed;
use crate::protocol::frame;
use crate::protocol::guard::{self, refuse};
use crate::protocol::requests::{Request, WithToken};
use crate::protocol::tunnel::{self, Visit};

/// Who has sent a request, by the word of the kernel or of an agent.
struct Sender<'a> {
    uid: u32,
    gid: u32,
    allowance: &'a Allowance,
    /// The address of the agent, for a command on another host.
    relay: Option<IpAddr>,
}

pub async fn accept(shared: Arc<Shared>, listener: UnixListener) {
    loop {
        let (stream, _) = guard::accept(|| listener.accept()).await;
        tokio::spawn(serve_connection(shared.clone(), stream));
    }
}

pub async fn serve_connection(shared: Arc<Shared>, stream: UnixStream) {
    shared.connections.fetch_add(1, Ordering::Relaxed);
    // A command that has gone, or that sent nonsense, is its own user's affair.
    serve_local(&shared, stream).await.ok();
    shared.connections.fetch_sub(1, Ordering::Relaxed);
}

async fn serve_local(shared: &Arc<Shared>, stream: UnixStream) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let mut stream = BufReader::new(stream);
    let allowance = shared.users.allowance(peer.uid());
    // Until a command has spoken, it is answered in the version that all of them read.
    let Ok(_connection) = allowance.connections.try_acquire() else {
        return refuse(&mut stream, Version::OLDEST, too_many()).await;
    };
    loop {
        let (body, _upload) = match guard::receive_body(&mut stream, &allowance.uploads).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return refuse(&mut stream, Version::OLDEST, Failure::other(error.to_string())).await;
            }
            received => received?,
        };
        let version = Version::of(&body);
        let (request, _memory) = match guard::decode_request(body, &allowance.decoded).await {
            Ok(decoded) => decoded,
            Err(failure) => return refuse(&mut stream, version, failure).await,
        };
        if let Request::Attach(attach) = request {
            match queries::locate(shared, &attach.node) {
                Ok(endpoint) => {
                    let visit = Visit { uid: peer.uid(), attach: *attach };
                    tunnel::attach(&shared.trust, &endpoint, visit, version, stream).await;
                }
                Err(failure) => refuse(&mut stream, version, failure).await?,
            }
            return Ok(());
        }
        let sender = Sender { uid: peer.uid(), gid: peer.gid(), allowance: &allowance, relay: None };
        serve(shared, sender, &mut stream, version, request).await?;
    }
}

/// The agent holds the cluster's key, and so is believed about who calls.
pub async fn serve_relay(shared: &Arc<Shared>, mut stream: impl Duplex, peer: IpAddr) -> io::Result<()> {
    loop {
        let (uid, gid, body) = match frame::receive(&mut stream).await? {
            Relayed::Frame { uid, gid, body } => (uid, gid, body.into_vec()),
            Relayed::Request { uid, gid, request } => (uid, gid, format1::encode(&request).map_err(io::Error::other)?),
            Relayed::ClientGone => return Ok(()),
        };
        let (allowance, version) = (shared.users.allowance(uid), Version::of(&body));
        let Ok(_connection) = allowance.connections.try_acquire() else {
            return refuse(&mut stream, version, too_many()).await;
        };
        match guard::decode_request(body, &allowance.decoded).await {
            Ok((request, _memory)) => {
                let sender = Sender { uid, gid, allowance: &allowance, relay: Some(peer) };
                serve(shared, sender, &mut stream, version, request).await?;
            }
            Err(failure) => refuse(&mut stream, version, failure).await?,
        }
    }
}

async fn serve(
    shared: &Arc<Shared>,
    sender: Sender<'_>,
    stream: &mut impl Duplex,
    version: Version,
    request: Request,
) -> io::Result<()> {
    let Sender { uid, gid, allowance, relay } = sender;
    let caller = match shared.callers.find(uid, gid).await {
        Ok(caller) => caller,
        Err(failure) => return refuse(stream, version, failure).await,
    };
    let host = relay.map_or_else(|| shared.host.clone(), |address| shared.host_at(address));
    let exchange = Exchange { shared, caller, allowance, stream, is_relayed: relay.is_some(), version, host };
    match request {
        Request::WithToken(outer) => serve_for_token(exchange, *outer).await,
        request => serve_in_turn(exchange, request).await,
    }
}

/// From here on the request is one of the token's user, with their rights and out of their share.
async fn serve_for_token(mut exchange: Exchange<'_>, outer: WithToken) -> io::Result<()> {
    let caller = match tokens::caller(&mut exchange, outer.credentials).await {
        Ok(caller) => caller,
        Err(failure) => return exchange.finish::<WithToken>(Err(failure)).await,
    };
    let allowance = exchange.shared.users.allowance(caller.user.uid);
    let Ok(_connection) = allowance.connections.try_acquire() else {
        return exchange.finish::<WithToken>(Err(too_many())).await;
    };
    match guard::decode_request(outer.request.into_vec(), &allowance.decoded).await {
        Ok((Request::CreateToken(_), _)) => {
            let failure = FailureKind::Denied.because("a token cannot renew itself; run `scontrol token`");
            exchange.finish::<WithToken>(Err(failure)).await
        }
        Ok((request, _memory)) => {
            let stream = &mut *exchange.stream;
            serve_in_turn(Exchange { caller, allowance: &allowance, stream, ..exchange }, request).await
        }
        Err(failure) => exchange.finish::<WithToken>(Err(failure)).await,
    }
}

async fn serve_in_turn(exchange: Exchange<'_>, request: Request) -> io::Result<()> {
    use Request::*;
    let is_listing = matches!(
        request,
        ListJobs(_)
            | ListBriefly(_)
            | ListQueue(_)
            | ListStarts(_)
            | ReadTrail(_)
            | ListHistory(_)
            | ListPriorities(_)
            | ReadScript(_)
            | ReadEnvironment(_)
    );
    let allowance = exchange.allowance;
    allowance.take_turn().await;
    let _turn = if is_listing { allowance.listings.acquire().await.ok() } else { None };
    dispatch(exchange, request).await
}
