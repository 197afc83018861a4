//! Containment with cgroup v2, beneath the agent's own cgroup or the one that `ROTA_CGROUP` names:
//!
//! ```text
//! OWN/daemons                        the agent and its shepherds
//! OWN/CLUSTER-NODE/job-7-0/batch
//! OWN/CLUSTER-NODE/job-7-0/step-0
//! OWN/CLUSTER-NODE/job-7-0/extern      logins that the ssh guard has let in
//! ```

mod device_filter;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::config::CgroupSettings;
use crate::model::{IndexSet, Name};
use crate::protocol::socket::make_directory;

pub const EXTERN: &str = "extern";
const MOUNT: &str = "/sys/fs/cgroup";
const LOGIN_KILLS: u32 = 250;
const LOGIN_KILL_PAUSE: std::time::Duration = std::time::Duration::from_millis(20);
/// A cgroup that hands controllers down can hold no process itself.
const DAEMONS: &str = "daemons";
/// Names a cgroup that is delegated for jobs alone, and that the agent stays out of. systemd before 254 cannot start
/// a service again while its own cgroup hands controllers down to running jobs.
const HOME_VARIABLE: &str = "ROTA_CGROUP";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup(OsString);

/// What a cgroup holds its processes to. An empty field is no limit.
#[derive(Default)]
pub struct Confinement {
    /// By the kernel's numbers.
    pub cpus: IndexSet,
    pub memory_bytes: Option<u64>,
    pub swap_bytes: Option<u64>,
    pub denied_devices: Vec<Name>,
}

/// The kernel killed a process for want of memory.
pub struct OomKill {
    pub limit_mb: Option<u64>,
    pub peak_mb: Option<u64>,
}

impl Cgroup {
    /// Makes the parent of a node's jobs, and takes out of `settings` what this host cannot enforce, saying so.
    pub fn for_node(name: &str, launcher: Pid, settings: &mut CgroupSettings) -> io::Result<Self> {
        if statfs(MOUNT)?.filesystem_type() != CGROUP2_SUPER_MAGIC {
            return Err(io::Error::other(format!("{MOUNT} is not cgroup v2")));
        }
        let (own, daemons) = match std::env::var_os(HOME_VARIABLE) {
            Some(named) => (Self(named), vec![launcher]),
            None => (Self::of_agent()?, vec![Pid::this(), launcher]),
        };
        let leaf = own.make(DAEMONS)?;
        daemons.iter().try_for_each(|pid| leaf.write("cgroup.procs", pid))?;
        let node = own.make(name)?;

        let enable = |controller: &str| {
            let enabled = own.enable(controller).and_then(|()| node.enable(controller));
            if let Err(error) = &enabled {
                tracing::warn!(
                    "{controller} limits are not enforced: {error}; give the agent a cgroup of its own, as systemd \
                     does with Delegate=yes"
                );
            }
            enabled.is_ok()
        };
        settings.constrain_cores = settings.constrain_cores && enable("cpuset");
        if (settings.constrain_ram || settings.constrain_swap) && !enable("memory") {
            (settings.constrain_ram, settings.constrain_swap) = (false, false);
        }
        if settings.constrain_devices
            && let Err(error) = device_filter::probe()
        {
            tracing::warn!("jobs can open each other's devices: a device filter cannot be loaded: {error}");
            settings.constrain_devices = false;
        }
        Ok(node)
    }

    fn of_agent() -> io::Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let mut own =
            Path::new(MOUNT).join(membership.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or(""));
        if own.ends_with(DAEMONS) {
            own.pop();
        }
        Ok(Self(own.into()))
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.path(name).into())
    }

    fn make(&self, name: &str) -> io::Result<Self> {
        let child = self.child(name);
        child.create().map(|()| child)
    }

    pub fn create(&self) -> io::Result<()> {
        make_directory(Path::new(&self.0), 0o755).map_err(|error| self.blame("", error))
    }

    /// Makes a job's cgroup, whose children are its steps.
    pub fn create_for_job(&self, confinement: &Confinement) -> io::Result<()> {
        self.create_within(confinement)?;
        let controllers = fs::read_to_string(self.path("cgroup.controllers"))?;
        controllers.split_whitespace().try_for_each(|controller| self.enable(controller))
    }

    pub fn create_within(&self, confinement: &Confinement) -> io::Result<()> {
        self.create()?;
        if !confinement.cpus.is_empty() {
            self.write("cpuset.cpus", &confinement.cpus)?;
        }
        if let Some(bytes) = confinement.memory_bytes {
            self.write("memory.max", bytes)?;
        }
        // A kernel that counts no swap has no such file.
        if let Some(bytes) = confinement.swap_bytes
            && self.path("memory.swap.max").exists()
        {
            self.write("memory.swap.max", bytes)?;
        }
        if !confinement.denied_devices.is_empty() {
            device_filter::deny(&File::open(&self.0)?, &confinement.denied_devices)
                .map_err(|error| self.blame("", error))?;
        }
        Ok(())
    }

    /// Moves the calling process here.
    pub fn join(&self) -> io::Result<()> {
        self.write("cgroup.procs", 0)
    }

    pub fn take(&self, process: Pid) -> io::Result<()> {
        self.write("cgroup.procs", process)
    }

    /// Removes a job's cgroup, after killing the logins in it. They are no children of the shepherd's, and one may join
    /// until the cgroup is gone.
    pub fn remove_with_logins(&self) {
        let logins = self.child(EXTERN);
        for _ in 0..LOGIN_KILLS {
            self.remove();
            if !self.exists() || !logins.exists() {
                return;
            }
            logins.kill();
            logins.members().into_iter().for_each(|pid| crate::node::os::kill(pid, libc::SIGKILL));
            std::thread::sleep(LOGIN_KILL_PAUSE);
        }
    }

    pub fn freeze(&self, frozen: bool) -> io::Result<()> {
        self.write("cgroup.freeze", u8::from(frozen))
    }

    /// Kernels before 5.14 cannot, so callers also signal each process.
    pub fn kill(&self) {
        let _ = self.write("cgroup.kill", 1);
    }

    pub fn exists(&self) -> bool {
        Path::new(&self.0).exists()
    }

    pub fn is_populated(&self) -> io::Result<bool> {
        match fs::read_to_string(self.path("cgroup.events")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            events => Ok(events?.lines().any(|line| line == "populated 1")),
        }
    }

    /// The processes here and beneath.
    pub fn members(&self) -> Vec<Pid> {
        let own = fs::read_to_string(self.path("cgroup.procs")).unwrap_or_default();
        let own = own.lines().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw);
        own.chain(self.children().flat_map(|child| child.members())).collect()
    }

    pub fn oom_kill(&self) -> Option<OomKill> {
        self.number("memory.events", "oom_kill ").filter(|kills| *kills > 0)?;
        let parent = Self(Path::new(&self.0).parent()?.into());
        let limit = self.number("memory.max", "").or_else(|| parent.number("memory.max", ""));
        let megabytes = |bytes: u64| bytes >> 20;
        Some(OomKill { limit_mb: limit.map(megabytes), peak_mb: self.number("memory.peak", "").map(megabytes) })
    }

    /// Removes it with all beneath it, as far as they are empty.
    pub fn remove(&self) {
        for child in self.children() {
            child.remove();
        }
        self.remove_if_unused();
    }

    pub fn remove_if_unused(&self) {
        let _ = fs::remove_dir(&self.0);
    }

    fn children(&self) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| Self(entry.path().into()))
    }

    fn enable(&self, controller: &str) -> io::Result<()> {
        self.write("cgroup.subtree_control", format_args!("+{controller}"))
    }

    fn number(&self, file: &str, key: &str) -> Option<u64> {
        fs::read_to_string(self.path(file)).ok()?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
    }

    /// The kernel takes each `write` as a whole value.
    fn write(&self, file: &str, value: impl std::fmt::Display) -> io::Result<()> {
        let opened = File::options().write(true).open(self.path(file));
        opened
            .and_then(|mut opened| opened.write_all(value.to_string().as_bytes()))
            .map_err(|error| self.blame(file, error))
    }

    fn blame(&self, file: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.path(file).display()))
    }

    fn path(&self, name: &str) -> PathBuf {
        Path::new(&self.0).join(name)
    }
}
