//! Requests that are large, or that would make something else so.

use super::*;
use crate::model::edits::JobEdit;
use crate::model::text::filename;
use crate::model::{Clause, Condition, FailureKind, LONGEST_PATH, Parent, Progress, StepSpec, codec};
use crate::scheduler::StepOutcome;

fn one_node(settings: &str) -> Rig {
    Rig::new(&format!("{settings}\nNodeName=n1 CPUs=4\nPartitionName=main Nodes=ALL Default=YES"), "")
}

fn naming(ids: impl IntoIterator<Item = JobId>) -> JobFilter {
    JobFilter { jobs: ids.into_iter().map(JobRef::from).collect(), ..JobFilter::default() }
}

#[test]
fn a_job_hears_at_once_of_all_its_parents_that_are_cancelled_together() {
    let mut rig = one_node("");
    let parents: Vec<_> = (0..2000).map(|_| rig.enqueue(1, job("hold")).unwrap()).collect();
    let mut child = job("");
    let clause =
        |&job| Clause { condition: Condition::AfterAny(Parent { job, task: None }), progress: Progress::Waiting };
    child.dependency.clauses = parents.iter().map(clause).collect();
    let child = rig.enqueue(1, child).unwrap();
    let twice = naming(parents.iter().chain(&parents).copied());
    for (token, done) in [(u64::MAX, 2000), (u64::MAX - 1, 4000)] {
        let failures = rig.scheduler.act(&user(1), token, &twice, &JobAction::Cancel, &rig.history);
        assert_eq!(failures.iter().filter(|(_, failure)| failure.kind == FailureKind::AlreadyDone).count(), done);
        rig.settle();
    }
    assert_eq!(rig.status(child), "RUNNING");
}

#[test]
fn an_action_that_would_hold_up_the_loop_is_refused() {
    let mut rig = one_node("");
    let ids: Vec<_> = (0..2000).map(|_| rig.enqueue(1, job("hold")).unwrap()).collect();
    let comment = |bytes| JobAction::Update(vec![JobEdit::Comment(Some("x".repeat(bytes).into()))]);
    let check =
        |filter, action| rig.scheduler.state().check_reach(&user(1), &filter, &action).map_err(|it| it.to_string());
    assert_eq!(check(naming([]), comment(100)), Ok(()));
    assert!(check(naming([]), comment(60_000)).unwrap_err().contains("1118 jobs at a time"));
    assert_eq!(check(naming(ids[..500].to_vec()), JobAction::Top), Ok(()));
    assert!(check(naming(ids), JobAction::Top).unwrap_err().contains("500 jobs at a time"));
}

#[test]
fn an_update_cannot_give_a_job_what_a_submit_could_not() {
    let mut rig = one_node("");
    rig.submit("hold");
    let long = || "x".repeat(70_000);
    for edit in [
        JobEdit::Name(long().into()),
        JobEdit::Comment(Some(long().into())),
        JobEdit::StdOut(long().into_bytes().into()),
    ] {
        assert!(rig.act(1, "1", JobAction::Update(vec![edit])).unwrap_err().to_string().contains("the limit on"));
    }
}

#[test]
fn a_pattern_does_not_grow_far_past_the_longest_path() {
    let mut rig = one_node("");
    let mut new = job(&format!("name={}", "x".repeat(1000)));
    std::sync::Arc::make_mut(&mut new.spec.files).stdout = Some(b"%x".repeat(2000).into());
    let id = rig.enqueue(1, new).unwrap();
    assert!((LONGEST_PATH..2 * LONGEST_PATH).contains(&filename::batch_streams(rig.record(id))[1].as_os_str().len()));
}

#[test]
fn steps_wait_before_their_job_outgrows_a_message() {
    let mut rig = one_node("");
    let id = rig.submit("");
    let spec = StepSpec { overlap: true, line: vec![b'x'; 1 << 20].into(), ..StepSpec::default() };
    let StepOutcome::Created(job, step) = rig.scheduler.create_step(&user(1), 0, id, &spec).unwrap() else { panic!() };
    rig.scheduler.amend(&job, |run| run.steps = vec![*step; 3700]);
    let mut is_blocked =
        |token| matches!(rig.scheduler.create_step(&user(1), token, id, &spec), Ok(StepOutcome::Blocked(_)));
    assert!(!is_blocked(1) && (2..500).any(is_blocked));
    assert!(codec::encode(rig.record(id)).len() < 17 << 20);
}

#[test]
fn neither_requeueing_nor_parting_an_array_overfills_the_queue() {
    let mut rig = one_node("MaxJobCount=2");
    rig.submit("");
    rig.finish(JobId(1), 0);
    rig.submit("hold array=0-9");
    rig.act(1, "2_1", JobAction::Hold { releasable: true }).unwrap();
    for (jobs, action) in [("2_2", JobAction::Hold { releasable: true }), ("1", JobAction::Requeue(None))] {
        assert_eq!(rig.act(1, jobs, action).unwrap_err().kind, FailureKind::QueueFull);
    }
    rig.act(0, "2_2", JobAction::Release).unwrap();
}

#[test]
fn a_node_that_is_named_twice_counts_once_and_a_licence_twice() {
    let mut rig = one_node("Licenses=lic:3");
    let id = rig.submit("on=n1,n1");
    assert_eq!(rig.status(id), "RUNNING");
    assert_eq!(rig.enqueue(1, job("license=2 license=2")).unwrap_err().kind, FailureKind::BadLicense);
}

#[test]
fn many_scattered_tasks_are_acted_on_together() {
    let mut rig = one_node("MaxArraySize=10000");
    let array = rig.submit("hold array=0-9999");
    let mut act_on_every = |step, action| {
        let jobs = (0..10_000).step_by(step).map(|task| JobRef {
            id: array,
            tasks: Some([task].into_iter().collect()),
            offset: None,
        });
        let (token, filter) = (rig.token(), JobFilter { jobs: jobs.collect(), ..JobFilter::default() });
        rig.scheduler.act(&user(1), token, &filter, &action, &[]).len()
    };
    assert_eq!(act_on_every(2, JobAction::Cancel), 0);
    assert_eq!(act_on_every(3, JobAction::Update(vec![JobEdit::Nice(5)])), 1667);
    assert_eq!(act_on_every(1, JobAction::Suspend), 10_000);
    let records: Vec<_> = rig.scheduler.state().members(array).map(|job| (job.spec.nice, job.count())).collect();
    assert_eq!(records, [(0, 3333), (5, 1667)]);
}

#[test]
fn tasks_that_wait_for_their_counterparts_do_not_overfill_the_queue() {
    let mut rig = one_node("MaxJobCount=10");
    let parent = rig.submit("array=0-59");
    let child = rig.submit(&format!("hold array=0-59 after=aftercorr:{parent}"));
    for task in 0..60 {
        rig.finish(rig.task(parent, task), (task % 3 == 0).into());
        assert!(rig.scheduler.state().job_count() <= 13, "after task {task}");
    }
    let check = |rig: &Rig, array| {
        for task in 0..60 {
            let dependency = &rig.record(rig.task(array, task)).dependency;
            assert_eq!((dependency.is_hopeless(), dependency.is_met()), (task % 3 == 0, task % 3 != 0));
        }
    };
    check(&rig, child);
    rig.act(1, &child.to_string(), JobAction::Cancel).unwrap();
    let late = rig.submit(&format!("hold array=0-59 after=aftercorr:{parent}"));
    check(&rig, late);
    assert_eq!(rig.scheduler.state().members(late).count(), 2);
}

#[test]
fn jobs_that_no_preemption_could_make_room_for_are_not_tried() {
    let tried_with = |preemption: &str| {
        let partitions = "PartitionName=main Nodes=ALL Default=YES PriorityTier=2\nPartitionName=low Nodes=ALL\n\
            PartitionName=safe Nodes=ALL PreemptMode=OFF";
        let mut rig =
            Rig::new(&format!("{preemption}\nSelectTypeParameters=CR_CPU\nNodeName=n1 CPUs=8\n{partitions}"), "");
        rig.submit("cpus=5 minutes=10 partition=safe");
        rig.submit("cpus=2 minutes=5 partition=low");
        for minutes in 100..400 {
            rig.enqueue(1, job(&format!("cpus=4 minutes={minutes}"))).unwrap();
        }
        rig.settle();
        rig.scheduler.statistics().tried
    };
    let without = tried_with("");
    assert!(without < 300, "{without}");
    assert_eq!(tried_with("PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE"), without);
}

#[test]
fn a_steps_memory_cannot_overflow_where_memory_is_not_scheduled() {
    let mut rig =
        Rig::new("SelectTypeParameters=CR_Core\nNodeName=n[1-2]\nPartitionName=main Nodes=ALL Default=YES", "");
    let id = rig.submit("nodes=2");
    let mut spec = StepSpec::default();
    spec.needs.memory = Some(crate::model::Memory::PerNode(u64::MAX));
    let Ok(StepOutcome::Created(_, step)) = rig.scheduler.create_step(&user(1), 0, id, &spec) else { panic!() };
    assert_eq!(step.tres.memory_mb, u64::MAX);
}
