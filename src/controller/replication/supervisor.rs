//! Starts Raft, and starts it anew after a failed write or a change of group.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::founding::{self, Course, SKIPPED_IDS, Salvage};
use super::member::{LEASE, Member};
use super::replica::{Recovery, Replica};
use super::roster;
use super::survey::{self, Survey};
use super::types::{IDENTITY, LINEAGE, note, shared};
use crate::config::Sources;
use crate::controller::locks::lock;
use crate::controller::site::{Next, now};
use crate::model::{Failure, FailureKind, Seconds};
use crate::protocol::controllers::Recovered;
use crate::store::{Store, StoreError};

/// After a failed write. The others have elected a leader by then.
const RETRY_PAUSE: Duration = Duration::from_secs(3);
/// A controller whose disk has failed takes part again once it has run for so long.
const PROBATION: Duration = Duration::from_secs(1);
/// Without a leader for so long, the log says what to do.
const ADVICE_AFTER: Duration = Duration::from_secs(15);

/// Why a run of Raft ends.
enum Turn {
    End,
    Reconsider,
    WorkAlone,
    Recover(Recovery),
}

/// Returns when the controller is to stop, or to work alone.
pub async fn run(replica: Arc<Replica>, mut recoveries: Receiver<Recovery>) {
    let mut survey = Survey::default();
    survey::read_files(&replica).await;
    // A store whose group has been replaced must hear of that before it votes.
    survey.round(&replica).await;
    let supervise = async {
        while replica.ending.borrow().is_none() {
            if let Err(cause) = take_part(&replica, &mut recoveries).await {
                replica.set_trouble(Some(cause));
                let _no_term = replica.in_office.lock().await;
                on_store(&replica, |store, _| store.reopen()).await.ok();
                tokio::select! {
                    () = sleep(RETRY_PAUSE) => {}
                    _ = replica.ended() => {}
                }
            }
        }
    };
    tokio::select! {
        () = supervise => {}
        () = survey.run(&replica) => {}
        () = survey::watch_files(&replica) => {}
    }
}

fn course(replica: &Replica) -> Course {
    let hosts = replica.hosts();
    let heir_of = replica.site.store.view().and_then(|view| shared(&view, LINEAGE)).ok().flatten();
    let is_first = hosts.first().is_some_and(|first| first.name == replica.host.name);
    let own = replica.standing();
    let knowledge = lock(&replica.knowledge);
    let unasked = hosts.iter().filter(|host| host.name != own.name && !knowledge.peers.contains_key(&host.name));
    let others = knowledge.peers.values().map(|answer| answer.clone().ok()).chain(unasked.map(|_| None));
    founding::choose(&own, heir_of, is_first, &Vec::from_iter(others))
}

/// One run of Raft, with what has to be done to the store before and after it.
async fn take_part(replica: &Arc<Replica>, recoveries: &mut Receiver<Recovery>) -> Result<(), String> {
    let identity = on_store(replica, |store, _| note(&store.view()?, IDENTITY)).await?;
    match course(replica) {
        Course::Run => {}
        Course::Refuse(reason) => return Err(reason),
        Course::Found => {
            let sources = own_sources(replica)?;
            info!("this controller's store is the cluster's, and the others are to copy it");
            return on_store(replica, move |store, it| founding::found(store, &it.host, &sources, now())).await;
        }
        Course::StartOver => {
            let kept = on_store(replica, |store, _| store.set_aside()).await?;
            warn!("the cluster has gone on from another store; this controller's is kept as {}", kept.display());
            return Ok(());
        }
    }
    let site = &replica.site;
    let member = Member::start(site.store.clone(), identity, site.trust.clone(), replica.port).await;
    let member = Arc::new(member.map_err(|error| unusable(replica, error))?);
    replica.member.store(Some(member.clone()));
    let turn = tokio::select! {
        cause = member.failure() => Err(unusable(replica, cause)),
        _ = replica.ended() => Ok(Turn::End),
        () = roster::keep(replica, &member) => Ok(Turn::WorkAlone),
        () = watch_course(replica, &member) => Ok(Turn::Reconsider),
        () = member.tend_log() => Ok(Turn::Reconsider),
        recovery = next_recovery(replica, &member, recoveries) => Ok(Turn::Recover(recovery)),
    };
    if matches!(turn, Ok(Turn::End)) {
        member.hand_over().await;
    }
    let unheard_for = member.unheard_for().map(|unheard| unheard.as_secs() as Seconds);
    replica.member.store(None);
    member.stop().await;
    let _no_term = replica.in_office.lock().await;
    match turn? {
        Turn::End | Turn::Reconsider => {}
        Turn::WorkAlone => {
            on_store(replica, |store, _| store.edit(|edit| edit.remove_log_and_notes())).await?;
            info!("replication is off, and the other controllers may be stopped");
            replica.end(Next::Again);
        }
        Turn::Recover((_, answer)) => drop(answer.send(recover(replica, unheard_for, false).await)),
    }
    Ok(())
}

/// Returns when what the others say calls for something else than running.
async fn watch_course(replica: &Replica, member: &Member) {
    let began = Instant::now();
    let (mut led_at, mut has_advised) = (began, false);
    while course(replica) == Course::Run {
        sleep(survey::PAUSE).await;
        if began.elapsed() > PROBATION {
            replica.set_trouble(None);
        }
        if replica.follows_a_leader() || member.leads(LEASE).is_some() {
            (led_at, has_advised) = (Instant::now(), false);
        } else if led_at.elapsed() > ADVICE_AFTER && !std::mem::replace(&mut has_advised, true) {
            match (replica.lone_peer(), member.lineage()) {
                (Some(name), _) => warn!("controller {name} works alone, so this one has no part; it may be stopped"),
                (None, Some(_)) => {
                    warn!("no controller leads. Start the others; if most are gone for good, run `rota recover` here")
                }
                (None, None) => {
                    warn!("this controller is empty, and waits for a leader. A new cluster starts once all are up")
                }
            }
        }
    }
}

/// Answers trials and refusals itself, and returns a recovery that is to be carried out.
async fn next_recovery(replica: &Arc<Replica>, member: &Member, recoveries: &mut Receiver<Recovery>) -> Recovery {
    loop {
        let Some((is_trial, answer)) = recoveries.recv().await else { return std::future::pending().await };
        let unheard_for = member.unheard_for().map(|unheard| unheard.as_secs() as Seconds);
        match objection(replica, member) {
            Some(failure) => drop(answer.send(Err(failure))),
            None if is_trial => drop(answer.send(recover(replica, unheard_for, true).await)),
            None => return (is_trial, answer),
        }
    }
}

fn objection(replica: &Replica, member: &Member) -> Option<Failure> {
    let refuse = |problem: String, fix: &str| Some(FailureKind::Other(problem).because(fix));
    let (own, standings) = (replica.standing(), replica.standings());
    if let Some(leader) = standings.values().find(|standing| standing.leads) {
        return refuse(format!("controller {} leads", leader.name), "it has a majority, so nothing is to be recovered");
    }
    if let Some(name) = replica.lone_peer() {
        return refuse(format!("controller {name} works alone"), "it has the cluster, so nothing is to be recovered");
    }
    if !own.has_state || own.lineage.is_none() {
        return refuse("this controller's store is empty".into(), "run this on a survivor, or restore a backup");
    }
    let members = member.look(|metrics| metrics.membership_config.clone());
    let answers = |id: &&u64| standings.values().any(|standing| standing.id == Some(**id));
    if members.get_joint_config().iter().all(|voters| voters.iter().filter(answers).count() * 2 > voters.len()) {
        return refuse("a majority of the controllers answers".into(), "they elect a leader by themselves");
    }
    let later =
        standings.values().filter(|it| it.lineage == own.lineage && it.last > own.last).max_by_key(|it| it.last);
    later.and_then(|later| refuse(format!("controller {} has later commits", later.name), "run this there"))
}

async fn recover(replica: &Arc<Replica>, unheard_for: Option<Seconds>, is_trial: bool) -> Result<Recovered, Failure> {
    let sources = own_sources(replica).map_err(Failure::other)?;
    let salvage = on_store(replica, move |store, it| founding::recover(store, &it.host, &sources, now(), is_trial));
    let Salvage { last_change, last_job } = salvage.await.map_err(Failure::other)?;
    if !is_trial {
        warn!("this is now the only controller; what was committed after job {last_job} without it is lost");
    }
    let next_job = last_job.saturating_add(SKIPPED_IDS + 1);
    Ok(Recovered { name: replica.host.name.clone(), last_commit: last_change, unheard_for, last_job, next_job })
}

fn own_sources(replica: &Replica) -> Result<Sources, String> {
    Ok(Sources::read(&replica.site.config_path).map_err(|error| error.to_string())?.1)
}

async fn on_store<T: Send + 'static>(
    replica: &Arc<Replica>,
    work: impl FnOnce(&Store, &Replica) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, String> {
    let own = replica.clone();
    let done = tokio::task::spawn_blocking(move || work(&own.site.store, &own)).await;
    done.map_err(|panic| unusable(replica, panic))?.map_err(|error| unusable(replica, error))
}

fn unusable(replica: &Replica, cause: impl std::fmt::Display) -> String {
    format!("it cannot use {}: {cause}", replica.site.state_dir.display())
}
