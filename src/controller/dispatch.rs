//! Each request to its answer: from a snapshot, from history, or through the loop.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::engine::Engine;
use super::reply::{Duplex, pack_last, pack_part, send};
use super::shared::{Shared, Snapshot, lock, now, record};
use super::users::Allowance;
use super::{access, accounts, queries, watch};
use crate::config;
use crate::model::edits::{JobAction, JobEdit, NewJob};
use crate::model::{Caller, Dependency, Failure, FailureKind, JobId, JobKind, JobRef, Payload, codec};
use crate::protocol::requests::*;
use crate::scheduler::{Rehearsal, Submission};
use crate::store::Blob;

/// Besides its script and environment. A job's record is kept in memory and sent with every listing.
const LARGEST_JOB: usize = 2 << 20;

/// One request being answered.
pub struct Exchange<'a> {
    pub shared: &'a Arc<Shared>,
    pub caller: Arc<Caller>,
    pub allowance: &'a Allowance,
    pub stream: &'a mut dyn Duplex,
    pub is_relayed: bool,
}

pub async fn dispatch(mut exchange: Exchange<'_>, request: Request) -> io::Result<()> {
    let (name, began) = (request.name(), Instant::now());
    let waits = matches!(request, Request::WatchJob(_) | Request::CreateStep(_));
    let allowed = access::check(&exchange.shared.snapshot.load().state, &exchange.caller, &request);
    match allowed {
        Ok(()) => answer(&mut exchange, request).await?,
        Err(failure) => exchange.finish::<Ping>(Err(failure)).await?,
    }
    let taken = if waits { Default::default() } else { began.elapsed() };
    let mut meters = lock(&exchange.shared.meters);
    record(meters.requests.entry(name).or_default(), taken);
    record(meters.users.entry(exchange.caller.user.clone()).or_default(), taken);
    Ok(())
}

async fn answer(exchange: &mut Exchange<'_>, request: Request) -> io::Result<()> {
    let (shared, caller) = (exchange.shared, exchange.caller.clone());
    match request {
        Request::Ping(_) => exchange.finish::<Ping>(Ok(queries::pong(&shared.snapshot()))).await,
        Request::Locate(locate) => exchange.finish::<Locate>(queries::locate(shared, &locate.0)).await,
        Request::Attach(_) => {
            exchange.finish::<Attach>(Err(Failure::other("a step is attached to through the caller's own host"))).await
        }
        Request::ShowConfig(_) => exchange.finish::<ShowConfig>(Ok(queries::shown_config(shared))).await,
        Request::Diagnose(asked) => {
            exchange
                .query::<Diagnose>(move |shared, snapshot| {
                    Ok(queries::diagnostics(shared, snapshot, &caller, asked.reset))
                })
                .await
        }
        Request::ListNodes(_) => {
            exchange
                .query::<ListNodes>(move |shared, snapshot| queries::cluster(shared, &snapshot.state, &caller))
                .await
        }
        Request::ListReservations(_) => {
            exchange.finish::<ListReservations>(Ok(queries::reservations(&shared.snapshot().state, &caller))).await
        }
        Request::ListLicenses(_) => {
            exchange.finish::<ListLicenses>(Ok(queries::licenses(&shared.snapshot().state))).await
        }
        Request::ReadScript(asked) => {
            exchange
                .query::<ReadScript>(move |shared, snapshot| {
                    queries::script(shared, &snapshot.state, &caller, &asked.0)
                })
                .await
        }
        Request::AccountsQuery(query) => {
            exchange
                .query::<crate::protocol::accounts::AccountsQuery>(move |_, snapshot| {
                    accounts::answer(&snapshot.state, &caller, *query, now())
                })
                .await
        }
        Request::ListPriorities(asked) => {
            exchange
                .list(move |_, snapshot| {
                    Ok(queries::in_parts(accounts::priorities(&snapshot.state, &caller, *asked), Ok))
                })
                .await
        }
        Request::ListJobs(asked) => match queries::one_live_job(&shared.snapshot().state, &caller, &asked) {
            Some(views) => exchange.finish::<ListJobs>(Ok(views)).await,
            None => exchange.list(move |shared, snapshot| queries::jobs(shared, snapshot, caller, *asked)).await,
        },
        Request::ListHistory(asked) => {
            exchange.list(move |shared, snapshot| queries::history(shared, snapshot, caller, *asked)).await
        }
        Request::ShowPlan(_) => {
            exchange.query::<ShowPlan>(move |_, snapshot| queries::plan(&snapshot.state, &caller, now())).await
        }
        Request::Explain(asked) => {
            exchange
                .query::<Explain>(move |shared, snapshot| queries::explain(shared, snapshot, &caller, &asked.0))
                .await
        }
        Request::Backup(_) => back_up(exchange).await,
        Request::WatchJob(asked) => watch::watch_job(exchange, &asked).await,
        Request::CreateStep(asked) => watch::create_step(exchange, Arc::from(asked)).await,
        Request::Estimate(asked) => {
            let forecast = estimate(exchange, asked.0).await;
            exchange.finish::<Estimate>(forecast).await
        }
        Request::Submit(asked) => {
            let submitted = submit(exchange, *asked).await;
            exchange.finish::<Submit>(submitted).await
        }
        Request::ActOnJobs(asked) => match act(exchange, *asked).await {
            Ok(failures) => send(exchange.stream, &pack_part(&failures, true)).await,
            Err(failure) => exchange.finish::<ActOnJobs>(Err(failure)).await,
        },
        Request::NodeEdit(edit) => {
            exchange
                .change::<crate::model::edits::NodeEdit>(move |engine| engine.scheduler.edit_nodes(&caller, *edit))
                .await
        }
        Request::PartitionEdit(edit) => {
            exchange
                .change::<crate::model::edits::PartitionEdit>(move |engine| {
                    engine.scheduler.edit_partition(&caller, *edit)
                })
                .await
        }
        Request::ReservationEdit(edit) => {
            exchange
                .change::<crate::model::edits::ReservationEdit>(move |engine| {
                    engine.scheduler.edit_reservation(&caller, *edit)
                })
                .await
        }
        Request::AccountsEdit(edit) => {
            exchange
                .change::<crate::model::accounts::AccountsEdit>(move |engine| {
                    engine.scheduler.edit_accounts(&caller, *edit)
                })
                .await
        }
        Request::Reconfigure(_) => exchange.finish::<Reconfigure>(reconfigure(shared, caller).await).await,
        Request::Shutdown(_) => {
            let answered = exchange.finish::<Shutdown>(Ok(())).await;
            shared.shutdown.notify_one();
            answered
        }
    }
}

impl Exchange<'_> {
    pub async fn finish<A: Ask>(&mut self, result: Result<A::Answer, Failure>) -> io::Result<()> {
        send(self.stream, &pack_last(result)).await
    }

    /// Runs work that may be slow on a thread, in the caller's turn.
    pub async fn work<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Arc<Shared>, &Arc<Snapshot>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (_turn, shared) = (self.allowance.queries.acquire().await, self.shared.clone());
        let done = tokio::task::spawn_blocking(move || work(&shared, &shared.snapshot())).await;
        done.unwrap_or_else(|_| Err(FailureKind::Unreachable.because("the controller is stopping")))
    }

    /// Has the loop apply an event in the caller's turn, and waits for its commit.
    pub async fn commit<T: Send + 'static>(
        &mut self,
        event: impl FnOnce(&mut Engine) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _turn = self.allowance.changes.acquire().await;
        self.shared.change(event).await
    }

    async fn query<A: Ask>(
        &mut self,
        query: impl FnOnce(&Arc<Shared>, &Arc<Snapshot>) -> Result<A::Answer, Failure> + Send + 'static,
    ) -> io::Result<()> {
        let frame = self.work(|shared, snapshot| Ok(pack_last(query(shared, snapshot)))).await;
        send(self.stream, &frame.unwrap_or_else(|failure| pack_last::<()>(Err(failure)))).await
    }

    async fn change<A: Ask<Answer: Send + 'static>>(
        &mut self,
        event: impl FnOnce(&mut Engine) -> Result<A::Answer, Failure> + Send + 'static,
    ) -> io::Result<()> {
        let result = self.commit(event).await;
        self.finish::<A>(result).await
    }

    /// Each part is made only when the one before has been taken, so a slow reader costs no memory and no thread.
    async fn list<T: Serialize + 'static>(
        &mut self,
        open: impl FnOnce(&Arc<Shared>, &Arc<Snapshot>) -> Result<queries::Parts<T>, Failure> + Send + 'static,
    ) -> io::Result<()> {
        fn next<T: Serialize>(mut parts: queries::Parts<T>) -> Result<(Vec<u8>, Option<queries::Parts<T>>), Failure> {
            let (items, is_last) = parts()?;
            Ok((pack_part(&items, is_last), (!is_last).then_some(parts)))
        }
        let mut made = self.work(|shared, snapshot| next(open(shared, snapshot)?)).await;
        loop {
            let (frames, rest) = made.unwrap_or_else(|failure| (pack_last::<()>(Err(failure)), None));
            send(self.stream, &frames).await?;
            let Some(parts) = rest else { return Ok(()) };
            made = self.work(|_, _| next(parts)).await;
        }
    }
}

fn parents(dependency: &Dependency) -> impl Iterator<Item = JobId> {
    dependency.clauses.iter().filter_map(|clause| Some(clause.condition.parent()?.job))
}

fn check_size(part: &impl Serialize) -> Result<(), Failure> {
    let too_large = || {
        Failure::other(format!(
            "a job's options may take {} MiB in all, besides its script and environment",
            LARGEST_JOB >> 20
        ))
    };
    (codec::encode(part).len() <= LARGEST_JOB).then_some(()).ok_or_else(too_large)
}

async fn submit(exchange: &mut Exchange<'_>, Submit { token, job, batch }: Submit) -> Result<Submitted, Failure> {
    check_size(&job)?;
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

async fn estimate(exchange: &mut Exchange<'_>, job: NewJob) -> Result<Forecast, Failure> {
    check_size(&job)?;
    let caller = exchange.caller.clone();
    let rehearsed = exchange.work(move |shared, snapshot| {
        let past = shared.store.recall(&parents(&job.dependency).map(JobRef::from).collect::<Vec<_>>())?;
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

async fn act(exchange: &mut Exchange<'_>, asked: ActOnJobs) -> Result<Vec<(JobRef, Failure)>, Failure> {
    check_size(&asked.action)?;
    let caller = exchange.caller.clone();
    let mut ids = Vec::new();
    if let JobAction::Update(edits) = &asked.action {
        ids.extend(
            edits
                .iter()
                .filter_map(|edit| if let JobEdit::Dependency(each) = edit { Some(each) } else { None })
                .flat_map(parents),
        );
    }
    let acted = exchange.commit(move |engine| {
        let state = engine.scheduler.state();
        let ended: Vec<_> =
            asked.filter.jobs.iter().filter(|each| state.named(each).next().is_none()).cloned().collect();
        let mut past = engine.recall(ids)?;
        past.extend(engine.shared.store.recall(&ended)?);
        Ok(engine.scheduler.act(&caller, asked.token, &asked.filter, &asked.action, &past))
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

async fn back_up(exchange: &mut Exchange<'_>) -> io::Result<()> {
    let (shared, (sender, mut frames)) = (exchange.shared.clone(), tokio::sync::mpsc::channel(1));
    tokio::task::spawn_blocking(move || {
        let exported = shared.store.export(|rows| sender.blocking_send(pack_part(&rows, false)).is_ok());
        sender.blocking_send(pack_last(exported.map(|()| Vec::<crate::store::Row>::new()).map_err(Failure::from))).ok();
    });
    while let Some(frame) = frames.recv().await {
        send(exchange.stream, &frame).await?;
    }
    Ok(())
}
