//! What a killed shepherd or runner leaves, on a node without cgroups.

use nix::sys::signal::{SIGKILL, SIGSTOP, kill};

use super::{await_process, pid_in, state_of};
use crate::harness::Cluster;

/// `./daemon FILE` starts a process that keeps neither its parent, its session nor its job's variables.
fn with_daemons(settings: &str) -> Cluster {
    let cluster = Cluster::with(&format!("NodeName=c1 CPUs=8 RealMemory=16000\n{settings}"));
    let run_dir = cluster.root().join("run");
    let line = format!("env -i ROTA_RUN_DIR={} sh -c 'echo $$ >$0; exec sleep 600' $1", run_dir.display());
    cluster.script(
        "daemon",
        &format!("setsid -f {line} </dev/null >/dev/null 2>&1; until [[ -s $1 ]]; do sleep 0.01; done"),
    );
    cluster
}

/// Its second attempt prints those processes of the first that are alive.
const JOB: &str = r#"
    mkdir -p $SLURM_JOB_ID; cd $SLURM_JOB_ID
    if ((SLURM_RESTART_COUNT)); then
        for pid in *.pid; do grep -qs '^State:.[^Z]' /proc/$(cat $pid)/status && echo $pid; done >alive
        exit 0
    fi
    echo $PPID >shepherd; echo $$ >script.pid; ../daemon script-daemon.pid
    srun sh -c 'echo $PPID >runner.pid; ../daemon task-daemon.pid; echo $$ >task.pid; exec sleep 600'
    echo >step-over; exec sleep 600"#;

#[test]
fn nothing_of_a_job_outlives_its_shepherd_in_any_order_of_deaths() {
    let cluster = with_daemons("");
    cluster.script("job.sh", JOB);
    cluster.submit("--wrap './daemon bystander; exec sleep 600'");
    let bystander = pid_in(&cluster, "bystander");
    for order in [
        "shepherd",
        "runner.pid shepherd",
        "shepherd runner.pid",
        "agent shepherd",
        "shepherd agent",
        "agent runner.pid shepherd",
        "agent shepherd script.pid",
    ] {
        let job = cluster.submit("job.sh");
        pid_in(&cluster, &format!("{job}/task.pid"));
        for victim in order.split(' ') {
            if victim == "agent" {
                cluster.stop_daemon("c1", SIGKILL);
            } else {
                // An earlier death may have taken it along.
                let _ = kill(pid_in(&cluster, &format!("{job}/{victim}")), SIGKILL);
            }
        }
        if order.contains("agent") {
            cluster.start_daemon("c1");
        }
        cluster.await_state(job, "COMPLETED");
        assert_eq!(cluster.ok(&format!("cat {job}/alive")), "", "after {order}");
    }
    assert!(state_of(bystander).is_some());
}

#[test]
fn a_step_whose_runner_is_killed_ends_with_its_processes_and_no_others() {
    let cluster = with_daemons("");
    cluster.script("job.sh", JOB);
    cluster.submit("job.sh");
    let state = |name: &str| state_of(pid_in(&cluster, &format!("1/{name}.pid")));
    assert!(state("task").is_some());
    kill(pid_in(&cluster, "1/runner.pid"), SIGKILL).unwrap();
    cluster.await_output("sacct -n -P -j 1.0 -o exitcode", "0:9");
    assert_eq!(["task", "task-daemon"].map(state), [None; 2]);
    assert!(state("script").is_some() && state("script-daemon").is_some());
}

#[test]
fn a_hook_ends_with_its_shepherd_and_a_daemon_of_the_sites_does_not() {
    let cluster = with_daemons("Prolog={work}/prolog");
    let prolog = "[[ -e hook ]] && exit; echo $PPID >shepherd; ./daemon site; sleep 600 & echo $! >hook; wait";
    cluster.script("prolog", &format!("cd $(dirname $0); {prolog}"));
    let job = cluster.submit("--wrap true");
    let hook = pid_in(&cluster, "hook");
    kill(pid_in(&cluster, "shepherd"), SIGKILL).unwrap();
    cluster.await_state(job, "COMPLETED");
    assert_eq!(state_of(hook), None);
    assert!(state_of(pid_in(&cluster, "site")).is_some());
}

#[test]
fn a_process_that_may_be_the_jobs_keeps_work_off_the_node_until_it_is_gone() {
    let cluster = with_daemons("");
    cluster.script("job.sh", "echo $PPID >shepherd; ulimit -x 100; ./daemon unmarked; echo $$ >script; exec sleep 600");
    let job = cluster.submit("--no-requeue job.sh");
    let (script, unmarked) = (pid_in(&cluster, "script"), pid_in(&cluster, "unmarked"));
    kill(pid_in(&cluster, "shepherd"), SIGKILL).unwrap();
    cluster.await_output(&format!("sinfo -h -o %E | grep -c 'job 1 has lost its shepherd.*pid {unmarked},'"), "1");
    assert_eq!((state_of(script), cluster.ok("squeue -h -o %T").as_str()), (None, "RUNNING"));
    kill(unmarked, SIGKILL).unwrap();
    cluster.await_state(job, "NODE_FAIL");
    cluster.await_output("sinfo -h -o %T", "idle");
}

#[test]
fn a_job_whose_shepherd_dies_before_it_begins_gets_another() {
    let cluster = with_daemons("");
    cluster.ok("sbatch -W --wrap 'echo $PPID >idle'");
    let idle = pid_in(&cluster, "idle");
    kill(idle, SIGSTOP).unwrap();
    await_process(idle, Some('T'));
    let job = cluster.submit("--no-requeue --wrap true");
    // The agent takes its orders in turn, so the first has gone to the idle shepherd.
    cluster.ok("sbatch -W --wrap true");
    cluster.await_state(job, "RUNNING");
    kill(idle, SIGKILL).unwrap();
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.ok("sinfo -h -o %T"), "idle");
}
