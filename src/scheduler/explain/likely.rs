//! A job's likely start. The scheduler is played forward many times, with run times drawn from what each owner's jobs
//! have taken, and the time that most of their starts come near is the answer.

use super::draws::Draws;
use super::forecast::TaskId;
use super::play::{Play, revive};
use crate::model::{Seconds, Timestamp};
use crate::scheduler::records::Counters;
use crate::scheduler::state::State;

/// No further play begins once this much of `Planner::effort` is spent, so a long queue gets only the first.
const MOST_EFFORT: u64 = 250_000;
/// A forecast that is off by no more than this is as good as right.
const NEAR: Seconds = 180;

impl State {
    pub fn likely_start(&self, id: TaskId, counters: Counters, now: Timestamp) -> Option<Timestamp> {
        let mut draws = Draws::new(self.habits.clone());
        let (mut starts, mut effort) = (Vec::new(), 0);
        loop {
            let mut play = Play::new(revive(self, counters, now), Some(&mut draws));
            starts.extend(play.run_of(id).map(|run| run.start));
            effort += play.effort();
            if effort >= MOST_EFFORT || !draws.advance() {
                break;
            }
        }
        nearest_to_most(starts)
    }
}

/// The middle of the best group of starts that are all near it. The others count less, the further off they are.
fn nearest_to_most(mut starts: Vec<Timestamp>) -> Option<Timestamp> {
    starts.sort_unstable();
    let middle_from = |&first: &Timestamp| {
        let last = starts[starts.partition_point(|&start| start <= first + 2 * NEAR) - 1];
        first + (last - first) / 2
    };
    let worth = |off: Seconds| if off <= NEAR { 1.0 } else { 0.5 * NEAR as f64 / off as f64 };
    let support = |middle: Timestamp| starts.iter().map(|&start| worth((start - middle).abs())).sum::<f64>();
    starts.iter().rev().map(middle_from).max_by(|&a, &b| support(a).total_cmp(&support(b)))
}
