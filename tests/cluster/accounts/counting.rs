//! `scontrol show assoc_mgr`, workload keys and remote licences.

use crate::harness::Cluster;

const FOREVER: &str = "--wrap 'await false'";

/// With the user in the account `lab`, which is also that user's default.
fn enrolled(settings: &str) -> Cluster {
    let cluster = Cluster::with(settings);
    cluster.ok("sacctmgr -i add account lab GrpTRES=cpu=10 && sacctmgr -i add user $(id -un) account=lab");
    cluster.ok("sacctmgr -i modify user $(id -un) set DefaultAccount=lab");
    cluster
}

#[test]
fn each_limit_is_shown_with_what_counts_against_it() {
    let cluster = enrolled("AccountingStorageEnforce=limits");
    cluster.ok("sacctmgr -i modify qos normal set MaxJobsPerUser=5");
    for job in 1..=2 {
        cluster.submit(&format!("-w c1 -n 2 {FOREVER}"));
        cluster.await_state(job, "RUNNING");
    }
    cluster.submit("-H -a 1-3 --wrap true");
    let account = cluster.ok("scontrol -o show assoc_mgr flags=assoc accounts=lab users=somebody-else");
    for part in ["GrpJobs=N(2) GrpJobsAccrue=N(0) GrpSubmitJobs=N(5)", "GrpTRES=cpu=10(4),", ",node=N(1),"] {
        assert!(account.contains(part), "{part} in {account}");
    }
    assert_eq!(account.matches("ClusterName=").count(), 1);
    assert!(cluster.ok("scontrol show assoc_mgr flags=qos").contains("MaxJobsPU=5(2) MaxJobsAccruePU=N(0)"));
    assert!(cluster.fails("scontrol show assoc_mgr colour=red").contains("invalid entity"));
}

#[test]
fn wckeys_are_enforced_from_the_first_that_is_added() {
    let cluster = enrolled("AccountingStorageEnforce=all");
    cluster.submit("-H --wckey=any --wrap true");
    cluster.ok("sacctmgr -i add user $(id -un) wckeys=red,blue");
    assert!(cluster.fails("sbatch --wckey=any --wrap true").contains("Invalid wckey specification"));
    cluster.submit("-H --wckey=blue --wrap true");
    cluster.submit("-H --wrap true");
    assert_eq!(cluster.ok("squeue -h -S i -o %w | xargs"), "any blue *red");
    cluster.ok("sacctmgr -i delete user $(id -un) wckey=red");
    assert_eq!(cluster.ok("sacctmgr -nP show wckey format=wckey"), "blue");
    assert!(cluster.fails("sbatch --wrap true").contains("Invalid wckey specification"));
}

#[test]
fn a_job_waits_for_what_others_have_taken_of_a_remote_licence() {
    let cluster = Cluster::start();
    let name = cluster.ok("sacctmgr -nP show cluster format=cluster");
    cluster
        .ok(&format!("sacctmgr -i add resource name=cad server=flex count=10 cluster={name} allowed=50 type=license"));
    assert!(cluster.fails("sbatch -L cad@flex:6 --wrap true").contains("Invalid license"));
    cluster.ok("sacctmgr -i modify resource name=cad set lastconsumed=7");
    let job = cluster.submit(&format!("-L cad@flex:4 {FOREVER}"));
    cluster.await_output("squeue -h -o %r", "Licenses");
    assert!(
        cluster
            .ok("scontrol -o show licenses")
            .contains("Total=5 Used=0 Free=5 Reserved=0 Remote=yes LastConsumed=7 LastDeficit=2")
    );
    cluster.ok("sacctmgr -i modify resource name=cad set lastconsumed=6");
    cluster.await_state(job, "RUNNING");

    cluster.stop_daemon("controller", nix::sys::signal::Signal::SIGKILL);
    cluster.start_daemon("controller");
    assert!(cluster.ok("scontrol -o show licenses").contains("Total=5 Used=4"));
    assert!(cluster.fails("sacctmgr -i modify resource name=cad set allowed=101").contains("at most 100"));
}
