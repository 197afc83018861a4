//! `rota simulate`: replays a workload under several settings, and compares how its jobs fare.

mod advice;
mod comparison;
mod variants;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{ArgAction, ArgMatches, value_parser};

use self::advice::Advice;
use self::variants::Variant;
use crate::commands::cli::{self, flag, option};
use crate::commands::moving::Past;
use crate::commands::{host, table};
use crate::config;
use crate::model::Timestamp;
use crate::model::text::moment;
use crate::protocol::accounts::{AccountsQuery, DirectoryView};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListHistory, ShowConfig};
use crate::simulator::{Replay, Summary, Trace, swf};

const NAME: &str = "simulate";
/// A forecast costs as much as many jobs, so only a sample of the jobs asks for one.
const ASKERS: usize = 10_000;

pub fn describe() -> clap::Command {
    cli::command(NAME, "Try scheduling settings on a past workload")
        .args([
            option("swf", None, "FILE", "Replay this SWF log (.gz too) instead of the cluster's history")
                .value_parser(value_parser!(PathBuf)),
            option("export", None, "FILE", "Replay the history in this file from `rota export-slurm`")
                .value_parser(value_parser!(PathBuf))
                .conflicts_with("swf"),
            option("config", None, "FILE", "Start from this slurm.conf").value_parser(value_parser!(PathBuf)),
            option("set", None, "KEY=VALUE", "A setting to try; give one key several times to compare its values")
                .action(ArgAction::Append),
            option("start", None, "TIME", "Replay history from this time").conflicts_with("swf"),
            option("end", None, "TIME", "Replay history up to this time").conflicts_with("swf"),
            option("forecasts", None, "N", "Have about so many jobs ask for a forecast at submit [default: 10000]")
                .value_parser(value_parser!(usize)),
            flag("advise", None, "Try each order of backfill, and say which to choose").conflicts_with("set"),
            flag("json", None, "Print JSON"),
        ])
        .after_help("Example:\n  rota simulate --start now-4weeks --advise")
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let (log, json) = (matches.get_one::<PathBuf>("swf"), matches.get_flag("json"));
    let export = matches.get_one::<PathBuf>("export");
    let file = match matches.get_one::<PathBuf>("config") {
        None if export.is_some() => config::locate().ok(),
        None if log.is_none() => controllers_file().or_else(|| config::locate().ok()),
        given => given.cloned(),
    };
    let (trace, real) = match (log, export) {
        (Some(path), _) => (swf::read_file(path)?, None),
        (None, Some(path)) => exported(path, file.as_deref(), &matches)?,
        (None, None) => (history(&matches)?, None),
    };
    let advises = matches.get_flag("advise");
    let mut settings: Vec<_> = matches.get_many::<String>("set").into_iter().flatten().cloned().collect();
    if advises {
        settings =
            variants::load(file.as_deref(), &[], trace.processors, true)?.iter().flat_map(advice::candidates).collect();
    }
    let mut variants = variants::load(file.as_deref(), &settings, trace.processors, advises || !json)?;
    if advises {
        let today = variants[0].config.scheduling.clone();
        variants.retain(|variant| variant.settings.is_empty() || variant.config.scheduling != today);
    }
    let askers = matches.get_one("forecasts").copied().unwrap_or(if advises { 0 } else { ASKERS });
    let summaries = replay_all(&trace, &variants, askers);
    for (variant, summary) in variants.iter().zip(&summaries) {
        if let Some(failure) = &summary.first_refusal {
            cli::hint(
                NAME,
                format_args!(
                    "under {}, {} jobs were refused; the first: {failure}: {}",
                    variant.label(),
                    summary.refused,
                    failure.detail
                ),
            );
        }
    }
    let runs: Vec<_> = variants.iter().zip(&summaries).collect();
    let advice = advises.then(|| Advice::new(&summaries[0], &runs[1..]));
    if json {
        let mut document = comparison::json(&trace, real.as_ref(), &runs);
        if let Some(advice) = advice {
            document["advice"] = advice.json();
        }
        table::print(&format!("{document:#}\n"))?;
    } else {
        table::print(
            &(comparison::text(&trace, real.as_ref(), &runs) + &advice.map_or(String::new(), |it| it.text())),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The `slurm.conf` that the controller reads, if this host has it too.
fn controllers_file() -> Option<PathBuf> {
    let (_, path) = Client::default().list(ShowConfig).ok()?.into_iter().find(|(key, _)| key == config::PATH_ROW)?;
    Some(PathBuf::from(path)).filter(|path| path.exists())
}

fn period(matches: &ArgMatches) -> anyhow::Result<(Option<Timestamp>, Option<Timestamp>)> {
    let now = host::now();
    let time = |name| matches.get_one::<String>(name).map(|text| moment::parse_past(text, now)).transpose();
    Ok((time("start")?, time("end")?))
}

/// With how its jobs really fared.
fn exported(path: &Path, file: Option<&Path>, matches: &ArgMatches) -> anyhow::Result<(Trace, Option<Summary>)> {
    let config = config::load(file.context("replaying an export needs its slurm.conf: give --config FILE")?)?.config;
    let (since, until) = period(matches)?;
    let past = Past::read(path, &config, since, until)?;
    let trace = Trace::from_history(&past.jobs, past.directory);
    if trace.jobs.is_empty() {
        bail!("no job of the export ran to its end in that time");
    }
    Ok((trace, Some(Summary::of_history(&past.jobs, &config))))
}

fn history(matches: &ArgMatches) -> anyhow::Result<Trace> {
    let (since, until) = period(matches)?;
    let mut client = Client::default();
    let view: DirectoryView = client.ask(AccountsQuery::Directory)?.try_into()?;
    let records = client.list(ListHistory { since, until, ..ListHistory::default() })?;
    let trace = Trace::from_history(records.iter().map(|record| &*record.view.job), view.directory);
    if trace.jobs.is_empty() {
        bail!("no job ran to its end in that time; widen --start and --end, or give --swf FILE");
    }
    Ok(trace)
}

/// All at once, with the progress on standard error if it takes long.
fn replay_all(trace: &Trace, variants: &[Variant], askers: usize) -> Vec<Summary> {
    let progress: Vec<_> = variants.iter().map(|_| AtomicUsize::new(0)).collect();
    let (sender, receiver) = mpsc::channel();
    let is_terminal = std::io::stderr().is_terminal();
    let show = |text: &str| drop(std::io::stderr().write_all(text.as_bytes()));
    let mut summaries = Vec::new();
    std::thread::scope(|scope| {
        for (index, (variant, progress)) in variants.iter().zip(&progress).enumerate() {
            let sender = sender.clone();
            scope.spawn(move || {
                let mut replay = Replay::new(trace, variant.config.clone());
                replay.askers = askers;
                sender.send((index, replay.run(progress, |_| {}))).is_ok()
            });
        }
        drop(sender);
        loop {
            match receiver.recv_timeout(Duration::from_secs(if is_terminal { 1 } else { 10 })) {
                Ok(summary) => summaries.push(summary),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let done: usize = progress.iter().map(|count| count.load(Ordering::Relaxed)).sum();
                    let percent = 100 * done / (variants.len() * trace.jobs.len());
                    show(&format!(
                        "{NAME}: {percent}% of {} jobs{}",
                        trace.jobs.len(),
                        if is_terminal { '\r' } else { '\n' }
                    ));
                }
            }
        }
    });
    show(if is_terminal { "\x1b[K" } else { "" });
    summaries.sort_by_key(|(index, _)| *index);
    summaries.into_iter().map(|(_, summary)| summary).collect()
}
