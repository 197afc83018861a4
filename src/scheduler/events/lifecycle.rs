//! A job's way from pending to history: starting, suspending, stopping and ending.

use std::sync::Arc;

use super::arrays::carve;
use super::cron_text::disable_entry;
use crate::model::edits::SignalTarget;
use crate::model::link::{NodeEnd, Order};
use crate::model::{
    Attempt, Condition, Ending, Hold, Job, JobId, JobKind, JobSpec, MailEvent, Name, Outcome, Phase, Progress, Run,
    Stop, Suspension, Timestamp,
};
use crate::scheduler::door::Scheduler;
use crate::scheduler::planner::Start;
use crate::scheduler::rules::{back_off, end_on_node, prevailing_hold};

/// Stores a pending job, without the time and `singleton` clauses that are met. If its dependency can no longer be
/// met, ends it where that is asked for.
pub fn put_dependent(scheduler: &mut Scheduler, mut job: Job) {
    let is_first = scheduler.triggers.singletons().is_led_by(&job);
    job.dependency.settle(|clause| match (clause.condition, clause.progress) {
        (Condition::Singleton, _) => is_first,
        (_, Progress::Due(time)) => time <= scheduler.now,
        _ => false,
    });
    let had_hope = scheduler.state.job(job.id).is_none_or(|before| !before.dependency.is_hopeless());
    let job = scheduler.put(job);
    if job.dependency.is_hopeless() && had_hope {
        scheduler.outbox.mail(&job, MailEvent::InvalidDependency);
        if job.spec.kill_on_invalid_dependency.unwrap_or(scheduler.state.config.jobs.kill_invalid_dependency) {
            stop_job(scheduler, &job, Outcome::DependencyNeverSatisfied, false);
        }
    }
}

/// Starts the job, or the first waiting task of an array.
pub fn start_job(
    scheduler: &mut Scheduler,
    Start { job: waiting, mut run, limit, memory, cpus_per_task, drawn_into }: Start,
) -> Arc<Job> {
    let mut job = match waiting.waiting_tasks() {
        Some(tasks) => carve(scheduler, &waiting, &tasks.first_n(1)),
        None => Job::clone(&waiting),
    };
    scheduler.statistics.started += 1;
    scheduler.statistics.backfilled += u64::from(run.backfilled);
    run.serial = scheduler.count(|counters| counters.serial += 1).serial;
    (job.terms.time_limit, job.terms.memory) = (limit, memory);
    if cpus_per_task.is_some() {
        Arc::make_mut(&mut job.spec).needs.cpus_per_task = cpus_per_task;
    }
    if drawn_into.is_some() {
        (Arc::make_mut(&mut job.spec).reservation, run.was_drawn) = (drawn_into, true);
    }
    job.phase = Phase::Active(run);
    scheduler.put(job)
}

pub fn suspend_job(scheduler: &mut Scheduler, job: &Job, preemptor: Option<JobId>) {
    let (since, serial) = (scheduler.now, scheduler.count(|counters| counters.serial += 1).serial);
    scheduler.amend(job, |run| run.suspension = Some(Suspension { since, serial, preemptor }));
}

pub fn resume_job(scheduler: &mut Scheduler, job: &Job) {
    let now = scheduler.now;
    scheduler.amend(job, |run| run.suspended_for += run.suspension.take().map_or(0, |each| (now - each.since).max(0)));
}

pub fn signal_job(scheduler: &mut Scheduler, job: &Job, signal: i32, target: SignalTarget) {
    if let Some(run) = job.active() {
        scheduler.outbox.order_all(&run.nodes, Order::Signal(job.attempt(), signal, target));
    }
}

/// The nodes tell the script and the steps. `salloc` is on none of them, and watches the record, which is returned.
pub fn tell_job(scheduler: &mut Scheduler, job: &Job, message: &str) -> Job {
    let Some(run) = job.active() else { return job.clone() };
    scheduler.outbox.order_all(&run.nodes, Order::Notify(job.attempt(), message.into()));
    if job.spec.kind != JobKind::Attended {
        return job.clone();
    }
    let count = run.message.as_ref().map_or(1, |last| last.0.wrapping_add(1));
    Job::clone(&scheduler.amend(job, |run| run.message = Some(Box::new((count, message.into())))))
}

/// Ends a pending job at once, and an active one when its nodes are clear. The first reason given stands.
pub fn stop_job(scheduler: &mut Scheduler, job: &Job, outcome: Outcome, requeue: bool) {
    let mut job = job.clone();
    // Whoever asks for a requeue has settled the hold already.
    if requeue && outcome != Outcome::Requeued {
        job.hold = prevailing_hold(&job, job.hold);
    }
    // Whoever cancels a job knows whether its entry is to be marked or replaced.
    if job.is_pending() && !matches!(outcome, Outcome::Cancelled { .. }) {
        disable_entry(scheduler, &job);
    }
    match job.active_mut() {
        Some(run) => {
            run.stop.get_or_insert(Stop { at: scheduler.now.max(run.started), outcome, requeue });
        }
        None => job.phase = Phase::Ended(Box::new(Ending { at: scheduler.now, outcome, run: None })),
    }
    put_or_finish(scheduler, job);
}

/// Stores an active job's new record, or ends the attempt if no node has anything left of it.
pub fn put_or_finish(scheduler: &mut Scheduler, mut job: Job) {
    let attempt = job.attempt();
    if let Some(run) = job.active_mut().filter(|run| run.boots_until.is_some() && run.stop.is_some()) {
        // No node has heard of it, and some could not say so.
        run.nodes.iter_mut().for_each(|grant| grant.finished = true);
    }
    let Some(run) = job.active_mut().filter(|run| run.nodes.iter().all(|grant| grant.finished)) else {
        scheduler.put(job);
        return;
    };
    let stop = run.stop.get_or_insert(Stop { at: scheduler.now, outcome: Outcome::Exited, requeue: false }).clone();
    for mut step in std::mem::take(&mut run.steps) {
        step.cut_short.get_or_insert(stop.outcome.clone());
        step.ended = Some(stop.at.max(step.started));
        scheduler.outbox.store_step(attempt, step);
    }
    let run = Some(std::mem::take(run));
    let phase = Phase::Ended(Box::new(Ending { at: stop.at, outcome: stop.outcome, run }));
    let ended = scheduler.put(Job { phase, ..job });
    let recurs = ended.spec.cron().is_some() && !matches!(ended.verdict(), Some((_, Outcome::Cancelled { .. })));
    if stop.requeue || recurs {
        queue_again(scheduler, &ended, ended.hold);
    }
}

/// For an entry of a scrontab.
pub fn next_run(spec: &JobSpec, after: Timestamp) -> Option<Timestamp> {
    crate::model::text::cron::parse(&spec.cron()?.times).ok()?.next_after(after)
}

/// Queues the next attempt of a job that has ended.
pub fn queue_again(scheduler: &mut Scheduler, ended: &Job, hold: Option<Hold>) {
    let (restarts, submitted) = (ended.restarts + 1, scheduler.now);
    let mut spec = ended.spec.clone();
    if ended.run().is_some_and(|run| run.was_drawn) {
        Arc::make_mut(&mut spec).reservation = None;
    }
    let is_orphan = spec.reservation.as_ref().is_some_and(|name| scheduler.state.reservation(name).is_none());
    let hold = hold.or(is_orphan.then_some(Hold::ReservationDeleted));
    let imposed_begin = ended.put_off_until().filter(|&at| at > scheduler.now);
    let begin = imposed_begin
        .max(back_off(ended, scheduler.now).filter(|_| hold.is_none()))
        .max(next_run(&spec, scheduler.now));
    let mut job =
        Job { restarts, submitted, spec, hold, eligible: None, begin, phase: Phase::Pending, ..ended.clone() };
    scheduler.state.fill_terms(&mut job);
    scheduler.put(job);
}

/// `PrologSlurmctld` has run. If it fails for a job that has been requeued before, the job is held.
pub fn prolog_done(scheduler: &mut Scheduler, attempt: Attempt, result: Result<(), String>) {
    let is_waiting = |job: &Arc<Job>| job.active().is_some_and(Run::awaits_prolog);
    let Some(job) = scheduler.state.active_attempt(attempt).filter(is_waiting) else { return };
    match result {
        Ok(()) => {
            scheduler.amend(&job, |run| run.configuring = false);
        }
        Err(cause) => {
            scheduler.outbox.log(format!("job {}: {cause}", job.id));
            let hold = job.hold.or((job.restarts > 0).then_some(Hold::LaunchFailed));
            stop_job(scheduler, &Job { hold, ..Job::clone(&job) }, Outcome::LaunchFailed(cause), job.terms.requeue);
        }
    }
}

/// The `srun` or `salloc` that attended the job is gone.
pub fn abandon(scheduler: &mut Scheduler, id: JobId) {
    if let Some(job) = scheduler.state.job(id).filter(|job| job.spec.kind == JobKind::Attended).cloned() {
        stop_job(scheduler, &job, Outcome::Cancelled { by: job.owner.uid }, false);
    }
}

/// Gives up on a job's part on one node, without waiting for the node.
pub fn lose_node(scheduler: &mut Scheduler, job: &Job, node: &Name) {
    let end = NodeEnd::plain(Outcome::NodeFailed(node.clone()));
    scheduler.outbox.log(format!("job {} has lost node {node}", job.id));
    end_job_on(scheduler, job.clone(), node, &end);
}

pub fn end_job_on(scheduler: &mut Scheduler, mut job: Job, node: &Name, end: &NodeEnd) {
    if end_on_node(&mut job, node, end, &scheduler.state.config, scheduler.now, &mut scheduler.outbox) {
        put_or_finish(scheduler, job);
    }
}
