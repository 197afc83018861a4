use super::*;
use crate::model::edits::JobEdit;
use crate::model::{JobState, NodeCount};

#[test]
fn nodes_that_are_given_back_go_to_a_waiting_job_and_stay_in_the_record() {
    let mut rig = Rig::new("NodeName=n[1-3] CPUs=2 RealMemory=9\nPartitionName=main Nodes=ALL Default=YES", "");
    let (wide, waiting) = (rig.submit("nodes=3 exclusive"), rig.submit("nodes=2"));
    let update = |edit| JobAction::Update(vec![edit]);
    rig.wait(100);
    assert!(rig.act(1, "1", update(JobEdit::RequiredNodes(vec!["n2".into()]))).is_err());
    rig.act(1, "1", update(JobEdit::Nodes(NodeCount { min: 1, max: 1 }))).unwrap();
    assert_eq!([rig.nodes(wide), rig.nodes(waiting)], ["n1", "n[2-3]"]);
    assert!(rig.act(1, "1", update(JobEdit::Nodes(NodeCount { min: 2, max: 2 }))).is_err());
    rig.wait(50);
    rig.finish(wide, 0);
    let shown = |job: &Job| (job.state(), job.elapsed(rig.now), job.run().unwrap().tres.cpus);
    let sizes = Vec::from_iter(rig.record(wide).sizes().iter().map(shown));
    assert_eq!(sizes, [(JobState::Resizing, 100, 6), (JobState::Completed, 50, 2)]);
    rig.act(1, "1", JobAction::Requeue(None)).unwrap();
    assert_eq!(rig.record(wide).terms.requested.nodes, 3);
}
