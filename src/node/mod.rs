//! The node daemon, and everything that it runs.
//!
//! ```text
//! agent ── launcher ── shepherd ─┬─ batch script
//!                                └─ runner ── the tasks of a step
//! ```
//!
//! The agent talks to the controller and to commands. Nothing beneath it needs it to stay alive.

mod cgroup;
pub mod gpus;
pub mod hardware;
mod health;
mod host;
mod launcher;
pub mod limits;
mod link;
mod node;
mod notices;
pub mod os;
pub mod owner;
mod pool;
mod processes;
mod relay;
mod shepherd;
mod spool;
mod step;
mod users;
pub mod variables;
mod visits;
mod watch;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;

use self::cgroup::Cgroup;
use self::hardware::Topology;
use self::host::Host;
use self::launcher::Launcher;
use self::link::Dialer;
use self::node::Node;
use self::pool::{Line, Pool};
use self::relay::Relay;
pub use self::shepherd::hooks_matching;
use self::spool::Spool;
use crate::config;
use crate::model::link::Registration;
use crate::model::{Hardware, Name, codec};
use crate::protocol::agent::{FromAgent, Welcome};
use crate::protocol::tls::Trust;
use crate::protocol::{client, socket, watchdog};

/// How often a node with a device missing looks for it again.
const SEARCH_PAUSE: Duration = Duration::from_secs(2);

struct Agent {
    /// From `--name`.
    name: Option<Name>,
    configuration: PathBuf,
    run_dir: PathBuf,
    /// The last welcome, with which a restarted agent finds its jobs while the controller is away.
    memo: PathBuf,
    launcher: Pid,
    topology: Topology,
    dialer: Dialer,
    relay: Relay,
    pool: Rc<Pool>,
    reconfigured: Rc<Notify>,
    /// `None` until the controller has said which node this is, and on a host that is none.
    seat: RefCell<Option<Seat>>,
}

struct Seat {
    node: Rc<Node>,
    hardware: Hardware,
    problems: Vec<String>,
    /// Where other hosts reach the node's steps.
    port: u16,
}

/// Returns when it is told to stop, and leaves the jobs running. The process must have no other thread.
pub fn run(name: Option<Name>) -> anyhow::Result<()> {
    let launcher = Launcher::start().context("cannot start the launcher")?;
    limits::lift_open_files();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, serve(name, launcher));
    runtime.shutdown_background();
    result
}

async fn serve(name: Option<Name>, launcher: Launcher) -> anyhow::Result<()> {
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

    let (pool, launching) = Pool::new(Line::new(launcher.channel)?);
    let agent = Rc::new(Agent {
        name,
        configuration,
        memo: run_dir.join(format!("node-{label}")),
        launcher: launcher.pid,
        topology: Topology::find(),
        dialer: Dialer::new(
            trust,
            controller.hosts.into_iter().map(|(_, address)| address).collect(),
            controller.port,
            &run_dir,
        ),
        run_dir,
        relay: Relay::default(),
        pool: Rc::new(pool),
        reconfigured: Rc::default(),
        seat: RefCell::default(),
    });
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    let result = tokio::select! {
        error = agent.follow_controller() => Err(error),
        () = launching => Err(anyhow::anyhow!("the launcher has died, so no job can start: restart the agent")),
        () = relay::serve(&agent, commands) => Ok(()),
        () = agent.pool.thin_out() => Ok(()),
        () = watchdog::feed(|tell| tell()) => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    let _ = std::fs::remove_file(socket_path);
    // A job that is still in its prolog has yet to make its own cgroup there.
    let idle = agent.node().filter(|node| node.holdings().iter().all(|(attempt, _)| !node.is_running(*attempt)));
    idle.and_then(|node| node.host().cgroup.clone()).iter().for_each(Cgroup::remove_if_unused);
    result
}

impl Agent {
    fn node(&self) -> Option<Rc<Node>> {
        self.seat.borrow().as_ref().map(|seat| seat.node.clone())
    }

    /// Only with jobs in the remembered spool is there anything to do before the controller has spoken.
    async fn follow_controller(self: &Rc<Self>) -> anyhow::Error {
        let remembered = std::fs::read(&self.memo).ok().and_then(|bytes| codec::decode::<Welcome>(&bytes).ok());
        if let Some(welcome) = remembered.filter(|welcome| Spool::holds_attempts(&spool_dir(welcome))) {
            let _ = self.settle(welcome).await.inspect_err(|error| tracing::warn!("{error:#}"));
        }
        link::maintain(self).await
    }

    /// Becomes the node that the controller describes. The spool and the port stay as they first were.
    async fn settle(self: &Rc<Self>, welcome: Welcome) -> anyhow::Result<Rc<Node>> {
        let _ = std::fs::write(&self.memo, codec::encode(&welcome));
        if self.seat.borrow().is_none() {
            let seat = self.take_seat(&welcome).await?;
            self.seat.replace(Some(seat));
        }
        let node = self.node().context("the node has no seat")?;
        let known = node.host();
        anyhow::ensure!(
            (&known.cluster, &known.node.name) == (&welcome.cluster, &welcome.node.name),
            "this host was node {} of {} and has been renamed: remove {} and restart the agent",
            known.node.name,
            known.cluster,
            self.memo.display()
        );
        let host = self.describe_host(welcome, known.spool.clone());
        if host.settings.health_check != known.settings.health_check {
            self.reconfigured.notify_one();
        }
        node.host.replace(Arc::new(host));
        self.inspect(&node).await;
        Ok(node)
    }

    async fn take_seat(self: &Rc<Self>, welcome: &Welcome) -> anyhow::Result<Seat> {
        let directory = spool_dir(welcome);
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
        let (spool, incarnation) = Spool::open(&directory, boot.trim())
            .with_context(|| format!("cannot keep a spool in {}; check SlurmdSpoolDir", directory.display()))?;
        let listener = visits::listen(&welcome.node).context("cannot listen for the streams of steps")?;
        let port = listener.local_addr()?.port();
        let node = Node::adopt(self.describe_host(welcome.clone(), spool), self.pool.clone())?;
        spawn_local(visits::serve(self.dialer.trust.clone(), node.clone(), listener));
        spawn_local(health::check_for_ever(node.clone(), self.reconfigured.clone()));
        let hardware = Hardware { incarnation, ..hardware::describe(&self.topology, &welcome.settings.tmp_fs) };
        Ok(Seat { node, hardware, problems: Vec::new(), port })
    }

    fn describe_host(&self, Welcome { cluster, node, mut settings, .. }: Welcome, spool: Spool) -> Host {
        let cgroup = settings.cgroups.as_mut().and_then(|settings| {
            let made = Cgroup::for_node(&format!("{cluster}-{}", node.name), self.launcher, settings);
            made.inspect_err(|error| {
                tracing::info!("jobs run without cgroups, so no limit is enforced by them: {error}")
            })
            .ok()
        });
        Host {
            cluster,
            hostname: hardware::hostname(),
            run_dir: self.run_dir.clone().into(),
            configuration: self.configuration.clone().into(),
            cpus: self.topology.map(&node),
            gpus: gpus::of(&node),
            node,
            settings,
            spool,
            cgroup,
        }
    }

    /// Looks for the node's devices. True if the controller has to hear of a change.
    async fn inspect(&self, node: &Node) -> bool {
        let detected = match node.host().node.detect_gpus {
            true => gpus::detect_in_background(self.topology.clone()).await,
            false => Vec::new(),
        };
        let host = node.host();
        let gpus = gpus::of(&host.node);
        let problems = gpus::problems(&host.node, &gpus, &detected);
        if gpus != host.gpus {
            node.host.replace(Arc::new(Host { gpus, ..Host::clone(&host) }));
        }
        let mut seat = self.seat.borrow_mut();
        let Some(seat) = seat.as_mut().filter(|seat| seat.problems != problems || seat.hardware.gpus != detected)
        else {
            return false;
        };
        problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        (seat.problems, seat.hardware.gpus) = (problems, detected);
        true
    }

    /// While all is well only the device files are looked at, which wakes no driver.
    async fn await_other_hardware(&self, node: &Node, usual_pause: Duration) {
        loop {
            let is_troubled = self.seat.borrow().as_ref().is_some_and(|seat| !seat.problems.is_empty());
            tokio::time::sleep(if is_troubled { SEARCH_PAUSE } else { usual_pause }).await;
            let host = node.host();
            let lacks = |seat: &Seat| !gpus::problems(&host.node, &host.gpus, &seat.hardware.gpus).is_empty();
            let is_lacking = self.seat.borrow().as_ref().is_some_and(lacks);
            if (is_troubled || is_lacking) && self.inspect(node).await {
                return;
            }
        }
    }

    fn register(&self, node: &Node, outbox: &mpsc::UnboundedSender<FromAgent>) {
        let Some(Seat { hardware, problems, port, .. }) = &*self.seat.borrow() else { return };
        let registration =
            Registration { hardware: hardware.clone(), held: node.holdings(), problems: problems.clone() };
        let _ = outbox.send(FromAgent::Register { registration, port: *port });
        node.report_to(outbox.clone());
    }
}

/// A directory of its own inside `SlurmdSpoolDir`, which other agents and a `slurmd` may share.
fn spool_dir(Welcome { cluster, node, settings, .. }: &Welcome) -> PathBuf {
    let shared = settings.spool_dir.replace("%n", &node.name).replace("%h", &node.hostname);
    Path::new(&shared).join(format!("rota-{cluster}-{}", node.name))
}
