use super::*;
use crate::model::edits::{JobEdit, NodeChange, NodeEdit};
use crate::model::link::{Order, Registration};
use crate::model::{Cron, FailureKind, Hardware, Needs, StepSpec, TimeLimit};
use crate::scheduler::{Effect, StepOutcome, Submission};

const TWO_NODES: &str = "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=100\nSlurmdTimeout=300
NodeName=n[1-2] CPUs=4 RealMemory=1000\nPartitionName=main Nodes=ALL Default=YES";

fn launches(rig: &Rig, id: JobId) -> usize {
    rig.effects
        .iter()
        .filter(|effect| matches!(effect, Effect::Order(_, Order::Launch(job, _)) if job.id == id))
        .count()
}

#[test]
fn a_job_that_could_never_run_is_refused_with_the_resource() {
    let mut rig = Rig::new(TWO_NODES, "");
    for (words, cause) in [
        ("cpus=5", "needs 5 CPUs on one node, and the most that a node it may use in partition main has is 4"),
        ("mem=2048", "needs 2G of memory"),
        ("nodes=3", "needs 3 nodes, and partition main has 2"),
        ("tasks=9", "needs 5 CPUs"),
    ] {
        let failure = rig.enqueue(1, job(words)).unwrap_err();
        assert_eq!(failure.kind, FailureKind::NeverFits);
        assert!(failure.detail.contains(cause), "{words}: {}", failure.detail);
    }
}

#[test]
fn a_refusal_names_a_visible_partition_that_the_job_fits() {
    let site = "GresTypes=gpu\nNodeName=c1 CPUs=4 RealMemory=1000\nNodeName=g1 CPUs=4 RealMemory=1000 Gres=gpu:2
PartitionName=main Nodes=c1 Default=YES\nPartitionName=secret Nodes=g1 Hidden=YES\nPartitionName=cards Nodes=g1";
    let refusal =
        |more: &str, words: &str| Rig::new(&format!("{site}\n{more}"), "").enqueue(1, job(words)).unwrap_err().detail;
    assert!(refusal("", "gpus=1").ends_with("; partition cards has nodes that it fits"));
    assert!(!refusal("", "gpus=3").contains("cards"));
    assert!(!refusal("PrivateData=partitions", "gpus=1").contains("cards"));
}

#[test]
fn counts_of_zero_or_beyond_reason_are_answered_without_a_panic() {
    let mut rig = Rig::new(TWO_NODES, "");
    let counts = [0, 1, 3, u32::MAX];
    for (nodes, tasks) in counts.into_iter().flat_map(|nodes| counts.map(|tasks| (nodes, tasks))) {
        for (cpus, overcommit) in counts.into_iter().flat_map(|cpus| [(cpus, false), (cpus, true)]) {
            let mut new = job(&format!("nodes={nodes} tasks={tasks} cpus={cpus}"));
            new.spec.needs.overcommit = overcommit;
            let is_too_large = [nodes, tasks, cpus].contains(&u32::MAX);
            assert!(rig.enqueue(1, new).is_err() || !is_too_large, "{nodes} {tasks} {cpus} {overcommit}");
        }
    }
    rig.settle();
}

#[test]
fn a_retried_submit_is_the_same_job_but_only_for_the_same_user() {
    let mut rig = Rig::new(TWO_NODES, "");
    let mut submit = |uid| rig.scheduler.submit(&user(uid), Submission { token: 7, job: job(""), payload: None }, &[]);
    assert_eq!([submit(1), submit(1), submit(2)].map(|id| id.unwrap().0), [1, 1, 2]);
}

#[test]
fn only_the_owner_or_an_operator_changes_a_job() {
    let mut rig = Rig::new(TWO_NODES, "");
    rig.submit("minutes=10");
    let longer = || JobAction::Update(vec![JobEdit::TimeLimit(TimeLimit::Seconds(6000))]);
    for (uid, action) in [(2, JobAction::Cancel), (2, JobAction::Requeue(None)), (1, JobAction::Suspend), (1, longer())]
    {
        assert_eq!(rig.act(uid, "1", action).unwrap_err().kind, FailureKind::Denied);
    }
    rig.act(0, "1", longer()).unwrap();
    rig.act(1, "1", JobAction::Cancel).unwrap();
    assert_eq!(rig.status(JobId(1)), "CANCELLED");
}

#[test]
fn an_array_is_one_record_until_its_tasks_start_and_the_last_keeps_its_id() {
    let mut rig = Rig::new(TWO_NODES, "");
    let array = rig.submit("array=1-1000%2");
    assert_eq!((rig.scheduler.state().jobs().count(), rig.count(array, "RUNNING")), (3, 2));
    assert_eq!(rig.status(array), "JobArrayTaskLimit");
    rig.act(1, "1_[3-999]", JobAction::Cancel).unwrap();
    rig.finish(rig.task(array, 1), 0);
    assert_eq!((rig.task(array, 1000), rig.status(array)), (array, "RUNNING".into()));
}

#[test]
fn a_whole_array_is_judged_by_all_its_tasks_whatever_order_they_end_in() {
    for failing in [1, 2] {
        let mut rig = Rig::new(TWO_NODES, "");
        let array = rig.submit("array=1-2");
        let [ok, not_ok] = ["after=afterok:1", "after=afternotok:1"].map(|words| rig.submit(words));
        for (task, id) in [1, 2].map(|task| (task, rig.task(array, task))) {
            rig.exit(id, u8::from(task == failing));
        }
        rig.settle();
        let [late_ok, late_not_ok] = ["after=afterok:1", "after=afternotok:1"].map(|words| rig.submit(words));
        let never = "DependencyNeverSatisfied";
        assert_eq!([ok, not_ok, late_ok, late_not_ok].map(|id| rig.status(id)), [never, "RUNNING", never, "RUNNING"]);
    }
}

#[test]
fn corresponding_tasks_are_paired_even_with_those_that_ended_before_the_submit() {
    let mut rig = Rig::new(TWO_NODES, "");
    let first = rig.submit("array=1-3");
    rig.finish(rig.task(first, 1), 1);
    rig.finish(rig.task(first, 2), 0);
    let second = rig.submit("array=1-3 after=aftercorr:1");
    let statuses = |rig: &Rig| [1, 2, 3].map(|task| rig.status(rig.task(second, task)));
    assert_eq!(statuses(&rig), ["DependencyNeverSatisfied", "RUNNING", "Dependency"]);
    rig.finish(first, 0);
    assert_eq!(statuses(&rig), ["DependencyNeverSatisfied", "RUNNING", "RUNNING"]);
}

#[test]
fn a_task_may_wait_for_another_of_its_record() {
    let mut rig = Rig::new(TWO_NODES, "");
    let array = rig.submit("array=1-3 hold");
    let after =
        |parent| JobAction::Update(vec![JobEdit::Dependency(job(&format!("after=afterok:{parent}")).dependency)]);
    for (child, parent) in [("1_2", "1"), ("1_[1-2]", "1_1"), ("1", "1_1")] {
        assert_eq!(rig.act(1, child, after(parent)).unwrap_err().kind, FailureKind::BadDependency, "{child}");
    }
    rig.act(1, "1_2", after("1_1")).unwrap();
    assert_eq!(rig.act(1, "1_1", after("1_2")).unwrap_err().kind, FailureKind::BadDependency);
    rig.act(1, "1", JobAction::Release).unwrap();
    assert_eq!(rig.status(rig.task(array, 2)), "Dependency");
    rig.finish(rig.task(array, 1), 0);
    assert_eq!(rig.status(rig.task(array, 2)), "RUNNING");
}

#[test]
fn an_entry_of_a_scrontab_that_misses_its_deadline_is_marked() {
    let mut rig = Rig::new(&format!("{TWO_NODES}\nScronParameters=enable"), "");
    rig.submit("nodes=2 exclusive");
    let mut entry = job("minutes=1");
    entry.spec.deadline = Some(START + 200);
    entry.spec.annotations.get_or_insert_default().cron = Some(Cron { times: "* * * * *".into(), line: 1 });
    let jobs = vec![Submission { token: rig.token(), job: entry, payload: None }];
    rig.scheduler.set_crontab(&user(1), Some("* * * * * train".into()), jobs).unwrap();
    rig.wait(60);
    rig.wait(140);
    assert_eq!(rig.status(JobId(2)), "DEADLINE");
    assert_eq!(rig.scheduler.state().crontab(1), Some("#DISABLED: * * * * * train"));
}

#[test]
fn a_range_of_nodes_that_runs_backwards_is_refused_as_such() {
    let mut backwards = job("");
    backwards.spec.needs.nodes = Some(crate::model::NodeCount { min: 2, max: 1 });
    let refusal = Rig::new(TWO_NODES, "").enqueue(1, backwards).unwrap_err();
    assert_eq!(refusal.detail, "the job asks for at least 2 nodes, and for at most 1");
}

#[test]
fn a_delay_after_a_start_runs_out_by_itself_and_a_circle_is_refused() {
    let mut rig = Rig::new(TWO_NODES, "");
    rig.submit("");
    let delayed = rig.submit("after=after:1+2");
    let last = rig.submit("after=afterok:2");
    let circle = JobAction::Update(vec![JobEdit::Dependency(job(&format!("after=afterok:{last}")).dependency)]);
    assert_eq!(rig.act(1, "2", circle).unwrap_err().kind, FailureKind::BadDependency);
    assert_eq!(rig.scheduler.next_deadline(), Some(START + 120));
    rig.wait(119);
    assert_eq!(rig.status(delayed), "Dependency");
    rig.wait(1);
    assert_eq!(rig.status(delayed), "RUNNING");
}

#[test]
fn a_launch_that_never_arrived_is_sent_again_unless_the_node_may_have_forgotten_it() {
    let mut rig = Rig::new(TWO_NODES, "");
    let id = rig.submit("on=n1");
    let hello = |incarnation| Registration {
        hardware: Hardware { incarnation, ..Hardware::default() },
        ..Registration::default()
    };
    rig.scheduler.register(&"n1".into(), hello(0));
    rig.settle();
    assert_eq!((launches(&rig, id), rig.record(id).restarts), (2, 0));
    rig.scheduler.register(&"n1".into(), hello(1));
    rig.settle();
    assert_eq!((rig.history[0].state().name(), rig.record(id).restarts), ("NODE_FAIL", 1));
}

#[test]
fn a_silent_node_goes_down_and_is_cleared_before_it_gets_work_again() {
    let mut rig = Rig::new(TWO_NODES, "");
    let id = rig.submit("on=n1");
    let old = rig.record(id).attempt();
    rig.scheduler.disconnected(&"n1".into());
    rig.wait(299);
    assert_eq!(rig.status(id), "RUNNING");
    rig.wait(1);
    assert_eq!(rig.status(id), "ReqNodeNotAvail, UnavailableNodes:n1");
    rig.scheduler.register(&"n1".into(), Registration { held: vec![(old, Vec::new())], ..Registration::default() });
    rig.scheduler.pass();
    assert!(rig.record(id).is_pending());
    rig.settle();
    assert_eq!((rig.status(id), rig.record(id).restarts), ("RUNNING".into(), 1));
}

#[test]
fn a_drained_node_finishes_its_jobs_and_holds_nobody_up() {
    let mut rig = Rig::new(TWO_NODES, "");
    let running = rig.submit("on=n1");
    let drain = NodeEdit {
        resume_after: None,
        nodes: vec!["n1".into()],
        state: Some(NodeChange::Drain),
        reason: Some("disk".into()),
        settings: Vec::new(),
    };
    rig.scheduler.edit_nodes(&user(0), drain).unwrap();
    let (wide, small) = (rig.submit("nodes=2 cpus=4"), rig.submit("cpus=4"));
    let statuses = [running, wide, small].map(|id| rig.status(id));
    assert_eq!(statuses, ["RUNNING", "ReqNodeNotAvail, UnavailableNodes:n1", "RUNNING"]);
}

#[test]
fn a_job_that_an_operator_resumes_waits_for_the_cpus_that_it_left() {
    let mut rig = Rig::new(TWO_NODES, "");
    let first = rig.submit("on=n1 cpus=4");
    rig.act(0, "1", JobAction::Suspend).unwrap();
    let second = rig.submit("on=n1 cpus=4");
    rig.act(0, "1", JobAction::Resume).unwrap();
    assert_eq!([first, second].map(|id| rig.status(id)), ["SUSPENDED", "RUNNING"]);
    rig.finish(second, 0);
    assert_eq!(rig.status(first), "RUNNING");
}

#[test]
fn a_step_that_has_to_wait_is_told_which_step_holds_what() {
    let mut rig = Rig::new(TWO_NODES, "");
    let id = rig.submit("tasks=4");
    let mut step = |tasks, overlap| {
        let needs = Needs { tasks: Some(tasks), ..Needs::default() };
        let (spec, token) =
            (StepSpec { name: "solve".into(), needs, exact: true, overlap, ..StepSpec::default() }, rig.token());
        rig.scheduler.create_step(&user(1), token, id, &spec)
    };
    assert!(matches!(step(3, false), Ok(StepOutcome::Created(_, step)) if step.nodes[0].cpus.to_string() == "0-2"));
    assert!(
        matches!(step(2, false), Ok(StepOutcome::Blocked(why)) if why.contains("step 1.0 (solve) holds 3 CPUs on n1"))
    );
    assert!(matches!(step(2, true), Ok(StepOutcome::Created(..))));
    assert!(matches!(step(5, true), Err(failure) if failure.kind == FailureKind::TooManyCpus));
}

#[test]
fn a_step_that_names_more_nodes_than_it_takes_chooses_among_them() {
    let cluster = "DefMemPerCPU=1\nNodeName=n[1-3] CPUs=1 RealMemory=9\nPartitionName=p Nodes=ALL Default=YES";
    for (of_job, of_step) in
        [("nodes=3", "nodes=1 on=n2,n3"), ("nodes=3", "tasks=1 on=n2,n3"), ("nodes=1 on=n2,n3", "nodes=1 on=n2,n3")]
    {
        let mut rig = Rig::new(cluster, "");
        let (id, spec) = (rig.submit(of_job), StepSpec { needs: job(of_step).spec.needs, ..StepSpec::default() });
        let Ok(StepOutcome::Created(_, step)) = rig.scheduler.create_step(&user(1), 0, id, &spec) else { panic!() };
        let layout: Vec<_> = step.nodes.iter().map(|grant| (grant.node.as_str(), grant.tasks)).collect();
        assert_eq!(layout, [("n2", 1)], "{of_step} in {of_job}");
    }
}

#[test]
fn a_job_that_fails_to_launch_on_two_nodes_is_held_before_it_drains_a_third() {
    use crate::model::Outcome;
    use crate::model::link::{NodeEnd, Report};
    let mut rig =
        Rig::new("DefMemPerCPU=1\nNodeName=n[1-4] CPUs=1 RealMemory=9\nPartitionName=p Nodes=ALL Default=YES", "");
    let id = rig.submit("");
    while let Some(node) = rig.record(id).active().map(|run| run.nodes[0].node.clone()) {
        let (outcome, node_fault) = (Outcome::LaunchFailed("Prolog".into()), Some("Prolog error".into()));
        let end = Box::new(NodeEnd { node_fault, ..NodeEnd::plain(outcome) });
        rig.scheduler.report(&node, Report::Ended(rig.record(id).attempt(), end));
        rig.settle();
    }
    let drained = rig.scheduler.state().nodes.iter().filter(|node| node.status.drain.is_some()).count();
    assert_eq!((rig.status(id), drained), ("launch failed requeued held".into(), 2));
}

#[test]
fn a_task_that_was_changed_apart_keeps_its_arrays_place_among_singletons() {
    let mut rig = Rig::new(TWO_NODES, "");
    let first = rig.submit("name=a");
    let array = rig.submit("name=a array=0-1 after=singleton");
    let follower = rig.submit(&format!("name=a after=afterany:{array}_1"));
    rig.act(1, &format!("{array}_1"), JobAction::Hold { releasable: true }).unwrap();
    rig.act(1, &format!("{array}_1"), JobAction::Release).unwrap();
    let apart = rig.task(array, 1);
    assert!(apart > follower);
    rig.finish(first, 0);
    rig.finish(rig.task(array, 0), 0);
    assert_eq!([apart, follower].map(|id| rig.status(id)), ["RUNNING", "Dependency"]);
}

#[test]
fn a_singleton_goes_when_the_job_ahead_of_it_is_renamed() {
    let mut rig = Rig::new(TWO_NODES, "");
    let (first, second) = (rig.submit("name=a"), rig.submit("name=a after=singleton"));
    assert_eq!(rig.status(second), "Dependency");
    rig.act(1, &first.to_string(), JobAction::Update(vec![JobEdit::Name("b".into())])).unwrap();
    assert_eq!(rig.status(second), "RUNNING");
}

#[test]
fn a_node_resumes_by_itself_unless_its_state_is_set_again() {
    let mut rig = Rig::new("NodeName=n[1-2] CPUs=1\nPartitionName=main Nodes=ALL Default=YES", "");
    let drain = |nodes: &[&str], resume_after| NodeEdit {
        nodes: nodes.iter().copied().map(Into::into).collect(),
        state: Some(NodeChange::Drain),
        reason: Some("disk".into()),
        resume_after,
        ..NodeEdit::default()
    };
    rig.scheduler.edit_nodes(&user(0), drain(&["n1", "n2"], Some(60))).unwrap();
    rig.scheduler.edit_nodes(&user(0), drain(&["n2"], None)).unwrap();
    let jobs = ["on=n1", "on=n2"].map(|words| rig.submit(words));
    assert_eq!(rig.scheduler.next_deadline(), Some(START + 60));
    rig.wait(59);
    assert!(jobs.iter().all(|&id| rig.record(id).is_pending()));
    rig.wait(1);
    assert_eq!(jobs.map(|id| rig.record(id).is_pending()), [false, true]);
}
