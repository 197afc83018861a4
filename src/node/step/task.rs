//! Starts the tasks of a step.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{F_SETFD, FdFlag, fcntl};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};

use super::pmi::Pmi;
use super::streams::{Manner, Streams};
use super::{Stage, binding};
use crate::model::text::filename::{self, Place};
use crate::model::{Bytes, Grant, StepId};
use crate::node::variables::Environment;
use crate::node::{gpus, limits, notices, os, owner};
use crate::protocol::step::{Launch, Route, Stream};

pub struct Starter<'a> {
    stage: &'a Stage<'a>,
    launch: Launch,
    environment: Environment,
    /// What tasks are told if the working directory is not here.
    lost: Option<String>,
    /// Tasks that share a file open it once, so that none truncates what another has written.
    files: HashMap<PathBuf, File>,
}

impl<'a> Starter<'a> {
    pub fn new(stage: &'a Stage<'a>, launch: Launch) -> Self {
        owner::set_umask(launch.context.umask);
        let directory = Path::new(OsStr::from_bytes(&launch.work_dir));
        let lost = std::env::set_current_dir(directory).err().map(|error| {
            let _ = std::env::set_current_dir("/tmp");
            let cause = owner::words(&error);
            notices::error(format_args!("couldn't chdir to `{}': {cause}: going to /tmp instead", directory.display()))
        });
        let mut environment = Environment::of_context(&launch.context.variables);
        environment.enter_step(stage.host, stage.job, stage.step, stage.position, &launch);
        environment.set("SLURM_LAUNCH_NODE_IPADDR", stage.launcher);
        environment.set("SLURM_SRUN_COMM_HOST", stage.launcher);
        if environment.get("PWD").is_some() {
            environment.set_os("PWD", if lost.is_some() { Path::new("/tmp") } else { directory });
        }
        Self { stage, launch, environment, lost, files: HashMap::new() }
    }

    pub fn ranks(&self) -> &[u32] {
        &self.launch.ranks
    }

    pub fn pmi(&self) -> Option<Pmi> {
        self.launch.pmi.as_ref().map(|mapping| Pmi::new(self.stage.name(), self.stage.step.tasks(), mapping))
    }

    pub fn start(&mut self, index: usize, streams: &mut Streams, pmi: Option<&mut Pmi>) -> io::Result<Pid> {
        let rank = self.launch.ranks[index];
        let terminal = self.launch.terminal.filter(|_| rank == 0);
        let standard = match terminal {
            Some(size) => streams.terminal(size)?,
            None => self.open_streams(rank, streams)?,
        };
        let pmi = pmi.map(|pmi| pmi.connect(rank)).transpose()?;
        self.stage.forker.fork(|| {
            os::unblock_signals();
            let error = self.become_task(index, &standard, terminal.is_some(), pmi.as_ref()).unwrap_or_else(|error| {
                owner::complain(&notices::error(&error));
                io::Error::other(error)
            });
            error.raw_os_error().map_or(1, |code| code as u8)
        })
    }

    /// The user's `--task-epilog` and then the site's, if there is either.
    pub fn start_epilogs(&self, index: usize) -> Option<Pid> {
        let own = self.launch.task_epilog.as_ref().map(|program| OsStr::from_bytes(program));
        let epilogs: Vec<&OsStr> =
            own.into_iter().chain(self.stage.host.settings.task_epilog.as_ref().map(OsStr::new)).collect();
        let run = || {
            os::unblock_signals();
            epilogs.iter().for_each(|epilog| owner::run_task_epilog(epilog, &self.environment_of(index)));
            0
        };
        if epilogs.is_empty() { None } else { self.stage.forker.fork(run).ok() }
    }

    fn open_streams(&mut self, rank: u32, streams: &mut Streams) -> io::Result<[OwnedFd; 3]> {
        let input = match &self.launch.stdin {
            Route::File(pattern) => owner::open_input(&self.path(pattern, rank))?.into(),
            route if route.relays(rank) => streams.input()?,
            _ => File::open("/dev/null")?.into(),
        };
        let output = self.open_output(Stream::Out, rank, streams)?;
        let errors = match self.launch.stderr {
            Route::WithOutput => output.try_clone()?,
            _ => self.open_output(Stream::Err, rank, streams)?,
        };
        Ok([input, output, errors])
    }

    fn open_output(&mut self, stream: Stream, rank: u32, streams: &mut Streams) -> io::Result<OwnedFd> {
        let launch = &self.launch;
        let tasks = self.stage.step.tasks();
        let width = tasks.saturating_sub(1).to_string().len();
        let label = launch.label.then(|| format!("{rank:width$}: "));
        let manner = Manner { rank, stream, by_line: !launch.unbuffered && (launch.label || tasks > 1), label };
        match if stream == Stream::Out { &launch.stdout } else { &launch.stderr } {
            Route::File(pattern) => {
                let path = self.path(pattern, rank);
                if !self.files.contains_key(&path) {
                    self.files.insert(path.clone(), owner::open_log(&path, launch.append)?);
                }
                let file = self.files[&path].try_clone()?;
                if launch.label { streams.output(manner, Some(file)) } else { Ok(file.into()) }
            }
            route if !route.relays(rank) => Ok(File::options().write(true).open("/dev/null")?.into()),
            _ if launch.unbuffered && stream == Stream::Out => streams.unbuffered_output(manner),
            _ => streams.output(manner, None),
        }
    }

    fn path(&self, pattern: &Bytes, rank: u32) -> PathBuf {
        let Stage { host, job, step, position, .. } = self.stage;
        let place = Place {
            step: StepId::Numbered(step.number),
            node: &host.node.name,
            node_index: *position as u32,
            task: rank,
        };
        Path::new(OsStr::from_bytes(&self.launch.work_dir))
            .join(OsStr::from_bytes(&filename::expand(pattern, job, &place)))
    }

    fn grant(&self) -> &Grant {
        &self.stage.step.nodes[self.stage.position]
    }

    fn environment_of(&self, index: usize) -> Environment {
        let (host, mut environment) = (self.stage.host, self.environment.clone());
        environment.set("SLURM_PROCID", self.launch.ranks[index]);
        environment.set("SLURM_LOCALID", index);
        environment.set("SLURM_TASK_PID", Pid::this());
        let openable = host.filters_devices().then(|| gpus::granted(self.grant()));
        gpus::expose(
            &mut environment,
            &host.gpus,
            &binding::gpus(host, self.grant(), &self.launch, index),
            openable.as_ref(),
        );
        environment
    }

    /// Returns only on failure: `Ok` with the error of `exec`, which has been explained.
    fn become_task(
        &self,
        index: usize,
        standard: &[OwnedFd; 3],
        has_terminal: bool,
        pmi: Option<&OwnedFd>,
    ) -> io::Result<io::Error> {
        let (settings, launch) = (&self.stage.host.settings, &self.launch);
        dup2_stdin(&standard[0])?;
        dup2_stdout(&standard[1])?;
        dup2_stderr(&standard[2])?;
        if has_terminal {
            os::take_terminal()?
        } else {
            nix::unistd::setpgid(Pid::this(), Pid::this())?
        }
        self.lost.iter().filter(|_| index == 0).for_each(|warning| owner::complain(warning));
        let cpus = binding::cpus(self.stage.host, self.grant(), launch, index);
        owner::bind(&cpus).map_err(|error| io::Error::other(format!("cannot bind to CPUs {cpus}: {error}")))?;

        let mut environment = self.environment_of(index);
        if let Some(socket) = pmi {
            fcntl(socket, F_SETFD(FdFlag::empty()))?;
            environment.set("PMI_FD", socket.as_raw_fd());
            environment.set("PMI_RANK", launch.ranks[index]);
            environment.set("PMI_SIZE", self.stage.step.tasks());
            environment.set("PMI_JOBID", self.stage.name());
        }
        let own_prolog = launch.task_prolog.as_ref().map(|program| OsStr::from_bytes(program));
        for prolog in settings.task_prolog.as_ref().map(OsStr::new).into_iter().chain(own_prolog) {
            owner::run_task_prolog(prolog, &mut environment)?;
        }
        limits::propagate(&launch.context, &settings.propagated_limits);
        let line = launch.programs.get(index).or(launch.programs.first()).and_then(|line| line.split_first());
        let (program, arguments) = line.ok_or_else(|| io::Error::other("there is no program to run"))?;
        Ok(execute(OsStr::from_bytes(program), arguments, &environment))
    }
}

/// Looks on `PATH` and then, as Slurm does, in the working directory.
fn execute(program: &OsStr, arguments: &[Bytes], environment: &Environment) -> io::Error {
    let attempt = |path: &Path| {
        owner::command(path, environment)
            .arg0(program)
            .args(arguments.iter().map(|word| OsStr::from_bytes(word)))
            .exec()
    };
    let mut error = attempt(program.as_ref());
    let is_searched = !program.as_bytes().contains(&b'/');
    if is_searched && Path::new(program).is_file() {
        error = attempt(&Path::new(".").join(program));
    }
    owner::complain(&notices::error(format_args!("execve(): {}: {}", program.display(), owner::words(&error))));
    if is_searched && environment.get("PATH").is_none() {
        owner::complain(&notices::hint(
            "the task has no PATH, as --export (or the job's, through SLURM_EXPORT_ENV) leaves it out; \
             use `srun --export=ALL`, or give the program's full path",
        ));
    }
    error
}
