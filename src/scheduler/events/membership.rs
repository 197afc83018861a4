//! Nodes that are created and deleted while the cluster runs.

use super::configure::{adopt_amendments, require_admin};
use crate::config::expand_node_sets;
use crate::model::text::hostlist;
use crate::model::trail::Subject;
use crate::model::{Caller, Failure, FailureKind, Name, NodeSpec};
use crate::scheduler::door::Scheduler;
use crate::scheduler::records::RecordKey;
use crate::scheduler::trail::differences;

pub fn create_nodes(scheduler: &mut Scheduler, caller: &Caller, nodes: Vec<NodeSpec>) -> Result<(), Failure> {
    require_admin(scheduler, caller)?;
    let config = &scheduler.state.config;
    if let Some(known) = nodes.iter().find(|node| scheduler.state.topology.find(&node.name).is_some()) {
        return Err(FailureKind::NoSuchNode.because(format!("there is a node {} already", known.name)));
    }
    let wanted = config.nodes.len() + nodes.len();
    if wanted > config.dynamic.most_nodes.unwrap_or(0) as usize {
        let fix = format!("that would make {wanted} nodes; raise MaxNodeCount in slurm.conf");
        return Err(FailureKind::Other("Node table is full".into()).because(fix));
    }
    let mut amendments = scheduler.configuration.amendments.clone();
    for node in nodes {
        scheduler.note("create", Subject::Node(node.name.clone()), differences(None, Some(&node)));
        amendments.created.push(NodeSpec { is_dynamic: true, ..node });
    }
    adopt_amendments(scheduler, amendments);
    Ok(())
}

pub fn delete_nodes(scheduler: &mut Scheduler, caller: &Caller, names: &[Name]) -> Result<(), Failure> {
    require_admin(scheduler, caller)?;
    let state = &scheduler.state;
    let names = &expand_node_sets(&state.config, names);
    for name in names {
        let index = state
            .topology
            .find(name)
            .ok_or_else(|| FailureKind::NoSuchNode.because(format!("there is no node {name}")))?;
        if !state.topology.nodes[index].spec.is_dynamic {
            let fix = format!("{name} is in slurm.conf; remove it there and run `scontrol reconfigure`");
            return Err(FailureKind::BadNodeState.because(fix));
        }
        if let Some(tenant) = state.nodes[index].tenants.first() {
            return Err(FailureKind::Busy.because(format!("job {} is on {name}", tenant.job.id)));
        }
        if let Some(reservation) = state.reservations.iter().find(|each| each.nodes.iter().any(|it| it.node == *name)) {
            return Err(FailureKind::Busy.because(format!("{name} is in the reservation {}", reservation.name)));
        }
    }
    let mut amendments = scheduler.configuration.amendments.clone();
    amendments.created.retain(|node| !names.contains(&node.name));
    // A list that named a node which is gone would no longer apply at all.
    let settings = amendments.partitions.iter_mut().flat_map(|each| &mut each.settings);
    for (_, list) in settings.filter(|(key, _)| key.eq_ignore_ascii_case("nodes")) {
        *list = hostlist::fold(hostlist::expand(list).unwrap_or_default().iter().filter(|name| !names.contains(name)));
    }
    for name in names {
        scheduler.note("delete", Subject::Node(name.clone()), Vec::new());
        scheduler.outbox.store(RecordKey::Node(name.clone()), None);
    }
    adopt_amendments(scheduler, amendments);
    Ok(())
}
