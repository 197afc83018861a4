//! Jobs and steps while daemons stop, die and return.

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM, kill};

use super::{by_way_of, pid_in, state_of, with_gpus};
use crate::harness::Cluster;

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
fn jobs_that_a_shutdown_ends_are_lost_with_their_node() {
    let cluster = Cluster::start();
    cluster.script(
        "job.sh",
        "((SLURM_RESTART_COUNT)) && exit; echo $PPID >shepherd$SLURM_JOB_ID; echo $$ >script$SLURM_JOB_ID; exec sleep 600",
    );
    let jobs = ["--requeue", "--no-requeue"].map(|option| cluster.submit(&format!("-w c1 {option} job.sh")));
    let pids = |name| jobs.map(|job| pid_in(&cluster, &format!("{name}{job}")));
    let processes = [pids("shepherd"), pids("script")].concat();
    cluster.stop_daemon("c1", SIGTERM);
    // As systemd ends what is left after the services.
    for signal in [SIGSTOP, SIGTERM] {
        processes.iter().for_each(|pid| kill(*pid, signal).unwrap());
    }
    processes.iter().rev().for_each(|pid| kill(*pid, SIGCONT).unwrap());
    processes.iter().for_each(|pid| super::await_process(*pid, None));
    cluster.start_daemon("c1");
    cluster.await_state(jobs[0], "COMPLETED");
    cluster.await_state(jobs[1], "NODE_FAIL");
    assert!(cluster.read("slurm-2.out").contains("DUE TO NODE FAILURE"));
}

#[test]
fn term_to_a_shepherd_alone_or_to_a_script_alone_is_no_shutdown() {
    let cluster = Cluster::start();
    let lasts = cluster.submit("--wrap 'echo $PPID >shepherd; await test -e go'");
    kill(pid_in(&cluster, "shepherd"), SIGTERM).unwrap();
    cluster.await_state(cluster.submit("--wrap 'kill $$'"), "FAILED");
    cluster.write("go", "");
    cluster.await_state(lasts, "COMPLETED");
    assert_eq!(cluster.ok("sacct -D -X -n -P -o state | xargs"), "COMPLETED FAILED");
}

/// A traced process that is killed stays until its tracer has waited for it. The tracer is this thread.
fn while_unkillable(pid: nix::unistd::Pid, meanwhile: impl FnOnce()) {
    // SAFETY: this request takes no pointer.
    let traced = unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid.as_raw(), 0usize, 0usize) };
    assert_eq!(traced, 0, "cannot trace {pid}: {}", std::io::Error::last_os_error());
    meanwhile();
    nix::sys::wait::waitpid(pid, None).unwrap();
}

#[test]
fn a_process_that_outlives_kill_drains_its_node_until_it_is_gone() {
    let cluster = Cluster::with("UnkillableStepTimeout=1");
    cluster.script("task.sh", "echo $$ >pid$SLURM_JOB_ID; exec sleep 600");
    for command in ["task.sh", "--wrap 'srun ./task.sh'"] {
        let job = cluster.submit(&format!("-w c1 {command}"));
        let pid = pid_in(&cluster, &format!("pid{job}"));
        cluster.await_output(&format!("cat /proc/{pid}/comm"), "sleep");
        while_unkillable(pid, || {
            cluster.ok(&format!("scancel {job}"));
            let reason = format!("Kill task failed (job {job}): sleep (pid {pid}, state Z)");
            cluster.await_output("sinfo -h -n c1 -o %E", &reason);
            cluster.stop_daemon("c1", SIGKILL);
            cluster.ok("scontrol update nodename=c1 state=resume");
            cluster.start_daemon("c1");
            cluster.await_output("sinfo -h -n c1 -o %E", &reason);
            cluster.await_state(job, "COMPLETING");
        });
        cluster.await_state(job, "CANCELLED");
        cluster.await_output("sinfo -h -n c1 -o %T", "idle");
    }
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
