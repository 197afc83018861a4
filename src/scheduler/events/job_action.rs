//! What owners and administrators do to one job.

use std::sync::Arc;

use super::arrays::{check_room, leave_rest, single_out};
use super::decisions::resume_when_free;
use super::lifecycle::{next_run, queue_again, signal_job, stop_job, suspend_job, tell_job};
use super::steps::{limit_steps, stop_step};
use super::update::update_job;
use crate::model::edits::{JobAction, SignalTarget};
use crate::model::{
    Caller, Ending, Exit, Failure, FailureKind, Hold, IndexSet, Job, JobId, JobKind, Outcome, Phase, Run, StepId,
    Suspension,
};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::{Catalog, array_part, is_requeued};
use crate::scheduler::rules::MOST_DEMOTED;
use crate::scheduler::state::State;

/// One caller's action, on its way through the jobs that it is for.
pub struct Action<'a> {
    pub scheduler: &'a mut Scheduler,
    pub caller: &'a Caller,
    pub action: &'a JobAction,
    pub past: &'a Catalog,
    pub spares_cron_jobs: bool,
}

impl Action<'_> {
    pub fn act_on(&mut self, id: JobId, tasks: Option<&IndexSet>) -> Result<(), Failure> {
        let job = self.scheduler.state.job(id).ok_or(FailureKind::AlreadyDone)?.clone();
        self.authorize(&job)?;
        match self.action {
            JobAction::Cancel | JobAction::Signal(libc::SIGKILL, _)
                if self.spares_cron_jobs && job.spec.cron().is_some() =>
            {
                let refusal = FailureKind::Other("Cannot scancel a scrontab job without the --cron flag".into());
                return Err(refusal.because("add --cron, or edit the table with scrontab"));
            }
            // Its next run is left out.
            JobAction::Requeue(None) if job.is_pending() && job.spec.cron().is_some() => {
                let after = job.begin.unwrap_or_default().max(self.scheduler.now);
                self.scheduler.put(Job { begin: next_run(&job.spec, after), ..Job::clone(&job) });
            }
            JobAction::Signal(libc::SIGKILL, SignalTarget::Step(step)) | JobAction::CancelStep(step) => {
                running(&job)?;
                match *step {
                    StepId::Batch => self.cancel(&job, tasks),
                    StepId::Numbered(step) => {
                        stop_step(self.scheduler, &job, step, Outcome::Cancelled { by: self.caller.user.uid })?
                    }
                }
            }
            JobAction::Cancel | JobAction::Signal(libc::SIGKILL, _) => self.cancel(&job, tasks),
            JobAction::Signal(signal, target) => signal_running(self.scheduler, &job, *signal, *target)?,
            JobAction::Hold { releasable } => self.change_hold(&job, tasks, |state, caller, job| {
                state.hold(caller, job, *releasable);
                Ok(())
            })?,
            JobAction::Release if job.hold.is_none() => {}
            JobAction::Release => self.change_hold(&job, tasks, State::release)?,
            JobAction::Requeue(hold) => self.requeue_running(&job, *hold)?,
            JobAction::Suspend => suspend_until_resumed(self.scheduler, &job)?,
            JobAction::Resume => match running(&job)?.suspension.ok_or(FailureKind::NotSuspended)?.preemptor {
                Some(by) => {
                    return Err(FailureKind::Disabled
                        .because(format!("job {by} preempted it; it resumes when its CPUs are free")));
                }
                None => resume_when_free(self.scheduler, &job),
            },
            JobAction::Top => move_to_top(self.scheduler, &job)?,
            JobAction::Update(edits) => update_job(self.scheduler, self.caller, &job, tasks, edits, self.past)?,
            JobAction::Notify(message) => notify(self.scheduler, &job, message)?,
            JobAction::LimitSteps(step, edit) => {
                running(&job)?;
                limit_steps(self.scheduler, &job, *step, *edit)?;
            }
            // The others follow their leader.
            JobAction::Complete(_) if job.is_follower() => {}
            JobAction::Complete(exit) => complete_job(self.scheduler, Job::clone(&job), *exit),
        }
        self.scheduler.note_action(self.action, &job, tasks);
        Ok(())
    }

    pub fn authorize(&self, job: &Job) -> Result<(), Failure> {
        let (is_allowed, who) = match self.action {
            JobAction::Suspend | JobAction::Resume => (self.scheduler.state.oversees(self.caller, job), "an operator"),
            JobAction::Complete(_) => {
                (self.caller.user.uid == job.owner.uid && job.spec.kind != JobKind::Batch, "its own srun or salloc")
            }
            _ => (self.scheduler.state.may_manage(self.caller, job), "its owner or an operator"),
        };
        if !is_allowed {
            return Err(FailureKind::Denied.because(format!("only {who} may do that to job {}", job.id)));
        }
        Ok(())
    }

    fn cancel(&mut self, job: &Arc<Job>, tasks: Option<&IndexSet>) {
        let outcome = Outcome::Cancelled { by: self.caller.user.uid };
        super::cron_text::disable_entry(self.scheduler, job);
        let some = job.waiting_tasks().zip(tasks).map(|(waiting, tasks)| waiting.intersection(tasks));
        if let Some(tasks) = some
            && leave_rest(self.scheduler, job, &tasks)
        {
            // As in Slurm, tasks struck from a waiting array get no id and no history. Their dependents still hear.
            let phase = Phase::Ended(Box::new(Ending { at: self.scheduler.now, outcome, run: None }));
            self.scheduler.statistics.cancelled += tasks.len();
            return self.scheduler.triggers.add_event(Arc::new(Job { phase, ..array_part(job, job.id, &tasks) }));
        }
        let (mut job, recurs) = (Job::clone(job), job.spec.cron().is_some());
        if let Some(stop) = job.active_mut().and_then(|run| run.stop.as_mut()).filter(|stop| stop.requeue || recurs) {
            (stop.requeue, stop.outcome) = (false, outcome.clone());
        }
        stop_job(self.scheduler, &job, outcome, false);
    }

    /// A running job's hold takes effect if it is requeued.
    fn change_hold(
        &mut self,
        job: &Arc<Job>,
        tasks: Option<&IndexSet>,
        change: impl FnOnce(&State, &Caller, &mut Job) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut changed = Job::clone(job);
        change(&self.scheduler.state, self.caller, &mut changed)?;
        let may_part_array = tasks.is_some() && job.waiting_tasks().is_some();
        if (changed.hold, &changed.imposed) != (job.hold, &job.imposed) || may_part_array {
            let part = single_out(self.scheduler, self.caller, job, tasks)?;
            self.scheduler.put(Job { id: part.id, array: part.array, ..changed });
        }
        Ok(())
    }

    fn check_requeue(&self, job: &Job) -> Result<(), Failure> {
        if job.spec.kind != JobKind::Batch {
            Err(Failure::other("Only batch jobs are accepted or processed"))
        } else if !job.terms.requeue && !self.scheduler.state.is_operator(self.caller) {
            Err(FailureKind::Disabled.because("the job has --no-requeue; `scontrol update job ID Requeue=1` allows it"))
        } else {
            Ok(())
        }
    }

    fn requeue_running(&mut self, job: &Job, hold: Option<Hold>) -> Result<(), Failure> {
        running(job)?;
        self.check_requeue(job)?;
        let goes_on = |other: &&Arc<Job>| other.verdict().is_none() || is_requeued(other);
        if job
            .component()
            .is_some_and(|it| self.scheduler.state.members(it.leader).filter(goes_on).count() < it.count as usize)
        {
            return Err(
                FailureKind::Disabled.because("one of its components has ended; cancel the job, and requeue it then")
            );
        }
        let mut job = job.clone();
        self.scheduler.state.settle_requeue(self.caller, &mut job, hold)?;
        stop_job(self.scheduler, &job, Outcome::Requeued, true);
        Ok(())
    }

    pub fn requeue_ended(&mut self, job: &Job, hold: Option<Hold>) -> Result<(), Failure> {
        self.authorize(job)?;
        self.check_requeue(job)?;
        if job.is_follower() && self.scheduler.state.job(job.family()).is_none_or(|leader| !leader.is_pending()) {
            return Err(FailureKind::Disabled.because(format!("it is requeued only with all of job {}", job.family())));
        }
        let age = self.scheduler.state.config.jobs.min_job_age;
        if job.ending().is_some_and(|ending| self.scheduler.now - ending.at > age) {
            return Err(FailureKind::NoSuchJob
                .because(format!("it ended more than MinJobAge={age} seconds ago; submit it again")));
        }
        let mut ended = job.clone();
        if ended.spec.cron().is_some() {
            return Err(FailureKind::Disabled.because("it is an entry of a scrontab; edit the table with scrontab"));
        }
        self.scheduler.state.settle_requeue(self.caller, &mut ended, hold)?;
        let mut again = Job { phase: Phase::Pending, dependency: Default::default(), ..ended };
        check_room(self.scheduler, job.owner.uid)?;
        self.scheduler.state.admit(self.caller, &mut again, None, self.scheduler.now)?;
        let hold = again.hold;
        queue_again(self.scheduler, &Job { phase: job.phase.clone(), ..again }, hold);
        self.scheduler.note_action(self.action, job, None);
        Ok(())
    }
}

fn signal_running(scheduler: &mut Scheduler, job: &Job, signal: i32, target: SignalTarget) -> Result<(), Failure> {
    let run = running(job)?;
    if let SignalTarget::Step(StepId::Numbered(number)) = target
        && run.steps.iter().all(|step| step.number != number)
    {
        return Err(FailureKind::NoSuchJob.because("the job has no such step running"));
    }
    if signal == libc::SIGCONT && run.suspension.is_some() {
        return Err(FailureKind::Disabled.because("the job is suspended, and goes on only when it is resumed"));
    }
    signal_job(scheduler, job, signal, target);
    Ok(())
}

fn notify(scheduler: &mut Scheduler, job: &Job, message: &str) -> Result<(), Failure> {
    running(job)?;
    tell_job(scheduler, job, message);
    Ok(())
}

fn suspend_until_resumed(scheduler: &mut Scheduler, job: &Job) -> Result<(), Failure> {
    let run = running(job)?;
    match run.suspension {
        None if !run.configuring => suspend_job(scheduler, job, None),
        Some(by_scheduler) if by_scheduler.preemptor.is_some() => {
            scheduler.amend(job, |run| run.suspension = Some(Suspension { preemptor: None, ..by_scheduler }));
        }
        _ => return Err(FailureKind::NotRunning.into()),
    }
    Ok(())
}

fn complete_job(scheduler: &mut Scheduler, mut job: Job, exit: Exit) {
    if let Some(run) = job.active_mut() {
        run.exit.get_or_insert(exit);
    }
    let outcome = if job.is_pending() { Outcome::Cancelled { by: job.owner.uid } } else { Outcome::Exited };
    stop_job(scheduler, &job, outcome, false);
}

/// Puts a job ahead of its owner's others by making those nicer, so that nobody else is overtaken.
fn move_to_top(scheduler: &mut Scheduler, job: &Job) -> Result<(), Failure> {
    if !job.is_pending() {
        return Err(FailureKind::NotPending.into());
    }
    let ahead = scheduler.state.siblings_ahead(job).take(MOST_DEMOTED);
    for (mut other, lead) in ahead.map(|(other, lead)| (Job::clone(other), lead)).collect::<Vec<_>>() {
        let spec = Arc::make_mut(&mut other.spec);
        spec.nice = spec.nice.saturating_add_unsigned(lead.saturating_add(1));
        scheduler.put(other);
    }
    Ok(())
}

fn running(job: &Job) -> Result<&Run, FailureKind> {
    match job.active() {
        None => Err(FailureKind::StillPending),
        Some(run) if run.stop.is_some() => Err(FailureKind::AlreadyDone),
        Some(run) => Ok(run),
    }
}
