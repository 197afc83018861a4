//! A workload to replay.

use crate::model::accounts::Directory;
use crate::model::{Annotations, Job, JobKind, JobSpec, Seconds, Timestamp, User};

pub struct Trace {
    /// In order of arrival.
    pub jobs: Vec<TraceJob>,
    pub directory: Directory,
    /// The size of the machine that a log comes from.
    pub processors: Option<u32>,
    /// Records that are not replayed, as they lack a size or a time.
    pub skipped: usize,
}

#[derive(Clone)]
pub struct TraceJob {
    pub arrives: Timestamp,
    /// How long it runs if nothing stops it.
    pub length: Seconds,
    pub owner: User,
    pub spec: JobSpec,
}

impl Trace {
    /// From the jobs that ran and have ended.
    pub fn from_history<'a>(history: impl IntoIterator<Item = &'a Job>, directory: Directory) -> Self {
        let all: Vec<_> = history.into_iter().map(TraceJob::from_history).collect();
        let skipped = all.iter().filter(|job| job.is_none()).count();
        let mut jobs: Vec<_> = all.into_iter().flatten().collect();
        jobs.sort_by_key(|job| job.arrives);
        Self { jobs, directory, processors: None, skipped }
    }
}

impl TraceJob {
    /// The job arrives when it became eligible, which stands in for its holds and dependencies.
    fn from_history(job: &Job) -> Option<Self> {
        let ending = job.ending()?;
        let started = ending.run.as_ref()?.started;
        // Each run of a scrontab's entry is in the history already.
        let annotations =
            job.spec.annotations.as_deref().map(|all| Box::new(Annotations { cron: None, ..all.clone() }));
        let spec = JobSpec {
            annotations,
            kind: JobKind::Batch,
            account: job.terms.account.clone(),
            nice: job.spec.nice.max(0),
            reservation: None,
            deadline: None,
            mail: None,
            ..JobSpec::clone(&job.spec)
        };
        let arrives = job.eligible.unwrap_or(job.submitted).min(started);
        Some(Self { arrives, length: job.elapsed(ending.at).max(1), owner: User::clone(&job.owner), spec })
    }
}
