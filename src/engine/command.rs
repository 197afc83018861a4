//! A request that changes something, with all that it needs from outside the loop, and its reply.

use std::sync::Arc;

use super::history::{History, Lease, dependency_references, needs_history};
use crate::config::Config;
use crate::model::accounts::AccountsEdit;
use crate::model::edits::{JobEdit, NewJob, NodeEdit, PartitionEdit, ReservationEdit};
use crate::model::import::{Import, Remark};
use crate::model::{
    BlobId, Bytes, Caller, Context, Failure, FailureKind, JobId, JobRef, Name, NodeSpec, Payload, codec,
};
use crate::protocol::requests::{ActOnJobs, CreateStep, SetLogLevel, Submitted};
use crate::scheduler::{State, StepOutcome};
use crate::store::Blob;

#[derive(Debug)]
pub struct Command {
    pub caller: Arc<Caller>,
    pub operation: Operation,
    /// May be left out if `Operation::history_wanted` is empty.
    pub history: Option<History>,
    /// Where the caller is, for the audit trail.
    pub host: Name,
    /// What the site's script has added, and is allowed whatever the caller's rank.
    pub granted: Vec<JobEdit>,
}

impl Command {
    pub fn new(caller: Arc<Caller>, operation: Operation) -> Box<Self> {
        Box::new(Self { caller, operation, history: None, host: Name::default(), granted: Vec::new() })
    }
}

#[derive(Debug)]
pub enum Operation {
    Submit {
        token: u64,
        job: Box<NewJob>,
        script: Option<Script>,
    },
    /// Uses up an id, so that no job gets it.
    TakeJobId,
    Act(Box<ActOnJobs>),
    CreateStep(Arc<CreateStep>),
    EditNodes(NodeEdit),
    EditPartition(PartitionEdit),
    EditReservation(Box<ReservationEdit>),
    EditAccounts(AccountsEdit),
    Reconfigure {
        config: Arc<Config>,
        shown: Arc<Vec<(String, String)>>,
        warnings: Vec<String>,
    },
    /// Blobs that no job had a use for, by a snapshot and history read after the lease was taken. Those that a job
    /// has come to use since are kept.
    RemoveBlobs(Lease, Vec<BlobId>),
    /// With the scripts of its waiting jobs.
    Import(Box<Import>, Vec<Script>),
    CreateNodes(Vec<NodeSpec>),
    DeleteNodes(Vec<Name>),
    SetLogLevel(SetLogLevel),
    SetCrontab {
        owner: Arc<Caller>,
        text: Option<String>,
        jobs: Vec<(u64, NewJob, Script)>,
    },
}

impl Operation {
    /// All that it may need from history, whatever the queue holds.
    pub fn history_named(&self) -> Vec<JobRef> {
        self.references(|_| true, |_| true)
    }

    /// What it needs from history while the queue is as in `state`.
    pub fn history_wanted(&self, state: &State) -> Vec<JobRef> {
        self.references(|parent| needs_history(state, parent), |target| state.named(target).next().is_none())
    }

    fn references(&self, keep_parent: impl Fn(&JobRef) -> bool, keep_target: impl Fn(&JobRef) -> bool) -> Vec<JobRef> {
        let mut references = match self {
            Self::Import(slice, _) => return slice.references(),
            Self::Submit { job, .. } => dependency_references([&job.dependency]),
            Self::Act(asked) => dependency_references(asked.action.dependencies()),
            _ => Vec::new(),
        };
        references.retain(keep_parent);
        if let Self::Act(asked) = self {
            references.extend(JobRef::merge(asked.filter.jobs.iter().filter(|job| keep_target(job)).cloned()));
        }
        references
    }
}

/// A batch job's script, and its encoded context.
pub struct Script {
    pub text: Blob,
    pub context: Blob,
}

impl Script {
    pub fn new((text, context): (Bytes, Context)) -> Self {
        Self { text: Blob::new(text.into_vec()), context: Blob::new(codec::encode(&context)) }
    }

    /// What a job's record keeps of it.
    pub fn payload(&self) -> Payload {
        Payload { script: self.text.id, context: self.context.id }
    }
}

/// Without the contents, which may hold secrets.
impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Script").field("text", &self.text.id).field("context", &self.context.id).finish()
    }
}

pub enum Reply {
    /// Nothing was done, since the command's history is not all that it needs. With `Operation::history_named`
    /// fetched it is, unless a recovery comes between.
    FetchAgain(Box<Command>),
    Done(()),
    Submitted(Submitted),
    JobId(JobId),
    /// The jobs on which an action failed.
    Acted(Vec<(JobRef, Failure)>),
    Step(StepOutcome),
    Reservation(Name),
    /// A report, or warnings.
    Lines(Vec<String>),
    Remarks(Vec<Remark>),
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::FetchAgain(_) => write!(f, "FetchAgain"),
            Self::Done(()) => write!(f, "Done"),
            Self::Submitted(submitted) => submitted.fmt(f),
            Self::JobId(id) => id.fmt(f),
            Self::Acted(failures) => write!(f, "Acted({failures:?})"),
            Self::Step(StepOutcome::Created(job, step)) => write!(f, "Step({}.{})", job.id, step.number),
            Self::Step(StepOutcome::Blocked(cause)) => write!(f, "Blocked({cause:?})"),
            Self::Reservation(name) => write!(f, "Reservation({name:?})"),
            Self::Lines(lines) => write!(f, "Lines({lines:?})"),
            Self::Remarks(remarks) => write!(f, "Remarks({remarks:?})"),
        }
    }
}

/// Lets a caller ask for a reply by its type.
macro_rules! unwrap_replies {
    ($($variant:ident($content:ty)),*) => {$(
        impl TryFrom<Reply> for $content {
            type Error = Failure;

            fn try_from(reply: Reply) -> Result<Self, Failure> {
                if let Reply::$variant(content) = reply { Ok(content) } else { Err(bug()) }
            }
        }
    )*};
}

unwrap_replies!(
    Done(()),
    Submitted(Submitted),
    JobId(JobId),
    Acted(Vec<(JobRef, Failure)>),
    Step(StepOutcome),
    Reservation(Name),
    Lines(Vec<String>),
    Remarks(Vec<Remark>)
);

/// The answer to a request that the controller panicked over.
pub fn bug() -> Failure {
    FailureKind::Other("the controller failed on this request, and changed nothing".into())
        .because("this is a bug in rota; please report it with the controller's log")
}
