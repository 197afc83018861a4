//! Limits, their precedence and their reasons.

use super::*;

fn lab(enforce: &str) -> World {
    let lines = "PriorityDecayHalfLife=0\nPriorityUsageResetPeriod=NONE\nPartitionName=capped Nodes=n[1-4] QOS=cap";
    let mut world = World::new(&format!("AccountingStorageEnforce={enforce}\n{lines}"));
    world.add(Entity::Qos, "cap", &[]);
    world.add(Entity::Account, "top", &[]);
    world.add(Entity::Account, "lab", &[parent("top")]);
    world.add(Entity::User, "u,v@lab", &[]);
    world
}

fn reason(outcome: Result<JobId, LimitHit>) -> String {
    outcome.err().map(|hit| hit.reason.to_string()).unwrap_or_default()
}

#[test]
fn each_limit_has_slurms_reason() {
    let cases = [
        (Limit::GrpJobs, "", 1, "AssocGrpJobsLimit", "QOSGrpJobsLimit"),
        (Limit::MaxJobs, "", 1, "AssocMaxJobsLimit", "QOSMaxJobsPerUserLimit"),
        (Limit::MaxWall, "", 10, "AssocMaxWallDurationPerJobLimit", "QOSMaxWallDurationPerJobLimit"),
        (Limit::GrpWall, "", 2, "AssocGrpWallLimit", "QOSGrpWallLimit"),
        (Limit::GrpTres, "cpu", 5, "AssocGrpCpuLimit", "QOSGrpCpuLimit"),
        (Limit::GrpTres, "mem", 2500, "AssocGrpMemLimit", "QOSGrpMemLimit"),
        (Limit::GrpTres, "billing", 5, "AssocGrpBilling", "QOSGrpBilling"),
        (Limit::GrpMinutes, "cpu", 4, "AssocGrpCPUMinutesLimit", "QOSGrpCPUMinutesLimit"),
        (Limit::GrpRunMinutes, "cpu", 95, "AssocGrpCPURunMinutesLimit", "QOSGrpCPURunMinutesLimit"),
        (Limit::MaxMinutes, "cpu", 79, "AssocMaxCpuMinutesPerJobLimit", "QOSMaxCpuMinutesPerJobLimit"),
        (Limit::MaxTres, "mem", 2000, "AssocMaxMemPerJob", "QOSMaxMemoryPerJob"),
        (Limit::MaxPerNode, "cpu", 3, "AssocMaxCpuPerNode", "QOSMaxCpuPerNode"),
        (Limit::UserTres, "cpu", 5, "", "QOSMaxCpuPerUserLimit"),
        (Limit::AccountTres, "cpu", 5, "", "MaxCpuPerAccount"),
        (Limit::AccountJobs, "", 1, "", "MaxJobsPerAccount"),
        (Limit::UserRunMinutes, "cpu", 95, "", "MaxCpuRunMinsPerUser"),
    ];
    for (kind, resource, value, on_account, on_qos) in cases {
        for (entity, name, wanted) in
            [(Entity::Account, "top", on_account), (Entity::Qos, NORMAL, on_qos), (Entity::Qos, "cap", on_qos)]
        {
            if !wanted.is_empty() {
                let mut world = lab("limits");
                world.modify(entity, name, &[limit(kind, resource, value)]);
                world.run("u", 2, 10).unwrap();
                world.wait(120);
                assert_eq!(reason(world.run("u", 4, 20)), wanted, "{kind:?} on {name}");
            }
        }
    }
}

#[test]
fn the_partitions_qos_outranks_the_jobs_which_outranks_the_association() {
    let mut world = lab("limits");
    let most = |cpus| [limit(Limit::MaxTres, "cpu", cpus)];
    let widest = |world: &mut World| (1..=9).take_while(|cpus| world.run("u", *cpus, 1).is_ok()).count();
    world.modify(Entity::Account, "top", &most(1));
    assert_eq!(widest(&mut world), 1);
    world.modify(Entity::User, "u", &most(2));
    assert_eq!(widest(&mut world), 2);
    world.modify(Entity::Qos, NORMAL, &[Setting::LimitFactor(Some(1.5))]);
    assert_eq!(widest(&mut world), 3);
    world.modify(Entity::Qos, NORMAL, &most(6));
    assert_eq!(widest(&mut world), 6);
    world.modify(Entity::Qos, "cap", &most(4));
    assert_eq!(widest(&mut world), 4);
    world.modify(Entity::Qos, NORMAL, &[Setting::Flags(SetEdit::Replace(vec![QosFlag::OverPartQos]))]);
    assert_eq!(widest(&mut world), 6);
}

#[test]
fn a_new_limit_counts_the_jobs_that_already_run_and_says_so() {
    let mut world = lab("limits");
    world.run("v", 6, 10).unwrap();
    world.modify(Entity::Account, "top", &[limit(Limit::GrpTres, "cpu", 10)]);
    let sentence = world.run("u", 6, 10).unwrap_err().to_string();
    assert_eq!(sentence, "account top allows 10 CPUs (GrpTRES); 6 are taken, and this job needs 6");
}

#[test]
fn submit_limits_count_every_task_and_let_an_update_through() {
    let mut world = lab("limits");
    world.modify(Entity::User, "u", &[limit(Limit::MaxSubmit, "", 3)]);
    let mut array = world.draft("u", None, 1, 10);
    let extent = ArrayExtent { min: 0, max: 2, step: 1, count: 3 };
    array.array =
        Some(Box::new(ArrayPart { id: array.id, tasks: Tasks::Many((0..3).collect()), throttle: None, extent }));
    world.queue(array.clone()).unwrap();
    let another = world.draft("u", None, 1, 10);
    assert_eq!(world.queue(another).unwrap_err().kind, FailureKind::OverLimit("AssocMaxSubmitJobLimit".into()));
    world.accounting.check_submit(&array, world.partition(&array), Some(&array)).unwrap();
}

#[test]
fn a_budget_ends_jobs_unless_it_is_safe_in_which_case_they_do_not_start() {
    let budget = [limit(Limit::GrpMinutes, "cpu", 10)];
    let mut world = lab("limits");
    world.modify(Entity::Account, "lab", &budget);
    let id = world.run("u", 2, 60).unwrap();
    world.restart_after(299);
    assert!(!world.accounting.exhausted(&world.jobs[&id], world.now));
    assert!(world.accounting.exhausted(&world.jobs[&id], world.now + 1));

    let mut world = lab("safe");
    world.modify(Entity::Account, "lab", &budget);
    world.run("u", 2, 4).unwrap();
    assert_eq!(reason(world.run("v", 1, 3)), "AssocGrpCPUMinutesLimit");
    assert_eq!(reason(world.run("v", 1, 2)), "");
}

#[test]
fn limits_bind_only_where_they_are_enforced() {
    let mut world = lab("associations");
    world.modify(Entity::User, "u", &[limit(Limit::MaxJobs, "", 0)]);
    assert_eq!(reason(world.run("u", 1, 1)), "");
}

#[test]
fn a_waiting_job_whose_qos_is_withdrawn_waits() {
    let mut world = lab("qos");
    let id = world.submit("u", 1, 1);
    world.modify(Entity::User, "u", &[Setting::Qos(SetEdit::Replace(list("cap")))]);
    assert_eq!(reason(world.start(id)), "InvalidQOS");
}

#[test]
fn a_shared_node_counts_once() {
    let mut world = lab("limits");
    world.modify(Entity::Account, "lab", &[limit(Limit::GrpTres, "node", 1)]);
    let reasons = [(); 5].map(|()| reason(world.run("u", 1, 1)));
    assert_eq!(reasons, ["", "AssocGrpNodeLimit", "AssocGrpNodeLimit", "AssocGrpNodeLimit", ""]);
}
