//! Dependencies: each clause moves on as its parents start and end.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;

use super::Scheduler;
use super::catalog::{Catalog, Fate};
use crate::model::{Clause, Condition, Failure, FailureKind, Job, JobId, JobRef, MailEvent, Outcome, Progress};

impl Scheduler {
    /// Refuses parents that never were, and a dependency that would close a circle.
    pub(super) fn check_dependency(&self, child: &Job, past: &Catalog) -> Result<(), Failure> {
        let problem = |detail: String| Err(FailureKind::BadDependency.because(detail));
        let is_unknown = |parent: &JobRef| self.state.named(parent).chain(past.named(parent)).next().is_none();
        if let Some(parent) = child.dependency.parents().map(JobRef::from).find(is_unknown) {
            return problem(format!("there is no job {parent}, in the queue or in history"));
        }
        // Nothing waits for a job that is new.
        let mut ahead: Vec<_> = child.dependency.parents().filter(|_| self.state.job(child.id).is_some()).collect();
        let mut seen = HashSet::default();
        while let Some(parent) = ahead.pop() {
            for job in seen.insert(parent).then(|| parent.into()).iter().flat_map(|parent| self.state.named(parent)) {
                if job.id == child.id {
                    return problem(format!("job {} would wait for itself", child.id));
                }
                ahead.extend(job.dependency.parents().filter(|parent| !seen.contains(parent)));
            }
        }
        Ok(())
    }

    /// Stores a job with a new dependency, and catches up with what its parents have done so far.
    pub(super) fn put_with_dependency(&mut self, mut job: Job, past: &Catalog) {
        job.dependency.clauses.iter_mut().for_each(|clause| clause.progress = Progress::Waiting);
        let id = job.id;
        self.put_dependent(job);
        self.tell(id, past);
    }

    /// Stores a pending job without the clauses that time or its namesakes have met, or ends it if it is past hope.
    pub(super) fn put_dependent(&mut self, mut job: Job) {
        let is_first = self.namesakes.is_led_by(&job);
        job.dependency.settle(|clause| match (clause.condition, clause.progress) {
            (Condition::Singleton, _) => is_first,
            (_, Progress::Due(time)) => time <= self.now,
            _ => false,
        });
        let had_hope = self.state.job(job.id).is_none_or(|before| !before.dependency.is_hopeless());
        let job = self.put(job);
        if job.dependency.is_hopeless() && had_hope {
            self.mail(&job, MailEvent::InvalidDependency);
            if job.spec.kill_on_invalid_dependency.unwrap_or(self.state.config.jobs.kill_invalid_dependency) {
                self.stop(&job, Outcome::DependencyNeverSatisfied, false);
            }
        }
    }

    /// Passes on every start and end, and those that they cause in turn. A child hears of all its parents at once.
    pub(super) fn spread_news(&mut self) {
        while !self.news.records().is_empty() {
            let news = std::mem::take(&mut self.news);
            let of = |id| self.dependents.range((id, JobId(0))..=(id, JobId(u32::MAX))).map(|&(_, child)| child);
            for child in news.ids().flat_map(of).collect::<BTreeSet<_>>() {
                self.tell(child, &news);
            }
            news.records().iter().for_each(|job| self.tell_next_namesake(job));
        }
    }

    fn tell_next_namesake(&mut self, job: &Job) {
        let is_singleton =
            |job: &&Arc<Job>| job.dependency.clauses.iter().any(|each| each.condition == Condition::Singleton);
        if let Some(next) = self.namesakes.first(job).and_then(|next| self.state.job(next)).filter(is_singleton) {
            self.put_dependent(Job::clone(next));
        }
    }

    fn tell(&mut self, child: JobId, news: &Catalog) {
        let mut untold = vec![child];
        while let Some(id) = untold.pop() {
            untold.extend(self.part_paired_tasks(id, news));
            let Some(before) = self.state.job(id).filter(|job| job.is_pending() && !job.dependency.is_met()) else {
                continue;
            };
            let mut dependency = before.dependency.clone();
            dependency.settle(|clause| self.advance(clause, before, news));
            if dependency != before.dependency {
                self.put_dependent(Job { dependency, ..Job::clone(before) });
            }
        }
    }

    /// Gives records of their own to the waiting tasks whose counterparts have ended, and returns the new ids.
    fn part_paired_tasks(&mut self, id: JobId, news: &Catalog) -> Vec<JobId> {
        let Some(child) = self.state.job(id).filter(|job| job.waiting_tasks().is_some()).cloned() else {
            return Vec::new();
        };
        let paired =
            child.dependency.clauses.iter().filter(|it| matches!(it.condition, Condition::AfterCorresponding(_)));
        let mut parts = Vec::new();
        for array in paired.filter_map(Clause::awaited).map(|parent| parent.job).collect::<BTreeSet<_>>() {
            let counterparts = JobRef { id: array, tasks: child.tasks() };
            for ended in news.named(&counterparts).filter(|job| job.ending().is_some()).filter_map(|job| job.tasks()) {
                let Some(rest) = self.state.job(id).cloned() else { break };
                let shared = rest.waiting_tasks().map(|waiting| ended.intersection(waiting));
                if let Some(shared) = shared.filter(|tasks| !tasks.is_empty()) {
                    let part = self.carve(&rest, &shared);
                    parts.extend(Some(self.put(part).id).filter(|&part| part != id));
                }
            }
        }
        parts
    }

    /// Moves a clause on by what the news show of its parent, and says whether it is met.
    fn advance(&self, clause: &mut Clause, child: &Job, news: &Catalog) -> bool {
        let Some(parent) = clause.awaited().map(JobRef::from) else { return false };
        let fate = news.fate(&parent);
        if let Condition::After(_, minutes) = clause.condition {
            let all = self.state.named(&parent).try_fold(fate, |fate, job| (!job.is_pending()).then(|| fate.with(job)));
            if let Some(began) = all.and_then(|fate| fate.began) {
                clause.progress = Progress::Due(began + i64::from(minutes) * 60);
            }
            return matches!(clause.progress, Progress::Due(time) if time <= self.now);
        }
        if !fate.any_ended {
            return false;
        }
        let own =
            matches!(clause.condition, Condition::AfterCorresponding(_)).then(|| counterpart(&parent, child, news));
        let any_failed = match own.flatten() {
            Some(own) => own.any_failed,
            None => {
                let any_failed = fate.any_failed || clause.progress == Progress::SawFailure;
                // News still on its way may be of a failure in the same array.
                if self.state.named(&parent).chain(self.news.named(&parent)).next().is_some() {
                    clause.progress = if any_failed { Progress::SawFailure } else { Progress::Waiting };
                    return false;
                }
                any_failed
            }
        };
        let is_met = match clause.condition {
            Condition::AfterNotOk(_) => any_failed,
            Condition::AfterOk(_) | Condition::AfterCorresponding(_) => !any_failed,
            _ => true,
        };
        if !is_met {
            clause.progress = Progress::Failed;
        }
        is_met
    }
}

/// How the parent's record with all of the child's tasks has ended, if it has.
fn counterpart(parent: &JobRef, child: &Job, news: &Catalog) -> Option<Fate> {
    let tasks = child.tasks()?;
    let covers = |job: &&Arc<Job>| job.tasks().is_some_and(|theirs| tasks.without(&theirs).is_empty());
    let paired = JobRef { id: parent.id, tasks: Some(tasks.clone()) };
    let records = news.named(&paired).filter(|job| parent.touches(job)).filter(covers);
    records.map(|job| Fate::default().with(job)).find(|fate| fate.any_ended)
}
