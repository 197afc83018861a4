//! The attempts that the node holds, and the reports that the controller gets of them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};

use super::gpu_state::GpuState;
use super::pool::Pool;
use super::users::Logins;
use crate::model::codec::Version;
use crate::model::link::{Directions, NodeEnd, Report};
use crate::model::{Attempt, Failure, FailureKind, INTERACTIVE_STEP, Name, Outcome, StepId, Timestamp};
use crate::node::host::Host;
use crate::node::messages::ToShepherd;
use crate::node::record::{Entry, Record, RecordedEnd, ShepherdId};
use crate::protocol::agent::FromAgent;

/// A message for a shepherd, with the connection that it hands over.
pub struct ShepherdMessage {
    pub message: ToShepherd,
    pub client: Option<OwnedFd>,
}

/// What is known of a shepherd's process, with or without its `ShepherdId`.
#[derive(Clone, Copy)]
pub struct ShepherdAddress {
    pub token: u64,
    pub pid: i32,
    pub marks_since: Option<u64>,
}

pub struct Node {
    pub host: RefCell<Arc<Host>>,
    pub pool: Rc<Pool>,
    pub logins: Logins,
    pub gpus: GpuState,
    /// When the last order to reboot that it has obeyed was issued.
    pub last_reboot: Cell<Option<Timestamp>>,
    held: RefCell<BTreeMap<Attempt, Held>>,
    /// Leads to the controller, while there is a link.
    outbox: RefCell<Option<mpsc::UnboundedSender<FromAgent>>>,
    /// A step has been admitted, or something has ended or is to stop.
    changed: Notify,
    registration_due: Notify,
}

struct Held {
    /// `None` if the attempt's record does not say.
    owner: Option<u32>,
    shepherd: mpsc::UnboundedSender<ShepherdMessage>,
    address: Option<ShepherdAddress>,
    /// `None` until this agent has met the shepherd.
    shepherd_version: Option<Version>,
    /// The steps that are admitted and not forgotten, each with its end if it has ended.
    steps: BTreeMap<u32, Option<RecordedEnd>>,
    /// The highest step number admitted so far. An `srun` may attach to any step up to it, even a forgotten one, whose
    /// runner may still hold output.
    latest_step: Option<u32>,
    /// Its number comes out of turn.
    has_interactive_step: bool,
    end: Option<RecordedEnd>,
    stuck: Option<String>,
    /// The stop that the controller has ordered.
    stop: Option<Outcome>,
    /// Why the agent cannot answer for the attempt. The node gets no work meanwhile.
    problem: Option<String>,
    /// The keys of the readings that its shepherd wants.
    gpus: Vec<Name>,
}

impl Node {
    pub fn new(host: Host, pool: Rc<Pool>) -> Self {
        let (logins, gpus, held, outbox, changed, registration_due) = Default::default();
        Self {
            host: RefCell::new(Arc::new(host)),
            pool,
            logins,
            gpus,
            held,
            outbox,
            changed,
            registration_due,
            last_reboot: Cell::default(),
        }
    }

    pub fn host(&self) -> Arc<Host> {
        self.host.borrow().clone()
    }

    pub fn holdings(&self) -> Vec<(Attempt, Vec<u32>)> {
        self.held.borrow().iter().map(|(attempt, held)| (*attempt, held.steps.keys().copied().collect())).collect()
    }

    /// Reports go to `outbox` from now on, starting with all that has ended.
    pub fn report_to(&self, outbox: mpsc::UnboundedSender<FromAgent>) {
        self.outbox.replace(Some(outbox));
        for (&attempt, held) in self.held.borrow().iter() {
            for (&number, end) in &held.steps {
                if let Some(end) = end {
                    self.report(Report::StepEnded(attempt, number, end.report()));
                }
            }
            match (&held.end, &held.stuck) {
                (Some(end), _) => self.report(Report::Ended(attempt, end.report())),
                (None, Some(processes)) => self.report(Report::Stuck(attempt, processes.clone())),
                (None, None) => {}
            }
        }
    }

    /// Drops an attempt that has ended, and its record.
    pub fn forget(&self, attempt: Attempt) {
        if self.holds(attempt) && !self.is_running(attempt) {
            self.held.borrow_mut().remove(&attempt);
            self.host().spool.forget(attempt);
            // A shepherd from a release without the ssh guard leaves logins alone.
            self.host().job_cgroup(attempt).inspect(|job| job.child(crate::node::cgroup::EXTERN).kill());
        }
    }

    /// Waits for a step's admission, which its `srun` may overtake. Returns the job's owner.
    pub async fn await_step(&self, attempt: Attempt, step: StepId, uid: u32) -> Result<u32, Failure> {
        loop {
            let changed = self.changed.notified();
            // Where the record does not name the owner, the shepherd does.
            let is_known = |held: &&Held| held.owner.is_some() || held.shepherd_version.is_some() || held.end.is_some();
            if let Some(held) = self.held.borrow().get(&attempt).filter(is_known) {
                let owner = held.owner.filter(|owner| uid == *owner || uid == 0);
                let owner = owner.ok_or_else(|| FailureKind::Denied.because("the job belongs to another user"))?;
                match step {
                    _ if held.end.is_some() => return Err(FailureKind::AlreadyDone.into()),
                    StepId::Numbered(INTERACTIVE_STEP) if !held.has_interactive_step => {}
                    StepId::Numbered(number) if number != INTERACTIVE_STEP && held.latest_step < Some(number) => {}
                    _ if held.shepherd_version.is_none() => {}
                    _ => return Ok(owner),
                }
            }
            changed.await;
        }
    }

    pub async fn await_stop(&self, attempt: Attempt) -> Outcome {
        loop {
            let changed = self.changed.notified();
            if let Some(outcome) = self.held.borrow().get(&attempt).and_then(|held| held.stop.clone()) {
                return outcome;
            }
            changed.await;
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.held.borrow().values().filter_map(|held| held.problem.clone()).collect()
    }

    pub fn note_problem(&self, attempt: Attempt, problem: String) {
        if let Some(held) = self.held.borrow_mut().get_mut(&attempt)
            && held.problem.as_ref() != Some(&problem)
        {
            tracing::warn!("{problem}");
            held.problem = Some(problem);
            self.register_again();
        }
    }

    pub fn clear_problem(&self, attempt: Attempt) {
        if self.held.borrow_mut().get_mut(&attempt).and_then(|held| held.problem.take()).is_some() {
            self.register_again();
        }
    }

    pub fn register_again(&self) {
        self.registration_due.notify_one();
    }

    pub async fn await_registration_due(&self) {
        self.registration_due.notified().await;
    }

    pub fn running(&self) -> Vec<Attempt> {
        self.held.borrow().iter().filter(|(_, held)| held.end.is_none()).map(|(attempt, _)| *attempt).collect()
    }

    /// Those that run, and have not been told to stop.
    pub fn going_on(&self) -> Vec<Attempt> {
        let held = self.held.borrow();
        held.iter().filter(|(_, held)| held.end.is_none() && held.stop.is_none()).map(|(attempt, _)| *attempt).collect()
    }

    pub fn note_gpus(&self, attempt: Attempt, keys: Vec<Name>) {
        self.held.borrow_mut().entry(attempt).and_modify(|held| held.gpus = keys);
        self.gpus.note_start();
    }

    /// The running attempts that hold GPUs, each with their keys.
    pub fn gpu_holders(&self) -> Vec<(Attempt, Vec<Name>)> {
        let held = self.held.borrow();
        let holders = held.iter().filter(|(_, held)| held.end.is_none() && !held.gpus.is_empty());
        holders.map(|(attempt, held)| (*attempt, held.gpus.clone())).collect()
    }

    pub fn owner(&self, attempt: Attempt) -> Option<u32> {
        self.held.borrow().get(&attempt)?.owner
    }

    pub fn shepherd(&self, attempt: Attempt) -> Option<ShepherdAddress> {
        self.held.borrow().get(&attempt)?.address
    }

    /// The tokens of those that this agent has met, and whose attempts have not ended.
    pub fn busy_shepherds(&self) -> HashSet<u64> {
        let held = self.held.borrow();
        let met = held.values().filter(|held| held.end.is_none() && held.shepherd_version.is_some());
        met.filter_map(|held| Some(held.address?.token)).collect()
    }

    pub fn note_address(&self, attempt: Attempt, address: ShepherdAddress) {
        if let Some(held) = self.held.borrow_mut().get_mut(&attempt) {
            held.address.get_or_insert(address);
        }
    }

    pub fn note_shepherd(&self, attempt: Attempt, version: Version) {
        self.held.borrow_mut().entry(attempt).and_modify(|held| held.shepherd_version = Some(version));
        self.changed.notify_waiters();
    }

    pub fn shepherd_version(&self, attempt: Attempt) -> Option<Version> {
        self.held.borrow().get(&attempt)?.shepherd_version
    }

    pub fn tell(&self, attempt: Attempt, message: ToShepherd) {
        if let ToShepherd::Direct(Directions { stop: Some(outcome), .. }) = &message {
            self.held.borrow_mut().entry(attempt).and_modify(|held| held.stop = Some(outcome.clone()));
            self.changed.notify_waiters();
        }
        self.hand_over(attempt, ShepherdMessage { message, client: None });
    }

    pub fn hand_over(&self, attempt: Attempt, message: ShepherdMessage) {
        // The shepherd of an attempt that has ended listens no more.
        if let Some(held) = self.held.borrow().get(&attempt) {
            let _ = held.shepherd.send(message);
        }
    }

    pub fn is_running(&self, attempt: Attempt) -> bool {
        self.held.borrow().get(&attempt).is_some_and(|held| held.end.is_none())
    }

    /// Catches up with the attempt's record, and returns it.
    pub fn reread(&self, attempt: Attempt) -> std::io::Result<Record> {
        let record = self.host().spool.read(attempt)?;
        let mut forgotten = HashSet::new();
        for entry in &record.entries {
            if let Entry::StepForgotten(number) = entry {
                forgotten.insert(*number);
            }
        }
        for entry in &record.entries {
            // Admitting a forgotten step again would have its end reported again.
            if !matches!(entry, Entry::Admitted(number) if forgotten.contains(number)) {
                self.apply(attempt, entry.clone());
            }
        }
        Ok(record)
    }

    /// An entry that is known already changes nothing.
    pub fn apply(&self, attempt: Attempt, entry: Entry) {
        let mut all = self.held.borrow_mut();
        let Some(held) = all.get_mut(&attempt).filter(|held| held.end.is_none()) else { return };
        if let Entry::Admitted(number) | Entry::StepForgotten(number) = entry {
            held.has_interactive_step |= number == INTERACTIVE_STEP;
            held.latest_step = held.latest_step.max(Some(number).filter(|&number| number != INTERACTIVE_STEP));
        }
        match entry {
            Entry::Began(ShepherdId { token, pid, uid, marks_since }) => {
                (held.owner, held.address) = (Some(uid), Some(ShepherdAddress { token, pid, marks_since }));
            }
            Entry::Admitted(number) => drop(held.steps.entry(number).or_default()),
            Entry::StepForgotten(number) => drop(held.steps.remove(&number)),
            Entry::StepEnded(number, end) => {
                if let Some(unended @ None) = held.steps.get_mut(&number) {
                    self.report(Report::StepEnded(attempt, number, unended.insert(end).report()));
                }
            }
            Entry::Ended(end) => {
                // Steps that the shepherd never heard of, or that were lost with it.
                for (number, unended) in held.steps.iter_mut().filter(|(_, end)| end.is_none()) {
                    let step_end = RecordedEnd::now(NodeEnd::plain(end.report().outcome));
                    self.report(Report::StepEnded(attempt, *number, unended.insert(step_end).report()));
                }
                self.report(Report::Ended(attempt, held.end.insert(end).report()));
                if held.problem.take().is_some() {
                    self.register_again();
                }
            }
        }
        self.changed.notify_waiters();
    }

    pub fn note_stuck(&self, attempt: Attempt, processes: String) {
        tracing::warn!("job {} has processes that do not die: {processes}", attempt.job);
        super::programs::report_unkillable(&self.host(), attempt);
        self.report(Report::Stuck(attempt, processes.clone()));
        self.held.borrow_mut().entry(attempt).and_modify(|held| held.stuck = Some(processes));
    }

    pub fn holds(&self, attempt: Attempt) -> bool {
        self.held.borrow().contains_key(&attempt)
    }

    pub fn holds_step(&self, attempt: Attempt, number: u32) -> bool {
        self.held.borrow().get(&attempt).is_some_and(|held| held.steps.contains_key(&number))
    }

    pub fn hold(&self, attempt: Attempt, owner: Option<u32>) -> mpsc::UnboundedReceiver<ShepherdMessage> {
        let (shepherd, messages) = mpsc::unbounded_channel();
        self.held.borrow_mut().insert(
            attempt,
            Held {
                owner,
                shepherd,
                address: None,
                shepherd_version: None,
                steps: BTreeMap::new(),
                latest_step: None,
                has_interactive_step: false,
                end: None,
                stuck: None,
                stop: None,
                problem: None,
                gpus: Vec::new(),
            },
        );
        messages
    }

    /// Without a link the report is dropped. `report_to` repeats it after the next registration.
    pub fn report(&self, report: Report) {
        self.send(FromAgent::Report(report));
    }

    pub fn send(&self, message: FromAgent) {
        if let Some(outbox) = &*self.outbox.borrow() {
            let _ = outbox.send(message);
        }
    }
}
