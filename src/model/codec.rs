//! The encoding of everything that is stored or sent: a format version, then bincode.

mod budget;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::budget::Bounded;

const VERSION: u8 = 1;

/// Bounds what decoding may allocate, so that a few bad bytes cannot ask for all of memory.
const DECODED_LIMIT: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is in format {0}, and this rota knows formats up to {VERSION}: upgrade rota here")]
    Version(u8),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    encode_onto(value, &mut bytes);
    bytes
}

pub fn encode_onto<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    bytes.push(VERSION);
    bincode::serde::encode_into_std_write(value, bytes, bincode::config::standard())
        .expect("a vector takes any write, and every sequence here knows its length");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let config = bincode::config::standard().with_limit::<DECODED_LIMIT>();
    match bytes {
        [VERSION, body @ ..] => match bincode::serde::decode_from_slice(body, config) {
            Ok((Bounded(value), used)) if used == body.len() => Ok(value),
            Ok(_) => Err(DecodeError::Damaged("bytes are left over".into())),
            Err(error) => Err(DecodeError::Damaged(error.to_string())),
        },
        [version, ..] => Err(DecodeError::Version(*version)),
        [] => Err(DecodeError::Damaged("it is empty".into())),
    }
}
