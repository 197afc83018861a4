//! `qstat`'s layouts in Grid Engine.

use super::{slots, word};
use crate::commands::cli::printable;
use crate::model::text::{dependency, filename, moment};
use crate::model::{Job, JobState};
use crate::protocol::views::JobView;

const HEADING: &str = "job-ID  prior   name       user         state submit/start at     queue                          slots ja-task-ID ";

pub fn state(job: &Job) -> &'static str {
    match job.state() {
        _ if job.is_pending() && (job.hold.is_some() || !job.dependency.is_met()) => "hqw",
        _ if job.is_pending() => "qw",
        JobState::Suspended => "s",
        JobState::Configuring => "t",
        _ => "r",
    }
}

/// Running jobs come first. Priorities are shown as a part of the highest.
pub fn list(views: &[JobView]) -> String {
    let highest = views.iter().map(|view| view.priority).max().unwrap_or(0).max(1);
    let row = |view: &JobView| {
        let job = &view.job;
        let since = moment::strftime(job.run().map_or(job.submitted, |run| run.started), "%m/%d/%Y %H:%M:%S");
        let queue = job.run().and_then(|run| Some(format!("{}@{}", run.partition, run.nodes.first()?.node)));
        format!(
            "{:>7} {:.5} {:<10.10} {:<12} {:<5} {since} {:<30} {:>5} {}\n",
            job.family().0,
            f64::from(view.priority) / f64::from(highest),
            word(&job.spec.name),
            word(&job.owner.name),
            state(job),
            queue.unwrap_or_default(),
            slots(job),
            tasks(job),
        )
    };
    let (waiting, started): (Vec<_>, Vec<_>) = views.iter().partition(|view| view.job.is_pending());
    let rows: String = started.into_iter().chain(waiting).map(row).collect();
    if rows.is_empty() { rows } else { format!("{HEADING}\n{}\n{rows}", "-".repeat(HEADING.len() - 1)) }
}

fn tasks(job: &Job) -> String {
    let range =
        |&(first, last): &(u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}:1") };
    let waiting = job.waiting_tasks().map(|tasks| tasks.ranges().iter().map(range).collect::<Vec<_>>().join(","));
    waiting.or_else(|| job.task().map(|task| task.to_string())).unwrap_or_default()
}

/// One paragraph for each job or array.
pub fn details(views: &[JobView]) -> String {
    let families = views.chunk_by(|left, right| left.job.family() == right.job.family());
    families.filter_map(|records| records.last().map(paragraph)).collect()
}

fn paragraph(view: &JobView) -> String {
    let job = &view.job;
    let [_, output, error] = filename::batch_streams(job).map(|path| path.display().to_string());
    let extent = job.array.as_ref().map(|array| array.extent);
    let all = [
        ("job_number", Some(job.family().to_string())),
        ("submission_time", Some(moment::strftime(job.submitted, "%a %b %e %H:%M:%S %Y"))),
        ("owner", Some(job.owner.name.to_string())),
        ("uid", Some(job.owner.uid.to_string())),
        ("cwd", Some(String::from_utf8_lossy(&job.spec.files.work_dir).into_owned())),
        ("stderr_path_list", Some(error)),
        ("hard resource_list", job.terms.time_limit.seconds().map(|seconds| format!("h_rt={seconds}"))),
        ("job_name", Some(job.spec.name.to_string())),
        ("stdout_path_list", Some(output)),
        ("hard_queue_list", Some(job.spec.partitions.join(","))),
        ("slots", Some(slots(job).to_string())),
        ("project", job.terms.account.as_ref().map(ToString::to_string)),
        ("jid_predecessor_list", (!job.dependency.is_met()).then(|| dependency::format(&job.dependency))),
        ("job-array tasks", extent.map(|extent| format!("{}-{}:{}", extent.min, extent.max, extent.step))),
        (
            "scheduling info",
            job.is_pending().then(|| format!("{}; `rota why {}` says more", view.reason, job.family())),
        ),
    ];
    let line =
        |(name, value): (&str, Option<String>)| Some(format!("{:<28}{}\n", format!("{name}:"), printable(&value?)));
    format!("{}\n{}", "=".repeat(62), all.into_iter().filter_map(line).collect::<String>())
}
