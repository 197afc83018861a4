//! Commands that run processes: the agent, `rota up`, `srun`, `salloc`, and those that reach into a running job.

mod allocation;
mod attach;
mod likeness;
mod salloc;
mod sattach;
mod sbcast;
mod srun;
mod sstat;
mod up;

use std::ffi::OsString;
use std::process::ExitCode;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub(super) use self::attach::ask_node;
use super::submit::options::{self, Tool};
use super::{Command, cli, setup, table};
use crate::node::gpus;

pub(super) const COMMANDS: &[Command] = &[
    Command { name: "srun", describe: || options::describe(Tool::Srun), run: srun::run },
    Command { name: "salloc", describe: || options::describe(Tool::Salloc), run: salloc::run },
    Command { name: "sattach", describe: sattach::describe, run: sattach::run },
    Command { name: "sbcast", describe: sbcast::describe, run: sbcast::run },
    Command { name: "sstat", describe: sstat::describe, run: sstat::run },
    Command { name: "up", describe: up::describe, run: up::run },
    Command { name: "agent", describe: describe_agent, run: run_agent },
];

fn describe_agent() -> clap::Command {
    cli::command("agent", "Run this host's jobs, and relay its commands to the controller")
        .arg(cli::option("name", 'N', "NODE", "The node to be, if the host's name does not say"))
        .arg(cli::flag("print-node", 'C', "Print this machine's NodeName line, and exit"))
        .arg(cli::flag(gpus::READER_FLAG, None, "Read the GPUs for the agent that has started this").hide(true))
}

fn run_agent(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe_agent(), arguments)?;
    if matches.get_flag("print-node") {
        table::print(&(setup::own_node_line() + "\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    if matches.get_flag(gpus::READER_FLAG) {
        gpus::serve_readings()?;
        return Ok(ExitCode::SUCCESS);
    }
    super::log::to_stderr();
    crate::node::run(matches.get_one::<String>("name").map(Into::into))?;
    Ok(ExitCode::SUCCESS)
}

/// From now on these signals are read, not delivered. Under `nohup`, a hangup stays ignored.
fn catch(signals: &[Signal]) -> nix::Result<SignalFd> {
    let is_wanted = |signal: &Signal| *signal != Signal::SIGHUP || !crate::node::os::is_ignored(libc::SIGHUP);
    let caught = SigSet::from_iter(signals.iter().copied().filter(is_wanted));
    caught.thread_block()?;
    SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

fn pending(signals: &SignalFd) -> Vec<Signal> {
    std::iter::from_fn(|| Signal::try_from(signals.read_signal().ok()??.ssi_signo as i32).ok()).collect()
}
