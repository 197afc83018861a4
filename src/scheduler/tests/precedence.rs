//! What an operator has set, against the owner and against the job's fate.

use super::*;
use crate::model::edits::{
    JobEdit, ListEdit, NodeChange, NodeEdit, ReservationEdit, ReservationSettings, SignalTarget,
};
use crate::model::{FailureKind, Hold, TimeLimit};

const HOLD: JobAction = JobAction::Hold { releasable: false };
const JOB: JobId = JobId(1);

fn with_job(words: &str) -> Rig {
    let text = "RequeueExit=9\nRequeueExitHold=7\nNodeName=n1 CPUs=4\nPartitionName=main Nodes=ALL Default=YES";
    let mut rig = Rig::new(text, "");
    reserve(&mut rig, &["user1"]);
    rig.submit(words);
    rig
}

fn reserve(rig: &mut Rig, users: &[&str]) {
    let settings = ReservationSettings {
        start: Some(START + 1000),
        duration: Some(TimeLimit::Seconds(600)),
        nodes: Some(ListEdit::Set(vec!["n1".into()])),
        users: Some(ListEdit::Set(users.iter().map(|&name| name.into()).collect())),
        ..ReservationSettings::default()
    };
    rig.scheduler.edit_reservation(&user(0), ReservationEdit::Create(Some("kept".into()), settings)).unwrap();
}

fn update(edit: JobEdit) -> JobAction {
    JobAction::Update(vec![edit])
}

fn requeue(rig: &mut Rig) {
    rig.act(1, "1", JobAction::Requeue(None)).unwrap();
}

#[test]
fn no_way_leads_out_of_an_administrators_hold_or_suspension() {
    let ways: [fn(&mut Rig); 5] = [
        requeue,
        |rig| rig.act(1, "1", JobAction::Requeue(Some(Hold::Requeued))).unwrap(),
        |rig| {
            rig.act(1, "1", JobAction::Cancel).unwrap();
            requeue(rig);
        },
        |rig| rig.finish(JOB, 7),
        |rig| {
            let (state, reason) = (Some(NodeChange::Down), Some("test".into()));
            let edit = NodeEdit { nodes: vec!["n1".into()], state, reason, ..NodeEdit::default() };
            rig.scheduler.edit_nodes(&user(0), edit).unwrap();
            rig.settle();
        },
    ];
    for restraint in [HOLD, update(JobEdit::Priority(0)), JobAction::Suspend] {
        for (number, way) in ways.iter().enumerate() {
            let mut rig = with_job("minutes=1");
            rig.act(1, "1", HOLD).unwrap();
            rig.act(0, "1", restraint.clone()).unwrap();
            way(&mut rig);
            rig.act(1, "1", JobAction::Hold { releasable: true }).unwrap();
            assert_eq!(rig.status(JOB), "JobHeldAdmin", "{restraint:?}, way {number}");
            assert_eq!(rig.act(1, "1", JobAction::Release).unwrap_err().kind, FailureKind::Denied);
        }
    }
}

#[test]
fn an_administrator_who_requeues_a_suspended_job_lets_it_run() {
    let mut rig = with_job("minutes=1");
    rig.act(0, "1", JobAction::Suspend).unwrap();
    rig.act(0, "1", JobAction::Requeue(None)).unwrap();
    assert_eq!(rig.status(JOB), "RUNNING");
}

#[test]
fn a_job_that_is_suspended_in_its_grace_time_comes_back_held() {
    let partitions =
        "PartitionName=low Nodes=ALL Default=YES GraceTime=30\nPartitionName=high Nodes=ALL PriorityTier=2";
    let mut rig =
        Rig::new(&format!("PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\nNodeName=n1\n{partitions}"), "");
    rig.submit("");
    rig.submit("partition=high");
    rig.act(0, "1", JobAction::Suspend).unwrap();
    rig.wait(30);
    assert_eq!(rig.status(JOB), "JobHeldAdmin");
}

#[test]
fn an_owner_undoes_no_cancel_requeuehold_or_suspension() {
    let wake = JobAction::Signal(libc::SIGCONT, SignalTarget::Everything);
    for (done, undone) in [
        (JobAction::Cancel, JobAction::Requeue(None)),
        (JobAction::Requeue(Some(Hold::Requeued)), JobAction::Release),
        (JobAction::Requeue(Some(Hold::SpecialExit)), JobAction::Release),
        (JobAction::Suspend, wake),
    ] {
        let mut rig = with_job("minutes=1");
        rig.act(0, "1", done.clone()).unwrap();
        rig.act(1, "1", HOLD).ok();
        assert!(rig.act(1, "1", undone.clone()).is_err(), "{done:?}");
        if done != JobAction::Suspend {
            rig.act(0, "1", undone.clone()).unwrap();
            rig.wait(1);
            rig.act(1, "1", done).unwrap();
            rig.act(1, "1", undone).unwrap();
        }
    }
}

#[test]
fn an_ended_task_comes_back_under_what_was_imposed_on_its_array() {
    let mut rig = with_job("minutes=1 array=0-9 cpus=4");
    let first = rig.task(JOB, 0);
    rig.finish(first, 0);
    rig.act(0, "1", HOLD).unwrap();
    rig.act(0, "1", update(JobEdit::Throttle(Some(1)))).unwrap();
    rig.act(1, "1_0", JobAction::Requeue(None)).unwrap();
    assert_eq!(
        (rig.status(first).as_str(), rig.record(first).array.as_ref().unwrap().throttle),
        ("JobHeldAdmin", Some(1))
    );
}

#[test]
fn one_tasks_refusal_does_not_stop_an_action_on_the_rest() {
    let mut rig = with_job("hold array=0-5 minutes=5000");
    rig.act(0, "1_2", HOLD).unwrap();
    rig.act(1, "1_3", HOLD).unwrap();
    assert!(rig.act(1, "1", JobAction::Release).is_err());
    assert_eq!(rig.record(rig.task(JOB, 3)).hold, None);
}

#[test]
fn requeue_exit_gives_way_to_an_administrators_no_requeue() {
    let mut rig = with_job("minutes=1");
    rig.act(0, "1", update(JobEdit::Requeue(false))).unwrap();
    rig.finish(JOB, 9);
    assert_eq!(rig.status(JOB), "FAILED");
}

#[test]
fn the_end_of_a_reservation_leaves_an_administrators_hold() {
    let mut rig = with_job("minutes=1 reservation=kept");
    rig.act(0, "1", HOLD).unwrap();
    rig.wait(2000);
    assert_eq!(rig.status(JOB), "JobHeldAdmin");
}

#[test]
fn an_owners_release_leaves_the_priority_that_an_administrator_set() {
    let mut rig = with_job("hold minutes=5000");
    rig.act(0, "1", update(JobEdit::Priority(1))).unwrap();
    for (uid, pinned) in [(1, Some(1)), (0, None)] {
        rig.act(uid, "1", HOLD).unwrap();
        rig.act(uid, "1", JobAction::Release).unwrap();
        assert_eq!(rig.record(JOB).pinned_priority, pinned);
    }
}

#[test]
fn what_an_administrator_has_tightened_only_one_can_loosen() {
    let minutes = |count: u32| JobEdit::TimeLimit(TimeLimit::Seconds(count * 60));
    let excluded = |names: &[&str]| JobEdit::ExcludedNodes(names.iter().map(|&name| name.into()).collect());
    let waits = |text| JobEdit::Dependency(crate::model::text::dependency::parse(text).unwrap());
    let edits = [
        (minutes(10), minutes(5), minutes(20)),
        (JobEdit::Nice(100), JobEdit::Nice(200), JobEdit::Nice(0)),
        (JobEdit::Begin(START + 100), JobEdit::Begin(START + 200), JobEdit::Begin(START)),
        (JobEdit::Throttle(Some(2)), JobEdit::Throttle(Some(1)), JobEdit::Throttle(None)),
        (JobEdit::Requeue(false), JobEdit::Requeue(false), JobEdit::Requeue(true)),
        (excluded(&["n1"]), excluded(&["n1"]), excluded(&[])),
        (waits("afterany:2"), waits("afterany:2"), JobEdit::Dependency(Default::default())),
    ];
    for (tight, tighter, loose) in edits {
        let mut rig = with_job("hold array=0-3 minutes=60");
        rig.submit("hold");
        for (uid, edit) in [(1, &tight), (1, &loose), (0, &tighter), (0, &tight), (1, &tighter), (1, &tight)] {
            rig.act(uid, "1", update(edit.clone())).unwrap();
        }
        assert_eq!(rig.act(1, "1", update(loose.clone())).unwrap_err().kind, FailureKind::Denied, "{loose:?}");
        for (uid, edit) in [(0, &loose), (1, &tight), (1, &loose)] {
            rig.act(uid, "1", update(edit.clone())).unwrap();
        }
    }
}

#[test]
fn a_requeue_keeps_the_start_time_that_an_administrator_set() {
    let mut rig = with_job("hold minutes=1");
    rig.act(0, "1", update(JobEdit::Begin(START + 100))).unwrap();
    rig.act(1, "1", JobAction::Cancel).unwrap();
    requeue(&mut rig);
    assert_eq!(rig.status(JOB), "BeginTime");
}

#[test]
fn a_job_that_keeps_requeueing_itself_backs_off() {
    let mut rig = with_job("minutes=5");
    let mut pauses = Vec::new();
    for _ in 0..10 {
        rig.finish(JOB, 9);
        let pause = rig.record(JOB).begin.map_or(0, |begin| begin - rig.now);
        pauses.push(pause);
        rig.wait(pause);
    }
    assert_eq!(pauses, [0, 1, 2, 4, 8, 16, 32, 64, 120, 120]);
    rig.wait(120);
    rig.finish(JOB, 9);
    assert_eq!(rig.status(JOB), "RUNNING");
}

#[test]
fn a_user_without_a_name_does_not_pass_a_reservation_that_bars_some() {
    let mut rig = Rig::new("NodeName=n1\nPartitionName=main Nodes=ALL Default=YES", "");
    reserve(&mut rig, &["-user1"]);
    let mut nameless = user(1);
    nameless.user.name = "1".into();
    let submission = crate::scheduler::Submission { token: 1, job: job("reservation=kept"), payload: None };
    assert_eq!(rig.scheduler.submit(&nameless, submission, &[]).unwrap_err().kind, FailureKind::ReservationDenied);
    rig.submit_as(2, "reservation=kept");
}
