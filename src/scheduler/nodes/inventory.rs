//! What the cluster has, indexed for the scheduler. Changes only with the configuration or the hardware.

use foldhash::HashMap;

use super::network::Network;
use crate::config::{Config, PowerTimes};
use crate::model::{GPU, Grant, GresSpec, IndexSet, Name, NodeSpec, ReservedNode, Tres};
use crate::scheduler::timeline::Resources;

/// Positions in a node's `Resources`. One for each entry of `NodeSpec::gres` follows.
pub const CPU: usize = 0;
pub const MEMORY: usize = 1;
pub const FIRST_GRES: usize = 2;

/// A CPU is counted in this many parts, so that up to 16 jobs can share it evenly.
pub const WHOLE_CPU: i64 = 720_720;

#[derive(Debug, Default)]
pub struct Inventory {
    pub nodes: Vec<Machine>,
    /// The nodes of each of `Config::partitions`, in order.
    pub partitions: Vec<Vec<usize>>,
    /// The CPUs of each partition's largest node.
    pub most_cpus: Vec<Option<u32>>,
    /// For each class of alike nodes, the first of them.
    pub classes: Vec<usize>,
    pub network: Network,
    by_name: HashMap<Name, usize>,
    /// The same with every GPU in service, if some are not.
    sound: Option<Box<Self>>,
}

#[derive(Debug)]
pub struct Machine {
    pub spec: NodeSpec,
    /// Nodes of one class differ in nothing that a job can ask for but their names.
    pub class: usize,
    /// Without the GPUs that are withheld, and their parts.
    pub capacity: Resources,
    /// The GPUs that are given to no job.
    pub withheld: IndexSet,
    pub divisions: Vec<Division>,
    /// Those that jobs may have.
    pub cpus: IndexSet,
    /// How many CPUs a core has, as they are scheduled.
    pub threads: u32,
    pub power: PowerTimes,
}

/// How one pool of parts lies on a node's GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Division {
    /// The pool's, in `Resources`.
    pub position: usize,
    /// How many parts each GPU has.
    pub parts: Vec<i64>,
    /// Only one GPU is divided at a time, as one MPS server serves one.
    pub one_gpu: bool,
}

impl Inventory {
    pub fn new(config: &Config, withheld: impl Fn(&Name) -> IndexSet) -> Self {
        let inventory = Self::build(config, &withheld);
        let is_reduced = inventory.nodes.iter().any(|machine| !machine.withheld.is_empty());
        Self { sound: is_reduced.then(|| Box::new(Self::build(config, &|_| IndexSet::default()))), ..inventory }
    }

    /// With every GPU in service: what a job may ask for, and wait.
    pub fn sound(&self) -> &Self {
        self.sound.as_deref().unwrap_or(self)
    }

    fn build(config: &Config, withheld: &dyn Fn(&Name) -> IndexSet) -> Self {
        let mut inventory = Self::default();
        for (index, spec) in config.nodes.iter().enumerate() {
            let mut machine = Machine::new(spec.clone(), withheld(&spec.name));
            let alike = inventory.classes.iter().position(|&first| inventory.nodes[first].is_like(&machine));
            machine.class = alike.unwrap_or_else(|| {
                inventory.classes.push(index);
                inventory.classes.len() - 1
            });
            inventory.by_name.insert(spec.name.clone(), index);
            inventory.nodes.push(machine);
        }
        let members = |names: &[Name]| names.iter().filter_map(|name| inventory.find(name)).collect();
        let partitions: Vec<Vec<usize>> = config.partitions.iter().map(|partition| members(&partition.nodes)).collect();
        for (index, machine) in inventory.nodes.iter_mut().enumerate() {
            let own =
                config.partitions.iter().zip(&partitions).filter(|(_, nodes)| nodes.binary_search(&index).is_ok());
            machine.power = config.power.times(&machine.spec.name, own.map(|(partition, _)| partition));
        }
        let network = Network::new(&config.switches, config.nodes.len(), |name| inventory.find(name));
        let most_cpus = |nodes: &Vec<usize>| nodes.iter().map(|&node| inventory.nodes[node].cpu_count()).max();
        Self { most_cpus: partitions.iter().map(most_cpus).collect(), partitions, network, ..inventory }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn name(&self, node: usize) -> &Name {
        &self.nodes[node].spec.name
    }

    pub fn names(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<Name> {
        nodes.into_iter().map(|node| self.name(node).clone()).collect()
    }
}

impl Machine {
    fn new(spec: NodeSpec, withheld: IndexSet) -> Self {
        let all = if spec.cpus == 0 { Vec::new() } else { vec![(0, spec.cpus - 1)] };
        let cpus = IndexSet::from(all).without(&spec.reserved_cpus);
        let memory = spec.memory_mb.saturating_sub(spec.reserved_memory_mb);
        let mut capacity = Resources::from_slice(&[cpus.len() as i64 * WHOLE_CPU, amount(memory)]);
        capacity.extend(spec.gres.iter().map(|gres| amount(gres.count)));
        let threads = (spec.cpus / spec.sockets.saturating_mul(spec.cores_per_socket).max(1)).max(1);
        let mut machine = Self {
            spec,
            class: 0,
            capacity,
            withheld,
            divisions: Vec::new(),
            cpus,
            threads,
            power: PowerTimes::default(),
        };
        machine.divisions = machine.divide();
        Self { capacity: machine.in_service(), ..machine }
    }

    fn in_service(&self) -> Resources {
        let mut capacity = self.capacity.clone();
        for (position, _) in self.pools(GPU) {
            capacity[position] -= self.device_range(position).filter(|&gpu| self.withheld.contains(gpu)).count() as i64;
        }
        for division in &self.divisions {
            let parts = self.parts(division).map(|(_, parts)| parts).sum();
            capacity[division.position] = capacity[division.position].min(parts);
        }
        capacity
    }

    fn is_like(&self, other: &Self) -> bool {
        fn pools(machine: &Machine) -> impl Iterator<Item = (&Name, &Option<Name>, bool)> {
            machine.spec.gres.iter().map(|gres| (&gres.name, &gres.kind, gres.inexhaustible))
        }
        let layout = |spec: &NodeSpec| (spec.sockets, spec.cores_per_socket, spec.cpus, spec.tmp_disk_mb);
        self.capacity == other.capacity
            && layout(&self.spec) == layout(&other.spec)
            && self.spec.features == other.spec.features
            && pools(self).eq(pools(other))
            && self.divisions == other.divisions
            && (self.divisions.is_empty() || self.withheld == other.withheld)
    }

    /// What a reservation has of it, by position in `Resources`. Anything else is not limited.
    pub fn reserved_amounts<'a>(&'a self, reserved: &'a ReservedNode) -> impl Iterator<Item = (usize, i64)> + 'a {
        let cpus = reserved.cpus.map_or(self.capacity[CPU], |cpus| i64::from(cpus) * WHOLE_CPU);
        let pools =
            self.spec.gres.iter().enumerate().filter(|(_, pool)| reserved.gres.iter().any(|it| it.name == pool.name));
        [(CPU, cpus)].into_iter().chain(pools.map(|(index, pool)| {
            let own = reserved.gres.iter().filter(|it| (&it.name, &it.kind) == (&pool.name, &pool.kind));
            (FIRST_GRES + index, amount(own.map(|it| it.count).sum()))
        }))
    }

    pub fn cpu_count(&self) -> u32 {
        (self.capacity[CPU] / WHOLE_CPU) as u32
    }

    /// The entries of one generic resource, each with its position in `Resources`.
    pub fn pools<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (usize, &'a GresSpec)> + Clone {
        (FIRST_GRES..).zip(&self.spec.gres).filter(move |(_, gres)| gres.name == name)
    }

    pub fn count(&self, name: &str, amounts: &[i64]) -> i64 {
        self.pools(name).map(|(position, _)| amounts[position].max(0)).sum()
    }

    /// What a grant keeps from other jobs, when `sharers` jobs may use each of its CPUs.
    pub fn amounts_of(&self, grant: &Grant, sharers: u32, count_memory: bool) -> Resources {
        let mut amounts = Resources::from_elem(0, self.capacity.len());
        amounts[CPU] = grant.cpus.len() as i64 * (WHOLE_CPU / i64::from(sharers));
        amounts[MEMORY] = if count_memory { amount(grant.memory_mb) } else { 0 };
        for held in &grant.gres {
            self.charge(held, &mut amounts);
        }
        self.add_parts_of_gpus(&mut amounts);
        amounts
    }

    pub fn add_to(&self, total: &mut Tres, config: &Config) {
        total.cpus += u64::from(self.spec.cpus);
        total.memory_mb += self.spec.memory_mb;
        total.nodes += 1;
        for gres in &self.spec.gres {
            add_gres(total, config, &gres.name, gres.kind.as_ref(), gres.count);
        }
    }
}

/// Far above any real count, and low enough that sums of them cannot overflow.
pub fn amount(count: u64) -> i64 {
    count.min(1 << 48) as i64
}

/// Counts a generic resource under those of its two names that accounting tracks.
pub fn add_gres(total: &mut Tres, config: &Config, name: &str, kind: Option<&Name>, count: u64) {
    for tracked in &config.accounting.tracked {
        let rest = tracked.strip_prefix("gres/").and_then(|rest| rest.strip_prefix(name));
        if rest.is_some_and(|rest| rest.is_empty() || kind.is_some_and(|kind| rest.strip_prefix(':') == Some(kind))) {
            total.add_other(tracked.clone(), count);
        }
    }
}

pub fn add_licenses(total: &mut Tres, config: &Config, licenses: &[(Name, u32)]) {
    for (name, count) in licenses {
        let tracked = config.accounting.tracked.iter().find(|each| each.strip_prefix("license/") == Some(name));
        if let Some(tracked) = tracked {
            total.add_other(tracked.clone(), (*count).into());
        }
    }
}

/// What a set of grants adds up to, without billing.
pub fn tres_of<'a>(grants: impl IntoIterator<Item = &'a Grant>, config: &Config) -> Tres {
    let mut total = Tres::default();
    for grant in grants {
        total.cpus += grant.cpus.len();
        total.memory_mb = total.memory_mb.saturating_add(grant.memory_mb);
        total.nodes += 1;
        for gres in &grant.gres {
            add_gres(&mut total, config, &gres.name, gres.kind.as_ref(), gres.count);
        }
    }
    total
}

/// How many of one licence a list has, in which a name may repeat.
pub fn licensed(list: &[(Name, u32)], name: &Name) -> i64 {
    list.iter().filter(|(each, _)| each == name).map(|&(_, count)| i64::from(count)).sum()
}
