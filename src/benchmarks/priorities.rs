//! How long it takes to give every job of a long queue its priority.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::model::accounts::{AccountsEdit, Action, Change, Entity, Selection, Setting, Share};
use crate::model::*;
use crate::scheduler::accounting::Accounting;

const JOBS: u32 = 100_000;
const ACCOUNTS: u32 = 100;
const ASSOCIATIONS: u32 = 2000;
const ROUNDS: i64 = 21;

const CLUSTER: &str = "ClusterName=bench
PriorityType=priority/multifactor
PriorityWeightAge=1000
PriorityWeightAssoc=1000
PriorityWeightFairshare=100000
PriorityWeightJobSize=1000
PriorityWeightPartition=1000
PriorityWeightQOS=1000
PriorityWeightTRES=cpu=1000,mem=1000
PriorityParameters=idle_user_weight=1000
NodeName=n[1-500] CPUs=64 RealMemory=256000
PartitionName=main Nodes=ALL Default=YES";

/// Each round takes a new view of usage, with a job running in every association, and works out every factor of
/// every waiting job.
pub fn run() -> anyhow::Result<String> {
    let config = Arc::new(crate::config::from_text(CLUSTER, "")?.config);
    let partition = config.partitions.first().context("no partition")?;
    let mut accounting = Accounting::restore(config.clone(), Vec::new(), Timestamp(0));
    accounting.edit(&Caller::default(), tree(), &[], Timestamp(0))?;
    let running = (0..ASSOCIATIONS).map(|number| {
        let job = job(JOBS + number);
        let run = Run { partition: partition.name.clone(), tres: job.terms.requested.clone(), ..Run::default() };
        Job { phase: Phase::Active(Box::new(run)), ..job }
    });
    for job in running {
        accounting.observe(None, Some(&job), Timestamp(0));
    }
    let waiting: Vec<_> = (0..JOBS).map(|number| Arc::new(job(number))).collect();
    let round = |round: i64| {
        let began = Instant::now();
        accounting.refresh(Timestamp(1000 + 10 * round));
        let mut priority = accounting.ranker();
        black_box(waiting.iter().map(|job| priority(job, partition).value()).collect::<Vec<_>>());
        began.elapsed()
    };
    let mut times: Vec<Duration> = (0..ROUNDS).map(round).collect();
    times.sort_unstable();
    let (best, median) = (times[0], times[times.len() / 2]);
    Ok(format!("priorities of {JOBS} jobs in {ASSOCIATIONS} associations: median {median:.1?}, best {best:.1?}\n"))
}

fn names(member: u32) -> (Name, Name) {
    (format!("account{}", member % ACCOUNTS).into(), format!("user{member}").into())
}

fn tree() -> AccountsEdit {
    let change = |entity, member: u32| {
        let (account, user) = names(member);
        let selection = Selection { accounts: vec![account], users: vec![user], ..Selection::default() };
        let settings = vec![Setting::Share(Share::Count(1 + member % 7)), Setting::Priority(Some(member % 5))];
        Change { action: Action::Add, entity, selection, settings, line: None }
    };
    let accounts = (0..ACCOUNTS).map(|number| change(Entity::Account, number));
    let users = (0..ASSOCIATIONS).map(|number| change(Entity::User, number));
    AccountsEdit { changes: accounts.chain(users).collect(), ..AccountsEdit::default() }
}

/// Neighbours in the queue belong to different users, which is the worst case for caches.
fn job(number: u32) -> Job {
    let member = number % ASSOCIATIONS;
    let (account, name) = names(member);
    let cpus = u64::from(1 + number % 61);
    let requested = Tres { cpus, memory_mb: cpus * 2000, nodes: 1, billing: cpus, others: Vec::new() };
    Job {
        id: JobId(number + 1),
        restarts: 0,
        array: None,
        owner: User { uid: 1000 + member, name, ..User::default() }.into(),
        spec: Arc::new(JobSpec { partitions: ["main".into()].into(), ..JobSpec::default() }),
        terms: Terms { account: Some(account), qos: accounts::NORMAL.into(), requested, ..Terms::default() },
        payload: None,
        receipt: 0,
        submitted: Timestamp(0),
        eligible: Some(Timestamp((number % 1000).into())),
        begin: None,
        hold: None,
        pinned_priority: None,
        imposed: Vec::new(),
        dependency: Dependency::default(),
        phase: Phase::Pending,
    }
}
