//! What replicated controllers tell agents and commands of themselves.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Seconds, Timestamp};

/// One controller's time as the leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// Random, from when the cluster first replicated. Terms of different origins say nothing about each other.
    pub origin: u64,
    /// Rises whenever one store is made the source of all others.
    pub generation: u64,
    /// Raft's term, and the id of the leader, which orders two of one number.
    pub number: u64,
    pub leader: u64,
}

impl Term {
    /// Whether its orders are to be refused by an agent that has seen `latest`.
    pub fn is_before(self, latest: Option<Self>) -> bool {
        let rank = |term: Self| (term.generation, term.number, term.leader);
        latest.is_some_and(|latest| self.origin == latest.origin && rank(self) < rank(latest))
    }
}

/// What a replicated controller says first on each connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// Of all controllers, so that an agent finds those that its own slurm.conf lacks.
    pub addresses: Vec<Name>,
    /// `None` unless it leads.
    pub term: Option<Term>,
}

/// The controllers as one of them sees them, in the order of their `SlurmctldHost` lines. Empty without replication.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controllers {
    pub term: u64,
    pub all: Vec<ControllerView>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControllerView {
    pub name: Name,
    pub role: Role,
    /// How many commits it has yet to sync. Only the leader knows.
    pub lag: Option<u64>,
    /// Its own files say something else than the configuration in force.
    pub files_differ: bool,
    /// Empty if it does not answer.
    pub release: Name,
    /// Why it does not answer, or takes no part.
    pub trouble: Option<String>,
    /// What would be missing or different if it led.
    #[serde(default)]
    pub lacks: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Leads,
    /// It has a vote, and could take over.
    Follows,
    /// It has no vote until it has caught up.
    Joins,
    /// It answers, and takes no part.
    Fails,
    #[default]
    Silent,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leads => "leads",
            Self::Follows => "follows",
            Self::Joins => "joins",
            Self::Fails => "fails",
            Self::Silent => "silent",
        }
    }

    /// Whether it counts towards a majority.
    pub fn votes(self) -> bool {
        matches!(self, Self::Leads | Self::Follows)
    }
}

impl Controllers {
    pub fn leader(&self) -> Option<&ControllerView> {
        self.all.iter().find(|each| each.role == Role::Leads)
    }
}

impl ControllerView {
    /// As in "b follows, 3 commits behind".
    pub fn describe(&self) -> String {
        let role = match self.role {
            Role::Leads => "leads",
            Role::Follows => "follows",
            Role::Joins => "is joining, and has no vote yet",
            Role::Fails => "takes no part",
            Role::Silent => "does not answer",
        };
        let lag = match self.lag {
            Some(1) => ", 1 commit behind".into(),
            Some(lag @ 2..) => format!(", {lag} commits behind"),
            _ => String::new(),
        };
        let trouble = self.trouble.as_ref().map(|trouble| format!(": {trouble}")).unwrap_or_default();
        format!("{} {role}{lag}{trouble}", self.name)
    }
}

/// What a survivor had when it was made the only controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovered {
    pub name: Name,
    /// When the last commit that it has was made, by that leader's clock.
    pub last_commit: Option<Timestamp>,
    /// For how long it has not heard from a leader. `None` if it has not since it started.
    pub unheard_for: Option<Seconds>,
    pub last_job: u32,
    pub next_job: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_ordered_within_one_origin() {
        let term = |origin, generation, number, leader| Term { origin, generation, number, leader };
        let latest = Some(term(1, 5, 3, 7));
        for earlier in [term(1, 4, 9, 9), term(1, 5, 2, 9), term(1, 5, 3, 6)] {
            assert!(earlier.is_before(latest) && !earlier.is_before(None));
        }
        for other in [term(1, 5, 3, 7), term(1, 5, 4, 0), term(1, 6, 1, 0), term(2, 0, 0, 0)] {
            assert!(!other.is_before(latest));
        }
    }
}
