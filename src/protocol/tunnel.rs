//! Carries a step's streams between a command and the agent of another host.

use std::io;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::requests::{Attach, Endpoint};
use super::tls::Trust;
use super::{frame, guard, versions};
use crate::model::codec::Version;
use crate::model::{Failure, FailureKind};

const CHUNK: usize = 64 << 10;

/// The first frame on a connection to an agent, which answers it as it would the `Attach` itself. It is in a version
/// that the command knows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Visit {
    /// As the kernel of the command's host gave it.
    pub uid: u32,
    pub attach: Attach,
}

/// Has the `Attach` answered, and then copies both ways until either side is gone.
pub async fn attach(
    trust: &Trust,
    endpoint: &Endpoint,
    visit: Visit,
    asked_in: Version,
    mut client: BufReader<UnixStream>,
) {
    let Endpoint { node, address, port } = endpoint;
    let silent = |error: io::Error| {
        FailureKind::Unreachable.because(format!("the agent of {node} does not answer at {address}:{port}: {error}"))
    };
    let dial = async {
        let mut agent = trust.dial(address, *port).await.map_err(silent)?;
        let version = versions::agree(&mut agent).await.map_err(silent)?.map_err(|mismatch| {
            Failure::other(mismatch.explain(&format!("the agent of {node}"), "this host's daemon"))
        })?;
        frame::send(&mut agent, version.min(asked_in), &visit).await.map_err(silent)?;
        Ok(agent)
    };
    match dial.await {
        Ok(agent) => drop(join(agent, client).await),
        Err(failure) => drop(guard::refuse(&mut client, asked_in, failure).await),
    }
}

/// Copies both ways until either side is gone. `Ok(true)` means that the process at the far end of `remote` hung up,
/// as against the link to it failing: only then is TLS closed in good order.
pub async fn join(remote: impl AsyncRead + AsyncWrite, local: impl AsyncRead + AsyncWrite) -> io::Result<bool> {
    let (mut from_remote, mut to_remote) = tokio::io::split(remote);
    let (mut from_local, mut to_local) = tokio::io::split(local);
    let outward = async {
        // A process that dies with bytes unread resets its socket, which is as much a hang-up as its end is.
        let _ = copy(&mut from_local, &mut to_remote).await;
        to_remote.shutdown().await
    };
    let inward = copy(&mut from_remote, &mut to_local);
    tokio::pin!(inward);
    tokio::select! {
        ended = &mut inward => ended.map(|()| true),
        // Closing with bytes unread would reset the connection, and lose what was last sent.
        _ = outward => inward.await.map(|()| false),
    }
}

/// Reads to the end even if nobody is left to write to.
async fn copy(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    while from.read_buf(&mut chunk).await? > 0 {
        if to.write_all(&chunk).await.is_ok() {
            let _ = to.flush().await;
        }
        chunk.clear();
    }
    Ok(())
}
