//! Connections from agents: a node's own link, and relays for the commands of its host.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;
use tracing::{info, warn};

use super::holders::{AgentHost, Claim};
use super::shared::{Outgoing, Shared, lock, now};
use super::site::complain;
use super::{commands, health, membership};
use crate::engine::{Event, LinkId, heartbeat, welcome};
use crate::model::codec::{Version, format1};
use crate::model::link::Order;
use crate::model::{Failure, FailureKind, Name};
use crate::protocol::agent::{FromAgent, Hello, ToAgent, Welcome};
use crate::protocol::tls::{MOST_HANDSHAKES, TlsStream};
use crate::protocol::versions::{self, Agreed, Mismatch};
use crate::protocol::views::Load;
use crate::protocol::{frame, guard};
use crate::scheduler::State;

/// For the key and the greeting together.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// An incompatible agent cannot be told of a refusal, and dials again soon after its connection ends.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);

pub async fn accept(shared: Arc<Shared>, listener: TcpListener) {
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    loop {
        let (stream, peer) = guard::accept(|| listener.accept()).await;
        let Ok(permit) = handshakes.clone().try_acquire_owned() else { continue };
        let shared = shared.clone();
        tokio::spawn(async move {
            let greeted = timeout(HANDSHAKE, greet(&shared, stream)).await.unwrap_or_else(|late| Err(late.into()));
            drop(permit);
            let address = peer.ip().to_canonical();
            match greeted {
                Ok((stream, version, hello)) => serve(&shared, stream, version, hello, address).await,
                Err(error) => complain(address, &error),
            }
        });
    }
}

/// For a connection that a replicated controller has accepted, and has named its term on.
pub async fn serve_dialled(shared: &Arc<Shared>, mut stream: TlsStream, version: Agreed) {
    let Ok(peer) = stream.get_ref().0.peer_addr() else { return };
    if let Ok(Ok(hello)) = timeout(HANDSHAKE, frame::receive(&mut stream)).await {
        serve(shared, BufReader::new(stream), version, hello, peer.ip().to_canonical()).await;
    }
}

async fn serve(shared: &Arc<Shared>, stream: BufReader<TlsStream>, version: Agreed, hello: Hello, address: IpAddr) {
    match (version, hello) {
        (Ok(_), Hello::Relay) => drop(commands::serve_relay(shared, stream, address).await),
        // Its agent tells the command.
        (Err(_), Hello::Relay) => {}
        (Ok(version), Hello::Node { name, hostname, line }) => {
            let mut welcomed = identify(&shared.snapshot().state, name.clone(), &hostname);
            if let Some(line) = line.filter(|_| welcomed.is_err()) {
                let created = membership::enrol(shared, line, address).await;
                welcomed = created.and_then(|()| identify(&shared.snapshot().state, name, &hostname));
            }
            serve_node(shared, stream, version, welcomed, AgentHost { name: hostname, address }).await;
        }
        (Err(mismatch), Hello::Node { name, hostname, .. }) => {
            hold_node(shared, stream, &mismatch, name, AgentHost { name: hostname, address }).await
        }
    }
}

async fn greet(shared: &Shared, stream: TcpStream) -> io::Result<(BufReader<TlsStream>, Agreed, Hello)> {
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
    host: AgentHost,
) {
    let reason = mismatch.explain("the agent", "the controller");
    let mut sink = tokio::io::sink();
    let Ok(welcome) = identify(&shared.snapshot().state, name, &host.name) else {
        warn!("host {}: {reason}", host.name.escape_debug());
        return drop(tokio::io::copy(&mut stream, &mut sink).await);
    };
    let (node, (link, mut queued)) = (welcome.node.name, open_link(shared));
    // The claim is not kept: this agent could answer no probe, so any that can be given orders replaces it.
    if claim_node(shared, &node, link, &host).await.is_err() {
        lock(&shared.links).remove(&link);
        return tokio::time::sleep(REFUSED_PAUSE).await;
    }
    warn!("node {node}: {reason}");
    shared.post(Event::Incompatible { node: node.clone(), link, reason });
    let ended = tokio::select! {
        ended = tokio::io::copy(&mut stream, &mut sink) => ended.and(Err(io::ErrorKind::UnexpectedEof.into())),
        None = queued.recv() => Ok(()),
    };
    close_link(shared, node, link, ended);
}

async fn serve_node(
    shared: &Shared,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    version: Version,
    welcomed: Result<Welcome, Failure>,
    host: AgentHost,
) {
    let (link, queued) = open_link(shared);
    let claimed = match &welcomed {
        Ok(welcome) => claim_node(shared, &welcome.node.name, link, &host).await,
        Err(failure) => Err(failure.clone()),
    };
    let answer = claimed.as_ref().map_err(Failure::clone).and(welcomed);
    let sent = frame::send(&mut stream, version, &answer).await;
    let (Ok(()), Ok(welcome), Ok(claim)) = (sent, answer, claimed) else {
        lock(&shared.links).remove(&link);
        return;
    };
    let node = welcome.node.name.clone();
    lock(&shared.agents).entry(node.clone()).or_default().address = Some(host.address);
    let (reader, writer) = tokio::io::split(stream);
    let ended = tokio::select! {
        ended = listen(shared, reader, welcome, link, claim) => ended,
        ended = speak(shared, writer, version, queued) => ended,
        never = health::ask_for_checks(shared, &node, link) => never,
    };
    close_link(shared, node, link, ended);
}

async fn claim_node(shared: &Shared, node: &Name, link: LinkId, host: &AgentHost) -> Result<Claim, Failure> {
    let probe = |holder| shared.send(holder, Outgoing::Probe(node.clone()));
    let claim = shared.holders.claim(node, link, host, probe).await?;
    // The engine would not close one that has yet to register, and it would take the node back by doing so.
    if let Some(replaced) = claim.replaces {
        lock(&shared.links).remove(&replaced);
    }
    Ok(claim)
}

fn open_link(shared: &Shared) -> (LinkId, UnboundedReceiver<Outgoing>) {
    static LINKS: AtomicU64 = AtomicU64::new(0);
    let (link, (outgoing, queued)) = (LinkId(LINKS.fetch_add(1, Ordering::Relaxed)), mpsc::unbounded_channel());
    lock(&shared.links).insert(link, outgoing);
    (link, queued)
}

fn close_link(shared: &Shared, node: Name, link: LinkId, ended: io::Result<()>) {
    let cause = ended.map_or_else(|error| frame::in_plain_words(error).to_string(), |()| "its link was let go".into());
    info!("node {node} has disconnected: {cause}");
    lock(&shared.links).remove(&link);
    shared.post(Event::Disconnected { node, link });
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

async fn listen(
    shared: &Shared,
    mut reader: impl AsyncRead + Unpin,
    welcome: Welcome,
    link: LinkId,
    claim: Claim,
) -> io::Result<()> {
    let name = welcome.node.name.clone();
    let mut unannounced = Some(Box::new(welcome));
    loop {
        let silence = Duration::from_secs(3 * heartbeat(&shared.snapshot.load().state) as u64);
        let node = name.clone();
        let message: FromAgent = timeout(silence, frame::receive_known(&mut reader)).await??;
        claim.note_sign_of_life();
        match message {
            FromAgent::Register { registration, port } => {
                lock(&shared.agents).entry(node.clone()).or_default().port = port;
                let registration = Box::new(registration);
                shared.post(match unannounced.take() {
                    Some(welcome) => Event::Connected { link, welcome, registration },
                    None => Event::Registered { node, link, registration },
                });
            }
            FromAgent::Report(report) => {
                tracing::trace!("node {node} reports {report:?}");
                shared.post(Event::Reported { node, link, report });
            }
            FromAgent::Alive { now: theirs, load } => {
                lock(&shared.agents).entry(node).or_default().load = Some(Load { clock_skew: theirs - now(), ..load });
                shared.send(link, Outgoing::Alive);
            }
            FromAgent::GpuProgress(attempt, progress) => {
                let state = &shared.snapshot().state;
                let Some(job) = shared.gpus.note(state, node, attempt, progress) else { continue };
                let idle_for = shared.gpus.of(&job).map_or(0, |progress| progress.idle_for);
                if state.idle_verdict(&job, idle_for, now()).is_some() {
                    shared.post(Event::GpusIdle { attempt, idle_for });
                }
            }
        }
    }
}

/// Writes whatever is queued in as few records as it takes.
async fn speak(
    shared: &Shared,
    mut writer: impl AsyncWrite + Unpin,
    version: Version,
    mut queued: UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    while let Some(first) = queued.recv().await {
        let (mut next, mut frames) = (Some(first), Vec::with_capacity(4096));
        while let Some(outgoing) = next {
            if let Outgoing::Order(Order::Launch(job, _)) = &outgoing
                && version != format1::VERSION
                && let Some(login) = shared.callers.login(job.owner.uid)
            {
                frame::pack_known(version, &ToAgent::Owner { uid: job.owner.uid, login }, &mut frames);
            }
            let message = match outgoing {
                Outgoing::Welcome(welcome) => ToAgent::Welcome(welcome),
                Outgoing::Payload(attempt, payload) => {
                    let (script, context) = Arc::unwrap_or_clone(payload);
                    ToAgent::Payload { attempt, script, context }
                }
                Outgoing::Order(order) => ToAgent::Order(order),
                Outgoing::Alive => ToAgent::Alive,
                Outgoing::CheckHealth => ToAgent::CheckHealth,
                // Agents of every release answer a welcome. It is made only now, lest it undo a later one.
                Outgoing::Probe(node) => welcome(&shared.snapshot().state, &node)
                    .map_or(ToAgent::Alive, |current| ToAgent::Welcome(Box::new(current))),
            };
            frame::pack_known(version, &message, &mut frames);
            next = (frames.len() < 64 << 10).then(|| queued.try_recv().ok()).flatten();
        }
        writer.write_all(&frames).await?;
        writer.flush().await?;
    }
    Ok(())
}
