use nix::sys::signal::Signal;

use super::RECORDER;
use crate::harness::Cluster;

#[test]
fn a_restore_brings_back_the_queue_and_repeats_no_attempt_that_was_running() {
    let cluster = Cluster::start();
    let running = cluster.submit(&format!("--no-requeue {RECORDER}"));
    cluster.await_file("starts", "1-0");
    let held = cluster.submit("--hold --wrap 'echo from the backup' -o held.out");
    cluster.ok(&format!("rota backup copy && scancel {held} && touch go"));
    cluster.await_state(running, "COMPLETED");
    cluster.await_output("ls ../spool/* | grep -c job-", "0");
    assert!(cluster.fails("rota restore copy").contains("another controller is using it"));

    cluster.stop_daemon("controller", Signal::SIGTERM);
    cluster.ok("rota restore copy && test -e ../state/rota.redb.replaced-1");
    cluster.start_daemon("controller");
    cluster.ok(&format!("scontrol release {held}"));
    cluster.await_file("held.out", "from the backup");
    cluster.await_state(running, "NODE_FAIL");
    assert_eq!(cluster.read("starts"), "1-0\n");
}

#[test]
fn a_second_controller_and_a_damaged_store_are_refused() {
    let cluster = Cluster::start();
    cluster.submit("--hold -J a-name-to-damage --wrap true");
    assert!(cluster.fails("ROTA_RUN_DIR=other rota controller").contains("another controller is using it"));
    cluster.stop_daemon("controller", Signal::SIGKILL);
    cluster.ok("sed -i s/a-name-to-damage/a-name-is-broken/ ../state/rota.redb; cp ../state/rota.redb before");
    assert!(cluster.fails("rota controller").contains("restore a backup"));
    cluster.ok("cmp before ../state/rota.redb");
}

/// A limit on the size of files stands in for the disk, as only root can make a small one.
#[test]
fn a_full_disk_is_a_plain_error_that_loses_nothing_and_passes_by_itself() {
    let cluster = Cluster::stopped();
    cluster.configure("");
    let _controller = cluster.spawn("trap '' XFSZ; echo $$ >pid; exec rota controller 2> >(cat >../controller.log)");
    cluster.await_output("scontrol ping | grep -o UP", "UP");
    cluster.start_daemon("c1");
    let job = cluster.submit(RECORDER);
    cluster.await_file("starts", "1-0");

    cluster.ok("prlimit --pid $(cat pid) --fsize=0:");
    assert!(cluster.fails("sbatch --wrap true").contains("the controller cannot write to"));
    assert_eq!(cluster.ok("squeue -h -o '%i %T'"), "1 RUNNING");
    assert_eq!(cluster.ok("sacct -X -n -P -o jobid,state"), "1|RUNNING");
    cluster.ok("touch go; prlimit --pid $(cat pid) --fsize=$(ulimit -Hf):");
    cluster.await_state(job, "COMPLETED");
    assert_eq!((cluster.submit("--wrap true"), cluster.read("starts").as_str()), (2, "1-0\n"));
}

/// Moves the first job that ended back to 1970, in the index by which history is purged.
fn age_first_end(cluster: &Cluster) {
    use redb::{Database, TableDefinition};
    let store = Database::open(cluster.root().join("state/rota.redb")).unwrap();
    let writing = store.begin_write().unwrap();
    let mut ends = writing.open_table(TableDefinition::<&[u8], &[u8]>::new("ends")).unwrap();
    let (mut key, value) =
        ends.pop_first().unwrap().map(|(key, it)| (key.value().to_vec(), it.value().to_vec())).unwrap();
    key[..8].fill(0);
    ends.insert(&key[..], &value[..]).unwrap();
    drop(ends);
    writing.commit().unwrap();
}

#[test]
fn old_history_is_purged_only_once_the_setting_asks_for_it() {
    const HISTORY: &str = "sacct -n -P -j 1,2,3 -o jobid | xargs";
    let cluster = Cluster::start();
    cluster.ok("sbatch --wait --wrap 'srun true' && sbatch --wait --wrap true && sbatch --hold --wrap true");
    cluster.stop_daemon("controller", Signal::SIGTERM);
    age_first_end(&cluster);
    cluster.start_daemon("controller");
    cluster.ok("scontrol update job 3 comment=committed");
    assert_eq!(cluster.ok(HISTORY), "1 1.batch 1.0 2 2.batch 3");

    cluster.stop_daemon("controller", Signal::SIGTERM);
    cluster.configure("SlurmctldParameters=purge_after=30-0");
    cluster.start_daemon("controller");
    cluster.await_output(HISTORY, "2 2.batch 3");
    assert_eq!(cluster.submit("--wrap true"), 4);
}
