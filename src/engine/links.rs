//! Which connection speaks for each node, and what its agent has been told of the configuration.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::event::{LinkId, Output};
use crate::config::Config;
use crate::model::{Name, Seconds};
use crate::protocol::agent::Welcome;
use crate::scheduler::State;

/// `None` if the configuration has no such node.
pub fn welcome(state: &State, node: &str) -> Option<Welcome> {
    let config = &state.config;
    Some(Welcome {
        cluster: config.cluster_name.clone(),
        node: config.nodes[state.topology.find(node)?].clone(),
        settings: config.agent.clone(),
        // Silence is all that tells an agent of a leader which has lost power. A silent node gets its usual time.
        heartbeat: if config.controller.replicates { 1 } else { heartbeat(state) },
    })
}

pub fn heartbeat(state: &State) -> Seconds {
    match state.config.controller.agent_timeout {
        0 => 30,
        timeout => (timeout / 10).clamp(1, 30),
    }
}

struct Link {
    id: LinkId,
    /// The last that the agent was sent. `None` if it is incompatible.
    welcome: Option<Box<Welcome>>,
}

#[derive(Default)]
pub struct Links {
    /// Ordered, so that the same events always give the same outputs.
    by_node: BTreeMap<Name, Link>,
    /// The configuration that every link's welcome is known to agree with.
    welcomed_with: Option<Arc<Config>>,
}

impl Links {
    pub fn of(&self, node: &Name) -> Option<LinkId> {
        self.by_node.get(node).map(|link| link.id)
    }

    /// The link of an agent that can be given orders.
    pub fn for_orders(&self, node: &Name) -> Option<LinkId> {
        self.by_node.get(node).filter(|link| link.welcome.is_some()).map(|link| link.id)
    }

    /// Says whether the link is taken. The configuration may have changed since the agent was welcomed.
    pub fn connect(&mut self, id: LinkId, welcomed: Box<Welcome>, state: &State, outputs: &mut Vec<Output>) -> bool {
        let node = welcomed.node.name.clone();
        let Some(current) = welcome(state, &node) else {
            outputs.push(Output::Close(id));
            return false;
        };
        if current != *welcomed {
            self.welcomed_with = None;
        }
        outputs.push(Output::Info(format!("node {node} has connected")));
        self.replace(node, Link { id, welcome: Some(welcomed) }, outputs);
        true
    }

    pub fn connect_incompatible(&mut self, node: Name, id: LinkId, outputs: &mut Vec<Output>) {
        self.replace(node, Link { id, welcome: None }, outputs);
    }

    fn replace(&mut self, node: Name, link: Link, outputs: &mut Vec<Output>) {
        if let Some(replaced) = self.by_node.insert(node, link) {
            outputs.push(Output::Close(replaced.id));
        }
    }

    pub fn remove(&mut self, node: &Name) {
        self.by_node.remove(node);
    }

    pub fn close_all(&mut self, outputs: &mut Vec<Output>) {
        outputs.extend(std::mem::take(&mut self.by_node).into_values().map(|link| Output::Close(link.id)));
    }

    /// Welcomes anew the agents whose settings have changed. The links of nodes that are gone are closed.
    pub fn update_welcomes(&mut self, state: &State, welcomes: &mut Vec<Output>, closed: &mut Vec<Output>) {
        if self.welcomed_with.as_ref().is_some_and(|with| Arc::ptr_eq(with, &state.config)) {
            return;
        }
        self.welcomed_with = Some(state.config.clone());
        self.by_node.retain(|node, link| {
            let Some(current) = welcome(state, node) else {
                closed.push(Output::Close(link.id));
                return false;
            };
            if let Some(told) = &mut link.welcome
                && current != **told
            {
                **told = current;
                welcomes.push(Output::Welcome(link.id, told.clone()));
            }
            true
        });
    }
}
