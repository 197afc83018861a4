//! Taking over another scheduler's accounts, history and queue. What has happened here is never overwritten.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::dependents::{put_with_dependency, recall};
use super::lifecycle::put_dependent;
use super::reservations::store_reservation;
use super::time::refresh_priorities;
use crate::model::import::{Import, ImportedSite, Provenance, Remark};
use crate::model::{
    Caller, Failure, FailureKind, Hold, Job, JobId, JobSpec, Name, Notice, NoticeCause, Reservation, Step, Tasks,
    Timestamp,
};
use crate::scheduler::door::Scheduler;
use crate::scheduler::state::State;

const ID_TAKEN: &str = "another job here has its id";

struct Importer<'a> {
    scheduler: &'a mut Scheduler,
    caller: &'a Caller,
    taken: Timestamp,
    dry_run: bool,
    past: &'a [Job],
    /// `past`, under each attempt's id and under its array's.
    known: BTreeMap<JobId, Vec<&'a Job>>,
    remarks: Vec<Remark>,
}

/// `past` is what history has on `Import::references`. Only the accounts can fail, and then nothing has changed.
pub fn import(scheduler: &mut Scheduler, caller: &Caller, slice: Import, past: &[Job]) -> Result<Vec<Remark>, Failure> {
    let mut known = BTreeMap::<_, Vec<_>>::new();
    for job in past {
        known.entry(job.id).or_default().push(job);
        if job.family() != job.id {
            known.entry(job.family()).or_default().push(job);
        }
    }
    let Import { taken, dry_run, site, ended, running, waiting, .. } = slice;
    let mut importer = Importer { scheduler, caller, taken, dry_run, past, known, remarks: Vec::new() };
    if let Some(site) = site {
        importer.site(*site)?;
    }
    ended.into_iter().for_each(|(job, steps)| importer.ended(job, steps));
    running.into_iter().for_each(|id| importer.running(id));
    waiting.into_iter().for_each(|job| importer.waiting(job));
    Ok(importer.remarks)
}

impl<'a> Importer<'a> {
    fn remark(&mut self, text: String) {
        self.remarks.push(Remark { refused: None, text });
    }

    fn refuse(&mut self, id: JobId, cause: impl std::fmt::Display) {
        self.remarks.push(Remark { refused: Some(id), text: format!("job {id} stays behind: {cause}") });
    }

    fn history_of(&self, id: JobId) -> impl Iterator<Item = &'a Job> + use<'a> {
        self.known.get(&id).cloned().into_iter().flatten()
    }

    fn site(&mut self, site: ImportedSite) -> Result<(), Failure> {
        let (now, scheduler) = (self.scheduler.now, &mut *self.scheduler);
        if !site.accounts.changes.is_empty() {
            scheduler.state.accounting.edit(self.caller, site.accounts, &[], now)?;
        }
        if !self.dry_run {
            scheduler.state.accounting.import_usage(&site.usage, self.taken, now);
            scheduler.count(|counters| counters.job = counters.job.max(site.last_job_id.0));
            refresh_priorities(scheduler);
            scheduler.planner.accounts_changed(&mut scheduler.state);
        }
        site.reservations.into_iter().for_each(|reservation| self.reservation(reservation));
        site.drained.into_iter().for_each(|(name, notice)| self.node(&name, notice, false));
        site.down.into_iter().for_each(|(name, notice)| self.node(&name, notice, true));
        Ok(())
    }

    fn reservation(&mut self, mut reservation: Reservation) {
        let (name, inventory) = (reservation.name.clone(), self.scheduler.state.topology.clone());
        for part in &mut reservation.nodes {
            let Some(spec) = inventory.find(&part.node).map(|index| &inventory.nodes[index].spec) else {
                return self.remark(format!("reservation {name} stays behind: there is no node {}", part.node));
            };
            let threads = (spec.cpus / (spec.sockets * spec.cores_per_socket).max(1)).max(1);
            part.cpus = part.cpus.map(|cores| cores.saturating_mul(threads)).filter(|&cpus| cpus < spec.cpus);
        }
        store_reservation(self.scheduler, &name, Some(reservation));
    }

    fn node(&mut self, name: &Name, notice: Notice, is_down: bool) {
        let Some(index) = self.scheduler.state.topology.find(name) else {
            return self.remark(format!("there is no node {name}, which is out of service for: {}", notice.reason));
        };
        if !self.dry_run {
            let is_idle = self.scheduler.state.nodes[index].tenants.is_empty();
            let notice = Some(Notice { cause: NoticeCause::Admin, ..notice });
            self.scheduler.set_node_status(index, |status| {
                if is_down && is_idle { status.down = notice } else { status.drain = notice }
            });
        }
    }

    /// Whether a job that did not come from this one's scheduler has its id.
    fn is_id_taken(&self, job: &Job) -> bool {
        let live = self.scheduler.state.job(job.id).map(|live| &**live);
        let mut namesakes = self.history_of(job.id).filter(|other| other.id == job.id).chain(live);
        namesakes.any(|other| match Provenance::of(other) {
            Provenance::Submitted => true,
            Provenance::Queue(_) => other.family() != job.family(),
            Provenance::History => false,
        })
    }

    fn ended(&mut self, mut job: Job, steps: Vec<Step>) {
        job.receipt = Provenance::History.receipt();
        if self.is_id_taken(&job) {
            return self.refuse(job.id, ID_TAKEN);
        }
        let stored = self.history_of(job.id).find(|other| other.attempt() == job.attempt());
        let live = self.scheduler.state.job(job.id).filter(|live| live.restarts <= job.restarts).cloned();
        if let Some(own) = live.as_deref().filter(|live| !live.is_pending()).or(stored)
            && Provenance::of(own) != Provenance::History
        {
            if own.run().is_some() && job.run().is_some() {
                self.refuse(job.id, "it has run under both schedulers, and the record from here is kept");
            }
            return;
        }
        if self.dry_run {
            return;
        }
        let attempt = job.attempt();
        steps.into_iter().for_each(|step| self.scheduler.outbox.store_step(attempt, step));
        if live.is_some() {
            self.scheduler.put(job);
            self.scheduler.outbox.withdraw_end(attempt.job);
        } else if stored != Some(&job) {
            self.scheduler.outbox.store_history(Arc::new(job));
        }
    }

    /// An earlier import may have queued it here too.
    fn running(&mut self, id: JobId) {
        let is_imported = |job: &&Arc<Job>| matches!(Provenance::of(job), Provenance::Queue(_));
        let Some(job) = self.scheduler.state.job(id).filter(is_imported).cloned() else { return };
        if !job.is_pending() {
            return self.remark(format!("job {id} runs under both schedulers; cancel it in one"));
        }
        self.remark(format!("job {id} is held here, since Slurm has started it after the last import"));
        if !self.dry_run {
            let spec = JobSpec { admin_comment: Some("runs under Slurm".into()), ..JobSpec::clone(&job.spec) };
            self.scheduler.put(Job { hold: Some(Hold::Admin), spec: Arc::new(spec), ..Job::clone(&job) });
        }
    }

    fn waiting(&mut self, mut job: Job) {
        if self.is_id_taken(&job) {
            return self.refuse(job.id, ID_TAKEN);
        }
        if !self.keep_unstarted(&mut job) {
            return;
        }
        let state = &self.scheduler.state;
        if let Err(failure) = admit(state, self.caller, &mut job, self.scheduler.now) {
            let detail = if failure.detail.is_empty() { failure.to_string() } else { failure.detail };
            return self.refuse(job.id, detail);
        }
        if let Some(cause) = state.never_fits(&job) {
            self.remark(format!("job {} cannot run as it is: {cause}", job.id));
        }
        if self.dry_run {
            return;
        }
        self.scheduler.state.learn_from(&job);
        if job.dependency.is_hopeless() {
            put_dependent(self.scheduler, job);
        } else {
            let past = recall(self.scheduler, job.dependency.parents().map(|parent| parent.job), self.past);
            put_with_dependency(self.scheduler, job, &past);
        }
    }

    /// Takes out of an array the tasks that have gone their own way here, and says whether anything is left to queue.
    fn keep_unstarted(&self, job: &mut Job) -> bool {
        let state = &self.scheduler.state;
        // What its owner has changed here stands, unless the job has changed in the other queue too.
        let is_outdated = |live: &Arc<Job>| live.is_pending() && live.receipt != job.receipt;
        let ended = |id| self.history_of(id).filter(|other| other.restarts >= job.restarts);
        if state.job(job.id).is_some_and(|live| !is_outdated(live)) || ended(job.id).any(|other| other.id == job.id) {
            return false;
        }
        let Some(mut tasks) = job.tasks() else { return true };
        // A waiting task that was cancelled here has left no record.
        if let Some(still_waiting) = state.job(job.id).and_then(|live| live.tasks()) {
            tasks = tasks.intersection(&still_waiting);
        }
        let live = state.members(job.family()).map(|other| &**other).filter(|other| other.id != job.id);
        let others = live.chain(ended(job.family())).filter_map(Job::tasks);
        let left = tasks.without(&others.flat_map(|tasks| tasks.ranges().to_vec()).collect::<Vec<_>>().into());
        let is_any_left = !left.is_empty();
        if let Some(array) = job.array.as_mut().filter(|array| matches!(array.tasks, Tasks::Many(_))) {
            array.tasks = Tasks::Many(left);
        }
        is_any_left
    }
}

/// The job has been let in once. So it must name only what exists, and what else would refuse a new job makes it wait.
fn admit(state: &State, caller: &Caller, job: &mut Job, now: Timestamp) -> Result<(), Failure> {
    use FailureKind::*;
    let as_it_was = job.clone();
    match state.admit(caller, job, Some(&as_it_was), now).map_err(|failure| (failure.kind.clone(), failure)) {
        Err((NeverFits | OverLimit(_) | BadTimeLimit | ReservationDenied | GroupNotAllowed, _)) => {
            state.fill_terms(job);
            Ok(())
        }
        result => result.map_err(|(_, failure)| failure),
    }
}
