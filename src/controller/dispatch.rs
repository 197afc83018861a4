//! Each request to its answer: from a snapshot, from history, or through the loop.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::changes::{act, edit_reservation, estimate, heed_replicate, reconfigure, set_crontab, submit, take_over};
use super::exchange::Exchange;
use super::reply::{pack_last, pack_part, send};
use super::shared::{lock, now, record};
use super::{access, accounts, import, membership, queries, tokens, watch};
use crate::engine::Operation;
use crate::model::accounts::AccountsEdit;
use crate::model::edits::{MembershipEdit, NodeEdit, PartitionEdit, ReservationEdit};
use crate::model::{Failure, FailureKind};
use crate::protocol::accounts::AccountsQuery;
use crate::protocol::requests::*;
use crate::store::Row;

pub async fn dispatch(mut exchange: Exchange<'_>, request: Request) -> io::Result<()> {
    let (name, began) = (request.name(), Instant::now());
    let waits = matches!(request, Request::WatchJob(_) | Request::CreateStep(_));
    tracing::debug!("{}@{} asks for {name}", exchange.caller.user.name, exchange.host);
    let allowed = match &exchange.shared.lead {
        Some(lead) if !lead.is_current() => Err(FailureKind::Unreachable.because("the leader has lost its majority")),
        _ => access::check(&exchange.shared.snapshot.load().state, &exchange.caller, &request),
    };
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
        Request::Ping(_) => exchange.finish::<Ping>(Ok(queries::pong(shared))).await,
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
        Request::ReadEnvironment(asked) => {
            exchange
                .query::<ReadEnvironment>(move |shared, snapshot| {
                    queries::environment(shared, &snapshot.state, &caller, &asked.0)
                })
                .await
        }
        Request::AccountsQuery(query) => {
            exchange
                .query::<AccountsQuery>(move |_, snapshot| accounts::answer(&snapshot.state, &caller, *query, now()))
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
        Request::ListBriefly(asked) => {
            exchange.list(move |shared, snapshot| queries::listed(shared, snapshot, caller, asked.0)).await
        }
        Request::ListQueue(asked) => {
            exchange.list(move |shared, snapshot| queries::queue(shared, snapshot, caller, *asked)).await
        }
        Request::ListStarts(asked) => exchange.list(move |shared, _| queries::starts(shared, caller, asked.0)).await,
        Request::ListHistory(asked) => {
            exchange.list(move |shared, snapshot| queries::history(shared, snapshot, caller, *asked)).await
        }
        Request::ShowPlan(_) => exchange.query::<ShowPlan>(move |shared, _| queries::plan_ahead(shared, &caller)).await,
        Request::Explain(asked) => {
            exchange
                .query::<Explain>(move |shared, snapshot| queries::explain(shared, snapshot, &caller, &asked.0))
                .await
        }
        Request::ReadTrail(asked) => {
            exchange.list(move |shared, snapshot| Ok(queries::trail(shared, snapshot, caller, *asked))).await
        }
        Request::MembershipEdit(edit) => {
            let done = membership::edit(exchange, *edit).await;
            exchange.finish::<MembershipEdit>(done).await
        }
        Request::SetLogLevel(asked) => exchange.change::<SetLogLevel>(Operation::SetLogLevel(*asked)).await,
        Request::ReadCrontab(asked) => {
            exchange.finish::<ReadCrontab>(queries::crontab(&shared.snapshot().state, &caller, asked.0)).await
        }
        Request::SetCrontab(asked) => {
            let messages = set_crontab(exchange, *asked).await;
            exchange.finish::<SetCrontab>(messages).await
        }
        Request::Adopt(_) => exchange.finish::<Adopt>(Err(Failure::other("only a node's own agent can do that"))).await,
        Request::Backup(_) => back_up(exchange).await,
        Request::Import(slice) => {
            let remarks = import::import(exchange, *slice).await;
            exchange.finish::<Import>(remarks).await
        }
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
            Ok(failures) => send(exchange.stream, &pack_part(exchange.version, &failures, true)).await,
            Err(failure) => exchange.finish::<ActOnJobs>(Err(failure)).await,
        },
        Request::NodeEdit(edit) => exchange.change::<NodeEdit>(Operation::EditNodes(*edit)).await,
        Request::PartitionEdit(edit) => exchange.change::<PartitionEdit>(Operation::EditPartition(*edit)).await,
        Request::ReservationEdit(edit) => {
            let name = edit_reservation(exchange, *edit).await;
            exchange.finish::<ReservationEdit>(name).await
        }
        Request::AccountsEdit(edit) => exchange.change::<AccountsEdit>(Operation::EditAccounts(*edit)).await,
        Request::CreateToken(asked) => {
            exchange
                .query::<CreateToken>(move |_, snapshot| tokens::create(&snapshot.state.config, &caller, &asked))
                .await
        }
        Request::WithToken(_) => exchange.finish::<WithToken>(Err(Failure::other("a request takes one token"))).await,
        Request::Identify(_) => {
            let cluster = shared.snapshot().state.config.cluster_name.clone();
            exchange.finish::<Identify>(Ok(Identified { user: caller.user.clone(), cluster })).await
        }
        Request::Reconfigure(_) => {
            let answered =
                exchange.finish::<Reconfigure>(reconfigure(shared, caller, exchange.host.clone()).await).await;
            heed_replicate(shared);
            answered
        }
        Request::ListControllers(_) => exchange.finish::<ListControllers>(Ok(shared.controllers())).await,
        Request::TakeOver(asked) => exchange.finish::<TakeOver>(take_over(shared, asked.0).await).await,
        Request::Recover(_) => {
            let failure = FailureKind::Other("a controller is serving the cluster".into());
            exchange.finish::<Recover>(Err(failure.because("nothing is to be recovered"))).await
        }
        Request::Shutdown(_) => {
            let answered = exchange.finish::<Shutdown>(Ok(())).await;
            shared.shutdown.notify_one();
            answered
        }
    }
}

async fn back_up(exchange: &mut Exchange<'_>) -> io::Result<()> {
    let (shared, (sender, mut frames)) = (exchange.shared.clone(), tokio::sync::mpsc::channel(1));
    let version = exchange.version;
    tokio::task::spawn_blocking(move || {
        let exported = shared.store.export(|rows| sender.blocking_send(pack_part(version, &rows, false)).is_ok());
        sender.blocking_send(pack_last(version, exported.map(|()| Vec::<Row>::new()).map_err(Failure::from))).ok();
    });
    while let Some(frame) = frames.recv().await {
        send(exchange.stream, &frame).await?;
    }
    Ok(())
}
