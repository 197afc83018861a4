//! Which jobs may share a node or a socket, and which node comes first.

use super::*;
use crate::model::text::constraint;
use crate::model::{Mcs, Sharing};

const NODES: &str = "SelectTypeParameters=CR_Core\nNodeName=n[1-2] Sockets=2 CoresPerSocket=4 RealMemory=1000
NodeName=n3 Sockets=2 CoresPerSocket=4 RealMemory=1000 Features=big\nPartitionName=main Nodes=ALL Default=YES";

fn labelled(rig: &mut Rig, uid: u32, label: Option<&str>, exclusive: bool) -> Result<JobId, Failure> {
    let mut new = job("on=n1");
    new.spec.needs.mcs = Some(Box::new(Mcs { label: label.map(Into::into), exclusive }));
    new.spec.needs.sharing = if exclusive { Sharing::Exclusive } else { Sharing::Default };
    rig.enqueue(uid, new).inspect(|_| rig.settle())
}

#[test]
fn a_label_keeps_other_labels_off_its_node_and_lets_its_own_in() {
    let mut rig = Rig::new(&format!("MCSPlugin=mcs/label\n{NODES}"), "");
    let first = labelled(&mut rig, 1, Some("red"), true).unwrap();
    let (same, other) = (labelled(&mut rig, 2, Some("red"), false), labelled(&mut rig, 1, Some("blue"), false));
    let jobs = [first, same.unwrap(), other.unwrap(), rig.submit("on=n1")];
    assert_eq!(jobs.map(|id| rig.status(id) == "RUNNING"), [true, true, false, false]);
    rig.finish(first, 0);
    assert_eq!(jobs.map(|id| rig.status(id) == "RUNNING"), [false, true, true, true]);
}

#[test]
fn a_label_has_to_be_the_users_own() {
    let mut rig = Rig::new(&format!("MCSPlugin=mcs/user\nMCSParameters=enforced,select\n{NODES}"), "");
    assert_eq!(labelled(&mut rig, 1, Some("user2"), false).unwrap_err().detail, "--mcs-label may be: user1");
    let jobs = [1, 2, 1].map(|uid| rig.submit_as(uid, "on=n1"));
    assert_eq!(rig.record(jobs[0]).spec.needs.mcs_label().unwrap(), "user1");
    assert_eq!([jobs[0], jobs[1]].map(|id| rig.status(id) == "RUNNING"), [true, false]);
}

#[test]
fn without_a_plugin_exclusive_by_label_takes_the_whole_node() {
    let mut rig = Rig::new(NODES, "");
    let id = labelled(&mut rig, 1, Some("red"), true).unwrap();
    assert_eq!((rig.record(id).run().unwrap().tres.cpus, rig.record(id).spec.needs.mcs_label()), (8, None));
}

#[test]
fn a_partition_leaves_part_of_each_socket_to_others() {
    let mut rig = Rig::new(&format!("{NODES}\nPartitionName=cpu Nodes=n1 MaxCPUsPerSocket=3"), "");
    let cpus = |rig: &Rig, id| rig.record(id).run().map(|run| run.nodes[0].cpus.to_string());
    assert!(rig.enqueue(1, job("partition=cpu cpus=7")).is_err());
    let first = rig.submit("partition=cpu cpus=4");
    assert_eq!(cpus(&rig, first).unwrap(), "0-2,4");
    rig.finish(first, 0);

    // With one socket full, the node has four CPUs free and the partition may use three.
    let (other, wide) = (rig.submit("on=n1 cpus=4"), rig.submit("partition=cpu cpus=4"));
    assert_eq!((cpus(&rig, other).unwrap().as_str(), cpus(&rig, wide)), ("0-3", None));
    rig.finish(other, 0);
    assert_eq!(cpus(&rig, wide).unwrap(), "0-2,4");
}

#[test]
fn the_script_runs_on_a_node_with_the_batch_features_if_the_job_has_one() {
    let mut rig = Rig::new(NODES, "");
    let nodes = ["nodes=3", "on=n1,n2"].map(|words| {
        let mut new = job(words);
        new.spec.batch_features = Some(Box::new(constraint::parse("big").unwrap()));
        let id = rig.enqueue(1, new).unwrap();
        rig.settle();
        rig.nodes(id)
    });
    assert_eq!(nodes, ["n[3,1-2]", "n[1-2]"]);
}
