//! All the nodes, in the order of the inventory.

use std::ops::Deref;
use std::sync::Arc;

use super::inventory::{FIRST_GRES, Machine};
use super::node::{Link, Node, Tenant};
use crate::model::{Attempt, GpuFault, JobId, NodeStatus, Timestamp};
use crate::scheduler::timeline::{Profile, Span};

/// A clone is a snapshot. Nodes change only through these methods, which keep each profile in step with its tenants.
#[derive(Clone, Debug, Default)]
pub struct Nodes(Arc<Vec<Arc<Node>>>);

impl Deref for Nodes {
    type Target = [Arc<Node>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FromIterator<Node> for Nodes {
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        Self(Arc::new(nodes.into_iter().map(Arc::new).collect()))
    }
}

impl Nodes {
    pub(in crate::scheduler) fn set_status(&mut self, index: usize, status: NodeStatus) {
        self.edit(index).status = status;
    }

    pub(in crate::scheduler) fn connect(&mut self, index: usize, problems: Vec<String>, warnings: Vec<String>) {
        let node = self.edit(index);
        (node.link, node.problems, node.warnings) = (Link::Connected, problems, warnings);
    }

    /// To be followed by `refit`.
    pub(in crate::scheduler) fn set_gpu_faults(&mut self, index: usize, faults: Vec<GpuFault>, now: Timestamp) {
        self.edit(index).withheld = (!faults.is_empty()).then_some((faults, now));
    }

    /// Works out anew what the tenants hold and leave, after GPUs have gone out of service or come back.
    pub(in crate::scheduler) fn refit(&mut self, index: usize, machine: &Machine) {
        let (node, mut profile) = (self.edit(index), Profile::new(&machine.capacity));
        for tenant in &mut node.tenants {
            let amounts = machine.amounts_of(tenant.grant(), 1, false);
            tenant.amounts[FIRST_GRES..].copy_from_slice(&amounts[FIRST_GRES..]);
            profile.take(Span::until(tenant.end.at), &tenant.amounts);
        }
        node.profile = Arc::new(profile);
    }

    pub(in crate::scheduler) fn set_incompatible(&mut self, index: usize, reason: String) {
        let node = self.edit(index);
        node.link = Link::Incompatible;
        node.problems = vec![reason];
    }

    pub(in crate::scheduler) fn set_silent(&mut self, index: usize, since: Timestamp) {
        self.edit(index).link = Link::SilentSince(since);
    }

    pub(in crate::scheduler) fn set_up_since(&mut self, index: usize, since: Timestamp) {
        self.edit(index).up_since = since;
    }

    pub(in crate::scheduler) fn add_stray(&mut self, index: usize, attempt: Attempt) {
        self.edit(index).strays.push(attempt);
    }

    /// Says whether it was one.
    pub(in crate::scheduler) fn remove_stray(&mut self, index: usize, attempt: Attempt) -> bool {
        let was_stray = self[index].strays.contains(&attempt);
        if was_stray {
            self.edit(index).strays.retain(|stray| *stray != attempt);
        }
        was_stray
    }

    pub(in crate::scheduler) fn take_strays(&mut self, index: usize) -> Vec<Attempt> {
        std::mem::take(&mut self.edit(index).strays)
    }

    pub(in crate::scheduler) fn add_tenant(&mut self, index: usize, tenant: Tenant) {
        let node = self.edit(index);
        Arc::make_mut(&mut node.profile).take(Span::until(tenant.end.at), &tenant.amounts);
        node.tenants.push(tenant);
    }

    pub(in crate::scheduler) fn remove_tenant(&mut self, index: usize, job: JobId, now: Timestamp) {
        let node = self.edit(index);
        if let Some(position) = node.tenants.iter().position(|tenant| tenant.job.id == job) {
            let tenant = node.tenants.swap_remove(position);
            Arc::make_mut(&mut node.profile).give(Span::until(tenant.end.at), &tenant.amounts);
            node.last_busy = Some(now);
        }
    }

    fn edit(&mut self, index: usize) -> &mut Node {
        Arc::make_mut(&mut Arc::make_mut(&mut self.0)[index])
    }
}
