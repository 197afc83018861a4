//! A job's likely start. The scheduler is played forward many times, with run times drawn from what each owner's jobs
//! have taken, and the start that most plays come near is the answer.

use super::draws::Draws;
use super::forecast::TaskId;
use super::play::{Play, revive};
use crate::model::Timestamp;
use crate::scheduler::records::Counters;
use crate::scheduler::state::State;

/// No further play begins once this much of `Planner::effort` is spent, so a long queue gets only the first.
const MOST_EFFORT: u64 = 500_000;
/// A start that is this far from another is half as good as the same.
const NEAR: f64 = 300.0;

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
        let support = |start: Timestamp| -> f64 {
            starts.iter().map(|&other| 1.0 / (1.0 + ((start - other) as f64 / NEAR).powi(2))).sum()
        };
        // Of equals the last wins, which is then the play of the medians.
        starts.iter().rev().copied().max_by(|&a, &b| support(a).total_cmp(&support(b)))
    }
}
