//! `sacctmgr`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::with_lab;
use crate::harness::Cluster;

#[test]
fn a_change_outlasts_a_crash_straight_after_it() {
    let cluster = Cluster::start();
    cluster.ok("sacctmgr -i add qos high priority=7 MaxTRESPU=mem=4G,gres/gpu=2 flags=denyonlimit");
    cluster.ok(
        "sacctmgr -i add account lab MaxWall=1-12 qos+=high && sacctmgr -i add user ann account=lab partition=main",
    );
    cluster.stop_daemon("controller", Signal::SIGKILL);
    cluster.start_daemon("controller");
    assert_eq!(cluster.ok("sacctmgr -nP show qos high format=prio,maxtrespu,flags"), "7|gres/gpu=2,mem=4G|DenyOnLimit");
    let shown = cluster.ok("sacctmgr -nP show assoc account=lab tree format=account,user,partition,maxwall,qos");
    assert_eq!(shown, "lab|||1-12:00:00|high,normal\n lab|ann|main|1-12:00:00|high,normal");
}

#[test]
fn without_immediate_only_a_yes_changes_anything() {
    let cluster = Cluster::start();
    assert!(cluster.ok("echo n | sacctmgr add account refused").ends_with(" Changes Discarded"));
    assert!(cluster.fails("sacctmgr add account unanswered").contains("-i does not ask"));
    cluster.ok("printf 'add account wanted\\ny\\nquit\\nadd account late\\n' | sacctmgr");
    assert_eq!(cluster.ok("sacctmgr -nP show account format=account"), "root\nwanted");
    let again = cluster.run("sacctmgr -i add account wanted");
    assert_eq!((again.status, again.stdout.as_str()), (1, " Already existing account wanted on cluster test\n"));
}

#[test]
fn an_empty_or_misplaced_condition_deletes_nothing() {
    let cluster = with_lab("");
    let before = cluster.ok("sacctmgr show assoc");
    for rest in [
        "user ''",
        "user name= account=lab",
        "user where account=",
        "account ''",
        "qos ,",
        "user where",
        "user qos=x",
        "qos account=x",
    ] {
        cluster.fails(&format!("sacctmgr -i delete {rest}"));
    }
    assert_eq!(cluster.ok("sacctmgr show assoc"), before);
}

#[test]
fn a_file_loads_whole_or_not_at_all() {
    let cluster = with_lab("");
    cluster.ok("sacctmgr dump test file=saved");
    cluster.write("bad", "Account - 'extra'\nParent - 'extra'\nUser - 'ann':MaxJobs=lots\n");
    assert!(cluster.fails("sacctmgr -i load bad").contains("line 3: Invalid value for MaxJobs (lots)"));
    cluster.ok("sacctmgr dump test file=after && cmp saved after");
    cluster.ok("sacctmgr -i add account extra && sacctmgr -i load saved clean && sacctmgr dump test file=after && cmp saved after");
}

#[test]
fn a_job_held_by_a_limit_blocks_nobody_and_starts_when_it_is_raised() {
    let cluster = with_lab("AccountingStorageEnforce=limits");
    cluster.ok("sacctmgr -i modify account science set GrpTRES=cpu=4");
    let held = cluster.submit("-N2 --exclusive -t5 --wrap true");
    cluster.await_state(cluster.submit("-t600 --wrap true"), "COMPLETED");
    assert_eq!(cluster.ok(&format!("squeue -h -j {held} -o %r")), "AssocGrpCpuLimit");
    assert!(cluster.fails("sacctmgr -i delete account science").contains("account lab has jobs"));
    cluster.ok("sacctmgr -i modify account science set GrpTRES=cpu=-1");
    cluster.await_state(held, "COMPLETED");
}

#[test]
fn jobs_under_a_limit_on_nodes_share_the_node_and_take_no_other() {
    let cluster = with_lab("AccountingStorageEnforce=limits");
    cluster.ok("sacctmgr -i modify account lab set GrpTRES=node=1");
    cluster.submit("-a 1-3 -c4 --wrap 'await false'");
    cluster.await_output("squeue -h -r -S i -o '%t %N%r'", "R c1None\nR c1None\nPD AssocGrpNodeLimit");
}

#[test]
fn every_listing_has_json() {
    let cluster = with_lab("");
    cluster.ok("sacctmgr -i add qos high MaxJobsPU=3 GrpTRES=gres/gpu=2 flags=denyonlimit preemptmode=requeue");
    cluster.ok("sacctmgr -i modify account science set MaxWall=30 GrpTRESMins=cpu=1000 fairshare=6");
    cluster.ok("sacctmgr -i add user ann account=lab && sacctmgr -i add coordinator account=science names=ann");
    let set = |number: u32| json!({"set": true, "infinite": false, "number": number});
    let cases = [
        ("sacctmgr show assoc user=ann", "/associations/0/max/jobs/per/wall_clock", set(30)),
        ("sacctmgr show assoc user=ann", "/associations/0/max/jobs/active/infinite", json!(true)),
        ("sacctmgr show assoc user=ann", "/associations/0/lineage", json!("/science/lab/0-ann/")),
        ("sacctmgr show account lab withcoord", "/accounts/0/coordinators", json!([{"name": "ann", "direct": false}])),
        ("sacctmgr show account lab withassoc", "/accounts/0/associations/2/account", json!("lab")),
        ("sacctmgr show user ann withcoord", "/users/0/coordinators/1", json!({"name": "science", "direct": true})),
        ("sacctmgr show qos high", "/qos/0/limits/max/jobs/active_jobs/per/user", set(3)),
        (
            "sacctmgr show qos high",
            "/qos/0/limits/max/tres/total/0",
            json!({"type": "gres", "name": "gpu", "id": 1001, "count": 2}),
        ),
        ("sacctmgr show qos high", "/qos/0/flags", json!(["DENY_LIMIT"])),
        ("sacctmgr show qos high", "/qos/0/preempt/mode", json!(["REQUEUE"])),
        ("sacctmgr show tres", "/TRES/1/type", json!("mem")),
        ("sacctmgr show cluster", "/clusters/0/associations/root/id", json!(1)),
        ("sshare -A science", "/shares/shares/0/shares", set(6)),
        ("sshare -A science", "/shares/shares/0/tres/group_minutes/0", json!({"name": "cpu", "value": set(1000)})),
        ("sshare -U -u ann", "/shares/shares/0/parent", json!("lab")),
    ];
    for (line, path, expected) in cases {
        let document: Value = serde_json::from_str(&cluster.ok(&format!("{line} --json"))).unwrap();
        assert_eq!(document.pointer(path), Some(&expected), "{line}: {path}");
    }
}

#[test]
fn another_cluster_is_not_answered_for() {
    let cluster = Cluster::start();
    for line in ["sshare -M other", "sprio -M other", "sreport user top cluster=other"] {
        assert!(cluster.fails(line).contains("No cluster 'other'"), "{line}");
        cluster.ok(&line.replace("other", "TEST"));
    }
}
