//! Settings that are valid, and together do what nobody would want.

use super::Findings;
use super::Level::{Note, Warning};
use crate::config::{BackfillOrder, Config, PreemptType};
use crate::model::text::{duration, hostlist};
use crate::model::{GPU, MPS, NodeSpec, Partition, PreemptMode, TimeLimit};

/// A weight this many times all the others leaves them only ties to break.
const DROWNING_RATIO: u64 = 20;

pub fn check(config: &Config, findings: &mut Findings) {
    layout(config, findings);
    weights(config, findings);
    defaults(config, findings);
    config.partitions.iter().for_each(|partition| billing(config, partition, findings));
    preemption(config, findings);
    enforcement(config, findings);
    gpus(config, findings);
}

fn gpus(config: &Config, findings: &mut Findings) {
    let has_mps = |node: &NodeSpec| node.gres.iter().any(|pool| pool.name == MPS);
    if let Some(nodes) = nodes_where(config, has_mps).filter(|_| config.agent.prolog.is_empty()) {
        let problem = format!("{nodes} have mps, and no Prolog starts its server, without which no share is enforced");
        findings.add_about("Prolog", Note, problem, "run `nvidia-cuda-mps-control -d` there, from a Prolog or at boot");
    }
    let ends_unwarned = |partition: &&Partition| {
        let limits = config.jobs.idle_gpus.of(&partition.name);
        limits.end.is_some_and(|end| limits.warn.is_none_or(|warn| warn >= end))
    };
    if let Some(partitions) = names(config.partitions.iter().filter(ends_unwarned)) {
        let problem = format!("jobs with idle GPUs are ended without a warning in {partitions}");
        findings.add_about(
            "SchedulerParameters",
            Warning,
            problem,
            "set gpu_idle_warn below gpu_idle_end in SchedulerParameters",
        );
    }
}

fn names<'a>(partitions: impl Iterator<Item = &'a Partition>) -> Option<String> {
    Some(partitions.map(|partition| partition.name.as_str()).collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
}

fn nodes_where(config: &Config, is_odd: impl Fn(&NodeSpec) -> bool) -> Option<String> {
    Some(hostlist::fold(config.nodes.iter().filter(|node| is_odd(node)).map(|node| &node.name)))
        .filter(|list| !list.is_empty())
}

fn layout(config: &Config, findings: &mut Findings) {
    if config.nodes.is_empty() {
        return findings.add_about(
            "NodeName",
            Warning,
            "the file defines no node, which will do only for an agent",
            "add NodeName and PartitionName lines",
        );
    }
    if !config.partitions.iter().any(|partition| partition.is_default) {
        findings.add_about(
            "Default",
            Warning,
            "no partition is the default, so jobs that name none are refused",
            "add Default=YES to one",
        );
    }
    let used: std::collections::HashSet<_> = config.partitions.iter().flat_map(|partition| &partition.nodes).collect();
    if let Some(nodes) = nodes_where(config, |node| !used.contains(&node.name)) {
        findings.add_about(
            "Nodes",
            Warning,
            format_args!("no partition has {nodes}"),
            "add them to a partition's Nodes",
        );
    }
    if let Some(nodes) = nodes_where(config, |node| node.memory_mb <= 1 && config.scheduling.memory_is_consumable) {
        let problem = format!("{nodes} have no RealMemory, so they count as 1 MB and refuse every --mem");
        findings.add_about(
            "RealMemory",
            Warning,
            problem,
            "set RealMemory to a little under the total that `free -m` shows",
        );
    }
}

fn weights(config: &Config, findings: &mut Findings) {
    let priority = &config.priority;
    if !priority.multifactor {
        return;
    }
    let (age, size, fair_share) = (priority.weight_age, priority.weight_job_size, priority.weight_fair_share);
    let tres = priority.weight_tres.weights.iter().map(|(_, weight)| *weight as u64).fold(0, u64::saturating_add);
    let chosen = [
        ("Age", age),
        ("FairShare", fair_share),
        ("QOS", priority.weight_qos),
        ("Partition", priority.weight_partition),
    ];
    let strongest = chosen.into_iter().max_by_key(|(_, weight)| *weight).filter(|(_, weight)| *weight > 0);
    for (name, weight) in [("JobSize", size.into()), ("TRES", tres)] {
        if let Some((other, next)) = strongest.filter(|(_, next)| weight >= u64::from(*next) * DROWNING_RATIO) {
            let times = weight / u64::from(next);
            let problem = format!(
                "PriorityWeight{name} is {times} times the next weight, {other}'s, so size alone orders the queue"
            );
            findings.add_about(
                &format!("PriorityWeight{name}"),
                Warning,
                problem,
                format_args!("lower it to {next} or less; reservations already protect large jobs"),
            );
        }
    }
    if fair_share > 0 && age >= fair_share && priority.max_age > 0 {
        let wait = duration::long(priority.max_age.saturating_mul(fair_share.into()) / i64::from(age));
        let problem =
            format!("age overtakes fair share: after waiting {wait}, the heaviest user's job outranks a new user's");
        findings.add_about(
            "PriorityWeightAge",
            Warning,
            problem,
            format_args!("lower PriorityWeightAge to {} or less", fair_share / 10),
        );
    }
    let (others, top) = (
        u64::from(age.max(size).max(fair_share)).max(tres),
        [("QOS", priority.weight_qos), ("Partition", priority.weight_partition)],
    );
    for (name, _) in top.iter().filter(|(_, weight)| others > 0 && u64::from(*weight) >= others * DROWNING_RATIO) {
        findings.add_about(
            &format!("PriorityWeight{name}"),
            Note,
            format_args!("PriorityWeight{name} drowns the other weights, which only order jobs of one {name}"),
            "",
        );
    }
    if fair_share > 0 && priority.decay_half_life == 0 && priority.usage_reset == "NONE" {
        findings.add_about(
            "PriorityDecayHalfLife",
            Warning,
            "past usage neither fades nor is cleared",
            "set PriorityDecayHalfLife=7-0 or PriorityUsageResetPeriod",
        );
    }
}

fn defaults(config: &Config, findings: &mut Findings) {
    let lacks_memory = |partition: &&Partition| partition.default_memory.or(config.jobs.default_memory).is_none();
    if let Some(list) =
        names(config.partitions.iter().filter(lacks_memory)).filter(|_| config.scheduling.memory_is_consumable)
    {
        let share =
            config.nodes.iter().map(|node| node.memory_mb / u64::from(node.cpus.max(1))).min().unwrap_or(0).max(1);
        let problem = format!("no default memory in {list}: a job without --mem takes all of a node's");
        findings.add_about("DefMemPerCPU", Warning, problem, format_args!("set DefMemPerCPU={share}"));
    }
    let lacks_time =
        |partition: &&Partition| partition.default_time.unwrap_or(partition.max_time) == TimeLimit::Unlimited;
    if let Some(list) = names(config.partitions.iter().filter(lacks_time)) {
        let problem =
            format!("no default time in {list}: a job without --time has no end, and start times are guesses");
        findings.add_about("DefaultTime", Warning, problem, "set DefaultTime on each of these partitions");
    }
    if !config.scheduling.backfill && config.scheduling.backfill_order == BackfillOrder::Responsive {
        let problem = "backfill_order=responsive has no effect under sched/builtin";
        findings.add(Warning, problem, "set SchedulerType=sched/backfill");
    }
}

fn billing(config: &Config, partition: &Partition, findings: &mut Findings) {
    let own: std::collections::HashSet<_> = partition.nodes.iter().collect();
    let gres = config.nodes.iter().filter(|node| own.contains(&node.name)).flat_map(|node| &node.gres);
    let has_gpus = gres.into_iter().any(|gres| gres.name == GPU);
    let weights = match &partition.billing {
        Some(billing) => &billing.weights[..],
        None if config.priority.weight_fair_share > 0 && has_gpus => &[("cpu".into(), 1.0)],
        None => return,
    };
    let is_billed = |name: &str| weights.iter().any(|(each, _)| each.split(':').next() == Some(name));
    let memory = partition.billing.is_some() && config.scheduling.memory_is_consumable;
    let scheduled = [("cpu", "CPU=1", true), ("mem", "Mem=0.25G", memory), ("gres/gpu", "GRES/gpu=8", has_gpus)];
    for (name, example, _) in scheduled.iter().filter(|(name, _, is_scheduled)| *is_scheduled && !is_billed(name)) {
        let problem = format!("partition {} does not bill {name}, so using it costs no fair share", partition.name);
        findings.add_about(
            "TRESBillingWeights",
            Warning,
            problem,
            format_args!("add a weight such as {example} to its TRESBillingWeights"),
        );
    }
    let is_untracked =
        |name: &&crate::model::Name| name.starts_with("gres/") && !config.accounting.tracked.contains(name);
    for name in weights.iter().map(|(name, _)| name).filter(is_untracked) {
        let problem = format!("partition {} bills {name}, which accounts do not count", partition.name);
        findings.add_about(
            "AccountingStorageTRES",
            Warning,
            problem,
            format_args!("add {name} to AccountingStorageTRES"),
        );
    }
}

fn preemption(config: &Config, findings: &mut Findings) {
    let scheduling = &config.scheduling;
    let mut modes =
        config.partitions.iter().filter_map(|partition| partition.preempt_mode).chain([scheduling.preempt_mode]);
    if scheduling.preempt_type == PreemptType::None && modes.any(|mode| mode != PreemptMode::Off) {
        findings.add_about(
            "PreemptType",
            Warning,
            "PreemptMode is set and PreemptType is not, so nothing is preempted",
            "set PreemptType=preempt/partition_prio or preempt/qos",
        );
    }
    let mut tiers = config.partitions.windows(2).map(|pair| pair[0].priority_tier == pair[1].priority_tier);
    if scheduling.preempt_type == PreemptType::PartitionTier && tiers.all(|is_same| is_same) {
        findings.add_about(
            "PriorityTier",
            Warning,
            "all partitions have one PriorityTier, so none preempts another",
            "raise the tier of the one that should",
        );
    }
}

fn enforcement(config: &Config, findings: &mut Findings) {
    let cgroups = config.agent.cgroups.clone().unwrap_or_default();
    let has_gpus = config.nodes.iter().flat_map(|node| &node.gres).any(|gres| gres.name == GPU);
    let limits = [
        ("CPUs", "ConstrainCores", cgroups.constrain_cores),
        ("memory", "ConstrainRAMSpace", cgroups.constrain_ram),
        ("GPUs", "ConstrainDevices", cgroups.constrain_devices || !has_gpus),
    ];
    let (what, keys): (Vec<_>, Vec<_>) =
        limits.iter().filter(|limit| !limit.2).map(|limit| (limit.0, format!("{}=yes", limit.1))).unzip();
    if !what.is_empty() {
        let problem = format!("not enforced: a job can use more {} than it was given", what.join(", "));
        findings.add_about(
            "TaskPlugin",
            Warning,
            problem,
            format_args!("set TaskPlugin=task/cgroup, and {} in cgroup.conf", keys.join(", ")),
        );
    }
    if !config.accounting.enforce_limits {
        findings.add_about(
            "AccountingStorageEnforce",
            Note,
            "not enforced: the limits of accounts and QOS",
            "set AccountingStorageEnforce=limits,qos if you use them",
        );
    }
}
