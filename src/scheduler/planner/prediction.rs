//! `backfill_order=responsive`: guessing run times from each user's last jobs, and backfilling by the guess.

use foldhash::HashMap;

use crate::model::{Job, Seconds, Timestamp};

/// A job that has waited this long books like any other, so that no order of backfill can starve it.
pub const BOOKING_AGE: Seconds = 24 * 3600;
/// The most that one wrong guess can delay a booking.
const WORST_OVERRUN: Seconds = 3 * 3600;
/// No more guesses are made at the cost of a job that has waited this long.
pub const PATIENCE: Seconds = 7 * 24 * 3600;

/// The history of each user, by uid.
#[derive(Clone, Default)]
pub struct Predictor(HashMap<u32, LastTwo>);

/// The fractions of their time limits that a user's last two jobs used.
#[derive(Clone, Copy)]
struct LastTwo {
    older: f64,
    newer: f64,
}

impl Predictor {
    pub fn learn(&mut self, ended: &Job, now: Timestamp) {
        if let (Some(limit @ 1..), Some(_)) = (ended.terms.time_limit.seconds(), ended.run()) {
            let used = (ended.elapsed(now) as f64 / limit as f64).min(1.0);
            let last = self.0.entry(ended.owner.uid).or_insert(LastTwo { older: used, newer: used });
            *last = LastTwo { older: last.newer, newer: used };
        }
    }

    /// `None` for a job without a limit, whose end is a guess already.
    pub fn predict(&self, job: &Job) -> Option<Seconds> {
        let used = self.0.get(&job.owner.uid).map_or(1.0, |last| (last.older + last.newer) / 2.0);
        Some(((job.terms.time_limit.seconds()? as f64 * used) as Seconds).max(1))
    }
}

/// A job's wait relative to its run time. The most urgent job backfills first.
pub fn urgency(waited: Seconds, predicted: Seconds) -> f64 {
    (waited + 60) as f64 / predicted.max(10) as f64
}

/// How long a gap the job needs before a booking.
pub fn gap_needed(limit: Seconds, predicted: Seconds) -> Seconds {
    predicted.max(limit - WORST_OVERRUN).min(limit)
}
