//! Frames: a four-byte length, then that many bytes of one encoded message.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::model::codec::{self, DecodeError, NewFields, TooNewToWrite, Version};

/// Room for the largest script with the largest environment.
pub const MAX_FRAME: usize = 32 << 20;

/// A message with its length in front, ready to be written.
pub fn pack<T: Serialize + ?Sized>(version: Version, message: &T) -> Vec<u8> {
    let mut frame = Vec::with_capacity(1024);
    if pack_onto(version, NewFields::Skip, message, &mut frame).is_err() {
        // Given a version that it does not know, the reader tells its user to upgrade.
        return pack(Version::CURRENT, message);
    }
    frame
}

/// After an error, `frames` is as it was.
pub fn pack_onto<T: Serialize + ?Sized>(
    version: Version,
    new_fields: NewFields,
    message: &T,
    frames: &mut Vec<u8>,
) -> Result<(), TooNewToWrite> {
    let start = frames.len();
    frames.extend([0; 4]);
    codec::encode_onto(version, new_fields, message, frames).inspect_err(|_| frames.truncate(start))?;
    let length = u32::try_from(frames.len() - start - 4).unwrap_or(u32::MAX);
    frames[start..start + 4].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// For a series of messages, which goes on without those that the peer is too old for.
pub fn pack_known<T: Serialize + ?Sized>(version: Version, message: &T, frames: &mut Vec<u8>) {
    if let Err(error) = pack_onto(version, NewFields::Skip, message, frames) {
        tracing::warn!("a message is not sent to an older rota, as {error}");
    }
}

pub fn unpack<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    codec::decode_with(NewFields::Skip, body).map(|decoded| decoded.value).map_err(unreadable)
}

/// `None` for a message that only a newer rota knows.
pub fn unpack_known<T: DeserializeOwned>(body: &[u8]) -> io::Result<Option<T>> {
    match codec::decode_with(NewFields::Skip, body) {
        Ok(decoded) => Ok(Some(decoded.value)),
        Err(error @ DecodeError::Unknown(_)) => {
            tracing::warn!("a message is passed over, as {error}");
            Ok(None)
        }
        Err(error) => Err(unreadable(error)),
    }
}

pub fn unreadable(error: DecodeError) -> io::Error {
    invalid(format!("cannot read a message, as {error}"))
}

pub fn write<T: Serialize + ?Sized>(stream: &mut impl Write, message: &T) -> io::Result<()> {
    stream.write_all(&pack(Version::CURRENT, message))
}

pub fn read_body(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let (length, mut body) = prepare(header)?;
    stream.take(length as u64).read_to_end(&mut body)?;
    complete(body, length)
}

pub async fn send<T: Serialize + ?Sized>(
    stream: &mut (impl AsyncWrite + Unpin),
    version: Version,
    message: &T,
) -> io::Result<()> {
    stream.write_all(&pack(version, message)).await?;
    stream.flush().await
}

/// Not safe to cancel: a frame that was partly read is lost.
pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    unpack(&receive_body(stream).await?)
}

/// The next of a series of messages that this rota knows.
pub async fn receive_known<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    loop {
        if let Some(message) = unpack_known(&receive_body(stream).await?)? {
            return Ok(message);
        }
    }
}

pub async fn receive_body(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).await.map_err(in_plain_words)?;
    let (length, mut body) = prepare(header)?;
    let mut rest = stream.take(length as u64);
    while body.len() < length && rest.read_buf(&mut body).await.map_err(in_plain_words)? > 0 {}
    complete(body, length)
}

/// Frames have lengths, so a connection that ends without TLS's farewell has lost nothing, whatever rustls says of it.
pub fn in_plain_words(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the other side has closed the connection"),
        _ => error,
    }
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
