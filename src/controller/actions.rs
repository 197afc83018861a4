//! Actions on many jobs. They go through the loop in slices, so that other people's requests get in between.

use std::cmp::Reverse;
use std::sync::Arc;

use super::exchange::Exchange;
use crate::engine::Operation;
use crate::model::edits::{JobAction, JobFilter};
use crate::model::{Caller, Failure, IndexSet, Job, JobRef, Sieve};
use crate::protocol::client;
use crate::protocol::requests::ActOnJobs;
use crate::scheduler::State;

/// So many jobs take the loop and the store some tens of milliseconds.
const SLICE: usize = 2000;

type Failures = Vec<(JobRef, Failure)>;

pub async fn act(exchange: &mut Exchange<'_>, mut asked: ActOnJobs) -> Result<Failures, Failure> {
    let named = std::mem::take(&mut asked.filter.jobs);
    let slices = named.chunks(SLICE).chain(named.is_empty().then_some(&[][..]));
    let mut failures = Vec::new();
    // A retry makes the same slices with the same tokens, so each is applied once.
    for (number, jobs) in (0..).zip(slices) {
        let slice = for_jobs(&asked, jobs, asked.token.wrapping_add(number));
        thin_out(exchange, &slice).await?;
        failures.extend(exchange.commit::<Failures>(Operation::Act(slice)).await?);
    }
    Ok(failures)
}

fn for_jobs(asked: &ActOnJobs, jobs: &[JobRef], token: u64) -> Box<ActOnJobs> {
    let filter = JobFilter { jobs: jobs.to_vec(), ..asked.filter.clone() };
    Box::new(ActOnJobs { token, filter, action: asked.action.clone() })
}

/// A filter or an array's id may stand for any number of records. If doing the action twice is as good as once, most
/// of them get it ahead of the request itself, which then finds little to do and says what failed.
async fn thin_out(exchange: &mut Exchange<'_>, asked: &ActOnJobs) -> Result<(), Failure> {
    let is_repeatable = matches!(asked.action, JobAction::Cancel | JobAction::Hold { .. } | JobAction::Release);
    if !is_repeatable || !may_be_large(&exchange.shared.snapshot().state, &asked.filter) {
        return Ok(());
    }
    let (caller, filter) = (exchange.caller.clone(), asked.filter.clone());
    let ahead = exchange.work(move |_, snapshot| Ok(all_but_the_last(&snapshot.state, &caller, filter))).await?;
    for jobs in ahead.chunks(SLICE) {
        let slice = for_jobs(asked, jobs, client::token());
        exchange.commit::<Failures>(Operation::Act(slice)).await?;
    }
    Ok(())
}

fn may_be_large(state: &State, filter: &JobFilter) -> bool {
    if filter.jobs.is_empty() {
        return state.job_count() > SLICE;
    }
    filter.jobs.iter().flat_map(|reference| state.named(reference)).nth(SLICE).is_some()
}

/// Waiting jobs come first and the newest first, so that no slice makes room for a job of a later one, or ends its parent.
/// One record is left to each reference, which would otherwise name nothing by the time it is its turn.
fn all_but_the_last(state: &State, caller: &Caller, mut filter: JobFilter) -> Vec<JobRef> {
    let named = std::mem::take(&mut filter.jobs);
    let sieve = Sieve::new(filter);
    let in_order = |jobs: &mut dyn Iterator<Item = &Arc<Job>>, tasks: Option<&IndexSet>| {
        let mut jobs: Vec<_> = jobs.filter(|job| sieve.accepts(job) && state.may_manage(caller, job)).collect();
        jobs.sort_by_key(|job| (!job.is_pending(), Reverse(job.id)));
        jobs.pop();
        let named_part = |job: &Job| job.tasks().map(|own| tasks.map_or(own.clone(), |tasks| own.intersection(tasks)));
        jobs.into_iter().map(|job| JobRef { id: job.family(), tasks: named_part(job) }).collect::<Vec<_>>()
    };
    let ahead: Vec<_> = if named.is_empty() {
        in_order(&mut state.jobs(), None)
    } else {
        named.iter().flat_map(|each| in_order(&mut state.named(each), each.tasks.as_ref())).collect()
    };
    if ahead.len() < SLICE { Vec::new() } else { ahead }
}
