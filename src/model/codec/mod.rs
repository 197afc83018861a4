//! The encoding of everything that is stored or sent: a version byte, then MessagePack.
//!
//! A struct is an array of its fields, and a variant goes by its name. So a struct may gain fields at its end, each with
//! `#[serde(default)]`, and an enum may gain variants, with no new version. See "Formats" in `docs/architecture.md`.

pub mod format1;
mod reader;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use self::reader::Reading;

/// No type is nested half as deeply.
const DEEPEST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u8);

impl Version {
    pub const OLDEST: Self = format1::VERSION;
    pub const CURRENT: Self = Self(2);

    /// The version in which to answer these bytes: their own, or else the nearest that this rota knows.
    pub fn of(bytes: &[u8]) -> Self {
        bytes.first().map_or(Self::CURRENT, |&byte| Self(byte).clamp(Self::OLDEST, Self::CURRENT))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What happens to a field that the reader does not know, unless it is blank: `None`, false, zero or empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewFields {
    /// For answers and reports, of which an older reader shows or uses less.
    Skip,
    /// For requests and the store, where skipping one would lose what somebody asked for.
    Refuse,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// Commands know a daemon's refusal by these words: see `protocol::versions::older_daemon`.
    #[error("it is in format {0}, and this rota knows formats up to {current}: upgrade rota here", current = Version::CURRENT)]
    TooNew(Version),
    #[error("it is in format {0}, which is too old: this rota knows formats from {oldest}", oldest = Version::OLDEST)]
    TooOld(Version),
    #[error("it comes from a newer rota, and has {0}, which this one does not know: upgrade rota here")]
    Unknown(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// A value has something that the version it was to be written in cannot hold.
#[derive(Debug, thiserror::Error)]
#[error("{0} is new since format {1}")]
pub struct TooNewToWrite(String, Version);

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    write(Version::CURRENT, value, &mut bytes);
    bytes
}

/// After an error, `bytes` is as it was.
pub fn encode_onto<T: Serialize + ?Sized>(
    version: Version,
    new_fields: NewFields,
    value: &T,
    bytes: &mut Vec<u8>,
) -> Result<(), TooNewToWrite> {
    if version == format1::VERSION {
        return format1::write(new_fields, value, bytes);
    }
    write(version, value, bytes);
    Ok(())
}

fn write<T: Serialize + ?Sized>(version: Version, value: &T, bytes: &mut Vec<u8>) {
    bytes.push(version.0);
    rmp_serde::encode::write(bytes, value).expect("a vector takes any write");
}

/// Equal values must give equal keys in every release, so a key has no version, and its type gains no fields.
pub fn encode_key<T: Serialize>(key: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(key, bincode::config::standard()).expect("every sequence here knows its length")
}

/// For what was stored.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_with(NewFields::Refuse, bytes).map(|decoded| decoded.value)
}

pub struct Decoded<T> {
    pub value: T,
    /// The memory that the elements of its lists take, which may be many times their bytes.
    pub list_bytes: usize,
}

pub fn decode_with<T: DeserializeOwned>(new_fields: NewFields, bytes: &[u8]) -> Result<Decoded<T>, DecodeError> {
    let Some((&version, body)) = bytes.split_first() else { return Err(DecodeError::Damaged("it is empty".into())) };
    match Version(version) {
        version if version > Version::CURRENT => Err(DecodeError::TooNew(version)),
        version if version < Version::OLDEST => Err(DecodeError::TooOld(version)),
        format1::VERSION => format1::read(body),
        _ => read(new_fields, body),
    }
}

fn read<T: DeserializeOwned>(new_fields: NewFields, body: &[u8]) -> Result<Decoded<T>, DecodeError> {
    let reading = Reading::new(new_fields, |_, fields| fields);
    let mut source = rmp_serde::Deserializer::from_read_ref(body);
    source.set_max_depth(DEEPEST);
    let decoded = reading.read(&mut source).map_err(|error| reading.explain(error))?;
    match IgnoredAny::deserialize(&mut source) {
        Err(rmp_serde::decode::Error::InvalidMarkerRead(_)) => Ok(decoded),
        _ => Err(DecodeError::Damaged("bytes are left over".into())),
    }
}
