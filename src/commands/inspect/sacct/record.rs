//! A line of `sacct`: a job, or one of its steps.

use super::units::Units;
use crate::commands::inspect::cells::{self, granted_hosts, measure};
use crate::commands::table::Cell;
use crate::model::*;
use crate::protocol::views::HistoryView;

type Amount = fn(&Usage) -> u64;

/// How the figures of a step's tasks become one.
#[derive(Clone, Copy)]
pub enum Across {
    Mean,
    Most,
    Least,
    Total,
}

/// What all the lines of one listing share.
pub struct Listing {
    pub now: Timestamp,
    pub units: Units,
    pub expand_patterns: bool,
    /// `--truncate`: times are held within this window.
    pub window: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub history: &'a HistoryView,
    pub job: &'a Job,
    pub step: Option<(StepId, &'a Step)>,
    pub listing: &'a Listing,
}

impl<'a> Record<'a> {
    /// Blank on a step's line.
    pub fn of_job<'c>(&self, value: impl Into<Cell<'c>>) -> Cell<'c> {
        self.step.is_none().then_some(value).into()
    }

    pub fn with_step(&self, job: String) -> Cell<'a> {
        self.step.map_or(job.clone(), |(id, _)| format!("{job}.{id}")).into()
    }

    pub fn grants(&self) -> &'a [Grant] {
        self.step.map(|(_, step)| &step.nodes).or(self.job.run().map(|run| &run.nodes)).map_or(&[], Vec::as_slice)
    }

    pub fn allocated(&self) -> Option<&'a Tres> {
        self.step.map(|(_, step)| &step.tres).or(self.job.run().map(|run| &run.tres))
    }

    pub fn requested(&self) -> &'a Tres {
        self.step.map_or(&self.job.terms.requested, |(_, step)| &step.tres)
    }

    pub fn cpus(&self) -> u64 {
        self.allocated().map_or(0, |tres| tres.cpus)
    }

    pub fn state(&self) -> JobState {
        match (self.step.map(|(_, step)| step.state()), self.job.recorded_state()) {
            (None, of_job) | (Some(JobState::Running), of_job @ JobState::Suspended) => of_job,
            (Some(own), _) => own,
        }
    }

    pub fn state_and_cause(&self) -> Cell<'a> {
        match (self.step, self.job.verdict()) {
            (None, Some((_, Outcome::Cancelled { by }))) => format!("CANCELLED by {by}").into(),
            _ => self.state().name().into(),
        }
    }

    /// A job that was stopped has no exit of its own: its steps have.
    pub fn exit(&self) -> Exit {
        const OUT_OF_MEMORY: Exit = Exit { signal: 125, code: 0 };
        match (self.state(), self.step) {
            (JobState::OutOfMemory, _) => OUT_OF_MEMORY,
            (_, Some((_, step))) => step.exit,
            (JobState::Completed | JobState::Failed, None) => self.job.exit(),
            (_, None) => Exit::default(),
        }
    }

    pub fn derived_exit(&self) -> Exit {
        self.job.run().map(|run| run.derived_exit).unwrap_or_default()
    }

    /// Why it waits, or waited in vain.
    pub fn reason(&self) -> &'a str {
        if self.job.run().is_none() || self.job.ended_idle().is_some() { &self.history.view.reason } else { "None" }
    }

    pub fn failed_node(&self) -> Option<&'a Name> {
        if let (_, Outcome::NodeFailed(node)) = self.job.verdict()? { Some(node) } else { None }
    }

    /// Why the job could not start or was ended, or what went wrong with its GPUs.
    pub fn system_comment(&self) -> Option<String> {
        if let Some((_, Outcome::LaunchFailed(cause))) = self.job.verdict() {
            return Some(cause.clone());
        }
        let idle = self.job.ended_idle().map(|seconds| format!("its GPUs were idle for {}", Cell::Long(seconds)));
        let faults = self.job.gpu_record()?.faults.iter().map(|(node, fault)| format!("on {node}, {fault}"));
        idle.into_iter().chain(faults).reduce(|all, next| all + "; " + &next)
    }

    /// Only GPUs are measured.
    pub fn joules(&self) -> Option<u64> {
        let of_step = self.step.map(|(_, step)| step.usage.gpus.map_or(0, |gpus| gpus.joules));
        of_step.or(self.history.gpus.map(|gpus| gpus.joules))
    }

    pub fn flags(&self) -> &'static str {
        flags(self.job)
    }

    /// As text, which a narrow column clips.
    pub fn time_limit(&self) -> Cell<'a> {
        let limit = self.job.terms.time_limit.seconds();
        cells::bound(limit.map(|seconds| measure(seconds.unsigned_abs(), Cell::Long(seconds).to_string())))
    }

    pub fn eligible(&self) -> Option<Timestamp> {
        let due = self.job.begin.filter(|_| self.job.hold.is_none() && self.job.dependency.is_met());
        self.step.map(|(_, step)| step.started).or(self.job.eligible).or(due)
    }

    pub fn start(&self) -> Option<Timestamp> {
        let started = self.step.map(|(_, step)| step.started).or(self.job.run().map(|run| run.started))?;
        Some(self.listing.window.map_or(started, |(since, until)| started.max(since).min(until)))
    }

    pub fn end(&self) -> Option<Timestamp> {
        let ended = self.step.map_or(self.job.verdict().map(|(at, _)| at), |(_, step)| step.ended);
        match self.listing.window {
            Some((since, until)) => Some(ended.unwrap_or(until).max(since).min(until)),
            None => ended,
        }
    }

    pub fn elapsed(&self) -> Seconds {
        let span = self.start().map_or(0, |start| self.end().unwrap_or(self.listing.now) - start);
        (span - self.suspended()).max(0)
    }

    /// Known for the job and its batch script, which span every suspension.
    pub fn suspended(&self) -> Seconds {
        let run = self.job.run().filter(|_| !matches!(self.step, Some((StepId::Numbered(_), _))));
        let until = self.job.verdict().map_or(self.listing.now, |(at, _)| at);
        run.map_or(0, |run| (until - run.started - run.elapsed(until)).max(0))
    }

    pub fn waited(&self) -> Seconds {
        let until = self.start().or(self.end()).unwrap_or(self.listing.now);
        self.eligible().map_or(0, |eligible| (until - eligible).max(0))
    }

    pub fn cpu_seconds(&self) -> Seconds {
        times(self.elapsed(), self.cpus())
    }

    /// A job's is that of all its steps.
    pub fn usage(&self) -> Usage {
        if let Some((_, step)) = self.step {
            return step.usage;
        }
        let mut usage = self.job.run().map(|run| run.batch_usage).unwrap_or_default();
        self.history.steps.iter().for_each(|step| usage.merge(&step.usage));
        usage
    }

    /// The step, once its usage is known.
    pub fn measured(&self) -> Option<&'a Step> {
        self.step.map(|(_, step)| step).filter(|step| step.ended.is_some() && has_readings(&step.usage))
    }

    pub fn total(&self, amount: Amount) -> Option<u64> {
        Some(amount(&self.measured()?.usage))
    }

    pub fn mean(&self, amount: Amount) -> Option<u64> {
        self.total(amount)?.checked_div(self.measured()?.tasks().into())
    }

    /// Most figures are kept as sums, which give the least and the most only for a single task.
    pub fn of_only_task(&self, amount: Amount) -> Option<u64> {
        self.total(amount).filter(|_| self.measured().is_some_and(|step| step.tasks() == 1))
    }

    pub fn only_node(&self) -> Cell<'a> {
        granted_hosts(self.measured().and_then(|step| step.nodes.first().filter(|_| step.nodes.len() == 1)), "")
    }

    pub fn kilobytes(&self, size: Option<u64>) -> Cell<'a> {
        size.map(|size| self.listing.units.kilobytes(size)).into()
    }

    pub fn bytes(&self, size: Option<u64>) -> Cell<'a> {
        size.map(|size| self.listing.units.bytes(size)).into()
    }

    /// A figure that is kept as a sum over the tasks, and perhaps as the greatest task's too.
    fn across(&self, how: Across, sum: u64, peak: Option<u64>) -> Option<u64> {
        let tasks = u64::from(self.measured()?.tasks());
        let of_only_task = (tasks == 1).then(|| peak.unwrap_or(sum));
        match how {
            Across::Mean => sum.checked_div(tasks),
            Across::Most => peak.or(of_only_task),
            Across::Least => of_only_task,
            Across::Total => Some(sum),
        }
    }

    pub fn gpu_memory_mb(&self, how: Across) -> Option<u64> {
        let gpus = self.measured()?.usage.gpus?;
        self.across(how, gpus.summed_memory_mb, Some(gpus.peak_memory_mb))
    }

    pub fn gpu_percent(&self, how: Across) -> Option<u64> {
        let gpus = self.measured()?.usage.gpus?;
        self.across(how, gpus.summed_percent?.into(), gpus.peak_percent.map(u64::from))
    }

    pub fn taken_in(&self, how: Across) -> Cell<'a> {
        let used = self.usage();
        let (figure, units) = (|amount: Amount| self.across(how, amount(&used), None), self.listing.units);
        let rss_kb = self.across(how, used.summed_rss_kb, Some(used.peak_rss_kb));
        let parts = [
            figure(cpu_ms).map(|ms| format!("cpu={}", Cell::Long((ms / 1000) as i64))),
            figure(|used| used.read_bytes).map(|bytes| format!("fs/disk={bytes}")),
            self.gpu_memory_mb(how).map(|size| format!("gres/gpumem={}", units.kilobytes(size << 10))),
            self.gpu_percent(how).map(|percent| format!("gres/gpuutil={percent}")),
            rss_kb.map(|size| format!("mem={}", units.kilobytes(size))),
            figure(|used| used.major_faults).map(|faults| format!("pages={faults}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(",").into()
    }
}

/// False for a step that never began, was lost with its node, or ended under Slurm before its first sample. Slurm
/// knows the CPU times even then, and leaves the other figures blank.
fn has_readings(usage: &Usage) -> bool {
    let others = Usage { user_ms: 0, system_ms: 0, ..*usage };
    others != Usage::default()
}

pub fn flags(job: &Job) -> &'static str {
    match job.run().map(|run| run.backfilled) {
        None => "StartReceived",
        Some(false) => "SchedMain,StartReceived",
        Some(true) => "SchedBackfill,StartReceived",
    }
}

pub fn times(seconds: Seconds, cpus: u64) -> Seconds {
    seconds.saturating_mul(cpus.try_into().unwrap_or(i64::MAX))
}

pub fn cpu_ms(used: &Usage) -> u64 {
    used.user_ms.saturating_add(used.system_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_times_alone_do_not_make_a_step_measured() {
        let unsampled = Usage { user_ms: 1, ..Usage::default() };
        assert!(!has_readings(&unsampled));
        assert!(has_readings(&Usage { peak_rss_kb: 1808, ..unsampled }));
    }
}
