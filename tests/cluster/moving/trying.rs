//! Trying a site's past and its configuration without a cluster.

use serde_json::Value;

use super::Export;
use crate::harness::Cluster;

const SITE: &str = "SlurmctldHost=head
AccountingStorageEnforce=associations,qos
Prolog=/site/prolog
GresTypes=gpu
Licenses=matlab:2
NodeName=c1 CPUs=2 RealMemory=4000 Features=ssd
NodeName=g[1-2] CPUs=64 RealMemory=500000 Gres=gpu:a100:4
PartitionName=main Nodes=c1 Default=YES
PartitionName=gpu Nodes=g[1-2] MaxTime=1-0 AllowGroups=vision
";

#[test]
fn an_export_is_replayed_beside_the_waits_that_its_jobs_had() {
    let host = Cluster::stopped();
    host.write("site.conf", SITE);
    Export::new(&host).ended(1, "").ended(2, "").save(&host, "export");
    let line = "rota simulate --export export --config site.conf";
    let json: Value = serde_json::from_str(&host.ok(&format!("{line} --json"))).unwrap();
    assert_eq!(
        (&json["slurm"]["mean_wait"], &json["mean_wait"], &json["refused"]),
        (&60.0.into(), &1800.0.into(), &0.into())
    );
    assert_eq!(host.ok(&format!("{line} | grep '^mean wait' | xargs")), "mean wait 00:01:00 00:30:00");
    assert!(host.fails(&format!("{line} --start 2024-01-01")).contains("no job"));
}

#[test]
fn one_machine_takes_a_script_that_was_written_for_the_site() {
    let host = Cluster::stopped();
    host.write("site.conf", SITE);
    host.script("job", "#SBATCH -p gpu -A lab -q long --gres=gpu:a100:2 -c 48 --mem=200G -C ssd -L matlab -o out\nsrun printenv SLURM_JOB_PARTITION");
    host.ok("rota up --state state --config site.conf sbatch --wait job");
    assert_eq!(host.read("out"), "gpu\n");
    assert!(host.fails("rota up --state state --config site.conf sbatch -p old job").contains("invalid partition"));
}
