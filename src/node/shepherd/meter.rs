//! The peak memory of tasks that are several processes. The kernel keeps the peak of each process only, so their
//! sum is sampled: often at first, then twice a minute.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::model::{StepId, Usage};
use crate::node::processes::{self, Process};
use crate::protocol::step::TaskSample;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Meter {
    pub next: Instant,
    pause: Duration,
    longest_pause: Duration,
    peaks_kb: HashMap<StepId, HashMap<u32, u64>>,
}

impl Meter {
    pub fn new(longest_pause: Option<Duration>) -> Self {
        let longest_pause = longest_pause.unwrap_or(LONGEST_PAUSE).max(FIRST_PAUSE);
        Self { next: Instant::now() + FIRST_PAUSE, pause: FIRST_PAUSE, longest_pause, peaks_kb: HashMap::new() }
    }

    /// Samples often again, as something new has started.
    pub fn restart(&mut self) {
        self.pause = FIRST_PAUSE;
        self.next = self.next.min(Instant::now() + FIRST_PAUSE);
    }

    pub fn take_if_due(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next;
        if is_due {
            self.next = now + self.pause;
            self.pause = (self.pause * 2).min(self.longest_pause);
        }
        is_due
    }

    /// Returns the task's peak so far.
    pub fn note(&mut self, step: StepId, rank: u32, resident_kb: u64) -> u64 {
        let peak = self.peaks_kb.entry(step).or_default().entry(rank).or_default();
        *peak = resident_kb.max(*peak);
        *peak
    }

    /// For `sstat`.
    pub fn sample(&mut self, wanted: StepId, tasks: Vec<(StepId, u32, Vec<&Process>)>) -> Vec<TaskSample> {
        let samples = tasks.into_iter().filter(|(step, ..)| *step == wanted).map(|(step, rank, processes)| {
            let sample = processes::sample(rank, &processes);
            TaskSample { peak_rss_kb: self.note(step, rank, sample.peak_rss_kb), ..sample }
        });
        samples.collect()
    }

    /// Raises the kernel's figures for a step to the sampled peaks, where those are higher.
    pub fn apply_peaks(&mut self, step: StepId, usage: &mut Usage) {
        let peaks = self.peaks_kb.remove(&step).unwrap_or_default();
        usage.peak_rss_kb = peaks.values().copied().fold(usage.peak_rss_kb, u64::max);
        usage.summed_rss_kb = usage.summed_rss_kb.max(peaks.values().sum());
    }
}
