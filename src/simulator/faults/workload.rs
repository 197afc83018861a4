//! A random cluster, and the random things that its users and its administrator ask for.

use std::sync::Arc;

use super::dice::Dice;
use crate::model::accounts::{AccountsEdit, Action, Change, Entity, Limit, Selection, SetEdit, Setting};
use crate::model::edits::*;
use crate::model::*;
use crate::scheduler::State;

pub const NICE: i32 = 100;
pub const PARTITIONS: [&str; 2] = ["low", "high"];
const USERS: [&str; 4] = ["root", "u1", "u2", "u3"];

#[derive(Clone, Debug)]
pub enum Request {
    Submit(Box<NewJob>),
    Act(Box<JobFilter>, JobAction),
    Step(JobId, Box<StepSpec>),
    Nodes(NodeEdit),
    Partition(PartitionEdit),
    Reservation(Box<ReservationEdit>),
    Accounts(AccountsEdit),
    Reconfigure,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub uid: u32,
    pub token: u64,
    pub request: Request,
}

impl Command {
    pub fn caller(&self) -> Caller {
        let name = Name::new_static(USERS[self.uid as usize]);
        Caller { user: User { uid: self.uid, gid: self.uid, name: name.clone(), group: name }, groups: Vec::new() }
    }
}

fn change(action: Action, entity: Entity, selection: Selection, settings: Vec<Setting>) -> Change {
    Change { action, entity, selection, settings, line: None }
}

fn accounts(changes: Vec<Change>) -> Request {
    Request::Accounts(AccountsEdit { changes, ..AccountsEdit::default() })
}

fn team() -> Selection {
    Selection { accounts: vec!["team".into()], ..Selection::default() }
}

/// An account with every user in it, and a QOS that preempts the usual one.
pub fn enrolment() -> Request {
    let urgent = Selection { qos: vec!["urgent".into()], ..Selection::default() };
    let both = Setting::Qos(SetEdit::Replace(vec!["normal".into(), "urgent".into()]));
    accounts(vec![
        change(Action::Add, Entity::Qos, urgent, vec![Setting::Preempts(SetEdit::Replace(vec!["normal".into()]))]),
        change(Action::Add, Entity::Account, team(), vec![both]),
        change(Action::Add, Entity::User, Selection { users: USERS.map(Name::from).into(), ..team() }, Vec::new()),
    ])
}

const LIMITS: [(Limit, &str, u64); 3] = [(Limit::GrpJobs, "", 3), (Limit::MaxJobs, "", 1), (Limit::GrpSubmit, "", 12)];

fn set_limits(limits: &[(Limit, &str, u64)], is_on: bool) -> Request {
    let set =
        |&(limit, name, most): &(Limit, &str, u64)| Setting::Limit(limit, vec![(name.into(), is_on.then_some(most))]);
    accounts(vec![change(Action::Modify, Entity::Account, team(), limits.iter().map(set).collect())])
}

pub fn edit_node(node: &Name, change: NodeChange) -> Request {
    Request::Nodes(node_edit(node, change))
}

fn node_edit(node: &Name, change: NodeChange) -> NodeEdit {
    NodeEdit { nodes: vec![node.clone()], state: Some(change), reason: Some("test".into()), ..NodeEdit::default() }
}

pub fn set_partition_state(name: &str, state: &str) -> Request {
    Request::Partition(PartitionEdit::Update(name.into(), vec![("State".into(), state.into())]))
}

pub fn act(job: JobRef, action: JobAction) -> Request {
    Request::Act(Box::new(JobFilter { jobs: vec![job], ..JobFilter::default() }), action)
}

/// Makes commands that have a fair chance of fitting what `squeue` last showed.
pub struct Users<'a> {
    pub dice: &'a mut Dice,
    pub state: &'a State,
    pub now: Timestamp,
}

impl Users<'_> {
    pub fn command(&mut self) -> Command {
        let (uid, request) = match (self.dice.below(20), self.some_job()) {
            (0..3, _) => (0, self.administer()),
            (3..7, Some(job)) => (self.dice.pick(&[0, job.owner.uid]), self.meddle(&job)),
            (7..10, Some(job)) if job.active().is_some() => (job.owner.uid, self.step(&job)),
            (10, Some(job)) => {
                let earlier = JobId(self.dice.between(1, job.id.0));
                (self.dice.between(0, 3), act(earlier.into(), JobAction::Requeue(None)))
            }
            (11 | 12, Some(job)) => self.tug_of_war(&job),
            _ => (self.dice.between(1, 3), Request::Submit(Box::new(self.new_job()))),
        };
        Command { uid, token: self.dice.roll(), request }
    }

    fn some_job(&mut self) -> Option<Arc<Job>> {
        let jobs: Vec<_> =
            if self.dice.one_in(2) { self.state.jobs().collect() } else { self.state.active_jobs().collect() };
        jobs.get(self.dice.below(jobs.len())).copied().cloned()
    }

    fn some_node(&mut self) -> Name {
        self.state.config.nodes[self.dice.below(self.state.config.nodes.len())].name.clone()
    }

    fn new_job(&mut self) -> NewJob {
        let (dependency, needs, dice) = (self.dependency(), self.needs(), &mut *self.dice);
        let kind = dice.rarely(8, &[JobKind::Attended, JobKind::Detached]).unwrap_or_default();
        let has_limit = kind != JobKind::Batch || !dice.one_in(3);
        let spec = JobSpec {
            name: dice.pick(&["a", "b"]).into(),
            kind,
            partitions: dice.pick(&[&[][..], &[], &["high"], &PARTITIONS]).iter().copied().map(Name::from).collect(),
            qos: dice.rarely(4, &["urgent".into()]),
            reservation: self.state.reservations.first().filter(|_| dice.one_in(3)).map(|each| each.name.clone()),
            needs,
            time_limit: has_limit.then(|| TimeLimit::Seconds(dice.pick(&[60, 120, 600]))),
            time_min: dice.rarely(10, &[60]),
            deadline: dice.rarely(15, &[self.now + 700]),
            requeue: dice.rarely(5, &[false]),
            no_kill: dice.one_in(4),
            batch_features: text::constraint::parse("cards").ok().filter(|_| dice.one_in(4)).map(Box::new),
            ..JobSpec::default()
        };
        let array = (kind == JobKind::Batch && dice.one_in(4))
            .then(|| NewArray { tasks: (0..dice.between(1, 4)).collect(), throttle: dice.rarely(2, &[1, 2]) });
        let (begin, hold) = (dice.rarely(10, &[self.now + 10, self.now + 200]), dice.one_in(15));
        let mut followers = Vec::new();
        while array.is_none() && self.dice.one_in(8) {
            followers.push(JobSpec { needs: self.needs(), ..spec.clone() });
        }
        let dice = &mut *self.dice;
        NewJob {
            followers,
            spec,
            array,
            begin,
            hold,
            dependency,
            priority: None,
            immediate: kind == JobKind::Attended && dice.one_in(3),
        }
    }

    fn needs(&mut self) -> Needs {
        let dice = &mut *self.dice;
        let kind = dice.rarely(4, &[Name::from("a"), Name::from("b")]);
        let gpus = |count, per| GresNeed { name: GPU.into(), kind: kind.clone(), count, per };
        let shards = GresNeed { name: SHARD.into(), kind: None, count: 1, per: Per::Node };
        Needs {
            nodes: dice.rarely(3, &[NodeCount { min: 2, max: 2 }, NodeCount { min: 1, max: 3 }]),
            tasks: dice.rarely(3, &[2, 3, 6]),
            cpus_per_task: dice.rarely(3, &[2, 4]),
            memory: dice.rarely(3, &[Memory::PerNode(600), Memory::PerCpu(250), Memory::PerNode(0)]),
            gres: dice
                .rarely(3, &[gpus(1, Per::Node), gpus(2, Per::Node), gpus(2, Per::Job), shards])
                .into_iter()
                .collect(),
            licenses: dice.rarely(6, &[("tool".into(), 1), ("tool".into(), 2)]).into_iter().collect(),
            sharing: dice.rarely(10, &[Sharing::Exclusive, Sharing::ExclusiveUser]).unwrap_or_default(),
            ..Needs::default()
        }
    }

    /// Only on older jobs, so that no circle closes by way of `singleton`.
    fn dependency(&mut self) -> Dependency {
        let mut clauses = Vec::new();
        for _ in 0..self.dice.pick(&[0, 0, 0, 0, 1, 1, 2]) {
            let Some(job) = self.some_job() else { break };
            let id = self.dice.rarely(5, &[JobId(1), job.id]).unwrap_or(job.family());
            let parent = Parent { job: id, task: job.array.as_ref().and_then(|_| self.dice.rarely(4, &[0, 1])) };
            let condition = self.dice.pick(&[
                Condition::After(parent, 1),
                Condition::AfterAny(parent),
                Condition::AfterOk(parent),
                Condition::AfterNotOk(parent),
                Condition::AfterCorresponding(parent),
                Condition::Singleton,
            ]);
            clauses.push(Clause { condition, progress: Progress::Waiting });
        }
        Dependency { any: clauses.len() > 1 && self.dice.one_in(2), clauses }
    }

    fn step(&mut self, job: &Job) -> Request {
        let needs = Needs { tasks: self.dice.rarely(2, &[1]), ..Needs::default() };
        let spec = StepSpec { needs, exact: self.dice.one_in(2), overlap: self.dice.one_in(3), ..StepSpec::default() };
        Request::Step(job.id, Box::new(spec))
    }

    fn meddle(&mut self, job: &Job) -> Request {
        let update = |edit| JobAction::Update(vec![edit]);
        let action = match self.dice.below(16) {
            0 | 1 => JobAction::Cancel,
            15 => update(JobEdit::Nodes(NodeCount { min: 1, max: 1 })),
            2 => JobAction::Hold { releasable: false },
            3 => JobAction::Release,
            4 | 5 => JobAction::Requeue(self.dice.rarely(4, &[Hold::Requeued])),
            6 | 7 => JobAction::Suspend,
            8 => JobAction::Resume,
            9 => JobAction::Top,
            10 if self.dice.one_in(2) => JobAction::LimitSteps(None, LimitEdit::Set(TimeLimit::Seconds(60))),
            10 => JobAction::CancelStep(StepId::Numbered(0)),
            11 => update(JobEdit::TimeLimit(TimeLimit::Seconds(self.dice.pick(&[60, 300])))),
            12 => update(self.dice.pick(&[JobEdit::Priority(5000), JobEdit::Tasks(2), JobEdit::Throttle(None)])),
            13 => update(JobEdit::Partitions(vec![self.dice.pick(&PARTITIONS).into()])),
            _ => JobAction::Complete(Exit::default()),
        };
        let tasks = job.array.as_ref().and_then(|_| self.dice.rarely(2, &[0..1, 1..3])).map(IndexSet::from_iter);
        act(JobRef { id: if tasks.is_some() { job.family() } else { job.id }, tasks, offset: None }, action)
    }

    /// The administrator restrains a job, and its owner tries every way out.
    fn tug_of_war(&mut self, some_job: &Job) -> (u32, Request) {
        let update = |edit| JobAction::Update(vec![edit]);
        let is_restrained = |job: &&Arc<Job>| {
            let is_suspended = job.state() == JobState::Suspended;
            job.hold == Some(Hold::Admin) || job.pinned_priority.is_some() || !job.imposed.is_empty() || is_suspended
        };
        let restrained: Vec<_> = self.state.jobs().filter(is_restrained).collect();
        let Some(job) = restrained.get(self.dice.below(restrained.len() + 1)) else {
            let restraints = [
                JobAction::Hold { releasable: false },
                JobAction::Suspend,
                JobAction::Requeue(Some(Hold::Requeued)),
                update(JobEdit::Priority(0)),
                update(JobEdit::Nice(NICE)),
            ];
            return (0, act(some_job.id.into(), self.dice.pick(&restraints)));
        };
        let ways_out = [
            JobAction::Cancel,
            JobAction::Release,
            JobAction::Hold { releasable: true },
            JobAction::Requeue(None),
            JobAction::Requeue(Some(Hold::Requeued)),
            update(JobEdit::Nice(0)),
        ];
        (job.owner.uid, act(job.id.into(), self.dice.pick(&ways_out)))
    }

    fn administer(&mut self) -> Request {
        let node = self.some_node();
        match self.dice.below(12) {
            0 => edit_node(&node, NodeChange::Down),
            1 => Request::Nodes(NodeEdit {
                resume_after: self.dice.rarely(2, &[90]),
                ..node_edit(&node, NodeChange::Drain)
            }),
            2..6 => edit_node(&node, NodeChange::Resume),
            6 => set_partition_state(self.dice.pick(&PARTITIONS), self.dice.pick(&["UP", "UP", "DOWN", "DRAIN"])),
            7 => Request::Reconfigure,
            8 => set_limits(&[self.dice.pick(&LIMITS)], !self.dice.one_in(3)),
            9 => Request::Reservation(Box::new(ReservationEdit::Delete("kept".into()))),
            _ => {
                let flag = self.dice.rarely(2, &[ReservationFlag::IgnoreJobs, ReservationFlag::Maint]);
                let settings = ReservationSettings {
                    start: Some(self.now + self.dice.pick(&[0, 100])),
                    duration: Some(TimeLimit::Seconds(self.dice.pick(&[120, 900]))),
                    nodes: Some(ListEdit::Set(vec![node])),
                    core_count: self.dice.rarely(3, &[1]),
                    users: Some(ListEdit::Set(vec!["u1".into(), "u2".into()])),
                    flags: flag.map(|flag| ListEdit::Set(vec![flag])),
                    ..ReservationSettings::default()
                };
                Request::Reservation(Box::new(ReservationEdit::Create(Some("kept".into()), settings)))
            }
        }
    }
}

/// Undoes what people have asked for, and what by design only people can undo. Faults have to heal without it.
pub fn amnesty(state: &State, now: Timestamp) -> Vec<Request> {
    let mut requests = Vec::new();
    for (spec, node) in state.config.nodes.iter().zip(state.nodes.iter()) {
        let mut notices = node.status.down.iter().chain(&node.status.drain);
        // A node that is off cannot show that its fault is gone.
        if notices.any(|notice| {
            node.status.power.is_some() || matches!(notice.cause, NoticeCause::Admin | NoticeCause::Fault)
        }) {
            requests.push(edit_node(&spec.name, NodeChange::Resume));
        }
    }
    let closed = state.config.partitions.iter().filter(|partition| partition.state != PartitionState::Up);
    requests.extend(closed.map(|partition| set_partition_state(&partition.name, "UP")));
    for job in state.jobs() {
        let action = match job.active() {
            Some(run) if run.suspension.is_some_and(|each| each.preemptor.is_none()) => JobAction::Resume,
            None if job.dependency.is_hopeless() => JobAction::Cancel,
            None if job.hold.is_some() => JobAction::Release,
            // It was submitted held, or asks for a type of GPU that is gone.
            None if state.reason(job, now) == "BadConstraints" => JobAction::Cancel,
            // Its components are more than may run at once.
            None if job.component().is_some() && state.reason(job, now).ends_with("JobsLimit") => JobAction::Cancel,
            _ => continue,
        };
        let tasks = job.waiting_tasks().cloned().or_else(|| Some(IndexSet::from_iter([job.task()?])));
        requests.push(act(JobRef { id: job.family(), tasks, offset: None }, action));
    }
    requests
}
