//! The command lines that programs written for Slurm run, and the shapes that they parse.

use serde_json::json;

use super::{assert_prints, busy_cluster, json};
use crate::harness::Cluster;

#[test]
fn submitit_and_parsl_poll_sacct_or_squeue() {
    let submitit = "JobID|State|NodeList\n2|FAILED|c1\n2.batch|FAILED|c1\n3_[1-4%2]|PENDING|None assigned";
    assert_prints(
        &busy_cluster(),
        &[
            ("sacct -o JobID,State,NodeList --parsable2 -j 2 -j 3", submitit),
            ("sacct -X | wc -l", "4"),
            ("sacct -X --noheader --format=jobid,state%20 --job 1,2 | xargs", "1 RUNNING 2 FAILED"),
            ("squeue --noheader --format='%i %t' --job 1,2", "1 R"),
            ("scontrol show hostname 'c[1-2]'", "c1\nc2"),
        ],
    );
}

#[test]
fn snakemake_polls_and_reads_the_configuration() {
    let cluster = busy_cluster();
    let poll = "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime 2020-01-02T03:00 \
                --endtime now --name broken";
    let report = "sacct --name=train --parsable2 --noheader \
                  --format=JobID,JobName,Comment,Elapsed,TotalCPU,NNodes,NCPUS,MaxRSS,ReqMem | cut -d'|' -f1-3,6,7,9";
    let limits = "MaxArraySize            = 1001\nMinJobAge               = 300 sec";
    assert_prints(
        &cluster,
        &[
            (poll, "2|FAILED"),
            ("squeue '--format=%i|%T' --states=all --noheader --name broken", "2|FAILED"),
            ("sinfo -o %P", "PARTITION\nmain*\ngpu"),
            ("SINFO_ALL=1 sinfo -h -p gpu -o %P 2>&1", "gpu"),
            ("sinfo -h -a -p gpu -o %P 2>&1 | cut -d: -f3", " Conflicting options\ngpu"),
            ("scontrol show config | grep -E '^(MinJobAge|MaxArraySize)'", limits),
            ("scontrol show partition | grep PartitionName", "PartitionName=main\nPartitionName=gpu"),
            ("sacct -j 2.batch --format=Reason --noheader | tr -d ' \\n'", ""),
            ("sacct -j 2 -n -X -o nodelist%-256", &format!("{:<256} ", "c1")),
            (report, "1|train|note|1|4|2G\n1.batch|batch||1|4|"),
        ],
    );
    // It runs this without a shell, and on success would take all of the output for an account.
    cluster.fails("sacct -nu \"$(id -un)\" -o Account%256 '|' tail -1");
}

#[test]
fn nextflow_batchtools_and_batchspawner_poll_squeue() {
    let cluster = busy_cluster();
    let batchtools = |states| format!("squeue --user=$USER --states={states} --noheader --format=%i -r 2>&1");
    assert_prints(
        &cluster,
        &[
            ("squeue --noheader -o '%i %t' -t all -p main -u $USER 2>&1", "2 F\n3_[1-4%2] PD"),
            ("squeue --noheader -o '%i %t' -t all --only-job-state -j 1 2>&1", "1 R"),
            (&batchtools("PD,CF,RF,RH,RQ,SE"), "3_1\n3_2\n3_3\n3_4"),
            (&batchtools("R,S,CG,RS,SI,SO,ST"), "1"),
            ("squeue -h -j 1 -o '%T %B'", "RUNNING g1"),
            ("squeue -h -j 3 -o %L", "1:00:00"),
        ],
    );
    assert!(cluster.fails("squeue -h -j 99 -o '%T %B'").starts_with("slurm_load_jobs error: Invalid job id specified"));
}

#[test]
fn batchspawner_can_tell_an_absent_controller_from_an_absent_job() {
    let errors = Cluster::stopped().fails("squeue -h -j 1 -o '%T %B'");
    assert!(errors.starts_with("slurm_load_jobs error: Unable to contact slurm controller"), "{errors}");
}

#[test]
fn torchx_reads_tables_and_json() {
    let cluster = busy_cluster();
    assert_prints(
        &cluster,
        &[
            ("sinfo --format %P,%m --noconvert", "PARTITION,MEMORY\nmain*,16000\ngpu,64000"),
            (
                "sacct --parsable2 -j 2 | cut -d'|' -f1,2,6",
                "JobID|JobName|State\n2|broken|FAILED\n2.batch|batch|FAILED",
            ),
            ("sinfo --version", "slurm 24.11.5"),
        ],
    );
    let failed = &json(&cluster, "sacct --json -S1970-01-01-00:00:01")["jobs"][1];
    assert_eq!((&failed["job_id"], &failed["state"]["current"]), (&json!(2), &json!(["FAILED"])));
    let job = &json(&cluster, "squeue --json -j 1")["jobs"][0];
    assert_eq!((&job["name"], &job["command"], &job["job_state"]), (&json!("train"), &json!(""), &json!(["RUNNING"])));
    assert_eq!(job["current_working_directory"], cluster.ok("pwd"));
    assert_eq!(job["job_resources"]["nodes"]["list"], "g1");
}

#[test]
fn open_ondemand_splits_on_control_characters() {
    const FIELDS: &str = "Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes EndTime Dependency Feature \
        ArrayJobID GroupName GroupID OverSubscribe Sockets JobArrayID Cores Name Threads Comment ArrayTaskID TimeLimit \
        TimeLeft MinMemory TimeUsed ReqNodes NodeList Command Contiguous QOS Partition PriorityLong Reason StartTime \
        StateCompact State UserName UserID Reservation SubmitTime WCKey Licenses ExcNodes CoreSpec Nice SchedNodes SCT \
        WorkDir tres-alloc tres-per-node";
    let cluster = busy_cluster();
    let format: String = FIELDS.split(' ').map(|field| format!("{field}:\x1f,")).collect();
    let listing = cluster.ok(&format!("squeue --all --states=all --noconvert -O {format} -j 1 2>&1"));
    let lines: Vec<Vec<_>> = listing.lines().map(|line| line.split('\x1f').collect()).collect();
    assert_eq!(lines.iter().map(Vec::len).collect::<Vec<_>>(), [51, 51]);
    let value = |field| lines[1][FIELDS.split(' ').position(|each| each == field).unwrap()];
    let values = ["MinMemory", "SchedNodes", "tres-per-node", "TimeLimit", "StateCompact"].map(value);
    assert_eq!(values, ["2048M", "(null)", "gres/gpu:2", "1:30:00", "R"]);

    let history = "sacct -P --delimiter \x1f -n --units G --allocations --state F -S 2020-01-01 -E now -o User,Group,\
        JobId,JobName,Elapsed,ReqMem,AllocCPUS,ReqCPUS,Timelimit,State,TotalCPU,MaxRSS,Partition,Submit,Start,End,\
        ReqTRES | cut -d\x1f -f3,6,9,10,17 | tr '\x1f' ' '";
    let nodes = "sinfo -ahNO nodehost:100,gres:512,gresused:512,statelong | tail -n 1 | xargs";
    assert_prints(
        &cluster,
        &[
            (history, "2 0.10G 01:00:00 FAILED billing=1,cpu=1,mem=0.10G,node=1"),
            ("sinfo '-aho %F/%C'", " 1/2/0/3/4/28/0/32"),
            (nodes, "g1 gpu:a100:4 gpu:a100:2(IDX:0-1) mixed"),
            ("sinfo -ho '\x1e%c\x1f%n\x1f%f' -p main", "\x1e8\x1fc1\x1fssd\n\x1e8\x1fc2\x1fssd"),
            ("scontrol show part -o | tr ' ' '\\n' | grep -c -v '.=.'; true", "0"),
            ("squeue -h -j 1 -o %j -M test", "train"),
        ],
    );
}

#[test]
fn the_prometheus_exporter_gets_every_figure() {
    let labels =
        "'^(Server thread|Agent queue|DBD Agent|\\s+(Last cycle|Mean cycle|Cycles per|Depth Mean|Total backfilled))'";
    assert_prints(
        &busy_cluster(),
        &[
            ("squeue -a -r -h '-o %A|%u|%T|%C' | uniq -c | xargs", "1 1|$USER|RUNNING|4 4 3|$USER|PENDING|1"),
            ("squeue -a -r -h '-o %A|%a|%T|%C' | wc -l", "5"),
            (
                "squeue -a -r -h '-o %A,%T,%r' --states=all | head -n 3",
                " 1,RUNNING,None\n 2,FAILED,NonZeroExitCode\n 3,PENDING,JobHeldUser",
            ),
            ("squeue -a -r -h -o%P --states=PENDING | uniq -c | xargs", "4 main"),
            ("sinfo -h '-o %C'", " 4/28/0/32"),
            ("sinfo -h '-o %D,%T'", " 2,idle\n 1,mixed"),
            ("sinfo -h -o%R,%C", "main,0/16/0/16\ngpu,4/12/0/16"),
            (
                "sinfo -h -N -O NodeList,AllocMem,Memory,CPUsState,StateLong | tail -n 1 | xargs",
                "g1 2048 64000 4/12/0/16 mixed",
            ),
            (&format!("sdiag | grep -E {labels} | grep -c -E ': +[0-9]+$'"), "12"),
            ("sacct -a -X --format=Allocgres --state=RUNNING --noheader --parsable2", "gpu:2"),
            ("sinfo -h '-o \"%n %G\"' -p gpu", " \"g1 gpu:a100:4\""),
        ],
    );
}

#[test]
fn turm_ends_every_value_in_its_suffix() {
    let fields = "jobid name state username timeused StartTime tres-alloc partition nodelist stdout stderr command \
                  statecompact reason ArrayJobID ArrayTaskID WorkDir";
    let format: Vec<_> = fields.split(' ').map(|field| format!("{field}:###turm###")).collect();
    let listing = busy_cluster().ok(&format!("squeue --array --noheader --Format '{}'", format.join(",")));
    let lines: Vec<Vec<_>> = listing.lines().map(|line| line.split("###turm###").collect()).collect();
    assert_eq!(lines.iter().map(Vec::len).collect::<Vec<_>>(), [18; 5]);
    assert_eq!(lines[0][12..16], ["R", "None", "1", "N/A"]);
    assert_eq!(lines[4][12..16], ["PD", "JobHeldUser", "3", "4"]);
}
