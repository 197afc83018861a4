//! A job as it was asked for.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Bytes, Constraint, Name, Needs, Seconds, TimeLimit, Timestamp};

/// Changed only by `scontrol update`. The tasks of an array share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: Name,
    pub kind: JobKind,
    /// Empty in a submission for the default partition; never empty afterwards.
    pub partitions: Arc<[Name]>,
    pub account: Option<Name>,
    pub qos: Option<Name>,
    pub reservation: Option<Name>,
    pub wckey: Option<Name>,
    pub comment: Option<Name>,
    pub admin_comment: Option<Name>,
    pub needs: Needs,
    pub time_limit: Option<TimeLimit>,
    pub time_min: Option<Seconds>,
    pub deadline: Option<Timestamp>,
    pub nice: i32,
    /// `None` leaves it to `JobRequeue`.
    pub requeue: Option<bool>,
    /// `None` leaves it to `DependencyParameters`.
    pub kill_on_invalid_dependency: Option<bool>,
    /// Carry on when a node other than the first fails.
    pub no_kill: bool,
    pub warning: Option<Warning>,
    pub mail: Option<Box<Mail>>,
    pub files: Arc<Files>,
    pub origin: Origin,
    #[serde(default)]
    pub annotations: Option<Box<Annotations>>,
    /// `--batch`: the script runs on one of the job's nodes that has these features, if there is one.
    #[serde(default)]
    pub batch_features: Option<Box<Constraint>>,
    /// What an operator has added to the priority.
    #[serde(default)]
    pub site_factor: i32,
    /// Set by the scheduler.
    #[serde(default)]
    pub component: Option<Box<super::Component>>,
}

/// Options that few jobs have. All but `switches` and `cron` are kept only to be shown again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Annotations {
    pub extra: Option<Name>,
    pub network: Option<Name>,
    pub profile: Option<Name>,
    pub gpu_bind: Option<Name>,
    pub gpu_frequency: Option<Name>,
    /// The most switches, and how long to wait for so few.
    pub switches: Option<(u32, Seconds)>,
    #[serde(default)]
    pub cron: Option<Cron>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobKind {
    /// Runs a script on its first node.
    #[default]
    Batch,
    /// An allocation for `srun` or `salloc`, which ends when that client does.
    Attended,
    /// `salloc --no-shell`: lasts until it is cancelled or its time is up.
    Detached,
}

/// `--signal`: a signal some time before the time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub signal: i32,
    pub seconds_before: u32,
    /// To the batch shell alone, instead of the steps.
    pub batch_only: bool,
    /// `R:`. The job may run into a reservation with a `MaxStartDelay`, and is then warned and preempted.
    #[serde(default)]
    pub yields_to_reservation: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    /// `None` is the job's owner.
    pub recipient: Option<Name>,
    pub events: Vec<MailEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MailEvent {
    InvalidDependency,
    Begin,
    End,
    Fail,
    Requeue,
    /// So many percent of the time limit are used: 50, 80, 90 or 100.
    TimeUsed(u8),
    /// Not an event: mail for each task, not for the array as a whole.
    ArrayTasks,
    /// For so many seconds. The site asks for this mail, and no job can.
    GpusIdle(i64),
}

/// Where a batch script runs and writes. The streams are filename patterns, relative to `work_dir`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    pub work_dir: Bytes,
    pub stdin: Option<Bytes>,
    /// `None` is `slurm-%j.out`, or `slurm-%A_%a.out` in an array.
    pub stdout: Option<Bytes>,
    /// `None` is the same file as `stdout`.
    pub stderr: Option<Bytes>,
    /// `None` leaves it to `JobFileAppend`.
    pub append: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub host: Name,
    pub session: u32,
    /// The script's path, or the program that `srun` or `salloc` runs. Empty for `--wrap` and standard input.
    pub command: Bytes,
    /// The command line that submitted the job.
    pub line: Bytes,
    pub dialect: Dialect,
}

/// Which scheduler's variables the job expects besides Slurm's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    #[default]
    Slurm,
    Pbs,
    GridEngine,
}

/// What a process takes over from its submitter. Private to the owner, and stored apart from the job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    pub arguments: Vec<Bytes>,
    /// `NAME=value` each. The submitting command adds what only it knows, such as `SLURM_SUBMIT_DIR`.
    pub variables: Vec<Bytes>,
    /// Start from the owner's login environment on the node, beneath `variables`.
    pub login_environment: bool,
    pub umask: u32,
    /// The submitter's soft limits, as the `RLIMIT_*` number and its value.
    pub limits: Vec<(u32, u64)>,
    /// Set by `--propagate`: apply all of `limits`, whatever `PropagateResourceLimits` says.
    pub limits_chosen: bool,
    #[serde(default)]
    pub container: Option<Box<Container>>,
}

/// The container that a script or the tasks of a step run in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// A path, or a name in a registry. Empty for a named container that an earlier step has made.
    pub image: Bytes,
    pub name: Option<Name>,
    pub mounts: Vec<Mount>,
    pub work_dir: Option<Bytes>,
    /// The variables that keep the host's value although the image sets them.
    pub kept_variables: Vec<Name>,
    pub mounts_home: bool,
    pub is_writable: bool,
    pub remaps_root: bool,
    pub runs_entrypoint: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: Bytes,
    pub target: Bytes,
    pub is_read_only: bool,
}

/// The entry of a scrontab that a job stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cron {
    /// Its five fields, or a word such as `@daily`.
    pub times: Name,
    /// Its line in the table, from 1.
    pub line: u32,
}

impl JobSpec {
    pub fn cron(&self) -> Option<&Cron> {
        self.annotations.as_ref()?.cron.as_ref()
    }
}
