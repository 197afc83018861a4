//! `srun`: runs a step, in the job that it is in or in one that it asks for.

mod bindings;
mod console;
mod display;
mod fences;
mod layout;
mod links;
mod multi_prog;
mod narration;
mod part;
mod supervisor;
mod world;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;

pub use self::console::RawTerminal;
use self::console::{Console, Outlets};
use self::part::Part;
use self::supervisor::{Ending, Supervisor};
use super::allocation::{self, Allocation};
use crate::commands::submit::options::{self, DisplayNodes, Options, Tool};
use crate::commands::{cli, flags, submit};
use crate::model::edits::JobAction;
use crate::model::{Exit, Failure, FailureKind, JobId, JobRef, StepId, StepSpec};
use crate::node::os;
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{CreateStep, CreatedStep, StepProgress};
use crate::protocol::step::{Launch, Route};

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

/// For `salloc --x11`, whose steps do the forwarding.
pub fn check_display() -> anyhow::Result<()> {
    display::Server::find().map(drop)
}

/// All that can be checked before anything is asked of the controller.
struct Plan<'a> {
    options: &'a Options,
    parts: Vec<Part<'a>>,
    display: Option<display::Server>,
}

impl<'a> Plan<'a> {
    fn new(options: &'a Options) -> anyhow::Result<Self> {
        let parts = options.components().map(Part::new).collect::<anyhow::Result<_>>()?;
        let wants_display = options.components().any(|each| each.launch.x11.is_some());
        let display = wants_display.then(display::Server::find).transpose()?;
        Ok(Self { options, parts, display })
    }

    fn run(&self, client: &mut Client, job: JobId, allocation: Option<&Allocation>) -> anyhow::Result<Ending> {
        let created = self.create(client, job).with_context(|| format!("Unable to create step for job {job}"))?;
        let (launch, settings) = (&self.options.launch, &created[0].settings);
        let prolog = launch.prolog.as_deref().or(settings.srun_prolog.as_ref().map(Path::new));
        let prepared = match self.run_hook(prolog, &created[0]).filter(|status| !status.success()) {
            Some(status) => Err(anyhow::anyhow!("the prolog ended with {status}, so the step is cancelled")),
            None => self.prepare(&created, allocation),
        };
        let supervisor = prepared.inspect_err(|_| {
            for part in &created {
                let _ = allocation::act_on(
                    JobRef::part_of(&part.job, None),
                    JobAction::CancelStep(StepId::Numbered(part.step.number)),
                );
            }
        })?;
        let ending = supervisor.run()?;
        self.run_hook(launch.epilog.as_deref().or(settings.srun_epilog.as_ref().map(Path::new)), &created[0]);
        Ok(ending)
    }

    /// The first request creates every part, and the others only fetch theirs.
    fn create(&self, client: &mut Client, first: JobId) -> Result<Vec<CreatedStep>, Failure> {
        let part = |(offset, part): (u32, &Part)| {
            (part.options.launch.job.unwrap_or(JobId(first.0 + offset)), part.options.step_spec())
        };
        let (token, parts) = (client::token(), Vec::from_iter((0..).zip(&self.parts).map(part)));
        let request = |(at, (job, spec)): (usize, (JobId, StepSpec))| CreateStep {
            token,
            job,
            spec,
            wait: true,
            others: if at == 0 { parts[1..].to_vec() } else { Vec::new() },
        };
        parts.iter().cloned().enumerate().map(|part| self.create_step(client, request(part)).map(|it| *it)).collect()
    }

    fn create_step(&self, client: &mut Client, request: CreateStep) -> Result<Box<CreatedStep>, Failure> {
        let until = self
            .options
            .launch
            .immediate
            .map(|seconds| Instant::now() + Duration::from_secs(seconds.saturating_sub(1).into()));
        let (job, request) = (request.job, CreateStep { wait: until.is_none(), ..request });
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
        created: &'s [CreatedStep],
        allocation: Option<&'s Allocation>,
    ) -> anyhow::Result<Supervisor<'s>> {
        let (asked, first) = (&self.options.launch, &created[0]);
        let tasks = created.iter().map(|part| part.step.tasks()).sum();
        let mut of_first = Launch { append: asked.append.unwrap_or(first.settings.append_output), ..Launch::default() };
        let mut console = Console::open(asked, first, tasks, &mut of_first)?;
        let (mut launches, mut outlets, mut next_rank) = (Vec::new(), Vec::new(), 0);
        for (part, created) in self.parts.iter().zip(created) {
            let (theirs, mut streams, mut outlet) = (&part.options.launch, of_first.clone(), Outlets::FIRST);
            if (&theirs.output, &theirs.error) != (&asked.output, &asked.error) {
                outlet = console.add_outlets(theirs, created, tasks, &mut streams)?;
            }
            if theirs.input != asked.input {
                let (route, path) = console::resolve(&theirs.input, theirs, created, tasks);
                streams.stdin = path.and(theirs.input.clone()).map_or(route, Route::File);
            }
            let mut own = part.launches(created, next_rank, &streams)?;
            let shown = match part.options.launch.x11 {
                None => 0..0,
                Some(DisplayNodes::All) => 0..own.len(),
                Some(DisplayNodes::First) => 0..1,
                Some(DisplayNodes::Last) => own.len() - 1..own.len(),
            };
            for (_, launch) in &mut own[shown] {
                launch.display_cookie =
                    self.display.as_ref().map(|server| server.steps_cookie.as_slice().to_vec().into());
            }
            if self.options.verbose > 0 {
                let ranks = Vec::from_iter(own.iter().map(|(_, launch)| launch.ranks.clone()));
                narration::of_launch(created, &ranks).iter().for_each(|line| cli::inform("srun", line));
            }
            launches.append(&mut own);
            outlets.resize(launches.len(), outlet);
            next_rank += created.step.tasks();
        }
        let mpi = self.options.components().find_map(|each| each.launch.mpi);
        world::describe(&mut launches, first, mpi, allocation.map(|allocation| &*allocation.job));
        Ok(Supervisor::new(self.options, first, allocation, console, self.display.as_ref(), launches, outlets)?)
    }

    /// `--prolog` and `--epilog` run here, with the step's command as their arguments. A missing one stops no step.
    fn run_hook(&self, program: Option<&Path>, created: &CreatedStep) -> Option<std::process::ExitStatus> {
        let program = program.filter(|program| !program.as_os_str().eq_ignore_ascii_case("none"))?;
        let mut command = std::process::Command::new(program);
        command.args(&self.options.command).env("SLURM_JOB_ID", created.job.id.to_string());
        command.env("SLURM_STEP_ID", created.step.number.to_string());
        let complain = |error: &_| cli::error("srun", format_args!("cannot run {}: {error}", program.display()));
        os::start_afresh(&mut command, None).status().inspect_err(complain).ok()
    }
}
