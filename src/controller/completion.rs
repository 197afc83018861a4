//! `JobCompType`: a line in a file, or a run of the site's program, for each attempt that ends.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tracing::warn;

use super::hooks;
use crate::config::{CompletionKind, Config};
use crate::model::text::{dependency, duration, filename, hostlist, moment, tres};
use crate::model::{Exit, Job, JobKind, Outcome, Timestamp};

/// So many wait for a file or a program that is slow. Later ones are dropped, and the log says so.
const BACKLOG: usize = 100_000;
const BATCH: usize = 1000;
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);
const COMPLAINT_PAUSE: Duration = Duration::from_secs(60);

type Ended = (Arc<Config>, Arc<Job>);

/// Keeps the order of the ends.
#[derive(Default)]
pub struct Completions {
    queue: Option<Sender<Ended>>,
    complaints: Complaints,
}

#[derive(Default)]
struct Complaints(Option<Instant>);

impl Complaints {
    fn make(&mut self, cause: &str) {
        if self.0.is_none_or(|last| last.elapsed() > COMPLAINT_PAUSE) {
            self.0 = Some(Instant::now());
            warn!("JobCompLoc is missing jobs, which sacct still has: {cause}");
        }
    }
}

impl Completions {
    pub fn add(&mut self, runtime: &Handle, config: Arc<Config>, job: Arc<Job>) {
        let queue = self.queue.get_or_insert_with(|| {
            let (queue, ended) = mpsc::channel(BACKLOG);
            runtime.spawn(deliver(ended));
            queue
        });
        if queue.try_send((config, job)).is_err() {
            self.complaints.make("it is too slow");
        }
    }
}

async fn deliver(mut queue: Receiver<Ended>) {
    let (mut batch, mut complaints) = (Vec::new(), Complaints::default());
    while queue.recv_many(&mut batch, BATCH).await > 0 {
        for alike in std::mem::take(&mut batch).chunk_by(|(a, _), (b, _)| Arc::ptr_eq(a, b)) {
            let config = &alike[0].0;
            match &config.controller.completion {
                Some((CompletionKind::File, path)) => {
                    let text = alike.iter().map(|(_, job)| line(config, job)).collect();
                    append(path.clone(), text)
                        .await
                        .unwrap_or_else(|error| complaints.make(&format!("{}: {error}", path.display())));
                }
                Some((CompletionKind::Script, program)) => {
                    for (_, job) in alike {
                        run(program, config, job).await.unwrap_or_else(|cause| complaints.make(&cause));
                    }
                }
                None => {}
            }
        }
    }
}

/// The file is opened each time, so it can be rotated without a signal.
async fn append(path: PathBuf, text: String) -> std::io::Result<()> {
    let write =
        move || std::fs::File::options().create(true).append(true).mode(0o644).open(path)?.write_all(text.as_bytes());
    tokio::task::spawn_blocking(write).await?
}

/// What both kinds tell.
struct Facts {
    start: Timestamp,
    end: Timestamp,
    nodes: String,
    node_count: usize,
    cpus: u64,
    exit: Exit,
    derived_exit: Exit,
}

impl Facts {
    fn of(job: &Job) -> Self {
        let (run, end) = (job.run(), job.verdict().map_or(job.submitted, |(at, _)| at));
        let grants = run.map_or(&[][..], |run| &run.nodes);
        Self {
            start: run.map_or(end, |run| run.started),
            end,
            nodes: hostlist::fold(grants.iter().map(|grant| &grant.node)),
            node_count: grants.len(),
            cpus: run.map_or(0, |run| run.tres.cpus),
            exit: job.exit(),
            derived_exit: run.map(|run| run.derived_exit).unwrap_or_default(),
        }
    }
}

fn line(config: &Config, job: &Job) -> String {
    let (Facts { start, end, nodes, node_count, cpus, exit, derived_exit }, spec, owner) =
        (Facts::of(job), &job.spec, &job.owner);
    let name = |name: &Option<crate::model::Name>| name.as_deref().unwrap_or_default().to_owned();
    let mut pairs = vec![
        ("JobId", job.id.to_string()),
        ("UserId", format!("{}({})", owner.name, owner.uid)),
        ("GroupId", format!("{}({})", owner.group, owner.gid)),
        ("Name", spec.name.to_string()),
        ("JobState", job.recorded_state().name().into()),
        ("Partition", job.partitions().join(",")),
        ("TimeLimit", job.terms.time_limit.seconds().map_or("UNLIMITED".into(), |seconds| (seconds / 60).to_string())),
        ("StartTime", moment::iso(start)),
        ("EndTime", moment::iso(end)),
        ("NodeList", if nodes.is_empty() { "(null)".into() } else { nodes }),
        ("NodeCnt", node_count.to_string()),
        ("ProcCnt", cpus.to_string()),
        ("WorkDir", String::from_utf8_lossy(&spec.files.work_dir).into()),
        ("ReservationName", name(&spec.reservation)),
        ("Tres", tres::format(job.run().map_or(&job.terms.requested, |run| &run.tres))),
        ("Account", name(&job.terms.account)),
        ("QOS", job.terms.qos.to_string()),
        ("WcKey", name(&spec.wckey)),
        ("Cluster", config.cluster_name.to_string()),
        ("SubmitTime", moment::iso(job.submitted)),
        ("EligibleTime", job.eligible.map_or("unknown".into(), moment::iso)),
    ];
    if let Some(task) = job.task() {
        pairs.extend([("ArrayJobId", job.array_id().to_string()), ("ArrayTaskId", task.to_string())]);
    }
    if let Some(part) = job.component() {
        pairs.extend([("HetJobId", part.leader.to_string()), ("HetJobOffset", part.offset.to_string())]);
    }
    pairs.extend([("DerivedExitCode", derived_exit.to_string()), ("ExitCode", exit.to_string())]);
    // A name with a line break in it must not pass for another job.
    pairs.iter().map(|(key, value)| format!("{key}={} ", value.replace(char::is_control, "?"))).collect::<String>()
        + "\n"
}

async fn run(program: &Path, config: &Config, job: &Job) -> Result<(), String> {
    let (facts, spec, owner) = (Facts::of(job), &job.spec, &job.owner);
    let name = |name: &Option<crate::model::Name>| name.as_deref().unwrap_or_default().to_owned();
    let reason = matches!(job.verdict(), Some((_, Outcome::TimedOut))).then_some("TimeLimit");
    let mut variables = vec![
        ("JOBID", job.id.to_string()),
        ("JOBNAME", spec.name.to_string()),
        ("JOBSTATE", job.recorded_state().name().into()),
        ("REASON", reason.unwrap_or("None").into()),
        ("EXITCODE", facts.exit.to_string()),
        ("DERIVED_EC", facts.derived_exit.to_string()),
        ("ARRAYJOBID", job.array.as_ref().map_or(0, |array| array.id.0).to_string()),
        ("ARRAYTASKID", job.task().unwrap_or(u32::MAX - 1).to_string()),
        ("UID", owner.uid.to_string()),
        ("GID", owner.gid.to_string()),
        ("USERNAME", owner.name.to_string()),
        ("GROUPNAME", owner.group.to_string()),
        ("SUBMIT", job.submitted.0.to_string()),
        ("START", facts.start.0.to_string()),
        ("END", facts.end.0.to_string()),
        ("PROCS", facts.cpus.to_string()),
        ("NODECNT", facts.node_count.to_string()),
        ("NODES", facts.nodes),
        ("BATCH", if spec.kind == JobKind::Batch { "yes" } else { "no" }.into()),
        ("CLUSTER", config.cluster_name.to_string()),
        ("ACCOUNT", name(&job.terms.account)),
        ("QOS", job.terms.qos.to_string()),
        ("PARTITION", job.partitions().join(",")),
        ("RESERVATION", name(&spec.reservation)),
        ("DEPENDENCY", dependency::format(&job.dependency)),
        ("LIMIT", job.terms.time_limit.seconds().map_or("UNLIMITED".into(), duration::long)),
        ("WORK_DIR", String::from_utf8_lossy(&spec.files.work_dir).into()),
    ];
    if let Some(part) = job.component() {
        for (leader, offset) in [("HETJOBID", "HETJOBOFFSET"), ("PACKJOBID", "PACKJOBOFFSET")] {
            variables.extend([(leader, part.leader.to_string()), (offset, part.offset.to_string())]);
        }
    }
    let streams =
        ["STDIN", "STDOUT", "STDERR"].into_iter().zip(filename::batch_streams(job)).filter(|_| job.has_script());
    variables.extend(streams.map(|(key, path)| (key, path.to_string_lossy().into_owned())));
    let mut command = hooks::plain_command(program, config);
    command.envs(variables.into_iter().map(|(key, value)| (key, OsString::from(value.replace('\0', "")))));
    hooks::run(&mut command, PROGRAM_TIMEOUT).await
}
