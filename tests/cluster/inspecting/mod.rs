//! What `squeue`, `sinfo`, `sacct`, `scontrol`, `sdiag`, `rota plan` and the status page show.

mod clients;
mod documents;
mod faults;
mod history;
mod listings;
mod plan;
mod processes;
mod scontrol;
mod status_page;

use crate::harness::Cluster;

const NODES: &str = "NodeName=c[1-2] CPUs=8 RealMemory=16000 Features=ssd
NodeName=g1 CPUs=16 RealMemory=64000 Gres=gpu:a100:4 Features=ib
PartitionName=main Nodes=c[1-2] Default=YES MaxTime=2-00:00:00 DefaultTime=1:00:00
PartitionName=gpu Nodes=g1 MaxTime=1-00:00:00
";

/// Runs until the test is over.
const FOREVER: &str = "--wrap 'await false'";

/// Two nodes in the partition `main` and one with GPUs in `gpu`.
fn cluster(more_settings: &str) -> Cluster {
    Cluster::with_gres(&format!("{NODES}{more_settings}"), "NodeName=g1 Name=gpu Type=a100 File={work}/gpu[0-3]")
}

/// Job 1 runs on `g1`, job 2 has failed on `c1`, and array 3 is held.
fn busy_cluster() -> Cluster {
    let cluster = cluster("");
    cluster.submit(&format!("-J train -p gpu -c 4 --gres=gpu:2 --mem=2G -t 90 --comment=note {FOREVER}"));
    cluster.submit("-J broken -w c1 --wrap 'exit 3'");
    cluster.submit("-J sweep -H -a 1-4%2 --wrap true");
    cluster.await_state(1, "RUNNING");
    cluster.await_state(2, "FAILED");
    cluster
}

/// Checks each command's whole output, in which `$USER` stands for whoever runs the tests.
#[track_caller]
fn assert_prints(cluster: &Cluster, cases: &[(&str, &str)]) {
    let user = cluster.ok("id -un");
    for (line, expected) in cases {
        assert_eq!(cluster.ok(&line.replace("$USER", &user)), expected.replace("$USER", &user), "{line}");
    }
}

fn json(cluster: &Cluster, line: &str) -> serde_json::Value {
    serde_json::from_str(&cluster.ok(line)).unwrap()
}
