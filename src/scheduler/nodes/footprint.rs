//! The three resources by which nodes are compared at a glance.

use super::inventory::{CPU, MEMORY, Machine};
use crate::model::GPU;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// In parts of `WHOLE_CPU`.
    pub cpu_parts: i64,
    pub memory_mb: i64,
    /// Of all kinds together.
    pub gpus: i64,
}

impl Footprint {
    pub fn of(machine: &Machine, amounts: &[i64]) -> Self {
        Self { cpu_parts: amounts[CPU], memory_mb: amounts[MEMORY], gpus: machine.count(GPU, amounts) }
    }

    /// A need of zero is met even where less than nothing is free.
    pub fn covers(self, need: Self) -> bool {
        let is_met = |free: i64, need: i64| need == 0 || free >= need;
        is_met(self.cpu_parts, need.cpu_parts) && is_met(self.memory_mb, need.memory_mb) && is_met(self.gpus, need.gpus)
    }

    pub fn exceeds_in_any(self, other: Self) -> bool {
        self.cpu_parts > other.cpu_parts || self.memory_mb > other.memory_mb || self.gpus > other.gpus
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            cpu_parts: self.cpu_parts - other.cpu_parts,
            memory_mb: self.memory_mb - other.memory_mb,
            gpus: self.gpus - other.gpus,
        }
    }

    pub fn most_of_each(self, other: Self) -> Self {
        Self {
            cpu_parts: self.cpu_parts.max(other.cpu_parts),
            memory_mb: self.memory_mb.max(other.memory_mb),
            gpus: self.gpus.max(other.gpus),
        }
    }
}
