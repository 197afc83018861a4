//! The status page and the metrics.

mod metrics;
mod page;
mod server;

use crate::model::Timestamp;
use crate::protocol::accounts::ShareRow;
use crate::protocol::views::{ClusterView, Diagnostics, JobView, LicenseView, PlanView};

/// The answers to the queries that a user without any rights may make.
struct Status {
    now: Timestamp,
    cluster: ClusterView,
    jobs: Vec<JobView>,
    licenses: Vec<LicenseView>,
    plan: PlanView,
    shares: Vec<ShareRow>,
    counters: Diagnostics,
}
