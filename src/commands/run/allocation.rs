//! The job that `srun` or `salloc` asks for. It is cancelled if the command goes away without completing it.

use std::io::{self, PipeReader, Read, Write};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::SignalFd;

use super::{catch, pending};
use crate::commands::cli;
use crate::commands::submit::options::{Options, Tool};
use crate::model::edits::{JobAction, JobFilter};
use crate::model::text::hostlist;
use crate::model::{Failure, FailureKind, Job, JobId, JobKind, JobRef, Outcome};
use crate::node::os;
use crate::protocol::channel::{self, readable};
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{ActOnJobs, ListJobs, Submit, Submitted, WatchJob};

/// How long a job is attended while the controller is away.
const WATCH_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// How long the controller is waited for, to be told that the job is over.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(60);

pub struct Allocation {
    pub job: Arc<Job>,
    pub submitted: Submitted,
    /// Readable once the job has been ended from outside.
    pub revoked: PipeReader,
    news: News,
}

impl Allocation {
    /// Waits until the job runs. `None` if it never will, which has been explained.
    pub fn obtain(options: &Options, client: &mut Client) -> anyhow::Result<Option<Self>> {
        let name = options.tool.name();
        let inform = |line: &str| {
            if !options.quiet {
                cli::inform(name, line);
            }
        };
        let refused = |failure: Failure| anyhow::Error::new(failure).context(options.tool.refusal());
        let job = options.new_job();
        let attend = job.spec.kind == JobKind::Attended;
        options.debug("asking the controller for a job");
        let submitted = client.ask(Submit { token: client::token(), job, batch: None }).map_err(refused)?;
        submitted.messages.iter().for_each(|message| inform(message));
        submitted.hints.iter().filter(|_| !options.quiet).for_each(|hint| cli::hint(name, hint));
        let id = submitted.id;
        let Watch { news, mut arrivals, revoked } = watch(WatchJob { id, attend }, options.tool)?;

        let patience = options.launch.immediate.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        // Set once the job has had to wait.
        let mut interrupts: Option<Interrupts> = None;
        loop {
            let cause = interrupts.as_ref().map_or(Ok(None), |it| it.wait_for(&arrivals, patience))?;
            if let Some(cause) = cause {
                // A further signal ends the command at once, even if the controller is away.
                drop(interrupts);
                act(id, JobAction::Cancel)?;
                if cause == GiveUp::OutOfTime {
                    return Err(refused(FailureKind::Busy.into()));
                }
                if options.tool == Tool::Salloc {
                    cli::inform(name, "Job aborted due to signal");
                }
                cli::inform(name, format_args!("Job allocation {id} has been revoked."));
                return Ok(None);
            }
            arrivals.read_exact(&mut [0])?;
            let job = news.recv()??;
            if job.verdict().is_some() {
                cli::inform(name, revocation(&job));
                return Ok(None);
            }
            if job.active().is_some_and(|run| !run.configuring) {
                if interrupts.is_some() || job.component().is_some() {
                    inform(&format!("job {id} has been allocated resources"));
                }
                return Ok(Some(Self { job, submitted, revoked, news }));
            }
            if job.is_pending() && interrupts.is_none() {
                if let Some(obstacle) = obstacle(client, &job) {
                    inform(obstacle);
                }
                interrupts = Some(Interrupts::catch()?);
                if options.tool == Tool::Salloc {
                    inform(&format!("Pending job allocation {id}"));
                }
                inform(&format!("job {id} queued and waiting for resources"));
            }
        }
    }

    /// For `-v`.
    pub fn say_ready(&self, options: &Options) {
        if let Some(run) = self.job.run().filter(|_| options.verbose > 0) {
            let nodes = hostlist::fold(run.nodes.iter().map(|grant| &grant.node));
            cli::inform(options.tool.name(), format_args!("Nodes {nodes} are ready for job"));
        }
    }

    /// Slurm's words for the job's end, once `revoked` is readable.
    pub fn revocation(&self) -> String {
        revocation(&self.news.try_iter().flatten().last().unwrap_or_else(|| self.job.clone()))
    }
}

/// A job that is already over needs nothing more.
pub fn act(id: JobId, action: JobAction) -> Result<(), Failure> {
    act_on(id.into(), action)
}

pub fn act_on(job: JobRef, action: JobAction) -> Result<(), Failure> {
    let filter = JobFilter { jobs: vec![job], ..JobFilter::default() };
    Client::with_patience(FAREWELL_PATIENCE).list(ActOnJobs { token: client::token(), filter, action }).map(drop)
}

type News = mpsc::Receiver<Result<Arc<Job>, Failure>>;

/// The signals that give up a waiting job. They act as they did before once this is dropped.
struct Interrupts {
    signals: SignalFd,
    earlier_mask: SigSet,
}

#[derive(PartialEq)]
enum GiveUp {
    Interrupted,
    OutOfTime,
}

impl Interrupts {
    fn catch() -> nix::Result<Self> {
        let mut wanted = vec![Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP];
        wanted.retain(|signal| !os::is_ignored(*signal as i32));
        let earlier_mask = SigSet::thread_get_mask()?;
        Ok(Self { signals: catch(&wanted)?, earlier_mask })
    }

    /// `None` once there is news of the job.
    fn wait_for(&self, arrivals: &PipeReader, until: Option<Instant>) -> anyhow::Result<Option<GiveUp>> {
        loop {
            let ready = channel::wait(&mut [readable(arrivals), readable(&self.signals)], until)?;
            if !pending(&self.signals).is_empty() {
                return Ok(Some(GiveUp::Interrupted));
            }
            if ready.has(arrivals) {
                return Ok(None);
            }
            if until.is_some_and(|until| Instant::now() >= until) {
                return Ok(Some(GiveUp::OutOfTime));
            }
        }
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        let _ = self.earlier_mask.thread_set_mask();
    }
}

/// Slurm's words for a wait that only a person can end.
fn obstacle(client: &mut Client, job: &Job) -> Option<&'static str> {
    if job.hold.is_some() {
        return Some("Job is in held state, pending scheduler release");
    }
    let filter = JobFilter { jobs: vec![job.id.into()], ..JobFilter::default() };
    let views = client.list(ListJobs { filter, with_ended: false, with_hidden: true }).ok()?;
    (views.first()?.reason == "PartitionDown").then_some("Partition in DOWN state")
}

struct Watch {
    /// The job's record until it runs, and again when it is over.
    news: News,
    /// Has a byte for each item of `news`.
    arrivals: PipeReader,
    revoked: PipeReader,
}

fn watch(request: WatchJob, tool: Tool) -> io::Result<Watch> {
    let (arrivals, mut announce) = io::pipe()?;
    let (sender, news) = mpsc::channel();
    let (revoked, mut revoke) = io::pipe()?;
    let follow = move || {
        let (mut runs, mut messages_told) = (false, 0);
        let mut tell = |news: Result<Arc<Job>, Failure>| {
            // An `srun` hears them from its tasks' nodes.
            if let Some((count, text)) = news.as_ref().ok().and_then(|job| job.active()?.message.as_deref())
                && tool == Tool::Salloc
                && std::mem::replace(&mut messages_told, *count) != *count
            {
                cli::inform(tool.name(), cli::printable(text));
            }
            let is_over = news.as_ref().ok().is_none_or(|job| job.verdict().is_some());
            let is_news = is_over || !runs;
            runs |= news.as_ref().is_ok_and(|job| job.active().is_some_and(|run| !run.configuring));
            if is_news {
                let _ = sender.send(news);
                let _ = announce.write_all(b".");
            }
            let _ = is_over.then(|| revoke.write_all(b"."));
        };
        let last = Client::with_patience(WATCH_PATIENCE).follow(request, |job| tell(Ok(job)));
        tell(last);
    };
    // Signals are for the main thread, which may choose to read them later.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = std::thread::Builder::new().spawn(follow);
    mask.thread_set_mask()?;
    spawned.map(|_| Watch { news, arrivals, revoked })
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
