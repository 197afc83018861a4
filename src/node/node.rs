//! The attempts that the node holds: the controller's orders go in, and its reports come out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};

use super::host::Host;
use super::pool::Pool;
use super::shepherd::ToShepherd;
use super::spool::{Entry, Finish};
use super::users::Logins;
use super::watch;
use crate::model::link::{NodeEnd, Order, Report};
use crate::model::{Attempt, Bytes, Context, Failure, FailureKind, Outcome, StepId, Usage};
use crate::protocol::agent::FromAgent;

/// A message for a shepherd, with the connection that it hands over.
pub type Errand = (ToShepherd, Option<OwnedFd>);

pub struct Node {
    pub host: RefCell<Arc<Host>>,
    pub pool: Rc<Pool>,
    pub logins: Logins,
    held: RefCell<BTreeMap<Attempt, Held>>,
    /// Leads to the controller, while there is a link.
    outbox: RefCell<Option<mpsc::UnboundedSender<FromAgent>>>,
    /// A step has been admitted, or something has ended.
    changed: Notify,
}

struct Held {
    /// Unknown only of an attempt whose record is lost.
    owner: Option<u32>,
    shepherd: mpsc::UnboundedSender<Errand>,
    /// Admitted and not forgotten.
    steps: BTreeMap<u32, Option<Finish>>,
    /// Steps are admitted in order, and one that is forgotten may still have output for its `srun`.
    latest_step: Option<u32>,
    end: Option<Finish>,
    stuck: Option<String>,
}

impl Node {
    /// Takes over whatever the spool holds.
    pub fn adopt(host: Host, pool: Rc<Pool>) -> std::io::Result<Rc<Self>> {
        let attempts = host.spool.attempts()?;
        let (logins, held, outbox, changed) = Default::default();
        let node = Rc::new(Self { host: RefCell::new(Arc::new(host)), pool, logins, held, outbox, changed });
        for attempt in attempts {
            let errands = node.hold(attempt, None);
            node.reread(attempt)?;
            tokio::task::spawn_local(watch::adopt(node.clone(), attempt, errands));
        }
        Ok(node)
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
            for (&number, finish) in &held.steps {
                finish.iter().for_each(|finish| self.report(Report::StepEnded(attempt, number, finish.report())));
            }
            match (&held.end, &held.stuck) {
                (Some(finish), _) => self.report(Report::Ended(attempt, finish.report())),
                (None, Some(processes)) => self.report(Report::Stuck(attempt, processes.clone())),
                (None, None) => {}
            }
        }
    }

    pub fn obey(self: &Rc<Self>, order: Order, payload: Option<(Bytes, Context)>) {
        match order {
            Order::Launch(job, directions) if !self.held.borrow().contains_key(&job.attempt()) => {
                let errands = self.hold(job.attempt(), Some(job.owner.uid));
                tokio::task::spawn_local(watch::launch(self.clone(), job, payload, directions, errands));
            }
            Order::Launch(job, directions) => self.tell(job.attempt(), ToShepherd::Direct(directions)),
            Order::Direct(attempt, directions) => match directions.stop {
                Some(outcome) if !self.held.borrow().contains_key(&attempt) => {
                    self.report(Report::Ended(attempt, Box::new(plain_end(outcome))));
                }
                _ => self.tell(attempt, ToShepherd::Direct(directions)),
            },
            Order::Signal(attempt, signal, target) => self.tell(attempt, ToShepherd::Signal(signal, target)),
            Order::Notify(attempt, text) => self.tell(attempt, ToShepherd::Notify(text)),
            Order::AdmitStep(attempt, step) => self.admit(attempt, step),
            Order::StopStep(attempt, number, outcome) if self.holds_step(attempt, number) => {
                self.tell(attempt, ToShepherd::StopStep(number, outcome));
            }
            Order::StopStep(attempt, number, outcome) => {
                self.report(Report::StepEnded(attempt, number, Box::new(plain_end(outcome))));
            }
            Order::ForgetStep(attempt, number) => {
                self.apply(attempt, Entry::StepForgotten(number));
                self.tell(attempt, ToShepherd::ForgetStep(number));
            }
            Order::Forget(attempt) => {
                if self.held.borrow_mut().extract_if(attempt..=attempt, |_, held| held.end.is_some()).count() > 0 {
                    self.host().spool.forget(attempt);
                }
            }
        }
    }

    fn admit(&self, attempt: Attempt, step: Box<crate::model::Step>) {
        if self.holds_step(attempt, step.number) {
            return;
        }
        if !self.is_running(attempt) {
            let end = plain_end(Outcome::LaunchFailed("the job has ended on this node".into()));
            return self.report(Report::StepEnded(attempt, step.number, Box::new(end)));
        }
        self.apply(attempt, Entry::Admitted(step.number));
        self.tell(attempt, ToShepherd::Admit(step));
    }

    /// Waits for a step's admission, which its `srun` may overtake. Returns the job's owner.
    pub async fn await_step(&self, attempt: Attempt, step: StepId, uid: u32) -> Result<u32, Failure> {
        loop {
            let changed = self.changed.notified();
            if let Some(held) = self.held.borrow().get(&attempt) {
                let owner = held.owner.filter(|owner| uid == *owner || uid == 0);
                let owner = owner.ok_or_else(|| FailureKind::Denied.because("the job belongs to another user"))?;
                match step {
                    _ if held.end.is_some() => return Err(FailureKind::AlreadyDone.into()),
                    StepId::Numbered(number) if held.latest_step < Some(number) => {}
                    _ => return Ok(owner),
                }
            }
            changed.await;
        }
    }

    pub fn tell(&self, attempt: Attempt, message: ToShepherd) {
        self.hand_over(attempt, (message, None));
    }

    pub fn hand_over(&self, attempt: Attempt, errand: Errand) {
        // The shepherd of an attempt that has ended listens no more.
        let _ = self.held.borrow().get(&attempt).map(|held| held.shepherd.send(errand));
    }

    pub fn is_running(&self, attempt: Attempt) -> bool {
        self.held.borrow().get(&attempt).is_some_and(|held| held.end.is_none())
    }

    /// Catches up with the attempt's record, and returns it.
    pub fn reread(&self, attempt: Attempt) -> std::io::Result<Vec<Entry>> {
        let entries = self.host().spool.read(attempt)?;
        let forgotten = |entry: &Entry| if let Entry::StepForgotten(number) = entry { Some(*number) } else { None };
        let forgotten: std::collections::HashSet<u32> = entries.iter().filter_map(forgotten).collect();
        let is_stale = |entry: &&Entry| matches!(entry, Entry::Admitted(number) if forgotten.contains(number));
        entries.iter().filter(|entry| !is_stale(entry)).for_each(|entry| self.apply(attempt, entry.clone()));
        Ok(entries)
    }

    /// An entry that is known already changes nothing.
    pub fn apply(&self, attempt: Attempt, entry: Entry) {
        let mut all = self.held.borrow_mut();
        let Some(held) = all.get_mut(&attempt).filter(|held| held.end.is_none()) else { return };
        if let Entry::Admitted(number) | Entry::StepForgotten(number) = entry {
            held.latest_step = held.latest_step.max(Some(number));
        }
        match entry {
            Entry::Began(keeper) => held.owner = Some(keeper.uid),
            Entry::Admitted(number) => drop(held.steps.entry(number).or_default()),
            Entry::StepForgotten(number) => drop(held.steps.remove(&number)),
            Entry::StepEnded(number, finish) => {
                if let Some(unended @ None) = held.steps.get_mut(&number) {
                    self.report(Report::StepEnded(attempt, number, unended.insert(finish).report()));
                }
            }
            Entry::Ended(finish) => {
                // Steps that the shepherd never heard of, or that were lost with it.
                for (number, unended) in held.steps.iter_mut().filter(|(_, finish)| finish.is_none()) {
                    let end = Finish::now(plain_end(finish.report().outcome));
                    self.report(Report::StepEnded(attempt, *number, unended.insert(end).report()));
                }
                self.report(Report::Ended(attempt, held.end.insert(finish).report()));
            }
        }
        self.changed.notify_waiters();
    }

    pub fn note_stuck(&self, attempt: Attempt, processes: String) {
        tracing::warn!("job {} has processes that do not die: {processes}", attempt.job);
        self.report(Report::Stuck(attempt, processes.clone()));
        self.held.borrow_mut().entry(attempt).and_modify(|held| held.stuck = Some(processes));
    }

    fn holds_step(&self, attempt: Attempt, number: u32) -> bool {
        self.held.borrow().get(&attempt).is_some_and(|held| held.steps.contains_key(&number))
    }

    fn hold(&self, attempt: Attempt, owner: Option<u32>) -> mpsc::UnboundedReceiver<Errand> {
        let (shepherd, errands) = mpsc::unbounded_channel();
        self.held.borrow_mut().insert(
            attempt,
            Held { owner, shepherd, steps: BTreeMap::new(), latest_step: None, end: None, stuck: None },
        );
        errands
    }

    /// Without a link it is dropped, and made again after the next registration.
    fn report(&self, report: Report) {
        if let Some(outbox) = &*self.outbox.borrow() {
            let _ = outbox.send(FromAgent::Report(report));
        }
    }
}

/// Of something in which no process ran, or of whose processes nothing is known.
pub fn plain_end(outcome: Outcome) -> NodeEnd {
    NodeEnd { ago: 0, exit: None, usage: Usage::default(), outcome, node_fault: None }
}
