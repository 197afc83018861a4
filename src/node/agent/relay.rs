//! Serves the commands of this host by passing their requests to the controller.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::attach::{self, refuse};
use super::state::Agent;
use crate::model::{Failure, FailureKind};
use crate::protocol::agent::{Hello, Relayed};
use crate::protocol::requests::{Answer, Attach, Endpoint, Locate, Request, more_follows};
use crate::protocol::tls::TlsStream;
use crate::protocol::{frame, guard, tunnel};

/// Far above what a workflow tool with its waiting `srun`s needs.
const CONNECTIONS_PER_USER: usize = 2048;
const IDLE_LINKS: usize = 8;
/// A link that has been idle for longer may have been dropped on the way.
const IDLE_LINK_LIFE: Duration = Duration::from_secs(30);
/// For the controller to say where a node is, and to close a link.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Relay {
    idle: RefCell<Vec<(Instant, TlsStream)>>,
    quotas: RefCell<HashMap<u32, Rc<Quota>>>,
}

/// What one user may have under way at once. The rest of their requests wait, and nobody else's do.
struct Quota {
    connections: Semaphore,
    /// The bytes of large requests, from their headers until they are answered.
    uploads: Semaphore,
    /// The bytes of large answers, until their commands have taken them.
    downloads: Semaphore,
    /// The nodes of a wide step are located in turn, over one link.
    locating: Mutex<()>,
}

/// One connection of a command.
struct Call<'a> {
    agent: &'a Agent,
    relay: &'a Relay,
    quota: &'a Quota,
    client: BufReader<UnixStream>,
    uid: u32,
    gid: u32,
}

pub async fn serve(agent: &Rc<Agent>, listener: UnixListener) {
    let relay = Rc::new(Relay::default());
    loop {
        let (client, _) = guard::accept(|| listener.accept()).await;
        let Ok(caller) = client.peer_cred() else { continue };
        let (agent, relay, uid, gid) = (agent.clone(), relay.clone(), caller.uid(), caller.gid());
        spawn_local(async move {
            let quota = relay.quota(uid);
            Call { agent: &agent, relay: &relay, quota: &quota, client: BufReader::new(client), uid, gid }.serve().await
        });
    }
}

impl Call<'_> {
    async fn serve(mut self) -> io::Result<()> {
        let quota = self.quota;
        let Ok(_connection) = quota.connections.try_acquire() else {
            let detail = format!("a user may have {CONNECTIONS_PER_USER} commands under way on this host");
            return refuse(&mut self.client, FailureKind::QueueFull.because(detail)).await;
        };
        loop {
            let (request, _lease) = match guard::receive_request(&mut self.client, &quota.uploads).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return refuse(&mut self.client, Failure::other(error.to_string())).await;
                }
                request => request?,
            };
            let own = nix::unistd::geteuid();
            if !own.is_root() && own.as_raw() != self.uid {
                let denied = FailureKind::Denied.because("this agent is not root, and serves only its own user");
                return refuse(&mut self.client, denied).await;
            }
            match request {
                Request::Attach(attach) => return self.attach(*attach).await,
                request => self.relay(request).await?,
            }
        }
    }

    async fn relay(&mut self, request: Request) -> io::Result<()> {
        let mut link = match self.send(request).await {
            Ok(link) => link,
            Err(error) => return refuse(&mut self.client, unreachable(&error)).await,
        };
        loop {
            let part = tokio::select! {
                part = guard::receive_body(&mut link, &self.quota.downloads) => part,
                // A command sends nothing while it waits, so this means that it has hung up.
                _ = self.client.fill_buf() => break,
            };
            let (mut part, _lease) = match part {
                Ok(part) => part,
                Err(error) => return refuse(&mut self.client, unreachable(&error)).await,
            };
            let is_last = !more_follows(&part);
            part.splice(..0, (part.len() as u32).to_le_bytes());
            if guard::send(&mut self.client, &part).await.is_err() {
                break;
            }
            if is_last {
                self.relay.put_back(link);
                return Ok(());
            }
        }
        timeout(TIMEOUT, abandon(link)).await??;
        Err(io::ErrorKind::BrokenPipe.into())
    }

    async fn send(&self, request: Request) -> io::Result<TlsStream> {
        let mut link = match self.relay.take() {
            Some(link) => link,
            None => self.agent.dialer.dial(&Hello::Relay).await?,
        };
        let request = frame::pack(&Relayed::Request { uid: self.uid, gid: self.gid, request });
        guard::send(&mut link, &request).await.map(|()| link)
    }

    async fn attach(mut self, attach: Attach) -> io::Result<()> {
        let Self { agent, uid, .. } = self;
        if let Some(node) = agent.node().filter(|node| node.host().node.name == attach.node) {
            let from = agent.dialer.own_address.get();
            return attach::receive_local(&node, self.client.into_inner(), uid, &attach, from).await;
        }
        match self.locate(&attach).await {
            Ok(Answer::More(endpoint) | Answer::Last(endpoint)) => {
                tunnel::attach(&agent.dialer.trust, &endpoint, uid, attach, self.client).await;
                Ok(())
            }
            Ok(Answer::Failed(failure)) => refuse(&mut self.client, failure).await,
            Err(error) => refuse(&mut self.client, unreachable(&error)).await,
        }
    }

    async fn locate(&self, attach: &Attach) -> io::Result<Answer<Endpoint>> {
        let _turn = self.quota.locating.lock().await;
        let mut link = self.send(Locate(attach.node.clone()).into()).await?;
        timeout(TIMEOUT, frame::receive(&mut link)).await?.inspect(|_| self.relay.put_back(link))
    }
}

impl Relay {
    fn quota(&self, uid: u32) -> Rc<Quota> {
        let fresh = || Quota {
            connections: Semaphore::new(CONNECTIONS_PER_USER),
            uploads: Semaphore::new(frame::MAX_FRAME),
            downloads: Semaphore::new(frame::MAX_FRAME),
            locating: Mutex::default(),
        };
        self.quotas.borrow_mut().entry(uid).or_insert_with(|| Rc::new(fresh())).clone()
    }

    /// Takes an idle link. The controller sends nothing on one, so a link that is readable has been closed.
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

/// Tells the controller that the command has gone.
async fn abandon(mut link: TlsStream) -> io::Result<()> {
    frame::send(&mut link, &Relayed::ClientGone).await?;
    link.shutdown().await?;
    // Closing with an answer unread would reset the connection, and could lose that message.
    tokio::io::copy(&mut link, &mut tokio::io::sink()).await.map(drop)
}

fn unreachable(error: &io::Error) -> Failure {
    FailureKind::Unreachable.because(format!("this host's agent has no link to the controller: {error}"))
}
