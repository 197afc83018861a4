//! `sshare`, `sprio`, `sreport` and `rota usage`.

use super::with_lab;

#[test]
fn every_report_of_usage_agrees_with_the_job() {
    let cluster = with_lab(
        "PriorityDecayHalfLife=0\nPriorityUsageResetPeriod=NONE\n\
         PartitionName=dear Nodes=ALL Default=YES TRESBillingWeights=CPU=2,Mem=1G",
    );
    let job = cluster.submit("-c4 --mem=2G --wrap 'await false'");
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
