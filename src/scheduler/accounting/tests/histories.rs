//! What holds after any history of jobs, restarts and changes.

use proptest::prelude::*;

use super::*;

const USERS: [&str; 3] = ["u@lab", "v@lab", "u@other"];
const SETTINGS: &str = "AccountingStorageEnforce=limits\nPriorityDecayHalfLife=60\nPriorityWeightFairshare=1000\n\
    PriorityWeightAge=700\nPriorityMaxAge=30\nPriorityWeightJobSize=90\nPriorityWeightTRES=mem=50\n\
    PartitionName=p Nodes=n[1-4] TRESBillingWeights=CPU=0.3,Mem=0.7G";

#[derive(Clone, Copy, Debug)]
enum Event {
    Submit { who: usize, cpus: u64, minutes: u32 },
    Start(usize),
    End(usize),
    Requeue(usize),
    Suspend(usize),
    Shorten(usize),
    Wait(Seconds),
    Restart(Seconds),
    Reshare(u32),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        4 => (0..USERS.len(), 1..8u64, 1..60u32).prop_map(|(who, cpus, minutes)| Event::Submit { who, cpus, minutes }),
        6 => any::<usize>().prop_map(Event::Start),
        1 => any::<usize>().prop_map(Event::End),
        1 => any::<usize>().prop_map(Event::Requeue),
        2 => any::<usize>().prop_map(Event::Suspend),
        1 => any::<usize>().prop_map(Event::Shorten),
        3 => (1..900i64).prop_map(Event::Wait),
        1 => (0..900i64).prop_map(Event::Restart),
        1 => (0..9u32).prop_map(Event::Reshare),
    ];
    prop::collection::vec(event, 1..60)
}

fn limited() -> World {
    let mut world = World::new(SETTINGS);
    world.add(Entity::Account, "lab", &[limit(Limit::GrpTres, "cpu", 12), limit(Limit::GrpRunMinutes, "cpu", 300)]);
    world.add(Entity::Account, "other", &[limit(Limit::GrpMinutes, "cpu", 1 << 40)]);
    world.add(Entity::User, "u,v@lab,other", &[limit(Limit::MaxJobs, "", 2), limit(Limit::MaxSubmit, "", 5)]);
    world.modify(Entity::Qos, NORMAL, &[limit(Limit::UserTres, "mem", 5000), limit(Limit::GrpTres, "node", 3)]);
    world
}

fn apply(world: &mut World, event: Event) {
    let pick = |world: &World, seed: usize, is_pending: bool| {
        let jobs: Vec<_> = world.jobs.values().filter(|job| job.is_pending() == is_pending).collect();
        seed.checked_rem(jobs.len()).map(|index| jobs[index].clone())
    };
    match event {
        Event::Submit { who, cpus, minutes } => {
            let job = world.draft(USERS[who], None, cpus, minutes);
            drop(world.queue(job));
        }
        Event::Start(seed) => drop(pick(world, seed, true).map(|job| world.start(job.id))),
        Event::End(seed) => pick(world, seed, seed % 3 == 0).into_iter().for_each(|job| world.end(job.id)),
        Event::Requeue(seed) => pick(world, seed, false).into_iter().for_each(|job| {
            world.end(job.id);
            world.queue(Job { phase: Phase::Pending, restarts: job.restarts + 1, ..job }).unwrap();
        }),
        Event::Suspend(seed) => pick(world, seed, false).into_iter().for_each(|job| world.toggle_suspension(job.id)),
        Event::Shorten(seed) => {
            pick(world, seed, false)
                .into_iter()
                .for_each(|job| world.update(job.id, |job| job.terms.time_limit = TimeLimit::Seconds(60)));
        }
        Event::Wait(seconds) => world.wait(seconds),
        Event::Restart(downtime) => world.restart_after(downtime),
        Event::Reshare(count) => world.modify(Entity::Account, "lab", &[share(count)]),
    }
}

/// The usage of the whole cluster, added up second by second.
fn step_by_step(usage: &mut f64, world: &World, seconds: Seconds) {
    let running = world.jobs.values().filter_map(Job::active).filter(|run| run.suspension.is_none());
    let rate: f64 = running.map(|run| 0.3 * run.tres.cpus as f64 + 0.7 * run.tres.memory_mb as f64 / 1024.0).sum();
    let kept = 0.5f64.powf(1.0 / 3600.0);
    for _ in 0..seconds {
        *usage = *usage * kept + rate * kept.sqrt();
    }
}

fn assert_within_limits(world: &World) {
    let sum = |chosen: &dyn Fn(&Job) -> bool, figure: &dyn Fn(&Job) -> i64| {
        world.jobs.values().filter(|job| chosen(job)).map(figure).sum::<i64>()
    };
    let held = |job: &Job, resource| job.active().map_or(0, |run| run.tres.get(resource) as i64);
    let in_lab = |job: &Job| job.terms.account.as_deref() == Some("lab");
    assert!(sum(&in_lab, &|job| held(job, "cpu")) <= 12);
    assert!(sum(&in_lab, &|job| held(job, "cpu") * job.time_left(world.now).unwrap().max(0)) <= 300 * 60);
    for job in world.jobs.values() {
        let is_alike = |other: &Job| other.owner == job.owner && other.terms.account == job.terms.account;
        assert!(sum(&is_alike, &|_| 1) <= 5 && sum(&is_alike, &|other| i64::from(!other.is_pending())) <= 2);
        assert!(sum(&|other| other.owner == job.owner, &|other| held(other, "mem")) <= 5000);
    }
    let nodes: std::collections::BTreeSet<_> =
        world.jobs.values().filter_map(Job::active).map(|run| &run.nodes[0].node).collect();
    assert!(nodes.len() <= 3);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn no_limit_is_ever_passed(events in events()) {
        let mut world = limited();
        for event in events {
            apply(&mut world, event);
            assert_within_limits(&world);
        }
    }

    #[test]
    fn decay_in_many_steps_equals_decay_in_one(events in events()) {
        let (mut world, mut usage) = (limited(), 0.0);
        for event in events {
            if let Event::Wait(seconds) | Event::Restart(seconds) = event {
                step_by_step(&mut usage, &world, seconds);
            }
            apply(&mut world, event);
            assert_near(world.usage(ROOT), usage);
            let budget = &world.accounting.tallies.budgets[&world.accounting.tree.account("other").unwrap()];
            assert_near(budget.decayed(world.now, Amounts::billed), world.usage("other"));
        }
    }

    #[test]
    fn factors_add_up_to_the_priority(events in events()) {
        let mut world = limited();
        for event in events {
            apply(&mut world, event);
            for id in world.jobs.keys() {
                let priority @ Priority::Computed(factors) = world.priority(*id) else { panic!("not computed") };
                let parts = [(factors.age, 700.0), (factors.fair_share, 1000.0), (factors.job_size, 90.0), (factors.tres, 50.0)];
                prop_assert!(parts.iter().all(|(part, weight)| (0.0..=*weight).contains(part)));
                prop_assert_eq!(priority.value(), parts.iter().map(|(part, _)| part).sum::<f64>() as u32);
            }
        }
    }

    #[test]
    fn totals_follow_from_the_jobs_and_are_zero_when_nothing_runs(events in events()) {
        let mut world = limited();
        for event in events {
            apply(&mut world, event);
            let mut recounted = world.accounting.clone();
            recounted.retally(world.now);
            prop_assert_eq!(&recounted.tallies.totals, &world.accounting.tallies.totals);
        }
        for id in world.jobs.clone().into_keys() { world.end(id); }
        let accounting = &world.accounting;
        prop_assert!(accounting.tallies.totals.is_empty() && accounting.submitted.is_empty() && accounting.busy.is_empty());
        prop_assert!(accounting.positions(world.now).iter().all(|each| each.promised == Amounts::default()));
        let usage = world.usage(ROOT);
        world.wait(3600);
        assert_near(world.usage(ROOT), usage / 2.0);
    }
}
