//! What an administrator does to nodes: `scontrol update node` and `scontrol reboot`.

use super::gpus::forgive_gpus;
use super::node::NodeEvents;
use crate::model::edits::{NodeChange, NodeEdit};
use crate::model::{Caller, Failure, FailureKind, NodeStatus, Notice, NoticeCause, Power, PowerRequest, Reboot};
use crate::scheduler::door::Scheduler;
use crate::scheduler::nodes::Link;

pub fn change_nodes(
    scheduler: &mut Scheduler,
    caller: &Caller,
    nodes: &[usize],
    edit: &NodeEdit,
) -> Result<(), Failure> {
    let change = edit.state;
    let reason = edit.reason.as_deref().filter(|reason| !reason.is_empty()).or(match change {
        Some(NodeChange::Reboot { drains: true, .. }) => Some("Reboot ASAP"),
        Some(NodeChange::Reboot { .. }) => Some("reboot requested"),
        _ => None,
    });
    let config = &scheduler.state.config;
    let notice = reason.map(|reason| Notice {
        by: caller.user.name.clone(),
        ..scheduler.state.notice(scheduler.now, NoticeCause::Admin, reason)
    });
    let is_fine = |&index: &usize| {
        let node = &scheduler.state.nodes[index];
        let is_awaited = node.status.reboot_issued().is_some() || matches!(node.status.power, Some(Power::Stopping(_)));
        node.status.down.is_none() && !node.status.is_draining() && node.withheld.is_none() && !is_awaited
    };
    match change {
        Some(NodeChange::Down | NodeChange::Drain) if notice.is_none() => {
            return Err(Failure::other("You must specify a reason when DOWNING or DRAINING a node. Request denied"));
        }
        Some(NodeChange::Resume | NodeChange::Undrain) if nodes.iter().all(is_fine) => {
            return Err(FailureKind::BadNodeState.because("the node is neither down nor drained"));
        }
        None | Some(NodeChange::Resume | NodeChange::Undrain) if edit.resume_after.is_some() => {
            let refusal = "You can only specify a resume time when DOWNING or DRAINING a node. Request denied";
            return Err(Failure::other(refusal));
        }
        Some(NodeChange::PowerUp | NodeChange::PowerDown | NodeChange::PowerDownSoon | NodeChange::PowerDownNow)
            if !config.power.is_on() =>
        {
            let fix = "power saving is off; it takes a SuspendProgram and a ResumeProgram that exist";
            return Err(FailureKind::Disabled.because(fix));
        }
        Some(NodeChange::Reboot { .. }) if config.agent.reboot_program.is_none() => {
            return Err(
                FailureKind::Disabled.because("set RebootProgram in slurm.conf, as in RebootProgram=/sbin/reboot")
            );
        }
        Some(NodeChange::Resume) => forgive_gpus(scheduler, nodes)?,
        _ => {}
    }
    let resume_at = edit.resume_after.map(|seconds| scheduler.now + seconds.clamp(0, u32::MAX.into()));
    for &index in nodes {
        if matches!(change, Some(NodeChange::Down | NodeChange::Drain | NodeChange::Undrain | NodeChange::Resume)) {
            scheduler.set_node_status(index, |status| status.resume_at = resume_at);
        }
        NodeEvents::at(scheduler, index).change(change, notice.clone());
    }
    Ok(())
}

pub fn resume_due_nodes(scheduler: &mut Scheduler) {
    for index in 0..scheduler.state.nodes.len() {
        if scheduler.state.nodes[index].status.resume_at.is_some_and(|at| at <= scheduler.now) {
            scheduler.set_node_status(index, |status| status.resume_at = None);
            NodeEvents::at(scheduler, index).change(Some(NodeChange::Resume), None);
        }
    }
}

impl NodeEvents<'_> {
    /// A node that is off, or on its way there, is left as it is.
    fn ask_to_stop(&mut self, request: PowerRequest, notice: Option<Notice>) {
        self.set_status(|status| {
            status.power_request = (!is_stopped(status)).then_some(request);
            if let Some(new) = &notice {
                reword(status, new);
            }
        });
    }

    /// The node is no longer waited for, or kept free for a reboot or to be switched off.
    fn end_draining(&mut self) {
        self.set_status(|status| {
            status.drain = None;
            status.power_request =
                status.power_request.map(|it| if it == PowerRequest::DownSoon { PowerRequest::Down } else { it });
            status.reboot.iter_mut().for_each(|reboot| reboot.drains = false);
        });
    }

    /// An administrator's change of state, or of the reason alone.
    fn change(&mut self, change: Option<NodeChange>, notice: Option<Notice>) {
        match (change, notice) {
            (Some(NodeChange::Down), Some(notice)) => self.take_down(notice),
            (Some(NodeChange::Drain), notice) => self.set_status(|status| status.drain = notice),
            (Some(NodeChange::Undrain), _) => {
                self.end_draining();
                if self.node().link == Link::Incompatible {
                    self.compare_with_line();
                }
            }
            (Some(NodeChange::Resume), _) => {
                self.set_status(|status| {
                    (status.down, status.drain) = (None, None);
                    status.reboot.take_if(|reboot| reboot.issued.is_some());
                    if let Some(Power::Stopping(_)) = status.power {
                        status.power = Some(Power::Off);
                    }
                });
                self.end_draining();
                if matches!(self.node().link, Link::SilentSince(_)) {
                    self.scheduler.state.nodes.set_silent(self.index, self.scheduler.now);
                } else {
                    self.compare_with_line();
                }
            }
            (Some(NodeChange::PowerUp), _) => self.set_status(|status| {
                status.power_request = is_stopped(status).then_some(PowerRequest::Up);
            }),
            (Some(NodeChange::PowerDown), notice) => self.ask_to_stop(PowerRequest::Down, notice),
            (Some(NodeChange::PowerDownSoon), notice) => self.ask_to_stop(PowerRequest::DownSoon, notice),
            (Some(NodeChange::PowerDownNow), notice) => {
                self.turn_out_tenants();
                // It may never come up, and is switched off again whatever it was doing.
                self.set_status(|status| status.power = None);
                self.ask_to_stop(PowerRequest::DownSoon, notice);
            }
            (Some(NodeChange::Reboot { drains, next }), Some(notice)) => self.set_status(|status| {
                // A node that is off boots before it is used.
                if !status.is_excused() {
                    status.reboot = Some(Box::new(Reboot { notice, drains, next, issued: None }));
                }
            }),
            (Some(NodeChange::CancelReboot), _) => {
                self.set_status(|status| drop(status.reboot.take_if(|reboot| reboot.issued.is_none())));
            }
            (_, Some(new)) => self.set_status(|status| reword(status, &new)),
            (_, None) => {}
        }
    }
}

fn is_stopped(status: &NodeStatus) -> bool {
    matches!(status.power, Some(Power::Off | Power::Stopping(_)))
}

/// Gives a node that is down or drained a new reason, and keeps the cause.
fn reword(status: &mut NodeStatus, new: &Notice) {
    for old in status.down.iter_mut().chain(&mut status.drain) {
        *old = Notice { cause: old.cause, ..new.clone() };
    }
}
