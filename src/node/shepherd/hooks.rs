//! `Prolog` and `Epilog`: the site's programs, run one after another with the agent's privileges.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Instant;

use nix::sys::prctl::set_child_subreaper;
use nix::unistd::Pid;

use crate::model::{Exit, Job};
use crate::node::environment::Environment;
use crate::node::host::{Host, duration};
use crate::node::launch::{limits, owner};
use crate::node::os::{self, Forker};

pub struct Hooks {
    /// `Prolog` or `Epilog`.
    name: &'static str,
    /// The last runs first, which is Slurm's order.
    waiting: Vec<PathBuf>,
    running: Option<(Pid, PathBuf)>,
    environment: Environment,
    pub deadline: Option<Instant>,
    pub failure: Option<String>,
}

impl Hooks {
    pub fn prolog(host: &Host, job: &Job) -> Self {
        Self::new("Prolog", &host.settings.prolog, host, job)
    }

    pub fn epilog(host: &Host, job: &Job, exit: Exit) -> Self {
        let mut hooks = Self::new("Epilog", &host.settings.epilog, host, job);
        hooks.environment.set("SLURM_JOB_EXIT_CODE", u32::from(exit.code) << 8 | u32::from(exit.signal));
        hooks.environment.set("SLURM_JOB_EXIT_CODE2", exit);
        hooks
    }

    fn new(name: &'static str, patterns: &[String], host: &Host, job: &Job) -> Self {
        let waiting: Vec<PathBuf> =
            patterns.iter().rev().flat_map(|pattern| crate::config::matching(pattern.as_ref())).collect();
        let mut environment =
            if waiting.is_empty() { Environment::default() } else { Environment::of_hook(host, Some(job)) };
        environment.set("SLURM_SCRIPT_CONTEXT", format_args!("{}_slurmd", name.to_lowercase()));
        let deadline = host.settings.hook_timeout.map(|timeout| Instant::now() + duration(timeout));
        Self { name, waiting, running: None, environment, deadline, failure: None }
    }

    /// True once all have run, or one has failed.
    pub fn advance(&mut self, forker: Forker, now: Instant) -> bool {
        match &self.running {
            Some((pid, program)) if self.deadline.is_some_and(|deadline| deadline <= now) => {
                os::kill(Pid::from_raw(-pid.as_raw()), libc::SIGKILL);
                self.fail(format!("{} did not finish within PrologEpilogTimeout", program.display()));
            }
            Some(_) => return false,
            None => {
                if let Some(program) = self.waiting.pop() {
                    self.start(forker, program);
                }
            }
        }
        self.running.is_none()
    }

    pub fn child_ended(&mut self, pid: Pid, exit: Exit) {
        let Some((_, program)) = self.running.take_if(|(running, _)| *running == pid) else { return };

        if exit != Exit::default() {
            self.fail(format!("{} ended with status {}", program.display(), exit.status()));
        }
    }

    fn start(&mut self, forker: Forker, program: PathBuf) {
        // A daemon that a hook starts is the site's, and not to be ended with the job.
        let _ = set_child_subreaper(false);
        let started = forker.fork(|| {
            os::unblock_signals();
            limits::restore_open_files();
            owner::set_umask(0o022);
            let error = owner::command(&program, &self.environment).process_group(0).exec();
            tracing::error!("cannot run {} {}: {error}", self.name, program.display());
            127
        });
        match started {
            Ok(pid) => self.running = Some((pid, program)),
            Err(error) => self.fail(format!("cannot start {}: {error}", program.display())),
        }
    }

    fn fail(&mut self, cause: String) {
        self.failure = Some(format!("{} error: {cause}", self.name));
        self.waiting.clear();
        self.running = None;
    }
}
