//! Connections from commands, on this host's socket or through an agent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use super::dispatch::dispatch;
use super::exchange::Exchange;
use super::queries;
use super::reply::{Duplex, send};
use super::shared::Shared;
use super::users::{Allowance, CONNECTIONS_PER_USER};
use crate::model::edits::JobFilter;
use crate::model::{Failure, FailureKind};
use crate::protocol::agent::Relayed;
use crate::protocol::requests::{Answer, Request};
use crate::protocol::{frame, tunnel};

/// A request longer than this waits its turn to be read, so that one user's cannot fill the memory.
const SMALL_REQUEST: u32 = 16 << 10;
/// For the rest of a request, once it has begun.
const UPLOAD: Duration = Duration::from_secs(30);
const MOST_JOBS_NAMED: usize = 250_000;
const MOST_NAMES: usize = 10_000;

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
        let (request, _upload) = match read_request(&mut stream, &allowance).await {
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

async fn read_request<'a>(
    stream: &mut BufReader<UnixStream>,
    allowance: &'a Allowance,
) -> io::Result<(Request, Option<SemaphorePermit<'a>>)> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).await?;
    let upload = match u32::from_le_bytes(header) {
        length if length > SMALL_REQUEST && length as usize <= frame::MAX_FRAME => {
            allowance.uploads.acquire_many(length).await.ok()
        }
        _ => None,
    };
    Ok((timeout(UPLOAD, frame::receive(&mut header.chain(stream))).await??, upload))
}

async fn serve(exchange: Exchange<'_>, request: Request) -> io::Result<()> {
    let (filter, is_listing) = match &request {
        Request::ActOnJobs(asked) => (Some(&asked.filter), false),
        Request::ListJobs(asked) => (Some(&asked.filter), true),
        Request::ListHistory(asked) => (Some(&asked.filter), true),
        other => (None, matches!(other, Request::ListPriorities(_) | Request::ReadScript(_))),
    };
    if let Err(failure) = filter.map_or(Ok(()), check_filter) {
        return refuse(exchange.stream, failure).await;
    }
    let allowance = exchange.allowance;
    let _turn = if is_listing { allowance.listings.acquire().await.ok() } else { None };
    dispatch(exchange, request).await
}

/// Every job in the queue may be compared with every name.
fn check_filter(filter: &JobFilter) -> Result<(), Failure> {
    let JobFilter {
        jobs,
        users,
        groups,
        names,
        partitions,
        accounts,
        qos,
        reservations,
        wckeys,
        licenses,
        nodes,
        states,
    } = filter;
    let named = [users, groups, names, partitions, accounts, qos, reservations, wckeys, licenses, nodes];
    if jobs.len() > MOST_JOBS_NAMED || named.map(Vec::len).iter().sum::<usize>() + states.len() > MOST_NAMES {
        let limits = format!("a command may name {MOST_JOBS_NAMED} jobs, and {MOST_NAMES} users, nodes and the like");
        return Err(Failure::other(limits));
    }
    Ok(())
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
