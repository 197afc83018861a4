//! The sockets of a replicated controller. They stay open whoever leads, and each connection goes where it belongs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout};

use super::messages::Connection;
use super::peers;
use super::replica::{Errand, Replica};
use super::types::failed;
use crate::controller::reply::{pack_last, send};
use crate::controller::site::{complain, stopping};
use crate::controller::users::{Users, too_many};
use crate::model::Failure;
use crate::model::codec::{self, Version};
use crate::protocol::agent::Hello;
use crate::protocol::controllers::{Recovered, Seat};
use crate::protocol::dialer::Dialled;
use crate::protocol::requests::Request;
use crate::protocol::tls::{MOST_HANDSHAKES, TlsStream};
use crate::protocol::tunnel::{self, Visit};
use crate::protocol::uplink::{Sender, Uplink};
use crate::protocol::{frame, guard, versions};

/// An agent that dials during an election is kept waiting for its result, and so need not dial again and again.
const LONGEST_HOLD: Duration = Duration::from_secs(3);
const HOLD_STEP: Duration = Duration::from_millis(100);
const HELLO_PATIENCE: Duration = Duration::from_secs(10);

pub struct Door {
    pub replica: Arc<Replica>,
    pub uplink: Uplink,
    pub users: Users,
}

impl Door {
    pub async fn accept_daemons(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
        loop {
            let (stream, peer) = guard::accept(|| listener.accept()).await;
            let Ok(permit) = handshakes.clone().try_acquire_owned() else { continue };
            let door = self.clone();
            tokio::spawn(async move {
                let accepted = door.replica.site.trust.accept(stream).await;
                drop(permit);
                match accepted {
                    // A daemon hangs up on each controller that it has dialled in vain.
                    Ok(stream) => drop(door.direct(stream).await),
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => complain(peer.ip(), &error),
                    Err(_) => {}
                }
            });
        }
    }

    async fn direct(&self, mut stream: TlsStream) -> io::Result<()> {
        let (replica, mut office) = (&self.replica, None);
        let offered = &mut office;
        let seat = |is_peer: bool| async move {
            if !is_peer {
                self.await_leader().await;
                *offered = replica.current_office();
            }
            let addresses = replica.hosts().into_iter().map(|host| host.address).collect();
            Seat { addresses, term: offered.as_ref().map(|office| office.term) }
        };
        let (version, is_peer) = versions::agree_from_seat(&mut stream, seat).await?;
        match (version, office) {
            (Ok(version), _) if is_peer => {
                replica.runtime.spawn(peers::serve(replica.clone(), Connection { stream, version }));
            }
            // Only the term that was named gets it.
            (version, Some(office)) => drop(office.errands.send(Errand::Agent(Box::new(stream), version))),
            (Ok(version), None) => self.forward(stream, version).await?,
            (Err(_), None) => {}
        }
        Ok(())
    }

    async fn await_leader(&self) {
        let (replica, deadline) = (&self.replica, Instant::now() + LONGEST_HOLD);
        let mut offices = replica.office.subscribe();
        while replica.current_office().is_none() && !replica.follows_a_leader() && Instant::now() < deadline {
            timeout(HOLD_STEP, offices.changed()).await.ok();
        }
    }

    /// An agent from before replication greets whichever controller answers, and is put through to the leader.
    async fn forward(&self, mut stream: TlsStream, version: Version) -> io::Result<()> {
        let hello: Hello = timeout(HELLO_PATIENCE, frame::receive(&mut stream)).await??;
        let dialer = &self.uplink.dialer;
        let Dialled { stream: mut leader, version: theirs, term } = dialer.dial(&hello).await?;
        if theirs != Ok(version) {
            return Err(failed("the leader speaks another version"));
        }
        tokio::select! {
            copied = tokio::io::copy_bidirectional(&mut stream, &mut leader) => copied.map(drop),
            error = dialer.deposed(term) => Err(error),
        }
    }

    pub async fn accept_commands(self: Arc<Self>, listener: UnixListener) {
        loop {
            let (stream, _) = guard::accept(|| listener.accept()).await;
            if let Some(office) = self.replica.current_office() {
                stream.into_std().map(|stream| office.errands.send(Errand::Command(stream))).ok();
            } else {
                let door = self.clone();
                tokio::spawn(async move { door.relay(stream).await.ok() });
            }
        }
    }

    /// Does for a command what an agent would, but answers what has to work without a leader.
    async fn relay(&self, stream: UnixStream) -> io::Result<()> {
        let peer = stream.peer_cred()?;
        let (sender, mut client) = (Sender { uid: peer.uid(), gid: peer.gid() }, BufReader::new(stream));
        let (replica, allowance) = (&self.replica, self.users.allowance(sender.uid));
        let Ok(_connection) = allowance.connections.try_acquire() else {
            return guard::refuse(&mut client, Version::OLDEST, too_many()).await;
        };
        loop {
            let (body, _upload) = match guard::receive_body(&mut client, &allowance.uploads).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return guard::refuse(&mut client, Version::OLDEST, Failure::other(error.to_string())).await;
                }
                received => received?,
            };
            let version = Version::of(&body);
            match codec::decode(&body) {
                Ok(Request::Attach(attach)) => {
                    let endpoint = match self.uplink.locate(sender, &attach.node).await {
                        Ok(endpoint) => endpoint,
                        Err(failure) => return guard::refuse(&mut client, version, failure).await,
                    };
                    let visit = Visit { uid: sender.uid, attach: *attach };
                    tunnel::attach(&replica.site.trust, &endpoint, visit, version, client).await;
                    return Ok(());
                }
                Ok(Request::ListControllers(_)) if !replica.follows_a_leader() => {
                    send(&mut client, &pack_last(version, Ok(replica.controllers()))).await?;
                }
                Ok(Request::Recover(asked)) => {
                    send(&mut client, &pack_last(version, self.recover(sender, asked.is_trial).await)).await?;
                }
                // The leader may know what this release does not, and says what is wrong with the rest.
                other => {
                    drop(other);
                    self.uplink.dialer.learn(replica.hosts().into_iter().map(|host| host.address));
                    // A follower decodes no lists to keep, so that budget is free for answers.
                    self.uplink.relay(&mut client, sender, body, &allowance.decoded).await?;
                }
            }
        }
    }

    /// Who else is an administrator is in a state that may be out of date.
    async fn recover(&self, sender: Sender, is_trial: bool) -> Result<Recovered, Failure> {
        if sender.uid != 0 && sender.uid != nix::unistd::geteuid().as_raw() {
            return Err(Failure::invalid_user("only root and the user that the controller runs as may do that"));
        }
        if let (None, Some(trouble)) = (self.replica.member(), self.replica.standing().trouble) {
            return Err(Failure::other(format!("this controller takes no part: {trouble}")));
        }
        let (answer, answered) = oneshot::channel();
        self.replica.recoveries.send((is_trial, answer)).await.map_err(|_| stopping())?;
        answered.await.map_err(|_| stopping())?
    }
}
