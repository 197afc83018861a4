use super::as_user;
use crate::harness::Cluster;

const OWNER: u32 = 60_001;
const STRANGER: u32 = 60_002;
const SECRET: &str = "hunter2";

enum Expect {
    Served,
    /// Fails with these words.
    Refused(&'static str),
    /// Tells nothing of the owner's job.
    Blind,
}
use Expect::{Blind, Refused, Served};

const NO_ADMIN: Expect = Refused("Invalid user id");

/// What comes of a stranger's command that makes each request, while the owner's job 1 runs and job 2 waits.
const STRANGER_GETS: &[(&str, &str, Expect)] = &[
    ("Ping", "scontrol ping", Served),
    ("Submit", "sbatch --hold --wrap true", Served),
    ("Submit", "sbatch --priority=9 --wrap true", Refused("denied")),
    ("Estimate", "sbatch --test-only --wrap true", Served),
    ("ActOnJobs", "scancel 1", Refused("denied")),
    ("ActOnJobs", "scancel --signal=USR1 1", Refused("denied")),
    ("ActOnJobs", "scontrol update job 2 stdout=/tmp/x", Refused("denied")),
    ("ActOnJobs", "scontrol requeue 1", Refused("denied")),
    ("ActOnJobs", "scontrol suspend 1", Refused("denied")),
    ("WatchJob CreateStep", "srun --jobid=1 touch intruded", Refused("")),
    ("Attach Locate", "sstat -j 1.batch -o jobid,maxrss", Blind),
    ("ListJobs", "squeue -o %all; scontrol show job 1", Blind),
    ("ListBriefly", "squeue", Blind),
    ("ListHistory", "sacct -a -o jobid,jobname%30", Blind),
    ("ReadScript", "scontrol write batch_script 1 -", Blind),
    ("ListNodes", "sinfo", Served),
    ("ListReservations", "scontrol show reservations", Served),
    ("ListLicenses", "scontrol show licenses", Served),
    ("ShowConfig", "scontrol show config", Served),
    ("Diagnose", "sdiag", Served),
    ("Diagnose", "sdiag --reset", NO_ADMIN),
    ("NodeEdit", "scontrol update nodename=c1 state=down reason=x", NO_ADMIN),
    ("PartitionEdit", "scontrol update partitionname=main state=down", NO_ADMIN),
    ("ReservationEdit", "scontrol create reservation start=now duration=5 nodes=c2 users=root", NO_ADMIN),
    ("Reconfigure", "scontrol reconfigure", NO_ADMIN),
    ("Shutdown", "scontrol shutdown", NO_ADMIN),
    ("AccountsEdit", "sacctmgr -i add account mine", Refused("")),
    ("AccountsQuery", "sacctmgr show account", Served),
    ("ListPriorities", "sprio -l", Blind),
    ("Backup", "rota backup stolen", NO_ADMIN),
    ("ShowPlan", "rota plan", Blind),
    ("Explain", "rota why 2", Blind),
];

#[test]
fn every_request_has_a_case() {
    let shapes = std::fs::read_to_string("tests/formats/1/shapes.txt").unwrap();
    let requests: Vec<_> = shapes.lines().filter_map(|line| line.strip_prefix("AnswerTo")?.split(' ').next()).collect();
    let is_covered =
        |request: &&&str| STRANGER_GETS.iter().any(|(names, ..)| names.split(' ').any(|name| name == **request));
    assert!(!requests.is_empty());
    assert_eq!(Vec::from_iter(requests.iter().filter(|request| !is_covered(request))), [&""; 0]);
}

#[test]
fn a_stranger_gets_only_what_the_table_allows_at_the_controller_and_through_an_agent() {
    let (Some(owner), Some(stranger)) = (as_user(OWNER), as_user(STRANGER)) else { return };
    let cluster = Cluster::with("PrivateData=jobs\nPriorityType=priority/multifactor");
    cluster.ok(&format!("{owner} sbatch -J {SECRET} --wrap 'touch started; await test -e {SECRET}'"));
    cluster.ok(&format!("{owner} sbatch -J {SECRET} -N2 --exclusive --wrap true"));
    cluster.await_file("started", "");
    cluster.ok("mkdir -m 755 relayed && ln -s ../../run/agent-c2.sock relayed/");
    let snapshot = || {
        cluster
            .ok("squeue -h -j 1,2 -o '%i %T'; sinfo -h -N -o '%N %a %T'; scontrol show res; sacctmgr -n show account")
    };
    let before = snapshot();
    for way in ["../run", "relayed"] {
        for (_, line, expect) in STRANGER_GETS {
            let ran = cluster.run(&format!("ROTA_RUN_DIR={way} {stranger} sh -c '{line}'"));
            let said = [&ran.stdout[..], &ran.stderr].concat();
            let holds = match expect {
                Served => ran.status == 0,
                Refused(words) => ran.status != 0 && said.contains(words),
                Blind => !said.contains(&OWNER.to_string()) && !ran.stdout.contains("1.batch"),
            };
            assert!(holds && !said.contains(SECRET), "`{line}` by way of {way}: {ran:?}");
        }
    }
    for (_, line, _) in STRANGER_GETS.iter().filter(|(.., expect)| matches!(expect, Blind)) {
        let seen = cluster.ok(&format!("{owner} sh -c '{line}'"));
        assert!([SECRET, &OWNER.to_string(), "1.batch"].iter().any(|it| seen.contains(it)), "`{line}` shows {seen}");
    }
    assert_eq!(snapshot(), before);
    cluster.ok("test ! -e intruded && test ! -e stolen");
}

#[test]
fn a_script_and_its_environment_are_the_owners_alone() {
    let (Some(owner), Some(stranger)) = (as_user(OWNER), as_user(STRANGER)) else { return };
    let cluster = Cluster::start();
    cluster.script("job", &format!("touch started; await test -e go # {SECRET}"));
    cluster.ok(&format!("TOKEN={SECRET} {owner} sbatch job && rm job"));
    cluster.await_file("started", "");
    assert!(cluster.ok(&format!("{owner} scontrol write batch_script 1 -")).contains(SECRET));
    let search = "scontrol write batch_script 1 -; scontrol -d show job 1; squeue --json; sacct -a --json; \
                  cat ../state/* ../spool/*/script-1-0 ../spool/*/job-1-0 ../cluster.key ../*.log";
    let ran = cluster.run(&format!("{stranger} sh -c '{search}'"));
    assert!(ran.stdout.contains("JobId=1") && !ran.stdout.contains(SECRET), "{ran:?}");
    assert!(cluster.fails(&format!("{stranger} srun --jobid=1 true")).contains("denied"));
}

#[test]
fn a_job_gets_root_to_open_nothing_and_shows_root_none_of_its_variables() {
    let Some(owner) = as_user(OWNER) else { return };
    let cluster = Cluster::with("Prolog={work}/hook\nEpilog={work}/hook\nPrologSlurmctld={work}/hook");
    cluster.script("hook", &format!("env >>{}", cluster.path("seen").display()));
    cluster.ok(&format!("mkdir -m 700 locked; echo {SECRET} >locked/file; {owner} ln -s locked/file link"));
    for files in ["-o link", "-o locked/new/log", "-e link", "-i link -o leak", "-D locked -o leak"] {
        cluster.run(&format!("BASH_ENV={SECRET} SLURM_X={SECRET} {owner} sbatch --wait {files} --wrap 'cat - file'"));
        assert!(!cluster.read("leak").contains(SECRET), "{files}");
    }
    assert_eq!(cluster.ok("ls locked; cat locked/file"), format!("file\n{SECRET}"));
    assert!(cluster.read("seen").contains("SLURM_JOB_ID=5") && !cluster.read("seen").contains(SECRET));
}

#[test]
fn each_rank_may_do_what_those_below_it_may_and_no_more() {
    let (Some(owner), Some(other)) = (as_user(OWNER), as_user(STRANGER)) else { return };
    let cluster = Cluster::start();
    cluster.ok(&format!("sacctmgr -i add account lab && sacctmgr -i add user {OWNER},{STRANGER} account=lab"));
    cluster.ok(&format!("{owner} sbatch -A lab --wrap 'touch started; await test -e go'"));
    cluster.await_file("started", "");
    assert!(cluster.fails(&format!("{owner} scontrol suspend 1")).contains("denied"));
    let ranks = [
        (format!("add coordinator account=lab names={STRANGER}"), "scontrol suspend 1 && scontrol resume 1"),
        (format!("modify user {STRANGER} set adminlevel=operator"), "sdiag --reset && scontrol write batch_script 1 -"),
        (format!("modify user {STRANGER} set adminlevel=admin"), "scontrol reconfigure"),
    ];
    for (promotion, line) in ranks {
        let line = format!("{other} sh -c '{line}'");
        cluster.fails(&line);
        cluster.ok(&format!("sacctmgr -i {promotion}"));
        cluster.ok(&line);
    }
    for line in ["rota backup stolen", "srun --jobid=1 true"] {
        assert!(cluster.fails(&format!("{other} {line}")).contains("rror"), "{line}");
    }
}

#[test]
fn an_agent_that_is_not_root_speaks_for_its_own_user_only() {
    let (Some(owner), Some(stranger)) = (as_user(OWNER), as_user(STRANGER)) else { return };
    let cluster = Cluster::start();
    cluster.stop_daemon("c2", nix::sys::signal::SIGTERM);
    cluster.ok(&format!(
        "mkdir -m 755 own own/run; cp ../cluster.key own; cp ../run/controller.port own/run; cp ../slurm.conf own
         rm -r ../spool/*c2*; chmod 1777 ../spool; chown -R {OWNER} own"
    ));
    let way = format!("ROTA_CONF=own/slurm.conf ROTA_RUN_DIR={}", cluster.path("own/run").display());
    let _agent = cluster.spawn(&format!("{way} exec {owner} rota agent --name c2"));
    cluster.await_output(&format!("{way} {owner} sinfo -h -n c2 -o %T"), "idle");
    for user in [&stranger, ""] {
        assert!(cluster.fails(&format!("{way} {user} sbatch --wrap true")).contains("serves only its own user"));
    }
    assert_eq!(cluster.ok("squeue -h"), "");
}

#[test]
fn the_key_is_in_no_log_no_job_and_no_store() {
    let cluster = Cluster::stopped();
    cluster.configure("");
    cluster.ok(&format!("echo {} >../cluster.key", SECRET.repeat(9)));
    ["controller", "c1"].into_iter().for_each(|name| cluster.start_daemon(name));
    cluster.ok("sbatch --wait -o seen --wrap 'env; ls -l /proc/$$/fd; srun env; cat ../spool/*/*; true'");
    cluster.ok("scontrol show config >>seen");
    assert!(cluster.read("seen").contains("SLURM_STEP_ID") && !cluster.read("seen").contains("cluster.key\n"));
    assert_eq!(cluster.ok(&format!("cd ..; grep -rl {SECRET} *")), "cluster.key");
}
