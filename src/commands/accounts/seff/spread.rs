//! How the tasks of an array differ, and what each of them would have been served by.

use std::collections::BTreeMap;

use super::units::{percent, size};
use crate::model::text::{duration, size::format_mb};
use crate::model::{JobId, JobState};
use crate::protocol::views::Figures;

/// Above the most that any task has needed.
const MARGIN: f64 = 1.2;
/// Memory is asked for in steps of so many megabytes.
const MEMORY_STEP: f64 = 100.0;

/// A record's state, how many tasks it stands for, and its figures if it has started.
type Task = (JobState, u64, Option<Figures>);
type Row = (&'static str, fn(&Figures) -> Option<f64>, fn(f64) -> String);

const ROWS: [Row; 5] = [
    ("Run time", |task| Some(task.elapsed), |seconds| duration::long(seconds as i64)),
    ("CPU use", |task| Some(task.cpu_efficiency()), percent),
    ("Memory", |task| Some(task.used_memory_mb), size),
    ("GPU use", |task| task.gpu_usage.efficiency(), percent),
    ("GPU memory", |task| (task.gpu_usage.memory_mb > 0).then_some(task.gpu_usage.peak_memory_mb as f64), size),
];

pub fn lines(array: JobId, tasks: &[Task]) -> Vec<String> {
    let mut states = BTreeMap::new();
    tasks.iter().for_each(|(state, count, _)| *states.entry(*state).or_insert(0) += count);
    let counts = Vec::from_iter(states.iter().map(|(state, count)| format!("{count} {}", state.name())));
    let mut lines = vec![format!("Array {array} has {} tasks: {}", states.values().sum::<u64>(), counts.join(", "))];
    let those =
        |is_meant: fn(JobState) -> bool| Vec::from_iter(tasks.iter().filter(|it| is_meant(it.0)).filter_map(|it| it.2));
    let row = |name: &str, cells: [String; 4]| {
        format!("{name:<12}{}", String::from_iter(cells.map(|it| format!("{it:>13}"))))
    };
    let ended = those(JobState::is_final);
    lines.extend((!ended.is_empty()).then(|| row("Ended tasks", ["least", "median", "90%", "most"].map(String::from))));
    for (name, figure, write) in ROWS {
        let mut values: Vec<_> = ended.iter().filter_map(figure).collect();
        values.sort_by(f64::total_cmp);
        let quantile = |part: f64| write(values[((values.len() as f64 * part).ceil() as usize).saturating_sub(1)]);
        lines.extend((!values.is_empty()).then(|| row(name, [0.0, 0.5, 0.9, 1.0].map(quantile))));
    }
    let completed = those(|state| state == JobState::Completed);
    lines.extend(request(&completed, &states).map(|options| format!("Would have sufficed: {options}")));
    for (state, option) in [(JobState::Timeout, "--time"), (JobState::OutOfMemory, "--mem")] {
        lines.extend(states.get(&state).map(|count| format!("Raise {option}: {count} ended as {}", state.name())));
    }
    lines
}

/// A task that was stopped at a limit does not show what it would have needed, so that limit is left out.
fn request(completed: &[Figures], states: &BTreeMap<JobState, u64>) -> Option<String> {
    let most = |figure: fn(&Figures) -> f64| completed.iter().map(figure).reduce(f64::max);
    let seconds = duration::round_up((most(|task| task.elapsed)? * MARGIN).ceil() as i64).max(duration::MINUTE);
    let megabytes = (most(|task| task.used_node_memory_mb)? * MARGIN / MEMORY_STEP).ceil().max(1.0) * MEMORY_STEP;
    // A twentieth of a CPU above a whole number is the cost of starting, and no call for another.
    let cpus = most(|task| (task.cpu_efficiency().min(1.0) * task.cpus / task.tasks - 0.05).ceil())?.max(1.0);
    let are_gpus_read = completed.iter().all(|task| task.gpus >= 1.0 && task.are_gpus_read());
    let options = [
        (!states.contains_key(&JobState::Timeout)).then(|| format!("--time={}", duration::long(seconds))),
        (!states.contains_key(&JobState::OutOfMemory)).then(|| format!("--mem={}", format_mb(megabytes as u64))),
        Some(format!("--cpus-per-task={cpus}")),
        most(|task| task.gpu_usage.used_gpus.into()).filter(|_| are_gpus_read).map(|gpus| format!("--gpus={gpus}")),
    ];
    Some(Vec::from_iter(options.into_iter().flatten()).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GpuUsage;

    #[test]
    fn the_request_covers_every_completed_task_and_no_limit_that_one_has_hit() {
        let task = |state, elapsed: f64| {
            let gpu_usage =
                GpuUsage { watched_ms: 2000 * elapsed as u64, busy_ms: 4, used_gpus: 1, ..GpuUsage::default() };
            let (cpu_seconds, used_node_memory_mb) = (1.5 * elapsed, elapsed);
            let figures = Figures {
                elapsed,
                cpus: 8.0,
                tasks: 1.0,
                gpus: 2.0,
                cpu_seconds,
                used_node_memory_mb,
                gpu_usage,
                ..Figures::default()
            };
            (state, 1, Some(figures))
        };
        let mut tasks =
            vec![task(JobState::Completed, 600.0), task(JobState::Completed, 1000.0), (JobState::Pending, 5, None)];
        let printed = lines(JobId(7), &tasks);
        assert_eq!(printed[0], "Array 7 has 7 tasks: 5 PENDING, 2 COMPLETED");
        assert_eq!(
            Vec::from_iter(printed[2].split_whitespace()),
            ["Run", "time", "00:10:00", "00:10:00", "00:16:40", "00:16:40"]
        );
        assert_eq!(
            printed.last().unwrap(),
            "Would have sufficed: --time=00:20:00 --mem=1200M --cpus-per-task=2 --gpus=1"
        );
        tasks.push(task(JobState::Timeout, 3600.0));
        let advice =
            ["Would have sufficed: --mem=1200M --cpus-per-task=2 --gpus=1", "Raise --time: 1 ended as TIMEOUT"];
        assert!(lines(JobId(7), &tasks).ends_with(&advice.map(String::from)));
    }
}
