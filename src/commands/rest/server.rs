//! Connections, and the limits on them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::exchange;
use super::listeners::{Listener, Peer, Stream};
use super::routes::Offer;
use crate::protocol::guard;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// For the head of a request, and so also for silence between two requests.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// After this a connection takes no new request, and has as long again to finish its last.
const CONNECTION_TIME: Duration = Duration::from_secs(120);
/// For the rest of a request that was refused unread.
const LINGER_TIME: Duration = Duration::from_secs(10);
/// A user's further requests wait, and nobody else's do.
const REQUESTS_PER_USER: usize = 4;
/// More are refused, or one user could take every connection.
pub const WAITING_PER_USER: usize = 256;

pub struct Settings {
    pub offer: Offer,
    /// `rest_auth/jwt`.
    pub takes_tokens: bool,
    /// `rest_auth/local`.
    pub takes_own_user: bool,
    pub max_connections: usize,
    pub is_pretty: bool,
    pub is_verbose: bool,
}

pub struct Server {
    pub settings: Settings,
    pub openapi: OnceLock<Bytes>,
    turns: Mutex<HashMap<u32, Turns>>,
}

#[derive(Clone)]
struct Turns {
    at_work: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
}

impl Server {
    fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, openapi: OnceLock::new(), turns: Mutex::default() })
    }

    /// `None` if too many of the user's requests wait already.
    pub async fn turn_of(&self, uid: u32) -> Option<OwnedSemaphorePermit> {
        let places = |count| Arc::new(Semaphore::new(count));
        let fresh = || Turns { at_work: places(REQUESTS_PER_USER), waiting: places(WAITING_PER_USER) };
        let turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_insert_with(fresh).clone();
        let _place = turns.waiting.try_acquire().ok()?;
        turns.at_work.clone().acquire_owned().await.ok()
    }
}

/// Until SIGTERM or SIGINT.
pub async fn serve(settings: Settings, listeners: Vec<Listener>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Slurm's unit sends it to reload, and there is nothing to read again.
    let _hangup = signal(SignalKind::hangup())?;
    let seats = Arc::new(Semaphore::new(settings.max_connections));
    let server = Server::new(settings);
    for listener in listeners {
        tokio::spawn(accept(server.clone(), listener, seats.clone()));
    }
    sd_notify::notify(&[NotifyState::Ready]).ok();
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

pub async fn serve_standard_streams(settings: Settings, peer: Peer) -> anyhow::Result<()> {
    let streams = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
    converse(Server::new(settings), streams, peer).await
}

async fn accept(server: Arc<Server>, listener: Listener, seats: Arc<Semaphore>) {
    loop {
        let (mut stream, peer) = guard::accept(|| listener.accept()).await;
        let (seat, server) = (seats.clone().acquire_owned().await, server.clone());
        tokio::spawn(async move {
            // A client that is slow, rude or gone is its own problem.
            if converse(server, &mut stream, peer).await.is_ok() {
                linger(stream).await;
            }
            drop(seat);
        });
    }
}

/// Discards what the client still sends. Most clients write a whole body before they read, and closing the socket
/// under them would give them a broken pipe in place of the answer.
async fn linger(mut stream: impl Stream) {
    let mut sink = tokio::io::sink();
    timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut sink)).await.ok();
}

async fn converse(server: Arc<Server>, stream: impl Stream, peer: Peer) -> anyhow::Result<()> {
    let service = hyper::service::service_fn(move |request| {
        let answer = exchange::answer(server.clone(), peer.clone(), request);
        async { Ok::<_, Infallible>(answer.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if let Ok(ended) = timeout(CONNECTION_TIME, connection.as_mut()).await {
        return Ok(ended?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(timeout(CONNECTION_TIME, connection).await??)
}
