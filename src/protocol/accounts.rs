//! Questions about accounts, usage and priorities, and their answers. `PrivateData` may leave things out.

use serde::{Deserialize, Serialize};

use crate::model::accounts::{Amounts, AssociationKey, Directory, Member, Priority, Share, Standing};
use crate::model::{Failure, JobId, Name, Seconds, Timestamp};
pub use crate::scheduler::accounting::{Census, Occupancy, QosOccupancy};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum AccountsQuery {
    Directory,
    Shares,
    Usage,
    Weights,
    Census,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AccountsAnswer {
    Directory(DirectoryView),
    Shares(SharesView),
    Usage(UsageView),
    Weights(WeightsView),
    Census(Census),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DirectoryView {
    pub cluster: Name,
    pub controller: (Name, u16),
    /// Every resource that limits may name, in Slurm's order.
    pub resources: Vec<Name>,
    pub directory: Directory,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SharesView {
    pub cluster: Name,
    pub resources: Vec<Name>,
    pub fair_tree: bool,
    /// Depth first.
    pub rows: Vec<ShareRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShareRow {
    pub key: AssociationKey,
    pub parent: Option<Name>,
    pub id: u32,
    pub share: Share,
    pub standing: Standing,
    /// `GrpTRESMins`.
    pub budget: Vec<(Name, u64)>,
    /// Decayed, and of all beneath it as well.
    pub used: Amounts,
    /// What running jobs may still use, in resource-seconds.
    pub promised: Amounts,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UsageView {
    pub half_life: Seconds,
    pub rows: Vec<UsageRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UsageRow {
    pub member: Member,
    /// The account that is charged, and each one above it.
    pub lineage: Vec<Name>,
    pub reset_at: Option<Timestamp>,
    pub raw: Amounts,
    pub decayed: Amounts,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WeightsView {
    pub cluster: Name,
    pub multifactor: bool,
    pub weights: crate::model::accounts::Factors,
    /// `PriorityWeightTRES` as it was written, and by resource.
    pub tres: crate::model::TresWeights,
}

/// The jobs that wait for nothing but their turn, once for each of their partitions.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ListPriorities {
    /// In each list, empty means all.
    pub jobs: Vec<JobId>,
    pub users: Vec<Name>,
    pub partitions: Vec<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PriorityView {
    pub job: JobId,
    pub partition: Name,
    pub user: Name,
    pub account: Option<Name>,
    pub qos: Name,
    pub priority: Priority,
    /// The terms of the TRES factor.
    pub tres: Vec<(Name, f64)>,
}

macro_rules! views {
    ($($variant:ident $view:ident,)*) => {$(
        impl TryFrom<AccountsAnswer> for $view {
            type Error = Failure;

            fn try_from(answer: AccountsAnswer) -> Result<Self, Failure> {
                match answer {
                    AccountsAnswer::$variant(view) => Ok(view),
                    _ => Err(Failure::other("the controller answered another question than was asked")),
                }
            }
        }
    )*};
}

views! {
    Directory DirectoryView,
    Shares SharesView,
    Usage UsageView,
    Weights WeightsView,
    Census Census,
}
