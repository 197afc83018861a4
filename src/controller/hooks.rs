//! The programs that the controller runs for a job: `PrologSlurmctld` and `EpilogSlurmctld`, and how any of them is run.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tracing::warn;

use super::shared::Shared;
use super::turns::Turns;
use crate::config::Config;
use crate::engine::Event;
use crate::model::text::{filename, hostlist, licenses};
use crate::model::{Attempt, Exit, Job, JobId, Run};
use crate::protocol::client::RUN_DIR_VARIABLE;
use crate::scheduler::Changes;

static PROLOGS: Turns = Turns::new();
static EPILOGS: Turns = Turns::new();

/// The prologs that run or wait for their turn. Each is killed once its job no longer waits for it.
#[derive(Default)]
pub struct Prologs(HashMap<JobId, (Attempt, AbortHandle)>);

impl Prologs {
    pub fn start(&mut self, runtime: &Handle, shared: Arc<Shared>, config: Arc<Config>, job: Arc<Job>) {
        let attempt = job.attempt();
        let task = runtime.spawn(prolog(shared, config, job)).abort_handle();
        if let Some((_, earlier)) = self.0.insert(attempt.job, (attempt, task)) {
            earlier.abort();
        }
    }

    pub fn follow(&mut self, changes: &Changes) {
        if self.0.is_empty() {
            return;
        }
        for (id, job) in &changes.jobs {
            let waits = |job: &&Arc<Job>| job.active().is_some_and(Run::awaits_prolog);
            let awaited = job.as_ref().filter(waits).map(|job| job.attempt());
            if let Entry::Occupied(running) = self.0.entry(*id)
                && Some(running.get().0) != awaited
            {
                running.remove().1.abort();
            }
        }
    }
}

async fn prolog(shared: Arc<Shared>, config: Arc<Config>, job: Arc<Job>) {
    let result =
        PROLOGS.take(job.owner.uid, run_all(&config, &config.controller.prolog, &job, "prolog_slurmctld")).await;
    let result = result.map_err(|cause| format!("PrologSlurmctld failed: {cause}"));
    shared.post(Event::PrologDone { attempt: job.attempt(), result });
}

pub async fn epilog(config: Arc<Config>, job: Arc<Job>) {
    let all = run_all(&config, &config.controller.epilog, &job, "epilog_slurmctld");
    if let Err(cause) = EPILOGS.take(job.owner.uid, all).await {
        warn!("job {}: EpilogSlurmctld failed: {cause}", job.id);
    }
}

async fn run_all(config: &Config, patterns: &[PathBuf], job: &Job, context: &str) -> Result<(), String> {
    let timeout = config.agent.hook_timeout.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds as u64));
    for program in patterns.iter().flat_map(|pattern| crate::config::matching(pattern).into_iter().rev()) {
        run(command(&program, config, job).env("SLURM_SCRIPT_CONTEXT", context), timeout).await?;
    }
    Ok(())
}

/// Gets nothing of the controller's environment or the job's, only facts about the job.
pub fn command(program: &Path, config: &Config, job: &Job) -> Command {
    let (spec, exit) = (&job.spec, job.exit());
    let nodes = hostlist::fold(job.run().iter().flat_map(|run| &run.nodes).map(|grant| &grant.node));
    let wait_status = |exit: Exit| (u32::from(exit.code) << 8 | u32::from(exit.signal)).to_string();
    let extent = job.array.as_ref().map(|array| array.extent);
    let known = [
        ("SLURM_JOB_ID", Some(job.id.to_string())),
        ("SLURM_JOBID", Some(job.id.to_string())),
        ("SLURM_JOB_NAME", Some(spec.name.to_string())),
        ("SLURM_JOB_USER", Some(job.owner.name.to_string())),
        ("SLURM_JOB_UID", Some(job.owner.uid.to_string())),
        ("SLURM_JOB_GID", Some(job.owner.gid.to_string())),
        ("SLURM_JOB_GROUP", Some(job.owner.group.to_string())),
        ("SLURM_JOB_PARTITION", Some(job.partitions().join(","))),
        ("SLURM_JOB_ACCOUNT", job.terms.account.as_ref().map(ToString::to_string)),
        ("SLURM_JOB_QOS", Some(job.terms.qos.to_string())),
        ("SLURM_JOB_COMMENT", spec.comment.as_ref().map(ToString::to_string)),
        ("SLURM_JOB_CONSTRAINTS", spec.needs.constraint.as_ref().map(|each| each.text.to_string())),
        ("SLURM_JOB_RESERVATION", spec.reservation.as_ref().map(ToString::to_string)),
        ("SLURM_WCKEY", spec.wckey.as_ref().map(ToString::to_string)),
        ("SLURM_JOB_NODELIST", Some(nodes)),
        ("SLURM_JOB_NUM_NODES", job.run().map(|run| run.nodes.len().to_string())),
        ("SLURM_JOB_RESTART_COUNT", Some(job.restarts.to_string())),
        ("SLURM_JOB_STATE", Some(job.recorded_state().name().to_owned())),
        ("SLURM_JOB_START_TIME", job.run().map(|run| run.started.0.to_string())),
        ("SLURM_JOB_END_TIME", job.ending().map(|ending| ending.at.0.to_string())),
        ("SLURM_JOB_EXIT_CODE", job.ending().map(|_| wait_status(exit))),
        ("SLURM_JOB_EXIT_CODE2", job.ending().map(|_| exit.to_string())),
        ("SLURM_ARRAY_JOB_ID", job.array.as_ref().map(|array| array.id.to_string())),
        ("SLURM_ARRAY_TASK_ID", job.task().map(|task| task.to_string())),
        ("SLURM_ARRAY_TASK_COUNT", extent.map(|extent| extent.count.to_string())),
        ("SLURM_ARRAY_TASK_MIN", extent.map(|extent| extent.min.to_string())),
        ("SLURM_ARRAY_TASK_MAX", extent.map(|extent| extent.max.to_string())),
        ("SLURM_ARRAY_TASK_STEP", extent.map(|extent| extent.step.to_string())),
        ("SLURM_JOB_DERIVED_EC", job.ending().and(job.run()).map(|run| wait_status(run.derived_exit))),
        ("SLURM_JOB_EXTRA", spec.annotations.as_ref().and_then(|it| it.extra.as_ref()).map(ToString::to_string)),
        ("SLURM_JOB_LICENSES", Some(licenses::format(&spec.needs.licenses)).filter(|list| !list.is_empty())),
    ];
    let mut command = plain_command(program, config);
    command.envs(known.into_iter().filter_map(|(name, value)| Some((name, value?.replace('\0', "")))));
    let paths =
        ["SLURM_JOB_STDIN", "SLURM_JOB_STDOUT", "SLURM_JOB_STDERR"].into_iter().zip(filename::batch_streams(job));
    let paths = paths.chain([("SLURM_JOB_WORK_DIR", OsStr::from_bytes(&spec.files.work_dir).into())]);
    command.envs(paths.filter(|(_, path)| !path.as_os_str().as_bytes().contains(&0)));
    command
}

/// With no more of the controller's environment than its commands need to find the controller.
pub fn plain_command(program: &Path, config: &Config) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin").current_dir("/");
    command.env("SLURM_CLUSTER_NAME", config.cluster_name.as_str());
    command.envs(std::env::var_os(RUN_DIR_VARIABLE).map(|dir| (RUN_DIR_VARIABLE, dir)));
    command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
    command
}

/// If it is dropped before the program has ended, that is killed with its children.
struct Hook(Child);

impl Drop for Hook {
    fn drop(&mut self) {
        // It has an id only until it is reaped, so the group cannot be another's.
        if let Some(leader) = self.0.id() {
            killpg(Pid::from_raw(leader as i32), Signal::SIGKILL).ok();
        }
    }
}

pub async fn run(command: &mut Command, timeout: Duration) -> Result<(), String> {
    let program = command.as_std().get_program().display().to_string();
    let ended = async { Hook(command.spawn()?).0.wait().await };
    match tokio::time::timeout(timeout, ended).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("{program} ended with {status}")),
        Ok(Err(error)) => Err(format!("cannot run {program}: {error}")),
        Err(_) => Err(format!("{program} ran for more than {} seconds", timeout.as_secs())),
    }
}
