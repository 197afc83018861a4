//! What nodes report, and bringing a node that has been away up to date.

use super::tenancy::Link;
use super::{Effect, Scheduler};
use crate::model::link::{Directions, NodeEnd, Order, Registration, Report};
use crate::model::{Attempt, Exit, Hold, IndexSet, Job, JobKind, Name, NoticeCause, Outcome, Stop, Usage};

impl Scheduler {
    /// An agent has connected, or has something new to say of its node.
    pub fn register(&mut self, name: &Name, registration: Registration) {
        let Some(index) = self.state.topology.find(name) else { return };
        let Registration { hardware, held, problems } = registration;
        let known = self.state.nodes[index].status.hardware.as_ref();
        let has_forgotten = known.is_some_and(|known| known.incarnation != hardware.incarnation);
        self.state.node_mut(index).link = Link::Connected;
        self.stale = true;
        self.state.node_mut(index).problems = problems;
        self.examine(index, hardware);

        let held: foldhash::HashMap<_, _> = held.into_iter().collect();
        let tenants: Vec<_> = self.state.nodes[index].tenants.iter().map(|tenant| tenant.job.clone()).collect();
        let mut strays: Vec<_> = held.keys().copied().collect();
        // The launch of a known stray may have been on its way when the node took stock.
        strays.append(&mut self.state.node_mut(index).strays);
        let expected: foldhash::HashSet<_> = tenants.iter().map(|job| job.attempt()).collect();
        strays.retain(|attempt| !expected.contains(attempt));
        strays.sort_unstable();
        strays.dedup();
        for attempt in strays {
            self.disown(index, attempt);
        }
        if held.is_empty() {
            self.lift_drain(index, NoticeCause::Stuck);
        }
        for job in tenants {
            match held.get(&job.attempt()) {
                // It may have started before the node forgot it, so it must not start there again.
                None if has_forgotten && job.active().is_some_and(|run| !run.configuring) => {
                    // A launch that this very batch has ordered would reach the node after the job is given up.
                    self.effects.retain(|effect| match effect {
                        Effect::Order(node, Order::Launch(sent, _)) => *node != *name || sent.id != job.id,
                        _ => true,
                    });
                    self.lose_node(&job, name);
                }
                steps => self.remind(name, &job.clone(), steps.map(Vec::as_slice)),
            }
        }
    }

    /// Sends again all that a node should have been told of a job. `steps` is `None` if it does not hold the job.
    fn remind(&mut self, node: &Name, job: &std::sync::Arc<Job>, steps: Option<&[u32]>) {
        let Some(run) = job.active().filter(|run| !run.configuring || run.stop.is_some()) else { return };
        let (attempt, directions) = (job.attempt(), self.directions(job));
        let is_unheard = steps.is_none() && run.stop.is_none();
        let mut orders =
            vec![if is_unheard { Order::Launch(job.clone(), directions) } else { Order::Direct(attempt, directions) }];
        let here =
            run.steps.iter().filter(|step| step.nodes.iter().any(|grant| grant.node == *node && !grant.finished));
        for step in here.filter(|_| run.stop.is_none()) {
            match &step.cut_short {
                Some(outcome) => orders.push(Order::StopStep(attempt, step.number, outcome.clone())),
                None if steps.is_some_and(|held| held.contains(&step.number)) => {}
                None => orders.push(Order::AdmitStep(attempt, Box::new(step.clone()))),
            }
        }
        self.effects.extend(orders.into_iter().map(|order| Effect::Order(node.clone(), order)));
    }

    /// Has a node end an attempt that no longer counts there, and keeps work off it until then.
    pub(super) fn disown(&mut self, index: usize, attempt: Attempt) {
        let name = self.state.topology.name(index).clone();
        self.state.node_mut(index).strays.push(attempt);
        let directions = Directions { stop: Some(Outcome::NodeFailed(name.clone())), ..Directions::default() };
        self.effects.push(Effect::Order(name, Order::Direct(attempt, directions)));
    }

    pub fn disconnected(&mut self, name: &Name) {
        if let Some(index) =
            self.state.topology.find(name).filter(|&index| self.state.nodes[index].link == Link::Connected)
        {
            self.state.node_mut(index).link = Link::SilentSince(self.now);
            self.stale = true;
        }
    }

    pub fn report(&mut self, name: &Name, report: Report) {
        let Some(index) = self.state.topology.find(name) else { return };
        match report {
            Report::Ended(attempt, end) => {
                self.effects.push(Effect::Order(name.clone(), Order::Forget(attempt)));
                if let Some(fault) = &end.node_fault {
                    self.drain(index, NoticeCause::Fault, fault);
                }
                if self.state.nodes[index].strays.contains(&attempt) {
                    self.state.node_mut(index).strays.retain(|stray| *stray != attempt);
                    self.stale = true;
                }
                if let Some(job) = self.active_attempt(attempt) {
                    self.end_on(Job::clone(&job), name, &end);
                }
                let node = &self.state.nodes[index];
                if node.status.drain.is_some()
                    && node.strays.is_empty()
                    && node.tenants.iter().all(|each| each.run().stop.is_none())
                {
                    self.lift_drain(index, NoticeCause::Stuck);
                }
            }
            Report::StepEnded(attempt, number, end) => {
                self.effects.push(Effect::Order(name.clone(), Order::ForgetStep(attempt, number)));
                let Some(mut job) = self.active_attempt(attempt).map(|job| Job::clone(&job)) else { return };
                job.active_mut().into_iter().for_each(|run| self.end_step_on(attempt, run, number, name, &end));
                self.put(job);
            }
            Report::Stuck(attempt, what) => {
                self.drain(index, NoticeCause::Stuck, &format!("Kill task failed (job {}): {what}", attempt.job));
            }
        }
    }

    fn end_on(&mut self, mut job: Job, node: &Name, end: &NodeEnd) {
        let (attempt, is_batch, may_requeue) = (job.attempt(), job.spec.kind == JobKind::Batch, job.terms.requeue);
        let (settings, no_kill) = (self.state.config.clone(), job.spec.no_kill);
        let Some(run) = job.active_mut() else { return };
        let Some(position) = run.nodes.iter().position(|grant| grant.node == *node && !grant.finished) else { return };
        run.nodes[position].finished = true;
        let ran_script = is_batch && position == 0;
        let could_not_start = matches!(end.outcome, Outcome::LaunchFailed(_));
        let node_is_at_fault = could_not_start && end.node_fault.is_some();
        if ran_script {
            (run.exit, run.batch_usage) =
                (end.exit.or(could_not_start.then_some(Exit { signal: 0, code: 1 })), end.usage);
        }
        let outcome = match &end.outcome {
            // Nothing but a script ends by itself, so this node has lost the job.
            Outcome::Exited if !ran_script && run.stop.is_none() => Outcome::NodeFailed(node.clone()),
            outcome => outcome.clone(),
        };
        let unreported = NodeEnd { exit: None, usage: Usage::default(), outcome: outcome.clone(), ..end.clone() };
        for number in run.steps.iter().map(|step| step.number).collect::<Vec<_>>() {
            self.end_step_on(attempt, run, number, node, &unreported);
        }

        let asks = |codes: &IndexSet| {
            outcome == Outcome::Exited && run.exit.is_some_and(|it| it.signal == 0 && codes.contains(it.code.into()))
        };
        let holds = asks(&settings.jobs.requeue_exit_hold);
        let (requeue, outcome) = match run.preemption.filter(|_| !ran_script || run.exit != Some(Exit::default())) {
            Some(preemption) => (preemption.requeue, Outcome::Preempted { by: preemption.by }),
            None if holds || asks(&settings.jobs.requeue_exit) => (true, Outcome::Requeued),
            None => (may_requeue && (node_is_at_fault || matches!(outcome, Outcome::NodeFailed(_))), outcome),
        };
        let carries_on = no_kill && position > 0 && matches!(outcome, Outcome::NodeFailed(_));
        // An attending client knows its tasks' exits, but not that the kernel killed one for memory.
        if let Some(stop) =
            run.stop.as_mut().filter(|stop| stop.outcome == Outcome::Exited && outcome == Outcome::OutOfMemory)
        {
            stop.outcome = Outcome::OutOfMemory;
        }
        if run.stop.is_none() && !carries_on {
            // The report may be older than a suspension, up to which the job has been charged.
            let earliest = run.suspension.map_or(run.started + run.suspended_for, |suspension| suspension.since);
            let at = (self.now - end.ago.max(0)).max(earliest);
            run.stop = Some(Stop { at, outcome, requeue });
            // A fault that follows the job from node to node must not drain them all.
            let has_failed_again = job.restarts > 0 && may_requeue && node_is_at_fault;
            job.hold =
                holds.then_some(Hold::SpecialExit).or(job.hold).or(has_failed_again.then_some(Hold::LaunchFailed));
        }
        self.put_or_finish(job);
    }

    /// Gives up on a job's part on one node, without waiting for the node.
    pub(super) fn lose_node(&mut self, job: &Job, node: &Name) {
        let end = NodeEnd {
            ago: 0,
            exit: None,
            usage: Usage::default(),
            outcome: Outcome::NodeFailed(node.clone()),
            node_fault: None,
        };
        self.log(format!("job {} has lost node {node}", job.id));
        self.end_on(job.clone(), node, &end);
    }
}
