//! What the threads of a replicated controller have in common, and what it knows of the others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{error, info};

use super::member::{LEASE, Member};
use super::messages::{Files, Peer, Standing, WORKS_ALONE};
use super::types::{Host, IDENTITY, Identity, note};
use crate::controller::locks::lock;
use crate::controller::site::{Next, Site};
use crate::model::{Failure, Name};
use crate::protocol::controllers::{ControllerView, Controllers, Recovered, Role, Term};
use crate::protocol::tls::TlsStream;
use crate::protocol::versions::Agreed;

/// A follower that has not heard from its leader for so long sends nobody to it.
const DOUBT: Duration = Duration::from_millis(500);

pub struct Replica {
    pub site: Arc<Site>,
    pub host: Host,
    pub port: u16,
    /// The digest of its files when it started.
    pub started_with: u64,
    /// Raft has a thread of its own, so that no crowd of handshakes delays a vote.
    pub runtime: Handle,
    /// The door's, which outlasts a term.
    pub lasting: Handle,
    pub member: ArcSwapOption<Member>,
    /// Set while this controller serves the cluster.
    pub office: watch::Sender<Option<Office>>,
    /// Held for as long as a term uses the store.
    pub in_office: tokio::sync::Mutex<()>,
    pub ending: watch::Sender<Option<Next>>,
    pub recoveries: mpsc::Sender<Recovery>,
    pub knowledge: Mutex<Knowledge>,
}

/// Whether it is only a trial, and where the answer goes.
pub type Recovery = (bool, oneshot::Sender<Result<Recovered, Failure>>);

#[derive(Clone)]
pub struct Office {
    pub term: Term,
    pub errands: mpsc::UnboundedSender<Errand>,
}

/// What a term is given to do.
pub enum Errand {
    Command(std::os::unix::net::UnixStream),
    /// Its `Hello` has yet to be read.
    Agent(Box<TlsStream>, Agreed),
    /// All controllers were started with the same files, which are not those in force.
    Reconfigure,
}

#[derive(Default)]
pub struct Knowledge {
    /// Those of this controller's own files.
    pub own_hosts: Vec<Host>,
    pub files: Files,
    /// `None` until the store has a configuration.
    pub ruling: Option<Ruling>,
    /// By name, the latest answer of each other controller.
    pub peers: BTreeMap<Name, Result<Standing, String>>,
    pub trouble: Option<String>,
    pub lacks: Vec<String>,
}

/// The configuration in force.
#[derive(Clone)]
pub struct Ruling {
    pub hosts: Vec<Host>,
    pub replicates: bool,
    pub digest: u64,
}

impl Replica {
    pub fn member(&self) -> Option<Arc<Member>> {
        self.member.load_full()
    }

    pub fn peer(&self, host: &Host) -> Peer {
        Peer::new(self.site.trust.clone(), host.address.clone(), self.port)
    }

    /// The office of a leader that its majority has just acknowledged.
    pub fn current_office(&self) -> Option<Office> {
        let leader = self.member()?.leads(LEASE)?;
        self.office.borrow().clone().filter(|office| office.term.number == leader.term)
    }

    pub fn follows_a_leader(&self) -> bool {
        self.member().and_then(|member| member.unheard_for()).is_some_and(|unheard| unheard < DOUBT)
    }

    /// Those in force, and then any that are members still.
    pub fn hosts(&self) -> Vec<Host> {
        let knowledge = lock(&self.knowledge);
        let mut hosts = knowledge.ruling.as_ref().map_or(&knowledge.own_hosts, |ruling| &ruling.hosts).clone();
        drop(knowledge);
        let members = self.member().map(|member| member.look(|metrics| metrics.membership_config.clone()));
        for host in members.iter().flat_map(|members| members.nodes()).map(|(_, host)| host).chain([&self.host]) {
            if hosts.iter().all(|known| known.name != host.name) {
                hosts.push(host.clone());
            }
        }
        hosts
    }

    /// Each new cause is logged once.
    pub fn set_trouble(&self, trouble: Option<String>) {
        let earlier = std::mem::replace(&mut lock(&self.knowledge).trouble, trouble.clone());
        match trouble {
            _ if trouble == earlier => {}
            Some(trouble) => error!("this controller takes no part: {trouble}"),
            None => info!("this controller takes part again"),
        }
    }

    pub fn standing(&self) -> Standing {
        let stored =
            self.site.store.view().and_then(|view| Ok((note::<Identity>(&view, IDENTITY)?, view.has_state()?)));
        // A store that cannot be read must not pass for an empty one.
        let (identity, has_state) = stored.unwrap_or((None, true));
        let (member, knowledge) = (self.member(), lock(&self.knowledge));
        Standing {
            name: self.host.name.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
            id: member.as_ref().map(|member| member.id),
            lineage: identity.map(|identity| identity.lineage),
            has_state,
            last: member.as_ref().and_then(|member| member.last_entry()),
            leads: member.is_some_and(|member| member.leads(LEASE).is_some()),
            files: knowledge.files,
            trouble: knowledge.trouble.clone(),
            lacks: knowledge.lacks.clone(),
        }
    }

    /// Of all controllers that answer, this one included.
    pub fn standings(&self) -> BTreeMap<Name, Standing> {
        let own = self.standing();
        let knowledge = lock(&self.knowledge);
        let others = knowledge.peers.values().flatten().cloned();
        others.chain([own]).map(|standing| (standing.name.clone(), standing)).collect()
    }

    /// A controller that has gone on without replication, and left this one behind.
    pub fn lone_peer(&self) -> Option<Name> {
        let knowledge = lock(&self.knowledge);
        let is_alone = |answer: &Result<_, String>| answer.as_ref().is_err_and(|cause| cause == WORKS_ALONE);
        knowledge.peers.iter().find(|(_, answer)| is_alone(answer)).map(|(name, _)| name.clone())
    }

    pub fn controllers(&self) -> Controllers {
        let (hosts, own, member) = (self.hosts(), self.standing(), self.member());
        let metrics =
            member.as_ref().map(|member| member.look(|it| (it.current_term, it.committed_membership_config.clone())));
        let knowledge = lock(&self.knowledge);
        let view = |Host { name, .. }: Host| {
            let answer = if name == own.name { Some(Ok(own.clone())) } else { knowledge.peers.get(&name).cloned() };
            let standing = match answer.unwrap_or_else(|| Err("it has not been asked yet".into())) {
                Ok(standing) => standing,
                Err(cause) => {
                    let mut members = metrics.iter().flat_map(|(_, members)| members.nodes());
                    let id = members.find(|(_, host)| host.name == name).map(|(&id, _)| id);
                    let lag = id.and_then(|id| member.as_ref()?.progress(id)).map(|(lag, _)| lag);
                    return ControllerView { name, lag, trouble: Some(cause), ..ControllerView::default() };
                }
            };
            let sets = metrics.as_ref().map_or(&[][..], |(_, members)| members.get_joint_config());
            let is_voter = |id| !sets.is_empty() && sets.iter().all(|voters| voters.contains(&id));
            let progress = standing.id.and_then(|id| member.as_ref()?.progress(id));
            let is_foreign = standing.lineage.zip(own.lineage).is_some_and(|(theirs, ours)| theirs != ours);
            let role = match standing.id {
                // What a peer has said of leading may be out of date.
                Some(_) if standing.leads && (name == own.name || !own.leads) => Role::Leads,
                _ if standing.trouble.is_some() || is_foreign => Role::Fails,
                Some(id) if is_voter(id) && progress.is_some_and(|(_, is_alive)| !is_alive) => Role::Silent,
                Some(id) if is_voter(id) => Role::Follows,
                _ => Role::Joins,
            };
            let foreign = is_foreign.then(|| "its store is not a copy of this controller's".into());
            let has_other_script = standing.files.script.zip(own.files.script).is_some_and(|(its, own)| its != own);
            let other_script =
                has_other_script.then(|| format!("its job_submit.lua differs from that of {}", own.name));
            ControllerView {
                lacks: standing.lacks.into_iter().chain(other_script).collect(),
                name,
                role,
                lag: progress.map(|(lag, _)| lag),
                files_differ: knowledge.ruling.as_ref().is_some_and(|it| Some(it.digest) != standing.files.digest),
                release: standing.release,
                trouble: standing.trouble.or(foreign),
            }
        };
        Controllers { term: metrics.as_ref().map_or(0, |it| it.0), all: hosts.into_iter().map(view).collect() }
    }

    pub fn end(&self, next: Next) {
        self.ending.send_modify(|ending| {
            if *ending != Some(Next::Stop) {
                *ending = Some(next);
            }
        });
    }

    pub async fn ended(&self) -> Next {
        let mut ending = self.ending.subscribe();
        ending.wait_for(Option::is_some).await.ok().and_then(|next| *next).unwrap_or(Next::Stop)
    }
}
