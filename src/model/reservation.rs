//! Advance reservations: resources set aside for some users at some time.

use serde::{Deserialize, Serialize};

use super::{Name, Seconds, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub name: Name,
    /// Of the current or next occurrence.
    pub start: Timestamp,
    pub end: Timestamp,
    pub nodes: Vec<ReservedNode>,
    pub licenses: Vec<(Name, u32)>,
    pub partition: Option<Name>,
    pub features: Option<Name>,
    /// A name with a leading `-` is shut out, and then everyone else is let in.
    pub users: Vec<Name>,
    pub accounts: Vec<Name>,
    pub groups: Vec<Name>,
    pub flags: Vec<ReservationFlag>,
    pub comment: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservedNode {
    pub node: Name,
    /// `None` is the whole node.
    pub cpus: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReservationFlag {
    Maint,
    Overlap,
    IgnoreJobs,
    Hourly,
    Daily,
    Weekly,
    /// Jobs may use any node; the reservation is of licences.
    AnyNodes,
    /// Jobs that are left when it ends are released from it instead of held.
    NoHoldJobsAfterEnd,
    /// Its nodes were named, not picked.
    SpecNodes,
    AllNodes,
}

impl Reservation {
    pub fn has(&self, flag: ReservationFlag) -> bool {
        self.flags.contains(&flag)
    }

    /// How long after one occurrence the next begins.
    pub fn period(&self) -> Option<Seconds> {
        self.flags.iter().find_map(|flag| match flag {
            ReservationFlag::Hourly => Some(3600),
            ReservationFlag::Daily => Some(24 * 3600),
            ReservationFlag::Weekly => Some(7 * 24 * 3600),
            _ => None,
        })
    }

    /// Whether any occurrence of the one is at the same time as any of the other, however far ahead.
    pub fn meets(&self, other: &Self) -> bool {
        let rarity = |each: &Self| each.period().unwrap_or(Seconds::MAX);
        let (rare, frequent) = if rarity(self) >= rarity(other) { (self, other) } else { (other, self) };
        // Each period divides the longer ones, so once both have begun, every repeat is like the one before.
        let first = rare.first_ending_after(frequent.start);
        let second = first.and_then(|(_, end)| rare.first_ending_after(end));
        let mut occurrences = first.into_iter().chain(second);
        occurrences.any(|(start, end)| frequent.first_ending_after(start).is_some_and(|(theirs, _)| theirs < end))
    }

    fn first_ending_after(&self, moment: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let delay = match self.period() {
            _ if self.end > moment => 0,
            period => ((moment - self.end) / period? + 1) * period?,
        };
        Some((self.start + delay, self.end + delay))
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        (self.start..self.end).contains(&now)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn reservation() -> impl Strategy<Value = Reservation> {
        use ReservationFlag::*;
        let flags = prop::sample::select(vec![vec![], vec![Hourly], vec![Daily], vec![Weekly]]);
        (0..4000_i64, 1..4_i64, flags).prop_map(|(start, length, flags)| Reservation {
            start: Timestamp(start * 900),
            end: Timestamp((start + length) * 900),
            flags,
            ..Reservation::default()
        })
    }

    /// The quarters of an hour that it covers in ten weeks.
    fn quarters(it: &Reservation) -> std::collections::BTreeSet<i64> {
        let starts = (it.start.0..70 * 24 * 3600).step_by(it.period().unwrap_or(Seconds::MAX) as usize);
        starts.flat_map(|start| start / 900..(start + (it.end - it.start)) / 900).collect()
    }

    proptest! {
        #![proptest_config(crate::model::seeded(256))]

        #[test]
        fn two_meet_exactly_if_they_cover_one_moment(one in reservation(), other in reservation()) {
            prop_assert_eq!(one.meets(&other), !quarters(&one).is_disjoint(&quarters(&other)));
        }
    }
}
