//! What goes into the engine, and what comes out.

use std::sync::Arc;

use super::command::{Command, Reply};
use crate::model::link::{Order, Registration, Report};
use crate::model::{Attempt, Failure, Job, JobId, LogLevel, MailEvent, Name, Seconds};
use crate::protocol::agent::Welcome;
use crate::scheduler::PowerCall;

/// Pairs a command with its answer. The driver picks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommandId(pub u64);

/// One connection of an agent. The driver picks it, and never uses it for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkId(pub u64);

#[derive(Debug)]
pub enum Event {
    /// Gets exactly one `Output::Answer`.
    Command(CommandId, Box<Command>),
    /// The first registration on a connection, with the welcome that the agent was given. The link replaces any other
    /// of that node, and what the other still brings is ignored.
    Connected { link: LinkId, welcome: Box<Welcome>, registration: Box<Registration> },
    /// An agent that has no version in common with the controller. Its link replaces any other, and carries nothing.
    Incompatible { node: Name, link: LinkId, reason: String },
    /// A later registration on the same connection.
    Registered { node: Name, link: LinkId, registration: Box<Registration> },
    /// What an agent says of an attempt or a step.
    Reported { node: Name, link: LinkId, report: Report },
    /// The connection has ended, for whatever reason.
    Disconnected { node: Name, link: LinkId },
    /// The result of an `Output::Prolog`.
    PrologDone { attempt: Attempt, result: Result<(), String> },
    /// The driver has not sent a launch, since it could not read the script to go with it.
    ScriptUnreadable { node: Name, link: LinkId, attempt: Attempt, cause: String },
    /// Every reading for so long, on each of its nodes, has shown all of the attempt's GPUs idle.
    GpusIdle { attempt: Attempt, idle_for: Seconds },
    /// The owner's `srun` or `salloc` has begun to attend its allocation.
    AttendantArrived(JobId),
    /// It has exited.
    AttendantLeft(JobId),
    /// A daemon between it and the controller has gone, so it may come back.
    AttendantCutOff(JobId),
}

/// What the driver is to do. Whatever follows from a commit comes out only once that is stored.
#[derive(Debug)]
pub enum Output {
    Answer(CommandId, Result<Reply, Failure>),
    Order {
        link: LinkId,
        node: Name,
        order: Order,
    },
    Welcome(LinkId, Box<Welcome>),
    Close(LinkId),
    Prolog(Arc<Job>),
    Epilog(Arc<Job>),
    Mail(Arc<Job>, MailEvent),
    Info(String),
    Warning(String),
    Power(PowerCall),
    /// For `JobCompType`.
    Completed(Arc<Job>),
    LogLevel(LogLevel),
}
