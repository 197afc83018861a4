//! `rota simulate`.

use serde_json::Value;

use super::with_lab;
use crate::harness::Cluster;

/// The wide second job waits for the first. The third fits beside the first, and the fourth after it or instead.
const LOG: &str = "; MaxProcs: 4
1 0 -1 1000 2 -1 -1 2 1000 -1 1 1 1 -1 -1 -1 -1 -1
2 1 -1 100 4 -1 -1 4 100 -1 1 2 1 -1 -1 -1 -1 -1
3 2 -1 900 2 -1 -1 2 900 -1 1 3 2 -1 -1 -1 -1 -1
4 2 -1 50 2 -1 -1 2 50 -1 1 3 2 -1 -1 -1 -1 -1
";

#[test]
fn values_of_one_key_are_compared_on_a_packed_log() {
    let cluster = Cluster::stopped();
    cluster.write("log.swf", LOG);
    let easy = "--set SchedulerParameters=max_reservation=1,duration_offset=0";
    let line = format!("rota simulate --swf log.swf.gz {easy} {easy},backfill_order=shortest");
    let json: Value = serde_json::from_str(&cluster.ok(&format!("gzip log.swf && {line} --json"))).unwrap();
    assert_eq!((&json["jobs"], &json["max_wait"], &json["mean_wait"]), (&4.into(), &999.into(), &262.25.into()));
    assert_eq!(json["alternatives"][0]["by_account"]["group2"]["mean_wait"], 450.0);
    assert_eq!(cluster.ok(&format!("{line} | grep '^jobs' | xargs")), "jobs 4 4 4");
    assert!(cluster.fails("rota simulate --swf log.swf.gz --set PriorityWeightAge=much").contains("PriorityWeightAge"));
}

#[test]
fn history_is_replayed_under_the_clusters_own_accounts() {
    let cluster = with_lab("AccountingStorageEnforce=associations");
    assert!(cluster.fails("rota simulate").contains("no job ran"));
    cluster.await_state(cluster.submit("-a 1-3 -n8 --wrap true"), "COMPLETED");
    let json: Value = serde_json::from_str(&cluster.ok("rota simulate --json")).unwrap();
    assert_eq!((&json["by_account"]["lab"]["jobs"], &json["refused"]), (&3.into(), &0.into()));
}
