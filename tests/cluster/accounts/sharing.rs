//! `sshare`, `sprio`, `sreport` and `rota usage`.

use super::with_lab;

#[test]
fn every_report_of_usage_agrees_with_the_job() {
    let cluster = with_lab(
        "PriorityDecayHalfLife=0\nPriorityUsageResetPeriod=NONE\n\
         PartitionName=dear Nodes=ALL Default=YES TRESBillingWeights=CPU=2,Mem=1G",
    );
    let job = cluster.submit("-c4 --mem=2G --wckey=key --wrap 'await false'");
    cluster.await_output("sshare -nP -A lab -U -o rawusage | grep -c '^[1-9]'", "1");
    cluster.ok(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
    let seconds: u64 = cluster.ok(&format!("sacct -nPX -j {job} -o elapsedraw")).parse().unwrap();

    assert_eq!(cluster.ok("sshare -nP -A science -o rawusage"), (10 * seconds).to_string());
    assert_eq!(cluster.ok("sshare -nP -a -o tresrunmins | grep -c '=[1-9]' || true"), "0");
    let by_resource = cluster.ok("rota usage -nP --account science --by resource | cut -d'|' -f1,7");
    assert_eq!(by_resource, format!("cpu|{}\nmem|{}\nnode|0", 8 * seconds, 2 * seconds));
    let json: serde_json::Value = serde_json::from_str(&cluster.ok("rota usage --by partition --json")).unwrap();
    assert_eq!(
        (&json["rows"][0]["partition"], &json["total"]["raw_usage"]),
        (&"dear".into(), &(10.0 * seconds as f64).into())
    );
    let report = "sreport -nP -t seconds cluster AccountUtilizationByUser tree start=now-2hours end=now+2hours format=account,used";
    assert_eq!(
        cluster.ok(report),
        ["root", " science", "  lab", "   lab"].map(|name| format!("{name}|{}", 4 * seconds)).join("\n")
    );
    let sizes =
        |words| cluster.ok(&format!("sreport -nP -t seconds job sizes start=now-2hours end=now+2hours {words}"));
    assert_eq!(sizes("grouping=4,5"), format!("test|root|0|{0}|0|{0}|100.00%", 4 * seconds));
    assert_eq!(sizes("grouping=individual printjobcount acctasparent"), "test|science|1|1|100.00%");
    assert_eq!(sizes("grouping=5 printjobcount flatview"), "test|lab|1|0|1|100.00%");
    assert_eq!(sizes("accounts=science flatview"), "");

    let report = |words: &str| {
        let text = cluster.ok(&format!("sreport -nP -t seconds {words} start=now-2hours end=now+2hours"));
        text.replace(&format!("|{}", cluster.ok("id -un")), "|ME")
    };
    let used = 4 * seconds;
    assert_eq!(
        report("cluster AccountUtilizationByQOS accounts=lab format=account,qos,used"),
        format!("lab||{used}\nlab|normal|{used}")
    );
    assert_eq!(report("cluster WCKeyUtilizationByUser format=wckey,login,used"), format!("key||{used}\nkey|ME|{used}"));
    assert_eq!(report("cluster UserUtilizationByWckey format=wckey,login,used"), format!("key|ME|{used}"));
    assert_eq!(report("cluster UserUtilizationByWckey wckeys=other"), "");
    assert_eq!(report("job SizesByWckey grouping=individual printjobcount"), "test|key|1|1|100.00%");
    assert_eq!(
        report("job SizesByAccountAndWckey flatview grouping=individual printjobcount"),
        "test|lab:key|1|1|100.00%"
    );
    assert_eq!(report(&format!("job sizes jobs={}", job + 1)), "");
    let typed = "parsable2\ntime seconds\nuser top start=now-2hours end=now+2hours format=account,used\n!!";
    assert_eq!(cluster.ok(&format!("echo '{typed}' | sreport -n")), format!("lab|{used}\nlab|{used}"));
}

#[test]
fn a_reservation_is_reported_with_what_its_jobs_used() {
    let cluster = with_lab("");
    cluster.ok("scontrol create reservation=course start=now duration=60 users=$(id -un) nodes=ALL");
    let job = cluster.submit("-c2 --reservation=course -t5 --wrap 'await false'");
    cluster.await_output(&format!("sacct -nPX -j {job} -o elapsedraw | grep -c '^[1-9]'"), "1");
    cluster.ok(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
    let number = |line: &str| cluster.ok(line).parse::<u64>().unwrap();
    let used = 2 * number(&format!("sacct -nPX -j {job} -o elapsedraw"));
    let report = "sreport -nP -t seconds reservation utilization start=now-2hours end=now+2hours";
    let offered = 3600 * number(&format!("{report} format=trescount"));
    assert_eq!(
        cluster.ok(&format!("{report} format=name,allocated,idle")),
        format!("course|{used}|{}", offered - used)
    );
    assert_eq!(cluster.ok(&format!("{report} names=other")), "");
}

#[test]
fn sprio_shows_each_partition_and_marks_a_pinned_job() {
    let cluster = with_lab(
        "PriorityType=priority/multifactor\nPriorityWeightPartition=1000\nPriorityParameters=idle_user_weight=30\n\
         PartitionName=low Nodes=ALL State=DOWN\nPartitionName=high Nodes=ALL State=DOWN PriorityJobFactor=4",
    );
    let job = cluster.submit("-p low,high --nice=5 --wrap true");
    let shown = "sprio -h -S r -o '%r %Y %P %D %N%k'";
    assert_eq!(cluster.ok(shown), "high 1025 1000 30 5\nlow 275 250 30 5");
    cluster.ok(&format!("scontrol update job={job} priority=77"));
    assert_eq!(cluster.ok(shown), "high 77 0 0 0pinned\nlow 77 0 0 0pinned");
    assert_eq!(cluster.ok("sprio | grep -c pinned"), "2");
}
