//! A migration is whole or not at all, and leaves a way back.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::tracer::Tracer;
use super::values::assert_kept;
use super::{contents, recorded_store, recorded_values, unzip};
use crate::model::codec::{self, Version, format1};
use crate::model::{BlobId, Context, Job, Payload, Timestamp};
use crate::scheduler::{Changes, RecordKey};
use crate::store::{FILE_NAME, Store, StoreError};

fn names(directory: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    names.into_iter().map(|name| name.into_string().unwrap()).collect()
}

fn insert(directory: &Path, table: &str, key: &[u8], value: &[u8]) {
    let database = redb::Database::open(directory.join(FILE_NAME)).unwrap();
    let writing = database.begin_write().unwrap();
    writing.open_table(redb::TableDefinition::<&[u8], &[u8]>::new(table)).unwrap().insert(key, value).unwrap();
    writing.commit().unwrap();
}

#[test]
fn the_old_file_is_kept_as_it_was_and_the_new_one_has_nothing_of_format_1() {
    let directory = recorded_store(1);
    let store = Store::open(directory.path()).unwrap();
    assert_eq!(names(directory.path()), ["rota.lock", "rota.redb", "rota.redb.format-1"]);
    assert!(fs::read(directory.path().join("rota.redb.format-1")).unwrap() == unzip(1, "rota.redb.gz"));
    let mut encoded = 0;
    let check = |rows: Vec<crate::store::Row>| {
        // The tables of jobs, records, history and steps.
        for (_, _, value) in rows.iter().filter(|(table, ..)| [1, 2, 4, 7].contains(table)) {
            assert_eq!(Version(value[0]), Version::CURRENT);
            encoded += 1;
        }
        true
    };
    store.export(check).unwrap();
    assert!(encoded > 10);
}

#[test]
fn a_migrated_record_is_still_found_under_its_key() {
    let directory = recorded_store(1);
    let store = Store::open(directory.path()).unwrap();
    let before = store.load(Timestamp(0)).unwrap().records.len();
    let records = [(RecordKey::Node("0".into()), None)].into();
    store.commit(&Changes { records, ..Changes::default() }, &[]).unwrap();
    assert_eq!(store.load(Timestamp(0)).unwrap().records.len(), before - 1);
}

#[test]
fn a_context_is_migrated_and_a_script_that_looks_like_one_is_not() {
    let directory = recorded_store(1);
    let store = Store::open(recorded_store(1).path()).unwrap();
    let job = Job::clone(&store.load(Timestamp(0)).unwrap().jobs[0]);
    let old = format1::encode(&Tracer::as_far_as(&super::shapes::recorded(1)).samples::<Context>()[0]).unwrap();
    let payload = Payload { script: BlobId([201; 32]), context: BlobId([202; 32]) };
    insert(directory.path(), "blobs", &payload.script.0, &old);
    insert(directory.path(), "blobs", &payload.context.0, &old);
    let job = Job { payload: Some(Arc::new(payload)), ..job };
    insert(directory.path(), "jobs", &job.id.0.to_be_bytes(), &format1::encode(&job).unwrap());

    let store = Store::open(directory.path()).unwrap();
    assert_eq!(store.blob(payload.script).unwrap().unwrap(), old);
    assert_eq!(store.blob(payload.context).unwrap().unwrap(), codec::encode(&codec::decode::<Context>(&old).unwrap()));
}

#[test]
fn a_row_that_cannot_be_read_stops_it_and_nothing_is_changed() {
    let directory = recorded_store(1);
    insert(directory.path(), "steps", &[9; 12], &[1, 255, 255]);
    let before = fs::read(directory.path().join(FILE_NAME)).unwrap();
    assert!(matches!(Store::open(directory.path()), Err(StoreError::Migration(1, _))));
    assert!(fs::read(directory.path().join(FILE_NAME)).unwrap() == before);
    assert_eq!(names(directory.path()), ["rota.lock", "rota.redb"]);
}

/// The states that a crash can leave are: part of the copy; all of it; that and the old file's second name.
#[test]
fn it_begins_again_from_whatever_a_crash_has_left() {
    let finished = recorded_store(1);
    drop(Store::open(finished.path()).unwrap());
    let copy = fs::read(finished.path().join(FILE_NAME)).unwrap();
    for (written, is_linked) in [(0, false), (copy.len() / 2, false), (copy.len(), false), (copy.len(), true)] {
        let directory = recorded_store(1);
        let path = |name: &str| directory.path().join(name);
        fs::write(path("rota.redb.new"), &copy[..written]).unwrap();
        if is_linked {
            fs::hard_link(path("rota.redb"), path("rota.redb.format-1")).unwrap();
        }
        assert_kept(&recorded_values(1)["store"], &contents(&Store::open(directory.path()).unwrap()), "the store");
        assert_eq!(names(directory.path()), ["rota.lock", "rota.redb", "rota.redb.format-1"]);
    }
}

#[test]
fn a_backup_of_format_1_is_restored_and_then_migrated_beside_an_earlier_way_back() {
    let (backup, directory) = (recorded_store(1), recorded_store(1));
    drop(Store::open(directory.path()).unwrap());
    Store::restore(&backup.path().join(FILE_NAME), directory.path()).unwrap();
    let found = contents(&Store::open(directory.path()).unwrap());
    for part in ["jobs", "ended", "steps"] {
        assert_kept(&recorded_values(1)["store"][part], &found[part], part);
    }
    let kept = ["rota.lock", "rota.redb", "rota.redb.format-1", "rota.redb.format-1-2", "rota.redb.replaced-1"];
    assert_eq!(names(directory.path()), kept);
}
