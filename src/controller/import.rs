//! One slice of an import, on its way into the loop.

use std::sync::Arc;

use super::exchange::Exchange;
use super::shared::now;
use crate::engine::{Operation, Script};
use crate::model::Failure;
use crate::model::import::{Import, Remark};
use crate::scheduler::Scheduler;

pub async fn import(exchange: &mut Exchange<'_>, mut slice: Import) -> Result<Vec<Remark>, Failure> {
    if slice.dry_run {
        let caller = exchange.caller.clone();
        let rehearsal = exchange.work(move |shared, snapshot| {
            let past = shared.store.recall(&slice.references())?;
            Scheduler::rehearse_import(&snapshot.state, now(), &caller, slice, &past)
        });
        return rehearsal.await;
    }
    let operation = exchange.work(move |_, _| {
        let mut scripts = Vec::new();
        for (job, batch) in slice.waiting.iter_mut().zip(std::mem::take(&mut slice.scripts)) {
            let script = Script::new(batch);
            job.payload = Some(Arc::new(script.payload()));
            scripts.push(script);
        }
        Ok(Operation::Import(Box::new(slice), scripts))
    });
    let operation = operation.await?;
    exchange.commit(operation).await
}
