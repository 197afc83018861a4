//! Serves the commands of this host by passing their requests to the controller.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_local;

use super::attach;
use super::state::Agent;
use crate::model::codec::{self, DecodeError, Version};
use crate::model::{Failure, FailureKind};
use crate::node::launch::limits;
use crate::protocol::requests::{Answer, Attach, Endpoint, Request};
use crate::protocol::tunnel::{self, Visit};
use crate::protocol::uplink::Sender;
use crate::protocol::{frame, guard};

/// Far above what a workflow tool with its waiting `srun`s needs.
const CONNECTIONS_PER_USER: u64 = 2048;

#[derive(Default)]
struct Relay {
    quotas: RefCell<HashMap<u32, Rc<Quota>>>,
}

/// What one user may have under way at once. The rest of their requests wait, and nobody else's do.
struct Quota {
    connections: Semaphore,
    /// The bytes of large requests, from their headers until they are answered.
    uploads: Semaphore,
    /// The bytes of large answers, until their commands have taken them.
    downloads: Semaphore,
    /// The nodes of a wide step are located in turn, over one link.
    locating: Mutex<()>,
}

/// One connection of a command.
struct Call<'a> {
    agent: &'a Agent,
    quota: &'a Quota,
    client: BufReader<UnixStream>,
    sender: Sender,
    /// That of its latest request. Before the first, one that every command reads.
    version: Version,
}

pub async fn serve(agent: &Rc<Agent>, listener: UnixListener) {
    let relay = Rc::new(Relay::default());
    loop {
        let (client, _) = guard::accept(|| listener.accept()).await;
        let Ok(caller) = client.peer_cred() else { continue };
        let (agent, relay, uid, gid) = (agent.clone(), relay.clone(), caller.uid(), caller.gid());
        spawn_local(async move {
            let quota = relay.quota(uid);
            let client = BufReader::new(client);
            Call { agent: &agent, quota: &quota, client, sender: Sender { uid, gid }, version: Version::OLDEST }
                .serve()
                .await
        });
    }
}

impl Call<'_> {
    async fn serve(mut self) -> io::Result<()> {
        let quota = self.quota;
        let Ok(_connection) = quota.connections.try_acquire() else {
            let detail = format!("a user may have {} commands under way on this host", connections_per_user());
            return self.refuse(FailureKind::QueueFull.because(detail)).await;
        };
        loop {
            let (body, _lease) = match guard::receive_body(&mut self.client, &quota.uploads).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return self.refuse(Failure::other(error.to_string())).await;
                }
                received => received?,
            };
            self.version = Version::of(&body);
            let own = nix::unistd::geteuid();
            if !own.is_root() && own.as_raw() != self.sender.uid {
                let denied = FailureKind::Denied.because("this agent is not root, and serves only its own user");
                return self.refuse(denied).await;
            }
            match codec::decode(&body) {
                Ok(Request::Attach(attach)) => return self.attach(*attach).await,
                Ok(Request::Adopt(asked)) => {
                    let adopted = super::adoption::adopt(self.agent.node().as_deref(), self.sender.uid, &asked);
                    return guard::send(
                        &mut self.client,
                        &frame::pack(self.version, &adopted.map_or_else(Answer::Failed, Answer::Last)),
                    )
                    .await;
                }
                // What this agent does not know, the controller may.
                Ok(_) | Err(DecodeError::Unknown(_)) => {}
                Err(error) => return self.refuse(guard::unreadable_request(error)).await,
            }
            self.agent.uplink.relay(&mut self.client, self.sender, body, &quota.downloads).await?;
        }
    }

    async fn refuse(&mut self, failure: Failure) -> io::Result<()> {
        guard::refuse(&mut self.client, self.version, failure).await
    }

    async fn attach(mut self, attach: Attach) -> io::Result<()> {
        let (agent, visit) = (self.agent, Visit { uid: self.sender.uid, attach });
        if let Some(node) = agent.node().filter(|node| node.host().node.name == visit.attach.node) {
            let from = agent.uplink.dialer.own_address();
            return attach::receive_local(&node, self.client.into_inner(), &visit, self.version, from).await;
        }
        match self.locate(&visit.attach).await {
            Ok(endpoint) => {
                tunnel::attach(&agent.uplink.dialer.trust, &endpoint, visit, self.version, self.client).await
            }
            Err(failure) => self.refuse(failure).await?,
        }
        Ok(())
    }

    async fn locate(&self, attach: &Attach) -> Result<Endpoint, Failure> {
        let _turn = self.quota.locating.lock().await;
        self.agent.uplink.locate(self.sender, &attach.node).await
    }
}

impl Relay {
    fn quota(&self, uid: u32) -> Rc<Quota> {
        let fresh = || Quota {
            connections: Semaphore::new(connections_per_user()),
            uploads: Semaphore::new(frame::MAX_FRAME),
            downloads: Semaphore::new(frame::MAX_FRAME),
            locating: Mutex::default(),
        };
        self.quotas.borrow_mut().entry(uid).or_insert_with(|| Rc::new(fresh())).clone()
    }
}

/// Each takes two descriptors, and one user leaves half of them to jobs and to other users.
fn connections_per_user() -> usize {
    CONNECTIONS_PER_USER.min(limits::open_files() / 4) as usize
}
