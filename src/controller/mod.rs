//! The controller: its loop, its connections and its queries.

mod access;
mod accounts;
mod actions;
mod agents;
mod callers;
mod changes;
mod commands;
mod completion;
mod courier;
mod dispatch;
mod driver;
mod exchange;
mod forecasts;
mod gpu_readings;
mod health;
mod hooks;
mod housekeeping;
mod http;
mod import;
mod mail;
mod membership;
mod monitor;
mod plugins;
mod power;
mod queries;
mod reply;
mod settings;
mod shared;
#[cfg(test)]
mod tests;
mod tokens;
mod turns;
mod users;
mod watch;
mod workers;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

pub use self::tokens::check_keys;

use self::driver::Driver;
use self::shared::{Input, Shared, now};
use crate::config;
use crate::engine::Engine;
use crate::protocol::client::CONTROLLER_SOCKET;
use crate::protocol::tls::Trust;
use crate::protocol::{socket, watchdog};
use crate::store::{FILE_NAME, Store};

/// Where the port is written when the configuration leaves the choice to the controller.
const PORT_FILE: &str = "controller.port";

/// Serves until SIGTERM, SIGINT or `scontrol shutdown`.
pub fn run(config_path: PathBuf, run_dir: &Path) -> anyhow::Result<()> {
    // A request that panics fails alone: see `Engine::guard`.
    std::panic::set_hook(Box::new(|panic| error!("{panic}")));
    let loaded = settings::load(&config_path)?;
    crate::protocol::log_level::set(loaded.config.controller.log_level);
    loaded.warnings.iter().for_each(|warning| warn!("{warning}"));
    let trust = Trust::load(&config::key_path(&config_path))?;
    let config = Arc::new(loaded.config);
    let state_dir = &config.controller.state_dir;
    let unusable = || format!("cannot use the store {}", state_dir.join(FILE_NAME).display());
    let store = Store::open(state_dir).with_context(unusable)?;
    let saved = store.load(now()).with_context(unusable)?;
    let engine = Engine::new(config.clone(), Arc::new(loaded.shown), saved, driver::time());
    engine.scheduler().state().outgrown().iter().for_each(|warning| warn!("{warning}"));
    // Each agent, waiting command and srun holds a connection.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let (inbox, inputs) = std::sync::mpsc::channel();
    let shared = Arc::new(Shared::new(&engine, store, inbox, trust, config_path));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build()?;
    let driver = Driver::new(engine, shared.clone(), runtime.handle().clone(), courier::spawn(shared.clone())?);
    let driver = std::thread::Builder::new().name("loop".into()).spawn(|| driver.run(inputs))?;

    let served = runtime.block_on(serve(&shared, config.controller.port, run_dir));
    shared.tell_loop(Input::Stop);
    driver.join().map_err(|_| anyhow::anyhow!("the loop has panicked"))?;
    runtime.shutdown_background();
    shared.store.close();
    served
}

async fn serve(shared: &Arc<Shared>, port: u16, run_dir: &Path) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let path = run_dir.join(CONTROLLER_SOCKET);
    let local = socket::listen(&path)
        .with_context(|| format!("cannot listen on {}; ROTA_RUN_DIR names another directory", path.display()))?;
    let remote = listen_for_agents(port, &run_dir.join(PORT_FILE))?;
    info!("serving on port {} and {}", remote.local_addr()?.port(), path.display());

    callers::start(shared);
    tokio::spawn(commands::accept(shared.clone(), local));
    tokio::spawn(agents::accept(shared.clone(), remote));
    tokio::spawn(housekeeping::run(shared.clone()));
    tokio::spawn(http::run(shared.clone()));
    tokio::spawn(feed_watchdog(shared.clone()));
    sd_notify::notify(&[NotifyState::Ready]).ok();
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = shared.shutdown.notified() => break,
            _ = hangup.recv() => if let Err(failure) = changes::reconfigure(shared, callers::root(), shared.host.clone()).await {
                warn!("keeping the old configuration: {failure} {}", failure.detail);
            },
        }
    }
    info!("stopping; running jobs go on");
    std::fs::remove_file(path).ok();
    Ok(())
}

/// With port 0, takes the port of the last run if it can, so that agents find it again.
fn listen_for_agents(port: u16, port_file: &Path) -> anyhow::Result<TcpListener> {
    if port != 0 {
        return bind(port, false).with_context(|| {
            format!("cannot listen on port {port}; is a controller or slurmctld running? SlurmctldPort names another")
        });
    }
    let last = std::fs::read_to_string(port_file).ok().and_then(|text| text.trim().parse().ok());
    let listener = bind(last.unwrap_or(0), true).or_else(|_| bind(0, true))?;
    let draft = port_file.with_added_extension("new");
    std::fs::write(&draft, format!("{}\n", listener.local_addr()?.port()))?;
    std::fs::rename(draft, port_file)?;
    Ok(listener)
}

/// A port that was picked at random is of no use to other hosts, so it is opened on loopback only.
fn bind(port: u16, is_private: bool) -> std::io::Result<TcpListener> {
    let listen = socket::listen_on_network;
    match is_private {
        true => listen((Ipv4Addr::LOCALHOST, port).into()),
        false => listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into())),
    }
}

/// systemd hears that all is well only when the loop has just answered.
async fn feed_watchdog(shared: Arc<Shared>) {
    watchdog::feed(|tell| shared.tell_loop(Input::Watchdog(tell))).await;
}
