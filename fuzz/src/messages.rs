//! The frame decoder, and the controller behind it: whatever decodes happens to a small busy cluster.

#![no_main]

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rota::controller::shared::{Shared, Snapshot};
use rota::controller::{access, accounts, queries};
use rota::model::accounts::{AccountsEdit, Action, Change, Entity, Selection};
use rota::model::text::filename;
use rota::model::{Caller, Failure, JobId, StepSpec};
use rota::protocol::accounts::{AccountsQuery, ListPriorities};
use rota::protocol::agent::{FromAgent, Hello, ToAgent};
use rota::protocol::frame;
use rota::protocol::requests::Request;
use rota::protocol::step::{FromStep, ToStep};
use rota::protocol::tls::Trust;
use rota::scheduler::rig::{self, Rig};
use rota::scheduler::{Changes, Rehearsal, Submission};
use rota::store::Store;

/// Names are one letter long, so that chance finds them.
const CLUSTER: &str = "ClusterName=c\nGresTypes=gpu\nLicenses=l:2\nSelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1
PriorityType=priority/multifactor\nPriorityWeightJobSize=9\nPreemptType=preempt/partition_prio\nPreemptMode=REQUEUE
AccountingStorageEnforce=limits\nNodeName=a,b CPUs=4 ThreadsPerCore=2 RealMemory=100 Gres=gpu:2 Features=f
PartitionName=p Nodes=ALL Default=YES\nPartitionName=q Nodes=a PriorityTier=2";
const MOST_EVENTS: usize = 3;

/// For the queries that read history, which has the job that `busy_cluster` ends.
static SHARED: LazyLock<Arc<Shared>> = LazyLock::new(|| {
    let directory = Path::new("target/stores").join(std::process::id().to_string());
    let (store, key, rig) = (Store::open(&directory).unwrap(), directory.join("key"), busy_cluster());
    std::fs::write(&key, [0; 32]).unwrap();
    std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
    let ended = rig.history.iter().cloned().map(Arc::new).collect();
    store.commit(&Changes { ended, ..Changes::default() }, &[]).unwrap();
    let (inbox, trust) = (std::sync::mpsc::channel().0, Trust::load(&key).unwrap());
    std::fs::remove_dir_all(&directory).unwrap();
    Arc::new(Shared::new(Snapshot::of(&rig.scheduler, Arc::default()), store, inbox, trust, directory))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = frame::read::<Hello>(&mut &input[..]);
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

/// Job 1 runs with a step, job 2 has ended, job 3 waits for the whole cluster, and the array 4 for job 1.
fn busy_cluster() -> Rig {
    let mut rig = Rig::new(CLUSTER, "NodeName=a AutoDetect=nvml");
    let selection = Selection { users: vec!["user1".into()], accounts: vec!["root".into()], ..Selection::default() };
    let changes =
        vec![Change { action: Action::Add, entity: Entity::User, selection, settings: Vec::new(), line: None }];
    rig.scheduler.edit_accounts(&rig::user(0), AccountsEdit { changes, ..AccountsEdit::default() }).unwrap();
    for words in ["tasks=2 minutes=9", "", "tasks=8", "array=0-3 after=afterok:1"] {
        rig.enqueue(1, rig::job(words)).unwrap();
        rig.scheduler.pass();
    }
    rig.exit(JobId(2), 0);
    rig.scheduler.create_step(&rig::user(1), u64::MAX, JobId(1), &StepSpec::default()).unwrap();
    rig.settle();
    rig
}

fn play(events: Vec<Event>) {
    let (mut rig, mut has_changed) = (busy_cluster(), false);
    let configured = rig.scheduler.state().config.clone();
    for event in events {
        if apply(&mut rig, event).unwrap_or(false) {
            has_changed = true;
            rig.settle();
        }
    }
    if has_changed {
        look_around(&rig);
        for id in rig.scheduler.state().active_jobs().map(|job| job.id).collect::<Vec<_>>() {
            rig.exit(id, 0);
        }
        rig.now = rig.now + 86_400;
        rig.settle();
        // A node that is made smaller under its jobs is over-allocated, and rightly so.
        if rig.scheduler.state().config.nodes == configured.nodes {
            rig.scheduler.audit().unwrap();
        }
    }
}

/// Says whether anything may have changed.
fn apply(rig: &mut Rig, event: Event) -> Result<bool, Failure> {
    match event {
        Event::Request(uid, request) => return serve(rig, rig::user(uid), request),
        Event::FromAgent(FromAgent::Report(report)) => rig.scheduler.report(&"a".into(), report),
        Event::FromAgent(FromAgent::Register { registration, .. }) => rig.scheduler.register(&"a".into(), registration),
        Event::FromAgent(FromAgent::Alive { .. }) => rig.scheduler.disconnected(&"a".into()),
        Event::Step(seconds) => rig.now = rig.now + seconds.into(),
    }
    Ok(true)
}

fn serve(rig: &mut Rig, caller: Caller, request: Request) -> Result<bool, Failure> {
    let (token, Rig { scheduler, history, .. }) = (rig.token(), &mut *rig);
    access::check(scheduler.state(), &caller, &request)?;
    match request {
        Request::Submit(asked) => {
            scheduler.submit(&caller, Submission { token, job: asked.job, payload: None }, history)?;
        }
        Request::ActOnJobs(asked) => {
            scheduler.state().check_reach(&caller, &asked.filter, &asked.action)?;
            scheduler.act(&caller, token, &asked.filter, &asked.action, history);
        }
        Request::CreateStep(asked) => drop(scheduler.create_step(&caller, token, asked.job, &asked.spec)?),
        Request::NodeEdit(edit) => scheduler.edit_nodes(&caller, *edit)?,
        Request::PartitionEdit(edit) => scheduler.edit_partition(&caller, *edit)?,
        Request::ReservationEdit(edit) => drop(scheduler.edit_reservation(&caller, *edit)?),
        Request::AccountsEdit(edit) => drop(scheduler.edit_accounts(&caller, *edit)?),
        query => return answer(rig, Arc::new(caller), query).map(|()| false),
    }
    Ok(true)
}

fn answer(rig: &Rig, caller: Arc<Caller>, query: Request) -> Result<(), Failure> {
    let snapshot = Arc::new(Snapshot::of(&rig.scheduler, Arc::default()));
    let state = &snapshot.state;
    match query {
        Request::Estimate(asked) => {
            drop(Rehearsal::new(state, snapshot.counters, rig.now).submit(&caller, asked.0, &[])?)
        }
        Request::ListJobs(asked) => drop(queries::jobs(&SHARED, &snapshot, caller, *asked)?()?),
        Request::ListBriefly(asked) => drop(queries::briefs(&SHARED, &snapshot, caller, asked.0)?()?),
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
fn look_around(rig: &Rig) {
    let (state, root, now) = (rig.scheduler.state(), rig::user(0), rig.now);
    let _ = (queries::cluster(&SHARED, state, &root), queries::plan(state, &root, now));
    let _ = (queries::reservations(state, &root), queries::licenses(state));
    let _ = accounts::priorities(state, &root, ListPriorities::default());
    let _ = [AccountsQuery::Shares, AccountsQuery::Usage].map(|query| accounts::answer(state, &root, query, now));
    for job in state.jobs() {
        let _ = (queries::view(state, job.clone(), now), filename::batch_streams(job));
        let _ = job.is_pending().then(|| state.explain(&root, job, rig.scheduler.counters(), now));
    }
}
