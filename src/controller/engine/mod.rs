//! The one loop: take every waiting event, apply each, run one pass, commit, publish, and only then act and answer.

mod effects;
mod recovery;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use tokio::sync::mpsc::UnboundedSender;
use tracing::{info, warn};

use self::recovery::Breakdown;
use super::agents::{Outgoing, welcome};
use super::monitor::Monitor;
use super::shared::{Shared, Snapshot, lock, now, record};
use crate::config::{Config, Loaded};
use crate::model::{Caller, Failure, Job, JobId, JobRef, Name};
use crate::scheduler::{Changes, Effect, Scheduler};
use crate::store::Blob;

pub type Work = Box<dyn FnOnce(&mut Engine) + Send>;
type Reply = Box<dyn FnOnce(Result<(), Failure>) + Send>;

/// So that a flood of events still sees commits.
const LARGEST_BATCH: usize = 4096;
/// The store is sealed when no event has come for this long.
const LULL: Duration = Duration::from_millis(50);

/// An agent's connection. A node has one at a time, and what an older one still says is ignored.
pub struct AgentLink {
    pub id: u64,
    pub outgoing: UnboundedSender<Outgoing>,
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
        if let Some(breakdown) = &self.broken {
            return Some(breakdown.time_left());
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
}
