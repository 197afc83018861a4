//! `srun`, `salloc` and `sstat`.

use nix::sys::signal::{SIGINT, SIGTERM, SIGUSR1};

use super::{pid_in, state_of, with_gpus};
use crate::harness::Cluster;

#[test]
fn ranks_are_laid_out_as_asked() {
    let cluster = Cluster::start();
    let layout = |options: &str| {
        cluster.ok(&format!("srun -Q -N2 --ntasks-per-node=2 {options} sh -c 'echo $SLURM_PROCID$SLURMD_NODENAME/$SLURM_LOCALID' | sort | xargs"))
    };
    assert_eq!(layout(""), "0c1/0 1c1/1 2c2/0 3c2/1");
    assert_eq!(layout("-m cyclic"), "0c1/0 1c2/0 2c1/1 3c2/1");
}

#[test]
fn the_worst_exit_is_sruns_and_the_jobs() {
    let cluster = Cluster::start();
    let ran = cluster.run("srun -N2 sh -c 'exit $((SLURM_PROCID * 4))'");
    assert_eq!((ran.status, ran.stderr.as_str()), (4, "srun: error: c2: task 1: Exited with exit code 4\n"));
    cluster.await_output("sacct -n -P -o jobid,state,exitcode", "1|FAILED|4:0\n1.0|FAILED|4:0");
    assert_eq!(cluster.run("srun sh -c 'kill -KILL $$'").status, 137);
}

#[test]
fn one_bad_exit_or_one_early_exit_ends_the_step_if_asked() {
    let cluster = Cluster::start();
    let run = |options: &str, code| {
        cluster.run(&format!("srun -N2 {options} sh -c '[ $SLURM_PROCID = 0 ] && exit {code}; exec sleep 600'"))
    };
    assert_eq!(run("-K", 1).status, 143);
    assert!(run("--wait=1", 0).stderr.contains("First task exited 1s ago"));
}

#[test]
fn steps_in_a_row_never_wait_for_each_other() {
    let cluster = Cluster::start();
    cluster.ok("sbatch -W -N2 -o out --wrap 'for i in $(seq 20); do srun true; done'");
    assert_eq!(cluster.read("out"), "");
}

#[test]
fn a_nested_srun_names_the_step_in_its_way() {
    let cluster = Cluster::start();
    let nested = cluster.spawn("srun -J outer srun true");
    nested.await_stderr("step 1.0 (outer) holds 1 CPUs on c1; --overlap");
    assert_eq!(cluster.ok("srun srun --overlap echo inner"), "inner");
}

#[test]
fn a_program_that_is_not_found_without_path_points_at_export() {
    let cluster = Cluster::start();
    cluster.script("../bin/tool", "echo found");
    cluster.fails("sbatch -W --export=X=1 -o out --wrap \"$(command -v srun) tool\"");
    let log = cluster.read("out");
    assert!(log.contains("execve(): tool: No such file or directory") && log.contains("--export=ALL"), "{log}");
    assert_eq!(cluster.ok("srun tool"), "found");
}

#[test]
fn tasks_divide_the_gpus() {
    let cluster = with_gpus();
    assert_eq!(
        cluster.ok("srun -n2 --gpus-per-task=2 -l printenv CUDA_VISIBLE_DEVICES | sort | xargs"),
        "0: 0,1 1: 2,3"
    );
}

#[test]
fn tasks_are_bound_to_cpus_of_their_own() {
    let cpus = std::thread::available_parallelism().unwrap().get().min(2);
    let cluster = Cluster::with(&format!("TaskPlugin=task/affinity\nNodeName=c1 CPUs={cpus} RealMemory=1000"));
    let masks = cluster.ok(&format!("srun -n {cpus} grep Cpus_allowed: /proc/self/status | sort -u"));
    assert_eq!(masks.lines().count(), cpus, "{masks}");
}

#[test]
fn what_a_step_leaves_behind_ends_with_it() {
    let cluster = Cluster::start();
    cluster.ok("salloc --no-shell && srun --jobid=1 sh -c 'setsid sleep 600 & echo $! >stray'");
    assert_eq!(state_of(pid_in(&cluster, "stray")), None);
}

#[test]
fn signals_pass_to_the_tasks_and_term_ends_them() {
    let cluster = Cluster::start();
    cluster.script(
        "task.sh",
        "trap 'echo USR1 >>got' USR1; trap 'echo INT >>got' INT; touch up; while :; do sleep 0.05; done",
    );
    let srun = cluster.spawn("exec srun --disable-status ./task.sh");
    cluster.await_file("up", "");
    for (signal, got) in [(SIGUSR1, "USR1\n"), (SIGINT, "USR1\nINT\n")] {
        srun.signal(signal);
        cluster.await_file("got", got);
    }
    srun.signal(SIGTERM);
    assert_eq!(srun.wait().status, 137);
}

#[test]
fn one_ctrl_c_shows_the_tasks_and_two_cancel_the_job() {
    let cluster = Cluster::start();
    let srun = cluster.spawn("exec srun sh -c 'touch up; exec sleep 600'");
    cluster.await_file("up", "");
    srun.signal(SIGINT);
    srun.await_stderr("srun: StepId=1.0 task 0: running");
    crate::harness::until(|| {
        srun.signal(SIGINT);
        Some(()).filter(|()| cluster.ok("squeue -h -t running").is_empty()).ok_or("the job to end".into())
    });
    cluster.await_state(1, "CANCELLED");
}

#[test]
fn a_cancelled_jobs_tasks_get_their_kill_wait() {
    let cluster = Cluster::with("KillWait=60");
    cluster.script("task.sh", "trap 'touch told$SLURM_PROCID; await test -e go; touch saved$SLURM_PROCID; exit' TERM; touch up$SLURM_PROCID; await false");
    let job = cluster.submit("-N2 --wrap 'srun ./task.sh'");
    cluster.await_output("echo up*", "up0 up1");
    cluster.ok(&format!("scancel {job}"));
    cluster.await_output("echo told*", "told0 told1");
    cluster.write("go", "");
    cluster.await_state(job, "CANCELLED");
    assert_eq!(cluster.ok("echo saved*"), "saved0 saved1");
}

#[test]
fn ranks_exchange_keys_across_nodes_through_pmi() {
    let cluster = Cluster::start();
    cluster.script(
        "rank.sh",
        r#"ask() { echo "cmd=$*" >&"$PMI_FD"; read -r answer <&"$PMI_FD"; }
           ask put kvsname=k key=from$PMI_RANK value=$SLURMD_NODENAME; ask barrier_in
           ask get kvsname=k key=from$((PMI_SIZE - 1 - PMI_RANK)); echo "${answer##*=}""#,
    );
    assert_eq!(
        cluster.ok("srun --mpi=pmi2 -l -N2 --ntasks-per-node=2 ./rank.sh | sort | xargs"),
        "0: c2 1: c2 2: c1 3: c1"
    );
}

#[test]
fn an_mpi_abort_kills_every_rank() {
    let cluster = Cluster::start();
    cluster.script("rank.sh", r#"((PMI_RANK)) || echo cmd=abort >&"$PMI_FD"; exec sleep 600"#);
    assert_eq!(cluster.run("srun --mpi=pmi2 -N2 ./rank.sh").status, 137);
}

#[test]
fn threads_that_a_job_leaves_idle_are_not_among_its_cpus() {
    let cluster = Cluster::with("NodeName=c[1-2] CPUs=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=8000");
    cluster.script("show", "echo $SLURM_CPUS_ON_NODE/$SLURM_JOB_CPUS_PER_NODE/$SLURM_TASKS_PER_NODE");
    let shown = |options| cluster.ok(&format!("sbatch -Q -W -o out --threads-per-core=1 {options} show && cat out"));
    assert_eq!(["", "-c3", "-N2 -n3"].map(shown), ["1/1/1", "3/3/1", "2/2,1/2,1"]);
    assert_eq!(cluster.ok("salloc --threads-per-core=1 -n2 ./show"), "/2/2");
    assert_eq!(cluster.ok("srun --threads-per-core=1 -n1 -c2 ./show"), "4/2/1");
}

#[test]
fn a_job_may_have_more_steps_than_the_soft_limit_on_files_which_its_tasks_keep() {
    let cluster = Cluster::with("PropagateResourceLimits=NONE");
    cluster.stop_daemon("c1", SIGTERM);
    let _agent = cluster.spawn("ulimit -Sn 24; exec rota agent --name c1");
    cluster.script("task.sh", "ulimit -Sn >>limits; exec sleep 600");
    cluster.submit("-w c1 --wrap 'for i in $(seq 30); do srun --overlap ./task.sh & done; wait'");
    cluster.await_output("uniq -c limits | xargs", "30 24");
}

#[test]
fn salloc_runs_its_command_here_and_returns_its_status() {
    let cluster = Cluster::start();
    let ran = cluster.run("salloc -N2 sh -c 'echo $SLURM_JOB_NODELIST ${SLURMD_NODENAME-here}; srun -w c2 -N1 printenv SLURMD_NODENAME; exit 3'");
    assert_eq!((ran.status, ran.stdout.as_str()), (3, "c[1-2] here\nc2\n"));
    cluster.await_state(1, "FAILED");

    let salloc = cluster.spawn("salloc --kill-command=KILL sleep 600");
    salloc.await_stderr("Granted job allocation 2");
    cluster.ok("scancel 2");
    assert!(salloc.wait().stderr.contains("Job allocation 2 has been revoked"));
}

#[test]
fn sstat_measures_running_tasks() {
    let cluster = Cluster::start();
    cluster.script(
        "task.sh",
        "((SLURM_PROCID)) && big=$(head -c 30M /dev/zero | tr '\\0' x); touch up$SLURM_PROCID; sleep 600; :",
    );
    cluster.submit("-N2 --wrap 'srun ./task.sh'");
    cluster.await_output("echo up*", "up0 up1");
    assert_eq!(cluster.ok("sstat -n -P -j 1 -o jobid,ntasks,nodelist,maxrssnode,maxrsstask"), "1.0|2|c[1-2]|c2|1");
    assert_eq!(cluster.ok("sstat -a -n -P -j 1 -o jobid | xargs"), "1.batch 1.0");
}
