//! The controller about itself.

use std::sync::atomic::Ordering;

use crate::controller::shared::{Meters, Shared, Snapshot, lock, now};
use crate::model::text::moment;
use crate::model::{Caller, Name};
use crate::protocol::requests::Pong;
use crate::protocol::views::Diagnostics;
use crate::scheduler::{Link, Statistics};

pub fn pong(shared: &Shared) -> Pong {
    let config = &shared.snapshot().state.config;
    let first = config.controller.hosts.first().map(|(name, _)| name);
    Pong {
        cluster: config.cluster_name.clone(),
        host: shared.lead.as_ref().map(|lead| lead.host()).or(first).cloned().unwrap_or_default(),
        version: env!("CARGO_PKG_VERSION").into(),
        now: now(),
        is_replicated: shared.lead.is_some(),
    }
}

pub fn shown_config(shared: &Shared) -> Vec<(String, String)> {
    let snapshot = shared.snapshot();
    let next_id = snapshot.counters.job.saturating_add(1).max(snapshot.state.config.jobs.first_job_id);
    let mut rows = Vec::clone(&snapshot.shown);
    for (key, value) in [("BOOT_TIME", moment::iso(shared.started)), ("NEXT_JOB_ID", next_id.to_string())] {
        let position = rows.partition_point(|(each, _)| each.to_ascii_lowercase() < key.to_ascii_lowercase());
        rows.insert(position, (key.into(), value));
    }
    rows
}

pub fn diagnostics(shared: &Shared, snapshot: &Snapshot, caller: &Caller, reset: bool) -> Diagnostics {
    let state = &snapshot.state;
    let running = state.active_jobs().count() as u64;
    let jobs: u64 = state.jobs().map(|job| job.count()).sum();
    let mut meters = lock(&shared.meters);
    if reset {
        *meters = Meters { since: now(), baseline: snapshot.statistics, ..Meters::default() };
    }
    let since = |count: fn(&Statistics) -> u64| count(&snapshot.statistics).saturating_sub(count(&meters.baseline));
    let may_see_users = !state.config.accounting.private.users || state.is_operator(caller);
    let users = meters.users.iter().filter(|(user, _)| may_see_users || user.uid == caller.user.uid);
    Diagnostics {
        since: meters.since,
        connections: shared.connections.load(Ordering::Relaxed),
        agents: state.nodes.iter().filter(|node| node.link == Link::Connected).count() as u64,
        jobs_submitted: since(|counts| counts.submitted),
        jobs_started: since(|counts| counts.started),
        jobs_backfilled: since(|counts| counts.backfilled),
        jobs_completed: since(|counts| counts.completed),
        jobs_cancelled: since(|counts| counts.cancelled),
        jobs_failed: since(|counts| counts.failed),
        jobs_pending: jobs - running,
        jobs_running: running,
        passes: meters.passes,
        last_pass_at: meters.last_pass_at,
        last_depth: meters.last_depth,
        total_depth: since(|counts| counts.tried),
        commits: meters.commits,
        requests: meters.requests.iter().map(|(name, timing)| (Name::new_static(name), *timing)).collect(),
        users: users.map(|(user, timing)| (user.clone(), *timing)).collect(),
    }
}
