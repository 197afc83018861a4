//! Random workloads. The rig audits every pass, so each of these also shows that nothing is given out twice.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::model::{Timestamp, seeded};

pub const CLUSTER: &str = "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=100\nGresTypes=gpu\nLicenses=lic:3
NodeName=c[1-2] CPUs=8 RealMemory=4000\nNodeName=g[1-2] CPUs=8 RealMemory=8000 Gres=gpu:4
PartitionName=low Nodes=ALL Default=YES PriorityTier=1\nPartitionName=high Nodes=ALL PriorityTier=5 PreemptMode=OFF";

fn shape() -> impl Strategy<Value = String> {
    prop_oneof![
        (1..=4u32, 1..=8u32).prop_map(|(nodes, cpus)| format!("nodes={nodes} cpus={cpus}")),
        (1..=30u32).prop_map(|tasks| format!("tasks={tasks}")),
        (1..=2u32, 1..=4u32, 1..=6u32).prop_map(|(nodes, gpus, cpus)| format!("nodes={nodes} gpus={gpus} cpus={cpus}")),
        (1..=8u32).prop_map(|gpus| format!("all_gpus={gpus}")),
        (1..=8u32, 1..=4u32).prop_map(|(gb, cpus)| format!("mem={gb}000 cpus={cpus}")),
        (1..=3u32).prop_map(|count| format!("license={count}")),
        Just("exclusive".to_owned()),
    ]
}

/// A job, the minutes before the next arrives, and the percent of its limit that it runs for.
pub fn workload(most: usize) -> impl Strategy<Value = Vec<(String, Seconds, Seconds)>> {
    let job = (shape(), 1..240u32).prop_map(|(shape, minutes)| format!("{shape} minutes={minutes}"));
    prop::collection::vec((job, 0..20i64, 1..=100i64), 1..most)
}

/// Ends jobs when their time has come.
#[derive(Default)]
struct Clockwork {
    run_times: BTreeMap<JobId, Seconds>,
}

impl Clockwork {
    fn submit(&mut self, rig: &mut Rig, words: &str, percent: Seconds) -> JobId {
        self.submit_as(rig, 1, words, percent)
    }

    fn submit_as(&mut self, rig: &mut Rig, uid: u32, words: &str, percent: Seconds) -> JobId {
        let id = rig.submit_as(uid, words);
        let limit = rig.record(id).terms.time_limit.seconds().unwrap_or(6000);
        self.run_times.insert(id, (limit * percent / 100).max(1));
        id
    }

    /// Goes on to `until`, looking at the scheduler after each pass.
    fn run(&self, rig: &mut Rig, until: Timestamp, mut look: impl FnMut(&Rig)) {
        loop {
            look(rig);
            let running = rig.scheduler.state().active_jobs().filter(|job| job.state().code() == "R");
            let next = running.map(|job| (rig.now + self.run_times[&job.id] - job.elapsed(rig.now), job.id)).min();
            let Some((at, id)) = next.filter(|&(at, _)| at <= until) else { break };
            rig.now = at;
            rig.scheduler.set_time(at);
            rig.finish(id, 0);
        }
        if until < Timestamp::NEVER {
            rig.wait(until - rig.now);
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn every_job_ends_under_every_policy(
        jobs in workload(30),
        tiers in prop::collection::vec(prop::sample::select(vec!["low", "low", "high", "low,high"]), 30),
        preempt in prop::sample::select(vec!["OFF", "SUSPEND,GANG", "REQUEUE", "CANCEL"]),
        order in prop::sample::select(vec!["priority", "shortest", "responsive"]),
    ) {
        let kind = if preempt == "OFF" { "none" } else { "partition_prio" };
        let policy = format!("PreemptType=preempt/{kind}\nPreemptMode={preempt}\nSchedulerParameters=max_reservation=3,backfill_order={order}");
        let (mut rig, mut clock) = (Rig::new(&format!("{policy}\n{CLUSTER}"), ""), Clockwork::default());
        for ((words, gap, percent), partition) in jobs.iter().zip(tiers) {
            clock.submit(&mut rig, &format!("{words} partition={partition}"), *percent);
            let until = rig.now + gap * 60;
            clock.run(&mut rig, until, |_| {});
        }
        clock.run(&mut rig, Timestamp::NEVER, |_| {});
        prop_assert_eq!(rig.scheduler.state().jobs().count(), 0);
    }

    /// Jobs of equal priority arrive behind those that wait, so nothing but a backfill could put the first one off.
    #[test]
    fn no_backfilled_job_delays_the_first_booking(jobs in workload(40)) {
        let (mut rig, mut clock) = (Rig::new(CLUSTER, ""), Clockwork::default());
        let mut promised = BTreeMap::new();
        let mut look = |rig: &Rig| {
            if let Some(first) = rig.scheduler.state().plan.bookings.first() {
                let promise = promised.entry(first.job).or_insert(first.span.start);
                assert!(first.span.start <= (*promise).max(rig.now + 1), "job {} was put off", first.job);
                *promise = first.span.start;
            }
        };
        for (words, gap, percent) in &jobs {
            clock.submit(&mut rig, words, *percent);
            let until = rig.now + gap * 60;
            clock.run(&mut rig, until, &mut look);
        }
        clock.run(&mut rig, Timestamp::NEVER, &mut look);
        for (id, promise) in promised {
            prop_assert!(rig.record(id).run().unwrap().started <= promise);
        }
    }

    /// Its promise is its first booking and the slack, however many users send how short jobs after it.
    #[test]
    fn no_smaller_job_breaks_the_promise_to_the_first(jobs in workload(40)) {
        let mut rig = Rig::new(&format!("SchedulerParameters=backfill_order=responsive\n{CLUSTER}"), "");
        let (mut clock, mut promised) = (Clockwork::default(), BTreeMap::new());
        let mut look = |rig: &Rig| {
            let state = rig.scheduler.state();
            if let Some(first) = state.plan.bookings.first().filter(|it| state.plan.heads[0].is_some_and(|head| head.job == it.job)) {
                promised.entry(first.job).or_insert(first.span.start + state.slack());
            }
        };
        for ((words, gap, percent), uid) in jobs.iter().filter(|(words, ..)| !words.contains("license")).zip(1..) {
            clock.submit_as(&mut rig, 1 + uid % 7, words, *percent);
            let until = rig.now + gap * 60;
            clock.run(&mut rig, until, &mut look);
        }
        clock.run(&mut rig, Timestamp::NEVER, &mut look);
        for (id, promise) in promised {
            prop_assert!(rig.record(id).run().unwrap().started <= promise, "job {}", id);
        }
    }

    /// Arrivals start or book behind all others, so no booking at all may move.
    #[test]
    fn no_arrival_delays_any_booking(jobs in workload(40)) {
        let mut rig = Rig::new(CLUSTER, "");
        for (words, ..) in &jobs {
            let before = rig.scheduler.state().plan.bookings.clone();
            rig.submit(words);
            rig.scheduler.planner.invalidate();
            rig.settle();
            for booking in before {
                prop_assert!(rig.planned(booking.job) <= Some(booking.span.start - START), "job {}", booking.job);
            }
        }
    }

    #[test]
    fn any_job_starts_under_an_endless_stream_of_small_ones(
        wide in shape(),
        limit in prop::sample::select(vec!["", "minutes=100"]),
        assumed in prop::sample::select(vec!["10:00", "24:00:00", "INFINITY"]),
        percents in prop::collection::vec(20..=100i64, 50),
        order in prop::sample::select(vec!["priority", "responsive"]),
    ) {
        let mut rig = Rig::new(&format!("SchedulerParameters=default_duration={assumed},backfill_order={order}\n{CLUSTER}"), "");
        let mut clock = Clockwork::default();
        let mut percents = percents.iter().cycle();
        let mut top_up = |rig: &mut Rig, clock: &mut Clockwork| {
            while rig.scheduler.state().jobs().filter(|job| job.is_pending()).count() < 4 {
                clock.submit(rig, limit, *percents.next().unwrap());
            }
        };
        top_up(&mut rig, &mut clock);
        let wide = clock.submit(&mut rig, &format!("{wide} {limit}"), 100);
        // The jobs that run now, and then the four ahead of it.
        for _ in 0..2 * 6000 / 300 + 1 {
            top_up(&mut rig, &mut clock);
            let until = rig.now + 300;
            clock.run(&mut rig, until, |_| {});
        }
        prop_assert!(rig.record(wide).run().is_some());
    }

    /// Any admitted job fits the empty cluster, and everything that runs can be preempted.
    #[test]
    fn a_preemptor_starts_whenever_preempting_could_make_room(
        jobs in workload(25),
        urgent in shape().prop_filter("licences are not preempted for", |shape| !shape.contains("license")),
        mode in prop::sample::select(vec!["REQUEUE", "CANCEL"]),
    ) {
        let mut rig = Rig::new(&format!("PreemptType=preempt/partition_prio\nPreemptMode={mode}\n{CLUSTER}"), "");
        for (words, ..) in &jobs {
            rig.submit(words);
        }
        let urgent = rig.submit(&format!("{urgent} partition=high"));
        prop_assert_eq!(rig.status(urgent), "RUNNING");
    }

    #[test]
    fn every_wait_is_explained_and_a_change_said_to_start_a_job_now_does(jobs in workload(20), pick: prop::sample::Index) {
        let mut rig = Rig::new(&format!("SchedulerParameters=max_reservation=3\n{CLUSTER}"), "");
        for (words, ..) in &jobs {
            rig.submit(words);
        }
        let (state, counters) = (rig.scheduler.state().clone(), rig.scheduler.counters());
        let mut suggested = Vec::new();
        for job in state.jobs().filter(|job| job.is_pending()) {
            let why = state.explain(&user(1), job, TaskId::of(job), counters, rig.now);
            prop_assert_eq!(why.nodes.iter().map(|group| group.nodes.len()).sum::<usize>(), 4);
            prop_assert!(why.prospect.and_then(|prospect| prospect.start) > Some(rig.now), "job {}", job.id);
            suggested.extend(why.suggestions.into_iter().filter(|each| each.starts_now).map(|each| (job.id, each.edit)));
        }
        if !suggested.is_empty() {
            let (id, edit) = pick.get(&suggested).clone();
            rig.act(1, &id.to_string(), JobAction::Update(vec![edit])).unwrap();
            prop_assert_eq!(rig.status(id), "RUNNING");
        }
    }
}
