//! The limits that `cgroup.conf` puts on a job or a step.

use crate::config::CgroupSettings;
use crate::model::{GPU, Grant, Name};
use crate::node::cgroup::Confinement;
use crate::node::host::Host;

pub fn of(host: &Host, grant: &Grant) -> Confinement {
    let mut confinement = Confinement::default();
    let Some(settings) = &host.settings.cgroups else { return confinement };
    if settings.constrain_cores {
        confinement.cpus = host.kernel_cpus(&grant.cpus);
    }
    (confinement.memory_bytes, confinement.swap_bytes) = memory_limits(settings, host.node.memory_mb, grant.memory_mb);
    if settings.constrain_devices {
        confinement.denied_devices = denied_files(host, grant);
    }
    confinement
}

/// `memory.max` and `memory.swap.max`, in bytes. A grant without memory may use the node's.
fn memory_limits(settings: &CgroupSettings, node_mb: u64, granted_mb: u64) -> (Option<u64>, Option<u64>) {
    let granted_mb = if granted_mb == 0 { node_mb } else { granted_mb };
    let share = |megabytes: u64, percent: f64| (megabytes as f64 * percent / 100.0 * f64::from(1 << 20)) as u64;
    let ram = share(granted_mb, settings.allowed_ram_percent).min(share(node_mb, settings.max_ram_percent));
    let ram = ram.max(share(settings.min_ram_mb, 100.0));
    let swap = share(granted_mb, settings.allowed_swap_percent).min(share(node_mb, settings.max_swap_percent));
    // RealMemory is 1 where a site leaves it out, which is no limit to hold a job to.
    match (node_mb > 1 && settings.constrain_ram, node_mb > 1 && settings.constrain_swap) {
        (false, true) => (Some(ram.saturating_add(swap)), Some(0)),
        (limits_ram, limits_swap) => (limits_ram.then_some(ram), limits_swap.then_some(swap)),
    }
}

/// The files of the node's devices that the grant does not hold. Devices may share a file.
fn denied_files(host: &Host, grant: &Grant) -> Vec<Name> {
    let own_gpus = grant.gpus();
    let mut devices: Vec<_> =
        (0..).zip(&host.gpus).map(|(position, gpu)| (own_gpus.contains(position), &gpu.files)).collect();
    let names: std::collections::BTreeSet<_> = host.node.gres.iter().map(|gres| &gres.name).collect();
    for name in names.into_iter().filter(|name| *name != GPU) {
        let (own, all) = (grant.devices(name), host.node.gres.iter().filter(|gres| gres.name == *name));
        devices.extend(
            (0..).zip(all.flat_map(|gres| &gres.devices)).map(|(at, device)| (own.contains(at), &device.files)),
        );
    }
    let files = |held| devices.iter().filter(move |(is_held, _)| *is_held == held).flat_map(|(_, files)| *files);
    files(false).filter(|file| !files(true).any(|own| own == *file)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_limits_follow_cgroup_conf() {
        let limits = |constrain_ram, constrain_swap, granted_mb| {
            let settings = CgroupSettings {
                constrain_ram,
                constrain_swap,
                allowed_ram_percent: 100.0,
                allowed_swap_percent: 10.0,
                max_ram_percent: 90.0,
                max_swap_percent: 100.0,
                min_ram_mb: 30,
                ..CgroupSettings::default()
            };
            let (memory, swap) = memory_limits(&settings, 1000, granted_mb);
            (memory.map(|bytes| bytes >> 20), swap.map(|bytes| bytes >> 20))
        };
        assert_eq!(limits(true, true, 200), (Some(200), Some(20)));
        assert_eq!(limits(true, false, 0), (Some(900), None));
        assert_eq!(limits(true, false, 1), (Some(30), None));
        assert_eq!(limits(false, true, 200), (Some(220), Some(0)));
        assert_eq!(limits(false, false, 200), (None, None));
    }
}
