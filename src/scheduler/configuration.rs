//! The configuration in force: the file's, with what administrators have set since.

use std::sync::Arc;

use super::records::{Amendment, Amendments};
use crate::config::{self, Config};
use crate::model::text::hostlist;
use crate::model::{Name, NodeSpec, Partition};

pub struct Configuration {
    /// As the files have it, without amendments or detected GPUs.
    pub file: Arc<Config>,
    pub amendments: Amendments,
}

impl Configuration {
    /// Also forgets the amendments to lines that the file has changed since.
    pub fn in_force(&mut self) -> Config {
        let (file, amendments) = (&self.file, &mut self.amendments);
        let in_file = |name: &Name| file.partition(name).filter(|_| !amendments.deleted.contains(name));
        // Power saving is left out of both comparisons, as releases without it stored these lines without it.
        let plain = |line: Option<&Partition>| line.map(|line| Partition { power: None, ..line.clone() });
        amendments.partitions.retain(|each| {
            let (now, then) = (in_file(&each.name), each.original.as_ref());
            now == then || plain(now).as_ref() == then
        });
        amendments.nodes.retain(|each| {
            let line = file.nodes.iter().find(|line| line.name == each.name);
            line.is_some_and(|line| NodeSpec { is_cloud: each.original.is_cloud, ..line.clone() } == each.original)
        });
        amendments.created.retain(|created| file.nodes.iter().all(|line| line.name != created.name));
        let mut config = Config::clone(file);
        add_nodes(&mut config, &amendments.created);
        config.partitions.retain(|partition| !amendments.deleted.contains(&partition.name));
        // Each setting was tried when it was made. One that the file has since made wrong is left out.
        for each in &amendments.partitions {
            if each.original.is_none() {
                config.partitions.push(config::new_partition(each.name.clone()));
            }
            for (key, value) in &each.settings {
                let _ = config::set_partition(&mut config, &each.name, key, value);
            }
        }
        for each in &amendments.nodes {
            for spec in config.nodes.iter_mut().filter(|spec| spec.name == each.name) {
                for (key, value) in &each.settings {
                    let _ = config::set_node(spec, key, value);
                }
            }
        }
        config
    }
}

/// Adds settings to a name's amendment. A new value replaces the key's earlier ones, unless it is relative to them.
pub fn add_settings<T>(amendments: &mut Vec<Amendment<T>>, name: &Name, original: T, settings: &[(Name, String)]) {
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

/// Each joins the partitions that have all nodes, or a set of those with one of its features.
fn add_nodes(config: &mut Config, created: &[NodeSpec]) {
    if created.is_empty() {
        return;
    }
    config.nodes.extend_from_slice(created);
    config.nodes.sort_by(|left, right| hostlist::compare(&left.name, &right.name));
    for partition in &mut config.partitions {
        let joins = config.dynamic.joins.iter().filter(|(name, _)| *name == partition.name);
        let belongs = |node: &&NodeSpec| {
            joins.clone().any(|(_, feature)| feature.as_ref().is_none_or(|feature| node.features.contains(feature)))
        };
        partition.nodes.extend(created.iter().filter(belongs).map(|node| node.name.clone()));
        partition.nodes.sort_by(|left, right| hostlist::compare(left, right));
    }
}
