//! Passes the requests of a host's commands to the controller. Agents do so, and so do controllers that follow.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::agent::{Hello, Relayed};
use super::controllers::Term;
use super::dialer::{Dialer, Dialled};
use super::requests::{Answer, Endpoint, Locate, Request, more_follows};
use super::tls::TlsStream;
use super::versions::Mismatch;
use super::{frame, guard};
use crate::model::codec::{self, Version};
use crate::model::{Failure, FailureKind, Name};

const IDLE_LINKS: usize = 8;
/// A link that has been idle for longer may have been dropped on the way.
const IDLE_LINK_LIFE: Duration = Duration::from_secs(30);
/// For the controller to say where a node is, and to close a link.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Uplink {
    pub dialer: Dialer,
    /// What this daemon is called in errors: "agent" or "controller".
    role: &'static str,
    idle: Mutex<Vec<(Instant, Link)>>,
}

/// A connection to the controller, for one request at a time.
struct Link {
    stream: TlsStream,
    version: Version,
    term: Option<Term>,
}

/// Who is at the other end of a command's connection, as the kernel says.
#[derive(Clone, Copy)]
pub struct Sender {
    pub uid: u32,
    pub gid: u32,
}

impl Uplink {
    pub fn new(dialer: Dialer, role: &'static str) -> Self {
        Self { dialer, role, idle: Mutex::default() }
    }

    /// `downloads` is the sender's budget for the bytes of large answers, until their commands have taken them.
    pub async fn relay(
        &self,
        client: &mut BufReader<UnixStream>,
        sender: Sender,
        request: Vec<u8>,
        downloads: &Semaphore,
    ) -> io::Result<()> {
        let asked_in = Version::of(&request);
        let mut link = match self.send(sender, request).await {
            Ok(link) => link,
            Err(failure) => return guard::refuse(client, asked_in, failure).await,
        };
        loop {
            let part = tokio::select! {
                part = guard::receive_body(&mut link.stream, downloads) => part,
                error = self.dialer.deposed(link.term) => Err(error),
                // A command sends nothing while it waits, so this means that it has hung up.
                _ = client.fill_buf() => break,
            };
            let (mut part, _lease) = match part {
                Ok(part) => part,
                Err(error) => {
                    let failure = Failure::unanswered(self.unreachable(error).detail);
                    return guard::refuse(client, asked_in, failure).await;
                }
            };
            let is_last = !more_follows(&part);
            part.splice(..0, (part.len() as u32).to_le_bytes());
            if guard::send(client, &part).await.is_err() {
                break;
            }
            if is_last {
                self.put_back(link);
                return Ok(());
            }
        }
        timeout(TIMEOUT, abandon(link)).await??;
        Err(io::ErrorKind::BrokenPipe.into())
    }

    pub async fn locate(&self, sender: Sender, node: &Name) -> Result<Endpoint, Failure> {
        let mut link = self.send(sender, codec::encode(&Request::from(Locate(node.clone())))).await?;
        let answer = tokio::select! {
            answer = timeout(TIMEOUT, frame::receive(&mut link.stream)) => answer.unwrap_or_else(|late| Err(late.into())),
            error = self.dialer.deposed(link.term) => Err(error),
        };
        let answer = answer.map_err(|error| self.unreachable(error))?;
        self.put_back(link);
        match answer {
            Answer::More(endpoint) | Answer::Last(endpoint) => Ok(endpoint),
            Answer::Failed(failure) => Err(failure),
        }
    }

    async fn send(&self, Sender { uid, gid }: Sender, request: Vec<u8>) -> Result<Link, Failure> {
        let mut link = match self.take() {
            Some(link) => link,
            None => {
                let dialled = self.dialer.dial(&Hello::Relay).await;
                let Dialled { stream, version, term } = dialled.map_err(|error| self.unreachable(error))?;
                let explain = |it: Mismatch| it.explain("the controller", &format!("this host's {}", self.role));
                Link { stream, version: version.map_err(explain).map_err(Failure::other)?, term }
            }
        };
        let packed = Relayed::pack(link.version, uid, gid, request)?;
        let sent = tokio::select! {
            sent = guard::send(&mut link.stream, &packed) => sent,
            error = self.dialer.deposed(link.term) => Err(error),
        };
        sent.map(|()| link).map_err(|error| self.unreachable(error))
    }

    /// Takes an idle link. The controller sends nothing on one, so a link that is readable has been closed.
    fn take(&self) -> Option<Link> {
        let is_silent = |link: &Link| {
            link.stream.get_ref().0.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        let (mut idle, term) = (self.idle(), self.dialer.term());
        idle.retain(|(since, link)| since.elapsed() < IDLE_LINK_LIFE && link.term == term && is_silent(link));
        idle.pop().map(|(_, link)| link)
    }

    fn put_back(&self, link: Link) {
        let mut idle = self.idle();
        if idle.len() < IDLE_LINKS {
            idle.push((Instant::now(), link));
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Link)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unreachable(&self, error: io::Error) -> Failure {
        let wanted = if self.role == "agent" { "the controller" } else { "a leader" };
        FailureKind::Unreachable.because(format!("this host's {} has no link to {wanted}: {error}", self.role))
    }
}

/// Tells the controller that the command has gone.
async fn abandon(Link { mut stream, version, .. }: Link) -> io::Result<()> {
    frame::send(&mut stream, version, &Relayed::ClientGone).await?;
    stream.shutdown().await?;
    // Closing with an answer unread would reset the connection, and could lose that message.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}
