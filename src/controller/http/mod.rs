//! The status page and the metrics, which show what a user without any rights may see.

mod metrics;
mod page;
mod server;

use std::sync::Arc;

use tokio::net::TcpListener;
use tracing::{error, info};

use super::shared::{Shared, Snapshot, now};
use super::{accounts, queries};
use crate::config::PrivateData;
use crate::model::{Caller, GpuProgress, Job, Timestamp, User};
use crate::protocol::accounts::{AccountsQuery, ShareRow, SharesView};
use crate::protocol::views::{ClusterView, Diagnostics, JobView, LicenseView};
use server::Document;

struct Status {
    now: Timestamp,
    /// Empty if `PrivateData` keeps it.
    cluster: ClusterView,
    jobs: Vec<JobView>,
    /// Of those of `jobs` whose GPUs have been read.
    gpus: Vec<(Arc<Job>, GpuProgress)>,
    licenses: Vec<LicenseView>,
    shares: Vec<ShareRow>,
    counters: Diagnostics,
}

/// Serves if the configuration gives an address. Jobs matter more than the page, so failing to is not fatal.
pub async fn run(shared: Arc<Shared>) {
    let Some(address) = shared.snapshot().state.config.controller.http.clone() else { return };
    match TcpListener::bind(&address).await.and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Ok((bound, listener)) => {
            info!("the status page is at http://{bound}/");
            server::serve(listener, documents(shared)).await;
        }
        Err(cause) => error!("no status page: cannot listen on {address} ({cause}); change SlurmctldParameters=http="),
    }
}

fn documents(shared: Arc<Shared>) -> Arc<[Document]> {
    let for_metrics = shared.clone();
    let metrics = move || metrics::render(&Status::of(&for_metrics, &for_metrics.snapshot())?);
    let page = move || {
        let snapshot = shared.snapshot();
        let (state, status) = (&snapshot.state, Status::of(&shared, &snapshot)?);
        let plan = queries::plan(state, &nobody(), status.now).unwrap_or_default();
        // A sentence may name an account's usage. Slurm's word for the wait is open to anyone.
        if state.config.accounting.private == PrivateData::default() {
            page::render(&status, &plan, |job| state.headline(&nobody(), job, status.now))
        } else {
            page::render(&status, &plan, |job| state.reason(job, status.now).into())
        }
    };
    Arc::new([Document::new("/", page::CONTENT_TYPE, page), Document::new("/metrics", metrics::CONTENT_TYPE, metrics)])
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
        Ok(Self {
            now,
            cluster: queries::cluster(shared, state, &caller).unwrap_or_else(|_| unseen()),
            jobs: jobs.map(|job| queries::view(state, job.clone(), now)).collect(),
            gpus: (state.active_jobs().filter(|job| state.may_see(&caller, job)))
                .filter_map(|job| Some((job.clone(), shared.gpus.of(job)?)))
                .collect(),
            licenses: queries::licenses(state),
            shares: SharesView::try_from(accounts::answer(state, &caller, AccountsQuery::Shares, now)?)?.rows,
            counters: queries::diagnostics(shared, snapshot, &caller, false),
        })
    }
}
