//! Adds up the agent's readings of a job's GPUs. The sums are kept here, so they outlive the agent.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::model::{GpuProgress, GpuUsage, Grant, MPS, Name, StepId, TaskGpuUsage};
use crate::node::gpus::{GpuProcess, Reading, Roll};
use crate::node::host::Host;
use crate::node::messages::GpuReadings;

/// How long the end of a job waits for a last reading, which may tell why it has failed.
const LAST_READING: Duration = Duration::from_secs(2);
/// A reading says nothing of a longer time than the driver keeps samples for.
const LONGEST_SPAN: Duration = Duration::from_secs(30);
/// Between the reader's clock and the time at which its readings arrive.
const SLACK: Duration = Duration::from_secs(1);
/// The driver gives whole percents, so the processes' parts may add up to a little less than the card's use.
const ROUNDING: f64 = 0.01;

/// A task's step and rank.
type Task = (StepId, u32);

pub struct GpuMeter {
    held: Vec<Held>,
    last_reading: Instant,
    usage: GpuUsage,
    joules: f64,
    idle_for: Duration,
    steps: HashMap<StepId, StepSums>,
    ending: Ending,
}

struct Held {
    position: u32,
    key: Name,
    share: Share,
    was_used: bool,
    is_damaged: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Share {
    Whole,
    Instance,
    /// Each with its fraction of the GPU.
    Shards(f64),
    Mps(f64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    NotYet,
    AwaitsReading(Instant),
    Read,
}

#[derive(Default)]
struct StepSums {
    watched_ms: f64,
    tasks: BTreeMap<u32, TaskSums>,
}

#[derive(Default)]
struct TaskSums {
    busy_ms: f64,
    peak_memory_mb: u64,
    joules: f64,
}

impl GpuMeter {
    pub fn new(host: &Host, grant: &Grant, now: Instant) -> Self {
        let own = grant.gpus();
        let roll = if own.is_empty() { Roll::default() } else { Roll::load(host.spool.directory()) };
        let units = if roll.is_empty() { Vec::new() } else { roll.locate(&host.node) };
        let held = own.iter().filter_map(|position| {
            let unit = (*units.get(position as usize)?)?;
            let share = match grant.gres.iter().find(|held| held.out_of > 0 && held.devices.contains(position)) {
                _ if unit.is_instance() => Share::Instance,
                Some(parts) if parts.name == MPS => Share::Mps(parts.gpu_share()),
                Some(parts) => Share::Shards(parts.gpu_share()),
                None => Share::Whole,
            };
            Some(Held { position, key: unit.key()?.clone(), share, was_used: false, is_damaged: false })
        });
        let held: Vec<_> = held.collect();
        // A GPU that no driver knows is never read, so the job's GPUs are never known to be all idle.
        Self::of(if held.len() as u64 == own.len() { held } else { Vec::new() }, now)
    }

    fn of(held: Vec<Held>, now: Instant) -> Self {
        let (usage, joules, idle_for, steps) = Default::default();
        Self { held, last_reading: now, usage, joules, idle_for, steps, ending: Ending::NotYet }
    }

    pub fn keys(&self) -> Vec<Name> {
        self.held.iter().map(|held| held.key.clone()).collect()
    }

    /// True if a last reading has to be asked for now.
    pub fn begin_to_end(&mut self, now: Instant) -> bool {
        let is_first = self.ending == Ending::NotYet && !self.held.is_empty();
        if is_first {
            self.ending = Ending::AwaitsReading(now + LAST_READING);
        }
        is_first
    }

    /// Until when the last reading is waited for.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if let Ending::AwaitsReading(until) = self.ending { Some(until).filter(|until| *until > now) } else { None }
    }

    /// The lines for the job's log on damage that it has not been told of.
    pub fn new_damage(&mut self, message: &GpuReadings) -> Vec<String> {
        let line = |held: &mut Held| {
            let damage = message.readings.iter().find(|reading| reading.key == held.key)?.damage.as_ref()?;
            (!std::mem::replace(&mut held.is_damaged, true)).then(|| format!("GPU {} {damage}", held.position))
        };
        self.held.iter_mut().filter_map(line).collect()
    }

    /// `tasks` has the job's processes, and is `None` while the job is not meant to be working.
    pub fn note(&mut self, message: &GpuReadings, tasks: Option<&HashMap<i32, Task>>, now: Instant) -> GpuProgress {
        if message.is_last {
            self.ending = Ending::Read;
        }
        let (span, since) = (Duration::from_millis(message.span_ms), now - self.last_reading);
        self.last_reading = now;
        let mut tally = Tally { ms: span.min(since).min(LONGEST_SPAN).as_secs_f64() * 1000.0, ..Tally::default() };
        let mut is_idle = tasks.is_some() && since <= span + SLACK && span <= LONGEST_SPAN;
        if let Some(tasks) = tasks {
            for held in &mut self.held {
                let reading = message.readings.iter().find(|reading| reading.key == held.key);
                is_idle &= reading.is_some_and(|reading| tally.add(held, reading, message.span_ms, tasks));
            }
            self.add_to_steps(&tally, tasks);
        }
        self.idle_for = if is_idle { self.idle_for + since } else { Duration::ZERO };
        self.joules += tally.joules;
        self.usage.merge(&tally.usage);
        self.usage.joules = self.joules.round() as u64;
        self.usage.used_gpus = self.held.iter().filter(|held| held.was_used).count() as u32;
        GpuProgress { so_far: self.usage, lately: tally.usage, idle_for: self.idle_for.as_secs() as i64 }
    }

    fn add_to_steps(&mut self, tally: &Tally, tasks: &HashMap<i32, Task>) {
        let running = std::collections::BTreeSet::from_iter(tasks.values().map(|(step, _)| *step));
        for step in running {
            self.steps.entry(step).or_default().watched_ms += if tally.usage.watched_ms > 0 { tally.ms } else { 0.0 };
        }
        for ((step, rank), new) in &tally.tasks {
            let sums = self.steps.entry(*step).or_default().tasks.entry(*rank).or_default();
            sums.busy_ms += new.busy_ms;
            sums.joules += new.joules;
            sums.peak_memory_mb = sums.peak_memory_mb.max(new.peak_memory_mb);
        }
    }

    /// `None` if no reading has told anything.
    pub fn usage(&self) -> Option<GpuUsage> {
        Some(self.usage).filter(|usage| *usage != GpuUsage::default())
    }

    pub fn of_task(&self, step: StepId, rank: u32) -> Option<TaskGpuUsage> {
        let sums = self.steps.get(&step).filter(|_| self.usage().is_some())?;
        Some(sums.figures(sums.tasks.get(&rank).unwrap_or(&TaskSums::default())))
    }

    pub fn take_step(&mut self, step: StepId) -> Option<TaskGpuUsage> {
        let sums = self.steps.remove(&step).filter(|_| self.usage().is_some())?;
        let mut total = sums.figures(&TaskSums::default());
        sums.tasks.values().for_each(|task| total.merge(&sums.figures(task)));
        Some(total)
    }
}

impl StepSums {
    fn figures(&self, task: &TaskSums) -> TaskGpuUsage {
        let percent = (self.watched_ms > 0.0).then(|| (100.0 * task.busy_ms / self.watched_ms).round() as u32);
        TaskGpuUsage {
            summed_percent: percent,
            peak_percent: percent,
            summed_memory_mb: task.peak_memory_mb,
            peak_memory_mb: task.peak_memory_mb,
            joules: task.joules.round() as u64,
        }
    }
}

/// One reading of all the job's GPUs.
#[derive(Default)]
struct Tally {
    /// The time that it stands for.
    ms: f64,
    usage: GpuUsage,
    joules: f64,
    tasks: HashMap<Task, TaskSums>,
}

impl Tally {
    /// True if the reading shows that the job has left the GPU idle.
    fn add(&mut self, held: &mut Held, reading: &Reading, span_ms: u64, tasks: &HashMap<i32, Task>) -> bool {
        let all = reading.processes.as_deref().unwrap_or_default();
        let own: Vec<_> = all.iter().filter(|process| tasks.contains_key(&process.pid)).collect();
        let (fraction, busy) = match held.share {
            Share::Whole | Share::Instance => (1.0, reading.busy),
            // The server does the work of all its clients, so whose it is cannot be told.
            Share::Mps(fraction) => (fraction, reading.busy.map(|busy| busy * fraction)),
            Share::Shards(fraction) => (fraction, own_part(reading, &own)),
        };
        let (used_mb, memory_mb) = reading.memory_mb.unwrap_or_default();
        let own_mb = if fraction < 1.0 { own.iter().filter_map(|process| process.memory_mb).sum() } else { used_mb };
        let busy_ms = busy.unwrap_or(0.0) * self.ms;
        let joules = reading.millijoules.unwrap_or(0) as f64 / 1000.0 * fraction * self.ms / span_ms.max(1) as f64;
        self.usage.merge(&GpuUsage {
            watched_ms: busy.map_or(0, |_| (self.ms * fraction).round() as u64),
            busy_ms: busy_ms.round() as u64,
            peak_memory_mb: own_mb,
            memory_mb,
            ..GpuUsage::default()
        });
        self.joules += joules;

        let weights: u64 = own.iter().map(|process| process.weight).sum();
        for process in &own {
            let part = if weights > 0 { process.weight as f64 / weights as f64 } else { 1.0 / own.len() as f64 };
            self.charge(tasks[&process.pid], busy_ms * part, process.memory_mb.unwrap_or(0), joules * part);
        }
        // Where the driver names no process of the job, as AMD's does not, its newest step is taken to do the work.
        let newest = tasks.values().max_by_key(|(step, rank)| (*step, std::cmp::Reverse(*rank)));
        if let Some(task) = newest.filter(|_| own.is_empty()) {
            self.charge(*task, busy_ms, own_mb, joules);
        }

        let is_idle = match held.share {
            // NVML has no utilisation for an instance, but one without a process is surely idle.
            Share::Instance => reading.processes.as_ref().is_some_and(Vec::is_empty),
            _ => busy == Some(0.0) && !reading.is_coding,
        };
        held.was_used |= !is_idle && (busy.is_some() || !all.is_empty());
        is_idle && reading.damage.is_none()
    }

    fn charge(&mut self, task: Task, busy_ms: f64, memory_mb: u64, joules: f64) {
        let sums = self.tasks.entry(task).or_default();
        sums.busy_ms += busy_ms;
        sums.peak_memory_mb += memory_mb;
        sums.joules += joules;
    }
}

/// How busy a job's own processes keep a GPU that it shares. `None` if that cannot be told.
fn own_part(reading: &Reading, own: &[&GpuProcess]) -> Option<f64> {
    let busy = reading.busy?;
    if busy == 0.0 {
        return Some(0.0);
    }
    // Work of a process that is no job's may be its own: in a container, or of one that has ended.
    let all = reading.processes.as_ref().filter(|all| all.iter().all(|it| it.is_of_a_job || it.weight == 0))?;
    let explained = all.iter().map(|process| process.weight).sum::<u64>() as f64 / 100.0;
    match own.iter().map(|process| process.weight).sum::<u64>() {
        0 => (explained > 0.0 && explained + ROUNDING >= busy).then_some(0.0),
        percent => Some(percent as f64 / 100.0 * (busy / explained).min(1.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: Task = (StepId::Numbered(0), 0);

    struct Bench(GpuMeter, Instant);

    impl Bench {
        fn new(shares: &[Share]) -> Self {
            let held = (0..).zip(shares).map(|(position, &share)| Held {
                position,
                key: position.to_string().into(),
                share,
                was_used: false,
                is_damaged: false,
            });
            let start = Instant::now();
            Self(GpuMeter::of(held.collect(), start), start)
        }

        /// Ten seconds pass. Process 1 is the job's.
        fn read(&mut self, busy: &[Option<f64>], processes: &[(i32, u64)]) -> GpuProgress {
            let process = |&(pid, weight)| GpuProcess {
                pid,
                memory_mb: Some(100),
                weight,
                is_of_a_job: pid < 10,
                ..GpuProcess::default()
            };
            let reading = |(position, &busy): (u32, _)| Reading {
                key: position.to_string().into(),
                busy,
                memory_mb: Some((500, 1000)),
                millijoules: Some(2_000_000),
                processes: Some(processes.iter().map(process).collect()),
                ..Reading::default()
            };
            self.1 += Duration::from_secs(10);
            let message =
                GpuReadings { readings: (0..).zip(busy).map(reading).collect(), span_ms: 10_000, is_last: false };
            self.0.note(&message, Some(&HashMap::from([(1, TASK)])), self.1)
        }
    }

    #[test]
    fn use_is_the_mean_over_time_and_gpus() {
        let mut bench = Bench::new(&[Share::Whole; 2]);
        bench.read(&[Some(1.0), Some(0.0)], &[(1, 0)]);
        let usage = bench.read(&[Some(0.5), Some(0.0)], &[(1, 0)]).so_far;
        assert_eq!(
            (usage.efficiency(), usage.used_gpus, usage.joules, usage.peak_memory_mb),
            (Some(0.375), 1, 8000, 500)
        );
        let step = bench.0.take_step(TASK.0).unwrap();
        assert_eq!((step.summed_percent, step.peak_memory_mb, step.joules), (Some(75), 200, 8000));
    }

    #[test]
    fn idleness_ends_with_any_work_any_failed_reading_and_any_gap() {
        let mut bench = Bench::new(&[Share::Whole; 2]);
        for interruption in [Some(0.01), None] {
            assert_eq!([(); 2].map(|()| bench.read(&[Some(0.0); 2], &[]).idle_for), [10, 20]);
            assert_eq!(bench.read(&[Some(0.0), interruption], &[]).idle_for, 0);
        }
        assert_eq!(bench.read(&[Some(0.0)], &[]).idle_for, 0);
        bench.1 += Duration::from_secs(600);
        assert_eq!(bench.read(&[Some(0.0); 2], &[]).idle_for, 0);
    }

    #[test]
    fn a_shared_gpu_counts_for_a_job_as_far_as_its_own_processes_use_it() {
        let mut bench = Bench::new(&[Share::Shards(0.25)]);
        let lately = bench.read(&[Some(0.8)], &[(1, 25), (2, 75)]).lately;
        assert_eq!((lately.busy_ms, lately.watched_ms, lately.peak_memory_mb), (2000, 2500, 100));
        assert_eq!(bench.read(&[Some(0.8)], &[(2, 80), (99, 0)]).idle_for, 10);
        // A process that is no job's may be its own, in a container.
        assert_eq!(bench.read(&[Some(0.8)], &[(99, 80)]).idle_for, 0);
        assert_eq!(bench.read(&[Some(0.8)], &[(1, 0), (2, 0)]).idle_for, 0);
    }

    #[test]
    fn work_that_no_process_explains_is_charged_to_nobody_and_leaves_nobody_idle() {
        let mut bench = Bench::new(&[Share::Shards(0.25)]);
        assert_eq!(bench.read(&[Some(0.9)], &[(1, 20)]).lately.busy_ms, 2000);
        for processes in [&[(2, 20)][..], &[(2, 0)], &[]] {
            let progress = bench.read(&[Some(0.9)], processes);
            assert_eq!((progress.idle_for, progress.lately.watched_ms), (0, 0));
        }
    }

    #[test]
    fn an_instance_is_idle_only_without_a_process() {
        let mut bench = Bench::new(&[Share::Instance]);
        assert_eq!(bench.read(&[None], &[]).idle_for, 10);
        let progress = bench.read(&[None], &[(1, 0)]);
        assert_eq!((progress.idle_for, progress.so_far.efficiency()), (0, None));
    }
}
