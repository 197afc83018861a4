//! Steps: the tasks that one `srun` starts inside a job.

use serde::{Deserialize, Serialize};

use super::{
    Annotations, Bytes, Exit, Grant, GresNeed, JobState, Memory, Name, Needs, Outcome, TimeLimit, Timestamp, Tres,
    Usage,
};

/// What `srun` asks of its job. Blanks in `needs` are filled from the job's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepSpec {
    pub name: Name,
    pub needs: Needs,
    /// Only the CPUs that the tasks need, not all that the job has on their nodes.
    pub exact: bool,
    /// Shares with other steps, and keeps none of them waiting.
    pub overlap: bool,
    /// `--gres=none`.
    pub no_gres: bool,
    /// Fill each node before using the next, instead of spreading tasks evenly.
    pub pack: bool,
    /// `--relative`: start at this position in the job's nodes.
    pub first_node: Option<u32>,
    pub time_limit: TimeLimit,
    pub line: Bytes,
    #[serde(default)]
    pub annotations: Option<Box<Annotations>>,
    /// `srun --interactive`: one task that sees all that the job has on its first node, and holds none of it.
    #[serde(default)]
    pub interactive: bool,
    /// `--het-group`: the job has to be this component of a heterogeneous one.
    #[serde(default)]
    pub component: Option<u32>,
}

/// What `scontrol show step` repeats of a step's options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRequest {
    pub gres: Vec<GresNeed>,
    pub cpus_per_gpu: Option<u32>,
    pub memory_per_gpu: Option<u64>,
    pub annotations: Annotations,
}

impl StepSpec {
    /// `None` if there is nothing to repeat.
    pub fn to_show(&self) -> Option<Box<StepRequest>> {
        let request = StepRequest {
            gres: self.needs.gres.clone(),
            cpus_per_gpu: self.needs.cpus_per_gpu,
            memory_per_gpu: if let Some(Memory::PerGpu(megabytes)) = self.needs.memory {
                Some(megabytes)
            } else {
                None
            },
            annotations: self.annotations.as_deref().cloned().unwrap_or_default(),
        };
        (request != StepRequest::default()).then(|| Box::new(request))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub number: u32,
    /// From the request that made it, so that a retry makes no second step.
    pub token: u64,
    pub name: Name,
    pub line: Bytes,
    pub started: Timestamp,
    pub time_limit: TimeLimit,
    pub overlap: bool,
    /// In the job's order.
    pub nodes: Vec<Grant>,
    pub tres: Tres,
    /// The worst exit, and the usage, of the nodes that have finished.
    pub exit: Exit,
    pub usage: Usage,
    /// Set by whatever ends the step before its tasks end by themselves.
    pub cut_short: Option<Outcome>,
    pub ended: Option<Timestamp>,
    /// Only while it runs.
    #[serde(default)]
    pub request: Option<Box<StepRequest>>,
    /// `time_limit` is no longer the one that its nodes got with the step.
    #[serde(default)]
    pub has_new_limit: bool,
}

impl Step {
    pub fn state(&self) -> JobState {
        match (self.ended, &self.cut_short) {
            (None, _) => JobState::Running,
            (Some(_), Some(Outcome::OutOfMemory)) => JobState::OutOfMemory,
            (Some(_), Some(Outcome::LaunchFailed(_))) => JobState::Failed,
            // One that its job's limit ended was cancelled. The times are whole seconds, so one may be missing.
            (Some(end), Some(Outcome::TimedOut))
                if self.time_limit.seconds().is_some_and(|limit| limit <= end - self.started + 1) =>
            {
                JobState::Timeout
            }
            (Some(_), Some(_)) => JobState::Cancelled,
            (Some(_), None) if self.exit.signal != 0 => JobState::Cancelled,
            (Some(_), None) => Outcome::Exited.state(self.exit),
        }
    }

    pub fn tasks(&self) -> u32 {
        self.nodes.iter().map(|grant| grant.tasks).sum()
    }
}
