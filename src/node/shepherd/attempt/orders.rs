//! What an attempt does on each of the agent's messages.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use super::{Phase, RunningAttempt};
use crate::model::StepId;
use crate::model::edits::SignalTarget;
use crate::model::link::{Directions, NodeEnd};
use crate::node::messages::{FromShepherd, ToRunner, ToShepherd};
use crate::node::processes::ProcessTable;
use crate::node::record::{Entry, RecordedEnd};
use crate::node::shepherd::agent_channel::AgentChannel;
use crate::node::shepherd::delivery;
use crate::node::{notices, os};
use crate::protocol::step::StepProcess;

impl RunningAttempt<'_> {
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
                let samples = self.sample_step(step);
                self.answers.send(version.channel(client), &samples);
            }
            (ToShepherd::IsReady(version), Some(client)) => {
                version.channel(client).send(&[!matches!(self.phase, Phase::Prolog(_))].as_slice());
            }
            (ToShepherd::Deliver, Some(client))
                if matches!(self.phase, Phase::Running) && !self.clock.is_suspended() =>
            {
                let _ = delivery::start(&self.context, client);
            }
            (ToShepherd::Watch(number, version), Some(client)) => self.steps.watch(number, client, version),
            (ToShepherd::LimitStep(number, limit), _) => self.steps.limit(number, limit),
            (ToShepherd::ListProcesses(version), Some(client)) => {
                let processes = self.list_processes();
                self.answers.send(version.channel(client), &processes);
            }
            _ => {}
        }
    }

    pub(super) fn direct(&mut self, directions: Directions) {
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

    pub(super) fn notify(&mut self, text: String) {
        match self.phase {
            Phase::Clearing(_) if self.payload.is_some() => self.last_lines += &notices::error(text),
            _ if self.script.is_some() => drop(self.write_to_log(&notices::error(text))),
            _ => self.steps.tell(None, &ToRunner::Notify(text)),
        }
    }

    pub(super) fn signal(&mut self, signal: i32, target: SignalTarget) {
        self.last_signal.note();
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
}
