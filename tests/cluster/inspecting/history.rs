//! `sacct`.

use super::{FOREVER, assert_prints, busy_cluster};
use crate::harness::Cluster;

#[test]
fn records_are_filtered() {
    let cases = [
        ("-s R", "1"),
        ("-s F -S now-1hour -E now", "2"),
        ("-r gpu", "1"),
        ("-N c1", "2"),
        ("-I 2-8", "1"),
        ("-k 90", "1"),
        ("-M other", ""),
        ("-j 3_2", "3_2"),
        ("-j 3 --array", "3_1\n3_2\n3_3\n3_4"),
    ];
    let cluster = busy_cluster();
    for (options, expected) in cases {
        assert_eq!(cluster.ok(&format!("sacct -XnP -o jobid {options}")), expected, "{options}");
    }
    assert!(cluster.fails("sacct -S now -E now-1hour").contains("is after end time"));
    assert!(cluster.fails("sacct -s FAILD").contains("did you mean FAILED?"));
    assert!(cluster.fails("sacct -u no-such-user").contains("Invalid user id: no-such-user"));
}

#[test]
fn a_cancelled_job_has_no_exit_of_its_own_and_its_script_has() {
    let cluster = Cluster::start();
    cluster.submit("--wrap 'touch started; exec sleep 600'");
    cluster.await_file("started", "");
    cluster.ok("scancel 1");
    cluster.await_state(1, "CANCELLED");
    assert_prints(&cluster, &[("sacct -nP -o exitcode,state | cut -d' ' -f1", "0:0|CANCELLED\n0:15|CANCELLED")]);
}

#[test]
fn each_attempt_of_a_requeued_job_is_kept() {
    let cluster = Cluster::start();
    cluster.await_state(cluster.submit(FOREVER), "RUNNING");
    cluster.ok("scontrol requeuehold 1");
    cluster.await_state(1, "PENDING");
    let attempts = "sacct -j 1 -XnP -o state,restarts";
    assert_prints(&cluster, &[(attempts, "PENDING|1"), (&format!("{attempts} -D"), "REQUEUED|0\nPENDING|1")]);
}

#[test]
fn peak_memory_and_cpu_time_are_recorded() {
    let cluster = Cluster::start();
    cluster.await_state(cluster.submit("--wrap 'dd if=/dev/zero of=/dev/null bs=40M count=4'"), "COMPLETED");
    let peak: u64 = cluster.ok("sacct -j 1.batch -nP --noconvert -o maxrss").parse().unwrap();
    assert!((40 << 20..100 << 20).contains(&peak), "{peak}");
    assert_ne!(cluster.ok("sacct -XnP -o totalcpu"), "00:00:00");
}
