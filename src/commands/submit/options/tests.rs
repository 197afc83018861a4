use proptest::prelude::*;

use super::*;
use crate::commands::submit::sbatch::interpret;
use crate::commands::submit::script::Script;
use crate::model::*;

fn words(line: &str) -> Vec<OsString> {
    line.split_whitespace().map(OsString::from).collect()
}

fn environment(variables: &str) -> Environment {
    let pair = |entry: &str| entry.split_once('=').map(|(name, value)| (name.into(), value.into()));
    Environment { variables: variables.split_whitespace().filter_map(pair).collect() }
}

fn sbatch(script: &str, variables: &str, line: &str) -> Result<Options, Mistake> {
    let (typed, command) = split(Tool::Sbatch, &words(line), &Source::CommandLine)?;
    interpret(
        &Script::new("job.sh".into(), script.into())?,
        vec![Part { typed, command, directives: Vec::new() }],
        environment(variables),
    )
}

fn directives(lines: &str) -> Result<Options, Mistake> {
    sbatch(&format!("#!/bin/bash\n{lines}"), "", "job.sh")
}

fn srun(variables: &str, line: &str) -> Result<Options, Mistake> {
    let (typed, command) = split(Tool::Srun, &words(line), &Source::CommandLine)?;
    Options::gather(Tool::Srun, Vec::new(), typed, command, environment(variables))
}

fn job(lines: &str) -> NewJob {
    directives(lines).unwrap_or_else(|mistake| panic!("{lines}: {mistake:?}")).new_job()
}

#[test]
fn the_table_is_consistent() {
    for tool in [Tool::Sbatch, Tool::Salloc, Tool::Srun] {
        describe(tool).debug_assert();
        for (prefix, rest) in all().flat_map(|option| option.variables(tool)) {
            assert!(environment(&format!("{prefix}{rest}=1")).for_options().get(prefix, rest).is_some(), "{rest}");
        }
    }
    for option in all() {
        if let Effect::Alias(long) = option.effect {
            assert_eq!(
                Setting::of(long, "", &Source::CommandLine).option.takes == row::Takes::Nothing,
                option.takes == row::Takes::Nothing
            );
        }
    }
}

#[test]
fn directives_as_people_write_them_read_as_clean_ones() {
    let clean = job(
        "#SBATCH --mem=4096\n#SBATCH --time=90\n#SBATCH --nodes=1\n#SBATCH --ntasks=2\n#SBATCH --cpus-per-task=4\n",
    );
    let forms = [
        "#SBATCH --mem 4G -t90\n#SBATCH -N1 -n2 -c 4",
        "#SBATCH--mem=4gb\n#SBATCH\n\n# words\n \t\n#SBATCH\t-t\t1:30:0 -N 1-1 --ntasks 2 --cpus-per-t=4\ntrue",
        "#SBATCH --mem=4Gb\t# don't use \"-n 9\", é\n#SBATCH -t 5 -t '0-1:30'#x\n#SBATCH -N1 -n2 -c4",
        "#SBATCH\u{a0}--mem=4g\u{a0}-t 90\n\u{a0}\n#$ -l h_rt=5\n#SBATCH -N1 -n2 -c4\u{a0}",
        "##SBATCH -H\n#_SBATCH -H\n# no #SBATCH -H\n#sbatch -H\n #SBATCH -H\n#SBATCH --mem=4G -t90 -N1 -n2 -c4\nset -e\n#SBATCH -H",
    ];
    for form in forms {
        assert_eq!(job(form), clean, "{form}");
    }
    for first_line in ["#! /bin/bash", "#!/bin/bash -l", "#!/usr/bin/env python3", "#!/bin/tcsh", "\u{feff}#!/bin/sh"] {
        assert!(sbatch(&format!("{first_line}\n#SBATCH -H"), "", "").unwrap().new_job().hold);
    }
}

#[test]
fn values_keep_what_is_not_syntax() {
    assert_eq!(job("#SBATCH -J \"a b\"").spec.name, "a b");
    assert_eq!(job("#SBATCH -J “a”").spec.name, "“a”");
    assert_eq!(job(r"#SBATCH -J a\ b\#/%c").spec.name, "a b#/%c");
    assert_eq!(job("#SBATCH -C \"x|y\"").spec.needs.constraint.unwrap().text, "x|y");
    let files = Arc::unwrap_or_clone(job("#SBATCH -o ~/$X/%j.log -e none --workdir=/w/x").spec.files);
    assert_eq!(
        [files.stdout.unwrap(), files.stderr.unwrap(), files.work_dir],
        ["~/$X/%j.log", "/dev/null", "/w/x"].map(Bytes::from)
    );
}

#[test]
fn lists_and_old_names() {
    let mixed = job("#SBATCH -p a,b -a 1-90%5 --signal=B:USR1@60 --tasks-per-node=3 --share\n\
        #SBATCH --mail-type=end,FAIL --mail-user=<a@b>\n#SBATCH --mail-type=BEGIN");
    assert_eq!((mixed.spec.partitions.len(), mixed.array.unwrap().throttle), (2, Some(5)));
    assert_eq!((mixed.spec.needs.tasks_per_node, mixed.spec.needs.sharing), (Some(3), Sharing::Oversubscribe));
    assert_eq!(
        mixed.spec.warning,
        Some(Warning { signal: libc::SIGUSR1, seconds_before: 60, batch_only: true, yields_to_reservation: false })
    );
    let events = vec![MailEvent::Begin, MailEvent::End, MailEvent::Fail];
    assert_eq!(*mixed.spec.mail.unwrap(), Mail { recipient: Some("<a@b>".into()), events });
    assert!(job("#SBATCH --mail-type=ALL --mail-type=None").spec.mail.unwrap().events.is_empty());
    assert_eq!(job("#SBATCH --mem=0 -t 0").spec.needs.memory, Some(Memory::PerNode(0)));
}

#[test]
fn gpus_in_every_form() {
    let gpus = |line: &str| {
        let gres = job(&format!("#SBATCH {line}")).spec.needs.gres;
        gres.iter()
            .map(|need| format!("{:?} {} {:?} {}", need.per, need.name, need.kind, need.count))
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(gpus("--gres=gpu"), "Node gpu None 1");
    assert_eq!(gpus("--gres=gpu:2 --gres=gpu:0"), "");
    assert_eq!(gpus("--gpus=a100"), "Job gpu Some(\"a100\") 1");
    assert_eq!(gpus("--gpus-per-node=2 --gres=nvme:1"), "Node gpu None 2, Node nvme None 1");
    assert_eq!(gpus("-n2 --gpus-per-task=1 --gpu-bind=closest"), "Task gpu None 1");
    assert_eq!(job("#SBATCH -G4 --gpus-per-task=2").spec.needs.tasks, Some(2));
}

#[test]
fn counts_of_gpus_must_agree() {
    for line in ["-G1 -N2", "-G3 --gpus-per-node=2", "-G3 --gpus-per-task=2", "--mem-per-gpu=1G", "--gpus-per-task=1"] {
        let mistake = directives(&format!("#SBATCH {line}")).expect_err(line);
        assert_eq!(mistake.lines, ["error: Invalid generic resource (gres) specification"]);
    }
}

#[test]
fn mistakes_are_refused_with_the_line_and_the_fix() {
    let cases = [
        ("#SBATCH -t 5\r\n", "dos2unix"),
        ("#SBATCH –mem=4G", "retype it as --mem=4G"),
        ("#SBATCH –-mem=4G", "retype it as --mem=4G"),
        ("#SBATCH -N 1 —mem 4G", "retype it as --mem"),
        ("#SBATCH -–mem=4G", "retype it as --mem=4G"),
        ("#SBATCH -mem=4G", "two dashes"),
        ("#SBATCH --time = 1:00:00", "no blanks around the ="),
        ("#SBATCH -J two words", "put quotes around"),
        ("#SBATCH -J \"open", "close the quote"),
        ("#SBATCH --gres=", "--gres=gpu:1"),
        ("#SBATCH --mem=1.5G", "1536M"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "keep one of"),
        ("#SBATCH --partiton=a", "did you mean --partition?"),
        ("#SBATCH --walltime=5", "did you mean --time?"),
        ("#SBATCH --queue=a", "did you mean --partition?"),
        ("#SBATCH -t", "write -t TIME"),
        ("#SBATCH --container=/x", "--container-image"),
    ];
    for (lines, fix) in cases {
        let hint = directives(lines).expect_err(lines).hint;
        assert!(hint.starts_with("job.sh, line 2: ") && hint.contains(fix), "{lines}: {hint}");
    }
    assert!(Script::new("big".into(), vec![b'#'; 5 << 20]).is_err());
}

#[test]
fn what_has_no_effect_is_pointed_out() {
    let hints = |lines| directives(lines).unwrap().hints;
    assert_eq!(
        hints("set -e\n#SBATCH -t 5"),
        ["job.sh, line 3: #SBATCH has no effect after the first command; move it above line 2"]
    );
    assert_eq!(hints("  #SBATCH -t 5"), ["job.sh, line 2: #SBATCH has no effect when indented"]);
    assert_eq!(hints("#SBATCH --cpu-freq=high").len(), 1);
    assert!(hints("sbatch <<END\n#SBATCH -t 5\nEND").is_empty());
}

#[test]
fn a_signal_that_can_reach_nothing_is_pointed_out() {
    let hints = |lines| directives(lines).unwrap().hints;
    assert!(hints("#SBATCH --signal=USR1\n# srun\npython train.py")[0].contains("--signal=B:"));
    assert!(hints("#SBATCH --signal=USR1\nsrun python train.py").is_empty());
    assert!(hints("#SBATCH --signal=B:USR1\npython train.py").is_empty());
}

#[test]
fn a_script_from_windows_is_the_same_script() {
    let unix = "#!/bin/sh\n#SBATCH -J name\n\nprintf 'a\rb' \\\n  c\n";
    for mark in ["", "\u{feff}"] {
        let windows = format!("{mark}{}", unix.replace('\n', "\r\n"));
        assert_eq!(Script::new("job.sh".into(), windows.into()).unwrap().text, unix.as_bytes());
    }
}

#[test]
fn lsf_lines_give_way_to_slurms_and_stop_no_script() {
    let options =
        sbatch("#!/bin/sh\n#BSUB -Jlsf -q short -W 1:30\n#BSUB -n 4 -R span -M102400", "", "-p own job.sh").unwrap();
    assert_eq!(job("#BSUB -J lsf\n#SBATCH -t 5").spec.name, "job.sh");
    let spec = options.new_job().spec;
    assert_eq!((spec.name.as_str(), spec.partitions.join(",").as_str()), ("lsf", "own"));
    assert_eq!(spec.time_limit, Some(TimeLimit::Seconds(5400)));
    assert_eq!((spec.needs.tasks, spec.needs.memory), (Some(4), Some(Memory::PerCpu(100))));
    assert_eq!(options.hints, ["job.sh, line 3: #BSUB -R span has no effect; say it on an #SBATCH line"]);
    assert_eq!(directives("#BSUB -M lots\n#BSUB -W soon").unwrap().hints.len(), 2);
    let name = |variables| sbatch("#!/bin/sh\n#BSUB -J lsf", variables, "job.sh").unwrap().new_job().spec.name;
    assert_eq!([name("SBATCH_IGNORE_PBS=0"), name("SBATCH_IGNORE_PBS=1")], ["lsf", "job.sh"]);
}

#[test]
fn the_variables_of_a_pbs_line_are_added_to_the_submitters() {
    let options = sbatch("#!/bin/sh\n#PBS -v A='1,2',B=3 -W umask=077", "C=4", "job.sh").unwrap();
    let variables = options.context().variables;
    assert!(["A=1,2", "B=3", "C=4"].into_iter().all(|variable| variables.contains(&Bytes::from(variable))));
    assert!(options.hints[0].contains("umask"));
}

#[test]
fn a_range_of_nodes_may_leave_out_its_low_end() {
    assert_eq!(job("#SBATCH -N-3").spec.needs.nodes, Some(NodeCount { min: 1, max: 3 }));
}

#[test]
fn dates_that_cannot_be_met_are_refused_in_slurms_words() {
    let complaint = |line| srun("", line).unwrap_err().lines.concat();
    assert!(complaint("--begin=now+2hours --deadline=now+1hour x").contains("Incompatible begin and deadline"));
    assert!(complaint("--deadline=now+1hour --time-min=61 x").contains("Invalid time-min"));
    assert!(srun("", "--deadline=now+1hour --time-min=60 x").is_ok());
}

#[test]
fn tasks_are_told_the_layout_in_full_and_nothing_of_export() {
    let variables = srun("", "-m *:BLOCK:*,pack --export=A=1 x").unwrap().context().variables;
    assert!(variables.iter().any(|variable| variable.as_slice() == b"SLURM_DISTRIBUTION=block:block:block,pack"));
    assert!(!variables.iter().any(|variable| variable.starts_with(b"SLURM_EXPORT_ENV")));
}

#[test]
fn a_job_is_told_its_own_dependency_as_it_was_typed() {
    let told = |line| {
        let options = sbatch("#!/bin/sh", "SLURM_JOB_ID=7 SLURM_JOB_DEPENDENCY=afterok:6", line).unwrap();
        let variables = options.context().variables;
        variables.into_iter().find(|variable| variable.starts_with(b"SLURM_JOB_DEPENDENCY="))
    };
    assert_eq!(told("--export=NONE -d afterok:1:2 job.sh"), Some(Bytes::from("SLURM_JOB_DEPENDENCY=afterok:1:2")));
    assert_eq!(told("job.sh"), None);
}

#[test]
fn the_command_line_beats_variables_which_beat_the_script() {
    let script =
        "#!/bin/sh\n#PBS -N pbs -q pbs -l mem=1gb,walltime=120\n#SBATCH -p script -A script -q script --mem-per-cpu=5";
    let spec = sbatch(script, "SBATCH_ACCOUNT=variable SBATCH_QOS=variable SLURM_NTASKS=9", "-q typed job.sh -H")
        .unwrap()
        .new_job()
        .spec;
    assert_eq!(
        [&spec.name, &spec.partitions[0], &spec.account.unwrap(), &spec.qos.unwrap()],
        ["pbs", "script", "variable", "typed"]
    );
    assert_eq!(
        (spec.needs.memory, spec.needs.tasks, spec.time_limit),
        (Some(Memory::PerCpu(5)), None, Some(TimeLimit::Seconds(120)))
    );
    assert_eq!(sbatch(script, "", "--ignore-pbs job.sh").unwrap().new_job().spec.name, "job.sh");
}

#[test]
fn getopts_complaints_and_statuses() {
    let complaint =
        |line| sbatch("#!/bin/sh", "", line).map(|_| ()).map_err(|mistake| (mistake.lines.concat(), mistake.status));
    let ambiguous = "option '--cpus=2' is ambiguous; possibilities: '--cpus-per-gpu' '--cpus-per-task'";
    assert_eq!(complaint("--cpus=2"), Err((ambiguous.into(), 255)));
    assert_eq!(complaint("--hold=y"), Err(("option '--hold' doesn't allow an argument".into(), 255)));
    assert_eq!(complaint("-n x"), Err(("error: Invalid numeric value \"x\" for --ntasks.".into(), 1)));
    assert_eq!(complaint("-d after"), Err(("error: Batch job submission failed: Job dependency problem".into(), 1)));
    assert_eq!(complaint("-HJname -koff --nice --exclusive --job x -J -dash -- --script"), Ok(()));
}

#[test]
fn export_chooses_the_variables() {
    let exported = |variables: &str, line: &str| {
        let context = sbatch("#!/bin/sh", variables, line).unwrap().context();
        let entries = context.variables.iter().map(|entry| String::from_utf8_lossy(entry));
        let entries: Vec<_> =
            entries.filter(|entry| !entry.contains("_SUBMIT_") && !entry.contains("EXPORT_ENV")).collect();
        (entries.join(" "), context.login_environment)
    };
    assert_eq!(exported("A=1 B=2", "--export=ALL,B=x=y"), ("A=1 B=x=y".into(), false));
    assert_eq!(exported("A=1 B=2 SLURM_X=3", "--export=A,'C=4,5',D"), ("SLURM_X=3 A=1 C=4,5".into(), true));
    assert_eq!(exported("A=1", "--export=NIL"), (String::new(), false));
    assert_eq!(exported("SLURM_JOB_ID=1 SLURM_MEM_PER_NODE=9 SLURM_NTASKS=2", "-G2").0, "SLURM_JOB_ID=1 SLURM_GPUS=2");
    let bytes = Environment { variables: vec![("RAW".into(), OsString::from_vec(b"\xff\n".to_vec()))] };
    let options = Options::gather(Tool::Sbatch, Vec::new(), Vec::new(), Vec::new(), bytes).unwrap();
    assert_eq!(options.context().variables[0], Bytes::from(b"RAW=\xff\n".to_vec()));
}

#[test]
fn a_step_takes_the_jobs_counts_unless_told_otherwise() {
    let job = "SLURM_JOB_ID=7 SLURM_JOB_NAME=outer SLURM_NNODES=2 SLURM_NTASKS=6 SLURM_NTASKS_PER_NODE=3 SLURM_MEM_PER_CPU=100";
    let counts = |line| {
        let options = srun(job, line).unwrap();
        let needs = options.step_spec().needs;
        (needs.nodes.map(|nodes| nodes.min), needs.tasks, needs.tasks_per_node, options.warnings.len())
    };
    assert_eq!(counts("true"), (Some(2), Some(6), Some(3), 0));
    assert_eq!(counts("-N1 true"), (Some(1), Some(3), Some(3), 0));
    assert_eq!(counts("-n1 true"), (Some(1), Some(1), None, 1));
    assert_eq!(counts("--ntasks-per-node=1 --nodes=1 --ntasks=1 true"), (Some(1), Some(1), Some(1), 0));
    let step = srun(job, "-c2 --mem=5 /bin/true").unwrap().step_spec();
    assert_eq!((step.name.as_str(), step.exact, step.needs.memory), ("true", true, Some(Memory::PerNode(5))));
}

#[test]
fn a_steps_gpus_replace_those_that_it_inherits() {
    let job = "SLURM_JOB_ID=7 SLURM_TRES_PER_TASK=cpu=2,gres/gpu=1 SLURM_TRES_BIND=gres/gpu:per_task:1";
    assert_eq!(srun(job, "true").unwrap().launch.gpu_bind.as_deref(), Some("per_task:1"));
    let options = srun(job, "--gres=gpu:2 true").unwrap();
    let needs = options.step_spec().needs;
    assert_eq!(
        (needs.gres.len(), needs.gres[0].per, needs.cpus_per_task, options.launch.gpu_bind),
        (1, Per::Node, Some(2), None)
    );
    assert!(srun(job, "--gres=none true").unwrap().step_spec().no_gres);
}

#[test]
fn a_launchers_daemon_gets_all_of_its_node() {
    let job = "SLURM_JOB_ID=7 SLURM_CPUS_PER_TASK=4 SLURM_MEM_PER_CPU=9 SLURM_TRES_PER_TASK=gres/gpu=1";
    let options = srun(job, "--external-launcher -n1 orted").unwrap();
    let step = options.step_spec();
    assert_eq!((step.overlap, step.exact, options.launch.gpu_bind), (true, false, None));
    assert_eq!(step.needs, Needs { tasks: Some(1), ..Needs::default() });
}

#[test]
fn any_version_of_pmix_is_the_nodes() {
    assert_eq!(srun("SLURM_MPI_TYPE=pmix_v4", "a").unwrap().launch.mpi, Some(Mpi::Pmix));
    assert_eq!(srun("SLURM_MPI_TYPE=pmix", "--mpi=pmi2 a").unwrap().launch.mpi, Some(Mpi::Pmi2));
}

fn components(variables: &str, line: &str) -> Result<Options, Mistake> {
    let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
    Options::gather_all(Tool::Srun, split_parts(Tool::Srun, &words)?, environment(variables))
}

#[test]
fn later_components_keep_some_options_and_may_borrow_a_command() {
    let job = components("", "-t 5 --mem=1G -n 3 : --mem-per-cpu=2 : -t 7 b").unwrap().new_job();
    let each =
        |spec: &JobSpec| (spec.name.clone(), spec.time_limit.unwrap().seconds(), spec.needs.tasks, spec.needs.memory);
    assert_eq!(each(&job.spec), ("b".into(), Some(300), Some(3), Some(Memory::PerNode(1024))));
    assert_eq!(each(&job.followers[0]), ("b".into(), Some(300), None, Some(Memory::PerCpu(2))));
    assert_eq!(each(&job.followers[1]).1, Some(420));
}

#[test]
fn a_job_waits_for_what_any_component_waits_for() {
    assert_eq!(components("", "-d afterok:1 : : -d afterok:2 a").unwrap().new_job().dependency.clauses.len(), 2);
}

#[test]
fn a_step_starts_from_the_variables_of_each_component() {
    let job = "SLURM_JOB_ID=7 SLURM_NTASKS=2 SLURM_NTASKS_HET_GROUP_0=2 SLURM_NTASKS_HET_GROUP_2=5";
    let options = components(job, "--het-group=0,2 a : --het-group=1 b").unwrap();
    let each = |it: &Options| (it.launch.job.unwrap().0, it.step_spec().needs.tasks, it.command[0].clone());
    let expected = [(7, Some(2), "a".into()), (8, None, "b".into()), (9, Some(5), "a".into())];
    assert_eq!(Vec::from_iter(options.components().map(each)), expected);
    assert!(components(job, "--het-group=1 a : b").unwrap_err().lines[0].contains("Duplicate"));
    assert!(components("", "--het-group=1 a").is_err());
}

#[test]
fn an_arbitrary_layout_counts_each_nodes_tasks() {
    let needs = srun("", "-m arbitrary -w b,a,b,b -n 3 true").unwrap().step_spec().needs;
    assert_eq!((needs.tasks_on(&"a".into()), needs.tasks_on(&"b".into()), needs.tasks), (Some(1), Some(2), Some(3)));
    for layout in [",", ",pack", "block,,pack"] {
        assert!(srun("", &format!("-m {layout} true")).unwrap_err().hint.contains("before a comma"), "{layout}");
    }
    assert!(srun("", "-m arbitrary -w a,b -n 3 true").unwrap_err().hint.contains("names 2"));
}

proptest! {
    #![proptest_config(seeded(2048))]

    #[test]
    fn no_value_panics_an_option(
        option in prop::sample::select(all().map(|option| option.long).filter(|long| !long.ends_with("file")).collect::<Vec<_>>()),
        value in r#"([-\[\]:,=%@*"'\\é–]|[0-2]|gpu|plane|4294967295|2147483647){0,4}"#,
    ) {
        let _ = directives(&format!("#SBATCH --{option}={value}")).map(|options| options.new_job());
        let _ = srun("SLURM_JOB_ID=1 SLURM_NNODES=9 SLURM_NTASKS_PER_NODE=9", &format!("--{option} {value} -{value}"));
    }
}
