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
mod heap;
mod holders;
mod hooks;
mod housekeeping;
mod http;
mod import;
mod locks;
mod mail;
mod membership;
mod monitor;
mod plugins;
mod power;
mod queries;
mod replication;
mod reply;
mod settings;
mod shared;
mod site;
#[cfg(test)]
mod tests;
mod tokens;
mod turns;
mod users;
mod watch;
mod workers;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tracing::{error, info, warn};

pub use self::tokens::check_keys;

use self::driver::Driver;
use self::replication::{Errand, Lead};
use self::shared::{Input, Shared, now};
use self::site::{Next, Site, listen_as};
use crate::config::{self, Loaded};
use crate::engine::Engine;
use crate::model::Name;
use crate::protocol::tls::Trust;
use crate::protocol::{log_level, watchdog};
use crate::store::{FILE_NAME, Store};

/// Serves until SIGTERM, SIGINT or `scontrol shutdown`. `name` is that of its `SlurmctldHost`.
pub fn run(config_path: PathBuf, run_dir: &Path, name: Option<Name>) -> anyhow::Result<()> {
    // A request that panics fails alone: see `Engine::guard`.
    std::panic::set_hook(Box::new(|panic| error!("{panic}")));
    heap::keep_compact();
    let mut loaded = settings::fit_to_host(config::load(&config_path)?, &config_path);
    log_level::set(loaded.config.controller.log_level);
    loaded.warnings.iter().for_each(|warning| warn!("{warning}"));
    let trust = Trust::load(&config::key_path(&config_path))?;
    let state_dir = loaded.config.controller.state_dir.clone();
    let store = Arc::new(Store::open(&state_dir).with_context(|| unusable(&state_dir))?);
    // Each agent, waiting command and srun holds a connection.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let site = Arc::new(Site { config_path, run_dir: run_dir.into(), state_dir, name, trust, store });
    let served = loop {
        let next = if loaded.config.controller.replicates || replication::is_member(&site.store)? {
            replication::run(&site, lead)
        } else {
            replication::check_may_work_alone(&site, &loaded.config.controller)
                .and_then(|()| work(&site, loaded, None, async |shared| serve_alone(shared, &site).await))
        };
        match next {
            Ok(Next::Again) => loaded = config::load(&site.config_path)?,
            ended => break ended.map(drop),
        }
    };
    site.store.close();
    served
}

fn unusable(state_dir: &Path) -> String {
    format!("cannot use the store {}", state_dir.join(FILE_NAME).display())
}

/// Loads the queue and runs the loop for as long as `serve` runs. Every connection and prolog ends with it, so a
/// leader decides nothing after its term.
fn work<T>(
    site: &Site,
    loaded: Loaded,
    lead: Option<Arc<Lead>>,
    serve: impl AsyncFnOnce(&Arc<Shared>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let loaded = settings::fit_to_host(loaded, &site.config_path);
    log_level::set(loaded.config.controller.log_level);
    let saved = heap::growing_quickly(|| site.store.load(now())).with_context(|| unusable(&site.state_dir))?;
    let engine = Engine::new(Arc::new(loaded.config), Arc::new(loaded.shown), saved, driver::time());
    engine.scheduler().state().outgrown().iter().for_each(|warning| warn!("{warning}"));

    let (inbox, inputs) = std::sync::mpsc::channel();
    let mut shared = Shared::new(&engine, site.store.clone(), inbox, site.trust.clone(), site.config_path.clone());
    (shared.lead, shared.name) = (lead, site.name.clone());
    let shared = Arc::new(shared);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build()?;
    let driver = Driver::new(engine, shared.clone(), runtime.handle().clone(), courier::spawn(shared.clone())?);
    let driver = std::thread::Builder::new().name("loop".into()).spawn(|| driver.run(inputs))?;

    let served = runtime.block_on(serve(&shared));
    shared.lead.iter().for_each(|lead| lead.resign());
    shared.tell_loop(Input::Stop);
    driver.join().map_err(|_| anyhow::anyhow!("the loop has panicked"))?;
    runtime.shutdown_background();
    served
}

/// What runs beside the loop, in a lone controller and in a leader.
fn start_tasks(shared: &Arc<Shared>) {
    callers::start(shared);
    tokio::spawn(housekeeping::run(shared.clone()));
    tokio::spawn(http::run(shared.clone()));
    tokio::spawn(feed_watchdog(shared.clone()));
}

async fn serve_alone(shared: &Arc<Shared>, site: &Site) -> anyhow::Result<Next> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (path, local) = (site.socket_path(), site.listen_for_commands()?);
    let config = shared.snapshot().state.config.clone();
    let named = config.controller.hosts.iter().find(|(name, _)| Some(name) == site.name.as_ref());
    let remote = listen_as(named, config.controller.port, &site.run_dir)?;
    info!("serving on port {} and {}", remote.local_addr()?.port(), path.display());

    start_tasks(shared);
    tokio::spawn(commands::accept(shared.clone(), local));
    tokio::spawn(agents::accept(shared.clone(), remote));
    sd_notify::notify(&[NotifyState::Ready]).ok();
    let next = loop {
        tokio::select! {
            _ = terminate.recv() => break Next::Stop,
            _ = interrupt.recv() => break Next::Stop,
            () = shared.shutdown.notified() => break Next::Stop,
            () = shared.turn_to_replication.notified() => break Next::Again,
            _ = hangup.recv() => read_files_again(shared).await,
        }
    };
    info!("{}; running jobs go on", if next == Next::Stop { "stopping" } else { "turning replication on" });
    std::fs::remove_file(path).ok();
    Ok(next)
}

/// Serves for one term.
fn lead(
    site: &Arc<Site>,
    loaded: Loaded,
    lead: Arc<Lead>,
    mut errands: UnboundedReceiver<Errand>,
) -> anyhow::Result<()> {
    work(site, loaded, Some(lead.clone()), async |shared| {
        let mut hangup = signal(SignalKind::hangup())?;
        start_tasks(shared);
        let serve = async {
            loop {
                tokio::select! {
                    Some(errand) = errands.recv() => drop(tokio::spawn(run_errand(shared.clone(), errand))),
                    _ = hangup.recv() => drop(tokio::spawn(run_errand(shared.clone(), Errand::Reconfigure))),
                    () = shared.shutdown.notified() => return lead.stop_all().await,
                }
            }
        };
        tokio::select! {
            biased;
            () = lead.ended() => {}
            () = serve => {}
        }
        Ok(())
    })
}

async fn run_errand(shared: Arc<Shared>, errand: Errand) {
    match errand {
        Errand::Command(stream) => {
            if let Ok(stream) = tokio::net::UnixStream::from_std(stream) {
                commands::serve_connection(shared, stream).await;
            }
        }
        Errand::Agent(stream, version) => agents::serve_dialled(&shared, *stream, version).await,
        Errand::Reconfigure => read_files_again(&shared).await,
    }
}

async fn read_files_again(shared: &Arc<Shared>) {
    match changes::reconfigure(shared, callers::root(), shared.host.clone()).await {
        Ok(_) => changes::heed_replicate(shared),
        Err(failure) => warn!("keeping the old configuration: {failure} {}", failure.detail),
    }
}

/// systemd hears that all is well only when the loop has just answered.
async fn feed_watchdog(shared: Arc<Shared>) {
    watchdog::feed(|tell| shared.tell_loop(Input::Watchdog(tell))).await;
}
