//! `rota import`.

use nix::sys::signal::SIGKILL;

use super::{Export, me};
use crate::harness::Cluster;

const HISTORY: &str = "sacct -aDnP -S 2023-01-01 -E 2023-12-01 -o jobid,user,state";
const QUEUE: &str = "squeue -h -S i -o '%i %r'";
const USAGE: &str = "sshare -nP -A physics -o rawusage | head -n 1";
const HELD: &str = "PriorityLong=0|Reason=JobHeldUser";

fn cluster() -> Cluster {
    Cluster::with("AccountingStorageEnforce=associations,limits\nPriorityDecayHalfLife=0")
}

#[test]
fn a_site_comes_whole_and_a_second_import_doubles_nothing() {
    let cluster = cluster();
    let export = Export::new(&cluster)
        .used(7200)
        .row("node", "NodeList=c2|StateLong=drained|User=root(0)|Reason=fan")
        .row("partition", "PartitionName=main|Available=up")
        .lines("reservation", "ReservationName=course StartTime=4000000000 EndTime=4000003600 Nodes=c1 Flags=MAGNETIC")
        .row("scrontab", "User=ann|Text=@daily backup")
        .ended(3, "State=REQUEUED")
        .ended(3, "State=FAILED|ExitCode=2:0")
        .row("history", "JobIDRaw=3.0|JobName=step|State=COMPLETED|NodeList=c1")
        .queued(7, &format!(r"{HELD}|Environment=\x01\x00\x00\x00WORD=kept\x00|Arguments=a  b\x00"))
        .queued(8, "HetJobID=8")
        .queued(9, "ArrayTaskID=0-1%1|Dependency=afterok:7(unfulfilled),afternotok:3(unfulfilled)");
    let said = export.import(&cluster, "");
    for part in ["were open: main", "job 8 stays behind: it is heterogeneous", "@daily backup"] {
        assert!(said.contains(part), "{part} is not in: {said}");
    }
    export.import(&cluster, "");
    cluster.stop_daemon("controller", SIGKILL);
    cluster.start_daemon("controller");
    assert_eq!(cluster.ok(HISTORY), "3|gone|REQUEUED\n3|gone|FAILED\n3.0||COMPLETED");
    assert_eq!(cluster.ok(USAGE), "7200");
    assert_eq!(cluster.ok("sreport -nP -t hours user top start=2023-11-01 end=2023-12-01 format=login,used"), "gone|4");
    assert_eq!(cluster.ok("sinfo -hR -o '%N %E'; scontrol show reservation | grep -c MAGNETIC"), "c2 fan\n1");
    assert_eq!(cluster.ok(QUEUE), "7 JobHeldUser\n9_[0-1%1] Dependency");

    cluster.ok("scontrol release 7");
    cluster.await_output(QUEUE, "");
    export.import(&cluster, "");
    assert_eq!((cluster.ok(QUEUE), cluster.read("ran")), ("".into(), "job7 kept a  b\njob9 0\njob9 1\n".into()));
    assert_eq!(cluster.submit("-H -A physics --wrap true"), 51);
}

#[test]
fn a_trial_leaves_the_queue_and_the_switch_replaces_only_what_was_imported() {
    let cluster = cluster();
    let monday = Export::new(&cluster).queued(7, HELD).ended(3, "");
    let limited = format!("User - '{}':MaxJobs=3", me());
    monday.clone().used(600).lines("association", &limited).import(&cluster, "--trial");
    assert_eq!(cluster.ok(QUEUE), "");
    let own = cluster.submit("-A physics -c 4 --wrap 'sleep 1'");
    assert_eq!(own, 20_000_000);
    cluster.await_state(own, "COMPLETED");
    let used_here = cluster.ok(USAGE).parse::<u32>().unwrap() - 600;
    assert!(used_here >= 4);

    monday.used(1200).ended(4, "").import(&cluster, "");
    assert_eq!(cluster.ok(USAGE), (1200 + used_here).to_string());
    assert_eq!(cluster.ok(HISTORY), "3|gone|COMPLETED\n4|gone|COMPLETED");
    assert_eq!(cluster.ok(QUEUE), "7 JobHeldUser");
    assert_eq!(cluster.ok("sacctmgr -nP show assoc format=maxjobs"), "");
}

#[test]
fn a_budget_that_was_spent_stays_spent() {
    let cluster = cluster();
    let export = Export::new(&cluster)
        .used(6000)
        .lines("association", "Parent - 'root'\nAccount - 'physics':GrpTRESMins=cpu=100");
    export.queued(7, "").import(&cluster, "");
    assert_eq!(cluster.ok(QUEUE), "7 AssocGrpCPUMinutesLimit");
}

#[test]
fn what_waits_for_a_job_of_slurms_starts_only_when_that_has_ended() {
    let cluster = cluster();
    let first_task = Export::new(&cluster).ended(6, "JobID=5_0");
    let running = first_task.clone().queued(5, "State=RUNNING|ArrayTaskID=1|Name=series");
    let children = running
        .queued(7, "Dependency=afterok:5_*(unfulfilled)")
        .queued(8, "Name=series|Dependency=singleton(unfulfilled)");
    assert!(children.import(&cluster, "").contains("still runs under Slurm"));
    assert_eq!(cluster.ok(QUEUE), "7 JobHeldAdmin\n8 JobHeldAdmin");

    let failed = first_task.ended(5, "JobID=5_1|State=FAILED|ExitCode=1:0");
    failed.queued(8, "Name=series").queued(7, "Dependency=afterok:5_*(failed)").import(&cluster, "");
    cluster.await_output(QUEUE, "7 DependencyNeverSatisfied");
    assert_eq!(cluster.read("ran"), "series\n");
}

#[test]
fn a_later_export_updates_waiting_jobs_and_keeps_what_was_done_here() {
    let cluster = cluster();
    let site = Export::new(&cluster);
    let unchanged = site.clone().queued(10, HELD);
    unchanged
        .clone()
        .queued(7, HELD)
        .queued(8, HELD)
        .queued(9, &format!("{HELD}|ArrayTaskID=0-3"))
        .import(&cluster, "");
    cluster.ok("scontrol update job=10 name=mine; scancel 9_0");

    let later = unchanged.ended(7, "").queued(8, "State=RUNNING").queued(9, &format!("{HELD}|ArrayTaskID=0-2"));
    assert!(later.import(&cluster, "").contains("job 8 is held here"));
    assert_eq!(
        cluster.ok("squeue -h -S i -o '%i %j %r'"),
        "8 job8 JobHeldAdmin\n9_[1-2] job9 JobHeldUser\n10 mine JobHeldUser"
    );
    assert_eq!(cluster.ok("sacct -XnP -j 7 -o state"), "COMPLETED");
}

#[test]
fn a_dry_run_and_a_damaged_export_change_nothing() {
    let cluster = Cluster::start();
    let own = cluster.submit("-H --wrap true");
    let export = Export::new(&cluster).ended(own, "").ended(3, "").queued(7, HELD).queued(8, "Partition=old");
    let said = export.import(&cluster, "--dry-run");
    for part in ["job 1 stays behind: another job here", "job 8 stays behind: there is no partition old", " 1 waiting"]
    {
        assert!(said.contains(part), "{part} is not in: {said}");
    }
    assert!(cluster.fails("head -n -1 export >cut; rota import cut").contains("the export is cut off"));
    assert!(cluster.fails("sed 5s/s/z/ export >bad; rota import bad").contains("bad, line 5: it is damaged"));
    assert!(cluster.fails("rota import ../slurm.conf").contains("does not begin like an export"));
    assert_eq!(
        cluster.ok(&format!("{HISTORY}; {QUEUE}; sacctmgr -nP show account format=account")),
        "1 JobHeldUser\nroot"
    );

    cluster.ok("gzip export; rota import export.gz");
    assert_eq!(cluster.ok(&format!("{HISTORY}; {QUEUE}")), "3|gone|COMPLETED\n1 JobHeldUser\n7 JobHeldUser");
}
