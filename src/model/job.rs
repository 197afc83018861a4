//! A job's record, from submission into history.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Attempt, BlobId, Dependency, Exit, IndexSet, JobId, JobSpec, JobState, MailEvent, Memory, Name, Run, Seconds,
    TimeLimit, Timestamp, Tres, User,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub restarts: u32,
    pub array: Option<Box<ArrayPart>>,
    pub owner: Arc<User>,
    pub spec: Arc<JobSpec>,
    pub terms: Terms,
    /// A batch job's script and its encoded `Context`.
    pub payload: Option<Arc<Payload>>,
    /// Made from the token of the request that queued it, so that a retry is known even after a crash.
    pub receipt: u64,
    pub submitted: Timestamp,
    /// When nothing but scheduling last began to stand in the job's way. Its age counts from here.
    pub eligible: Option<Timestamp>,
    pub begin: Option<Timestamp>,
    pub hold: Option<Hold>,
    /// A priority set by an administrator.
    pub pinned_priority: Option<u32>,
    pub dependency: Dependency,
    pub phase: Phase,
    /// What an operator has set, and the owner may not undo. At most one of each kind.
    #[serde(default)]
    pub imposed: Vec<Restriction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restriction {
    /// Its hold is an operator's, though not `Hold::Admin`.
    Hold,
    /// The most.
    TimeLimit(TimeLimit),
    /// The least.
    Nice(i32),
    /// The soonest.
    Begin(Timestamp),
    /// The most.
    Throttle(u32),
    NoRequeue,
    Partition,
    Account,
    Qos,
    Dependency,
    ExcludedNodes,
}

impl Restriction {
    /// As `scontrol update job` spells it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Hold => "Priority",
            Self::TimeLimit(_) => "TimeLimit",
            Self::Nice(_) => "Nice",
            Self::Begin(_) => "StartTime",
            Self::Throttle(_) => "ArrayTaskThrottle",
            Self::NoRequeue => "Requeue",
            Self::Partition => "Partition",
            Self::Account => "Account",
            Self::Qos => "QOS",
            Self::Dependency => "Dependency",
            Self::ExcludedNodes => "ExcNodeList",
        }
    }
}

/// The spec's blanks, filled from the partition, the accounts and the configuration. Until a job in several
/// partitions starts, these are the first one's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub account: Option<Name>,
    pub qos: Name,
    pub time_limit: TimeLimit,
    /// `None` where memory is not scheduled.
    pub memory: Option<Memory>,
    pub requeue: bool,
    /// The least that the job can start with.
    pub requested: Tres,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub script: BlobId,
    pub context: BlobId,
}

/// An array starts as one record with the array's id. Each task leaves it for a record and an id of its own, and
/// the last one keeps the array's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayPart {
    pub id: JobId,
    pub tasks: Tasks,
    /// The most tasks that may run at once.
    pub throttle: Option<u32>,
    pub extent: ArrayExtent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tasks {
    One(u32),
    /// Tasks that have not started. Never empty.
    Many(IndexSet),
}

/// The whole array as it was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayExtent {
    pub min: u32,
    pub max: u32,
    pub step: u32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    User,
    Admin,
    /// `scontrol requeuehold`, or `RequeueExitHold`.
    Requeued,
    /// `scontrol requeuehold State=SpecialExit`.
    SpecialExit,
    /// Its launch failed too often.
    LaunchFailed,
    ReservationDeleted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    /// Holds resources: running, suspended or completing.
    Active(Box<Run>),
    Ended(Box<Ending>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Timestamp,
    pub outcome: Outcome,
    /// `None` if the job never started.
    pub run: Option<Run>,
}

/// Why an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// By itself: completed or failed, as the run's exit says.
    Exited,
    Cancelled {
        by: u32,
    },
    DependencyNeverSatisfied,
    TimedOut,
    Deadline,
    OutOfMemory,
    NodeFailed(Name),
    Preempted {
        by: JobId,
    },
    Requeued,
    /// The script could not be started, for the reason given.
    LaunchFailed(String),
    /// Only in `Job::sizes`: the attempt went on with fewer nodes.
    Resized,
}

impl Job {
    /// So many jobs fit the processor's nearest caches.
    pub const WARM_BATCH: usize = 128;

    /// Brings what ranking reads into the cache. A long queue is not there, and in a loop that does nothing else the
    /// processor waits for many jobs at once instead of for each in turn.
    #[inline]
    pub fn warm(&self) {
        let (terms, spec) = (&self.terms, &*self.spec);
        let names = terms.account.is_some() ^ terms.qos.is_heap_allocated();
        let marks = self.hold.is_some() ^ self.eligible.is_some() ^ self.pinned_priority.is_some() ^ self.is_pending();
        std::hint::black_box((names, marks, self.owner.uid, terms.requested.cpus, spec.nice));
    }

    /// Gives up its own copy of each part that its owner's last job has too, if that is among the first few of `recent`.
    /// A user's jobs mostly differ in little, and a long queue is most of a controller's memory.
    pub fn share_with_recent<'a>(&mut self, recent: impl Iterator<Item = &'a Arc<Self>>) {
        fn share<T: Eq + ?Sized>(own: &mut Arc<T>, other: &Arc<T>) {
            if own == other {
                *own = other.clone();
            }
        }
        let Some(other) = recent.take(16).find(|other| other.owner.uid == self.owner.uid) else { return };
        share(&mut self.owner, &other.owner);
        if let (Some(own), Some(other)) = (&mut self.payload, &other.payload) {
            share(own, other);
        }
        if let Some(spec) = Arc::get_mut(&mut self.spec) {
            share(&mut spec.partitions, &other.spec.partitions);
            share(&mut spec.files, &other.spec.files);
        }
    }

    pub fn attempt(&self) -> Attempt {
        Attempt { job: self.id, number: self.restarts }
    }

    /// The id of its array or of its heterogeneous job, or else its own.
    pub fn family(&self) -> JobId {
        self.component().map_or(self.array_id(), |component| component.leader)
    }

    /// The array's id, or the job's own.
    pub fn array_id(&self) -> JobId {
        self.array.as_ref().map_or(self.id, |array| array.id)
    }

    /// The index of a record that is a single task of an array.
    pub fn task(&self) -> Option<u32> {
        match self.array.as_ref()?.tasks {
            Tasks::One(task) => Some(task),
            Tasks::Many(_) => None,
        }
    }

    /// The tasks of a record that stands for the waiting part of an array.
    pub fn waiting_tasks(&self) -> Option<&IndexSet> {
        match &self.array.as_ref()?.tasks {
            Tasks::One(_) => None,
            Tasks::Many(tasks) => Some(tasks),
        }
    }

    /// The tasks of a record of an array, be they one or many.
    pub fn tasks(&self) -> Option<IndexSet> {
        self.task().map(|task| IndexSet::from_iter([task])).or_else(|| self.waiting_tasks().cloned())
    }

    /// How many jobs the record stands for.
    pub fn count(&self) -> u64 {
        self.waiting_tasks().map_or(1, IndexSet::len)
    }

    /// The soonest start that an operator has allowed.
    pub fn put_off_until(&self) -> Option<Timestamp> {
        self.imposed.iter().find_map(|each| if let Restriction::Begin(at) = each { Some(*at) } else { None })
    }

    pub fn gpu_record(&self) -> Option<&super::GpuRecord> {
        self.run()?.gpus.as_deref()
    }

    /// For how long its GPUs had been idle, if it was cancelled for that.
    pub fn ended_idle(&self) -> Option<Seconds> {
        self.gpu_record()?.ended_idle
    }

    pub fn wants_mail(&self, event: MailEvent) -> bool {
        self.spec.mail.as_ref().is_some_and(|mail| mail.events.contains(&event))
    }

    /// Whether its array gets one mail of each kind, and not one for each task.
    pub fn is_mailed_as_array(&self) -> bool {
        self.array.is_some() && !self.wants_mail(MailEvent::ArrayTasks)
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.phase, Phase::Pending)
    }

    /// The run, while it holds resources.
    pub fn active(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Active(run) => Some(run),
            _ => None,
        }
    }

    pub fn active_mut(&mut self) -> Option<&mut Run> {
        match &mut self.phase {
            Phase::Active(run) => Some(run),
            _ => None,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.phase {
            Phase::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    /// The run, whether it is over or not.
    pub fn run(&self) -> Option<&Run> {
        self.active().or_else(|| self.ending()?.run.as_ref())
    }

    /// The partition that the job started in, or else all that it may start in.
    pub fn partitions(&self) -> &[Name] {
        self.run().map_or(&self.spec.partitions, |run| std::slice::from_ref(&run.partition))
    }

    /// When and why the attempt ended, which is known while it is still completing.
    pub fn verdict(&self) -> Option<(Timestamp, &Outcome)> {
        match &self.phase {
            Phase::Pending => None,
            Phase::Active(run) => run.stop.as_ref().map(|stop| (stop.at, &stop.outcome)),
            Phase::Ended(ending) => Some((ending.at, &ending.outcome)),
        }
    }

    pub fn exit(&self) -> Exit {
        self.run().and_then(|run| run.exit).unwrap_or_default()
    }

    /// The state that `squeue` shows.
    pub fn state(&self) -> JobState {
        match &self.phase {
            Phase::Pending if self.hold == Some(Hold::SpecialExit) => JobState::SpecialExit,
            Phase::Active(run) if run.stop.is_some() => JobState::Completing,
            Phase::Active(run) if run.configuring => JobState::Configuring,
            _ => self.recorded_state(),
        }
    }

    /// The state that `sacct` shows: a completing job already has its final one.
    pub fn recorded_state(&self) -> JobState {
        match (self.verdict(), self.active()) {
            (Some((_, outcome)), _) => outcome.state(self.exit()),
            (None, Some(run)) if run.suspension.is_some() => JobState::Suspended,
            (None, Some(_)) => JobState::Running,
            (None, None) => JobState::Pending,
        }
    }

    /// Time spent running, without suspensions.
    pub fn elapsed(&self, now: Timestamp) -> Seconds {
        self.run().map_or(0, |run| run.elapsed(self.verdict().map_or(now, |(at, _)| at)))
    }

    /// Running time left before the limit; `None` if there is no limit.
    pub fn time_left(&self, now: Timestamp) -> Option<Seconds> {
        Some(self.terms.time_limit.seconds()? - self.elapsed(now))
    }
}

impl Outcome {
    pub fn state(&self, exit: Exit) -> JobState {
        match self {
            Self::Exited if exit == Exit::default() => JobState::Completed,
            Self::Exited | Self::LaunchFailed(_) => JobState::Failed,
            Self::Cancelled { .. } | Self::DependencyNeverSatisfied => JobState::Cancelled,
            Self::TimedOut => JobState::Timeout,
            Self::Deadline => JobState::Deadline,
            Self::OutOfMemory => JobState::OutOfMemory,
            Self::NodeFailed(_) => JobState::NodeFail,
            Self::Preempted { .. } => JobState::Preempted,
            Self::Requeued => JobState::Requeued,
            Self::Resized => JobState::Resizing,
        }
    }
}
