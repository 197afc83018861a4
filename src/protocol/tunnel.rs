//! Carries a step's streams between a command and the agent of another host.

use std::io;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::frame;
use super::requests::{Answer, Attach, Endpoint};
use super::tls::Trust;
use crate::model::FailureKind;

const CHUNK: usize = 64 << 10;

/// The first frame on a connection to an agent, which answers it as it would the `Attach` itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Visit {
    /// As the kernel of the command's host gave it.
    pub uid: u32,
    pub attach: Attach,
}

/// Has the `Attach` answered, and then copies both ways until either side is gone.
pub async fn attach(trust: &Trust, endpoint: &Endpoint, uid: u32, attach: Attach, mut client: BufReader<UnixStream>) {
    let Endpoint { node, address, port } = endpoint;
    let visit = async {
        let mut agent = trust.dial(address, *port).await?;
        frame::send(&mut agent, &Visit { uid, attach }).await?;
        io::Result::Ok(agent)
    };
    match visit.await {
        Ok(agent) => drop(join(agent, client).await),
        Err(error) => {
            let detail = format!("the agent of {node} does not answer at {address}:{port}: {error}");
            let _ = frame::send(&mut client, &Answer::<()>::Failed(FailureKind::Unreachable.because(detail))).await;
        }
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
