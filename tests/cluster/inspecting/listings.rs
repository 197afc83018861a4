//! `squeue` and `sinfo`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{FOREVER, assert_prints, busy_cluster, cluster, json};

#[test]
fn squeue_filters_sorts_and_narrows_arrays() {
    let header = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)";
    assert_prints(
        &busy_cluster(),
        &[
            ("squeue -t CA", header),
            ("squeue -h -o '%i %R'", "1 g1\n3_[1-4%2] (JobHeldUser)"),
            ("squeue -h -t all -S -j -o %j", "train\nsweep\nbroken"),
            ("squeue -h -j 3_2 -o %i", "3_2"),
            ("squeue -h -j 3_2,3_4 -o %i", "3_[2,4%2]"),
            ("squeue -h -w g1 --me -o %i", "1"),
            ("squeue -h --notme", ""),
            ("SQUEUE_FORMAT=%j SQUEUE_STATES=pd squeue", "NAME\nsweep"),
            ("SLURM_TIME_FORMAT=at-%C squeue -h -j 1 -o %V", "at-20"),
            ("squeue -s -h -o '%i %N'", "1.batch g1"),
        ],
    );
}

#[test]
fn a_waiting_job_shows_the_nodes_that_its_cpus_take() {
    let cluster = cluster("");
    cluster.submit("-H -n 12 -t 1-12 --wrap true");
    assert_prints(&cluster, &[("squeue -h -o '%D %.9l'", "2 1-12:00:00")]);
}

#[test]
fn waiting_tasks_that_were_changed_apart_are_listed_with_the_rest() {
    let cluster = cluster("");
    cluster.submit("-a 1-6 --begin=now+1day --wrap true");
    cluster.ok("scontrol uhold 1_2 && scontrol update job 1_5 name=other");
    let together = "1_5 BeginTime\n1_[1-4,6] BeginTime,JobHeldUser";
    assert_prints(&cluster, &[("squeue -h -S j -o '%i %r'", together), ("squeue -h -j 1_2 -o %r", "JobHeldUser")]);
}

#[test]
fn a_misspelling_is_named() {
    let cluster = busy_cluster();
    assert!(cluster.fails("squeue -t runing").contains("Invalid job state specified: runing"));
    assert!(cluster.fails("squeue -w c9").contains("Invalid node name c9"));
    assert!(cluster.fails("squeue -M other").contains("this cluster is test"));
    assert!(cluster.fails("sinfo -t idel").contains("Bad state string"));
    assert!(cluster.run("squeue -O jobid,partiton").stderr.contains("did you mean `Partition`?"));
}

#[test]
fn a_jobs_name_forges_no_line_and_steers_no_terminal() {
    let cluster = cluster("");
    cluster.submit("-H -J $'a\\e[2Jb' --comment=$'x\\n   JobState=RUNNING' --wrap true");
    for line in ["squeue -o '%j %k'", "sacct -j 1 -P -o jobname,comment,submitline", "scontrol show job"] {
        let text = cluster.ok(line);
        assert!(text.contains("a?[2Jb") && !text.contains('\x1b') && !text.contains("\n   JobState=RUNNING"), "{text}");
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let cluster = cluster("");
    cluster.submit("-H -a 0-999 --wrap true");
    let ran = cluster.run("set -o pipefail; squeue -r -o %.500i | head -n 1 >/dev/null");
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
}

#[test]
fn every_field_of_every_command_prints() {
    let cluster = busy_cluster();
    for command in ["squeue -t all", "squeue -s", "sinfo"] {
        let ran = cluster.run(&format!("{command} -O $({command} --helpFormat | xargs | tr ' ' ,); {command} -o %all"));
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""), "{command}");
    }
    assert_eq!(
        cluster.ok("sacct -j 1,2,3 -P -o all | awk -F'|' '{ print NF }' | uniq"),
        cluster.ok("sacct -e | wc -w")
    );
}

#[test]
fn sinfo_groups_nodes_by_what_it_shows() {
    let cluster = cluster("");
    cluster.await_state(cluster.submit(&format!("-w c1 --exclusive {FOREVER}")), "RUNNING");
    cluster.ok("scontrol update node g1 state drain reason 'bad fan'");
    let summary = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
main*        up 2-00:00:00      1  alloc c1
main*        up 2-00:00:00      1   idle c2
gpu          up 1-00:00:00      1  drain g1";
    assert_prints(
        &cluster,
        &[
            ("sinfo", summary),
            ("sinfo -h -o '%N %c %m %F %C'", "c[1-2],g1 8+ 16000+ 1/1/1/3 8/8/16/32"),
            ("sinfo -h -e -o '%N %c'", "c[1-2] 8\ng1 16"),
            ("sinfo -h -t 'idle&drain' -o '%R %D %t'", "main 0 n/a\ngpu 1 drain"),
            ("sinfo -h -R -o '%E %u %N'", "bad fan $USER g1"),
        ],
    );
    let drained = &json(&cluster, "sinfo --json -p gpu")["sinfo"][0];
    assert_eq!((&drained["node"]["state"], &drained["cpus"]["other"]), (&json!(["IDLE", "DRAIN"]), &json!(16)));
    cluster.stop_daemon("c2", Signal::SIGKILL);
    cluster.await_output("sinfo -h -d -o '%N %t'", "c2 idle*");
}
