//! `rota why`.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::Arg;
use serde_json::{Value, json};

use crate::commands::{cli, host, terminal};
use crate::model::explanation::{Blocker, Explanation, Suggestion};
use crate::model::text::{duration, hostlist, job_ref, moment, size};
use crate::model::{GpuProgress, GpuUsage, Job, Timestamp, Usage};
use crate::protocol::client::Client;
use crate::protocol::requests::{Explain, Explained};
use crate::protocol::views::{fate, job_label};

pub fn describe() -> clap::Command {
    cli::command("why", "Say why a job waits, or why it ended")
        .arg(Arg::new("job").value_name("JOB").required(true).help("A job id, or ARRAY_TASK"))
        .arg(cli::flag("json", None, "Print the same for programs"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let (reference, _) = job_ref::parse(matches.get_one::<String>("job").map_or("", String::as_str))?;
    let explained = Client::default().ask(Explain(reference))?;
    let now = host::now();
    let (headline, lines) = match &explained.waiting {
        Some(waiting) => {
            (format!("waits ({}): {}", waiting.reason, waiting.headline), waiting_lines(&explained.job, waiting, now))
        }
        None => (
            fate(&explained.job, now),
            [used_lines(&explained.job, &explained.usage, now), gpu_lines(&explained)].concat(),
        ),
    };
    let mut out = std::io::stdout().lock();
    if matches.get_flag("json") {
        writeln!(out, "{:#}", as_json(&explained, &headline, now))?;
        return Ok(ExitCode::SUCCESS);
    }
    let (bold, plain) = if terminal::wants_colour() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    let title = format!("Job {} ({}) {headline}.", job_label(&explained.job), explained.job.spec.name);
    writeln!(out, "{bold}{}{plain}", cli::printable(&title))?;
    lines.iter().try_for_each(|line| writeln!(out, "{}", cli::printable(line)))?;
    Ok(ExitCode::SUCCESS)
}

fn when(time: Timestamp, now: Timestamp) -> String {
    format!("at {}, in {}", moment::format(time, now), duration::short((time - now).max(0)))
}

fn waiting_lines(job: &Job, waiting: &Explanation, now: Timestamp) -> Vec<String> {
    let mut lines = Vec::new();
    let folded: Vec<_> = waiting.nodes.iter().map(|group| hostlist::fold(&group.nodes)).collect();
    let width = folded.iter().map(String::len).max().unwrap_or(0).min(30);
    lines.extend(folded.iter().zip(&waiting.nodes).map(|(nodes, group)| format!("  {nodes:width$}  {}", group.detail)));
    lines.extend(waiting.blockers.first().map(|_| "In its way:".to_owned()));
    lines.extend(waiting.blockers.iter().map(|blocker| blocker_line(blocker, now)));
    lines.extend((waiting.more_blockers > 0).then(|| format!("  and {} more", waiting.more_blockers)));
    if let Some(place) = &waiting.place {
        let why = place.decided_by.as_ref().map_or(String::new(), |why| format!("; {why}"));
        lines.push(format!(
            "It is number {} of {} in partition {}, with priority {}{why}.",
            place.position, place.of, place.partition, place.priority
        ));
    }
    lines.extend(waiting.prospect.as_ref().map(|prospect| match prospect.start {
        Some(start) => {
            format!(
                "It should start {}, on {}, if jobs run to their time limits.",
                when(start, now),
                hostlist::fold(&prospect.nodes)
            )
        }
        None => format!(
            "It will start on {} when jobs without a time limit have ended there.",
            hostlist::fold(&prospect.nodes)
        ),
    }));
    lines.extend(
        waiting.likely_start.map(|start| format!("By guessed run times, it is likely to start {}.", when(start, now))),
    );
    lines.extend(waiting.notes.iter().cloned());
    lines.extend(waiting.suggestions.iter().map(|Suggestion { option, setting, start, starts_now, .. }| {
        let start = start.filter(|_| !starts_now).map_or("now".into(), |start| when(start, now));
        format!("With {option} it would start {start}: scontrol update job {} {setting}", job.id)
    }));
    lines
}

fn blocker_line(blocker: &Blocker, now: Timestamp) -> String {
    let who = blocker.who.as_ref().map_or("another job".into(), |(job, user)| format!("job {job} of {user}"));
    let gpus = if blocker.gpus > 0 { format!(" and {} GPUs", blocker.gpus) } else { String::new() };
    let ends = blocker.ends.map_or("has no certain end".into(), |end| format!("ends at the latest {}", when(end, now)));
    format!("  {who}, with {} CPUs{gpus} on {}, {ends}", blocker.cpus, hostlist::fold(&blocker.nodes))
}

fn used_lines(job: &Job, usage: &Usage, now: Timestamp) -> Vec<String> {
    let Some(run) = job.run() else { return Vec::new() };
    let percent = |used: u64, of: u64| {
        (used.saturating_mul(100)).checked_div(of).map_or(String::new(), |part| format!(" ({part}%)"))
    };
    let elapsed = job.elapsed(now);
    let mut lines = vec![match job.terms.time_limit.seconds() {
        Some(limit) => format!(
            "  time    {} of {}{}",
            duration::short(elapsed),
            duration::short(limit),
            percent(elapsed as u64, limit as u64)
        ),
        None => format!("  time    {}, with no limit", duration::short(elapsed)),
    }];
    if job.ending().is_some() {
        let (cpu, offered) =
            (usage.user_ms.saturating_add(usage.system_ms) / 1000, run.tres.cpus.saturating_mul(elapsed as u64));
        let (cpu_time, offered_time) = (duration::short(cpu as i64), duration::short(offered as i64));
        lines.push(format!(
            "  CPU     {cpu_time} of {offered_time} on {} CPUs{}",
            run.tres.cpus,
            percent(cpu, offered)
        ));
        let (peak, asked) = (usage.summed_rss_kb.max(usage.peak_rss_kb).div_ceil(1024), run.tres.memory_mb);
        let of =
            if asked > 0 { format!(" of {}{}", size::format_mb(asked), percent(peak, asked)) } else { String::new() };
        lines.push(format!("  memory  {}{of} at its peak", size::format_mb(peak)));
    }
    lines
}

fn gpu_lines(Explained { job, gpus, .. }: &Explained) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(GpuProgress { so_far, lately, idle_for }) = gpus {
        let percent = |usage: &GpuUsage, when| Some(format!("{:.0}% busy {when}", 100.0 * usage.efficiency()?));
        let (peak, size) = (size::format_mb(so_far.peak_memory_mb), size::format_mb(so_far.memory_mb));
        let parts = [
            percent(so_far, "on average"),
            percent(lately, "now"),
            (so_far.memory_mb > 0).then(|| format!("{peak} of {size} at the peak")),
            (so_far.joules > 0).then(|| format!("{:.3} kWh", so_far.kilowatt_hours())),
        ];
        let parts = parts.into_iter().flatten().reduce(|all, next| all + ", " + &next);
        lines.extend(parts.map(|parts| format!("  GPUs    {parts}")));
        lines.extend(
            (*idle_for > 0).then(|| format!("Its GPUs have all been idle for {}.", duration::short(*idle_for))),
        );
    }
    let faults = job.gpu_record().into_iter().flat_map(|record| &record.faults);
    lines.extend(faults.map(|(node, fault)| format!("On {node}, {fault}.")));
    lines
}

/// Times are seconds since 1970.
fn as_json(explained: &Explained, headline: &str, now: Timestamp) -> Value {
    let (job, usage) = (&explained.job, &explained.usage);
    let waiting = explained.waiting.as_ref().map(|waiting| {
        let blocker = |each: &Blocker| {
            let (job, user) = each.who.clone().unzip();
            json!({"job": job, "user": user, "cpus": each.cpus, "gpus": each.gpus, "nodes": each.nodes, "ends": each.ends})
        };
        let suggestion = |each: &Suggestion| json!({"option": each.option, "setting": each.setting, "start": each.start, "starts_now": each.starts_now});
        json!({
            "reason": waiting.reason,
            "notes": waiting.notes,
            "nodes": waiting.nodes,
            "blockers": waiting.blockers.iter().map(blocker).collect::<Vec<_>>(),
            "more_blockers": waiting.more_blockers,
            "place": waiting.place,
            "plan": waiting.prospect,
            "likely_start": waiting.likely_start,
            "suggestions": waiting.suggestions.iter().map(suggestion).collect::<Vec<_>>(),
        })
    });
    let used = job.run().map(|run| {
        json!({
            "elapsed_seconds": job.elapsed(now),
            "limit_seconds": job.terms.time_limit.seconds(),
            "cpus": run.tres.cpus,
            "cpu_seconds": usage.user_ms.saturating_add(usage.system_ms) as f64 / 1000.0,
            "memory_mb": run.tres.memory_mb,
            "peak_memory_mb": usage.summed_rss_kb.max(usage.peak_rss_kb).div_ceil(1024),
            "exit": job.exit().to_string(),
            "gpus": explained.gpus.map(|gpus| json!({
                "held": run.gpu_share(),
                "utilization": gpus.so_far.efficiency(),
                "utilization_now": gpus.lately.efficiency(),
                "peak_memory_mb": gpus.so_far.peak_memory_mb,
                "joules": gpus.so_far.joules,
                "idle_seconds": gpus.idle_for,
            })),
        })
    });
    json!({"job": job_label(job), "name": job.spec.name, "state": job.state().name(), "summary": headline, "waiting": waiting, "used": used})
}
