//! The options of `sbatch`, `salloc` and `srun`: one table, read from scripts, variables and the command line.

mod arbitrary;
mod components;
mod container;
mod context;
mod dates;
mod defined;
mod getopt;
mod mistake;
mod row;
mod setters;
mod settle;
mod table;
mod values;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use components::{Part, split_parts, too_many};
pub use context::{Environment, Export};
pub use getopt::split;
pub use mistake::Mistake;
pub use row::{Effect, JobOption, Setting, Source, Tool, describe};
pub use settle::are_rivals;
pub use table::all;

use crate::commands::{cli, help, host};
use crate::model::edits::NewJob;
use crate::model::{Bytes, Container, JobId, JobKind, Name, Origin, StepSpec, Timestamp};

/// What was asked for, from all sources together.
#[derive(Debug, Default)]
pub struct Options {
    pub tool: Tool,
    /// The program or script, and its arguments.
    pub command: Vec<OsString>,
    pub launch: Launch,
    pub batch: Batch,
    pub quiet: bool,
    pub verbose: u8,
    pub test_only: bool,
    /// `--clusters`, which must include the one cluster that there is.
    pub clusters: Vec<Name>,
    /// Slurm's own warnings, and rota's hints.
    pub warnings: Vec<String>,
    pub hints: Vec<String>,
    /// The further components of a heterogeneous job or step.
    pub followers: Vec<Self>,
    pub(super) job: NewJob,
    container: Option<Box<Container>>,
    pub(super) export: Export,
    /// Variables that tell the job what was asked for.
    pub(super) announced: Vec<(&'static str, OsString)>,
    /// In place of the submitter's own.
    pub(super) umask: Option<u32>,
    /// For `-v`: each option that was given, with its value.
    defined: BTreeMap<&'static str, String>,
    /// `--external-launcher`.
    for_launcher: bool,
    /// `--get-user-env`.
    wants_login: bool,
    step: StepSpec,
    limits: Option<Vec<u32>>,
    environment: Environment,
    now: Timestamp,
}

/// What `srun` and `salloc` do themselves. `None` leaves a setting to the configuration.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The job that `srun` runs its step in, if it is not to ask for one.
    pub job: Option<JobId>,
    /// As they were typed, so that `none`, `all` and a task's number are still there.
    pub input: Option<Bytes>,
    pub output: Option<Bytes>,
    pub error: Option<Bytes>,
    pub append: Option<bool>,
    /// Absolute: `--chdir`, or else the current directory.
    pub work_dir: PathBuf,
    pub label: bool,
    pub unbuffered: bool,
    pub pty: bool,
    /// How many seconds to wait for resources before giving up.
    pub immediate: Option<u32>,
    pub kill_on_bad_exit: Option<bool>,
    /// Seconds from the first task's end until the rest are ended; zero is never.
    pub wait: Option<u32>,
    pub multi_prog: bool,
    pub distribution: Option<Distribution>,
    pub cpu_bind: Option<String>,
    /// Also from `--tres-bind`, and as `--gpus-per-task` and `--ntasks-per-gpu` imply.
    pub gpu_bind: Option<String>,
    pub mpi: Option<Mpi>,
    /// `--nodelist` with its repeats, or `SLURM_HOSTFILE`.
    pub hosts: Vec<Name>,
    pub x11: Option<DisplayNodes>,
    /// `--bcast`. Empty for the working directory.
    pub broadcast: Option<PathBuf>,
    pub preserve_env: bool,
    pub disable_status: bool,
    pub quit_on_interrupt: bool,
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
    /// `--slurmd-debug`, if it is verbose or more.
    pub node_log_level: Option<Name>,
    pub stopped_tasks: bool,
    pub no_shell: bool,
    /// The signal for `salloc`'s command when the job ends first.
    pub kill_command: Option<i32>,
}

/// How tasks are numbered across nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Block,
    Cyclic,
    /// So many tasks on each node in turn.
    Plane(u32),
    /// As `Launch::hosts` says.
    Arbitrary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    None,
    Pmi2,
    Pmix,
}

/// Which of a step's nodes get a display.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisplayNodes {
    All,
    First,
    Last,
}

/// What only `sbatch` does.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub wrap: Option<Vec<u8>>,
    pub parsable: bool,
    pub wait: bool,
    /// From `--bbf`.
    pub preamble: Vec<u8>,
}

/// Reads the command line and the variables, and prints any warnings. After a mistake, the help or the version,
/// this exits as Slurm's commands do.
pub fn read(tool: Tool, arguments: Vec<OsString>) -> Options {
    let read = split_parts(tool, &arguments).and_then(|parts| {
        parts.iter().for_each(|part| answer_questions(tool, &part.typed));
        Options::gather_all(tool, parts, Environment::current())
    });
    let mut options = read.unwrap_or_else(|mistake| std::process::exit(mistake.report(tool.name()).into()));
    options.record_line(tool.name(), &arguments);
    options.print_defined();
    options.print_warnings(tool.name());
    options.hints.iter().filter(|_| !options.quiet).for_each(|hint| cli::hint(tool.name(), hint));
    options
}

/// Exits if the help, the version or the list of MPI types was asked for.
pub fn answer_questions(tool: Tool, typed: &[Setting]) {
    use std::io::Write;
    let answer = typed.iter().find_map(|setting| match setting.option.long {
        "help" => Some(help::page(&mut describe(tool))),
        "usage" => Some(help::usage(&mut describe(tool))),
        "version" => Some(format!("slurm {}\n", cli::SLURM_VERSION)),
        "mpi" if setting.value == b"list" => Some("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\n".into()),
        _ => None,
    });
    if let Some(text) = answer {
        std::process::exit(std::io::stdout().write_all(text.as_bytes()).map_or(1, |()| 0));
    }
}

impl Options {
    /// The job to ask for. `srun` and `salloc` name it for their command unless told otherwise.
    pub fn new_job(&self) -> NewJob {
        let mut job = self.job.clone();
        let spec = &mut job.spec;
        Arc::make_mut(&mut spec.files).work_dir = Bytes::from(self.launch.work_dir.as_os_str().as_bytes());
        spec.origin = Origin {
            host: host::name(),
            session: nix::unistd::getsid(None).map_or(0, |session| session.as_raw().unsigned_abs()),
            command: self.command.first().cloned().unwrap_or_default().into_vec().into(),
            ..spec.origin.clone()
        };
        spec.name = self.name();
        spec.kind = match self.tool {
            Tool::Sbatch => JobKind::Batch,
            _ if self.launch.no_shell => JobKind::Detached,
            _ => JobKind::Attended,
        };
        if spec.kind == JobKind::Batch {
            let stream = |given: &Option<Bytes>| given.clone().filter(|name| !name.is_empty()).map(null_for_none);
            let Launch { input, output, error, append, .. } = &self.launch;
            let files = Arc::make_mut(&mut spec.files);
            (files.stdin, files.stdout, files.stderr) = (stream(input), stream(output), stream(error));
            files.append = *append;
        }
        job.followers = self.followers.iter().map(|follower| follower.new_job().spec).collect();
        job.immediate = self.launch.immediate.is_some_and(|seconds| seconds <= 1);
        job
    }

    /// The step for `srun` to ask for, in the job that it is in or has just been given.
    pub fn step_spec(&self) -> StepSpec {
        let spec = &self.job.spec;
        let mut step = StepSpec { name: self.name(), line: spec.origin.line.clone(), ..self.step.clone() };
        (step.needs, step.annotations) = (spec.needs.clone(), spec.annotations.clone());
        if self.launch.job.is_some() {
            step.time_limit = spec.time_limit.unwrap_or_default();
        } else {
            // The job was made for this step, which takes all of it.
            step.exact &= step.needs.sharing != crate::model::Sharing::Exclusive;
        }
        step
    }

    fn name(&self) -> Name {
        let program = self.command.first().and_then(|program| Path::new(program).file_name());
        match (self.tool, program) {
            _ if !self.job.spec.name.is_empty() => self.job.spec.name.clone(),
            (Tool::Sbatch, _) if self.batch.wrap.is_some() => "wrap".into(),
            (Tool::Salloc, _) if self.launch.no_shell => "no-shell".into(),
            (Tool::Salloc, None) => "interactive".into(),
            (_, Some(program)) => program.to_string_lossy().into(),
            (tool, None) => tool.name().into(),
        }
    }

    /// Keeps the command line for `sacct`'s `SubmitLine`.
    pub fn record_line(&mut self, command: &str, arguments: &[OsString]) {
        let words = std::iter::once(command.as_bytes()).chain(arguments.iter().map(|word| word.as_bytes()));
        let mut line = words.collect::<Vec<_>>().join(&b' ');
        line.truncate(MAX_LINE_BYTES);
        self.job.spec.origin.line = line.into();
        self.followers.iter_mut().for_each(|follower| follower.record_line(command, arguments));
    }

    /// Says something that only `-vv` shows.
    pub fn debug(&self, message: impl std::fmt::Display) {
        if self.verbose > 1 {
            cli::inform(self.tool.name(), format_args!("debug:  {message}"));
        }
    }

    pub fn print_warnings(&self, command: &str) {
        for warning in self.warnings.iter().filter(|_| !self.quiet) {
            cli::say(format_args!("{command}: warning: {warning}"));
        }
    }
}

/// The line stays in memory with the job, so a long `--wrap` is cut short in it.
const MAX_LINE_BYTES: usize = 4096;

fn null_for_none(name: Bytes) -> Bytes {
    if name.eq_ignore_ascii_case(b"none") { Bytes::from("/dev/null") } else { name }
}
