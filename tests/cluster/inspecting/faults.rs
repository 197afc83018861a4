//! What goes wrong on small clusters, and what the user is shown instead.

use super::{FOREVER, assert_prints};
use crate::harness::Cluster;

#[test]
fn a_job_kept_waiting_by_one_that_took_all_memory_is_told_the_setting() {
    let cluster = Cluster::with("NodeName=c1 CPUs=8 RealMemory=16000\nDefMemPerCPU=0");
    cluster.await_state(cluster.submit(FOREVER), "RUNNING");
    cluster.submit(FOREVER);
    assert_prints(&cluster, &[("squeue -h -S i -o '%T %r'", "RUNNING None\nPENDING Resources")]);
    assert_prints(&cluster, &[("sinfo -h -O CPUsState:/,AllocMem:", "1/7/0/8/16000")]);
    let why = cluster.ok("rota why 2");
    assert!(why.contains("memory") && why.contains("DefMemPerCPU"), "{why}");
}

#[test]
fn a_job_whose_parent_failed_names_it_and_is_easily_cleared() {
    let cluster = Cluster::start();
    cluster.submit("-H --wrap false");
    cluster.submit("-H --wrap true");
    cluster.submit("-d afterok:1:2 --wrap true");
    cluster.submit("-d afterok:3 --wrap true");
    cluster.ok("scontrol release 1");
    cluster
        .await_output("squeue -h -j 3 -o '%r %E'", "DependencyNeverSatisfied afterok:1(failed),afterok:2(unfulfilled)");
    let why = cluster.ok("rota why 3");
    assert!(why.contains("job 1 to succeed") && why.contains("`scancel 3 4`"), "{why}");
    cluster.ok("scontrol update job 3 dependency=");
    cluster.await_state(4, "COMPLETED");
}

#[test]
fn parsable_output_is_never_clipped() {
    let cluster = Cluster::start();
    let tasks = (2..32).map(|task| (task * task).to_string()).collect::<Vec<_>>().join(",");
    cluster.submit(&format!("-H -J a-name-of-some-length -a {tasks} --wrap true"));
    assert_prints(&cluster, &[("squeue -h -o %i", &format!("1_[{tasks}]"))]);
    cluster.ok("scancel 1");
    let uid = cluster.ok("id -u");
    assert_prints(
        &cluster,
        &[
            ("sacct -j 1 -n -o state", "CANCELLED+ "),
            (
                "sacct -j 1 -nP -o jobid%5,jobname%5,state%5",
                &format!("1_[{tasks}]|a-name-of-some-length|CANCELLED by {uid}"),
            ),
        ],
    );
}

#[test]
fn a_job_that_crosses_midnight_is_found_from_either_side() {
    let cluster = Cluster::start();
    cluster.await_state(cluster.submit("--wrap 'await test -e go'"), "RUNNING");
    let started: i64 = cluster.ok("SLURM_TIME_FORMAT=%s squeue -h -o %S").parse().unwrap();
    cluster.await_output(&format!("echo $(($(date +%s) > {started} + 3))"), "1");
    cluster.write("go", "");
    cluster.await_state(1, "COMPLETED");
    // In this time zone, midnight fell two seconds into the job.
    let west = (started + 2) % 86_400;
    let zone = format!("TZ=XXX+{}:{:02}:{:02}", west / 3600, west / 60 % 60, west % 60);
    let (ids, today) = ("sacct -X -nP -o jobid", format!("$({zone} date +%F)"));
    assert_prints(
        &cluster,
        &[
            (&format!("{zone} sacct -X -nP -o start | cut -dT -f2"), "23:59:58"),
            (&format!("{zone} {ids}"), "1"),
            (&format!("{zone} {ids} -S 2020-01-01 -E {today}"), "1"),
            (&format!("{zone} {ids} -S {today} -E {today}T00:00:01"), "1"),
            (&format!("{zone} {ids} -S now+1minute"), ""),
        ],
    );
}

#[test]
fn a_job_is_found_by_id_long_after_the_queue_has_forgotten_it() {
    let cluster = Cluster::with("MinJobAge=1");
    cluster.submit("--wrap true");
    cluster.await_output("squeue -h -t all", "");
    assert_prints(&cluster, &[("sacct -j 1 -X -nP -o jobid,state", "1|COMPLETED")]);
}
