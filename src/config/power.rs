//! Power saving, reboots, and nodes that are added while the cluster runs.

use std::path::PathBuf;

use super::values::{choice, count};
use crate::model::text::{TextError, duration, hostlist, items};
use crate::model::{Name, Partition, Seconds, TimeLimit};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PowerSettings {
    /// One of the programs cannot be run, so idle nodes are left on. Those that are off stay known as off.
    pub is_paused: bool,
    pub suspend_program: Option<PathBuf>,
    pub resume_program: Option<PathBuf>,
    pub resume_fail_program: Option<PathBuf>,
    pub suspend_time: TimeLimit,
    pub suspend_timeout: Seconds,
    pub resume_timeout: Seconds,
    /// Nodes a minute; zero is any number.
    pub suspend_rate: u32,
    pub resume_rate: u32,
    pub kept_nodes: Vec<KeptNodes>,
    pub kept_partitions: Vec<Name>,
    pub kept_states: Vec<KeptState>,
    /// `idle_on_node_suspend`: a node that is switched off is no longer down or drained.
    pub forgives_on_suspend: bool,
    pub reboots_from_controller: bool,
    /// `cloud_reg_addrs`: a cloud node is reached at the address that its agent dials from.
    pub learns_cloud_addresses: bool,
}

/// One part of `SuspendExcNodes`.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptNodes {
    pub nodes: Vec<Name>,
    /// Only so many of them are kept on and idle.
    pub count: Option<u32>,
}

/// A word of `SuspendExcStates`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeptState {
    Cloud,
    Down,
    Drain,
    Dynamic,
    Maintenance,
    NotResponding,
    Planned,
    Reserved,
}

/// What holds for one node, by its partitions or else by the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PowerTimes {
    /// `None` if it is never switched off for being idle.
    pub suspend_time: Option<Seconds>,
    pub suspend_timeout: Seconds,
    pub resume_timeout: Seconds,
    /// `PowerDownOnIdle`: it is switched off after each job.
    pub stops_after_jobs: bool,
}

/// What a node that is created later needs of the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DynamicSettings {
    /// `MaxNodeCount`, if the file gives one.
    pub most_nodes: Option<u32>,
    /// The partitions that take such a node, each if it has the feature. `None` is `Nodes=ALL`.
    pub joins: Vec<(Name, Option<Name>)>,
}

impl PowerSettings {
    pub fn is_on(&self) -> bool {
        self.suspend_program.is_some() && self.resume_program.is_some()
    }

    /// Where a node's partitions differ, the longest time counts.
    pub fn times<'a>(&self, node: &Name, partitions: impl Iterator<Item = &'a Partition> + Clone) -> PowerTimes {
        let own = partitions.clone().filter_map(|partition| partition.power.as_deref());
        let is_kept = partitions.clone().any(|partition| self.kept_partitions.contains(&partition.name))
            || self.kept_nodes.iter().any(|kept| kept.count.is_none() && kept.nodes.contains(node));
        let is_saved = self.is_on() && !self.is_paused && !is_kept;
        let suspend_time = own.clone().filter_map(|each| each.suspend_time).max().unwrap_or(self.suspend_time);
        PowerTimes {
            suspend_time: suspend_time.seconds().filter(|_| is_saved),
            suspend_timeout: own.clone().filter_map(|each| each.suspend_timeout).max().unwrap_or(self.suspend_timeout),
            resume_timeout: own.clone().filter_map(|each| each.resume_timeout).max().unwrap_or(self.resume_timeout),
            stops_after_jobs: is_saved && own.clone().any(|each| each.stops_after_jobs),
        }
    }
}

/// Seconds, or a word for never.
pub fn idle_time(text: &str) -> Result<TimeLimit, TextError> {
    if duration::is_unlimited(text) || text.eq_ignore_ascii_case("none") {
        return Ok(TimeLimit::Unlimited);
    }
    count(text).map(TimeLimit::Seconds)
}

/// `a[1-4]:2,b[1-8]:3,c1`. A count is for all the nodes since the last count.
pub fn kept_nodes(text: &str) -> Result<Vec<KeptNodes>, TextError> {
    let (mut all, mut rest) = (Vec::new(), text);
    while let Some((list, after)) = rest.split_once(':') {
        let number;
        (number, rest) = after.split_once(',').unwrap_or((after, ""));
        all.push(KeptNodes { nodes: hostlist::expand(list)?, count: Some(count(number)?) });
    }
    if !rest.is_empty() {
        all.push(KeptNodes { nodes: hostlist::expand(rest)?, count: None });
    }
    Ok(all)
}

pub fn kept_states(text: &str) -> Result<Vec<KeptState>, TextError> {
    use KeptState::*;
    let words = [
        ("CLOUD", Some(Cloud)),
        ("DOWN", Some(Down)),
        ("DRAIN", Some(Drain)),
        ("FAIL", Some(Drain)),
        ("INVALID_REG", Some(Drain)),
        ("DYNAMIC_NORM", Some(Dynamic)),
        ("DYNAMIC_FUTURE", None),
        ("MAINTENANCE", Some(Maintenance)),
        ("MAINT", Some(Maintenance)),
        ("NOT_RESPONDING", Some(NotResponding)),
        ("PERFCTRS", None),
        ("PLANNED", Some(Planned)),
        ("RESERVED", Some(Reserved)),
    ];
    items(text).filter_map(|word| choice(word, &words).transpose()).collect()
}
