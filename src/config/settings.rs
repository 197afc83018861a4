//! The configuration, as the rest of rota sees it: every default filled in and every name checked.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::power::{DynamicSettings, PowerSettings};
use crate::model::{
    Dialect, IndexSet, LogLevel, Memory, Name, NodeSpec, Partition, PreemptMode, Seconds, TimeLimit, TresWeights,
};

/// The names that choose between the two families of `qsub`.
pub const QSUB_DIALECTS: [(&str, Dialect); 4] = [
    ("pbs", Dialect::Pbs),
    ("torque", Dialect::Pbs),
    ("sge", Dialect::GridEngine),
    ("gridengine", Dialect::GridEngine),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub cluster_name: Name,
    pub controller: ControllerSettings,
    pub agent: AgentSettings,
    pub jobs: JobSettings,
    pub scheduling: SchedulingSettings,
    pub priority: PrioritySettings,
    pub accounting: AccountingSettings,
    /// In Slurm's order: by name, with numbers compared as numbers.
    pub nodes: Vec<NodeSpec>,
    /// In the order of the file.
    pub partitions: Vec<Partition>,
    pub licenses: Vec<(Name, u32)>,
    pub gres_types: Vec<Name>,
    pub mcs: McsSettings,
    /// Empty without `topology/tree`.
    pub switches: Vec<crate::model::Switch>,
    pub power: PowerSettings,
    pub dynamic: DynamicSettings,
    pub node_sets: BTreeMap<Name, NodeSet>,
}

/// A `NodeSet` line.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSet {
    /// Of those in the file.
    pub nodes: Vec<Name>,
    /// A node that is created later belongs if it has one of these.
    pub features: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct McsSettings {
    /// `MCSPlugin`.
    pub source: Option<McsSource>,
    /// Every job gets a label, and not only one that asks.
    pub enforced: bool,
    pub selection: McsSelection,
    /// The groups that may be labels, in the order of preference.
    pub groups: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum McsSource {
    User,
    Account,
    Group,
    Label,
}

/// When a job with a label shares nodes only with jobs of that label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum McsSelection {
    Never,
    #[default]
    OnDemand,
    Always,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControllerSettings {
    /// Each `SlurmctldHost`, as its name and the address to dial.
    pub hosts: Vec<(Name, Name)>,
    pub port: u16,
    pub state_dir: PathBuf,
    /// `SlurmUser`, who may do all that root may.
    pub admin_user: Name,
    /// `SlurmdTimeout`; zero never gives a node up.
    pub agent_timeout: Seconds,
    /// False for `ReturnToService=0`, if the file says so.
    pub return_to_service: bool,
    /// `ReconfigFlags=KeepPartInfo` or `KeepPartState`: a reconfigure keeps what `scontrol` set on partitions.
    pub keep_partition_edits: bool,
    pub mail_program: Option<PathBuf>,
    pub mail_domain: Option<Name>,
    /// `PrologSlurmctld` and `EpilogSlurmctld`. Each may be a pattern with `*`.
    pub prolog: Vec<PathBuf>,
    pub epilog: Vec<PathBuf>,
    /// `SlurmctldParameters=purge_after=TIME`: how long ended jobs are kept. `None` is for ever.
    pub purge_after: Option<Seconds>,
    /// `SlurmctldParameters=http=ADDRESS:PORT`.
    pub http: Option<String>,
    pub tokens: TokenSettings,
    /// `SlurmctldParameters=replicate`: each of `hosts` runs a controller, and one of them leads.
    pub replicates: bool,
    pub log_level: LogLevel,
    /// `JobCompType`, with `JobCompLoc`.
    pub completion: Option<(CompletionKind, PathBuf)>,
    /// `HealthCheckNodeState`. Empty is any.
    pub health_states: Vec<HealthState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionKind {
    File,
    Script,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthState {
    Idle,
    IdleInService,
    Mixed,
    Allocated,
}

/// One of `JobSubmitPlugins`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubmitPlugin {
    Lua,
    RequireTimeLimit,
    AllPartitions,
}

/// `AuthAltTypes=auth/jwt` and `AuthAltParameters`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenSettings {
    pub enabled: bool,
    /// `jwt_key`: the site's own HS256 key.
    pub key: Option<PathBuf>,
    /// `jwks`: an identity provider's public keys.
    pub provider_keys: Option<PathBuf>,
    pub user_claim: Option<Name>,
    pub max_lifespan: Option<Seconds>,
    pub only_superuser_creates: bool,
}

/// What the controller hands to each agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentSettings {
    /// `SlurmdSpoolDir`, with `%n` and `%h` still in it.
    pub spool_dir: String,
    /// A node may claim more than its host has.
    pub config_overrides: bool,
    pub kill_wait: Seconds,
    pub unkillable_timeout: Seconds,
    pub append_output: bool,
    /// `KillOnBadExit` and `WaitTime`: the defaults of `srun -K` and `srun -W`.
    pub kill_on_bad_exit: bool,
    pub wait_time: Seconds,
    pub mpi_default: Name,
    /// Each may be a pattern with `*`.
    pub prolog: Vec<String>,
    pub epilog: Vec<String>,
    pub task_prolog: Option<String>,
    pub task_epilog: Option<String>,
    pub hook_timeout: Option<Seconds>,
    pub health_check: Option<(String, Seconds)>,
    /// The `RLIMIT_*` numbers that jobs take over from their submitter.
    pub propagated_limits: Vec<u32>,
    pub tmp_fs: String,
    /// `TaskPlugin` names `task/affinity`.
    pub bind_tasks: bool,
    /// `None` where `ProctrackType` and `TaskPlugin` ask for no cgroups, or `CgroupPlugin=disabled`.
    pub cgroups: Option<CgroupSettings>,
    /// `proctrack/cgroup` without `SignalChildrenProcesses`: a user's signal to a step reaches only its tasks.
    #[serde(default)]
    pub signals_spare_children: bool,
    /// With `OverMemoryKill`, the longest time between two checks of a job's memory.
    #[serde(default)]
    pub memory_check: Option<Seconds>,
    /// `JobAcctGatherFrequency`, unless that is zero.
    #[serde(default)]
    pub sample_interval: Option<Seconds>,
    /// `SlurmdParameters=allow_gpu_strays`: a GPU is given out even while a process of no job is on it.
    #[serde(default)]
    pub allows_gpu_strays: bool,
    #[serde(default)]
    pub reboot_program: Option<String>,
    /// After its start, the agent checks the node only when the controller says to.
    #[serde(default)]
    pub checks_health_on_request: bool,
    #[serde(default)]
    pub unkillable_program: Option<String>,
    #[serde(default)]
    pub srun_prolog: Option<String>,
    #[serde(default)]
    pub srun_epilog: Option<String>,
    #[serde(default)]
    pub uses_pam: bool,
    /// `None` is the usual.
    #[serde(default)]
    pub log_level: Option<LogLevel>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CgroupSettings {
    pub constrain_cores: bool,
    pub constrain_ram: bool,
    pub constrain_swap: bool,
    pub constrain_devices: bool,
    pub allowed_ram_percent: f64,
    pub allowed_swap_percent: f64,
    pub max_ram_percent: f64,
    pub max_swap_percent: f64,
    pub min_ram_mb: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobSettings {
    /// `LaunchParameters=use_interactive_step`, and `InteractiveStepOptions`.
    pub uses_interactive_step: bool,
    pub interactive_step: String,
    pub first_job_id: u32,
    pub max_job_count: u32,
    /// One more than the highest index.
    pub max_array_size: u32,
    pub max_step_count: u32,
    /// How long `squeue` and `scontrol` go on showing an ended job.
    pub min_job_age: Seconds,
    pub requeue: bool,
    pub requeue_exit: IndexSet,
    pub requeue_exit_hold: IndexSet,
    pub kill_invalid_dependency: bool,
    pub over_time_limit: TimeLimit,
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub default_cpus_per_gpu: Option<u32>,
    pub default_memory_per_gpu: Option<u64>,
    pub enforce_partition_limits: EnforcePartitionLimits,
    pub idle_gpus: IdleGpuPolicy,
    /// In the order in which they see a job.
    pub submit_plugins: Vec<SubmitPlugin>,
    pub allows_cron: bool,
    /// `explicit_scancel`.
    pub spares_cron_jobs: bool,
    /// `PrologFlags=Contain`.
    pub has_extern_step: bool,
}

/// `gpu_idle_warn` and `gpu_idle_end`: each setting with its partition, in lower case, or with `None` for the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdleGpuPolicy {
    pub warn: Vec<(Option<Name>, Option<Seconds>)>,
    pub end: Vec<(Option<Name>, Option<Seconds>)>,
}

/// How long a job's GPUs may all be idle before its owner is warned, and before it is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleGpuLimits {
    pub warn: Option<Seconds>,
    pub end: Option<Seconds>,
}

impl IdleGpuPolicy {
    pub fn of(&self, partition: &str) -> IdleGpuLimits {
        let in_force = |settings: &[(Option<Name>, Option<Seconds>)]| {
            let applies = |own: &Option<Name>| own.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(partition));
            settings.iter().filter(|(own, _)| applies(own)).max_by_key(|(own, _)| own.is_some())?.1
        };
        IdleGpuLimits { warn: in_force(&self.warn), end: in_force(&self.end) }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Name> {
        self.warn.iter().chain(&self.end).filter_map(|(partition, _)| partition.as_ref())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EnforcePartitionLimits {
    #[default]
    No,
    Any,
    All,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SchedulingSettings {
    pub unit: AllocationUnit,
    /// `SelectTypeParameters` ends in `_Memory`.
    pub memory_is_consumable: bool,
    pub one_task_per_core: bool,
    pub least_loaded: bool,
    /// False for `sched/builtin`: nothing starts ahead of a waiting job on its nodes.
    pub backfill: bool,
    pub max_reservation: u32,
    pub default_duration: TimeLimit,
    pub duration_offset: Seconds,
    /// `bf_min_age_reserve`.
    pub min_age_to_reserve: Seconds,
    pub max_switch_wait: Seconds,
    pub backfill_order: BackfillOrder,
    /// Write the `schedule` file.
    pub monitor: bool,
    pub preempt_type: PreemptType,
    pub preempt_mode: PreemptMode,
    /// `PreemptMode` names `GANG`, which is only shown.
    pub gang: bool,
    pub preempt_exempt_time: Seconds,
    /// A victim without grace time gets its own `--signal` too.
    pub send_user_signal: bool,
}

impl SchedulingSettings {
    /// Without backfill there is no order but that of priority.
    pub fn is_responsive(&self) -> bool {
        self.backfill && self.backfill_order == BackfillOrder::Responsive
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AllocationUnit {
    Cpu,
    #[default]
    Core,
    Socket,
    /// `select/linear`.
    Node,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BackfillOrder {
    #[default]
    Priority,
    Shortest,
    /// The smallest first, within a start that is promised to the first job of each partition.
    Responsive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptType {
    #[default]
    None,
    PartitionTier,
    Qos,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PrioritySettings {
    /// False for `priority/basic`: first come, first served.
    pub multifactor: bool,
    pub weight_age: u32,
    pub weight_association: u32,
    pub weight_fair_share: u32,
    pub weight_job_size: u32,
    pub weight_partition: u32,
    pub weight_qos: u32,
    pub weight_tres: TresWeights,
    /// `PriorityParameters=idle_user_weight=N`.
    pub weight_idle_user: u32,
    pub max_age: Seconds,
    /// Zero never decays.
    pub decay_half_life: Seconds,
    pub favor_small: bool,
    pub dampening: u32,
    /// `PriorityUsageResetPeriod`, in upper case: `NONE`, `NOW`, `DAILY`, `WEEKLY`, `MONTHLY`, `QUARTERLY`, `YEARLY`.
    pub usage_reset: Name,
    /// `PriorityFlags`, in upper case.
    pub flags: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccountingSettings {
    /// `AccountingStorageEnforce`, with what each word implies.
    pub enforce_associations: bool,
    pub enforce_limits: bool,
    pub enforce_qos: bool,
    pub enforce_safe: bool,
    pub enforce_wckeys: bool,
    pub track_wckeys: bool,
    /// `AccountingStoreFlags`: what is kept for as long as its job's history.
    pub keep_scripts: bool,
    pub keep_environments: bool,
    /// `AccountingStorageTRES`, by the names of `Tres::iter`.
    pub tracked: Vec<Name>,
    pub private: PrivateData,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PrivateData {
    pub accounts: bool,
    pub jobs: bool,
    pub nodes: bool,
    pub partitions: bool,
    pub reservations: bool,
    pub usage: bool,
    pub users: bool,
    pub events: bool,
}

impl Config {
    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }
}
