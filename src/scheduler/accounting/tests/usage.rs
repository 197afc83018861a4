//! Billing, decay and resets.

use super::*;

const STEADY: &str = "PriorityDecayHalfLife=0\nPriorityUsageResetPeriod=NONE\n";

fn lab(lines: &str) -> World {
    let mut world = World::new(lines);
    world.add(Entity::Account, "lab,other", &[]);
    world.add(Entity::User, "u@lab,other", &[]);
    world
}

#[test]
fn billing_is_the_weighted_sum_or_the_dearest_resource() {
    let partition =
        "PartitionName=p Nodes=n1 TRESBillingWeights=CPU=0.1,Mem=0.25G,GRES/gpu=8,License/x=2\nLicenses=x:9\n";
    let tres = Tres {
        cpus: 30,
        memory_mb: 8192,
        nodes: 1,
        billing: 99,
        others: vec![("gres/gpu".into(), 1), ("license/x".into(), 1)],
    };
    for (flags, wanted) in [("", 15), ("PriorityFlags=MAX_TRES", 10)] {
        let world = World::new(&format!("{partition}{flags}"));
        assert_eq!(world.accounting.billing(&world.config.partitions[1], &tres), wanted);
        assert_eq!(world.accounting.billing(&world.config.partitions[0], &tres), 30);
    }
}

#[test]
fn usage_halves_in_a_half_life() {
    let mut world = lab("PriorityDecayHalfLife=1-0");
    world.spend("u", 4, 100);
    let fresh = world.usage("lab");
    world.wait(86400);
    assert_near(world.usage("lab"), fresh / 2.0);
}

#[test]
fn downtime_is_charged_up_to_the_true_end_and_suspension_is_not() {
    let mut world = lab(STEADY);
    let id = world.run("u", 2, 1000).unwrap();
    world.wait(100);
    world.toggle_suspension(id);
    world.restart_after(500);
    world.toggle_suspension(id);
    let resumed = world.now;
    world.restart_after(1000);
    assert_near(world.usage("lab"), 2200.0);
    world.spend("u", 1, 10);
    world.end_at(id, resumed + 300);
    assert_near(world.usage("lab"), 810.0);
}

#[test]
fn a_new_usage_factor_counts_from_the_change() {
    let mut world = lab(STEADY);
    let id = world.run("u", 2, 1000).unwrap();
    world.wait(100);
    world.modify(Entity::Qos, NORMAL, &[Setting::UsageFactor(Some(0.25))]);
    world.restart_after(100);
    world.end(id);
    assert_near(world.usage("lab"), 250.0);
}

#[test]
fn a_reset_clears_one_account_and_running_jobs_go_on_being_charged() {
    let mut world = lab(STEADY);
    world.run("u@lab", 1, 1000).unwrap();
    world.spend("u@other", 1, 100);
    world.modify(Entity::Account, "lab", &[Setting::RawUsage(0)]);
    world.restart_after(7);
    assert_eq!((world.usage("lab"), world.usage("other"), world.usage(ROOT)), (7.0, 100.0, 107.0));
}

#[test]
fn a_period_that_ends_during_downtime_is_reset_at_its_end() {
    let mut world = lab("PriorityDecayHalfLife=0\nPriorityUsageResetPeriod=MONTHLY");
    world.run("u", 1, 100_000).unwrap();
    let due = world.accounting.next_wake().unwrap();
    world.restart_after(due - START + 50);
    world.wait(0);
    assert_near(world.usage("lab"), 50.0);
    assert!(world.accounting.next_wake() > Some(due + 27 * 86400));
    world.restart_after(10);
    world.wait(0);
    assert_near(world.usage("lab"), 60.0);
}

#[test]
fn a_clock_that_steps_back_loses_no_usage() {
    let mut world = lab(STEADY);
    world.spend("u", 1, 1000);
    world.wait(-600);
    world.spend("u", 1, 100);
    assert_near(world.usage("lab"), 1100.0);
}
