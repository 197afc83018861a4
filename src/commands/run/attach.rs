//! How a command reaches a step on a node: through a daemon of its own host.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::model::codec::Version;
use crate::model::edits::JobFilter;
use crate::model::{Failure, FailureKind, Job, JobRef};
use crate::protocol::channel::{self, Channel, Ready};
use crate::protocol::client::Client;
use crate::protocol::requests::{Answer, Attach, ListJobs, Request};
use crate::protocol::step::Purpose;
use crate::protocol::{client, versions};

const PATIENCE: Duration = Duration::from_secs(10);
const PROLOG_PAUSE: Duration = Duration::from_millis(100);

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

/// A connection to a job's shepherd, which has been told the purpose.
pub fn join(attach: Attach, purpose: Purpose) -> anyhow::Result<Channel> {
    let (mut knock, until) = (Knock::new(attach)?, Instant::now() + PATIENCE);
    while Instant::now() < until {
        let ready = channel::wait(&mut [knock.channel.poll_fd()], Some(until))?;
        if knock.hear(&ready, purpose).transpose()?.is_some() {
            return Ok(knock.channel);
        }
    }
    Err(Failure::from(FailureKind::TimedOut).into())
}

/// Asks a job's shepherd something that it answers with one list.
pub fn ask_node<T: DeserializeOwned>(attach: Attach, purpose: Purpose) -> anyhow::Result<Vec<T>> {
    let (mut node, until) = (join(attach, purpose)?, Instant::now() + PATIENCE);
    while Instant::now() < until && !node.is_closed() {
        let ready = channel::wait(&mut [node.poll_fd()], Some(until))?;
        node.exchange(&ready);
        if let Some(answer) = node.take() {
            return Ok(answer);
        }
    }
    Err(Failure::from(if node.is_closed() { FailureKind::AlreadyDone } else { FailureKind::TimedOut }).into())
}

pub fn await_prolog(attach: &Attach) -> anyhow::Result<()> {
    while ask_node::<bool>(attach.clone(), Purpose::IsReady)? != [true] {
        std::thread::sleep(PROLOG_PAUSE);
    }
    Ok(())
}

/// The job, or its components.
pub fn running_jobs(named: JobRef) -> Result<Vec<Arc<Job>>, Failure> {
    let filter = JobFilter { jobs: vec![named], ..JobFilter::default() };
    let views = Client::default().list(ListJobs { filter, with_ended: false, with_hidden: true })?;
    let none = if views.is_empty() { FailureKind::NoSuchJob } else { FailureKind::StillPending };
    let jobs: Vec<_> = views.into_iter().map(|view| view.job).filter(|job| job.active().is_some()).collect();
    if jobs.is_empty() { Err(none.into()) } else { Ok(jobs) }
}
