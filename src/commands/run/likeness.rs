//! A site's `slurm.conf`, folded onto one machine for `rota up --config`.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Config;
use crate::model::text::duration;
use crate::model::{Memory, NodeSpec, Partition, TimeLimit, divides_gpus};

/// One node that claims the most that any of the site's has, in each of the site's partitions. The site's hooks, paths
/// and rules of access are left out, since this machine has none of what they name.
pub fn lines(site: &Config, host: &str) -> String {
    let most = |figure: fn(&NodeSpec) -> u64| site.nodes.iter().map(figure).max().unwrap_or(1);
    let mut generic = BTreeMap::new();
    for gres in site.nodes.iter().flat_map(|node| &node.gres).filter(|gres| !divides_gpus(&gres.name)) {
        let count = generic.entry((&gres.name, &gres.kind)).or_insert(0);
        *count = gres.count.max(*count);
    }
    let kinds = BTreeSet::from_iter(generic.keys().map(|(name, _)| name.as_str()).chain(["gpu"]));
    let gres = generic.iter().map(|((name, kind), count)| match kind {
        Some(kind) => format!("{name}:{kind}:{count}"),
        None => format!("{name}:{count}"),
    });
    let features = BTreeSet::from_iter(site.nodes.iter().flat_map(|node| &node.features));
    let licenses = site.licenses.iter().map(|(name, count)| format!("{name}:{count}"));
    let mut text = format!(
        "SlurmdParameters=config_overrides\nTaskPlugin=task/none\n{}\n{}\n{}\n\
         NodeName={host} NodeAddr=127.0.0.1 CPUs={} RealMemory={} TmpDisk={} {} {}\n",
        list("GresTypes", kinds),
        list("Licenses", licenses),
        memory("Def", site.jobs.default_memory),
        most(|node| node.cpus.into()),
        most(|node| node.memory_mb),
        most(|node| node.tmp_disk_mb),
        list("Gres", gres),
        list("Features", features),
    );
    text.extend(site.partitions.iter().map(partition));
    text
}

fn partition(it: &Partition) -> String {
    let time = |limit: TimeLimit| limit.seconds().map_or("INFINITE".into(), duration::long);
    let default_time = it.default_time.map(|limit| format!("DefaultTime={}", time(limit))).unwrap_or_default();
    format!(
        "PartitionName={} Nodes=ALL Default={} PriorityTier={} MaxTime={} {default_time} {} {}\n",
        it.name,
        if it.is_default { "YES" } else { "NO" },
        it.priority_tier,
        time(it.max_time),
        memory("Def", it.default_memory),
        memory("Max", it.max_memory),
    )
}

fn memory(start: &str, amount: Option<Memory>) -> String {
    match amount {
        Some(Memory::PerCpu(megabytes)) => format!("{start}MemPerCPU={megabytes}"),
        Some(Memory::PerNode(megabytes)) => format!("{start}MemPerNode={megabytes}"),
        Some(Memory::PerGpu(_)) | None => String::new(),
    }
}

/// Nothing, for an empty list.
fn list(key: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    if items.is_empty() { String::new() } else { format!("{key}={}", items.join(",")) }
}
