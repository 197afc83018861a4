//! The process that looks after one job on one node, and outlives both daemons.
//!
//! It keeps the agent's privileges, so that the job cannot kill it, and touches nothing of the owner's: that is left
//! to its children, which have given them up. When a job is over it waits a while for another, which saves a fork.

mod agent_channel;
mod answers;
mod attempt;
mod batch;
mod clock;
mod context;
mod delivery;
mod gpu_meter;
mod hooks;
mod meter;
mod recorder;
mod shutdown;
mod steps;

use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;

use self::agent_channel::AgentChannel;
use self::attempt::RunningAttempt;
use super::host::Host;
use super::messages::{FromShepherd, ToShepherd};
use super::os::Forker;
use super::processes::Process;
use super::record::ShepherdId;
use crate::protocol::channel::{self, Channel, Ready, readable};
use crate::protocol::client;

/// After `accept` has failed, as it would again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

struct Shepherd<'a> {
    forker: Forker,
    host: &'a Host,
    token: u64,
    /// When this process started, in clock ticks since boot.
    started: Option<u64>,
    listener: UnixListener,
    /// CHLD and TERM.
    signals: SignalFd,
    agent: AgentChannel,
    job: Option<RunningAttempt<'a>>,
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
    // Forks of one process may draw the same random number, so the pid is mixed in.
    let token = client::token() ^ u64::from(std::process::id());
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let started = Process::read(Pid::this())?.map(|process| process.started);
    let listener = host.spool.listen(token)?;
    let agent = AgentChannel(Some(agent));
    let result = Shepherd { forker, host: &host, token, started, listener, signals, agent, job: None }.run();
    host.spool.remove_socket(token);
    result
}

impl Shepherd<'_> {
    fn run(&mut self) -> io::Result<()> {
        let mut ready = Ready::default();
        loop {
            self.receive_from_agent(&ready)?;
            if ready.has(&self.listener) {
                self.accept_agent()?;
            }
            if ready.has(&self.signals)
                && self.signals.read_signal()?.is_some_and(|signal| signal.ssi_signo == Signal::SIGTERM as u32)
                && let Some(job) = &mut self.job
            {
                job.expect_shutdown();
            }
            if self.job.as_mut().is_some_and(|job| job.advance(&ready, &mut self.agent)) {
                self.job = None;
            }
            if self.job.is_none() && self.agent.0.is_none() {
                return Ok(());
            }
            let mut fds = vec![readable(&self.signals), readable(&self.listener)];
            fds.extend(self.agent.0.iter().map(Channel::poll_fd));
            fds.extend(self.job.iter().flat_map(RunningAttempt::poll_fds));
            ready = channel::wait(&mut fds, self.job.as_ref().and_then(RunningAttempt::deadline))?;
        }
    }

    fn receive_from_agent(&mut self, ready: &Ready) -> io::Result<()> {
        if let Some(agent) = &mut self.agent.0 {
            agent.exchange(ready);
        }
        while let Some(agent) = &mut self.agent.0 {
            let Some(message) = agent.take::<ToShepherd>() else { break };
            let client = if message.comes_with_client() { agent.take_fd() } else { None };
            match (message, &mut self.job) {
                (ToShepherd::Run(assignment, directions), None) => {
                    while !agent.is_closed() && agent.fill() {}
                    // The next agent may have found no record, and told the controller that the attempt is not here.
                    if agent.is_closed() {
                        break;
                    }
                    let marks_since =
                        if self.host.mark(assignment.job.attempt()).put_on() { self.started } else { None };
                    let (pid, uid) = (Pid::this().as_raw(), assignment.job.owner.uid);
                    let shepherd = ShepherdId { token: self.token, pid, uid, marks_since };
                    let job = RunningAttempt::begin(self.forker, self.host, shepherd, *assignment, directions)?;
                    self.job.insert(job).introduce(&mut self.agent);
                }
                (message, Some(job)) => job.obey(message, client, &mut self.agent),
                // Sent before the agent heard of the end.
                (_, None) => {}
            }
        }
        if self.agent.0.as_ref().is_some_and(Channel::is_closed) {
            self.agent.0 = None;
        }
        Ok(())
    }

    fn accept_agent(&mut self) -> io::Result<()> {
        let Ok((stream, _)) = self.listener.accept() else {
            std::thread::sleep(ACCEPT_PAUSE);
            return Ok(());
        };
        if getsockopt(&stream, sockopt::PeerCredentials)?.uid() == nix::unistd::geteuid().as_raw() {
            self.agent = AgentChannel(Some(Channel::new(stream)));
            if let Some(job) = &mut self.job {
                job.introduce(&mut self.agent);
            }
            self.agent.send(&FromShepherd::Adopted);
        }
        Ok(())
    }
}
