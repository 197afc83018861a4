//! Writing answers.

use std::io;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt};

use crate::model::Failure;
use crate::protocol::frame;
use crate::protocol::requests::Answer;

pub trait Duplex: AsyncBufRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncBufRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A client that reads nothing for this long is let go, with the snapshot that its answer holds on to.
const STALL: Duration = Duration::from_secs(300);
/// A part of a list that comes out larger is halved.
const LARGE_FRAME: usize = 4 << 20;

pub async fn send(stream: &mut dyn Duplex, frames: &[u8]) -> io::Result<()> {
    let write = async {
        stream.write_all(frames).await?;
        stream.flush().await
    };
    tokio::time::timeout(STALL, write).await?
}

pub fn pack_last<T: Serialize>(result: Result<T, Failure>) -> Vec<u8> {
    frame::pack(&result.map_or_else(Answer::Failed, Answer::Last))
}

/// Some items of a list, in as many frames as they need.
pub fn pack_part<T: Serialize>(items: &[T], is_last: bool) -> Vec<u8> {
    let frames = frame::pack(&if is_last { Answer::Last(items) } else { Answer::More(items) });
    if frames.len() <= LARGE_FRAME || items.len() < 2 {
        return frames;
    }
    let (first, second) = items.split_at(items.len() / 2);
    [pack_part(first, false), pack_part(second, is_last)].concat()
}
