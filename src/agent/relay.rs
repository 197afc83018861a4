//! Serves the commands of this host by passing their requests to the controller, and attaches them to steps.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::Agent;
use super::node::Node;
use super::shepherd::ToShepherd;
use super::step::Approach;
use crate::model::{Failure, FailureKind, StepId};
use crate::protocol::agent::{Hello, Relayed};
use crate::protocol::frame;
use crate::protocol::requests::{Answer, Attach, Endpoint, Locate, Request, more_follows};
use crate::protocol::step::Purpose;
use crate::protocol::tls::TlsStream;
use crate::protocol::tunnel::{self, Visit};

/// Far above what a workflow tool with its waiting `srun`s needs.
const CONNECTIONS_PER_USER: u32 = 2048;
const IDLE_LINKS: usize = 8;
/// A link that has been idle for longer may have been dropped on the way.
const IDLE_LINK_LIFE: Duration = Duration::from_secs(30);
/// For a step's admission to arrive, and for each of the first messages of a connection to a step.
const ATTACH_PATIENCE: Duration = Duration::from_secs(20);
/// After `accept` has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Relay {
    idle: RefCell<Vec<(Instant, TlsStream)>>,
    connections: RefCell<HashMap<u32, u32>>,
    /// The nodes of a wide step are located in turn, over one link.
    locating: tokio::sync::Mutex<()>,
}

pub async fn serve_commands(agent: &Rc<Agent>, listener: UnixListener) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(caller) = client.peer_cred() else { continue };
        let (agent, uid, mut client) = (agent.clone(), caller.uid(), BufReader::new(client));
        let count = *agent.relay.connections.borrow_mut().entry(uid).and_modify(|count| *count += 1).or_insert(1);
        spawn_local(async move {
            let _ = if count <= CONNECTIONS_PER_USER {
                serve_command(&agent, client, uid, caller.gid()).await
            } else {
                let detail = format!("a user may have {CONNECTIONS_PER_USER} commands under way on this host");
                refuse(&mut client, FailureKind::QueueFull.because(detail)).await
            };
            agent.relay.connections.borrow_mut().entry(uid).and_modify(|count| *count -= 1);
        });
    }
}

async fn serve_command(agent: &Agent, mut client: BufReader<UnixStream>, uid: u32, gid: u32) -> io::Result<()> {
    loop {
        let request = match frame::receive(&mut client).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return refuse(&mut client, Failure::other(error.to_string())).await;
            }
            request => request?,
        };
        let own = nix::unistd::geteuid();
        if !own.is_root() && own.as_raw() != uid {
            return refuse(
                &mut client,
                FailureKind::Denied.because("this agent is not root, and serves only its own user"),
            )
            .await;
        }
        match request {
            Request::Attach(attach) => return attach_command(agent, client, uid, gid, *attach).await,
            request => relay(agent, &mut client, &Relayed::Request { uid, gid, request }).await?,
        }
    }
}

async fn relay(agent: &Agent, client: &mut BufReader<UnixStream>, request: &Relayed) -> io::Result<()> {
    let mut link = match send(agent, request).await {
        Ok(link) => link,
        Err(error) => return refuse(client, unreachable(&error)).await,
    };
    loop {
        let body = tokio::select! {
            body = frame::receive_body(&mut link) => body,
            // A command says nothing while it waits, so anything here is its end.
            _ = client.fill_buf() => Ok(Vec::new()),
        };
        let body = match body {
            Ok(body) => body,
            Err(error) => return refuse(client, unreachable(&error)).await,
        };
        let frame = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
        if body.is_empty() || client.write_all(&frame).await.is_err() {
            frame::send(&mut link, &Relayed::ClientGone).await?;
            link.shutdown().await?;
            // Closing with an answer unread would reset the connection, and could lose those words.
            let _ = timeout(ATTACH_PATIENCE, tokio::io::copy(&mut link, &mut tokio::io::sink())).await;
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if !more_follows(&body) {
            agent.relay.put_back(link);
            return Ok(());
        }
    }
}

async fn send(agent: &Agent, request: &Relayed) -> io::Result<TlsStream> {
    let mut link = match agent.relay.take() {
        Some(link) => link,
        None => agent.dialer.dial(&Hello::Relay).await?,
    };
    frame::send(&mut link, request).await.map(|()| link)
}

impl Relay {
    /// An idle link has nothing to say, so one that can be read has been closed.
    fn take(&self) -> Option<TlsStream> {
        let is_silent = |link: &TlsStream| {
            link.get_ref().0.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(since, link)| since.elapsed() < IDLE_LINK_LIFE && is_silent(link));
        idle.pop().map(|(_, link)| link)
    }

    fn put_back(&self, link: TlsStream) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < IDLE_LINKS {
            idle.push((Instant::now(), link));
        }
    }
}

async fn attach_command(
    agent: &Agent,
    mut client: BufReader<UnixStream>,
    uid: u32,
    gid: u32,
    attach: Attach,
) -> io::Result<()> {
    if let Some(node) = agent.node().filter(|node| node.host().node.name == attach.node) {
        let mut client = client.into_inner();
        let approach = Approach { direct: true, from: agent.dialer.own_address.get() };
        let message = receive_visitor(&node, &mut client, uid, &attach, approach).await?;
        node.hand_over(attach.attempt, (message, Some(client.into_std()?.into())));
        return Ok(());
    }
    let locate = async {
        let _turn = agent.relay.locating.lock().await;
        let mut link = send(agent, &Relayed::Request { uid, gid, request: Locate(attach.node.clone()).into() }).await?;
        frame::receive::<Answer<Endpoint>>(&mut link).await.inspect(|_| agent.relay.put_back(link))
    };
    match locate.await {
        Ok(Answer::More(endpoint) | Answer::Last(endpoint)) => {
            tunnel::attach(&agent.dialer.trust, &endpoint, uid, attach, client).await
        }
        Ok(Answer::Failed(failure)) => refuse(&mut client, failure).await?,
        Err(error) => refuse(&mut client, unreachable(&error)).await?,
    }
    Ok(())
}

/// Serves the daemons of other hosts, which bring their commands to this node's steps.
pub async fn serve_visits(agent: Rc<Agent>, node: Rc<Node>, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(spawn_local(serve_visit(agent.clone(), node.clone(), stream))),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn serve_visit(agent: Rc<Agent>, node: Rc<Node>, stream: TcpStream) -> io::Result<()> {
    let approach = Approach { direct: false, from: stream.peer_addr()?.ip().to_canonical() };
    let mut visitor = agent.dialer.trust.accept(stream).await?;
    let Visit { uid, attach } = timeout(ATTACH_PATIENCE, frame::receive(&mut visitor)).await??;
    let message = receive_visitor(&node, &mut visitor, uid, &attach, approach).await?;
    let is_srun = matches!(message, ToShepherd::Attach(..));
    let (near, far) = UnixStream::pair()?;
    node.hand_over(attach.attempt, (message, Some(OwnedFd::from(far.into_std()?))));
    if let (true, true, StepId::Numbered(number)) = (tunnel::join(visitor, near).await?, is_srun, attach.step) {
        node.tell(attach.attempt, ToShepherd::Abandon(number));
    }
    Ok(())
}

/// Answers an `Attach`, and returns the message with which the shepherd is to get the connection. Root may measure
/// any step, but only the owner may run one.
async fn receive_visitor(
    node: &Node,
    visitor: &mut (impl AsyncRead + AsyncWrite + Unpin),
    uid: u32,
    attach: &Attach,
    approach: Approach,
) -> io::Result<ToShepherd> {
    let admitted = timeout(ATTACH_PATIENCE, node.await_step(attach.attempt, attach.step, uid)).await;
    let owner = match admitted.unwrap_or_else(|_| Err(FailureKind::NoSuchJob.because("the node holds no such step"))) {
        Ok(owner) => owner,
        Err(failure) => return refuse(visitor, failure).await.and(Err(io::ErrorKind::PermissionDenied.into())),
    };
    frame::send(visitor, &Answer::Last(())).await?;
    match (timeout(ATTACH_PATIENCE, frame::receive(visitor)).await??, attach.step) {
        (Purpose::Sample, step) => Ok(ToShepherd::Sample(step)),
        (Purpose::Run, StepId::Numbered(step)) if uid == owner => Ok(ToShepherd::Attach(step, approach)),
        (Purpose::Run, _) => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

fn unreachable(error: &io::Error) -> Failure {
    FailureKind::Unreachable.because(format!("this host's agent has no link to the controller: {error}"))
}

async fn refuse(client: &mut (impl AsyncWrite + Unpin), failure: Failure) -> io::Result<()> {
    frame::send(client, &Answer::<()>::Failed(failure)).await
}
