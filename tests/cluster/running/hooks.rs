//! The site's own programs around a job.

use super::{pid_in, state_of};
use crate::harness::Cluster;

#[test]
fn hooks_run_in_order_and_take_nothing_from_the_jobs_environment() {
    let cluster = Cluster::with(
        "Prolog={work}/prolog-*\nEpilog={work}/epilog\nTaskProlog={work}/before\nTaskEpilog={work}/after",
    );
    let note = |text: &str| format!("echo \"{text}\" >>{}", cluster.path("log").display());
    cluster.script("prolog-1", &note("prolog 1 of $SLURM_JOB_ID ${SECRET-}"));
    cluster.script("prolog-2", &note("prolog 2"));
    cluster.script("epilog", &note("epilog after $SLURM_JOB_EXIT_CODE2 ${SECRET-}"));
    cluster.script("before", "echo \"export GIFT=for ${SLURM_STEP_ID-batch}\"; echo unset SECRET; echo print hello");
    cluster.script("after", &note("task epilog of ${SLURM_STEP_ID-batch}"));
    cluster.fails("SECRET=x sbatch -W -o out --wrap 'echo $GIFT$SECRET; srun printenv GIFT; exit 3'");
    assert_eq!(cluster.read("out"), "hello\nfor batch\nhello\nfor 0\n");
    assert_eq!(
        cluster.read("log"),
        "prolog 2\nprolog 1 of 1 \ntask epilog of 0\ntask epilog of batch\nepilog after 3:0 \n"
    );
}

#[test]
fn a_failed_prolog_drains_its_node_and_the_job_runs_elsewhere() {
    let cluster = Cluster::with("Prolog={work}/prolog");
    cluster.script("prolog", "[[ $SLURMD_NODENAME != c1 ]]");
    cluster.submit("-o out --wrap 'echo $SLURMD_NODENAME'");
    assert_eq!(cluster.await_file("out", "\n"), "c2\n");
    let reason = format!("drained Prolog error: {} ended with status 1", cluster.path("prolog").display());
    assert_eq!(cluster.ok("sinfo -h -n c1 -o '%T %E'"), reason);
}

#[test]
fn an_epilog_that_hangs_is_killed_and_drains_its_node() {
    let cluster = Cluster::with("Epilog={work}/epilog\nPrologEpilogTimeout=1");
    cluster.script("epilog", "exec sleep 600");
    cluster.await_state(cluster.submit("-w c1 --wrap true"), "COMPLETED");
    assert!(cluster.ok("sinfo -h -n c1 -o %E").contains("did not finish within PrologEpilogTimeout"));
}

#[test]
fn a_daemon_that_a_prolog_starts_outlives_the_job() {
    let cluster = Cluster::with("Prolog={work}/prolog");
    cluster.script("prolog", &format!("sleep 600 & echo $! >{}", cluster.path("daemon").display()));
    cluster.ok("sbatch -W --wrap true");
    assert!(state_of(pid_in(&cluster, "daemon")).is_some());
}

#[test]
fn a_health_check_can_drain_its_node() {
    let cluster = Cluster::with("HealthCheckProgram={work}/check\nHealthCheckInterval=1");
    let scontrol = cluster.root().join("bin/scontrol");
    cluster
        .script("check", &format!("{} update nodename=$SLURMD_NODENAME state=drain reason=unwell", scontrol.display()));
    cluster.await_output("sinfo -h -o '%N %E'", "c[1-2] unwell");
}

#[test]
fn a_cancel_lets_the_prolog_finish_and_starts_no_script() {
    let cluster = Cluster::with("Prolog={work}/prolog");
    let work = cluster.path("");
    cluster.script("prolog", &format!("cd {}; touch begun; ../bin/await test -e go; touch finished", work.display()));
    let job = cluster.submit("--wrap 'touch ran'");
    cluster.await_file("begun", "");
    cluster.ok(&format!("scancel {job}"));
    cluster.await_state(job, "COMPLETING");
    cluster.write("go", "");
    cluster.await_state(job, "CANCELLED");
    assert_eq!(cluster.ok("ls finished ran 2>/dev/null | xargs"), "finished");
}
