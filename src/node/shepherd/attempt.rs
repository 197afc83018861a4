//! One attempt on one node, from its prolog to its epilog.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::poll::PollFd;
use nix::sys::prctl::set_child_subreaper;
use nix::unistd::Pid;

use super::agent_channel::AgentChannel;
use super::batch::{self, Script};
use super::clock::Clock;
use super::context::JobContext;
use super::hooks::Hooks;
use super::meter::Meter;
use super::shutdown::Shutdown;
use super::steps::Steps;
use crate::model::edits::SignalTarget;
use crate::model::link::{Directions, NodeEnd};
use crate::model::{Bytes, Context, Exit, Outcome, StepId, Usage};
use crate::node::cgroup::Cgroup;
use crate::node::host::{Host, duration};
use crate::node::launch::{LaunchFailure, confinement};
use crate::node::messages::{Assignment, FromShepherd, ToRunner, ToShepherd};
use crate::node::notices;
use crate::node::os::{self, Forker, Reaped};
use crate::node::processes::{self, KillSchedule, Process, ProcessTable};
use crate::node::spool::{Entry, RecordedEnd, ShepherdId, plain_end};
use crate::protocol::channel::{Channel, Ready};
use crate::protocol::frame;

/// How long TERM waits for the reason to be written to the log, on a file system that hangs.
const LOG_TIMEOUT: Duration = Duration::from_secs(1);
/// What a `TaskEpilog` gets to finish, and a `Prolog` whose job has been stopped.
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

enum Phase {
    Prolog(Hooks),
    /// Suspended before anything had started.
    Ready,
    Running,
    Clearing(KillSchedule),
    /// Nothing of the job is left but a process that writes the last lines of its log and runs its `TaskEpilog`.
    Closing(KillSchedule),
    Epilog(Hooks),
}

pub struct RunningAttempt<'a> {
    context: JobContext<'a>,
    record: File,
    payload: Option<(Bytes, Context)>,
    phase: Phase,
    clock: Clock,
    meter: Meter,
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
        let mut record = host.spool.begin(job.attempt())?;
        frame::write(&mut record, &Entry::Began(shepherd))?;
        let mut attempt = Self {
            record,
            payload,
            phase: Phase::Prolog(Hooks::prolog(host, &job)),
            clock: Clock::new(job.spec.warning),
            meter: Meter::new(),
            script: None,
            log_writer: None,
            steps: Steps::default(),
            end: plain_end(Outcome::Exited),
            told_of_stuck: false,
            shutdown: Shutdown::default(),
            context: JobContext::new(forker, host, job, login),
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
            Phase::Running => self.clock.deadline().into_iter().chain(self.sampling()).min(),
            Phase::Clearing(kills) | Phase::Closing(kills) => Some(kills.next),
        };
        own.into_iter().chain(self.steps.deadline(&self.clock)).min()
    }

    fn sampling(&self) -> Option<Instant> {
        let has_processes = self.script.is_some() || self.steps.has_runners();
        (has_processes && !self.clock.is_suspended()).then_some(self.meter.next)
    }

    pub fn repeat_warnings(&mut self) {
        self.told_of_stuck = false;
    }

    pub fn expect_shutdown(&mut self) {
        self.shutdown.expect(Instant::now());
    }

    pub fn obey(&mut self, message: ToShepherd, client: Option<OwnedFd>, agent: &mut AgentChannel) {
        match (message, client) {
            (ToShepherd::Direct(directions), _) => self.direct(directions),
            (ToShepherd::Signal(signal, target), _) => self.signal(signal, target),
            (ToShepherd::Notify(text), _) if self.script.is_some() => drop(self.write_to_log(&notices::error(text))),
            (ToShepherd::Notify(text), _) => self.steps.tell(None, &ToRunner::Notify(text)),
            (ToShepherd::Admit(step), _) => {
                let number = step.number;
                self.note(Entry::Admitted(number), agent);
                self.steps.admit(step);
                if self.is_ending() {
                    self.steps.stop(Some(number), &self.end.outcome, Duration::ZERO);
                }
            }
            (ToShepherd::StopStep(number, outcome), _) => self.steps.stop(Some(number), &outcome, Duration::ZERO),
            (ToShepherd::ForgetStep(number), _) => {
                self.note(Entry::StepForgotten(number), agent);
                self.steps.tell(Some(number), &ToRunner::Committed);
            }
            (ToShepherd::Attach(step, origin), Some(client)) => self.steps.attach(step, client, origin),
            (ToShepherd::Abandon(number), _) => self.steps.tell(Some(number), &ToRunner::Abandoned),
            (ToShepherd::Sample(step), Some(client)) => {
                let table = ProcessTable::take();
                let tasks = self.tasks(&table);
                Channel::new(client).send(&self.meter.sample(step, tasks));
            }
            _ => {}
        }
    }

    /// Does all that is due. True once the attempt is over and its end is recorded.
    pub fn advance(&mut self, ready: &Ready, agent: &mut AgentChannel) -> bool {
        self.steps.listen(ready);
        loop {
            let is_childless = self.reap();
            let phase = std::mem::discriminant(&self.phase);
            let is_over = self.advance_phase(Instant::now(), is_childless, agent);
            for (number, mut end) in self.steps.take_ended() {
                self.meter.settle(StepId::Numbered(number), &mut end.usage);
                self.note(Entry::StepEnded(number, RecordedEnd::now(end)), agent);
            }
            if is_over {
                self.note(Entry::Ended(RecordedEnd::now(self.end.clone())), agent);
            }
            if is_over || phase == std::mem::discriminant(&self.phase) {
                return is_over;
            }
        }
    }

    fn advance_phase(&mut self, now: Instant, is_childless: bool, agent: &mut AgentChannel) -> bool {
        let is_in_doubt = self.own_exit().is_some_and(|exit| self.shutdown.may_yet_explain(exit, now));
        match &mut self.phase {
            Phase::Prolog(hooks) => {
                if hooks.advance(self.context.forker, now) {
                    let failure = hooks.failure.take();
                    self.phase = Phase::Ready;
                    failure.into_iter().for_each(|reason| self.fail(LaunchFailure::of_node(reason)));
                }
            }
            Phase::Ready => self.start(),
            Phase::Running => self.keep_time(now),
            Phase::Clearing(kills) if is_childless && (!is_in_doubt || kills.has_begun(now)) => self.close(now),
            Phase::Closing(_) if is_childless => {
                self.context.cgroup.iter().for_each(Cgroup::remove);
                let exit = self.end.exit.unwrap_or_default();
                self.phase = Phase::Epilog(Hooks::epilog(self.context.host, &self.context.job, exit));
            }
            Phase::Clearing(kills) | Phase::Closing(kills) => {
                let (signal, killed_at) = (kills.due(now), kills.kill_at);
                signal.into_iter().for_each(|signal| self.signal_leftovers(signal, now - killed_at, agent));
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
            self.meter.quicken();
        }
        self.steps.enforce(&self.context, &self.clock, now);
        if self.sampling().is_some() && self.meter.take_turn(now) {
            let table = ProcessTable::take();
            for (step, rank, processes) in self.tasks(&table) {
                self.meter.note(step, rank, processes::resident_kb(&processes));
            }
        }
    }

    fn direct(&mut self, directions: Directions) {
        let was_suspended = self.clock.is_suspended();
        let suspended = directions.suspended && directions.stop.is_none() && !self.is_ending();
        self.clock.direct(&Directions { suspended, stop: None, ..directions }, Instant::now());
        if matches!(self.phase, Phase::Running) && suspended != was_suspended {
            self.context.freeze(suspended);
        }
        directions.stop.into_iter().for_each(|outcome| self.stop(outcome));
    }

    /// Of a script that nobody has stopped.
    fn own_exit(&self) -> Option<Exit> {
        self.end.exit.filter(|_| self.end.outcome == Outcome::Exited)
    }

    fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Clearing(_) | Phase::Closing(_) | Phase::Epilog(_))
    }

    fn fail(&mut self, failure: LaunchFailure) {
        tracing::warn!("job {} could not start: {:?}", self.context.job.id, failure.reason);
        self.end.node_fault = failure.blames_node.then(|| failure.reason.clone());
        self.payload = None;
        batch::clean_up(&self.context);
        self.stop(Outcome::LaunchFailed(failure.reason));
    }

    /// The first cause stands.
    fn stop(&mut self, outcome: Outcome) {
        if self.is_ending() {
            return;
        }
        // A job's processes stand still only while it runs: they cannot act on TERM otherwise.
        if self.clock.is_suspended() {
            self.direct(Directions::default());
        }
        let notice = self.script.as_ref().and_then(|_| self.context.notice(&outcome));
        self.log_writer = notice.and_then(|notice| self.write_to_log(&notice));
        let kills = match outcome {
            _ if matches!(self.phase, Phase::Prolog(_)) => KillSchedule::new(HOOK_TIMEOUT, Duration::from_secs(1)),
            Outcome::Exited => KillSchedule::of_leftovers(),
            _ => KillSchedule::new(
                self.log_writer.map_or(Duration::ZERO, |_| LOG_TIMEOUT),
                duration(self.context.host.settings.kill_wait),
            ),
        };
        self.steps.stop(None, &outcome, kills.kill_at - kills.next);
        self.end.outcome = outcome;
        self.phase = Phase::Clearing(kills);
    }

    fn signal_leftovers(&mut self, signal: i32, since_kill: Duration, agent: &mut AgentChannel) {
        let table = ProcessTable::take();
        processes::signal_all(&self.steps.processes_outside_steps(&table), signal);
        if let Some(cgroup) = self.context.cgroup.as_ref().filter(|_| signal == libc::SIGKILL) {
            cgroup.child(batch::CGROUP).kill();
        }
        let timeout = duration(self.context.host.settings.unkillable_timeout).max(Duration::from_secs(1));
        let left = table.families(table.children(Pid::this()).filter(|child| !self.steps.is_spared(child.pid)));
        if since_kill >= timeout && !left.is_empty() && !std::mem::replace(&mut self.told_of_stuck, true) {
            agent.send(&FromShepherd::Stuck(processes::name_some(&left)));
        }
    }

    /// No process of the job is left.
    fn close(&mut self, now: Instant) {
        self.end.usage.summed_rss_kb = self.end.usage.peak_rss_kb;
        self.meter.settle(StepId::Batch, &mut self.end.usage);
        let mut last_words = self.check_for_oom_kill().unwrap_or_default();
        if self.own_exit().is_some_and(|exit| self.shutdown.explains(exit, now)) {
            self.end.outcome = Outcome::NodeFailed(self.context.host.node.name.clone());
            last_words.extend(self.context.notice(&self.end.outcome));
        }
        if let Some((_, submitted)) = &self.payload {
            let epilog = self.context.host.settings.task_epilog.as_deref().filter(|_| self.end.exit.is_some());
            if epilog.is_some() || !last_words.is_empty() {
                let _ = batch::write_to_log(&self.context, submitted, &last_words, epilog);
            }
            batch::clean_up(&self.context);
        }
        self.phase = Phase::Closing(KillSchedule::new(HOOK_TIMEOUT, Duration::from_secs(1)));
    }

    /// Returns the lines for the log, if the script itself has run out of memory.
    fn check_for_oom_kill(&mut self) -> Option<String> {
        let cgroup = self.context.cgroup.as_ref()?;
        let of_script = cgroup.child(batch::CGROUP).oom_kill();
        // A script that gets over the loss of a step has succeeded.
        let is_fatal = of_script.is_some() || (self.end.exit != Some(Exit::default()) && cgroup.oom_kill().is_some());
        if is_fatal && self.end.outcome == Outcome::Exited {
            self.end.outcome = Outcome::OutOfMemory;
        }
        Some(notices::oom_kill(&format!("{}.batch", self.context.job.id), &of_script?))
    }

    fn signal(&mut self, signal: i32, target: SignalTarget) {
        match target {
            SignalTarget::BatchShell | SignalTarget::Step(StepId::Batch) => {
                self.script.iter().for_each(|script| os::kill(script.pid, signal));
            }
            SignalTarget::Step(StepId::Numbered(number)) => self.steps.tell(Some(number), &ToRunner::Signal(signal)),
            SignalTarget::Steps => self.steps.tell(None, &ToRunner::Signal(signal)),
            SignalTarget::Everything if self.script.is_some() => {
                self.steps.tell(None, &ToRunner::Signal(signal));
                self.steps
                    .processes_outside_steps(&ProcessTable::take())
                    .iter()
                    .for_each(|process| process.signal(signal));
            }
            SignalTarget::Everything => self.signal(signal, SignalTarget::Steps),
        }
    }

    fn tasks<'c>(&self, table: &'c ProcessTable) -> Vec<(StepId, u32, Vec<&'c Process>)> {
        let script = self.script.iter().map(|_| (StepId::Batch, 0, self.steps.processes_outside_steps(table)));
        script.chain(self.steps.tasks(table)).collect()
    }

    fn write_to_log(&self, text: &str) -> Option<Pid> {
        batch::write_to_log(&self.context, &self.payload.as_ref()?.1, text, None).ok()
    }

    fn note(&mut self, entry: Entry, agent: &mut AgentChannel) {
        if let Err(error) = frame::write(&mut self.record, &entry) {
            tracing::error!("cannot write to the record of job {}: {error}", self.context.job.id);
        }
        agent.send(&FromShepherd::Entry(entry));
    }
}
