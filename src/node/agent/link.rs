//! The agent's connection to the controller: registration, orders, reports and heartbeats.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::node::Node;
use super::orders;
use super::state::Agent;
use crate::model::codec::Version;
use crate::model::link::Order;
use crate::model::{Failure, FailureKind};
use crate::node::hardware;
use crate::node::host::duration;
use crate::protocol::agent::{FromAgent, Hello, NODE_IS_TAKEN, ToAgent, Welcome};
use crate::protocol::controllers::Term;
use crate::protocol::dialer::Dialled;
use crate::protocol::frame;
use crate::protocol::tls::TlsStream;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After a refusal, which only an administrator can mend.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);
/// After a controller with no version in common has hung up. Well below any `SlurmdTimeout`.
const MISMATCH_PAUSE: Duration = Duration::from_secs(1);
/// A registration lists every job, so the problems of many are told in one.
const REGISTRATION_PAUSE: Duration = Duration::from_millis(100);
const WELCOME_TIMEOUT: Duration = Duration::from_secs(30);

enum LinkError {
    /// The agent cannot work until an administrator has acted.
    Fatal(anyhow::Error),
    Refused(String),
    /// Another agent has this node.
    Taken(String),
    Lost(io::Error),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::PermissionDenied {
            Self::Refused(error.to_string())
        } else {
            Self::Lost(error)
        }
    }
}

/// Keeps a link for as long as the agent runs.
pub async fn maintain(agent: &Rc<Agent>) -> anyhow::Error {
    agent.resume().await;
    let (mut pause, mut last_complaint, mut is_taken) = (SHORTEST_PAUSE, String::new(), false);
    loop {
        let error = match greet(agent).await {
            Ok((stream, version, term, welcome)) => {
                tracing::info!("connected to the controller of {} as node {}", welcome.cluster, welcome.node.name);
                (pause, last_complaint, is_taken) = (SHORTEST_PAUSE, String::new(), false);
                agent.uplink.dialer.set_has_link(true);
                let Err(error) = serve(agent, stream, version, term, welcome).await;
                agent.uplink.dialer.set_has_link(false);
                error
            }
            Err(error) => error,
        };
        is_taken |= matches!(error, LinkError::Taken(_));
        let complaint;
        (complaint, pause) = match error {
            LinkError::Fatal(error) => return error,
            LinkError::Refused(reason) | LinkError::Taken(reason) => (reason, REFUSED_PAUSE),
            LinkError::Lost(error) => (format!("no link to the controller: {error}"), (pause * 2).min(LONGEST_PAUSE)),
        };
        if complaint != last_complaint {
            tracing::warn!("{complaint}");
            last_complaint = complaint;
        }
        // After a restart of the controller, the agent that has the node's jobs is to be back first.
        sleep(if is_taken { REFUSED_PAUSE } else { pause }).await;
    }
}

async fn greet(agent: &Agent) -> Result<(BufReader<TlsStream>, Version, Option<Term>, Welcome), LinkError> {
    let hello =
        Hello::Node { name: agent.name.clone(), hostname: hardware::hostname(), line: agent.own_line.borrow().clone() };
    let Dialled { stream, version, term } = agent.uplink.dialer.dial(&hello).await?;
    let mut stream = BufReader::new(stream);
    let version = match version {
        Ok(version) => version,
        Err(mismatch) => {
            tracing::warn!("{}; running jobs go on", mismatch.explain("the controller", "this agent"));
            // While this connection lasts, the controller knows that the node is alive, and leaves its jobs alone.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
            sleep(MISMATCH_PAUSE).await;
            return Err(io::Error::from(io::ErrorKind::ConnectionAborted).into());
        }
    };
    let answer = tokio::select! {
        answer = timeout(WELCOME_TIMEOUT, frame::receive::<Result<Welcome, Failure>>(&mut stream)) => answer,
        error = agent.uplink.dialer.deposed(term) => return Err(error.into()),
    };
    match answer.map_err(io::Error::from)?? {
        Ok(welcome) => {
            agent.own_line.take();
            Ok((stream, version, term, welcome))
        }
        Err(failure) if failure.kind == FailureKind::NoSuchNode => Err(LinkError::Refused(format!(
            "this host is no node, so the agent only relays commands: {}",
            failure.detail
        ))),
        Err(failure) if failure.to_string() == NODE_IS_TAKEN => Err(LinkError::Taken(failure.detail)),
        Err(failure) => {
            Err(LinkError::Refused(format!("the controller refuses this node: {failure}: {}", failure.detail)))
        }
    }
}

async fn serve(
    agent: &Rc<Agent>,
    stream: BufReader<TlsStream>,
    version: Version,
    term: Option<Term>,
    welcome: Welcome,
) -> Result<std::convert::Infallible, LinkError> {
    let heartbeat = Cell::new(duration(welcome.heartbeat.max(1)));
    let node = agent.configure(welcome).await.map_err(LinkError::Fatal)?;
    let (outbox, messages) = mpsc::unbounded_channel();
    let (reader, writer) = tokio::io::split(stream);
    agent.register(&node, &outbox);
    let beat = async {
        loop {
            let _ = outbox.send(FromAgent::Alive { now: hardware::now(), load: hardware::load() });
            sleep(heartbeat.get()).await;
        }
    };
    let repeat = async {
        loop {
            node.await_registration_due().await;
            agent.register(&node, &outbox);
            sleep(REGISTRATION_PAUSE).await;
        }
    };
    let work = async {
        tokio::select! {
            error = receive_orders(agent, &node, reader, &outbox, &heartbeat) => error,
            error = send_reports(writer, version, messages) => Err(error.into()),
            never = beat => never,
            never = repeat => never,
        }
    };
    tokio::select! {
        // In this order, so that no order is taken from a leader once a later one is known.
        biased;
        error = agent.uplink.dialer.deposed(term) => Err(error.into()),
        ended = work => ended,
    }
}

async fn receive_orders(
    agent: &Rc<Agent>,
    node: &Rc<Node>,
    mut reader: impl AsyncRead + Unpin,
    outbox: &mpsc::UnboundedSender<FromAgent>,
    heartbeat: &Cell<Duration>,
) -> Result<std::convert::Infallible, LinkError> {
    let mut payload = None;
    loop {
        match timeout(heartbeat.get() * 3, frame::receive_known(&mut reader)).await.map_err(io::Error::from)?? {
            ToAgent::Welcome(welcome) => {
                heartbeat.set(duration(welcome.heartbeat.max(1)));
                agent.configure(*welcome).await.map_err(LinkError::Fatal)?;
                agent.register(node, outbox);
            }
            ToAgent::Payload { attempt, script, context } => payload = Some((attempt, (script, context))),
            ToAgent::Order(order) => {
                let own = payload
                    .take_if(|(attempt, _)| matches!(&order, Order::Launch(job, _) if job.attempt() == *attempt));
                orders::obey(node, order, own.map(|(_, payload)| payload));
            }
            ToAgent::Owner { uid, login } => node.logins.note_sent(uid, login),
            ToAgent::CheckHealth => agent.check_due.notify_one(),
            ToAgent::Alive => {}
        }
    }
}

/// Whatever has gathered goes out in one write.
async fn send_reports(
    mut writer: impl AsyncWrite + Unpin,
    version: Version,
    mut messages: mpsc::UnboundedReceiver<FromAgent>,
) -> io::Error {
    let (mut batch, mut frames) = (Vec::new(), Vec::new());
    while messages.recv_many(&mut batch, 1024).await > 0 {
        for message in batch.drain(..) {
            frame::pack_known(version, &message, &mut frames);
        }
        if let Err(error) = writer.write_all(&frames).await.and(writer.flush().await) {
            return error;
        }
        frames.clear();
    }
    io::ErrorKind::ConnectionAborted.into()
}
