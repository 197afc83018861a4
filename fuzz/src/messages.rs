//! The frame decoder, and the controller behind it: whatever decodes happens to a small busy cluster.

#![no_main]

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rota::controller::shared::Shared;
use rota::controller::{access, accounts, queries};
use rota::engine::{self, Command, CommandId, Engine, History, LinkId, Operation, Output, Time};
use rota::model::accounts::{AccountsEdit, Action, Change, Entity, Selection};
use rota::model::link::{NodeEnd, Order, Registration, Report};
use rota::model::text::filename;
use rota::model::{Attempt, Caller, Exit, Failure, Job, JobId, Name, Outcome, StepSpec, Timestamp};
use rota::protocol::accounts::{AccountsQuery, ListPriorities};
use rota::protocol::agent::{FromAgent, Hello, ToAgent};
use rota::protocol::frame;
use rota::protocol::requests::{CreateStep, Request};
use rota::protocol::step::{FromStep, ToStep};
use rota::protocol::tls::Trust;
use rota::scheduler::{Changes, Rehearsal, Saved, State, TaskId, rig};
use rota::store::Store;

/// Names are one letter long, so that chance finds them.
const CLUSTER: &str = "SlurmdParameters=config_overrides
ClusterName=c\nGresTypes=gpu\nLicenses=l:2\nSelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1
PriorityType=priority/multifactor\nPriorityWeightJobSize=9\nPreemptType=preempt/partition_prio\nPreemptMode=REQUEUE
AccountingStorageEnforce=limits\nNodeName=a,b CPUs=4 ThreadsPerCore=2 RealMemory=100 Gres=gpu:2 Features=f
PartitionName=p Nodes=ALL Default=YES\nPartitionName=q Nodes=a PriorityTier=2";
const MOST_EVENTS: usize = 3;

/// For the queries that read history, which has the job that `busy_cluster` ends.
static SHARED: LazyLock<Arc<Shared>> = LazyLock::new(|| {
    let directory = Path::new("target/stores").join(std::process::id().to_string());
    let (store, key, cluster) = (Store::open(&directory).unwrap(), directory.join("key"), busy_cluster());
    std::fs::write(&key, [0; 32]).unwrap();
    std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
    let ended = cluster.history.iter().cloned().map(Arc::new).collect();
    store.commit(&Changes { ended, ..Changes::default() }, &[]).unwrap();
    let (inbox, trust) = (std::sync::mpsc::channel().0, Trust::load(&key).unwrap());
    std::fs::remove_dir_all(&directory).unwrap();
    Arc::new(Shared::new(&cluster.engine, Arc::new(store), inbox, trust, directory))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = frame::read_body(&mut &input[..]).and_then(|body| frame::unpack::<Hello>(&body));
    let _ = (frame::unpack::<FromAgent>(input), frame::unpack::<ToAgent>(input));
    let _ = (frame::unpack::<FromStep>(input), frame::unpack::<ToStep>(input));
    let _ = frame::unpack::<Request>(input);
    let events = events(input);
    if !events.is_empty() {
        play(events);
    }
});

enum Event {
    /// With the caller's uid.
    Request(u32, Request),
    FromAgent(FromAgent),
    /// Of the clock, either way.
    Step(i32),
}

/// Each is a byte for its kind, and a message. Zeros read as absent and empty, so with them behind it most input is some.
fn events(input: &[u8]) -> Vec<Event> {
    let (padded, mut events) = ([input, &[0; 200]].concat(), Vec::new());
    let (mut rest, limited) = (&padded[..], bincode::config::standard().with_limit::<10_000>());
    while events.len() < MOST_EVENTS && rest.len() > 200 {
        let kind = rest.split_off_first().unwrap() % 8;
        let event = match kind {
            0..6 => {
                bincode::serde::decode_from_std_read(&mut rest, limited).map(|it| Event::Request((kind / 2).into(), it))
            }
            6 => bincode::serde::decode_from_std_read(&mut rest, limited).map(Event::FromAgent),
            _ => bincode::serde::decode_from_std_read(&mut rest, limited).map(Event::Step),
        };
        let Ok(event) = event else { break };
        events.push(event);
    }
    events
}

/// The real loop, with nodes that stop what they are told to.
struct Cluster {
    engine: Engine,
    now: Timestamp,
    history: Vec<Job>,
    commands: u64,
}

const NODES: [&str; 2] = ["a", "b"];

fn link_of(node: &str) -> LinkId {
    LinkId((node == "b").into())
}

fn time(now: Timestamp) -> Time {
    Time { wall: Duration::from_secs(now.0.max(0) as u64), monotonic: Duration::ZERO }
}

impl Cluster {
    fn state(&self) -> &State {
        self.engine.scheduler().state()
    }

    fn command(&mut self, caller: Caller, operation: Operation) {
        let (references, jobs) = (operation.history_named(), self.history.clone());
        let mut command = Command::new(Arc::new(caller), operation);
        command.history = Some(History { lease: self.engine.lease(), references, jobs });
        self.commands += 1;
        self.engine.apply(engine::Event::Command(CommandId(self.commands), command));
        self.settle();
    }

    fn report(&mut self, node: Name, report: Report) {
        self.engine.apply(engine::Event::Reported { link: link_of(&node), node, report });
    }

    fn end(&mut self, node: Name, attempt: Attempt, outcome: Outcome) {
        let end = NodeEnd {
            ago: 0,
            exit: Some(Exit::default()),
            usage: Default::default(),
            outcome,
            node_fault: None,
            gpus: None,
        };
        self.report(node, Report::Ended(attempt, Box::new(end)));
    }

    fn exit(&mut self, id: JobId) {
        if let Some(job) = self.state().job(id).cloned()
            && let Some(run) = job.active()
        {
            self.end(run.nodes[0].node.clone(), job.attempt(), Outcome::Exited);
        }
    }

    fn settle(&mut self) {
        self.engine.set_time(time(self.now));
        while let Some(commit) = self.engine.pass() {
            self.history.extend(commit.changes.ended.iter().map(|job| Job::clone(job)));
            self.engine.stored(commit.number);
            for output in self.engine.take_outputs() {
                if let Output::Order { node, order: Order::Direct(attempt, directions), .. } = output
                    && let Some(outcome) = directions.stop
                {
                    self.end(node, attempt, outcome);
                }
            }
        }
        assert_eq!(self.engine.breakdown(), None);
    }
}

/// Job 1 runs with a step, job 2 has ended, job 3 waits for the whole cluster, and the array 4 for job 1.
fn busy_cluster() -> Cluster {
    let config = Arc::new(rota::config::from_text(CLUSTER, "NodeName=a AutoDetect=nvml").unwrap().config);
    let engine = Engine::new(config, Arc::default(), Saved::default(), time(rig::START));
    let mut cluster = Cluster { engine, now: rig::START, history: Vec::new(), commands: 0 };
    for node in NODES {
        let (welcome, registration) = (engine::welcome(cluster.state(), node).unwrap(), Registration::default());
        let (link, welcome, registration) = (link_of(node), Box::new(welcome), Box::new(registration));
        cluster.engine.apply(engine::Event::Connected { link, welcome, registration });
    }
    let selection = Selection { users: vec!["user1".into()], accounts: vec!["root".into()], ..Selection::default() };
    let changes =
        vec![Change { action: Action::Add, entity: Entity::User, selection, settings: Vec::new(), line: None }];
    cluster.command(rig::user(0), Operation::EditAccounts(AccountsEdit { changes, ..AccountsEdit::default() }));
    for (token, words) in (u64::MAX - 9..).zip(["tasks=2 minutes=9", "", "tasks=8", "array=0-3 after=afterok:1"]) {
        cluster.command(rig::user(1), Operation::Submit { token, job: Box::new(rig::job(words)), script: None });
    }
    cluster.exit(JobId(2));
    let step =
        CreateStep { token: u64::MAX, job: JobId(1), spec: StepSpec::default(), wait: false, others: Vec::new() };
    cluster.command(rig::user(1), Operation::CreateStep(Arc::new(step)));
    assert_eq!((cluster.state().jobs().count(), cluster.state().active_jobs().count()), (3, 1));
    cluster
}

fn play(events: Vec<Event>) {
    let (mut cluster, mut has_changed) = (busy_cluster(), false);
    for event in events {
        if apply(&mut cluster, event).unwrap_or(false) {
            has_changed = true;
            cluster.settle();
        }
    }
    if has_changed {
        look_around(&cluster);
        for id in cluster.state().active_jobs().map(|job| job.id).collect::<Vec<_>>() {
            cluster.exit(id);
        }
        cluster.now = cluster.now + 86_400;
        cluster.settle();
        cluster.engine.scheduler().audit().unwrap();
    }
}

/// Says whether anything may have changed.
fn apply(cluster: &mut Cluster, event: Event) -> Result<bool, Failure> {
    let (node, link) = (Name::from("a"), link_of("a"));
    match event {
        Event::Request(uid, request) => return serve(cluster, rig::user(uid), request),
        Event::FromAgent(FromAgent::Report(report)) => cluster.report(node, report),
        Event::FromAgent(FromAgent::Register { registration, .. }) => {
            cluster.engine.apply(engine::Event::Registered { node, link, registration: Box::new(registration) })
        }
        Event::FromAgent(_) => cluster.engine.apply(engine::Event::Disconnected { node, link }),
        Event::Step(seconds) => cluster.now = cluster.now + seconds.into(),
    }
    Ok(true)
}

fn serve(cluster: &mut Cluster, caller: Caller, request: Request) -> Result<bool, Failure> {
    access::check(cluster.state(), &caller, &request)?;
    let operation = match request {
        Request::Submit(asked) => Operation::Submit { token: asked.token, job: Box::new(asked.job), script: None },
        Request::ActOnJobs(asked) => Operation::Act(asked),
        Request::CreateStep(asked) => Operation::CreateStep(asked.into()),
        Request::NodeEdit(edit) => Operation::EditNodes(*edit),
        Request::PartitionEdit(edit) => Operation::EditPartition(*edit),
        Request::ReservationEdit(edit) => Operation::EditReservation(edit),
        Request::AccountsEdit(edit) => Operation::EditAccounts(*edit),
        query => return answer(cluster, Arc::new(caller), query).map(|()| false),
    };
    cluster.command(caller, operation);
    Ok(true)
}

fn answer(cluster: &Cluster, caller: Arc<Caller>, query: Request) -> Result<(), Failure> {
    let snapshot = Arc::new(cluster.engine.snapshot());
    let state = &snapshot.state;
    match query {
        Request::Estimate(asked) => {
            drop(Rehearsal::estimate(state, snapshot.counters, cluster.now, &caller, asked.0, &[])?)
        }
        Request::ListJobs(asked) => drop(queries::jobs(&SHARED, &snapshot, caller, *asked)?()?),
        Request::ListQueue(asked) => drop(queries::queue(&SHARED, &snapshot, caller, *asked)?()?),
        Request::ListHistory(asked) => drop(queries::history(&SHARED, &snapshot, caller, *asked)?()?),
        Request::ListPriorities(asked) => drop(accounts::priorities(state, &caller, *asked)),
        Request::Explain(asked) => drop(queries::explain(&SHARED, &snapshot, &caller, &asked.0)?),
        Request::ReadScript(asked) => drop(queries::script(&SHARED, state, &caller, &asked.0)?),
        Request::Locate(asked) => drop(queries::locate(&SHARED, &asked.0)?),
        _ => {}
    }
    Ok(())
}

/// The queries that have no input of their own but the state.
fn look_around(cluster: &Cluster) {
    let (state, root, now) = (cluster.state(), rig::user(0), cluster.now);
    let _ = (queries::cluster(&SHARED, state, &root), queries::plan(state, &root, now));
    let _ = (queries::reservations(state, &root), queries::licenses(state));
    let _ = accounts::priorities(state, &root, ListPriorities::default());
    let _ = [AccountsQuery::Shares, AccountsQuery::Usage].map(|query| accounts::answer(state, &root, query, now));
    let counters = cluster.engine.scheduler().counters();
    for job in state.jobs() {
        let _ = (queries::view(state, job.clone(), now), filename::batch_streams(job));
        let _ = job.is_pending().then(|| state.explain(&root, job, TaskId::of(job), counters, now));
    }
}
