//! A job's priority together with where it comes from.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Priority {
    Held,
    /// Set by an administrator.
    Pinned(u32),
    /// `priority/basic`.
    InOrder(u32),
    Computed(Factors),
}

/// The terms of a priority, each already weighted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Factors {
    pub age: f64,
    pub association: f64,
    pub fair_share: f64,
    pub job_size: f64,
    pub partition: f64,
    pub qos: f64,
    pub tres: f64,
    pub idle_user: f64,
    pub nice: i32,
    #[serde(default)]
    pub site: i32,
}

impl Priority {
    /// Zero for a held job, and otherwise at least one.
    pub fn value(&self) -> u32 {
        match self {
            Self::Held => 0,
            Self::Pinned(value) | Self::InOrder(value) => (*value).max(1),
            Self::Computed(factors) => (factors.sum() as u32).max(1),
        }
    }
}

impl Factors {
    pub fn sum(&self) -> f64 {
        let Self { age, association, fair_share, job_size, partition, qos, tres, idle_user, nice, site } = *self;
        age + association + fair_share + job_size + partition + qos + tres + idle_user + f64::from(site)
            - f64::from(nice)
    }
}

/// How an association's usage compares with its shares: the columns of `sshare`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// Decayed billing-seconds, of all beneath it as well.
    pub usage: f64,
    pub norm_shares: f64,
    pub norm_usage: f64,
    pub effective_usage: f64,
    /// Fair Tree's shares over usage among siblings.
    pub level: Option<f64>,
    /// The fair-share factor. Fair Tree gives one to users only.
    pub factor: Option<f64>,
}
