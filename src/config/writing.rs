//! The text of a `slurm.conf` that would give the cluster as it stands.

use std::fmt::Display;

use super::cluster::{NULL, styled};
use super::keys;
use super::table::{Style, Table};
use crate::model::text::{duration, hostlist};
use crate::model::{
    GresSpec, InitialState, Memory, Name, NodeSpec, Oversubscribe, Partition, PartitionState, PreemptMode, TimeLimit,
};

/// `shown` are the rows of `scontrol show config`. Keys that have their default are left out.
pub fn file_text<'a>(
    shown: &[(String, String)],
    nodes: impl IntoIterator<Item = &'a NodeSpec>,
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> String {
    let nodes = Vec::from_iter(nodes);
    // Where the file has no `MaxNodeCount`, its row is the number of nodes.
    let is_implied = |name: &str, value: &str| {
        name == "MaxNodeCount" && value.parse::<usize>().is_ok_and(|most| most <= nodes.len())
    };
    let settings = shown.iter().filter(|(name, value)| !is_implied(name, value));
    let lines = settings
        .filter_map(|(name, value)| cluster_line(name, value))
        .chain(nodes.iter().copied().map(node_line))
        .chain(nodes.iter().copied().filter_map(down_line))
        .chain(partitions.into_iter().map(partition_line));
    lines.map(|line| line.pairs.join(" ") + "\n").collect()
}

#[derive(Default)]
struct Line {
    pairs: Vec<String>,
}

impl Line {
    /// An empty value is left out.
    fn set(&mut self, key: &str, value: impl Display) {
        let value = value.to_string().replace(char::is_control, " ").replace('#', "\\#");
        let is_quoted_list = value.starts_with('"') && value.contains("\",") && value.matches('"').count() % 2 == 0;
        let is_word = !value.contains(['"', '\\']) || is_quoted_list;
        if value.contains(char::is_whitespace) || !is_word {
            self.pairs.push(format!("{key}=\"{}\"", value.replace('"', "'")));
        } else if !value.is_empty() {
            self.pairs.push(format!("{key}={value}"));
        }
    }

    fn set_some(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    fn set_unless<T: Display + PartialEq>(&mut self, key: &str, value: T, default: T) {
        self.set_some(key, (value != default).then_some(value));
    }

    fn set_flag(&mut self, key: &str, is_on: bool) {
        self.set_some(key, is_on.then_some("YES"));
    }

    fn set_list(&mut self, key: &str, names: &[Name]) {
        self.set(key, names.join(","));
    }

    fn set_initial(&mut self, (state, reason): &(InitialState, Name)) {
        let state = match state {
            InitialState::Down => "DOWN",
            InitialState::Drain => "DRAIN",
            InitialState::Future => "FUTURE",
        };
        self.set("State", state);
        self.set("Reason", reason);
    }

    /// `stem` is `DefMem` or `MaxMem`.
    fn set_memory(&mut self, stem: &str, memory: Option<Memory>) {
        match memory {
            Some(Memory::PerCpu(megabytes)) => self.set(&format!("{stem}PerCPU"), megabytes),
            Some(Memory::PerNode(megabytes)) => self.set(&format!("{stem}PerNode"), megabytes),
            Some(Memory::PerGpu(_)) | None => {}
        }
    }
}

/// `None` also for a row that only reports, such as `BOOT_TIME`.
fn cluster_line(row: &str, shown: &str) -> Option<Line> {
    let key = keys::all().named(row.split('[').next()?).ok()?;
    if shown == NULL || shown == styled(key.default, key.style) {
        return None;
    }
    let value = match key.style {
        Style::Unit(unit) => shown.trim_end_matches(unit).trim_end(),
        _ => shown,
    };
    let mut line = Line::default();
    line.set(key.name, value);
    Some(line)
}

fn node_line(node: &NodeSpec) -> Line {
    let mut line = Line::default();
    line.set("NodeName", &node.name);
    line.set_unless("NodeHostname", &node.hostname, &node.name);
    line.set_unless("NodeAddr", &node.address, &node.hostname);
    line.set("Port", node.port);
    line.set("CPUs", node.cpus);
    line.set_unless("Boards", node.boards, 1);
    line.set("SocketsPerBoard", node.sockets / node.boards.max(1));
    line.set("CoresPerSocket", node.cores_per_socket);
    line.set("ThreadsPerCore", node.threads_per_core);
    line.set("RealMemory", node.memory_mb);
    line.set_unless("MemSpecLimit", node.reserved_memory_mb, 0);
    line.set("CpuSpecList", &node.reserved_cpus);
    line.set_unless("TmpDisk", node.tmp_disk_mb, 0);
    line.set_unless("Weight", node.weight, 1);
    line.set_list("Features", &node.features);
    line.set("Gres", Vec::from_iter(node.gres.iter().map(gres)).join(","));
    line.set_some("Comment", node.comment.as_ref());
    if node.is_cloud {
        line.set("State", "CLOUD");
    } else if let Some(initial) = &node.initial {
        line.set_initial(initial);
    }
    line
}

/// A cloud node's own line has no room for a second state.
fn down_line(node: &NodeSpec) -> Option<Line> {
    let initial = node.initial.as_ref().filter(|_| node.is_cloud)?;
    let mut line = Line::default();
    line.set("DownNodes", &node.name);
    line.set_initial(initial);
    Some(line)
}

fn gres(spec: &GresSpec) -> String {
    let kind = spec.kind.as_ref().map(|kind| format!(":{kind}")).unwrap_or_default();
    format!("{}{kind}{}:{}", spec.name, if spec.inexhaustible { ":no_consume" } else { "" }, spec.count)
}

fn partition_line(partition: &Partition) -> Line {
    let time = |limit: TimeLimit| limit.seconds().map_or("UNLIMITED".into(), duration::long);
    let mut line = Line::default();
    line.set("PartitionName", &partition.name);
    line.set("Nodes", hostlist::fold(&partition.nodes));
    line.set_flag("Default", partition.is_default);
    line.set("State", state(partition.state));
    line.set_flag("Hidden", partition.hidden);
    line.set("MaxTime", time(partition.max_time));
    line.set_some("DefaultTime", partition.default_time.map(time));
    line.set_some("OverTimeLimit", partition.over_time_limit.map(time));
    line.set_unless("MinNodes", partition.min_nodes, 0);
    line.set_some("MaxNodes", partition.max_nodes);
    line.set_some("MaxCPUsPerNode", partition.max_cpus_per_node);
    line.set_some("MaxCPUsPerSocket", partition.max_cpus_per_socket);
    line.set_memory("DefMem", partition.default_memory);
    line.set_memory("MaxMem", partition.max_memory);
    line.set_some("DefCpuPerGPU", partition.default_cpus_per_gpu);
    line.set_some("DefMemPerGPU", partition.default_memory_per_gpu);
    line.set_unless("PriorityTier", partition.priority_tier, 1);
    line.set_unless("PriorityJobFactor", partition.priority_job_factor, 1);
    line.set_some("PreemptMode", partition.preempt_mode.map(preempt_mode));
    line.set_unless("GraceTime", partition.grace_time, 0);
    match partition.oversubscribe {
        Oversubscribe::No => {}
        Oversubscribe::Exclusive => line.set("OverSubscribe", "EXCLUSIVE"),
        Oversubscribe::Yes(jobs) => line.set("OverSubscribe", format_args!("YES:{jobs}")),
        Oversubscribe::Force(jobs) => line.set("OverSubscribe", format_args!("FORCE:{jobs}")),
    }
    line.set_flag("ExclusiveUser", partition.exclusive_user);
    line.set_flag("LLN", partition.least_loaded);
    line.set_flag("RootOnly", partition.root_only);
    // Its default is the cluster's.
    line.set("DisableRootJobs", if partition.disable_root_jobs { "YES" } else { "NO" });
    line.set_flag("ReqResv", partition.requires_reservation);
    line.set_some("Alternate", partition.alternate.as_ref());
    line.set_some("QOS", partition.qos.as_ref());
    line.set_list("AllowAccounts", &partition.allow_accounts);
    line.set_list("DenyAccounts", &partition.deny_accounts);
    line.set_list("AllowQos", &partition.allow_qos);
    line.set_list("DenyQos", &partition.deny_qos);
    line.set_list("AllowGroups", &partition.allow_groups);
    line.set_list("AllocNodes", &partition.submit_hosts);
    line.set_some("TRESBillingWeights", partition.billing.as_ref().map(|weights| &weights.text));
    if let Some(power) = &partition.power {
        let idle_time = |limit: TimeLimit| limit.seconds().map_or("INFINITE".into(), |seconds| seconds.to_string());
        line.set_some("SuspendTime", power.suspend_time.map(idle_time));
        line.set_some("SuspendTimeout", power.suspend_timeout);
        line.set_some("ResumeTimeout", power.resume_timeout);
        line.set_flag("PowerDownOnIdle", power.stops_after_jobs);
    }
    line
}

fn state(state: PartitionState) -> &'static str {
    match state {
        PartitionState::Up => "UP",
        PartitionState::Down => "DOWN",
        PartitionState::Drain => "DRAIN",
        PartitionState::Inactive => "INACTIVE",
    }
}

fn preempt_mode(mode: PreemptMode) -> &'static str {
    match mode {
        PreemptMode::Off => "OFF",
        PreemptMode::Suspend => "SUSPEND",
        PreemptMode::Requeue => "REQUEUE",
        PreemptMode::Cancel => "CANCEL",
    }
}
