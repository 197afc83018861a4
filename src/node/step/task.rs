//! Starts the tasks of a step.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{F_SETFD, FdFlag, fcntl};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};

use super::binding;
use super::context::StepContext;
use super::display::Display;
use super::narration::Narrator;
use super::pmi::Pmi;
use super::pmix;
use super::streams::{OutputStyle, Streams};
use crate::model::text::filename::{self, Place};
use crate::model::{Bytes, Context, Grant, IndexSet, StepId};
use crate::node::environment::Environment;
use crate::node::launch::{self, Identity, LaunchFailure, Program, container, owner, scratch};
use crate::node::{notices, os};
use crate::protocol::step::{Launch, Route, Stream};

/// For the user's `--task-epilog`.
pub const EPILOG_PATIENCE: Duration = Duration::from_secs(30);

pub struct Starter<'a> {
    context: &'a StepContext<'a>,
    launch: Launch,
    environment: Environment,
    /// What tasks are told if the working directory is not here.
    lost: Option<String>,
    /// Tasks that share a file open it once, so that none truncates what another has written.
    files: HashMap<PathBuf, File>,
    container: Option<container::Prepared>,
    /// By which each task finds the PMIx server.
    pmix_variables: Vec<Vec<Bytes>>,
    /// The step's own, inside the job's, if it has needed one.
    directory: Option<PathBuf>,
}

/// What serves the tasks beside their streams.
#[derive(Default)]
pub struct Services {
    pub pmi: Option<Pmi>,
    pub pmix: Option<pmix::Service>,
    pub display: Option<Display>,
    /// For the tasks' standard error.
    pub remarks: String,
}

impl<'a> Starter<'a> {
    pub fn new(context: &'a StepContext<'a>, launch: Launch) -> Self {
        owner::set_umask(launch.context.umask);
        let directory = Path::new(OsStr::from_bytes(&launch.work_dir));
        let lost = owner::enter_work_dir(directory).err().map(|error| {
            let _ = std::env::set_current_dir("/tmp");
            notices::error(format_args!("{error}: going to /tmp instead"))
        });
        let mut environment = Environment::of_context(&launch.context.variables);
        environment.enter_step(context.host, context.job, context.step, context.position, &launch);
        environment.set("SLURM_LAUNCH_NODE_IPADDR", context.srun_address);
        environment.set("SLURM_SRUN_COMM_HOST", context.srun_address);
        if environment.get("PWD").is_some() {
            environment.set_os("PWD", if lost.is_some() { Path::new("/tmp") } else { directory });
        }
        Self {
            context,
            launch,
            environment,
            lost,
            files: HashMap::new(),
            container: None,
            pmix_variables: Vec::new(),
            directory: None,
        }
    }

    pub fn ranks(&self) -> &[u32] {
        &self.launch.ranks
    }

    pub fn narrator(&self) -> Option<Narrator<'_>> {
        let (host, launch) = (self.context.host, &self.launch);
        Some(Narrator { host, grant: self.grant(), launch, asked: launch.narration.as_ref()? })
    }

    /// The step's name and its count of tasks, in all components.
    fn whole(&self) -> (String, u32) {
        let own = || (self.context.name(), self.context.step.tasks());
        self.launch.whole.as_ref().map_or_else(own, |whole| (whole.name.clone(), whole.tasks))
    }

    /// Gets ready all that the tasks need, so that none starts if something lacks.
    pub fn prepare(&mut self) -> io::Result<Services> {
        binding::check_cpus(self.context.host, self.grant(), &self.launch).map_err(io::Error::other)?;
        let (StepContext { host, job, step, .. }, launch, (name, tasks)) = (self.context, &self.launch, self.whole());
        let mut services =
            Services { pmi: launch.pmi.as_ref().map(|it| Pmi::new(name, tasks, it)), ..Services::default() };
        for (index, rank) in launch.ranks.iter().enumerate() {
            if binding::misses_gpus(self.grant(), launch, index) {
                let text = format!("--gpu-bind names none of the step's GPUs for task {rank}, which gets the first");
                services.remarks += &notices::error(text);
            }
        }
        if launch.pmix.is_none() && launch.display_cookie.is_none() && launch.context.container.is_none() {
            return Ok(services);
        }
        let of_job = scratch::own_directory(host, job)?;
        let directory = self.directory.insert(of_job.join(format!("step-{}", step.number)));
        scratch::make_private(directory)?;
        if let Some(cookie) = &launch.display_cookie {
            services
                .display
                .insert(Display::open(directory.join("Xauthority"), cookie)?)
                .announce(&mut self.environment);
        }
        if let Some(asked) = &launch.context.container {
            let has_gpus = !step.nodes[self.context.position].gpus().is_empty();
            self.container = Some(container::prepare(asked, &of_job, &[directory], has_gpus, &self.environment)?);
        }
        if let Some(world) = &launch.pmix {
            match pmix::Service::start(self.context, launch, world, directory) {
                Ok(service) => self.pmix_variables = std::mem::take(&mut services.pmix.insert(service).variables),
                Err(cause) if world.is_required => {
                    return Err(io::Error::other(format!("{}: {cause}", host.node.name)));
                }
                Err(cause) if tasks > 1 => {
                    services.remarks +=
                        &notices::hint(format_args!("on {}, each MPI task runs alone, as {cause}", host.node.name));
                }
                Err(_) => {}
            }
        }
        Ok(services)
    }

    /// Once the tasks are gone.
    pub fn clean_up(&self) {
        if let Some(directory) = &self.directory {
            let _ = scratch::remove(directory);
            let _ = scratch::remove(&directory.with_file_name(container::unnamed_copy()));
        }
    }

    pub fn start(&mut self, index: usize, streams: &mut Streams, pmi: Option<&mut Pmi>) -> io::Result<Pid> {
        let rank = self.launch.ranks[index];
        let terminal = if rank == 0 { self.launch.terminal } else { None };
        let standard = match terminal {
            Some(size) => streams.terminal(size)?,
            None => self.open_streams(rank, streams)?,
        };
        let pmi = pmi.map(|pmi| pmi.connect(rank)).transpose()?;
        let task = Task { starter: self, index, standard, has_terminal: terminal.is_some(), pmi };
        self.context.forker.fork(|| launch::run(self.context.host, &task).exit_code)
    }

    /// The user's `--task-epilog` and then the site's, if there is either. The process fails if one had to be killed.
    pub fn start_epilogs(&self, index: usize) -> Option<Pid> {
        let own = self.launch.task_epilog.as_ref().map(|program| (OsStr::from_bytes(program), Some(EPILOG_PATIENCE)));
        let of_site = self.context.host.settings.task_epilog.as_ref().map(|program| (OsStr::new(program), None));
        let epilogs: Vec<_> = own.into_iter().chain(of_site).collect();
        let run = || {
            os::unblock_signals();
            let mut was_killed = false;
            for &(epilog, patience) in &epilogs {
                was_killed |= !owner::run_task_epilog(epilog, &self.environment_of(index), patience);
            }
            was_killed.into()
        };
        if epilogs.is_empty() { None } else { self.context.forker.fork(run).ok() }
    }

    fn open_streams(&mut self, rank: u32, streams: &mut Streams) -> io::Result<[OwnedFd; 3]> {
        let input = match &self.launch.stdin {
            Route::File(pattern) => owner::open_input(&self.path(pattern, rank))?.into(),
            route if route.relays(rank) => streams.input(rank)?,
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
        let (_, tasks) = self.whole();
        let width = tasks.saturating_sub(1).to_string().len();
        let label = launch.label.then(|| format!("{rank:width$}: "));
        let style = OutputStyle { rank, stream, by_line: !launch.unbuffered && (launch.label || tasks > 1), label };
        match if stream == Stream::Out { &launch.stdout } else { &launch.stderr } {
            Route::File(pattern) => {
                let path = self.path(pattern, rank);
                if !self.files.contains_key(&path) {
                    self.files.insert(path.clone(), owner::open_log(&path, launch.append)?);
                }
                let file = self.files[&path].try_clone()?;
                if launch.label { streams.output(style, Some(file)) } else { Ok(file.into()) }
            }
            route if !route.relays(rank) => Ok(File::options().write(true).open("/dev/null")?.into()),
            _ if launch.unbuffered && stream == Stream::Out => streams.unbuffered_output(style),
            _ => streams.output(style, None),
        }
    }

    fn path(&self, pattern: &Bytes, rank: u32) -> PathBuf {
        let StepContext { host, job, step, position, .. } = self.context;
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
        &self.context.step.nodes[self.context.position]
    }

    fn environment_of(&self, index: usize) -> Environment {
        let (host, mut environment) = (self.context.host, self.environment.clone());
        environment.set("SLURM_PROCID", self.launch.ranks[index]);
        environment.set("SLURM_LOCALID", index);
        environment.set("SLURM_TASK_PID", Pid::this());
        let shown = binding::gpus(host, self.grant(), &self.launch, index);
        environment.expose_gpus(host, self.grant(), &shown, host.filters_devices());
        environment
    }
}

struct Task<'a> {
    starter: &'a Starter<'a>,
    /// Its position among this node's tasks.
    index: usize,
    standard: [OwnedFd; 3],
    has_terminal: bool,
    pmi: Option<OwnedFd>,
}

impl Program for Task<'_> {
    fn submitted(&self) -> &Context {
        &self.starter.launch.context
    }

    fn identity(&self) -> Option<Identity<'_>> {
        None
    }

    fn open_streams(&self) -> Result<(), LaunchFailure> {
        let [input, output, errors] = &self.standard;
        dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(errors)).map_err(io::Error::from)?;
        if let Some(warning) = &self.starter.lost
            && self.index == 0
        {
            owner::complain(warning);
        }
        Ok(())
    }

    fn has_terminal(&self) -> bool {
        self.has_terminal
    }

    fn cpus(&self) -> IndexSet {
        binding::cpus(self.starter.context.host, self.starter.grant(), &self.starter.launch, self.index)
    }

    fn environment(&self) -> io::Result<Environment> {
        let Starter { launch, pmix_variables, .. } = self.starter;
        let mut environment = self.starter.environment_of(self.index);
        environment.overlay(Environment::of_context(pmix_variables.get(self.index).map_or(&[], Vec::as_slice)));
        if let Some(socket) = &self.pmi {
            fcntl(socket, F_SETFD(FdFlag::empty()))?;
            environment.set("PMI_FD", socket.as_raw_fd());
            environment.set("PMI_RANK", launch.ranks[self.index]);
            let (name, tasks) = self.starter.whole();
            environment.set("PMI_SIZE", tasks);
            environment.set("PMI_JOBID", name);
        }
        Ok(environment)
    }

    fn own_prolog(&self) -> Option<&OsStr> {
        self.starter.launch.task_prolog.as_ref().map(|program| OsStr::from_bytes(program))
    }

    fn exec(&self, environment: &Environment) -> LaunchFailure {
        if self.starter.launch.narration.as_ref().is_some_and(|asked| asked.stopped_tasks) {
            os::kill(Pid::this(), libc::SIGSTOP);
        }
        let programs = &self.starter.launch.programs;
        let line = programs.get(self.index).or(programs.first());
        if let Some((container, line)) = self.starter.container.as_ref().zip(line) {
            let error = container.command(environment).args(line.iter().map(|word| OsStr::from_bytes(word))).exec();
            return LaunchFailure::of_job(format!("cannot run apptainer: {}", owner::words(&error)));
        }
        match line.and_then(|line| line.split_first()) {
            Some((program, arguments)) => execute(OsStr::from_bytes(program), arguments, environment),
            None => LaunchFailure::of_job("there is no program to run"),
        }
    }
}

/// Looks on `PATH` and then, as Slurm does, in the working directory.
fn execute(program: &OsStr, arguments: &[Bytes], environment: &Environment) -> LaunchFailure {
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
    let mut failure = LaunchFailure::of_job(format!("execve(): {}: {}", program.display(), owner::words(&error)));
    failure.exit_code = error.raw_os_error().map_or(1, |code| code as u8);
    if is_searched && environment.get("PATH").is_none() {
        failure.hint = Some(
            "the task has no PATH, as --export (or the job's, through SLURM_EXPORT_ENV) leaves it out; \
             use `srun --export=ALL`, or give the program's full path",
        );
    }
    failure
}
