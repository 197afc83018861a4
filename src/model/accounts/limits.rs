//! The limits that an association or a QOS may carry.

use serde::{Deserialize, Serialize};

use crate::model::Name;

/// Whose jobs count together against a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All those of a QOS, or of an association and everything beneath it.
    Group,
    /// One user's. On an account, the value is handed down to each of its users.
    User,
    Account,
    Job,
}

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Running,
    Submitted,
    Accruing,
    /// Minutes of run time.
    Wall,
    Held,
    HeldPerNode,
    /// A floor on what is held, not a ceiling.
    Least,
    /// Resource-minutes used.
    Minutes,
    /// Resource-minutes that running jobs may still use.
    RunMinutes,
    /// The priority below which a job makes no reservation.
    Threshold,
}

impl Measure {
    /// Whether the limit has a value for each resource.
    pub fn is_by_resource(self) -> bool {
        matches!(self, Self::Held | Self::HeldPerNode | Self::Least | Self::Minutes | Self::RunMinutes)
    }
}

macro_rules! limits {
    ($($limit:ident $name:literal $scope:ident $measure:ident,)*) => {
        /// In the order in which they are checked.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Limit { $($limit,)* }

        impl Limit {
            /// As it is called on an association, or on a QOS if only a QOS has it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$limit => $name,)* }
            }

            pub fn scope(self) -> Scope {
                match self { $(Self::$limit => Scope::$scope,)* }
            }

            pub fn measure(self) -> Measure {
                match self { $(Self::$limit => Measure::$measure,)* }
            }
        }
    };
}

limits! {
    GrpJobs "GrpJobs" Group Running,
    GrpSubmit "GrpSubmitJobs" Group Submitted,
    GrpAccrue "GrpJobsAccrue" Group Accruing,
    GrpWall "GrpWall" Group Wall,
    AccountJobs "MaxJobsPerAccount" Account Running,
    AccountSubmit "MaxSubmitJobsPerAccount" Account Submitted,
    AccountAccrue "MaxJobsAccruePerAccount" Account Accruing,
    MaxJobs "MaxJobs" User Running,
    MaxSubmit "MaxSubmitJobs" User Submitted,
    MaxAccrue "MaxJobsAccrue" User Accruing,
    MaxWall "MaxWall" Job Wall,
    GrpMinutes "GrpTRESMins" Group Minutes,
    GrpTres "GrpTRES" Group Held,
    GrpRunMinutes "GrpTRESRunMins" Group RunMinutes,
    MaxMinutes "MaxTRESMins" Job Minutes,
    MaxTres "MaxTRES" Job Held,
    MaxPerNode "MaxTRESPerNode" Job HeldPerNode,
    MinTres "MinTRES" Job Least,
    AccountTres "MaxTRESPerAccount" Account Held,
    UserTres "MaxTRESPerUser" User Held,
    AccountRunMinutes "MaxTRESRunMinsPerAccount" Account RunMinutes,
    UserRunMinutes "MaxTRESRunMinsPerUser" User RunMinutes,
    MinPriority "MinPrioThreshold" Job Threshold,
}

impl Limit {
    pub fn is_for_qos_only(self) -> bool {
        self.scope() == Scope::Account || matches!(self, Self::MinTres | Self::UserTres | Self::UserRunMinutes)
    }
}

/// One limit's value. `resource` is empty for a limit that is not by resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    pub limit: Limit,
    pub resource: Name,
    pub value: u64,
}

/// In the order in which they are checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits(Vec<Bound>);

/// The resources that every cluster knows, in Slurm's order.
pub const BUILT_IN_RESOURCES: [&str; 8] = ["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];

impl Limits {
    pub fn iter(&self) -> impl Iterator<Item = &Bound> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, limit: Limit) -> impl Iterator<Item = &Bound> {
        self.iter().filter(move |bound| bound.limit == limit)
    }

    pub fn get(&self, limit: Limit, resource: &str) -> Option<u64> {
        self.of(limit).find(|bound| bound.resource == resource).map(|bound| bound.value)
    }

    /// `None` lifts the limit.
    pub fn set(&mut self, limit: Limit, resource: &str, value: Option<u64>) {
        self.0.retain(|bound| bound.limit != limit || bound.resource != resource);
        self.0.extend(value.map(|value| Bound { limit, resource: resource.into(), value }));
        self.0.sort_by_key(|bound| {
            let position = BUILT_IN_RESOURCES.iter().position(|each| bound.resource == *each);
            (bound.limit, position.unwrap_or(usize::MAX), bound.resource.clone())
        });
    }

    /// Takes over what a parent hands down, where nothing is set here.
    pub fn inherit(&mut self, parent: &Self) {
        for bound in parent.iter().filter(|bound| bound.limit.scope() != Scope::Group) {
            if self.get(bound.limit, &bound.resource).is_none() {
                self.set(bound.limit, &bound.resource, Some(bound.value));
            }
        }
    }
}
