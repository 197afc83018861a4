//! Measures an attempt's use of memory and GPUs, and acts on too much memory.

use std::collections::HashMap;
use std::time::Instant;

use super::{Phase, RunningAttempt};
use crate::model::edits::SignalTarget;
use crate::model::{Exit, Outcome, StepId};
use crate::node::messages::{FromShepherd, GpuReadings, ToRunner};
use crate::node::notices;
use crate::node::processes::{self, Process, ProcessTable};
use crate::node::shepherd::agent_channel::AgentChannel;
use crate::node::shepherd::batch;
use crate::protocol::step::TaskSample;

impl RunningAttempt<'_> {
    pub(super) fn next_sample(&self) -> Option<Instant> {
        let has_processes = self.script.is_some() || self.steps.has_runners();
        if has_processes && !self.clock.is_suspended() { Some(self.meter.next) } else { None }
    }

    pub(super) fn sample_memory(&mut self) {
        let table = ProcessTable::own();
        let mut total_kb = 0;
        for (step, rank, processes) in self.tasks(&table) {
            let resident_kb = processes::resident_kb(&processes);
            self.meter.note(step, rank, resident_kb);
            total_kb += resident_kb;
        }
        self.enforce_memory(total_kb >> 10);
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

    /// Returns the lines for the log, if the script itself has run out of memory.
    pub(super) fn check_for_oom_kill(&mut self) -> Option<String> {
        let cgroup = self.context.cgroup.as_ref()?;
        let of_script = cgroup.child(batch::CGROUP).oom_kill();
        // If only a step was killed and the script still exits with 0, the job has succeeded.
        let is_fatal = of_script.is_some() || (self.end.exit != Some(Exit::default()) && cgroup.oom_kill().is_some());
        if is_fatal && self.end.outcome == Outcome::Exited {
            self.end.outcome = Outcome::OutOfMemory;
        }
        Some(notices::oom_kill(&format!("{}.batch", self.context.job.id), &of_script?))
    }

    /// For `sstat`.
    pub(super) fn sample_step(&mut self, step: StepId) -> Vec<TaskSample> {
        let table = ProcessTable::own();
        let tasks = self.tasks(&table);
        let mut samples = self.meter.sample(step, tasks);
        for sample in &mut samples {
            sample.gpus = self.gpus.of_task(step, sample.rank);
        }
        samples
    }

    pub(super) fn note_gpus(&mut self, readings: &GpuReadings, agent: &mut AgentChannel) {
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
    pub(super) fn awaits_gpu_reading(&mut self, now: Instant, agent: &mut AgentChannel) -> bool {
        if agent.0.is_some() && self.gpus.begin_to_end(now) {
            agent.send(&FromShepherd::ReadGpus);
        }
        self.gpus.deadline(now).is_some()
    }

    fn tasks<'c>(&self, table: &'c ProcessTable) -> Vec<(StepId, u32, Vec<&'c Process>)> {
        let script = self.script.iter().map(|_| (StepId::Batch, 0, self.steps.processes_outside_steps(table)));
        script.chain(self.steps.tasks(table)).collect()
    }
}
