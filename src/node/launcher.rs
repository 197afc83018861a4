//! The process that shepherds are forked from. It is split off before the agent starts a thread or reads the key,
//! so it stays small and quick to fork, and no job descends from a process that has held the key.

use std::io;
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

use super::launch::owner;
use super::os::{self, Forker, Reaped};
use super::shepherd;
use crate::protocol::channel::{self, Channel, readable};

/// The agent's handle on it.
pub struct Launcher {
    pub pid: Pid,
    pub channel: Channel,
}

impl Launcher {
    pub fn start() -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        let forker = Forker::new()?;
        let pid = forker.fork_with(far.into(), |agent| u8::from(serve(forker, Channel::new(agent)).is_err()))?;
        Ok(Self { pid, channel: Channel::new(near) })
    }
}

/// Forks a shepherd for each socket that the agent sends, until the agent is gone.
fn serve(forker: Forker, mut agent: Channel) -> io::Result<()> {
    prepare()?;
    let children = os::child_signals()?;
    while !agent.is_closed() {
        let ready = channel::wait(&mut [agent.poll_fd(), readable(&children)], None)?;
        agent.exchange(&ready);
        while let Some(socket) = agent.take::<()>().and_then(|()| agent.take_fd()) {
            if let Err(error) = forker.fork_with(socket, |socket| shepherd::main(forker, Channel::new(socket))) {
                tracing::error!("cannot fork a shepherd: {error}");
            }
        }
        if ready.has(&children) {
            children.read_signal()?;
            while let Reaped::Child(..) = os::reap() {}
        }
    }
    Ok(())
}

/// Sets up what shepherds and their jobs inherit.
fn prepare() -> io::Result<()> {
    nix::sys::prctl::set_name(c"rota-launcher")?;
    // What stops the agent must not stop the jobs.
    let held = [Signal::SIGCHLD, Signal::SIGPIPE, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
    SigSet::from_iter(held).thread_set_mask()?;
    os::reset_signal_dispositions();
    nix::unistd::setsid()?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&null)?;
    nix::unistd::dup2_stdout(&null)?;
    std::env::set_current_dir("/")?;
    owner::set_umask(0o077);
    if !os::set_limit(owner::MEMLOCK, libc::RLIM_INFINITY, libc::RLIM_INFINITY) {
        os::lift_limit(owner::MEMLOCK);
    }
    Ok(())
}
