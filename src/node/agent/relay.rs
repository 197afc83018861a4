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

use super::attach;
use super::dialer::Dialled;
use super::state::Agent;
use crate::model::codec::{self, DecodeError, Version};
use crate::model::{Failure, FailureKind};
use crate::node::launch::limits;
use crate::protocol::agent::{Hello, Relayed};
use crate::protocol::requests::{Answer, Attach, Endpoint, Locate, Request, more_follows};
use crate::protocol::tls::TlsStream;
use crate::protocol::tunnel::{self, Visit};
use crate::protocol::versions::Mismatch;
use crate::protocol::{frame, guard};

/// Far above what a workflow tool with its waiting `srun`s needs.
const CONNECTIONS_PER_USER: u64 = 2048;
const IDLE_LINKS: usize = 8;
/// A link that has been idle for longer may have been dropped on the way.
const IDLE_LINK_LIFE: Duration = Duration::from_secs(30);
/// For the controller to say where a node is, and to close a link.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Relay {
    idle: RefCell<Vec<(Instant, Link)>>,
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
    /// That of its latest request. Before the first, one that every command reads.
    version: Version,
}

pub async fn serve(agent: &Rc<Agent>, listener: UnixListener) {
    let relay = Rc::new(Relay::default());
    loop {
        let (client, _) = guard::accept(|| listener.accept()).await;
        let Ok(caller) = client.peer_cred() else { continue };
        let (agent, relay, uid, gid) = (agent.clone(), relay.clone(), caller.uid(), caller.gid());
        spawn_local(async move {
            let quota = relay.quota(uid);
            let client = BufReader::new(client);
            Call { agent: &agent, relay: &relay, quota: &quota, client, uid, gid, version: Version::OLDEST }
                .serve()
                .await
        });
    }
}

/// A connection to the controller, for one request at a time.
struct Link {
    stream: TlsStream,
    version: Version,
}

impl Call<'_> {
    async fn serve(mut self) -> io::Result<()> {
        let quota = self.quota;
        let Ok(_connection) = quota.connections.try_acquire() else {
            let detail = format!("a user may have {} commands under way on this host", connections_per_user());
            return self.refuse(FailureKind::QueueFull.because(detail)).await;
        };
        loop {
            let (body, _lease) = match guard::receive_body(&mut self.client, &quota.uploads).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return self.refuse(Failure::other(error.to_string())).await;
                }
                received => received?,
            };
            self.version = Version::of(&body);
            let own = nix::unistd::geteuid();
            if !own.is_root() && own.as_raw() != self.uid {
                let denied = FailureKind::Denied.because("this agent is not root, and serves only its own user");
                return self.refuse(denied).await;
            }
            match codec::decode(&body) {
                Ok(Request::Attach(attach)) => return self.attach(*attach).await,
                Ok(Request::Adopt(asked)) => {
                    let adopted = super::adoption::adopt(self.agent.node().as_deref(), self.uid, &asked);
                    return guard::send(
                        &mut self.client,
                        &frame::pack(self.version, &adopted.map_or_else(Answer::Failed, Answer::Last)),
                    )
                    .await;
                }
                // What this agent does not know, the controller may.
                Ok(_) | Err(DecodeError::Unknown(_)) => {}
                Err(error) => return self.refuse(guard::unreadable_request(error)).await,
            }
            self.relay(body).await?;
        }
    }

    async fn refuse(&mut self, failure: Failure) -> io::Result<()> {
        guard::refuse(&mut self.client, self.version, failure).await
    }

    async fn relay(&mut self, request: Vec<u8>) -> io::Result<()> {
        let mut link = match self.send(request).await {
            Ok(link) => link,
            Err(failure) => return self.refuse(failure).await,
        };
        loop {
            let part = tokio::select! {
                part = guard::receive_body(&mut link.stream, &self.quota.downloads) => part,
                // A command sends nothing while it waits, so this means that it has hung up.
                _ = self.client.fill_buf() => break,
            };
            let (mut part, _lease) = match part {
                Ok(part) => part,
                Err(error) => return self.refuse(unreachable(error)).await,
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

    async fn send(&self, request: Vec<u8>) -> Result<Link, Failure> {
        let mut link = match self.relay.take() {
            Some(link) => link,
            None => {
                let Dialled { stream, version } = self.agent.dialer.dial(&Hello::Relay).await.map_err(unreachable)?;
                let explain = |mismatch: Mismatch| mismatch.explain("the controller", "this host's agent");
                Link { stream, version: version.map_err(explain).map_err(Failure::other)? }
            }
        };
        let packed = Relayed::pack(link.version, self.uid, self.gid, request)?;
        guard::send(&mut link.stream, &packed).await.map_err(unreachable)?;
        Ok(link)
    }

    async fn attach(mut self, attach: Attach) -> io::Result<()> {
        let (agent, visit) = (self.agent, Visit { uid: self.uid, attach });
        if let Some(node) = agent.node().filter(|node| node.host().node.name == visit.attach.node) {
            let from = agent.dialer.own_address.get();
            return attach::receive_local(&node, self.client.into_inner(), &visit, self.version, from).await;
        }
        match self.locate(&visit.attach).await {
            Ok(endpoint) => tunnel::attach(&agent.dialer.trust, &endpoint, visit, self.version, self.client).await,
            Err(failure) => self.refuse(failure).await?,
        }
        Ok(())
    }

    async fn locate(&self, attach: &Attach) -> Result<Endpoint, Failure> {
        let _turn = self.quota.locating.lock().await;
        let mut link = self.send(codec::encode(&Request::from(Locate(attach.node.clone())))).await?;
        let answer = timeout(TIMEOUT, frame::receive(&mut link.stream)).await;
        let answer = answer.unwrap_or_else(|late| Err(late.into())).map_err(unreachable)?;
        self.relay.put_back(link);
        match answer {
            Answer::More(endpoint) | Answer::Last(endpoint) => Ok(endpoint),
            Answer::Failed(failure) => Err(failure),
        }
    }
}

impl Relay {
    fn quota(&self, uid: u32) -> Rc<Quota> {
        let fresh = || Quota {
            connections: Semaphore::new(connections_per_user()),
            uploads: Semaphore::new(frame::MAX_FRAME),
            downloads: Semaphore::new(frame::MAX_FRAME),
            locating: Mutex::default(),
        };
        self.quotas.borrow_mut().entry(uid).or_insert_with(|| Rc::new(fresh())).clone()
    }

    /// Takes an idle link. The controller sends nothing on one, so a link that is readable has been closed.
    fn take(&self) -> Option<Link> {
        let is_silent = |link: &Link| {
            link.stream.get_ref().0.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(since, link)| since.elapsed() < IDLE_LINK_LIFE && is_silent(link));
        idle.pop().map(|(_, link)| link)
    }

    fn put_back(&self, link: Link) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < IDLE_LINKS {
            idle.push((Instant::now(), link));
        }
    }
}

/// Each takes two descriptors, and one user leaves half of them to jobs and to other users.
fn connections_per_user() -> usize {
    CONNECTIONS_PER_USER.min(limits::open_files() / 4) as usize
}

/// Tells the controller that the command has gone.
async fn abandon(Link { mut stream, version }: Link) -> io::Result<()> {
    frame::send(&mut stream, version, &Relayed::ClientGone).await?;
    stream.shutdown().await?;
    // Closing with an answer unread would reset the connection, and could lose that message.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

fn unreachable(error: io::Error) -> Failure {
    FailureKind::Unreachable.because(format!("this host's agent has no link to the controller: {error}"))
}
