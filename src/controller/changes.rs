//! Requests that need more than one event: a look into history first, or a file read.

use std::sync::Arc;

use super::exchange::Exchange;
use super::shared::{Shared, now};
use super::{users, watch};
use crate::config;
use crate::model::edits::{ListEdit, NewJob, ReservationEdit};
use crate::model::{Caller, Dependency, Failure, FailureKind, JobId, JobKind, JobRef, Name, Payload, codec};
use crate::protocol::requests::{ActOnJobs, Forecast, Submit, Submitted};
use crate::scheduler::{Rehearsal, Submission};
use crate::store::Blob;

fn parents(dependency: &Dependency) -> impl Iterator<Item = JobId> {
    dependency.parents().map(|parent| parent.job)
}

pub async fn submit(exchange: &mut Exchange<'_>, Submit { token, job, batch }: Submit) -> Result<Submitted, Failure> {
    let kind = job.spec.kind;
    if batch.is_some() != (kind == JobKind::Batch) || (job.array.is_some() && kind != JobKind::Batch) {
        return Err(Failure::other("a batch job needs a script, and no other job takes one or can be an array"));
    }
    let blobs = batch.map(|(script, context)| [Blob::new(script.into_vec()), Blob::new(codec::encode(&context))]);
    let payload = blobs.as_ref().map(|[script, context]| Payload { script: script.id, context: context.id });
    let caller = exchange.caller.clone();
    let submitted = exchange.commit(move |engine| {
        let past = engine.recall(parents(&job.dependency))?;
        let id = engine.scheduler.submit(&caller, Submission { token, job, payload }, &past)?;
        engine.blobs.extend(blobs.into_iter().flatten());
        let state = engine.scheduler.state();
        let misfit = state.job(id).filter(|job| job.hold.is_some()).and_then(|job| state.never_fits(job));
        let hints = misfit.map(|cause| format!("it cannot run as it is: {cause}")).into_iter().collect();
        Ok(Submitted { id, cluster: state.config.cluster_name.clone(), hints })
    });
    let submitted = submitted.await?;
    if kind == JobKind::Attended {
        watch::await_attendant(exchange.shared, submitted.id);
    }
    Ok(submitted)
}

pub async fn estimate(exchange: &mut Exchange<'_>, job: NewJob) -> Result<Forecast, Failure> {
    let caller = exchange.caller.clone();
    let rehearsed = exchange.work(move |shared, snapshot| {
        let past = shared.store.recall(&JobRef::merge(parents(&job.dependency).map(JobRef::from)))?;
        Rehearsal::new(&snapshot.state, snapshot.counters, now()).submit(&caller, job, &past)
    });
    let prospect = rehearsed.await?;
    // The id is printed, so no real job may get it.
    let id = exchange.commit(|engine| Ok(engine.scheduler.take_job_id())).await?;
    Ok(Forecast {
        id,
        start: prospect.start,
        cpus: prospect.cpus,
        nodes: prospect.nodes,
        partition: prospect.partition,
    })
}

pub async fn act(exchange: &mut Exchange<'_>, asked: ActOnJobs) -> Result<Vec<(JobRef, Failure)>, Failure> {
    let (caller, ActOnJobs { token, filter, action }) = (exchange.caller.clone(), asked);
    let acted = exchange.commit(move |engine| {
        let state = engine.scheduler.state();
        state.check_reach(&caller, &filter, &action)?;
        let ended = JobRef::merge(filter.jobs.iter().filter(|each| state.named(each).next().is_none()).cloned());
        let mut past = engine.shared.store.recall(&ended)?;
        past.extend(engine.recall(action.dependencies().flat_map(parents))?);
        Ok(engine.scheduler.act(&caller, token, &filter, &action, &past))
    });
    acted.await
}

pub async fn reconfigure(shared: &Arc<Shared>, caller: Arc<Caller>) -> Result<Vec<String>, Failure> {
    let path = shared.config_path.clone();
    let loaded = tokio::task::spawn_blocking(move || config::load(&path))
        .await
        .map_err(|error| Failure::other(error.to_string()))?;
    let loaded = loaded
        .map_err(|error| FailureKind::Other(error.to_string()).because("the old configuration is still in force"))?;
    shared.users.forget_names();
    shared.change(move |engine| engine.reconfigure(&caller, loaded)).await
}

pub async fn edit_reservation(exchange: &mut Exchange<'_>, edit: ReservationEdit) -> Result<Name, Failure> {
    if let ReservationEdit::Create(_, settings) | ReservationEdit::Update(_, settings) = &edit
        && let Some(ListEdit::Set(names) | ListEdit::Add(names)) = settings.users.clone()
    {
        let unknown =
            exchange.work(move |_, _| Ok(names.into_iter().find(|name| !users::exists(name.trim_start_matches('-')))));
        if let Some(name) = unknown.await? {
            return Err(Failure::invalid_user(format!("the controller's host has no user {name}")));
        }
    }
    let caller = exchange.caller.clone();
    exchange.commit(move |engine| engine.scheduler.edit_reservation(&caller, edit)).await
}
