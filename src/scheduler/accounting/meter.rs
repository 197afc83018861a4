//! Usage that grows at a steady rate and decays, in closed form: no result depends on when it is looked at.

use std::f64::consts::LN_2;

use crate::model::accounts::{Amounts, Reading};
use crate::model::{Seconds, Timestamp};

#[derive(Clone, Debug, Default)]
pub struct Meter {
    pub reading: Reading,
    /// Zero never decays.
    pub half_life: Seconds,
    rate: Amounts,
    jobs: u32,
}

impl Meter {
    pub fn new(reading: Reading, half_life: Seconds) -> Self {
        Self { reading, half_life, ..Self::default() }
    }

    /// What is left of a unit after `seconds`, and what is left of a unit a second added all that time.
    fn decay(&self, seconds: Seconds) -> (f64, f64) {
        let seconds = seconds.max(0) as f64;
        if self.half_life <= 0 {
            return (1.0, seconds);
        }
        let lifetime = self.half_life as f64 / LN_2;
        (libm::exp(-seconds / lifetime), -libm::expm1(-seconds / lifetime) * lifetime)
    }

    /// One figure of the decayed usage.
    pub fn decayed(&self, now: Timestamp, figure: impl Fn(&Amounts) -> f64) -> f64 {
        let (kept, gained) = self.decay(now - self.reading.at);
        figure(&self.reading.decayed) * kept + figure(&self.rate) * gained
    }

    pub fn advance(&mut self, to: Timestamp) {
        let seconds = to - self.reading.at;
        if seconds > 0 {
            let (kept, gained) = self.decay(seconds);
            self.reading.decayed.scale(kept);
            self.reading.imported.iter_mut().for_each(|imported| imported.decayed.scale(kept));
            self.reading.decayed.add(&self.rate, gained);
            self.reading.raw.add(&self.rate, seconds as f64);
            self.reading.at = to;
        }
    }

    pub fn start(&mut self, rate: &Amounts, at: Timestamp) {
        self.change(rate, 1.0, at);
        self.jobs += 1;
    }

    pub fn stop(&mut self, rate: &Amounts, at: Timestamp) {
        self.change(rate, -1.0, at);
        self.jobs = self.jobs.saturating_sub(1);
        if self.jobs == 0 {
            // Sums of fractions do not cancel exactly.
            self.rate = Amounts::default();
        }
    }

    /// `at` may lie before the reading: news of a job's end can come late, and clocks can step back.
    fn change(&mut self, rate: &Amounts, sign: f64, at: Timestamp) {
        self.advance(at);
        let missed = (self.reading.at - self.reading.reset_at.map_or(at, |reset| reset.max(at))).max(0);
        self.reading.decayed.add(rate, sign * self.decay(missed).1);
        self.reading.raw.add(rate, sign * missed as f64);
        self.rate.add(rate, sign);
    }

    /// Forgets all usage before `at`.
    pub fn reset(&mut self, at: Timestamp) {
        self.reading = Reading { at, reset_at: Some(at), ..Reading::default() };
    }

    /// Adds another meter's usage and rate to this one's.
    pub fn absorb(&mut self, other: &Self) {
        let mut other = other.clone();
        other.advance(self.reading.at);
        self.reading.decayed.add(&other.reading.decayed, 1.0);
        self.reading.raw.add(&other.reading.raw, 1.0);
        self.rate.add(&other.rate, 1.0);
        self.jobs += other.jobs;
    }
}
