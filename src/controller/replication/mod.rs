//! Three or five controllers, each with a store of its own, which openraft keeps equal. A lone one runs none of this.
//!
//! The one that leads runs the daemon as a lone one would, for as long as its term lasts. Its store then hands each
//! commit to the others, as the rows that it writes. Nothing outside this module names a type of openraft's.

mod disk;
mod door;
mod founding;
mod lead;
mod log;
mod machine;
mod member;
mod messages;
mod network;
mod peers;
mod replica;
mod roster;
mod supervisor;
mod survey;
#[cfg(test)]
mod tests;
mod types;

use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tracing::{error, info};

use self::door::Door;
pub use self::lead::Lead;
pub use self::replica::Errand;
use self::replica::{Knowledge, Office, Replica};
use self::types::{CONFIGURATION, Host, IDENTITY, shared};
use super::site::{Next, Site, listen_as};
use crate::config::{self, Loaded, Sources};
use crate::model::Name;
use crate::protocol::dialer::Dialer;
use crate::protocol::uplink::Uplink;
use crate::protocol::watchdog;
use crate::store::{Store, StoreError};

/// After a term that could not begin.
const FAILED_TERM_PAUSE: Duration = Duration::from_secs(2);

const PEER_PATIENCE: Duration = Duration::from_secs(2);

/// Serves the cluster with this configuration until the term ends.
pub type Serve = fn(&Arc<Site>, Loaded, Arc<Lead>, UnboundedReceiver<Errand>) -> anyhow::Result<()>;

/// Such a store is never used alone, whatever the files say: the others may have gone on without it.
pub fn is_member(store: &Store) -> Result<bool, StoreError> {
    Ok(store.view()?.note(IDENTITY)?.is_some())
}

/// Agents dial any `SlurmctldHost`, and one that met a lone controller with an empty store would end its jobs.
pub fn check_may_work_alone(site: &Site, settings: &config::ControllerSettings) -> anyhow::Result<()> {
    let hosts = &settings.hosts;
    if hosts.len() < 2 || site.store.view()?.has_state()? {
        return Ok(());
    }
    let fix = "controllers work together only with SlurmctldParameters=replicate and three SlurmctldHost lines";
    let own = own_host(hosts, site.name.as_ref()).ok();
    if own.is_some_and(|own| *own != hosts[0]) {
        bail!("this is not the first SlurmctldHost and its store is empty, so it would end every running job; {fix}");
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let answers = |(_, address): &&(Name, Name)| {
        let dial = async { tokio::time::timeout(PEER_PATIENCE, site.trust.dial(address, settings.port)).await };
        matches!(runtime.block_on(dial), Ok(Ok(_)))
    };
    let running = hosts.iter().filter(|host| Some(*host) != own).find(answers);
    // A name that is still being looked up must not hold up the start.
    runtime.shutdown_background();
    match running {
        Some((name, _)) => bail!("controller {name} runs, and this one's store is empty; {fix}"),
        None => Ok(()),
    }
}

/// Which of the `SlurmctldHost` lines is this controller's.
pub fn own_host<'a>(hosts: &'a [(Name, Name)], name: Option<&Name>) -> anyhow::Result<&'a (Name, Name)> {
    if let Some(name) = name {
        return hosts.iter().find(|host| host.0 == *name).with_context(|| format!("no SlurmctldHost is named {name}"));
    }
    let hostname = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let named = hosts.iter().filter(|(name, _)| name.split('.').next() == hostname.split('.').next());
    let addressed = hosts.iter().filter(|(_, address)| UdpSocket::bind((address.as_str(), 0)).is_ok());
    match Vec::from_iter(named)[..] {
        [host] => Ok(host),
        _ => match Vec::from_iter(addressed)[..] {
            [host] => Ok(host),
            _ => {
                bail!("cannot tell which SlurmctldHost this host, {hostname}, is; say it with `rota controller --name`")
            }
        },
    }
}

/// Takes part until the controller is to stop, or replication is turned off.
pub fn run(site: &Arc<Site>, serve: Serve) -> anyhow::Result<Next> {
    let (own, sources) = Sources::read(&site.config_path)?;
    let settings = &own.config.controller;
    // A host whose line has been taken out of its own files is still a member until the others have dismissed it.
    let stored = ruling(site).ok().map(|loaded| loaded.config.controller.hosts).unwrap_or_default();
    let name = site.name.as_ref();
    let host = own_host(&settings.hosts, name).or_else(|error| own_host(&stored, name).or(Err(error)))?;
    site.store.remove_incoming()?;

    let runtime = || Builder::new_current_thread().enable_all().max_blocking_threads(8).build();
    let (raft_runtime, door_runtime) = (runtime()?, runtime()?);
    let (recoveries, asked_to_recover) = mpsc::channel(1);
    let replica = Arc::new(Replica {
        site: site.clone(),
        host: host.into(),
        port: settings.port,
        started_with: sources.digest(),
        runtime: raft_runtime.handle().clone(),
        lasting: door_runtime.handle().clone(),
        member: Default::default(),
        office: Default::default(),
        in_office: Default::default(),
        ending: Default::default(),
        recoveries,
        knowledge: Knowledge { own_hosts: survey::hosts_of(&own), ..Knowledge::default() }.into(),
    });
    open_door(&replica, &door_runtime)?;
    let supervised = supervisor::run(replica.clone(), asked_to_recover);
    std::thread::scope(|scope| {
        let raft = std::thread::Builder::new().name("raft".into()).spawn_scoped(scope, || {
            let _ends = EndsAll(&replica);
            raft_runtime.block_on(supervised);
        })?;
        let (_open, closed) = tokio::sync::oneshot::channel::<()>();
        let _ends = EndsAll(&replica);
        std::thread::Builder::new().name("door".into()).spawn_scoped(scope, || door_runtime.block_on(closed))?;
        lead_when_elected(&replica, &own, serve);
        raft.join().map_err(|_| anyhow::anyhow!("replication has panicked"))
    })?;
    door_runtime.shutdown_background();
    raft_runtime.shutdown_background();
    site.store.set_quorum(None);
    std::fs::remove_file(site.socket_path()).ok();
    Ok(replica.ending.borrow().unwrap_or(Next::Stop))
}

/// A thread that panics must not leave the others to run on as half a controller.
struct EndsAll<'a>(&'a Replica);

impl Drop for EndsAll<'_> {
    fn drop(&mut self) {
        self.0.end(Next::Again);
    }
}

fn open_door(replica: &Arc<Replica>, runtime: &Runtime) -> anyhow::Result<()> {
    let (site, Host { name, address }, _entered) = (&replica.site, &replica.host, runtime.enter());
    let local = site.listen_for_commands()?;
    let remote = listen_as(Some(&(name.clone(), address.clone())), replica.port, &site.run_dir)?;
    info!("controller {name} is on port {} and {}", replica.port, site.socket_path().display());
    let addresses = replica.hosts().into_iter().map(|host| host.address).collect();
    let uplink = Uplink::new(Dialer::new(site.trust.clone(), addresses, replica.port, &site.run_dir), "controller");
    let door = Arc::new(Door { replica: replica.clone(), uplink, users: Default::default() });
    runtime.spawn(door.clone().accept_commands(local));
    runtime.spawn(door.accept_daemons(remote));

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Only a leader acts on it.
    let _hangups = signal(SignalKind::hangup())?;
    let replica = replica.clone();
    runtime.spawn(async move {
        // In a term, it is the loop that has to show that it is alive.
        let by_way_of_raft = |tell: fn()| {
            if replica.office.borrow().is_none() {
                replica.runtime.spawn(async move { tell() });
            }
        };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = watchdog::feed(by_way_of_raft) => {}
        }
        info!("stopping; running jobs go on");
        replica.end(Next::Stop);
    });
    sd_notify::notify(&[NotifyState::Ready]).ok();
    Ok(())
}

fn lead_when_elected(replica: &Arc<Replica>, own: &Loaded, serve: Serve) {
    let (site, runtime) = (&replica.site, &replica.runtime);
    let elected = async || {
        tokio::select! {
            biased;
            _ = replica.ended() => None,
            elected = async { (Lead::next(replica).await, replica.in_office.lock().await) } => Some(elected),
        }
    };
    while let Some((lead, in_office)) = runtime.block_on(elected()) {
        let (lead, (errands, to_do)) = (Arc::new(lead), mpsc::unbounded_channel());
        let term = lead.term();
        site.store.set_quorum(Some(lead.clone()));
        // A newer release may refuse what an older one took, and only a leader can be given other files.
        let loaded = ruling(site).or_else(|error| {
            error!("the configuration in force cannot be used ({error:#}), so this controller's own files are");
            anyhow::Ok(config::load(&site.config_path)?)
        });
        let served = loaded.and_then(|mut loaded| {
            // These are about this host, whoever's files are in force.
            loaded.config.controller.state_dir = site.state_dir.clone();
            loaded.config.controller.port = own.config.controller.port;
            info!("this controller leads, in term {}", term.number);
            replica.office.send_replace(Some(Office { term, errands }));
            serve(site, loaded, lead.clone(), to_do)
        });
        lead.resign();
        replica.office.send_replace(None);
        drop(in_office);
        match served {
            Ok(()) => info!("this controller no longer leads"),
            Err(error) => {
                error!("this controller cannot lead, and leaves that to another: {error:#}");
                runtime.block_on(async {
                    tokio::select! {
                        () = lead.member.stand_back() => {}
                        _ = replica.ended() => {}
                    }
                });
                std::thread::sleep(FAILED_TERM_PAUSE);
            }
        }
    }
}

/// The configuration in force is in the store, so a change of leader changes no setting.
fn ruling(site: &Site) -> anyhow::Result<Loaded> {
    let sources: Sources = shared(&site.store.view()?, CONFIGURATION)?.context("the store has no configuration")?;
    Ok(sources.load()?)
}
