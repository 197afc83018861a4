//! How a store comes to be in a group: it founds one, or it is empty and a leader fills it.

use std::collections::BTreeMap;

use openraft::Membership;

use super::machine;
use super::member::LeaderId;
use super::messages::Standing;
use super::types::{
    APPLIED, Applied, CONFIGURATION, Entry, Host, IDENTITY, Identity, LINEAGE, Lineage, LogId, Members, PURGED, VOTE,
    Vote, shared,
};
use crate::config::Sources;
use crate::model::{Timestamp, codec};
use crate::protocol::client::token;
use crate::store::{Edit, Result, Store};

/// A survivor cannot know how many ids were given out after its last commit.
pub const SKIPPED_IDS: u32 = 10_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Course {
    /// As a member, or with an empty store for a leader to fill.
    Run,
    Found,
    /// Its group has been replaced by a later one, which it can join only with an empty store.
    StartOver,
    /// With what an administrator has to do.
    Refuse(String),
}

/// `heir_of` is the group that the store was last in. `others` has `None` for each controller that does not answer.
pub fn choose(own: &Standing, heir_of: Option<Lineage>, is_first: bool, others: &[Option<Standing>]) -> Course {
    let members = || others.iter().flatten().filter_map(|peer| Some((peer, peer.lineage?)));
    if let Some(lineage) = own.lineage {
        return if members().any(|(_, theirs)| theirs.replaces(lineage)) { Course::StartOver } else { Course::Run };
    }
    let are_all_empty = others.iter().all(|it| it.as_ref().is_some_and(|it| !it.has_state && it.lineage.is_none()));
    if !own.has_state {
        // One that does not answer may hold the cluster's state.
        return if is_first && are_all_empty { Course::Found } else { Course::Run };
    }
    let is_left_behind = |peer: &Standing, theirs: Lineage| {
        !peer.leads && heir_of.is_some_and(|ours| ours.origin == theirs.origin && !theirs.replaces(ours))
    };
    if let Some((peer, _)) = members().find(|&(peer, theirs)| !is_left_behind(peer, theirs)) {
        return Course::Refuse(format!(
            "its store is not a copy of the one that controller {} replicates. Stop this controller and move its \
             rota.redb away, or do that on all the others if this store is the one to keep",
            peer.name
        ));
    }
    if is_first || are_all_empty {
        return Course::Found;
    }
    Course::Refuse(
        "it has a store from before replication, and is not the first SlurmctldHost. It waits to hear that all others \
         have none; if the cluster's state is on another host, move this one's rota.redb away"
            .into(),
    )
}

/// Makes the store the only member of a new group, whose log begins after all that the store holds.
pub fn found(store: &Store, host: &Host, sources: &Sources, now: Timestamp) -> Result<()> {
    let earlier = shared(&store.view()?, LINEAGE)?;
    store.edit(|edit| begin_group(edit, earlier, host, sources, now))
}

/// What a survivor has.
pub struct Salvage {
    pub last_change: Option<Timestamp>,
    pub last_job: u32,
}

/// Like `found`, for a member whose majority is gone. Every entry of its log counts, since any may have been
/// acknowledged. A trial changes nothing.
pub fn recover(store: &Store, host: &Host, sources: &Sources, now: Timestamp, is_trial: bool) -> Result<Salvage> {
    let view = store.view()?;
    let (earlier, mut applied) = (shared(&view, LINEAGE)?, machine::applied(&view)?);
    let unapplied = view.entries(applied.last.map_or(0, |last| last.index + 1)..=u64::MAX, usize::MAX)?;
    let salvage = |edit: &Edit| {
        for bytes in &unapplied {
            machine::apply(edit, &mut applied, &codec::decode::<Entry>(bytes)?)?;
        }
        let last_job = edit.doubt(SKIPPED_IDS)?;
        begin_group(edit, earlier, host, sources, now)?;
        Ok(Salvage { last_change: applied.last_change, last_job })
    };
    if is_trial { store.rehearse(salvage) } else { store.edit(salvage) }
}

fn begin_group(edit: &Edit, earlier: Option<Lineage>, host: &Host, sources: &Sources, now: Timestamp) -> Result<()> {
    let id = token();
    // By the clock too, so that a group which is founded on an old backup is still the latest.
    let generation = earlier.map_or(0, |earlier| earlier.generation + 1).max(now.0.max(0) as u64);
    let lineage = Lineage { origin: earlier.map_or_else(token, |earlier| earlier.origin), generation, founder: id };
    let first = LogId::new(LeaderId { term: 1, node_id: id }, 0);
    let alone = Membership::from(BTreeMap::from([(id, host.clone())]));
    let applied = Applied { last: Some(first), members: Members::new(Some(first), alone), last_change: Some(now) };
    edit.remove_log_and_notes()?;
    edit.note(IDENTITY, &codec::encode(&Identity { id, lineage }))?;
    edit.note(VOTE, &codec::encode(&Vote::new_committed(1, id)))?;
    edit.note(PURGED, &codec::encode(&first))?;
    edit.note(APPLIED, &codec::encode(&applied))?;
    edit.share(LINEAGE, &codec::encode(&lineage))?;
    edit.share(CONFIGURATION, &codec::encode(sources))
}
