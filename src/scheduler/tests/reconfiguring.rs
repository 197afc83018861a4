//! Renaming, removing and shrinking what jobs hold or ask for.

use std::sync::Arc;

use super::*;
use crate::model::GPU;
use crate::model::edits::NodeEdit;
use crate::scheduler::{Record, RecordKey};

fn text(node: &str) -> String {
    format!(
        "SlurmdParameters=config_overrides\nGresTypes=gpu,shard,fpga,card\nSelectTypeParameters=CR_CPU\n{node}\n\
         PartitionName=main Nodes=ALL Default=YES"
    )
}

/// A node's `Gres=`, and its gres.conf.
type Line<'a> = (&'a str, &'a str);

fn node((gres, devices): Line) -> Rig {
    Rig::new(&text(&format!("NodeName=n1 CPUs=8 Gres={gres}")), devices)
}

fn reconfigure(rig: &mut Rig, slurm_conf: &str, gres_conf: &str) {
    let config = crate::config::from_text(&text(slurm_conf), gres_conf).unwrap().config;
    rig.scheduler.reconfigure(&user(0), Arc::new(config)).unwrap();
    rig.settle();
}

fn change(rig: &mut Rig, (gres, devices): Line) {
    reconfigure(rig, &format!("NodeName=n1 CPUs=8 Gres={gres}"), devices);
}

const FOUR: Line = ("gpu:a:4", "Name=gpu Type=a File=/dev/nvidia[0-3]");

#[test]
fn devices_stay_taken_whatever_their_type_is_called() {
    let split = "Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia[1-3]";
    for line in [
        ("gpu:b:4", "Name=gpu Type=b File=/dev/nvidia[0-3]"),
        ("gpu:4", "Name=gpu File=/dev/nvidia[0-3]"),
        ("gpu:a:1,gpu:b:3", split),
    ] {
        let mut rig = node(FOUR);
        rig.submit("gpus=2");
        change(&mut rig, line);
        let (fits, waits) = (rig.submit("gpus=2"), rig.submit("gpus=1"));
        assert_eq!(rig.record(fits).run().unwrap().nodes[0].devices(GPU).to_string(), "2-3");
        assert_eq!(rig.status(waits), "Resources");
        assert_eq!(rig.scheduler.state().outgrown(), [""; 0]);
    }
}

#[test]
fn devices_that_cannot_be_told_apart_any_more_wait_for_the_jobs_that_may_hold_them() {
    let shards = ("gpu:a:4,shard:8", "Name=gpu Type=a File=/dev/nvidia[0-3]\nName=shard Count=8");
    let as_cards = ("card:4", "Name=card File=/dev/nvidia[0-3]");
    let changes = [
        (FOUR, "gpus=2", ("gpu:a:3", "Name=gpu Type=a File=/dev/nvidia[1-3]"), GPU),
        (FOUR, "gpus=2", ("gpu:a:1", "Name=gpu Type=a File=/dev/nvidia0"), GPU),
        (FOUR, "gpus=2", as_cards, "card"),
        (shards, "shards=1", FOUR, GPU),
        (("fpga:x:2", ""), "gres=fpga", ("fpga:y:2", ""), "fpga"),
        (("fpga:x:2", ""), "gres=fpga", ("fpga:x:1,fpga:y:1", ""), "fpga"),
        (("fpga:2", ""), "gres=fpga", ("card:2", ""), "card"),
    ];
    for (before, held, after, name) in changes {
        let mut rig = node(before);
        let holder = rig.submit(held);
        change(&mut rig, after);
        let (waits, plain) = (rig.submit(&format!("gres={name}")), rig.submit(""));
        assert_eq!([rig.status(waits), rig.status(plain)], ["Resources", "RUNNING"], "{after:?}");
        assert!(rig.scheduler.state().outgrown()[0].contains("of n1 that have changed"));
        rig.finish(holder, 0);
        assert_eq!(rig.status(waits), "RUNNING");
    }
}

#[test]
fn a_grant_without_a_checksum_gets_one_before_the_next_change() {
    let mut rig = node(FOUR);
    let id = rig.submit("gpus=2");
    let job = rig.record(id).clone();
    rig.scheduler.amend(&job, |run| run.nodes[0].gres[0].checksum = 0);
    change(&mut rig, FOUR);
    assert_eq!(*rig.record(id), job);
}

#[test]
fn an_exclusive_job_keeps_a_node_that_gains_cpus() {
    let mut rig = node(FOUR);
    rig.submit("exclusive");
    reconfigure(&mut rig, "NodeName=n1 CPUs=16", "");
    let neighbour = rig.submit("");
    assert_eq!(rig.status(neighbour), "Resources");
    rig.act(0, "1", JobAction::Suspend).unwrap();
    rig.act(0, "1", JobAction::Resume).unwrap();
    assert_eq!([rig.status(JobId(1)), rig.status(neighbour)], ["SUSPENDED", "RUNNING"]);
}

#[test]
fn a_suspended_job_resumes_on_a_node_that_has_lost_cpus() {
    let mut rig = node(FOUR);
    let id = rig.submit("cpus=8");
    rig.act(0, "1", JobAction::Suspend).unwrap();
    reconfigure(&mut rig, "NodeName=n1 CPUs=4", "");
    rig.act(0, "1", JobAction::Resume).unwrap();
    assert_eq!(rig.status(id), "RUNNING");
}

#[test]
fn a_job_does_not_start_without_a_licence_that_is_gone() {
    for left in ["", "Licenses=lic:1", "Licenses=other:2"] {
        let mut rig = Rig::new(&text("Licenses=lic:2\nNodeName=n1 CPUs=8"), "");
        let (holder, waits) = (rig.submit("license=2"), rig.submit("license=2"));
        reconfigure(&mut rig, &format!("{left}\nNodeName=n1 CPUs=8"), "");
        rig.finish(holder, 0);
        assert_eq!(rig.status(waits), "Licenses");
        let headline = rig.scheduler.state().headline(&user(1), rig.record(waits), rig.now);
        assert_eq!(headline, "it asks for more of the licence lic than the cluster now has");
        reconfigure(&mut rig, "Licenses=lic:2\nNodeName=n1 CPUs=8", "");
        assert_eq!(rig.status(waits), "RUNNING");
    }
}

#[test]
fn a_job_does_not_start_without_a_node_or_a_device_that_is_gone() {
    for words in ["on=n2", "nodes=2 on=n2", "gpus=1"] {
        let mut rig = Rig::new(&text("NodeName=n[1-3] Gres=gpu:1"), "");
        let id = rig.submit(&format!("hold {words}"));
        reconfigure(&mut rig, "NodeName=n[1,3]", "");
        rig.act(1, "1", JobAction::Release).unwrap();
        assert_eq!(rig.status(id), "BadConstraints", "{words}");
    }
}

#[test]
fn an_amendment_that_the_file_has_outdated_leaves_the_store() {
    let mut rig = Rig::new(&text("NodeName=n1 CPUs=8"), "");
    let edit =
        NodeEdit { nodes: vec!["n1".into()], settings: vec![("Weight".into(), "5".into())], ..NodeEdit::default() };
    rig.scheduler.edit_nodes(&user(0), edit).unwrap();
    let config = crate::config::from_text(&text("NodeName=n1 CPUs=4"), "").unwrap().config;
    rig.scheduler.reconfigure(&user(0), Arc::new(config)).unwrap();
    let (changes, _) = rig.scheduler.take_output();
    assert!(
        matches!(&changes.records[&RecordKey::Amendments], Some(Record::Amendments(kept)) if kept.nodes.is_empty())
    );
}
