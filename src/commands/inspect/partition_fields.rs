//! The fields of a partition, under `scontrol`'s keys.

use super::cells::{self, NA, NULL, bound, filled, yes_no};
use crate::commands::table::json::Shape::*;
use crate::commands::table::{Cell, Field};
use crate::model::text::tres;
use crate::model::{Memory, Name, Oversubscribe, Partition, PartitionPower, PartitionState, PreemptMode, TimeLimit};
use crate::protocol::views::PartitionView;

type F = Field<PartitionView>;

#[rustfmt::skip]
pub const FIELDS: &[F] = &[
    F::new("PartitionName", |p| (&p.partition.name).into()).json("name", Text),
    F::new("AllowGroups", |p| Cell::list(&p.partition.allow_groups, "ALL")).json("groups.allowed", Text),
    F::new("AllowAccounts", |p| allowed(&p.partition.allow_accounts, &p.partition.deny_accounts)).json("accounts.allowed", Text),
    F::new("DenyAccounts", |p| Cell::list(&p.partition.deny_accounts, "")).json("accounts.deny", Text),
    F::new("AllowQos", |p| allowed(&p.partition.allow_qos, &p.partition.deny_qos)).json("qos.allowed", Text),
    F::new("DenyQos", |p| Cell::list(&p.partition.deny_qos, "")).json("qos.deny", Text),
    F::new("AllocNodes", |p| Cell::hosts(&p.partition.submit_hosts, "ALL")).json("nodes.allowed_allocation", Text),
    F::new("Alternate", |p| p.partition.alternate.as_ref().into()).json("alternate", Text),
    F::new("Default", |p| yes_no(p.partition.is_default)),
    F::new("QoS", |p| Cell::or(p.partition.qos.as_ref(), NA)).json("qos.assigned", Text),
    F::new("DefaultTime", |p| Cell::or(p.partition.default_time.map(|it| cells::limit(it, Cell::Long)), "NONE")).json("defaults.time", Minutes),
    F::new("DisableRootJobs", |p| yes_no(p.partition.disable_root_jobs)),
    F::new("ExclusiveUser", |p| yes_no(p.partition.exclusive_user)),
    F::new("GraceTime", |p| p.partition.grace_time.into()).json("grace_time", Number),
    F::new("Hidden", |p| yes_no(p.partition.hidden)),
    F::new("MaxNodes", |p| bound(p.partition.max_nodes)).json("maximums.nodes", Optional),
    F::new("MaxTime", |p| cells::limit(p.partition.max_time, Cell::Long)).json("maximums.time", Minutes),
    F::new("MinNodes", |p| p.partition.min_nodes.into()).json("minimums.nodes", Number),
    F::new("LLN", |p| yes_no(p.partition.least_loaded)),
    F::new("MaxCPUsPerSocket", |p| bound(p.partition.max_cpus_per_socket)).json("maximums.cpus_per_socket", Optional),
    F::new("MaxCPUsPerNode", |p| bound(p.partition.max_cpus_per_node)).json("maximums.cpus_per_node", Optional),
    F::new("Nodes", |p| Cell::hosts(&p.partition.nodes, NULL)).json("nodes.configured", Text),
    F::new("PriorityJobFactor", |p| p.partition.priority_job_factor.into()).json("priority.job_factor", Number),
    F::new("PriorityTier", |p| p.partition.priority_tier.into()).json("priority.tier", Number),
    F::new("RootOnly", |p| yes_no(p.partition.root_only)),
    F::new("ReqResv", |p| yes_no(p.partition.requires_reservation)),
    F::new("OverSubscribe", |p| oversubscribe(&p.partition)),
    F::new("OverTimeLimit", |p| Cell::or(p.partition.over_time_limit.map(minutes), "NONE")).json("maximums.over_time_limit", Optional),
    F::new("PreemptMode", preempt_mode),
    F::new("State", |p| state(&p.partition).into()).json("partition.state", List),
    F::new("TotalCPUs", |p| p.total.cpus.into()).json("cpus.total", Number),
    F::new("TotalNodes", |p| p.partition.nodes.len().into()).json("nodes.total", Number),
    F::new("JobDefaults", |p| job_defaults(&p.partition)).json("defaults.job", Text),
    F::new("DefMemPerCPU", |p| per_cpu(p.partition.default_memory)).json("defaults.partition_memory_per_cpu", Optional),
    F::new("DefMemPerNode", |p| per_node(p.partition.default_memory)).json("defaults.partition_memory_per_node", Optional),
    F::new("MaxMemPerCPU", |p| per_cpu(p.partition.max_memory)).json("maximums.partition_memory_per_cpu", Optional),
    F::new("MaxMemPerNode", |p| per_node(p.partition.max_memory)).json("maximums.partition_memory_per_node", Optional),
    F::new("TRES", |p| filled(tres::format(&p.total), NULL)).json("tres.configured", Text),
    F::new("ResumeTimeout", |p| power(p, |it| it.resume_timeout.map(Cell::Number))),
    F::new("SuspendTimeout", |p| power(p, |it| it.suspend_timeout.map(Cell::Number))),
    F::new("SuspendTime", |p| power(p, |it| it.suspend_time.map(|time| time.seconds().map_or("INFINITE".into(), Cell::Number)))),
    F::new("PowerDownOnIdle", |p| power(p, |it| Some(if it.stops_after_jobs { "YES" } else { "NO" }.into()))),
    F::new("TRESBillingWeights", |p| p.partition.billing.as_ref().map(|it| &it.text).into()).json("tres.billing_weights", Text),
];

pub fn state(partition: &Partition) -> &'static str {
    match partition.state {
        PartitionState::Up => "UP",
        PartitionState::Down => "DOWN",
        PartitionState::Drain => "DRAIN",
        PartitionState::Inactive => "INACTIVE",
    }
}

pub fn oversubscribe(partition: &Partition) -> Cell<'static> {
    match partition.oversubscribe {
        Oversubscribe::No => "NO".into(),
        Oversubscribe::Exclusive => "EXCLUSIVE".into(),
        Oversubscribe::Yes(jobs) => format!("YES:{jobs}").into(),
        Oversubscribe::Force(jobs) => format!("FORCE:{jobs}").into(),
    }
}

pub fn preempt_mode(view: &PartitionView) -> Cell<'_> {
    let mode = match view.preempt_mode {
        PreemptMode::Off => return "OFF".into(),
        PreemptMode::Suspend => "SUSPEND",
        PreemptMode::Requeue => "REQUEUE",
        PreemptMode::Cancel => "CANCEL",
    };
    if view.gang { format!("GANG,{mode}").into() } else { mode.into() }
}

/// Left out where only the list of those denied is set.
fn allowed<'a>(allowed: &'a [Name], denied: &[Name]) -> Cell<'a> {
    Cell::list(allowed, if denied.is_empty() { "ALL" } else { "" })
}

fn minutes(limit: TimeLimit) -> Cell<'static> {
    bound(limit.seconds().map(|seconds| seconds / 60))
}

fn job_defaults(partition: &Partition) -> Cell<'static> {
    let cpus = partition.default_cpus_per_gpu.map(|cpus| format!("DefCpuPerGPU={cpus}"));
    let memory = partition.default_memory_per_gpu.map(|size| format!("DefMemPerGPU={size}"));
    filled(cpus.into_iter().chain(memory).collect::<Vec<_>>().join(","), NULL)
}

fn per_cpu(memory: Option<Memory>) -> Cell<'static> {
    if let Some(Memory::PerCpu(size)) = memory { size.into() } else { Cell::BLANK }
}

fn per_node(memory: Option<Memory>) -> Cell<'static> {
    match memory {
        Some(Memory::PerCpu(_)) => Cell::BLANK,
        Some(Memory::PerNode(size @ 1..)) => size.into(),
        _ => Cell::Unbounded("UNLIMITED"),
    }
}

/// Nothing unless the cluster saves power.
fn power(view: &PartitionView, own: fn(&PartitionPower) -> Option<Cell<'static>>) -> Cell<'static> {
    let value = || own(&view.partition.power.as_deref().cloned().unwrap_or_default()).unwrap_or("GLOBAL".into());
    view.saves_power.then(value).into()
}
