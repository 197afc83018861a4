//! A shepherd's connection to the agent.

use crate::node::messages::FromShepherd;
use crate::protocol::channel::Channel;

/// `None` while the agent is away. It reads what it has missed from the job's record.
pub struct AgentChannel(pub Option<Channel>);

impl AgentChannel {
    pub fn send(&mut self, message: &FromShepherd) {
        if let Some(agent) = &mut self.0 {
            agent.send(message);
        }
    }
}
