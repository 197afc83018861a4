//! The one loop: take every waiting event, apply each, run one pass, commit, publish, and only then act and answer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use tokio::sync::mpsc::UnboundedSender;
use tracing::{error, info, warn};

use super::agents::{Outgoing, welcome};
use super::hooks;
use super::monitor::Monitor;
use super::shared::{Shared, Snapshot, lock, now, record};
use crate::config::{Config, Loaded};
use crate::model::link::{NodeEnd, Order, Report};
use crate::model::{
    BlobId, Bytes, Caller, Context, Failure, FailureKind, Job, JobId, JobRef, Name, Outcome, Payload, codec,
};
use crate::scheduler::{Changes, Effect, Scheduler};
use crate::store::{Blob, StoreError};

pub type Work = Box<dyn FnOnce(&mut Engine) + Send>;
type Reply = Box<dyn FnOnce(Result<(), Failure>) + Send>;

/// So that a flood of events still sees commits.
const LARGEST_BATCH: usize = 4096;
/// The store is sealed when no event has come for this long.
const LULL: Duration = Duration::from_millis(50);
/// How long after a failed commit the store is tried again.
const RETRY: Duration = Duration::from_secs(2);
/// If the pass itself panics, what comes in this time is applied before the next, and may take the cause away.
const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(500);
const COMPLAINT_PAUSE: Duration = Duration::from_secs(60);

/// An agent's connection. A node has one at a time, and what an older one still says is ignored.
pub struct AgentLink {
    pub id: u64,
    pub outgoing: UnboundedSender<Outgoing>,
}

enum Breakdown {
    Store { since: Instant, failure: Failure },
    Panic,
}

pub struct Engine {
    pub scheduler: Scheduler,
    pub shared: Arc<Shared>,
    pub links: HashMap<Name, AgentLink>,
    /// Scripts and contexts for the coming commit.
    pub blobs: Vec<Blob>,
    file_config: Arc<Config>,
    shown: Arc<Vec<(String, String)>>,
    runtime: tokio::runtime::Handle,
    replies: Vec<Reply>,
    monitor: Monitor,
    /// Until the scheduler is loaded anew, nothing that it does counts.
    broken: Option<Breakdown>,
    complained: Option<Instant>,
    stopping: bool,
}

impl Engine {
    pub fn new(
        scheduler: Scheduler,
        config: Arc<Config>,
        shared: Arc<Shared>,
        runtime: tokio::runtime::Handle,
    ) -> Self {
        let shown = shared.snapshot().shown.clone();
        Self {
            scheduler,
            shared,
            links: HashMap::default(),
            blobs: Vec::new(),
            file_config: config,
            shown,
            runtime,
            replies: Vec::new(),
            monitor: Monitor::default(),
            broken: None,
            complained: None,
            stopping: false,
        }
    }

    pub fn run(mut self, inbox: Receiver<Work>) {
        self.resume_prologs();
        self.guard(Self::finish_batch);
        while !self.stopping {
            let first = self.wait(&inbox);
            self.guard(Self::recover);
            self.scheduler.set_time(now());
            for work in first.into_iter().chain(inbox.try_iter().take(LARGEST_BATCH)) {
                self.guard(work);
            }
            self.guard(Self::finish_batch);
            self.refuse_if_broken();
        }
    }

    /// Sleeps until there is an event, or something else to do.
    fn wait(&mut self, inbox: &Receiver<Work>) -> Option<Work> {
        if self.broken.is_none() && !self.shared.store.is_sealed() {
            if let Ok(work) = inbox.recv_timeout(LULL) {
                return Some(work);
            }
            self.guard(|engine| engine.shared.store.seal().unwrap_or_else(|error| engine.break_down(&error)));
        }
        self.patience().map_or_else(|| inbox.recv().ok(), |patience| inbox.recv_timeout(patience).ok())
    }

    /// A panic may leave the scheduler halfway through a change, so it costs what a failed commit does: the batch.
    pub fn guard<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let done = catch_unwind(AssertUnwindSafe(|| work(self))).ok();
        if done.is_none() {
            self.broken = Some(Breakdown::Panic);
        }
        done
    }

    fn refuse_if_broken(&mut self) {
        if let Err(failure) = self.check_store() {
            self.replies.drain(..).for_each(|reply| reply(Err(failure.clone())));
        }
        if let Some(Breakdown::Panic) = self.broken {
            std::thread::sleep(PAUSE_AFTER_PANIC);
        }
    }

    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub fn after_commit(&mut self, reply: impl FnOnce(Result<(), Failure>) + Send + 'static) {
        self.replies.push(Box::new(reply));
    }

    /// What history knows of those of these jobs that the scheduler may not know all about.
    pub fn recall(&self, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<Job>, Failure> {
        let mut wanted = self.scheduler.wants_history(ids);
        wanted.sort_unstable();
        wanted.dedup();
        Ok(self.shared.store.recall(&wanted.into_iter().map(JobRef::from).collect::<Vec<_>>())?)
    }

    pub fn reconfigure(&mut self, caller: &Caller, loaded: Loaded) -> Result<Vec<String>, Failure> {
        let (config, mut warnings) = (Arc::new(loaded.config), loaded.warnings);
        let (old, new) = (&self.file_config.controller, &config.controller);
        if (&old.state_dir, old.port, &old.http) != (&new.state_dir, new.port, &new.http) {
            warnings.push(
                "a new StateSaveLocation, SlurmctldPort or http address takes a restart of the controller".into(),
            );
        }
        self.check_store()?;
        self.scheduler.reconfigure(caller, config.clone())?;
        (self.file_config, self.shown) = (config, Arc::new(loaded.shown));
        info!("{} has had the configuration read again", caller.user.name);
        warnings.iter().for_each(|warning| warn!("{warning}"));
        Ok(warnings)
    }

    /// How long to sleep if no event comes.
    fn patience(&self) -> Option<Duration> {
        match &self.broken {
            Some(Breakdown::Store { since, .. }) => return Some(RETRY.saturating_sub(since.elapsed())),
            Some(Breakdown::Panic) => return Some(Duration::ZERO),
            None => {}
        }
        let wake = Duration::from_secs(self.scheduler.next_wake()?.0.max(0) as u64);
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // The clock may be stepped meanwhile, and a sleep would not know.
        Some(wake.saturating_sub(since_epoch).min(Duration::from_secs(60)))
    }

    fn finish_batch(&mut self) {
        let blobs = std::mem::take(&mut self.blobs);
        if self.broken.is_some() {
            return;
        }
        let (began, tried) = (Instant::now(), self.scheduler.statistics().tried);
        self.scheduler.pass();
        let passed = began.elapsed();
        let (changes, effects) = self.scheduler.take_output();
        let has_changes = !changes.is_empty();
        if has_changes && let Err(error) = self.shared.store.commit(&changes, &blobs) {
            return self.break_down(&error);
        }

        let mut meters = lock(&self.shared.meters);
        record(&mut meters.passes, passed);
        (meters.last_pass_at, meters.last_depth) = (Some(now()), self.scheduler.statistics().tried - tried);
        if has_changes {
            record(&mut meters.commits, began.elapsed() - passed);
        }
        drop(meters);
        self.publish(&changes, effects);
    }

    fn publish(&mut self, changes: &Changes, effects: Vec<Effect>) {
        let before = self.shared.snapshot.swap(Arc::new(Snapshot::of(&self.scheduler, self.shown.clone())));
        let state = self.scheduler.state();
        if !Arc::ptr_eq(&before.state.config, &state.config) {
            self.links.retain(|name, link| {
                let (old, new) = (welcome(&before.state, name), welcome(state, name));
                new.is_some_and(|new| {
                    Some(&new) == old.as_ref() || link.outgoing.send(Outgoing::Welcome(Box::new(new))).is_ok()
                })
            });
        }
        let mut payloads = HashMap::default();
        for effect in effects {
            self.carry_out(effect, &mut payloads);
        }
        self.replies.drain(..).for_each(|reply| reply(Ok(())));
        self.shared.watchers.notify(changes);
        self.monitor.write(self.scheduler.state(), &before.state, changes);
    }

    fn carry_out(&mut self, effect: Effect, payloads: &mut HashMap<[BlobId; 2], Arc<(Bytes, Context)>>) {
        let config = &self.scheduler.state().config;
        match effect {
            Effect::Order(node, order) => {
                // A node that is away is told everything anew when it registers.
                let Some(link) = self.links.get(&node) else { return };
                if let Order::Launch(job, _) = &order
                    && let Some(ids) =
                        job.payload.as_deref().filter(|_| job.run().is_some_and(|run| run.nodes[0].node == node))
                {
                    let key = [ids.script, ids.context];
                    match payloads.get(&key).cloned().map_or_else(|| self.read_payload(ids), Ok) {
                        Ok(payload) => {
                            payloads.insert(key, payload.clone());
                            link.outgoing.send(Outgoing::Payload(job.attempt(), payload)).ok();
                        }
                        Err(cause) => return self.fail_launch(node, job, cause),
                    }
                }
                link.outgoing.send(Outgoing::Order(order)).ok();
            }
            Effect::Prolog(job) => drop(self.runtime.spawn(hooks::prolog(self.shared.clone(), config.clone(), job))),
            Effect::Epilog(job) => drop(self.runtime.spawn(hooks::epilog(config.clone(), job))),
            Effect::Mail(job, event) => drop(self.runtime.spawn(hooks::mail(config.clone(), job, event))),
            Effect::Log(message) => warn!("{}", message.escape_debug()),
        }
    }

    fn read_payload(&self, ids: &Payload) -> Result<Arc<(Bytes, Context)>, String> {
        let read = |id| self.shared.store.blob(id).map_err(|error| error.to_string())?.ok_or("it is gone".to_owned());
        let context = codec::decode(&read(ids.context)?).map_err(|error| error.to_string())?;
        Ok(Arc::new((read(ids.script)?.into(), context)))
    }

    fn fail_launch(&self, node: Name, job: &Job, cause: String) {
        let outcome = Outcome::LaunchFailed(format!("the controller cannot read the job's script: {cause}"));
        let end = Box::new(NodeEnd { ago: 0, exit: None, usage: Default::default(), outcome, node_fault: None });
        let report = Report::Ended(job.attempt(), end);
        self.shared.post(move |engine| engine.scheduler.report(&node, report));
    }

    /// A `PrologSlurmctld` whose result was lost runs again.
    fn resume_prologs(&mut self) {
        let is_waiting = |job: &&Arc<Job>| job.active().is_some_and(|run| run.configuring && run.stop.is_none());
        for job in self.scheduler.state().active_jobs().filter(is_waiting).cloned().collect::<Vec<_>>() {
            self.carry_out(Effect::Prolog(job), &mut HashMap::default());
        }
    }

    pub fn break_down(&mut self, error: &StoreError) {
        let still_failing = self.shared.store.reopen().err();
        let error = still_failing.as_ref().unwrap_or(error);
        let place = self.file_config.controller.state_dir.display();
        let message = format!("the controller cannot write to {place}: {error}");
        self.complain(&message);
        let detail = "running jobs go on; changes are taken again as soon as the disk has room and works";
        let failure = FailureKind::Other(message).because(detail);
        self.broken = Some(Breakdown::Store { since: Instant::now(), failure });
    }

    /// The log may be on the very disk that is full.
    fn complain(&mut self, message: &str) {
        if self.complained.is_none_or(|last| last.elapsed() > COMPLAINT_PAUSE) {
            self.complained = Some(Instant::now());
            error!("{message}");
        }
    }

    /// While the store is broken, it may hold more than the last snapshot does.
    pub fn check_store(&self) -> Result<(), Failure> {
        match &self.broken {
            None => Ok(()),
            Some(Breakdown::Store { failure, .. }) => Err(failure.clone()),
            // Commands take this for a restart, and ask again.
            Some(Breakdown::Panic) => Err(FailureKind::Unreachable.because("the controller met a bug; see its log")),
        }
    }

    /// Starts over from what the store holds. Agents connect anew, and so report again what went unrecorded.
    fn recover(&mut self) {
        if self.broken.is_none() || self.patience() != Some(Duration::ZERO) {
            return;
        }
        let store = &self.shared.store;
        match store.seal().and_then(|()| store.load(now())) {
            Ok(saved) => {
                self.scheduler = Scheduler::restore(self.file_config.clone(), saved, now());
                self.links.clear();
                self.broken = None;
                self.resume_prologs();
            }
            Err(error) => self.break_down(&error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::controller::shared::bug;
    use crate::protocol::tls::Trust;
    use crate::scheduler::rig::{job, user};
    use crate::scheduler::{Saved, Submission};
    use crate::store::Store;

    fn submit(engine: &mut Engine, token: u64) -> Result<JobId, Failure> {
        engine.scheduler.submit(&user(1), Submission { token, job: job(""), payload: None }, &[])
    }

    #[tokio::test]
    async fn an_event_that_panics_leaves_nothing_behind_and_the_loop_goes_on() {
        let directory = tempfile::tempdir().unwrap();
        let key = directory.path().join("cluster.key");
        std::fs::write(&key, Vec::from_iter(0..64)).unwrap();
        std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
        let text = "NodeName=n1\nPartitionName=main Nodes=ALL Default=YES";
        let config = Arc::new(crate::config::from_text(text, "").unwrap().config);
        let scheduler = Scheduler::restore(config.clone(), Saved::default(), now());
        let (store, (inbox, work)) = (Store::open(directory.path()).unwrap(), std::sync::mpsc::channel());
        let snapshot = Snapshot::of(&scheduler, Arc::default());
        let shared = Arc::new(Shared::new(snapshot, store, inbox, Trust::load(&key).unwrap(), key));
        let engine = Engine::new(scheduler, config, shared.clone(), tokio::runtime::Handle::current());
        let engine = std::thread::spawn(|| engine.run(work));

        assert_eq!(shared.change(|engine| submit(engine, 1)).await, Ok(JobId(1)));
        let halfway = shared.change(|engine| submit(engine, 2).map(|_| -> JobId { panic!("a planted bug") }));
        assert_eq!(halfway.await, Err(bug()));
        let mut next = shared.change(|engine| submit(engine, 3)).await;
        if next.as_ref().is_err_and(|failure| failure.kind == FailureKind::Unreachable) {
            // It came in the same batch.
            next = shared.change(|engine| submit(engine, 3)).await;
        }
        assert_eq!(next, Ok(JobId(2)));
        assert_eq!(shared.store.load(now()).unwrap().jobs.len(), 2);

        shared.post(Engine::stop);
        engine.join().unwrap();
    }
}
