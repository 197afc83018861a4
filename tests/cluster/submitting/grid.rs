use crate::harness::Cluster;

#[test]
fn a_pbs_job_starts_at_home_and_logs_where_it_came_from() {
    let cluster = Cluster::start();
    let report = r#"echo "${PWD##*/} ${PBS_O_WORKDIR##*/} $PBS_JOBID" $(cat "$PBS_NODEFILE"); echo oops >&2"#;
    cluster.write("job.pbs", &format!("#PBS -N hello -l nodes=2:ppn=2\n{report}"));
    let id = cluster.ok("mkdir home && HOME=$PWD/home rota qsub -V -W block=true job.pbs");
    assert_eq!(cluster.read("hello.o1"), format!("home work {id} c1 c1 c2 c2\n"));
    assert_eq!(cluster.read("hello.e1"), "oops\n");
    let full = cluster.ok(&format!("rota qstat -fx {id}"));
    assert!(full.starts_with(&format!("Job Id: {id}\n")) && full.contains("job_state = F\n"), "{full}");
    assert!(full.contains("exec_host = c1/0+c1/1+c2/0+c2/1\n") && full.contains("exit_status = 0"), "{full}");
}

#[test]
fn qstat_and_qdel_follow_a_pbs_array() {
    let cluster = Cluster::start();
    let id = cluster.ok("echo true | rota qsub -h -N 'a <b>' -t 1-3");
    let states = "rota qstat -t | awk 'NR > 2 { sub(/\\..*/, \"\", $1); print $1, $2, $5, $6 }'";
    cluster.ok(&format!("rota qdel '{}'", id.replace("[]", "[2]")));
    assert_eq!(cluster.ok(states), "1[1] a_<b> H main\n1[3] a_<b> H main");
    assert!(cluster.ok("rota qstat -x 1").contains("<Job_Name>a &lt;b&gt;</Job_Name>"));
    cluster.ok(&format!("rota qdel '{id}'"));
    assert_eq!(cluster.ok("rota qstat"), "");
    assert_eq!([cluster.run("rota qstat 99").status, cluster.run("rota qdel 99").status], [153, 153]);
}

#[test]
fn a_grid_engine_job_takes_the_slots_that_are_free() {
    let cluster = Cluster::start();
    let head = "#$ -N range -cwd -V -j y -q m* -l hostname=*2\n#$ -pe smp 2-64";
    cluster.write("job.sge", &format!("{head}\necho $JOB_ID $NSLOTS $SGE_TASK_ID $(cat $PE_HOSTFILE); exit 3"));
    let ran = cluster.run("rota qsub -sync y job.sge");
    assert_eq!(ran.stdout, "Your job 1 (\"range\") has been submitted\nJob 1 exited with exit code 3.\n");
    assert_eq!((ran.status, cluster.read("range.o1").as_str()), (3, "1 8 undefined c2 8 main@c2 UNDEFINED\n"));
}

#[test]
fn the_site_chooses_the_dialect_and_jobs_wait_by_name() {
    let cluster = Cluster::with("SchedulerParameters=qsub=sge");
    assert_eq!(cluster.ok("echo true | rota qsub -h -N first"), "Your job 1 (\"first\") has been submitted");
    assert_eq!(cluster.ok("rota qsub -terse -cwd -V -hold_jid 'fir*' -t 2-6:2 -b y echo '$SGE_TASK_ID'"), "2.2-6:2");
    assert_eq!(cluster.ok("rota qstat | awk 'NR > 2 { print $1, $3, $5 }'"), "1 first hqw\n2 echo hqw");
    assert!(cluster.ok("rota qdel first").ends_with(" has deleted job 1"));
    cluster.await_file("echo.o2.4", "4\n");
}

#[test]
fn an_interactive_job_runs_on_its_first_node() {
    let cluster = Cluster::start();
    let output = cluster
        .ok("HOME=$PWD rota qsub -I -S /bin/sh -l nodes=c2:ppn=3 -x 'echo $SLURMD_NODENAME $PBS_ENVIRONMENT $SLURM_CPUS_ON_NODE'");
    assert_eq!(output.trim(), "c2 PBS_INTERACTIVE 3");
}
