//! The queue, with the jobs that have just left it.

use std::sync::Arc;

use super::{PART, Parts};
use crate::controller::shared::{Shared, Snapshot, now};
use crate::model::edits::JobFilter;
use crate::model::{
    Bytes, Caller, Context, Failure, FailureKind, Job, JobId, JobRef, Payload, Sieve, Timestamp, codec,
};
use crate::protocol::requests::{ListJobs, ListQueue};
use crate::protocol::views::{JobView, Listed, PlannedStart, Queued, Summariser, Summary};
use crate::scheduler::{ExpectedRun, Forecast, State, TaskId};
use crate::store::HistoryKey;

/// Parts begin small, so that the command has work at once.
const FIRST_PART: usize = 200;
/// Summaries are small, so more of them fit a socket's buffer.
const SUMMARISED_PART: usize = 1000;

pub fn view(state: &State, job: Arc<Job>, now: Timestamp) -> JobView {
    ranked_view(state, state.priority(&job), job, now)
}

fn ranked_view(state: &State, priority: u32, job: Arc<Job>, now: Timestamp) -> JobView {
    let planned = planned_start(state, &job, now).map(Box::new);
    JobView { priority, reason: state.reason(&job, now), nodes: node_count(state, &job), planned, job }
}

fn planned_start(state: &State, job: &Job, now: Timestamp) -> Option<PlannedStart> {
    if job.eligible.is_none() || !job.is_pending() {
        return None;
    }
    if let Some(booking) = state.plan.booking(job.id) {
        let nodes = state.topology.names(booking.nodes.iter().map(|&(node, _)| node));
        return Some(PlannedStart { at: booking.start().map(|start| start.max(now)), nodes, tasks: Vec::new() });
    }
    let start = state.reservation(job.spec.reservation.as_ref()?)?.start;
    (start > now).then(|| PlannedStart { at: Some(start), ..PlannedStart::default() })
}

/// A waiting job is shown with more nodes than it asked for if its CPUs do not fit on so few.
fn node_count(state: &State, job: &Job) -> u32 {
    if let Some(run) = job.run() {
        return run.nodes.len() as u32;
    }
    let partition = job.partitions().first().and_then(|name| state.partition_index(name));
    let largest = partition.and_then(|partition| state.topology.most_cpus[partition]);
    let fewest = largest.map_or(0, |cpus| job.terms.requested.cpus.div_ceil(cpus.max(1).into()));
    fewest.max(job.terms.requested.nodes).max(1).try_into().unwrap_or(u32::MAX)
}

/// The live records that the filter's references touch, or all.
pub fn live<'a>(state: &'a State, filter: &'a JobFilter) -> Vec<&'a Arc<Job>> {
    if filter.jobs.is_empty() {
        return state.jobs().collect();
    }
    let mut jobs: Vec<_> = filter.jobs.iter().flat_map(|reference| state.named(reference)).collect();
    jobs.sort_unstable_by_key(|job| job.id);
    jobs.dedup_by_key(|job| job.id);
    jobs
}

/// The commonest question, which is too cheap to be worth a thread.
pub fn one_live_job(state: &State, caller: &Caller, asked: &ListJobs) -> Option<Vec<JobView>> {
    let [reference] = &asked.filter.jobs[..] else { return None };
    let job = state
        .job(reference.id)
        .filter(|job| !job.has_relatives() && reference.touches(job) && state.may_see(caller, job))?;
    Some(Sieve::new(asked.filter.clone()).accepts(job).then(|| view(state, job.clone(), now())).into_iter().collect())
}

/// The live jobs that a listing has yet to go through.
enum Unlisted {
    From(JobId),
    Named(std::vec::IntoIter<JobId>),
    None,
}

impl Unlisted {
    /// Fewer than `count` are the last.
    fn take<'a>(&mut self, state: &'a State, count: usize) -> Vec<&'a Arc<Job>> {
        match self {
            Self::From(first) => {
                let mut rest = state.jobs_from(*first);
                let taken = rest.by_ref().take(count).collect();
                *self = rest.next().map_or(Self::None, |next| Self::From(next.id));
                taken
            }
            Self::Named(ids) => ids.filter_map(|id| state.job(id)).take(count).collect(),
            Self::None => Vec::new(),
        }
    }
}

/// `Job::warm`, for what a listing reads besides.
fn warm(job: &Job) {
    let (spec, needs) = (&job.spec, &job.spec.needs);
    job.warm();
    let marks = [spec.name.is_heap_allocated(), spec.reservation.is_some(), spec.component.is_some()];
    let sizes = (needs.nodes, needs.memory.is_some(), needs.gres.first().map(|need| need.count), needs.licenses.len());
    std::hint::black_box((marks, sizes, spec.partitions.len(), job.dependency.clauses.len(), job.submitted));
}

/// The jobs of one part of a listing.
struct Part<'a> {
    state: &'a State,
    now: Timestamp,
    jobs: &'a mut dyn Iterator<Item = &'a Arc<Job>>,
}

impl Part<'_> {
    fn views(self) -> impl Iterator<Item = JobView> {
        let Self { state, now, jobs } = self;
        let mut priority = state.priorities();
        jobs.map(move |job| ranked_view(state, priority(job), job.clone(), now))
    }

    fn summarised(self, with_gres: bool) -> Vec<Queued> {
        let Self { state, now, jobs } = self;
        let (mut priority, mut queued, mut waiting) = (state.priorities(), Vec::new(), Summariser::new(with_gres));
        for job in jobs {
            if Summary::suits(job) && planned_start(state, job, now).is_none() {
                waiting.add(job, priority(job), state.reason(job, now), node_count(state, job));
            } else {
                queued.push(Queued::Whole(ranked_view(state, priority(job), job.clone(), now)));
            }
        }
        queued.push(Queued::Waiting(waiting.finish()));
        queued
    }
}

pub fn jobs(
    shared: &Arc<Shared>,
    snapshot: &Arc<Snapshot>,
    caller: Arc<Caller>,
    asked: ListJobs,
) -> Result<Parts<JobView>, Failure> {
    list(shared, snapshot, caller, asked, PART, |part| part.views().collect())
}

pub fn listed(
    shared: &Arc<Shared>,
    snapshot: &Arc<Snapshot>,
    caller: Arc<Caller>,
    asked: ListJobs,
) -> Result<Parts<Listed>, Failure> {
    list(shared, snapshot, caller, asked, PART, |part| part.views().map(Listed::Whole).collect())
}

pub fn queue(
    shared: &Arc<Shared>,
    snapshot: &Arc<Snapshot>,
    caller: Arc<Caller>,
    ListQueue { jobs, with_gres }: ListQueue,
) -> Result<Parts<Queued>, Failure> {
    list(shared, snapshot, caller, jobs, SUMMARISED_PART, move |part| part.summarised(with_gres))
}

pub fn starts(shared: &Arc<Shared>, caller: Arc<Caller>, asked: ListJobs) -> Result<Parts<JobView>, Failure> {
    let (snapshot, forecast) = shared.forecasts.get(&shared.snapshot);
    list(shared, &snapshot, caller, asked, PART, move |part| {
        let state = part.state;
        part.views().map(|view| foreseen(view, state, &forecast)).collect()
    })
}

fn foreseen(view: JobView, state: &State, forecast: &Forecast) -> JobView {
    let runs = if view.job.is_pending() { forecast.runs_of(&view.job) } else { Vec::new() };
    let Some(&(_, first)) = runs.first() else { return view };
    let nodes = |run: &ExpectedRun| state.topology.names(run.nodes.iter().map(|&(node, _)| node));
    let tasks = runs.iter().filter_map(|&(id, run)| Some((id.task?, run.start, nodes(run)))).collect();
    JobView { planned: Some(Box::new(PlannedStart { at: Some(first.start), nodes: nodes(first), tasks })), ..view }
}

fn list<T: 'static>(
    shared: &Arc<Shared>,
    snapshot: &Arc<Snapshot>,
    caller: Arc<Caller>,
    asked: ListJobs,
    part_size: usize,
    gather: impl Fn(Part) -> Vec<T> + Send + 'static,
) -> Result<Parts<T>, Failure> {
    let (state, now) = (&snapshot.state, now());
    let ListJobs { mut filter, with_ended, with_hidden } = asked;
    // `squeue --name` ignores case, unlike the commands that change jobs.
    let names = std::mem::take(&mut filter.names);
    let (names_one, filter) = (filter.jobs.len() == 1, Sieve::new(filter));
    let mut unlisted = match filter.jobs.is_empty() {
        true => Unlisted::From(JobId(0)),
        false => Unlisted::Named(Vec::from_iter(live(state, &filter).into_iter().map(|job| job.id)).into_iter()),
    };
    let mut ended = Vec::new().into_iter();
    let wants_ended =
        if filter.states.is_empty() { with_ended } else { filter.states.iter().any(|each| each.is_final()) };
    let since = now - state.config.jobs.min_job_age;
    let is_recent = move |job: &Job| job.ending().is_some_and(|ending| ending.at >= since);
    if wants_ended {
        let keys = if filter.jobs.is_empty() {
            shared.store.ended_since(since)?
        } else {
            shared.store.ended_among(&filter.jobs)?
        };
        ended = latest(state, keys).into_iter();
    }
    if let Some(reference) = filter.jobs.first().filter(|_| names_one) {
        // As in Slurm, it is enough that the array is known.
        let whole = [JobRef::from(reference.id)];
        let is_known = |job: &Job| state.may_see(&caller, job);
        let has_ended_lately = || -> Result<bool, Failure> {
            let keys = shared.store.ended_among(&whole)?;
            Ok(keys.rchunks(64).any(|keys| {
                shared.store.ended(keys).is_ok_and(|jobs| jobs.iter().any(|job| is_recent(job) && is_known(job)))
            }))
        };
        if !state.named(&whole[0]).next().is_some_and(|job| is_known(job)) && !has_ended_lately()? {
            return Err(FailureKind::NoSuchJob.into());
        }
    }

    let shows_all =
        with_hidden || !filter.jobs.is_empty() || !filter.partitions.is_empty() || state.is_operator(&caller);
    let hidden = state.config.partitions.iter().filter(|each| !shows_all && !state.lists_partition(&caller, each));
    let hidden: Vec<_> = hidden.map(|partition| partition.name.clone()).collect();
    let (shared, snapshot) = (shared.clone(), snapshot.clone());
    let mut size = FIRST_PART;
    Ok(Box::new(move || {
        let state = &snapshot.state;
        let live = unlisted.take(state, size);
        let keys = Vec::from_iter(ended.by_ref().take(size - live.len()));
        let is_last = live.len() + keys.len() < size;
        size = part_size.min(2 * size);
        let warmed = live.chunks(Job::WARM_BATCH).inspect(|batch| batch.iter().for_each(|job| warm(job)));
        let ended = if keys.is_empty() { Vec::new() } else { shared.store.ended(&keys)? };
        let ended: Vec<_> = ended.into_iter().filter(is_recent).map(Arc::new).collect();
        let is_shown = |job: &&Arc<Job>| {
            filter.accepts(job)
                && (names.is_empty() || names.iter().any(|name| name.eq_ignore_ascii_case(&job.spec.name)))
                && state.may_see(&caller, job)
                && !job.partitions().iter().all(|name| hidden.contains(name))
        };
        Ok((gather(Part { state, now, jobs: &mut warmed.flatten().copied().chain(&ended).filter(is_shown) }), is_last))
    }))
}

/// The last attempt of each job that the snapshot does not have.
fn latest(state: &State, mut keys: Vec<HistoryKey>) -> Vec<HistoryKey> {
    // An array that was requeued before it started has given its id to a task, so attempts need not be neighbours.
    keys.sort_unstable_by_key(|key| (key.attempt.job, std::cmp::Reverse(key.attempt.number)));
    keys.dedup_by_key(|key| key.attempt.job);
    keys.retain(|key| state.job(key.attempt.job).is_none());
    keys.sort_unstable();
    keys
}

/// Of the last attempts of the ended jobs that the reference names, the one that `rank` puts highest. It passes over
/// those that it gives no rank.
pub fn foremost_ended<R: Ord>(
    shared: &Shared,
    state: &State,
    reference: &JobRef,
    rank: impl Fn(&Job) -> Option<R>,
) -> Result<Option<Job>, Failure> {
    let mut foremost = None;
    // A large array is not held in memory all at once.
    for keys in latest(state, shared.store.ended_among(std::slice::from_ref(reference))?).chunks(PART) {
        let ranked = shared.store.ended(keys)?.into_iter().filter_map(|job| Some((rank(&job)?, job)));
        foremost = foremost.into_iter().chain(ranked).max_by(|a, b| a.0.cmp(&b.0));
    }
    Ok(foremost.map(|(_, job)| job))
}

pub fn script(shared: &Shared, state: &State, caller: &Caller, reference: &JobRef) -> Result<Bytes, Failure> {
    let gone =
        || FailureKind::NoSuchJob.because("after MinJobAge, only AccountingStoreFlags=job_script keeps a script");
    Ok(shared.store.kept_blob(payload(shared, state, caller, reference)?.script)?.ok_or_else(gone)?.into())
}

pub fn environment(shared: &Shared, state: &State, caller: &Caller, reference: &JobRef) -> Result<Vec<Bytes>, Failure> {
    let gone = || FailureKind::NoSuchJob.because("after MinJobAge, only AccountingStoreFlags=job_env keeps variables");
    let encoded = shared.store.kept_blob(payload(shared, state, caller, reference)?.context)?.ok_or_else(gone)?;
    Ok(codec::decode::<Context>(&encoded).map_err(|error| Failure::other(error.to_string()))?.variables)
}

fn payload(shared: &Shared, state: &State, caller: &Caller, reference: &JobRef) -> Result<Payload, Failure> {
    let job = match state.named(reference).next() {
        Some(job) => Job::clone(job),
        None => shared.store.recall(std::slice::from_ref(reference))?.pop().ok_or(FailureKind::NoSuchJob)?,
    };
    if caller.user.uid != job.owner.uid && !state.is_operator(caller) {
        return Err(
            FailureKind::Denied.because("a job's script and variables are shown only to its owner and to operators")
        );
    }
    job.payload.as_deref().copied().ok_or_else(|| Failure::other("Job script not specified"))
}

/// Of each waiting job that has one, or of the first of its tasks.
pub fn expected_starts(shared: &Shared) -> foldhash::HashMap<JobId, Timestamp> {
    let (snapshot, forecast) = shared.forecasts.get(&shared.snapshot);
    let waiting = snapshot.state.jobs().filter(|job| job.is_pending());
    waiting.filter_map(|job| Some((job.id, forecast.get(TaskId::of(job))?.start))).collect()
}

pub fn crontab(state: &State, caller: &Caller, uid: u32) -> Result<Option<String>, Failure> {
    if uid != caller.user.uid && !state.is_operator(caller) {
        return Err(FailureKind::Denied.because("only an operator may read another user's scrontab"));
    }
    if !state.config.jobs.allows_cron && state.crontab(uid).is_none() {
        let refusal = FailureKind::Other("scrontab is disabled on this cluster".into());
        return Err(refusal.because("ScronParameters=enable in slurm.conf allows it"));
    }
    Ok(state.crontab(uid).map(Into::into))
}
