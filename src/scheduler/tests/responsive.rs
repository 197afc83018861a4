//! `backfill_order=responsive`.

use super::*;
use crate::model::edits::{JobEdit, ListEdit, ReservationEdit, ReservationSettings};
use crate::model::{ReservationFlag, TimeLimit};

const HOUR: Seconds = 3600;

fn cluster(lines: &str) -> Rig {
    let partitions = "PartitionName=main Nodes=ALL Default=YES\nPartitionName=high Nodes=ALL PriorityTier=9";
    let settings = "DefMemPerCPU=1\nSchedulerParameters=backfill_order=responsive";
    Rig::new(&format!("{settings}\nNodeName=n1 CPUs=4 RealMemory=1000\n{partitions}\n{lines}"), "")
}

impl Rig {
    /// Queues a job of the whole node for each, behind one that runs, and gives their positions in the order in which
    /// they then run for so many seconds.
    fn order_of(&mut self, jobs: &[(u32, &str, Seconds)], prepare: impl FnOnce(&mut Self, &[JobId])) -> Vec<usize> {
        let first = self.submit_as(9, "cpus=4 minutes=1");
        let ids: Vec<_> = jobs.iter().map(|(uid, words, _)| self.submit_as(*uid, &format!("cpus=4 {words}"))).collect();
        prepare(self, &ids);
        self.finish(first, 0);
        let mut order = Vec::new();
        while let Some(next) = ids.iter().position(|&id| self.status(id) == "RUNNING") {
            order.push(next);
            self.run_for(ids[next], jobs[next].2);
        }
        order
    }

    fn run_for(&mut self, id: JobId, seconds: Seconds) {
        self.wait(seconds);
        self.finish(id, 0);
    }

    fn run_alone(&mut self, uid: u32, words: &str, seconds: Seconds) {
        let id = self.submit_as(uid, &format!("cpus=4 {words}"));
        self.run_for(id, seconds);
    }
}

#[test]
fn short_jobs_go_first_until_the_slack_of_the_first_is_used_up() {
    let jobs = [(1, "minutes=600", 1), (2, "minutes=30", 1800), (3, "minutes=20", 1200), (4, "minutes=25", 1500)];
    assert_eq!(cluster("").order_of(&jobs, |_, _| {}), [2, 3, 0, 1]);
}

#[test]
fn only_a_far_smaller_job_puts_the_first_off_and_none_without_a_limit() {
    assert_eq!(cluster("").order_of(&[(1, "minutes=30", 1), (2, "minutes=20", 1)], |_, _| {}), [0, 1]);
    let mut rig = cluster("");
    rig.run_alone(2, "", 10);
    assert_eq!(rig.order_of(&[(1, "minutes=6000", 1), (2, "", 1)], |_, _| {}), [0, 1]);
}

#[test]
fn past_runs_count_and_not_the_limit_alone() {
    let mut rig = cluster("");
    rig.run_alone(3, "minutes=50", 20);
    let jobs = [(1, "minutes=600", 1), (2, "minutes=10", 1), (3, "minutes=50", 1)];
    assert_eq!(rig.order_of(&jobs, |_, _| {}), [2, 1, 0]);
}

#[test]
fn pieces_of_one_users_work_count_together() {
    let mut jobs = vec![(1, "minutes=600", 1)];
    jobs.extend([(2, "minutes=5", 300); 6]);
    jobs.push((3, "minutes=12", 720));
    assert_eq!(cluster("").order_of(&jobs, |_, _| {})[..3], [1, 2, 7]);
}

#[test]
fn work_that_is_cut_into_pieces_passes_nobody_whom_the_whole_would_not() {
    let others = [(1, "minutes=120", 7200), (2, "minutes=120", 7200), (3, "minutes=120", 7200)];
    let whole = [(4, "minutes=480", 28_800)];
    let even = [(4, "minutes=15", 900); 32];
    let limits = Vec::from_iter((8..40).map(|minutes| format!("minutes={minutes}")));
    let uneven = Vec::from_iter(limits.iter().map(|words| (4, words.as_str(), 480)));
    for batch in [&whole[..], &even, &uneven] {
        assert_eq!(cluster("").order_of(&[&others, batch].concat(), |_, _| {})[..3], [0, 1, 2], "{batch:?}");
    }
}

#[test]
fn long_jobs_do_not_hold_up_their_owners_quick_one() {
    let mut jobs = vec![(1, "minutes=120", 1); 100];
    jobs.push((1, "minutes=5", 1));
    assert_eq!(cluster("").order_of(&jobs, |_, _| {})[0], 100);
}

#[test]
fn decoys_do_not_work_twice() {
    let mut rig = cluster("");
    let mut order = Vec::new();
    for _ in 0..2 {
        (0..16).for_each(|_| rig.run_alone(3, "minutes=50", 1));
        order.push(
            rig.order_of(&[(1, "minutes=600", 30_000), (2, "minutes=5", 300), (3, "minutes=50", 3000)], |_, _| {}),
        );
    }
    assert_eq!(order, [[2, 1, 0], [1, 2, 0]]);
}

#[test]
fn tiers_and_pinned_priorities_are_not_overtaken() {
    let jobs = [(1, "minutes=1", 1), (2, "minutes=600 partition=high", 1), (3, "minutes=500 partition=high", 1)];
    assert_eq!(cluster("").order_of(&jobs, |_, _| {}), [1, 2, 0]);
    let pin = |rig: &mut Rig, ids: &[JobId]| {
        for (id, priority) in [(ids[2], u32::MAX - 1), (ids[3], u32::MAX - 2), (ids[4], 1)] {
            rig.act(0, &id.to_string(), JobAction::Update(vec![JobEdit::Priority(priority)])).unwrap();
        }
    };
    let jobs =
        [(1, "minutes=600", 1), (2, "minutes=2", 1), (3, "minutes=900", 1), (4, "minutes=50", 1), (5, "minutes=1", 1)];
    assert_eq!(cluster("PriorityType=priority/basic").order_of(&jobs, pin), [2, 3, 1, 0, 4]);
}

#[test]
fn fair_share_outweighs_a_modest_difference_in_size() {
    for (weight, order) in [(0, [1, 2, 0]), (1000, [2, 1, 0])] {
        let mut rig = cluster(&format!("PriorityType=priority/multifactor\nPriorityWeightFairshare={weight}"));
        rig.run_alone(2, "minutes=5", 300);
        rig.wait(10 * HOUR);
        let jobs = [(1, "minutes=60000", 1), (2, "minutes=5", 1), (3, "minutes=20", 1)];
        assert_eq!(rig.order_of(&jobs, |_, _| {}), order, "{weight}");
    }
}

#[test]
fn guesses_order_jobs_before_a_reservation_and_none_runs_into_it() {
    let mut rig = cluster("");
    rig.run_alone(3, "minutes=50", 20);
    rig.run_alone(4, "minutes=300", 10);
    let settings = ReservationSettings {
        start: Some(rig.now + 4 * HOUR),
        duration: Some(TimeLimit::of(HOUR)),
        users: Some(ListEdit::Set(vec!["root".into()])),
        nodes: Some(ListEdit::Set(vec!["n1".into()])),
        flags: Some(ListEdit::Add(vec![ReservationFlag::Maint])),
        ..ReservationSettings::default()
    };
    rig.scheduler.edit_reservation(&user(0), ReservationEdit::Create(None, settings)).unwrap();
    let jobs = [(1, "minutes=100", 1), (2, "minutes=10", 1), (3, "minutes=50", 1), (4, "minutes=300", 1)];
    assert_eq!(rig.order_of(&jobs, |_, _| {}), [2, 1, 0]);
}
