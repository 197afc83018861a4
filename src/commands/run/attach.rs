//! How a command reaches a step on a node: through a daemon of its own host.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::model::codec::Version;
use crate::model::{Failure, FailureKind};
use crate::protocol::channel::{self, Channel, Ready};
use crate::protocol::requests::{Answer, Attach, Request};
use crate::protocol::step::Purpose;
use crate::protocol::{client, versions};

const PATIENCE: Duration = Duration::from_secs(10);

/// A request to be attached, until it is answered.
pub struct Knock {
    pub channel: Channel,
    /// The node is this host, so the connection will lead to the step with no daemon between.
    pub is_direct: bool,
    attach: Attach,
}

impl Knock {
    pub fn new(attach: Attach) -> Result<Self, Failure> {
        Self::speaking(Version::CURRENT, attach)
    }

    /// An agent is preferred to the controller, so that the streams flow while that restarts.
    fn speaking(version: Version, attach: Attach) -> Result<Self, Failure> {
        let directory = client::run_dir();
        let direct = UnixStream::connect(client::agent_socket(&directory, &attach.node));
        let is_direct = direct.is_ok();
        let other = |_| {
            let sockets = std::fs::read_dir(&directory)?.flatten();
            let mut agents = sockets.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"agent-"));
            let agent = agents.find_map(|entry| UnixStream::connect(entry.path()).ok());
            agent.map_or_else(|| UnixStream::connect(directory.join(client::CONTROLLER_SOCKET)), Ok)
        };
        let absent = |error: io::Error| {
            FailureKind::Unreachable.because(format!("no daemon answers in {}: {error}", directory.display()))
        };
        let mut channel = Channel::speaking(version, direct.or_else(other).map_err(absent)?);
        channel.send(&Request::from(attach.clone()));
        Ok(Self { channel, is_direct, attach })
    }

    /// `None` until there is an answer. After a good one, the channel is the step's, and has the version that the
    /// answer came in.
    pub fn hear(&mut self, ready: &Ready, purpose: Purpose) -> Option<Result<(), Failure>> {
        let asked_in = self.channel.version();
        self.channel.exchange(ready);
        match self.channel.take() {
            Some(Answer::More(()) | Answer::Last(())) => {
                self.channel.send(&purpose);
                Some(Ok(()))
            }
            Some(Answer::Failed(failure)) => match versions::older_daemon(asked_in, self.channel.version(), &failure) {
                Some(version) => Self::speaking(version, self.attach.clone()).map(|again| *self = again).err().map(Err),
                None => Some(Err(failure)),
            },
            None => {
                self.channel.is_closed().then(|| Err(FailureKind::Unreachable.because("the connection was closed")))
            }
        }
    }
}

/// Asks a job's shepherd something that it answers with one list.
pub fn ask_node<T: DeserializeOwned>(attach: Attach, purpose: Purpose) -> anyhow::Result<Vec<T>> {
    let (mut knock, until) = (Knock::new(attach)?, Instant::now() + PATIENCE);
    let mut is_attached = false;
    while Instant::now() < until && !knock.channel.is_closed() {
        let ready = channel::wait(&mut [knock.channel.poll_fd()], Some(until))?;
        if !is_attached {
            is_attached = knock.hear(&ready, purpose).transpose()?.is_some();
            continue;
        }
        knock.channel.exchange(&ready);
        if let Some(answer) = knock.channel.take() {
            return Ok(answer);
        }
    }
    Err(Failure::from(if knock.channel.is_closed() { FailureKind::AlreadyDone } else { FailureKind::TimedOut }).into())
}
