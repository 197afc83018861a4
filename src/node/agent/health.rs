//! `HealthCheckProgram`: the site's own check of the node, which drains it with `scontrol` if it finds a fault.

use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use super::node::Node;
use crate::node::environment::Environment;
use crate::node::host::{Host, duration};
use crate::node::launch::owner;
use crate::node::os;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs it when the agent starts, after each reconfigure, and every `HealthCheckInterval`.
pub async fn check_for_ever(node: Rc<Node>, reconfigured: Rc<Notify>) {
    loop {
        let host = node.host();
        let Some((program, interval)) = &host.settings.health_check else {
            reconfigured.notified().await;
            continue;
        };
        if let Err(error) = check(&host, program).await {
            tracing::warn!("HealthCheckProgram {program}: {error}");
        }
        tokio::select! {
            () = tokio::time::sleep(duration(*interval)), if *interval > 0 => {}
            () = reconfigured.notified() => {}
        }
    }
}

async fn check(host: &Host, program: &str) -> std::io::Result<()> {
    let mut command = tokio::process::Command::from(owner::command(program, &Environment::of_hook(host, None)));
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).spawn()?;
    let group = child.id().map(|pid| nix::unistd::Pid::from_raw(-(pid as i32)));
    let status = tokio::time::timeout(TIMEOUT, child.wait()).await.inspect_err(|_| {
        if let Some(group) = group {
            os::kill(group, libc::SIGKILL);
        }
    })??;
    if status.success() { Ok(()) } else { Err(std::io::Error::other(status.to_string())) }
}
