//! `sdiag`: the controller's counters, under the labels that monitoring tools read.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::ArgMatches;
use serde_json::{Value, json};

use super::options::{self, failed};
use crate::commands::cli::{self, flag, printable};
use crate::commands::flags::{self, no_effect};
use crate::commands::host;
use crate::commands::table;
use crate::commands::table::json::{self, Notation, Shape};
use crate::model::Timestamp;
use crate::protocol::client::Client;
use crate::protocol::requests::Diagnose;
use crate::protocol::views::{Diagnostics, Timing};

/// A label, its key in JSON, and its figure.
type Figure = (&'static str, &'static str, u64);

pub fn describe() -> clap::Command {
    cli::command("sdiag", "Show the controller's counters")
        .mut_arg("help", |help| help.short('h'))
        .args([
            flag("reset", 'r', "Set the counters to zero"),
            flag("sort-by-id", 'i', "Sort requests by name and users by uid"),
            flag("sort-by-time", 't', "Sort requests and users by total time"),
            flag("sort-by-time2", 'T', "Sort requests and users by mean time"),
            flags::clusters(),
            no_effect("all", 'a'),
        ])
        .args(json::options())
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let mut client = Client::default();
    flags::named_cluster(&mut client, &matches)?;
    let reset = matches.get_flag("reset");
    let mut counters = client.ask(Diagnose { reset }).map_err(failed("slurm_get_statistics"))?;
    counters.requests.sort_by_key(|(name, timing)| (rank(&matches, timing), name.clone()));
    counters.users.sort_by_key(|(user, timing)| (rank(&matches, timing), user.uid));
    if reset {
        table::print("Reset scheduling statistics\n")?;
    } else if let Some(notation) = Notation::chosen(&matches) {
        notation.print(json!({"statistics": document(&counters, host::now())}))?;
    } else {
        table::print(&text(&counters, host::now()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn rank(matches: &ArgMatches, timing: &Timing) -> Reverse<u64> {
    let orders = [("sort-by-id", 0), ("sort-by-time", timing.total_us), ("sort-by-time2", mean_us(timing))];
    Reverse(orders.iter().find(|(flag, _)| matches.get_flag(flag)).map_or(timing.count, |(_, rank)| *rank))
}

fn mean_us(timing: &Timing) -> u64 {
    timing.total_us.checked_div(timing.count).unwrap_or(0)
}

/// One pass does the work of both of Slurm's schedulers, so both sections describe it. Nothing is ever queued for an
/// agent or a database daemon.
fn sections(counters: &Diagnostics, now: Timestamp) -> [(&'static str, Vec<Figure>); 6] {
    let (passes, commits) = (&counters.passes, &counters.commits);
    let mean_depth = counters.total_depth.checked_div(passes.count).unwrap_or(0);
    let minutes = ((now - counters.since) / 60).max(1).unsigned_abs();
    let daemon = vec![
        ("Server thread count: ", "server_thread_count", counters.connections),
        ("Agent queue size:    ", "agent_queue_size", 0),
        ("Agent count:         ", "agent_count", counters.agents),
        ("DBD Agent queue size:", "dbd_agent_queue_size", 0),
    ];
    let jobs = vec![
        ("Jobs submitted:", "jobs_submitted", counters.jobs_submitted),
        ("Jobs started:  ", "jobs_started", counters.jobs_started),
        ("Jobs completed:", "jobs_completed", counters.jobs_completed),
        ("Jobs canceled: ", "jobs_canceled", counters.jobs_cancelled),
        ("Jobs failed:   ", "jobs_failed", counters.jobs_failed),
    ];
    let queue = vec![
        ("Jobs pending:  ", "jobs_pending", counters.jobs_pending),
        ("Jobs running:  ", "jobs_running", counters.jobs_running),
    ];
    let main = vec![
        ("\tLast cycle:  ", "schedule_cycle_last", passes.last_us),
        ("\tMax cycle:   ", "schedule_cycle_max", passes.max_us),
        ("\tTotal cycles:", "schedule_cycle_total", passes.count),
        ("\tMean cycle:  ", "schedule_cycle_mean", mean_us(passes)),
        ("\tMean depth cycle: ", "schedule_cycle_mean_depth", mean_depth),
        ("\tCycles per minute:", "schedule_cycle_per_minute", passes.count / minutes),
        ("\tLast queue length:", "schedule_queue_length", counters.jobs_pending),
    ];
    let backfill = vec![
        ("\tTotal backfilled jobs (since last slurm start):", "bf_backfilled_jobs", counters.jobs_backfilled),
        (
            "\tTotal backfilled jobs (since last stats cycle start):",
            "bf_last_backfilled_jobs",
            counters.jobs_backfilled,
        ),
        ("\tTotal backfilled heterogeneous job components:", "bf_backfilled_het_jobs", 0),
        ("\tTotal cycles:", "bf_cycle_counter", passes.count),
        ("\tLast cycle:", "bf_cycle_last", passes.last_us),
        ("\tMax cycle: ", "bf_cycle_max", passes.max_us),
        ("\tMean cycle:", "bf_cycle_mean", mean_us(passes)),
        ("\tLast depth cycle:", "bf_last_depth", counters.last_depth),
        ("\tDepth Mean:", "bf_depth_mean", mean_depth),
        ("\tLast queue length:", "bf_queue_len", counters.jobs_pending),
    ];
    let store = vec![
        ("\tLast commit:  ", "commit_last", commits.last_us),
        ("\tMax commit:   ", "commit_max", commits.max_us),
        ("\tTotal commits:", "commit_total", commits.count),
        ("\tMean commit:  ", "commit_mean", mean_us(commits)),
    ];
    [
        ("", daemon),
        ("", jobs),
        ("", queue),
        ("Main schedule statistics (microseconds):\n", main),
        ("Backfilling stats\n", backfill),
        ("Store statistics (microseconds):\n", store),
    ]
}

fn text(counters: &Diagnostics, now: Timestamp) -> String {
    let stamp = |at: Timestamp| format!("{} ({})", options::date(at), at.0);
    let rule = "*".repeat(55);
    let mut text =
        format!("{rule}\nsdiag output at {}\nData since      {}\n{rule}\n", stamp(now), stamp(counters.since));
    for (title, figures) in sections(counters, now) {
        text += title;
        text.extend(figures.iter().map(|(label, _, figure)| format!("{label} {figure}\n")));
        text += "\n";
    }
    let line = |who: String, timing: &Timing| {
        format!("\t{who} count:{:<6} ave_time:{:<6} total_time:{}\n", timing.count, mean_us(timing), timing.total_us)
    };
    text += "Remote Procedure Call statistics by message type\n";
    text.extend(counters.requests.iter().map(|(name, timing)| line(format!("{name:<40}({:>5})", 0), timing)));
    text += "\nRemote Procedure Call statistics by user\n";
    let users = counters.users.iter();
    text.extend(users.map(|(user, timing)| line(format!("{:<16}({:>8})", printable(&user.name), user.uid), timing)));
    text
}

/// The keys of the plain figures in JSON.
pub fn keys() -> impl Iterator<Item = &'static str> {
    sections(&Diagnostics::default(), Timestamp(0)).into_iter().flat_map(|(_, figures)| figures).map(|(_, key, _)| key)
}

pub fn document(counters: &Diagnostics, now: Timestamp) -> Value {
    let mut object =
        json!({"req_time": Shape::Set.of(&now.into()), "req_time_start": Shape::Set.of(&counters.since.into())});
    for (_, key, figure) in sections(counters, now).into_iter().flat_map(|(_, figures)| figures) {
        object[key] = figure.into();
    }
    let timed = |mut who: Value, timing: &Timing| {
        who["count"] = timing.count.into();
        who["total_time"] = timing.total_us.into();
        who["average_time"] = Shape::Set.of(&mean_us(timing).into());
        who
    };
    let (requests, users) = (counters.requests.iter(), counters.users.iter());
    object["bf_depth_sum"] = counters.total_depth.into();
    object["bf_cycle_sum"] = counters.passes.total_us.into();
    object["bf_when_last_cycle"] = Shape::Set.of(&counters.last_pass_at.into());
    // Requests have no numbers here, and none is queued or dropped.
    let kind =
        |name| json!({"type_id": 0, "message_type": name, "queued": 0, "dropped": 0, "cycle_last": 0, "cycle_max": 0});
    object["rpcs_by_message_type"] = requests.map(|(name, it)| timed(kind(name), it)).collect();
    object["rpcs_by_user"] =
        users.map(|(user, it)| timed(json!({"user_id": user.uid, "user": user.name}), it)).collect();
    object
}
