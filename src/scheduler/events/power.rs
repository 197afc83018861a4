//! Switching nodes off when they are idle, and on when a job needs them.

use std::sync::Arc;

use super::lifecycle::lose_node;
use crate::model::{Job, Name, Notice, NoticeCause, Power, PowerRequest, Timestamp};
use crate::scheduler::door::Scheduler;
use crate::scheduler::records::{Effect, PowerCall, PowerProgram};
use crate::scheduler::rules::power::{due_to_start, due_to_stop};

/// Ends each wait that is over, and switches off what an administrator has asked for, before a job can take it.
pub fn settle_power(scheduler: &mut Scheduler) {
    if !scheduler.state.config.power.is_on() {
        return;
    }
    let (mut failed, mut asked) = (Vec::new(), Vec::new());
    for index in 0..scheduler.state.nodes.len() {
        let (node, now) = (&scheduler.state.nodes[index], scheduler.now);
        let has_worked = node.last_busy.is_some_and(|last| last >= node.up_since);
        let is_asked = matches!(node.status.power_request, Some(PowerRequest::Down | PowerRequest::DownSoon))
            || (has_worked && scheduler.state.topology.nodes[index].power.stops_after_jobs);
        match node.status.power {
            Some(Power::Stopping(until)) if until <= now => set_off(scheduler, index),
            Some(Power::Starting(until)) if scheduler.state.boot_deadline(index, until) <= now => failed.push(index),
            None if is_asked && node.tenants.is_empty() => asked.push(index),
            _ => {}
        }
    }
    for &index in &failed {
        set_off(scheduler, index);
        give_up(scheduler, index, "ResumeTimeout reached");
    }
    call(scheduler, PowerProgram::ResumeFail, &failed);
    stop(scheduler, &asked);
}

/// Follows a plan: switches on the nodes that it needs, and off those that have been idle for long enough.
pub fn follow_plan(scheduler: &mut Scheduler) {
    let (config, now) = (scheduler.state.config.clone(), scheduler.now);
    if !config.power.is_on() {
        return;
    }
    let due = |times: Vec<(usize, Timestamp)>| times.into_iter().filter(|&(_, at)| at <= now).map(|(index, _)| index);
    let mut starting: Vec<_> = due(due_to_start(&scheduler.state)).collect();
    starting.truncate(scheduler.resume_rate.take(starting.len(), config.power.resume_rate, now));
    for &index in &starting {
        let until = now + scheduler.state.topology.nodes[index].power.resume_timeout;
        scheduler.set_node_status(index, |status| {
            (status.power, status.power_request) = (Some(Power::Starting(until)), None)
        });
        // A machine that lost its power has not closed its connection, so only a new one shows that it is up.
        scheduler.hang_up(index);
    }
    call(scheduler, PowerProgram::Resume, &starting);

    let mut stopping: Vec<_> = due(due_to_stop(&scheduler.state, now)).collect();
    stopping.truncate(scheduler.suspend_rate.take(stopping.len(), config.power.suspend_rate, now));
    stop(scheduler, &stopping);
}

fn stop(scheduler: &mut Scheduler, nodes: &[usize]) {
    let forgives = scheduler.state.config.power.forgives_on_suspend;
    for &index in nodes {
        let until = scheduler.now + scheduler.state.topology.nodes[index].power.suspend_timeout;
        scheduler.set_node_status(index, |status| {
            // It boots before it is used again, which is all that a reboot was for.
            (status.power, status.power_request, status.reboot) = (Some(Power::Stopping(until)), None, None);
            if forgives {
                (status.down, status.drain) = (None, None);
            }
        });
    }
    call(scheduler, PowerProgram::Suspend, nodes);
}

fn set_off(scheduler: &mut Scheduler, index: usize) {
    scheduler.set_node_status(index, |status| {
        status.power = Some(Power::Off);
        // One that was asked to stop while it booted, and never came, has stopped.
        status.power_request.take_if(|request| *request != PowerRequest::Up);
        status.drain.take_if(|notice| notice.cause == NoticeCause::Stuck);
    });
    // If it does come back with any, it says so.
    scheduler.state.nodes.take_strays(index);
}

/// The jobs that waited for it have never been sent to it.
fn give_up(scheduler: &mut Scheduler, index: usize, reason: &str) {
    let notice: Notice = scheduler.state.notice(scheduler.now, NoticeCause::Silent, reason);
    scheduler.set_node_status(index, |status| _ = status.down.get_or_insert(notice));
    lose_tenants(scheduler, index);
}

fn lose_tenants(scheduler: &mut Scheduler, index: usize) {
    let name = scheduler.state.topology.name(index).clone();
    for id in scheduler.state.nodes[index].tenants.iter().map(|tenant| tenant.job.id).collect::<Vec<_>>() {
        if let Some(job) = scheduler.state.job(id).cloned() {
            lose_node(scheduler, &job, &name);
        }
    }
}

fn call(scheduler: &mut Scheduler, program: PowerProgram, nodes: &[usize]) {
    if nodes.is_empty() {
        return;
    }
    let state = &scheduler.state;
    let mut jobs: Vec<Arc<Job>> =
        nodes.iter().flat_map(|&index| &state.nodes[index].tenants).map(|tenant| tenant.job.clone()).collect();
    jobs.sort_unstable_by_key(|job| job.id);
    jobs.dedup_by_key(|job| job.id);
    let nodes: Vec<Name> = state.topology.names(nodes.iter().copied());
    scheduler.outbox.effect(Effect::Power(PowerCall { program, nodes, jobs }));
}

/// An agent has registered. `is_new` if it is not the process that did so last.
pub fn note_arrival(scheduler: &mut Scheduler, index: usize, is_new: bool) {
    let is_back = match scheduler.state.nodes[index].status.power {
        Some(Power::Starting(_)) => true,
        // Somebody has switched it on by hand.
        Some(Power::Off) => is_new,
        Some(Power::Stopping(_)) | None => false,
    };
    if is_back {
        scheduler.state.nodes.set_up_since(index, scheduler.now);
        scheduler.set_node_status(index, |status| {
            status.power = None;
            status.power_request.take_if(|request| *request == PowerRequest::Up);
        });
    }
}

/// Launches each job whose nodes have all come up. Its time counts from now.
pub fn release_booted_jobs(scheduler: &mut Scheduler) {
    for id in scheduler.booting.clone() {
        let state = &scheduler.state;
        let Some(job) = state.job(id).cloned() else { continue };
        if state.tenancies(id).all(|(index, _)| state.nodes[index].is_up()) {
            let (has_prolog, now) = (!state.config.controller.prolog.is_empty(), scheduler.now);
            scheduler.amend(&job, |run| (run.boots_until, run.configuring, run.started) = (None, has_prolog, now));
        }
    }
}

/// After a change of configuration. Without power saving no node is off, and with it a new cloud node is.
pub fn adopt_power_settings(scheduler: &mut Scheduler) {
    let is_on = scheduler.state.config.power.is_on();
    for index in 0..scheduler.state.nodes.len() {
        let status = &scheduler.state.nodes[index].status;
        let is_unborn = scheduler.state.topology.nodes[index].spec.is_cloud && status.hardware.is_none();
        if is_on && is_unborn && status.power.is_none() {
            scheduler.set_node_status(index, |status| status.power = Some(Power::Off));
        } else if !is_on && (status.power.is_some() || status.power_request.is_some()) {
            scheduler.set_node_status(index, |status| (status.power, status.power_request) = (None, None));
        }
    }
}
