use super::*;
use crate::model::FailureKind;
use crate::model::edits::{NodeChange, NodeEdit};

fn cluster(settings: &str) -> Rig {
    let nodes = "NodeName=n[1-3] CPUs=4 RealMemory=1000\nPartitionName=main Nodes=ALL Default=YES";
    Rig::new(&format!("DefMemPerCPU=1\n{settings}\n{nodes}"), "")
}

impl Rig {
    fn try_together(&mut self, words: &str) -> Result<[JobId; 2], Failure> {
        let (first, second) = words.split_once(':').unwrap();
        let mut new = job(first);
        new.followers.push(job(second).spec);
        let leader = self.enqueue(1, new)?;
        self.settle();
        Ok([leader, JobId(leader.0 + 1)])
    }

    fn together(&mut self, words: &str) -> [JobId; 2] {
        self.try_together(words).unwrap()
    }
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_it() {
    let mut rig = cluster("");
    let mut running: Vec<_> = (0..12).map(|each| (each * 40 + 100, rig.submit("minutes=10"))).collect();
    let ids = rig.together("cpus=4 minutes=60 : nodes=2 cpus=4 minutes=60");
    let promised = rig.planned(ids[0]).unwrap();
    assert_eq!(rig.planned(ids[1]), Some(promised));
    while rig.status(ids[0]) != "RUNNING" {
        assert_eq!(rig.status(ids[1]), "Resources");
        assert!(rig.now - START < promised && rig.planned(ids[0]) <= Some(promised));
        running.push((100, rig.submit("minutes=2")));
        rig.wait(20);
        let done = Vec::from_iter(running.extract_if(.., |(length, id)| rig.record(*id).elapsed(rig.now) >= *length));
        done.iter().for_each(|&(_, id)| rig.finish(id, 0));
    }
    assert_eq!(ids.map(|id| rig.record(id).run().unwrap().started), [rig.now; 2]);
}

#[test]
fn a_component_leaves_the_other_the_node_that_it_needs() {
    let mut rig = cluster("");
    let ids = rig.together("nodes=2 : on=n1");
    assert_eq!(ids.map(|id| rig.nodes(id)), ["n[2-3]", "n1"]);
    assert_eq!(rig.try_together("nodes=2 : nodes=2").unwrap_err().kind, FailureKind::NeverFits);
}

#[test]
fn components_count_together_against_licences() {
    let mut rig = cluster("Licenses=lic:3");
    let holder = rig.submit("license=1 minutes=5");
    let ids = rig.together("license=2 : license=1");
    assert!(ids.iter().all(|&id| rig.record(id).is_pending() && rig.planned(id) == Some(360)));
    rig.finish(holder, 0);
    assert_eq!(ids.map(|id| rig.status(id)), ["RUNNING"; 2]);
}

#[test]
fn a_hold_on_one_component_is_the_reason_of_all() {
    let mut rig = cluster("");
    let ids = rig.together("hold :");
    rig.act(1, "1+0", JobAction::Release).unwrap();
    assert_eq!(ids.map(|id| rig.status(id)), ["JobHeldUser"; 2]);
    assert!(rig.scheduler.state().headline(&user(1), rig.record(ids[0]), rig.now).contains("together with 1+1"));
    assert!(rig.act(1, "1+1", JobAction::Cancel).is_err());
    rig.act(1, "1+1", JobAction::Release).unwrap();
    assert_eq!(ids.map(|id| rig.status(id)), ["RUNNING"; 2]);
}

#[test]
fn a_lost_node_requeues_all_and_the_scripts_end_ends_all() {
    let mut rig = cluster("");
    let (ids, after) = (rig.together(":"), rig.submit("after=afterok:1"));
    let nodes = vec![rig.nodes(ids[1]).into()];
    let edit = NodeEdit { nodes, state: Some(NodeChange::Down), reason: Some("test".into()), ..NodeEdit::default() };
    rig.scheduler.edit_nodes(&user(0), edit).unwrap();
    rig.settle();
    assert_eq!(ids.map(|id| (rig.status(id), rig.record(id).restarts)), [("RUNNING".into(), 1), ("RUNNING".into(), 1)]);
    rig.finish(ids[0], 0);
    assert_eq!([ids[0], ids[1], after].map(|id| rig.status(id)), ["COMPLETED", "COMPLETED", "RUNNING"]);
}

#[test]
fn an_offset_names_no_job_but_a_component() {
    let mut rig = cluster("");
    let plain = [rig.submit(""), rig.submit("")];
    assert_eq!(rig.act(1, "1+1", JobAction::Cancel).unwrap_err().kind, FailureKind::NoSuchJob);
    assert_eq!(plain.map(|id| rig.status(id)), ["RUNNING"; 2]);
}

#[test]
fn followers_fail_with_the_script_and_do_not_go_alone() {
    let mut rig = cluster("");
    let ids = rig.together(":");
    rig.finish(ids[0], 3);
    assert_eq!(
        ids.map(|id| (rig.status(id), rig.record(id).exit().code)),
        [("FAILED".into(), 3), ("FAILED".into(), 3)]
    );
    assert!(rig.act(1, "1+0", JobAction::Requeue(None)).is_err() && rig.act(1, "2", JobAction::Requeue(None)).is_err());
    rig.act(1, "1", JobAction::Requeue(None)).unwrap();
    rig.act(1, "1+1", JobAction::Cancel).unwrap();
    assert!(rig.act(1, "1", JobAction::Requeue(None)).unwrap_err().detail.contains("has ended"));

    let ids = rig.together("hold : name=second");
    let (token, filter) = (rig.token(), JobFilter { names: vec!["second".into()], ..JobFilter::default() });
    assert_eq!(rig.scheduler.act(&user(1), token, &filter, &JobAction::Cancel, &[]).len(), 1);
    assert_eq!(ids.map(|id| rig.status(id)), ["JobHeldUser"; 2]);
}
