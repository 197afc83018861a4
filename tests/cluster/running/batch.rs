//! Batch scripts.

use super::{await_process, pid_in, state_of, with_gpus};
use crate::harness::Cluster;

#[test]
fn a_script_gets_its_submitters_context_and_its_jobs_variables() {
    let cluster = Cluster::start();
    cluster.script(
        "job.sh",
        r#"echo "$1|$(umask)|$(ulimit -Sn)|$PWD|$ODD|$SLURM_JOB_NODELIST|$SLURM_TASKS_PER_NODE|$SLURMD_NODENAME"
           grep -E '^Sig(Blk|Ign)' /proc/self/status | grep -o '.......$' | tr -d '0\n'; ls /proc/self/fd | xargs"#,
    );
    cluster.ok("umask 027; ulimit -Sn 333; ODD=$'a\\nb' sbatch -W -N2 --ntasks-per-node=3 -o out job.sh 'one word'");
    let work = cluster.path("").canonicalize().unwrap();
    assert_eq!(cluster.read("out"), format!("one word|0027|333|{}|a\nb|c[1-2]|3(x2)|c1\n0 1 2 3\n", work.display()));
}

#[test]
fn a_job_submitted_from_a_step_inherits_nothing_of_the_outer_job() {
    let cluster = Cluster::start();
    cluster.script("inner.sh", "env | grep -E '^SLURM_(NTASKS|STEP|CPUS_PER|MEM_PER|ARRAY)'; srun echo ran");
    cluster.ok("sbatch -W -a 4 -n 2 -c 2 --mem=1G --wrap 'srun -n 1 sbatch -W -o out inner.sh'");
    assert_eq!(cluster.read("out"), "SLURM_MEM_PER_CPU=100\nran\n");
}

#[test]
fn a_missing_log_directory_is_made_and_an_impossible_one_fails_only_the_job() {
    let cluster = Cluster::start();
    cluster.ok("sbatch -W -o logs/%j/out --wrap 'echo here'");
    assert_eq!(cluster.read("logs/1/out"), "here\n");
    for options in ["-o logs/1/out/below", "-D nowhere"] {
        cluster.await_state(cluster.submit(&format!("{options} --wrap true")), "FAILED");
    }
    assert!(!cluster.path("nowhere").exists());
    assert_eq!(cluster.ok("sinfo -h -o %T"), "idle");
}

#[test]
fn a_missing_interpreter_is_named_in_the_log() {
    let cluster = Cluster::start();
    cluster.script("job.sh", "#!/no/such/shell");
    cluster.fails("sbatch -W -o out job.sh");
    assert!(cluster.read("out").contains("the interpreter on its #! line is not on this node"));
}

#[test]
fn a_script_whose_first_line_names_no_interpreter_runs_under_sh() {
    let cluster = Cluster::start();
    cluster.script("job.sh", "#!\necho \"$1\"");
    cluster.ok("sbatch -W -o out job.sh word");
    assert_eq!(cluster.read("out").trim(), "word");
}

#[test]
fn a_cancelled_job_is_told_why_and_then_killed_with_all_its_descendants() {
    let cluster = Cluster::start();
    cluster.script(
        "job.sh",
        "trap 'echo got TERM' TERM; (trap '' TERM; setsid sleep 600 & echo $! >stray); while :; do sleep 0.05; done",
    );
    let job = cluster.submit("-o out job.sh");
    let stray = pid_in(&cluster, "stray");
    cluster.ok(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
    assert_eq!(state_of(stray), None);
    let log = cluster.read("out");
    assert!(log.starts_with("slurmstepd: error: *** JOB 1 ON c1 CANCELLED AT "), "{log}");
    assert_eq!(cluster.ok("sacct -n -P -j 1.batch -o exitcode"), "0:9");
}

#[test]
fn a_gpu_is_not_handed_on_while_a_stray_process_of_the_last_job_lives() {
    let cluster = with_gpus();
    cluster.submit("--gres=gpu:4 --wrap \"trap '' TERM; setsid sleep 600 & echo \\$! >stray\"");
    cluster.ok("sbatch -W --gres=gpu:4 -o out --wrap 'kill -0 $(cat stray) 2>/dev/null || echo gone'");
    assert_eq!(cluster.read("out"), "gone\n");
}

#[test]
fn a_job_sees_only_its_own_gpus() {
    let cluster = with_gpus();
    let seen = |options: &str| {
        cluster.ok(&format!(
            "CUDA_VISIBLE_DEVICES=3 sbatch -W {options} -o out --wrap 'echo \"${{CUDA_VISIBLE_DEVICES-unset}}\"'"
        ));
        cluster.read("out")
    };
    assert_eq!(seen("--gres=gpu:2"), "0,1\n");
    assert_eq!(seen(""), "\n");
}

#[test]
fn the_end_of_a_pipe_gets_to_finish_writing() {
    let cluster = Cluster::start();
    cluster.script("job.sh", "exec > >(trap '' TERM; sort >sorted); echo b; echo a");
    cluster.ok("sbatch -W job.sh");
    assert_eq!(cluster.read("sorted"), "a\nb\n");
}

#[test]
fn the_warning_signal_follows_a_changed_time_limit() {
    let cluster = Cluster::start();
    cluster.script("job.sh", "trap 'echo warned' USR1; echo up; while :; do sleep 0.05; done");
    let job = cluster.submit("-t 120 --signal=B:USR1@3599 -o out job.sh");
    cluster.await_file("out", "up");
    cluster.ok(&format!("scontrol update job {job} TimeLimit=60"));
    cluster.await_file("out", "warned");
    cluster.ok(&format!("scontrol requeuehold {job}"));
    cluster.await_file("out", "DUE TO JOB REQUEUE ***");
}

#[test]
fn suspension_stops_every_process_and_a_suspended_job_can_be_cancelled() {
    let cluster = Cluster::start();
    let job = cluster
        .submit("--wrap \"setsid sleep 600 & echo \\$! >stray; srun sh -c 'echo \\$\\$ >task; exec sleep 600'\"");
    let processes = [pid_in(&cluster, "stray"), pid_in(&cluster, "task")];
    for (line, state) in [
        ("scontrol suspend", Some('T')),
        ("scontrol resume", Some('S')),
        ("scontrol suspend", Some('T')),
        ("scancel", None),
    ] {
        cluster.ok(&format!("{line} {job}"));
        processes.into_iter().for_each(|pid| await_process(pid, state));
    }
    cluster.await_state(job, "CANCELLED");
}

#[test]
fn cpu_time_and_peak_memory_are_recorded() {
    let cluster = Cluster::start();
    cluster.script("job.sh", "dd if=/dev/zero of=/dev/null bs=64M count=1; until read -ra stat </proc/$$/stat && ((stat[13] + stat[14] > 30)); do :; done");
    cluster.ok("sbatch -W job.sh");
    let recorded = cluster.ok("sacct -n -P --units=K -j 1.batch -o maxrss,totalcpu");
    let (memory, time) = recorded.split_once("K|").unwrap();
    assert!((65536..131072).contains(&memory.parse::<u32>().unwrap()), "{recorded}");
    assert!(time > "00:00.3", "{recorded}");
}

#[test]
fn a_small_memlock_limit_is_not_passed_on_unless_it_is_asked_for() {
    let cluster = Cluster::start();
    let limits = |options: &str| {
        cluster.ok(&format!("ulimit -Sl 1; sbatch -W {options} -o out --wrap 'ulimit -Sl; ulimit -Hl'"));
        Vec::from_iter(cluster.read("out").lines().map(str::to_owned))
    };
    let usual = limits("");
    assert_eq!(usual[0], usual[1]);
    assert_eq!(limits("--propagate=MEMLOCK")[0], "1");
}

#[test]
fn a_limit_that_the_node_cannot_give_is_warned_of() {
    let cluster = Cluster::start();
    cluster.stop_daemon("c1", nix::sys::signal::SIGTERM);
    let _agent = cluster.spawn("ulimit -n 200; exec rota agent --name c1");
    cluster.ok("ulimit -Sn 300; sbatch -W -w c1 --propagate=NOFILE -o out --wrap 'ulimit -Sn'");
    let log = cluster.read("out");
    assert!(log.contains("RLIMIT_NOFILE is 200 here, not 300") && log.ends_with("\n200\n"), "{log}");
}

#[test]
fn the_spool_is_left_empty() {
    let cluster = Cluster::start();
    cluster.ok("sbatch -W -a 1-40 -o /dev/null --wrap 'srun true'");
    cluster.await_output("find ../spool -type f ! -name incarnation", "");
}

#[test]
fn a_script_from_qsub_that_cannot_start_leaves_no_tmpdir() {
    let cluster = Cluster::with("TmpFS={work}/scratch\nTaskProlog={work}/before");
    cluster.script("before", "exit 1");
    cluster.script("job", "true");
    cluster.ok("mkdir scratch; rota qsub job");
    cluster.await_state(1, "FAILED");
    assert_eq!(cluster.ok("ls scratch"), "");
}
