//! Fair share and the other factors. The tables are what Slurm 24.11.5 printed for the same tree and usage.

use super::*;

const NO_DECAY: &str = "PriorityDecayHalfLife=0\nPriorityUsageResetPeriod=NONE\nPriorityWeightFairshare=10000\n\
    PartitionName=dear Nodes=n[1-4] TRESBillingWeights=CPU=10.5\n";

fn university(flags: &str) -> World {
    let mut world = World::new(&format!("{NO_DECAY}{flags}"));
    for (name, count) in [("science", 6), ("arts", 3), ("idle", 2), ("nil", 0)] {
        world.add(Entity::Account, name, &[share(count)]);
    }
    world.add(Entity::Account, "physics", &[parent("science"), share(3)]);
    world.add(Entity::Account, "biology", &[parent("science"), Setting::Share(Share::Parent)]);
    world.add(Entity::Account, "optics", &[parent("physics")]);
    world.add(Entity::User, "u1@physics", &[share(4)]);
    world.add(Entity::User, "u2@physics,optics,idle,nil", &[]);
    world.add(Entity::User, "u3@arts", &[Setting::Share(Share::Parent)]);
    world.add(Entity::User, "u4@biology,arts", &[share(2)]);
    world.add(Entity::User, "u3@biology,idle", &[]);
    world.add(Entity::User, "u1@arts", &[]);
    let runs = [
        ("u1@physics", 8, 3),
        ("u2@physics", 2, 2),
        ("u2@optics", 4, 1),
        ("u3@arts", 6, 3),
        ("u4@biology", 10, 4),
        ("u4@arts", 2, 3),
    ];
    for (who, cpus, seconds) in runs {
        world.spend(who, cpus, seconds);
    }
    world
}

/// Account, user, NormShares, RawUsage, EffectvUsage, FairShare and LevelFS.
fn table(world: &World) -> String {
    let figure = |value: Option<f64>| value.map(|value| format!("{value:.6}")).unwrap_or_default();
    let line = |each: &Position| {
        let (key, own) = (&each.branch.key, each.standing);
        let (user, level) =
            (key.user.as_deref().unwrap_or_default(), own.level.filter(|_| each.branch.rules.share != Share::Parent));
        let (factor, level) = (figure(own.factor), figure(level));
        format!(
            "{}|{user}|{:.6}|{}|{:.6}|{factor}|{level}\n",
            key.account, own.norm_shares, own.usage, own.effective_usage
        )
    };
    world.accounting.positions(world.now).iter().map(line).collect()
}

#[test]
fn fair_tree_equals_slurms() {
    let slurms = "\
root||0.000000|1008|1.000000||
root|root|0.083333|0|0.000000|1.000000|inf
arts||0.250000|252|0.250000||1.000000
arts|u1|0.333333|0|0.000000|0.750000|inf
arts|u3|0.250000|189|0.750000|0.750000|
arts|u4|0.666667|63|0.250000|0.583333|2.666667
idle||0.166667|0|0.000000||inf
idle|u2|0.500000|0|0.000000|1.000000|inf
idle|u3|0.500000|0|0.000000|1.000000|inf
nil||0.000000|0|0.000000||0.000000
nil|u2|1.000000|0|0.000000|0.083333|inf
science||0.500000|756|0.750000||0.666667
biology||0.500000|420|0.555556||
biology|u3|0.166667|0|0.000000|0.500000|inf
biology|u4|0.333333|420|0.555556|0.166667|0.600000
physics||0.500000|336|0.444444||1.125000
physics|u1|0.666667|252|0.750000|0.250000|0.888889
physics|u2|0.166667|42|0.125000|0.416667|1.333333
optics||0.166667|42|0.125000||1.333333
optics|u2|1.000000|42|1.000000|0.416667|1.000000
";
    assert_eq!(table(&university("")), slurms);
}

#[test]
fn classic_fair_share_equals_slurms() {
    let slurms = "\
root||1.000000|3696|1.000000|0.500000|
root|root|0.083333|2688|0.727273|0.002360|
arts||0.250000|252|0.068182|0.827753|
arts|u1|0.083333|0|0.022727|0.827753|
arts|u3|0.250000|189|0.068182|0.827753|
arts|u4|0.166667|63|0.051136|0.808423|
idle||0.166667|0|0.000000|1.000000|
idle|u2|0.083333|0|0.000000|1.000000|
idle|u3|0.083333|0|0.000000|1.000000|
nil||0.000000|0|0.000000|0.000000|
nil|u2|0.000000|0|0.000000|0.000000|
science||0.500000|756|0.204545|0.753098|
biology||0.500000|420|0.204545|0.753098|
biology|u3|0.083333|0|0.034091|0.753098|
biology|u4|0.166667|420|0.143939|0.549566|
physics||0.250000|336|0.147727|0.663924|
physics|u1|0.166667|252|0.121212|0.604045|
physics|u2|0.041667|42|0.034091|0.567156|
optics||0.041667|42|0.034091|0.567156|
optics|u2|0.041667|42|0.034091|0.567156|
";
    let mut world = university("PriorityFlags=NO_FAIR_TREE");
    world.spend(ROOT, 64, 4);
    assert_eq!(table(&world), slurms);
}

#[test]
fn depth_oblivious_damps_a_user_whose_account_is_under_its_share() {
    let mut world = university("PriorityFlags=DEPTH_OBLIVIOUS");
    world.spend(ROOT, 64, 4);
    let table = table(&world);
    assert!(table.contains("arts|u4|0.166667|63|0.045883|0.826279|\n"), "{table}");
    assert!(table.contains("biology|u4|0.166667|420|0.069863|0.747851|\n"), "{table}");
}

#[test]
fn without_accounts_users_share_equally() {
    let mut world = World::new(NO_DECAY);
    world.spend("heavy", 8, 100);
    world.spend("light", 1, 100);
    world.wait(1);
    let jobs = ["new", "light", "heavy"].map(|who| world.submit(who, 1, 10));
    assert_eq!(jobs.map(|id| world.priority(id).value()), [10000, 6666, 3333]);
}

#[test]
fn factors_are_weighted_as_slurm_weighs_them() {
    let weights = "PriorityWeightAge=1000\nPriorityMaxAge=100\nPriorityWeightJobSize=800\nPriorityWeightAssoc=300\n\
        PriorityWeightQOS=4000\nPriorityWeightTRES=cpu=640\nPriorityWeightPartition=100\nPriorityParameters=idle_user_weight=7\n\
        PartitionName=urgent Nodes=n1 PriorityJobFactor=4\nPartitionName=small Nodes=n[1-2]";
    let mut world = World::new(weights);
    world.add(Entity::Qos, "top", &[Setting::Priority(Some(100))]);
    world.modify(Entity::Qos, NORMAL, &[Setting::Priority(Some(25))]);
    world.add(Entity::Account, "lab", &[Setting::Priority(Some(6))]);
    world.add(Entity::User, "u@lab", &[Setting::Priority(Some(3))]);
    let id = world.submit("u", 8, 10);
    world.wait(600);
    let factors = Factors {
        age: 100.0,
        association: 150.0,
        job_size: 150.0,
        partition: 25.0,
        qos: 1000.0,
        tres: 160.0,
        idle_user: 7.0,
        ..Factors::default()
    };
    assert_eq!(world.priority(id), Priority::Computed(factors));
    world.run("u", 1, 10).unwrap();
    assert_eq!(world.priority(id), Priority::Computed(Factors { idle_user: 0.0, ..factors }));
    world.update(id, |job| job.pinned_priority = Some(5));
    assert_eq!(world.priority(id), Priority::Pinned(5));
    world.update(id, |job| job.hold = Some(Hold::User));
    assert_eq!(world.priority(id).value(), 0);
}

#[test]
fn time_alone_reorders_nothing_without_a_weight_that_depends_on_it() {
    let mut world = World::new("PriorityWeightJobSize=10");
    world.run("u", 1, 10).unwrap();
    world.wait(1);
    assert!(!world.accounting.refresh(world.now + 100));
}

#[test]
fn only_so_many_jobs_age_and_the_next_starts_from_nothing() {
    let mut world = World::new("AccountingStorageEnforce=limits\nPriorityWeightAge=6000\nPriorityMaxAge=100");
    world.add(Entity::Account, "lab", &[limit(Limit::MaxAccrue, "", 1)]);
    world.add(Entity::User, "u@lab", &[]);
    let jobs = [(); 3].map(|()| world.submit("u", 1, 10));
    world.wait(0);
    world.wait(100);
    assert_eq!(jobs.map(|id| world.priority(id).value()), [100, 1, 1]);
    world.start(jobs[0]).unwrap();
    world.wait(0);
    world.restart_after(20);
    world.wait(10);
    assert_eq!([world.priority(jobs[1]).value(), world.priority(jobs[2]).value()], [30, 1]);
}
