//! A batch script: starting it as its owner, and writing to its log.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};

use super::charge::Charge;
use crate::model::Context;
use crate::model::text::{dialect, filename};
use crate::node::spool::Handout;
use crate::node::variables::Environment;
use crate::node::{limits, notices, os, owner};

/// The script's own, inside the job's.
pub const CGROUP: &str = "batch";

pub struct Script {
    pub pid: Pid,
    /// Why the script could not be started, from the process that was to become it.
    complaint: PipeReader,
}

pub struct LaunchFailure {
    pub reason: String,
    pub blames_node: bool,
}

impl LaunchFailure {
    pub fn of_node(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), blames_node: true }
    }
}

impl From<io::Error> for LaunchFailure {
    fn from(error: io::Error) -> Self {
        Self { reason: error.to_string(), blames_node: false }
    }
}

impl Script {
    pub fn start(charge: &Charge, script: &[u8], context: &Context) -> io::Result<Self> {
        let (spool, attempt) = (&charge.host.spool, charge.job.attempt());
        spool.hand_out(attempt, Handout::Script, &charge.job.owner, script)?;
        if let Some(hosts) = dialect::host_file(&charge.job) {
            spool.hand_out(attempt, Handout::HostFile, &charge.job.owner, hosts.as_bytes())?;
        }
        let (complaint, mut complainer) = io::pipe()?;
        nix::fcntl::fcntl(&complaint, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
        let pid = charge.forker.fork(|| {
            let Err(failure) = become_script(charge, context);
            // No more than a pipe holds, as it is read only after this process has ended.
            let reason = failure.reason.as_bytes();
            let _ =
                complainer.write_all(&[&[u8::from(failure.blames_node)], &reason[..reason.len().min(2000)]].concat());
            1
        })?;
        Ok(Self { pid, complaint })
    }

    /// Once it has ended.
    pub fn failure(mut self) -> Option<LaunchFailure> {
        let mut complaint = Vec::new();
        let _ = self.complaint.read_to_end(&mut complaint);
        let (blames_node, reason) = complaint.split_first()?;
        Some(LaunchFailure { reason: String::from_utf8_lossy(reason).into(), blames_node: *blames_node == 1 })
    }
}

pub fn clean_up(charge: &Charge) {
    let (spool, attempt) = (&charge.host.spool, charge.job.attempt());
    spool.withdraw(attempt, Handout::Script);
    if charge.job.spec.origin.dialect != crate::model::Dialect::Slurm {
        spool.withdraw(attempt, Handout::HostFile);
    }
}

/// Forks a process of the owner's that appends `text` to the log, and then runs the `TaskEpilog` if there is one.
pub fn write_to_log(charge: &Charge, context: &Context, text: &str, epilog: Option<&str>) -> io::Result<Pid> {
    charge.forker.fork(|| {
        os::unblock_signals();
        // The job's variables can make a `TaskEpilog` run anything, so it is held to the job's limits.
        let joined = if epilog.is_some() { join_cgroup(charge) } else { Ok(()) };
        if joined.and_then(|()| owner::assume(&charge.job.owner, &charge.login)).is_err() {
            return 1;
        }
        owner::set_umask(context.umask);
        let [_, _, log] = filename::batch_streams(&charge.job);
        if !text.is_empty() {
            let _ =
                File::options().append(true).create(true).open(log).and_then(|mut log| log.write_all(text.as_bytes()));
        }
        if let Some(epilog) = epilog {
            let _ = std::env::set_current_dir(work_dir(charge));
            owner::run_task_epilog(epilog.as_ref(), &environment(charge, context));
        }
        0
    })
}

fn join_cgroup(charge: &Charge) -> io::Result<()> {
    charge.cgroup.iter().try_for_each(|cgroup| cgroup.make(CGROUP)?.join())
}

fn become_script(charge: &Charge, context: &Context) -> Result<std::convert::Infallible, LaunchFailure> {
    let settings = &charge.host.settings;
    os::unblock_signals();
    join_cgroup(charge).map_err(LaunchFailure::of_node)?;
    if settings.bind_tasks {
        owner::bind(&charge.host.kernel_cpus(&charge.grant.cpus))
            .map_err(|error| LaunchFailure::of_node(format!("cannot bind to CPUs: {error}")))?;
    }
    owner::assume(&charge.job.owner, &charge.login)?;
    owner::set_umask(context.umask);
    enter_and_open(charge)?;

    let mut environment = environment(charge, context);
    let in_log = |error: io::Error| {
        owner::complain(&notices::error(&error));
        LaunchFailure::from(error)
    };
    if let Some(prolog) = &settings.task_prolog {
        owner::run_task_prolog(prolog.as_ref(), &mut environment).map_err(in_log)?;
    }
    let mut script = owner::command(charge.host.spool.handout(charge.job.attempt(), Handout::Script), &environment);
    script.args(context.arguments.iter().map(|argument| OsStr::from_bytes(argument))).process_group(0);
    limits::propagate(context, &settings.propagated_limits);
    let error = script.exec();
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "; the interpreter on its #! line is not on this node",
        io::ErrorKind::PermissionDenied => "; its interpreter and SlurmdSpoolDir must both allow execution",
        _ => "",
    };
    Err(in_log(io::Error::other(format!("cannot run the batch script: {}{cause}", owner::words(&error)))))
}

/// Changes to the working directory, and opens the three streams.
fn enter_and_open(charge: &Charge) -> Result<(), LaunchFailure> {
    let (directory, [input, output, errors]) = (work_dir(charge), filename::batch_streams(&charge.job));
    let or_missing_mount = |path: &Path, error: io::Error| match missing_mount(path) {
        Some(mount) => LaunchFailure::of_node(format!("{mount} is in /etc/fstab and is not mounted")),
        None => error.into(),
    };
    let lost = std::env::set_current_dir(directory).err().map(|error| {
        let reason = format!("couldn't chdir to `{}': {}", directory.display(), owner::words(&error));
        or_missing_mount(directory, io::Error::other(reason))
    });
    // Making the directory for the log's sake would run the job without its files.
    let needs_directory = output.starts_with(directory) || errors.starts_with(directory);
    let lost = match lost {
        Some(failure) if failure.blames_node || needs_directory => return Err(failure),
        lost => lost,
    };
    let append = charge.job.spec.files.append.unwrap_or(charge.host.settings.append_output);
    let open = |path: &Path| owner::open_log(path, append).map_err(|error| or_missing_mount(path, error));
    let log = open(&output)?;
    dup2_stdout(&log).map_err(io::Error::from)?;
    dup2_stderr(if errors == output { log } else { open(&errors)? }).map_err(io::Error::from)?;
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

fn environment(charge: &Charge, context: &Context) -> Environment {
    let mut environment = Environment::of_context(&context.variables);
    if context.login_environment {
        let submitted = std::mem::replace(&mut environment, owner::login_environment(&charge.login));
        environment.overlay(submitted);
    }
    environment.enter_batch(charge.host, &charge.job, &charge.grant);
    environment.set("SLURM_TASK_PID", Pid::this());
    environment.set_os("PWD", work_dir(charge));
    let host_file = charge.host.spool.handout(charge.job.attempt(), Handout::HostFile);
    dialect::variables(&charge.job, &host_file).iter().for_each(|(name, value)| environment.set(name, value));
    environment
}

fn work_dir<'a>(charge: &'a Charge) -> &'a Path {
    OsStr::from_bytes(&charge.job.spec.files.work_dir).as_ref()
}

/// Only the administrator's own table can blame the node, or any user could drain it with a wrong path.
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
