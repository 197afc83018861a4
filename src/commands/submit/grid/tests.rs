use std::ffi::OsString;

use proptest::prelude::*;

use super::translation::Translation;
use super::*;
use crate::commands::host;
use crate::commands::submit::options::{Environment, Options};
use crate::commands::submit::script::Script;
use crate::model::text::dialect::pbs_server;
use crate::model::*;

/// Reads `lines` as the script, with no dialect configured.
fn qsub(lines: &str, arguments: &str) -> Result<(Options, Translation), Mistake> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{lines}\ntrue\n")).unwrap();
    let arguments: Vec<OsString> = arguments.split_whitespace().map(Into::into).chain([file.path().into()]).collect();
    let (job, _, operands) = reading::read(&arguments, || Ok(None))?;
    defaults::translate(job, operands, Environment::default())
}

fn spec(lines: &str, arguments: &str) -> JobSpec {
    qsub(lines, arguments).unwrap_or_else(|mistake| panic!("{lines}: {mistake:?}")).0.new_job().spec
}

/// Nodes, tasks, tasks on each node, CPUs for each task, and GPUs; zero where nothing is said.
fn shape(needs: &Needs) -> [u32; 5] {
    let gpus = needs.gres.first().map(|gres| gres.count as u32);
    [needs.nodes.map(|nodes| nodes.min), needs.tasks, needs.tasks_per_node, needs.cpus_per_task, gpus]
        .map(Option::unwrap_or_default)
}

#[test]
fn pbs_resources() {
    let cases = [
        ("nodes=1:ppn=4:gpus=1", [1, 0, 4, 0, 1], None),
        ("nodes=02:ppn=1:fast,mem=8gb", [2, 0, 1, 0, 0], Some(Memory::PerNode(4096))),
        ("nodes=a:ppn=2+b:ppn=2 -l pmem=500mb", [2, 0, 2, 0, 0], Some(Memory::PerCpu(500))),
        ("select=1:ncpus=4:mem=8GB", [1, 0, 1, 4, 0], Some(Memory::PerNode(8192))),
        ("select=2:ncpus=8:mpiprocs=4:ngpus=2", [2, 0, 4, 2, 2], None),
        ("select=16:ncpus=2:mem=1gb", [0, 16, 0, 2, 0], Some(Memory::PerCpu(512))),
        ("select=3:ncpus=2,place=scatter", [3, 0, 1, 2, 0], None),
        ("ncpus=4,nodes=1", [1, 0, 1, 4, 0], None),
        ("nodes=1,ncpus=4", [1, 0, 1, 4, 0], None),
        ("procs=12", [0, 12, 0, 0, 0], None),
    ];
    for (list, expected, memory) in cases {
        let needs = spec(&format!("#PBS -l {list}"), "").needs;
        assert_eq!((shape(&needs), needs.memory), (expected, memory), "{list}");
    }
    let needs = spec("#PBS -l nodes=host:ppn=2:big:ib", "").needs;
    assert_eq!((needs.required_nodes.join(","), needs.constraint.unwrap().text), ("host".into(), "big&ib".into()));
    for text in ["-lwalltime=2:0:0", "-l walltime=00:02:00:00", "-l walltime=7200", "-l walltime=120:00"] {
        assert_eq!(spec(&format!("#PBS {text}"), "").time_limit, Some(TimeLimit::Seconds(7200)));
    }
}

fn logs(spec: &JobSpec) -> [String; 2] {
    [&spec.files.stdout, &spec.files.stderr]
        .map(|name| name.as_ref().map(|name| String::from_utf8_lossy(name).into_owned()).unwrap_or_default())
}

#[test]
fn each_dialect_names_its_own_logs() {
    let here = std::env::current_dir().unwrap().display().to_string();
    assert_eq!(logs(&spec("#PBS -k o", "")), [format!("{here}/%x.o%A"), format!("{here}/%x.e%A")]);
    assert_eq!(logs(&spec("#PBS -o host:/logs/ -j oe -t 1-3", "")), ["/logs/%x.o%A-%a", ""]);
    assert_eq!(
        logs(&spec("#PBS -d /d -o $PBS_JOBID.log -e 5%", "")),
        [format!("/d/%j.{}.log", pbs_server(&host::name())), "/d/5%%".into()]
    );
    assert_eq!(logs(&spec("#$ -wd /w -t 1-8", "")), ["/w/%x.o%A.%a", "/w/%x.e%A.%a"]);
    assert_eq!(logs(&spec("#$ -cwd -j y -o $JOB_NAME.${JOB_ID}", "")), [format!("{here}/%x.%A"), String::new()]);
    assert_eq!(spec("#$ -cwd", "").files.work_dir, Bytes::from(here));
}

#[test]
fn pbs_options() {
    let lines = "#PBS -m abe -V -q q@server -A acct -P proj\n#PBS -W umask=027 -W group_list=g\n#PBS -v A='1,2',B=3";
    let (options, job) = qsub(lines, "-N typed -Wdepend=afterok:1.host:2[].host,afterany:3[4]").unwrap();
    let (spec, context) = (options.new_job().spec, options.context());
    assert_eq!(
        [&spec.name, &spec.partitions[0], &spec.account.unwrap(), &spec.wckey.unwrap()],
        ["typed", "q", "acct", "proj"]
    );
    assert_eq!(
        (spec.mail.unwrap().events.len(), context.umask, context.login_environment, job.hints.len()),
        (4, 0o027, false, 1)
    );
    assert!(
        context.variables.contains(&Bytes::from("A=1,2"))
            && context.variables.iter().any(|entry| entry.starts_with(b"PBS_O_WORKDIR=/"))
    );
    assert_eq!(patterns::dependency(&job, &[]).unwrap(), "afterok:1,afterok:2,afterany:3_4");
}

#[test]
fn grid_engine_options() {
    let lines = "# !/bin/bash\n#$  -S /bin/bash   # shell\nset -e\n#$HOME/old\n#$ -q a.q -l h_rt=4:0:0,h_vmem=2G\n#$ -pe shm 4-10 -R y -m beas\n#$ -l cuda=1,mem_free=1G";
    let read = spec(lines, "");
    assert_eq!((shape(&read.needs), read.needs.max_tasks), ([1, 4, 0, 0, 1], Some(10)));
    assert_eq!((read.needs.memory, read.time_limit), (Some(Memory::PerCpu(2048)), Some(TimeLimit::Seconds(14_400))));
    let overridden = spec(lines, "-pe mpi* 8 -l tmem=0.5G").needs;
    assert_eq!(
        (shape(&overridden), overridden.max_tasks, overridden.memory),
        ([0, 8, 0, 0, 1], None, Some(Memory::PerCpu(512)))
    );
    let (_, job) = qsub("#$ -hold_jid 5,prep*", "").unwrap();
    assert_eq!(
        patterns::dependency(&job, &[(JobId(6), "prepare".into()), (JobId(7), "other".into())]).unwrap(),
        "afterany:5,afterany:6"
    );
}

#[test]
fn the_dialect_is_found_from_options_and_script() {
    let dialect = |lines, arguments| spec(lines, arguments).origin.dialect;
    for arguments in ["", "-l nodes=2", "-l walltime=60", "-j oe", "-lselect=1", "-N x -V"] {
        assert_eq!(dialect("", arguments), Dialect::Pbs, "{arguments}");
    }
    for arguments in ["-terse", "-cwd", "-j y", "-l h_rt=60", "-pe smp 2", "-wd /x", "-sync y"] {
        assert_eq!(dialect("", arguments), Dialect::GridEngine, "{arguments}");
    }
    assert_eq!(dialect("#$ -N x", "-V"), Dialect::GridEngine);
}

#[test]
fn a_misspelt_resource_is_shown_the_nearest() {
    for (lines, fix) in [("#PBS -l waltime=1:00", "mean walltime?"), ("#$ -l h_vmme=4G", "mean h_vmem?")] {
        let hint = qsub(lines, "").err().expect(lines).hint;
        assert!(hint.contains(fix), "{hint}");
    }
}

#[test]
fn mistakes_name_their_line() {
    for lines in [
        "#PBS -l nodes=1:ppn=x",
        "#PBS -l wall=5",
        "#PBS –N a",
        "#PBS -l nodes=1:ppn=1+1:ppn=2",
        "#$ -pe smp",
        "#$ -cdw",
        "#$ -l h_vmem=4",
    ] {
        assert!(qsub(lines, "").err().expect(lines).hint.contains(", line 1: "), "{lines}");
    }
}

#[test]
fn a_script_always_gets_an_interpreter() {
    let run_as = |text: &str, shell| {
        String::from_utf8(reading::with_interpreter(Script::new("".into(), text.into()).unwrap(), shell).text).unwrap()
    };
    assert_eq!(run_as("true", None), "#!/bin/bash\ntrue");
    assert_eq!(run_as("#!bin/sh\ntrue", None), "#!/bin/bash\ntrue");
    assert_eq!(run_as("#!/bin/sh\ntrue", Some("/bin/zsh")), "#!/bin/zsh\ntrue");
    assert_eq!(run_as("#! /bin/bash -l\ntrue", Some("/bin/bash")), "#! /bin/bash -l\ntrue");
}

#[test]
fn ids_patterns_and_times() {
    let ids = ["7", "7.head.example", "7[].head", "7[3].head", "7.3", "7.1-5:2"]
        .map(|text| parse_job(text).unwrap().to_string());
    assert_eq!(ids, ["7", "7", "7", "7_3", "7_3", "7_[1,3,5]"]);
    assert!(fits("fast*", "fast.q") && fits("*a?c*", "abc") && !fits("n*1", "n12") && !fits("", "a"));
    let today = jiff::civil::date(2030, 12, 20).at(9, 0, 0, 0);
    let moments = ["1630", "051630.15", "203101021630"].map(|text| values::moment(text, today).unwrap());
    assert_eq!(moments, ["16:30:00", "0105T16:30:15", "2031-01-02T16:30:00"]);
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn no_value_panics_qsub(
        name in prop::sample::select(tables().into_iter().flat_map(|(_, rows)| rows).map(Row::name).collect::<Vec<_>>()),
        value in r"([-\[\]:,=%@*+. é]|[0-2]|ppn=|gb|4294967295){0,5}",
    ) {
        let words = if name.starts_with('-') { format!("{name} {value}") } else { format!("-l {name}={value}") };
        let _ = (qsub(&format!("#PBS {words}"), "").is_ok(), qsub(&format!("#$ {words}"), "").is_ok());
    }
}
