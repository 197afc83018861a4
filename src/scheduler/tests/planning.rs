use super::*;
use crate::model::edits::{ListEdit, ReservationEdit, ReservationSettings};
use crate::model::{GPU, ReservationFlag, SHARD, TimeLimit};

const HOUR: Seconds = 3600;

fn cluster(settings: &str, nodes: &str) -> Rig {
    Rig::new(
        &format!(
            "DefMemPerCPU=1\n{settings}\nNodeName={nodes} RealMemory=1000\nPartitionName=main Nodes=ALL Default=YES"
        ),
        "",
    )
}

fn tiers(mode: &str) -> Rig {
    let partitions = "PartitionName=low Nodes=ALL Default=YES PriorityTier=1\nPartitionName=high Nodes=ALL PriorityTier=9 PreemptMode=OFF
PartitionName=fixed Nodes=ALL PriorityTier=1 PreemptMode=OFF";
    Rig::new(
        &format!(
            "DefMemPerCPU=1\nPreemptType=preempt/partition_prio\nPreemptMode={mode}\nNodeName=n1 CPUs=8 RealMemory=1000\n{partitions}"
        ),
        "",
    )
}

fn reserve(rig: &mut Rig, start: Seconds, settings: ReservationSettings) -> Result<(), Failure> {
    let (start, duration) = (Some(START + start), Some(TimeLimit::of(HOUR)));
    let settings =
        ReservationSettings { start, duration, users: Some(ListEdit::Set(vec!["user2".into()])), ..settings };
    rig.scheduler.edit_reservation(&user(0), ReservationEdit::Create(Some("r".into()), settings))?;
    rig.settle();
    Ok(())
}

#[test]
fn a_short_job_backfills_and_a_long_one_does_not() {
    let mut rig = cluster("", "n[1-2] CPUs=4");
    let ids =
        ["cpus=4 minutes=60", "nodes=2 cpus=4 minutes=60", "minutes=61", "minutes=60"].map(|words| rig.submit(words));
    assert_eq!(ids.map(|id| rig.status(id)), ["RUNNING", "Resources", "Priority", "RUNNING"]);
    assert_eq!(rig.planned(ids[1]), Some(HOUR + 60));
}

#[test]
fn a_job_without_a_limit_that_outlives_its_assumed_time_is_given_another() {
    let mut rig = cluster("", "n1 CPUs=2");
    let (endless, wide) = (rig.submit(""), rig.submit("cpus=2"));
    assert_eq!(rig.planned(wide), Some(24 * HOUR + 60));
    rig.wait(25 * HOUR);
    assert_eq!((rig.status(endless), rig.planned(wide)), ("RUNNING".into(), Some(48 * HOUR + 60)));
}

#[test]
fn a_job_that_waits_on_assumed_ends_holds_what_is_free_up_to_its_need() {
    for default_duration in ["24:00:00", "INFINITY"] {
        let mut rig = cluster(&format!("SchedulerParameters=default_duration={default_duration}"), "n1 CPUs=12");
        rig.submit("cpus=4");
        rig.submit("cpus=10");
        let (endless, short) = (rig.submit("nice=1"), rig.submit("minutes=10 nice=2"));
        assert_eq!([endless, short].map(|id| rig.status(id)), ["Priority", "RUNNING"], "{default_duration}");
    }
}

#[test]
fn the_first_job_to_wait_in_each_partition_books_whatever_the_count() {
    let partitions = "PartitionName=a Nodes=n1 Default=YES\nPartitionName=b Nodes=n2";
    let mut rig = Rig::new(
        &format!(
            "DefMemPerCPU=1\nSchedulerParameters=max_reservation=1\nNodeName=n[1-2] CPUs=2 RealMemory=9\n{partitions}"
        ),
        "",
    );
    let ids = ["cpus=2", "cpus=2", "cpus=2", "partition=b", "partition=b cpus=2", "partition=b"]
        .map(|words| rig.submit(words));
    assert_eq!(ids.map(|id| rig.planned(id).is_some()), [false, true, false, false, true, false]);
    assert_eq!(rig.status(ids[5]), "Priority");
}

#[test]
fn an_arrival_behind_the_bookings_costs_no_new_plan() {
    let mut rig = cluster("SchedulerParameters=max_reservation=2", "n1 CPUs=4");
    for _ in 0..4 {
        rig.submit("cpus=3 minutes=60");
    }
    let plans = rig.scheduler.planner.plans();
    let (waits, fits) = (rig.submit("cpus=2 minutes=60"), rig.submit("minutes=5"));
    assert_eq!([waits, fits].map(|id| rig.status(id)), ["Priority", "RUNNING"]);
    assert_eq!(rig.scheduler.planner.plans(), plans);
}

#[test]
fn the_least_is_preempted_and_a_borrower_gives_the_cores_back() {
    let mut rig = tiers("SUSPEND,GANG");
    let (large, small) = (rig.submit("cpus=7"), rig.submit(""));
    let owner = rig.submit("partition=high cpus=6");
    let (fixed, borrower) = (rig.submit("partition=fixed"), rig.submit("minutes=1"));
    let ids = [large, small, fixed, borrower];
    assert_eq!(ids.map(|id| rig.record(id).state().code()), ["S", "R", "PD", "R"]);
    rig.finish(owner, 0);
    assert_eq!(ids.map(|id| rig.record(id).state().code()), ["R", "R", "PD", "S"]);
}

#[test]
fn a_victim_has_its_grace_time_and_nobody_slips_into_the_room_being_made() {
    let mut rig = tiers("REQUEUE");
    let edit = crate::model::edits::PartitionEdit::Update("low".into(), vec![("GraceTime".into(), "30".into())]);
    rig.scheduler.edit_partition(&user(0), edit).unwrap();
    let ids = ["cpus=6", "partition=high cpus=8", "minutes=1"].map(|words| rig.submit(words));
    rig.wait(29);
    assert_eq!(ids.map(|id| rig.record(id).state().code()), ["R", "PD", "PD"]);
    rig.wait(1);
    assert_eq!(ids.map(|id| rig.record(id).state().code()), ["PD", "R", "PD"]);
    assert_eq!(rig.history[0].state().name(), "PREEMPTED");
}

#[test]
fn gpus_are_packed_and_linked_sets_are_kept_whole() {
    let links = ["-1,0,4,0", "0,-1,0,4", "4,0,-1,0", "0,4,0,-1"].iter().enumerate();
    let gres: String =
        links.map(|(gpu, links)| format!("NodeName=g[1-2] Name=gpu File=/dev/gpu{gpu} Links={links}\n")).collect();
    let nodes = "NodeName=g[1-2] CPUs=8 RealMemory=99 Gres=gpu:4\nNodeName=z1 CPUs=8 RealMemory=99";
    let mut rig =
        Rig::new(&format!("DefMemPerCPU=1\nGresTypes=gpu\n{nodes}\nPartitionName=all Nodes=ALL Default=YES"), &gres);
    let ids = ["cpus=8", "on=g2 gpus=1", "gpus=2", "gpus=1"].map(|words| rig.submit(words));
    let place = |id| format!("{}:{}", rig.nodes(id), rig.record(id).run().unwrap().nodes[0].devices(GPU));
    assert_eq!(ids.map(place), ["z1:", "g2:0", "g2:1,3", "g2:2"]);
}

#[test]
fn shards_fill_one_gpu_and_leave_the_other_whole() {
    let mut rig = cluster("GresTypes=gpu,shard", "n1 CPUs=8 Gres=gpu:2,shard:8");
    let ids = ["shards=1", "shards=3", "gpus=1", "shards=1"].map(|words| rig.submit(words));
    let devices = |id, name| rig.record(id).run().unwrap().nodes[0].devices(name).to_string();
    assert_eq!([devices(ids[0], SHARD), devices(ids[1], SHARD), devices(ids[2], GPU)], ["0", "0", "1"]);
    assert_eq!(rig.status(ids[3]), "Resources");
}

#[test]
fn oversubscribed_cpus_take_as_many_jobs_as_the_partition_says() {
    let mut rig = Rig::new(
        "DefMemPerCPU=1\nNodeName=n1 CPUs=2 RealMemory=99\nPartitionName=p Nodes=ALL Default=YES OverSubscribe=FORCE:3",
        "",
    );
    let array = rig.submit("array=1-10 cpus=2");
    assert_eq!(rig.count(array, "RUNNING"), 3);
}

#[test]
fn a_job_that_waits_for_a_licence_is_not_overtaken_for_it() {
    let mut rig = cluster("Licenses=lic:2", "n1 CPUs=8");
    let ids = ["license=1 minutes=60", "license=2 minutes=60", "license=1 minutes=90", "minutes=90"]
        .map(|words| rig.submit(words));
    assert_eq!(ids.map(|id| rig.record(id).state().code()), ["R", "PD", "PD", "R"]);
    assert_eq!(rig.status(ids[1]), "Licenses");
}

#[test]
fn reserved_cores_are_kept_for_their_users_and_are_all_that_they_get() {
    let mut rig = cluster("", "n1 CPUs=8");
    reserve(&mut rig, 0, ReservationSettings { core_count: Some(3), ..Default::default() }).unwrap();
    let inside = rig.submit_as(2, "array=1-2 reservation=r minutes=10");
    let outside = rig.submit("array=1-9 minutes=10");
    let more = rig.submit_as(2, "array=1-5 reservation=r minutes=10");
    assert_eq!([inside, outside, more].map(|array| rig.count(array, "RUNNING")), [2, 5, 1]);
    rig.wait(HOUR);
    assert_eq!((rig.status(more), rig.count(outside, "RUNNING")), ("ReservationDeleted".into(), 8));
}

#[test]
fn a_daily_reservation_comes_round_again_and_long_jobs_keep_off_it() {
    let mut rig = cluster("", "n1 CPUs=8");
    let (nodes, flags) = (ListEdit::Set(vec!["n1".into()]), ListEdit::Add(vec![ReservationFlag::Daily]));
    reserve(&mut rig, HOUR, ReservationSettings { nodes: Some(nodes), flags: Some(flags), ..Default::default() })
        .unwrap();
    let (two_hours, two_days) = (rig.submit("minutes=120"), rig.submit("minutes=2880"));
    assert_eq!(rig.planned(two_hours), Some(2 * HOUR));
    rig.wait(2 * HOUR);
    assert_eq!(
        [two_hours, two_days].map(|id| rig.status(id)),
        ["RUNNING", "ReqNodeNotAvail, May be reserved for other job"]
    );
    assert_eq!(rig.scheduler.state().reservations[0].start, START + 25 * HOUR);
}

#[test]
fn why_names_the_nodes_the_blocker_and_the_longest_time_that_would_start_now() {
    let mut rig = cluster("", "n[1-2] CPUs=4");
    let ids = ["cpus=4 minutes=120", "nodes=2 cpus=4 minutes=60", "cpus=2 minutes=300"].map(|words| rig.submit(words));
    let (state, counters) = (rig.scheduler.state(), rig.scheduler.counters());
    let why =
        state.explain(&user(1), state.job(ids[2]).unwrap(), TaskId { job: ids[2], task: None }, counters, rig.now);
    let groups: Vec<_> = why.nodes.iter().map(|group| (group.cause.as_str(), group.nodes[0].as_str())).collect();
    assert_eq!(groups, [("cpus", "n1"), ("kept", "n2")]);
    assert_eq!(why.blockers[0].who, Some(("1".into(), "user1".into())));
    assert_eq!(why.place.map(|place| (place.position, place.of)), Some((2, 2)));
    assert_eq!((why.suggestions[0].option.as_str(), why.suggestions[0].starts_now), ("--time 1:55:00", true));
}

#[test]
fn a_range_preempts_for_its_minimum_and_an_array_for_all_its_tasks_at_once() {
    let partitions =
        "PartitionName=low Nodes=ALL Default=YES GraceTime=30\nPartitionName=high Nodes=ALL PriorityTier=9";
    let settings = "DefMemPerCPU=1\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL";
    let mut rig = Rig::new(&format!("{settings}\nNodeName=n[1-6] CPUs=1 RealMemory=9\n{partitions}"), "");
    let victims = rig.submit("array=1-6");
    let mut range = job("partition=high");
    range.spec.needs.nodes = Some(crate::model::NodeCount { min: 1, max: 2 });
    rig.enqueue(1, range).unwrap();
    let owners = rig.submit("partition=high array=1-9%3");
    rig.wait(30);
    assert_eq!([victims, owners].map(|array| rig.count(array, "RUNNING")), [2, 3]);
}

#[test]
fn a_booking_holds_under_max_cpus_per_node_and_against_other_users() {
    let mut rig = Rig::new(
        "DefMemPerCPU=1\nNodeName=n1 CPUs=8 RealMemory=99\nPartitionName=p Nodes=ALL Default=YES MaxCPUsPerNode=4",
        "",
    );
    let ids = ["minutes=60", "cpus=4 minutes=60", "minutes=600"].map(|words| rig.submit(words));
    assert_eq!((rig.planned(ids[1]), rig.status(ids[2])), (Some(HOUR + 60), "Priority".into()));

    let mut rig = cluster("", "n1 CPUs=8");
    rig.submit("minutes=60");
    let mut alone = job("minutes=60");
    alone.spec.needs.sharing = crate::model::Sharing::ExclusiveUser;
    rig.enqueue(2, alone).unwrap();
    let (long, short) = (rig.submit("minutes=600"), rig.submit("minutes=30"));
    assert_eq!([long, short].map(|id| rig.status(id)), ["Priority", "RUNNING"]);
}

#[test]
fn a_job_without_a_limit_keeps_off_maintenance_however_far_ahead() {
    let mut rig = cluster("", "n1 CPUs=8");
    let (nodes, flags) = (ListEdit::Set(vec!["n1".into()]), ListEdit::Add(vec![ReservationFlag::Maint]));
    reserve(&mut rig, 100 * HOUR, ReservationSettings { nodes: Some(nodes), flags: Some(flags), ..Default::default() })
        .unwrap();
    let endless = rig.submit("");
    assert_eq!(rig.status(endless), "ReqNodeNotAvail, Reserved for maintenance");
    assert_eq!(rig.planned(endless), Some(101 * HOUR));
}

#[test]
fn a_limit_on_what_a_job_would_really_get_stops_it_preempting_and_narrows_its_range() {
    use crate::model::accounts::{AccountsEdit, Action, Change, Entity, Limit, Selection, Setting};
    let partitions = "PartitionName=low Nodes=ALL Default=YES\nPartitionName=high Nodes=ALL PriorityTier=9";
    let settings =
        "DefMemPerCPU=1\nAccountingStorageEnforce=limits\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL";
    let mut rig = Rig::new(&format!("{settings}\nNodeName=n[1-3] CPUs=4 RealMemory=9\n{partitions}"), "");
    let add = |entity, name: &str, settings| {
        let selection = Selection { accounts: vec!["lab".into()], users: vec![name.into()], ..Selection::default() };
        Change { action: Action::Add, entity, selection, settings, line: None }
    };
    let cpus = |most| vec![Setting::Limit(Limit::GrpTres, vec![("cpu".into(), Some(most))])];
    let users = [("user1", Vec::new()), ("user2", cpus(2)), ("user3", cpus(8))]
        .map(|(name, limits)| add(Entity::User, name, limits));
    let changes = [add(Entity::Account, "user1", Vec::new())].into_iter().chain(users).collect();
    rig.scheduler.edit_accounts(&user(0), AccountsEdit { changes, ..AccountsEdit::default() }).unwrap();

    let mut range = job("exclusive");
    range.spec.needs.nodes = Some(crate::model::NodeCount { min: 1, max: 3 });
    let range = rig.enqueue(3, range).unwrap();
    let (victim, whole_node) = (rig.submit("cpus=4"), rig.submit_as(2, "partition=high exclusive"));
    assert_eq!(rig.nodes(range), "n[1-2]");
    assert_eq!([range, victim, whole_node].map(|id| rig.status(id)), ["RUNNING", "RUNNING", "AssocGrpCpuLimit"]);
}

#[test]
fn a_slot_range_takes_all_that_jobs_cancelled_together_leave() {
    let mut rig = cluster("", "n1 CPUs=8");
    let full = rig.submit("array=1-8");
    let mut range = job("nodes=1 tasks=2");
    range.spec.needs.max_tasks = Some(6);
    let range = rig.enqueue(2, range).unwrap();
    rig.submit("array=1-50 nice=100");
    let leaving = [1, 2, 3, 4].map(|task| rig.task(full, task));
    rig.apply(1, job_ref::parse("1_[1-4]").unwrap().0, JobAction::Cancel).unwrap();
    for id in leaving {
        rig.exit(id, 0);
        rig.scheduler.pass();
    }
    assert_eq!(rig.record(range).run().map(|run| run.tres.cpus), Some(4));
}

#[test]
fn a_job_that_started_after_the_last_whole_plan_can_be_preempted() {
    let partitions = "PartitionName=low Nodes=ALL Default=YES\nPartitionName=high Nodes=ALL PriorityTier=2";
    let preemption = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\nDefMemPerCPU=1";
    let mut rig = Rig::new(&format!("{preemption}\nNodeName=n1 CPUs=2 RealMemory=100\n{partitions}"), "");
    rig.settle();
    rig.wait(1);
    let low = rig.submit("cpus=2 minutes=30");
    assert_eq!(rig.status(low), "RUNNING");
    rig.submit("cpus=2 minutes=30 partition=high");
    assert_ne!(rig.status(low), "RUNNING");
}
