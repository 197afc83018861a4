//! What a job waits for other jobs to do.

use serde::{Deserialize, Serialize};

use super::{JobId, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    /// Clauses that have been met are removed.
    pub clauses: Vec<Clause>,
    /// Joined by `?`: one clause is enough.
    pub any: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clause {
    pub condition: Condition,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// The parent started or was cancelled at least so many minutes ago.
    After(Parent, u32),
    AfterAny(Parent),
    AfterOk(Parent),
    AfterNotOk(Parent),
    /// The task with the same index in the parent array succeeded.
    AfterCorresponding(Parent),
    /// No earlier job of this user and name is left.
    Singleton,
}

/// A job, a whole array, or one task of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Parent {
    pub job: JobId,
    pub task: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    #[default]
    Waiting,
    /// Still waiting for the rest of an array, one of whose tasks did not succeed.
    SawFailure,
    /// Met once this time has come.
    Due(Timestamp),
    /// Can never be met.
    Failed,
}

impl Parent {
    /// The task of a parent that a command has found to be an array, and is about to show. It is never sent or stored.
    pub const EVERY_TASK: u32 = u32::MAX;
}

impl Condition {
    pub fn parent(self) -> Option<Parent> {
        match self {
            Self::After(parent, _)
            | Self::AfterAny(parent)
            | Self::AfterOk(parent)
            | Self::AfterNotOk(parent)
            | Self::AfterCorresponding(parent) => Some(parent),
            Self::Singleton => None,
        }
    }

    pub fn parent_mut(&mut self) -> Option<&mut Parent> {
        match self {
            Self::After(parent, _)
            | Self::AfterAny(parent)
            | Self::AfterOk(parent)
            | Self::AfterNotOk(parent)
            | Self::AfterCorresponding(parent) => Some(parent),
            Self::Singleton => None,
        }
    }
}

impl Clause {
    /// The parent that it has yet to hear from.
    pub fn awaited(&self) -> Option<Parent> {
        self.condition.parent().filter(|_| matches!(self.progress, Progress::Waiting | Progress::SawFailure))
    }
}

impl Dependency {
    pub fn parents(&self) -> impl Iterator<Item = Parent> {
        self.clauses.iter().filter_map(|clause| clause.condition.parent())
    }

    /// Removes the clauses that are met, or all if one is enough.
    pub fn settle(&mut self, mut is_met: impl FnMut(&mut Clause) -> bool) {
        let count = self.clauses.len();
        self.clauses.retain_mut(|clause| !is_met(clause));
        if self.any && self.clauses.len() < count {
            self.clauses.clear();
        }
    }

    pub fn is_met(&self) -> bool {
        self.clauses.is_empty()
    }

    pub fn is_hopeless(&self) -> bool {
        let failed = self.clauses.iter().filter(|clause| clause.progress == Progress::Failed).count();
        failed > 0 && (!self.any || failed == self.clauses.len())
    }
}
