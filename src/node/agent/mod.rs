//! The node daemon: it takes the controller's orders, gives each job to a shepherd, and relays this host's commands.

mod adoption;
mod attach;
mod gpu_reader;
mod gpu_state;
mod gpu_watch;
mod health;
mod link;
mod node;
mod orders;
mod orphans;
mod pool;
mod programs;
mod relay;
mod state;
mod strays;
mod users;
mod watch;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use self::pool::{AsyncChannel, Pool};
use self::state::Agent;
use super::hardware::{self, Topology};
use super::launch::limits;
use super::launcher::Launcher;
use crate::config;
use crate::model::Name;
use crate::protocol::dialer::Dialer;
use crate::protocol::tls::Trust;
use crate::protocol::uplink::Uplink;
use crate::protocol::{client, socket, watchdog};

/// Returns when it is told to stop, and leaves the jobs running. The process must have no other thread.
pub fn run(name: Option<Name>, own_line: Option<String>) -> anyhow::Result<()> {
    let launcher = Launcher::start().context("cannot start the launcher")?;
    limits::lift_open_files();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, serve(name, own_line, launcher));
    runtime.shutdown_background();
    result
}

async fn serve(name: Option<Name>, own_line: Option<String>, launcher: Launcher) -> anyhow::Result<()> {
    let configuration = std::path::absolute(config::locate()?)?;
    let controller = config::load(&configuration)?.config.controller;
    let trust = Trust::load(&config::key_path(&configuration))?;
    let run_dir = std::env::var_os(client::RUN_DIR_VARIABLE).map_or(client::SYSTEM_RUN_DIR.into(), PathBuf::from);
    let run_dir = std::path::absolute(run_dir)?;
    let label = name.clone().unwrap_or_else(hardware::hostname);
    let socket_path = client::agent_socket(&run_dir, &label);
    let commands = socket::listen(&socket_path)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let _hangups_are_ignored = signal(SignalKind::hangup())?;

    let (pool, launching) = Pool::new(AsyncChannel::new(launcher.channel)?);
    let addresses = controller.hosts.into_iter().map(|(_, address)| address).collect();
    let agent = Rc::new(Agent {
        name,
        own_line: own_line.into(),
        configuration,
        saved_welcome: run_dir.join(format!("node-{label}")),
        launcher: launcher.pid,
        topology: Topology::find(),
        uplink: Uplink::new(Dialer::new(trust, addresses, controller.port, &run_dir), "agent"),
        run_dir,
        pool: Rc::new(pool),
        check_due: Rc::default(),
        lacks_cgroups: Cell::new(false),
        membership: RefCell::default(),
    });
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    let result = tokio::select! {
        error = link::maintain(&agent) => Err(error),
        () = launching => Err(anyhow::anyhow!("the launcher has died, so no job can start: restart the agent")),
        () = relay::serve(&agent, commands) => Ok(()),
        () = agent.pool.close_idle() => Ok(()),
        () = watchdog::feed(|tell| tell()) => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    let _ = std::fs::remove_file(socket_path);
    // A job that is still in its prolog has yet to make its own cgroup there.
    if let Some(node) = agent.node()
        && node.holdings().iter().all(|(attempt, _)| !node.is_running(*attempt))
        && let Some(cgroup) = &node.host().cgroup
    {
        cgroup.remove_if_unused();
    }
    result
}
