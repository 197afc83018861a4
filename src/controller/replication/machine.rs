//! The store's tables as Raft's state machine. They are their own snapshot, so building one costs nothing.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::disk::Disk;
use super::types::{APPLIED, Applied, Entry, LogId, Members, SnapshotMeta, Types, note};
use crate::model::codec;
use crate::store::{Edit, Incoming, Result, Store, View};

pub type Snapshot = SnapshotOf<Types, Tables>;

pub enum Tables {
    Own(View),
    Received(Incoming),
}

#[derive(Clone)]
pub struct Machine(pub Disk);

pub fn applied(view: &View) -> Result<Applied> {
    Ok(note(view, APPLIED)?.unwrap_or_default())
}

pub fn apply(edit: &Edit, applied: &mut Applied, entry: &Entry) -> Result<()> {
    applied.last = Some(entry.log_id);
    match &entry.payload {
        EntryPayload::Blank => {}
        EntryPayload::Normal(change) => {
            applied.last_change = Some(change.at);
            edit.replay(&change.writes)?;
        }
        EntryPayload::Membership(members) => applied.members = Members::new(applied.last, members.clone()),
    }
    Ok(())
}

impl Machine {
    async fn snapshot(&self) -> io::Result<Snapshot> {
        let take = |store: &Store| {
            let view = store.view()?;
            let Applied { last, members, .. } = applied(&view)?;
            let meta = SnapshotMeta { last_log_id: last, last_membership: members };
            Ok(Snapshot { meta, snapshot: Tables::Own(view) })
        };
        self.0.run(take).await
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Tables;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.snapshot().await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Tables;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Members)> {
        let Applied { last, members, .. } = self.0.run(|store| applied(&store.view()?)).await?;
        Ok((last, members))
    }

    /// Not synced: the entries stay in the log until it is, and a leader applies all of them before it serves.
    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (entries, responders): (Vec<_>, Vec<_>) = entries.try_collect().await?;
        let write = move |store: &Store| {
            let mut applied = applied(&store.view()?)?;
            store.edit_lazily(|edit| {
                entries.iter().try_for_each(|entry| apply(edit, &mut applied, entry))?;
                edit.note(APPLIED, &codec::encode(&applied))
            })
        };
        self.0.run(write).await?;
        responders.into_iter().flatten().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, tables: Tables) -> io::Result<()> {
        let applied = Applied { last: meta.last_log_id, members: meta.last_membership.clone(), last_change: None };
        let install = move |store: &Store| {
            let incoming = match tables {
                Tables::Received(incoming) => incoming,
                Tables::Own(view) => {
                    let incoming = store.incoming()?;
                    view.copy(|batch| incoming.add(&batch)).map(|()| incoming)?
                }
            };
            store.install(incoming, |edit| edit.note(APPLIED, &codec::encode(&applied)))
        };
        self.0.run(install).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
