//! How much the cluster and each partition have, which sizes and relative limits are measured against.

use foldhash::HashMap;

use crate::config::Config;
use crate::model::{Name, NodeSpec, Tres};

pub struct Capacity {
    pub cluster: Tres,
    partitions: HashMap<Name, Tres>,
}

impl Capacity {
    pub fn of(config: &Config) -> Self {
        let nodes: HashMap<&Name, &NodeSpec> = config.nodes.iter().map(|node| (&node.name, node)).collect();
        let partitions = config.partitions.iter().map(|partition| {
            (partition.name.clone(), total(config, partition.nodes.iter().filter_map(|name| nodes.get(name).copied())))
        });
        Self { partitions: partitions.collect(), cluster: total(config, config.nodes.iter()) }
    }

    pub fn partition(&self, name: &str) -> &Tres {
        self.partitions.get(name).unwrap_or(&self.cluster)
    }
}

fn total<'a>(config: &Config, nodes: impl Iterator<Item = &'a NodeSpec>) -> Tres {
    let mut total = Tres::default();
    for node in nodes {
        total.nodes += 1;
        total.cpus += u64::from(node.cpus);
        total.memory_mb = total.memory_mb.saturating_add(node.memory_mb);
        for gres in &node.gres {
            total.add_other(format!("gres/{}", gres.name).into(), gres.count);
            if let Some(kind) = &gres.kind {
                total.add_other(format!("gres/{}:{kind}", gres.name).into(), gres.count);
            }
        }
    }
    for (name, count) in &config.licenses {
        total.add_other(format!("license/{name}").into(), u64::from(*count));
    }
    total.billing = total.cpus;
    total
}
