//! Accounts, limits, usage and priorities, through the commands.

mod counting;
mod managing;
mod sharing;
mod simulating;

use crate::harness::Cluster;

/// A cluster on which the user who runs the tests is in `lab`, beneath `science`.
fn with_lab(settings: &str) -> Cluster {
    let cluster = Cluster::with(settings);
    cluster.ok("sacctmgr -i add account science && sacctmgr -i add account lab parent=science");
    cluster.ok("sacctmgr -i add user $(id -un) account=lab defaultaccount=lab");
    cluster
}
