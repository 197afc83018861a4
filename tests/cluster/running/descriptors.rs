//! Each of a node's processes, out of file descriptors.

use std::os::unix::net::UnixStream;

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use super::{await_process, by_way_of, pid_in, state_of};
use crate::harness::Cluster;

const NODE: &str = "NodeName=c1 CPUs=256 RealMemory=64000";

/// The process keeps those that it has, and can open no other.
fn while_out_of_descriptors<T>(cluster: &Cluster, pid: Pid, meanwhile: impl FnOnce() -> T) -> T {
    let usual = cluster.ok(&format!("prlimit --pid {pid} --nofile --noheadings --output SOFT"));
    // Three are the standard streams. `poll` refuses more descriptors than the limit, and a shepherd has three there.
    cluster.ok(&format!("prlimit --pid {pid} --nofile=4:"));
    let result = meanwhile();
    cluster.ok(&format!("prlimit --pid {pid} --nofile={}:", usual.trim()));
    result
}

/// For the shepherds and runners that are yet to start.
fn limit_launcher(cluster: &Cluster, limit: u32) {
    cluster.ok(&format!("prlimit --nofile={limit} --pid $(cat /proc/{}/task/*/children)", cluster.pid("c1")));
}

#[test]
fn an_agent_out_of_descriptors_loses_no_job_and_recovers_by_itself() {
    let cluster = Cluster::with(NODE);
    let orphaned = cluster.submit("--no-requeue --wrap 'echo $PPID >shepherd; echo $$ >orphan; exec sleep 600'");
    let cancelled = cluster.submit("--wrap 'echo $$ >running; exec sleep 600'");
    let (orphan, _) = (pid_in(&cluster, "orphan"), pid_in(&cluster, "running"));
    let [waits, never_starts] =
        ["touch waited", "touch started"].map(|line| cluster.submit(&format!("-H --wrap '{line}'")));
    let command = while_out_of_descriptors(&cluster, cluster.pid("c1"), || {
        let command = cluster.spawn(&format!("{} sinfo -h -o %N", by_way_of(&cluster, "agent-c1.sock")));
        cluster.ok(&format!("scontrol release {waits},{never_starts}"));
        cluster.await_output("sinfo -h -o %E | grep -c 'cannot start job . yet: Too many open files'", "1");
        cluster.ok(&format!("scancel {cancelled} {never_starts}"));
        cluster.await_state(cancelled, "CANCELLED");
        cluster.await_state(never_starts, "CANCELLED");
        kill(pid_in(&cluster, "shepherd"), SIGKILL).unwrap();
        cluster.await_output("sinfo -h -o %E | grep -c 'shepherd of job 1: Too many open files'", "1");
        cluster.await_state(orphaned, "RUNNING");
        command
    });
    assert_eq!(command.wait().stdout, "c1\n");
    cluster.await_state(orphaned, "NODE_FAIL");
    assert_eq!(state_of(orphan), None);
    cluster.await_output(&format!("sacct -D -X -n -P -j {waits} -o state"), "COMPLETED");
    assert!(!cluster.path("started").exists());
    cluster.await_output("sinfo -h -o %T", "idle");
}

#[test]
fn one_users_commands_leave_the_agent_descriptors_for_jobs() {
    let cluster = Cluster::with(NODE);
    cluster.ok(&format!("prlimit --pid {} --nofile=100", cluster.pid("c1")));
    let socket = cluster.root().join("run/agent-c1.sock");
    let _idle = Vec::from_iter((0..120).map(|_| UnixStream::connect(&socket).unwrap()));
    let refusal = cluster.fails(&format!("{} sinfo", by_way_of(&cluster, "agent-c1.sock")));
    assert!(refusal.contains("a user may have 25 commands under way"), "{refusal}");
    cluster.await_state(cluster.submit("--wrap true"), "COMPLETED");
}

#[test]
fn a_shepherd_out_of_descriptors_keeps_its_job_and_hears_what_it_has_missed() {
    let cluster = Cluster::with(NODE);
    let job = cluster.submit("--wrap 'echo $PPID >shepherd; echo $$ >script; exec sleep 600'");
    let script = pid_in(&cluster, "script");
    while_out_of_descriptors(&cluster, pid_in(&cluster, "shepherd"), || {
        // The connection that this hands over cannot be received.
        cluster.run(&format!("sstat -j {job}.batch"));
        cluster.ok(&format!("scancel {job}"));
        cluster.await_state(job, "COMPLETING");
        assert!(state_of(script).is_some());
    });
    cluster.await_state(job, "CANCELLED");
    assert_eq!(state_of(script), None);
    cluster.await_output("sinfo -h -o %T", "idle");
}

#[test]
fn a_step_too_many_for_the_shepherd_fails_alone() {
    let cluster = Cluster::with(NODE);
    limit_launcher(&cluster, 100);
    cluster.ok("salloc --no-shell -n3");
    let steps = ["a", "b"].map(|name| {
        let step = cluster.spawn(&format!("srun --jobid=1 --overlap -n1 sh -c 'touch {name}; await test -e go'"));
        cluster.await_file(name, "");
        step
    });
    cluster.fails("srun --jobid=1 --overlap -n1 true");
    cluster.await_file("../c1.log", "step 2 cannot start: too many steps at once for 100 open files");
    cluster.write("go", "");
    assert_eq!(steps.map(|step| step.wait().status), [0, 0]);
    cluster.ok("srun --jobid=1 -n1 true");
}

#[test]
fn a_step_with_too_many_tasks_for_its_runner_fails_and_leaves_none() {
    // Each task takes three, so these leave the runner with each remainder.
    for limit in 100..103 {
        let cluster = Cluster::with(NODE);
        limit_launcher(&cluster, limit);
        let errors = cluster.fails("srun -n64 sh -c 'echo $$ >>tasks; exec sleep 600'");
        assert!(errors.contains("Too many open files"), "{errors}");
        for task in cluster.read("tasks").lines() {
            await_process(Pid::from_raw(task.parse().unwrap()), None);
        }
        cluster.await_output("sinfo -h -o %T", "idle");
    }
}
