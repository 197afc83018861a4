//! Connections from agents: a node's own link, and relays for the commands of its host.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;
use tracing::{info, warn};

use super::commands;
use super::engine::{AgentLink, Engine};
use super::shared::{Shared, lock, now};
use crate::model::codec::Version;
use crate::model::link::Order;
use crate::model::{Attempt, Bytes, Context, Failure, FailureKind, Name, Seconds};
use crate::protocol::agent::{FromAgent, Hello, ToAgent, Welcome};
use crate::protocol::tls::{MOST_HANDSHAKES, TlsStream};
use crate::protocol::versions::{self, Mismatch};
use crate::protocol::views::Load;
use crate::protocol::{frame, guard};
use crate::scheduler::State;

/// For the key and the greeting together.
const HANDSHAKE: Duration = Duration::from_secs(10);

pub enum Outgoing {
    Welcome(Box<Welcome>),
    /// Shared, so that a thousand tasks of one array queue one script.
    Payload(Attempt, Arc<(Bytes, Context)>),
    Order(Order),
    Alive,
}

pub fn welcome(state: &State, node: &str) -> Option<Welcome> {
    let config = &state.config;
    Some(Welcome {
        cluster: config.cluster_name.clone(),
        node: config.nodes[state.topology.find(node)?].clone(),
        settings: config.agent.clone(),
        heartbeat: heartbeat(state),
    })
}

fn heartbeat(state: &State) -> Seconds {
    match state.config.controller.agent_timeout {
        0 => 30,
        timeout => (timeout / 10).clamp(1, 30),
    }
}

pub async fn accept(shared: Arc<Shared>, listener: TcpListener) {
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    loop {
        let (stream, peer) = guard::accept(|| listener.accept()).await;
        let Ok(permit) = handshakes.clone().try_acquire_owned() else { continue };
        let shared = shared.clone();
        tokio::spawn(async move {
            let greeted = timeout(HANDSHAKE, greet(&shared, stream)).await.unwrap_or_else(|late| Err(late.into()));
            drop(permit);
            match greeted {
                Ok((stream, Ok(_), Hello::Relay)) => drop(commands::serve_relay(&shared, stream).await),
                // Its agent tells the command.
                Ok((_, Err(_), Hello::Relay)) => {}
                Ok((stream, Ok(version), Hello::Node { name, hostname })) => {
                    serve_node(&shared, stream, version, name, &hostname).await;
                }
                Ok((stream, Err(mismatch), Hello::Node { name, hostname })) => {
                    hold_node(&shared, stream, &mismatch, name, &hostname).await;
                }
                Err(error) => complain(peer.ip().to_canonical(), &error),
            }
        });
    }
}

/// An agent with the wrong key dials again and again, and must not fill the log.
fn complain(peer: IpAddr, error: &io::Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = lock(&LAST);
    if last.is_none_or(|last| last.elapsed() > Duration::from_secs(30)) {
        *last = Some(Instant::now());
        warn!("refused a connection from {peer}: {error}");
    }
}

async fn greet(
    shared: &Shared,
    stream: TcpStream,
) -> io::Result<(BufReader<TlsStream>, Result<Version, Mismatch>, Hello)> {
    let mut stream = shared.trust.accept(stream).await?;
    let version = versions::agree(&mut stream).await?;
    let hello = frame::receive(&mut stream).await?;
    Ok((BufReader::new(stream), version, hello))
}

/// An agent with no version in common can be given no orders. It keeps its connection open to show that it is alive.
async fn hold_node(
    shared: &Shared,
    mut stream: impl AsyncRead + Unpin,
    mismatch: &Mismatch,
    name: Option<Name>,
    hostname: &str,
) {
    let reason = mismatch.explain("the agent", "the controller");
    let name = identify(&shared.snapshot().state, name, hostname).map_or(hostname.into(), |welcome| welcome.node.name);
    warn!("node {}: {reason}", name.escape_debug());
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
}

async fn serve_node(
    shared: &Shared,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    version: Version,
    name: Option<Name>,
    hostname: &str,
) {
    static LINKS: AtomicU64 = AtomicU64::new(0);
    let welcomed = identify(&shared.snapshot().state, name, hostname);
    let (Ok(()), Ok(welcome)) = (frame::send(&mut stream, version, &welcomed).await, welcomed) else { return };
    let (name, id) = (welcome.node.name.clone(), LINKS.fetch_add(1, Ordering::Relaxed));
    let (outgoing, queued) = mpsc::unbounded_channel();
    let (reader, writer) = tokio::io::split(stream);
    let ended = tokio::select! {
        ended = listen(shared, reader, welcome, AgentLink { id, outgoing }) => ended,
        ended = speak(writer, version, queued) => ended,
    };
    info!(
        "node {name} has disconnected: {}",
        ended.map_or_else(|error| error.to_string(), |()| "its link was let go".into())
    );
    shared.post(move |engine| {
        if is_current(engine, &name, id) {
            engine.links.remove(&name);
            engine.scheduler.disconnected(&name);
        }
    });
}

fn identify(state: &State, name: Option<Name>, hostname: &str) -> Result<Welcome, Failure> {
    let short = hostname.split('.').next().unwrap_or(hostname);
    let by_hostname = || {
        let nodes = || state.config.nodes.iter();
        let named = nodes().find(|node| node.name == hostname || node.name == short);
        Some(named.or_else(|| nodes().find(|node| node.hostname == hostname || node.hostname == short))?.name.clone())
    };
    let asked = name.clone().unwrap_or_else(|| hostname.into());
    let unknown = || FailureKind::NoSuchNode.because(format!("the controller's slurm.conf has no NodeName={asked}"));
    name.or_else(by_hostname).and_then(|name| welcome(state, &name)).ok_or_else(unknown)
}

fn is_current(engine: &Engine, name: &Name, id: u64) -> bool {
    engine.links.get(name).is_some_and(|link| link.id == id)
}

async fn listen(
    shared: &Shared,
    mut reader: impl AsyncRead + Unpin,
    welcomed: Welcome,
    link: AgentLink,
) -> io::Result<()> {
    let (id, node) = (link.id, welcomed.node.name.clone());
    // The loop holds the only strong end, so that dropping it there closes the connection.
    let outgoing = link.outgoing.downgrade();
    let mut unclaimed = Some((link, Box::new(welcomed)));
    loop {
        let silence = Duration::from_secs(3 * heartbeat(&shared.snapshot.load().state) as u64);
        let name = node.clone();
        match timeout(silence, frame::receive_known(&mut reader)).await?? {
            FromAgent::Register { registration, port } => {
                lock(&shared.agents).entry(name.clone()).or_default().port = port;
                let claim = unclaimed.take();
                shared.post(move |engine| {
                    if let Some((link, welcomed)) = claim {
                        claim_node(engine, link, &welcomed);
                    }
                    if is_current(engine, &name, id) {
                        engine.scheduler.register(&name, registration);
                    }
                });
            }
            FromAgent::Report(report) => shared.post(move |engine| {
                if is_current(engine, &name, id) {
                    engine.scheduler.report(&name, report);
                }
            }),
            FromAgent::Alive { now: theirs, load } => {
                lock(&shared.agents).entry(name).or_default().load = Some(Load { clock_skew: theirs - now(), ..load });
                outgoing.upgrade().and_then(|outgoing| outgoing.send(Outgoing::Alive).ok());
            }
        }
    }
}

fn claim_node(engine: &mut Engine, link: AgentLink, welcomed: &Welcome) {
    let name = &welcomed.node.name;
    // The configuration may have changed since the agent was welcomed.
    let Some(current) = welcome(engine.scheduler.state(), name) else { return };
    if current != *welcomed {
        link.outgoing.send(Outgoing::Welcome(Box::new(current))).ok();
    }
    info!("node {name} has connected");
    engine.links.insert(name.clone(), link);
}

/// Writes whatever is queued in as few records as it takes.
async fn speak(
    mut writer: impl AsyncWrite + Unpin,
    version: Version,
    mut queued: UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    while let Some(first) = queued.recv().await {
        let (mut next, mut frames) = (Some(first), Vec::with_capacity(4096));
        while let Some(outgoing) = next {
            let message = match outgoing {
                Outgoing::Welcome(welcome) => ToAgent::Welcome(welcome),
                Outgoing::Payload(attempt, payload) => {
                    let (script, context) = Arc::unwrap_or_clone(payload);
                    ToAgent::Payload { attempt, script, context }
                }
                Outgoing::Order(order) => ToAgent::Order(order),
                Outgoing::Alive => ToAgent::Alive,
            };
            frame::pack_known(version, &message, &mut frames);
            next = (frames.len() < 64 << 10).then(|| queued.try_recv().ok()).flatten();
        }
        writer.write_all(&frames).await?;
        writer.flush().await?;
    }
    Ok(())
}
