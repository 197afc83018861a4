//! `rota benchmark`, which only a build with the feature `internals` has.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::commands::{cli, table};

pub fn describe() -> clap::Command {
    cli::command("benchmark", "Time the scheduler's insides, or simulate faults")
        .arg(clap::Arg::new("words").value_name("NAME [ARGUMENT]").num_args(0..).help("What to run"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let words: Vec<_> = matches.get_many::<String>("words").into_iter().flatten().map(String::as_str).collect();
    // The simulation names the seed of a panic, and goes on to the next.
    drop(std::panic::take_hook());
    let report = crate::benchmarks::run(&words);
    let status = if report.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    table::print(&(report.unwrap_or_else(|failure| format!("{failure:#}")) + "\n"))?;
    Ok(status)
}
