//! The audit trail on disk: each entry once, and a key for it under each of its topics.

use redb::ReadableTable;

use super::tables::{TRAIL, open_if_there};
use super::writing::Writing;
use super::{Result, Store};
use crate::model::trail::{Topic, TrailEntry};
use crate::model::{Timestamp, codec};

/// An entry's time and number, by which the trail is ordered.
pub type Place = (Timestamp, u64);

fn prefix(topic: &Topic) -> Vec<u8> {
    let named = |letter: u8, name: &str| [&[letter], name.as_bytes(), &[0]].concat();
    match topic {
        Topic::Everything => vec![b'e'],
        Topic::NodeStates => vec![b's'],
        Topic::Directory => vec![b'd'],
        Topic::Job(id) => [b"j", &id.0.to_be_bytes()[..]].concat(),
        Topic::Node(name) => named(b'n', name),
        Topic::User(name) => named(b'u', name),
        Topic::Account(name) => named(b'a', name),
    }
}

fn key(topic: &Topic, (at, number): Place) -> Vec<u8> {
    [&prefix(topic)[..], &(at.0.max(0) as u64).to_be_bytes(), &number.to_be_bytes()].concat()
}

pub fn append(writing: &Writing, entries: &[TrailEntry]) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let mut table = writing.open_table(TRAIL)?;
    for entry in entries {
        let place = (entry.at, entry.number);
        table.insert(&key(&Topic::Everything, place)[..], &codec::encode(entry)[..])?;
        for topic in entry.topics() {
            table.insert(&key(&topic, place)[..], &[][..])?;
        }
    }
    Ok(())
}

/// Says how much of `most` it has used, where an entry counts once for each of its topics.
pub fn purge(writing: &Writing, before: Timestamp, most: usize) -> Result<usize> {
    let mut table = writing.open_table(TRAIL)?;
    let (first, past) = (prefix(&Topic::Everything), key(&Topic::Everything, (before, 0)));
    let mut keys = Vec::new();
    for row in table.range(&first[..]..&past[..])? {
        let entry: TrailEntry = codec::decode(row?.1.value())?;
        keys.extend(
            entry.topics().iter().chain([&Topic::Everything]).map(|topic| key(topic, (entry.at, entry.number))),
        );
        if keys.len() >= most {
            break;
        }
    }
    keys.iter().try_for_each(|key| table.remove(&key[..]).map(drop))?;
    Ok(keys.len())
}

impl Store {
    /// Up to `most` entries on a topic, from a place on and before a time.
    pub fn trail(&self, topic: &Topic, from: Place, until: Timestamp, most: usize) -> Result<Vec<TrailEntry>> {
        let Some(table) = open_if_there(&self.read()?, TRAIL)? else { return Ok(Vec::new()) };
        let (first, past, skipped) = (key(topic, from), key(topic, (until, 0)), prefix(topic).len());
        let mut entries = Vec::new();
        for row in table.range(&first[..]..&past.max(first.clone())[..])?.take(most) {
            let own = [&prefix(&Topic::Everything), &row?.0.value()[skipped..]].concat();
            entries.extend(table.get(&own[..])?.map(|bytes| codec::decode::<TrailEntry>(bytes.value())).transpose()?);
        }
        Ok(entries)
    }
}
