//! Reports that come late, and clocks that step.

use super::*;
use crate::model::edits::{ListEdit, NodeChange, NodeEdit, ReservationEdit, ReservationSettings};
use crate::model::link::{NodeEnd, Order, Registration, Report};
use crate::model::{Hardware, Outcome, TimeLimit};
use crate::scheduler::{Effect, Submission};

fn one_node() -> Rig {
    Rig::new("NodeName=n1 CPUs=4\nPartitionName=main Nodes=ALL Default=YES", "")
}

fn report_end(rig: &mut Rig, id: JobId, ago: Seconds) {
    let end = NodeEnd { ago, ..NodeEnd::plain(Outcome::Exited) };
    rig.scheduler.report(&"n1".into(), Report::Ended(rig.record(id).attempt(), Box::new(end)));
    rig.settle();
}

#[test]
fn a_retry_is_known_after_the_clock_has_stepped_forward() {
    let mut rig = one_node();
    let ids = [(); 2].map(|()| {
        rig.wait(3600);
        rig.scheduler.submit(&user(1), Submission { token: 7, job: job(""), payload: None }, &[]).unwrap()
    });
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn a_job_that_ended_just_before_its_suspension_is_charged_what_it_shows() {
    let mut rig = one_node();
    let id = rig.submit("");
    rig.wait(100);
    rig.act(0, "1", JobAction::Suspend).unwrap();
    report_end(&mut rig, id, 30);
    let readings = rig.scheduler.state().accounting.readings(rig.now);
    let charged: f64 = readings.map(|(.., reading)| reading.raw.get("cpu").held).sum();
    assert_eq!(charged, rig.record(id).elapsed(rig.now) as f64);
}

#[test]
fn a_job_that_is_requeued_after_its_reservation_is_held_and_can_be_released() {
    let mut rig = one_node();
    let settings = ReservationSettings {
        start: Some(rig.now),
        duration: Some(TimeLimit::Seconds(600)),
        nodes: Some(ListEdit::Set(vec!["n1".into()])),
        users: Some(ListEdit::Set(vec!["user1".into()])),
        ..ReservationSettings::default()
    };
    rig.scheduler.edit_reservation(&user(0), ReservationEdit::Create(Some("kept".into()), settings)).unwrap();
    let id = rig.submit("reservation=kept minutes=1");
    rig.apply(0, id.into(), JobAction::Requeue(None)).unwrap();
    rig.wait(700);
    assert_eq!(rig.status(id), "ReservationDeleted");
    rig.act(0, "1", JobAction::Hold { releasable: false }).unwrap();
    rig.act(0, "1", JobAction::Release).unwrap();
    assert_eq!(rig.status(id), "RUNNING");
}

#[test]
fn a_missing_gpu_still_drains_its_node_after_a_stuck_process_is_gone() {
    let mut rig = one_node();
    let id = rig.submit("");
    let (attempt, problems) = (rig.record(id).attempt(), vec!["no GPU".into()]);
    rig.scheduler.register(&"n1".into(), Registration { problems, ..Registration::default() });
    rig.scheduler.report(&"n1".into(), Report::Stuck(attempt, "dd".into()));
    report_end(&mut rig, id, 0);
    assert_eq!(rig.scheduler.state().nodes[0].status.drain.as_ref().unwrap().reason, "no GPU");
}

#[test]
fn a_registration_that_a_strays_launch_has_overtaken_does_not_clear_the_node() {
    let mut rig = one_node();
    rig.submit("");
    for change in [NodeChange::Down, NodeChange::Resume] {
        let edit =
            NodeEdit { nodes: vec!["n1".into()], state: Some(change), reason: Some("x".into()), ..NodeEdit::default() };
        rig.scheduler.edit_nodes(&user(0), edit).unwrap();
    }
    rig.scheduler.register(&"n1".into(), Registration::default());
    assert!(!rig.scheduler.state().nodes[0].is_ready());
}

#[test]
fn a_job_that_is_lost_to_a_reboot_in_the_batch_that_starts_it_is_not_launched() {
    let mut rig = one_node();
    rig.enqueue(1, job("")).unwrap();
    rig.scheduler.pass();
    let hardware = Hardware { incarnation: 1, ..Hardware::default() };
    rig.scheduler.register(&"n1".into(), Registration { hardware, ..Registration::default() });
    let (_, effects) = rig.scheduler.take_output();
    assert!(!effects.iter().any(|effect| matches!(effect, Effect::Order(_, Order::Launch(..)))));
}
