//! What jobs have used, and who used it.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Timestamp};

/// The resource of which every running job holds one, so that its use is wall time.
pub const WALL: &str = "wall";

/// Whom usage is kept for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Spender {
    Member(Member),
    /// Kept apart, as it can be reset or spared from decay on its own.
    Qos(Name),
}

/// A user working under one account in one partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    pub account: Option<Name>,
    pub user: Name,
    pub partition: Name,
}

/// The use of one resource in resource-seconds, or its rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub held: f64,
    /// Times the QOS's usage factor: what limits count.
    pub counted: f64,
    /// Times the billing weight as well: what fair share counts.
    pub billed: f64,
}

/// An amount for each resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts(pub Vec<(Name, Amount)>);

impl Amount {
    fn map(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            held: combine(self.held, other.held),
            counted: combine(self.counted, other.counted),
            billed: combine(self.billed, other.billed),
        }
    }
}

impl Amounts {
    pub fn get(&self, resource: &str) -> Amount {
        self.0.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount).unwrap_or_default()
    }

    pub fn billed(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, (_, amount)| sum + amount.billed)
    }

    /// Adds `other` times `factor`. Rounding never leaves an amount below zero.
    pub fn add(&mut self, other: &Self, factor: f64) {
        let combine = |mine: f64, theirs: f64| (mine + theirs * factor).max(0.0);
        for (name, amount) in &other.0 {
            match self.0.iter_mut().find(|(each, _)| each == name) {
                Some((_, mine)) => *mine = mine.map(*amount, combine),
                None => self.0.push((name.clone(), Amount::default().map(*amount, combine))),
            }
        }
    }

    pub fn scale(&mut self, factor: f64) {
        for (_, amount) in &mut self.0 {
            *amount = amount.map(*amount, |value, _| value * factor);
        }
    }
}

/// Usage up to a moment, that of running jobs included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub at: Timestamp,
    /// Nothing before this counts.
    pub reset_at: Option<Timestamp>,
    pub raw: Amounts,
    pub decayed: Amounts,
    #[serde(default)]
    pub imported: Option<Box<ImportedUsage>>,
}

/// The part of a reading that the last import brought, and that the next one replaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImportedUsage {
    pub raw: Amounts,
    pub decayed: Amounts,
}
