//! Actions on many jobs. They go through the loop in slices, so that other people's requests get in between.

use std::cmp::Reverse;
use std::sync::Arc;

use super::exchange::Exchange;
use crate::engine::Operation;
use crate::model::edits::{JobAction, JobFilter};
use crate::model::{Caller, Failure, FailureKind, IndexSet, Job, JobRef, Sieve, codec};
use crate::protocol::client;
use crate::protocol::requests::ActOnJobs;
use crate::scheduler::{MOST_DEMOTED, State};

/// So many jobs, or so many bytes of new values, take the loop and the store some tens of milliseconds.
const SLICE_JOBS: usize = 2000;
const SLICE_BYTES: usize = 4 << 20;
/// So many ranges of tasks take as long as one job.
const RANGES_TO_A_JOB: usize = 64;

type Failures = Vec<(JobRef, Failure)>;

pub async fn act(exchange: &mut Exchange<'_>, asked: ActOnJobs) -> Result<Failures, Failure> {
    let most = jobs_in_a_slice(&asked.action);
    if !may_be_large(&exchange.shared.snapshot().state, &asked, most) {
        return exchange.commit(Operation::Act(Box::new(asked))).await;
    }
    let (caller, asked) = (exchange.caller.clone(), Arc::new(asked));
    let request = asked.clone();
    let plan = exchange.work(move |_, snapshot| Plan::new(&snapshot.state, &caller, &request)).await?;

    let mut failures = Vec::new();
    let named = plan.parts.as_ref().map_or(&asked.filter.jobs, |parts| &parts.named);
    for (number, jobs) in (0..).zip(slices(named, most)) {
        for _ in 0..plan.repeats {
            exchange.commit::<Failures>(slice(&asked, jobs, client::token())).await?;
        }
        // A retry makes the same slices of the request's own list, so each is applied once. Parts may differ by then.
        let token = if plan.parts.is_some() { client::token() } else { asked.token.wrapping_add(number) };
        failures.extend(exchange.commit::<Failures>(slice(&asked, jobs, token)).await?);
    }
    match plan.parts {
        Some(parts) => exchange.work(move |_, _| Ok(parts.as_asked(&asked.filter, failures))).await,
        None if asked.filter.jobs.is_empty() => exchange.commit(slice(&asked, &[], asked.token)).await,
        None => Ok(failures),
    }
}

fn jobs_in_a_slice(action: &JobAction) -> usize {
    match action {
        JobAction::Top => 1,
        JobAction::Update(edits) => (SLICE_BYTES / codec::encode(edits).len()).clamp(1, SLICE_JOBS),
        _ => SLICE_JOBS,
    }
}

fn may_be_large(state: &State, ActOnJobs { filter, action, .. }: &ActOnJobs, most: usize) -> bool {
    if filter.jobs.is_empty() || *action == JobAction::Top {
        return state.job_count() > most;
    }
    slices(&filter.jobs, most).nth(1).is_some() || filter.jobs.iter().flat_map(|it| state.named(it)).nth(most).is_some()
}

fn slices(mut rest: &[JobRef], most: usize) -> impl Iterator<Item = &[JobRef]> {
    std::iter::from_fn(move || {
        let mut weight = 0;
        let fits = |job: &&JobRef| {
            weight += 1 + job.tasks.as_ref().map_or(0, |tasks| tasks.ranges().len()) / RANGES_TO_A_JOB;
            weight <= most
        };
        let count = rest.iter().take_while(fits).count().max(1);
        rest.split_off(..count)
    })
}

fn slice(asked: &ActOnJobs, jobs: &[JobRef], token: u64) -> Operation {
    let filter = JobFilter { jobs: jobs.to_vec(), ..asked.filter.without_jobs() };
    Operation::Act(Box::new(ActOnJobs { token, filter, action: asked.action.clone() }))
}

struct Plan {
    /// `None` if the request is sliced as it stands.
    parts: Option<Parts>,
    /// How often each slice is applied ahead of time. One `Top` gets past only so many jobs.
    repeats: usize,
}

impl Plan {
    fn new(state: &State, caller: &Caller, ActOnJobs { filter, action, .. }: &ActOnJobs) -> Result<Self, Failure> {
        state.check_reach(caller, filter, action)?;
        // Only these reach waiting jobs, of which there may be any number, and do not depend on their order.
        let is_divisible =
            matches!(action, JobAction::Update(_) | JobAction::Cancel | JobAction::Hold { .. } | JobAction::Release);
        let to_the_top = filter.jobs.iter().filter(|_| *action == JobAction::Top).flat_map(|each| state.named(each));
        let ahead = to_the_top.filter(|job| state.may_manage(caller, job)).map(|job| state.siblings_ahead(job).count());
        Ok(Self {
            parts: (is_divisible && action.is_safe_to_repeat()).then(|| Parts::of(state, caller, filter)),
            repeats: ahead.max().unwrap_or(0) / MOST_DEMOTED,
        })
    }
}

/// A filter, or an array's id, may stand for any number of records. This names each by itself.
struct Parts {
    named: Vec<JobRef>,
    /// For each, the position of the request's reference that it is a part of.
    origins: Vec<usize>,
}

impl Parts {
    fn of(state: &State, caller: &Caller, filter: &JobFilter) -> Self {
        let sieve = Sieve::new(filter.without_jobs());
        let mut parts = Vec::new();
        let mut add = |origin, job: &Job, tasks: Option<&IndexSet>| {
            // Waiting components are cancelled only together, so the leader stands for them all.
            let is_whole = filter.jobs.get(origin).is_none_or(|named| *named == job.family().into());
            if job.component().is_some() && job.is_pending() && is_whole {
                let whole = (Some((false, Reverse(job.id))), origin, job.id.into());
                return parts.extend((!job.is_follower()).then_some(whole));
            }
            let tasks = job.tasks().map(|own| tasks.map_or(own.clone(), |named| own.intersection(named)));
            parts.push((Some((!job.is_pending(), Reverse(job.id))), origin, JobRef::part_of(job, tasks)));
        };
        if filter.jobs.is_empty() {
            // Without a user in the filter, other people's jobs are not what was meant.
            let is_meant =
                |job: &Job| state.may_manage(caller, job) || (!filter.users.is_empty() && state.may_see(caller, job));
            state.jobs().filter(|job| sieve.accepts(job) && is_meant(job)).for_each(|job| add(0, job, None));
        }
        let mut gone = Vec::new();
        for (origin, reference) in filter.jobs.iter().enumerate() {
            let mut records = state.named(reference).peekable();
            if records.peek().is_none() {
                gone.push((None, origin, reference.clone()));
            }
            records.filter(|job| sieve.accepts(job)).for_each(|job| add(origin, job, reference.tasks.as_ref()));
        }
        parts.extend(gone);
        // Waiting jobs first and the newest first, so that no slice makes room for a later one's job, or ends its parent.
        parts.sort_by_key(|(rank, ..)| *rank);
        let (origins, named) = parts.into_iter().map(|(_, origin, part)| (origin, part)).unzip();
        Self { named, origins }
    }

    /// Turns the failures of parts, which come in their order, into those of the jobs as the request names them.
    fn as_asked(&self, filter: &JobFilter, mut failures: Failures) -> Failures {
        if filter.jobs.is_empty() {
            // A task that was struck from its array meanwhile has left no trace.
            failures.retain(|(_, failure)| !failure.is_about_state() && failure.kind != FailureKind::NoSuchJob);
            return failures;
        }
        let mut failures = failures.into_iter().peekable();
        let mut verdicts: Vec<Option<Result<(), Failure>>> = vec![None; filter.jobs.len()];
        // As in the loop: a success outweighs a task in the wrong state, and any other failure outweighs both.
        let weight =
            |result: &Result<(), Failure>| result.as_ref().map_or_else(|it| 2 * u8::from(!it.is_about_state()), |()| 1);
        for (part, &origin) in self.named.iter().zip(&self.origins) {
            let result = failures.next_if(|(failed, _)| failed == part).map_or(Ok(()), |(_, failure)| Err(failure));
            if verdicts[origin].as_ref().is_none_or(|so_far| weight(&result) > weight(so_far)) {
                verdicts[origin] = Some(result);
            }
        }
        filter.jobs.iter().zip(verdicts).filter_map(|(job, verdict)| Some((job.clone(), verdict?.err()?))).collect()
    }
}
