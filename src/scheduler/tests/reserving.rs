use super::*;
use crate::model::accounts::{AccountsEdit, Action, Change, Entity, Selection};
use crate::model::edits::{ListEdit, NodeChange, ReservationEdit, ReservationSettings};
use crate::model::text::{gres, signal};
use crate::model::{Per, ReservationFlag, TimeLimit};

const GPUS: &str = "GresTypes=gpu\nDefMemPerCPU=1\nSchedulerParameters=duration_offset=0\n\
                    NodeName=n[1-2] CPUs=8 RealMemory=100 Gres=gpu:4\nPartitionName=all Nodes=ALL Default=YES";

fn reserving(flags: &[ReservationFlag], more: impl FnOnce(&mut ReservationSettings)) -> Rig {
    let mut rig = Rig::new(GPUS, "");
    let mut settings = ReservationSettings {
        start: Some(rig.now),
        duration: Some(TimeLimit::Seconds(3600)),
        node_count: Some(1),
        users: Some(ListEdit::Set(vec!["user1".into()])),
        flags: Some(ListEdit::Set(flags.into())),
        ..ReservationSettings::default()
    };
    more(&mut settings);
    rig.scheduler.edit_reservation(&user(0), ReservationEdit::Create(Some("r".into()), settings)).unwrap();
    rig.settle();
    rig
}

fn reserved(rig: &Rig) -> Option<String> {
    Some(hostlist::fold(rig.scheduler.state().reservation("r")?.nodes.iter().map(|each| &each.node)))
}

#[test]
fn reserved_gpus_are_kept_and_the_rest_of_their_node_is_not() {
    let mut rig = reserving(&[], |it| (it.node_count, it.gres) = (None, gres::parse("gpu:6", Per::Job).ok()));
    let outsiders = ["gpus=2 minutes=5", "gpus=1 minutes=5"].map(|words| rig.submit_as(2, words));
    assert_eq!(outsiders.map(|id| rig.record(id).is_pending()), [false, true]);
    let own = ["gpus=4 minutes=5 reservation=r", "gpus=2 minutes=5 reservation=r"].map(|words| rig.submit(words));
    assert_eq!(own.map(|id| rig.nodes(id)), ["n1", "n2"]);
    assert!(rig.enqueue(1, job("all_gpus=7 nodes=2 reservation=r")).is_err());
}

#[test]
fn only_a_reservation_that_may_moves_off_a_dead_node() {
    for (flags, expected) in
        [(&[][..], "n2"), (&[ReservationFlag::ReplaceDown], "n2"), (&[ReservationFlag::Static], "n1")]
    {
        let mut rig = reserving(flags, |_| {});
        rig.change("n1", NodeChange::Down);
        assert_eq!(reserved(&rig).unwrap(), expected);
    }
}

#[test]
fn replace_keeps_an_idle_node() {
    let mut rig = reserving(&[ReservationFlag::Replace], |_| {});
    let id = rig.submit("minutes=5 reservation=r");
    assert_eq!((rig.nodes(id), reserved(&rig).unwrap()), ("n1".into(), "n2".into()));
}

#[test]
fn a_floating_one_keeps_only_long_jobs_off() {
    let mut rig =
        reserving(&[ReservationFlag::TimeFloat], |it| (it.start, it.node_count) = (Some(START + 600), Some(2)));
    rig.wait(7200);
    let ids = ["minutes=11", "minutes=9"].map(|words| rig.submit_as(2, words));
    assert_eq!(ids.map(|id| rig.record(id).is_pending()), [true, false]);
}

#[test]
fn purge_comp_counts_from_the_last_job() {
    let mut rig = reserving(&[ReservationFlag::PurgeComp], |it| it.purge_after = Some(100));
    let id = rig.submit("minutes=30 reservation=r");
    rig.wait(550);
    rig.finish(id, 0);
    rig.wait(99);
    assert!(reserved(&rig).is_some());
    rig.wait(1);
    assert_eq!(reserved(&rig), None);
}

#[test]
fn a_guest_leaves_within_the_start_delay() {
    let mut rig = reserving(&[], |it| (it.max_start_delay, it.node_count) = (Some(120), Some(2)));
    let [guest, slow] = ["R:USR1@60", "R:USR1@121"].map(|warning| {
        let mut new = job("cpus=8 minutes=600 on=n1");
        new.spec.warning = signal::parse_warning(warning).ok();
        rig.enqueue(2, new).unwrap()
    });
    rig.settle();
    let own = rig.submit("nodes=2 cpus=8 minutes=5 reservation=r");
    assert_eq!([guest, slow, own].map(|id| rig.record(id).is_pending()), [false, true, true]);
    rig.wait(60);
    assert_eq!([guest, slow, own].map(|id| rig.record(id).is_pending()), [true, true, false]);
}

#[test]
fn a_job_that_was_drawn_in_is_free_again_when_it_is_requeued() {
    let mut rig = reserving(&[ReservationFlag::Magnetic], |_| {});
    let (short, long) = (rig.submit("minutes=5"), rig.submit("minutes=61"));
    assert_eq!([short, long].map(|id| rig.nodes(id)), ["n1", "n2"]);
    rig.act(1, &short.to_string(), JobAction::Requeue(Some(crate::model::Hold::Requeued))).unwrap();
    assert_eq!(rig.record(short).spec.reservation, None);
}

#[test]
fn a_name_that_is_made_up_replaces_no_other_reservation() {
    let mut rig = Rig::new(GPUS, "");
    let names = [Some("user1_2".into()), None].map(|name| {
        let settings = ReservationSettings {
            start: Some(START),
            duration: Some(TimeLimit::Seconds(3600)),
            node_count: Some(1),
            users: Some(ListEdit::Set(vec!["user1".into()])),
            ..ReservationSettings::default()
        };
        rig.scheduler.edit_reservation(&user(0), ReservationEdit::Create(name, settings)).unwrap().to_string()
    });
    assert_eq!(names, ["user1_2", "user1_3"]);
}

#[test]
fn a_member_of_its_account_whom_it_shuts_out_may_not_delete_it() {
    for users in ["user1", "-user2"] {
        let mut rig = reserving(&[ReservationFlag::UserDelete], |it| {
            it.users = Some(ListEdit::Set(vec![users.into()]));
            it.accounts = Some(ListEdit::Set(vec!["root".into()]));
        });
        let selection = Selection {
            users: vec!["user1".into(), "user2".into()],
            accounts: vec!["root".into()],
            ..Selection::default()
        };
        let change = Change { action: Action::Add, entity: Entity::User, selection, settings: Vec::new(), line: None };
        rig.scheduler
            .edit_accounts(&user(0), AccountsEdit { changes: vec![change], ..AccountsEdit::default() })
            .unwrap();
        let delete = |uid| rig.scheduler.edit_reservation(&user(uid), ReservationEdit::Delete("r".into())).is_ok();
        assert_eq!([2, 1].map(delete), [false, true], "{users}");
    }
}
