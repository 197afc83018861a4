//! Lets `srun` and `sstat` in to this node's steps, from this host or by way of another's daemon.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::node::{Node, ShepherdMessage};
use crate::model::codec::Version;
use crate::model::{FailureKind, NodeSpec, StepId};
use crate::node::messages::{CommandVersion, SrunOrigin, ToShepherd};
use crate::protocol::requests::Answer;
use crate::protocol::step::Purpose;
use crate::protocol::tls::{MOST_HANDSHAKES, TlsStream, Trust};
use crate::protocol::tunnel::{self, Visit};
use crate::protocol::{frame, guard, socket, versions};

/// For a step's admission to arrive, and for each of the first messages of a connection to a step.
const TIMEOUT: Duration = Duration::from_secs(20);
/// The most bytes of a `Purpose`, which comes from a user's process and counts against no quota.
const LONGEST_PURPOSE: u64 = 64;

/// On the node's own port, or on any if that is taken. A node whose address is loopback listens nowhere else.
pub fn listen(node: &NodeSpec) -> io::Result<TcpListener> {
    let on = |port| {
        let bind = |address: IpAddr| socket::listen_on_network(SocketAddr::new(address, port));
        match node.address.parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => bind(address),
            _ => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into())),
        }
    };
    on(node.port).or_else(|_| on(0))
}

pub async fn serve(trust: Trust, node: Rc<Node>, listener: TcpListener) {
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    loop {
        let (stream, peer) = guard::accept(|| listener.accept()).await;
        let Ok(turn) = handshakes.clone().try_acquire_owned() else { continue };
        let (trust, node) = (trust.clone(), node.clone());
        spawn_local(async move {
            let daemon = trust.accept(stream).await?;
            drop(turn);
            receive_remote(&node, daemon, peer.ip().to_canonical()).await
        });
    }
}

/// The shepherd gets the command's own connection.
pub async fn receive_local(
    node: &Node,
    mut command: UnixStream,
    visit: &Visit,
    asked_in: Version,
    from: IpAddr,
) -> io::Result<()> {
    let message = admit(node, &mut command, visit, asked_in, from, true).await?;
    node.hand_over(visit.attach.attempt, ShepherdMessage { message, client: Some(command.into_std()?.into()) });
    Ok(())
}

async fn receive_remote(node: &Node, mut daemon: TlsStream, from: IpAddr) -> io::Result<()> {
    // The other daemon tells the command of a mismatch.
    let Ok(_) = versions::agree(&mut daemon).await? else { return Ok(()) };
    let body = timeout(TIMEOUT, frame::receive_body(&mut daemon)).await??;
    let visit: Visit = frame::unpack(&body)?;
    let message = admit(node, &mut daemon, &visit, Version::of(&body), from, false).await?;
    let step = if let ToShepherd::Attach(number, _) = message { Some(number) } else { None };
    let (near, far) = UnixStream::pair()?;
    node.hand_over(visit.attach.attempt, ShepherdMessage { message, client: Some(far.into_std()?.into()) });
    let has_hung_up = tunnel::join(daemon, near).await?;
    if has_hung_up && let Some(number) = step {
        node.tell(visit.attach.attempt, ToShepherd::Abandon(number));
    }
    Ok(())
}

/// Answers an `Attach`, and returns the message with which the shepherd is to get the connection. Root may measure
/// and watch any step, but only the owner may run one.
async fn admit(
    node: &Node,
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    &Visit { uid, ref attach }: &Visit,
    asked_in: Version,
    from: IpAddr,
    direct: bool,
) -> io::Result<ToShepherd> {
    let admitted = timeout(TIMEOUT, node.await_step(attach.attempt, attach.step, uid)).await;
    let owner = match admitted.unwrap_or_else(|_| Err(FailureKind::NoSuchJob.because("the node holds no such step"))) {
        Ok(owner) => owner,
        Err(failure) => {
            guard::refuse(client, asked_in, failure).await?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
    };
    // The command goes on in the version of this answer, so the shepherd has to know that one too.
    let agreed = node.shepherd_version(attach.attempt).unwrap_or(asked_in).min(asked_in);
    guard::send(client, &frame::pack(agreed, &Answer::Last(()))).await?;
    let version = CommandVersion(Some(agreed));
    match (timeout(TIMEOUT, frame::receive(&mut client.take(LONGEST_PURPOSE))).await??, attach.step) {
        (Purpose::Sample, step) => Ok(ToShepherd::Sample { step, version }),
        (Purpose::ListProcesses, _) => Ok(ToShepherd::ListProcesses(version)),
        (Purpose::Run, StepId::Numbered(step)) if uid == owner => {
            Ok(ToShepherd::Attach(step, SrunOrigin { direct, from, version }))
        }
        // A job from before the upgrade has a shepherd that knows none of these.
        (Purpose::IsReady | Purpose::Deliver | Purpose::Watch, _) if agreed == Version(1) => {
            Err(io::ErrorKind::Unsupported.into())
        }
        (Purpose::IsReady, _) => Ok(ToShepherd::IsReady(version)),
        (Purpose::Deliver, _) => Ok(ToShepherd::Deliver),
        (Purpose::Watch, StepId::Numbered(step)) => Ok(ToShepherd::Watch(step, version)),
        (Purpose::Run | Purpose::Watch, _) => Err(io::ErrorKind::PermissionDenied.into()),
    }
}
