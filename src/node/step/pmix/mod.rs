//! PMIx on one node. The system's library serves the tasks from a process of its own, since it starts threads and
//! the runner has to go on forking.

mod library;
mod server;

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::PollFd;
use serde::{Deserialize, Serialize};

pub use self::library::NAMES as LIBRARY_NAMES;
use super::context::StepContext;
use crate::model::Bytes;
use crate::protocol::channel::{self, Channel, Ready};
use crate::protocol::step::{FromStep, Launch, Pmix, PmixWorld, Stream};

const START_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
enum FromServer {
    /// The variables of each of the node's tasks, or why there is no server.
    Started(Result<Vec<Vec<Bytes>>, String>),
    Connected(u32),
    Finalized(u32),
    Aborted(u32, i32, String),
    Relayed(Pmix),
}

/// The runner's side. The server ends when this is dropped.
pub struct Service {
    server: Channel,
    pub variables: Vec<Vec<Bytes>>,
    is_in_use: bool,
    finalized: HashSet<u32>,
    /// A rank that has ended without `PMIx_Finalize`.
    lost: Option<u32>,
    has_aborted: bool,
    messages: Vec<FromStep>,
}

impl Service {
    pub fn start(context: &StepContext, launch: &Launch, world: &PmixWorld, directory: &Path) -> Result<Self, String> {
        let (near, far) = UnixStream::pair().map_err(|error| error.to_string())?;
        let serve = |runner: std::os::fd::OwnedFd| server::main(runner.into(), context, launch, world, directory);
        context.forker.fork_with(far.into(), serve).map_err(|error| error.to_string())?;
        let (mut server, until) = (Channel::new(near), Instant::now() + START_PATIENCE);
        let variables = loop {
            match server.take() {
                Some(FromServer::Started(result)) => break result?,
                _ if server.is_closed() || Instant::now() > until => return Err("libpmix has failed to start".into()),
                _ => {
                    let ready = channel::wait(&mut [server.poll_fd()], Some(until));
                    server.exchange(&ready.map_err(|error| error.to_string())?);
                }
            }
        };
        let (finalized, messages) = Default::default();
        Ok(Self { server, variables, is_in_use: false, finalized, lost: None, has_aborted: false, messages })
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        (!self.server.is_closed()).then(|| self.server.poll_fd())
    }

    pub fn deliver(&mut self, message: &Pmix) {
        self.server.send(message);
    }

    pub fn serve(&mut self, ready: &Ready) -> Vec<FromStep> {
        self.server.exchange(ready);
        self.listen()
    }

    /// The server hears of a rank's `PMIx_Finalize` before the rank can exit.
    pub fn note_exit(&mut self, rank: u32) -> Vec<FromStep> {
        while !self.server.is_closed() && self.server.fill() {}
        self.messages = self.listen();
        self.lost = self.lost.or((!self.finalized.contains(&rank)).then_some(rank));
        self.listen()
    }

    fn listen(&mut self) -> Vec<FromStep> {
        while let Some(message) = self.server.take() {
            match message {
                FromServer::Connected(rank) => {
                    self.is_in_use = true;
                    self.finalized.remove(&rank);
                }
                FromServer::Finalized(rank) => drop(self.finalized.insert(rank)),
                FromServer::Aborted(rank, status, text) => {
                    self.abort(format!("task {rank} has aborted with status {status}: {text}"))
                }
                FromServer::Relayed(message) => self.messages.push(FromStep::Pmix(message)),
                FromServer::Started(_) => {}
            }
        }
        // The others would wait for it for ever. Tasks that never use PMIx may end as they like.
        match self.lost {
            Some(rank) if self.is_in_use => self.abort(format!("task {rank} has ended without MPI_Finalize")),
            _ if self.is_in_use && self.server.is_closed() => self.abort("the PMIx server has died".into()),
            _ => {}
        }
        std::mem::take(&mut self.messages)
    }

    fn abort(&mut self, cause: String) {
        if !std::mem::replace(&mut self.has_aborted, true) {
            let line = crate::node::notices::error(cause).into_bytes();
            self.messages.extend([FromStep::Output(Stream::Err, line.into()), FromStep::Abort]);
        }
    }
}
