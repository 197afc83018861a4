//! The `schedule` file: the plan, in Grid Engine's format, whenever it changes.

use std::fmt::Write as _;
use std::io::Write as _;

use crate::model::{Job, Name, Seconds, Timestamp};
use crate::scheduler::{Changes, State};

/// The file is moved aside at this size, so that with the one before it never takes more than twice as much.
const LARGEST: u64 = 32 << 20;
/// How Grid Engine writes a time or a duration that has no end.
const ENDLESS: Seconds = u32::MAX as Seconds;

#[derive(Default)]
pub struct Monitor {
    reserving: String,
}

impl Monitor {
    /// Called after the commit, so that a job written as STARTING did start.
    pub fn write(&mut self, state: &State, before: &State, changes: &Changes) {
        if !state.config.scheduling.monitor {
            return;
        }
        let was_running =
            |job: &Job| before.job(job.id).is_some_and(|old| old.attempt() == job.attempt() && !old.is_pending());
        let has_started = changes.jobs.values().flatten().any(|job| job.active().is_some() && !was_running(job));
        let mut reserving = String::new();
        for (booking, job) in state.plan.bookings.iter().filter_map(|each| Some((each, state.job(each.job)?))) {
            let nodes = booking.nodes.iter().map(|&(node, cpus)| (&state.config.nodes[node].name, cpus));
            let start = booking.start().unwrap_or(Timestamp(ENDLESS));
            describe(
                &mut reserving,
                state,
                job,
                "RESERVING",
                start,
                &state.config.partitions[booking.partition].name,
                nodes,
            );
        }
        if !has_started && reserving == self.reserving {
            return;
        }
        let mut text = String::from("::::::::\n");
        for (job, run) in state.active_jobs().filter_map(|job| Some((job, job.active()?))) {
            let word = match run.suspension {
                Some(_) => "SUSPENDED",
                None if was_running(job) => "RUNNING",
                None => "STARTING",
            };
            let nodes = run.nodes.iter().map(|grant| (&grant.node, grant.cpus.len()));
            describe(&mut text, state, job, word, run.started, &run.partition, nodes);
        }
        text += &reserving;
        self.reserving = reserving;
        append(state, &text).unwrap_or_else(|error| tracing::debug!("cannot write the schedule file: {error}"));
    }
}

fn describe<'a>(
    text: &mut String,
    state: &State,
    job: &Job,
    word: &str,
    start: Timestamp,
    partition: &str,
    nodes: impl Iterator<Item = (&'a Name, u64)>,
) {
    let settings = &state.config.scheduling;
    let duration = job.terms.time_limit.seconds().or(settings.default_duration.seconds());
    let duration = duration.map_or(ENDLESS, |duration| duration + settings.duration_offset);
    let task = job.task().or_else(|| job.waiting_tasks()?.first()).unwrap_or(1);
    for (node, cpus) in nodes {
        writeln!(
            text,
            "{}:{task}:{word}:{}:{duration}:Q:{partition}@{node}:slots:{cpus}.000000",
            job.family(),
            start.0
        )
        .ok();
    }
}

fn append(state: &State, text: &str) -> std::io::Result<()> {
    let path = state.config.controller.state_dir.join("schedule");
    if path.metadata().is_ok_and(|file| file.len() >= LARGEST) {
        std::fs::rename(&path, path.with_added_extension("1"))?;
    }
    std::fs::File::options().create(true).append(true).open(path)?.write_all(text.as_bytes())
}
