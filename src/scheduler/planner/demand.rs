//! What a job needs of each node, in one partition.

use std::borrow::Cow;
use std::sync::Arc;

use crate::config::AllocationUnit;
use crate::model::{
    Counts, GPU, Grant, GresNeed, GresSpec, Job, JobSpec, Memory, Name, Needs, Per, Sharing, TimeLimit, Tres,
};
use crate::scheduler::nodes::{
    CPU, Footprint, MEMORY, Machine, WHOLE_CPU, add_gres, add_licenses, amount, is_exclusive, sharers,
};
use crate::scheduler::plan::Share;
use crate::scheduler::state::State;
use crate::scheduler::timeline::{Resources, covers};

/// The most tasks on one node of a job or a step with `--overcommit`, which no count of CPUs bounds.
pub const MOST_OVERCOMMITTED: u64 = 4096;

/// A job's `Needs`, with the blanks filled and the options reconciled.
#[derive(Clone, Debug)]
pub struct Demand {
    pub spec: Arc<JobSpec>,
    pub owner: u32,
    pub partition: usize,
    pub time_limit: TimeLimit,
    pub memory: Option<Memory>,
    /// How many nodes are named and have to be among the job's.
    pub required: usize,
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// Take `max_nodes` if they can be had.
    pub wants_most_nodes: bool,
    /// What has to be divided among the nodes. Without a number of tasks, each node has `least.tasks`.
    pub total: Share,
    /// The bounds of one node's share.
    pub least: Share,
    pub most: Share,
    pub exclusive: bool,
    pub excludes_users: bool,
    pub sharers: u32,
    pub gres: Vec<GresNeed>,
    /// So many tasks stay together, since they share a GPU.
    pub tasks_per_gpu: u64,
    cpus_per_task: u64,
    cpus_per_gpu: Option<u32>,
    unit: AllocationUnit,
    one_task_per_core: bool,
    count_memory: bool,
    max_memory_per_cpu: Option<u64>,
    max_cpus_per_node: u64,
    /// `MaxCPUsPerSocket`, with the name of the partition whose jobs count against it.
    pub socket_limit: Option<(u32, Name)>,
}

/// What one node has to give.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub cpus: u64,
    pub memory_mb: u64,
}

/// What a node lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Feature,
    Layout,
    TmpDisk,
    Cpus,
    Memory,
    Gres(Name),
}

impl Demand {
    pub fn new(state: &State, job: &Job, index: usize) -> Self {
        let (config, needs) = (&state.config, &job.spec.needs);
        let partition = &config.partitions[index];
        let Counts { nodes, tasks, tasks_per_node: per_node, mut gres, tasks_per_gpu, .. } = Counts::of(needs);
        gres.shrink_to_fit();
        let divided = gres.iter().find(|need| need.per == Per::Job).map_or(0, |need| need.count);

        // With more names than nodes, the job may take any of the named nodes, and requires none.
        let is_pool = nodes.is_some_and(|count| needs.required_nodes.len() > count.max as usize);
        let required = if is_pool { 0 } else { needs.required_nodes.len() };
        let least_for_tasks = tasks.zip(per_node).map_or(1, |(tasks, per_node)| tasks.div_ceil(per_node.max(1)));
        let min_nodes = (nodes.map_or(1, |count| count.min).max(required as u32))
            .max(least_for_tasks.min(u32::MAX.into()) as u32)
            .max(1);
        let min_nodes = if nodes.is_none() && tasks.is_some() { min_nodes.max(partition.min_nodes) } else { min_nodes };
        let is_elastic = (tasks.is_some() && needs.tasks_per_node.is_none()) || divided > 0;
        let asked_max = nodes.map_or(if is_elastic { u32::MAX } else { min_nodes }, |count| count.max);
        let spread_limit = [
            tasks.map_or(u64::MAX, |tasks| tasks.div_ceil(tasks_per_gpu)),
            if divided > 0 { divided } else { u64::MAX },
        ];
        let max_nodes = spread_limit.into_iter().fold(u64::from(asked_max), u64::min) as u32;
        let max_nodes = max_nodes.min(partition.max_nodes.unwrap_or(u32::MAX).max(min_nodes));

        let (least_tasks, most_tasks) = match tasks {
            Some(tasks) => (tasks_per_gpu.min(tasks), per_node.unwrap_or(tasks).min(tasks)),
            None => (per_node.unwrap_or(1), per_node.unwrap_or(1)),
        };
        let wants_gpus = gres.iter().any(|need| need.name == GPU);
        let default_cpus_per_gpu = partition.default_cpus_per_gpu.or(config.jobs.default_cpus_per_gpu);
        let max_memory = partition.max_memory.or(config.jobs.max_memory);
        let max_memory_per_cpu = match max_memory {
            Some(Memory::PerCpu(most)) if most > 0 => Some(most),
            _ => None,
        };
        // More memory for each CPU than `MaxMemPerCPU` allows is spread over more CPUs.
        let (memory, cpu_factor) = match (state.memory_in(needs, wants_gpus, partition), max_memory_per_cpu) {
            (Some(Memory::PerCpu(mb)), Some(most)) if mb > most => {
                (Some(Memory::PerCpu(mb.div_ceil(mb.div_ceil(most)))), mb.div_ceil(most))
            }
            (memory, _) => (memory, 1),
        };
        Self {
            spec: job.spec.clone(),
            owner: job.owner.uid,
            partition: index,
            time_limit: state.time_limit_in(job, partition),
            memory,
            required,
            min_nodes,
            max_nodes,
            wants_most_nodes: needs.spread || (nodes.is_some() && !needs.use_min_nodes && divided == 0),
            total: Share { tasks: tasks.unwrap_or(0), gres: divided },
            least: Share { tasks: least_tasks, gres: divided.min(1) },
            most: Share { tasks: most_tasks, gres: divided },
            exclusive: is_exclusive(config, partition, needs.sharing),
            excludes_users: needs.sharing == Sharing::ExclusiveUser || partition.exclusive_user,
            sharers: sharers(partition, needs.sharing),
            gres,
            tasks_per_gpu,
            cpus_per_gpu: needs.cpus_per_gpu.or(default_cpus_per_gpu.filter(|_| needs.cpus_per_task.is_none())),
            unit: config.scheduling.unit,
            one_task_per_core: config.scheduling.one_task_per_core || needs.tasks_per_core == Some(1),
            count_memory: config.scheduling.memory_is_consumable,
            max_memory_per_cpu,
            cpus_per_task: cpu_factor.saturating_mul(needs.cpus_per_task.unwrap_or(1).into()).min(u32::MAX.into()),
            max_cpus_per_node: partition.max_cpus_per_node.map_or(u64::MAX, u64::from),
            socket_limit: partition.max_cpus_per_socket.map(|most| (most, partition.name.clone())),
        }
    }

    /// Whether it keeps some other jobs off its nodes, even where there is room.
    pub fn excludes_some(&self) -> bool {
        self.excludes_users || self.needs().excludes_other_labels()
    }

    fn most_cpus(&self, machine: &Machine) -> u64 {
        let by_socket = self.socket_limit.as_ref().map(|(each, _)| u64::from(*each) * u64::from(machine.spec.sockets));
        self.max_cpus_per_node.min(by_socket.unwrap_or(u64::MAX)).min(machine.cpu_count().into())
    }

    pub fn needs(&self) -> &Needs {
        &self.spec.needs
    }

    /// The same job on the fewest nodes of its range. A job books and preempts only for that many.
    pub fn narrowest(&self) -> Cow<'_, Self> {
        if self.wants_most_nodes && !self.needs().spread && self.min_nodes < self.max_nodes {
            Cow::Owned(Self { wants_most_nodes: false, ..self.clone() })
        } else {
            Cow::Borrowed(self)
        }
    }

    /// The same job with more tasks, out of its slot range.
    pub fn with_tasks(&self, tasks: u32) -> Self {
        let mut wider = self.clone();
        wider.total.tasks = tasks.into();
        wider.most.tasks = self.needs().tasks_per_node.unwrap_or(tasks).into();
        wider.max_nodes = self.needs().nodes.map_or(tasks, |count| count.max);
        wider
    }

    /// The least that any node has to give, whatever its kind.
    pub fn floor(&self) -> Footprint {
        self.footprint(self.least)
    }

    /// What each node gives if the job is spread evenly over as few nodes as it may have.
    pub fn typical(&self) -> Footprint {
        let even = |total: u64, least: u64| total.div_ceil(self.min_nodes.into()).max(least);
        self.footprint(Share {
            tasks: even(self.total.tasks, self.least.tasks),
            gres: even(self.total.gres, self.least.gres),
        })
    }

    fn footprint(&self, share: Share) -> Footprint {
        let gpus = self.gres_on(GPU, share);
        let cpus = self.cpus_asked(share.tasks, gpus, 1);
        let memory = match self.memory.filter(|_| self.count_memory) {
            Some(Memory::PerNode(mb)) => mb,
            Some(Memory::PerCpu(mb)) => mb.saturating_mul(cpus),
            Some(Memory::PerGpu(mb)) => mb.saturating_mul(gpus),
            None => 0,
        };
        Footprint { cpu_parts: self.cpu_parts(cpus), memory_mb: amount(memory), gpus: amount(gpus) }
    }

    /// What the job asks for in all, before any node rounds it up.
    pub fn requested(&self, state: &State) -> Tres {
        let nodes = u64::from(self.min_nodes);
        let tasks = if self.total.tasks > 0 { self.total.tasks } else { self.least.tasks.saturating_mul(nodes) };
        let in_all = |need: &GresNeed| match need.per {
            Per::Job => need.count,
            Per::Node | Per::Socket => need.count.saturating_mul(nodes),
            Per::Task => self.count_on(need, Share { tasks, gres: 0 }),
        };
        let gpus = self.gres.iter().filter(|need| need.name == GPU).map(in_all).fold(0, u64::saturating_add);
        let for_nodes = nodes.saturating_mul(self.needs().min_cpus_per_node.unwrap_or(1).into());
        let cpus = self.cpus_asked(tasks, gpus, 1).max(for_nodes);
        let smallest_node = || {
            let machines = state.topology.partitions[self.partition].iter().map(|&node| &state.topology.nodes[node]);
            machines.map(|machine| machine.capacity[MEMORY] as u64).min().unwrap_or(0)
        };
        let memory_mb = match self.memory {
            None => 0,
            Some(Memory::PerNode(0) | Memory::PerCpu(0) | Memory::PerGpu(0)) => smallest_node().saturating_mul(nodes),
            Some(Memory::PerNode(mb)) => mb.saturating_mul(nodes),
            Some(Memory::PerCpu(mb)) => mb.saturating_mul(cpus),
            Some(Memory::PerGpu(mb)) => mb.saturating_mul(gpus),
        };
        let mut tres = Tres { cpus, memory_mb, nodes, ..Tres::default() };
        for need in &self.gres {
            add_gres(&mut tres, &state.config, &need.name, need.kind.as_ref(), in_all(need));
        }
        add_licenses(&mut tres, &state.config, &self.needs().licenses);
        tres.billing = state.accounting.billing(&state.config.partitions[self.partition], &tres);
        tres
    }

    /// What rules the node out, however little of it the job would take.
    pub fn mismatch(&self, machine: &Machine) -> Option<Lack> {
        let (needs, spec) = (self.needs(), &machine.spec);
        let at_least = |wanted: Option<u32>, has: u32| wanted.is_none_or(|wanted| has >= wanted);
        if needs.constraint.as_ref().is_some_and(|constraint| !constraint.each.accepts(&spec.features)) {
            Some(Lack::Feature)
        } else if !(at_least(needs.min_sockets, spec.sockets)
            && at_least(needs.min_cores_per_socket, spec.cores_per_socket)
            && at_least(needs.threads_per_core, spec.threads_per_core))
        {
            Some(Lack::Layout)
        } else {
            needs.min_tmp_mb.is_some_and(|mb| mb > spec.tmp_disk_mb).then_some(Lack::TmpDisk)
        }
    }

    pub fn size(&self, machine: &Machine, share: Share) -> Size {
        let gpus = self.gres_on(GPU, share);
        let threads = u64::from(machine.threads);
        let used_threads = self.needs().threads_per_core.map_or(threads, |most| threads.min(most.max(1).into()));
        let task_step = if self.one_task_per_core { used_threads } else { 1 };
        let asked = self.cpus_asked(share.tasks, gpus, task_step);
        let round = |cpus: u64| self.round_up(machine, cpus);
        let cpus =
            round(if used_threads < threads { asked.div_ceil(used_threads).saturating_mul(threads) } else { asked });
        let memory_mb = match self.memory {
            None => 0,
            Some(Memory::PerNode(0) | Memory::PerCpu(0) | Memory::PerGpu(0)) => {
                return Size { cpus, memory_mb: machine.capacity[MEMORY] as u64 };
            }
            Some(Memory::PerNode(mb)) => mb,
            Some(Memory::PerCpu(mb)) => mb.saturating_mul(cpus.saturating_mul(used_threads) / threads),
            Some(Memory::PerGpu(mb)) if self.exclusive => {
                mb.saturating_mul(machine.count(GPU, &machine.capacity) as u64).min(machine.capacity[MEMORY] as u64)
            }
            Some(Memory::PerGpu(mb)) => mb.saturating_mul(gpus),
        };
        // More memory than `MaxMemPerCPU` allows is paid for in CPUs.
        let for_memory = self.max_memory_per_cpu.map_or(0, |most| round(memory_mb.div_ceil(most)));
        Size { cpus: cpus.max(for_memory), memory_mb }
    }

    /// What the share takes from the node, if that much is in `free`.
    pub fn amounts(&self, machine: &Machine, share: Share, free: &[i64]) -> Result<Resources, Lack> {
        let size = self.size(machine, share);
        let mut amounts = Resources::from_elem(0, free.len());
        amounts[CPU] = self.cpu_parts(size.cpus);
        amounts[MEMORY] = if self.count_memory { amount(size.memory_mb) } else { 0 };
        let per_socket = self.needs().tasks_per_socket.map_or(u64::MAX, u64::from);
        if share.tasks > per_socket.saturating_mul(machine.spec.sockets.into()) {
            return Err(Lack::Layout);
        }
        if size.cpus > self.most_cpus(machine)
            || share.tasks > MOST_OVERCOMMITTED.max(size.cpus)
            || amounts[CPU] > free[CPU]
        {
            return Err(Lack::Cpus);
        }
        if amount(size.memory_mb) > machine.capacity[MEMORY] || !covers(&free[MEMORY..], &amounts[MEMORY..]) {
            return Err(Lack::Memory);
        }
        for need in &self.gres {
            let mut left = amount(self.count_on(need, share).max(self.for_sockets(need, machine, size.cpus)));
            for (position, pool) in machine.pools(&need.name).filter(|(_, pool)| serves(pool, need)) {
                let there = if pool.inexhaustible { machine.capacity[position] } else { free[position] };
                let taken = left.min(there - amounts[position]).max(0);
                // A job's parts are all of one GPU.
                if machine.division(position).is_some() && taken.min(machine.most_of_pool(position)) < left {
                    continue;
                }
                amounts[position] += if pool.inexhaustible { 0 } else { taken };
                left -= taken;
            }
            if left > 0 {
                return Err(Lack::Gres(need.name.clone()));
            }
        }
        if self.exclusive {
            for (position, _) in machine.pools(GPU).filter(|(_, pool)| !pool.inexhaustible) {
                amounts[position] = machine.capacity[position];
            }
        }
        machine.add_parts_of_gpus(&mut amounts);
        if covers(free, &amounts) { Ok(amounts) } else { Err(Lack::Gres(GPU.into())) }
    }

    /// The largest share that fits in `free`.
    pub fn room(&self, machine: &Machine, free: &[i64]) -> Option<Share> {
        let fits = |share: Share| self.amounts(machine, share, free).is_ok();
        let in_whole_gpus =
            |tasks: u64| if tasks == self.total.tasks { tasks } else { tasks - tasks % self.tasks_per_gpu };
        fits(self.least).then(|| Share {
            tasks: in_whole_gpus(greatest(self.least.tasks, self.most.tasks, |tasks| {
                fits(Share { tasks, ..self.least })
            })),
            gres: greatest(self.least.gres, self.most.gres, |gres| fits(Share { gres, ..self.least })),
        })
    }

    /// What has to be free on a node of this kind for any share to fit; `None` if none ever does.
    pub fn threshold(&self, machine: &Machine) -> Option<Resources> {
        if self.mismatch(machine).is_some() {
            return None;
        }
        let mut amounts = self.amounts(machine, self.least, &machine.capacity).ok()?;
        // If several pools could serve a need, no single one of them has to be free.
        for need in self.gres.iter().filter(|_| !self.exclusive) {
            let pools = machine.pools(&need.name).filter(|(_, pool)| serves(pool, need));
            if pools.clone().count() > 1 {
                for (position, _) in pools {
                    amounts[position] = 0;
                }
            }
        }
        Some(amounts)
    }

    pub fn gres_on(&self, name: &str, share: Share) -> u64 {
        let needs = self.gres.iter().filter(|need| need.name == name);
        needs.map(|need| self.count_on(need, share)).fold(0, u64::saturating_add)
    }

    /// What `--gpus-per-socket` comes to if the CPUs take more sockets than were named, as far as the node has GPUs.
    fn for_sockets(&self, need: &GresNeed, machine: &Machine, cpus: u64) -> u64 {
        let is_its_source = |asked: &&GresNeed| asked.per == Per::Socket && asked.name == need.name;
        let Some(asked) = self.needs().gres.iter().find(is_its_source).filter(|_| self.needs().gres.len() == 1) else {
            return 0;
        };
        let sockets = cpus.div_ceil((machine.spec.cpus / machine.spec.sockets.max(1)).max(1).into());
        let there = machine.pools(&need.name).filter(|(_, pool)| serves(pool, need)).map(|(_, pool)| pool.count);
        asked.count.saturating_mul(sockets).min(there.sum())
    }

    fn count_on(&self, need: &GresNeed, share: Share) -> u64 {
        match need.per {
            Per::Job => share.gres,
            Per::Node | Per::Socket => need.count,
            Per::Task if need.name == GPU => need.count.saturating_mul(share.tasks).div_ceil(self.tasks_per_gpu),
            Per::Task => need.count.saturating_mul(share.tasks),
        }
    }

    /// How many tasks the CPUs of the smallest share have room for, once the node has rounded them up.
    pub fn tasks_in_least(&self, machine: &Machine) -> u64 {
        let cpus = self.size(machine, self.least).cpus;
        greatest(self.least.tasks, self.most.tasks, |tasks| {
            self.size(machine, Share { tasks, ..self.least }).cpus == cpus
        })
    }

    /// `--cpus-per-task`, if `MaxMemPerCPU` has raised it. The added CPUs are the tasks' own, and no room for more tasks.
    pub fn raised_cpus_per_task(&self, grants: &[Grant]) -> Option<u32> {
        let (asked, most) = self.needs().cpus_per_task.zip(self.max_memory_per_cpu)?;
        let for_memory =
            |grant: &Grant| grant.memory_mb.div_ceil(most).min(grant.cpus.len()) / u64::from(grant.tasks.max(1));
        let is_per_node = matches!(self.memory, Some(Memory::PerNode(_))) && self.needs().threads_per_core.is_none();
        let raised = grants.iter().map(for_memory).min().filter(|_| is_per_node)? as u32;
        (raised > asked && !self.exclusive).then_some(raised)
    }

    /// The same job, with those of its GPUs that may be of any kind all of this one.
    pub fn with_gpus_of(&self, kind: &Name) -> Self {
        let mut typed = self.clone();
        for need in typed.gres.iter_mut().filter(|need| need.name == GPU) {
            need.kind.get_or_insert_with(|| kind.clone());
        }
        typed
    }

    pub fn cpu_parts(&self, cpus: u64) -> i64 {
        cpus.min(u32::MAX.into()) as i64 * (WHOLE_CPU / i64::from(self.sharers))
    }

    /// Each task's CPUs are rounded up to a multiple of `step`.
    fn cpus_asked(&self, tasks: u64, gpus: u64, step: u64) -> u64 {
        let each = self.cpus_per_task.next_multiple_of(step);
        let for_tasks = if self.needs().overcommit { each } else { each.saturating_mul(tasks) };
        let for_gpus = gpus.saturating_mul(self.cpus_per_gpu.unwrap_or(0).into());
        for_tasks.max(for_gpus).max(self.needs().min_cpus_per_node.unwrap_or(1).into())
    }

    fn round_up(&self, machine: &Machine, cpus: u64) -> u64 {
        let all = u64::from(machine.cpu_count());
        let step = match self.unit {
            _ if self.exclusive => self.most_cpus(machine),
            AllocationUnit::Cpu | AllocationUnit::Node => 1,
            AllocationUnit::Core => machine.threads.into(),
            AllocationUnit::Socket => (machine.spec.cpus / machine.spec.sockets.max(1)).into(),
        };
        if cpus > all { cpus } else { cpus.next_multiple_of(step.max(1)).min(all) }
    }
}

pub fn serves(pool: &GresSpec, need: &GresNeed) -> bool {
    need.kind.as_ref().is_none_or(|kind| pool.kind.as_ref().is_some_and(|has| has.eq_ignore_ascii_case(kind)))
}

/// The greatest value from `low` to `high` that `fits`, given that `low` does and that smaller values do.
pub fn greatest(mut low: u64, mut high: u64, mut fits: impl FnMut(u64) -> bool) -> u64 {
    if low >= high || fits(high) {
        return high.max(low);
    }
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if fits(middle) { low = middle } else { high = middle }
    }
    low
}
