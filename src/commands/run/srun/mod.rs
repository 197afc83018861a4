//! `srun`: runs a step, in the job that it is in or in one that it asks for.

mod bindings;
mod console;
mod layout;
mod links;
mod multi_prog;
mod narration;
mod supervisor;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;

use self::console::Console;
use self::multi_prog::Programs;
use self::supervisor::{Ending, Supervisor};
use super::allocation::{self, Allocation};
use crate::commands::submit::options::{self, Distribution, Options, Tool};
use crate::commands::{cli, flags, submit};
use crate::model::edits::JobAction;
use crate::model::{Bytes, Exit, Failure, FailureKind, JobId, StepId};
use crate::node::os;
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{CreateStep, CreatedStep, StepProgress};
use crate::protocol::step::{Launch, Narration};

/// Inside a job, a controller that is away is waited for: failing would fail the job.
const STEP_PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let options = options::read(Tool::Srun, arguments);
    let mut client = Client::default();
    flags::check_cluster(&mut client, &options.clusters)?;
    if options.test_only {
        return Ok(submit::estimate("srun", &mut client, options.new_job()));
    }
    let plan = Plan::new(&options)?;
    if let Some(job) = options.launch.job {
        let in_job = std::env::var_os("SLURMD_NODENAME").is_some();
        let mut client = if in_job { Client::with_patience(STEP_PATIENCE) } else { client };
        return Ok(plan.run(&mut client, job, None)?.exit.status().into());
    }
    let Some(allocation) = Allocation::obtain(&options, &mut client)? else { return Ok(ExitCode::FAILURE) };
    allocation.say_ready(&options);
    let ending = plan.run(&mut client, allocation.job.id, Some(&allocation));
    let action = match &ending {
        Ok(Ending { was_interrupted: true, .. }) => JobAction::Cancel,
        Ok(ending) => JobAction::Complete(ending.exit),
        Err(_) => JobAction::Complete(Exit { signal: 0, code: 1 }),
    };
    if let Err(failure) = allocation::act(allocation.job.id, action) {
        cli::error("srun", format_args!("cannot end job {}: {failure}", allocation.job.id));
    }
    Ok(ending?.exit.status().into())
}

/// All that can be checked before anything is asked of the controller.
struct Plan<'a> {
    options: &'a Options,
    programs: Programs,
    /// What is the same for every node.
    launch: Launch,
}

impl<'a> Plan<'a> {
    fn new(options: &'a Options) -> anyhow::Result<Self> {
        anyhow::ensure!(!options.command.is_empty(), "No command given to execute.");
        let (asked, needs) = (&options.launch, options.step_spec().needs);
        let bytes = |path: &Path| Bytes::from(path.as_os_str().as_bytes());
        let narration = Narration {
            cpu_binding: asked.cpu_bind.as_deref().is_some_and(bindings::is_verbose),
            gpu_binding: asked.gpu_bind.as_deref().is_some_and(bindings::is_verbose),
            level: asked.node_log_level.clone(),
            stopped_tasks: asked.stopped_tasks,
        };
        let launch = Launch {
            narration: Some(narration).filter(|narration| *narration != Narration::default()),
            context: crate::model::Context { arguments: Vec::new(), ..options.context() },
            work_dir: bytes(&asked.work_dir),
            label: asked.label,
            unbuffered: asked.unbuffered,
            cpus_per_task: needs.cpus_per_task,
            tasks_per_node: needs.tasks_per_node,
            cpu_binding: bindings::of_cpus(asked.cpu_bind.as_deref().unwrap_or(""))?,
            gpu_binding: bindings::of_gpus(asked.gpu_bind.as_deref().unwrap_or(""))?,
            task_prolog: asked.task_prolog.as_deref().map(bytes),
            task_epilog: asked.task_epilog.as_deref().map(bytes),
            keep_job_counts: asked.preserve_env,
            ..Launch::default()
        };
        Ok(Self { options, programs: Programs::new(&options.command, asked.multi_prog)?, launch })
    }

    fn run(&self, client: &mut Client, job: JobId, allocation: Option<&Allocation>) -> anyhow::Result<Ending> {
        let created = self.create_step(client, job).with_context(|| format!("Unable to create step for job {job}"))?;
        self.run_hook(self.options.launch.prolog.as_deref(), &created);
        let supervisor = self.prepare(&created, allocation).inspect_err(|_| {
            let _ = allocation::act(job, JobAction::CancelStep(StepId::Numbered(created.step.number)));
        })?;
        let ending = supervisor.run()?;
        self.run_hook(self.options.launch.epilog.as_deref(), &created);
        Ok(ending)
    }

    fn create_step(&self, client: &mut Client, job: JobId) -> Result<Box<CreatedStep>, Failure> {
        let until = self
            .options
            .launch
            .immediate
            .map(|seconds| Instant::now() + Duration::from_secs(seconds.saturating_sub(1).into()));
        let request = CreateStep { token: client::token(), job, spec: self.options.step_spec(), wait: until.is_none() };
        let mut was_blocked = false;
        let mut explain = |progress| {
            if let StepProgress::Blocked(cause) = progress
                && !self.options.quiet
                && !std::mem::replace(&mut was_blocked, true)
            {
                cli::say(format_args!(
                    "srun: Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)"
                ));
                cli::hint("srun", cause);
            }
        };
        let created = loop {
            let failure = match client.follow(request.clone(), &mut explain) {
                Ok(StepProgress::Created(created)) => break created,
                Ok(StepProgress::Blocked(cause)) => FailureKind::Busy.because(cause),
                Err(failure) => failure,
            };
            if failure.kind != FailureKind::Busy || until.is_none_or(|until| until <= Instant::now()) {
                return Err(failure);
            }
            std::thread::sleep(RETRY_PAUSE);
        };
        if was_blocked {
            cli::say(format_args!("srun: Step created for StepId={job}.{}", created.step.number));
        }
        Ok(created)
    }

    fn prepare<'s>(
        &'s self,
        created: &'s CreatedStep,
        allocation: Option<&'s Allocation>,
    ) -> anyhow::Result<Supervisor<'s>> {
        let asked = &self.options.launch;
        let counts: Vec<u32> = created.step.nodes.iter().map(|grant| grant.tasks).collect();
        let ranks = layout::number(&counts, asked.distribution.unwrap_or(Distribution::Block));
        let mut shared = self.launch.clone();
        shared.append = asked.append.unwrap_or(created.settings.append_output);
        shared.pmi = asked.pmi.unwrap_or(created.settings.mpi_default == "pmi2").then(|| layout::pmi_mapping(&ranks));
        let programs = ranks.iter().map(|ranks| self.programs.of(ranks)).collect::<anyhow::Result<Vec<_>>>()?;
        if self.options.verbose > 0 {
            narration::of_launch(created, &ranks).iter().for_each(|line| cli::inform("srun", line));
        }
        let console = Console::open(asked, created, &mut shared)?;
        let launches =
            ranks.into_iter().zip(programs).map(|(ranks, programs)| Launch { ranks, programs, ..shared.clone() });
        Ok(Supervisor::new(self.options, created, allocation, console, launches)?)
    }

    /// `--prolog` and `--epilog` run here, with the step's command as their arguments.
    fn run_hook(&self, program: Option<&Path>, created: &CreatedStep) {
        let Some(program) = program.filter(|program| *program != Path::new("none")) else { return };
        let mut command = std::process::Command::new(program);
        command.args(&self.options.command).env("SLURM_JOB_ID", created.job.id.to_string());
        command.env("SLURM_STEP_ID", created.step.number.to_string());
        if let Err(error) = os::start_afresh(&mut command, None).status() {
            cli::error("srun", format_args!("cannot run {}: {error}", program.display()));
        }
    }
}
