//! What may be changed, and by whom.

use super::*;

fn faculty() -> World {
    let mut world = World::new("");
    world.add(Entity::Qos, "high,low", &[]);
    world.add(Entity::Account, "science,arts", &[limit(Limit::MaxJobs, "", 5)]);
    world.add(Entity::Account, "physics", &[parent("science")]);
    world.add(Entity::User, "head,student@physics", &[]);
    world.add(Entity::User, "clerk@arts", &[Setting::Level(AdminLevel::Operator)]);
    world.add(Entity::Coordinator, "head@science", &[]);
    world
}

#[test]
fn a_refused_edit_names_its_cause_and_changes_nothing() {
    use {Action::*, Entity::*};
    let preempts = |name| [Setting::Preempts(SetEdit::Replace(list(name)))];
    let mut world = faculty();
    world.modify(Qos, "high", &preempts("low"));
    world.add(User, "clerk@physics", &[]);
    world.submit("student", 1, 1);
    let refused = [
        (change(Modify, Account, "science", &[parent("physics")]), "cycle"),
        (change(Modify, Account, "science", &[parent("science")]), "cycle"),
        (change(Modify, Account, ROOT, &[parent("arts")]), "cycle"),
        (change(Add, Account, "new", &[parent("nowhere")]), "no account 'nowhere'"),
        (change(Add, Account, "a|b", &[]), "cannot be a name"),
        (change(Delete, Account, "science", &[]), "account physics has jobs"),
        (change(Delete, Account, ROOT, &[]), "root account"),
        (change(Delete, User, "student", &[]), "has jobs"),
        (change(Delete, User, "clerk@arts", &[]), "default account"),
        (change(Delete, Qos, NORMAL, &[]), "has jobs"),
        (change(Modify, Qos, "low", &preempts("high")), "loop"),
        (change(Modify, Qos, "low", &[Setting::UsageFactor(Some(f64::NAN))]), "UsageFactor must be"),
        (change(Modify, User, "head", &[Setting::DefaultQos(Some("high".into()))]), "default QOS"),
        (change(Modify, User, "head", &[limit(Limit::GrpTres, "gres/fpga", 1)]), "no TRES known"),
        (change(Modify, User, "head", &[limit(Limit::UserTres, "cpu", 1)]), "not a setting"),
    ];
    let before = world.accounting.directory().clone();
    world.accounting.take_changes();
    for (bad, cause) in refused {
        let message = world.edit_as(ROOT, vec![change(Add, Account, "fine", &[]), bad]).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(world.accounting.directory(), &before);
        assert_eq!(world.accounting.take_changes(), []);
    }
}

#[test]
fn a_resource_without_its_kind_is_shown_its_full_name() {
    let bare = change(Action::Modify, Entity::User, "head", &[limit(Limit::GrpTres, "gpu", 2)]);
    assert_eq!(faculty().edit_as(ROOT, vec![bare]).unwrap_err().detail, "did you mean gres/gpu?");
}

#[test]
fn each_rank_changes_only_what_is_its_own() {
    use {Action::*, Entity::*};
    let jobs = |count| [limit(Limit::MaxJobs, "", count)];
    let cases = [
        ("student", change(Modify, User, "student", &[Setting::DefaultAccount("physics".into())]), true),
        ("student", change(Modify, User, "head", &[Setting::DefaultAccount("physics".into())]), false),
        ("student", change(Modify, User, "student", &jobs(1)), false),
        ("student", change(Modify, User, "student", &[Setting::Level(AdminLevel::Operator)]), false),
        ("student", change(Add, Coordinator, "student@physics", &[]), false),
        ("head", change(Modify, User, "student", &jobs(5)), true),
        ("head", change(Modify, User, "student", &jobs(6)), false),
        ("head", change(Modify, User, "head", &[Setting::Qos(SetEdit::Replace(list("high")))]), false),
        ("head", change(Modify, User, "head", &[Setting::RawUsage(0)]), false),
        ("head", change(Modify, Account, "physics", &[share(9)]), true),
        ("head", change(Modify, Account, "science", &[share(9)]), false),
        ("head", change(Modify, Account, "physics", &[parent("arts")]), false),
        ("head", change(Add, User, "new@physics", &[]), true),
        ("head", change(Add, User, "new@physics", &[Setting::Level(AdminLevel::Operator)]), false),
        ("head", change(Delete, User, "clerk", &[]), false),
        ("clerk", change(Modify, Account, "science", &jobs(99)), true),
        ("clerk", change(Modify, User, "clerk", &[Setting::Level(AdminLevel::Admin)]), false),
        ("clerk", change(Add, Qos, "mine", &[]), false),
    ];
    for (caller, change, is_allowed) in cases {
        let outcome = faculty().edit_as(caller, vec![change.clone()]).map(drop).map_err(|failure| failure.kind);
        assert_eq!(outcome, if is_allowed { Ok(()) } else { Err(FailureKind::Denied) }, "{caller}: {change:?}");
    }
}

#[test]
fn the_tree_outlasts_a_restart_and_deleting_an_account_takes_all_beneath_it() {
    let mut world = faculty();
    world.restart_after(1);
    world.try_to(Action::Delete, Entity::Account, "science", &[]).unwrap();
    let before = world.accounting.directory().clone();
    world.restart_after(1);
    assert_eq!(world.accounting.directory(), &before);
    assert_eq!((join(before.accounts.keys()), join(before.users.keys())), ("arts,root".into(), "clerk,root".into()));
}

#[test]
fn a_renamed_user_keeps_usage_and_duties() {
    let mut world = faculty();
    world.spend("head", 1, 100);
    let usage = world.usage("physics");
    world.modify(Entity::User, "head", &[Setting::NewName("dean".into())]);
    assert!(world.accounting.coordinates(&user("dean"), "physics"));
    let positions = world.accounting.positions(world.now);
    let dean = positions.iter().find(|each| each.branch.key == AssociationKey::of_user("physics", "dean")).unwrap();
    assert_near(dean.standing.usage, usage);
}
