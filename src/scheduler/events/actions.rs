//! What owners and administrators do to jobs.

use std::sync::Arc;

use foldhash::HashMap;

use super::arrays::{check_room, leave_rest, single_out};
use super::decisions::resume_when_free;
use super::dependents::recall;
use super::lifecycle::{next_run, queue_again, signal_job, stop_job, suspend_job, tell_job};
use super::steps::{limit_steps, stop_step};
use super::update::update_job;
use crate::model::edits::{JobAction, JobFilter, SignalTarget};
use crate::model::{
    Caller, Dependency, Ending, Exit, Failure, FailureKind, Hold, IndexSet, Job, JobId, JobKind, JobRef, Outcome,
    Phase, Run, Sieve, StepId, Suspension,
};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::{Catalog, array_part, is_requeued, receipt};
use crate::scheduler::rules::MOST_DEMOTED;
use crate::scheduler::state::State;

/// How many ranges of tasks an action may walk by taking references one by one: some milliseconds of work.
const MOST_RANGES_WALKED: usize = 1 << 20;

pub fn act(
    scheduler: &mut Scheduler,
    caller: &Caller,
    token: u64,
    filter: &JobFilter,
    action: &JobAction,
    past: &[Job],
) -> Vec<(JobRef, Failure)> {
    let receipt = receipt(caller.user.uid, token);
    if scheduler.receipts.find(receipt).is_some() {
        return Vec::new();
    }

    let parents = action.dependencies().flat_map(Dependency::parents).map(|parent| parent.job);
    let live = |reference| scheduler.state.named(reference).map(|job| job.id).collect();
    let were_live: Vec<Vec<_>> = filter.jobs.iter().map(live).collect();
    let gone = filter.jobs.iter().zip(&were_live).filter(|(_, records)| records.is_empty()).map(|(each, _)| each.id);
    let past = &recall(scheduler, parents.chain(gone), past);
    let together = tasks_to_take_together(&scheduler.state, &filter.jobs, &were_live);
    let spares_cron_jobs = scheduler.state.config.jobs.spares_cron_jobs && !filter.with_cron;
    let failures = Action { scheduler, caller, action, past, together, spares_cron_jobs }.act_on_all(filter, were_live);
    if failures.is_empty() {
        scheduler.receipts.keep(receipt, JobId::default(), scheduler.now);
    }
    failures
}

/// Each reference to an array's waiting tasks rewrites the list of the rest. Where that would add up, each waiting record
/// gets the action once, for all of its tasks that are named.
fn tasks_to_take_together(state: &State, references: &[JobRef], records: &[Vec<JobId>]) -> HashMap<JobId, Joint> {
    let mut naming: HashMap<JobId, Vec<&JobRef>> = HashMap::default();
    for (reference, records) in references.iter().zip(records) {
        for &id in records.iter().filter(|&&id| state.job(id).is_some_and(|job| job.waiting_tasks().is_some())) {
            naming.entry(id).or_default().push(reference);
        }
    }
    let ranges = |id| state.job(id).and_then(|job| job.waiting_tasks()).map_or(0, |tasks| tasks.ranges().len());
    let walked: usize = naming.iter().map(|(&id, named)| named.len() * (named.len() + ranges(id))).sum();
    if walked <= MOST_RANGES_WALKED {
        return HashMap::default();
    }
    let all_tasks = |named: Vec<&JobRef>| {
        let each: Option<Vec<_>> = named.iter().map(|each| Some(each.tasks.as_ref()?.ranges())).collect();
        each.map(|ranges| IndexSet::from(ranges.concat()))
    };
    naming.into_iter().map(|(id, named)| (id, Joint::Due(all_tasks(named)))).collect()
}

/// An action on a waiting record that several references share.
enum Joint {
    /// For these tasks, or all.
    Due(Option<IndexSet>),
    Done(Result<(), Failure>),
}

/// One caller's action, on its way through the jobs that it is for.
struct Action<'a> {
    scheduler: &'a mut Scheduler,
    caller: &'a Caller,
    action: &'a JobAction,
    past: &'a Catalog,
    together: HashMap<JobId, Joint>,
    spares_cron_jobs: bool,
}

impl Action<'_> {
    /// `were_live` has the records that each of the filter's references named before the action began.
    fn act_on_all(&mut self, filter: &JobFilter, were_live: Vec<Vec<JobId>>) -> Vec<(JobRef, Failure)> {
        let rest = Sieve::new(filter.without_jobs());
        let mut failures = Vec::new();
        if filter.jobs.is_empty() {
            let found = self
                .scheduler
                .state
                .jobs()
                .filter(|job| rest.accepts(job) && self.scheduler.state.may_see(self.caller, job));
            for id in found.map(|job| job.id).collect::<Vec<_>>() {
                // The leader has the lowest id, so a component that is still waiting was found without it.
                let is_alone = self.scheduler.state.job(id).is_some_and(|job| {
                    job.is_follower()
                        && self.scheduler.state.job(job.family()).is_some_and(|leader| leader.is_pending())
                });
                let failure = is_alone.then(|| self.parts_waiting_components(&id.into())).flatten();
                let failure = failure.or_else(|| self.act_on(id, None).err());
                // Without a user in the filter, other people's jobs are not what was meant.
                let matters = |failure: &Failure| match failure.kind {
                    FailureKind::Denied => !rest.users.is_empty(),
                    _ => !failure.is_about_state(),
                };
                failures.extend(failure.filter(matters).map(|failure| (id.into(), failure)));
            }
        }
        for (reference, before) in filter.jobs.iter().zip(were_live) {
            let was_live = !before.is_empty();
            let records = if self.together.is_empty() {
                self.scheduler.state.named(reference).map(|job| job.id).collect()
            } else {
                before
            };
            let result = if let Some(refusal) = self.parts_waiting_components(reference) {
                Err(refusal)
            } else if !records.is_empty() {
                self.act_on_named(&records, reference.tasks.as_ref(), &rest)
            } else if was_live {
                Err(FailureKind::AlreadyDone.into())
            } else {
                self.act_on_ended(reference)
            };
            failures.extend(result.err().map(|failure| (reference.clone(), failure)));
        }
        failures
    }

    /// A component that is cancelled before the start would leave the script without what it expects.
    fn parts_waiting_components(&self, reference: &JobRef) -> Option<Failure> {
        let job = self.scheduler.state.job(reference.id).filter(|job| reference.touches(job) && job.is_pending())?;
        let leader = job.component().filter(|_| job.is_follower() || reference.offset.is_some())?.leader;
        let refusal = FailureKind::Other("Operation not permitted on individual component of heterogeneous job".into());
        (*self.action == JobAction::Cancel && self.authorize(job).is_ok())
            .then(|| refusal.because(format!("until it starts, it is cancelled as a whole: scancel {leader}")))
    }

    /// An array's action succeeds if it fits the state of any of its tasks.
    fn act_on_named(&mut self, records: &[JobId], tasks: Option<&IndexSet>, rest: &Sieve) -> Result<(), Failure> {
        let (mut refusal, mut wrong_state, mut any_done) = (None, None, false);
        for &id in records {
            if self.scheduler.state.job(id).is_some_and(|job| !rest.accepts(job)) {
                continue;
            }
            match self.act_once_on(id, tasks) {
                Ok(()) => any_done = true,
                Err(failure) if failure.is_about_state() => wrong_state = wrong_state.or(Some(failure)),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        refusal.or(wrong_state.filter(|_| !any_done)).map_or(Ok(()), Err)
    }

    fn act_once_on(&mut self, id: JobId, tasks: Option<&IndexSet>) -> Result<(), Failure> {
        let result = match self.together.remove(&id) {
            None => return self.act_on(id, tasks),
            Some(Joint::Due(all_tasks)) => self.act_on(id, all_tasks.as_ref()),
            Some(Joint::Done(result)) => result,
        };
        self.together.insert(id, Joint::Done(result.clone()));
        result
    }

    fn act_on_ended(&mut self, reference: &JobRef) -> Result<(), Failure> {
        let mut ended = self.past.named(reference).peekable();
        match self.action {
            _ if ended.peek().is_none() => Err(FailureKind::NoSuchJob.into()),
            JobAction::Requeue(_) if reference.offset.is_some() => {
                Err(FailureKind::Disabled.because("a component is requeued only with all of its job"))
            }
            JobAction::Requeue(hold) => ended.try_for_each(|job| self.requeue_ended(job, *hold)),
            _ => Err(FailureKind::AlreadyDone.into()),
        }
    }

    fn act_on(&mut self, id: JobId, tasks: Option<&IndexSet>) -> Result<(), Failure> {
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

    fn authorize(&self, job: &Job) -> Result<(), Failure> {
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
        super::cron::disable_entry(self.scheduler, job);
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

    fn requeue_ended(&mut self, job: &Job, hold: Option<Hold>) -> Result<(), Failure> {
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
