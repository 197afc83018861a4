//! The changes that users and administrators ask for.

use serde::{Deserialize, Serialize};

use super::*;

/// Jobs that match every part that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobFilter {
    pub jobs: Vec<JobRef>,
    /// Names, or uids in decimal.
    pub users: Vec<Name>,
    /// Names, or gids in decimal.
    pub groups: Vec<Name>,
    pub names: Vec<Name>,
    pub partitions: Vec<Name>,
    pub accounts: Vec<Name>,
    pub qos: Vec<Name>,
    pub reservations: Vec<Name>,
    pub wckeys: Vec<Name>,
    pub licenses: Vec<Name>,
    pub nodes: Vec<Name>,
    pub states: Vec<JobState>,
    /// `scancel --cron`: the jobs of scrontabs are meant too, where the site asks for that to be said.
    #[serde(default)]
    pub with_cron: bool,
}

impl JobFilter {
    /// The list of jobs may be long, and is not copied.
    pub fn without_jobs(&self) -> Self {
        Self {
            jobs: Vec::new(),
            users: self.users.clone(),
            groups: self.groups.clone(),
            names: self.names.clone(),
            partitions: self.partitions.clone(),
            accounts: self.accounts.clone(),
            qos: self.qos.clone(),
            reservations: self.reservations.clone(),
            wckeys: self.wckeys.clone(),
            licenses: self.licenses.clone(),
            nodes: self.nodes.clone(),
            states: self.states.clone(),
            with_cron: self.with_cron,
        }
    }
}

/// A job to be queued.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewJob {
    pub spec: JobSpec,
    pub array: Option<NewArray>,
    pub begin: Option<Timestamp>,
    pub hold: bool,
    pub dependency: Dependency,
    /// `--priority`, for administrators.
    pub priority: Option<u32>,
    /// Refuse the job unless it can start at once.
    pub immediate: bool,
    /// The further components of a heterogeneous job.
    #[serde(default)]
    pub followers: Vec<JobSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewArray {
    pub tasks: IndexSet,
    pub throttle: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobAction {
    Cancel,
    Signal(i32, SignalTarget),
    /// `releasable` is `scontrol uhold`: the owner may release it even if an administrator held it.
    Hold {
        releasable: bool,
    },
    Release,
    Requeue(Option<Hold>),
    Suspend,
    Resume,
    /// Ahead of the owner's other waiting jobs.
    Top,
    /// All of them or none.
    Update(Vec<JobEdit>),
    CancelStep(StepId),
    /// Writes a message to the job's log.
    Notify(String),
    /// From the `srun` or `salloc` that attends the job: it is done, with this exit.
    Complete(Exit),
    /// For one running step, or for all.
    LimitSteps(Option<u32>, LimitEdit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitEdit {
    Set(TimeLimit),
    Add(Seconds),
}

impl LimitEdit {
    /// Taking time away leaves at least a minute.
    pub fn applied_to(self, limit: TimeLimit) -> Result<TimeLimit, Failure> {
        let unlimited = || FailureKind::BadTimeLimit.because("there is no limit to add to or take from");
        Ok(match self {
            Self::Set(new) => new,
            Self::Add(seconds) => TimeLimit::of(limit.seconds().ok_or_else(unlimited)?.saturating_add(seconds).max(60)),
        })
    }
}

impl JobAction {
    /// False if a second copy would change a job further than the first has.
    pub fn is_safe_to_repeat(&self) -> bool {
        match self {
            Self::Update(edits) => !edits.iter().any(|edit| matches!(edit, JobEdit::TimeLimitBy(_))),
            Self::LimitSteps(_, edit) => matches!(edit, LimitEdit::Set(_)),
            Self::Requeue(_) | Self::Signal(..) => false,
            Self::Cancel | Self::Hold { .. } | Self::Release | Self::Suspend | Self::Resume | Self::Top => true,
            Self::CancelStep(_) | Self::Notify(_) | Self::Complete(_) => true,
        }
    }

    /// Those that it gives to jobs.
    pub fn dependencies(&self) -> impl Iterator<Item = &Dependency> {
        let edits = if let Self::Update(edits) = self { &edits[..] } else { &[] };
        edits.iter().filter_map(|edit| if let JobEdit::Dependency(each) = edit { Some(each) } else { None })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SignalTarget {
    /// Every step but the batch script.
    Steps,
    /// The batch shell, without its children.
    BatchShell,
    /// Every process of the job.
    Everything,
    Step(StepId),
}

/// One `Key=value` of `scontrol update job`. `None` and empty clear the value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobEdit {
    Name(Name),
    Comment(Option<Name>),
    AdminComment(Option<Name>),
    WcKey(Option<Name>),
    Partitions(Vec<Name>),
    Account(Name),
    Qos(Name),
    Reservation(Option<Name>),
    TimeLimit(TimeLimit),
    TimeLimitBy(Seconds),
    EndTime(Timestamp),
    TimeMin(Option<Seconds>),
    Begin(Timestamp),
    Deadline(Option<Timestamp>),
    Nice(i32),
    /// Zero holds the job.
    Priority(u32),
    Dependency(Dependency),
    Requeue(bool),
    Throttle(Option<u32>),
    MailRecipient(Option<Name>),
    MailEvents(Vec<MailEvent>),
    WorkDir(Bytes),
    StdIn(Bytes),
    StdOut(Bytes),
    StdErr(Bytes),
    Nodes(NodeCount),
    /// `NumCPUs`: as many tasks as that takes.
    Cpus(u32),
    Tasks(u32),
    TasksPerNode(u32),
    CpusPerTask(u32),
    MinCpusPerNode(u32),
    MinTmp(u64),
    Memory(Memory),
    /// Replaces the needs that are counted this way.
    Gres(Per, Vec<GresNeed>),
    Licenses(Vec<(Name, u32)>),
    Constraint(Option<Constraint>),
    Preference(Option<Constraint>),
    RequiredNodes(Vec<Name>),
    ExcludedNodes(Vec<Name>),
    Sharing(Sharing),
    Contiguous(bool),
    SiteFactor(i32),
    Extra(Option<Name>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEdit {
    pub nodes: Vec<Name>,
    pub state: Option<NodeChange>,
    pub reason: Option<Name>,
    /// Keys of a `NodeName` line, with their values as text: `Weight`, `Features`, `Gres`, `Comment`.
    pub settings: Vec<(Name, String)>,
    /// With `Down` or `Drain`: resume the nodes after so long.
    #[serde(default)]
    pub resume_after: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeChange {
    Down,
    Drain,
    Undrain,
    Resume,
    PowerUp,
    /// Once it is idle.
    PowerDown,
    PowerDownSoon,
    /// Its jobs are requeued or fail.
    PowerDownNow,
    Reboot {
        drains: bool,
        next: Option<NextState>,
    },
    CancelReboot,
}

/// Nodes that are not in the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MembershipEdit {
    /// From a `NodeName` line.
    Create(String),
    Delete(Vec<Name>),
}

/// The settings are keys of a `PartitionName` line, with their values as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionEdit {
    Create(Name, Vec<(Name, String)>),
    Update(Name, Vec<(Name, String)>),
    Delete(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReservationEdit {
    /// Without a name, one is made up.
    Create(Option<Name>, ReservationSettings),
    Update(Name, ReservationSettings),
    Delete(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationSettings {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub duration: Option<TimeLimit>,
    pub duration_by: Option<Seconds>,
    /// The single name `ALL` is every node of the partition, or of the cluster.
    pub nodes: Option<ListEdit<Name>>,
    pub node_count: Option<u32>,
    pub core_count: Option<u32>,
    pub licenses: Option<Vec<(Name, u32)>>,
    pub partition: Option<Name>,
    pub features: Option<Constraint>,
    pub users: Option<ListEdit<Name>>,
    pub accounts: Option<ListEdit<Name>>,
    pub groups: Option<ListEdit<Name>>,
    pub flags: Option<ListEdit<ReservationFlag>>,
    pub comment: Option<Name>,
    /// Generic resources, counted for the whole reservation or for each node.
    #[serde(default)]
    pub gres: Option<Vec<GresNeed>>,
    #[serde(default)]
    pub max_start_delay: Option<Seconds>,
    /// The time of `PURGE_COMP`.
    #[serde(default)]
    pub purge_after: Option<Seconds>,
}

/// `=`, `+=` or `-=` on a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListEdit<T> {
    Set(Vec<T>),
    Add(Vec<T>),
    Remove(Vec<T>),
}

impl<T: Clone + PartialEq> ListEdit<T> {
    pub fn items(&self) -> &[T] {
        let (Self::Set(items) | Self::Add(items) | Self::Remove(items)) = self;
        items
    }

    pub fn apply(&self, list: &mut Vec<T>) {
        match self {
            Self::Remove(items) => list.retain(|item| !items.contains(item)),
            Self::Set(items) | Self::Add(items) => {
                if matches!(self, Self::Set(_)) {
                    list.clear();
                }
                for item in items {
                    if !list.contains(item) {
                        list.push(item.clone());
                    }
                }
            }
        }
    }
}
