//! Dependencies: each clause moves on as its parents start and end.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Scheduler;
use super::ledger::{is_requeued, namesake};
use crate::model::{
    Clause, Condition, Dependency, Failure, FailureKind, IndexSet, Job, JobId, JobRef, JobState, MailEvent, Outcome,
    Parent, Progress, Tasks,
};

const MOST_CLAUSES: usize = 20_000;

fn tasks_of(job: &Job) -> Option<IndexSet> {
    Some(match &job.array.as_ref()?.tasks {
        Tasks::One(task) => vec![(*task, *task)].into(),
        Tasks::Many(tasks) => tasks.clone(),
    })
}

impl Scheduler {
    /// Those of `ids` that history may know more about. The caller looks them up, and passes what it finds as `past`.
    pub fn wants_history(&self, ids: impl IntoIterator<Item = JobId>) -> Vec<JobId> {
        let is_whole_and_live = |id: &JobId| self.state.job(*id).is_some_and(|job| job.array.is_none());
        ids.into_iter().filter(|id| !is_whole_and_live(id)).collect()
    }

    /// The latest attempt of each ended job that a reference touches, stored yet or not.
    pub(super) fn recall<'a>(&'a self, reference: &JobRef, past: &'a [Job]) -> Vec<&'a Job> {
        let attempts = past.iter().chain(self.changes.ended.iter().map(|job| &**job));
        let ended = attempts.filter(|job| reference.touches(job) && self.state.job(job.id).is_none());
        ended.map(|job| (job.id, job)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Refuses parents that never were, and a dependency that would close a circle.
    pub(super) fn check_dependency(&self, child: &Job, past: &[Job]) -> Result<(), Failure> {
        let problem = |detail: String| Err(FailureKind::BadDependency.because(detail));
        if child.dependency.clauses.len() > MOST_CLAUSES {
            return problem(format!("a job may wait for at most {MOST_CLAUSES} others"));
        }
        let parents = |dependency: &Dependency| {
            dependency
                .clauses
                .iter()
                .filter_map(|clause| clause.condition.parent())
                .map(JobRef::from)
                .collect::<Vec<_>>()
        };
        let mut ahead = parents(&child.dependency);
        let is_unknown =
            |parent: &&JobRef| self.state.named(parent).next().is_none() && self.recall(parent, past).is_empty();
        if let Some(parent) = ahead.iter().find(is_unknown) {
            return problem(format!("there is no job {parent}, in the queue or in history"));
        }
        let mut seen = foldhash::HashSet::default();
        while let Some(parent) = ahead.pop().filter(|_| self.state.job(child.id).is_some()) {
            for job in self.state.named(&parent).filter(|job| seen.insert(job.id)) {
                if job.id == child.id {
                    return problem(format!("job {} would wait for itself", child.id));
                }
                ahead.extend(parents(&job.dependency));
            }
        }
        Ok(())
    }

    /// Stores a job with a new dependency, after catching up with what its parents have done so far.
    pub(super) fn put_with_dependency(&mut self, mut job: Job, past: &[Job]) {
        let mut corresponding = Vec::new();
        let mut clauses = std::mem::take(&mut job.dependency.clauses);
        let count = clauses.len();
        clauses.retain_mut(|clause| {
            clause.progress = Progress::Waiting;
            let Some(parent) = clause.condition.parent().map(JobRef::from) else { return true };
            let ended = self.recall(&parent, past);
            if matches!(clause.condition, Condition::AfterCorresponding(_)) && job.waiting_tasks().is_some() {
                corresponding.extend(ended.into_iter().map(|parent| Arc::new(parent.clone())));
                return true;
            }
            let mut known: Vec<_> = ended.into_iter().chain(self.state.named(&parent).map(|job| &**job)).collect();
            // A failure has to be seen before the success that would settle the whole array.
            known.sort_by_key(|parent| (parent.task() != job.task(), parent.state() == JobState::Completed));
            !known.into_iter().any(|parent| self.advance(clause, &job, parent))
        });
        job.dependency.clauses = if job.dependency.any && clauses.len() < count { Vec::new() } else { clauses };
        let id = job.id;
        self.put_dependent(job);
        for parent in &corresponding {
            self.tell_corresponding_tasks(id, parent);
        }
        corresponding.sort_by_key(|parent| parent.state() == JobState::Completed);
        for parent in corresponding {
            self.tell(id, &parent);
        }
    }

    /// Stores a pending job without the clauses that time or its namesakes have met, or ends it if it is past hope.
    pub(super) fn put_dependent(&mut self, mut job: Job) {
        let (uid, name, ..) = namesake(&job);
        let mut namesakes = self.namesakes.range((uid, name.clone(), false, JobId(0))..=(uid, name, true, job.id));
        let is_first = namesakes.all(|other| other.3 == job.id);
        let dependency = &mut job.dependency;
        let count = dependency.clauses.len();
        dependency.clauses.retain(|clause| match (clause.condition, clause.progress) {
            (Condition::Singleton, _) => !is_first,
            (_, Progress::Due(time)) => time > self.now,
            _ => true,
        });
        if dependency.any && dependency.clauses.len() < count {
            dependency.clauses.clear();
        }
        let had_hope = self.state.job(job.id).is_none_or(|before| !before.dependency.is_hopeless());
        let job = self.put(job);
        if job.dependency.is_hopeless() && had_hope {
            self.mail(&job, MailEvent::InvalidDependency);
            if job.spec.kill_on_invalid_dependency.unwrap_or(self.state.config.jobs.kill_invalid_dependency) {
                self.stop(&job, Outcome::DependencyNeverSatisfied, false);
            }
        }
    }

    /// Passes on every start and end, and those that they cause in turn.
    pub(super) fn spread_news(&mut self) {
        while let Some(parent) = self.news.pop_front() {
            let of = |id| self.dependents.range((id, JobId(0))..=(id, JobId(u32::MAX))).map(|&(_, child)| child);
            let mut children: Vec<_> = of(parent.family()).collect();
            children.extend(of(parent.id).filter(|_| parent.id != parent.family()));
            for child in children {
                self.tell_corresponding_tasks(child, &parent);
                self.tell(child, &parent);
            }
            let (uid, name, ..) = namesake(&parent);
            let next =
                self.namesakes.range((uid, name.clone(), false, JobId(0))..=(uid, name, true, JobId(u32::MAX))).next();
            let is_singleton =
                |job: &&Arc<Job>| job.dependency.clauses.iter().any(|each| each.condition == Condition::Singleton);
            if let Some(next) = next.and_then(|next| self.state.job(next.3)).filter(is_singleton) {
                self.put_dependent(Job::clone(next));
            }
        }
    }

    /// Parts from a waiting array the tasks whose counterparts have ended.
    fn tell_corresponding_tasks(&mut self, child: JobId, parent: &Job) {
        let Some(child) = self.state.job(child).filter(|_| parent.ending().is_some()).cloned() else { return };
        let is_paired = child.dependency.clauses.iter().any(
            |clause| matches!(clause.condition, Condition::AfterCorresponding(each) if each.job == parent.family()),
        );
        let shared = child.waiting_tasks().filter(|_| is_paired).zip(tasks_of(parent));
        if let Some(shared) =
            shared.map(|(waiting, ended)| waiting.intersection(&ended)).filter(|each| !each.is_empty())
        {
            let mut part = self.carve(&child, &shared);
            self.advance_all(&mut part, parent);
            self.put_dependent(part);
        }
    }

    fn tell(&mut self, child: JobId, parent: &Job) {
        let Some(before) = self.state.job(child).filter(|job| job.is_pending()) else { return };
        let mut job = Job::clone(before);
        self.advance_all(&mut job, parent);
        if job.dependency != before.dependency {
            self.put_dependent(job);
        }
    }

    fn advance_all(&self, child: &mut Job, parent: &Job) {
        let mut clauses = std::mem::take(&mut child.dependency.clauses);
        let count = clauses.len();
        clauses.retain_mut(|clause| !self.advance(clause, child, parent));
        child.dependency.clauses = if child.dependency.any && clauses.len() < count { Vec::new() } else { clauses };
    }

    /// Moves a clause on by what one record of its parent shows, and says whether it is met.
    fn advance(&self, clause: &mut Clause, child: &Job, parent: &Job) -> bool {
        let is_open = matches!(clause.progress, Progress::Waiting | Progress::SawFailure);
        let is_about = |each: &Parent| is_open && (each.job == parent.id || each.job == parent.family());
        let Some(named) = clause.condition.parent().filter(is_about).map(JobRef::from) else { return false };
        if !named.touches(parent) {
            return false;
        }
        if let Condition::After(_, minutes) = clause.condition {
            let since = parent.run().map(|run| run.started).or(parent.ending().map(|ending| ending.at));
            if let Some(since) = since.filter(|_| !self.state.named(&named).any(|job| job.is_pending())) {
                clause.progress = Progress::Due(since + i64::from(minutes) * 60);
            }
            return matches!(clause.progress, Progress::Due(time) if time <= self.now);
        }
        if parent.ending().is_none() || is_requeued(parent) {
            return false;
        }
        let failed = parent.state() != JobState::Completed;
        let is_counterpart = matches!(clause.condition, Condition::AfterCorresponding(_))
            && tasks_of(child).zip(tasks_of(parent)).is_some_and(|(ours, theirs)| ours.without(&theirs).is_empty());
        let any_failed = failed || (clause.progress == Progress::SawFailure && !is_counterpart);
        // News still on its way may be of a failure in the same array.
        let is_last = self.state.named(&named).next().is_none() && !self.news.iter().any(|job| named.touches(job));
        if !is_counterpart && !is_last {
            clause.progress = if any_failed { Progress::SawFailure } else { Progress::Waiting };
            return false;
        }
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
