//! What owners and administrators do to jobs.

use std::sync::Arc;

use super::Scheduler;
use super::arrays::part;
use super::catalog::Catalog;
use super::receipts::receipt;
use crate::model::edits::{JobAction, JobFilter, SignalTarget};
use crate::model::link::Order;
use crate::model::{
    Caller, Dependency, Ending, Exit, Failure, FailureKind, Hold, IndexSet, Job, JobId, JobKind, JobRef, Outcome,
    Phase, Run, Sieve, StepId, Suspension,
};

impl Scheduler {
    /// Returns the jobs on which the action failed. `past` is what history knows of the jobs that are named.
    pub fn act(
        &mut self,
        caller: &Caller,
        token: u64,
        filter: &JobFilter,
        action: &JobAction,
        past: &[Job],
    ) -> Vec<(JobRef, Failure)> {
        let receipt = receipt(caller.user.uid, token);
        if self.receipts.find(receipt).is_some() {
            return Vec::new();
        }
        let rest = Sieve::new(JobFilter { jobs: Vec::new(), ..filter.clone() });
        let parents = action.dependencies().flat_map(Dependency::parents).map(|parent| parent.job);
        let were_live: Vec<_> = filter.jobs.iter().map(|each| self.state.named(each).next().is_some()).collect();
        let gone = filter.jobs.iter().zip(&were_live).filter(|(_, was_live)| !**was_live).map(|(each, _)| each.id);
        let past = &self.recall(parents.chain(gone), past);
        let mut failures = Vec::new();
        if filter.jobs.is_empty() {
            let found = self.state.jobs().filter(|job| rest.accepts(job) && self.state.may_see(caller, job));
            for id in found.map(|job| job.id).collect::<Vec<_>>() {
                let failure = self.act_on(caller, id, None, action, past).err();
                // Without a user in the filter, other people's jobs are not what was meant.
                let matters = |failure: &Failure| match failure.kind {
                    FailureKind::Denied => !rest.users.is_empty(),
                    _ => !is_about_state(failure),
                };
                failures.extend(failure.filter(matters).map(|failure| (id.into(), failure)));
            }
        }
        for (reference, was_live) in filter.jobs.iter().zip(were_live) {
            let is_live = self.state.named(reference).next().is_some();
            let result = match is_live {
                true => self.act_on_named(caller, reference, &rest, action, past),
                false if was_live => Err(FailureKind::AlreadyDone.into()),
                false => self.act_on_ended(caller, reference, action, past),
            };
            failures.extend(result.err().map(|failure| (reference.clone(), failure)));
        }
        if failures.is_empty() {
            self.receipts.keep(receipt, JobId::default(), self.now);
        }
        failures
    }

    /// An array's action succeeds if it fits the state of any of its tasks.
    fn act_on_named(
        &mut self,
        caller: &Caller,
        reference: &JobRef,
        rest: &Sieve,
        action: &JobAction,
        past: &Catalog,
    ) -> Result<(), Failure> {
        let live: Vec<_> = self.state.named(reference).cloned().collect();
        let (mut misfit, mut any_done) = (None, false);
        for job in live.iter().filter(|job| rest.accepts(job)) {
            match self.act_on(caller, job.id, reference.tasks.as_ref(), action, past) {
                Ok(()) => any_done = true,
                Err(failure) if is_about_state(&failure) => misfit = misfit.or(Some(failure)),
                Err(failure) => return Err(failure),
            }
        }
        misfit.filter(|_| !any_done).map_or(Ok(()), Err)
    }

    fn act_on_ended(
        &mut self,
        caller: &Caller,
        reference: &JobRef,
        action: &JobAction,
        past: &Catalog,
    ) -> Result<(), Failure> {
        let mut ended = past.named(reference).peekable();
        match action {
            _ if ended.peek().is_none() => Err(FailureKind::NoSuchJob.into()),
            JobAction::Requeue(hold) => ended.try_for_each(|job| self.requeue_ended(caller, job, *hold)),
            _ => Err(FailureKind::AlreadyDone.into()),
        }
    }

    fn act_on(
        &mut self,
        caller: &Caller,
        id: JobId,
        tasks: Option<&IndexSet>,
        action: &JobAction,
        past: &Catalog,
    ) -> Result<(), Failure> {
        let job = self.state.job(id).ok_or(FailureKind::AlreadyDone)?.clone();
        self.authorize(caller, &job, action)?;
        match action {
            JobAction::Signal(libc::SIGKILL, SignalTarget::Step(step)) | JobAction::CancelStep(step) => {
                running(&job)?;
                match *step {
                    StepId::Batch => self.cancel(caller, &job, tasks),
                    StepId::Numbered(step) => self.stop_step(&job, step, Outcome::Cancelled { by: caller.user.uid })?,
                }
            }
            JobAction::Cancel | JobAction::Signal(libc::SIGKILL, _) => self.cancel(caller, &job, tasks),
            JobAction::Signal(signal, target) => self.signal_running(&job, *signal, *target)?,
            JobAction::Hold { releasable } => {
                let hold = if self.state.is_operator(caller) && !releasable { Hold::Admin } else { Hold::User };
                self.set_hold(caller, &job, tasks, Some(hold))?;
            }
            JobAction::Release => self.set_hold(caller, &job, tasks, None)?,
            JobAction::Requeue(hold) => self.requeue_running(caller, &job, *hold)?,
            JobAction::Suspend => self.suspend_until_resumed(&job)?,
            JobAction::Resume => match running(&job)?.suspension.ok_or(FailureKind::NotSuspended)?.preemptor {
                Some(by) => {
                    return Err(FailureKind::Disabled
                        .because(format!("job {by} preempted it; it resumes when its CPUs are free")));
                }
                None => self.resume_when_free(&job),
            },
            JobAction::Top => self.move_to_top(&job)?,
            JobAction::Update(edits) => self.update(caller, &job, tasks, edits, past)?,
            JobAction::Notify(message) => self.order_all(running(&job)?, Order::Notify(job.attempt(), message.clone())),
            JobAction::Complete(exit) => self.complete(Job::clone(&job), *exit),
        }
        Ok(())
    }

    fn signal_running(&mut self, job: &Job, signal: i32, target: SignalTarget) -> Result<(), Failure> {
        let run = running(job)?;
        if let SignalTarget::Step(StepId::Numbered(number)) = target
            && run.steps.iter().all(|step| step.number != number)
        {
            return Err(FailureKind::NoSuchJob.because("the job has no such step running"));
        }
        self.signal(job, signal, target);
        Ok(())
    }

    fn suspend_until_resumed(&mut self, job: &Job) -> Result<(), Failure> {
        let run = running(job)?;
        match run.suspension {
            None if !run.configuring => self.suspend(job, None),
            Some(by_scheduler) if by_scheduler.preemptor.is_some() => {
                self.amend(job, |run| run.suspension = Some(Suspension { preemptor: None, ..by_scheduler }));
            }
            _ => return Err(FailureKind::NotRunning.into()),
        }
        Ok(())
    }

    fn complete(&mut self, mut job: Job, exit: Exit) {
        if let Some(run) = job.active_mut() {
            run.exit.get_or_insert(exit);
        }
        let outcome = if job.is_pending() { Outcome::Cancelled { by: job.owner.uid } } else { Outcome::Exited };
        self.stop(&job, outcome, false);
    }

    fn authorize(&self, caller: &Caller, job: &Job, action: &JobAction) -> Result<(), Failure> {
        let (is_allowed, who) = match action {
            JobAction::Suspend | JobAction::Resume => (self.state.oversees(caller, job), "an operator"),
            JobAction::Complete(_) => {
                (caller.user.uid == job.owner.uid && job.spec.kind != JobKind::Batch, "its own srun or salloc")
            }
            _ => (self.state.may_manage(caller, job), "its owner or an operator"),
        };
        is_allowed
            .then_some(())
            .ok_or_else(|| FailureKind::Denied.because(format!("only {who} may do that to job {}", job.id)))
    }

    fn cancel(&mut self, caller: &Caller, job: &Arc<Job>, tasks: Option<&IndexSet>) {
        let outcome = Outcome::Cancelled { by: caller.user.uid };
        let some = job.waiting_tasks().zip(tasks).map(|(waiting, tasks)| waiting.intersection(tasks));
        if let Some(tasks) = some.filter(|tasks| self.leave_rest(job, tasks)) {
            // As in Slurm, tasks struck from a waiting array get no id and no history. Their dependents still hear.
            let phase = Phase::Ended(Box::new(Ending { at: self.now, outcome, run: None }));
            self.statistics.cancelled += tasks.len();
            return self.news.push(Arc::new(Job { phase, ..part(job, job.id, &tasks) }));
        }
        let mut job = Job::clone(job);
        if let Some(stop) = job.active_mut().and_then(|run| run.stop.as_mut()).filter(|stop| stop.requeue) {
            (stop.requeue, stop.outcome) = (false, outcome.clone());
        }
        self.stop(&job, outcome, false);
    }

    /// A running job's hold takes effect if it is requeued.
    fn set_hold(
        &mut self,
        caller: &Caller,
        job: &Arc<Job>,
        tasks: Option<&IndexSet>,
        hold: Option<Hold>,
    ) -> Result<(), Failure> {
        let is_operator = self.state.oversees(caller, job);
        match (job.hold, hold) {
            (Some(Hold::Admin), None) if !is_operator => {
                return Err(FailureKind::Denied.because("an administrator holds the job, and only one can release it"));
            }
            (Some(Hold::Admin), Some(_)) if !is_operator => return Ok(()),
            (None, None) => return Ok(()),
            _ => {}
        }
        let mut job = self.single_out(caller, job, tasks)?;
        job.pinned_priority.take_if(|_| hold.is_none());
        job.hold = hold;
        self.put(job);
        Ok(())
    }

    fn check_requeue(&self, caller: &Caller, job: &Job) -> Result<(), Failure> {
        if job.spec.kind != JobKind::Batch {
            Err(Failure::other("Only batch jobs are accepted or processed"))
        } else if !job.terms.requeue && !self.state.is_operator(caller) {
            Err(FailureKind::Disabled.because("the job has --no-requeue; `scontrol update job ID Requeue=1` allows it"))
        } else {
            Ok(())
        }
    }

    fn requeue_running(&mut self, caller: &Caller, job: &Job, hold: Option<Hold>) -> Result<(), Failure> {
        running(job)?;
        self.check_requeue(caller, job)?;
        // An administrator's hold gives way to none that the owner could lift.
        let hold = job.hold.filter(|&held| held == Hold::Admin).or(hold).or(job.hold);
        self.stop(&Job { hold, ..job.clone() }, Outcome::Requeued, true);
        Ok(())
    }

    fn requeue_ended(&mut self, caller: &Caller, job: &Job, hold: Option<Hold>) -> Result<(), Failure> {
        self.authorize(caller, job, &JobAction::Requeue(hold))?;
        self.check_requeue(caller, job)?;
        let age = self.state.config.jobs.min_job_age;
        if job.ending().is_some_and(|ending| self.now - ending.at > age) {
            return Err(FailureKind::NoSuchJob
                .because(format!("it ended more than MinJobAge={age} seconds ago; submit it again")));
        }
        let mut again = Job { phase: Phase::Pending, dependency: Default::default(), ..job.clone() };
        self.check_room(job.owner.uid)?;
        self.state.admit(caller, &mut again, None, self.now)?;
        self.queue_again(&again, hold);
        Ok(())
    }

    /// Puts a job ahead of its owner's others by making those nicer, so that nobody else is overtaken.
    fn move_to_top(&mut self, job: &Job) -> Result<(), Failure> {
        if !job.is_pending() {
            return Err(FailureKind::NotPending.into());
        }
        let is_sibling = |other: &&Arc<Job>| {
            (other.owner.uid, &other.spec.partitions, &other.terms.account, &other.terms.qos)
                == (job.owner.uid, &job.spec.partitions, &job.terms.account, &job.terms.qos)
                && other.id != job.id
                && other.is_pending()
                && other.pinned_priority.is_none()
        };
        let own = self.state.priority(job);
        for mut other in self.state.jobs().filter(is_sibling).map(|other| Job::clone(other)).collect::<Vec<_>>() {
            if let Some(lead) = self.state.priority(&other).checked_sub(own).filter(|_| other.hold.is_none()) {
                let spec = Arc::make_mut(&mut other.spec);
                spec.nice = spec.nice.saturating_add_unsigned(lead.saturating_add(1));
                self.put(other);
            }
        }
        Ok(())
    }
}

fn running(job: &Job) -> Result<&Run, FailureKind> {
    match job.active() {
        None => Err(FailureKind::StillPending),
        Some(run) if run.stop.is_some() => Err(FailureKind::AlreadyDone),
        Some(run) => Ok(run),
    }
}

fn is_about_state(failure: &Failure) -> bool {
    use FailureKind::{AlreadyDone, NotPending, NotRunning, NotSuspended, StillPending};
    matches!(failure.kind, AlreadyDone | NotPending | NotRunning | NotSuspended | StillPending)
}
