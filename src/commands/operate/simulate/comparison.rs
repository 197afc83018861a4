//! The results of several runs, side by side.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::variants::Variant;
use crate::commands::cli::printable;
use crate::model::Seconds;
use crate::model::text::duration;
use crate::simulator::{Errors, Figures, Summary, Trace};

/// Only the busiest are listed as text.
const MOST_ACCOUNTS: usize = 10;

type Count = fn(&Summary) -> usize;
type Runs<'a> = [(&'a Variant, &'a Summary)];

pub fn time(seconds: f64) -> String {
    duration::long(seconds.round() as Seconds)
}

pub fn band_name((least, most): (u64, u64)) -> String {
    if least >= most { most.to_string() } else { format!("{least}-{most}") }
}

/// `real` is how the jobs fared under Slurm.
pub fn text(trace: &Trace, real: Option<&Summary>, runs: &Runs) -> String {
    let real = real.map(|summary| ("as it was under Slurm".to_owned(), summary));
    let runs = &Vec::from_iter(real.into_iter().chain(runs.iter().map(|(variant, run)| (variant.label(), *run))));
    let letters = || ('A'..).take(runs.len());
    let mut text: String =
        letters().zip(runs).map(|(letter, (label, _))| format!("{letter}: {}\n", printable(label))).collect();
    if trace.skipped > 0 {
        text += &format!("{} records without a usable size or time are left out.\n", trace.skipped);
    }
    let heading = |title: &str| format!("\n{}", line(title, letters().map(String::from)));
    let row = |name: &str, cell: &dyn Fn(&Summary) -> String| line(name, runs.iter().map(|(_, summary)| cell(summary)));
    text.extend([
        heading("Overall"),
        row("jobs", &|run| run.all.jobs.to_string()),
        row("mean wait", &|run| time(run.all.mean_wait())),
        row("bounded slowdown", &|run| format!("{:.2}", run.all.slowdown())),
        row("longest wait", &|run| time(run.all.max_wait as f64)),
        row("wide jobs' mean wait", &|run| time(run.wide.mean_wait())),
        row("utilisation", &|run| format!("{:.1}%", 100.0 * run.utilisation())),
    ]);
    let losses: [(_, Count); 3] = [
        ("refused", |run| run.refused),
        ("never started", |run| run.never_started),
        ("cut short", |run| run.cut_short),
    ];
    for (name, count) in losses.into_iter().filter(|(_, count)| runs.iter().any(|(_, run)| count(run) > 0)) {
        text += &row(name, &|run| count(run).to_string());
    }
    if runs.iter().any(|(_, run)| run.errors_by_limits.count() > 0) {
        let errors = |errors: &Errors| match (errors.percentile(50), errors.percentile(90)) {
            (Some(median), Some(most)) => format!("{} {}", duration::short(median), duration::short(most)),
            _ => "-".into(),
        };
        text.extend([
            heading("Forecast error: median, 90%"),
            row("forecasts compared", &|run| run.errors_by_limits.count().to_string()),
            row("by time limits", &|run| errors(&run.errors_by_limits)),
            row("likely", &|run| errors(&run.errors_by_guesses)),
        ]);
    }
    let brief = |figures: Option<&Figures>| {
        figures.map_or("-".into(), |each| format!("{} {:7.1}", time(each.mean_wait()), each.slowdown()))
    };
    text += &heading("Mean wait, slowdown by CPUs");
    let bands: BTreeMap<_, _> = runs.iter().flat_map(|(_, run)| &run.widths).collect();
    text.extend(bands.into_keys().map(|band| row(&band_name(*band), &|run| brief(run.widths.get(band)))));
    let accounts: BTreeMap<_, _> = runs.iter().flat_map(|(_, run)| &run.accounts).collect();
    let mut accounts: Vec<_> = accounts.into_iter().collect();
    accounts.sort_by(|a, b| b.1.cpu_seconds.total_cmp(&a.1.cpu_seconds));
    text += &heading("Mean wait, slowdown by account");
    text.extend(
        accounts
            .iter()
            .take(MOST_ACCOUNTS)
            .map(|(name, _)| row(&printable(name), &|run| brief(run.accounts.get(*name)))),
    );
    if accounts.len() > MOST_ACCOUNTS {
        text += &format!("and {} smaller accounts, which --json lists\n", accounts.len() - MOST_ACCOUNTS);
    }
    text
}

fn line(name: &str, cells: impl Iterator<Item = String>) -> String {
    cells.fold(format!("{name:<30}"), |line, cell| format!("{line} {cell:>20}")) + "\n"
}

/// The last run's figures are at the top, and any others under `alternatives`.
pub fn json(trace: &Trace, real: Option<&Summary>, runs: &Runs) -> Value {
    let mut documents: Vec<_> = runs.iter().map(|(variant, summary)| run_json(&variant.settings, summary)).collect();
    let mut document = documents.pop().unwrap_or_default();
    document["skipped"] = trace.skipped.into();
    document["alternatives"] = documents.into();
    if let Some(real) = real {
        document["slurm"] = run_json(&[], real);
    }
    document
}

fn figures_json(figures: &Figures) -> Value {
    json!({"jobs": figures.jobs, "mean_wait": figures.mean_wait(), "bsld": figures.slowdown(), "max_wait": figures.max_wait})
}

fn run_json(settings: &[String], run: &Summary) -> Value {
    let widths: Map<_, _> = run.widths.iter().map(|(band, each)| (band_name(*band), figures_json(each))).collect();
    let accounts: Map<_, _> = run.accounts.iter().map(|(name, each)| (name.to_string(), figures_json(each))).collect();
    let mut document = figures_json(&run.all);
    document["wide_mean_wait"] = run.wide.mean_wait().into();
    document["utilisation"] = run.utilisation().into();
    document["refused"] = run.refused.into();
    document["never_started"] = run.never_started.into();
    document["cut_short"] = run.cut_short.into();
    document["settings"] = settings.into();
    document["by_width"] = widths.into();
    document["by_account"] = accounts.into();
    document["by_user"] = run.users.iter().map(|(name, each)| (name.to_string(), figures_json(each))).collect();
    let errors = |errors: &Errors| json!({"median": errors.percentile(50), "p90": errors.percentile(90)});
    document["forecast_error"] = json!({
        "jobs": run.errors_by_limits.count(),
        "by_limits": errors(&run.errors_by_limits),
        "likely": errors(&run.errors_by_guesses),
    });
    document
}
