//! Frames: a four-byte length, then that many bytes of one encoded message.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::model::codec;

/// Room for the largest script with the largest environment.
pub const MAX_FRAME: usize = 32 << 20;

/// A message with its length in front, ready to be written.
pub fn pack<T: Serialize + ?Sized>(message: &T) -> Vec<u8> {
    let mut frame = Vec::with_capacity(1024);
    pack_onto(message, &mut frame);
    frame
}

pub fn pack_onto<T: Serialize + ?Sized>(message: &T, frames: &mut Vec<u8>) {
    let start = frames.len();
    frames.extend([0; 4]);
    codec::encode_onto(message, frames);
    let length = u32::try_from(frames.len() - start - 4).unwrap_or(u32::MAX);
    frames[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

pub fn unpack<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    codec::decode(body).map_err(|error| invalid(format!("cannot read a message, as {error}")))
}

pub fn write<T: Serialize + ?Sized>(stream: &mut impl Write, message: &T) -> io::Result<()> {
    stream.write_all(&pack(message))
}

pub fn read<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let (length, mut body) = prepare(header)?;
    stream.take(length as u64).read_to_end(&mut body)?;
    unpack(&complete(body, length)?)
}

pub async fn send<T: Serialize + ?Sized>(stream: &mut (impl AsyncWrite + Unpin), message: &T) -> io::Result<()> {
    stream.write_all(&pack(message)).await?;
    stream.flush().await
}

/// Not safe to cancel: a frame that was partly read is lost.
pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    unpack(&receive_body(stream).await?)
}

pub async fn receive_body(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).await?;
    let (length, mut body) = prepare(header)?;
    let mut rest = stream.take(length as u64);
    while body.len() < length && rest.read_buf(&mut body).await? > 0 {}
    complete(body, length)
}

/// A long frame's buffer grows as its bytes arrive, so a header alone costs little.
fn prepare(header: [u8; 4]) -> io::Result<(usize, Vec<u8>)> {
    let length = u32::from_le_bytes(header) as usize;
    if length > MAX_FRAME {
        return Err(invalid(format!("a message of {length} bytes is over the limit of {} MiB", MAX_FRAME >> 20)));
    }
    Ok((length, Vec::with_capacity(length.min(256 << 10))))
}

fn complete(body: Vec<u8>, length: usize) -> io::Result<Vec<u8>> {
    if body.len() == length { Ok(body) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
