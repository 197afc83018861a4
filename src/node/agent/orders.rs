//! What the agent does on each of the controller's orders.

use std::rc::Rc;

use super::node::Node;
use super::watch;
use crate::model::link::{NodeEnd, Order, Report};
use crate::model::{Attempt, Bytes, Context, Outcome, Step};
use crate::node::messages::ToShepherd;
use crate::node::record::Entry;

pub fn obey(node: &Rc<Node>, order: Order, payload: Option<(Bytes, Context)>) {
    match order {
        Order::Launch(job, directions) if !node.holds(job.attempt()) => {
            tracing::debug!("launching job {} of {}", job.id, job.owner.name);
            let messages = node.hold(job.attempt(), Some(job.owner.uid));
            tokio::task::spawn_local(watch::launch(node.clone(), job, payload, directions, messages));
        }
        Order::Launch(job, directions) => node.tell(job.attempt(), ToShepherd::Direct(directions)),
        Order::Direct(attempt, directions) => match directions.stop {
            Some(outcome) if !node.holds(attempt) => {
                node.report(Report::Ended(attempt, Box::new(NodeEnd::plain(outcome))));
            }
            _ => node.tell(attempt, ToShepherd::Direct(directions)),
        },
        Order::Signal(attempt, signal, target) => node.tell(attempt, ToShepherd::Signal(signal, target)),
        Order::Notify(attempt, text) => node.tell(attempt, ToShepherd::Notify(text)),
        Order::AdmitStep(attempt, step) => admit(node, attempt, step),
        Order::StopStep(attempt, number, outcome) if node.holds_step(attempt, number) => {
            node.tell(attempt, ToShepherd::StopStep(number, outcome));
        }
        Order::StopStep(attempt, number, outcome) => {
            // The step may be missing only from a damaged record.
            node.tell(attempt, ToShepherd::StopStep(number, outcome.clone()));
            node.report(Report::StepEnded(attempt, number, Box::new(NodeEnd::plain(outcome))));
        }
        Order::ForgetStep(attempt, number) => {
            node.apply(attempt, Entry::StepForgotten(number));
            node.tell(attempt, ToShepherd::ForgetStep(number));
        }
        Order::LimitStep(attempt, number, limit) => node.tell(attempt, ToShepherd::LimitStep(number, limit)),
        Order::Reboot(issued) if node.last_reboot.replace(Some(issued)) != Some(issued) => {
            super::programs::reboot(&node.host())
        }
        Order::Reboot(_) => {}
        Order::SetLogLevel(level) => crate::protocol::log_level::set(level),
        Order::ForgiveGpus => node.gpus.forgive(),
        Order::Forget(attempt) => node.forget(attempt),
    }
}

fn admit(node: &Node, attempt: Attempt, step: Box<Step>) {
    if node.holds_step(attempt, step.number) {
        return;
    }
    if !node.is_running(attempt) {
        let end = NodeEnd::plain(Outcome::LaunchFailed("the job has ended on this node".into()));
        return node.report(Report::StepEnded(attempt, step.number, Box::new(end)));
    }
    node.apply(attempt, Entry::Admitted(step.number));
    node.tell(attempt, ToShepherd::Admit(step));
}
