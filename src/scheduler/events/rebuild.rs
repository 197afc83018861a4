//! Building the configuration in force, and entering every job under it anew.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{InitialState, Name, NodeStatus, NoticeCause, Run};
use crate::scheduler::door::Scheduler;
use crate::scheduler::nodes::{Inventory, Node, adopt_gpus};
use crate::scheduler::records::{Record, RecordKey};

/// Builds the configuration in force and all that follows from it. `saved` has the statuses of nodes not yet known.
pub fn apply_configuration(scheduler: &mut Scheduler, mut saved: HashMap<Name, NodeStatus>) {
    let (old_inventory, old_nodes) = (scheduler.state.topology.clone(), scheduler.state.nodes.clone());
    let old_node =
        |name: &str| old_inventory.find(name).map(|index| (&old_inventory.nodes[index].spec, &old_nodes[index]));
    let stored = scheduler.configuration.amendments.clone();
    let mut config = scheduler.configuration.in_force();
    // An amendment that stayed in the store would come back with the line that it was made to.
    if scheduler.configuration.amendments != stored {
        let kept = Record::Amendments(scheduler.configuration.amendments.clone());
        scheduler.outbox.store(RecordKey::Amendments, Some(kept));
    }
    let remote = scheduler.state.remote_licenses();
    config.licenses.retain(|(name, _)| remote.iter().all(|(each, _)| each != name));
    config.licenses.extend(remote);
    for spec in config.nodes.iter_mut().filter(|spec| spec.detect_gpus) {
        let status = old_node(&spec.name).map(|(_, node)| &node.status).or(saved.get(&spec.name));
        adopt_gpus(spec, status.and_then(|status| status.hardware.as_ref()).map_or(&[], |found| &found.gpus));
    }
    let inventory =
        Inventory::new(&config, |name| old_node(name).map(|(_, node)| node.withheld_gpus()).unwrap_or_default());
    let mut newly_described = Vec::new();
    let nodes = inventory.nodes.iter().enumerate().map(|(index, machine)| {
        let (fresh, name) = (Node::new(machine, scheduler.now), &machine.spec.name);
        let was = old_node(name);
        let is_known = saved.contains_key(name) && machine.spec.initial.is_some();
        if !is_known && was.is_none_or(|(spec, _)| spec.initial != machine.spec.initial) {
            newly_described.push(index);
        }
        match was {
            Some((_, node)) => Node { tenants: Vec::new(), profile: fresh.profile, ..Node::clone(node) },
            None => Node { status: saved.remove(name).unwrap_or_default(), ..fresh },
        }
    });
    scheduler.state.nodes = nodes.collect();
    (scheduler.state.config, scheduler.state.topology) = (Arc::new(config), Arc::new(inventory));
    scheduler.state.licenses = Arc::new(scheduler.state.all_licenses());
    scheduler.state.plan = Arc::default();
    scheduler.configured_at_serial = scheduler.counters.serial;
    scheduler.state.accounting.reconfigure(scheduler.state.config.clone(), scheduler.now);
    scheduler.state.accounting.refresh(scheduler.now);
    for index in newly_described {
        apply_initial_state(scheduler, index);
    }
    super::power::adopt_power_settings(scheduler);
    reindex(scheduler);
    add_checksums(scheduler);
}

/// A grant from a release without checksums, or of GPUs that had no files, is taken to match the node as it is now.
fn add_checksums(scheduler: &mut Scheduler) {
    let (inventory, jobs) = (scheduler.state.topology.clone(), scheduler.state.jobs.clone());
    let lacks_any = |run: &&Run| run.nodes.iter().flat_map(|grant| &grant.gres).any(|held| held.checksum == 0);
    for (job, run) in jobs.active().filter_map(|job| Some((job, job.active().filter(lacks_any)?))) {
        let mut grants = run.nodes.clone();
        for grant in &mut grants {
            let Some(machine) = inventory.find(&grant.node).map(|index| &inventory.nodes[index]) else { continue };
            for held in grant.gres.iter_mut().filter(|held| held.checksum == 0) {
                held.checksum = machine.checksum(&held.name, &held.devices);
            }
        }
        if grants != run.nodes {
            scheduler.amend(job, |run| run.nodes = grants);
        }
    }
}

/// Enters every job anew on nodes that have no tenants yet.
fn reindex(scheduler: &mut Scheduler) {
    scheduler.state.jobs.unset_all_active();
    for job in scheduler.state.jobs.clone().all() {
        scheduler.index(None, job);
    }
    scheduler.planner.reconfigured();
}

fn apply_initial_state(scheduler: &mut Scheduler, index: usize) {
    let initial = scheduler.state.topology.nodes[index].spec.initial.clone();
    let initial =
        initial.map(|(state, reason)| (state, scheduler.state.notice(scheduler.now, NoticeCause::Configured, &reason)));
    let is_busy = initial.is_some()
        && scheduler
            .state
            .jobs()
            .any(|job| job.run().is_some_and(|run| run.grant(scheduler.state.topology.name(index)).is_some()));
    scheduler.set_node_status(index, |status| {
        for notice in [&mut status.down, &mut status.drain] {
            notice.take_if(|notice| notice.cause == NoticeCause::Configured);
        }
        match initial {
            Some((InitialState::Down | InitialState::Future, notice)) if !is_busy => status.down = Some(notice),
            Some((_, notice)) => status.drain = Some(notice),
            None => {}
        }
    });
}
