//! Taking nodes out of service, and back in.

use super::tenancy::Link;
use super::{Record, RecordKey, Scheduler};
use crate::model::edits::NodeChange;
use crate::model::{
    Caller, Failure, FailureKind, GPU, Hardware, Name, NodeSpec, NodeStatus, Notice, NoticeCause, Timestamp,
};

/// Kernels and firmware take a little more memory from one boot to the next.
const MEMORY_TOLERANCE_PERCENT: u64 = 5;

impl Scheduler {
    pub(super) fn set_status(&mut self, index: usize, change: impl FnOnce(&mut NodeStatus)) {
        let mut status = self.state.nodes[index].status.clone();
        change(&mut status);
        if status != self.state.nodes[index].status {
            let name = self.state.topology.name(index);
            let record = Record::Node(name.clone(), Box::new(status.clone()));
            self.changes.records.insert(RecordKey::Node(name.clone()), Some(record));
            self.state.node_mut(index).status = status;
            self.stale = true;
        }
    }

    pub(super) fn notice(&self, cause: NoticeCause, reason: &str) -> Notice {
        Notice { cause, reason: reason.into(), by: self.state.config.controller.admin_user.clone(), at: self.now }
    }

    /// A drain that will lift by itself never takes the place of one that waits for an administrator.
    pub(super) fn drain(&mut self, index: usize, cause: NoticeCause, reason: &str) {
        let stands = self.state.nodes[index].status.drain.as_ref().is_some_and(|old| {
            old.reason == reason
                || matches!(old.cause, NoticeCause::Admin | NoticeCause::Fault | NoticeCause::Configured)
        });
        if !stands {
            self.log(format!("draining node {}: {reason}", self.state.topology.name(index)));
            let notice = self.notice(cause, reason);
            self.set_status(index, |status| status.drain = Some(notice));
        }
    }

    pub(super) fn lift_drain(&mut self, index: usize, cause: NoticeCause) {
        self.set_status(index, |status| drop(status.drain.take_if(|notice| notice.cause == cause)));
        if cause == NoticeCause::Stuck {
            // It may have taken the place of a mismatch that still holds.
            self.compare_with_line(index);
        }
    }

    /// Takes in what an agent has found on its node, and compares it with the node's line.
    pub(super) fn examine(&mut self, index: usize, hardware: Hardware) {
        let known = self.state.nodes[index].status.hardware.as_ref();
        let has_new_gpus = known.map_or(&[][..], |known| &known.gpus) != hardware.gpus;
        let returns = self.state.config.controller.return_to_service;
        self.set_status(index, |status| {
            status.hardware = Some(hardware);
            status.down.take_if(|notice| notice.cause == NoticeCause::Silent && returns);
        });
        if has_new_gpus && self.state.topology.nodes[index].spec.detect_gpus {
            self.apply_configuration(Default::default());
        }
        self.compare_with_line(index);
    }

    pub(super) fn compare_with_line(&mut self, index: usize) {
        let (spec, node) = (&self.state.topology.nodes[index].spec, &self.state.nodes[index]);
        let found = node.status.hardware.as_ref().filter(|_| !self.state.config.agent.config_overrides);
        match found.and_then(|found| shortfall(spec, found)).or_else(|| node.problems.first().cloned()) {
            Some(problem) => self.drain(index, NoticeCause::Mismatch, &problem),
            None => self.lift_drain(index, NoticeCause::Mismatch),
        }
    }

    /// Its jobs are requeued or fail. Whatever is left of them there is ended before the node gets new work.
    fn take_down(&mut self, index: usize, notice: Notice) {
        let name = self.state.topology.name(index).clone();
        self.log(format!("node {name} is down: {}", notice.reason));
        self.set_status(index, |status| status.down = Some(notice));
        for job in self.state.nodes[index].tenants.iter().map(|tenant| tenant.job.clone()).collect::<Vec<_>>() {
            self.disown(index, job.attempt());
            self.lose_node(&job, &name);
        }
    }

    fn timeout_of(&self, index: usize) -> Option<Timestamp> {
        let (node, timeout) = (&self.state.nodes[index], self.state.config.controller.agent_timeout);
        match node.link {
            Link::SilentSince(since) if timeout > 0 && node.status.down.is_none() => Some(since + timeout),
            _ => None,
        }
    }

    pub(super) fn next_node_timeout(&self) -> Option<Timestamp> {
        (0..self.state.nodes.len()).filter_map(|index| self.timeout_of(index)).min()
    }

    pub(super) fn give_up_silent_nodes(&mut self) {
        for index in 0..self.state.nodes.len() {
            if self.timeout_of(index).is_some_and(|timeout| timeout <= self.now) {
                self.take_down(index, self.notice(NoticeCause::Silent, "Not responding"));
            }
        }
    }

    /// Gives up the parts of jobs on nodes that the configuration no longer has.
    pub(super) fn release_lost_nodes(&mut self) {
        let grants = self
            .state
            .active_jobs()
            .flat_map(|job| job.run().into_iter().flat_map(|run| &run.nodes).map(|grant| (job.id, grant)));
        let lost = grants.filter(|(_, grant)| !grant.finished && self.state.topology.find(&grant.node).is_none());
        for (id, node) in lost.map(|(id, grant)| (id, grant.node.clone())).collect::<Vec<_>>() {
            if let Some(job) = self.state.job(id).cloned() {
                self.lose_node(&job, &node);
            }
        }
    }

    pub(super) fn change_nodes(
        &mut self,
        caller: &Caller,
        nodes: &[usize],
        change: Option<NodeChange>,
        reason: Option<&Name>,
    ) -> Result<(), Failure> {
        let reason = reason.filter(|reason| !reason.is_empty());
        let notice =
            reason.map(|reason| Notice { by: caller.user.name.clone(), ..self.notice(NoticeCause::Admin, reason) });
        let is_fine = |&index: &usize| {
            self.state.nodes[index].status.down.is_none() && self.state.nodes[index].status.drain.is_none()
        };
        match change {
            Some(NodeChange::Down | NodeChange::Drain) if notice.is_none() => {
                return Err(Failure::other(
                    "You must specify a reason when DOWNING or DRAINING a node. Request denied",
                ));
            }
            Some(NodeChange::Resume | NodeChange::Undrain) if nodes.iter().all(is_fine) => {
                return Err(FailureKind::BadNodeState.because("the node is neither down nor drained"));
            }
            _ => {}
        }
        for &index in nodes {
            match (change, notice.clone()) {
                (Some(NodeChange::Down), Some(notice)) => self.take_down(index, notice),
                (Some(NodeChange::Drain), notice) => self.set_status(index, |status| status.drain = notice),
                (Some(NodeChange::Undrain), _) => self.set_status(index, |status| status.drain = None),
                (Some(NodeChange::Resume), _) => {
                    self.set_status(index, |status| (status.down, status.drain) = (None, None));
                    if self.state.nodes[index].link != Link::Connected {
                        self.state.node_mut(index).link = Link::SilentSince(self.now);
                    } else {
                        self.compare_with_line(index);
                    }
                }
                (_, Some(new)) => self.set_status(index, |status| {
                    for old in status.down.iter_mut().chain(&mut status.drain) {
                        *old = Notice { cause: old.cause, ..new.clone() };
                    }
                }),
                (_, None) => {}
            }
        }
        Ok(())
    }
}

fn shortfall(spec: &NodeSpec, found: &Hardware) -> Option<String> {
    let count = |pools: &[crate::model::GresSpec]| {
        pools.iter().filter(|pool| pool.name == GPU).map(|pool| pool.count).fold(0, u64::saturating_add)
    };
    let (gpus, found_gpus) = (count(&spec.gres), count(&found.gpus));
    let has_files = spec.gres.iter().any(|pool| pool.name == GPU && !pool.devices.is_empty());
    if found.cpus < spec.cpus {
        Some(format!("Low CPUs (reported:{} < configured:{})", found.cpus, spec.cpus))
    } else if found.memory_mb < spec.memory_mb - spec.memory_mb / 100 * MEMORY_TOLERANCE_PERCENT {
        Some(format!("Low RealMemory (reported:{} < configured:{})", found.memory_mb, spec.memory_mb))
    } else if spec.detect_gpus && !has_files && found_gpus < gpus {
        Some(format!("gres/gpu count reported lower than configured ({found_gpus} < {gpus})"))
    } else {
        None
    }
}
