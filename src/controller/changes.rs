//! Changes that take some work before they enter the loop: a digest, a rehearsal, a file read or a look-up.

use std::sync::Arc;

use super::exchange::Exchange;
use super::shared::{Shared, now};
use crate::engine::{Command, Operation, Script, dependency_references};
use crate::model::edits::{ListEdit, NewJob, ReservationEdit};
use crate::model::{Caller, Failure, FailureKind, JobKind, Name, codec};
use crate::protocol::requests::{Forecast, Submit, Submitted};
use crate::scheduler::Rehearsal;
use crate::store::Blob;
use crate::{config, directory};

pub async fn submit(exchange: &mut Exchange<'_>, Submit { token, job, batch }: Submit) -> Result<Submitted, Failure> {
    let kind = job.spec.kind;
    if batch.is_some() != (kind == JobKind::Batch) || (job.array.is_some() && kind != JobKind::Batch) {
        return Err(Failure::other("a batch job needs a script, and no other job takes one or can be an array"));
    }
    if job.array.is_some() && !job.followers.is_empty() {
        return Err(FailureKind::BadArray.because("a heterogeneous job cannot be an array"));
    }
    let script = batch.map(|(text, context)| Script {
        text: Blob::new(text.into_vec()),
        context: Blob::new(codec::encode(&context)),
    });
    exchange.commit(Operation::Submit { token, job: Box::new(job), script }).await
}

pub async fn estimate(exchange: &mut Exchange<'_>, job: NewJob) -> Result<Forecast, Failure> {
    let caller = exchange.caller.clone();
    let rehearsed = exchange.work(move |shared, snapshot| {
        let past = shared.store.recall(&dependency_references([&job.dependency]))?;
        Rehearsal::estimate(&snapshot.state, snapshot.counters, now(), &caller, job, &past)
    });
    let prospect = rehearsed.await?;
    // The id is printed, so no real job may get it.
    let id = exchange.commit(Operation::TakeJobId).await?;
    Ok(Forecast {
        id,
        start: prospect.start,
        cpus: prospect.cpus,
        nodes: prospect.nodes,
        partition: prospect.partition,
    })
}

pub async fn reconfigure(shared: &Arc<Shared>, caller: Arc<Caller>) -> Result<Vec<String>, Failure> {
    let path = shared.config_path.clone();
    let loaded = tokio::task::spawn_blocking(move || config::load(&path))
        .await
        .map_err(|error| Failure::other(error.to_string()))?;
    let loaded = loaded
        .map_err(|error| FailureKind::Other(error.to_string()).because("the old configuration is still in force"))?;
    shared.callers.expire();
    let (config, shown) = (Arc::new(loaded.config), Arc::new(loaded.shown));
    let operation = Operation::Reconfigure { config, shown, warnings: loaded.warnings };
    shared.perform(Command::new(caller, operation)).await?.try_into()
}

pub async fn edit_reservation(exchange: &mut Exchange<'_>, edit: ReservationEdit) -> Result<Name, Failure> {
    if let ReservationEdit::Create(_, settings) | ReservationEdit::Update(_, settings) = &edit
        && let Some(ListEdit::Set(names) | ListEdit::Add(names)) = settings.users.clone()
    {
        let exists = |name: &str| name.parse::<u32>().is_ok() || directory::has_user(name);
        let unknown =
            exchange.work(move |_, _| Ok(names.into_iter().find(|name| !exists(name.trim_start_matches('-')))));
        if let Some(name) = unknown.await? {
            return Err(Failure::invalid_user(format!("the controller's host has no user {name}")));
        }
    }
    exchange.commit(Operation::EditReservation(Box::new(edit))).await
}
