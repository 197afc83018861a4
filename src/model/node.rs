//! Nodes: what they have, and what state they are in.

use serde::{Deserialize, Serialize};

use super::{GpuRuntime, IndexSet, Name, Timestamp};

/// A node as the configuration describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSpec {
    pub name: Name,
    pub hostname: Name,
    pub address: Name,
    /// Where the agent listens for the streams of steps.
    pub port: u16,
    pub cpus: u32,
    pub boards: u32,
    /// On all boards together.
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub memory_mb: u64,
    /// `MemSpecLimit`: kept for the system.
    pub reserved_memory_mb: u64,
    /// `CoreSpecCount` and `CpuSpecList`: kept for the system.
    pub reserved_cpus: IndexSet,
    pub tmp_disk_mb: u64,
    pub weight: u32,
    pub features: Vec<Name>,
    /// One entry for each name and kind, in the order of their devices.
    pub gres: Vec<GresSpec>,
    /// Set where `gres.conf` asks for GPUs to be detected on this node.
    pub detect_gpus: bool,
    /// A `State=` other than idle or unknown on its line or in `DownNodes`, with the reason.
    pub initial: Option<(InitialState, Name)>,
    pub comment: Option<Name>,
    /// Those that are told of a job's GPUs, where `gres.conf` says. Otherwise the cards decide.
    #[serde(default)]
    pub gpu_runtimes: Option<Vec<GpuRuntime>>,
    /// Those above it, from the top.
    #[serde(default)]
    pub switches: Vec<Name>,
    /// `State=CLOUD`: it is off until a job needs it.
    #[serde(default)]
    pub is_cloud: bool,
    /// It is not in the file, and was created while the cluster ran.
    #[serde(default)]
    pub is_dynamic: bool,
}

/// A line of `topology.conf`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub name: Name,
    /// A leaf's is 0.
    pub level: u32,
    pub link_speed: u32,
    /// All that are beneath it.
    pub nodes: Vec<Name>,
    pub children: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InitialState {
    Down,
    Drain,
    Future,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GresSpec {
    pub name: Name,
    pub kind: Option<Name>,
    pub count: u64,
    /// Either `count` of them or none. Parts of GPUs have none.
    pub devices: Vec<Device>,
    /// `no_consume`: jobs need it to be there and do not use it up.
    pub inexhaustible: bool,
    /// For parts of GPUs: how many the GPU of each file has. If empty, they are spread evenly.
    #[serde(default)]
    pub parts: Vec<(Name, u64)>,
    /// For parts of GPUs: `one_sharing` or `all_sharing`.
    #[serde(default)]
    pub one_gpu: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub files: Vec<Name>,
    /// The cores nearest to it, numbered by socket then core. Empty if unknown.
    pub cores: IndexSet,
    /// The strength of its link to each of the node's devices of the same name; -1 for itself. Empty if unknown.
    pub links: Vec<i32>,
    /// The UUID of a MIG instance that was detected.
    #[serde(default)]
    pub instance: Option<Name>,
}

/// What the controller remembers of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Runs nothing.
    pub down: Option<Notice>,
    /// Finishes its jobs and takes no more.
    pub drain: Option<Notice>,
    /// What its agent last said of it.
    pub hardware: Option<Hardware>,
    /// From `ResumeAfter`.
    #[serde(default)]
    pub resume_at: Option<Timestamp>,
    /// `None` while it is on.
    #[serde(default)]
    pub power: Option<Power>,
    #[serde(default)]
    pub power_request: Option<PowerRequest>,
    #[serde(default)]
    pub reboot: Option<Box<Reboot>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub cause: NoticeCause,
    pub reason: Name,
    pub by: Name,
    pub at: Timestamp,
}

/// Decides what lifts a notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoticeCause {
    /// Lifted by an administrator.
    Admin,
    /// A failed prolog, epilog or launch; lifted by an administrator.
    Fault,
    /// Lifted when the agent is back, unless `ReturnToService=0`.
    Silent,
    /// The node has less than its line says; lifted when it reports enough.
    Mismatch,
    /// A process will not die; lifted when it is gone.
    Stuck,
    /// From the configuration; lifted by an administrator or when the line changes.
    Configured,
}

impl NoticeCause {
    /// The others lift by themselves.
    pub fn waits_for_admin(self) -> bool {
        matches!(self, Self::Admin | Self::Fault | Self::Configured)
    }
}

/// A host as its agent finds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub cpus: u32,
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub memory_mb: u64,
    pub tmp_disk_mb: u64,
    /// GPUs found by asking the driver, in the order that numbers them.
    pub gpus: Vec<GresSpec>,
    pub architecture: Name,
    pub os: Name,
    pub version: Name,
    pub booted: Timestamp,
    pub agent_started: Timestamp,
    /// Changes when the node reboots or loses its spool: what it was told before is then gone.
    pub incarnation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Power {
    /// `SuspendProgram` has been run, and the node is taken to be off by then.
    Stopping(Timestamp),
    Off,
    /// `ResumeProgram` has been run, and the node is set down unless it is back by then.
    Starting(Timestamp),
}

/// What an administrator has asked for, and has yet to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PowerRequest {
    Up,
    /// Once it is idle.
    Down,
    /// The same, and it takes no more jobs.
    DownSoon,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reboot {
    pub notice: Notice,
    /// `ASAP`: the node takes no more jobs.
    pub drains: bool,
    pub next: Option<NextState>,
    /// When `RebootProgram` was called for.
    pub issued: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NextState {
    Resume,
    Down,
}

impl NodeStatus {
    /// Finishes its jobs and takes no more, for whatever reason.
    pub fn is_draining(&self) -> bool {
        self.drain.is_some()
            || self.power_request == Some(PowerRequest::DownSoon)
            || self.reboot.as_ref().is_some_and(|reboot| reboot.drains)
    }

    pub fn reboot_issued(&self) -> Option<Timestamp> {
        self.reboot.as_ref()?.issued
    }

    /// For the audit trail: its state, whatever runs on it, and the reason.
    pub fn in_words(&self) -> (String, Name) {
        let words = [
            (self.down.is_some(), "DOWN"),
            (self.is_draining(), "DRAIN"),
            (self.reboot.is_some() && self.reboot_issued().is_none(), "REBOOT_REQUESTED"),
            (self.reboot_issued().is_some(), "REBOOT_ISSUED"),
            (self.power_request == Some(PowerRequest::Up), "POWER_UP"),
            (matches!(self.power_request, Some(PowerRequest::Down | PowerRequest::DownSoon)), "POWER_DOWN"),
            (matches!(self.power, Some(Power::Stopping(_))), "POWERING_DOWN"),
            (self.power == Some(Power::Off), "POWERED_DOWN"),
            (matches!(self.power, Some(Power::Starting(_))), "POWERING_UP"),
        ];
        let set: Vec<_> = words.into_iter().filter_map(|(is_set, word)| is_set.then_some(word)).collect();
        let state = if set.is_empty() { "UP".into() } else { set.join("+") };
        (state, self.notice().map(|notice| notice.reason.clone()).unwrap_or_default())
    }

    /// Whether its agent is expected to be away.
    pub fn is_excused(&self) -> bool {
        self.power.is_some() || self.reboot_issued().is_some()
    }

    /// The latest word on why it is out of service, or is to be. A person's reason says more than silence does.
    pub fn notice(&self) -> Option<&Notice> {
        let reboot = self.reboot.iter().map(|reboot| &reboot.notice);
        self.down
            .iter()
            .chain(&self.drain)
            .chain(reboot)
            .max_by_key(|notice| (notice.cause.waits_for_admin(), notice.at))
    }
}
