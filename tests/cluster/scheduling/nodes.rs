use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::RECORDER;
use crate::harness::Cluster;

const STATE_OF_C1: &str = "sinfo -h -n c1 -o %T";
const ONE_NODE: &str = "NodeName=c1 CPUs=2 RealMemory=1000\n";

#[test]
fn a_silent_node_goes_down_and_its_jobs_are_requeued_or_fail() {
    let cluster = Cluster::with("SlurmdTimeout=5");
    cluster.ok("scontrol update nodename=c2 state=drain reason=later");
    let (again, once) = (cluster.submit(RECORDER), cluster.submit(&format!("--no-requeue {RECORDER}")));
    cluster.await_output("sort starts | xargs", "1-0 2-0");
    cluster.ok("scontrol update nodename=c2 state=resume");
    kill(cluster.pid("c1"), Signal::SIGSTOP).unwrap();

    cluster.await_state(once, "NODE_FAIL");
    cluster.await_output("sort starts | xargs", "1-0 1-1 2-0");
    assert_eq!(cluster.ok("sinfo -h -n c1 -o '%T %E'"), "down* Not responding");
    assert_eq!(cluster.ok(&format!("squeue -h -j {again} -o %N")), "c2");
    kill(cluster.pid("c1"), Signal::SIGCONT).unwrap();
    cluster.await_output(STATE_OF_C1, "idle");
}

#[test]
fn what_a_returning_node_should_not_run_is_dead_before_it_gets_new_work() {
    let cluster = Cluster::with(&format!("SlurmdTimeout=5\n{ONE_NODE}"));
    cluster.script(
        "job",
        "[ -e pid ] && { kill -0 $(cat pid) && echo beside || echo alone; exit; } >verdict
         trap '' TERM; echo $$ >pid; await test -e never",
    );
    cluster.submit("job");
    cluster.await_file("pid", "\n");
    cluster.stop_daemon("c1", Signal::SIGKILL);
    cluster.await_output(STATE_OF_C1, "down*");
    cluster.start_daemon("c1");
    assert_eq!(cluster.await_file("verdict", "\n"), "alone\n");
}

#[test]
fn after_a_power_cut_nodes_rejoin_unaided_and_no_attempt_starts_again() {
    let cluster = Cluster::with(ONE_NODE);
    let job = cluster.submit(RECORDER);
    cluster.await_file("starts", "1-0");
    ["controller", "c1"].into_iter().for_each(|name| cluster.stop_daemon(name, Signal::SIGKILL));
    while cluster.processes().into_iter().filter(|pid| kill(*pid, Signal::SIGKILL).is_ok()).count() > 0 {}
    cluster.ok("echo 'another-boot 1' | tee ../spool/*/incarnation; touch go");
    ["controller", "c1"].into_iter().for_each(|name| cluster.start_daemon(name));
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.read("starts"), "1-0\n1-1\n");
}

/// Keeps a process from being gone, as hung I/O does: KILL leaves it stopped at its exit until its tracer lets go.
struct Hang(Pid);

impl Hang {
    fn in_job(cluster: &Cluster) -> Self {
        cluster.submit("--wrap 'echo $$ >pid; exec sleep 600'");
        let pid = Pid::from_raw(cluster.await_file("pid", "\n").trim().parse().unwrap());
        cluster.await_output(&format!("cat /proc/{pid}/comm"), "sleep");
        // SAFETY: this request takes no pointer.
        let seized =
            unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid.as_raw(), 0usize, libc::PTRACE_O_TRACEEXIT as usize) };
        assert_eq!(seized, 0, "cannot trace: {}", std::io::Error::last_os_error());
        cluster.ok("scancel 1");
        cluster.await_output(
            "sinfo -h -o %E | grep -o 'Kill task failed (job 1): sleep (pid [0-9]*'",
            &format!("Kill task failed (job 1): sleep (pid {pid}"),
        );
        Self(pid)
    }

    fn end(self) {
        use nix::sys::wait::{WaitStatus, waitpid};
        while let Ok(WaitStatus::PtraceEvent(..) | WaitStatus::Stopped(..)) = waitpid(self.0, None) {
            // SAFETY: this request takes no pointer.
            unsafe { libc::ptrace(libc::PTRACE_CONT, self.0.as_raw(), 0usize, 0usize) };
        }
    }
}

#[test]
fn a_process_that_dies_slowly_is_named_and_its_node_resumes_unaided() {
    let cluster = Cluster::with(&format!("UnkillableStepTimeout=1\n{ONE_NODE}"));
    let hang = Hang::in_job(&cluster);
    assert_eq!(cluster.ok("squeue -h -o %T"), "COMPLETING");
    assert!(
        cluster.ok("rota why 1 | tr -s ' \\n' ' '").contains("waits for its processes and the epilog to end on c1")
    );
    hang.end();
    cluster.await_output(STATE_OF_C1, "idle");
    cluster.await_state(1, "CANCELLED");
}

#[test]
fn an_administrator_can_end_a_job_that_hangs_in_completing() {
    let cluster = Cluster::with(&format!("UnkillableStepTimeout=1\n{ONE_NODE}"));
    let hang = Hang::in_job(&cluster);
    cluster.ok("scontrol update nodename=c1 state=down reason=hung");
    assert_eq!(cluster.ok("squeue -h -t all -j 1 -o %T"), "CANCELLED");
    cluster.ok("scontrol update nodename=c1 state=resume");
    let next = cluster.submit("--wrap true");
    assert_eq!(cluster.ok(&format!("squeue -h -j {next} -o %T")), "PENDING");
    hang.end();
    cluster.await_state(next, "COMPLETED");
}

#[test]
fn a_little_less_memory_is_tolerated_and_much_less_shows_both_numbers() {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let real = meminfo.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024;
    let (near, far) = (real + real / 50, real * 2);
    let nodes = format!("NodeName=c1 CPUs=1 RealMemory={near}\nNodeName=c2 CPUs=1 RealMemory={far}");
    let cluster = Cluster::with(&format!("SlurmdParameters=\n{nodes}"));
    assert_eq!(cluster.ok(STATE_OF_C1), "idle");
    assert_eq!(cluster.ok("sinfo -h -n c2 -o %E"), format!("Low RealMemory (reported:{real} < configured:{far})"));
}

#[test]
fn a_missing_gpu_is_named_and_its_node_returns_with_it() {
    let cluster = Cluster::with_gres("NodeName=c1 CPUs=2 RealMemory=1000 Gres=gpu:2", "Name=gpu File={work}/gpu[0-1]");
    cluster.stop_daemon("c1", Signal::SIGTERM);
    cluster.ok("rm gpu1");
    cluster.start_daemon("c1");
    let reason = format!("gpu 1 is missing: there is no {}", cluster.path("gpu1").display());
    cluster.await_output("sinfo -h -o %E", &reason);
    let job = cluster.submit("--gpus=2 --wrap true");
    cluster.write("gpu1", "");
    cluster.await_state(job, "COMPLETED");
}

#[test]
fn a_node_that_cannot_start_a_job_is_taken_out_and_the_job_goes_elsewhere() {
    let cluster = Cluster::with("Prolog={work}/prolog");
    cluster.script("prolog", "[ $SLURMD_NODENAME != c1 ]");
    let job = cluster.submit("--wrap 'echo $SLURMD_NODENAME >>ran'");
    cluster.await_state(job, "COMPLETED");
    assert_eq!((cluster.read("ran").as_str(), cluster.ok(STATE_OF_C1).as_str()), ("c2\n", "drained"));
    assert!(cluster.ok("sinfo -h -n c1 -o %E").to_lowercase().contains("prolog"));
}

/// A second agent for `c1`, with a run directory of its own.
const TWIN: &str = "mkdir twin; cp ../run/controller.port twin; ROTA_RUN_DIR=$PWD/twin exec rota agent --name c1";

#[test]
fn a_second_agent_for_a_node_is_refused_and_its_jobs_are_untouched() {
    let cluster = Cluster::with(ONE_NODE);
    let job = cluster.submit(RECORDER);
    cluster.await_file("starts", "1-0");
    let twin = cluster.spawn(TWIN);
    twin.await_stderr("two agents claim node c1");
    let log = cluster.await_file("../controller.log", "two agents claim node c1");
    assert!(!log.contains("has disconnected"), "{log}");
    cluster.write("go", "");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.read("starts"), "1-0\n");
}

#[test]
fn a_connection_that_is_open_but_silent_does_not_keep_its_node() {
    let cluster = Cluster::with(ONE_NODE);
    kill(cluster.pid("c1"), Signal::SIGSTOP).unwrap();
    let twin = cluster.spawn(TWIN);
    twin.await_stderr("connected to the controller");
    cluster.await_file("../controller.log", "does not answer");
    kill(cluster.pid("c1"), Signal::SIGCONT).unwrap();
    cluster.await_file("../c1.log", "two agents claim node c1");
    assert_eq!(cluster.ok(STATE_OF_C1), "idle");
}
