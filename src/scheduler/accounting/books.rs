//! All that accounting keeps.

use std::sync::Arc;

use super::accrual::Accrual;
use super::capacity::Capacity;
use super::holding::{Holding, Who};
use super::ledger::Ledger;
use super::shared_map::SharedMap;
use super::shares::Shares;
use super::tally::Tallies;
use super::tree::Tree;
use super::weights::Weights;
use crate::config::Config;
use crate::model::accounts::{Record, RecordKey};
use crate::model::{JobId, Timestamp};

/// Cheap to clone: every large part is shared.
#[derive(Clone)]
pub struct Accounting {
    pub(super) config: Arc<Config>,
    pub(super) capacity: Arc<Capacity>,
    pub(super) weights: Arc<Weights>,
    pub(super) tree: Arc<Tree>,
    pub(super) ledger: Ledger,
    /// How many jobs are waiting or running.
    pub(super) submitted: SharedMap<Who, u64>,
    pub(super) holdings: SharedMap<JobId, Arc<Holding>>,
    /// How many jobs each uid has running.
    pub(super) busy: SharedMap<u32, u32>,
    pub(super) tallies: Tallies,
    pub(super) accrual: Accrual,
    pub(super) view: View,
    /// When the current `PriorityUsageResetPeriod` ends.
    pub(super) next_reset: Option<Timestamp>,
    pub(super) last_reset: Timestamp,
    pub(super) changes: imbl::OrdMap<RecordKey, Option<Arc<Record>>>,
}

/// The moment and the usage from which every priority is worked out.
#[derive(Clone, Default)]
pub struct View {
    pub(super) at: Timestamp,
    pub(super) shares: Arc<Shares>,
    /// Something other than time has changed priorities since the last `refresh`.
    pub(super) is_new: bool,
}
