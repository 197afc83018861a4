//! `backfill_order=responsive` beside the order of priority, where a plain log does not try it: against a greedy user,
//! and on a cluster with GPUs, partitions, limits, fair share and a reservation.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicUsize;

use anyhow::Context;

use super::packing::read;
use crate::config::{self, Config};
use crate::model::accounts::{AssociationKey, Limit};
use crate::model::edits::{ListEdit, ReservationEdit, ReservationSettings};
use crate::model::text::duration::{DAY, HOUR, MINUTE};
use crate::model::{Job, Name, ReservationFlag, Seconds, TimeLimit, Timestamp, User};
use crate::scheduler::rig::{START, job, user};
use crate::simulator::{Figures, Replay, Trace, TraceJob, swf};

const EASY: &str = "max_reservation=1";
const RESPONSIVE: &str = "backfill_order=responsive";
const FAIR_SHARE: &str = "PriorityType=priority/multifactor\nPriorityWeightFairshare=10000\nPriorityWeightAge=1000";

/// A batch of the greedy user's: this long on a quarter of the machine.
const BATCH: Seconds = 8 * HOUR;
const DECOY: Seconds = 10;

/// A way to submit a batch.
struct Tactic {
    name: &'static str,
    /// Into how many jobs it is cut, one after the other.
    slices: Seconds,
    is_cut_by_cpu: bool,
    /// Each job's limit over its run time.
    padding: Seconds,
    /// Jobs with the same limit that end at once, two hours before.
    decoys: usize,
}

const WHOLE: Tactic = Tactic { name: "one job", slices: 1, is_cut_by_cpu: false, padding: 1, decoys: 0 };
const TACTICS: [Tactic; 6] = [
    WHOLE,
    Tactic { name: "cut into 15 minutes", slices: 32, ..WHOLE },
    Tactic { name: "cut into single CPUs", is_cut_by_cpu: true, ..WHOLE },
    Tactic { name: "cut both ways", slices: 32, is_cut_by_cpu: true, ..WHOLE },
    Tactic { name: "four times the limit", padding: 4, ..WHOLE },
    Tactic { name: "after short decoys", decoys: 16, ..WHOLE },
];

fn configuration(lines: &str, order: &str) -> anyhow::Result<Config> {
    Ok(config::from_text(&format!("{lines}\nMaxJobCount=1000000\nSchedulerParameters={order}"), "")?.config)
}

fn traced(owner: u32, group: u32, words: &str, arrives: Timestamp, length: Seconds) -> TraceJob {
    let (mut spec, group) = (job(words).spec, Name::from(format!("lab{group}")));
    spec.account = Some(group.clone());
    TraceJob { arrives, length, owner: User { group, ..user(owner).user }, spec }
}

fn trace_of(mut jobs: Vec<TraceJob>) -> Trace {
    jobs.sort_by_key(|job| job.arrives);
    Trace { directory: swf::directory(&jobs), jobs, processors: None, skipped: 0 }
}

/// Adds a user to the log who submits a batch every three days.
pub fn greedy(log: &Path) -> anyhow::Result<String> {
    const UID: u32 = 1_000_000;
    let log = swf::read_file(log)?;
    let cpus = log.processors.context("the log has no MaxProcs")?;
    let pool = format!("SelectTypeParameters=CR_CPU\nNodeName=n CPUs={cpus}\nPartitionName=all Nodes=n Default=YES");
    let (first, last) = (log.jobs[0].arrives, log.jobs[log.jobs.len() - 1].arrives);
    let mut report = format!(
        "Hours until a batch is done, and the others' mean wait in seconds\n{:24}{:>16}{:>16}",
        "", "EASY", "responsive"
    );
    for Tactic { name, slices, is_cut_by_cpu, padding, decoys } in TACTICS {
        let (tasks, across) = if is_cut_by_cpu { (1, cpus / 4) } else { (cpus / 4, 1) };
        let words = format!("tasks={tasks} minutes={}", BATCH / slices * padding / MINUTE);
        let mut jobs = log.jobs.clone();
        for at in (first.0 + DAY / 2..last.0).step_by(3 * DAY as usize).map(Timestamp) {
            jobs.extend(vec![traced(UID, 0, &words, at - 2 * HOUR, DECOY); decoys]);
            jobs.extend(vec![traced(UID, 0, &words, at, BATCH / slices); slices as usize * across as usize]);
        }
        let trace = trace_of(jobs);
        report += &format!("\n{name:24}");
        for order in [EASY, RESPONSIVE] {
            let (mut batches, mut waits) = (BTreeMap::new(), Vec::new());
            let note = |job: &Job| match job.verdict().map(|(end, _)| (end - job.submitted, job.elapsed(end))) {
                Some((taken, run)) if job.owner.uid != UID => waits.push(taken - run),
                Some((taken, run)) if run > DECOY => drop(batches.insert(job.submitted, taken)),
                _ => {}
            };
            Replay::new(&trace, configuration(&pool, order)?).run(&AtomicUsize::new(0), note);
            let mean = |all: Vec<Seconds>| all.iter().sum::<Seconds>() as f64 / all.len() as f64;
            report += &format!("{:>9.1}{:>7.0}", mean(batches.into_values().collect()) / HOUR as f64, mean(waits));
        }
    }
    Ok(report)
}

/// The arrivals, run times and sizes of the pods of Alibaba's GPU trace, as jobs on a few of its nodes. The trace has
/// no users and no time limits, so pods of one size get one user, and a limit is a round one above the run time.
pub fn pods(path: &Path) -> anyhow::Result<String> {
    const LIMITS: [Seconds; 6] = [30 * MINUTE, 2 * HOUR, 8 * HOUR, DAY, 3 * DAY, 5 * DAY];
    /// Before this, the trace has only the few pods that outlived it.
    const BEGINS: Seconds = 110 * DAY;
    const FASTER: Seconds = 4;
    let columns =
        ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "creation_time", "scheduled_time", "deletion_time"];
    let (mut sizes, mut jobs) = (BTreeMap::new(), Vec::new());
    for (number, [cpus, mb, gpus, part, created, started, ended]) in read(path, columns)?.into_iter().enumerate() {
        let (arrives, length) = (Seconds::from(created) - BEGINS, Seconds::from(ended) - Seconds::from(started));
        if started == 0 || arrives < 0 || !(1..=5 * DAY).contains(&length) {
            continue;
        }
        let known = sizes.len() as u32;
        let owner = 1 + *sizes.entry((cpus, mb, gpus, part)).or_insert(known) % 24;
        let limit = LIMITS.into_iter().find(|limit| *limit >= length * (1 + number as Seconds % 4)).unwrap_or(5 * DAY);
        let partition = if number % 20 == 0 {
            "urgent"
        } else if gpus == 0 {
            "cpu"
        } else {
            "gpu"
        };
        let gpus = if gpus > 0 { format!("gpus={gpus}") } else { String::new() };
        let size = format!("cpus={} mem={} {gpus}", cpus.div_ceil(1000).clamp(1, 96), mb.max(1));
        let words = format!("{size} minutes={} partition={partition}", limit / MINUTE);
        jobs.push(traced(owner, owner % 4, &words, START + arrives / FASTER, length));
    }
    let mut trace = trace_of(jobs);
    for job in &trace.jobs {
        let own = trace.directory.associations.entry(AssociationKey::of_user(&job.owner.group, &job.owner.name));
        own.or_default().limits.set(Limit::GrpTres, "gres/gpu", Some(16));
    }
    let cluster = format!(
        "SelectTypeParameters=CR_CPU_Memory\nGresTypes=gpu\nAccountingStorageEnforce=limits\n{FAIR_SHARE}
NodeName=g[1-5] CPUs=96 RealMemory=786432 Gres=gpu:8\nNodeName=c1 CPUs=96 RealMemory=524288
PartitionName=gpu Nodes=g[1-5] Default=YES\nPartitionName=cpu Nodes=c1,g[4-5]\nPartitionName=urgent Nodes=ALL PriorityTier=2"
    );
    let mut report = format!("{:28}  jobs  slowdown  mean wait  longest wait  urgent jobs' wait", "");
    for order in ["max_reservation=50", EASY, RESPONSIVE] {
        let mut replay = Replay::new(&trace, configuration(&cluster, order)?);
        let upkeep = ReservationSettings {
            start: Some(START + 3 * DAY),
            duration: Some(TimeLimit::of(4 * HOUR)),
            users: Some(ListEdit::Set(vec!["root".into()])),
            nodes: Some(ListEdit::Set(vec!["g1".into(), "g2".into()])),
            flags: Some(ListEdit::Add(vec![ReservationFlag::Maint, ReservationFlag::Weekly])),
            ..ReservationSettings::default()
        };
        replay.cluster.scheduler().edit_reservation(&user(0), ReservationEdit::Create(None, upkeep))?;
        let mut urgent = Vec::new();
        let all: Figures = (replay.run(&AtomicUsize::new(0), |job| {
            urgent.extend(job.run().filter(|run| run.partition == "urgent").map(|run| run.started - job.submitted));
        }))
        .all;
        let urgent = urgent.iter().sum::<Seconds>() / urgent.len().max(1) as Seconds;
        let (jobs, slowdown, mean, longest) = (all.jobs, all.slowdown(), all.mean_wait(), all.max_wait);
        report += &format!("\n{order:28}{jobs:>6}{slowdown:>10.1}{mean:>11.0}{longest:>14}{urgent:>19}");
    }
    Ok(report)
}
