//! What `scontrol` and `srun` tell of running steps and their processes, and what they change about them.

use super::{FOREVER, assert_prints, cluster};

#[test]
fn listpids_has_each_task_and_what_it_left_behind() {
    let cluster = cluster("");
    cluster.script("task", "(sleep 300 & echo $! >left-$SLURM_PROCID); echo $$ >pid-$SLURM_PROCID; await false");
    cluster.submit("-w c1 -n 2 -t 10 --wrap 'srun ./task'");
    let [_, task] = ["pid-0", "pid-1"].map(|name| cluster.await_file(name, "\n").trim().to_owned());
    let left = cluster.read("left-1").trim().to_owned();
    let row = |pid: &str| cluster.ok(&format!("scontrol listpids 1.0 c1 | awk '$1 == {pid} {{print $2, $3, $4, $5}}'"));
    assert_eq!([row(&task), row(&left)], ["1 0 1 1", "1 0 - -"]);
    assert_prints(
        &cluster,
        &[("scontrol liststeps c1 | xargs", "JOBID STEPID 1 0 1 batch"), ("scontrol listjobs c1", "JOBID\n1")],
    );
    assert!(cluster.ok(&format!("SLURMD_NODENAME=c1 scontrol pidinfo {left}")).starts_with("Slurm JobId=1 ends at "));
    assert!(cluster.fails("SLURMD_NODENAME=c1 scontrol pidinfo 1").contains("Failed to locate job"));
    assert!(cluster.fails("scontrol listpids 1.7 c1").contains("StepId=1.7 does not exist"));
    assert!(cluster.fails("scontrol listpids '*' c2").contains("No job steps exist"));
}

#[test]
fn a_steps_limit_can_be_changed_while_it_runs() {
    let cluster = cluster("");
    cluster.submit("-t 10 --wrap 'srun -t 5 bash -c \"touch started; await false\"'");
    cluster.await_file("started", "");
    for (change, limit) in [("TimeLimit=+2", "7:00"), ("TimeLimit=3", "3:00"), ("TimeLimit=UNLIMITED", "UNLIMITED")] {
        cluster.ok(&format!("scontrol update StepId=1.0 {change}"));
        assert_eq!(cluster.ok("squeue -h --steps=1.0 -o %l"), limit);
    }
    assert!(cluster.fails("scontrol update StepId=1.3 TimeLimit=1").contains("no such step"));
    assert!(cluster.fails("scontrol update StepId=1.0 Comment=x").contains("not supported"));
}

#[test]
fn srun_tells_of_bindings_and_tasks_when_asked() {
    let cluster = cluster("");
    let told = cluster.ok("srun -p gpu -n 2 -G 2 --gpu-bind=verbose,per_task:1 --slurmd-debug=verbose true 2>&1");
    for part in ["gpu-bind: usable_gres=0x1; bit_alloc=0x3;", "usable_gres=0x2;", "starting 2 tasks", "exit code 0."] {
        assert!(told.contains(part), "{part} in {told}");
    }
    assert_eq!(cluster.ok("srun -p gpu -n 2 -G 2 --gpu-bind=per_task:1 --slurmd-debug=info true 2>&1"), "");
}

#[test]
fn a_step_shows_the_gpu_options_that_it_was_given() {
    let cluster = cluster("");
    let options = "-p gpu --gpus-per-node=2 --cpus-per-gpu=1 --gpu-bind=closest";
    let shown = cluster.ok(&format!("srun {options} scontrol show step 1.0 | grep Tres | xargs"));
    assert_eq!(shown, "CpusPerTres=gres/gpu:1 TresBind=gres/gpu:closest TresPerNode=gres/gpu:2");
}

#[test]
fn salloc_hears_each_message() {
    let cluster = cluster("");
    let salloc = cluster.spawn("exec salloc bash -c 'await false'");
    cluster.await_state(1, "RUNNING");
    for message in ["first", "second"] {
        cluster.ok(&format!("scontrol notify 1 {message}"));
        salloc.await_stderr(&format!("salloc: {message}"));
    }
}

#[test]
fn a_requeued_job_says_that_it_has_replaced_its_log() {
    let cluster = cluster("");
    for (job, mode, expected) in [(1, "truncate", true), (2, "append", false)] {
        cluster.submit(&format!("--open-mode={mode} --wrap 'echo run $SLURM_RESTART_COUNT.; await false'"));
        let log = format!("slurm-{job}.out");
        assert_eq!(cluster.await_file(&log, "run ."), "run .\n");
        cluster.ok(&format!("scontrol requeue {job}"));
        assert_eq!(cluster.await_file(&log, "run 1.").contains("has replaced the earlier one"), expected);
    }
}

#[test]
fn sacct_prints_the_variables_of_a_job() {
    let cluster = cluster("AccountingStoreFlags=job_script,job_env");
    cluster.submit(&format!("--export=COLOUR=red {FOREVER}"));
    assert_prints(
        &cluster,
        &[("sacct -j 1 --env-vars | grep -e ^COLOUR -e ^Env | cut -c -22", "Environment used for 1\nCOLOUR=red")],
    );
}
