//! After a failed commit or a panic, the loop refuses changes until it has loaded the scheduler anew from the store.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use tracing::error;

use super::Engine;
use crate::controller::shared::now;
use crate::controller::watch;
use crate::model::{Failure, FailureKind};
use crate::scheduler::Scheduler;
use crate::store::StoreError;

/// How long after a failed commit the store is tried again.
const RETRY: Duration = Duration::from_secs(2);
/// If the pass itself panics, what comes in this time is applied before the next, and may take the cause away.
const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(500);
const COMPLAINT_PAUSE: Duration = Duration::from_secs(60);

pub enum Breakdown {
    Store { since: Instant, failure: Failure },
    Panic,
}

impl Breakdown {
    /// Until recovery is tried.
    pub fn time_left(&self) -> Duration {
        match self {
            Self::Store { since, .. } => RETRY.saturating_sub(since.elapsed()),
            Self::Panic => Duration::ZERO,
        }
    }
}

impl Engine {
    /// A panic may leave the scheduler halfway through a change, so it costs what a failed commit does: the batch.
    pub fn guard<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let done = catch_unwind(AssertUnwindSafe(|| work(self))).ok();
        if done.is_none() {
            self.broken = Some(Breakdown::Panic);
        }
        done
    }

    pub(super) fn refuse_if_broken(&mut self) {
        if let Err(failure) = self.check_store() {
            self.replies.drain(..).for_each(|reply| reply(Err(failure.clone())));
        }
        if let Some(Breakdown::Panic) = self.broken {
            std::thread::sleep(PAUSE_AFTER_PANIC);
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
    pub(super) fn recover(&mut self) {
        if self.broken.as_ref().is_none_or(|breakdown| !breakdown.time_left().is_zero()) {
            return;
        }
        let store = &self.shared.store;
        match store.seal().and_then(|()| store.load(now())) {
            Ok(saved) => {
                self.scheduler = Scheduler::restore(self.file_config.clone(), saved, now());
                self.links.clear();
                self.broken = None;
                self.resume_prologs();
                // Clients that left meanwhile could not end their allocations.
                let _runtime = self.runtime.enter();
                watch::await_attendants(&self.shared, self.scheduler.state());
            }
            Err(error) => self.break_down(&error),
        }
    }
}
