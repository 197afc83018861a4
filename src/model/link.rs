//! What the scheduler tells a node to do, and what a node reports.
//!
//! Any of these may be lost with a connection, so each may be repeated without harm. After every registration the
//! scheduler sends again what the node should be doing, and the agent reports again what has ended.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::edits::SignalTarget;
use super::{
    Attempt, Exit, GpuFault, GpuUsage, Hardware, Job, LogLevel, Outcome, Seconds, Step, TimeLimit, Timestamp, Usage,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Sent to each of the job's nodes. Ignored for an attempt that the node already holds.
    Launch(Arc<Job>, Directions),
    /// For an attempt that the node does not hold, a `stop` is answered with `Report::Ended` and the rest is ignored.
    Direct(Attempt, Directions),
    Signal(Attempt, i32, SignalTarget),
    /// A line for the job's log.
    Notify(Attempt, String),
    /// The owner's `srun` may now attach and start the step's tasks. If none does in time, the step is reported ended.
    AdmitStep(Attempt, Box<Step>),
    /// For a step that the node does not hold, answered with `Report::StepEnded`.
    StopStep(Attempt, u32, Outcome),
    /// The step's end is committed, and need not be reported again.
    ForgetStep(Attempt, u32),
    /// The attempt's end on this node is committed: its spool may go.
    Forget(Attempt),
    /// A step's new time limit, counted from its start.
    LimitStep(Attempt, u32, TimeLimit),
    /// An administrator has resumed the node: the errors that its GPUs have had so far no longer count.
    ForgiveGpus,
    /// Run `RebootProgram`, unless it has been run for the order that was issued then.
    Reboot(Timestamp),
    SetLogLevel(LogLevel),
}

/// All that may change while an attempt runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directions {
    /// Running time left before the time limit, counted from receipt and not while suspended.
    pub time_left: Option<Seconds>,
    /// `OverTimeLimit`: how much longer it may run before it is ended. `None` is for ever.
    pub overtime: Option<Seconds>,
    pub suspended: bool,
    /// End every process, with TERM and then KILL, and say why in the job's log. `Exited` is the quiet clean-up after
    /// the script or the attending client has finished.
    pub stop: Option<Outcome>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub hardware: Hardware,
    /// Every attempt in the spool, ended or not, with its steps that have been admitted and not forgotten.
    pub held: Vec<(Attempt, Vec<u32>)>,
    /// What keeps the node from working, such as a missing device file. It is drained until there are none.
    pub problems: Vec<String>,
    #[serde(default)]
    pub gpu_faults: Vec<GpuFault>,
    /// The driver has yet to answer, so `hardware.gpus` says nothing.
    #[serde(default)]
    pub gpus_unknown: bool,
    /// What an administrator should know, though the node works.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// No process of the attempt is left on this node, and its epilog has run.
    Ended(Attempt, Box<NodeEnd>),
    /// No task of the step is left on this node. Sent before the `Ended` of its attempt.
    StepEnded(Attempt, u32, Box<NodeEnd>),
    /// Processes have outlived KILL by `UnkillableStepTimeout`; the text names them.
    Stuck(Attempt, String),
    /// Replaces those of the registration. Sent before the `Ended` of a job that leaves a GPU unfit.
    GpuFaults(Vec<GpuFault>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEnd {
    /// How long ago it ended, so that the two clocks need not agree.
    pub ago: Seconds,
    /// Of the batch script, or the worst of the step's tasks. `None` where none ran.
    pub exit: Option<Exit>,
    pub usage: Usage,
    /// `Exited`, `TimedOut`, `OutOfMemory`, `LaunchFailed`, or the stop that was ordered.
    pub outcome: Outcome,
    /// The node is at fault and is drained for this reason: a failed prolog or epilog, an unknown user, a missing
    /// mount. With `LaunchFailed`, the job is requeued.
    pub node_fault: Option<String>,
    /// Of a whole attempt.
    #[serde(default)]
    pub gpus: Option<GpuUsage>,
}

impl NodeEnd {
    /// With no exit status and no usage: no process ran, or nothing is known of those that did.
    pub fn plain(outcome: Outcome) -> Self {
        Self { ago: 0, exit: None, usage: Usage::default(), outcome, node_fault: None, gpus: None }
    }
}
