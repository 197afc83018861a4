//! One attempt on one node, from its prolog to its epilog.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::poll::PollFd;
use nix::sys::prctl::set_child_subreaper;
use nix::unistd::Pid;

use super::agent_channel::AgentChannel;
use super::batch::{self, Closing, Script};
use super::clock::Clock;
use super::context::JobContext;
use super::gpu_meter::GpuMeter;
use super::hooks::Hooks;
use super::meter::Meter;
use super::recorder::Recorder;
use super::shutdown::Shutdown;
use super::steps::Steps;
use crate::model::edits::SignalTarget;
use crate::model::link::{Directions, NodeEnd};
use crate::model::{Bytes, Context, Exit, Outcome, StepId, Usage};
use crate::node::host::{Host, duration};
use crate::node::launch::{LaunchFailure, confinement, scratch};
use crate::node::messages::{Assignment, FromShepherd, GpuReadings, ToRunner, ToShepherd};
use crate::node::notices;
use crate::node::os::{self, Forker, Reaped};
use crate::node::processes::{self, KillSchedule, Process, ProcessTable};
use crate::node::record::{Entry, RecordedEnd, ShepherdId};
use crate::protocol::channel::Ready;
use crate::protocol::step::StepProcess;

/// How long TERM waits for the reason to be written to the log, on a file system that hangs.
const LOG_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a `TaskEpilog` may run, and a `Prolog` after its job has been stopped.
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

enum Phase {
    Prolog(Hooks),
    /// Suspended before anything had started.
    Ready,
    Running,
    /// The job's processes are being ended.
    Clearing(KillSchedule),
    /// Nothing of the job is left but a process that writes the last lines of its log and runs its `TaskEpilog`.
    Closing(KillSchedule),
    Epilog(Hooks),
}

pub struct RunningAttempt<'a> {
    context: JobContext<'a>,
    recorder: Recorder,
    payload: Option<(Bytes, Context)>,
    phase: Phase,
    clock: Clock,
    meter: Meter,
    gpus: GpuMeter,
    /// What the log is told once the job's processes are gone.
    last_lines: String,
    script: Option<Script>,
    /// Writes the reason for a stop to the log, ahead of TERM.
    log_writer: Option<Pid>,
    steps: Steps,
    end: NodeEnd,
    told_of_stuck: bool,
    shutdown: Shutdown,
}

impl<'a> RunningAttempt<'a> {
    pub fn begin(
        forker: Forker,
        host: &'a Host,
        shepherd: ShepherdId,
        assignment: Assignment,
        directions: Directions,
    ) -> io::Result<Self> {
        let Assignment { job, login, payload } = assignment;
        let recorder = Recorder::begin(&host.spool, job.attempt(), shepherd)?;
        let context = JobContext::new(forker, host, job.clone(), login);
        let mut attempt = Self {
            recorder,
            payload,
            phase: Phase::Prolog(Hooks::prolog(host, &job)),
            clock: Clock::new(job.spec.warning),
            meter: Meter::new(host.settings.memory_check.map(duration)),
            gpus: GpuMeter::new(host, &context.grant, Instant::now()),
            last_lines: String::new(),
            script: None,
            log_writer: None,
            steps: Steps::default(),
            end: NodeEnd::plain(Outcome::Exited),
            told_of_stuck: false,
            shutdown: Shutdown::default(),
            context,
        };
        attempt.direct(directions);
        Ok(attempt)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.steps.poll_fds()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let own = match &self.phase {
            Phase::Prolog(hooks) | Phase::Epilog(hooks) => return hooks.deadline,
            Phase::Ready => None,
            Phase::Running => self.clock.deadline().into_iter().chain(self.next_sample()).min(),
            Phase::Clearing(kills) | Phase::Closing(kills) => Some(kills.next),
        };
        own.into_iter().chain(self.steps.deadline(&self.clock)).chain(self.gpus.deadline(Instant::now())).min()
    }

    fn next_sample(&self) -> Option<Instant> {
        let has_processes = self.script.is_some() || self.steps.has_runners();
        if has_processes && !self.clock.is_suspended() { Some(self.meter.next) } else { None }
    }

    /// Tells an agent that is new to the attempt what it may not find in the record.
    pub fn introduce(&mut self, agent: &mut AgentChannel) {
        self.recorder.tell_beginning(agent);
        let keys = self.gpus.keys();
        if !keys.is_empty() {
            agent.send(&FromShepherd::HoldsGpus(keys));
        }
        self.recorder.tell_step_ends(agent);
        self.told_of_stuck = false;
    }

    pub fn expect_shutdown(&mut self) {
        self.shutdown.expect(Instant::now());
    }

    pub fn obey(&mut self, message: ToShepherd, client: Option<OwnedFd>, agent: &mut AgentChannel) {
        match (message, client) {
            (ToShepherd::Direct(directions), _) => self.direct(directions),
            (ToShepherd::Signal(signal, target), _) => self.signal(signal, target),
            (ToShepherd::Notify(text), _) => self.notify(text),
            (ToShepherd::GpuReadings(readings), _) => self.note_gpus(&readings, agent),
            (ToShepherd::Admit(step), _) if self.recorder.has_step(step.number) => {
                self.recorder.tell_step_end(step.number, agent);
            }
            (ToShepherd::Admit(step), _) => {
                let number = step.number;
                self.recorder.admit_step(number);
                self.steps.admit(step);
                if self.is_ending() {
                    self.steps.stop(Some(number), &self.end.outcome, Duration::ZERO);
                }
            }
            // Its admission was lost with a connection.
            (ToShepherd::StopStep(number, outcome), _) if !self.recorder.has_step(number) => {
                agent.send(&FromShepherd::Entry(Entry::StepEnded(number, RecordedEnd::now(NodeEnd::plain(outcome)))));
            }
            (ToShepherd::StopStep(number, outcome), _) => self.steps.stop(Some(number), &outcome, Duration::ZERO),
            (ToShepherd::ForgetStep(number), _) => {
                self.recorder.forget_step(number);
                self.steps.tell(Some(number), &ToRunner::Committed);
            }
            (ToShepherd::Attach(step, origin), Some(client)) => self.steps.attach(step, client, origin),
            (ToShepherd::Abandon(number), _) => self.steps.tell(Some(number), &ToRunner::Abandoned),
            (ToShepherd::Sample { step, version }, Some(client)) => {
                let table = ProcessTable::own();
                let tasks = self.tasks(&table);
                let mut samples = self.meter.sample(step, tasks);
                samples.iter_mut().for_each(|sample| sample.gpus = self.gpus.of_task(step, sample.rank));
                version.channel(client).send(&samples);
            }
            (ToShepherd::IsReady(version), Some(client)) => {
                version.channel(client).send(&[!matches!(self.phase, Phase::Prolog(_))].as_slice());
            }
            (ToShepherd::Deliver, Some(client))
                if matches!(self.phase, Phase::Running) && !self.clock.is_suspended() =>
            {
                let _ = super::delivery::start(&self.context, client);
            }
            (ToShepherd::Watch(number, version), Some(client)) => self.steps.watch(number, client, version),
            (ToShepherd::LimitStep(number, limit), _) => self.steps.limit(number, limit),
            (ToShepherd::ListProcesses(version), Some(client)) => version.channel(client).send(&self.list_processes()),
            _ => {}
        }
    }

    fn notify(&mut self, text: String) {
        match self.phase {
            Phase::Clearing(_) if self.payload.is_some() => self.last_lines += &notices::error(text),
            _ if self.script.is_some() => drop(self.write_to_log(&notices::error(text))),
            _ => self.steps.tell(None, &ToRunner::Notify(text)),
        }
    }

    fn note_gpus(&mut self, readings: &GpuReadings, agent: &mut AgentChannel) {
        for damage in self.gpus.new_damage(readings) {
            self.notify(format!("on {}, {damage}", self.context.host.node.name));
        }
        let is_working = matches!(self.phase, Phase::Running | Phase::Clearing(_)) && !self.clock.is_suspended();
        let (table, mut tasks) = (ProcessTable::own(), HashMap::new());
        for (step, rank, processes) in self.tasks(&table) {
            tasks.extend(processes.iter().map(|process| (process.pid.as_raw(), (step, rank))));
        }
        agent.send(&FromShepherd::GpuProgress(self.gpus.note(readings, is_working.then_some(&tasks), Instant::now())));
    }

    /// The reading finds a card that the job has left broken or occupied, before the next job gets it.
    fn awaits_gpu_reading(&mut self, now: Instant, agent: &mut AgentChannel) -> bool {
        if agent.0.is_some() && self.gpus.begin_to_end(now) {
            agent.send(&FromShepherd::ReadGpus);
        }
        self.gpus.deadline(now).is_some()
    }

    fn list_processes(&self) -> Vec<StepProcess> {
        let table = ProcessTable::own();
        let mut listed = self.steps.list_processes(&table);
        if let Some(script) = &self.script {
            listed.extend(self.steps.processes_outside_steps(&table).into_iter().map(|process| StepProcess {
                pid: process.pid.as_raw(),
                step: StepId::Batch,
                task: (process.pid == script.pid).then_some((0, 0)),
            }));
        }
        listed
    }

    /// Does all that is due. True once the attempt is over and its end is recorded.
    pub fn advance(&mut self, ready: &Ready, agent: &mut AgentChannel) -> bool {
        self.steps.listen(ready);
        loop {
            let is_childless = self.reap();
            self.steps.kill_orphans(Instant::now(), is_childless);
            let phase = std::mem::discriminant(&self.phase);
            let is_over = self.advance_phase(Instant::now(), is_childless, agent);
            for (number, mut end) in self.steps.take_ended() {
                self.meter.apply_peaks(StepId::Numbered(number), &mut end.usage);
                end.usage.gpus = self.gpus.take_step(StepId::Numbered(number));
                self.recorder.end_step(number, end, agent);
            }
            if is_over {
                self.recorder.end(self.end.clone(), agent);
            }
            if is_over || phase == std::mem::discriminant(&self.phase) {
                return is_over;
            }
        }
    }

    fn advance_phase(&mut self, now: Instant, is_childless: bool, agent: &mut AgentChannel) -> bool {
        // A script that has died of TERM waits a moment, in case the machine is shutting down.
        let may_be_shutdown = self.own_exit().is_some_and(|exit| self.shutdown.may_yet_explain(exit, now));
        let is_clear = is_childless && matches!(self.phase, Phase::Clearing(_)) && !self.awaits_gpu_reading(now, agent);
        match &mut self.phase {
            Phase::Prolog(hooks) => {
                if hooks.advance(self.context.forker, now) {
                    let failure = hooks.failure.take();
                    self.phase = Phase::Ready;
                    if let Some(reason) = failure {
                        self.fail(LaunchFailure::of_node(reason));
                    }
                }
            }
            Phase::Ready => self.start(),
            Phase::Running => self.keep_time(now),
            Phase::Clearing(kills) if is_clear && (!may_be_shutdown || kills.has_begun(now)) => self.close(now),
            Phase::Closing(_) if is_childless => {
                if let Some(cgroup) = &self.context.cgroup {
                    cgroup.remove_with_logins();
                }
                let exit = self.end.exit.unwrap_or_default();
                self.phase = Phase::Epilog(Hooks::epilog(self.context.host, &self.context.job, exit));
            }
            Phase::Clearing(kills) | Phase::Closing(kills) => {
                if let Some(signal) = kills.due(now) {
                    let since_kill = now - kills.kill_at;
                    self.signal_leftovers(signal, since_kill, agent);
                }
                self.steps.enforce(&self.context, &self.clock, now);
            }
            Phase::Epilog(hooks) => {
                let is_over = hooks.advance(self.context.forker, now);
                self.end.node_fault = self.end.node_fault.take().or(hooks.failure.take());
                return is_over;
            }
        }
        false
    }

    /// True if no child is left, and so no descendant.
    fn reap(&mut self) -> bool {
        loop {
            match os::reap() {
                Reaped::Child(pid, exit, usage) => self.child_ended(pid, exit, &usage),
                Reaped::Busy => return false,
                Reaped::Childless => return true,
            }
        }
    }

    fn child_ended(&mut self, pid: Pid, exit: Exit, usage: &Usage) {
        match &mut self.phase {
            Phase::Prolog(hooks) | Phase::Epilog(hooks) => return hooks.child_ended(pid, exit),
            Phase::Clearing(kills) if self.log_writer == Some(pid) => return kills.hurry(),
            _ if self.steps.child_ended(pid) => return,
            _ => self.end.usage.merge(usage),
        }
        let Some(script) = self.script.take_if(|script| script.pid == pid) else { return };
        self.end.exit = Some(exit);
        match script.failure() {
            Some(failure) => self.fail(failure),
            None => self.stop(Outcome::Exited),
        }
    }

    fn start(&mut self) {
        if self.clock.is_suspended() {
            return;
        }
        self.phase = Phase::Running;
        if let Err(error) = self.start_processes() {
            self.fail(LaunchFailure::of_node(format!("cannot start a job: {error}")));
        }
    }

    fn start_processes(&mut self) -> io::Result<()> {
        set_child_subreaper(true)?;
        if let Some(cgroup) = &self.context.cgroup {
            cgroup.create_for_job(&confinement::of(self.context.host, &self.context.grant))?;
        }
        if let Some((script, submitted)) = &mut self.payload {
            self.script = Some(Script::start(&self.context, &std::mem::take(script), submitted)?);
        }
        Ok(())
    }

    fn keep_time(&mut self, now: Instant) {
        if let Some(warning) = self.clock.take_warning(now) {
            self.signal(
                warning.signal,
                if warning.batch_only { SignalTarget::BatchShell } else { SignalTarget::Steps },
            );
        }
        if self.clock.is_up(now) {
            return self.stop(Outcome::TimedOut);
        }
        if self.steps.start_attached(&self.context, &self.clock, now) {
            self.meter.restart();
        }
        self.steps.enforce(&self.context, &self.clock, now);
        if self.next_sample().is_some() && self.meter.take_if_due(now) {
            let table = ProcessTable::own();
            let mut total_kb = 0;
            for (step, rank, processes) in self.tasks(&table) {
                let resident_kb = processes::resident_kb(&processes);
                self.meter.note(step, rank, resident_kb);
                total_kb += resident_kb;
            }
            self.enforce_memory(total_kb >> 10);
        }
    }

    /// `OverMemoryKill`. As in Slurm, the job dies of KILL and has failed.
    fn enforce_memory(&mut self, used_mb: u64) {
        let limit_mb = self.context.grant.memory_mb;
        if self.context.host.settings.memory_check.is_none() || limit_mb == 0 || used_mb <= limit_mb {
            return;
        }
        let text = format!("Exceeded job memory limit: {used_mb} MB of {limit_mb} MB; ask for more with --mem");
        self.steps.tell(None, &ToRunner::Notify(text.clone()));
        self.signal(libc::SIGKILL, SignalTarget::Everything);
        // After the KILL, which would take the writer too.
        self.write_to_log(&notices::error(text));
    }

    fn direct(&mut self, directions: Directions) {
        let was_suspended = self.clock.is_suspended();
        let suspended = directions.suspended && directions.stop.is_none() && !self.is_ending();
        self.clock.direct(&Directions { suspended, stop: None, ..directions }, Instant::now());
        if matches!(self.phase, Phase::Running) && suspended != was_suspended {
            self.context.freeze(suspended);
        }
        if let Some(outcome) = directions.stop {
            self.stop(outcome);
        }
    }

    /// The script's exit status, if it ended by itself.
    fn own_exit(&self) -> Option<Exit> {
        if self.end.outcome == Outcome::Exited { self.end.exit } else { None }
    }

    fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Clearing(_) | Phase::Closing(_) | Phase::Epilog(_))
    }

    fn fail(&mut self, failure: LaunchFailure) {
        tracing::warn!("job {} could not start: {:?}", self.context.job.id, failure.reason);
        self.end.node_fault = if failure.blames_node { Some(failure.reason.clone()) } else { None };
        self.payload = None;
        batch::clean_up(&self.context);
        self.stop(Outcome::LaunchFailed(failure.reason));
    }

    /// Begins to end the job. Only the first outcome counts.
    fn stop(&mut self, outcome: Outcome) {
        if self.is_ending() {
            return;
        }
        // Suspended processes cannot act on TERM, so they are resumed first.
        if self.clock.is_suspended() {
            self.direct(Directions::default());
        }
        if self.script.is_some()
            && let Some(notice) = self.context.notice(&outcome)
        {
            self.log_writer = self.write_to_log(&notice);
        }
        let kills = match outcome {
            _ if matches!(self.phase, Phase::Prolog(_)) => KillSchedule::new(HOOK_TIMEOUT, Duration::from_secs(1)),
            Outcome::Exited => KillSchedule::of_leftovers(),
            _ => KillSchedule::new(
                if self.log_writer.is_some() { LOG_TIMEOUT } else { Duration::ZERO },
                duration(self.context.host.settings.kill_wait),
            ),
        };
        self.steps.stop(None, &outcome, kills.kill_at - kills.next);
        self.end.outcome = outcome;
        self.phase = Phase::Clearing(kills);
    }

    fn signal_leftovers(&mut self, signal: i32, since_kill: Duration, agent: &mut AgentChannel) {
        let table = ProcessTable::own();
        processes::signal_all(&self.steps.processes_outside_steps(&table), signal);
        if signal == libc::SIGKILL
            && let Some(cgroup) = &self.context.cgroup
        {
            cgroup.child(batch::CGROUP).kill();
            cgroup.child(crate::node::cgroup::EXTERN).kill();
        }
        let timeout = duration(self.context.host.settings.unkillable_timeout).max(Duration::from_secs(1));
        let left = table.families(table.children(Pid::this()).filter(|child| !self.steps.is_spared(child.pid)));
        if since_kill >= timeout && !left.is_empty() && !self.told_of_stuck {
            self.told_of_stuck = true;
            agent.send(&FromShepherd::Stuck(processes::name_some(&left)));
        }
    }

    /// Settles the outcome and the usage, once no process of the job is left.
    fn close(&mut self, now: Instant) {
        self.end.usage.summed_rss_kb = self.end.usage.peak_rss_kb;
        self.meter.apply_peaks(StepId::Batch, &mut self.end.usage);
        (self.end.usage.gpus, self.end.gpus) = (self.gpus.take_step(StepId::Batch), self.gpus.usage());
        let mut last_lines = std::mem::take(&mut self.last_lines) + &self.check_for_oom_kill().unwrap_or_default();
        if self.own_exit().is_some_and(|exit| self.shutdown.explains(exit, now)) {
            self.end.outcome = Outcome::NodeFailed(self.context.host.node.name.clone());
            last_lines.extend(self.context.notice(&self.end.outcome));
        }
        if let Some((_, submitted)) = &self.payload {
            let epilog = if self.end.exit.is_some() { self.context.host.settings.task_epilog.as_deref() } else { None };
            let closing = Closing { epilog, scratch: scratch::private_path(self.context.host, &self.context.job) };
            if closing != Closing::default() || !last_lines.is_empty() {
                let _ = batch::write_to_log(&self.context, submitted, &last_lines, closing);
            }
            batch::clean_up(&self.context);
        }
        batch::remove_own_directory(&self.context);
        self.phase = Phase::Closing(KillSchedule::new(HOOK_TIMEOUT, Duration::from_secs(1)));
    }

    /// Returns the lines for the log, if the script itself has run out of memory.
    fn check_for_oom_kill(&mut self) -> Option<String> {
        let cgroup = self.context.cgroup.as_ref()?;
        let of_script = cgroup.child(batch::CGROUP).oom_kill();
        // If only a step was killed and the script still exits with 0, the job has succeeded.
        let is_fatal = of_script.is_some() || (self.end.exit != Some(Exit::default()) && cgroup.oom_kill().is_some());
        if is_fatal && self.end.outcome == Outcome::Exited {
            self.end.outcome = Outcome::OutOfMemory;
        }
        Some(notices::oom_kill(&format!("{}.batch", self.context.job.id), &of_script?))
    }

    fn signal(&mut self, signal: i32, target: SignalTarget) {
        let spares_children = self.context.host.settings.signals_spare_children
            && ![libc::SIGKILL, libc::SIGSTOP, libc::SIGCONT].contains(&signal);
        let for_tasks = if spares_children { ToRunner::SignalTasks(signal) } else { ToRunner::Signal(signal) };
        match target {
            SignalTarget::BatchShell | SignalTarget::Step(StepId::Batch) => {
                if let Some(script) = &self.script {
                    os::kill(script.pid, signal);
                }
            }
            SignalTarget::Step(StepId::Numbered(number)) => self.steps.tell(Some(number), &for_tasks),
            SignalTarget::Steps => self.steps.tell(None, &for_tasks),
            SignalTarget::Everything if self.script.is_some() => {
                self.steps.tell(None, &ToRunner::Signal(signal));
                for process in self.steps.processes_outside_steps(&ProcessTable::own()) {
                    process.signal(signal);
                }
            }
            SignalTarget::Everything => self.steps.tell(None, &ToRunner::Signal(signal)),
        }
    }

    fn tasks<'c>(&self, table: &'c ProcessTable) -> Vec<(StepId, u32, Vec<&'c Process>)> {
        let script = self.script.iter().map(|_| (StepId::Batch, 0, self.steps.processes_outside_steps(table)));
        script.chain(self.steps.tasks(table)).collect()
    }

    fn write_to_log(&self, text: &str) -> Option<Pid> {
        batch::write_to_log(&self.context, &self.payload.as_ref()?.1, text, Closing::default()).ok()
    }
}
