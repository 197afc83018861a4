//! What agents and the controller say to each other over TLS.

use serde::{Deserialize, Serialize};

use super::requests::Request;
use super::views::Load;
use super::{frame, guard};
use crate::config::AgentSettings;
use crate::model::codec::{self, NewFields, Version, format1};
use crate::model::link::{Order, Registration, Report};
use crate::model::{Attempt, Bytes, Context, Failure, GpuProgress, Login, Name, NodeSpec, Seconds, Timestamp};

/// The words of the `FailureKind::Other` that refuses a second agent for a node. Older agents cannot read a new kind.
pub const NODE_IS_TAKEN: &str = "Node name is in use";

/// The first frame on a connection to the controller, after the two have agreed on a version.
#[derive(Debug, Serialize, Deserialize)]
pub enum Hello {
    /// Answered with `Result<Welcome, Failure>`. The agent then sends `FromAgent::Register`, and from there on the
    /// connection carries `FromAgent` and `ToAgent`. A host that is no node is refused with `NoSuchNode`, and only
    /// relays. A second connection for a node replaces the first, unless the first one's agent still answers.
    Node {
        /// `None` is the node whose name or `NodeHostname` is `hostname`.
        name: Option<Name>,
        hostname: Name,
        /// `rota agent -Z`: the `NodeName` line by which the node is created if there is none.
        #[serde(default)]
        line: Option<String>,
    },
    /// The connection carries `Relayed` frames, each followed by the frames of its answer.
    Relay,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub cluster: Name,
    pub node: NodeSpec,
    pub settings: AgentSettings,
    /// How often the agent sends `Alive`. Either side gives up a link that has been silent three times as long.
    pub heartbeat: Seconds,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Relayed {
    /// On a link of format 1, in place of `Frame`.
    Request { uid: u32, gid: u32, request: Request },
    /// The command hung up before its answer was complete. The relay then closes the connection.
    ClientGone,
    /// A request as the command encoded it, so that one which the agent does not know still gets through.
    Frame { uid: u32, gid: u32, body: Bytes },
}

impl Relayed {
    /// The frame that carries a command's request over a link of this version.
    pub fn pack(version: Version, uid: u32, gid: u32, body: Vec<u8>) -> Result<Vec<u8>, Failure> {
        let relayed = if version == format1::VERSION {
            Self::Request { uid, gid, request: codec::decode(&body).map_err(guard::unreadable_request)? }
        } else {
            Self::Frame { uid, gid, body: body.into() }
        };
        let mut packed = Vec::new();
        frame::pack_onto(version, NewFields::Refuse, &relayed, &mut packed).map_err(guard::controller_too_old)?;
        Ok(packed)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// First on every connection, and again whenever `problems` or the hardware changes.
    Register {
        registration: Registration,
        port: u16,
    },
    Report(Report),
    Alive {
        now: Timestamp,
        load: Load,
    },
    /// After each reading of the attempt's GPUs on this node.
    GpuProgress(Attempt, GpuProgress),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// After a reconfigure, or to learn whether the agent is alive. It is answered with `FromAgent::Register`.
    Welcome(Box<Welcome>),
    /// The script and context of the `Order::Launch` that comes next, for the first node of a batch job.
    Payload {
        attempt: Attempt,
        script: Bytes,
        context: Context,
    },
    Order(Order),
    /// The answer to `FromAgent::Alive`.
    Alive,
    /// The owner of the `Order::Launch` that comes next, so that the node can do without its own directory.
    Owner {
        uid: u32,
        login: Login,
    },
    /// The node is in a state that `HealthCheckNodeState` names, and its check is due.
    CheckHealth,
}
