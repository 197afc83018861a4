//! What keeps a slow or greedy peer from holding a daemon's memory, for both daemons.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::frame;
use super::requests::Request;

/// A frame longer than this waits its turn to be read.
const SMALL_FRAME: u32 = 16 << 10;
/// For the rest of a frame, once it has begun.
const UPLOAD: Duration = Duration::from_secs(30);
/// A client that reads nothing for this long is let go, with whatever its answer holds on to.
const STALL: Duration = Duration::from_secs(300);
/// After `accept` has failed, as it does until connections that end have freed some descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A frame's bytes in a budget, which gets them back when this is dropped.
pub type Lease<'a> = Option<SemaphorePermit<'a>>;

/// The next connection, however often `accept` fails.
pub async fn accept<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// `budget` has a permit for each byte, and at least `frame::MAX_FRAME` of them.
pub async fn receive_body<'a>(
    stream: &mut (impl AsyncRead + Unpin),
    budget: &'a Semaphore,
) -> io::Result<(Vec<u8>, Lease<'a>)> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).await?;
    let lease = match u32::from_le_bytes(header) {
        length if length > SMALL_FRAME && length as usize <= frame::MAX_FRAME => budget.acquire_many(length).await.ok(),
        _ => None,
    };
    Ok((timeout(UPLOAD, frame::receive_body(&mut header.chain(stream))).await??, lease))
}

pub async fn receive_request<'a>(
    stream: &mut (impl AsyncRead + Unpin),
    budget: &'a Semaphore,
) -> io::Result<(Request, Lease<'a>)> {
    let (body, lease) = receive_body(stream, budget).await?;
    Ok((frame::unpack(&body)?, lease))
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin + ?Sized), frames: &[u8]) -> io::Result<()> {
    let write = async {
        stream.write_all(frames).await?;
        stream.flush().await
    };
    timeout(STALL, write).await?
}
