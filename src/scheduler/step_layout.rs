//! Which of its job's nodes, CPUs and devices a step gets.

use super::State;
use super::planner::{deal, serves};
use super::topology::Machine;
use crate::model::{
    Failure, FailureKind, GPU, Grant, GresGrant, GresNeed, Job, Memory, Per, Run, Sharing, Step, StepSpec,
};

/// A step's needs, with the job's where it gave none.
struct Request<'a> {
    spec: &'a StepSpec,
    cpus_per_task: u64,
    exact: bool,
    gres: Vec<&'a GresNeed>,
}

impl State {
    /// The step's part of each node, beside the steps in `holders`.
    pub(super) fn lay_out(
        &self,
        spec: &StepSpec,
        job: &Job,
        run: &Run,
        holders: &[&Step],
    ) -> Result<Vec<Grant>, Failure> {
        let (request, needs) = (Request::new(job, spec), &spec.needs);
        if let Some(node) = needs.required_nodes.iter().find(|node| run.grant(node).is_none_or(|grant| grant.finished))
        {
            return Err(FailureKind::NeverFits.because(format!("node {node} is not one of the job's")));
        }
        let usable = run.nodes.iter().skip(request.spec.first_node.unwrap_or(0) as usize).filter_map(|grant| {
            let machine = &self.topology.nodes[self.topology.find(&grant.node)?];
            let suits = needs.constraint.as_ref().is_none_or(|each| each.each.accepts(&machine.spec.features));
            (suits && !grant.finished && !needs.excluded_nodes.contains(&grant.node)).then_some((grant, machine))
        });
        let usable: Vec<_> = usable.collect();
        let count = usable.len();
        let mut offers = Vec::new();
        let mut lack = FailureKind::TooManyCpus.because(format!(
            "the job has {} CPUs on {} nodes",
            run.tres.cpus,
            run.nodes.len()
        ));
        for (grant, machine) in usable {
            let free = left_by(grant, holders);
            match request.room(grant, &free, machine) {
                Ok(room) => offers.push((grant, machine, free, room)),
                Err(failure) => lack = failure,
            }
        }

        let asked = needs.tasks.map(u64::from);
        let fewest_for_tasks =
            asked.zip(needs.tasks_per_node).map(|(tasks, each)| tasks.div_ceil(each.max(1).into()) as usize);
        let (least, most) = match needs.nodes {
            Some(nodes) => (nodes.min as usize, nodes.max as usize),
            None if !needs.required_nodes.is_empty() => (needs.required_nodes.len(), needs.required_nodes.len()),
            None if asked.is_some() => (1, fewest_for_tasks.unwrap_or(count)),
            None => (count, count),
        };
        let most = most.min(asked.unwrap_or(u64::MAX) as usize).max(needs.required_nodes.len()).max(1);
        if least.min(most) > count || count == 0 {
            return Err(FailureKind::BadNodeCount.because(format!("the job has {count} nodes that the step could use")));
        }
        let total_gres = request.gres.iter().find(|need| need.per == Per::Job);
        let is_enough = |chosen: &[(&Grant, &Machine, Grant, u64)]| {
            chosen.iter().map(|offer| offer.3).fold(0, u64::saturating_add) >= asked.unwrap_or(0)
                && total_gres.is_none_or(|need| {
                    chosen.iter().map(|offer| serving(&offer.2, offer.1, need)).sum::<u64>() >= need.count
                })
        };
        let most = most.min(total_gres.map_or(usize::MAX, |need| need.count as usize).max(least)).min(offers.len());
        let is_optional = |grant: &Grant| !needs.required_nodes.contains(&grant.node);
        // Idle nodes first, so that steps started side by side spread over the job.
        offers.sort_by_key(|offer| (is_optional(offer.0), offer.2.cpus.len() < offer.0.cpus.len()));
        if !is_enough(&offers[..most]) {
            offers.sort_by_key(|offer| (is_optional(offer.0), std::cmp::Reverse(offer.3)));
        }
        offers.truncate(most);
        let has_required = offers.iter().filter(|offer| !is_optional(offer.0)).count() == needs.required_nodes.len();
        if offers.is_empty()
            || offers.len() < least.min(asked.unwrap_or(u64::MAX) as usize)
            || !has_required
            || !is_enough(&offers)
        {
            let short = total_gres
                .copied()
                .filter(|need| offers.iter().map(|offer| serving(&offer.2, offer.1, need)).sum::<u64>() < need.count);
            return Err(short.map_or(lack, too_few));
        }
        offers.sort_by_key(|offer| run.nodes.iter().position(|grant| grant.node == offer.0.node));

        let rooms: Vec<_> = offers.iter().map(|offer| offer.3).collect();
        let own: Vec<_> = offers.iter().map(|offer| u64::from(offer.0.tasks)).collect();
        let job_has_tasks = job.spec.needs.tasks.or(job.spec.needs.tasks_per_node).is_some();
        let is_whole_job = offers.len() == run.nodes.len() && own.iter().zip(&rooms).all(|(own, room)| own <= room);
        let tasks = match (asked, needs.tasks_per_node) {
            (Some(tasks), _) if is_whole_job && tasks == own.iter().sum::<u64>() => own,
            (Some(tasks), _) => deal(tasks, 1, &rooms, !request.spec.pack),
            (None, Some(each)) if rooms.iter().any(|&room| room < each.into()) => return Err(lack),
            (None, Some(_)) => rooms,
            (None, None) if is_whole_job && job_has_tasks && needs.nodes.is_none() => own,
            (None, None) => vec![1; offers.len()],
        };
        let gres_rooms: Vec<_> =
            offers.iter().map(|offer| total_gres.map_or(0, |need| serving(&offer.2, offer.1, need))).collect();
        let shares = deal(total_gres.map_or(0, |need| need.count), 0, &gres_rooms, true);
        let parts = offers.iter().zip(tasks).zip(shares);
        Ok(parts
            .map(|(((grant, machine, free, _), tasks), share)| request.take(grant, free, machine, tasks, share))
            .collect())
    }
}

impl<'a> Request<'a> {
    fn new(job: &'a Job, spec: &'a StepSpec) -> Self {
        let (own, jobs) = (&spec.needs, &job.spec.needs);
        let for_each_task = jobs.gres.iter().filter(|need| need.per == Per::Task && own.gres.is_empty());
        Self {
            spec,
            cpus_per_task: own.cpus_per_task.or(jobs.cpus_per_task).unwrap_or(1).max(1).into(),
            exact: spec.exact || own.cpus_per_task.is_some() || own.sharing == Sharing::Exclusive,
            gres: own.gres.iter().chain(for_each_task).filter(|need| !spec.no_gres && need.count > 0).collect(),
        }
    }

    /// Whether the step has the job's generic resources of this name whole, for want of asking for a number.
    fn takes_all_of(&self, name: &str) -> bool {
        let asked = self.spec.needs.gres.iter().chain(self.gres.iter().copied());
        !self.spec.no_gres && asked.into_iter().all(|need| need.name != name)
    }

    /// How many tasks fit in what is `free` of the job's `grant`.
    fn room(&self, grant: &Grant, free: &Grant, machine: &Machine) -> Result<u64, Failure> {
        let needs = &self.spec.needs;
        let no_cpus =
            || FailureKind::TooManyCpus.because(format!("the job has {} CPUs on {}", grant.cpus.len(), grant.node));
        let mut room = match needs.overcommit {
            _ if free.cpus.is_empty() || (!self.exact && free.cpus != grant.cpus) => 0,
            true => u32::MAX.into(),
            false => (free.cpus.len() / self.cpus_per_task)
                .max(if free.cpus == grant.cpus && needs.cpus_per_task.is_none() { grant.tasks.into() } else { 0 }),
        };
        if grant.gres.iter().any(|held| self.takes_all_of(&held.name) && !free.gres.contains(held)) {
            room = 0;
        }
        for need in &self.gres {
            let there = serving(free, machine, need);
            match need.per {
                Per::Task if there >= need.count => room = room.min(there / need.count),
                Per::Job if there > 0 => {}
                Per::Node | Per::Socket if there >= need.count => {}
                _ => return Err(too_few(need)),
            }
        }
        if matches!(needs.memory, Some(Memory::PerNode(mb)) if mb > grant.memory_mb && grant.memory_mb > 0) {
            let has = format!("the job has {} MB on {}", grant.memory_mb, grant.node);
            return Err(FailureKind::BadMemory.because(has));
        }
        Some(room.min(needs.tasks_per_node.map_or(u64::MAX, u64::from))).filter(|&room| room > 0).ok_or_else(no_cpus)
    }

    fn take(&self, grant: &Grant, free: &Grant, machine: &Machine, tasks: u64, share: u64) -> Grant {
        let mut gres: Vec<_> = free.gres.iter().filter(|held| self.takes_all_of(&held.name)).cloned().collect();
        for need in &self.gres {
            let mut left = match need.per {
                Per::Job => share,
                Per::Task => need.count * tasks,
                Per::Node | Per::Socket => need.count,
            };
            for held in free.gres.iter().filter(|held| is_served(held, machine, need)) {
                let count = left.min(held.count);
                left -= count;
                gres.extend((count > 0).then(|| GresGrant {
                    count,
                    devices: held.devices.first_n(count),
                    ..held.clone()
                }));
            }
        }
        let gpus: u64 = gres.iter().filter(|held| held.name == GPU).map(|held| held.count).sum();
        let for_gpus = gpus * u64::from(self.spec.needs.cpus_per_gpu.unwrap_or(0));
        let wanted = (tasks * self.cpus_per_task).max(for_gpus).next_multiple_of(machine.threads.into());
        let cpus = if self.exact { free.cpus.first_n(wanted) } else { free.cpus.clone() };
        let memory_mb = match self.spec.needs.memory {
            Some(Memory::PerNode(mb @ 1..)) => mb,
            Some(Memory::PerCpu(mb @ 1..)) => mb.saturating_mul(cpus.len()).min(grant.memory_mb),
            Some(Memory::PerGpu(mb @ 1..)) if gpus > 0 => mb.saturating_mul(gpus).min(grant.memory_mb),
            _ => grant.memory_mb,
        };
        Grant { node: grant.node.clone(), tasks: tasks as u32, cpus, memory_mb, gres, finished: false }
    }
}

fn too_few(need: &GresNeed) -> Failure {
    FailureKind::BadGres.because(format!("the step asks for more {} than the job has", need.name))
}

fn is_served(held: &GresGrant, machine: &Machine, need: &GresNeed) -> bool {
    held.name == need.name && machine.pools(&held.name).any(|(_, pool)| pool.kind == held.kind && serves(pool, need))
}

fn serving(grant: &Grant, machine: &Machine, need: &GresNeed) -> u64 {
    grant.gres.iter().filter(|held| is_served(held, machine, need)).map(|held| held.count).sum()
}

/// What other steps leave of the job's part of a node. Memory is shared among steps, and keeps none waiting.
fn left_by(grant: &Grant, holders: &[&Step]) -> Grant {
    let mut free = grant.clone();
    let theirs = holders.iter().flat_map(|step| &step.nodes).filter(|each| each.node == grant.node && !each.finished);
    for taken in theirs {
        free.cpus = free.cpus.without(&taken.cpus);
        for held in &mut free.gres {
            for gone in taken.gres.iter().filter(|gone| (&gone.name, &gone.kind) == (&held.name, &held.kind)) {
                held.count = held.count.saturating_sub(gone.count);
                if held.name != crate::model::SHARD {
                    held.devices = held.devices.without(&gone.devices);
                }
            }
        }
    }
    free
}
