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

#[test]
fn advice_keeps_the_sites_other_words_and_names_who_loses() {
    let cluster = Cluster::stopped();
    let line = |submit: u32, run: u32, user: u32| {
        format!("1 {submit} -1 {run} 4 -1 -1 4 {run} -1 1 {user} {user} -1 -1 -1 -1 -1\n")
    };
    cluster.write("log.swf", &[line(0, 900, 1), line(1, 9000, 2), line(2, 120, 3)].concat());
    cluster.write("site.conf", "ClusterName=site\nSchedulerParameters=max_reservation=9,duration_offset=0\n");
    let text = cluster.ok("rota simulate --swf log.swf --config site.conf --advise | tr -s ' '");
    assert!(text.contains("\n SchedulerParameters=duration_offset=0,backfill_order=responsive\n"), "{text}");
    assert!(text.contains("user user2, 1 job 00:14:59 to 00:16:59 (+13%)") && !text.contains("user user3"), "{text}");
    cluster.write("site.conf", "ClusterName=site\nSchedulerParameters=backfill_order=responsive\n");
    assert!(cluster.ok("rota simulate --swf log.swf --config site.conf --advise").contains("Keep the settings"));
}
