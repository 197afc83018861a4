//! Changes that take some work before they enter the loop: a digest, a rehearsal, a file read or a look-up.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::exchange::Exchange;
use super::plugins::{self, Ruling};
use super::shared::{Input, Shared, now, stopping};
use super::{actions, replication, settings};
use crate::config::Sources;
use crate::directory;
use crate::engine::{Command, Operation, Script, dependency_references};
use crate::model::edits::{JobEdit, JobFilter, ListEdit, NewJob, ReservationEdit};
use crate::model::{Bytes, Caller, Context, Failure, FailureKind, JobKind, JobRef, Name};
use crate::protocol::requests::{ActOnJobs, Forecast, SetCrontab, Submit, Submitted};
use crate::scheduler::Rehearsal;

pub async fn submit(exchange: &mut Exchange<'_>, asked: Submit) -> Result<Submitted, Failure> {
    let Submit { token, mut job, mut batch } = asked;
    let kind = job.spec.kind;
    if batch.is_some() != (kind == JobKind::Batch) || (job.array.is_some() && kind != JobKind::Batch) {
        return Err(Failure::other("a batch job needs a script, and no other job takes one or can be an array"));
    }
    if job.array.is_some() && !job.followers.is_empty() {
        return Err(FailureKind::BadArray.because("a heterogeneous job cannot be an array"));
    }
    if job.followers.iter().chain([&job.spec]).any(|spec| spec.cron().is_some()) {
        return Err(Failure::other("only scrontab makes jobs that recur"));
    }
    let Ruling { messages, granted } =
        plugins::vet_job(exchange.asker(), &exchange.caller, &mut job, &mut batch).await?;
    let operation = Operation::Submit { token, job: Box::new(job), script: batch.map(Script::new) };
    match exchange.commit_with(operation, granted).await {
        Ok(submitted) => Ok(Submitted { messages, ..submitted }),
        Err(failure) => Err(Failure { messages, ..failure }),
    }
}

pub async fn set_crontab(exchange: &mut Exchange<'_>, asked: SetCrontab) -> Result<Vec<String>, Failure> {
    let owner = match asked.owner {
        Some((uid, gid)) => exchange.shared.callers.find(uid, gid).await?,
        None => exchange.caller.clone(),
    };
    let (mut jobs, mut all) = (Vec::new(), Ruling::default());
    for Submit { token, mut job, mut batch } in asked.jobs {
        let mut ruling = plugins::vet_job(exchange.asker(), &owner, &mut job, &mut batch).await?;
        all.messages.append(&mut ruling.messages);
        all.granted.append(&mut ruling.granted);
        jobs.push((token, job, Script::new(batch.ok_or_else(|| Failure::other("an entry needs a script"))?)));
    }
    let operation = Operation::SetCrontab { owner, text: asked.text, jobs };
    exchange.commit_with(operation, all.granted).await.map(|()| all.messages)
}

/// Returns the jobs on which it failed.
pub async fn act(exchange: &mut Exchange<'_>, asked: ActOnJobs) -> Result<Vec<(JobRef, Failure)>, Failure> {
    let Some(vetted) = plugins::vet_action(exchange.asker(), &asked).await? else {
        return actions::act(exchange, asked).await;
    };
    let mut failures = vetted.refused;
    for (number, (jobs, action, granted)) in (0..).zip(vetted.allowed) {
        let part = ActOnJobs {
            token: asked.token.wrapping_add(number),
            filter: JobFilter { jobs, ..asked.filter.without_jobs() },
            action,
        };
        failures.extend(exchange.commit_with::<Vec<_>>(Operation::Act(Box::new(part)), granted).await?);
    }
    // As when the filter is applied in the loop, a job that it only finds may be in any state.
    failures.retain(|(_, failure)| !asked.filter.jobs.is_empty() || !failure.is_about_state());
    Ok(failures)
}

pub async fn estimate(exchange: &mut Exchange<'_>, mut job: NewJob) -> Result<Forecast, Failure> {
    // The request has no script, and a site's rules tell a batch job by its having one.
    let mut batch =
        (job.spec.kind == JobKind::Batch).then(|| (Bytes::from(b"#!/bin/sh\n".to_vec()), Context::default()));
    let granted = plugins::vet_job(exchange.asker(), &exchange.caller, &mut job, &mut batch).await?.granted;
    // A rehearsal has only the caller's own rights.
    job.priority.take_if(|priority| granted.contains(&JobEdit::Priority(*priority)));
    if granted.contains(&JobEdit::Nice(job.spec.nice)) {
        job.spec.nice = job.spec.nice.max(0);
    }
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

pub async fn reconfigure(shared: &Arc<Shared>, caller: Arc<Caller>, host: Name) -> Result<Vec<String>, Failure> {
    // What the loop has last taken is what has to be kept last.
    let _turn = shared.reconfiguring.lock().await;
    let (path, name, is_alone) = (shared.config_path.clone(), shared.name.clone(), shared.lead.is_none());
    let read = tokio::task::spawn_blocking(move || {
        let (loaded, sources) = Sources::read(&path)?;
        if is_alone && loaded.config.controller.replicates {
            replication::own_host(&loaded.config.controller.hosts, name.as_ref())?;
        }
        anyhow::Ok((settings::fit_to_host(loaded, &path), sources))
    });
    let (loaded, sources) = (read.await.map_err(|error| Failure::other(error.to_string()))?)
        .map_err(|error| FailureKind::Other(error.to_string()).because("the old configuration is still in force"))?;
    shared.callers.expire();
    let (config, shown) = (Arc::new(loaded.config), Arc::new(loaded.shown));
    let operation = Operation::Reconfigure { config, shown, warnings: loaded.warnings };
    let mut command = Command::new(caller, operation);
    command.host = host;
    let mut warnings: Vec<String> = shared.perform(command).await?.try_into()?;
    if let Some(lead) = &shared.lead {
        let (kept, outcome) = oneshot::channel();
        shared.tell_loop(Input::KeepConfiguration(Box::new(sources.clone()), kept));
        outcome.await.map_err(|_| stopping())??;
        let differing = lead.differing_from(&sources).await;
        if !differing.is_empty() {
            let (leader, differing) = (lead.host(), differing.join(", "));
            warnings.push(format!("the files on {leader}, which leads, are in force; those on {differing} differ"));
        }
    }
    Ok(warnings)
}

/// To be called once a reconfigure has been answered, since turning replication on closes every connection.
pub fn heed_replicate(shared: &Shared) {
    if shared.lead.is_none() && shared.snapshot().state.config.controller.replicates {
        shared.turn_to_replication.notify_one();
    }
}

pub async fn take_over(shared: &Shared, position: u32) -> Result<(), Failure> {
    let alone =
        "this controller works alone; `replicate` in SlurmctldParameters, with three SlurmctldHost lines, adds more";
    let lead = shared.lead.as_ref().ok_or_else(|| FailureKind::Other("No backup controller".into()).because(alone))?;
    lead.hand_to(position as usize).await
}

pub async fn edit_reservation(exchange: &mut Exchange<'_>, edit: ReservationEdit) -> Result<Name, Failure> {
    if let ReservationEdit::Create(_, settings) | ReservationEdit::Update(_, settings) = &edit
        && let Some(ListEdit::Set(names) | ListEdit::Add(names)) = settings.users.clone()
    {
        let exists = |name: &str| name.parse::<u32>().is_ok() || directory::has_user(name);
        let unknown =
            exchange.work(move |_, _| Ok(names.into_iter().find(|name| !exists(name.trim_start_matches(['+', '-'])))));
        if let Some(name) = unknown.await? {
            return Err(Failure::invalid_user(format!("the controller's host has no user {name}")));
        }
    }
    exchange.commit(Operation::EditReservation(Box::new(edit))).await
}
