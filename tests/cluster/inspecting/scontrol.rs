//! `scontrol` and `sdiag`.

use serde_json::json;

use super::{assert_prints, busy_cluster, cluster, json};
use crate::harness::Cluster;

#[test]
fn ping_says_down_without_a_controller_and_hostlists_need_none() {
    let cluster = Cluster::stopped();
    let ran = cluster.run("scontrol ping");
    assert!(ran.status == 1 && ran.stdout.ends_with(" is DOWN\n"), "{ran:?}");
    cluster.configure("SlurmctldHost=head.invalid\nSlurmctldHost=spare.invalid");
    let named = "Slurmctld(primary) at head.invalid is DOWN\nSlurmctld(backup1) at spare.invalid is DOWN\n";
    assert_eq!(cluster.run("scontrol ping").stdout, named);
    assert_prints(
        &cluster,
        &[
            ("scontrol show hostlist n3,n1,n2", "n[3,1-2]"),
            ("printf 'n10\\nn9\\n' >hosts; scontrol show hostlistsorted $PWD/hosts", "n[9-10]"),
            ("SLURM_JOB_NODELIST='a[08-09]' scontrol show hostnames", "a08\na09"),
            ("printf 'show hostn a[1-2]\\r\\nquit\\nbogus\\n' | scontrol", "a1\na2"),
        ],
    );
}

#[test]
fn loose_spellings_mean_the_same() {
    let cluster = busy_cluster();
    for show in ["show job 1", "show jobid=1", "SHOW JOBS 1", "sho j 1"] {
        assert_eq!(cluster.ok(&format!("scontrol {show} | head -n 1")), "JobId=1 JobName=train");
    }
    let updates = ["update JobId=3 TimeLimit=", "update job 3 timel=", "upd partition=main JOB=3 timelimit "];
    for (minutes, update) in (10..).zip(updates) {
        cluster.ok(&format!("scontrol {update}{minutes}"));
        assert_eq!(cluster.ok("squeue -h -j 3 -o %l"), format!("{minutes}:00"));
    }
    assert!(cluster.fails("scontrol update job 3 time=5").contains("could be any of: TimeLimit, TimeMin"));
}

#[test]
fn a_command_that_names_no_job_touches_none() {
    let cluster = busy_cluster();
    for line in ["release", "release ''", "release name=", "requeue incomplete", "update jobid= comment=x"] {
        cluster.fails(&format!("scontrol {line}"));
    }
    assert_prints(&cluster, &[("squeue -h -o '%r %k'", "None note\nJobHeldUser (null)")]);
    assert!(cluster.fails("scontrol hold 3,99").contains("Invalid job id specified for job 99"));
}

#[test]
fn details_say_what_a_job_holds_on_each_node() {
    let held = "   JOB_GRES=gpu:a100:2\n     Nodes=g1 CPU_IDs=0-3 Mem=2048 GRES=gpu:a100:2(IDX:0-1)";
    assert_prints(&busy_cluster(), &[("scontrol -dd show job 1 | grep GRES", held)]);
}

#[test]
fn partitions_are_created_changed_and_deleted() {
    let cluster = cluster("");
    cluster.ok("scontrol create partitionname=debug nodes=c1 maxt=30");
    cluster.ok("scontrol update part debug nodes+=g1 state=down");
    assert_prints(&cluster, &[("sinfo -h -p debug -o '%a %l %N'", "down 30:00 c1,g1")]);
    cluster.ok("scontrol delete partition debug");
    assert_eq!(cluster.run("scontrol show partition debug").stdout, "Partition debug not found\n");
}

#[test]
fn reservations_are_created_changed_and_deleted() {
    let cluster = cluster("");
    let create = "scontrol create reservation=course start=2090-01-02T03:00 dur=60 nodes=c1 user=$USER flags=daily";
    let table = "RESV_NAME     STATE           START_TIME             END_TIME     DURATION  NODELIST
course     INACTIVE  2090-01-02T03:00:00  2090-01-02T04:30:00     01:30:00  c[1-2]";
    assert_prints(
        &cluster,
        &[
            (create, "Reservation created: course"),
            ("scontrol update res course nodes+=c2 duration+=30 flags=maint", "Reservation updated."),
            ("sinfo -T", table),
            ("scontrol show res | grep -o 'Flags=.*'", "Flags=MAINT,DAILY,SPEC_NODES"),
            ("scontrol delete ReservationName=course; scontrol show res", "No reservations in the system"),
        ],
    );
    assert!(cluster.fails("scontrol create reservation flags=sticky").contains("no flag `sticky`"));
}

#[test]
fn every_kind_of_record_has_json() {
    let cluster = busy_cluster();
    let cases = [
        ("scontrol --json show job 1", "/jobs/0/time_limit/number", json!(90)),
        ("scontrol --json show job 3", "/jobs/0/array_task_string", json!("1-4%2")),
        ("scontrol --json show job 2", "/jobs/0/exit_code/return_code/number", json!(3)),
        ("scontrol --json show step 1", "/steps/0/id", json!("1.batch")),
        ("scontrol --json show node g1", "/nodes/0/gres_used", json!("gpu:a100:2(IDX:0-1)")),
        ("scontrol --json show partition gpu", "/partitions/0/maximums/nodes/infinite", json!(true)),
        ("scontrol --json ping", "/pings/0/pinged", json!("UP")),
        ("sacct --json -j 2", "/jobs/0/steps/0/step/id", json!("2.batch")),
        ("sdiag --json", "/statistics/jobs_started", json!(2)),
    ];
    for (line, path, expected) in cases {
        assert_eq!(json(&cluster, line).pointer(path), Some(&expected), "{line}");
    }
}

#[test]
fn wait_job_outlasts_the_controllers_prolog() {
    let cluster = Cluster::with("PrologSlurmctld={work}/prolog");
    cluster.script("prolog", &format!("until [ -e {} ]; do sleep 0.05; done", cluster.path("go").display()));
    let job = cluster.submit("--wrap 'await false'");
    cluster.await_output(&format!("squeue -h -j {job} -o %T"), "CONFIGURING");
    let waiting = cluster.spawn(&format!("scontrol wait_job {job} 2>&1 && squeue -h -j {job} -o %T"));
    cluster.write("go", "");
    assert_eq!(waiting.wait().stdout, format!("scontrol: Nodes are ready for job {job}\nRUNNING\n"));
    let held = cluster.submit("--hold --wrap true");
    assert!(cluster.fails(&format!("scontrol wait_job {held}")).contains("no longer running"));
    assert!(cluster.fails("scontrol wait_job 99").contains("Problem running job 99"));
}
