//! What the agent knows of its host, and of which node that is.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use nix::unistd::Pid;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;

use super::node::Node;
use super::pool::Pool;
use super::{attach, gpu_watch, health, watch};
use crate::model::link::Registration;
use crate::model::{Hardware, Name, codec};
use crate::node::cgroup::Cgroup;
use crate::node::gpus::{self, Verdict};
use crate::node::hardware::{self, Topology};
use crate::node::host::Host;
use crate::node::os;
use crate::node::spool::Spool;
use crate::protocol::agent::{FromAgent, Welcome};
use crate::protocol::log_level;
use crate::protocol::uplink::Uplink;

const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

pub struct Agent {
    /// From `--name`.
    pub name: Option<Name>,
    /// With `-Z`, until the controller has welcomed it: a node that is deleted must not come back by itself.
    pub own_line: RefCell<Option<String>>,
    pub configuration: PathBuf,
    pub run_dir: PathBuf,
    /// The last welcome, with which a restarted agent finds its jobs while the controller is away.
    pub saved_welcome: PathBuf,
    pub launcher: Pid,
    pub topology: Topology,
    pub uplink: Uplink,
    pub pool: Rc<Pool>,
    /// The health check is due.
    pub check_due: Rc<Notify>,
    /// The log has said that cgroups cannot be had.
    pub lacks_cgroups: Cell<bool>,
    /// `None` until the controller has said which node this is, and on a host that is none.
    pub membership: RefCell<Option<Membership>>,
}

pub struct Membership {
    node: Rc<Node>,
    hardware: Hardware,
    /// Where other hosts reach the node's steps.
    port: u16,
}

impl Agent {
    pub fn node(&self) -> Option<Rc<Node>> {
        self.membership.borrow().as_ref().map(|membership| membership.node.clone())
    }

    /// Takes over the jobs in the spool without waiting for the controller, which may be away.
    pub async fn resume(self: &Rc<Self>) {
        let Ok(saved) = std::fs::read(&self.saved_welcome) else { return };
        if let Ok(welcome) = codec::decode::<Welcome>(&saved)
            && Spool::holds_attempts(&spool_dir(&welcome))
            && let Err(error) = self.configure(welcome).await
        {
            tracing::warn!("{error:#}");
        }
    }

    /// Becomes the node that the controller describes. The spool and the port stay as they first were.
    pub async fn configure(self: &Rc<Self>, welcome: Welcome) -> anyhow::Result<Rc<Node>> {
        // A file that cannot be opened would pass for a host without cgroups, and jobs would run without limits.
        while os::spare_descriptors().is_err() {
            tokio::time::sleep(SHORTAGE_PAUSE).await;
        }
        let _ = std::fs::write(&self.saved_welcome, codec::encode(&welcome));
        if self.membership.borrow().is_none() {
            let membership = self.join(&welcome).await?;
            self.membership.replace(Some(membership));
        }
        let node = self.node().context("the node has not joined its cluster")?;
        let known = node.host();
        anyhow::ensure!(
            (&known.cluster, &known.node.name) == (&welcome.cluster, &welcome.node.name),
            "this host was node {} of {} and has been renamed: remove {} and restart the agent",
            known.node.name,
            known.cluster,
            self.saved_welcome.display()
        );
        let host = self.describe_host(welcome, known.spool.clone());
        log_level::set(host.settings.log_level.unwrap_or_default());
        let checks = |host: &Host| (host.settings.health_check.clone(), host.settings.checks_health_on_request);
        if checks(&host) != checks(&known) {
            self.check_due.notify_one();
        }
        node.host.replace(Arc::new(host));
        gpu_watch::reconsider(&node).await;
        Ok(node)
    }

    async fn join(self: &Rc<Self>, welcome: &Welcome) -> anyhow::Result<Membership> {
        let directory = spool_dir(welcome);
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
        let (spool, incarnation) = Spool::open(&directory, boot.trim())
            .with_context(|| format!("cannot keep a spool in {}; check SlurmdSpoolDir", directory.display()))?;
        let listener = attach::listen(&welcome.node).context("cannot listen for the streams of steps")?;
        let port = listener.local_addr()?.port();
        let node = Rc::new(Node::new(self.describe_host(welcome.clone(), spool), self.pool.clone()));
        watch::adopt_all(&node)?;
        spawn_local(attach::serve(self.uplink.dialer.trust.clone(), node.clone(), listener));
        spawn_local(gpu_watch::watch_for_ever(node.clone()));
        spawn_local(health::check_for_ever(node.clone(), self.check_due.clone()));
        let hardware = Hardware { incarnation, ..hardware::describe(&self.topology, &welcome.settings.tmp_fs) };
        Ok(Membership { node, hardware, port })
    }

    fn describe_host(&self, Welcome { cluster, node, mut settings, .. }: Welcome, spool: Spool) -> Host {
        let cgroup = settings.cgroups.as_mut().and_then(|settings| {
            let made = Cgroup::for_node(&format!("{cluster}-{}", node.name), self.launcher, settings);
            let was_said = self.lacks_cgroups.replace(made.is_err());
            if !was_said && let Err(error) = &made {
                tracing::info!("jobs run without cgroups, so no limit is enforced by them: {error}");
            }
            made.ok()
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

    pub fn register(&self, node: &Node, outbox: &mpsc::UnboundedSender<FromAgent>) {
        let Some(Membership { hardware, port, .. }) = &*self.membership.borrow() else { return };
        let Verdict { detected, problems, warnings, faults } = node.gpus.verdict();
        let registration = Registration {
            hardware: Hardware { gpus: detected, ..hardware.clone() },
            held: node.holdings(),
            problems: [problems, node.problems()].concat(),
            gpu_faults: faults,
            gpus_unknown: !node.gpus.has_answer() && node.host().node.detect_gpus,
            warnings,
        };
        let _ = outbox.send(FromAgent::Register { registration, port: *port });
        node.report_to(outbox.clone());
    }
}

/// A directory of its own inside `SlurmdSpoolDir`, which other agents and a `slurmd` may share.
fn spool_dir(Welcome { cluster, node, settings, .. }: &Welcome) -> PathBuf {
    let shared = settings.spool_dir.replace("%n", &node.name).replace("%h", &node.hostname);
    Path::new(&shared).join(format!("rota-{cluster}-{}", node.name))
}
