//! What would happen: the real pass, run on a copy of the state whose output is thrown away.

use std::sync::Arc;

use super::tenancy::Node;
use super::timeline::Profile;
use super::{Counters, Scheduler, State, Submission};
use crate::model::edits::NewJob;
use crate::model::{Caller, Failure, Job, JobId, Name, Timestamp};

/// A scheduler of its own around a snapshot.
pub struct Rehearsal(Scheduler);

/// Where and when a job would start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prospect {
    /// `None` if it comes after jobs that have no end.
    pub start: Option<Timestamp>,
    pub partition: Name,
    pub nodes: Vec<Name>,
    pub cpus: u64,
}

impl Rehearsal {
    pub fn new(state: &State, counters: Counters, now: Timestamp) -> Self {
        let mut state = state.clone();
        let machines = state.topology.nodes.iter().zip(state.nodes.iter());
        let empty = machines.map(|(machine, node)| {
            Arc::new(Node {
                tenants: Vec::new(),
                profile: Arc::new(Profile::new(&machine.capacity)),
                ..Node::clone(node)
            })
        });
        state.nodes = Arc::new(empty.collect());
        state.licenses = Arc::new(state.all_licenses());
        let mut scheduler = Scheduler { counters, ..Scheduler::around(state, now) };
        scheduler.reindex();
        Self(scheduler)
    }

    /// The prospect of a job that is yet to be submitted, were nothing to hold it.
    pub fn submit(mut self, caller: &Caller, job: NewJob, past: &[Job]) -> Result<Prospect, Failure> {
        let begin = job.begin;
        let job = NewJob { hold: false, immediate: false, begin: None, array: None, ..job };
        let id = self.0.submit(caller, Submission { token: 0, job, payload: None }, past)?;
        if let Some(job) = self.0.state.job(id).filter(|job| !job.dependency.is_met()) {
            self.0.put(Job { dependency: Default::default(), ..Job::clone(job) });
        }
        let prospect = self.prospect(id).ok_or_else(|| {
            let reason = self.0.state.job(id).map(|job| self.0.state.reason(job, self.0.now)).unwrap_or_default();
            crate::model::FailureKind::Busy.because(format!("no start can be planned: {reason}"))
        })?;
        Ok(Prospect { start: prospect.start.map(|start| start.max(begin.unwrap_or(start))), ..prospect })
    }

    /// Runs a pass in which the job books wherever it stands in the queue.
    fn prospect(&mut self, id: JobId) -> Option<Prospect> {
        (self.0.focus, self.0.stale) = (Some(id), true);
        self.0.plan();
        let state = &self.0.state;
        if let Some(run) = state.job(id)?.run() {
            let nodes = run.nodes.iter().map(|grant| grant.node.clone()).collect();
            return Some(Prospect {
                start: Some(run.started),
                partition: run.partition.clone(),
                nodes,
                cpus: run.tres.cpus,
            });
        }
        state.plan.booking(id).map(|booking| Prospect {
            start: booking.start(),
            partition: state.config.partitions[booking.partition].name.clone(),
            nodes: state.topology.names(booking.nodes.iter().map(|&(node, _)| node)),
            cpus: booking.nodes.iter().map(|&(_, cpus)| cpus).sum(),
        })
    }
}
