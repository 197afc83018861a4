//! A job's end on one node, and whether the job is then requeued or held.

use super::precedence::prevailing_hold;
use crate::config::Config;
use crate::model::link::NodeEnd;
use crate::model::{
    Exit, Hold, IndexSet, Job, Name, Outcome, Preemption, Restriction, Seconds, Stop, Timestamp, Usage,
};
use crate::scheduler::outbox::Outbox;
use crate::scheduler::steps::end_step_on;

/// As long as Slurm has every requeued job wait.
pub const LONGEST_BACK_OFF: Seconds = 120;

/// Notes in the record that the job is over on one node. Says whether it was running there.
pub fn end_on_node(
    job: &mut Job,
    node: &Name,
    end: &NodeEnd,
    config: &Config,
    now: Timestamp,
    outbox: &mut Outbox,
) -> bool {
    let (attempt, is_batch, no_kill) = (job.attempt(), job.has_script(), job.spec.no_kill);
    let (may_requeue, has_restarted, hold) = (job.terms.requeue, job.restarts > 0, job.hold);
    let runs_once = job.imposed.contains(&Restriction::NoRequeue);
    let Some(run) = job.active_mut() else { return false };
    let Some(position) = run.nodes.iter().position(|grant| grant.node == *node && !grant.finished) else {
        return false;
    };
    run.nodes[position].finished = true;
    if let Some(usage) = &end.gpus {
        run.gpus.get_or_insert_default().usage.get_or_insert_default().merge(usage);
    }
    let ran_script = is_batch && position == 0;
    let could_not_start = matches!(end.outcome, Outcome::LaunchFailed(_));
    if ran_script {
        run.exit = end.exit.or(could_not_start.then_some(Exit { signal: 0, code: 1 }));
        run.batch_usage = end.usage;
    }
    let outcome = match &end.outcome {
        // Nothing but a script ends by itself, so this node has lost the job.
        Outcome::Exited if !ran_script && run.stop.is_none() => Outcome::NodeFailed(node.clone()),
        outcome => outcome.clone(),
    };
    let unreported = NodeEnd { exit: None, usage: Usage::default(), outcome: outcome.clone(), ..end.clone() };
    for number in run.steps.iter().map(|step| step.number).collect::<Vec<_>>() {
        if let Some(step) = end_step_on(run, number, node, &unreported, now) {
            outbox.store_step(attempt, step);
        }
    }

    let cause = Cause {
        outcome,
        exit: run.exit,
        preemption: run.preemption,
        script_succeeded: ran_script && run.exit == Some(Exit::default()),
        node_is_at_fault: could_not_start && end.node_fault.is_some(),
        may_requeue,
        has_restarted,
        runs_once,
    };
    // The report may be older than a suspension, up to which the job has been charged.
    let earliest = run.suspension.map_or(run.started + run.suspended_for, |suspension| suspension.since);
    let earliest = run.resizes.last().map_or(earliest, |resize| resize.at.max(earliest));
    let stop = cause.stop((now - end.ago.max(0)).max(earliest), config);
    let carries_on = no_kill && position > 0 && matches!(stop.outcome, Outcome::NodeFailed(_));
    match &mut run.stop {
        // An attending client knows its tasks' exits, but not that the kernel killed one for memory.
        Some(first) if first.outcome == Outcome::Exited && stop.outcome == Outcome::OutOfMemory => {
            first.outcome = Outcome::OutOfMemory;
        }
        None if !carries_on => {
            run.stop = Some(stop);
            job.hold = prevailing_hold(job, cause.hold(hold, config));
        }
        _ => {}
    }
    true
}

/// When the next attempt may start, if not at once. A job's first restart is prompt. After that the least time from one
/// start to the next doubles from a second, so that a job which requeues itself cannot spin.
pub fn back_off(ended: &Job, now: Timestamp) -> Option<Timestamp> {
    if matches!(ended.verdict()?.1, Outcome::Preempted { .. } | Outcome::NodeFailed(_)) {
        return None;
    }
    let spacing = 2_i64.saturating_pow(ended.restarts.checked_sub(1)?).min(LONGEST_BACK_OFF);
    Some(ended.run()?.started.min(now) + spacing).filter(|&begin| begin > now)
}

/// All that decides what becomes of a job whose attempt ends.
struct Cause {
    outcome: Outcome,
    exit: Option<Exit>,
    preemption: Option<Preemption>,
    script_succeeded: bool,
    /// The job could not be launched, and the node has said that the fault is its own.
    node_is_at_fault: bool,
    may_requeue: bool,
    has_restarted: bool,
    /// An operator has said so, which outweighs `RequeueExit`.
    runs_once: bool,
}

impl Cause {
    /// How the attempt has ended, and whether another follows.
    fn stop(&self, at: Timestamp, config: &Config) -> Stop {
        // A script that succeeds within its grace time has completed, and was not preempted.
        if let Some(preemption) = self.preemption
            && !self.script_succeeded
        {
            Stop { at, outcome: Outcome::Preempted { by: preemption.by }, requeue: preemption.requeue }
        } else if self.is_requeued_by(&config.jobs.requeue_exit_hold) || self.is_requeued_by(&config.jobs.requeue_exit)
        {
            Stop { at, outcome: Outcome::Requeued, requeue: true }
        } else if self.node_is_at_fault || matches!(self.outcome, Outcome::NodeFailed(_)) {
            Stop { at, outcome: self.outcome.clone(), requeue: self.may_requeue }
        } else {
            Stop { at, outcome: self.outcome.clone(), requeue: false }
        }
    }

    /// The hold that the next attempt starts with, if the job had the hold `before`.
    fn hold(&self, before: Option<Hold>, config: &Config) -> Option<Hold> {
        if self.is_requeued_by(&config.jobs.requeue_exit_hold) {
            Some(Hold::SpecialExit)
        } else if before.is_some() {
            before
        } else if self.node_is_at_fault && self.may_requeue && self.has_restarted {
            // A fault that follows the job from node to node must not drain them all.
            Some(Hold::LaunchFailed)
        } else {
            None
        }
    }

    fn is_requeued_by(&self, codes: &IndexSet) -> bool {
        self.outcome == Outcome::Exited
            && !self.runs_once
            && self.exit.is_some_and(|exit| exit.signal == 0 && codes.contains(exit.code.into()))
    }
}
