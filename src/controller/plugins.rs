//! `JobSubmitPlugins`: the site's say in each new job and each update, before it enters the loop.

use std::io;
use std::mem::discriminant;
use std::sync::Arc;

use super::exchange::Exchange;
use super::shared::{Shared, now};
use super::users::Allowance;
use crate::config::SubmitPlugin;
use crate::model::edits::{JobAction, JobEdit, NewJob};
use crate::model::{Bytes, Caller, Context, Failure, FailureKind, Job, JobRef, JobSpec, Partition, Sieve, Terms};
use crate::policy::{self, Description, Question, Site, TIME_LIMIT, Verdict};
use crate::protocol::requests::ActOnJobs;
use crate::scheduler::{State, apply_edit};

/// So many jobs go to the loop together.
const JOBS_IN_A_PART: usize = 500;
/// The priority by which Slurm's scripts know a release.
const RELEASE: u32 = u32::MAX;

/// Who waits for the script, and in whose turn it runs.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    shared: &'a Shared,
    caller: &'a Caller,
    allowance: &'a Allowance,
}

impl Exchange<'_> {
    pub fn asker(&self) -> Asker<'_> {
        Asker { shared: self.shared, caller: &self.caller, allowance: self.allowance }
    }
}

#[derive(Default)]
pub struct Ruling {
    /// For the user.
    pub messages: Vec<String>,
    /// What the script has set that the user may not.
    pub granted: Vec<JobEdit>,
}

pub async fn vet_job(
    asker: Asker<'_>,
    owner: &Caller,
    job: &mut NewJob,
    batch: &mut Option<(Bytes, Context)>,
) -> Result<Ruling, Failure> {
    let (snapshot, mut ruling) = (asker.shared.snapshot(), Ruling::default());
    let state = &snapshot.state;
    for plugin in &state.config.jobs.submit_plugins {
        let mut specs = std::iter::once(&mut job.spec).chain(&mut job.followers);
        match plugin {
            SubmitPlugin::RequireTimeLimit => specs.try_for_each(|spec| require_time_limit(spec.time_limit))?,
            SubmitPlugin::AllPartitions => specs.for_each(|spec| offer_to_all(state, owner, spec)),
            SubmitPlugin::Lua => {
                let followers = std::mem::take(&mut job.followers);
                run_submit(asker, state, owner, (job, batch), (!followers.is_empty()).then_some(0), &mut ruling)
                    .await?;
                for (offset, spec) in (1..).zip(followers) {
                    let mut alone = NewJob { spec, ..NewJob::default() };
                    run_submit(asker, state, owner, (&mut alone, &mut batch.clone()), Some(offset), &mut ruling)
                        .await?;
                    job.followers.push(alone.spec);
                }
                job.check_bounds()?;
            }
        }
    }
    Ok(ruling)
}

fn require_time_limit(limit: Option<crate::model::TimeLimit>) -> Result<(), Failure> {
    let missing = || FailureKind::Other("Time limit specification required, but not provided".into());
    match limit.map(|limit| limit.seconds()) {
        None => Err(missing().because("this cluster takes only jobs with a --time")),
        Some(None) => Err(FailureKind::BadTimeLimit.because("this cluster takes no job whose --time is unlimited")),
        Some(Some(_)) => Ok(()),
    }
}

/// Those that are closed to the owner are dropped when the job is admitted.
fn offer_to_all(state: &State, owner: &Caller, spec: &mut JobSpec) {
    use crate::model::PartitionState::{Down, Up};
    if spec.partitions.is_empty() {
        let open = state
            .config
            .partitions
            .iter()
            .filter(|each| matches!(each.state, Up | Down) && (!each.root_only || owner.user.uid == 0));
        spec.partitions = open.map(|partition| partition.name.clone()).collect();
    }
}

async fn run_submit(
    asker: Asker<'_>,
    state: &State,
    owner: &Caller,
    (job, batch): (&mut NewJob, &mut Option<(Bytes, Context)>),
    offset: Option<u32>,
    ruling: &mut Ruling,
) -> Result<(), Failure> {
    // Nobody but the script sets these in a new job.
    (job.spec.admin_comment, job.spec.site_factor) = (None, 0);
    let (priority, nice) = (job.priority, job.spec.nice);
    let description = Description { batch: batch.take(), offset, ..describe(state, owner, std::mem::take(job)) };
    let verdict = ask(asker, state, Question { description, record: None }).await;
    let Verdict { description, mut messages, .. } = verdict
        .map_err(|failure| Failure { messages: [&ruling.messages[..], &failure.messages].concat(), ..failure })?;
    (*job, *batch) = (description.job, description.batch);
    ruling.messages.append(&mut messages);
    ruling
        .granted
        .extend([JobEdit::AdminComment(job.spec.admin_comment.clone()), JobEdit::SiteFactor(job.spec.site_factor)]);
    // What the user had no right to ask for is not made right by a script that only changes the amount.
    let is_scripts = |new: &u32| Some(*new) != priority && (*new == 0 || priority.is_none_or(|asked| asked == 0));
    ruling.granted.extend(job.priority.filter(is_scripts).map(JobEdit::Priority));
    ruling.granted.extend((job.spec.nice != nice && nice >= 0).then_some(JobEdit::Nice(job.spec.nice)));
    Ok(())
}

fn describe(state: &State, caller: &Caller, job: NewJob) -> Description {
    let default_account =
        state.accounting.directory().users.get(&caller.user.name).and_then(|user| user.default_account.clone());
    let account = job.spec.account.as_ref().or(default_account.as_ref());
    let default_qos = account.and_then(|account| state.accounting.directory().default_qos(account, &caller.user.name));
    let is_closed = |partition: &&Partition| {
        let is_member = caller.groups.iter().chain([&caller.user.group]).any(|it| partition.allow_groups.contains(it));
        caller.user.uid != 0 && (partition.root_only || !(partition.allow_groups.is_empty() || is_member))
    };
    let closed_partitions = state.config.partitions.iter().filter(is_closed).map(|it| it.name.clone()).collect();
    let user = caller.user.clone();
    Description { job, user, default_account, default_qos, closed_partitions, ..Description::default() }
}

async fn ask(asker: Asker<'_>, state: &State, question: Question) -> Result<Verdict, Failure> {
    let (shared, config) = (asker.shared, &state.config);
    let site = || Site::of(config, policy::script_path(&shared.config_path));
    let _turn = asker.allowance.scripts.acquire().await;
    let cause = match shared.policy.ask(config, site, question).await {
        Ok(Verdict { refusal: Some(failure), messages, .. }) => return Err(Failure { messages, ..failure }),
        Ok(verdict) => return Ok(verdict),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            format!("ran for more than {} seconds", TIME_LIMIT.as_secs())
        }
        Err(error) => format!("ended without an answer ({error})"),
    };
    tracing::warn!("job_submit.lua {cause}, so a request of {} is refused", asker.caller.user.name);
    Err(policy::past_its_limits(&cause))
}

/// An action as the site's script has left it.
#[derive(Default)]
pub struct Vetted {
    /// Jobs, what is to be done to them, and which of that is granted.
    pub allowed: Vec<(Vec<JobRef>, JobAction, Vec<JobEdit>)>,
    pub refused: Vec<(JobRef, Failure)>,
}

/// `None` if the action stands as it is.
pub async fn vet_action(asker: Asker<'_>, asked: &ActOnJobs) -> Result<Option<Vetted>, Failure> {
    let (snapshot, caller) = (asker.shared.snapshot(), asker.caller);
    let (state, plugins) = (&snapshot.state, &snapshot.state.config.jobs.submit_plugins);
    let edits = match &asked.action {
        JobAction::Update(edits) => edits.clone(),
        JobAction::Hold { .. } => vec![JobEdit::Priority(0)],
        JobAction::Release => vec![JobEdit::Priority(RELEASE)],
        _ => return Ok(None),
    };
    for edit in edits.iter().filter(|_| plugins.contains(&SubmitPlugin::RequireTimeLimit)) {
        if let JobEdit::TimeLimit(limit) = edit {
            require_time_limit(Some(*limit))?;
        }
    }
    if !plugins.contains(&SubmitPlugin::Lua) {
        return Ok(None);
    }
    state.check_reach(caller, &asked.filter, &asked.action)?;
    let (mut vetted, mut is_changed) = (Vetted::default(), false);
    for (reference, record) in targets(state, caller, asked) {
        let rewritten = match record {
            Some(record) => run_modify(asker, state, &record, &edits).await,
            None => Ok(edits.clone()),
        };
        let (action, granted) = match (rewritten, &asked.action) {
            (Err(failure), _) => {
                vetted.refused.push((reference, failure));
                continue;
            }
            (Ok(new), JobAction::Update(_)) => {
                // An edit that the script has only adjusted is still the user's, who needs the right to it.
                let was_asked = |edit: &JobEdit| edits.iter().any(|own| discriminant(own) == discriminant(edit));
                let granted = new.iter().filter(|edit| !was_asked(edit)).cloned().collect();
                (JobAction::Update(new), granted)
            }
            (Ok(_), action) => (action.clone(), Vec::new()),
        };
        is_changed |= action != asked.action;
        action.check_bounds()?;
        match vetted.allowed.last_mut().filter(|(jobs, last, _)| *last == action && jobs.len() < JOBS_IN_A_PART) {
            Some((jobs, ..)) => jobs.push(reference),
            None => vetted.allowed.push((vec![reference], action, granted)),
        }
    }
    Ok((is_changed || !vetted.refused.is_empty()).then_some(vetted))
}

/// Each record that the action is for. A job that is not the caller's, or not there, is left for the loop to refuse.
fn targets(state: &State, caller: &Caller, asked: &ActOnJobs) -> Vec<(JobRef, Option<Arc<Job>>)> {
    let sieve = Sieve::new(asked.filter.without_jobs());
    let is_meant = |job: &&Arc<Job>| sieve.accepts(job) && state.may_manage(caller, job);
    if asked.filter.jobs.is_empty() {
        return state
            .jobs()
            .filter(is_meant)
            .map(|job| (JobRef::part_of(job, job.tasks()), Some(job.clone())))
            .collect();
    }
    let records = |reference: &JobRef| {
        let part = |job: &Arc<Job>| {
            let tasks =
                job.tasks().map(|own| reference.tasks.as_ref().map_or(own.clone(), |named| own.intersection(named)));
            (JobRef::part_of(job, tasks), Some(job.clone()))
        };
        let found: Vec<_> = state.named(reference).filter(is_meant).map(part).collect();
        if found.is_empty() { vec![(reference.clone(), None)] } else { found }
    };
    asked.filter.jobs.iter().flat_map(records).collect()
}

/// The script sees the edits as a job that has nothing else set.
async fn run_modify(
    asker: Asker<'_>,
    state: &State,
    record: &Arc<Job>,
    edits: &[JobEdit],
) -> Result<Vec<JobEdit>, Failure> {
    let terms = Terms { time_limit: record.terms.time_limit, ..Terms::default() };
    let mut blank = Job {
        spec: Arc::default(),
        terms,
        begin: None,
        hold: None,
        pinned_priority: None,
        dependency: Default::default(),
        ..Job::clone(record)
    };
    for edit in edits {
        // The loop refuses an edit that does not apply.
        apply_edit(&mut blank, edit, now()).ok();
    }
    let priority = blank.pinned_priority.or(blank.hold.map(|_| 0));
    let job = NewJob {
        spec: Arc::unwrap_or_clone(blank.spec),
        begin: blank.begin,
        priority,
        dependency: blank.dependency,
        ..NewJob::default()
    };
    let description = Description { is_update: true, ..describe(state, asker.caller, job.clone()) };
    let verdict =
        ask(asker, state, Question { description, record: Some((record.clone(), state.priority(record))) }).await?;
    Ok(policy::rewrite(edits, &job, &verdict.description.job))
}
