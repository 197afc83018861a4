//! What happens to one node: its agent's reports, and its way out of service and back in.

use std::sync::Arc;

use super::gpus::withhold_gpus;
use super::lifecycle::{end_job_on, lose_node};
use super::rebuild::apply_configuration;
use super::{power, reboot};
use crate::model::link::{Directions, Order, Registration, Report};
use crate::model::{Attempt, Hardware, Job, Name, NodeStatus, Notice, NoticeCause, Outcome};
use crate::scheduler::door::Scheduler;
use crate::scheduler::nodes::{Link, Node, shortfall};
use crate::scheduler::outbox::directions;
use crate::scheduler::steps::end_step_on;

/// The scheduler, for the events of one node.
pub struct NodeEvents<'a> {
    pub(super) scheduler: &'a mut Scheduler,
    pub(super) index: usize,
}

impl<'a> NodeEvents<'a> {
    pub fn at(scheduler: &'a mut Scheduler, index: usize) -> Self {
        Self { scheduler, index }
    }

    /// `None` if the configuration has no such node.
    pub fn named(scheduler: &'a mut Scheduler, name: &Name) -> Option<Self> {
        let index = scheduler.state.topology.find(name)?;
        Some(Self { scheduler, index })
    }

    pub(super) fn node(&self) -> &Node {
        &self.scheduler.state.nodes[self.index]
    }

    fn name(&self) -> &Name {
        self.scheduler.state.topology.name(self.index)
    }

    pub fn register(&mut self, registration: Registration) {
        let name = &self.name().clone();
        let Registration { mut hardware, held, problems, gpu_faults, gpus_unknown, warnings } = registration;
        for warning in warnings.iter().filter(|new| !self.scheduler.state.nodes[self.index].warnings.contains(new)) {
            self.scheduler.outbox.log(format!("node {name}: {warning}"));
        }
        let known = self.node().status.hardware.as_ref();
        if gpus_unknown {
            hardware.gpus = known.map(|known| known.gpus.clone()).unwrap_or_default();
        }
        let has_forgotten = known.is_some_and(|known| known.incarnation != hardware.incarnation);
        let is_new = has_forgotten || known.is_none_or(|known| known.agent_started != hardware.agent_started);
        power::note_arrival(self.scheduler, self.index, is_new);
        reboot::note_return(self.scheduler, self.index, &hardware);
        self.scheduler.state.nodes.connect(self.index, problems, warnings);
        self.scheduler.planner.invalidate();

        withhold_gpus(self.scheduler, self.index, gpu_faults);
        self.examine(hardware);
        self.turn_away_if_unfit();

        let held: foldhash::HashMap<_, _> = held.into_iter().collect();
        let tenants: Vec<_> = self.node().tenants.iter().map(|tenant| tenant.job.clone()).collect();
        let mut strays: Vec<_> = held.keys().copied().collect();
        // A known stray is missing from the list if its launch was still on its way when the agent made that.
        strays.extend(self.scheduler.state.nodes.take_strays(self.index));
        let expected: foldhash::HashSet<_> = tenants.iter().map(|job| job.attempt()).collect();
        strays.retain(|attempt| !expected.contains(attempt));
        strays.sort_unstable();
        strays.dedup();
        for attempt in strays {
            self.disown(attempt);
        }
        if held.is_empty() {
            self.lift_drain(NoticeCause::Stuck);
        }
        for job in tenants {
            match held.get(&job.attempt()) {
                // It may have started before the node forgot it, so it must not start there again.
                None if has_forgotten && job.active().is_some_and(|run| !run.configuring) => {
                    // A launch still in the outbox would reach the node after the job has been given up.
                    self.scheduler.outbox.withdraw_launch(name, job.id);
                    lose_node(self.scheduler, &job, name);
                }
                steps => self.remind(name, &job, steps.map(Vec::as_slice)),
            }
        }
    }

    /// Sends again all that a node should have been told of a job. `steps` is `None` if it does not hold the job.
    fn remind(&mut self, node: &Name, job: &Arc<Job>, steps: Option<&[u32]>) {
        let Some(run) = job.active().filter(|run| !run.configuring || run.stop.is_some()) else { return };
        let (attempt, directions) = (job.attempt(), directions(&self.scheduler.state, job, self.scheduler.now));
        let is_unheard = steps.is_none() && run.stop.is_none();
        let first =
            if is_unheard { Order::Launch(job.clone(), directions) } else { Order::Direct(attempt, directions) };
        self.scheduler.outbox.order(node, first);
        if run.stop.is_some() {
            return;
        }
        for step in
            run.steps.iter().filter(|step| step.nodes.iter().any(|grant| grant.node == *node && !grant.finished))
        {
            if let Some(outcome) = &step.cut_short {
                self.scheduler.outbox.order(node, Order::StopStep(attempt, step.number, outcome.clone()));
            } else if !steps.is_some_and(|held| held.contains(&step.number)) {
                self.scheduler.outbox.order(node, Order::AdmitStep(attempt, Box::new(step.clone())));
            } else if step.has_new_limit {
                self.scheduler.outbox.order(node, Order::LimitStep(attempt, step.number, step.time_limit));
            }
        }
    }

    /// Has a node end an attempt that no longer counts there, and keeps work off it until then.
    fn disown(&mut self, attempt: Attempt) {
        self.disown_for(attempt, Outcome::NodeFailed(self.name().clone()));
    }

    pub fn disown_for(&mut self, attempt: Attempt, outcome: Outcome) {
        let name = self.name().clone();
        self.scheduler.state.nodes.add_stray(self.index, attempt);
        let directions = Directions { stop: Some(outcome), ..Directions::default() };
        self.scheduler.outbox.order(&name, Order::Direct(attempt, directions));
    }

    pub fn incompatible(&mut self, reason: String) {
        power::note_arrival(self.scheduler, self.index, true);
        self.set_status(|status| drop(status.reboot.take_if(|reboot| reboot.issued.is_some())));
        self.scheduler.state.nodes.set_incompatible(self.index, reason);
        self.scheduler.planner.invalidate();
        self.end_silence();
        self.compare_with_line();
    }

    pub fn disconnected(&mut self) {
        if !matches!(self.node().link, Link::SilentSince(_)) {
            self.scheduler.state.nodes.set_silent(self.index, self.scheduler.now);
            self.scheduler.planner.invalidate();
        }
    }

    pub fn report(&mut self, report: Report) {
        let name = &self.name().clone();
        match report {
            Report::Ended(attempt, end) => {
                self.scheduler.outbox.order(name, Order::Forget(attempt));
                if let Some(fault) = &end.node_fault {
                    self.drain(NoticeCause::Fault, fault);
                }
                if self.scheduler.state.nodes.remove_stray(self.index, attempt) {
                    self.scheduler.planner.invalidate();
                }
                if let Some(job) = self.scheduler.state.active_attempt(attempt) {
                    end_job_on(self.scheduler, Job::clone(&job), name, &end);
                }
                let node = self.node();
                if node.status.drain.is_some()
                    && node.strays.is_empty()
                    && node.tenants.iter().all(|each| each.run().stop.is_none())
                {
                    self.lift_drain(NoticeCause::Stuck);
                }
            }
            Report::StepEnded(attempt, number, end) => {
                self.scheduler.outbox.order(name, Order::ForgetStep(attempt, number));
                let Some(mut job) = self.scheduler.state.active_attempt(attempt).map(|job| Job::clone(&job)) else {
                    return;
                };
                if let Some(run) = job.active_mut()
                    && let Some(step) = end_step_on(run, number, name, &end, self.scheduler.now)
                {
                    self.scheduler.outbox.store_step(attempt, step);
                }
                self.scheduler.put(job);
            }
            Report::Stuck(attempt, what) => {
                self.drain(NoticeCause::Stuck, &format!("Kill task failed (job {}): {what}", attempt.job));
            }
            Report::GpuFaults(faults) => withhold_gpus(self.scheduler, self.index, faults),
        }
    }

    pub(super) fn set_status(&mut self, change: impl FnOnce(&mut NodeStatus)) {
        self.scheduler.set_node_status(self.index, change);
    }

    /// A drain that will lift by itself never takes the place of one that waits for an administrator.
    fn drain(&mut self, cause: NoticeCause, reason: &str) {
        let stands =
            self.node().status.drain.as_ref().is_some_and(|old| old.reason == reason || old.cause.waits_for_admin());
        if !stands {
            self.scheduler.outbox.log(format!("draining node {}: {reason}", self.name()));
            let notice = self.scheduler.state.notice(self.scheduler.now, cause, reason);
            self.set_status(|status| status.drain = Some(notice));
        }
    }

    fn lift_drain(&mut self, cause: NoticeCause) {
        self.set_status(|status| drop(status.drain.take_if(|notice| notice.cause == cause)));
        if cause == NoticeCause::Stuck {
            // This drain may have replaced one for a mismatch that is still there.
            self.compare_with_line();
        }
    }

    /// Takes in what an agent has found on its node, and compares it with the node's line.
    fn examine(&mut self, hardware: Hardware) {
        let known = self.node().status.hardware.as_ref();
        let has_new_gpus = known.map_or(&[][..], |known| &known.gpus) != hardware.gpus;
        self.set_status(|status| status.hardware = Some(hardware));
        self.end_silence();
        if has_new_gpus && self.scheduler.state.topology.nodes[self.index].spec.detect_gpus {
            apply_configuration(self.scheduler, Default::default());
        }
        self.compare_with_line();
    }

    /// A node that has booted with less than it should have does not get the jobs that waited for it.
    fn turn_away_if_unfit(&mut self) {
        if self.node().status.drain.as_ref().is_some_and(|notice| notice.cause == NoticeCause::Mismatch) {
            let booting = self.node().tenants.iter().filter(|tenant| tenant.run().boots_until.is_some());
            for job in booting.map(|tenant| tenant.job.clone()).collect::<Vec<_>>() {
                lose_node(self.scheduler, &job, &self.name().clone());
            }
        }
    }

    fn end_silence(&mut self) {
        if self.scheduler.state.config.controller.return_to_service {
            self.set_status(|status| drop(status.down.take_if(|notice| notice.cause == NoticeCause::Silent)));
        }
    }

    /// Drains the node if it has less than its line in the configuration says, or has reported a fault.
    pub fn compare_with_line(&mut self) {
        let (spec, node) = (&self.scheduler.state.topology.nodes[self.index].spec, self.node());
        let is_compared = node.link != Link::Incompatible && !self.scheduler.state.config.agent.config_overrides;
        let found = node.status.hardware.as_ref().filter(|_| is_compared);
        // A driver that finds nothing, or does not answer, is the cause of the GPUs that lack.
        let is_first = found.is_some_and(|found| found.gpus.is_empty()) && !node.gpu_faults().is_empty();
        let (lacking, problem) = (found.and_then(|found| shortfall(spec, found)), node.problems.first().cloned());
        match if is_first { problem.or(lacking) } else { lacking.or(problem) } {
            Some(problem) => self.drain(NoticeCause::Mismatch, &problem),
            None => self.lift_drain(NoticeCause::Mismatch),
        }
    }

    /// Its jobs are requeued or fail. Whatever is left of them there is ended before the node gets new work.
    pub fn take_down(&mut self, notice: Notice) {
        let name = self.name().clone();
        self.scheduler.outbox.log(format!("node {name} is down: {}", notice.reason));
        self.set_status(|status| status.down = Some(notice));
        self.turn_out_tenants();
    }

    pub(super) fn turn_out_tenants(&mut self) {
        let name = self.name().clone();
        for job in self.node().tenants.iter().map(|tenant| tenant.job.clone()).collect::<Vec<_>>() {
            if job.active().is_some_and(|run| run.boots_until.is_none()) {
                self.disown(job.attempt());
            }
            lose_node(self.scheduler, &job, &name);
        }
    }
}

pub fn give_up_silent_nodes(scheduler: &mut Scheduler) {
    for index in 0..scheduler.state.nodes.len() {
        if scheduler.state.nodes[index]
            .gives_up_at(scheduler.state.config.controller.agent_timeout)
            .is_some_and(|timeout| timeout <= scheduler.now)
        {
            let notice = scheduler.state.notice(scheduler.now, NoticeCause::Silent, "Not responding");
            NodeEvents::at(scheduler, index).take_down(notice);
        }
    }
}

/// Gives up the parts of jobs on nodes that the configuration no longer has.
pub fn release_lost_nodes(scheduler: &mut Scheduler) {
    let grants = scheduler
        .state
        .active_jobs()
        .flat_map(|job| job.run().into_iter().flat_map(|run| &run.nodes).map(|grant| (job.id, grant)));
    let lost = grants.filter(|(_, grant)| !grant.finished && scheduler.state.topology.find(&grant.node).is_none());
    for (id, node) in lost.map(|(id, grant)| (id, grant.node.clone())).collect::<Vec<_>>() {
        if let Some(job) = scheduler.state.job(id).cloned() {
            lose_node(scheduler, &job, &node);
        }
    }
}
