//! What really happened, kept where no fault reaches it, and the promises that are checked against it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::Bug;
use super::impositions::Impositions;
use super::node::{Life, Node, script_exit};
use super::site::LICENSES;
use super::workload::{Command, Request};
use crate::model::edits::JobAction;
use crate::model::{Attempt, GPU, IndexSet, Job, JobId, Name, NoticeCause, Outcome, Run, Seconds, Timestamp};
use crate::scheduler::State;

/// A job, or one task of an array, as its submitter knows it.
pub type Task = (JobId, Option<u32>);

#[derive(Default)]
pub struct Witness {
    acknowledged: BTreeSet<Task>,
    /// Tasks that are cancelled while they wait in an array leave no record.
    cancelled: BTreeSet<Task>,
    /// The job that each submission, known by its comment, has become.
    families: BTreeMap<Name, JobId>,
    starts: BTreeSet<(Attempt, Name)>,
    scripts: BTreeSet<(Task, u32)>,
    /// The files of the GPUs that each attempt has on each node, by the configuration under which it got them.
    cards: BTreeMap<(Attempt, Name), Vec<Name>>,
    impositions: Impositions,
    /// CPU-seconds of the attempts in history.
    used: Seconds,
    /// A clock that has gone back leaves no one right length for a run.
    pub clock_went_back: bool,
}

pub fn tasks(job: &Job) -> Vec<Task> {
    match job.waiting_tasks() {
        Some(tasks) => tasks.iter().map(|task| (job.family(), Some(task))).collect(),
        None => vec![(job.array_id(), job.task())],
    }
}

fn cpu_seconds(job: &Job, now: Timestamp) -> Seconds {
    if job.resized().is_some() {
        return job.sizes().iter().map(|size| cpu_seconds(size, now)).sum();
    }
    job.run().map_or(0, |run| run.tres.cpus as i64 * job.elapsed(now))
}

impl Witness {
    pub fn acknowledged(&self) -> usize {
        self.acknowledged.len()
    }

    pub fn starts(&self) -> usize {
        self.starts.len()
    }

    /// Checks the attempts that have begun since those that were `known`, and returns all.
    pub fn see_grants(&mut self, state: &State, known: Option<Vec<Attempt>>, bug: Option<Bug>) -> Result<Vec<Attempt>> {
        for job in state.active_jobs().filter(|job| known.as_ref().is_some_and(|all| !all.contains(&job.attempt()))) {
            let (needs, grants) = (&job.spec.needs, job.run().map_or(&[][..], |run| &run.nodes));
            if let (Some(component), Some(run)) = (job.component(), job.run()) {
                let mut others = state.members(component.leader).filter(|other| other.id != job.id);
                let is_with_it = |theirs: &Run| {
                    theirs.started == run.started && grants.iter().all(|it| theirs.grant(&it.node).is_none())
                };
                let is_together = run.stop.is_some() || others.all(|other| other.run().is_some_and(is_with_it));
                ensure!(is_together, "job {} has not started beside its other components", job.id);
            }
            let has_licenses = needs.licenses.is_empty() || !state.config.licenses.is_empty();
            ensure!(has_licenses, "job {} has started without its licence", job.id);
            for need in &needs.gres {
                let held = grants.iter().flat_map(|grant| &grant.gres);
                let count: u64 = held.filter(|it| need.kind.is_none() || it.kind == need.kind).map(|it| it.count).sum();
                ensure!(count >= need.count, "job {} has started without its GPUs", job.id);
            }
            for (grant, spec) in grants.iter().filter_map(|it| Some((it, state.topology.find(&it.node)?))) {
                let devices: Vec<_> = state.config.nodes[spec].gres.iter().flat_map(|pool| &pool.devices).collect();
                let is_mistaken = bug == Some(Bug::CardsAreMistaken);
                let file = |number: u32| devices[if is_mistaken { 0 } else { number as usize }].files[0].clone();
                self.cards.insert((job.attempt(), grant.node.clone()), grant.devices(GPU).iter().map(file).collect());
            }
        }
        Ok(state.active_jobs().map(|job| job.attempt()).collect())
    }

    pub fn see_command(&mut self, command: &Command) {
        self.impositions.see_command(command);
        if let Request::Act(filter, JobAction::Cancel) = &command.request {
            for job in &filter.jobs {
                self.cancelled.extend(job.tasks.iter().flat_map(IndexSet::iter).map(|task| (job.id, Some(task))));
            }
        }
    }

    pub fn see_answer(&mut self, command: &Command, id: JobId) {
        let Request::Submit(job) = &command.request else { return };
        match &job.array {
            Some(array) => self.acknowledged.extend(array.tasks.iter().map(|task| (id, Some(task)))),
            None => self.acknowledged.extend((0..=job.followers.len() as u32).map(|at| (JobId(id.0 + at), None))),
        }
    }

    pub fn see_start(&mut self, node: &Node, attempt: Attempt) -> Result<()> {
        let (name, new) = (node.name(), &node.held[&attempt]);
        ensure!(self.starts.insert((attempt, name.clone())), "attempt {attempt} started twice on {name}");
        if new.job.run().is_some_and(|run| run.nodes[0].node == *name) {
            let task = (new.job.array_id(), new.job.task());
            ensure!(self.scripts.insert((task, attempt.number)), "the script of attempt {attempt} started twice");
        }
        let alive = || node.held.iter().filter(|(_, held)| held.has_processes());
        let memory: u64 = alive().map(|(_, held)| held.grant.memory_mb).sum();
        ensure!(memory <= node.spec.memory_mb, "{name} is over-allocated: {memory} MB with attempt {attempt}");
        let cards = |attempt| self.cards.get(&(attempt, name.clone())).map_or(&[][..], Vec::as_slice);
        for (&other, _) in alive().filter(|(other, _)| **other != attempt) {
            if let Some(card) = cards(other).iter().find(|card| cards(attempt).contains(card)) {
                bail!("{name} is over-allocated: {card} has attempts {other} and {attempt}");
            }
        }
        Ok(())
    }

    pub fn see_end(&mut self, job: &Job) -> Result<()> {
        self.see_record(job)?;
        self.used += cpu_seconds(job, Timestamp::NEVER);
        if job.has_script() && job.verdict().is_some_and(|(_, outcome)| *outcome == Outcome::Exited) {
            let has_run = self.scripts.contains(&((job.array_id(), job.task()), job.restarts));
            ensure!(has_run && job.exit() == script_exit(job), "attempt {} has an exit it never had", job.attempt());
        }
        Ok(())
    }

    fn see_record(&mut self, job: &Job) -> Result<()> {
        let Some(comment) = job.spec.comment.clone() else { return Ok(()) };
        let first = *self.families.entry(comment).or_insert(job.family());
        ensure!(first == job.family(), "one submission was queued twice, as {first} and {}", job.family());
        Ok(())
    }

    /// What has to hold after every commit.
    pub fn check_state(&mut self, state: &State, now: Timestamp) -> Result<()> {
        state.jobs().try_for_each(|job| self.see_record(job))?;
        self.impositions.check(state)?;
        let licenses: u32 = state.active_jobs().flat_map(|job| &job.spec.needs.licenses).map(|(_, count)| count).sum();
        ensure!(licenses <= LICENSES, "licences are over-allocated: {licenses}");
        for (spec, node) in state.config.nodes.iter().zip(state.nodes.iter()) {
            // One that is off is looked at again when it has booted.
            ensure!(
                node.problems.is_empty() || !node.is_ready() || node.is_asleep(),
                "{} takes jobs with a GPU missing",
                spec.name
            );
        }
        let used = self.used + state.active_jobs().map(|job| cpu_seconds(job, now)).sum::<Seconds>();
        let charged: f64 = state.accounting.readings(now).map(|(.., reading)| reading.raw.get("cpu").held).sum();
        let adds_up = self.clock_went_back || (charged - used as f64).abs() < 0.5;
        ensure!(adds_up, "usage does not add up: {used} CPU-seconds were used and {charged} charged");
        Ok(())
    }

    /// Every acknowledged task is in the queue once, or has ended for good. Attempts are numbered without gaps.
    pub fn check_store(&mut self, live: &[Job], history: &[Job]) -> Result<()> {
        self.used = 0;
        history.iter().try_for_each(|job| self.see_end(job))?;
        let mut attempts = BTreeMap::<Task, Vec<&Job>>::new();
        for job in history.iter().chain(live) {
            tasks(job).into_iter().for_each(|task| attempts.entry(task).or_default().push(job));
        }
        if let Some((id, task)) =
            self.acknowledged.difference(&self.cancelled).find(|task| !attempts.contains_key(task))
        {
            bail!("job {id} was acknowledged and is lost (task {task:?})");
        }
        for (task, mut jobs) in attempts {
            jobs.sort_by_key(|job| job.restarts);
            let numbers = || jobs.iter().map(|job| job.restarts);
            ensure!(numbers().eq(0..jobs.len() as u32), "{task:?} has the attempts {:?}", Vec::from_iter(numbers()));
            let stop = jobs.last().and_then(|job| job.ending()?.run.as_ref()?.stop.as_ref());
            let is_owed = stop.is_some_and(|stop| stop.requeue) && !self.cancelled.contains(&task);
            ensure!(!is_owed, "{task:?} was requeued and is lost");
        }
        Ok(())
    }
}

/// A node that has heard all that the controller has to say runs what it should, and nothing twice on one CPU.
pub fn check_agreement(node: &Node, state: &State) -> Result<()> {
    let (name, mut busy) = (node.name(), IndexSet::default());
    for (attempt, held) in node.held.iter().filter(|(_, held)| matches!(held.life, Life::Working(_))) {
        let job = state.job(attempt.job).filter(|job| job.attempt() == *attempt);
        let run = job.and_then(|job| job.active()).filter(|run| run.stop.is_none());
        let Some(run) = run.filter(|run| run.grant(name).is_some_and(|grant| !grant.finished)) else {
            bail!("{name} is left running the stray attempt {attempt}");
        };
        ensure!(run.suspension.is_some() == held.directions.suspended, "{name} has missed a suspension of {attempt}");
        if !held.directions.suspended {
            let shared = busy.intersection(&held.grant.cpus);
            ensure!(shared.is_empty(), "{name} is over-allocated: attempt {attempt} shares CPUs {shared}");
            busy = busy.iter().chain(held.grant.cpus.iter()).collect();
        }
    }
    Ok(())
}

/// A node whose agent is connected and incompatible takes no jobs, has a reason, and is not given up as silent.
pub fn check_left_alone(index: usize, state: &State) -> Result<()> {
    let (name, node) = (&state.config.nodes[index].name, &state.nodes[index]);
    ensure!(!node.is_ready() && node.status.drain.is_some(), "{name} is not drained, with an incompatible agent");
    let is_given_up = node.status.down.as_ref().is_some_and(|notice| notice.cause == NoticeCause::Silent);
    ensure!(!is_given_up, "{name} is given up while its agent is connected");
    Ok(())
}
