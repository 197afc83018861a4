//! Keeps up what a controller knows: the others' standing, its own files, and the configuration in force.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::{info, warn};

use super::messages::{Call, Files, Peer, Reply, Standing};
use super::replica::{Replica, Ruling};
use super::types::{CONFIGURATION, Host};
use crate::config::{Loaded, Sources};
use crate::controller::locks::lock;
use crate::controller::settings;
use crate::model::{Name, codec};

pub const PAUSE: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(1);
const FILES_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Survey {
    peers: BTreeMap<Name, (Host, Peer)>,
    /// As the store had it.
    configuration: Option<Vec<u8>>,
}

impl Survey {
    pub async fn run(mut self, replica: &Replica) {
        loop {
            sleep(PAUSE).await;
            self.round(replica).await;
        }
    }

    pub async fn round(&mut self, replica: &Replica) {
        self.read_ruling(replica);
        let mut hosts = replica.hosts();
        // A store that is out of date may know none of the hosts that have replaced its group.
        let own = lock(&replica.knowledge).own_hosts.clone();
        hosts.extend(Vec::from_iter(own.into_iter().filter(|host| hosts.iter().all(|it| it.name != host.name))));
        hosts.retain(|host| host.name != replica.host.name);
        self.peers.retain(|_, (host, _)| hosts.contains(host));
        // An answer from an old address says nothing of a new one.
        lock(&replica.knowledge).peers.retain(|name, _| self.peers.contains_key(name));
        for host in hosts {
            self.peers.entry(host.name.clone()).or_insert_with(|| (host.clone(), replica.peer(&host)));
        }
        join_all(self.peers.iter_mut().map(|(name, (_, peer))| async move {
            let answer = inquire(peer, name).await;
            let earlier = lock(&replica.knowledge).peers.insert(name.clone(), answer.clone());
            match (earlier, answer) {
                (None | Some(Ok(_)), Err(cause)) => warn!("controller {name} does not answer: {cause}"),
                (Some(Err(_)), Ok(_)) => info!("controller {name} answers"),
                _ => {}
            }
        }))
        .await;
    }

    fn read_ruling(&mut self, replica: &Replica) {
        let Ok(stored) = replica.site.store.view().and_then(|view| view.shared(CONFIGURATION)) else { return };
        // A store that has worked alone since says nothing of the group that it is about to found.
        let stored = stored.filter(|_| replica.standing().lineage.is_some());
        if stored != self.configuration {
            let sources = stored.as_ref().and_then(|bytes| codec::decode::<Sources>(bytes).ok());
            lock(&replica.knowledge).ruling = sources.and_then(|sources| {
                let loaded = sources.load().ok()?;
                let replicates = loaded.config.controller.replicates;
                Some(Ruling { hosts: hosts_of(&loaded), replicates, digest: sources.digest() })
            });
            self.configuration = stored;
        }
    }
}

async fn inquire(peer: &mut Peer, name: &Name) -> Result<Standing, String> {
    match peer.call(&Call::Inquire, PATIENCE).await.map_err(|error| error.to_string())? {
        Reply::Standing(standing) if standing.name == *name => Ok(standing),
        Reply::Standing(standing) => Err(format!("the controller at its address calls itself {}", standing.name)),
        _ => Err("its reply makes no sense".into()),
    }
}

pub fn hosts_of(loaded: &Loaded) -> Vec<Host> {
    loaded.config.controller.hosts.iter().map(Host::from).collect()
}

/// Reads this controller's files anew.
pub async fn read_files(replica: &Replica) {
    let path = replica.site.config_path.clone();
    let read = tokio::task::spawn_blocking(move || {
        let (it, sources) = Sources::read(&path).ok()?;
        let own = (settings::lacks(&it.config, &path), settings::script_digest(&it.config, &path));
        Some((hosts_of(&it), it.config.controller.replicates, sources.digest(), own))
    });
    let read = read.await;
    let mut knowledge = lock(&replica.knowledge);
    let Ok(Some((hosts, replicates, digest, (lacks, script)))) = read else {
        knowledge.files = Files { digest: None, is_as_started: false, ..knowledge.files };
        return;
    };
    (knowledge.own_hosts, knowledge.lacks) = (hosts, lacks);
    knowledge.files = Files { digest: Some(digest), replicates, is_as_started: digest == replica.started_with, script };
}

/// Never returns. It says once in the log that the files differ, when they still do after the time that a copy takes.
pub async fn watch_files(replica: &Replica) {
    let mut differing_rounds = 0;
    loop {
        sleep(FILES_PAUSE).await;
        read_files(replica).await;
        let knowledge = lock(&replica.knowledge);
        let differs = knowledge.ruling.as_ref().is_some_and(|ruling| Some(ruling.digest) != knowledge.files.digest);
        differing_rounds = if differs { differing_rounds + 1 } else { 0 };
        if differing_rounds == 3 {
            warn!(
                "{} differs from the configuration in force, and has no effect; give all controllers the same files, \
                 and run `scontrol reconfigure`",
                replica.site.config_path.display()
            );
        }
    }
}
