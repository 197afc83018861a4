//! The agent's connection to the controller: registration, orders, reports and heartbeats.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::host::duration;
use super::node::Node;
use super::{Agent, hardware};
use crate::model::link::Order;
use crate::model::{Failure, FailureKind, Name};
use crate::protocol::agent::{FromAgent, Hello, ToAgent, Welcome};
use crate::protocol::frame;
use crate::protocol::tls::{TlsStream, Trust};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After a refusal, which only an administrator can mend.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);
const WELCOME_PATIENCE: Duration = Duration::from_secs(30);

/// The way to the controller.
pub struct Dialer {
    pub trust: Trust,
    addresses: Vec<Name>,
    /// Zero where the controller is on this host and picks its own, which it writes to `port_file`.
    port: u16,
    port_file: PathBuf,
    /// Where it last answered.
    preferred: Cell<usize>,
    /// This host's, as the controller sees it.
    pub own_address: Cell<IpAddr>,
}

enum Setback {
    /// The agent cannot work until an administrator has acted.
    Fatal(anyhow::Error),
    Refused(String),
    Lost(io::Error),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::PermissionDenied {
            Self::Refused(error.to_string())
        } else {
            Self::Lost(error)
        }
    }
}

impl Dialer {
    pub fn new(trust: Trust, addresses: Vec<Name>, port: u16, run_dir: &Path) -> Self {
        Self {
            trust,
            addresses,
            port,
            port_file: run_dir.join("controller.port"),
            preferred: Cell::new(0),
            own_address: Cell::new(Ipv4Addr::LOCALHOST.into()),
        }
    }

    fn picked_port(&self) -> io::Result<u16> {
        let port = std::fs::read_to_string(&self.port_file).ok().and_then(|text| text.trim().parse().ok());
        port.ok_or_else(|| io::Error::other(format!("it has not written its port to {}", self.port_file.display())))
    }

    /// Tries each `SlurmctldHost` in turn.
    pub async fn dial(&self, hello: &Hello) -> io::Result<TlsStream> {
        let port = if self.port == 0 { self.picked_port()? } else { self.port };
        let mut failure = io::Error::other("the configuration has no SlurmctldHost");
        for (index, address) in
            self.addresses.iter().enumerate().cycle().skip(self.preferred.get()).take(self.addresses.len())
        {
            match self.trust.dial(address, port).await {
                Ok(mut stream) => {
                    self.preferred.set(index);
                    self.own_address.set(stream.get_ref().0.local_addr()?.ip());
                    return frame::send(&mut stream, hello).await.map(|()| stream);
                }
                Err(error) => failure = io::Error::new(error.kind(), format!("{address}:{port}: {error}")),
            }
        }
        Err(failure)
    }
}

/// Keeps a link for as long as the agent runs.
pub async fn maintain(agent: &Rc<Agent>) -> anyhow::Error {
    let (mut pause, mut last_complaint) = (SHORTEST_PAUSE, String::new());
    loop {
        let setback = match greet(agent).await {
            Ok((stream, welcome)) => {
                tracing::info!("connected to the controller of {} as node {}", welcome.cluster, welcome.node.name);
                (pause, last_complaint) = (SHORTEST_PAUSE, String::new());
                let Err(setback) = serve(agent, stream, welcome).await;
                setback
            }
            Err(setback) => setback,
        };
        let complaint;
        (complaint, pause) = match setback {
            Setback::Fatal(error) => return error,
            Setback::Refused(reason) => (reason, REFUSED_PAUSE),
            Setback::Lost(error) => (format!("no link to the controller: {error}"), (pause * 2).min(LONGEST_PAUSE)),
        };
        if complaint != last_complaint {
            tracing::warn!("{complaint}");
            last_complaint = complaint;
        }
        sleep(pause).await;
    }
}

async fn greet(agent: &Agent) -> Result<(BufReader<TlsStream>, Welcome), Setback> {
    let hello = Hello::Node { name: agent.name.clone(), hostname: hardware::hostname() };
    let mut stream = BufReader::new(agent.dialer.dial(&hello).await?);
    let answer = timeout(WELCOME_PATIENCE, frame::receive::<Result<Welcome, Failure>>(&mut stream)).await;
    match answer.map_err(io::Error::from)?? {
        Ok(welcome) => Ok((stream, welcome)),
        Err(failure) if failure.kind == FailureKind::NoSuchNode => Err(Setback::Refused(format!(
            "this host is no node, so the agent only relays commands: {}",
            failure.detail
        ))),
        Err(failure) => {
            Err(Setback::Refused(format!("the controller refuses this node: {failure}: {}", failure.detail)))
        }
    }
}

async fn serve(
    agent: &Rc<Agent>,
    stream: BufReader<TlsStream>,
    welcome: Welcome,
) -> Result<std::convert::Infallible, Setback> {
    let heartbeat = Cell::new(duration(welcome.heartbeat.max(1)));
    let node = agent.settle(welcome).await.map_err(Setback::Fatal)?;
    let (outbox, messages) = mpsc::unbounded_channel();
    let (reader, writer) = tokio::io::split(stream);
    agent.register(&node, &outbox);
    let beat = async {
        loop {
            let _ = outbox.send(FromAgent::Alive { now: hardware::now(), load: hardware::load() });
            sleep(heartbeat.get()).await;
        }
    };
    let inspect = async {
        loop {
            agent.await_other_hardware(&node, heartbeat.get()).await;
            agent.register(&node, &outbox);
        }
    };
    tokio::select! {
        setback = hear(agent, &node, reader, &outbox, &heartbeat) => setback,
        error = speak(writer, messages) => Err(error.into()),
        never = beat => never,
        never = inspect => never,
    }
}

async fn hear(
    agent: &Rc<Agent>,
    node: &Rc<Node>,
    mut reader: impl AsyncRead + Unpin,
    outbox: &mpsc::UnboundedSender<FromAgent>,
    heartbeat: &Cell<Duration>,
) -> Result<std::convert::Infallible, Setback> {
    let mut payload = None;
    loop {
        match timeout(heartbeat.get() * 3, frame::receive(&mut reader)).await.map_err(io::Error::from)?? {
            ToAgent::Welcome(welcome) => {
                heartbeat.set(duration(welcome.heartbeat.max(1)));
                agent.settle(*welcome).await.map_err(Setback::Fatal)?;
                agent.register(node, outbox);
            }
            ToAgent::Payload { attempt, script, context } => payload = Some((attempt, (script, context))),
            ToAgent::Order(order) => {
                let own = payload
                    .take_if(|(attempt, _)| matches!(&order, Order::Launch(job, _) if job.attempt() == *attempt));
                node.obey(order, own.map(|(_, payload)| payload));
            }
            ToAgent::Alive => {}
        }
    }
}

/// Whatever has gathered goes out in one write.
async fn speak(mut writer: impl AsyncWrite + Unpin, mut messages: mpsc::UnboundedReceiver<FromAgent>) -> io::Error {
    let (mut batch, mut frames) = (Vec::new(), Vec::new());
    while messages.recv_many(&mut batch, 1024).await > 0 {
        batch.drain(..).for_each(|message| frame::pack_onto(&message, &mut frames));
        if let Err(error) = writer.write_all(&frames).await.and(writer.flush().await) {
            return error;
        }
        frames.clear();
    }
    io::ErrorKind::ConnectionAborted.into()
}
