//! The one door through which a job's record changes. Every index, total and order follows from it here.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::planner::{Demand, Queue};
use super::wait::gate;
use super::{Effect, Scheduler};
use crate::model::link::{Directions, Order};
use crate::model::{Job, JobId, JobState, MailEvent, Outcome, Progress, Run, Timestamp};

/// For each job, the next moment at which time alone changes something about it.
#[derive(Default)]
pub struct Alarms {
    by_time: BTreeSet<(Timestamp, JobId)>,
    by_job: HashMap<JobId, Timestamp>,
}

impl Alarms {
    fn set(&mut self, job: JobId, time: Option<Timestamp>) {
        let old = match time {
            Some(time) => self.by_job.insert(job, time),
            None => self.by_job.remove(&job),
        };
        if old != time {
            old.map(|old| self.by_time.remove(&(old, job)));
            self.by_time.extend(time.map(|time| (time, job)));
        }
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(time, _)| time)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<(Timestamp, JobId)> {
        let due = *self.by_time.first().filter(|(time, _)| *time <= now)?;
        self.set(due.1, None);
        Some(due)
    }
}

impl Scheduler {
    /// Makes `job` the record of its id. An ended job leaves the queue for history.
    pub(super) fn put(&mut self, mut job: Job) -> Arc<Job> {
        if job.is_pending() {
            // However it was released, a job does not go on waiting for a reservation that is gone.
            let is_gone = |name: &crate::model::Name| self.state.reservation(name).is_none();
            if job.hold.is_none() && job.spec.reservation.as_ref().is_some_and(is_gone) {
                Arc::make_mut(&mut job.spec).reservation = None;
            }
            job.eligible = gate(&job, self.now).is_none().then(|| job.eligible.unwrap_or(self.now));
        }
        let job = Arc::new(job);
        let before = self.state.job(job.id).cloned();
        if self.state.config.priority.weight_idle_user > 0 {
            self.idle_changes.entry(job.owner.uid).or_insert(self.state.accounting.is_idle(job.owner.uid));
        }
        self.state.accounting.observe(before.as_deref(), Some(&job), self.now);
        self.usage_changed |= job.run().is_some();
        match job.ending() {
            None => self.state.jobs.insert(job.id, job.clone()),
            Some(_) => self.state.jobs.remove(&job.id),
        };
        self.index(before.as_ref(), &job);
        self.take_turns(&job);
        self.changes.jobs.insert(job.id, job.ending().is_none().then(|| job.clone()));
        self.changes.ended.extend(job.ending().map(|_| job.clone()));
        self.announce(before.as_deref(), &job);
        job
    }

    /// Changes the run of an active job.
    pub(super) fn amend(&mut self, job: &Job, change: impl FnOnce(&mut Run)) -> Arc<Job> {
        let mut job = job.clone();
        job.active_mut().map(change);
        self.put(job)
    }

    pub(super) fn index(&mut self, before: Option<&Arc<Job>>, after: &Arc<Job>) {
        let (id, is_live) = (after.id, after.ending().is_none());
        let tenure = self.state.tenures.get(&id).copied();
        if let Some(before) = before {
            self.state.move_out(before, self.now);
            self.namesakes.remove(before);
            if before.array.is_some() {
                self.state.members.remove(&member(before));
            }
        }
        if is_live {
            self.state.move_in(after, self.now);
            self.namesakes.insert(after);
            if after.array.is_some() {
                self.state.members.insert(member(after));
            }
        }
        let (old, new) = (awaited(before), awaited(is_live.then_some(after)));
        for &parent in old.difference(&new) {
            self.dependents.remove(&(parent, id));
        }
        self.dependents.extend(new.difference(&old).map(|&parent| (parent, id)));
        let run = after.active();
        match run.is_some_and(|run| run.stop.is_none() && run.suspension.is_some_and(|each| each.preemptor.is_some())) {
            true => self.preempted.insert(id),
            false => self.preempted.remove(&id),
        };

        let holding = |run: &Run| (run.suspension, run.nodes.iter().filter(|grant| grant.finished).count());
        let held = before.and_then(|before| before.active()).map(holding);
        self.stale |= held != run.map(holding) || tenure != self.state.tenures.get(&id).copied();
        self.alarms.set(id, self.alarm(after));
    }

    fn take_turns(&mut self, job: &Arc<Job>) {
        let last_claim = self.board.as_ref().and_then(|board| board.last_claim);
        self.stale |= self.queue.turns_of(job.id).iter().any(|&turn| Some(turn) <= last_claim);
        self.queue.replace(&self.state, job.id, Queue::takes(job).then_some(job));
    }

    /// Counts a new job among those that placement keeps GPUs usable for.
    pub(super) fn learn_from(&mut self, job: &Job) {
        let partition = self.state.partition_index(&job.partitions()[0]).filter(|_| !job.spec.needs.gres.is_empty());
        if let Some(partition) = partition {
            let need = Demand::new(&self.state, job, partition).typical();
            Arc::make_mut(&mut self.state.mix).learn(need, job.count());
        }
    }

    fn alarm(&self, job: &Job) -> Option<Timestamp> {
        let ahead = |time: Option<Timestamp>| time.filter(|&time| time > self.now);
        let times = match job.active() {
            Some(run) => [
                self.state.tenures.get(&job.id).map(|tenure| tenure.end).filter(|&end| end < super::tenancy::HORIZON),
                run.preemption.filter(|_| run.stop.is_none()).map(|preemption| preemption.ends),
                ahead(self.state.exempt_until(job)),
                mail_moments(job).map(|(moment, _)| moment).filter(|&moment| moment > self.now).min(),
            ],
            None if job.is_pending() => {
                let due = job.dependency.clauses.iter().filter_map(|clause| match clause.progress {
                    Progress::Due(time) => Some(time),
                    _ => None,
                });
                [
                    // A restart may find the time already past, with the job not yet told so.
                    job.begin
                        .filter(|&begin| begin > self.now || (job.eligible.is_none() && gate(job, self.now).is_none())),
                    due.min(),
                    last_start(job).map(|last| last + 1),
                    ahead(job.eligible.map(|since| since + self.state.config.scheduling.min_age_to_reserve)),
                ]
            }
            None => return None,
        };
        times.into_iter().flatten().min()
    }

    /// Tells nodes, dependents and people what the change means for them.
    fn announce(&mut self, before: Option<&Job>, job: &Arc<Job>) {
        let old = before.and_then(Job::active);
        if let Some(run) = job.active() {
            let directions =
                |job: &Job, run: &Run| (job.terms.time_limit, run.suspension.is_some(), run.stop.is_some());
            if old.is_none() {
                self.news.push(job.clone());
                self.mail(job, MailEvent::Begin);
            }
            if run.configuring && run.stop.is_none() {
                self.effects.extend(old.is_none().then(|| Effect::Prolog(job.clone())));
            } else if run.stop.is_none() && old.is_none_or(|old| old.configuring) {
                self.order_all(run, Order::Launch(job.clone(), self.directions(job)));
            } else if before.zip(old).is_some_and(|(before, old)| directions(before, old) != directions(job, run)) {
                self.order_all(run, Order::Direct(job.attempt(), self.directions(job)));
            }
        }
        let Some(ending) = job.ending() else { return };
        if ending.run.is_some() && !self.state.config.controller.epilog.is_empty() {
            self.effects.push(Effect::Epilog(job.clone()));
        }
        self.queue.predictor.learn(job, self.now);
        if is_requeued(job) {
            return self.mail(job, MailEvent::Requeue);
        }
        self.news.push(job.clone());
        let (counter, event) = match job.state() {
            JobState::Completed => (&mut self.statistics.completed, MailEvent::End),
            JobState::Cancelled => (&mut self.statistics.cancelled, MailEvent::End),
            _ => (&mut self.statistics.failed, MailEvent::Fail),
        };
        *counter += job.count();
        let wants = |event| job.spec.mail.as_ref().is_some_and(|mail| mail.events.contains(&event));
        let events = [
            (ending.outcome == Outcome::TimedOut).then_some(MailEvent::TimeUsed(100)),
            Some(event),
            Some(MailEvent::End),
        ];
        if let Some(event) = events.into_iter().flatten().find(|&event| wants(event)) {
            self.mail(job, event);
        }
    }

    /// An array is mailed about as a whole, at its first start, each failure and its last end, unless it asks otherwise.
    pub(super) fn mail(&mut self, job: &Arc<Job>, event: MailEvent) {
        let Some(mail) = job.spec.mail.as_ref().filter(|mail| mail.events.contains(&event)) else { return };
        let speaks_for_array = match (job.array.as_ref(), event) {
            (Some(array), MailEvent::Begin) => job.task() == Some(array.extent.min),
            (Some(array), MailEvent::End) => self.state.members(array.id).next().is_none(),
            _ => true,
        };
        if speaks_for_array || mail.events.contains(&MailEvent::ArrayTasks) {
            self.effects.push(Effect::Mail(job.clone(), event));
        }
    }

    pub(super) fn order_all(&mut self, run: &Run, order: Order) {
        let nodes = run.nodes.iter().filter(|grant| !grant.finished);
        self.effects.extend(nodes.map(|grant| Effect::Order(grant.node.clone(), order.clone())));
    }

    pub(super) fn directions(&self, job: &Job) -> Directions {
        let own = self.state.partitions_of(job).next().and_then(|partition| partition.over_time_limit);
        Directions {
            time_left: job.time_left(self.now),
            overtime: own.unwrap_or(self.state.config.jobs.over_time_limit).seconds(),
            suspended: job.active().is_some_and(|run| run.suspension.is_some() && run.stop.is_none()),
            stop: job.verdict().map(|(_, outcome)| outcome.clone()),
        }
    }
}

/// Whether another attempt follows this ended one.
pub fn is_requeued(job: &Job) -> bool {
    job.run().and_then(|run| run.stop.as_ref()).is_some_and(|stop| stop.requeue)
}

pub fn member(job: &Job) -> (JobId, Option<u32>, JobId) {
    (job.family(), job.task(), job.id)
}

fn awaited(job: Option<&Arc<Job>>) -> BTreeSet<JobId> {
    job.into_iter().flat_map(|job| &job.dependency.clauses).filter_map(|clause| Some(clause.awaited()?.job)).collect()
}

/// The last moment at which the job can start and still meet its deadline.
pub fn last_start(job: &Job) -> Option<Timestamp> {
    Some(job.spec.deadline? - job.spec.time_min.or(job.spec.time_limit.and_then(|limit| limit.seconds())).unwrap_or(60))
}

/// When a running job passes each part of its time limit that its owner wants mail about.
pub fn mail_moments(job: &Job) -> impl Iterator<Item = (Timestamp, MailEvent)> {
    let events = job.spec.mail.iter().flat_map(|mail| &mail.events);
    events.filter_map(|&event| {
        let MailEvent::TimeUsed(percent @ ..100) = event else { return None };
        let run = job.active().filter(|run| run.suspension.is_none() && run.stop.is_none())?;
        Some((run.started + run.suspended_for + job.terms.time_limit.seconds()? * i64::from(percent) / 100, event))
    })
}
