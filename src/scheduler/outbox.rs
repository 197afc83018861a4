//! Collects what has to be stored and done, until the caller takes it.

use std::sync::Arc;

use super::jobs::is_requeued;
use super::records::{Changes, Effect, Record, RecordKey};
use super::state::State;
use crate::model::link::{Directions, Order};
use crate::model::trail::TrailEntry;
use crate::model::{Attempt, Ending, Grant, Job, JobId, JobState, MailEvent, Name, Outcome, Run, Step, Timestamp};

#[derive(Default)]
pub struct Outbox {
    changes: Changes,
    effects: Vec<Effect>,
}

impl Outbox {
    pub fn take(&mut self) -> (Changes, Vec<Effect>) {
        (std::mem::take(&mut self.changes), std::mem::take(&mut self.effects))
    }

    /// `None` deletes the record.
    pub fn store(&mut self, key: RecordKey, record: Option<Record>) {
        self.changes.records.insert(key, record);
    }

    pub fn store_job(&mut self, job: &Arc<Job>) {
        if job.ending().is_some() {
            self.changes.jobs.insert(job.id, None);
            self.changes.ended.push(job.clone());
        } else {
            self.changes.jobs.insert(job.id, Some(job.clone()));
        }
    }

    /// For an attempt that was never in the queue. A later attempt may be.
    pub fn store_history(&mut self, job: Arc<Job>) {
        self.changes.ended.push(job);
    }

    /// Takes back the mail and the epilog of an end that another scheduler has seen to.
    pub fn withdraw_end(&mut self, id: JobId) {
        self.effects.retain(|effect| !matches!(effect, Effect::Epilog(job) | Effect::Completed(job) | Effect::Mail(job, _) if job.id == id));
    }

    pub fn store_step(&mut self, attempt: Attempt, step: Step) {
        self.changes.steps.push((attempt, step));
    }

    /// The attempts that have ended and are not in history yet.
    pub fn ended(&self) -> &[Arc<Job>] {
        &self.changes.ended
    }

    pub fn trail(&mut self) -> &mut Vec<TrailEntry> {
        &mut self.changes.trail
    }

    pub fn effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn log(&mut self, message: String) {
        self.effects.push(Effect::Log(message));
    }

    pub fn order(&mut self, node: &Name, order: Order) {
        self.effects.push(Effect::Order(node.clone(), order));
    }

    /// Sends the order to each node on which the job or step is not over yet.
    pub fn order_all(&mut self, grants: &[Grant], order: Order) {
        for grant in grants.iter().filter(|grant| !grant.finished) {
            self.order(&grant.node, order.clone());
        }
    }

    /// Takes back the job's launch on the node, if that has not left yet.
    pub fn withdraw_launch(&mut self, node: &Name, job: JobId) {
        self.effects.retain(
            |effect| !matches!(effect, Effect::Order(to, Order::Launch(sent, _)) if to == node && sent.id == job),
        );
    }

    /// Tells nodes, hooks and people what a change of a job's record means for them.
    pub fn announce(&mut self, state: &State, before: Option<&Job>, job: &Arc<Job>, now: Timestamp) {
        if let Some(run) = job.active() {
            self.announce_run(state, before, job, run, now);
        } else if let Some(ending) = job.ending() {
            self.announce_end(state, job, ending);
        }
    }

    fn announce_run(&mut self, state: &State, before: Option<&Job>, job: &Arc<Job>, run: &Run, now: Timestamp) {
        let old = before.and_then(Job::active);
        let directed = |job: &Job, run: &Run| (job.terms.time_limit, run.suspension.is_some(), run.stop.is_some());
        let has_its_nodes = run.boots_until.is_none() && old.is_none_or(|old| old.boots_until.is_some());
        if has_its_nodes {
            self.mail(job, MailEvent::Begin);
        }
        if run.configuring && run.stop.is_none() {
            if has_its_nodes {
                self.effects.push(Effect::Prolog(job.clone()));
            }
        } else if run.stop.is_none() && old.is_none_or(|old| old.configuring) {
            self.order_all(&run.nodes, Order::Launch(job.clone(), directions(state, job, now)));
        } else if before.zip(old).is_some_and(|(before, old)| directed(before, old) != directed(job, run)) {
            self.order_all(&run.nodes, Order::Direct(job.attempt(), directions(state, job, now)));
        }
    }

    fn announce_end(&mut self, state: &State, job: &Arc<Job>, ending: &Ending) {
        if state.config.controller.completion.is_some() {
            self.effects.push(Effect::Completed(job.clone()));
        }
        if ending.run.as_ref().is_some_and(|run| run.boots_until.is_none())
            && !state.config.controller.epilog.is_empty()
        {
            self.effects.push(Effect::Epilog(job.clone()));
        }
        if let Some(payload) = &job.payload {
            let settings = &state.config.accounting;
            let blobs = [(settings.keep_scripts, payload.script), (settings.keep_environments, payload.context)];
            self.changes
                .archived
                .extend(blobs.into_iter().filter(|(is_kept, _)| *is_kept).map(|(_, id)| (id, ending.at)));
        }
        let wants = |event| job.wants_mail(event);
        if job.is_mailed_as_array() && !is_requeued(job) {
            if ending.outcome == Outcome::TimedOut {
                self.mail(job, MailEvent::TimeUsed(100));
            }
            // Whoever sends it looks up how the other tasks have ended, and whether that makes it a failure.
            if (wants(MailEvent::End) || wants(MailEvent::Fail)) && state.members(job.family()).next().is_none() {
                self.effects.push(Effect::Mail(job.clone(), MailEvent::End));
            }
            return;
        }
        // One mail is sent: the most specific that the owner has asked for.
        let event = if is_requeued(job) {
            MailEvent::Requeue
        } else if ending.outcome == Outcome::TimedOut && wants(MailEvent::TimeUsed(100)) {
            MailEvent::TimeUsed(100)
        } else if !matches!(job.state(), JobState::Completed | JobState::Cancelled) && wants(MailEvent::Fail) {
            MailEvent::Fail
        } else {
            MailEvent::End
        };
        self.mail(job, event);
    }

    /// Whatever `--mail-type` says.
    pub fn mail_unasked(&mut self, job: &Arc<Job>, event: MailEvent) {
        self.effects.push(Effect::Mail(job.clone(), event));
    }

    /// Of an array's starts only the first is mailed about, unless it asks otherwise.
    pub fn mail(&mut self, job: &Arc<Job>, event: MailEvent) {
        let is_first = job.array.as_ref().is_none_or(|array| job.task() == Some(array.extent.min));
        if job.wants_mail(event) && (event != MailEvent::Begin || is_first || !job.is_mailed_as_array()) {
            self.effects.push(Effect::Mail(job.clone(), event));
        }
    }
}

/// What the nodes have to know of an active job, besides its record.
pub fn directions(state: &State, job: &Job, now: Timestamp) -> Directions {
    let own = state.partitions_of(job).next().and_then(|partition| partition.over_time_limit);
    Directions {
        time_left: job.time_left(now),
        overtime: own.unwrap_or(state.config.jobs.over_time_limit).seconds(),
        suspended: job.active().is_some_and(|run| run.suspension.is_some() && run.stop.is_none()),
        stop: job.verdict().map(|(_, outcome)| outcome.clone()),
    }
}
