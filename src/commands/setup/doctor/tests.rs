use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::model::{Hardware, NodeSpec};

const SOUND: &str = "SlurmctldHost=elsewhere.invalid\nGresTypes=gpu\nDefMemPerCPU=1000\nAccountingStorageEnforce=limits\n\
    TaskPlugin=task/cgroup\nNodeName=g1.invalid CPUs=8 RealMemory=32000 Gres=gpu:2\nPartitionName=DEFAULT Nodes=ALL DefaultTime=60\n\
    PartitionName=main Default=YES\n";

/// The report on a sound configuration with `extra` added, and a key of this mode.
fn report(extra: &str, key_mode: u32) -> String {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str, mode| {
        let path = directory.path().join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
    };
    write("slurm.conf", &format!("{SOUND}{extra}"), 0o644);
    write("gres.conf", "Name=gpu File=/dev/nvidia[0-1]", 0o644);
    write("cgroup.conf", "ConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainDevices=yes", 0o644);
    write("cluster.key", &"k".repeat(64), key_mode);
    let mut findings = Findings::default();
    check_file(&directory.path().join("slurm.conf"), &mut findings);
    render(&findings, false)
}

#[test]
fn a_backup_controller_that_would_not_take_over_is_named() {
    let two = report("SlurmctldHost=spare.invalid", 0o600);
    assert!(two.contains("nothing takes over when elsewhere.invalid fails"), "{two}");
    assert!(two.contains("add a third SlurmctldHost line") && two.contains("add `replicate`"), "{two}");
    let replicated = "SlurmctldParameters=replicate\nSlurmctldHost=spare.invalid\n";
    assert!(report(replicated, 0o600).contains("replicate needs 3 or 5 SlurmctldHost lines, not 2"));
    assert!(report(&format!("{replicated}SlurmctldHost=x(spare.invalid)"), 0o600).contains("x repeats"));
    assert_eq!(report(&format!("{replicated}SlurmctldHost=third.invalid"), 0o600), "0 errors, 0 warnings, 0 notes\n");
}

#[test]
fn a_sound_configuration_has_no_findings() {
    assert_eq!(report("", 0o600), "0 errors, 0 warnings, 0 notes\n");
}

#[test]
fn each_weakness_is_named() {
    let cases = [
        ("SlurmdPidFile=/x", "note: ", "SlurmdPidFile has no effect"),
        ("JobSubmitPlugins=lua", "warning: ", "job_submit.lua: No such file"),
        ("PriorityWeightJobSize=600000\nPriorityWeightAge=1000", "warning: ", "JobSize is 600 times"),
        ("PriorityWeightAge=7000\nPriorityWeightFairshare=1000", "warning: ", "after waiting 1-00:00:00"),
        ("PartitionName=p TRESBillingWeights=CPU=1,GRES/gpu=4", "warning: ", "partition p does not bill mem"),
        ("PriorityWeightFairshare=1000", "warning: ", "does not bill gres/gpu"),
        ("DefMemPerCPU=0", "warning: ", "no default memory in main"),
        ("PartitionName=p DefaultTime=NONE", "warning: ", "no default time in p"),
        ("PartitionName=p MaxTime=30", "warning: ", "the DefaultTime of p is over its MaxTime"),
        ("PreemptMode=REQUEUE", "warning: ", "nothing is preempted"),
        ("TaskPlugin=\nProctrackType=proctrack/linuxproc", "warning: ", "more CPUs, memory, GPUs than"),
        ("KillWait=soon", "error: ", "slurm.conf:9: KillWait"),
    ];
    for (extra, level, words) in cases {
        let report = report(extra, 0o600);
        assert!(report.lines().any(|line| line.starts_with(level) && line.contains(words)), "{extra}:\n{report}");
    }
    assert!(report("", 0o644).starts_with("error: others have access to the key"));
}

#[test]
fn open_directories_and_missing_hooks_are_errors() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::set_permissions(directory.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    let mut findings = Findings::default();
    local::guarded(directory.path(), "StateSaveLocation", &mut findings);
    local::program(&directory.path().join("prolog"), &mut findings);
    assert_eq!(findings.count(Level::Error), 2);
}

#[test]
fn a_node_that_differs_from_its_line_gets_a_new_one() {
    let found = Hardware {
        cpus: 16,
        sockets: 1,
        cores_per_socket: 8,
        threads_per_core: 2,
        memory_mb: 64_000,
        ..Hardware::default()
    };
    let fix = |cpus, memory_mb| {
        nodes::difference(&NodeSpec { cpus, memory_mb, ..NodeSpec::default() }, &found).map(|remark| remark.2)
    };
    assert_eq!((fix(16, 60_000), fix(8, 64_000)), (None, None));
    assert_eq!(fix(16, 32_000).unwrap(), "write CPUs=16 Sockets=1 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=60800");
    let mut findings = Findings::default();
    nodes::check(&[], -90, &mut findings);
    assert!(findings.0[0].problem.contains("90 seconds"));
}

#[test]
fn a_missing_libpmix_or_container_runtime_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let search_paths = [directory.path().as_os_str()];
    let mut findings = Findings::default();
    runtimes::pmix(&["libpmix-absent.so"], &mut findings);
    runtimes::containers(&search_paths, &mut findings);
    let report = render(&findings, false);
    assert!(report.contains("libpmix cannot be loaded") && report.contains("has no apptainer"), "{report}");

    let runtime = directory.path().join("singularity");
    std::fs::write(&runtime, "").unwrap();
    std::fs::set_permissions(runtime, std::fs::Permissions::from_mode(0o755)).unwrap();
    runtimes::containers(&search_paths, &mut findings);
    assert_eq!(findings.count(Level::Warning), 2);
}
