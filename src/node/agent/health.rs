//! `HealthCheckProgram`: the site's own check of the node, which drains it with `scontrol` if it finds a fault.

use std::rc::Rc;

use tokio::sync::Notify;

use super::node::Node;
use super::programs;
use crate::node::environment::Environment;
use crate::node::host::duration;

/// Runs it when the agent starts, after each reconfigure, and every `HealthCheckInterval` or when asked to.
pub async fn check_for_ever(node: Rc<Node>, check_due: Rc<Notify>) {
    loop {
        let host = node.host();
        let Some((program, interval)) = &host.settings.health_check else {
            check_due.notified().await;
            continue;
        };
        if let Err(error) = programs::run(program, &Environment::of_hook(&host, None)).await {
            tracing::warn!("HealthCheckProgram {program}: {error}");
        }
        tokio::select! {
            () = tokio::time::sleep(duration(*interval)), if !host.settings.checks_health_on_request => {}
            () = check_due.notified() => {}
        }
    }
}
