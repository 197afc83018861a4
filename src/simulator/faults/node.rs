//! A model of a node: an agent that keeps the contract of `model::link`, and the processes beneath it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Bug;
use super::dice::Dice;
use crate::model::link::{Directions, NodeEnd, Order, Registration, Report};
use crate::model::{Attempt, Exit, GpuFault, Grant, Hardware, Job, Name, NodeSpec, Outcome, Seconds};
use crate::protocol::controllers::Term;

#[derive(Debug)]
pub enum FromNode {
    Register(Box<Registration>),
    Report(Report),
    /// All that an agent of another release ever says.
    Incompatible,
}

pub const INCOMPATIBLE: &str = "the agent is too new";

pub struct Node {
    pub spec: NodeSpec,
    pub held: BTreeMap<Attempt, Held>,
    pub has_lost_gpu: bool,
    /// A GPU that is out of service alone.
    pub damaged_gpu: Option<u32>,
    /// Its agent has no version in common with the controller.
    pub is_incompatible: bool,
    /// What the agent has said and its link has yet to take.
    pub outbox: Vec<FromNode>,
    /// Of the leaders that it has reached.
    pub latest_term: Option<Term>,
    incarnation: u64,
    bug: Option<Bug>,
}

pub struct Held {
    pub job: Arc<Job>,
    pub grant: Grant,
    pub directions: Directions,
    pub life: Life,
    steps: BTreeMap<u32, Life>,
}

pub enum Life {
    /// `None` goes on until it is stopped.
    Working(Option<Seconds>),
    Dying {
        left: Seconds,
        is_stuck: bool,
        end: NodeEnd,
    },
    Ended(NodeEnd),
}

/// What a job's script exits with if it is left to finish.
pub fn script_exit(job: &Job) -> Exit {
    let code = match job.receipt.wrapping_add(job.task().unwrap_or(0).into()) % 8 {
        0 => 1,
        1 if job.restarts == 0 => super::site::REQUEUE_EXIT,
        _ => 0,
    };
    Exit { signal: 0, code }
}

fn end(outcome: Outcome, exit: Option<Exit>) -> NodeEnd {
    NodeEnd { exit, ..NodeEnd::plain(outcome) }
}

const TERMINATED: Option<Exit> = Some(Exit { signal: 15, code: 0 });

impl Life {
    fn stop(&mut self, outcome: Outcome, dice: &mut Dice) {
        if matches!(self, Self::Working(_)) {
            let is_stuck = dice.one_in(12);
            let left = if is_stuck { 90 } else { dice.pick(&[0, 0, 1, 30]) };
            *self = Self::Dying { left, is_stuck, end: end(outcome, TERMINATED) };
        }
    }

    /// Returns the end if it came in this time.
    fn advance(&mut self, seconds: Seconds, exit: Exit) -> Option<Box<NodeEnd>> {
        let (left, end) = match self {
            Self::Working(None) => return None,
            Self::Working(Some(left)) => (left, end(Outcome::Exited, Some(exit))),
            Self::Dying { left, end, .. } => (left, end.clone()),
            Self::Ended(end) => {
                end.ago += seconds;
                return None;
            }
        };
        *left -= seconds;
        let end = (*left <= 0).then(|| NodeEnd { ago: -*left, ..end })?;
        *self = Self::Ended(end.clone());
        Some(Box::new(end))
    }

    fn end(&self) -> Option<Box<NodeEnd>> {
        if let Self::Ended(end) = self { Some(Box::new(end.clone())) } else { None }
    }
}

impl Held {
    pub fn has_processes(&self) -> bool {
        !matches!(self.life, Life::Ended(_))
    }
}

impl Node {
    pub fn new(spec: NodeSpec, bug: Option<Bug>) -> Self {
        Self {
            spec,
            held: BTreeMap::new(),
            has_lost_gpu: false,
            damaged_gpu: None,
            is_incompatible: false,
            outbox: Vec::new(),
            latest_term: None,
            incarnation: 1,
            bug,
        }
    }

    pub fn name(&self) -> &Name {
        &self.spec.name
    }

    pub fn register(&mut self) {
        let hardware = Hardware {
            cpus: self.spec.cpus,
            memory_mb: self.spec.memory_mb,
            incarnation: self.incarnation,
            ..Hardware::default()
        };
        let named = self.held.iter().filter(|_| self.bug != Some(Bug::NodeHidesWhatItHolds));
        let held = named.map(|(attempt, held)| (*attempt, held.steps.keys().copied().collect())).collect();
        let problems = self.has_lost_gpu.then(|| "a GPU is missing".into()).into_iter().collect();
        let registration =
            Registration { hardware, held, problems, gpu_faults: self.gpu_faults(), ..Default::default() };
        self.outbox.push(FromNode::Register(Box::new(registration)));
        for (&attempt, held) in self.held.iter().filter(|_| self.bug != Some(Bug::NodeReportsOnlyOnce)) {
            let steps = held.steps.iter().filter_map(|(&number, life)| Some((number, life.end()?)));
            let steps = steps.map(|(number, end)| Report::StepEnded(attempt, number, end));
            let own = match held.life {
                Life::Dying { is_stuck: true, .. } => Some(Report::Stuck(attempt, "dd".into())),
                _ => held.life.end().map(|end| Report::Ended(attempt, end)),
            };
            self.outbox.extend(steps.chain(own).map(FromNode::Report));
        }
    }

    fn gpu_faults(&self) -> Vec<GpuFault> {
        Vec::from_iter(self.damaged_gpu.map(|gpu| GpuFault { gpu, cause: "has had Xid 48".into(), is_damage: true }))
    }

    pub fn damage_gpu(&mut self, gpu: Option<u32>) {
        self.damaged_gpu = gpu;
        self.outbox.push(FromNode::Report(Report::GpuFaults(self.gpu_faults())));
    }

    /// Returns the attempt whose processes the order has started, if any.
    pub fn obey(&mut self, order: Order, dice: &mut Dice) -> Option<Attempt> {
        match order {
            Order::Launch(job, directions) if !self.held.contains_key(&job.attempt()) => {
                return self.launch(job, directions, dice);
            }
            Order::Launch(job, directions) => self.direct(job.attempt(), directions, dice),
            Order::Direct(attempt, directions) => self.direct(attempt, directions, dice),
            Order::ForgiveGpus => self.damage_gpu(None),
            Order::Reboot(_) | Order::SetLogLevel(_) | Order::Signal(..) | Order::Notify(..) | Order::LimitStep(..) => {
            }
            Order::AdmitStep(attempt, step) => match self.held.get_mut(&attempt) {
                Some(held) if held.has_processes() || held.steps.contains_key(&step.number) => {
                    held.steps.entry(step.number).or_insert(Life::Working(Some(dice.between(0, 60).into())));
                }
                _ => self.report_unheld_step(attempt, step.number, Outcome::LaunchFailed("the job has ended".into())),
            },
            Order::StopStep(attempt, number, outcome) => {
                match self.held.get_mut(&attempt).and_then(|held| held.steps.get_mut(&number)) {
                    Some(life) => life.stop(outcome, dice),
                    None => self.report_unheld_step(attempt, number, outcome),
                }
            }
            Order::ForgetStep(attempt, number) => {
                self.held.entry(attempt).and_modify(|held| drop(held.steps.remove(&number)));
            }
            Order::Forget(attempt) => self.held.retain(|each, held| *each != attempt || held.has_processes()),
        }
        None
    }

    fn report_unheld_step(&mut self, attempt: Attempt, number: u32, outcome: Outcome) {
        self.outbox.push(FromNode::Report(Report::StepEnded(attempt, number, Box::new(end(outcome, None)))));
    }

    fn launch(&mut self, job: Arc<Job>, directions: Directions, dice: &mut Dice) -> Option<Attempt> {
        let (attempt, run) = (job.attempt(), job.run()?);
        let has_script = job.has_script() && run.nodes[0].node == self.spec.name;
        let grant = run.grant(&self.spec.name)?.clone();
        let life = if dice.one_in(60) {
            let (node_fault, outcome) = (Some("the prolog failed".into()), Outcome::LaunchFailed("prolog".into()));
            Life::Dying { left: 0, is_stuck: false, end: NodeEnd { node_fault, ..end(outcome, None) } }
        } else {
            Life::Working(has_script.then(|| dice.pick(&[0, 3, 20, 100, 400])))
        };
        self.held.insert(attempt, Held { job, grant, directions, life, steps: BTreeMap::new() });
        Some(attempt)
    }

    fn direct(&mut self, attempt: Attempt, directions: Directions, dice: &mut Dice) {
        match (self.held.get_mut(&attempt), directions.stop.clone()) {
            (Some(held), Some(outcome)) => held.life.stop(outcome, dice),
            (Some(held), None) => held.directions = directions,
            (None, Some(outcome)) => {
                self.outbox.push(FromNode::Report(Report::Ended(attempt, Box::new(end(outcome, None)))));
            }
            (None, None) => {}
        }
    }

    /// Processes go on whether or not the agent is there.
    pub fn advance(&mut self, seconds: Seconds, dice: &mut Dice) {
        let mut report = |report| self.outbox.push(FromNode::Report(report));
        for (&attempt, held) in &mut self.held {
            if held.directions.suspended && matches!(held.life, Life::Working(_)) {
                continue;
            }
            let ended = held.life.advance(seconds, script_exit(&held.job));
            for (&number, life) in &mut held.steps {
                let time = if ended.is_some() && life.end().is_none() { seconds.max(100) } else { seconds };
                let end = life.advance(time, Exit::default());
                end.into_iter().for_each(|end| report(Report::StepEnded(attempt, number, end)));
            }
            match (ended, &held.life) {
                (Some(end), _) => report(Report::Ended(attempt, end)),
                (None, Life::Dying { is_stuck: true, .. }) => report(Report::Stuck(attempt, "dd".into())),
                _ => {}
            }
            held.directions.time_left = held.directions.time_left.map(|left| left - seconds);
            if held.directions.time_left.is_some_and(|left| left <= 0) {
                held.life.stop(Outcome::TimedOut, dice);
            }
        }
    }

    /// The spool is not synced, so even what had ended may be forgotten.
    pub fn reboot(&mut self, dice: &mut Dice) {
        self.held.retain(|_, held| !held.has_processes() && dice.one_in(2));
        self.incarnation += u64::from(self.bug != Some(Bug::RebootGoesUnnoticed));
    }
}
