use proptest::prelude::*;

use super::*;
use crate::model::*;

const CLEAN: &str = "ClusterName=lab\nSlurmctldHost=head(10.0.0.1)\nWaitTime=5\nGresTypes=gpu\n\
    NodeName=n[1-2] CPUs=4 RealMemory=8000 Features=a,b\nPartitionName=main Nodes=n[1-2] Default=YES MaxTime=1440\n";

fn config(text: &str) -> Config {
    from_text(text, "").unwrap().config
}

fn refusal(text: &str) -> String {
    from_text(text, "").unwrap_err().to_string()
}

fn node(line: &str, gres_conf: &str) -> NodeSpec {
    from_text(&format!("GresTypes=gpu,shard\nNodeName=g1 {line}"), gres_conf).unwrap().config.nodes.remove(0)
}

#[test]
fn a_file_as_people_write_it_reads_as_a_clean_one() {
    let untidy = "\u{feff}# A cluster\r\n\
        PartitionName=DEFAULT maxtime=1-0\r\nPartitionName=DEFAULT State=up\r\n\
        partitionname=main\tNodes=ALL Default=yes   # before its nodes\r\n\
        Waittime=1\r\nwaittime = 5\u{a0}\r\nclustername=LAB\r\nControlMachine=head\r\nControlAddr=10.0.0.1\r\n\
        NodeName=DEFAULT RealMemory=8000\r\nNodeName=DEFAULT Procs=4 State=idle\r\n\
        Nodename=n2,n[1] \\ \r\n   Feature=\"a,b\"\r\nSelectType=select/cons_res\r\nGresTypes=gpu";
    assert_eq!(config(untidy), config(&CLEAN.replace("Nodes=n[1-2]", "Nodes=ALL")));
    assert_eq!(config(&CLEAN.replace('\n', "\r")), config(CLEAN));
}

#[test]
fn defaults_are_slurms_and_rotas() {
    let loaded = from_text("SlurmctldHost=head", "").unwrap();
    let Config { controller, scheduling, jobs, agent, accounting, .. } = &loaded.config;
    assert_eq!(
        (controller.port, controller.return_to_service, agent.kill_wait, jobs.max_array_size),
        (6817, true, 30, 1001)
    );
    assert_eq!(
        (scheduling.max_reservation, scheduling.default_duration, scheduling.duration_offset),
        (50, TimeLimit::Seconds(86_400), 60)
    );
    assert!(scheduling.memory_is_consumable && scheduling.backfill && loaded.warnings.is_empty());
    assert_eq!(accounting.tracked, ["cpu", "mem", "node", "billing", "gres/gpu"]);
    assert!(loaded.shown.contains(&("MinJobAge".into(), "300 sec".into())));
}

#[test]
fn of_two_keys_for_one_thing_slurms_choice_counts_in_either_order() {
    for (memory, cpus) in [
        ("DefMemPerNode=1024 DefMemPerCPU=5", "CPUs=8 Procs=4"),
        ("DefMemPerCPU=5 DefMemPerNode=1024", "Procs=4 CPUs=8"),
    ] {
        let loaded = from_text(&format!("{memory}\nNodeName=a {cpus}\nPartitionName=p Nodes=a {memory}"), "").unwrap();
        let Config { jobs, nodes, partitions, .. } = &loaded.config;
        assert_eq!([jobs.default_memory, partitions[0].default_memory], [Some(Memory::PerNode(1024)); 2]);
        assert_eq!(nodes[0].cpus, 8);
        assert!(loaded.warnings[0].contains("DefMemPerCPU has no effect beside DefMemPerNode"));
        assert!(loaded.shown.iter().all(|(key, _)| key != "DefMemPerCPU"));
    }
    assert_eq!(config("DefMemPerCPU=5\nDefMemPerNode=0").jobs.default_memory, Some(Memory::PerCpu(5)));
}

#[test]
fn a_default_time_over_the_maximum_is_dropped_with_a_warning() {
    let loaded = from_text("PartitionName=p DefaultTime=20 MaxTime=10", "").unwrap();
    assert_eq!(loaded.config.partitions[0].default_time, None);
    assert_eq!(loaded.warnings, ["slurm.conf:1: the DefaultTime of p is over its MaxTime, which is used instead"]);
}

#[test]
fn quoted_lists_and_power_saving_that_is_off_are_accepted() {
    let loaded =
        from_text("AuthInfo=\"a=1\",\"b=2\" SuspendTime=-1\nPartitionName=p SuspendTime=INFINITE", "").unwrap();
    assert!(loaded.shown.contains(&("AuthInfo".into(), "\"a=1\",\"b=2\"".into())));
    assert!(loaded.shown.contains(&("SuspendTime".into(), "INFINITE".into())));
    assert!(loaded.remarks.iter().all(|remark| remark.support == Some(Support::Unneeded)), "{:?}", loaded.remarks);
    let warnings = from_text("SuspendTime=600", "").unwrap().warnings;
    assert!(warnings[0].contains("SuspendProgram"), "{warnings:?}");
}

#[test]
fn a_written_file_reads_as_the_one_that_it_came_from() {
    let text = "ControlMachine=head ControlAddr=10.0.0.1 BackupController=spare FastSchedule=2 KillWait=7 GresTypes=gpu,lustre\n\
        Prolog=/a Prolog=/b/* DefMemPerCPU=100 DefCpuPerGPU=2 OverTimeLimit=UNLIMITED PriorityMaxAge=1-2 DisableRootJobs=yes\n\
        AuthInfo=\"a=1\",\"b=2\" Licenses=x:2 AccountingStorageEnforce=safe SelectTypeParameters=CR_CPU PreemptMode=SUSPEND,GANG\n\
        NodeName=g[1-2] NodeAddr=h[1-2] Boards=2 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=9000 MemSpecLimit=5 \
        CoreSpecCount=2 TmpDisk=3 Weight=4 Features=a,b Gres=gpu:a100:2,lustre:no_consume:4 Comment=\"rack #1\"\n\
        NodeName=c1 State=DRAIN Reason=\"new disk\"\nPartitionName=empty DisableRootJobs=NO SuspendTime=INFINITE\n\
        MaxNodeCount=9\nNodeName=k[1-2] State=CLOUD\nDownNodes=k2 State=DRAIN Reason=quota\n\
        PartitionName=p Nodes=ALL Default=YES State=DOWN Hidden=YES MaxTime=2-0 DefaultTime=5 OverTimeLimit=0 MinNodes=1 \
        MaxNodes=2 MaxCPUsPerNode=3 DefMemPerNode=4 MaxMemPerCPU=5 DefCpuPerGPU=6 DefMemPerGPU=7 PriorityTier=8 \
        PriorityJobFactor=9 PreemptMode=CANCEL GraceTime=10 OverSubscribe=FORCE:2 ExclusiveUser=YES LLN=YES RootOnly=YES \
        ReqResv=YES Alternate=empty QOS=q AllowAccounts=a DenyAccounts=b AllowQos=c DenyQos=d AllowGroups=e AllocNodes=f \
        TRESBillingWeights=CPU=1,Mem=2G SuspendTime=11 SuspendTimeout=12 ResumeTimeout=13 PowerDownOnIdle=YES";
    let mut first = from_text(text, "").unwrap();
    // The file names the nodes that ALL stood for.
    first.config.dynamic.joins.clear();
    let second = from_text(&file_text(&first.shown, &first.config.nodes, &first.config.partitions), "").unwrap();
    assert_eq!(second.config, first.config);
    assert_eq!(second.shown, first.shown);
}

#[test]
fn keys_without_effect_warn_once_and_stop_nothing() {
    let old = "FastSchedule=1\nCryptoType=crypto/munge\nAccountingStorageType=accounting_storage/filetxt\nSlurmdDebug=3\n\
        SlurmdDebug=3\nKillWiat=5\nJobSubmitPlugins=lua\nAccountingStoragePass=secret\nPriorityFlags=max_tres,INCR_ONLY\n";
    let loaded = from_text(old, "").unwrap();
    assert_eq!(loaded.warnings.len(), 6, "{:#?}", loaded.warnings);
    assert!(
        loaded
            .warnings
            .contains(&"slurm.conf:6: ignored: KillWiat is not a known key here; did you mean KillWait?".into())
    );
    assert_eq!(loaded.config.priority.flags, ["MAX_TRES"]);
    assert!(!format!("{loaded:?}").contains("secret"));
}

#[test]
fn a_near_miss_of_a_word_is_a_warning_that_names_it() {
    for (text, meant) in [
        ("SlurmctldParameters=replicat", "replicate"),
        ("SchedulerParameters=defer,backfil_order=shortest", "backfill_order"),
        ("SchedulerParameters=gpu_idle_wran:main=30", "gpu_idle_warn"),
        ("SelectTypeParameters=CR_Core_Memroy", "CR_Core_Memory"),
        ("TaskPlugin=task/cgrup", "task/cgroup"),
        ("JobSubmitPlugins=lau", "lua"),
    ] {
        let remarks = from_text(text, "").unwrap().remarks;
        let names_it = |remark: &syntax::Warning| remark.text.ends_with(&format!("did you mean {meant}?"));
        assert!(remarks.iter().any(|remark| names_it(remark) && !remark.is_harmless()), "{remarks:?}");
    }
    let others = "SchedulerParameters=bf_continue,replicat\nSelectTypeParameters=CR_CORE_DEFAULT_DIST_BLOCK";
    assert!(from_text(others, "").unwrap().remarks.iter().all(syntax::Warning::is_harmless));
}

#[test]
fn history_that_is_kept_for_minutes_is_warned_about() {
    let load = |time: &str| from_text(&format!("SlurmctldParameters=purge_after={time}"), "").unwrap();
    let bare = load("365");
    assert_eq!(bare.config.controller.purge_after, Some(365 * 60));
    assert!(!bare.remarks[0].is_harmless() && bare.warnings[0].contains("history 06:05:00 after its end"));
    assert!(["365-0", "48:00:00", "0", "UNLIMITED"].into_iter().all(|time| load(time).warnings.is_empty()));
}

#[test]
fn a_key_in_the_wrong_file_is_shown_its_own() {
    for (text, file) in
        [("ConstrainCores=yes", "cgroup.conf"), ("AutoDetect=nvml", "gres.conf"), ("NodeName=a File=/d0", "gres.conf")]
    {
        let warnings = from_text(text, "").unwrap().warnings;
        assert!(warnings[0].ends_with(&format!("it belongs in {file}")), "{warnings:?}");
    }
}

#[test]
fn a_bad_value_names_its_line_and_the_fix() {
    let cases = [
        ("\nKillWait=soon", "slurm.conf:2: KillWait: `soon` is not a number"),
        ("NodeName=a Reason=x y", "slurm.conf:1: `y` is not Key=value; quote the value of Reason"),
        ("NodeName=a Features=\"x", "slurm.conf:1: close the quote"),
        ("NodeName=a Features=“x”", "slurm.conf:1: Features has a typographic quote"),
        ("NodeName=a\nNodeName=a", "slurm.conf:2: node a is defined twice"),
        ("NodeName=a\nPartitionName=p Nodes=a,b[1-2]", "slurm.conf:2: Nodes: no NodeName line defines b[1-2]"),
        ("NodeName=a[1-3] NodeAddr=h[1-2]", "slurm.conf:1: NodeAddr has 2 values for 3 nodes"),
        ("NodeName=../a", "slurm.conf:1: `../a` is not a node's name"),
        ("PrivateData=jbos", "slurm.conf:1: PrivateData: `jbos` is not known"),
        ("SchedulerParameters=max_reservation=all", "slurm.conf:1: SchedulerParameters: max_reservation: `all`"),
    ];
    for (text, start) in cases {
        assert!(refusal(text).starts_with(start), "{}", refusal(text));
    }
}

#[test]
fn topology_is_filled_in() {
    let shape = |line| {
        let node = node(line, "");
        [node.cpus, node.sockets, node.cores_per_socket, node.threads_per_core]
    };
    assert_eq!(shape("Sockets=2 CoresPerSocket=8 ThreadsPerCore=2"), [32, 2, 8, 2]);
    assert_eq!(shape("CPUs=16 Boards=1 SocketsPerBoard=2 CoresPerSocket=8 ThreadsPerCore=2"), [16, 2, 8, 2]);
    assert_eq!(shape("CPUs=8"), [8, 8, 1, 1]);
    assert_eq!(shape("CPUs=8 ThreadsPerCore=2"), [8, 4, 1, 2]);
    assert_eq!(shape(""), [1, 1, 1, 1]);
    assert_eq!(
        node("Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 CoreSpecCount=2", "").reserved_cpus.to_string(),
        "6-7,14-15"
    );
}

#[test]
fn sockets_on_several_boards_are_warned_about() {
    let warnings = |keys: &str| from_text(&format!("NodeName=a {keys}"), "").unwrap().warnings;
    assert!(warnings("Boards=2 Sockets=4")[0].contains("write SocketsPerBoard"));
    assert!(warnings("Boards=2 SocketsPerBoard=2").is_empty() && warnings("Boards=1 Sockets=4").is_empty());
}

#[test]
fn nodes_and_partitions_take_their_lists() {
    let config = config(
        "Prolog=/a/*\nProlog=/b\nNodeName=n[9-10] NodeAddr=10.0.0.[1-2] Port=[7-8] Features=big\nNodeName=m1\n\
        DownNodes=n10 State=DRAIN Reason=\"x # y\"\nNodeSet=large Feature=big\n\
        PartitionName=m1 Nodes=large Shared=FORCE Priority=3 TRESBillingWeights=\"CPU=1,Mem=0.5G,GRES/gpu=2\"\n\
        PartitionName=empty Nodes= OverSubscribe=FORCE:2 MaxTime=INFINITE",
    );
    let last = &config.nodes[2];
    assert_eq!((last.name.as_str(), last.address.as_str(), last.port), ("n10", "10.0.0.2", 8));
    assert_eq!(last.initial, Some((InitialState::Drain, "x # y".into())));
    let [first, empty] = &config.partitions[..] else { panic!("two partitions") };
    assert_eq!(
        (&first.nodes[..], first.oversubscribe, first.priority_tier),
        (&["n9".into(), "n10".into()][..], Oversubscribe::Force(4), 3)
    );
    assert_eq!(
        first.billing.as_ref().unwrap().weights,
        [("cpu".into(), 1.0), ("mem".into(), 0.5 / 1024.0), ("gres/gpu".into(), 2.0)]
    );
    assert_eq!((empty.nodes.len(), empty.oversubscribe), (0, Oversubscribe::Force(2)));
    assert_eq!(config.agent.prolog, ["/a/*", "/b"]);
}

fn devices(node: &NodeSpec) -> Vec<String> {
    let files =
        |gres: &GresSpec| gres.devices.iter().map(|device| device.files.join("+")).collect::<Vec<_>>().join(",");
    node.gres
        .iter()
        .map(|gres| format!("{}:{}:{} {}", gres.name, gres.kind.as_deref().unwrap_or(""), gres.count, files(gres)))
        .collect()
}

#[test]
fn gres_conf_gives_the_devices() {
    let typed =
        "Name=gpu Type=b File=/d[0-1] CPUs=0-3\nNodeName=g[1-2] Name=gpu Type=a File=/d2\nNodeName=x Name=gpu File=/x";
    assert_eq!(devices(&node("Gres=gpu:a:1,gpu:b:2", typed)), ["gpu:b:2 /d0,/d1", "gpu:a:1 /d2"]);
    assert_eq!(devices(&node("Gres=gpu:3", typed)), ["gpu:b:2 /d0,/d1", "gpu:a:1 /d2"]);
    assert_eq!(node("CPUs=2 Gres=gpu:3", typed).gres[0].devices[0].cores.to_string(), "0-1");
    let shared = "Name=gpu File=/dev/dri/renderD128\nName=shard Count=4 File=/dev/dri/renderD128";
    assert_eq!(devices(&node("Gres=gpu:a,shard:4", shared)), ["gpu:a:1 /dev/dri/renderD128", "shard::4 "]);
    assert_eq!(devices(&node("Gres=gpu:4(S:0,1)", "Name=gpu File=/d[0-1]")), ["gpu::2 /d0,/d1"]);
    assert!(node("Gres=gpu:2", "AutoDetect=nvml").detect_gpus);
    assert!(!node("Gres=gpu:1", "NodeName=g1 AutoDetect=off Name=gpu File=/d0\nAutoDetect=nvidia").detect_gpus);
}

#[test]
fn links_follow_their_devices_when_types_are_interleaved() {
    let conf = "Name=gpu Type=a File=/0 Links=-1,0,4\nName=gpu Type=b File=/1 Links=0,-1,0\nName=gpu Type=a File=/2 Links=4,0,-1";
    let node = node("Gres=gpu:a:2,gpu:b:1", conf);
    let links: Vec<_> = node.gres.iter().flat_map(|gres| &gres.devices).map(|device| device.links.clone()).collect();
    assert_eq!(links, [[-1, 4, 0], [4, -1, 0], [0, 0, -1]]);
}

#[test]
fn neighbours_includes_and_added_lines() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    let main = directory.path().join("slurm.conf");
    write("slurm.conf", "ClusterName=lab\nSlurmctldHost=a\ninclude %c.conf\nTaskPlugin=task/cgroup,task/affinity");
    write("lab.conf", "NodeName=n1");
    write(
        "cgroup.conf",
        "CgroupAutomount=yes\nCgroupReleaseAgentDir=\"/x\"\nConstrainRAMSpace=yes\nAllowedRamSpace=97.5",
    );
    let config = load_with(Some(&main), &["SlurmctldHost=b".into(), "SlurmctldPort=0".into()]).unwrap().config;
    assert_eq!(
        (config.nodes.len(), &config.controller.hosts[..], config.controller.port),
        (1, &[("b".into(), "b".into())][..], 0)
    );
    let cgroups = config.agent.cgroups.unwrap();
    assert!(cgroups.constrain_ram && !cgroups.constrain_cores && cgroups.allowed_ram_percent == 97.5);
    write("lab.conf", "\nInclude slurm.conf");
    assert!(load(&main).unwrap_err().message.contains("include each other"));
    write("slurm.conf", "# nothing\n");
    assert!(load(&main).unwrap_err().message.contains("no settings"));
}

#[test]
fn a_running_partition_takes_a_node_set() {
    let mut config = config(&format!("{CLEAN}NodeSet=second Nodes=n2\nNodeSet=with_a Feature=a"));
    config.nodes.push(NodeSpec { name: "n3".into(), is_dynamic: true, ..config.nodes[0].clone() });
    for (set, nodes) in [("second", "n2"), ("with_a", "n1,n2,n3")] {
        set_partition(&mut config, "main", "nodes", set).unwrap();
        assert_eq!(config.partitions[0].nodes.join(","), nodes);
    }
}

#[test]
fn a_node_set_can_be_kept_on() {
    let config = config(&format!("{CLEAN}NodeSet=second Nodes=n2\nSuspendExcNodes=second"));
    assert_eq!(config.power.kept_nodes[0].nodes, ["n2"]);
}

#[test]
fn running_partitions_and_nodes_can_be_edited() {
    let mut config = config(&format!("{CLEAN}PartitionName=other"));
    set_partition(&mut config, "other", "default", "yes").unwrap();
    set_partition(&mut config, "other", "Nodes", "n2").unwrap();
    set_partition(&mut config, "main", "Nodes", "n1").unwrap();
    let before = config.clone();
    assert!(set_partition(&mut config, "main", "Nodes", "n7").is_err() && config == before);
    let summary: Vec<_> = config.partitions.iter().map(|each| (each.is_default, each.nodes.join(","))).collect();
    assert_eq!(summary, [(false, "n1".into()), (true, "n2".into())]);
    let mut node = node("Gres=gpu:1", "Name=gpu File=/d0");
    set_node(&mut node, "gres", "gpu:1,shard:8").unwrap();
    assert_eq!(devices(&node), ["gpu::1 /d0", "shard::8 "]);
    assert!(set_node(&mut node, "Gres", "gpu:2").is_err() && set_node(&mut node, "CPUs", "2").is_err());
}

fn any_pair() -> impl Strategy<Value = String> {
    let names: Vec<_> = key_tables()
        .into_iter()
        .flat_map(|(_, keys)| keys)
        .filter(|key| key.support == Support::Works)
        .map(|key| key.name)
        .collect();
    (prop::sample::select(names), r#"([-\[\]():,="\\é]|[0-3]|gpu|yes|65533|4294967295){0,3}"#)
        .prop_map(|(key, value)| format!("{key}={value}"))
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn no_value_panics_the_reader(pairs in prop::collection::vec(any_pair(), 1..3)) {
        let pairs = pairs.join(" ");
        let _ = from_text(&pairs, "");
        let _ = from_text(&format!("NodeName=a {pairs}\nPartitionName=p {pairs}"), "");
        let _ = from_text("NodeName=a Gres=gpu:2", &format!("Name=gpu File=/d[0-1] {pairs}"));
    }
}
