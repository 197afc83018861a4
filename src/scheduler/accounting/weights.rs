//! The settings that priorities are worked out by.

use crate::config::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    FairTree,
    Classic,
    DepthOblivious,
}

/// The priority settings, with their flags read once.
pub struct Weights {
    pub formula: Formula,
    pub bill_dearest: bool,
    pub accrue_always: bool,
    pub size_per_minute: bool,
    pub scale_association: bool,
    pub scale_qos: bool,
    pub scale_tres: bool,
    /// What a partition's `PriorityJobFactor` is divided by.
    pub partition_scale: u32,
    uses_age: bool,
    uses_shares: bool,
}

impl Weights {
    pub fn of(config: &Config) -> Self {
        let settings = &config.priority;
        let has = |flag: &str| settings.flags.iter().any(|each| each == flag);
        let scales = |flag: &str| !has(flag) && !has("NO_NORMAL_ALL");
        let highest = config.partitions.iter().map(|partition| partition.priority_job_factor).max().unwrap_or(0);
        Self {
            formula: match (has("DEPTH_OBLIVIOUS"), has("NO_FAIR_TREE")) {
                (true, _) => Formula::DepthOblivious,
                (false, true) => Formula::Classic,
                (false, false) => Formula::FairTree,
            },
            bill_dearest: has("MAX_TRES"),
            accrue_always: has("ACCRUE_ALWAYS"),
            size_per_minute: has("SMALL_RELATIVE_TO_TIME"),
            scale_association: scales("NO_NORMAL_ASSOC"),
            scale_qos: scales("NO_NORMAL_QOS"),
            scale_tres: scales("NO_NORMAL_TRES"),
            partition_scale: if scales("NO_NORMAL_PART") { highest } else { 1 },
            uses_age: settings.multifactor && settings.weight_age > 0,
            uses_shares: settings.multifactor && settings.weight_fair_share > 0,
        }
    }

    pub fn depend_on_age(&self) -> bool {
        self.uses_age
    }

    pub fn depend_on_usage(&self) -> bool {
        self.uses_shares
    }
}
