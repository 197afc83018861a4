//! A batch script: starting it as its owner, and writing to its log.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};

use super::context::JobContext;
use crate::model::text::{dialect, filename};
use crate::model::{Container, Context, Dialect, IndexSet};
use crate::node::cgroup::Cgroup;
use crate::node::environment::Environment;
use crate::node::launch::{self, Identity, LaunchFailure, Program, container, owner, scratch};
use crate::node::spool::JobFile;
use crate::node::{notices, os};

/// The name of the script's cgroup, inside the job's.
pub const CGROUP: &str = "batch";

pub struct Script {
    pub pid: Pid,
    /// Why the script could not be started, from the process that was to become it.
    failure_pipe: PipeReader,
}

impl Script {
    pub fn start(context: &JobContext, script: &[u8], submitted: &Context) -> io::Result<Self> {
        let (spool, attempt) = (&context.host.spool, context.job.attempt());
        spool.write_job_file(attempt, JobFile::Script, &context.job.owner, script)?;
        if let Some(hosts) = dialect::host_file(&context.job) {
            spool.write_job_file(attempt, JobFile::HostFile, &context.job.owner, hosts.as_bytes())?;
        }
        let (failure_pipe, mut failure_writer) = io::pipe()?;
        nix::fcntl::fcntl(&failure_pipe, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
        // Made here, as the child would take a fault on each page that the work touches.
        let prepared = Cell::new((!submitted.login_environment).then(|| job_environment(context, submitted)));
        let pid = context.forker.fork(|| {
            let (cgroup, scratch) = (script_cgroup(context), OnceCell::new());
            let program = BatchProgram { context, submitted, prepared: &prepared, cgroup, scratch };
            let failure = launch::run(context.host, &program);
            if let Some(path) = program.scratch.get() {
                let _ = scratch::remove(path);
            }
            // No more than a pipe holds, as it is read only after this process has ended.
            let reason = failure.reason.as_bytes();
            let _ = failure_writer
                .write_all(&[&[u8::from(failure.blames_node)], &reason[..reason.len().min(2000)]].concat());
            1
        })?;
        Ok(Self { pid, failure_pipe })
    }

    /// Why it did not start, if so. To be asked after its process has ended.
    pub fn failure(mut self) -> Option<LaunchFailure> {
        let mut message = Vec::new();
        let _ = self.failure_pipe.read_to_end(&mut message);
        let (blames_node, reason) = message.split_first()?;
        Some(LaunchFailure { blames_node: *blames_node == 1, ..LaunchFailure::of_job(String::from_utf8_lossy(reason)) })
    }
}

pub fn clean_up(context: &JobContext) {
    let (spool, attempt) = (&context.host.spool, context.job.attempt());
    spool.remove_job_file(attempt, JobFile::Script);
    if context.job.spec.origin.dialect != Dialect::Slurm {
        spool.remove_job_file(attempt, JobFile::HostFile);
    }
}

/// What the owner's last process does once the script and all that it started are gone.
#[derive(Default, PartialEq)]
pub struct Closing<'a> {
    pub epilog: Option<&'a str>,
    pub scratch: Option<PathBuf>,
}

/// Forks a process of the owner's that appends `text` to the log, and then does what `Closing` says.
pub fn write_to_log(context: &JobContext, submitted: &Context, text: &str, closing: Closing) -> io::Result<Pid> {
    let Closing { epilog, scratch } = closing;
    context.forker.fork(|| {
        os::unblock_signals();
        // The job's variables can make a `TaskEpilog` run anything, so it is held to the job's limits.
        let cgroup = if epilog.is_some() { script_cgroup(context) } else { None };
        if context.identity(cgroup.as_ref()).assume().is_err() {
            return 1;
        }
        owner::set_umask(submitted.umask);
        let [_, _, log] = filename::batch_streams(&context.job);
        if !text.is_empty() {
            let _ =
                File::options().append(true).create(true).open(log).and_then(|mut log| log.write_all(text.as_bytes()));
        }
        if let Some(epilog) = epilog {
            let _ = std::env::set_current_dir(work_dir(context));
            owner::run_task_epilog(epilog.as_ref(), &with_own_pid(job_environment(context, submitted)), None);
        }
        if let Some(path) = &scratch {
            let _ = scratch::remove(path);
        }
        0
    })
}

/// Forks a process of the owner's that removes the job's containers and the like, if it has had any.
pub fn remove_own_directory(context: &JobContext) {
    let path = scratch::own_path(context.host, &context.job);
    let remove = || u8::from(context.identity(None).assume().is_err() || scratch::remove(&path).is_err());
    if path.symlink_metadata().is_ok() {
        let _ = context.forker.fork(remove);
    }
}

fn script_cgroup(context: &JobContext) -> Option<Cgroup> {
    context.cgroup.as_ref().map(|job| job.child(CGROUP))
}

struct BatchProgram<'a> {
    context: &'a JobContext<'a>,
    submitted: &'a Context,
    /// The job's variables, unless they take a login of the owner's.
    prepared: &'a Cell<Option<Environment>>,
    cgroup: Option<Cgroup>,
    /// The job's private `TMPDIR`, once this process has made it.
    scratch: OnceCell<PathBuf>,
}

impl Program for BatchProgram<'_> {
    fn submitted(&self) -> &Context {
        self.submitted
    }

    fn identity(&self) -> Option<Identity<'_>> {
        Some(self.context.identity(self.cgroup.as_ref()))
    }

    fn open_streams(&self) -> Result<(), LaunchFailure> {
        enter_and_open(self.context)
    }

    fn cpus(&self) -> IndexSet {
        let JobContext { host, grant, .. } = self.context;
        if host.settings.bind_tasks { host.kernel_cpus(&grant.cpus) } else { IndexSet::default() }
    }

    fn environment(&self) -> io::Result<Environment> {
        if let Some(path) = scratch::private_path(self.context.host, &self.context.job) {
            scratch::make_private(&path)?;
            let _ = self.scratch.set(path);
        }
        Ok(with_own_pid(self.prepared.take().unwrap_or_else(|| job_environment(self.context, self.submitted))))
    }

    fn exec(&self, environment: &Environment) -> LaunchFailure {
        let script = self.context.host.spool.job_file(self.context.job.attempt(), JobFile::Script);
        let arguments = self.submitted.arguments.iter().map(|argument| OsStr::from_bytes(argument));
        let error = match &self.submitted.container {
            None => owner::exec(&script, arguments, environment),
            Some(asked) => match self.in_container(asked, &script, environment) {
                Ok(mut command) => command.args(arguments).exec(),
                Err(error) => return error.into(),
            },
        };
        let cause = match error.kind() {
            io::ErrorKind::NotFound => "; the interpreter on its #! line is not on this node",
            io::ErrorKind::PermissionDenied => "; its interpreter and SlurmdSpoolDir must both allow execution",
            _ => "",
        };
        LaunchFailure::of_job(format!("cannot run the batch script: {}{cause}", owner::words(&error)))
    }
}

impl BatchProgram<'_> {
    fn in_container(&self, asked: &Container, script: &Path, environment: &Environment) -> io::Result<Command> {
        let (directory, has_gpus) =
            (scratch::own_directory(self.context.host, &self.context.job)?, !self.context.grant.gpus().is_empty());
        let mut command = container::prepare(asked, &directory, &[script], has_gpus, environment)?.command(environment);
        command.arg(script);
        Ok(command)
    }
}

/// Changes to the working directory, and opens the three streams.
fn enter_and_open(context: &JobContext) -> Result<(), LaunchFailure> {
    let (directory, [input, output, errors]) = (work_dir(context), filename::batch_streams(&context.job));
    let or_missing_mount = |path: &Path, error: io::Error| match missing_mount(path) {
        Some(mount) => LaunchFailure::of_node(format!("{mount} is in /etc/fstab and is not mounted")),
        None => error.into(),
    };
    let lost = owner::enter_work_dir(directory).err().map(|error| or_missing_mount(directory, error));
    // Opening a log in a missing working directory would create that, and the job would run without its files.
    let needs_directory = output.starts_with(directory) || errors.starts_with(directory);
    let lost = match lost {
        Some(failure) if failure.blames_node || needs_directory => return Err(failure),
        lost => lost,
    };
    let append = context.job.spec.files.append.unwrap_or(context.host.settings.append_output);
    let open = |path: &Path| owner::open_log(path, append).map_err(|error| or_missing_mount(path, error));
    let is_filled = |path: &Path| path.metadata().is_ok_and(|log| log.is_file() && log.len() > 0);
    let replaces_log = context.job.restarts > 0 && !append && (is_filled(&output) || is_filled(&errors));
    let log = open(&output)?;
    dup2_stdout(&log).map_err(io::Error::from)?;
    dup2_stderr(if errors == output { log } else { open(&errors)? }).map_err(io::Error::from)?;
    if replaces_log {
        owner::complain(&notices::hint(
            "the job was requeued, and this log has replaced the earlier one; --open-mode=append keeps both",
        ));
    }
    if let Some(failure) = lost {
        owner::complain(&notices::error(format_args!("{}: going to /tmp instead", failure.reason)));
        std::env::set_current_dir("/tmp")?;
    }
    if input != Path::new("/dev/null") {
        let input = owner::open_input(&input).inspect_err(|error| owner::complain(&notices::error(error)))?;
        dup2_stdin(input).map_err(io::Error::from)?;
    }
    Ok(())
}

fn with_own_pid(mut environment: Environment) -> Environment {
    environment.set("SLURM_TASK_PID", Pid::this());
    environment
}

fn job_environment(context: &JobContext, submitted: &Context) -> Environment {
    let mut environment = Environment::of_context(&submitted.variables);
    if submitted.login_environment {
        let exported = std::mem::replace(&mut environment, owner::login_environment(&context.login));
        environment.overlay(exported);
    }
    environment.enter_batch(context.host, &context.job, &context.grant);
    environment.set_os("PWD", work_dir(context));
    let host_file = context.host.spool.job_file(context.job.attempt(), JobFile::HostFile);
    for (name, value) in &dialect::variables(&context.job, &host_file) {
        environment.set(name, value);
    }
    if let Some(path) = scratch::private_path(context.host, &context.job) {
        environment.set_os("TMPDIR", path);
    }
    if context.job.spec.origin.dialect == Dialect::Pbs {
        environment.set_default("OMP_NUM_THREADS", &context.grant.cpu_count().to_string());
    }
    environment
}

fn work_dir<'a>(context: &'a JobContext) -> &'a Path {
    OsStr::from_bytes(&context.job.spec.files.work_dir).as_ref()
}

/// The mount point above `path` that `/etc/fstab` lists and that is not mounted. Other missing paths do not count
/// against the node, or any user could drain it with a wrong path.
fn missing_mount(path: &Path) -> Option<String> {
    let read = |table| std::fs::read_to_string(table).ok();
    unmounted(path, &read("/etc/fstab")?, &read("/proc/self/mounts")?).map(str::to_owned)
}

fn unmounted<'a>(path: &Path, fstab: &'a str, mounts: &str) -> Option<&'a str> {
    fn points(table: &str) -> impl Iterator<Item = &str> {
        let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        rows.filter_map(|row| match row[..] {
            [source, point, _, options, ..] if !source.starts_with('#') && !options.contains("noauto") => Some(point),
            _ => None,
        })
    }
    let is_mounted = |point: &str| {
        let real = std::fs::canonicalize(point).unwrap_or_else(|_| point.into());
        points(mounts).any(|mounted| real == Path::new(mounted))
    };
    points(fstab).find(|point| *point != "/" && path.starts_with(point) && !is_mounted(point))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_that_the_node_should_have_is_missed() {
        let fstab = "# nas:/x /site/old nfs rw\n/dev/a / ext4 rw\nnas:/h /site/home nfs rw\nnas:/d /site/data/ nfs rw\n\
                     /dev/b /site/usb vfat noauto";
        let missed = |path: &str| unmounted(path.as_ref(), fstab, "nas:/d /site/data nfs rw 0 0");
        assert_eq!(missed("/site/home/ann"), Some("/site/home"));
        assert_eq!(["/site/data/x", "/site/homework", "/site/usb/x", "/site/old/x"].map(missed), [None; 4]);
    }
}
