//! Jobs and steps while daemons stop, die and return.

use nix::sys::signal::{SIGKILL, SIGTERM, kill};

use super::{pid_in, state_of, with_gpus};
use crate::harness::Cluster;

/// Commands reach only this daemon, as on another host.
fn by_way_of(cluster: &Cluster, socket: &str) -> String {
    cluster.ok(&format!("mkdir -p far && ln -sf {}/run/{socket} far/", cluster.root().display()));
    format!("env ROTA_RUN_DIR={}", cluster.path("far").display())
}

#[test]
fn a_job_outlives_both_daemons_and_starts_once() {
    let cluster = Cluster::start();
    let ends = cluster.submit("-w c1 --wrap 'echo $$ >>ends; await test -e go; exit 4'");
    let stays = cluster.submit("-w c1 --wrap 'echo $$ >>stays; exec sleep 600'");
    let (ending, staying) = (pid_in(&cluster, "ends"), pid_in(&cluster, "stays"));
    ["c1", "controller"].into_iter().for_each(|daemon| cluster.stop_daemon(daemon, SIGKILL));
    cluster.write("go", "");
    super::await_process(ending, None);
    ["c1", "controller"].into_iter().for_each(|daemon| cluster.start_daemon(daemon));

    cluster.await_state(ends, "FAILED");
    assert_eq!(cluster.ok(&format!("sacct -X -n -P -j {ends},{stays} -o state,exitcode")), "FAILED|4:0\nRUNNING|0:0");
    cluster.ok(&format!("scancel {stays}"));
    cluster.await_state(stays, "CANCELLED");
    assert_eq!(state_of(staying), None);
    assert_eq!(cluster.ok("cat ends stays | wc -l"), "2");
}

#[test]
fn a_job_whose_shepherd_dies_is_cleared_away_before_it_runs_again() {
    let cluster = Cluster::start();
    cluster.script(
        "job.sh",
        "if [[ -e old ]]; then grep -qs '^State:.[^Z]' /proc/$(cat old)/status || echo alone; exit; fi
         echo $$ >old; echo $PPID >shepherd; exec sleep 600",
    );
    let job = cluster.submit("-o out job.sh");
    kill(pid_in(&cluster, "shepherd"), SIGKILL).unwrap();
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.read("out"), "alone\n");
}

#[test]
fn an_agent_relays_commands_and_says_when_the_controller_is_away() {
    let cluster = Cluster::start();
    let far = by_way_of(&cluster, "agent-c2.sock");
    assert_eq!(cluster.ok(&format!("{far} sbatch -W --parsable --wrap true")), "1");
    cluster.stop_daemon("controller", SIGTERM);
    assert!(cluster.fails(&format!("{far} squeue")).contains("this host's agent has no link to the controller"));
    cluster.start_daemon("controller");
    assert_eq!(cluster.ok(&format!("{far} sacct -X -n -P -o state")), "COMPLETED");
}

#[test]
fn a_steps_streams_lose_nothing_when_the_daemons_between_restart() {
    let cluster = Cluster::start();
    let far = by_way_of(&cluster, "controller.sock");
    cluster.script("task.sh", "seq 1 50000; touch up; await test -e go; seq 50001 400000; cat");
    let srun = cluster.spawn(&format!("(await test -e go; echo last) | {far} srun -w c1 ./task.sh >out"));
    cluster.await_file("up", "");
    ["controller", "c1"].into_iter().for_each(|daemon| cluster.stop_daemon(daemon, SIGKILL));
    cluster.write("go", "");
    ["controller", "c1"].into_iter().for_each(|daemon| cluster.start_daemon(daemon));
    let ran = srun.wait();
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
    cluster.ok("(seq 400000; echo last) | cmp - out");
    cluster.await_state(1, "COMPLETED");
}

#[test]
fn a_step_ends_when_its_srun_dies_here_or_on_another_host() {
    let cluster = Cluster::start();
    cluster.ok("salloc --no-shell -w c1");
    for (step, way) in [String::new(), by_way_of(&cluster, "agent-c2.sock")].iter().enumerate() {
        let srun = cluster.spawn(&format!("exec {way} srun --jobid=1 sh -c 'echo $$ >task{step}; exec sleep 600'"));
        let task = pid_in(&cluster, &format!("task{step}"));
        srun.signal(SIGKILL);
        cluster.await_output(&format!("sacct -n -P -j 1.{step} -o state | cut -d' ' -f1"), "CANCELLED");
        assert_eq!(state_of(task), None);
    }
}

#[test]
fn an_allocation_ends_when_its_client_dies_here_or_on_another_host() {
    let cluster = Cluster::start();
    for (job, way) in (1..).zip([String::new(), by_way_of(&cluster, "agent-c2.sock")]) {
        let salloc = cluster.spawn(&format!("exec {way} salloc await false"));
        salloc.await_stderr("Granted");
        salloc.signal(SIGKILL);
        cluster.await_state(job, "CANCELLED");
    }
}

#[test]
fn a_missing_gpu_is_named_and_its_node_returns_with_it() {
    let cluster = with_gpus();
    cluster.stop_daemon("g1", SIGTERM);
    cluster.ok("rm gpu2");
    cluster.start_daemon("g1");
    cluster.await_output("sinfo -h -o %E | grep -o 'gpu 2 is missing'", "gpu 2 is missing");
    cluster.write("gpu2", "");
    cluster.await_output("sinfo -h -o %T", "idle");
}

#[test]
fn an_agent_with_another_key_is_refused() {
    let cluster = Cluster::start();
    cluster.stop_daemon("c1", SIGTERM);
    let agent = cluster.spawn("cp ../slurm.conf .; umask 077; head -c 64 /dev/urandom >cluster.key; ROTA_CONF=slurm.conf exec rota agent --name c1");
    agent.await_stderr("different keys");
}
