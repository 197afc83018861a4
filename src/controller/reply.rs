//! Writing answers.

use serde::Serialize;
use tokio::io::{AsyncBufRead, AsyncWrite};

use crate::model::Failure;
use crate::model::codec::Version;
use crate::protocol::frame;
pub use crate::protocol::guard::send;
use crate::protocol::requests::Answer;

pub trait Duplex: AsyncBufRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncBufRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A part of a list that comes out larger is halved.
const LARGE_FRAME: usize = 4 << 20;

pub fn pack_last<T: Serialize>(version: Version, result: Result<T, Failure>) -> Vec<u8> {
    frame::pack(version, &result.map_or_else(Answer::Failed, Answer::Last))
}

/// Some items of a list, in as many frames as they need.
pub fn pack_part<T: Serialize>(version: Version, items: &[T], is_last: bool) -> Vec<u8> {
    let frames = frame::pack(version, &if is_last { Answer::Last(items) } else { Answer::More(items) });
    if frames.len() <= LARGE_FRAME || items.len() < 2 {
        return frames;
    }
    let (first, second) = items.split_at(items.len() / 2);
    [pack_part(version, first, false), pack_part(version, second, is_last)].concat()
}
