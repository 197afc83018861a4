//! Nodes that are not in the file: those of `scontrol create`, and agents that register themselves.

use std::net::IpAddr;
use std::sync::Arc;

use super::callers;
use super::exchange::Exchange;
use super::shared::Shared;
use crate::config;
use crate::engine::{Command, Operation};
use crate::model::edits::MembershipEdit;
use crate::model::{Failure, FailureKind, InitialState, NodeSpec};

pub async fn edit(exchange: &mut Exchange<'_>, edit: MembershipEdit) -> Result<(), Failure> {
    let line = match edit {
        MembershipEdit::Delete(names) => return exchange.commit(Operation::DeleteNodes(names)).await,
        MembershipEdit::Create(line) => line,
    };
    let nodes = describe(exchange.shared, line).await?;
    if !nodes.iter().all(|node| node.is_cloud || matches!(node.initial, Some((InitialState::Future, _)))) {
        return Err(
            FailureKind::BadNodeState.because("give State=CLOUD or State=FUTURE, or start `rota agent -Z` on the node")
        );
    }
    exchange.commit(Operation::CreateNodes(nodes)).await
}

/// The agent holds the cluster's key. `MaxNodeCount` says whether there is room for it.
pub async fn enrol(shared: &Arc<Shared>, line: String, address: IpAddr) -> Result<(), Failure> {
    let mut nodes = describe(shared, line).await?;
    for node in nodes.iter_mut().filter(|node| node.address == node.hostname) {
        node.address = address.to_string().into();
    }
    let mut command = Command::new(callers::root(), Operation::CreateNodes(nodes));
    command.host = address.to_string().into();
    shared.perform(command).await?.try_into()
}

async fn describe(shared: &Shared, line: String) -> Result<Vec<NodeSpec>, Failure> {
    let path = shared.config_path.clone();
    let read = tokio::task::spawn_blocking(move || config::describe_nodes(&path, &line)).await;
    read.unwrap_or_else(|error| Err(error.to_string()))
        .map_err(|problem| FailureKind::Other("Invalid node definition".into()).because(problem))
}
