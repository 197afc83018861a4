//! The scheduler as a function of events and the time.

mod bounds;
mod components;
mod forecasts;
mod gpus;
mod lifecycle;
mod planning;
mod power;
mod precedence;
mod properties;
mod reconfiguring;
mod recovery;
mod requests;
mod reserving;
mod responsive;
mod sharing;
mod shrinking;

use super::TaskId;
use super::rig::{Rig, START, job, user};
use crate::model::edits::{JobAction, JobFilter};
use crate::model::text::{hostlist, job_ref};
use crate::model::{Failure, Job, JobId, JobRef, Seconds};

impl Rig {
    fn submit(&mut self, words: &str) -> JobId {
        self.submit_as(1, words)
    }

    fn submit_as(&mut self, uid: u32, words: &str) -> JobId {
        let id = self.enqueue(uid, job(words)).unwrap();
        self.settle();
        id
    }

    fn act(&mut self, uid: u32, jobs: &str, action: JobAction) -> Result<(), Failure> {
        let result = self.apply(uid, job_ref::parse(jobs).unwrap().0, action);
        self.settle();
        result
    }

    /// Without a pass.
    fn apply(&mut self, uid: u32, jobs: JobRef, action: JobAction) -> Result<(), Failure> {
        let (token, filter) = (self.token(), JobFilter { jobs: vec![jobs], ..JobFilter::default() });
        let failures = self.scheduler.act(&user(uid), token, &filter, &action, &self.history);
        failures.into_iter().next().map_or(Ok(()), |(_, failure)| Err(failure))
    }

    fn finish(&mut self, id: JobId, code: u8) {
        self.exit(id, code);
        self.settle();
    }

    fn wait(&mut self, seconds: Seconds) {
        self.now = self.now + seconds;
        self.settle();
    }

    fn record(&self, id: JobId) -> &Job {
        let live = self.scheduler.state().job(id).map(|job| &**job);
        live.or_else(|| self.history.iter().rfind(|job| job.id == id)).unwrap()
    }

    fn task(&self, array: JobId, task: u32) -> JobId {
        let reference = JobRef { id: array, tasks: Some(vec![(task, task)].into()), offset: None };
        self.scheduler.state().named(&reference).next().unwrap().id
    }

    /// Its state, or its reason if it waits.
    fn status(&self, id: JobId) -> String {
        match self.record(id) {
            job if job.is_pending() => self.scheduler.state().reason(job, self.now).to_string(),
            job => job.state().name().into(),
        }
    }

    fn nodes(&self, id: JobId) -> String {
        hostlist::fold(self.record(id).run().unwrap().nodes.iter().map(|grant| &grant.node))
    }

    /// How many tasks of an array are in a state.
    fn count(&self, array: JobId, state: &str) -> u64 {
        self.scheduler.state().members(array).filter(|job| job.state().name() == state).map(|job| job.count()).sum()
    }

    /// In seconds from the start of the test.
    fn planned(&self, id: JobId) -> Option<Seconds> {
        Some(self.scheduler.state().plan.booking(id)?.start()? - START)
    }
}
