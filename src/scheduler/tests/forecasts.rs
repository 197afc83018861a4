//! Forecasts, against what they are to count and against what then happens.

use proptest::prelude::*;

use super::properties::{CLUSTER, workload};
use super::*;
use crate::model::seeded;
use crate::scheduler::Rehearsal;

/// A job of 59 minutes takes this with the default `duration_offset`.
const HOUR: Seconds = 3600;

fn cluster(lines: &str) -> Rig {
    let node = "GresTypes=gpu,shard\nNodeName=n1 CPUs=4 RealMemory=1000 Gres=gpu:2,shard:8";
    Rig::new(&format!("DefMemPerCPU=1\n{node}\nPartitionName=main Nodes=ALL Default=YES\n{lines}"), "")
}

impl Rig {
    /// In seconds from the start of the test.
    fn foreseen(&self, job: JobId, task: Option<u32>) -> Option<Seconds> {
        let forecast = self.scheduler.state().forecast(self.scheduler.counters(), self.now);
        Some(forecast.get(TaskId { job, task })?.start - START)
    }

    fn expected(&self, job: JobId) -> Option<Seconds> {
        self.foreseen(job, None)
    }

    fn likely(&self, job: JobId) -> Option<Seconds> {
        let id = TaskId { job, task: None };
        Some(self.scheduler.state().likely_start(id, self.scheduler.counters(), self.now)? - START)
    }

    fn test_only(&self, uid: u32, words: &str) -> Option<Seconds> {
        let (state, counters) = (self.scheduler.state(), self.scheduler.counters());
        Some(Rehearsal::estimate(state, counters, self.now, &user(uid), job(words), &[]).unwrap().start? - self.now)
    }
}

#[test]
fn jobs_beyond_the_bookings_have_starts_of_their_own() {
    let mut rig = cluster("SchedulerParameters=max_reservation=2");
    let ids: Vec<_> = (0..9).map(|_| rig.submit("cpus=4 minutes=59")).collect();
    assert_eq!([1, 5, 8].map(|index| rig.expected(ids[index])), [1, 5, 8].map(|hours| Some(hours * HOUR)));
    assert_eq!(rig.test_only(1, "cpus=4 minutes=59"), Some(9 * HOUR));
}

#[test]
fn dependencies_throttles_and_begin_times_count_and_a_held_job_has_no_start() {
    let mut rig = cluster("");
    let array = rig.submit("array=1-5%2 minutes=59");
    let (child, mourner) = (rig.submit("after=afterok:1 minutes=59"), rig.submit("after=afternotok:1"));
    let held = rig.submit("hold");
    let late = rig.enqueue(1, crate::model::edits::NewJob { begin: Some(START + 9 * HOUR), ..job("") }).unwrap();
    let tasks = [3, 4, 5].map(|task| rig.foreseen(array, Some(task)));
    assert_eq!(tasks, [Some(HOUR), Some(HOUR), Some(2 * HOUR)]);
    assert_eq!([child, mourner, held, late].map(|id| rig.expected(id)), [Some(3 * HOUR), None, None, Some(9 * HOUR)]);
    assert_eq!(rig.test_only(1, "after=afterany:1"), Some(3 * HOUR));
}

#[test]
fn a_suspended_job_takes_its_cores_back_first() {
    let preemption = "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG";
    let mut rig = cluster(&format!("{preemption}\nPartitionName=high Nodes=ALL PriorityTier=9 PreemptMode=OFF"));
    let ids = ["minutes=119", "minutes=59 partition=high", "minutes=9"].map(|it| rig.submit(&format!("cpus=4 {it}")));
    assert_eq!((rig.status(ids[0]), rig.expected(ids[2])), ("SUSPENDED".into(), Some(3 * HOUR)));
}

#[test]
fn shards_have_to_be_free_on_one_gpu() {
    let mut rig = cluster("");
    let ids = ["shards=3 minutes=59", "shards=3 minutes=119", "shards=2 minutes=9"].map(|words| rig.submit(words));
    assert_eq!(rig.expected(ids[2]), Some(HOUR));
}

#[test]
fn the_likely_start_goes_by_past_runs_until_a_job_has_outlived_them() {
    let mut rig = cluster("");
    let first = rig.submit("cpus=4 minutes=59");
    rig.wait(600);
    rig.finish(first, 0);
    let [_, next] = [(); 2].map(|()| rig.submit("cpus=4 minutes=59"));
    assert_eq!((rig.likely(next), rig.expected(next)), (Some(1200), Some(600 + HOUR)));
    rig.wait(700);
    assert_eq!(rig.likely(next), Some(600 + HOUR));
}

/// Each of four jobs is quick more often than not, but seldom are they all.
#[test]
fn the_likely_start_allows_for_the_odd_long_run_among_many() {
    let mut rig = cluster("");
    for seconds in [60, 60, 3000, 3000, 60] {
        let id = rig.submit("minutes=59");
        rig.wait(seconds);
        rig.finish(id, 0);
    }
    let [.., wide] = [1, 1, 1, 1, 4].map(|cpus| rig.submit(&format!("cpus={cpus} minutes=59")));
    assert_eq!(rig.likely(wide), Some(rig.now - START + 3000));
}

#[test]
fn a_test_of_a_job_follows_the_order_in_force() {
    for (order, wait) in [("priority", 2 * HOUR + 1800), ("responsive", 0)] {
        let mut rig = cluster(&format!("SchedulerParameters=backfill_order={order}"));
        rig.submit("cpus=2 minutes=29");
        rig.submit_as(2, "cpus=4 minutes=119");
        assert_eq!(rig.test_only(3, "minutes=35"), Some(wait), "{order}");
        let id = rig.submit_as(3, "minutes=35");
        assert_eq!(rig.status(id) == "RUNNING", wait == 0);
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn jobs_that_run_to_their_limits_start_as_foreseen(
        jobs in workload(25),
        order in prop::sample::select(vec!["priority", "shortest", "responsive"]),
    ) {
        let words = format!("max_reservation=3,duration_offset=0,backfill_order={order}");
        let mut rig = Rig::new(&format!("SchedulerParameters={words}\n{CLUSTER}"), "");
        let ids: Vec<_> = jobs.iter().zip(1..).map(|((words, ..), number)| rig.submit_as(1 + number % 3, words)).collect();
        let waiting: Vec<_> = ids.into_iter().filter(|&id| rig.record(id).is_pending()).collect();
        let forecast = rig.scheduler.state().forecast(rig.scheduler.counters(), rig.now);
        let ends = |rig: &Rig| {
            Vec::from_iter(rig.scheduler.state().active_jobs().map(|job| (rig.now + job.time_left(rig.now).unwrap(), job.id)))
        };
        while let Some((now, _)) = ends(&rig).into_iter().min() {
            rig.now = now;
            rig.scheduler.set_time(now);
            ends(&rig).into_iter().filter(|&(at, _)| at == now).for_each(|(_, id)| rig.exit_everywhere(id));
            rig.settle();
        }
        for job in waiting {
            let foreseen = forecast.get(TaskId { job, task: None }).map(|run| run.start);
            prop_assert_eq!(foreseen, Some(rig.record(job).run().unwrap().started), "job {}", job);
        }
    }
}
