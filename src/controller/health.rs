//! `HealthCheckNodeState`: only the controller knows a node's state, so it says when such a node is to be checked.

use std::time::Duration;

use super::shared::{Outgoing, Shared};
use crate::config::HealthState;
use crate::engine::LinkId;
use crate::model::Name;
use crate::scheduler::State;

/// How soon a configuration that begins to ask for this is noticed.
const UNASKED_PAUSE: Duration = Duration::from_secs(30);

/// For as long as the node's link lasts.
pub async fn ask_for_checks<T>(shared: &Shared, node: &Name, link: LinkId) -> T {
    loop {
        let config = shared.snapshot().state.config.clone();
        let check = config.agent.health_check.as_ref().filter(|_| config.agent.checks_health_on_request);
        tokio::time::sleep(check.map_or(UNASKED_PAUSE, |(_, seconds)| Duration::from_secs(*seconds as u64))).await;
        if check.is_some() && is_due(&shared.snapshot().state, node) {
            shared.send(link, Outgoing::CheckHealth);
        }
    }
}

fn is_due(state: &State, name: &Name) -> bool {
    let Some(index) = state.topology.find(name) else { return false };
    let node = &state.nodes[index];
    let is_full = node.tenants.iter().map(|tenant| tenant.grant().cpu_count()).sum::<u32>()
        >= state.topology.nodes[index].cpu_count();
    state.config.controller.health_states.iter().any(|wanted| match wanted {
        HealthState::Idle => node.tenants.is_empty(),
        HealthState::IdleInService => node.tenants.is_empty() && !node.status.is_draining(),
        HealthState::Mixed => !node.tenants.is_empty() && !is_full,
        HealthState::Allocated => is_full,
    })
}
