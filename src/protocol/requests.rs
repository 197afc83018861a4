//! What commands ask of the controller. Each request is answered by one or more `Answer` frames.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::accounts::{AccountsAnswer, AccountsQuery, ListPriorities, PriorityView};
pub use super::controllers::{Controllers, Recovered};
use super::views::*;
use crate::model::accounts::AccountsEdit;
use crate::model::edits::*;
pub use crate::model::import::{Import, Remark};
use crate::model::*;

/// A request, tied to the type of its answer.
pub trait Ask: Into<Request> {
    type Answer: Serialize + DeserializeOwned;
}

/// The variant comes first in a frame, so a relay finds the last one without knowing `T`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer<T> {
    More(T),
    Last(T),
    Failed(Failure),
}

/// Whether more frames of the same answer follow this frame's body.
pub fn more_follows(body: &[u8]) -> bool {
    // In MessagePack, a map of one entry whose key has four letters.
    body.get(1..7) == Some(b"\x81\xa4More") || codec::format1::is_first_variant(body)
}

macro_rules! requests {
    ($($request:ident -> $answer:ty,)*) => {
        /// New variants go at the end.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request { $($request(Box<$request>),)* }

        impl Request {
            pub fn name(&self) -> &'static str {
                match self { $(Self::$request(_) => stringify!($request),)* }
            }
        }

        $(
            impl From<$request> for Request {
                fn from(request: $request) -> Self {
                    Self::$request(Box::new(request))
                }
            }

            impl Ask for $request {
                type Answer = $answer;
            }
        )*
    };
}

/// Calls a macro with every request and its answer. Answers that are vectors come in several frames.
macro_rules! each_request {
    ($call:ident) => {
        $call! {
            Ping -> Pong,
            Submit -> Submitted,
            Estimate -> Forecast,
            ActOnJobs -> Vec<(JobRef, Failure)>,
            WatchJob -> Arc<Job>,
            CreateStep -> StepProgress,
            Attach -> (),
            Locate -> Endpoint,
            ListJobs -> Vec<JobView>,
            ListHistory -> Vec<HistoryView>,
            ReadScript -> Bytes,
            ListNodes -> ClusterView,
            ListReservations -> Vec<ReservationView>,
            ListLicenses -> Vec<LicenseView>,
            ShowConfig -> Vec<(String, String)>,
            Diagnose -> Diagnostics,
            NodeEdit -> (),
            PartitionEdit -> (),
            ReservationEdit -> Name,
            Reconfigure -> Vec<String>,
            Shutdown -> (),
            AccountsEdit -> Vec<String>,
            AccountsQuery -> AccountsAnswer,
            ListPriorities -> Vec<PriorityView>,
            Backup -> Vec<(u8, Bytes, Bytes)>,
            ShowPlan -> PlanView,
            Explain -> Explained,
            ListBriefly -> Vec<Listed>,
            ReadEnvironment -> Vec<Bytes>,
            Import -> Vec<Remark>,
            CreateToken -> String,
            WithToken -> (),
            Identify -> Identified,
            ListStarts -> Vec<JobView>,
            ReadTrail -> Vec<trail::TrailEntry>,
            MembershipEdit -> (),
            SetLogLevel -> (),
            ReadCrontab -> Option<String>,
            SetCrontab -> Vec<String>,
            Adopt -> JobId,
            ListControllers -> Controllers,
            TakeOver -> (),
            Recover -> Recovered,
            ListQueue -> Vec<Queued>,
        }
    };
}
#[cfg(test)]
pub(crate) use each_request;

each_request!(requests);

impl Request {
    /// False if a second copy would add to what the first has done. An action's token is no help, as a controller
    /// that restarts forgets it.
    pub fn is_safe_to_repeat(&self) -> bool {
        match self {
            Self::ReservationEdit(edit) => match &**edit {
                ReservationEdit::Create(name, _) => name.is_some(),
                ReservationEdit::Update(_, settings) => settings.duration_by.is_none(),
                ReservationEdit::Delete(_) => true,
            },
            Self::ActOnJobs(asked) => asked.action.is_safe_to_repeat(),
            _ => true,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ping;

#[derive(Debug, Serialize, Deserialize)]
pub struct Pong {
    pub cluster: Name,
    pub host: Name,
    pub version: Name,
    pub now: Timestamp,
    /// `host` is then the leader, and `ListControllers` has the rest.
    #[serde(default)]
    pub is_replicated: bool,
}

/// Answered by the leader, or while there is none by this host's controller.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListControllers;

/// Hands the lead to the `SlurmctldHost` at this position, from 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct TakeOver(pub u32);

/// Makes this host's controller, whose majority is gone for good, the only one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recover {
    /// Only say what it has.
    pub is_trial: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submit {
    /// Random, so that a retry is known as one.
    pub token: u64,
    pub job: NewJob,
    /// The script and context of a batch job.
    pub batch: Option<(Bytes, Context)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitted {
    pub id: JobId,
    pub cluster: Name,
    pub hints: Vec<String>,
    /// With `use_interactive_step`: the arguments of the `srun` that a bare `salloc` runs.
    #[serde(default)]
    pub interactive_step: Option<String>,
    /// The nodes run a `Prolog`, which `salloc` waits for.
    #[serde(default)]
    pub has_prolog: bool,
    /// What `job_submit.lua` has told the user.
    #[serde(default)]
    pub messages: Vec<String>,
}

/// `--test-only`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Estimate(pub NewJob);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forecast {
    /// The id that the job would get.
    pub id: JobId,
    /// `None` if it waits for jobs that have no end.
    pub start: Option<Timestamp>,
    pub cpus: u64,
    pub nodes: Vec<Name>,
    pub partition: Name,
}

/// Answered with the jobs on which the action failed, and why. A job that is named and has ended fails with
/// `AlreadyDone`, and one that never was with `NoSuchJob`. Jobs that only a filter finds are passed over in silence
/// where the action does not fit their state.
#[derive(Debug, Serialize, Deserialize)]
pub struct ActOnJobs {
    /// Random, so that a retry is known as one.
    pub token: u64,
    pub filter: JobFilter,
    pub action: JobAction,
}

/// Answered with the job's record now and whenever it changes, and last with the ended job. For an array, the only
/// answer is its task with the worst exit, once all have ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchJob {
    pub id: JobId,
    /// The job is cancelled if this client goes away.
    pub attend: bool,
}

/// Answered with `Blocked` for as long as the step has to wait, and last with `Created`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateStep {
    /// Random, so that a retry is known as one.
    pub token: u64,
    pub job: JobId,
    pub spec: StepSpec,
    pub wait: bool,
    /// The step's parts in other components, which are created with it or not at all. The same token then finds each.
    #[serde(default)]
    pub others: Vec<(JobId, StepSpec)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StepProgress {
    /// Says which steps hold what.
    Blocked(String),
    Created(Box<CreatedStep>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CreatedStep {
    pub job: Arc<Job>,
    pub step: Step,
    /// Where the agent of each of the step's nodes listens.
    pub endpoints: Vec<Endpoint>,
    pub cluster: Name,
    pub settings: crate::config::AgentSettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub node: Name,
    pub address: Name,
    pub port: u16,
}

/// Answered by the daemon of the caller's own host, which joins the connection to the agent of `node`. After the
/// answer it carries the step's own messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attach {
    pub node: Name,
    pub attempt: Attempt,
    pub step: StepId,
}

/// Where the agent of a node listens.
#[derive(Debug, Serialize, Deserialize)]
pub struct Locate(pub Name);

/// The queue. Jobs that ended within `MinJobAge` are included if `filter.states` names their state, or if it is
/// empty and `with_ended` is set. If exactly one job is named and it is unknown, this fails with `NoSuchJob`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListJobs {
    pub filter: JobFilter,
    pub with_ended: bool,
    /// Also the jobs in hidden partitions.
    pub with_hidden: bool,
}

/// What `squeue` of format 1 asks in place of `ListQueue`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListBriefly(pub ListJobs);

/// `ListJobs` for a command that shows no more of a waiting job than its `Summary` has.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListQueue {
    pub jobs: ListJobs,
    pub with_gres: bool,
}

/// `ListJobs` with the starts of a forecast, and not only those that are booked.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListStarts(pub ListJobs);

/// Accounting records, ended or not, in order of array, task and id. A record matches if it was eligible or running
/// at some time in the window; with `filter.states`, if it was in one of them at some time in the window.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ListHistory {
    pub filter: JobFilter,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Every attempt of a requeued job, not only the last.
    pub all_attempts: bool,
    pub with_steps: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadScript(pub JobRef);

/// The variables that a batch job was submitted with.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadEnvironment(pub JobRef);

#[derive(Debug, Serialize, Deserialize)]
pub struct ListNodes;

#[derive(Debug, Serialize, Deserialize)]
pub struct ListReservations;

#[derive(Debug, Serialize, Deserialize)]
pub struct ListLicenses;

#[derive(Debug, Serialize, Deserialize)]
pub struct ShowConfig;

#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnose {
    pub reset: bool,
}

/// Answered with the warnings about the new configuration.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reconfigure;

#[derive(Debug, Serialize, Deserialize)]
pub struct Shutdown;

/// Answered with every row of the store as of one commit: the position of its table, its key and its value.
#[derive(Debug, Serialize, Deserialize)]
pub struct Backup;

#[derive(Debug, Serialize, Deserialize)]
pub struct ShowPlan;

/// For an array, of its first task that waits, or else of the one that fared worst.
#[derive(Debug, Serialize, Deserialize)]
pub struct Explain(pub JobRef);

#[derive(Debug, Serialize, Deserialize)]
pub struct Explained {
    pub job: Arc<Job>,
    /// For a pending job.
    pub waiting: Option<explanation::Explanation>,
    /// CPU time of all its steps, and the memory of the largest.
    pub usage: Usage,
    /// For a job that runs or has run.
    #[serde(default)]
    pub gpus: Option<GpuProgress>,
}

/// `scontrol token`.
#[derive(Debug, Serialize, Deserialize)]
pub struct CreateToken {
    /// `None` is the caller.
    pub user: Option<Name>,
    pub lifespan: Option<u32>,
}

/// Another request, which is made in the name of the token's user and answered as if it had come alone.
#[derive(Debug, Serialize, Deserialize)]
pub struct WithToken {
    pub credentials: Credentials,
    /// The body of its frame.
    pub request: Bytes,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub token: String,
    /// Whom the token is to speak for, by name or uid. Only root's and `SlurmUser`'s may speak for another.
    pub user: Option<Name>,
}

/// A token is as good as a password, so no log may get it.
impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Whom the controller takes the caller for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identify;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Identified {
    pub user: User,
    pub cluster: Name,
}

/// The audit trail, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadTrail {
    pub topic: trail::Topic,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Until the daemon next reads or is told its configuration.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetLogLevel {
    pub level: LogLevel,
    /// Empty for the controller.
    pub nodes: Vec<Name>,
}

/// Of the user with this uid.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadCrontab(pub u32);

/// Replaces a user's table and its jobs, all or none. Answered with what `job_submit.lua` has told the user.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetCrontab {
    /// The uid and gid of its owner, if that is not the caller.
    pub owner: Option<(u32, u32)>,
    /// `None` removes it.
    pub text: Option<String>,
    pub jobs: Vec<Submit>,
}

/// Answered by the agent that is asked, and only for root: it puts the process into the user's newest job there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Adopt {
    pub uid: u32,
    pub pid: i32,
}
