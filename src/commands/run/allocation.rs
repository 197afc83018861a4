//! The job that `srun` or `salloc` asks for. It is cancelled if the command goes away without completing it.

use std::io::{self, PipeReader, Write};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::commands::cli;
use crate::commands::submit::options::Options;
use crate::model::edits::{JobAction, JobFilter};
use crate::model::{Failure, FailureKind, Job, JobId, JobKind, Name, Outcome};
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{ActOnJobs, Submit, WatchJob};

/// How long a job is attended while the controller is away.
const WATCH_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// How long the controller is waited for, to be told that the job is over.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(60);

pub struct Allocation {
    pub job: Arc<Job>,
    pub cluster: Name,
    /// Readable once the job has been ended from outside.
    pub revoked: PipeReader,
    news: News,
}

impl Allocation {
    /// Waits until the job runs. `None` if it never will, which has been explained.
    pub fn obtain(options: &Options, client: &mut Client) -> anyhow::Result<Option<Self>> {
        let name = options.tool.name();
        let inform = |line: String| (!options.quiet).then(|| cli::say(format_args!("{name}: {line}")));
        let refused = |failure: Failure| anyhow::Error::new(failure).context(options.tool.refusal());
        let job = options.new_job();
        let attend = job.spec.kind == JobKind::Attended;
        let submitted = client.ask(Submit { token: client::token(), job, batch: None }).map_err(refused)?;
        submitted.hints.iter().filter(|_| !options.quiet).for_each(|hint| cli::hint(name, hint));
        let (id, (news, revoked)) = (submitted.id, watch(WatchJob { id: submitted.id, attend })?);

        let patience = options.launch.immediate.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        let mut has_waited = false;
        loop {
            let left = patience
                .filter(|_| has_waited)
                .map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
            let Ok(job) = news.recv_timeout(left) else {
                act(id, JobAction::Cancel)?;
                return Err(refused(FailureKind::Busy.into()));
            };
            let job = job?;
            if job.verdict().is_some() {
                cli::say(format_args!("{name}: {}", revocation(&job)));
                return Ok(None);
            }
            if job.active().is_some_and(|run| !run.configuring) {
                has_waited.then(|| inform(format!("job {id} has been allocated resources")));
                return Ok(Some(Self { job, cluster: submitted.cluster, revoked, news }));
            }
            if job.is_pending() && !std::mem::replace(&mut has_waited, true) {
                (name == "salloc").then(|| inform(format!("Pending job allocation {id}")));
                inform(format!("job {id} queued and waiting for resources"));
            }
        }
    }

    /// Slurm's words for the job's end, once `revoked` is readable.
    pub fn revocation(&self) -> String {
        revocation(&self.news.try_iter().flatten().last().unwrap_or_else(|| self.job.clone()))
    }
}

/// A job that is already over needs nothing more.
pub fn act(id: JobId, action: JobAction) -> Result<(), Failure> {
    let filter = JobFilter { jobs: vec![id.into()], ..JobFilter::default() };
    Client::with_patience(FAREWELL_PATIENCE).list(ActOnJobs { token: client::token(), filter, action }).map(drop)
}

type News = mpsc::Receiver<Result<Arc<Job>, Failure>>;

/// Passes on the job's record until it runs, and again when it is over, which makes the pipe readable.
fn watch(request: WatchJob) -> io::Result<(News, PipeReader)> {
    let (sender, news) = mpsc::channel();
    let (revoked, mut revoke) = io::pipe()?;
    let follow = move || {
        let mut runs = false;
        let mut tell = |news: Result<Arc<Job>, Failure>| {
            let is_over = news.as_ref().ok().is_none_or(|job| job.verdict().is_some());
            let is_news = is_over || !runs;
            runs |= news.as_ref().is_ok_and(|job| job.active().is_some_and(|run| !run.configuring));
            let _ = is_news.then(|| sender.send(news));
            let _ = is_over.then(|| revoke.write_all(b"."));
        };
        let last = Client::with_patience(WATCH_PATIENCE).follow(request, |job| tell(Ok(job)));
        tell(last);
    };
    // Signals are for the main thread, which may choose to read them later.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = std::thread::Builder::new().spawn(follow);
    mask.thread_set_mask()?;
    spawned.map(|_| (news, revoked))
}

fn revocation(job: &Job) -> String {
    match job.verdict().map(|(_, outcome)| outcome) {
        Some(Outcome::TimedOut) => {
            format!("Job {} has exceeded its time limit and its allocation has been revoked.", job.id)
        }
        Some(Outcome::LaunchFailed(reason)) => format!("Job allocation {} has been revoked: {reason}", job.id),
        Some(Outcome::NodeFailed(node)) => {
            format!("Job allocation {} has been revoked: node {node} has failed", job.id)
        }
        _ => format!("Job allocation {} has been revoked.", job.id),
    }
}
