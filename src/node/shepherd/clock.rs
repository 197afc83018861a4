//! A job's running time, which stands still while it is suspended and takes no notice of the wall clock.

use std::time::{Duration, Instant};

use crate::model::Warning;
use crate::model::link::Directions;
use crate::node::host::duration;

/// A warning that would be due at once waits this long, until the job is likely to be listening for it.
const EARLIEST_WARNING: Duration = Duration::from_secs(15);

pub struct Clock {
    /// The running time up to `running_since`.
    counted: Duration,
    running_since: Option<Instant>,
    warning: Option<Warning>,
    warn_at: Option<Duration>,
    warned: bool,
    end_at: Option<Duration>,
}

impl Clock {
    pub fn new(warning: Option<Warning>) -> Self {
        Self { counted: Duration::ZERO, running_since: None, warning, warn_at: None, warned: false, end_at: None }
    }

    pub fn direct(&mut self, directions: &Directions, now: Instant) {
        self.counted = self.reading(now);
        self.running_since = if directions.suspended { None } else { Some(now) };
        let limit = directions.time_left.map(|left| self.counted + duration(left));
        // Past the limit, what is left is negative, and that much of the overtime is used.
        let left = directions.time_left.zip(directions.overtime).map(|(left, more)| left.saturating_add(more));
        self.end_at = left.map(|left| self.counted + duration(left));
        self.warn_at = limit.zip(self.warning).map(|(limit, warning)| {
            let due = limit.saturating_sub(duration(warning.seconds_before.into()));
            if due.is_zero() { EARLIEST_WARNING.min(limit / 2) } else { due }
        });
        // A raised limit gets a new warning. The same limit, sent again, can differ by up to 2 s through rounding.
        self.warned &= self.warn_at.is_some_and(|at| at < self.counted + Duration::from_secs(2));
    }

    pub fn is_suspended(&self) -> bool {
        self.running_since.is_none()
    }

    pub fn reading(&self, now: Instant) -> Duration {
        self.counted + self.running_since.map_or(Duration::ZERO, |since| now - since)
    }

    /// When the clock will show `reading`, if it runs.
    pub fn instant_of(&self, reading: Duration) -> Option<Instant> {
        Some(self.running_since? + reading.saturating_sub(self.counted))
    }

    pub fn deadline(&self) -> Option<Instant> {
        let warn_at = if self.warned { None } else { self.warn_at };
        self.instant_of(warn_at.into_iter().chain(self.end_at).min()?)
    }

    pub fn take_warning(&mut self, now: Instant) -> Option<Warning> {
        if self.warned || !self.has_reached(self.warn_at, now) {
            return None;
        }
        self.warned = true;
        self.warning
    }

    pub fn is_up(&self, now: Instant) -> bool {
        self.has_reached(self.end_at, now)
    }

    pub fn has_reached(&self, reading: Option<Duration>, now: Instant) -> bool {
        reading.and_then(|reading| self.instant_of(reading)).is_some_and(|at| at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directions(time_left: i64, suspended: bool) -> Directions {
        Directions { time_left: Some(time_left), overtime: Some(0), suspended, stop: None }
    }

    fn clock(seconds_before: u32) -> (Clock, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let mut clock =
            Clock::new(Some(Warning { signal: 10, seconds_before, batch_only: false, yields_to_reservation: false }));
        clock.direct(&directions(60, false), start);
        (clock, move |seconds| start + Duration::from_secs(seconds))
    }

    #[test]
    fn a_suspension_uses_no_time() {
        let (mut clock, at) = clock(0);
        clock.direct(&directions(50, true), at(10));
        assert!(!clock.is_up(at(500)) && clock.deadline().is_none());
        clock.direct(&directions(50, false), at(500));
        assert!(!clock.is_up(at(549)) && clock.is_up(at(550)));
    }

    #[test]
    fn a_warning_comes_once_for_each_limit() {
        let (mut clock, at) = clock(20);
        assert_eq!([39, 40, 41].map(|second| clock.take_warning(at(second)).is_some()), [false, true, false]);
        clock.direct(&directions(19, false), at(41));
        assert!(clock.take_warning(at(45)).is_none());
        clock.direct(&directions(75, false), at(45));
        assert_eq!([99, 100].map(|second| clock.take_warning(at(second)).is_some()), [false, true]);
    }

    #[test]
    fn a_warning_longer_than_the_limit_lets_the_job_start_first() {
        let (clock, at) = clock(90);
        assert_eq!(clock.deadline(), Some(at(15)));
    }
}
