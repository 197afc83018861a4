//! What another scheduler knew, as it is handed to the controller.

use serde::{Deserialize, Serialize};

use super::accounts::{AccountsEdit, Amounts, Spender};
use super::{Bytes, Context, Failure, IndexSet, Job, JobId, JobRef, Name, Notice, Reservation, Step, Timestamp};

/// One slice of an import. Applying it again changes nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Import {
    /// When the export was taken.
    pub taken: Timestamp,
    /// Only say what would stay behind. Nothing is kept from one slice to the next, so each needs the `site`.
    pub dry_run: bool,
    pub site: Option<Box<ImportedSite>>,
    /// An attempt with very many steps comes several times, with some of them each time.
    pub ended: Vec<(Job, Vec<Step>)>,
    /// Jobs that the other scheduler is running.
    pub running: Vec<JobId>,
    pub waiting: Vec<Job>,
    /// The script and the context of each of `waiting`.
    pub scripts: Vec<(Bytes, Context)>,
}

/// All but the jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ImportedSite {
    /// New jobs get greater ids.
    pub last_job_id: JobId,
    pub accounts: AccountsEdit,
    /// Replaces what an earlier import brought.
    pub usage: Vec<(Spender, Amounts)>,
    /// Their parts of nodes are counted in cores.
    pub reservations: Vec<Reservation>,
    pub drained: Vec<(Name, Notice)>,
    pub down: Vec<(Name, Notice)>,
}

/// Something that whoever imports has to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    /// The job that has stayed behind, if one has.
    pub refused: Option<JobId>,
    pub text: String,
}

/// Where a job's record comes from. An imported job has no request to be retried, so its receipt tells this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Submitted,
    /// It ended under the other scheduler.
    History,
    /// It was waiting there. The digest of its record shows whether a later export has changed it.
    Queue(u32),
}

impl Provenance {
    /// The upper half of an imported job's receipt. The lower is zero, or the digest.
    const MARK: u64 = 0x696d_706f;

    pub fn of(job: &Job) -> Self {
        match (job.receipt >> 32, job.receipt as u32) {
            (Self::MARK, 0) => Self::History,
            (Self::MARK, digest) => Self::Queue(digest),
            _ => Self::Submitted,
        }
    }

    pub fn receipt(self) -> u64 {
        match self {
            Self::Submitted => 0,
            Self::History => Self::MARK << 32,
            Self::Queue(digest) => Self::MARK << 32 | u64::from(digest.max(1)),
        }
    }
}

impl Import {
    /// Each job must be in the phase that its list stands for, since it goes into the store as it is.
    pub fn check_bounds(&self) -> Result<(), Failure> {
        let is_sound = |job: &Job| !job.spec.partitions.is_empty() && job.tasks().is_none_or(|tasks| !tasks.is_empty());
        let are_ended = self.ended.iter().all(|(job, _)| is_sound(job) && job.ending().is_some());
        let is_queued = |job: &Job| job.is_pending() && matches!(Provenance::of(job), Provenance::Queue(_));
        let are_waiting = self.waiting.iter().all(|job| is_sound(job) && is_queued(job));
        if !are_ended || !are_waiting || self.scripts.len() != self.waiting.len() {
            return Err(Failure::other("a job of the import is not what its place there says"));
        }
        self.site.iter().try_for_each(|site| site.accounts.check_bounds())?;
        self.waiting.iter().try_for_each(|job| job.spec.check_bounds())
    }

    /// What history may already have of its jobs, and of the jobs that they wait for.
    pub fn references(&self) -> Vec<JobRef> {
        // Naming a task keeps the rest of its array from being read.
        let alone =
            |job: &Job| JobRef { offset: None, id: job.id, tasks: job.task().map(|task| IndexSet::from_iter([task])) };
        let parents = self.waiting.iter().flat_map(|job| job.dependency.parents()).map(|parent| parent.job);
        let whole = self.waiting.iter().flat_map(|job| [job.id, job.family()]).chain(parents).map(JobRef::from);
        JobRef::merge(self.ended.iter().map(|(job, _)| alone(job)).chain(whole))
    }
}
