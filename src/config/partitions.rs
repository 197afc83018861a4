//! `PartitionName` and `NodeSet` lines.

use std::collections::{HashMap, HashSet};

use super::keys::SWITCHES;
use super::power::idle_time;
use super::settings::{Config, NodeSet};
use super::syntax::{ConfigError, Line, Warnings};
use super::table::{Key, Support, Table, missing, put, works};
use super::values::*;
use crate::model::text::{TextError, duration, hostlist};
use crate::model::{Memory, Name, NodeSpec, Oversubscribe, Partition, PartitionState, TimeLimit};

#[rustfmt::skip]
pub static KEYS: &[Key<Partition>] = &[
    works("Nodes", "", "Its nodes: a list, node sets, or ALL", |p, v| put(&mut p.nodes, hostlist::expand(v))),
    works("Default", "NO", "Takes the jobs that name no partition", |p, v| put(&mut p.is_default, yes_no(v))),
    works("State", "UP", "UP, DOWN, DRAIN or INACTIVE", |p, v| put(&mut p.state, choice(v, &STATES))),
    works("Hidden", "NO", "Left out of sinfo and squeue without --all", |p, v| put(&mut p.hidden, yes_no(v))),
    works("MaxTime", "UNLIMITED", "The longest time limit", |p, v| put(&mut p.max_time, duration::parse_limit(v))),
    works("DefaultTime", "", "The limit of a job that names none", |p, v| put(&mut p.default_time, default_time(v))),
    works("OverTimeLimit", "", "In place of the cluster's",
        |p, v| put(&mut p.over_time_limit, unless_none(v, allowance))),
    works("MinNodes", "0", "The fewest nodes of a job", |p, v| put(&mut p.min_nodes, count(v))),
    works("MaxNodes", "UNLIMITED", "The most nodes of a job", |p, v| put(&mut p.max_nodes, ceiling(v))),
    works("MaxCPUsPerNode", "UNLIMITED", "The most CPUs of a node that its jobs use together",
        |p, v| put(&mut p.max_cpus_per_node, ceiling(v))),
    works("MaxCPUsPerSocket", "UNLIMITED", "The most CPUs of a socket that its jobs use together",
        |p, v| put(&mut p.max_cpus_per_socket, ceiling(v))),
    works("DefMemPerCPU", "", "In place of the cluster's", |p, v| set_memory(&mut p.default_memory, Memory::PerCpu, v)),
    works("DefMemPerNode", "", "In place of the cluster's",
        |p, v| set_memory(&mut p.default_memory, Memory::PerNode, v)),
    works("MaxMemPerCPU", "", "In place of the cluster's", |p, v| set_memory(&mut p.max_memory, Memory::PerCpu, v)),
    works("MaxMemPerNode", "", "In place of the cluster's", |p, v| set_memory(&mut p.max_memory, Memory::PerNode, v)),
    works("DefCpuPerGPU", "", "In place of the cluster's", |p, v| put(&mut p.default_cpus_per_gpu, nonzero(v))),
    works("DefMemPerGPU", "", "In place of the cluster's", |p, v| put(&mut p.default_memory_per_gpu, megabytes(v))),
    works("PriorityTier", "1", "Jobs of a higher tier go first, and may preempt",
        |p, v| put(&mut p.priority_tier, rank(v))),
    works("PriorityJobFactor", "1", "Its part in a job's priority", |p, v| put(&mut p.priority_job_factor, rank(v))),
    works("Priority", "", "Old way to set PriorityTier and PriorityJobFactor",
        |p, v| put(&mut p.priority_tier, rank(v)).and(put(&mut p.priority_job_factor, rank(v)))),
    works("PreemptMode", "", "What happens to its jobs when preempted",
        |p, v| put(&mut p.preempt_mode, preempt_mode(v).map(|(mode, _)| mode))),
    works("GraceTime", "0", "Seconds that a preempted job is given", |p, v| put(&mut p.grace_time, seconds(v))),
    works("OverSubscribe", "NO", "NO, EXCLUSIVE, YES[:N] or FORCE[:N]", |p, v| put(&mut p.oversubscribe, sharing(v))),
    works("Shared", "", "Old name of OverSubscribe", |p, v| put(&mut p.oversubscribe, sharing(v))),
    works("ExclusiveUser", "NO", "A node runs one user's jobs at a time", |p, v| put(&mut p.exclusive_user, yes_no(v))),
    works("LLN", "NO", "The emptiest nodes are used first", |p, v| put(&mut p.least_loaded, yes_no(v))),
    works("RootOnly", "NO", "Only root may submit", |p, v| put(&mut p.root_only, yes_no(v))),
    works("DisableRootJobs", "", "Root may not submit", |p, v| put(&mut p.disable_root_jobs, yes_no(v))),
    works("ReqResv", "NO", "Jobs need a reservation", |p, v| put(&mut p.requires_reservation, yes_no(v))),
    works("Alternate", "", "Takes its jobs while it is closed", |p, v| put(&mut p.alternate, optional::<Name>(v))),
    works("QOS", "", "A QOS whose limits apply to all its jobs",
        |p, v| put(&mut p.qos, unless_none(&v.to_lowercase(), |name| Ok(Name::from(name))))),
    works("AllowAccounts", "ALL", "Who may use it", |p, v| put(&mut p.allow_accounts, only(&v.to_lowercase()))),
    works("DenyAccounts", "", "Who may not use it", |p, v| put(&mut p.deny_accounts, names(&v.to_lowercase()))),
    works("AllowQos", "ALL", "The QOS that may use it", |p, v| put(&mut p.allow_qos, only(&v.to_lowercase()))),
    works("DenyQos", "", "The QOS that may not use it", |p, v| put(&mut p.deny_qos, names(&v.to_lowercase()))),
    works("AllowGroups", "ALL", "The Unix groups that may use it", |p, v| put(&mut p.allow_groups, only(v))),
    works("AllocNodes", "ALL", "The hosts that jobs may come from", |p, v| put(&mut p.submit_hosts, only(v))),
    works("TRESBillingWeights", "", "What each resource costs in fair share",
        |p, v| put(&mut p.billing, unless_none(v, weights))),
    missing("SelectTypeParameters", "the cluster's setting applies to every partition"),
    missing("CpuBind", "use srun --cpu-bind"),
    missing("ExclusiveTopo", SWITCHES),
    works("PowerDownOnIdle", "", "Its nodes are switched off after each job",
        |p, v| put(&mut p.power.get_or_insert_default().stops_after_jobs, yes_no(v))),
    works("ResumeTimeout", "", "In place of the cluster's",
        |p, v| put(&mut p.power.get_or_insert_default().resume_timeout, seconds(v))),
    works("SuspendTime", "", "In place of the cluster's",
        |p, v| put(&mut p.power.get_or_insert_default().suspend_time, idle_time(v))),
    works("SuspendTimeout", "", "In place of the cluster's",
        |p, v| put(&mut p.power.get_or_insert_default().suspend_timeout, seconds(v))),
];

const STATES: [(&str, PartitionState); 4] = [
    ("UP", PartitionState::Up),
    ("DOWN", PartitionState::Down),
    ("DRAIN", PartitionState::Drain),
    ("INACTIVE", PartitionState::Inactive),
];

fn rank(text: &str) -> Result<u32, TextError> {
    count_within(text, 0, 65_533)
}

fn unless_none<T>(text: &str, read: fn(&str) -> Result<T, TextError>) -> Result<Option<T>, TextError> {
    let is_none = ["", "none", "n/a"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_none { Ok(None) } else { read(text).map(Some) }
}

fn default_time(text: &str) -> Result<Option<TimeLimit>, TextError> {
    unless_none(text, duration::parse_limit)
}

/// `ALL` is the empty list.
fn only(text: &str) -> Result<Vec<Name>, TextError> {
    match text {
        _ if text.eq_ignore_ascii_case("all") => Ok(Vec::new()),
        _ if text.contains('[') => hostlist::expand(text),
        _ => names(text),
    }
}

fn sharing(text: &str) -> Result<Oversubscribe, TextError> {
    use Oversubscribe::*;
    let (word, jobs) = text.split_once(':').unwrap_or((text, "4"));
    let jobs = count_within(jobs, 1, 32_767)?;
    choice(word, &[("NO", No), ("EXCLUSIVE", Exclusive), ("YES", Yes(jobs)), ("FORCE", Force(jobs))])
}

/// With every default, and no nodes.
pub fn new_partition(name: impl Into<Name>) -> Partition {
    Partition { name: name.into(), ..KEYS.defaults() }
}

/// Applies one `Key=value` of a partition's line, or nothing if it is refused.
pub fn set_partition(config: &mut Config, name: &str, key: &str, value: &str) -> Result<(), String> {
    let mut partition = config.partition(name).ok_or_else(|| format!("there is no partition {name}"))?.clone();
    let row = KEYS.named(key)?;
    if row.support == Support::Missing {
        return Err(format!("{} is not supported: {}", row.name, row.about));
    }
    row.apply(&mut partition, value)?;
    if row.name == "Nodes" {
        partition.nodes = resolve(&partition.nodes, &config.nodes, &current_sets(config))?;
    }
    store(config, partition);
    Ok(())
}

/// Only one partition is the default: the last to say so.
fn store(config: &mut Config, partition: Partition) {
    config.partitions.iter_mut().for_each(|other| other.is_default &= !partition.is_default);
    match config.partitions.iter_mut().find(|other| other.name == partition.name) {
        Some(old) => *old = partition,
        None => config.partitions.push(partition),
    }
}

type NodeSets = HashMap<Name, Vec<Name>>;

/// The file's sets, with the nodes that have been created since.
fn current_sets(config: &Config) -> NodeSets {
    let members = |set: &NodeSet| -> Vec<Name> {
        let has_joined = |node: &&NodeSpec| node.is_dynamic && set.features.iter().any(|it| node.features.contains(it));
        set.nodes.iter().chain(config.nodes.iter().filter(has_joined).map(|node| &node.name)).cloned().collect()
    };
    config.node_sets.iter().map(|(name, set)| (name.clone(), members(set))).collect()
}

/// The names, each once, with a set's nodes in place of its name. A node goes before a set of the same name, and
/// an empty set stays as it is.
pub fn expand_node_sets(config: &Config, names: &[Name]) -> Vec<Name> {
    if !names.iter().any(|name| config.node_sets.contains_key(name)) {
        return names.to_vec();
    }
    let mut sets = current_sets(config);
    sets.retain(|name, members| !members.is_empty() && config.nodes.iter().all(|node| node.name != *name));
    let members = |name| sets.get(name).map_or(std::slice::from_ref(name), Vec::as_slice);
    let mut seen: HashSet<&Name> = HashSet::new();
    names.iter().flat_map(members).filter(|name| seen.insert(*name)).cloned().collect()
}

/// The nodes that the names stand for, in the cluster's order.
fn resolve(names: &[Name], nodes: &[NodeSpec], sets: &NodeSets) -> Result<Vec<Name>, String> {
    let is_all = names.iter().any(|name| name.eq_ignore_ascii_case("ALL"));
    let members = |name| sets.get(name).map_or(std::slice::from_ref(name), Vec::as_slice);
    let mut wanted: HashSet<&Name> = names.iter().filter(|_| !is_all).flat_map(members).collect();
    let found = nodes.iter().filter(|node| wanted.remove(&node.name) || is_all).map(|node| node.name.clone()).collect();
    let mut unknown: Vec<_> = wanted.into_iter().collect();
    unknown.sort_by(|left, right| hostlist::compare(left, right));
    match unknown[..] {
        [] => Ok(found),
        _ => Err(format!("Nodes: no NodeName line defines {}; add one, or correct the name", hostlist::fold(unknown))),
    }
}

fn node_sets(lines: &[Line], nodes: &[NodeSpec]) -> Result<NodeSets, ConfigError> {
    let mut sets = NodeSets::new();
    for line in lines {
        let Some((name, pairs)) = line.about("NodeSet") else { continue };
        let mut members = Vec::new();
        for pair in pairs {
            if pair.is("Nodes") {
                members.extend(hostlist::expand(&pair.value).map_err(|problem| line.error(problem))?);
            } else if pair.is("Feature") || pair.is("Features") {
                let has_it = |node: &&NodeSpec| node.features.iter().any(|feature| *feature == pair.value);
                members.extend(nodes.iter().filter(has_it).map(|node| node.name.clone()));
            } else {
                return Err(line.error(format_args!("a NodeSet takes Nodes and Feature, not {}", pair.key)));
            }
        }
        sets.insert(name.into(), resolve(&members, nodes, &sets).map_err(|problem| line.error(problem))?);
    }
    Ok(sets)
}

/// The features by which a node is in the set of this name, if there is such a set.
fn set_features<'a>(lines: &'a [Line], name: &'a str) -> impl Iterator<Item = Name> {
    let pairs = lines.iter().filter_map(|line| line.about("NodeSet")).filter(move |(set, _)| *set == name);
    pairs.flat_map(|(_, pairs)| pairs).filter(|pair| !pair.is("Nodes")).map(|pair| pair.value.as_str().into())
}

pub fn read(
    lines: &[Line],
    config: &mut Config,
    disable_root_jobs: bool,
    warnings: &mut Warnings,
) -> Result<(), ConfigError> {
    let sets = node_sets(lines, &config.nodes)?;
    let mut defaults = Partition { disable_root_jobs, ..new_partition("") };
    for line in lines {
        let Some((name, pairs)) = line.about("PartitionName") else { continue };
        let mut partition = Partition { name: name.into(), ..defaults.clone() };
        KEYS.apply(&mut partition, line, pairs, warnings)?;
        if name.eq_ignore_ascii_case("DEFAULT") {
            defaults = partition;
            continue;
        }
        if name.is_empty() || name.contains([',', '=']) || config.partition(name).is_some() {
            return Err(
                line.error(format_args!("`{name}` cannot name this partition; give it one word that no other has"))
            );
        }
        if partition.is_default && config.partitions.iter().any(|other| other.is_default) {
            warnings.add(line, format_args!("several partitions say Default=YES, and {name} is the last"));
        }
        if partition.default_time.take_if(|default| *default > partition.max_time).is_some() {
            warnings.add(line, format_args!("the DefaultTime of {name} is over its MaxTime, which is used instead"));
        }
        for listed in partition.nodes.iter().filter(|name| sets.contains_key(*name) || name.eq_ignore_ascii_case("ALL"))
        {
            let features = set_features(lines, listed).map(Some);
            let joins = listed.eq_ignore_ascii_case("ALL").then_some(None).into_iter().chain(features);
            config.dynamic.joins.extend(joins.map(|feature| (partition.name.clone(), feature)));
        }
        partition.nodes = resolve(&partition.nodes, &config.nodes, &sets).map_err(|problem| line.error(problem))?;
        store(config, partition);
    }
    for (name, nodes) in sets {
        let features = set_features(lines, &name).collect();
        config.node_sets.insert(name, NodeSet { nodes, features });
    }
    Ok(())
}
