//! A model of the controller's loop around the real scheduler: apply, pass, commit, and only then act and answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::node::FromNode;
use super::storage::Storage;
use super::workload::{Command, Request};
use crate::config::Config;
use crate::model::{Attempt, Failure, JobId, JobRef, Name, Timestamp};
use crate::scheduler::{Scheduler, Submission};

/// One life of the process, or of its scheduler between failed commits.
pub struct Controller {
    pub scheduler: Scheduler,
    /// The wire on which each node last registered.
    pub links: BTreeMap<Name, usize>,
    /// Attempts whose `PrologSlurmctld` is running.
    pub prologs: Vec<Attempt>,
    /// When the loop turns even if nothing has happened.
    pub wake: Option<Timestamp>,
    config: Arc<Config>,
}

impl Controller {
    pub fn start(config: Arc<Config>, storage: &dyn Storage, now: Timestamp) -> anyhow::Result<Self> {
        let scheduler = Scheduler::restore(config.clone(), storage.load(now)?, now);
        let waiting = scheduler.state().active_jobs().filter(|job| job.active().is_some_and(|run| run.configuring));
        let prologs = waiting.map(|job| job.attempt()).collect();
        Ok(Self { scheduler, links: BTreeMap::new(), prologs, wake: Some(now), config })
    }

    /// `is_first` is set for the message that opens a wire.
    pub fn hear(&mut self, node: &Name, wire: usize, is_first: bool, message: FromNode) {
        if is_first {
            self.links.insert(node.clone(), wire);
        }
        match message {
            _ if self.links.get(node) != Some(&wire) => {}
            FromNode::Register(registration) => self.scheduler.register(node, *registration),
            FromNode::Report(report) => self.scheduler.report(node, report),
        }
    }

    pub fn hang_up(&mut self, node: &Name, wire: usize) {
        if self.links.get(node) == Some(&wire) {
            self.links.remove(node);
            self.scheduler.disconnected(node);
        }
    }

    /// Returns the id of a job that is submitted.
    pub fn serve(&mut self, command: &Command, storage: &dyn Storage) -> Result<Option<JobId>, Failure> {
        let (scheduler, caller, token) = (&mut self.scheduler, &command.caller(), command.token);
        match command.request.clone() {
            Request::Submit(job) => {
                let parents = job.dependency.clauses.iter().filter_map(|clause| Some(clause.condition.parent()?.job));
                let wanted: Vec<_> = scheduler.wants_history(parents).into_iter().map(JobRef::from).collect();
                let submission = Submission { token, job: *job, payload: None };
                return scheduler.submit(caller, submission, &storage.recall(&wanted)?).map(Some);
            }
            Request::Act(filter, action) => {
                let failures = scheduler.act(caller, token, &filter, &action, &storage.recall(&filter.jobs)?);
                failures.into_iter().next().map_or(Ok(()), |(_, failure)| Err(failure))?;
            }
            Request::Step(job, spec) => drop(scheduler.create_step(caller, token, job, &spec)?),
            Request::Abandon(job) => scheduler.abandon(job),
            Request::Nodes(edit) => scheduler.edit_nodes(caller, edit)?,
            Request::Partition(edit) => scheduler.edit_partition(caller, edit)?,
            Request::Reservation(edit) => drop(scheduler.edit_reservation(caller, *edit)?),
            Request::Accounts(edit) => drop(scheduler.edit_accounts(caller, edit)?),
            Request::Reconfigure => scheduler.reconfigure(caller, self.config.clone())?,
        }
        Ok(None)
    }
}
