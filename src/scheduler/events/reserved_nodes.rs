//! Keeping an advance reservation's nodes usable: replacing those that are lost, and sending its guests away.

use std::sync::Arc;

use super::lifecycle::signal_job;
use super::reservations::store_reservation;
use crate::model::edits::SignalTarget;
use crate::model::{Job, Preemption, Reservation, ReservationFlag, ReservedNode};
use crate::scheduler::door::Scheduler;

pub fn tend_reserved_nodes(scheduler: &mut Scheduler) {
    for reservation in scheduler.state.reservations.clone().iter() {
        replace_nodes(scheduler, reservation);
        if reservation.max_start_delay.is_some() && reservation.is_active(scheduler.now) {
            evict_guests(scheduler, reservation);
        }
    }
}

/// A reservation of any N nodes moves off one that is out of service. With `REPLACE` it also moves off a busy one.
fn replace_nodes(scheduler: &mut Scheduler, reservation: &Reservation) {
    use ReservationFlag::*;
    if [SpecNodes, Static, Maint].into_iter().any(|flag| reservation.has(flag)) {
        return;
    }
    let state = &scheduler.state;
    let keeps_idle = reservation.has(Replace) && reservation.is_active(scheduler.now);
    let is_lost = |reserved: &ReservedNode| {
        let node = state.topology.find(&reserved.node).map(|index| &state.nodes[index]);
        node.is_none_or(|node| {
            node.status.down.is_some() || node.status.is_draining() || (keeps_idle && !node.tenants.is_empty())
        })
    };
    let mut moved: Option<Reservation> = None;
    for (position, lost) in reservation.nodes.iter().enumerate().filter(|(_, each)| is_lost(each)) {
        let Some(substitute) = state.substitute(moved.as_ref().unwrap_or(reservation), lost) else { break };
        moved.get_or_insert_with(|| reservation.clone()).nodes[position] = substitute;
    }
    if let Some(mut moved) = moved {
        moved.nodes.sort_by_key(|each| state.topology.find(&each.node));
        store_reservation(scheduler, &reservation.name, Some(moved));
    }
}

/// Warns the jobs that run in it on sufferance, on as many nodes as its own jobs wait for. They end when their warning
/// time is up.
fn evict_guests(scheduler: &mut Scheduler, reservation: &Reservation) {
    let (state, now) = (&scheduler.state, scheduler.now);
    let guests_on = |node: usize| {
        let jobs = state.nodes[node].tenants.iter().map(|tenant| tenant.job.clone());
        jobs.filter(|job| reservation.tolerates(job)).collect::<Vec<_>>()
    };
    let nodes = reservation.nodes.iter().filter_map(|each| state.topology.find(&each.node));
    let mut guests: Vec<_> = nodes.map(guests_on).filter(|guests| !guests.is_empty()).collect();
    if guests.is_empty() {
        return;
    }
    let waits = |job: &&Arc<Job>| {
        job.is_pending()
            && job.spec.reservation.as_ref() == Some(&reservation.name)
            && state.reason(job, now) == "Resources"
    };
    let waiting: Vec<_> = state.jobs().filter(waits).take(guests.len()).collect();
    let Some(by) = waiting.first().map(|job| job.id) else { return };
    let wanted = waiting.iter().map(|job| job.terms.requested.nodes.max(1) * job.count()).sum::<u64>();

    let stays = |job: &Job| job.active().is_some_and(|run| run.stop.is_none() && run.preemption.is_none());
    // Nodes that are being cleared come first, and so count towards those that are wanted.
    guests.sort_by_key(|jobs| jobs.iter().filter(|job| stays(job)).count());
    for id in guests.into_iter().take(wanted as usize).flatten().map(|job| job.id) {
        let Some(job) = scheduler.state.job(id).filter(|job| stays(job)).cloned() else { continue };
        let Some(warning) = job.spec.warning else { continue };
        let preemption =
            Preemption { by, at: now, ends: now + warning.seconds_before.into(), requeue: job.terms.requeue };
        let job = scheduler.amend(&job, |run| run.preemption = Some(preemption));
        let target = if warning.batch_only { SignalTarget::BatchShell } else { SignalTarget::Steps };
        signal_job(scheduler, &job, warning.signal, target);
    }
}
