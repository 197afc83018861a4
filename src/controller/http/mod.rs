//! The status page and the metrics, which show what a user without any rights may see.

mod background;
mod metrics;
mod pages;
mod server;

use std::sync::Arc;

use foldhash::HashSet;
use tokio::net::TcpListener;
use tracing::{error, info};

use super::shared::{Shared, Snapshot, now};
use super::{accounts, queries};
use crate::model::{Caller, GpuProgress, Job, Name, Timestamp, User};
use crate::protocol::accounts::{AccountsQuery, ShareRow, SharesView};
use crate::protocol::controllers::Controllers;
use crate::protocol::views::{ClusterView, Diagnostics, JobView, LicenseView};
use crate::scheduler::State;

/// What the metrics are made from.
struct Status {
    now: Timestamp,
    /// Empty if `PrivateData` keeps it.
    cluster: ClusterView,
    jobs: Vec<JobView>,
    hidden_partitions: Vec<Name>,
    hidden_nodes: HashSet<Name>,
    /// Of those of `jobs` whose GPUs have been read.
    gpus: Vec<(Arc<Job>, GpuProgress)>,
    licenses: Vec<LicenseView>,
    shares: Vec<ShareRow>,
    counters: Diagnostics,
    controllers: Controllers,
}

/// Serves if the configuration gives an address. Jobs matter more than the page, so failing to is not fatal.
pub async fn run(shared: Arc<Shared>) {
    let Some(address) = shared.snapshot().state.config.controller.http.clone() else { return };
    match TcpListener::bind(&address).await.and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Ok((bound, listener)) => {
            info!("the status page is at http://{bound}/");
            let site = pages::Site::new(shared.clone());
            let metrics = move || metrics::render(&Status::of(&shared, &shared.snapshot())?);
            server::serve(listener, site, Box::new(metrics)).await;
        }
        Err(cause) => error!("no status page: cannot listen on {address} ({cause}); change SlurmctldParameters=http="),
    }
}

/// Whether all of the job's partitions are hidden.
fn is_hidden(state: &State, job: &Job) -> bool {
    job.partitions().iter().all(|name| state.config.partition(name).is_some_and(|partition| partition.hidden))
}

/// Whether the node is in hidden partitions and in no other.
fn is_node_hidden(state: &State, node: usize) -> bool {
    let all = || state.config.partitions.iter().zip(&state.topology.partitions);
    let is_in = |hidden: bool| all().any(|(partition, nodes)| partition.hidden == hidden && nodes.contains(&node));
    is_in(true) && !is_in(false)
}

/// No user has this uid, and none an empty name, so it owns nothing and coordinates nothing.
fn nobody() -> Caller {
    Caller { user: User { uid: u32::MAX, gid: u32::MAX, ..User::default() }, groups: Vec::new() }
}

impl Status {
    fn of(shared: &Shared, snapshot: &Snapshot) -> anyhow::Result<Self> {
        let (state, caller, now) = (&snapshot.state, nobody(), now());
        let unseen = || ClusterView { cluster: state.config.cluster_name.clone(), ..ClusterView::default() };
        let jobs = state.jobs().filter(|job| state.may_see(&caller, job));
        let hidden_nodes = (0..state.nodes.len()).filter(|&node| is_node_hidden(state, node));
        Ok(Self {
            now,
            cluster: queries::cluster(shared, state, &caller).unwrap_or_else(|_| unseen()),
            jobs: jobs.map(|job| queries::view(state, job.clone(), now)).collect(),
            hidden_partitions: state
                .config
                .partitions
                .iter()
                .filter(|it| it.hidden)
                .map(|it| it.name.clone())
                .collect(),
            hidden_nodes: hidden_nodes.map(|node| state.topology.nodes[node].spec.name.clone()).collect(),
            gpus: (state.active_jobs().filter(|job| state.may_see(&caller, job) && !is_hidden(state, job)))
                .filter_map(|job| Some((job.clone(), shared.gpus.of(job)?)))
                .collect(),
            licenses: queries::licenses(state),
            shares: SharesView::try_from(accounts::answer(state, &caller, AccountsQuery::Shares, now)?)?.rows,
            counters: queries::diagnostics(shared, snapshot, &caller, false),
            controllers: shared.controllers(),
        })
    }
}
