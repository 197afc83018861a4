//! `scontrol reboot`: from the request to the node's return.

use crate::model::link::Order;
use crate::model::{Hardware, NextState, Notice, NoticeCause, Seconds, Timestamp};
use crate::scheduler::door::Scheduler;
use crate::scheduler::nodes::Link;
use crate::scheduler::records::{Effect, PowerCall, PowerProgram};
use crate::scheduler::state::State;

/// An agent works out its boot time from two clocks, so two readings of one boot may differ by this much.
const BOOT_TIME_ERROR: Seconds = 2;

/// Reboots the nodes that have become idle, and gives up those that are not back in time.
pub fn tend_reboots(scheduler: &mut Scheduler) {
    let (from_controller, now) = (scheduler.state.config.power.reboots_from_controller, scheduler.now);
    for index in 0..scheduler.state.nodes.len() {
        let node = &scheduler.state.nodes[index];
        let Some(reboot) = &node.status.reboot else { continue };
        let is_reachable = from_controller || node.link == Link::Connected;
        if reboot.issued.is_none() && node.tenants.is_empty() && node.status.power.is_none() && is_reachable {
            issue(scheduler, index, from_controller);
        } else if gives_up_at(&scheduler.state, index).is_some_and(|at| at <= now) {
            let cause = if reboot.next == Some(NextState::Down) { NoticeCause::Admin } else { NoticeCause::Silent };
            let notice = Notice { cause, ..further(&reboot.notice, "reboot timed out", now) };
            scheduler.set_node_status(index, |status| (status.reboot, status.down) = (None, Some(notice)));
        }
    }
}

pub fn gives_up_at(state: &State, index: usize) -> Option<Timestamp> {
    let due = state.nodes[index].status.reboot_issued()? + state.topology.nodes[index].power.resume_timeout;
    Some(state.boot_deadline(index, due))
}

fn further(notice: &Notice, news: &str, at: Timestamp) -> Notice {
    Notice { reason: format!("{} : {news}", notice.reason).into(), at, ..notice.clone() }
}

fn issue(scheduler: &mut Scheduler, index: usize, from_controller: bool) {
    let (name, now) = (scheduler.state.topology.name(index).clone(), scheduler.now);
    scheduler.set_node_status(index, |status| {
        if let Some(reboot) = &mut status.reboot {
            (reboot.notice, reboot.issued) = (further(&reboot.notice, "reboot issued", now), Some(now));
        }
    });
    scheduler.outbox.effect(match from_controller {
        true => Effect::Power(PowerCall { program: PowerProgram::Reboot, nodes: vec![name], jobs: Vec::new() }),
        false => Effect::Order(name, Order::Reboot(now)),
    });
}

/// An agent has registered with `found`, which is not recorded yet.
pub fn note_return(scheduler: &mut Scheduler, index: usize, found: &Hardware) {
    let status = &scheduler.state.nodes[index].status;
    let Some(issued) = status.reboot_issued() else { return };
    let is_same_boot =
        |known: &&Hardware| known.incarnation == found.incarnation && found.booted - known.booted <= BOOT_TIME_ERROR;
    if let Some(known) = status.hardware.as_ref().filter(is_same_boot) {
        // The order may have been lost with a connection. An agent that has had it does nothing.
        if known.agent_started == found.agent_started && !scheduler.state.config.power.reboots_from_controller {
            let name = scheduler.state.topology.name(index).clone();
            scheduler.outbox.order(&name, Order::Reboot(issued));
        }
        return;
    }
    complete_reboot(scheduler, index);
}

pub fn complete_reboot(scheduler: &mut Scheduler, index: usize) {
    let (Some(reboot), now) = (scheduler.state.nodes[index].status.reboot.clone(), scheduler.now) else { return };
    scheduler.state.nodes.set_up_since(index, now);
    scheduler.set_node_status(index, |status| {
        status.reboot = None;
        match reboot.next {
            Some(NextState::Resume) => (status.down, status.drain) = (None, None),
            Some(NextState::Down) => status.down = Some(further(&reboot.notice, "reboot complete", now)),
            None => {}
        }
    });
}
