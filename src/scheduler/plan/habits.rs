//! What each user's past jobs say of the next: how long it will run, and how large it counts as under
//! `backfill_order=responsive`. None of it is stored.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::text::duration::{DAY, HOUR};
use crate::model::{Job, Outcome, Seconds, TimeLimit, Timestamp};

const REMEMBERED_RUNS: usize = 256;
/// How much a past run counts if it had another time limit than the job in question, and if it had another size.
const OTHER_LIMIT: f64 = 0.03;
const OTHER_SHARE: f64 = 0.1;

/// The guess for the order looks at so many runs. Each counts so much, compared with the one after it.
const LATEST_RUNS: usize = 16;
const OLDER: f64 = 0.7;
/// Shorter runs count as this long, or one failure at start-up would outweigh all else.
const SHORTEST_RUN: f64 = 10.0;
/// How long a user's work adds to the size of their next jobs.
const LATELY: Seconds = HOUR;
/// So much of a user's waiting work is not counted, since a few short jobs are no attempt to cut up a long one.
const SHORT_BATCH: Seconds = 2 * HOUR;
/// A run this many times its guess is a miss.
const MISS: f64 = 100.0;
/// How long a miss is held against a user.
const MISSES_FADE: Seconds = 7 * DAY;

/// A clone is a snapshot.
#[derive(Clone, Default)]
pub struct Habits(imbl::HashMap<u32, Arc<Habit>>);

/// All that a guess looks at in a job.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub owner: u32,
    pub limit: TimeLimit,
    /// Its part of the cluster's CPUs, memory or GPUs, whichever is greatest.
    pub share: f64,
}

/// Work is a share of the cluster times seconds.
#[derive(Clone, Default)]
struct Habit {
    /// The latest first.
    runs: VecDeque<PastRun>,
    recent_work: Fading,
    /// The work of ended jobs, and that of those among them that were missed.
    judged_work: Fading,
    missed_work: Fading,
}

#[derive(Clone, Copy)]
struct PastRun {
    length: Seconds,
    outline: Outline,
    log_length: f64,
    log_limit: Option<f64>,
}

impl PastRun {
    fn likeness(&self, job: Outline) -> f64 {
        let by_limit = if self.outline.limit == job.limit { 1.0 } else { OTHER_LIMIT };
        by_limit * if self.outline.share == job.share { 1.0 } else { OTHER_SHARE }
    }
}

/// Run times in order, each with the weight of all up to it. Recent runs of similar jobs weigh most. Never empty.
pub struct Lengths(Vec<(Seconds, f64)>);

impl Lengths {
    pub fn quantile(&self, part: f64) -> Seconds {
        let last = self.0.len() - 1;
        self.0[self.0[..last].partition_point(|&(_, below)| below < part * self.0[last].1)].0
    }
}

/// A sum that decays exponentially.
#[derive(Clone, Copy, Default)]
struct Fading {
    sum: f64,
    at: Timestamp,
}

impl Fading {
    fn get(self, now: Timestamp, life: Seconds) -> f64 {
        self.sum * libm::exp(-((now - self.at).max(0) as f64) / life as f64)
    }

    fn add(&mut self, amount: f64, now: Timestamp, life: Seconds) {
        *self = Self { sum: (self.get(now, life) + amount).max(0.0), at: now };
    }
}

impl Outline {
    fn log_limit(&self) -> Option<f64> {
        self.limit.seconds().map(|limit| libm::log(limit.max(1) as f64))
    }

    /// The work that a job is charged when it starts, until its end shows what it really was.
    fn advance(&self) -> f64 {
        self.share * self.limit.seconds().map_or(LATELY, |limit| limit.min(LATELY)) as f64
    }
}

impl Habits {
    pub fn has_runs(&self) -> bool {
        self.0.values().any(|habit| !habit.runs.is_empty())
    }

    pub fn started(&mut self, job: Outline, now: Timestamp) {
        Arc::make_mut(self.0.entry(job.owner).or_default()).recent_work.add(job.advance(), now, LATELY);
    }

    pub fn ended(&mut self, outline: Outline, job: &Job, now: Timestamp) {
        let (Some(run), Some((_, outcome))) = (job.run(), job.verdict()) else { return };
        let habit = Arc::make_mut(self.0.entry(outline.owner).or_default());
        let length = job.elapsed(now) as f64;
        let (work, advance) = (outline.share * length, Fading { sum: outline.advance(), at: run.started });
        habit.recent_work.add(work - advance.get(now, LATELY), now, LATELY);
        // A run that the cluster cut short says nothing of how long its owner's jobs take.
        if !matches!(outcome, Outcome::Exited | Outcome::TimedOut | Outcome::OutOfMemory | Outcome::Cancelled { .. }) {
            return;
        }
        let is_missed = habit.guess(outline).is_some_and(|guess| length > MISS * guess);
        habit.judged_work.add(work, now, MISSES_FADE);
        habit.missed_work.add(if is_missed { work } else { 0.0 }, now, MISSES_FADE);
        let log_length = libm::log(length.max(1.0));
        habit.runs.truncate(REMEMBERED_RUNS - 1);
        habit.runs.push_front(PastRun {
            length: job.elapsed(now),
            outline,
            log_length,
            log_limit: outline.log_limit(),
        });
    }

    /// The times that the job might run for in all, once it has run for `elapsed`: those of its owner's past runs that
    /// were longer. `None` if there are none.
    pub fn lengths(&self, job: Outline, elapsed: Seconds) -> Option<Lengths> {
        let limit = job.limit.seconds();
        let runs = self.0.get(&job.owner)?.runs.iter().zip(1..).map(|(run, age)| {
            let took_all = run.outline.limit.seconds().is_some_and(|its| run.length >= its);
            let length = limit.map_or(run.length, |limit| if took_all { limit } else { run.length.min(limit) });
            (length.max(1), run.likeness(job) / f64::from(age))
        });
        let mut runs: Vec<_> = runs.filter(|&(length, _)| length > elapsed).collect();
        runs.sort_unstable_by_key(|&(length, _)| length);
        let mut below = 0.0;
        for (_, weight) in &mut runs {
            below += *weight;
            *weight = below;
        }
        (!runs.is_empty()).then_some(Lengths(runs))
    }

    /// For how many seconds the job would run if it also had to do the work that its owner has lately been given, and
    /// that of so many `others` like it that wait. So each of many short jobs counts like one long one. `longest` is its
    /// limit, or what stands in for that.
    pub fn size(&self, job: Outline, longest: Seconds, others: f64, now: Timestamp) -> f64 {
        let (habit, longest) = (self.0.get(&job.owner), longest as f64);
        let length = habit.map_or(longest, |habit| habit.counted_length(job, longest));
        let given = habit.map_or(0.0, |habit| habit.recent_work.get(now, LATELY) / job.share);
        length + given + (others * length - SHORT_BATCH as f64).max(0.0)
    }
}

impl Habit {
    fn counted_length(&self, job: Outline, longest: f64) -> f64 {
        let guess = self.guess(job).unwrap_or(longest);
        // The more of a user's work was missed, the nearer to its limit a job counts. So a few short jobs with long
        // limits do not pave the way for a long one.
        let missed = self.missed_work.sum / self.judged_work.sum.max(f64::MIN_POSITIVE);
        guess * libm::pow((longest / guess).max(1.0), missed * missed)
    }

    /// The weighted geometric mean of the latest runs, each scaled to the job's limit. It leans to the short ones, whose
    /// waiting hurts most.
    fn guess(&self, job: Outline) -> Option<f64> {
        let (limit, shortest) = (job.log_limit(), libm::log(SHORTEST_RUN));
        let (mut sum, mut weights, mut recency) = (0.0, 0.0, 1.0);
        for run in self.runs.iter().take(LATEST_RUNS) {
            // Who asks for four times as long tends to run twice as long.
            let scaled = run.log_length + limit.zip(run.log_limit).map_or(0.0, |(new, old)| (new - old) / 2.0);
            let weight = recency * run.likeness(job);
            sum += weight * scaled.max(shortest).min(limit.unwrap_or(f64::MAX));
            weights += weight;
            recency *= OLDER;
        }
        (weights > 0.0).then(|| libm::exp(sum / weights))
    }
}
