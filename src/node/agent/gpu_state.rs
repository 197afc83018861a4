//! What the agent knows of the node's devices, and the ways to wake the task that watches them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::Notify;

use crate::model::{Attempt, Name};
use crate::node::gpus::{Roll, Verdict};

/// Until the next reading, after a job has started. It doubles from here, so that a short job is read too.
pub const FIRST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct GpuState {
    pub roll: RefCell<Roll>,
    /// The roll as the spool has it.
    pub saved: RefCell<Roll>,
    /// The faults that the roll does not show, by the keys of the readings.
    pub strays: RefCell<Vec<(Name, String)>>,
    pub driver: RefCell<DriverState>,
    pub verdict: RefCell<Verdict>,
    /// Attempts that end, and wait for a last reading.
    pub waiting: RefCell<BTreeSet<Attempt>>,
    pub pause: Cell<Duration>,
    pub look_due: Notify,
    pub job_started: Notify,
    pub forgiven: Notify,
    pub answered: Notify,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct DriverState {
    pub has_answered: bool,
    pub problem: Option<String>,
}

impl GpuState {
    pub fn verdict(&self) -> Verdict {
        self.verdict.borrow().clone()
    }

    pub fn has_answer(&self) -> bool {
        self.driver.borrow().has_answered
    }

    pub fn note_start(&self) {
        self.pause.set(FIRST_PAUSE);
        self.job_started.notify_one();
    }

    pub fn read_for(&self, attempt: Attempt) {
        self.waiting.borrow_mut().insert(attempt);
        self.look_due.notify_one();
    }

    pub fn forgive(&self) {
        self.roll.borrow_mut().forgive();
        self.forgiven.notify_one();
    }
}
