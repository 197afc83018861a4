//! The frame decoder, and the scheduler behind it: whatever decodes is applied to a small busy cluster.

#![no_main]

use std::sync::{Arc, LazyLock};

use rota::config::{self, Config};
use rota::model::edits::NewJob;
use rota::model::link::Registration;
use rota::model::text::filename;
use rota::model::{Caller, JobId, StepId, Timestamp, User};
use rota::protocol::agent::{FromAgent, Hello, ToAgent};
use rota::protocol::frame;
use rota::protocol::requests::Request;
use rota::protocol::step::{FromStep, ToStep};
use rota::scheduler::{Saved, Scheduler, Submission};

const NOW: Timestamp = Timestamp(1_700_000_000);
const CLUSTER: &str = "ClusterName=c\nGresTypes=gpu\nLicenses=l:2\nSelectTypeParameters=CR_Core_Memory\n\
    SlurmdParameters=config_overrides\nDefMemPerCPU=1\nPriorityType=priority/multifactor\nPriorityWeightJobSize=9\n\
    NodeName=a,b CPUs=4 ThreadsPerCore=2 RealMemory=100 Gres=gpu:2 Features=f\nPartitionName=p Nodes=ALL Default=YES";

static CONFIG: LazyLock<Arc<Config>> =
    LazyLock::new(|| Arc::new(config::from_text(CLUSTER, "").unwrap().config));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = frame::read::<Hello>(&mut &input[..]);
    let _ = (frame::unpack::<FromAgent>(input), frame::unpack::<ToAgent>(input));
    let _ = (frame::unpack::<FromStep>(input), frame::unpack::<ToStep>(input));
    let _ = frame::unpack::<Request>(input);
    // Zeros read as absent and empty, so with them behind it and no check for leftovers, most input is some request.
    let padded = [input.get(1..).unwrap_or_default(), &[0; 200]].concat();
    let limited = bincode::config::standard().with_limit::<10_000>();
    if let Ok((request, _)) = bincode::serde::decode_from_slice(&padded, limited) {
        apply(request);
    }
});

fn submit(scheduler: &mut Scheduler, caller: &Caller, token: u64, job: NewJob) {
    let _ = scheduler.submit(caller, Submission { token, job, payload: None }, &[]);
}

/// Job 1 runs, and job 2 waits for the whole cluster.
fn busy_cluster(caller: &Caller) -> Scheduler {
    let mut scheduler = Scheduler::restore(CONFIG.clone(), Saved::default(), NOW);
    CONFIG.nodes.iter().for_each(|node| scheduler.register(&node.name, Registration::default()));
    for tasks in [2, 8] {
        let mut job = NewJob::default();
        job.spec.needs.tasks = Some(tasks);
        submit(&mut scheduler, caller, u64::MAX - u64::from(tasks), job);
    }
    scheduler.pass();
    scheduler
}

fn apply(request: Request) {
    let root = Caller { user: User { name: "root".into(), ..User::default() }, groups: Vec::new() };
    let mut scheduler = busy_cluster(&root);
    match request {
        Request::Submit(asked) => submit(&mut scheduler, &root, 0, asked.job),
        Request::Estimate(asked) => submit(&mut scheduler, &root, 0, asked.0),
        Request::ActOnJobs(asked) => drop(scheduler.act(&root, 0, &asked.filter, &asked.action, &[])),
        Request::CreateStep(asked) => drop(scheduler.create_step(&root, 0, JobId(1), &asked.spec)),
        Request::NodeEdit(edit) => drop(scheduler.edit_nodes(&root, *edit)),
        Request::PartitionEdit(edit) => drop(scheduler.edit_partition(&root, *edit)),
        Request::ReservationEdit(edit) => drop(scheduler.edit_reservation(&root, *edit)),
        Request::AccountsEdit(edit) => drop(scheduler.edit_accounts(&root, *edit)),
        _ => return,
    }
    scheduler.pass();
    scheduler.audit().unwrap();
    let place = filename::Place { step: StepId::Batch, node: "a", node_index: 0, task: 0 };
    for job in scheduler.state().jobs() {
        let _ = (scheduler.state().reason(job, NOW), filename::expand(job.spec.name.as_bytes(), job, &place));
    }
}
