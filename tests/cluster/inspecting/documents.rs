//! `--yaml`, and the file that `scontrol write config` makes.

use super::{busy_cluster, cluster};

#[test]
fn yaml_is_the_json_document_and_keeps_text_as_text() {
    let cluster = busy_cluster();
    cluster.ok("scontrol update job=1 name=no comment='a: #b'");
    let job = cluster.ok("squeue --yaml -j 1");
    for line in ["job_id: 1", "name: \"no\"", "comment: \"a: #b\""] {
        assert!(job.lines().any(|each| each.trim_start_matches([' ', '-']) == line), "{line} is not in {job}");
    }
    let cases = [("sinfo", "sinfo"), ("sacct", "jobs"), ("scontrol show node", "nodes"), ("sdiag", "statistics")];
    for (command, key) in cases.into_iter().chain([("sshare", "shares"), ("sacctmgr show qos", "qos")]) {
        assert_eq!(cluster.ok(&format!("{command} --json --yaml | sed -n 1p")), format!("{key}:"));
    }
}

#[test]
fn a_written_configuration_has_what_scontrol_changed() {
    let cluster = cluster("");
    cluster.ok("scontrol update partition=gpu maxtime=7 && scontrol update node=c2 weight=9");
    let said = cluster.ok("scontrol write config saved");
    let text = cluster.read(said.strip_prefix("Slurm config saved to ").unwrap());
    let line = |start| text.lines().find(|line| line.starts_with(start)).unwrap();
    assert!(line("PartitionName=gpu ").contains(" MaxTime=00:07:00") && line("NodeName=c2 ").contains(" Weight=9"));
    assert_eq!(line("ClusterName"), "ClusterName=test");
}
