//! `seff`: how much of what it held a job has used.

mod spread;
mod units;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Arg;

use self::units::{percent, size};
use crate::commands::{cli, host, table};
use crate::model::edits::JobFilter;
use crate::model::text::{duration, job_ref};
use crate::model::{Job, JobState, Memory};
use crate::protocol::client::Client;
use crate::protocol::requests::ListHistory;
use crate::protocol::views::{Figures, HistoryView, job_label};

/// As Slurm's.
const NOT_FOUND: u8 = 2;

pub fn describe() -> clap::Command {
    cli::command("seff", "Show how much of its CPUs, memory and GPUs a job has used")
        .arg(Arg::new("job").value_name("JOB").required(true).help("A job id, an array's, or ARRAY_TASK"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let (reference, _) = job_ref::parse(matches.get_one::<String>("job").map_or("", String::as_str))?;
    let filter = JobFilter { jobs: vec![reference.clone()], ..JobFilter::default() };
    let (now, mut named, mut tasks) = (host::now(), None, Vec::new());
    Client::default().stream(ListHistory { filter, with_steps: true, ..ListHistory::default() }, |part| {
        for record in part {
            let job = &record.view.job;
            tasks.push((job.recorded_state(), job.count(), Figures::of(&record, now)));
            if named.is_none() || job.id == reference.id {
                named = Some(record);
            }
        }
    })?;
    let Some(named) = named else {
        cli::say("Job not found.");
        return Ok(ExitCode::from(NOT_FOUND));
    };
    // An array's id is also that of one of its tasks, whose script may be the one that asks.
    let mut lines = lines_of(&named, Figures::of(&named, now));
    if tasks.len() > 1 {
        lines.push(String::new());
        lines.extend(spread::lines(named.view.job.family(), &tasks));
    }
    table::print(&String::from_iter(lines.iter().map(|line| format!("{}\n", cli::printable(line)))))?;
    Ok(ExitCode::SUCCESS)
}

fn lines_of(record: &HistoryView, figures: Option<Figures>) -> Vec<String> {
    let (job, tres) = (&record.view.job, record.view.tres());
    let state = job.recorded_state();
    let exit = if state.is_final() { format!(" (exit code {})", job.exit().code) } else { String::new() };
    let mut lines = vec![format!("Job ID: {}", job.id)];
    lines.extend(job.array.as_ref().map(|_| format!("Array Job ID: {}", job_label(job))));
    lines.push(format!("Cluster: {}", record.cluster));
    lines.push(format!("User/Group: {}/{}", job.owner.name, job.owner.group));
    lines.push(format!("State: {}{exit}", state.name()));
    match tres.cpus {
        1 => lines.push("Cores: 1".into()),
        cpus => {
            lines.extend([format!("Nodes: {}", tres.nodes), format!("Cores per node: {}", cpus / tres.nodes.max(1))])
        }
    }
    match figures {
        Some(figures) => lines.extend(use_lines(job, &figures).into_iter().chain(gpu_lines(&figures))),
        None => lines.push(format!("Efficiency not available for jobs in the {} state.", state.name())),
    }
    if matches!(state, JobState::Running | JobState::Suspended) {
        lines.push("WARNING: Efficiency statistics may be misleading for RUNNING jobs.".into());
    }
    lines
}

fn use_lines(job: &Job, figures: &Figures) -> [String; 5] {
    let Figures { elapsed, cpus, nodes, cpu_seconds, memory_mb, used_memory_mb, .. } = *figures;
    let each = match job.terms.memory {
        Some(Memory::PerCpu(megabytes)) => format!("{}/core", size(megabytes as f64)),
        _ => format!("{}/node", size(memory_mb / nodes)),
    };
    let core_time = duration::long((elapsed * cpus) as i64);
    [
        format!("CPU Utilized: {}", duration::long(cpu_seconds.round() as i64)),
        format!("CPU Efficiency: {} of {core_time} core-walltime", percent(figures.cpu_efficiency())),
        format!("Job Wall-clock time: {}", duration::long(elapsed as i64)),
        format!("Memory Utilized: {}", size(used_memory_mb)),
        format!("Memory Efficiency: {} of {} ({each})", percent(used_memory_mb / memory_mb), size(memory_mb)),
    ]
}

fn gpu_lines(figures: &Figures) -> Vec<String> {
    if figures.gpus == 0.0 {
        return Vec::new();
    }
    let (usage, held) = (figures.gpu_usage, figures.gpus * figures.elapsed);
    let mut lines = vec![format!("GPUs: {}", (figures.gpus * 100.0).round() / 100.0)];
    match usage.efficiency() {
        Some(efficiency) => {
            let (coverage, time) = (figures.gpu_coverage(), |seconds: f64| duration::long(seconds.round() as i64));
            lines.push(format!("GPU Utilized: {}", time(held * coverage * efficiency)));
            if figures.are_gpus_read() {
                lines.push(format!("GPU Efficiency: {} of {} GPU-walltime", percent(efficiency), time(held)));
            } else {
                lines.push(format!("GPU Efficiency: {} of {} measured", percent(efficiency), time(held * coverage)));
                lines.push(format!("GPU Measured: only {} of {} GPU-walltime", percent(coverage), time(held)));
            }
        }
        None => lines.push("GPU Efficiency: not measured".into()),
    }
    if usage.memory_mb > 0 {
        let (peak, all) = (usage.peak_memory_mb as f64, usage.memory_mb as f64);
        lines.push(format!("GPU Memory Peak: {}, {} of {} on one GPU", size(peak), percent(peak / all), size(all)));
    }
    lines.extend((usage.joules > 0).then(|| format!("GPU Energy: {:.3} kWh", usage.kilowatt_hours())));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GpuUsage;

    #[test]
    fn time_in_which_a_gpu_was_not_read_is_not_taken_for_use() {
        let gpu_usage = GpuUsage { watched_ms: 3000, busy_ms: 3000, ..GpuUsage::default() };
        let lines = |elapsed| gpu_lines(&Figures { gpus: 1.0, elapsed, gpu_usage, ..Figures::default() }).split_off(1);
        let partly = [
            "GPU Utilized: 00:00:03",
            "GPU Efficiency: 100.00% of 00:00:03 measured",
            "GPU Measured: only 20.00% of 00:00:15 GPU-walltime",
        ];
        assert_eq!(lines(15.0), partly);
        assert_eq!(lines(2.0), ["GPU Utilized: 00:00:02", "GPU Efficiency: 100.00% of 00:00:02 GPU-walltime"]);
    }
}
