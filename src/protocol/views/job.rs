//! What follows from a job's record, for everything that shows jobs.

use super::JobView;
use crate::model::*;
use crate::model::{EXTERN_STEP, StepId};

impl JobView {
    /// When it started, or is expected to.
    pub fn start(&self, now: Timestamp) -> Option<Timestamp> {
        match &self.job.phase {
            Phase::Pending => {
                let planned = self.planned.as_ref().and_then(|planned| planned.at).map(|at| at.max(now));
                planned.or(self.job.begin.filter(|begin| *begin > now))
            }
            Phase::Active(run) => Some(run.started),
            Phase::Ended(ending) => Some(ending.run.as_ref().map_or(ending.at, |run| run.started)),
        }
    }

    /// When it ended, or when its time will be up.
    pub fn end(&self, now: Timestamp) -> Option<Timestamp> {
        match self.job.verdict() {
            Some((at, _)) => Some(at),
            None if self.job.is_pending() => Some(self.start(now)? + self.job.terms.time_limit.seconds()?),
            None => Some(now + self.job.time_left(now)?),
        }
    }

    /// What it holds, or else what it asks for.
    pub fn tres(&self) -> &Tres {
        self.job.run().map_or(&self.job.terms.requested, |run| &run.tres)
    }
}

/// `7`, `7+1`, `7_3`, or `7_[4-9%2]`.
pub fn job_label(job: &Job) -> String {
    match (lone_task(job), task_label(job)) {
        (_, None) => crate::model::JobRef::part_of(job, None).to_string(),
        (Some(_), Some(task)) => format!("{}_{task}", job.family()),
        (None, Some(tasks)) => format!("{}_[{tasks}]", job.family()),
    }
}

/// `3`, `4-9%2` or `1-99:2`.
pub fn task_label(job: &Job) -> Option<String> {
    let array = job.array.as_ref()?;
    let tasks = match &array.tasks {
        Tasks::One(task) => return Some(task.to_string()),
        Tasks::Many(tasks) if lone_task(job).is_some() => return Some(tasks.to_string()),
        Tasks::Many(tasks) => stepped(tasks).unwrap_or_else(|| tasks.to_string()),
    };
    Some(match array.throttle {
        Some(throttle) => format!("{tasks}%{throttle}"),
        None => tasks,
    })
}

/// A task that has its own record, or the last of several to wait. An array of one keeps its brackets, as in Slurm.
fn lone_task(job: &Job) -> Option<u32> {
    let array = job.array.as_ref()?;
    match &array.tasks {
        Tasks::One(task) => Some(*task),
        Tasks::Many(tasks) => tasks.first().filter(|_| array.extent.count > 1 && tasks.len() == 1),
    }
}

/// Slurm writes a step only for more than ten tasks.
fn stepped(tasks: &IndexSet) -> Option<String> {
    let ranges = Some(tasks.ranges()).filter(|ranges| ranges.len() > 10)?;
    let step = ranges[1].0 - ranges[0].0;
    let is_even = tasks.len() == ranges.len() as u64 && ranges.windows(2).all(|pair| pair[1].0 - pair[0].0 == step);
    is_even.then(|| format!("{}-{}:{step}", ranges[0].0, ranges[ranges.len() - 1].0))
}

/// The steps that no `srun` has started: the script, and with `PrologFlags=Contain` the one for logins.
pub fn implicit_steps(job: &Job) -> Vec<(StepId, Step)> {
    let batch = batch_step(job).map(|step| (StepId::Batch, step));
    batch.into_iter().chain(extern_step(job).map(|step| (StepId::Numbered(step.number), step))).collect()
}

/// It has all that the job has, and completes however the job ends.
fn extern_step(job: &Job) -> Option<Step> {
    let run = job.run().filter(|run| {
        run.has_extern_step && !run.configuring && job.recorded_state() != crate::model::JobState::Resizing
    })?;
    Some(Step {
        number: EXTERN_STEP,
        token: 0,
        name: Name::new_static("extern"),
        line: Bytes::new(),
        started: run.started,
        time_limit: TimeLimit::Unlimited,
        overlap: true,
        nodes: run.nodes.iter().map(|grant| Grant { tasks: 1, ..grant.clone() }).collect(),
        tres: run.tres.clone(),
        exit: Default::default(),
        usage: Default::default(),
        cut_short: None,
        ended: job.verdict().map(|(at, _)| at),
        request: None,
        has_new_limit: false,
    })
}

/// The batch script as the step that Slurm shows it as.
fn batch_step(job: &Job) -> Option<Step> {
    let run = job.run().filter(|run| {
        job.has_script() && job.recorded_state() != crate::model::JobState::Resizing && !run.configuring
    })?;
    let first = run.nodes.first()?;
    let mut tres = Tres { cpus: first.cpus.len(), memory_mb: first.memory_mb, nodes: 1, ..Tres::default() };
    for gres in &first.gres {
        let typed = gres.kind.as_ref().map(|kind| format!("gres/{}:{kind}", gres.name));
        let names = typed.into_iter().chain([format!("gres/{}", gres.name)]);
        names.filter(|name| run.tres.get(name) > 0).for_each(|name| tres.add_other(name.into(), gres.count));
    }
    let verdict = job.verdict().filter(|_| run.exit.is_some() || job.ending().is_some());
    // A script that was told to stop is still judged by how it exited.
    let overrules = |outcome: &&Outcome| run.exit.is_none() || **outcome == Outcome::OutOfMemory;
    Some(Step {
        number: 0,
        token: 0,
        name: Name::new_static("batch"),
        line: Bytes::new(),
        started: run.started,
        time_limit: TimeLimit::Unlimited,
        overlap: true,
        nodes: vec![Grant { tasks: 1, ..first.clone() }],
        tres,
        exit: job.exit(),
        usage: run.batch_usage,
        cut_short: verdict.map(|(_, outcome)| outcome).filter(overrules).cloned(),
        ended: verdict.map(|(at, _)| at),
        request: None,
        has_new_limit: false,
    })
}

/// `gpu:a100:2(IDX:0-1)`.
pub fn gres_in_use(gres: &GresGrant, has_devices: bool) -> String {
    let label = gres_label(&gres.name, gres.kind.as_ref(), gres.count);
    match (has_devices, gres.devices.is_empty()) {
        (false, _) => label,
        (true, true) => format!("{label}(IDX:N/A)"),
        (true, false) => format!("{label}(IDX:{})", gres.devices),
    }
}

/// `gpu:a100:2`.
pub fn gres_label(name: &str, kind: Option<&Name>, count: u64) -> String {
    match kind {
        Some(kind) => format!("{name}:{kind}:{count}"),
        None => format!("{name}:{count}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_evenly_spaced_tasks_are_written_with_a_step() {
        assert_eq!(stepped(&(1..=99).step_by(2).collect()).as_deref(), Some("1-99:2"));
        assert_eq!(stepped(&(1..=7).step_by(2).collect()), None);
        assert_eq!(stepped(&(1..=99).step_by(2).chain([200]).collect()), None);
        assert_eq!(stepped(&(0..99).filter(|task| task % 3 != 2).collect()), None);
    }
}
