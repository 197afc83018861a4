//! `rota up`.

use nix::sys::signal::SIGINT;

use crate::harness::Cluster;

#[test]
fn a_command_runs_on_a_cluster_that_remembers_the_last_one() {
    let host = Cluster::stopped();
    assert_eq!(host.ok("rota up --state state -- srun echo hello"), "hello");
    assert_eq!(host.run("rota up --state state -- sbatch -W --wrap 'exit 3'").status, 3);
    assert_eq!(host.ok("rota up --state state sacct -X -n -P -o jobid,state"), "1|COMPLETED\n2|FAILED");
}

#[test]
fn it_serves_until_it_is_interrupted_and_takes_local_settings() {
    let host = Cluster::stopped();
    host.ok("mkdir state; echo 'PartitionName=mine Nodes=ALL' >state/local.conf");
    let up = host.spawn("exec rota up --state state");
    up.await_stderr("the cluster is up");
    assert!(host.fails("rota up --state state").contains("already up"));
    assert_eq!(host.ok("rota up --state state -- srun -p mine printenv SLURM_JOB_PARTITION"), "mine");
    up.signal(SIGINT);
    let ran = up.wait();
    assert_eq!(ran.status, 0);
    assert!(ran.stderr.matches("jobs run without cgroups").count() <= 1, "{ran:?}");
}

#[test]
fn whoever_starts_it_is_its_administrator() {
    Cluster::stopped().ok("rota up --state state -- scontrol update partition=main MaxTime=5");
}

#[test]
fn a_state_directory_that_anyone_can_write_to_is_refused() {
    assert!(Cluster::stopped().fails("rota up --state . -- true").contains("every user can write to"));
}
