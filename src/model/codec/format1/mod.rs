//! Format 1, for the stores, daemons, shepherds and commands of the first release.
//!
//! It is bincode, which has no lengths for structs and no names for variants. Types have only grown since, so today's
//! types are read and written as far as they went then, and no frozen copy of them is kept.

mod shapes;
mod writer;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::writer::{Shortened, Writing};
use super::reader::{Names, Reading};
use super::{DecodeError, Decoded, NewFields, TooNewToWrite, Version};

pub const VERSION: Version = Version(1);

/// Bounds what bincode may allocate, so that a few bad bytes cannot ask for all of memory.
const DECODED_LIMIT: usize = 64 << 20;

pub(super) fn read<T: DeserializeOwned>(body: &[u8]) -> Result<Decoded<T>, DecodeError> {
    let reading = Reading::new(NewFields::Refuse, fields_sent);
    let config = bincode::config::standard().with_limit::<DECODED_LIMIT>();
    let mut source = bincode::serde::BorrowedSerdeDecoder::from_slice(body, config, ());
    let decoded = reading.read(source.as_deserializer()).map_err(|error| reading.explain(error))?;
    match serde::Deserialize::deserialize(source.as_deserializer()) {
        Ok::<u8, _>(_) => Err(DecodeError::Damaged("bytes are left over".into())),
        Err(_) => Ok(decoded),
    }
}

fn fields_sent(name: &str, fields: Names) -> Names {
    if shapes::is_unit_struct(name) {
        return &[];
    }
    let lasts = shapes::last_fields(name);
    fields.iter().position(|field| lasts.contains(field)).map_or(fields, |last| &fields[..=last])
}

pub(super) fn write<T: Serialize + ?Sized>(
    new_fields: NewFields,
    value: &T,
    bytes: &mut Vec<u8>,
) -> Result<(), TooNewToWrite> {
    let (start, writing) = (bytes.len(), Writing::new(new_fields));
    bytes.push(VERSION.0);
    let written = bincode::serde::encode_into_std_write(Shortened(value, &writing), bytes, bincode::config::standard());
    written.map(drop).map_err(|error| {
        bytes.truncate(start);
        TooNewToWrite(writing.too_new().unwrap_or_else(|| error.to_string()), VERSION)
    })
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, TooNewToWrite> {
    let mut bytes = Vec::new();
    write(NewFields::Refuse, value, &mut bytes).map(|()| bytes)
}

/// The keys of records began with the version byte.
pub fn without_version(key: &[u8]) -> &[u8] {
    key.strip_prefix(&[VERSION.0]).unwrap_or(key)
}

/// Whether an encoded enum holds its first variant.
pub fn is_first_variant(bytes: &[u8]) -> bool {
    bytes.starts_with(&[VERSION.0, 0])
}
