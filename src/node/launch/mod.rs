//! How a forked process becomes a batch script or a task.

pub mod confinement;
pub mod container;
pub mod limits;
pub mod owner;
pub mod pam;
pub mod scratch;
pub mod variables;

use std::convert::Infallible;
use std::ffi::OsStr;
use std::io;

use nix::unistd::{Pid, setpgid};

use super::cgroup::Cgroup;
use super::environment::Environment;
use super::host::Host;
use super::marks::Mark;
use super::{notices, os};
use crate::model::Login;
use crate::model::{Context, IndexSet, User};

/// What differs between a batch script and a task. `run` calls these in the order in which they stand here.
pub trait Program {
    /// The submitter's umask and limits.
    fn submitted(&self) -> &Context;

    /// `None` if the process has inherited it, as a task does from its runner.
    fn identity(&self) -> Option<Identity<'_>>;

    /// Leaves the process in its working directory, with its three standard streams in place.
    fn open_streams(&self) -> Result<(), LaunchFailure>;

    /// Whether standard input is to be the controlling terminal.
    fn has_terminal(&self) -> bool {
        false
    }

    /// By the kernel's numbers. Empty for a process that is not bound.
    fn cpus(&self) -> IndexSet;

    fn environment(&self) -> io::Result<Environment>;

    /// The user's `--task-prolog`.
    fn own_prolog(&self) -> Option<&OsStr> {
        None
    }

    /// Returns only if `exec` fails.
    fn exec(&self, environment: &Environment) -> LaunchFailure;
}

/// Who a job's process runs as, and in which cgroup.
pub struct Identity<'a> {
    pub owner: &'a User,
    pub login: &'a Login,
    pub cgroup: Option<&'a Cgroup>,
    pub mark: Mark,
    pub uses_pam: bool,
}

impl Identity<'_> {
    /// The cgroup comes first, as only the agent's user may join it.
    pub fn assume(&self) -> Result<(), LaunchFailure> {
        // Before the cgroup, since a module such as `pam_systemd` moves the process to another.
        if self.uses_pam {
            limits::around_session(|| pam::open_session(&self.login.name)).map_err(LaunchFailure::of_job)?;
        }
        if let Some(cgroup) = self.cgroup {
            cgroup.create().and_then(|()| cgroup.join()).map_err(LaunchFailure::of_node)?;
            self.mark.put_on();
        } else {
            self.mark.put_on_for_good();
        }
        Ok(owner::assume(self.owner, self.login)?)
    }
}

pub struct LaunchFailure {
    pub reason: String,
    /// The node is drained, and a batch job is requeued.
    pub blames_node: bool,
    pub hint: Option<&'static str>,
    pub exit_code: u8,
}

impl LaunchFailure {
    pub fn of_job(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), blames_node: false, hint: None, exit_code: 1 }
    }

    pub fn of_node(reason: impl ToString) -> Self {
        Self { blames_node: true, ..Self::of_job(reason) }
    }
}

impl From<io::Error> for LaunchFailure {
    fn from(error: io::Error) -> Self {
        Self::of_job(error)
    }
}

/// Turns this process, a fresh fork, into the program. Returns only on failure, which is also written to the
/// program's standard error once that is open.
pub fn run(host: &Host, program: &impl Program) -> LaunchFailure {
    if let Err(failure) = prepare(program) {
        return failure;
    }
    let Err(failure) = start(host, program);
    owner::complain(&notices::error(&failure.reason));
    if let Some(hint) = failure.hint {
        owner::complain(&notices::hint(hint));
    }
    failure
}

fn prepare(program: &impl Program) -> Result<(), LaunchFailure> {
    os::unblock_signals();
    if let Some(identity) = program.identity() {
        identity.assume()?;
        owner::set_umask(program.submitted().umask);
    }
    program.open_streams()
}

fn start(host: &Host, program: &impl Program) -> Result<Infallible, LaunchFailure> {
    if program.has_terminal() {
        os::take_terminal()?;
    } else {
        setpgid(Pid::from_raw(0), Pid::from_raw(0)).map_err(io::Error::from)?;
    }
    let cpus = program.cpus();
    owner::bind(&cpus).map_err(|error| LaunchFailure::of_node(format!("cannot bind to CPUs {cpus}: {error}")))?;

    let mut environment = program.environment()?;
    let site_prolog = host.settings.task_prolog.as_ref().map(OsStr::new);
    for prolog in [site_prolog, program.own_prolog()].into_iter().flatten() {
        owner::run_task_prolog(prolog, &mut environment)?;
    }
    scratch::ensure(&mut environment);
    limits::propagate(program.submitted(), &host.settings.propagated_limits);
    Err(program.exec(&environment))
}
