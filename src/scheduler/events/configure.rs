//! Changes to the configuration in force, and what follows from them.

use std::sync::Arc;

use foldhash::HashMap;

use super::node::NodeEvents;
use super::node_changes::change_nodes;
use super::rebuild::apply_configuration;
use crate::config::{self, Config};
use crate::model::edits::{NodeEdit, PartitionEdit};
use crate::model::{Caller, Failure, FailureKind, Name};
use crate::scheduler::configuration::add_settings;
use crate::scheduler::door::Scheduler;
use crate::scheduler::nodes::Link;
use crate::scheduler::records::{Amendments, Record, RecordKey};

pub fn reconfigure(scheduler: &mut Scheduler, caller: &Caller, config: Arc<Config>) -> Result<(), Failure> {
    require_admin(scheduler, caller)?;
    let created = &scheduler.configuration.amendments.created;
    let is_gone = |name: &&Name| config.nodes.iter().chain(created).all(|node| node.name != **name);
    let busy = scheduler
        .state
        .topology
        .nodes
        .iter()
        .zip(scheduler.state.nodes.iter())
        .filter(|(_, node)| !node.tenants.is_empty());
    if let Some(name) = busy.map(|(machine, _)| &machine.spec.name).find(is_gone) {
        let fix = format!("node {name} is no longer in the file and still runs jobs; drain it, or set it down, first");
        return Err(FailureKind::Busy.because(fix));
    }
    let mut amendments = scheduler.configuration.amendments.clone();
    if !config.controller.keep_partition_edits {
        let is_in_use = |name: &Name| scheduler.state.jobs().any(|job| job.partitions().contains(name));
        amendments.partitions.retain(|each| each.original.is_none() && is_in_use(&each.name));
        amendments.deleted.clear();
    }
    let before = scheduler.state.config.clone();
    scheduler.configuration.file = config;
    adopt_amendments(scheduler, amendments);
    scheduler.note_configuration(&before);
    Ok(())
}

pub fn edit_partition(scheduler: &mut Scheduler, caller: &Caller, edit: PartitionEdit) -> Result<(), Failure> {
    require_admin(scheduler, caller)?;
    let mut amendments = scheduler.configuration.amendments.clone();
    let (PartitionEdit::Create(name, _) | PartitionEdit::Update(name, _) | PartitionEdit::Delete(name)) = &edit;
    let mut trial = Config::clone(&scheduler.state.config);
    match (&edit, trial.partition(name).is_some()) {
        (PartitionEdit::Create(..), true) => {
            return Err(FailureKind::NoSuchPartition.because(format!("{name} exists already")));
        }
        (PartitionEdit::Create(..), false) => trial.partitions.push(config::new_partition(name.clone())),
        (_, false) => return Err(FailureKind::NoSuchPartition.because(format!("there is no partition {name}"))),
        (_, true) => {}
    }
    match &edit {
        PartitionEdit::Delete(_) if scheduler.state.jobs().any(|job| job.partitions().contains(name)) => {
            return Err(FailureKind::Other("Partition is in use".into()).because("move or cancel its jobs first"));
        }
        PartitionEdit::Delete(_) => {
            amendments.partitions.retain(|each| each.name != *name);
            amendments.deleted.push(name.clone());
        }
        PartitionEdit::Create(_, settings) | PartitionEdit::Update(_, settings) => {
            for (key, value) in settings {
                config::set_partition(&mut trial, name, key, value).map_err(Failure::other)?;
            }
            let qos = trial.partition(name).and_then(|partition| partition.qos.as_ref());
            if let Some(qos) = qos.filter(|qos| !scheduler.state.accounting.has_qos(qos)) {
                return Err(FailureKind::BadQos.because(format!("there is no QOS {qos}")));
            }
            let original =
                scheduler.configuration.file.partition(name).filter(|_| !amendments.deleted.contains(name)).cloned();
            if trial.partition(name).is_some_and(|partition| partition.is_default) {
                for other in amendments.partitions.iter_mut().filter(|other| other.name != *name) {
                    other.settings.retain(|(key, _)| !key.eq_ignore_ascii_case("default"));
                }
            }
            add_settings(&mut amendments.partitions, name, original, settings);
        }
    }
    let before = scheduler.state.config.clone();
    adopt_amendments(scheduler, amendments);
    scheduler.note_configuration(&before);
    Ok(())
}

pub fn edit_nodes(scheduler: &mut Scheduler, caller: &Caller, edit: NodeEdit) -> Result<(), Failure> {
    require_admin(scheduler, caller)?;
    let nodes = config::expand_node_sets(&scheduler.state.config, &edit.nodes);
    let sets_address = edit.settings.iter().any(|(key, _)| key.starts_with("Node"));
    if sets_address && nodes.len() > edit.nodes.len() {
        return Err(Failure::other(
            "NodeAddr and NodeHostname need a value for each node; name the nodes, not a NodeSet",
        ));
    }
    let edit = NodeEdit { nodes, ..edit };
    let mut amendments = scheduler.configuration.amendments.clone();
    let mut indexes = Vec::new();
    for name in &edit.nodes {
        let unknown = || FailureKind::NoSuchNode.because(format!("there is no node {name}"));
        let index = scheduler.state.topology.find(name).ok_or_else(unknown)?;
        let mut trial = scheduler.state.config.nodes[index].clone();
        for (key, value) in &edit.settings {
            config::set_node(&mut trial, key, value).map_err(Failure::other)?;
        }
        if let Some(created) = amendments.created.iter_mut().find(|node| node.name == *name) {
            edit.settings
                .iter()
                .try_for_each(|(key, value)| config::set_node(created, key, value))
                .map_err(Failure::other)?;
        } else if !edit.settings.is_empty()
            && let Some(original) = scheduler.configuration.file.nodes.iter().find(|node| node.name == *name)
        {
            add_settings(&mut amendments.nodes, name, original.clone(), &edit.settings);
        }
        indexes.push(index);
    }
    change_nodes(scheduler, caller, &indexes, &edit)?;
    if !edit.settings.is_empty() {
        let before = scheduler.state.config.clone();
        adopt_amendments(scheduler, amendments);
        scheduler.note_configuration(&before);
    }
    Ok(())
}

pub fn require_admin(scheduler: &Scheduler, caller: &Caller) -> Result<(), Failure> {
    if !scheduler.state.is_admin(caller) {
        return Err(Failure::invalid_user("only root, SlurmUser or an administrator may do that"));
    }
    Ok(())
}

pub fn adopt_amendments(scheduler: &mut Scheduler, amendments: Amendments) {
    scheduler.outbox.store(RecordKey::Amendments, Some(Record::Amendments(amendments.clone())));
    scheduler.configuration.amendments = amendments;
    apply_configuration(scheduler, HashMap::default());
    for index in 0..scheduler.state.nodes.len() {
        if scheduler.state.nodes[index].link == Link::Connected {
            NodeEvents::at(scheduler, index).compare_with_line();
        }
    }
}
