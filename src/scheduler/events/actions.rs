//! Taking one caller's action to each of the jobs that it names or finds.

use foldhash::HashMap;

use super::dependents::recall;
use super::job_action::Action;
use crate::model::edits::{JobAction, JobFilter};
use crate::model::{Caller, Dependency, Failure, FailureKind, IndexSet, Job, JobId, JobRef, Sieve};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::receipt;
use crate::scheduler::state::State;

/// How many ranges of tasks an action may walk by taking references one by one: some milliseconds of work.
const MOST_RANGES_WALKED: usize = 1 << 20;

pub fn act(
    scheduler: &mut Scheduler,
    caller: &Caller,
    token: u64,
    filter: &JobFilter,
    action: &JobAction,
    past: &[Job],
) -> Vec<(JobRef, Failure)> {
    let receipt = receipt(caller.user.uid, token);
    if scheduler.receipts.find(receipt).is_some() {
        return Vec::new();
    }

    let parents = action.dependencies().flat_map(Dependency::parents).map(|parent| parent.job);
    let live = |reference| scheduler.state.named(reference).map(|job| job.id).collect();
    let were_live: Vec<Vec<_>> = filter.jobs.iter().map(live).collect();
    let gone = filter.jobs.iter().zip(&were_live).filter(|(_, records)| records.is_empty()).map(|(each, _)| each.id);
    let past = &recall(scheduler, parents.chain(gone), past);
    let together = tasks_to_take_together(&scheduler.state, &filter.jobs, &were_live);
    let spares_cron_jobs = scheduler.state.config.jobs.spares_cron_jobs && !filter.with_cron;
    let failures = Action { scheduler, caller, action, past, spares_cron_jobs }.act_on_all(filter, were_live, together);
    if failures.is_empty() {
        scheduler.receipts.keep(receipt, JobId::default(), scheduler.now);
    }
    failures
}

/// Each reference to an array's waiting tasks rewrites the list of the rest. Where that would add up, each waiting record
/// gets the action once, for all of its tasks that are named.
fn tasks_to_take_together(state: &State, references: &[JobRef], records: &[Vec<JobId>]) -> Joints {
    let mut naming: HashMap<JobId, Vec<&JobRef>> = HashMap::default();
    for (reference, records) in references.iter().zip(records) {
        for &id in records.iter().filter(|&&id| state.job(id).is_some_and(|job| job.waiting_tasks().is_some())) {
            naming.entry(id).or_default().push(reference);
        }
    }
    let ranges = |id| state.job(id).and_then(|job| job.waiting_tasks()).map_or(0, |tasks| tasks.ranges().len());
    let walked: usize = naming.iter().map(|(&id, named)| named.len() * (named.len() + ranges(id))).sum();
    if walked <= MOST_RANGES_WALKED {
        return HashMap::default();
    }
    let all_tasks = |named: Vec<&JobRef>| {
        let each: Option<Vec<_>> = named.iter().map(|each| Some(each.tasks.as_ref()?.ranges())).collect();
        each.map(|ranges| IndexSet::from(ranges.concat()))
    };
    naming.into_iter().map(|(id, named)| (id, Joint::Due(all_tasks(named)))).collect()
}

type Joints = HashMap<JobId, Joint>;

/// An action on a waiting record that several references share.
enum Joint {
    /// For these tasks, or all.
    Due(Option<IndexSet>),
    Done(Result<(), Failure>),
}

impl Action<'_> {
    /// `were_live` has the records that each of the filter's references named before the action began.
    fn act_on_all(
        &mut self,
        filter: &JobFilter,
        were_live: Vec<Vec<JobId>>,
        mut together: Joints,
    ) -> Vec<(JobRef, Failure)> {
        let rest = Sieve::new(filter.without_jobs());
        let mut failures = Vec::new();
        if filter.jobs.is_empty() {
            let found = self
                .scheduler
                .state
                .jobs()
                .filter(|job| rest.accepts(job) && self.scheduler.state.may_see(self.caller, job));
            for id in found.map(|job| job.id).collect::<Vec<_>>() {
                // The leader has the lowest id, so a component that is still waiting was found without it.
                let is_alone = self.scheduler.state.job(id).is_some_and(|job| {
                    job.is_follower()
                        && self.scheduler.state.job(job.family()).is_some_and(|leader| leader.is_pending())
                });
                let failure = is_alone.then(|| self.parts_waiting_components(&id.into())).flatten();
                let failure = failure.or_else(|| self.act_on(id, None).err());
                // Without a user in the filter, other people's jobs are not what was meant.
                let matters = |failure: &Failure| match failure.kind {
                    FailureKind::Denied => !rest.users.is_empty(),
                    _ => !failure.is_about_state(),
                };
                failures.extend(failure.filter(matters).map(|failure| (id.into(), failure)));
            }
        }
        for (reference, before) in filter.jobs.iter().zip(were_live) {
            let was_live = !before.is_empty();
            let records = if together.is_empty() {
                self.scheduler.state.named(reference).map(|job| job.id).collect()
            } else {
                before
            };
            let result = if let Some(refusal) = self.parts_waiting_components(reference) {
                Err(refusal)
            } else if !records.is_empty() {
                self.act_on_named(&records, reference.tasks.as_ref(), &rest, &mut together)
            } else if was_live {
                Err(FailureKind::AlreadyDone.into())
            } else {
                self.act_on_ended(reference)
            };
            failures.extend(result.err().map(|failure| (reference.clone(), failure)));
        }
        failures
    }

    /// A component that is cancelled before the start would leave the script without what it expects.
    fn parts_waiting_components(&self, reference: &JobRef) -> Option<Failure> {
        let job = self.scheduler.state.job(reference.id).filter(|job| reference.touches(job) && job.is_pending())?;
        let leader = job.component().filter(|_| job.is_follower() || reference.offset.is_some())?.leader;
        let refusal = FailureKind::Other("Operation not permitted on individual component of heterogeneous job".into());
        (*self.action == JobAction::Cancel && self.authorize(job).is_ok())
            .then(|| refusal.because(format!("until it starts, it is cancelled as a whole: scancel {leader}")))
    }

    /// An array's action succeeds if it fits the state of any of its tasks.
    fn act_on_named(
        &mut self,
        records: &[JobId],
        tasks: Option<&IndexSet>,
        rest: &Sieve,
        together: &mut Joints,
    ) -> Result<(), Failure> {
        let (mut refusal, mut wrong_state, mut any_done) = (None, None, false);
        for &id in records {
            if self.scheduler.state.job(id).is_some_and(|job| !rest.accepts(job)) {
                continue;
            }
            match self.act_once_on(id, tasks, together) {
                Ok(()) => any_done = true,
                Err(failure) if failure.is_about_state() => wrong_state = wrong_state.or(Some(failure)),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        refusal.or(wrong_state.filter(|_| !any_done)).map_or(Ok(()), Err)
    }

    fn act_once_on(&mut self, id: JobId, tasks: Option<&IndexSet>, together: &mut Joints) -> Result<(), Failure> {
        let result = match together.remove(&id) {
            None => return self.act_on(id, tasks),
            Some(Joint::Due(all_tasks)) => self.act_on(id, all_tasks.as_ref()),
            Some(Joint::Done(result)) => result,
        };
        together.insert(id, Joint::Done(result.clone()));
        result
    }

    fn act_on_ended(&mut self, reference: &JobRef) -> Result<(), Failure> {
        let mut ended = self.past.named(reference).peekable();
        match self.action {
            _ if ended.peek().is_none() => Err(FailureKind::NoSuchJob.into()),
            JobAction::Requeue(_) if reference.offset.is_some() => {
                Err(FailureKind::Disabled.because("a component is requeued only with all of its job"))
            }
            JobAction::Requeue(hold) => ended.try_for_each(|job| self.requeue_ended(job, *hold)),
            _ => Err(FailureKind::AlreadyDone.into()),
        }
    }
}
