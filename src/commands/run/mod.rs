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
        .arg(cli::flag(
            "dynamic",
            'Z',
            "Add this machine to the cluster if it is no node yet; MaxNodeCount has to leave room",
        ))
        .arg(
            cli::option("conf", None, "SETTINGS", "With -Z: keys of a NodeName line, over those that are found")
                .requires("dynamic"),
        )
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
    let [name, settings] = ["name", "conf"].map(|option| matches.get_one::<String>(option));
    let line = matches.get_flag("dynamic").then(|| own_line(name, settings)).transpose()?;
    crate::node::run(name.map(Into::into), line)?;
    Ok(ExitCode::SUCCESS)
}

/// The GPUs' driver starts threads, which the agent must not have, so another process looks at the machine.
fn own_line(name: Option<&String>, settings: Option<&String>) -> anyhow::Result<String> {
    use std::os::unix::process::CommandExt;
    let printed =
        std::process::Command::new("/proc/self/exe").arg0("rota").args(["agent", "--print-node"]).output()?.stdout;
    let (printed, settings) = (String::from_utf8_lossy(&printed), settings.map_or("", String::as_str));
    let key = |word: &str| word.split('=').next().unwrap_or_default().to_ascii_lowercase();
    // A count of CPUs, sockets, cores or threads would contradict the others that were found.
    let is_layout =
        |key: &str| ["cpus", "sockets", "socketsperboard", "corespersocket", "threadspercore"].contains(&key);
    let is_given = |word: &&str| {
        settings.split_whitespace().map(key).any(|own| own == key(word) || (is_layout(&own) && is_layout(&key(word))))
    };
    let found: Vec<_> =
        printed.lines().next().unwrap_or_default().split_whitespace().skip(1).filter(|word| !is_given(word)).collect();
    let host = super::host::name();
    Ok(format!(
        "NodeName={} NodeHostname={host} {} {settings}",
        name.map_or(host.as_str(), String::as_str),
        found.join(" ")
    ))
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
