//! The configuration in force: the file's, with what administrators have set and what agents have found.

use std::sync::Arc;

use foldhash::HashMap;

use super::detected_gpus::adopt_gpus;
use super::records::{Amendment, Amendments};
use super::tenancy::{Link, Node};
use super::topology::Topology;
use super::{Record, RecordKey, Scheduler};
use crate::config::{self, Config};
use crate::model::edits::{NodeEdit, PartitionEdit};
use crate::model::{Caller, Failure, FailureKind, InitialState, Name, NodeStatus, NoticeCause};

impl Scheduler {
    /// Takes a newly read configuration. As in Slurm, partitions go back to what the file says.
    pub fn reconfigure(&mut self, caller: &Caller, config: Arc<Config>) -> Result<(), Failure> {
        self.require_admin(caller)?;
        let is_gone = |name: &&Name| config.nodes.iter().all(|node| node.name != **name);
        let busy =
            self.state.topology.nodes.iter().zip(self.state.nodes.iter()).filter(|(_, node)| !node.tenants.is_empty());
        if let Some(name) = busy.map(|(machine, _)| &machine.spec.name).find(is_gone) {
            let fix =
                format!("node {name} is no longer in the file and still runs jobs; drain it, or set it down, first");
            return Err(FailureKind::Busy.because(fix));
        }
        let mut amendments = self.amendments.clone();
        if !config.controller.keep_partition_edits {
            let is_in_use = |name: &Name| self.state.jobs().any(|job| job.partitions().contains(name));
            amendments.partitions.retain(|each| each.original.is_none() && is_in_use(&each.name));
            amendments.deleted.clear();
        }
        self.file_config = config;
        self.adopt(amendments);
        Ok(())
    }

    pub fn edit_partition(&mut self, caller: &Caller, edit: PartitionEdit) -> Result<(), Failure> {
        self.require_admin(caller)?;
        let mut amendments = self.amendments.clone();
        let (PartitionEdit::Create(name, _) | PartitionEdit::Update(name, _) | PartitionEdit::Delete(name)) = &edit;
        let mut trial = Config::clone(&self.state.config);
        match (&edit, trial.partition(name).is_some()) {
            (PartitionEdit::Create(..), true) => {
                return Err(FailureKind::NoSuchPartition.because(format!("{name} exists already")));
            }
            (PartitionEdit::Create(..), false) => trial.partitions.push(config::new_partition(name.clone())),
            (_, false) => return Err(FailureKind::NoSuchPartition.because(format!("there is no partition {name}"))),
            (_, true) => {}
        }
        match &edit {
            PartitionEdit::Delete(_) if self.state.jobs().any(|job| job.partitions().contains(name)) => {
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
                if let Some(qos) = qos.filter(|qos| !self.state.accounting.has_qos(qos)) {
                    return Err(FailureKind::BadQos.because(format!("there is no QOS {qos}")));
                }
                let original = self.file_config.partition(name).filter(|_| !amendments.deleted.contains(name)).cloned();
                if trial.partition(name).is_some_and(|partition| partition.is_default) {
                    for other in amendments.partitions.iter_mut().filter(|other| other.name != *name) {
                        other.settings.retain(|(key, _)| !key.eq_ignore_ascii_case("default"));
                    }
                }
                amend(&mut amendments.partitions, name, original, settings);
            }
        }
        self.adopt(amendments);
        Ok(())
    }

    pub fn edit_nodes(&mut self, caller: &Caller, edit: NodeEdit) -> Result<(), Failure> {
        self.require_admin(caller)?;
        let mut amendments = self.amendments.clone();
        let mut indexes = Vec::new();
        for name in &edit.nodes {
            let unknown = || FailureKind::NoSuchNode.because(format!("there is no node {name}"));
            let index = self.state.topology.find(name).ok_or_else(unknown)?;
            let mut trial = self.state.config.nodes[index].clone();
            for (key, value) in &edit.settings {
                config::set_node(&mut trial, key, value).map_err(Failure::other)?;
            }
            if !edit.settings.is_empty() {
                amend(&mut amendments.nodes, name, self.file_config.nodes[index].clone(), &edit.settings);
            }
            indexes.push(index);
        }
        self.change_nodes(caller, &indexes, edit.state, edit.reason.as_ref())?;
        if !edit.settings.is_empty() {
            self.adopt(amendments);
        }
        Ok(())
    }

    fn require_admin(&self, caller: &Caller) -> Result<(), Failure> {
        let denied = || Failure::invalid_user("only root, SlurmUser or an administrator may do that");
        self.state.is_admin(caller).then_some(()).ok_or_else(denied)
    }

    fn adopt(&mut self, amendments: Amendments) {
        self.changes.records.insert(RecordKey::Amendments, Some(Record::Amendments(amendments.clone())));
        self.amendments = amendments;
        self.apply_configuration(HashMap::default());
        for index in 0..self.state.nodes.len() {
            if self.state.nodes[index].link == Link::Connected {
                self.compare_with_line(index);
            }
        }
    }

    /// Builds the configuration in force and all that follows from it. `saved` has the statuses of nodes not yet known.
    pub(super) fn apply_configuration(&mut self, mut saved: HashMap<Name, NodeStatus>) {
        let old = (self.state.topology.clone(), self.state.nodes.clone());
        let old_node = |name: &str| old.0.find(name).map(|index| (&old.0.nodes[index].spec, &old.1[index]));
        let mut config = self.amended_config();
        for spec in config.nodes.iter_mut().filter(|spec| spec.detect_gpus) {
            let status = old_node(&spec.name).map(|(_, node)| &node.status).or(saved.get(&spec.name));
            adopt_gpus(spec, status.and_then(|status| status.hardware.as_ref()).map_or(&[], |found| &found.gpus));
        }
        let topology = Topology::new(&config);
        let mut newly_described = Vec::new();
        let nodes = topology.nodes.iter().enumerate().map(|(index, machine)| {
            let (fresh, name) = (Node::new(machine, self.now), &machine.spec.name);
            let was = old_node(name);
            let is_known = saved.contains_key(name) && machine.spec.initial.is_some();
            if !is_known && was.is_none_or(|(spec, _)| spec.initial != machine.spec.initial) {
                newly_described.push(index);
            }
            Arc::new(match was {
                Some((_, node)) => Node { tenants: Vec::new(), profile: fresh.profile, ..Node::clone(node) },
                None => Node { status: saved.remove(name).unwrap_or_default(), ..fresh },
            })
        });
        self.state.nodes = Arc::new(nodes.collect());
        (self.state.config, self.state.topology) = (Arc::new(config), Arc::new(topology));
        self.state.licenses = Arc::new(self.state.all_licenses());
        self.state.plan = Arc::default();
        self.state.accounting.reconfigure(self.state.config.clone(), self.now);
        self.state.accounting.refresh(self.now);
        for index in newly_described {
            self.apply_initial_state(index);
        }
        self.reindex();
    }

    /// Enters every job anew into indexes that are empty or about to be.
    pub(super) fn reindex(&mut self) {
        self.state.tenures.clear();
        self.state.running_tasks.clear();
        (self.board, self.stale) = (None, true);
        for job in self.state.jobs.clone().values() {
            self.index(None, job);
        }
        self.queue.clear();
    }

    fn amended_config(&mut self) -> Config {
        let (file, amendments) = (&self.file_config, &mut self.amendments);
        let in_file = |name: &Name| file.partition(name).filter(|_| !amendments.deleted.contains(name));
        amendments.partitions.retain(|each| in_file(&each.name) == each.original.as_ref());
        amendments.nodes.retain(|each| file.nodes.contains(&each.original));

        let mut config = Config::clone(file);
        config.partitions.retain(|partition| !amendments.deleted.contains(&partition.name));
        // Each setting was tried when it was made. One that the file has since made wrong is left out.
        for each in &amendments.partitions {
            config.partitions.extend(each.original.is_none().then(|| config::new_partition(each.name.clone())));
            each.settings
                .iter()
                .for_each(|(key, value)| drop(config::set_partition(&mut config, &each.name, key, value)));
        }
        for each in &amendments.nodes {
            for spec in config.nodes.iter_mut().filter(|spec| spec.name == each.name) {
                each.settings.iter().for_each(|(key, value)| drop(config::set_node(spec, key, value)));
            }
        }
        config
    }

    fn apply_initial_state(&mut self, index: usize) {
        let initial = self.state.topology.nodes[index].spec.initial.clone();
        let initial = initial.map(|(state, reason)| (state, self.notice(NoticeCause::Configured, &reason)));
        let is_busy = initial.is_some()
            && self
                .state
                .jobs()
                .any(|job| job.run().is_some_and(|run| run.grant(self.state.topology.name(index)).is_some()));
        self.set_status(index, |status| {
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
}

/// Adds settings to a name's amendment. A key that is set anew needs none of its earlier values.
fn amend<T>(amendments: &mut Vec<Amendment<T>>, name: &Name, original: T, settings: &[(Name, String)]) {
    let position = amendments.iter().position(|each| each.name == *name).unwrap_or_else(|| {
        amendments.push(Amendment { name: name.clone(), original, settings: Vec::new() });
        amendments.len() - 1
    });
    let kept = &mut amendments[position].settings;
    for (key, value) in settings {
        let is_relative = key.ends_with(['+', '-']) || value.starts_with(['+', '-']);
        kept.retain(|(old, _)| is_relative || !old.eq_ignore_ascii_case(key));
        kept.push((key.clone(), value.clone()));
    }
}
