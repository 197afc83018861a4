//! Advance reservations: resources set aside for some users at some time.

use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::text::moment;
use super::{GresGrant, Job, Name, Seconds, Timestamp};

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
    /// `MaxStartDelay`.
    #[serde(default)]
    pub max_start_delay: Option<Seconds>,
    /// With `PurgeComp`: it goes when it has had no job for so long.
    #[serde(default)]
    pub purge_after: Option<Seconds>,
    /// With `TimeFloat`.
    #[serde(default)]
    pub float: Option<Float>,
    /// The occurrence that repeats are counted from, if it is not this one. A time that daylight saving skips is moved,
    /// and the next repeat must not keep that.
    #[serde(default)]
    pub first: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservedNode {
    pub node: Name,
    /// `None` is the whole node.
    pub cpus: Option<u32>,
    /// Generic resources that go with `cpus`.
    #[serde(default)]
    pub gres: Vec<GresGrant>,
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
    Weekday,
    Weekend,
    /// Takes its users' jobs unasked.
    Magnetic,
    /// Its jobs may use other nodes and other times too.
    Flex,
    /// A node that gets a job is swapped for an idle one.
    Replace,
    ReplaceDown,
    /// It keeps the nodes that were picked, even dead ones.
    Static,
    TimeFloat,
    PurgeComp,
    UserDelete,
}

/// How a reservation keeps ahead of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Float {
    pub ahead: Seconds,
    /// `None` if it has a fixed end.
    pub length: Option<Seconds>,
}

const HOUR: Seconds = 3600;
const DAY: Seconds = 24 * HOUR;

impl Reservation {
    pub fn has(&self, flag: ReservationFlag) -> bool {
        self.flags.contains(&flag)
    }

    /// How long after one occurrence the next begins at the soonest, daylight saving apart.
    pub fn period(&self) -> Option<Seconds> {
        self.flags.iter().find_map(|flag| match flag {
            ReservationFlag::Hourly => Some(HOUR),
            ReservationFlag::Daily | ReservationFlag::Weekday | ReservationFlag::Weekend => Some(DAY),
            ReservationFlag::Weekly => Some(7 * DAY),
            _ => None,
        })
    }

    /// Whether any occurrence of the one is at the same time as any of the other, however far ahead.
    pub fn meets(&self, other: &Self) -> bool {
        let rarity = |each: &Self| each.period().unwrap_or(Seconds::MAX);
        let (rare, frequent) = if rarity(self) >= rarity(other) { (self, other) } else { (other, self) };
        // Each period divides a week, so once both have begun, every week is like the one before.
        rare.occurrences(frequent.start)
            .take(8)
            .any(|(start, end)| frequent.occurrences(start).next().is_some_and(|(theirs, _)| theirs < end))
    }

    /// The starts and ends of those that end after `moment`, in order.
    pub fn occurrences(&self, moment: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        self.occurrences_in(self.period().map(|period| (period, moment::zone())), moment)
    }

    /// A repeat of days keeps its local time.
    fn occurrences_in<'a>(
        &'a self,
        repeat: Option<(Seconds, &'a TimeZone)>,
        moment: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let (start, end) = self.first.unwrap_or((self.start, self.end));
        let repeats = repeat.into_iter().flat_map(move |(period, zone)| {
            let shift = move |from: Timestamp, count: i64| match period {
                HOUR => Some(from + count * HOUR),
                _ => moment::days_later(zone, from, count * period / DAY),
            };
            let all = ((moment - end) / period - 1).max(1)..;
            all.map_while(move |count| shift(start, count).zip(shift(end, count)))
                .filter(move |&(begins, _)| begins > self.start && self.is_on_its_day(zone, begins))
        });
        [(self.start, self.end)].into_iter().chain(repeats).filter(move |&(_, end)| end > moment)
    }

    fn is_on_its_day(&self, zone: &TimeZone, start: Timestamp) -> bool {
        let (weekdays, weekends) = (self.has(ReservationFlag::Weekday), self.has(ReservationFlag::Weekend));
        let day = || moment::civil(zone, start).map(|civil| civil.date().weekday());
        weekdays == weekends || matches!(day(), Some(Weekday::Saturday | Weekday::Sunday)) == weekends
    }

    /// For one that repeats, the first occurrence that ends after `moment`.
    pub fn next_after(&self, moment: Timestamp) -> Option<Self> {
        let (start, end) = self.occurrences(moment).next()?;
        Some(Self { start, end, first: self.first.or(Some((self.start, self.end))), ..self.clone() })
    }

    /// Where a floating one has got to, if it has moved.
    pub fn floated_to(&self, now: Timestamp) -> Option<Self> {
        let float = self.float.filter(|float| now + float.ahead != self.start)?;
        let end = float.length.map_or(self.end, |length| now + float.ahead + length);
        Some(Self { start: (now + float.ahead).min(end), end, ..self.clone() })
    }

    /// Whether an outsider's job may run into it, since it can be made to leave within `MaxStartDelay`.
    pub fn tolerates(&self, job: &Job) -> bool {
        let warning = job.spec.warning.filter(|it| it.yields_to_reservation && job.spec.reservation.is_none());
        warning.zip(self.max_start_delay).is_some_and(|(warning, most)| Seconds::from(warning.seconds_before) <= most)
    }

    /// Itself, if it keeps its jobs to its own nodes and times.
    pub fn bounding(&self) -> Option<&Self> {
        (!self.has(ReservationFlag::Flex)).then_some(self)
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

    fn in_berlin(flag: ReservationFlag, first: &str, count: usize) -> Vec<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let start = Timestamp(zone.to_timestamp(first.parse().unwrap()).unwrap().as_second());
        let it = Reservation { start, end: start + 2 * HOUR, flags: vec![flag], ..Reservation::default() };
        let all = it.occurrences_in(it.period().map(|period| (period, &zone)), start).take(count);
        all.map(|(start, _)| moment::civil(&zone, start).unwrap().to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn a_repeat_keeps_its_local_time_and_its_days() {
        use ReservationFlag::*;
        assert_eq!(in_berlin(Daily, "2027-03-27T02:30", 3), ["03-27T02:30", "03-28T03:30", "03-29T02:30"]);
        assert_eq!(in_berlin(Weekly, "2027-10-25T09:00", 2), ["10-25T09:00", "11-01T09:00"]);
        assert_eq!(in_berlin(Weekday, "2027-03-25T08:00", 3), ["03-25T08:00", "03-26T08:00", "03-29T08:00"]);
        assert_eq!(in_berlin(Weekend, "2027-03-27T08:00", 3), ["03-27T08:00", "03-28T08:00", "04-03T08:00"]);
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
