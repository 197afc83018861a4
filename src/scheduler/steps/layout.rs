//! Which of its job's nodes, CPUs and devices a step gets.

use crate::model::{
    Failure, FailureKind, GPU, Grant, GresGrant, GresNeed, Job, Memory, Name, Needs, Per, Run, Sharing, Step, StepSpec,
    divides_gpus,
};
use crate::scheduler::nodes::Machine;
use crate::scheduler::planner::{MOST_OVERCOMMITTED, deal};
use crate::scheduler::state::State;

/// A step's needs, with the job's where it gave none.
struct Request<'a> {
    spec: &'a StepSpec,
    jobs: &'a Needs,
    cpus_per_task: u64,
    exact: bool,
    gres: Vec<&'a GresNeed>,
}

/// One of the job's nodes that has room for a task of the step.
struct Vacancy<'a> {
    grant: &'a Grant,
    machine: &'a Machine,
    /// What other steps leave of the grant.
    free: Grant,
    tasks: u64,
    /// How much it has of the generic resource that the step counts in all.
    gres: u64,
    is_required: bool,
}

impl State {
    /// The step's part of each node, beside the steps in `holders`.
    pub fn lay_out(&self, spec: &StepSpec, job: &Job, run: &Run, holders: &[&Step]) -> Result<Vec<Grant>, Failure> {
        let (request, usable) = (Request::new(job, spec), self.usable_nodes(spec, job, run)?);
        let range = request.node_range(usable.len())?;
        let all_it_has = format!("the job has {} CPUs on {} nodes", run.tres.cpus, run.nodes.len());
        let (mut vacancies, mut lack) = (Vec::new(), FailureKind::TooManyCpus.because(all_it_has));
        for (grant, machine) in usable {
            let free = left_by(grant, holders);
            let gres = request.divided().map_or(0, |need| serving(&free, need));
            let is_required = required_nodes(&spec.needs).contains(&grant.node);
            match request.room(grant, &free) {
                Ok(tasks) => vacancies.push(Vacancy { grant, machine, free, tasks, gres, is_required }),
                Err(failure) => lack = failure,
            }
        }
        let mut chosen =
            request.choose(vacancies, range).map_err(|short| short.map_or_else(|| lack.clone(), too_few))?;
        chosen.sort_by_key(|vacancy| run.nodes.iter().position(|grant| grant.node == vacancy.grant.node));

        let tasks = request.deal_tasks(job, chosen.len() == run.nodes.len(), &chosen).ok_or(lack)?;
        let gres_rooms: Vec<_> = chosen.iter().map(|vacancy| vacancy.gres).collect();
        let shares = deal(request.divided().map_or(0, |need| need.count), 0, &gres_rooms, true);
        Ok(chosen
            .iter()
            .zip(tasks)
            .zip(shares)
            .map(|((vacancy, tasks), share)| request.take(vacancy, tasks, share))
            .collect())
    }

    /// The job's nodes that the step's own lists and features leave it.
    fn usable_nodes<'a>(
        &'a self,
        spec: &StepSpec,
        job: &Job,
        run: &'a Run,
    ) -> Result<Vec<(&'a Grant, &'a Machine)>, Failure> {
        let needs = &spec.needs;
        // A job that was made for the step has chosen from the same list, and so lacks some of it.
        let is_jobs_choice = is_pool(needs) && needs.required_nodes == job.spec.needs.required_nodes;
        if !is_jobs_choice
            && let Some(node) =
                needs.required_nodes.iter().find(|node| run.grant(node).is_none_or(|grant| grant.finished))
        {
            return Err(FailureKind::NeverFits.because(format!("node {node} is not one of the job's")));
        }
        let usable = run.nodes.iter().skip(spec.first_node.unwrap_or(0) as usize).filter_map(|grant| {
            let machine = &self.topology.nodes[self.topology.find(&grant.node)?];
            let suits = needs.constraint.as_ref().is_none_or(|each| each.each.accepts(&machine.spec.features));
            let is_allowed = !needs.excluded_nodes.contains(&grant.node)
                && (!is_pool(needs) || needs.required_nodes.contains(&grant.node));
            (suits && is_allowed && !grant.finished).then_some((grant, machine))
        });
        Ok(usable.collect())
    }
}

impl<'a> Request<'a> {
    fn new(job: &'a Job, spec: &'a StepSpec) -> Self {
        let (own, jobs) = (&spec.needs, &job.spec.needs);
        // A count for each socket shapes the job, and as in Slurm asks nothing of a step.
        let asked = own.gres.iter().filter(|need| need.per != Per::Socket);
        let for_each_task = jobs.gres.iter().filter(|need| need.per == Per::Task && own.gres.is_empty());
        Self {
            spec,
            jobs,
            cpus_per_task: own.cpus_per_task.or(jobs.cpus_per_task).unwrap_or(1).max(1).into(),
            exact: spec.exact
                || own.cpus_per_task.is_some()
                || (own.sharing == Sharing::Exclusive && own.tasks.is_some()),
            gres: asked.chain(for_each_task).filter(|need| !spec.no_gres && need.count > 0).collect(),
        }
    }

    fn divided(&self) -> Option<&'a GresNeed> {
        self.gres.iter().copied().find(|need| need.per == Per::Job)
    }

    /// The fewest and the most nodes that the step takes, of the `usable` ones.
    fn node_range(&self, usable: usize) -> Result<(usize, usize), Failure> {
        let needs = &self.spec.needs;
        let (required, tasks) = (required_nodes(needs).len(), needs.tasks.map_or(usize::MAX, |tasks| tasks as usize));
        let (least, most) = match (needs.nodes, needs.tasks, needs.tasks_per_node) {
            (Some(nodes), ..) => (nodes.min as usize, nodes.max as usize),
            _ if required > 0 => (required, required),
            (None, Some(tasks), Some(each)) => (1, tasks.div_ceil(each.max(1)) as usize),
            (None, Some(_), None) => (1, usable),
            (None, None, _) => (usable, usable),
        };
        let least = least.min(tasks).max(1);
        if least > usable {
            return Err(
                FailureKind::BadNodeCount.because(format!("the job has {usable} nodes that the step could use"))
            );
        }
        let for_gres = self.divided().map_or(usize::MAX, |need| need.count as usize);
        Ok((least, most.min(tasks).min(for_gres).max(least).max(required)))
    }

    /// Fails with the generic resource that is short, if it is one.
    fn choose<'o>(
        &self,
        mut vacancies: Vec<Vacancy<'o>>,
        (least, most): (usize, usize),
    ) -> Result<Vec<Vacancy<'o>>, Option<&GresNeed>> {
        let needs = &self.spec.needs;
        let sum = |chosen: &[Vacancy], part: fn(&Vacancy) -> u64| chosen.iter().map(part).fold(0, u64::saturating_add);
        let short_gres =
            |chosen: &[Vacancy]| self.divided().filter(|need| sum(chosen, |vacancy| vacancy.gres) < need.count);
        let is_enough = |chosen: &[Vacancy]| {
            chosen.len() >= least
                && sum(chosen, |vacancy| vacancy.tasks) >= needs.tasks.unwrap_or(0).into()
                && sum(chosen, |vacancy| vacancy.is_required.into()) == required_nodes(needs).len() as u64
                && short_gres(chosen).is_none()
        };
        let most = most.min(vacancies.len());
        // Idle nodes first, so that steps started side by side spread over the job.
        vacancies.sort_by_key(|vacancy| (!vacancy.is_required, vacancy.free.cpus.len() < vacancy.grant.cpus.len()));
        if !is_enough(&vacancies[..most]) {
            vacancies.sort_by_key(|vacancy| (!vacancy.is_required, std::cmp::Reverse((vacancy.tasks, vacancy.gres))));
        }
        vacancies.truncate(most);
        if is_enough(&vacancies) { Ok(vacancies) } else { Err(short_gres(&vacancies)) }
    }

    /// A step of all the job's tasks on all its nodes has the job's own layout.
    fn deal_tasks(&self, job: &Job, has_all_nodes: bool, chosen: &[Vacancy]) -> Option<Vec<u64>> {
        let needs = &self.spec.needs;
        let rooms: Vec<_> = chosen.iter().map(|vacancy| vacancy.tasks).collect();
        let own: Vec<_> = chosen.iter().map(|vacancy| u64::from(vacancy.grant.tasks)).collect();
        let own_fits = has_all_nodes && own.iter().zip(&rooms).all(|(own, room)| own <= room);
        let job_has_tasks = job.spec.needs.tasks.or(job.spec.needs.tasks_per_node).is_some();
        if needs.layout.is_some() {
            let asked = |vacancy: &Vacancy| needs.tasks_on(&vacancy.grant.node).map(u64::from);
            return chosen.iter().map(|each| asked(each).filter(|tasks| (1..=each.tasks).contains(tasks))).collect();
        }
        match (needs.tasks.map(u64::from), needs.tasks_per_node) {
            (Some(tasks), _) if own_fits && tasks == own.iter().sum::<u64>() => Some(own),
            (Some(tasks), _) => Some(deal(tasks, 1, &rooms, !self.spec.pack)),
            (None, Some(each)) => rooms.iter().all(|&room| room == u64::from(each)).then_some(rooms),
            (None, None) if own_fits && needs.tasks_per_gpu.is_some() => Some(own),
            // As in Slurm, CPUs for each task and no number of tasks means as many as fit.
            (None, None) if needs.cpus_per_task.is_some() && !job_has_tasks && !needs.overcommit => {
                let fitting = |(vacancy, room): (&Vacancy, u64)| {
                    let (used, threads) = self.threads_on(vacancy.machine);
                    (vacancy.free.cpus.len() * used / threads / self.cpus_per_task).clamp(1, room)
                };
                Some(chosen.iter().zip(rooms).map(fitting).collect())
            }
            (None, None) => Some(vec![1; chosen.len()]),
        }
    }

    /// How many threads of each core the step uses, and how many there are.
    fn threads_on(&self, machine: &Machine) -> (u64, u64) {
        let threads = u64::from(machine.threads);
        (self.spec.needs.threads_per_core.map_or(threads, |most| threads.min(most.max(1).into())), threads)
    }

    /// Whether the step has the job's generic resources of this name whole, because it asked for no number of them. What
    /// came to the job only with `--exclusive` is kept from a plain `--exact` step, so that several can run at once.
    fn takes_all_of(&self, name: &str) -> bool {
        let own = self.spec.needs.gres.iter().filter(|need| need.per != Per::Socket);
        let asked = own.chain(self.gres.iter().copied());
        let was_asked_for = self.jobs.gres.iter().any(|need| need.name == name) || self.jobs.tasks_per_gpu.is_some();
        (was_asked_for
            || !self.spec.exact
            || self.spec.needs.cpus_per_task.or(self.spec.needs.threads_per_core).is_some())
            && !self.spec.no_gres
            && asked.into_iter().all(|need| need.name != name)
    }

    /// How many tasks fit in what is `free` of the job's `grant`.
    fn room(&self, grant: &Grant, free: &Grant) -> Result<u64, Failure> {
        let needs = &self.spec.needs;
        let no_cpus =
            || FailureKind::TooManyCpus.because(format!("the job has {} CPUs on {}", grant.cpus.len(), grant.node));
        let mut room = if free.cpus.is_empty() || (!self.exact && free.cpus != grant.cpus) {
            0
        } else if needs.overcommit {
            MOST_OVERCOMMITTED.max(grant.cpus.len())
        } else if free.cpus == grant.cpus && needs.cpus_per_task.is_none() {
            (free.cpus.len() / self.cpus_per_task).max(grant.tasks.into())
        } else {
            free.cpus.len() / self.cpus_per_task
        };
        if grant.gres.iter().any(|held| self.takes_all_of(&held.name) && !free.gres.contains(held)) {
            room = 0;
        }
        for need in &self.gres {
            let there = serving(free, need);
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

    fn take(&self, Vacancy { grant, machine, free, .. }: &Vacancy, tasks: u64, share: u64) -> Grant {
        let mut gres: Vec<_> = free.gres.iter().filter(|held| self.takes_all_of(&held.name)).cloned().collect();
        for need in &self.gres {
            let mut left = match need.per {
                Per::Job => share,
                Per::Task => need.count * tasks,
                Per::Node | Per::Socket => need.count,
            };
            for held in free.gres.iter().filter(|held| is_served(held, need)) {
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
        let (used_threads, threads) = self.threads_on(machine);
        let wanted = (tasks * self.cpus_per_task).max(for_gpus).div_ceil(used_threads) * threads;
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

/// With more names than it has nodes or tasks, a step may take any of the named nodes, and requires none.
fn is_pool(needs: &Needs) -> bool {
    let named = needs.required_nodes.len();
    needs.nodes.is_some_and(|count| named > count.max as usize)
        || needs.tasks.is_some_and(|tasks| named > tasks as usize)
}

fn required_nodes(needs: &Needs) -> &[Name] {
    if is_pool(needs) { &[] } else { &needs.required_nodes }
}

fn too_few(need: &GresNeed) -> Failure {
    FailureKind::BadGres.because(format!("the step asks for more {} than the job has", need.name))
}

/// By the type that the job was given, which the node's line may no longer have.
fn is_served(held: &GresGrant, need: &GresNeed) -> bool {
    let is_of_type = |kind: &str| held.kind.as_ref().is_some_and(|has| has.eq_ignore_ascii_case(kind));
    held.name == need.name && need.kind.as_deref().is_none_or(is_of_type)
}

fn serving(grant: &Grant, need: &GresNeed) -> u64 {
    grant.gres.iter().filter(|held| is_served(held, need)).map(|held| held.count).sum()
}

/// What other steps leave of the job's part of a node. Steps share memory, so none waits for it.
fn left_by(grant: &Grant, holders: &[&Step]) -> Grant {
    let mut free = grant.clone();
    let theirs = holders.iter().flat_map(|step| &step.nodes).filter(|each| each.node == grant.node && !each.finished);
    for taken in theirs {
        free.cpus = free.cpus.without(&taken.cpus);
        for held in &mut free.gres {
            for gone in taken.gres.iter().filter(|gone| (&gone.name, &gone.kind) == (&held.name, &held.kind)) {
                held.count = held.count.saturating_sub(gone.count);
                if !divides_gpus(&held.name) {
                    held.devices = held.devices.without(&gone.devices);
                }
            }
        }
    }
    free
}
