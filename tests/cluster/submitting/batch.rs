use crate::harness::Cluster;

#[test]
fn a_missing_log_directory_is_created() {
    let cluster = Cluster::start();
    cluster.ok("sbatch --wait -J sweep -o logs/%x/%j.out -e errors/deep/%j.err --wrap 'echo out; echo err >&2'");
    assert_eq!([cluster.read("logs/sweep/1.out"), cluster.read("errors/deep/1.err")], ["out\n", "err\n"]);
}

#[test]
fn a_log_that_cannot_be_created_is_reported_by_its_path() {
    let cluster = Cluster::start();
    cluster.write("taken", "a file, not a directory");
    let job = cluster.submit("-o taken/log --wrap true");
    cluster.await_state(job, "FAILED");
    let shown = cluster.ok(&format!("rota why {job}"));
    assert!(shown.contains("taken/log"), "{shown}");
}

#[test]
fn any_bytes_reach_the_job_in_variables_and_arguments() {
    let cluster = Cluster::start();
    cluster.script("job.sh", r#"printf '%s|' "$RAW" "$SET" "${OTHER-unset}" "$@" | od -An -c | tr -d ' \n'"#);
    cluster.ok(r"RAW=$'\xff\n' OTHER=1 sbatch -W -o out --export=RAW,SET=a=b job.sh $'\xfe' '' --help");
    assert_eq!(cluster.read("out"), r"377\n|a=b|unset|376||--help|");
}

#[test]
fn wait_returns_the_worst_exit_of_an_array() {
    let cluster = Cluster::start();
    assert_eq!(cluster.run("sbatch -W -a 0,7,3 --wrap 'exit $SLURM_ARRAY_TASK_ID'").status, 7);
}

#[test]
fn a_late_directive_is_pointed_out_unless_a_program_reads_both_streams() {
    let cluster = Cluster::start();
    cluster.script("job.sh", "set -e\n#SBATCH -t 5\n");
    assert!(cluster.run("sbatch job.sh").stderr.starts_with("sbatch: hint: job.sh, line 3: "));
    assert_eq!(cluster.ok("sbatch --parsable job.sh 2>&1"), "2");
}

#[test]
fn a_refused_job_is_not_queued_and_says_why() {
    let cluster = Cluster::start();
    let errors = cluster.fails("sbatch --mem=1T --wrap true");
    assert!(errors.starts_with("sbatch: error: Batch job submission failed: Requested node configuration is not"));
    assert!(errors.contains("hint: ") && errors.contains("memory"), "{errors}");
    assert!(cluster.fails("sbatch -M elsewhere --wrap true").contains("No cluster 'elsewhere'"));
    assert!(cluster.run("sbatch --test-only -c 4 --wrap true").stderr.contains("using 4 processors on nodes c"));
    assert_eq!(cluster.ok("squeue -h"), "");
}

#[test]
fn doctor_reads_the_running_cluster() {
    let cluster = Cluster::with("NodeName=c1 CPUs=9999 RealMemory=100\nPartitionName=main Nodes=c1 Default=YES");
    let report: serde_json::Value = serde_json::from_str(&cluster.ok("rota doctor --json")).unwrap();
    let mut problems =
        report["findings"].as_array().unwrap().iter().map(|finding| finding["problem"].as_str().unwrap());
    assert!(problems.any(|problem| problem.starts_with("c1: its line says 9999 CPUs")), "{report:#}");
    cluster.write("bad.conf", "KillWait=soon");
    assert_eq!(cluster.run("rota doctor bad.conf").status, 1);
}
