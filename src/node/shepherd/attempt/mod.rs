//! One attempt on one node, from its prolog to its epilog.

mod orders;
mod usage;

use std::io;
use std::time::{Duration, Instant};

use nix::poll::PollFd;
use nix::sys::prctl::set_child_subreaper;
use nix::unistd::Pid;

use super::agent_channel::AgentChannel;
use super::answers::Answers;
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
use crate::node::messages::{Assignment, FromShepherd};
use crate::node::os::{self, Forker, Reaped};
use crate::node::processes::{self, KillSchedule, LastSignal, ProcessTable};
use crate::node::record::ShepherdId;
use crate::protocol::channel::Ready;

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
    last_signal: LastSignal,
    steps: Steps,
    answers: Answers,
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
            last_signal: LastSignal::default(),
            steps: Steps::default(),
            answers: Answers::default(),
            end: NodeEnd::plain(Outcome::Exited),
            told_of_stuck: false,
            shutdown: Shutdown::default(),
            context,
        };
        attempt.direct(directions);
        Ok(attempt)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.steps.poll_fds().chain(self.answers.poll_fds())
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

    pub fn expect_shutdown(&mut self) {
        self.shutdown.expect(Instant::now());
    }

    /// Does all that is due. True once the attempt is over and its end is recorded.
    pub fn advance(&mut self, ready: &Ready, agent: &mut AgentChannel) -> bool {
        self.steps.listen(ready);
        self.answers.flush(ready);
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
            Phase::Clearing(kills) if self.log_writer == Some(pid) => return kills.hurry(self.last_signal.gap()),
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
            self.sample_memory();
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
                if self.log_writer.is_some() { LOG_TIMEOUT } else { self.last_signal.gap() },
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

    fn write_to_log(&self, text: &str) -> Option<Pid> {
        batch::write_to_log(&self.context, &self.payload.as_ref()?.1, text, Closing::default()).ok()
    }
}
