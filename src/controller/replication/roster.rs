//! The leader's upkeep of who votes: it brings the members in line with the `SlurmctldHost` lines, a step at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::{ChangeMembers, Membership};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::member::{LEASE, Member};
use super::messages::Standing;
use super::replica::{Errand, Replica, Ruling};
use super::survey;
use super::types::Host;
use crate::controller::locks::lock;
use crate::model::Name;

/// A controller gets its vote once it lacks no more entries than this.
const CAUGHT_UP: u64 = 100;
const CHANGE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Without a vote. It also corrects the name or address of a member.
    Enrol(u64, Host),
    Dismiss(u64),
    SetVoters(BTreeSet<u64>),
    HandOver(u64),
    /// It is the only member, and the configuration no longer replicates.
    WorkAlone,
}

pub struct Roster<'a> {
    pub own: u64,
    pub members: &'a Membership<u64, Host>,
    pub ruling: &'a Ruling,
    /// Of the controllers that answer, and are of this group or of none.
    pub standings: &'a BTreeMap<Name, Standing>,
    /// The members that answer heartbeats and have caught up.
    pub ready: &'a BTreeSet<u64>,
}

impl Roster<'_> {
    pub fn next_step(&self) -> Option<Step> {
        // An earlier leader has left a change half done.
        if let [_, goal] = &self.members.get_joint_config()[..] {
            return Some(Step::SetVoters(goal.clone()));
        }
        let voters = BTreeSet::from_iter(self.members.voter_ids());
        let hosts = &self.ruling.hosts[..if self.ruling.replicates { self.ruling.hosts.len() } else { 1 }];
        let wanted = BTreeMap::from_iter(hosts.iter().filter_map(|host| Some((self.id_of(host)?, host))));
        // An address is taken only once the controller answers there, or a slip could cost the majority.
        let is_due =
            |id: &u64, host: &Host| self.members.get_node(id) != Some(host) && self.standings.contains_key(&host.name);
        if let Some((&id, &host)) = wanted.iter().find(|&(id, &host)| is_due(id, host)) {
            return Some(Step::Enrol(id, host.clone()));
        }
        if let Some(id) = self.members.non_write_voter_ids().find(|id| !wanted.contains_key(id)) {
            return Some(Step::Dismiss(id));
        }
        let goal = BTreeSet::from_iter(wanted.into_keys().filter(|id| voters.contains(id) || self.ready.contains(id)));
        if goal.intersection(self.ready).count() * 2 <= goal.len() {
            return None;
        }
        if self.ruling.replicates {
            // Two voters would stop the cluster when either fails.
            return (goal.len() >= 3 && goal != voters).then_some(Step::SetVoters(goal));
        }
        // The one that remains goes by its own files from then on.
        let (&heir, _) = goal.first().zip(self.standings.get(&hosts[0].name).filter(|it| !it.files.replicates))?;
        Some(match voters.contains(&heir) {
            true if heir != self.own => Step::HandOver(heir),
            true if voters.len() == 1 => Step::WorkAlone,
            _ => Step::SetVoters(goal),
        })
    }

    /// The one that runs there now, or else the member that last did, which is one without a vote if there is any.
    fn id_of(&self, host: &Host) -> Option<u64> {
        let named = || self.members.nodes().filter(|(_, known)| known.name == host.name).map(|(&id, _)| id);
        let running = self.standings.get(&host.name).and_then(|standing| standing.id);
        running.or_else(|| named().min_by_key(|id| self.members.voter_ids().any(|voter| voter == *id)))
    }
}

/// Returns when this controller is to work alone.
pub async fn keep(replica: &Replica, member: &Member) {
    let mut offered = None;
    loop {
        sleep(survey::PAUSE).await;
        let ruling = lock(&replica.knowledge).ruling.clone();
        let (Some(ruling), Some(_)) = (ruling, member.leads(LEASE)) else { continue };
        let (members, committed) =
            member.look(|it| (it.membership_config.clone(), it.committed_membership_config.clone()));
        if members != committed {
            continue;
        }
        let mut standings = replica.standings();
        standings.retain(|_, standing| standing.lineage.is_none_or(|theirs| Some(theirs) == member.lineage()));
        if let Some(digest) = agreed_files(&ruling, &standings)
            && let Some(office) = replica.current_office()
            && offered.replace((digest, ruling.digest)) != Some((digest, ruling.digest))
        {
            office.errands.send(Errand::Reconfigure).ok();
        }
        // A new member has nothing until it has installed the store, however short the log is.
        let has_store =
            |id: &u64| member.look(|it| it.replication.as_ref().is_some_and(|all| all.get(id) > Some(&None)));
        let is_ready = |id: &u64| member.progress(*id).is_some_and(|(lag, is_alive)| is_alive && lag <= CAUGHT_UP);
        let ready = members.nodes().map(|(&id, _)| id).filter(|id| *id == member.id || (has_store(id) && is_ready(id)));
        let (members, ready) = (members.membership(), ready.collect());
        let roster = Roster { own: member.id, members, ruling: &ruling, standings: &standings, ready: &ready };
        let name = |id: &u64| members.get_node(id).map(|host| host.name.as_str()).unwrap_or_default();
        let change = match roster.next_step() {
            None => continue,
            Some(Step::WorkAlone) => return,
            Some(Step::HandOver(heir)) => {
                member.raft.trigger().transfer_leader(heir).await.ok();
                continue;
            }
            Some(Step::Enrol(id, host)) => {
                info!("controller {} joins, and has no vote until it has caught up", host.name);
                ChangeMembers::SetNodes([(id, host)].into())
            }
            Some(Step::Dismiss(id)) => ChangeMembers::RemoveNodes([id].into()),
            Some(Step::SetVoters(ids)) => {
                info!("the controllers with a vote are now {}", Vec::from_iter(ids.iter().map(name)).join(", "));
                ChangeMembers::ReplaceAllVoters(ids)
            }
        };
        if let Ok(Err(error)) = timeout(CHANGE_PATIENCE, member.raft.change_membership(change, false)).await {
            warn!("a change of the controllers is tried again: {error}");
        }
    }
}

/// A lone controller reads its files when it starts. The same happens here once all have started with the same ones.
fn agreed_files(ruling: &Ruling, standings: &BTreeMap<Name, Standing>) -> Option<u64> {
    let started_with = |host: &Host| standings.get(&host.name).filter(|it| it.files.is_as_started)?.files.digest;
    let digest = started_with(ruling.hosts.first()?)?;
    (digest != ruling.digest && ruling.hosts.iter().all(|host| started_with(host) == Some(digest))).then_some(digest)
}
