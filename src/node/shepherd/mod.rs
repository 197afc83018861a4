//! The process that looks after one job on one node, and outlives both daemons.
//!
//! It keeps the agent's privileges, so that the job cannot kill it, and touches nothing of the owner's: that is left
//! to its children, which have given them up. When a job is over it waits a while for another, which saves a fork.

mod batch;
mod charge;
mod clock;
mod hooks;
mod job;
mod meter;
mod shutdown;
mod steps;

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{getsockopt, sockopt};
use serde::{Deserialize, Serialize};

pub use self::hooks::hooks_matching;
use self::job::Tending;
use super::host::Host;
use super::os::Forker;
use super::spool::{Entry, Keeper};
use super::step::Approach;
use super::users::Login;
use crate::model::edits::SignalTarget;
use crate::model::link::Directions;
use crate::model::{Bytes, Context, Job, Outcome, Step, StepId};
use crate::protocol::channel::{self, Channel, Ready, readable};
use crate::protocol::client;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToShepherd {
    /// The first message to a new shepherd.
    Host(Arc<Host>),
    Tend(Box<Assignment>, Directions),
    Direct(Directions),
    Signal(i32, SignalTarget),
    Notify(String),
    Admit(Box<Step>),
    StopStep(u32, Outcome),
    ForgetStep(u32),
    /// Comes with a connection to the step's `srun`.
    Attach(u32, Approach),
    /// The step's `srun`, on another host, has gone.
    Abandon(u32),
    /// Comes with a connection to an `sstat`.
    Sample(StepId),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromShepherd {
    Entry(Entry),
    /// To an agent that has just connected: the record has all that happened up to now.
    Adopted,
    Stuck(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub job: Arc<Job>,
    pub login: Arc<Login>,
    /// The script and its context, on a batch job's first node.
    pub payload: Option<(Bytes, Context)>,
}

/// The way to the agent, which may be away.
struct Uplink(Option<Channel>);

impl Uplink {
    fn send(&mut self, message: &FromShepherd) {
        if let Some(agent) = &mut self.0 {
            agent.send(message);
        }
    }
}

struct Shepherd<'a> {
    forker: Forker,
    host: &'a Host,
    token: u64,
    listener: UnixListener,
    /// CHLD and TERM.
    signals: SignalFd,
    agent: Uplink,
    job: Option<Tending<'a>>,
}

pub fn main(forker: Forker, agent: Channel) -> u8 {
    u8::from(serve(forker, agent).inspect_err(|error| tracing::error!("a shepherd has failed: {error}")).is_err())
}

fn serve(forker: Forker, mut agent: Channel) -> io::Result<()> {
    nix::sys::prctl::set_name(c"rota-shepherd")?;

    nix::unistd::setsid()?;
    let host = loop {
        match agent.take() {
            Some(ToShepherd::Host(host)) => break host,
            None if !agent.is_closed() => agent.exchange(&channel::wait(&mut [agent.poll_fd()], None)?),
            _ => return Ok(()),
        }
    };
    // Forks of one process may draw the same number.
    let token = client::token() ^ u64::from(std::process::id());
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let listener = host.spool.listen(token)?;
    let agent = Uplink(Some(agent));
    let result = Shepherd { forker, host: &host, token, listener, signals, agent, job: None }.run();
    host.spool.remove_socket(token);
    result
}

impl Shepherd<'_> {
    fn run(&mut self) -> io::Result<()> {
        let mut ready = Ready::default();
        loop {
            self.hear_agent(&ready)?;
            if ready.has(&self.listener) {
                self.meet_new_agent()?;
            }
            if ready.has(&self.signals)
                && self.signals.read_signal()?.is_some_and(|signal| signal.ssi_signo == Signal::SIGTERM as u32)
            {
                self.job.iter_mut().for_each(Tending::expect_shutdown);
            }
            if self.job.as_mut().is_some_and(|job| job.advance(&ready, &mut self.agent)) {
                self.job = None;
            }
            if self.job.is_none() && self.agent.0.is_none() {
                return Ok(());
            }
            let mut fds = vec![readable(&self.signals), readable(&self.listener)];
            fds.extend(self.agent.0.iter().map(Channel::poll_fd));
            fds.extend(self.job.iter().flat_map(Tending::poll_fds));
            ready = channel::wait(&mut fds, self.job.as_ref().and_then(Tending::deadline))?;
        }
    }

    fn hear_agent(&mut self, ready: &Ready) -> io::Result<()> {
        self.agent.0.iter_mut().for_each(|agent| agent.exchange(ready));
        while let Some(agent) = &mut self.agent.0 {
            let Some(message) = agent.take() else { break };
            let has_client = matches!(message, ToShepherd::Attach(..) | ToShepherd::Sample(_));
            let client = has_client.then(|| agent.take_fd()).flatten();
            match (message, &mut self.job) {
                (ToShepherd::Tend(assignment, directions), None) => {
                    let keeper =
                        Keeper { token: self.token, pid: std::process::id() as i32, uid: assignment.job.owner.uid };
                    self.job = Some(Tending::begin(self.forker, self.host, keeper, *assignment, directions)?);
                }
                (message, Some(job)) => job.obey(message, client, &mut self.agent),
                // Sent before the agent heard of the end.
                (_, None) => {}
            }
        }
        self.agent.0.take_if(|agent| agent.is_closed());
        Ok(())
    }

    fn meet_new_agent(&mut self) -> io::Result<()> {
        let Ok((stream, _)) = self.listener.accept() else { return Ok(()) };
        if getsockopt(&stream, sockopt::PeerCredentials)?.uid() == nix::unistd::geteuid().as_raw() {
            self.agent = Uplink(Some(Channel::new(stream)));
            self.agent.send(&FromShepherd::Adopted);
            self.job.iter_mut().for_each(Tending::repeat_warnings);
        }
        Ok(())
    }
}
