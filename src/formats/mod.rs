//! Holds every stored and sent type to the fixtures in `tests/formats`, which has a directory for each format.
//!
//! `shapes.txt` has a line for each struct and variant. `messages.txt` and `rota.redb.gz` are bytes as that format's
//! release wrote them, and `values.json.gz` is what it read from them.

mod migration;
mod roots;
mod shapes;
mod tracer;
mod values;

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use self::roots::{root_named, roots};
use self::tracer::Tracer;
use self::values::{assert_kept, named};
use crate::model::codec::{self, Version};
use crate::model::{Job, Step, Timestamp};
use crate::scheduler::{Changes, Record, RecordKey};
use crate::store::{Blob, FILE_NAME, FORMAT, Store};

/// Tests run in the root of the package.
fn directory(format: u8) -> PathBuf {
    format!("tests/formats/{format}").into()
}

fn unzip(format: u8, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let file = fs::File::open(directory(format).join(name)).unwrap();
    flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    bytes
}

fn zip(format: u8, name: &str, bytes: &[u8]) {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(bytes).unwrap();
    fs::write(directory(format).join(name), packed.finish().unwrap()).unwrap();
}

fn recorded_values(format: u8) -> Value {
    serde_json::from_slice(&unzip(format, "values.json.gz")).unwrap()
}

/// Each with the name of its root.
fn recorded_messages(format: u8) -> Vec<(String, Vec<u8>)> {
    let read = |line: &str| {
        let (name, hex) = line.split_once(' ').unwrap();
        let byte = |at: usize| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (name.into(), (0..hex.len()).step_by(2).map(byte).collect())
    };
    fs::read_to_string(directory(format).join("messages.txt")).unwrap().lines().map(read).collect()
}

/// A directory with that format's store in it.
fn recorded_store(format: u8) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(FILE_NAME), unzip(format, "rota.redb.gz")).unwrap();
    directory
}

/// Everything that a controller can read from a store, through each of its indexes.
fn contents(store: &Store) -> Value {
    let saved = store.load(Timestamp(0)).unwrap();
    let ended = store.ended(&store.ended_since(Timestamp(0)).unwrap()).unwrap();
    let by_id = store.recall(&ended.iter().map(|job| job.family().into()).collect::<Vec<_>>()).unwrap();
    let steps: Vec<_> = ended.iter().flat_map(|job| store.ended_steps(job.attempt()).unwrap()).collect();
    let blobs: Vec<_> = store.blob_ids().unwrap().into_iter().map(|id| store.blob(id).unwrap().unwrap()).collect();
    let counts = [saved.jobs.len(), saved.records.len(), saved.receipts.len(), by_id.len(), steps.len(), blobs.len()];
    assert!(!counts.contains(&0), "{counts:?}");
    json!({
        "jobs": named(&saved.jobs), "records": named(&saved.records), "receipts": named(&saved.receipts),
        "ended": named(&ended), "by id": named(&by_id), "steps": named(&steps), "blobs": blobs,
    })
}

fn write_sample_store(directory: &Path) {
    let mut changes = Changes::default();
    for job in Tracer::default().samples::<Job>().into_iter().map(Arc::new) {
        match job.ending() {
            Some(_) => changes.ended.push(job),
            None => drop(changes.jobs.insert(job.id, Some(job))),
        }
    }
    let attempt = changes.ended[0].attempt();
    changes.steps.extend(Tracer::default().samples::<Step>().into_iter().map(|step| (attempt, step)));
    let records = Tracer::default().samples::<Record>().into_iter().enumerate();
    changes.records.extend(records.map(|(index, record)| (RecordKey::Node(index.to_string().into()), Some(record))));
    Store::open(directory).unwrap().commit(&changes, &[Blob::new(b"#!/bin/sh\n".into())]).unwrap();
}

/// Files that exist stay as they are, apart from the shapes, which may grow.
#[test]
#[ignore = "records the current format"]
fn write_fixtures() {
    let place = directory(FORMAT);
    fs::create_dir_all(&place).unwrap();
    shapes::record();
    if !place.join("messages.txt").exists() {
        let (mut tracer, mut lines, scratch) = (Tracer::default(), String::new(), tempfile::tempdir().unwrap());
        for root in roots() {
            for sample in (root.samples)(&mut tracer) {
                lines += &format!("{} {}\n", root.name, values::hex(&sample));
            }
        }
        fs::write(place.join("messages.txt"), lines).unwrap();
        write_sample_store(scratch.path());
        zip(FORMAT, "rota.redb.gz", &fs::read(scratch.path().join(FILE_NAME)).unwrap());
    }
    for format in (1..=FORMAT).filter(|&format| !directory(format).join("values.json.gz").exists()) {
        let messages = recorded_messages(format);
        let messages: Vec<_> = messages.iter().map(|(name, bytes)| (root_named(name).read)(bytes).value).collect();
        let store = contents(&Store::open(recorded_store(format).path()).unwrap());
        zip(format, "values.json.gz", json!({ "messages": messages, "store": store }).to_string().as_bytes());
    }
}

#[test]
fn messages_of_every_format_are_read_as_the_values_that_were_written() {
    for format in 1..=FORMAT {
        let (messages, values) = (recorded_messages(format), recorded_values(format));
        assert_eq!(messages.len(), values["messages"].as_array().unwrap().len());
        for (index, (name, bytes)) in messages.iter().enumerate() {
            let found = (root_named(name).read)(bytes).value;
            assert_kept(&values["messages"][index], &found, &format!("format {format}: {name}"));
        }
    }
}

/// This also shows that each field added since is blank by default, as nothing else may be left out.
#[test]
fn messages_are_written_in_format_1_as_its_release_wrote_them() {
    for (name, bytes) in recorded_messages(1) {
        let written = (root_named(&name).read)(&bytes).written_again;
        assert_eq!(
            written.map(|bytes| values::hex(&bytes)).map_err(|error| error.to_string()),
            Ok(values::hex(&bytes))
        );
    }
}

#[test]
fn a_store_of_every_format_opens_with_the_values_that_were_stored() {
    for format in 1..=FORMAT {
        let found = contents(&Store::open(recorded_store(format).path()).unwrap());
        assert_kept(&recorded_values(format)["store"], &found, &format!("the store of format {format}"));
    }
}

#[test]
fn a_relay_tells_the_last_frame_of_an_answer_in_every_version() {
    use crate::protocol::requests::{Answer, more_follows};
    for version in (Version::OLDEST.0..=Version::CURRENT.0).map(Version) {
        let answers = [Answer::More(7), Answer::Last(7), Answer::Failed(crate::model::Failure::other("More"))];
        let follows = answers.map(|answer| {
            let mut body = Vec::new();
            codec::encode_onto(version, codec::NewFields::Skip, &answer, &mut body).unwrap();
            more_follows(&body)
        });
        assert_eq!(follows, [true, false, false]);
    }
}
