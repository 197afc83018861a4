use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use super::*;
use crate::model::*;

const NOW: Timestamp = Timestamp(1_700_000_000);

fn job(id: u32) -> Job {
    Job {
        id: JobId(id),
        restarts: 0,
        array: None,
        owner: Arc::default(),
        spec: Arc::new(JobSpec { name: format!("the job numbered {id}").into(), ..JobSpec::default() }),
        terms: Terms::default(),
        payload: None,
        receipt: id.into(),
        submitted: NOW,
        eligible: None,
        begin: None,
        hold: None,
        pinned_priority: None,
        imposed: Vec::new(),
        dependency: Dependency::default(),
        phase: Phase::Pending,
    }
}

fn step() -> Step {
    let (name, line, time_limit, nodes, tres, exit, usage) = Default::default();
    let (number, token, started, overlap, cut_short, ended) = Default::default();
    Step {
        number,
        token,
        name,
        line,
        started,
        time_limit,
        overlap,
        nodes,
        tres,
        exit,
        usage,
        cut_short,
        ended,
        request: None,
        has_new_limit: false,
    }
}

/// Jobs 1 to 50 have ended, each with a step and a second after the one before. Jobs 51 to 100 wait.
fn filled(directory: &Path) -> Store {
    let (store, mut changes) = (Store::open(directory).unwrap(), Changes::default());
    for id in 1..=50 {
        let ending = Ending { at: NOW + id.into(), outcome: Outcome::Exited, run: None };
        changes.ended.push(Arc::new(Job { phase: Phase::Ended(Box::new(ending)), ..job(id) }));
        changes.steps.push((job(id).attempt(), step()));
        changes.jobs.insert(JobId(id + 50), Some(Arc::new(job(id + 50))));
    }
    store.commit(&changes, &[Blob::new(b"#!/bin/sh".into())]).unwrap();
    store
}

fn rows(store: &Store) -> Vec<Row> {
    let mut all = Vec::new();
    store
        .export(|batch| {
            all.extend(batch);
            true
        })
        .unwrap();
    all
}

/// The file as a crash would leave it, and as a clean stop does.
fn images(store: Store, directory: &Path) -> [Vec<u8>; 2] {
    let crashed = fs::read(directory.join(FILE_NAME)).unwrap();
    drop(store);
    [crashed, fs::read(directory.join(FILE_NAME)).unwrap()]
}

/// What the store holds, or else why it is refused, which must have left it as it was.
fn open_image(image: &[u8]) -> Result<Vec<Row>> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(FILE_NAME);
    fs::write(&path, image).unwrap();
    let opened = Store::open(directory.path()).map(|store| rows(&store));
    opened.inspect_err(|error| assert!(fs::read(&path).unwrap() == image, "touched, though {error}"))
}

#[test]
fn a_second_controller_is_refused_even_while_the_first_reopens() {
    let directory = tempfile::tempdir().unwrap();
    let first = filled(directory.path());
    assert!(matches!(Store::open(directory.path()), Err(StoreError::InUse)));
    first.close();
    assert!(matches!(Store::open(directory.path()), Err(StoreError::InUse)));
    first.reopen().unwrap();
    assert_eq!(first.load(NOW).unwrap().jobs.len(), 50);
}

#[test]
fn a_newer_store_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let store = filled(directory.path());
    store.write(|writing| writing.open_table(META)?.insert(FORMAT_KEY, &[FORMAT + 1][..]).map(drop)).unwrap();
    for image in images(store, directory.path()) {
        assert!(matches!(open_image(&image), Err(StoreError::Newer(format)) if format == FORMAT + 1));
    }
}

#[test]
fn a_truncated_or_foreign_file_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    for image in images(filled(directory.path()), directory.path()) {
        for length in [0, 1, 100, 4096, 10_000] {
            let refusal = open_image(&image[..length]).unwrap_err().to_string();
            assert!(refusal.contains("restore a backup"), "{length} bytes: {refusal}");
        }
    }
    assert!(open_image(&b"ClusterName=x\n".repeat(1000)).is_err());
}

#[test]
fn damage_to_any_page_is_refused_or_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let store = filled(directory.path());
    let expected = rows(&store);
    assert!(!store.is_sealed());
    store.seal().unwrap();
    for image in images(store, directory.path()) {
        let pages = image.chunks(4096).enumerate().filter(|(_, page)| *page != [0; 4096]).map(|(page, _)| page * 4096);
        let mut refusals = 0;
        for place in pages.flat_map(|start| [start + 2, start + 70]) {
            let mut damaged = image.clone();
            damaged[place] ^= 0x55;
            match open_image(&damaged) {
                Ok(found) => assert!(found == expected, "damage at {place} goes unnoticed"),
                Err(_) => refusals += 1,
            }
        }
        assert!(refusals > 10, "only {refusals} refusals");
    }
}

#[test]
fn a_backup_restores_every_row_and_the_old_store_is_kept() {
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (store, backup) = (filled(first.path()), first.path().join("backup"));
    let back_up = |insert: &mut dyn FnMut(Vec<Row>)| {
        insert(rows(&store));
        Ok::<_, StoreError>(())
    };
    Store::import(&backup, back_up).unwrap();
    assert_eq!(fs::metadata(&backup).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(matches!(Store::restore(&backup, first.path()), Err(StoreError::InUse)));

    drop(Store::open(second.path()).unwrap());
    let old = fs::read(second.path().join(FILE_NAME)).unwrap();
    let kept = Store::restore(&backup, second.path()).unwrap().unwrap();
    assert!(fs::read(kept).unwrap() == old);
    assert!(rows(&Store::open(second.path()).unwrap()) == rows(&store));
}

#[test]
fn a_backup_that_fails_keeps_the_last_one_and_follows_no_link() {
    let directory = tempfile::tempdir().unwrap();
    let [backup, other] = ["backup", "other"].map(|name| directory.path().join(name));
    [&backup, &other].into_iter().for_each(|path| fs::write(path, "old").unwrap());
    std::os::unix::fs::symlink(&other, backup.with_added_extension("new")).unwrap();
    assert!(Store::import(&backup, |_| Err(StoreError::Closed)).is_err());
    assert_eq!([&backup, &other].map(|path| fs::read(path).unwrap()), [b"old"; 2]);
    assert!(Store::restore(&backup, &directory.path().join("state")).is_err());
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[test]
fn a_purge_takes_the_oldest_jobs_with_their_steps_and_leaves_the_queue() {
    let directory = tempfile::tempdir().unwrap();
    let store = filled(directory.path());
    assert_eq!([(); 3].map(|()| store.purge(NOW + 31, 20).unwrap()), [20, 10, 0]);
    let left = store.ended(&store.ended_since(Timestamp(0)).unwrap()).unwrap();
    assert!(left.iter().map(|job| job.id.0).eq(31..=50));
    assert_eq!([30, 31].map(|id| store.recall(&[JobId(id).into()]).unwrap().len()), [0, 1]);
    assert_eq!([30, 31].map(|id| store.ended_steps(job(id).attempt()).unwrap().len()), [0, 1]);
    assert_eq!(store.load(NOW).unwrap().jobs.len(), 50);
}

#[test]
fn a_purge_takes_old_entries_of_the_trail_from_under_each_topic() {
    use crate::model::trail::{Subject, Topic, TrailEntry};
    let directory = tempfile::tempdir().unwrap();
    let entry = |number: u64| TrailEntry {
        at: NOW + number as Seconds,
        number,
        actor: None,
        action: "update".into(),
        subject: Subject::Node("n1".into()),
        differences: Vec::new(),
    };
    let store = Store::open(directory.path()).unwrap();
    store.commit(&Changes { trail: vec![entry(1), entry(2), entry(3)], ..Changes::default() }, &[]).unwrap();
    store.purge(NOW + 3, 100).unwrap();
    for topic in [Topic::Everything, Topic::Node("n1".into())] {
        assert_eq!(store.trail(&topic, (Timestamp(0), 0), Timestamp::NEVER, 1).unwrap(), [entry(3)]);
    }
}

#[test]
fn a_task_is_recalled_with_the_later_attempts_of_the_record_that_it_was_cancelled_in() {
    let directory = tempfile::tempdir().unwrap();
    let ended = |id, restarts, tasks| {
        let extent = ArrayExtent { min: 0, max: 9, step: 1, count: 10 };
        let array = Some(Box::new(ArrayPart { id: JobId(1), tasks, throttle: None, extent }));
        let phase = Phase::Ended(Box::new(Ending { at: NOW, outcome: Outcome::Exited, run: None }));
        Arc::new(Job { restarts, array, phase, ..job(id) })
    };
    let ended =
        vec![ended(2, 0, Tasks::Many(vec![(4, 5)].into())), ended(3, 1, Tasks::One(4)), ended(2, 1, Tasks::One(5))];
    let store = Store::open(directory.path()).unwrap();
    store.commit(&Changes { ended, ..Changes::default() }, &[]).unwrap();
    let recalled = store.recall(&[JobRef { id: JobId(1), tasks: Some(vec![(4, 4)].into()), offset: None }]).unwrap();
    assert_eq!(Vec::from_iter(recalled.iter().map(|job| job.attempt().to_string())), ["3-1", "2-1", "2-0"]);
}

#[test]
fn a_long_queue_is_loaded_whole_and_in_order() {
    let (directory, ids) = (tempfile::tempdir().unwrap(), 1..=queue::LONG_QUEUE as u32 + 1);
    let store = Store::open(directory.path()).unwrap();
    let jobs = ids.clone().map(|id| (JobId(id), Some(Arc::new(job(id))))).collect();
    store.commit(&Changes { jobs, ..Changes::default() }, &[]).unwrap();
    assert!(store.load(NOW).unwrap().jobs.iter().map(|job| job.id.0).eq(ids));
}

#[test]
fn an_archived_script_stays_until_the_last_job_that_had_it_is_purged() {
    let directory = tempfile::tempdir().unwrap();
    let (store, script) = (Store::open(directory.path()).unwrap(), Blob::new(b"#!/bin/sh".into()));
    let (id, mut changes) = (script.id, Changes::default());
    for number in [2, 1] {
        let ending = Ending { at: NOW + number.into(), outcome: Outcome::Exited, run: None };
        changes.archived.push((id, ending.at));
        let payload = Some(Arc::new(Payload { script: id, context: BlobId::default() }));
        changes.ended.push(Arc::new(Job { phase: Phase::Ended(Box::new(ending)), payload, ..job(number) }));
    }
    store.commit(&changes, &[script]).unwrap();
    store.remove_blobs(&[id]).unwrap();
    let is_kept = [2, 3].map(|seconds| {
        assert_eq!(store.purge(NOW + seconds, 10).unwrap(), 1);
        store.kept_blob(id).unwrap().is_some()
    });
    assert_eq!(is_kept, [true, false]);
}
