//! What a pass costs on a large, full cluster with a long queue.

use std::time::{Duration, Instant};

use anyhow::Context;

use crate::model::edits::{ListEdit, ReservationEdit, ReservationSettings};
use crate::model::{JobId, ReservationFlag, Seconds, TimeLimit};
use crate::scheduler::TaskId;
use crate::scheduler::rig::{Rig, job, user};

const CLUSTER: &str = "SelectTypeParameters=CR_Core_Memory\nGresTypes=gpu\nMaxJobCount=1000000
PriorityType=priority/multifactor\nPriorityWeightAge=1000\nPriorityWeightFairshare=10000\nPriorityWeightJobSize=1000
NodeName=n[1-500] CPUs=64 RealMemory=512000 Gres=gpu:8\nPartitionName=main Nodes=ALL Default=YES PriorityTier=2";
const PREEMPTION: &str = "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG
PartitionName=spare Nodes=ALL PriorityTier=1";
const RUNNING: u32 = 20_000;
const SHAPES: u32 = 2000;
const ROUNDS: u32 = 101;

/// A number below `bound` that follows from `seed` and looks random.
fn scatter(seed: u32, salt: u64, bound: u32) -> u32 {
    ((u64::from(seed) + 1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15_u64.wrapping_add(salt << 33))
        .rotate_left(29)
        .wrapping_mul(0xbf58_476d_1ce4_e5b9)
        >> 40) as u32
        % bound
}

/// What else than priority decides who gets a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contest {
    None,
    /// A maintenance of all nodes, a daily reservation of some, and six jobs on each node that may be suspended.
    ReservationsAndPreemption,
}

fn reserve(rig: &mut Rig, name: &str, hours_ahead: Seconds, nodes: u32, flag: ReservationFlag) -> anyhow::Result<()> {
    let settings = ReservationSettings {
        start: Some(rig.now + hours_ahead * 3600),
        duration: Some(TimeLimit::Seconds(7200)),
        node_count: Some(nodes),
        users: Some(ListEdit::Set(vec!["root".into()])),
        flags: Some(ListEdit::Set(vec![flag])),
        ..ReservationSettings::default()
    };
    rig.scheduler.edit_reservation(&user(0), ReservationEdit::Create(Some(name.into()), settings))?;
    Ok(())
}

/// Forty jobs on each node hold 60 of its 64 CPUs and all its GPUs.
fn fill(order: &str, waiting: u32, contest: Contest) -> anyhow::Result<Rig> {
    let preemption = if contest == Contest::None { "" } else { PREEMPTION };
    let mut rig = Rig::new(&format!("{CLUSTER}\n{preemption}\nSchedulerParameters=backfill_order={order}"), "");
    for number in 0..RUNNING {
        let (node, slot, minutes) = (number / 40 + 1, number % 40, 60 + scatter(number, 1, 2820));
        let words = format!("on=n{node} cpus={} gpus={} mem=4000 minutes={minutes}", 1 + slot % 2, u32::from(slot < 8));
        let partition = if contest != Contest::None && slot >= 34 { "spare" } else { "main" };
        rig.enqueue(1 + number % 50, job(&format!("{words} partition={partition}")))?;
    }
    rig.settle();
    if contest != Contest::None {
        reserve(&mut rig, "maintenance", 72, 500, ReservationFlag::Maint)?;
        reserve(&mut rig, "course", 50, 20, ReservationFlag::Daily)?;
    }
    for number in 0..waiting {
        let shape = number % SHAPES;
        let pick = |salt, bound| scatter(shape, salt, bound);
        let size = format!("nodes={} cpus={} gpus={}", 1 + pick(2, 4) * pick(3, 6), 5 + pick(4, 60), pick(5, 9));
        rig.enqueue(1 + shape % 50, job(&format!("{size} mem={} minutes={}", 1000 * (1 + pick(6, 256)), 30 + shape)))?;
    }
    rig.settle();
    Ok(rig)
}

fn median(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    format!(
        "{:.2} ms (slowest {:.2} ms)",
        times[times.len() / 2].as_secs_f64() * 1e3,
        times[times.len() - 1].as_secs_f64() * 1e3
    )
}

/// Each time includes the snapshot that the controller takes, and what the change then has to copy.
fn timed(rig: &mut Rig, event: impl FnOnce(&mut Rig)) -> Duration {
    let snapshot = rig.scheduler.state().clone();
    let began = Instant::now();
    event(rig);
    rig.scheduler.pass();
    drop((rig.scheduler.take_output(), snapshot));
    began.elapsed()
}

pub fn passes() -> anyhow::Result<String> {
    let mut reports = Vec::new();
    for contest in [Contest::None, Contest::ReservationsAndPreemption] {
        reports.extend([passes_under("priority", contest)?, passes_under("responsive", contest)?]);
    }
    Ok(reports.join("\n\n"))
}

fn passes_under(order: &str, contest: Contest) -> anyhow::Result<String> {
    let mut rig = fill(order, 100_000, contest)?;
    let with = if contest == Contest::None { "" } else { ", with reservations and preemption" };
    let state = rig.scheduler.state();
    let (running, bookings) = (state.active_jobs().count(), state.plan.bookings.len());
    let waiting = state.jobs().count() - running;
    let ends = (0..ROUNDS).map(|round| timed(&mut rig, |rig| rig.exit(JobId(1 + round * 197), 0))).collect();
    let arrivals = (0..ROUNDS)
        .map(|_| timed(&mut rig, |rig| drop(rig.enqueue(1, job("cpus=64 mem=1000 minutes=60 nice=9999")))))
        .collect();
    let replans = (0..ROUNDS / 5).map(|_| {
        rig.now = rig.now + 700;
        timed(&mut rig, |rig| rig.scheduler.set_time(rig.now))
    });
    Ok(format!(
        "{order}{with}: 500 nodes, {running} jobs running, {waiting} waiting in {SHAPES} shapes, {bookings} bookings
pass after a job ends: {}\npass after a submit: {}\nnew priorities and a full replan: {}",
        median(ends),
        median(arrivals),
        median(replans.collect())
    ))
}

pub fn why() -> anyhow::Result<String> {
    let rig = fill("priority", 10_000, Contest::None)?;
    let (state, counters) = (rig.scheduler.state(), rig.scheduler.counters());
    let explain = |round: u32| {
        let job = state.job(JobId(RUNNING + 1 + round * 487)).context("no such job")?;
        let began = Instant::now();
        std::hint::black_box(state.explain(&user(job.owner.uid), job, TaskId::of(job), counters, rig.now));
        anyhow::Ok(began.elapsed())
    };
    let times = (0..ROUNDS / 5).step_by(4).map(explain).collect::<Result<_, _>>()?;
    Ok(format!("rota why, with 500 nodes, {RUNNING} jobs running and 10000 waiting: {}", median(times)))
}

pub fn forecast() -> anyhow::Result<String> {
    let mut lines = Vec::new();
    for order in ["priority", "responsive"] {
        let rig = fill(order, 10_000, Contest::None)?;
        let (state, began) = (rig.scheduler.state(), Instant::now());
        let forecast = state.forecast(rig.scheduler.counters(), rig.now);
        let taken = began.elapsed().as_secs_f64();
        let waiting = Vec::from_iter(state.jobs().filter(|job| job.is_pending()).map(|job| TaskId::of(job)));
        let mut waits = Vec::from_iter(waiting.iter().filter_map(|&id| Some(forecast.get(id)?.start - rig.now)));
        waits.sort_unstable();
        let hours = |percent: usize| waits.get((waits.len().max(1) - 1) * percent / 100).map_or(0, |wait| wait / 3600);
        lines.push(format!(
            "{order}: 500 nodes, {RUNNING} jobs running; starts for {} of {} waiting in {taken:.2} s; \
             a tenth, half and all within {}, {} and {} hours",
            waits.len(),
            waiting.len(),
            hours(10),
            hours(50),
            hours(100)
        ));
    }
    Ok(lines.join("\n"))
}
