//! `srun`'s link to one node of its step, which it restores if a daemon on the way restarts.

use std::time::{Duration, Instant};

use nix::poll::PollFd;

use crate::commands::run::attach::Knock;
use crate::model::{Failure, FailureKind};
use crate::protocol::channel::Ready;
use crate::protocol::requests::Attach;
use crate::protocol::step::{FromStep, Purpose, RECONNECT_PATIENCE, Session, ToStep};

/// For a node that has not been reached at all.
const FIRST_PATIENCE: Duration = Duration::from_secs(45);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A node that admits us and hangs up this often in a row, each time within `BRIEF`, no longer has the step.
const MOST_BRIEF_VISITS: u32 = 3;
const BRIEF: Duration = Duration::from_secs(2);

pub struct Link {
    pub attach: Attach,
    pub session: Session<ToStep, FromStep>,
    state: State,
    give_up_at: Instant,
    brief_visits: u32,
}

enum State {
    Resting(Instant),
    Knocking(Knock),
    Joined { since: Instant, is_direct: bool },
    Closed,
}

impl Link {
    pub fn new(attach: Attach) -> Self {
        let now = Instant::now();
        Self {
            attach,
            session: Session::default(),
            state: State::Resting(now),
            give_up_at: now + FIRST_PATIENCE,
            brief_visits: 0,
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    pub fn is_joined(&self) -> bool {
        matches!(self.state, State::Joined { .. })
    }

    pub fn close(&mut self) {
        self.session.confirm();
        (self.state, self.session) = (State::Closed, Session::default());
    }

    pub fn send(&mut self, message: &ToStep) {
        if !self.is_closed() {
            self.session.send(message);
        }
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        if let State::Knocking(knock) = &self.state { Some(knock.channel.poll_fd()) } else { self.session.poll_fd() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Resting(until) => Some(until),
            State::Knocking(_) => Some(self.give_up_at),
            State::Joined { .. } | State::Closed => None,
        }
    }

    /// Connects, or connects again, as far as can be done now. An error is final.
    pub fn mend(&mut self, ready: &Ready, now: Instant) -> Result<(), Failure> {
        let next = match std::mem::replace(&mut self.state, State::Closed) {
            State::Resting(until) if until <= now => Knock::new(self.attach.clone()).map(State::Knocking),
            State::Knocking(mut knock) => match knock.hear(ready, Purpose::Run) {
                None if now >= self.give_up_at => Err(FailureKind::TimedOut.into()),
                None => Ok(State::Knocking(knock)),
                Some(answer) => answer.map(|()| {
                    self.session.connect(knock.channel);
                    State::Joined { since: now, is_direct: knock.is_direct }
                }),
            },
            State::Joined { since, is_direct } if !self.session.is_connected() => {
                self.brief_visits = if now - since < BRIEF { self.brief_visits + 1 } else { 0 };
                self.give_up_at = now + RECONNECT_PATIENCE;
                let is_over = is_direct || self.brief_visits >= MOST_BRIEF_VISITS;
                if is_over { Err(FailureKind::AlreadyDone.into()) } else { Ok(State::Resting(now + RETRY_PAUSE)) }
            }
            unchanged => Ok(unchanged),
        };
        self.state = match next {
            Err(failure) if failure.kind == FailureKind::Unreachable && now < self.give_up_at => {
                State::Resting(now + RETRY_PAUSE)
            }
            next => next?,
        };
        Ok(())
    }
}
