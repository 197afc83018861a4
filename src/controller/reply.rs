//! Writing answers.

use serde::Serialize;
use tokio::io::{AsyncBufRead, AsyncWrite};

use crate::model::Failure;
use crate::protocol::frame;
pub use crate::protocol::guard::send;
use crate::protocol::requests::Answer;

pub trait Duplex: AsyncBufRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncBufRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A part of a list that comes out larger is halved.
const LARGE_FRAME: usize = 4 << 20;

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
