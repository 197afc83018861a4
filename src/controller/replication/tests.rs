use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, Membership, StorageError};
use tempfile::TempDir;

use super::disk::Disk;
use super::founding::{self, Course, SKIPPED_IDS};
use super::log::Log;
use super::machine::Machine;
use super::member::LeaderId;
use super::messages::{Files, Standing};
use super::replica::Ruling;
use super::roster::{Roster, Step};
use super::types::{Applied, Change, Entry, Identity, LINEAGE, Lineage, LogId, Members, Types, Vote};
use super::*;
use crate::model::{Timestamp, codec};
use crate::scheduler::{Changes, Counters, Record, RecordKey};
use crate::store::{Blob, Quorum};

fn store() -> (TempDir, Arc<Store>) {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    (directory, Arc::new(store))
}

struct OnDisk;

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let (directory, store) = store();
        let disk = Disk::start(store).unwrap();
        Ok((directory, Log::new(disk.clone()), Machine(disk)))
    }
}

#[tokio::test]
async fn the_store_passes_the_storage_suite_of_openraft() {
    Suite::test_all(OnDisk).await.unwrap();
}

/// Keeps what it is handed, and commits none of it.
#[derive(Default)]
struct Recorder(Mutex<Vec<Vec<u8>>>);

impl Quorum for Recorder {
    fn commit(&self, writes: Vec<u8>) -> Result<(), StoreError> {
        self.0.lock().unwrap().push(writes);
        Ok(())
    }

    fn confirm(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

fn last_job(job: u32) -> Changes {
    let counters = Record::Counters(Counters { job, ..Counters::default() });
    Changes { records: [(RecordKey::Counters, Some(counters))].into(), ..Changes::default() }
}

fn digest(store: &Store) -> (u64, String) {
    store.view().unwrap().digest().unwrap()
}

#[test]
fn a_leader_writes_nothing_by_itself_and_its_rows_make_the_same_commit() {
    let [(_a, alone), (_b, leader)] = [store(), store()];
    let (recorder, empty) = (Arc::new(Recorder::default()), digest(&leader));
    leader.set_quorum(Some(recorder.clone()));
    let blobs = || [Blob::new(b"kept".into()), Blob::new(b"removed".into())];
    for store in [&alone, &leader] {
        store.commit(&last_job(7), &blobs()).unwrap();
        store.remove_blobs(&[blobs()[1].id]).unwrap();
    }
    assert_eq!(digest(&leader), empty);
    recorder.0.lock().unwrap().iter().for_each(|writes| leader.edit(|edit| edit.replay(writes)).unwrap());
    assert_eq!(digest(&leader), digest(&alone));
    assert_ne!(digest(&leader), empty);
}

fn host(name: &str) -> Host {
    Host { name: name.into(), address: format!("{name}.invalid").into() }
}

fn log_id(index: u64) -> LogId {
    LogId::new(LeaderId { term: 3, node_id: 9 }, index)
}

#[test]
fn a_survivor_keeps_entries_that_it_never_heard_were_committed() {
    let (_directory, store) = store();
    let (sources, now) = (Sources::default(), Timestamp(1000));
    let lineage = || shared::<Lineage>(&store.view().unwrap(), LINEAGE).unwrap().unwrap();
    founding::found(&store, &host("a"), &sources, now).unwrap();
    let (first, recorder) = (lineage(), Arc::new(Recorder::default()));
    store.set_quorum(Some(recorder.clone()));
    store.commit(&last_job(41), &[]).unwrap();
    let change = Change { at: Timestamp(1234), writes: Arc::new(recorder.0.lock().unwrap().remove(0).into()) };
    let entry = Entry { log_id: log_id(1), payload: EntryPayload::Normal(change) };
    store.edit(|edit| edit.append(1, &codec::encode(&entry))).unwrap();

    let before = digest(&store);
    for is_trial in [true, false] {
        let salvage = founding::recover(&store, &host("a"), &sources, now, is_trial).unwrap();
        assert_eq!((salvage.last_job, salvage.last_change), (41, Some(Timestamp(1234))));
        assert_eq!(digest(&store) == before, is_trial);
    }
    assert!(lineage().replaces(first));
    assert!(matches!(store.load(now).unwrap().records[..], [Record::Counters(it)] if it.job == 41 + SKIPPED_IDS));
}

#[test]
fn only_a_store_that_is_known_to_be_the_latest_founds_a_group() {
    let group = |origin, generation| Some(Lineage { origin, generation, founder: 1 });
    let empty = Standing::default();
    let alone = Standing { has_state: true, ..empty.clone() };
    let member = |lineage, leads| Standing { lineage, leads, ..alone.clone() };
    let course = |own: &Standing, heir_of, is_first, others: [Option<&Standing>; 2]| match founding::choose(
        own,
        heir_of,
        is_first,
        &others.map(Option::<&Standing>::cloned),
    ) {
        Course::Refuse(_) => "Refuse".to_owned(),
        course => format!("{course:?}"),
    };
    // A new cluster, and a first host that has lost its disk.
    assert_eq!(course(&empty, None, true, [Some(&empty), Some(&empty)]), "Found");
    assert_eq!(course(&empty, None, false, [Some(&empty), Some(&empty)]), "Run");
    assert_eq!(course(&empty, None, true, [Some(&empty), None]), "Run");
    assert_eq!(course(&empty, None, true, [Some(&empty), Some(&alone)]), "Run");
    // A lone controller turns replication on.
    assert_eq!(course(&alone, None, true, [None, None]), "Found");
    assert_eq!(course(&alone, None, false, [Some(&empty), Some(&empty)]), "Found");
    assert_eq!(course(&alone, None, false, [Some(&empty), None]), "Refuse");
    assert_eq!(course(&alone, None, true, [Some(&member(group(1, 1), false)), None]), "Refuse");
    // It does so a second time, or is given a backup.
    assert_eq!(course(&alone, group(1, 1), true, [Some(&member(group(1, 1), false)), None]), "Found");
    assert_eq!(course(&alone, group(1, 1), true, [Some(&member(group(1, 1), true)), None]), "Refuse");
    assert_eq!(course(&alone, group(1, 1), true, [Some(&member(group(1, 2), false)), None]), "Refuse");
    // A member that comes back.
    let own = member(group(1, 1), false);
    assert_eq!(course(&own, group(1, 1), false, [Some(&member(group(1, 2), false)), None]), "StartOver");
    assert_eq!(course(&own, group(1, 1), false, [Some(&member(group(2, 2), true)), None]), "Run");
}

/// Hosts are letters. A member is a host with an id, as in `a1`, and the leader is 1.
fn step(voters: &str, learners: &str, hosts: &str, running: &str, ready: &[u64]) -> Option<Step> {
    let parse = |list: &str| -> BTreeMap<u64, Host> {
        list.split_whitespace().map(|each| (each[1..].parse().unwrap(), host(&each[..1]))).collect()
    };
    let nodes = parse(&format!("{voters} {learners}"));
    let members = Membership::new(vec![parse(voters).into_keys().collect()], nodes).unwrap();
    let hosts = Vec::from_iter(hosts.split_whitespace().map(host));
    let ruling = Ruling { replicates: hosts.len() > 1, hosts, digest: 0 };
    let files = Files { replicates: ruling.replicates, ..Files::default() };
    let standings =
        parse(running).into_iter().map(|(id, it)| (it.name, Standing { id: Some(id), files, ..Standing::default() }));
    let (standings, ready) = (&standings.collect(), &BTreeSet::from_iter(ready.iter().copied()));
    Roster { own: 1, members: &members, ruling: &ruling, standings, ready }.next_step()
}

#[test]
fn votes_go_only_to_controllers_that_have_caught_up() {
    let voters = |ids: &[u64]| Some(Step::SetVoters(ids.iter().copied().collect()));
    assert_eq!(step("a1", "", "a b c", "a1 b2", &[1]), Some(Step::Enrol(2, host("b"))));
    assert_eq!(step("a1", "b2 c3", "a b c", "a1 b2 c3", &[1, 2]), None);
    assert_eq!(step("a1", "b2 c3", "a b c", "a1 b2 c3", &[1, 2, 3]), voters(&[1, 2, 3]));
    // One that is down keeps its vote, and one that has lost its disk gets a new one.
    assert_eq!(step("a1 b2 c3", "", "a b c", "a1 b2", &[1, 2]), None);
    assert_eq!(step("a1 b2 c3", "", "a b c", "a1 b2 c4", &[1, 2]), Some(Step::Enrol(4, host("c"))));
    assert_eq!(step("a1 b2 c3", "c4", "a b c", "a1 b2 c4", &[1, 2]), None);
    assert_eq!(step("a1 b2 c3", "c4", "a b c", "a1 b2", &[1, 2]), None);
    assert_eq!(step("a1 b2 c3", "c4", "a b c", "a1 b2 c4", &[1, 2, 4]), voters(&[1, 2, 4]));
    assert_eq!(step("a1 b2 c3", "c4 c5", "a b c", "a1 b2 c5", &[1, 2]), Some(Step::Dismiss(4)));
    // Five become three only if most of those are up.
    assert_eq!(step("a1 b2 c3 d4 e5", "", "a b c", "a1 d4 e5", &[1, 4, 5]), None);
    assert_eq!(step("a1 b2 c3 d4 e5", "", "a b c", "a1 b2 e5", &[1, 2, 5]), voters(&[1, 2, 3]));
    // Replication is turned off.
    assert_eq!(step("a1 b2 c3", "", "b", "a1 b2 c3", &[1, 2, 3]), Some(Step::HandOver(2)));
    assert_eq!(step("a1 b2 c3", "", "b", "a1 c3", &[1, 3]), None);
    assert_eq!(step("a1 b2 c3", "", "a", "a1 b2 c3", &[1, 2, 3]), voters(&[1]));
    assert_eq!(step("a1", "", "a", "a1 b2 c3", &[1]), Some(Step::WorkAlone));
}

/// These are openraft's own shapes, on the disk and between releases. An upgrade of it must not change them unseen.
#[test]
fn what_raft_stores_keeps_its_bytes() {
    let members = Membership::from(BTreeMap::from([(9, host("a"))]));
    let change = Change { at: Timestamp(5), writes: Arc::new(vec![1, 2].into()) };
    let payloads = [EntryPayload::Blank, EntryPayload::Normal(change), EntryPayload::Membership(members.clone())];
    let entries = Vec::from(payloads.map(|payload| Entry { log_id: log_id(7), payload }));
    let applied = Applied { last: Some(log_id(7)), members: Members::new(Some(log_id(6)), members), last_change: None };
    let identity = Identity { id: 9, lineage: Lineage { origin: 1, generation: 2, founder: 3 } };
    let bytes = codec::encode(&(entries, applied, identity, Vote::new_committed(3, 9)));
    let value = rmpv::decode::read_value(&mut &bytes[1..]).unwrap();
    let expected = [
        r#"[[[[3, 9], 7], "Blank"], [[[3, 9], 7], {"Normal": [5, [1, 2]]}], "#,
        r#"[[[3, 9], 7], {"Membership": [[[9]], {9: ["a", "a.invalid"]}]}]], "#,
        r#"[[[3, 9], 7], [[[3, 9], 6], [[[9]], {9: ["a", "a.invalid"]}]], nil], "#,
        "[9, [1, 2, 3]], [[3, 9], true]",
    ];
    assert_eq!(value.to_string(), format!("[{}]", expected.concat()));
}
