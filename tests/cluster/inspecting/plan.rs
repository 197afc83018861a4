//! `rota plan`.

use super::{FOREVER, json};
use crate::harness::Cluster;

/// Half of `c1` is in use for two hours, and a job that needs all of it waits.
fn cluster_with_a_gap() -> Cluster {
    let cluster = Cluster::with("NodeName=c1 CPUs=8 RealMemory=8192\nSchedulerParameters=duration_offset=0");
    cluster.await_state(cluster.submit(&format!("-J first -c 4 --mem=1G -t 2:00:00 {FOREVER}")), "RUNNING");
    cluster.submit(&format!("-J wide -c 8 --mem=1G -t 1:00:00 {FOREVER}"));
    cluster
}

#[test]
fn the_picture_shows_what_runs_what_is_planned_and_what_is_free() {
    let text = cluster_with_a_gap().ok("rota plan -t 4:00:00");
    let lines: Vec<_> = text.lines().collect();
    let part = |symbol: &str, columns| symbol.repeat(columns);
    assert_eq!(lines[0], "NODES CPUS now         +1h         +2h         +3h         +4h");
    assert_eq!(lines[1], format!("c1       8 {}{}{}", part("A", 24), part("a", 12), part(".", 12)));
    assert_eq!(lines[4].trim(), [part(".", 24), part("a", 12), part(".", 12)].concat());
    assert!(lines.iter().any(|line| line.starts_with("a planned  2 ") && line.contains("wide")), "{text}");
    assert!(text.contains("c1    4 CPUs, 7G for up to ") && !text.contains('\x1b'), "{text}");
}

#[test]
fn a_job_that_fits_a_gap_starts_and_a_longer_one_does_not() {
    let cluster = cluster_with_a_gap();
    let gap = &json(&cluster, "rota plan --json")["nodes"][0]["gaps"][0];
    let (cpus, minutes) = (&gap["resources"]["cpus"], gap["longest_seconds"].as_i64().unwrap() / 60);
    let too_long = cluster.submit(&format!("-c {cpus} -t {} {FOREVER}", minutes + 1));
    // The gap shrinks as the test runs.
    cluster.await_state(cluster.submit(&format!("-c {cpus} -t {} {FOREVER}", minutes - 2)), "RUNNING");
    cluster.await_state(too_long, "PENDING");
}

#[test]
fn an_unknown_node_is_refused() {
    assert!(Cluster::start().fails("rota plan -w c9").contains("no node `c9`"));
}

#[test]
fn every_task_has_one_expected_start_in_squeue_why_and_the_plan() {
    let cluster = cluster_with_a_gap();
    let array = cluster.submit(&format!("-a 1-3 -d afterok:2 -c 8 --mem=1G -t 1:00:00 {FOREVER}"));
    let starts = |options: &str| -> Vec<i64> {
        let text = cluster.ok(&format!("SLURM_TIME_FORMAT=%s squeue -h --start -o %S {options}"));
        text.lines().map(|line| line.parse().unwrap()).collect()
    };
    let all = starts("-r");
    assert_eq!(Vec::from_iter(all.iter().map(|start| start - all[0])), [0, 3600, 7200, 10_800]);
    assert_eq!(starts(&format!("-j {array}_2")), [all[2]]);
    let why = &json(&cluster, &format!("rota why {array}_3 --json"))["waiting"];
    assert_eq!((&why["plan"]["start"], &why["likely_start"]), (&all[3].into(), &all[3].into()));
    let last = &json(&cluster, "rota plan --json")["nodes"][0]["slots"][4];
    assert_eq!((&last["id"], &last["start"]), (&format!("{array}_3").into(), &all[3].into()));
}
