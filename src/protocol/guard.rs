//! What keeps a slow or greedy peer from holding a daemon's memory, for both daemons.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::frame;
use super::requests::{Answer, Request};
use crate::model::codec::{self, DecodeError, NewFields, Version};
use crate::model::{Failure, FailureKind};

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
    stream.read_exact(&mut header).await.map_err(frame::in_plain_words)?;
    let lease = match u32::from_le_bytes(header) {
        length if length > SMALL_FRAME && length as usize <= frame::MAX_FRAME => budget.acquire_many(length).await.ok(),
        _ => None,
    };
    Ok((timeout(UPLOAD, frame::receive_body(&mut header.chain(stream))).await??, lease))
}

/// `budget` is for what lists take once they are decoded, which a short frame says nothing about. It is like that of
/// `receive_body`, and must be another: a frame holds on to its bytes while it waits here.
pub async fn decode_request<'a>(body: Vec<u8>, budget: &'a Semaphore) -> Result<(Request, Lease<'a>), Failure> {
    let decoded = codec::decode_with(NewFields::Refuse, &body).map_err(unreadable_request)?;
    let needed = decoded.list_bytes.min(frame::MAX_FRAME) as u32;
    if needed <= SMALL_FRAME {
        return Ok((decoded.value, None));
    }
    if let Ok(lease) = budget.try_acquire_many(needed) {
        return Ok((decoded.value, Some(lease)));
    }
    drop(decoded);
    let lease = budget.acquire_many(needed).await.ok();
    Ok((codec::decode(&body).map_err(unreadable_request)?, lease))
}

pub async fn refuse(
    client: &mut (impl AsyncWrite + Unpin + ?Sized),
    version: Version,
    failure: Failure,
) -> io::Result<()> {
    send(client, &frame::pack(version, &Answer::<()>::Failed(failure))).await
}

/// Why a daemon does not take a request, as its user is to read it.
pub fn unreadable_request(error: DecodeError) -> Failure {
    match error {
        DecodeError::Unknown(part) => controller_too_old(format_args!("it does not know {part}")),
        error => Failure::other(frame::unreadable(error).to_string()),
    }
}

const TOO_OLD: &str = "the controller is too old for this request";
const DAEMON_TOO_OLD: &str = "this host's daemon is too old for this request";

/// Whether the request went unread, so that an older one may be tried.
pub fn is_request_too_new(failure: &Failure) -> bool {
    matches!(&failure.kind, FailureKind::Other(message) if message == TOO_OLD || message == DAEMON_TOO_OLD)
}

pub fn daemon_too_old(cause: impl std::fmt::Display) -> Failure {
    FailureKind::Other(DAEMON_TOO_OLD.into())
        .because(format!("{cause}; restart the daemon, so that it runs the rota that is installed"))
}

pub fn controller_too_old(cause: impl std::fmt::Display) -> Failure {
    FailureKind::Other(TOO_OLD.into())
        .because(format!("{cause}; upgrade rota on the controller's host, and restart it"))
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin + ?Sized), frames: &[u8]) -> io::Result<()> {
    let write = async {
        stream.write_all(frames).await?;
        stream.flush().await
    };
    timeout(STALL, write).await?
}
