//! `cgroup.conf`: what is enforced on a job.

use super::cluster;
use super::settings::CgroupSettings;
use super::syntax::{ConfigError, Line, Warnings};
use super::table::{Key, Table, missing, put, retired, unneeded, works};
use super::values::*;
use crate::model::text::size;

#[derive(Default)]
pub struct Draft {
    limits: CgroupSettings,
    disabled: bool,
    signals_children: bool,
}

const OWN_TREE: &str = "jobs go beneath the agent's own cgroup";

#[rustfmt::skip]
pub static KEYS: &[Key<Draft>] = &[
    works("CgroupPlugin", "autodetect", "disabled does without cgroups; only version 2 is used",
        |d, v| put(&mut d.disabled, plugin(v, &[("autodetect", false), ("v2", false), ("v1", false), ("disabled", true)]))),
    works("ConstrainCores", "no", "Keep a job on its CPUs", |d, v| put(&mut d.limits.constrain_cores, yes_no(v))),
    works("ConstrainRAMSpace", "no", "Keep a job within its memory",
        |d, v| put(&mut d.limits.constrain_ram, yes_no(v))),
    works("ConstrainSwapSpace", "no", "Limit a job's swap", |d, v| put(&mut d.limits.constrain_swap, yes_no(v))),
    works("ConstrainDevices", "no", "Keep a job off the GPUs that it was not given",
        |d, v| put(&mut d.limits.constrain_devices, yes_no(v))),
    works("AllowedRAMSpace", "100", "The limit, as a percentage of the job's memory",
        |d, v| put(&mut d.limits.allowed_ram_percent, percent(v))),
    works("AllowedSwapSpace", "0", "Swap, as a percentage of the job's memory",
        |d, v| put(&mut d.limits.allowed_swap_percent, percent(v))),
    works("MaxRAMPercent", "100", "The highest limit, as a percentage of the node's memory",
        |d, v| put(&mut d.limits.max_ram_percent, percent(v))),
    works("MaxSwapPercent", "100", "The most swap, as a percentage of the node's memory",
        |d, v| put(&mut d.limits.max_swap_percent, percent(v))),
    works("MinRAMSpace", "30", "The lowest limit, in megabytes",
        |d, v| put(&mut d.limits.min_ram_mb, size::parse_mb(v))),
    unneeded("CgroupMountpoint", "", OWN_TREE),
    unneeded("EnableControllers", "", OWN_TREE),
    unneeded("IgnoreSystemd", "", OWN_TREE),
    unneeded("IgnoreSystemdOnFailure", "", OWN_TREE),
    unneeded("SystemdTimeout", "", OWN_TREE),
    missing("MemorySwappiness", "cgroup v2 has no such setting"),
    works("SignalChildrenProcesses", "no", "A signal to a step reaches its tasks' children too",
        |d, v| put(&mut d.signals_children, yes_no(v))),
    retired("AllowedDevicesFile"),
    retired("AllowedKmemSpace"),
    retired("CgroupAutomount"),
    retired("CgroupReleaseAgentDir"),
    retired("ConstrainKmemSpace"),
    retired("MaxKmemPercent"),
    retired("MinKmemSpace"),
    retired("TaskAffinity"),
];

/// `None` if jobs are not to be put in cgroups.
pub fn read(lines: &[Line], cluster: &mut cluster::Draft, warnings: &mut Warnings) -> Result<(), ConfigError> {
    let mut draft = KEYS.defaults();
    lines.iter().try_for_each(|line| KEYS.apply(&mut draft, line, &line.pairs, warnings))?;
    let Draft { limits, disabled, signals_children } = draft;
    let is_used = !disabled && (cluster.tracks_by_cgroup || cluster.confines_by_cgroup);
    let constrains =
        limits.constrain_cores || limits.constrain_ram || limits.constrain_swap || limits.constrain_devices;
    if constrains && !disabled && !cluster.confines_by_cgroup {
        let outcome = if is_used { "apply, though Slurm would want" } else { "do not apply without" };
        warnings.add_general("TaskPlugin", format!("cgroup.conf: its Constrain keys {outcome} TaskPlugin=task/cgroup"));
    }
    cluster.config.agent.cgroups = is_used.then_some(limits);
    cluster.config.agent.signals_spare_children = cluster.tracks_by_cgroup && !signals_children;
    Ok(())
}
