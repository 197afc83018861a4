//! A scheduler with a clock and obedient nodes, for tests and benchmarks.

use std::sync::Arc;

use super::{Effect, Saved, Scheduler, Submission};
use crate::model::edits::NewJob;
use crate::model::link::{NodeEnd, Order, Registration, Report};
use crate::model::{
    Attempt, Caller, Exit, Failure, GPU, GresNeed, Hardware, Job, JobId, Memory, Name, NodeCount, Outcome, Per,
    TimeLimit, Timestamp, User,
};

pub const START: Timestamp = Timestamp(1_800_000_000);

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    pub history: Vec<Job>,
    /// All that has been ordered or asked for, the oldest first.
    pub effects: Vec<Effect>,
    tokens: u64,
}

pub fn user(uid: u32) -> Caller {
    let name: Name = if uid == 0 { "root".into() } else { format!("user{uid}").into() };
    Caller { user: User { uid, gid: uid, name: name.clone(), group: name }, groups: Vec::new() }
}

/// A job from words like `nodes=2 cpus=4 gpus=1 mem=500 minutes=60 partition=low`.
pub fn job(words: &str) -> NewJob {
    let mut job = NewJob::default();
    for (key, value) in words.split_whitespace().map(|word| word.split_once('=').unwrap_or((word, ""))) {
        let (needs, number) = (&mut job.spec.needs, || value.parse::<u32>().expect("a number"));
        let gres = |name: &str, per| GresNeed { name: name.into(), kind: None, count: number().into(), per };
        match key {
            "nodes" => needs.nodes = Some(NodeCount { min: number(), max: number() }),
            "tasks" => needs.tasks = Some(number()),
            "cpus" => needs.cpus_per_task = Some(number()),
            "mem" => needs.memory = Some(Memory::PerNode(number().into())),
            "gpus" => needs.gres.push(gres(GPU, Per::Node)),
            "all_gpus" => needs.gres.push(gres(GPU, Per::Job)),
            "shards" => needs.gres.push(gres("shard", Per::Node)),
            "mps" => needs.gres.push(gres("mps", Per::Node)),
            "gres" => needs.gres.push(GresNeed { name: value.into(), kind: None, count: 1, per: Per::Node }),
            "license" => needs.licenses.push(("lic".into(), number())),
            "on" => needs.required_nodes = value.split(',').map(Name::from).collect(),
            "exclusive" => needs.sharing = crate::model::Sharing::Exclusive,
            "minutes" => job.spec.time_limit = Some(TimeLimit::Seconds(number() * 60)),
            "nice" => job.spec.nice = number() as i32,
            "name" => job.spec.name = value.into(),
            "partition" => job.spec.partitions = value.split(',').map(Name::from).collect(),
            "reservation" => job.spec.reservation = Some(value.into()),
            "array" => job.array = Some(crate::model::text::array::parse(value).expect("an array")),
            "after" => job.dependency = crate::model::text::dependency::parse(value).expect("a dependency"),
            "hold" => job.hold = true,
            _ => panic!("unknown word {key}"),
        }
    }
    job
}

impl Rig {
    pub fn new(slurm_conf: &str, gres_conf: &str) -> Self {
        let text = format!("SlurmdParameters=config_overrides\n{slurm_conf}");
        let config = Arc::new(crate::config::from_text(&text, gres_conf).expect("a configuration").config);
        let mut scheduler = Scheduler::restore(config.clone(), Saved::default(), START);
        for node in &config.nodes {
            scheduler.register(&node.name, Registration { hardware: Hardware::default(), ..Registration::default() });
        }
        let mut rig = Self { scheduler, now: START, history: Vec::new(), effects: Vec::new(), tokens: 0 };
        rig.settle();
        rig
    }

    pub fn token(&mut self) -> u64 {
        self.tokens += 1;
        self.tokens
    }

    /// Without a pass.
    pub fn enqueue(&mut self, uid: u32, job: NewJob) -> Result<JobId, Failure> {
        let token = self.token();
        self.scheduler.submit(&user(uid), Submission { token, job, payload: None }, &self.history)
    }

    /// Has the script of an active job exit, without a pass.
    pub fn exit(&mut self, id: JobId, code: u8) {
        let job = self.scheduler.state().job(id).expect("a live job").clone();
        let node = job.active().expect("an active job").nodes[0].node.clone();
        self.report_end(&node, job.attempt(), Outcome::Exited, Exit { signal: 0, code });
    }

    /// Has an active job end on all its nodes at once, without a pass.
    #[cfg(test)]
    pub fn exit_everywhere(&mut self, id: JobId) {
        let job = self.scheduler.state().job(id).expect("a live job").clone();
        for grant in &job.active().expect("an active job").nodes {
            self.report_end(&grant.node, job.attempt(), Outcome::Exited, Exit::default());
        }
    }

    fn report_end(&mut self, node: &Name, attempt: Attempt, outcome: Outcome, exit: Exit) {
        let end = NodeEnd { exit: Some(exit), ..NodeEnd::plain(outcome) };
        self.scheduler.report(node, Report::Ended(attempt, Box::new(end)));
    }

    /// Runs passes until the nodes have stopped all that they were told to.
    pub fn settle(&mut self) {
        self.scheduler.set_time(self.now);
        loop {
            self.scheduler.pass();
            #[cfg(test)]
            assert_eq!(self.scheduler.audit(), Ok(()));
            let (changes, effects) = self.scheduler.take_output();
            self.history.extend(changes.ended.iter().map(|job| Job::clone(job)));
            let mut is_quiet = true;
            for effect in &effects {
                if let Effect::Order(node, Order::Direct(attempt, directions)) = effect
                    && let Some(outcome) = &directions.stop
                {
                    self.report_end(node, *attempt, outcome.clone(), Exit { signal: 15, code: 0 });
                    is_quiet = false;
                }
            }
            self.effects.extend(effects);
            if is_quiet {
                return;
            }
        }
    }
}
