//! Asking the planner for decisions, and carrying them out.

use std::sync::Arc;

use super::arrays::carve;
use super::dependents::spread_dependency_events;
use super::lifecycle::{resume_job, signal_job, start_job, stop_job, suspend_job};
use crate::model::edits::SignalTarget;
use crate::model::{Job, JobId, Outcome, PreemptMode, Preemption};
use crate::scheduler::door::Scheduler;
use crate::scheduler::planner::{Book, Decision, Round, Work, borrowers};

/// A start can call for a new plan, and that plan for another. Past this many, the rest waits for the next second.
const MOST_ROUNDS: usize = 8;

/// Brings the plan up to date, and starts what can start.
pub fn update_plan(scheduler: &mut Scheduler) {
    for _ in 0..MOST_ROUNDS {
        spread_dependency_events(scheduler);
        let mut round = match scheduler.planner.work(&scheduler.state, scheduler.now) {
            Work::Nothing => return,
            Work::Arrivals(round) => *round,
            Work::NewPlan => {
                resume_suspended(scheduler);
                let (round, plan) = scheduler.planner.replan(&scheduler.state, scheduler.now);
                scheduler.state.plan = Arc::new(plan);
                round
            }
        };
        while let Some(decision) = scheduler.planner.decide(&mut round, &scheduler.state, scheduler.now) {
            apply(scheduler, &mut round, decision);
        }
        scheduler.planner.finish(round);
    }
}

fn apply(scheduler: &mut Scheduler, round: &mut Round, decision: Decision) {
    match decision {
        Decision::Start(start) => {
            // The next task of an array is promised a start of its own.
            if scheduler.state.plan.promises.contains_key(&start.job.id) {
                Arc::make_mut(&mut scheduler.state.plan).promises.remove(&start.job.id);
            }
            let job = start_job(scheduler, start);
            scheduler.planner.started(round, &scheduler.state, &job, scheduler.now);
        }
        Decision::Preempt(preempt) => {
            let mut job = preempt.job.clone();
            for &victim in &preempt.victims {
                evict(scheduler, victim, job.id);
            }
            if preempt.splits_array
                && let Some(tasks) = job.waiting_tasks()
            {
                let task = carve(scheduler, &job, &tasks.first_n(1));
                job = scheduler.put(task);
            }
            let next = scheduler.planner.preempted(round, &scheduler.state, preempt, &job, scheduler.now);
            apply(scheduler, round, next);
        }
        Decision::Book(Book { partition, shape, obstacle, head, booking }) => {
            if let Some(obstacle) = obstacle {
                Arc::make_mut(&mut scheduler.state.plan).obstacles.insert(shape, obstacle);
            }
            if head.is_some() {
                Arc::make_mut(&mut scheduler.state.plan).heads[partition] = head;
            }
            if let Some(booking) = booking {
                Arc::make_mut(&mut scheduler.state.plan).bookings.push(booking);
            }
        }
        Decision::Promise { job, by } => {
            Arc::make_mut(&mut scheduler.state.plan).promises.insert(job, by);
        }
        Decision::All(each) => each.into_iter().for_each(|decision| apply(scheduler, round, decision)),
        Decision::Refuse { shape, cause } => {
            Arc::make_mut(&mut scheduler.state.plan).obstacles.insert(shape, cause);
        }
    }
}

/// Does to a job what its partition or QOS says, unless it is leaving anyway.
fn evict(scheduler: &mut Scheduler, victim: JobId, by: JobId) {
    let Some(job) = scheduler.state.job(victim).cloned() else { return };
    if job.active().is_none_or(|run| run.stop.is_some() || run.preemption.is_some()) {
        return;
    }
    let mode =
        scheduler.state.partitions_of(&job).next().and_then(|partition| scheduler.state.preempt_mode(&job, partition));
    let Some(mode) = mode else { return };
    if mode == PreemptMode::Suspend {
        return suspend_job(scheduler, &job, Some(by));
    }
    let (grace, requeue) = (scheduler.state.grace_time(&job), mode == PreemptMode::Requeue && job.terms.requeue);
    let preemption = Preemption { by, at: scheduler.now, ends: scheduler.now + grace, requeue };
    let job = scheduler.amend(&job, |run| run.preemption = Some(preemption));
    let is_at_once = grace == 0 || job.active().is_some_and(|run| run.suspension.is_some());
    if !is_at_once {
        // As in Slurm, TERM warns the steps and spares the script.
        signal_job(scheduler, &job, libc::SIGTERM, SignalTarget::Steps);
    }
    if let Some(warning) =
        job.spec.warning.filter(|_| !is_at_once || scheduler.state.config.scheduling.send_user_signal)
    {
        let target = if warning.batch_only { SignalTarget::BatchShell } else { SignalTarget::Steps };
        signal_job(scheduler, &job, warning.signal, target);
    }
    if is_at_once {
        stop_job(scheduler, &job, Outcome::Preempted { by }, requeue);
    }
}

/// Resumes each preempted job whose cores are free, or are held only by jobs that borrowed them.
fn resume_suspended(scheduler: &mut Scheduler) {
    for job in scheduler.planner.suspended(&scheduler.state) {
        for borrower in borrowers(&scheduler.state, &job).unwrap_or_default() {
            evict(scheduler, borrower, job.id);
        }
        if borrowers(&scheduler.state, &job).is_some_and(|borrowers| borrowers.is_empty()) {
            resume_job(scheduler, &job);
        }
    }
}

/// Other jobs may use the CPUs of one that an operator suspended. It then waits for them like a preempted one.
pub fn resume_when_free(scheduler: &mut Scheduler, job: &Job) {
    if borrowers(&scheduler.state, job).is_some_and(|borrowers| borrowers.is_empty()) {
        return resume_job(scheduler, job);
    }
    let tenants = scheduler.state.tenancies(job.id).flat_map(|(node, _)| &scheduler.state.nodes[node].tenants);
    let newest = tenants.max_by_key(|tenant| tenant.run().serial).map(|tenant| tenant.job.id);
    scheduler.amend(job, |run| {
        if let Some(suspension) = &mut run.suspension {
            suspension.preemptor = newest;
        }
    });
}
