//! Moments, durations and time limits.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

pub type Seconds = i64;

/// Whole seconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Later than every real moment.
    pub const NEVER: Self = Self(i64::MAX);
}

impl Add<Seconds> for Timestamp {
    type Output = Self;

    fn add(self, seconds: Seconds) -> Self {
        Self(self.0.saturating_add(seconds))
    }
}

impl Sub<Seconds> for Timestamp {
    type Output = Self;

    fn sub(self, seconds: Seconds) -> Self {
        Self(self.0.saturating_sub(seconds))
    }
}

impl Sub for Timestamp {
    type Output = Seconds;

    fn sub(self, earlier: Self) -> Seconds {
        self.0.saturating_sub(earlier.0)
    }
}

impl From<std::time::SystemTime> for Timestamp {
    fn from(time: std::time::SystemTime) -> Self {
        Self(time.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64))
    }
}

/// Ordered so that `Unlimited` is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TimeLimit {
    Seconds(u32),
    #[default]
    Unlimited,
}

impl TimeLimit {
    pub fn seconds(self) -> Option<Seconds> {
        match self {
            Self::Seconds(seconds) => Some(seconds.into()),
            Self::Unlimited => None,
        }
    }

    /// The limit nearest to `seconds` that can be held.
    pub fn of(seconds: Seconds) -> Self {
        Self::Seconds(seconds.clamp(0, u32::MAX.into()) as u32)
    }
}
