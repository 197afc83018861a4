//! The run times of a series of plays, drawn from what each owner's jobs have taken.

use foldhash::HashMap;

use crate::model::{Job, Seconds};
use crate::scheduler::plan::{Habits, Lengths, Outline};

/// A prime, so that any stride takes a job through all its quantiles.
const PLAYS: u64 = 31;

pub struct Draws {
    /// As they were at the outset: the ends that a play makes up teach nothing.
    habits: Habits,
    play: u64,
    /// By owner, time limit, the bits of the share, and the time run so far.
    known: HashMap<(u32, Option<Seconds>, u64, Seconds), Option<Lengths>>,
}

impl Draws {
    pub fn new(habits: Habits) -> Self {
        Self { habits, play: 0, known: HashMap::default() }
    }

    /// Moves on to the next play, and says whether there is one.
    pub fn advance(&mut self) -> bool {
        self.play += 1;
        self.play < PLAYS
    }

    /// How long the job runs in all. In the first play every job takes its median. After that each steps through its
    /// quantiles by a stride of its own, which mixes them evenly and gives the same answer every time.
    pub fn length(&mut self, job: &Job, outline: Outline, elapsed: Seconds) -> Option<Seconds> {
        let key = (outline.owner, outline.limit.seconds(), outline.share.to_bits(), elapsed);
        let lengths = self.known.entry(key).or_insert_with(|| self.habits.lengths(outline, elapsed)).as_ref()?;
        let stride = 1 + (u64::from(job.id.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % (PLAYS - 1);
        let step = (PLAYS / 2 + stride * self.play) % PLAYS;
        Some(lengths.quantile((step as f64 + 0.5) / PLAYS as f64))
    }
}
