//! One node: its health, and the running jobs on it. Only its status is stored.

use std::sync::Arc;

use super::inventory::Machine;
use crate::config::{AllocationUnit, Config};
use crate::model::{
    Attempt, GPU, GpuFault, Grant, GresSpec, Hardware, IndexSet, Job, NodeSpec, NodeStatus, Oversubscribe, Partition,
    Power, Run, Seconds, Sharing, Timestamp,
};
use crate::scheduler::jobs::ExpectedEnd;
use crate::scheduler::timeline::{Profile, Resources};

#[derive(Clone, Debug)]
pub struct Node {
    pub status: NodeStatus,
    pub link: Link,
    /// Attempts that still run on it though the scheduler has given them up. It gets no work until they are gone.
    pub strays: Vec<Attempt>,
    /// The faults that its agent last reported.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// Why GPUs of it are given to no job, and since when.
    pub withheld: Option<(Vec<GpuFault>, Timestamp)>,
    pub tenants: Vec<Tenant>,
    /// What its tenants leave free.
    pub profile: Arc<Profile>,
    pub last_busy: Option<Timestamp>,
    /// When it last came up, or the scheduler did.
    pub up_since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Connected,
    /// Its agent is there, but has no version in common with the controller. `Node::problems` says so.
    Incompatible,
    SilentSince(Timestamp),
}

/// A running or suspended job's part of a node.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub job: Arc<Job>,
    /// Which of the run's grants is on this node.
    pub(in crate::scheduler) position: usize,
    pub amounts: Resources,
    pub end: ExpectedEnd,
    /// Its CPUs may be given to other jobs too.
    pub shares_cpus: bool,
    /// Keeps other users off the node.
    pub excludes_users: bool,
    pub excludes_labels: bool,
}

impl Node {
    pub fn new(machine: &Machine, now: Timestamp) -> Self {
        Self {
            status: NodeStatus::default(),
            link: Link::SilentSince(now),
            strays: Vec::new(),
            problems: Vec::new(),
            warnings: Vec::new(),
            withheld: None,
            tenants: Vec::new(),
            profile: Arc::new(Profile::new(&machine.capacity)),
            last_busy: None,
            up_since: now,
        }
    }

    /// Worth planning on, even if its agent is away for the moment or it is switched off.
    pub fn is_in_service(&self) -> bool {
        let status = &self.status;
        status.down.is_none() && !status.is_draining() && (status.hardware.is_some() || status.power.is_some())
    }

    /// Can be given a job now, which may have to wait for it to boot.
    pub fn is_ready(&self) -> bool {
        self.is_in_service() && (self.is_up() || self.is_asleep())
    }

    /// Its agent can be told to launch a job.
    pub fn is_up(&self) -> bool {
        self.link == Link::Connected && self.strays.is_empty() && !self.status.is_excused()
    }

    /// Off, or on its way up.
    pub fn is_asleep(&self) -> bool {
        matches!(self.status.power, Some(Power::Off | Power::Starting(_)))
    }

    /// When it is expected to be up, if it is switched on as soon as it can be.
    pub fn up_at(&self, machine: &Machine, now: Timestamp) -> Timestamp {
        let boot = machine.power.resume_timeout;
        let at = match (self.status.power, self.status.reboot_issued()) {
            (Some(Power::Stopping(until)), _) => until + boot,
            (Some(Power::Off), _) => now + boot,
            (Some(Power::Starting(until)), _) => until,
            (None, Some(issued)) => issued + boot,
            (None, None) => now,
        };
        at.max(now)
    }

    /// When it is to be set down, if its agent stays silent for `timeout`.
    pub fn gives_up_at(&self, timeout: Seconds) -> Option<Timestamp> {
        let Link::SilentSince(since) = self.link else { return None };
        (timeout > 0 && self.status.down.is_none() && !self.status.is_excused()).then(|| since + timeout)
    }

    pub fn gpu_faults(&self) -> &[GpuFault] {
        self.withheld.as_ref().map_or(&[], |(faults, _)| faults)
    }

    pub fn withheld_gpus(&self) -> IndexSet {
        self.gpu_faults().iter().map(|fault| fault.gpu).collect()
    }

    /// The faults of its GPUs in one line. Those with the same cause are named together.
    pub fn describe_gpu_faults(&self) -> Option<String> {
        let alike = self.gpu_faults().chunk_by(|a, b| a.cause == b.cause).map(|alike| {
            format!("GPU {} {}", IndexSet::from_iter(alike.iter().map(|fault| fault.gpu)), alike[0].cause)
        });
        alike.reduce(|all, next| all + "; " + &next)
    }

    pub fn free(&self) -> &[i64] {
        self.profile.at(Timestamp(i64::MIN))
    }
}

impl Tenant {
    pub fn run(&self) -> &Run {
        self.job.active().expect("only active jobs are tenants")
    }

    pub fn grant(&self) -> &Grant {
        &self.run().nodes[self.position]
    }

    pub fn is_suspended(&self) -> bool {
        self.run().suspension.is_some()
    }
}

/// Whether a job gets its nodes whole.
pub fn is_exclusive(config: &Config, partition: &Partition, sharing: Sharing) -> bool {
    sharing == Sharing::Exclusive
        || partition.oversubscribe == Oversubscribe::Exclusive
        || config.scheduling.unit == AllocationUnit::Node
}

/// How many jobs may use each of a job's CPUs.
pub fn sharers(partition: &Partition, sharing: Sharing) -> u32 {
    match (partition.oversubscribe, sharing) {
        (_, Sharing::Exclusive) => 1,
        (Oversubscribe::Force(jobs), _) | (Oversubscribe::Yes(jobs), Sharing::Oversubscribe) => jobs.clamp(1, 1024),
        _ => 1,
    }
}

/// Kernels and firmware take a little more memory from one boot to the next.
const MEMORY_TOLERANCE_PERCENT: u64 = 5;

/// What the node has less of than its line in the configuration says.
pub fn shortfall(spec: &NodeSpec, found: &Hardware) -> Option<String> {
    let count = |pools: &[GresSpec]| {
        pools.iter().filter(|pool| pool.name == GPU).map(|pool| pool.count).fold(0, u64::saturating_add)
    };
    let (gpus, found_gpus) = (count(&spec.gres), count(&found.gpus));
    let has_files = spec.gres.iter().any(|pool| pool.name == GPU && !pool.devices.is_empty());
    if found.cpus < spec.cpus {
        Some(format!("Low CPUs (reported:{} < configured:{})", found.cpus, spec.cpus))
    } else if found.memory_mb < spec.memory_mb - spec.memory_mb / 100 * MEMORY_TOLERANCE_PERCENT {
        Some(format!("Low RealMemory (reported:{} < configured:{})", found.memory_mb, spec.memory_mb))
    } else if spec.detect_gpus && !has_files && found_gpus < gpus {
        Some(format!("gres/gpu count reported lower than configured ({found_gpus} < {gpus})"))
    } else {
        None
    }
}
