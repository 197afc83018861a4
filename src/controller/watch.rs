//! Requests that wait for a job to change, and the clients that attend allocations.

use std::io;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use tokio::io::AsyncBufReadExt;
use tokio::sync::watch;

use super::exchange::Exchange;
use super::queries;
use super::reply::send;
use super::shared::{Shared, lock};
use crate::engine::{Event, Operation};
use crate::model::{Failure, FailureKind, Job, JobId, JobKind, JobState};
use crate::protocol::frame;
use crate::protocol::requests::{Answer, CreateStep, CreatedStep, StepProgress, WatchJob};
use crate::scheduler::{Changes, StepOutcome};

#[derive(Default)]
pub struct Watchers {
    /// By job, or by array.
    bells: Mutex<HashMap<JobId, watch::Sender<()>>>,
}

impl Watchers {
    pub fn notify(&self, changes: &Changes) {
        let bells = lock(&self.bells);
        if !bells.is_empty() {
            let ids = changes.jobs.keys().copied().chain(changes.ended.iter().map(|job| job.family()));
            let ids = ids.chain(changes.jobs.values().flatten().filter_map(|job| Some(job.component()?.leader)));
            ids.filter_map(|id| bells.get(&id)).for_each(|bell| bell.send_replace(()));
        }
    }
}

/// Hears of every commit that changes a job, from when it is made.
struct Subscription<'a> {
    watchers: &'a Watchers,
    id: JobId,
    bell: watch::Receiver<()>,
}

enum Woken {
    Changed,
    ClientGone,
    LinkLost,
}

impl<'a> Subscription<'a> {
    fn new(watchers: &'a Watchers, id: JobId) -> Self {
        Self { watchers, id, bell: lock(&watchers.bells).entry(id).or_default().subscribe() }
    }

    /// A waiting client says nothing, so anything on its connection is the end of it. A relay says so in a frame.
    async fn wait(&mut self, exchange: &mut Exchange<'_>) -> Woken {
        tokio::select! {
            _ = self.bell.changed() => Woken::Changed,
            heard = exchange.stream.fill_buf() => match heard {
                Ok([_, ..]) => Woken::ClientGone,
                _ if exchange.is_relayed => Woken::LinkLost,
                _ => Woken::ClientGone,
            },
        }
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut bells = lock(&self.watchers.bells);
        if bells.get(&self.id).is_some_and(|bell| bell.receiver_count() == 1) {
            bells.remove(&self.id);
        }
    }
}

pub async fn watch_job(exchange: &mut Exchange<'_>, asked: &WatchJob) -> io::Result<()> {
    let (shared, id) = (exchange.shared, asked.id);
    let is_own = |job: &Arc<Job>| job.owner.uid == exchange.caller.user.uid && job.spec.kind == JobKind::Attended;
    let attends = asked.attend && shared.snapshot().state.job(id).is_some_and(is_own);
    if attends {
        shared.post(Event::AttendantArrived(id));
    }
    let followed = follow(exchange, id).await;
    if attends {
        shared.post(match followed {
            Ok(Woken::LinkLost) => Event::AttendantCutOff(id),
            Err(_) if exchange.is_relayed => Event::AttendantCutOff(id),
            _ => Event::AttendantLeft(id),
        });
    }
    match followed? {
        Woken::Changed => Ok(()),
        _ => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

/// `Changed` if it has followed the job to its end.
async fn follow(exchange: &mut Exchange<'_>, id: JobId) -> io::Result<Woken> {
    let shared = exchange.shared;
    let mut subscription = Subscription::new(&shared.watchers, id);
    let mut told: Option<Arc<Job>> = None;
    loop {
        let snapshot = shared.snapshot();
        let Some(job) = snapshot.state.members(id).next().or(snapshot.state.job(id)).cloned() else { break };
        let (is_array, may_see) =
            (job.array.is_some() && job.family() == id, snapshot.state.may_see(&exchange.caller, &job));
        drop(snapshot);
        if !may_see {
            return exchange.finish::<WatchJob>(Err(FailureKind::NoSuchJob.into())).await.map(|()| Woken::Changed);
        }
        if !is_array && told.as_ref().is_none_or(|told| !Arc::ptr_eq(told, &job)) {
            send(exchange.stream, &frame::pack(exchange.version, &Answer::More(&job))).await?;
            told = Some(job);
        }
        if let gone @ (Woken::ClientGone | Woken::LinkLost) = subscription.wait(exchange).await {
            return Ok(gone);
        }
    }
    let caller = exchange.caller.clone();
    let worst = exchange.work(move |shared, snapshot| {
        let state = &snapshot.state;
        let worst = queries::foremost_ended(shared, state, &id.into(), |job| {
            state.may_see(&caller, job).then(|| (job.exit().status(), job.state() != JobState::Completed))
        })?;
        worst.map(Arc::new).ok_or(FailureKind::NoSuchJob.into())
    });
    let worst = worst.await;
    exchange.finish::<WatchJob>(worst).await.map(|()| Woken::Changed)
}

pub async fn create_step(exchange: &mut Exchange<'_>, asked: Arc<CreateStep>) -> io::Result<()> {
    let shared = exchange.shared;
    // A step across components waits for room in any of them.
    let component = shared.snapshot().state.job(asked.job).and_then(|job| job.component());
    let mut subscription = Subscription::new(&shared.watchers, component.map_or(asked.job, |it| it.leader));
    let mut has_told = false;
    let result = loop {
        match exchange.commit(Operation::CreateStep(asked.clone())).await {
            Ok(StepOutcome::Blocked(why)) if asked.wait => {
                if !std::mem::replace(&mut has_told, true) {
                    send(exchange.stream, &frame::pack(exchange.version, &Answer::More(StepProgress::Blocked(why))))
                        .await?;
                }
                if !matches!(subscription.wait(exchange).await, Woken::Changed) {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
            Ok(StepOutcome::Blocked(why)) => break Err(FailureKind::Busy.because(why)),
            Ok(StepOutcome::Created(job, step)) => break describe(shared, job, *step),
            Err(failure) => break Err(failure),
        }
    };
    exchange.finish::<CreateStep>(result).await
}

fn describe(shared: &Shared, job: Arc<Job>, step: crate::model::Step) -> Result<StepProgress, Failure> {
    let config = shared.snapshot().state.config.clone();
    let endpoints = step.nodes.iter().map(|grant| queries::locate(shared, &grant.node)).collect::<Result<_, _>>()?;
    let (cluster, settings) = (config.cluster_name.clone(), config.agent.clone());
    Ok(StepProgress::Created(Box::new(CreatedStep { job, step, endpoints, cluster, settings })))
}
