//! What running jobs hold.

use smallvec::SmallVec;

use crate::model::accounts::*;
use crate::model::{Job, Name, Seconds, TimeLimit, Timestamp, Tres};

/// Where a limit must count a job's time and the job has no end, it counts this.
const ENDLESS: Seconds = 365 * 24 * 3600;

/// All that decides which limits a job counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Who {
    pub account: Option<Name>,
    pub user: Name,
    pub qos: Name,
    pub partitions: SmallVec<[Name; 1]>,
}

impl Who {
    pub fn of(job: &Job) -> Self {
        Self {
            account: job.terms.account.clone(),
            user: job.owner.name.clone(),
            qos: job.terms.qos.clone(),
            partitions: job.partitions().iter().cloned().collect(),
        }
    }
}

/// A job that is running or suspended.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub who: Who,
    pub uid: u32,
    pub member: Member,
    pub tres: Tres,
    pub nodes: Vec<Name>,
    pub clock: Clock,
    /// What it is charged each second that it runs.
    pub rate: Amounts,
    /// The QOS that are charged: its own, and its partition's.
    pub charged_qos: SmallVec<[Name; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    RunsUntil(Timestamp),
    Endless,
    Suspended { left: Seconds },
}

pub fn counted_seconds(limit: TimeLimit) -> Seconds {
    limit.seconds().unwrap_or(ENDLESS)
}

impl Holding {
    pub fn seconds_left(&self, now: Timestamp) -> Seconds {
        match self.clock {
            Clock::RunsUntil(end) => (end - now).max(0),
            Clock::Endless => ENDLESS,
            Clock::Suspended { left } => left.max(0),
        }
    }

    pub fn is_charged(&self) -> bool {
        !matches!(self.clock, Clock::Suspended { .. })
    }

    pub fn spenders(&self) -> impl Iterator<Item = Spender> {
        std::iter::once(Spender::Member(self.member.clone())).chain(self.charged_qos.iter().cloned().map(Spender::Qos))
    }
}
