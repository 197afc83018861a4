//! How jobs fared.

use std::collections::BTreeMap;

use crate::config::Config;
use crate::model::{Failure, Job, Name, Outcome, Seconds, Timestamp};

/// Bounded slowdown treats shorter jobs as this long.
const SHORTEST_RUN: Seconds = 10;

/// Of some set of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub jobs: usize,
    pub max_wait: Seconds,
    pub cpu_seconds: f64,
    waits: f64,
    slowdowns: f64,
}

impl Figures {
    pub fn mean_wait(&self) -> f64 {
        self.waits / self.jobs.max(1) as f64
    }

    /// The mean bounded slowdown.
    pub fn slowdown(&self) -> f64 {
        self.slowdowns / self.jobs.max(1) as f64
    }

    fn add(&mut self, wait: Seconds, run: Seconds, cpus: u64) {
        self.jobs += 1;
        self.max_wait = self.max_wait.max(wait);
        self.cpu_seconds += run as f64 * cpus as f64;
        self.waits += wait as f64;
        self.slowdowns += ((wait + run) as f64 / run.max(SHORTEST_RUN) as f64).max(1.0);
    }
}

/// How far forecasts were from the real starts, either way.
#[derive(Debug, Default)]
pub struct Errors(Vec<Seconds>);

impl Errors {
    pub(super) fn add(&mut self, error: Seconds) {
        self.0.push(error.abs());
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// `percent` is below 100.
    pub fn percentile(&self, percent: usize) -> Option<Seconds> {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        sorted.get(sorted.len() * percent / 100).copied()
    }
}

#[derive(Debug, Default)]
pub struct Summary {
    pub all: Figures,
    /// Jobs on at least half of the cluster's CPUs.
    pub wide: Figures,
    pub accounts: BTreeMap<Name, Figures>,
    pub users: BTreeMap<Name, Figures>,
    /// By the least and the most CPUs of a band.
    pub widths: BTreeMap<(u64, u64), Figures>,
    pub refused: usize,
    pub first_refusal: Option<Failure>,
    pub never_started: usize,
    /// Ended early by preemption or by a limit.
    pub cut_short: usize,
    /// Of the forecasts made at submit, for jobs that had to wait.
    pub errors_by_limits: Errors,
    pub errors_by_guesses: Errors,
    cpus: u64,
    /// From the first submission to the last end.
    span: Option<(Timestamp, Timestamp)>,
}

impl Summary {
    pub(super) fn new(cpus: u64) -> Self {
        Self { cpus, ..Self::default() }
    }

    /// How attempts really fared. As in a replay, each arrives when it became eligible.
    pub fn of_history(attempts: &[Job], config: &Config) -> Self {
        let mut summary = Self::new(config.nodes.iter().map(|node| u64::from(node.cpus)).sum());
        for (job, run) in attempts.iter().filter_map(|job| Some((job, job.run()?))) {
            summary.count(&Job { submitted: job.eligible.unwrap_or(job.submitted).min(run.started), ..job.clone() });
        }
        // A replay takes the length of each as given, however it ended.
        Self { cut_short: 0, ..summary }
    }

    pub fn utilisation(&self) -> f64 {
        let seconds = self.span.map_or(0, |(first, last)| last - first);
        self.all.cpu_seconds / (self.cpus as f64 * seconds as f64).max(1.0)
    }

    /// A job's wait is all its time in the system but its last run, so suspensions and lost attempts count.
    pub(super) fn count(&mut self, job: &Job) {
        let (Some((end, outcome)), Some(run)) = (job.verdict(), job.run()) else { return self.never_started += 1 };
        let (length, cpus) = (job.elapsed(end), run.tres.cpus);
        let add = |figures: &mut Figures| figures.add(end - job.submitted - length, length, cpus);
        add(&mut self.all);
        add(self.accounts.entry(job.terms.account.clone().unwrap_or("(none)".into())).or_default());
        add(self.users.entry(job.owner.name.clone()).or_default());
        add(self.widths.entry(band(cpus)).or_default());
        if cpus * 2 >= self.cpus {
            add(&mut self.wide);
        }
        self.cut_short += usize::from(*outcome != Outcome::Exited);
        let (first, last) = self.span.unwrap_or((job.submitted, end));
        self.span = Some((first.min(job.submitted), last.max(end)));
    }
}

/// 1, 2 to 4, 5 to 16, and so on.
fn band(cpus: u64) -> (u64, u64) {
    let most = std::iter::successors(Some(1u64), |most| most.checked_mul(4)).find(|most| *most >= cpus).unwrap_or(cpus);
    (most / 4 + 1, most)
}
