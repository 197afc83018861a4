//! Holds every stored and sent type to the fixtures in `tests/formats`, which has a directory for each format.

mod tracer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::tracer::Tracer;
use super::tables::FORMAT;
use super::{Blob, FILE_NAME, Store};
use crate::model::accounts::AccountsEdit;
use crate::model::edits::{NodeEdit, PartitionEdit, ReservationEdit};
use crate::model::{Context, Failure, Job, Step, Timestamp, codec};
use crate::protocol::accounts::{AccountsQuery, ListPriorities};
use crate::protocol::agent::{FromAgent, Hello, Relayed, ToAgent, Welcome};
use crate::protocol::requests::*;
use crate::protocol::step::{FromStep, Purpose, ToStep};
use crate::protocol::tunnel::Visit;
use crate::scheduler::{Changes, Record, RecordKey};

const ADVICE: &str = "Stores and daemons of released versions still have the old shape. Freeze a copy of the old \
    type, raise `codec::VERSION` and the store's `FORMAT`, and write a migration from the copy. Then \
    `cargo test --lib write_fixtures -- --ignored` records the new format. Only a format that has never been released \
    may be recorded anew.";

/// A type that is stored or sent as a whole.
struct Root {
    name: &'static str,
    /// Returns the root's own shape too.
    samples: fn(&mut Tracer) -> (String, Vec<Vec<u8>>),
    /// Decodes, and encodes again.
    recode: fn(&[u8]) -> Result<Vec<u8>, codec::DecodeError>,
}

fn root<T: Serialize + DeserializeOwned>(name: &'static str) -> Root {
    let samples = |tracer: &mut Tracer| {
        let samples = tracer.samples::<T>().iter().map(codec::encode).collect();
        (tracer.last_shape().into(), samples)
    };
    Root { name, samples, recode: |bytes| codec::decode::<T>(bytes).map(|value| codec::encode(&value)) }
}

fn roots() -> Vec<Root> {
    macro_rules! roots {
        ($($type:ident)*; $($request:ident)*) => {{
            // Does not compile while a request is missing.
            let _ = |request: Request| match request { $(Request::$request(_) => {})* };
            vec![
                $(root::<$type>(stringify!($type)),)*
                $(root::<Answer<<$request as Ask>::Answer>>(concat!("AnswerTo", stringify!($request))),)*
            ]
        }};
    }
    type Greeting = Result<Welcome, Failure>;
    roots! {
        Job Step Record RecordKey Context
            Request Hello Greeting Relayed FromAgent ToAgent Visit Purpose ToStep FromStep;
        Ping Submit Estimate ActOnJobs WatchJob CreateStep Attach Locate ListJobs ListHistory ReadScript ListNodes
        ListReservations ListLicenses ShowConfig Diagnose NodeEdit PartitionEdit ReservationEdit Reconfigure Shutdown
        AccountsEdit AccountsQuery ListPriorities Backup ShowPlan Explain ListBriefly
    }
}

/// Tests run in the root of the package.
fn directory(format: u8) -> PathBuf {
    format!("tests/formats/{format}").into()
}

/// The lines of `shapes.txt`, and those of `messages.txt`: a root's name, and a sample in hexadecimal.
fn describe() -> (BTreeSet<String>, Vec<String>) {
    let (mut tracer, mut messages) = (Tracer::default(), Vec::new());
    for Root { name, samples, .. } in roots() {
        let (shape, samples) = samples(&mut tracer);
        tracer.shapes.insert(format!("{name} is {shape}"));
        let hex = |bytes: &Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        messages.extend(samples.iter().map(|bytes| format!("{name} {}", hex(bytes))));
    }
    (tracer.shapes, messages)
}

/// Everything that a controller can read from a store, through each of its indexes.
fn contents(store: &Store) -> BTreeMap<&'static str, Vec<u8>> {
    let saved = store.load(Timestamp(0)).unwrap();
    let ended = store.ended(&store.ended_since(Timestamp(0)).unwrap()).unwrap();
    let by_id = store.recall(&ended.iter().map(|job| job.family().into()).collect::<Vec<_>>()).unwrap();
    let steps: Vec<_> = ended.iter().flat_map(|job| store.ended_steps(job.attempt()).unwrap()).collect();
    let blobs: Vec<_> = store.blob_ids().unwrap().into_iter().map(|id| store.blob(id).unwrap().unwrap()).collect();
    let counts = [saved.jobs.len(), saved.records.len(), saved.receipts.len(), by_id.len(), steps.len(), blobs.len()];
    assert!(!counts.contains(&0), "{counts:?}");
    BTreeMap::from([
        ("queue", codec::encode(&(saved.jobs, saved.records, saved.receipts))),
        ("history", codec::encode(&(ended, by_id, steps))),
        ("blobs", codec::encode(&blobs)),
    ])
}

fn sample_store(directory: &Path) -> Store {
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
    let store = Store::open(directory).unwrap();
    store.commit(&changes, &[Blob::new(b"#!/bin/sh\n".into())]).unwrap();
    store
}

#[test]
#[ignore = "records the current format"]
fn write_fixtures() {
    let (place, scratch, (shapes, messages)) = (directory(FORMAT), tempfile::tempdir().unwrap(), describe());
    fs::create_dir_all(&place).unwrap();
    fs::write(place.join("shapes.txt"), Vec::from_iter(shapes).join("\n") + "\n").unwrap();
    fs::write(place.join("messages.txt"), messages.join("\n") + "\n").unwrap();
    drop(sample_store(scratch.path()));
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(&fs::read(scratch.path().join(FILE_NAME)).unwrap()).unwrap();
    fs::write(place.join("rota.redb.gz"), packed.finish().unwrap()).unwrap();
}

#[test]
fn no_stored_or_sent_type_has_changed_shape() {
    let recorded = fs::read_to_string(directory(FORMAT).join("shapes.txt")).unwrap();
    let (was, (is, _)) = (recorded.lines().map(String::from).collect::<BTreeSet<_>>(), describe());
    let changes = was.difference(&is).map(|line| format!("- {line}\n"));
    let changes: String = changes.chain(is.difference(&was).map(|line| format!("+ {line}\n"))).collect();
    assert!(changes.is_empty(), "a type that is stored or sent has changed:\n{changes}{ADVICE}");
}

#[test]
fn messages_of_every_format_are_read() {
    let roots = roots();
    for format in 1..=FORMAT {
        for line in fs::read_to_string(directory(format).join("messages.txt")).unwrap().lines() {
            let (name, hex) = line.split_once(' ').unwrap();
            let byte = |at: usize| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
            let recoded = (roots.iter().find(|root| root.name == name).unwrap().recode)(&bytes);
            let recoded = recoded.unwrap_or_else(|error| panic!("{name} of format {format}: {error}\n{ADVICE}"));
            assert!(format < FORMAT || recoded == bytes, "{name} is read as something else\n{ADVICE}");
        }
    }
}

#[test]
fn a_store_of_every_format_is_read() {
    for format in 1..=FORMAT {
        let (old, new, mut image) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Vec::new());
        let packed = fs::File::open(directory(format).join("rota.redb.gz")).unwrap();
        flate2::read::GzDecoder::new(packed).read_to_end(&mut image).unwrap();
        fs::write(old.path().join(FILE_NAME), image).unwrap();
        let found = contents(&Store::open(old.path()).unwrap());
        assert!(format < FORMAT || found == contents(&sample_store(new.path())), "the store differs\n{ADVICE}");
    }
}
