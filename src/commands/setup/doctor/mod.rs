//! `rota doctor`: checks a configuration, running or not, and names each fix.

mod controllers;
mod local;
mod nodes;
mod policy;
mod runtimes;
mod site;

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Arg;
use serde::Serialize;

use crate::commands::{cli, host, table, terminal};
use crate::config::{self, ConfigError};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListNodes, Ping};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    /// Something does not start or cannot work.
    Error,
    /// It works, and probably not as was meant.
    Warning,
    Note,
}

#[derive(Debug, Serialize)]
struct Finding {
    level: Level,
    /// The key of the configuration that it is about, if it is about one.
    key: Option<String>,
    problem: String,
    /// Empty where the problem's own words give it.
    fix: String,
}

#[derive(Debug, Default, Serialize)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, level: Level, problem: impl Display, fix: impl Display) {
        self.0.push(Finding { level, key: None, problem: problem.to_string(), fix: fix.to_string() });
    }

    fn add_about(&mut self, key: &str, level: Level, problem: impl Display, fix: impl Display) {
        self.about(key, |findings| findings.add(level, problem, fix));
    }

    /// What `check` finds is about this key.
    fn about(&mut self, key: &str, check: impl FnOnce(&mut Self)) {
        let known = self.0.len();
        check(self);
        self.0[known..].iter_mut().for_each(|finding| _ = finding.key.get_or_insert_with(|| key.into()));
    }

    fn count(&self, level: Level) -> usize {
        self.0.iter().filter(|finding| finding.level == level).count()
    }
}

pub fn describe() -> clap::Command {
    let file = Arg::new("file").value_name("SLURM_CONF").value_parser(clap::value_parser!(PathBuf));
    cli::command("doctor", "Check a configuration, running or not, and name each fix").args([
        file.help("Check this file, and not the one in use or the running cluster"),
        cli::flag("json", None, "Print JSON"),
    ])
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let mut findings = Findings::default();
    match matches.get_one::<PathBuf>("file") {
        Some(path) => check_file(path, &mut findings),
        None => check_installation(config::locate(), &mut findings),
    }
    findings.0.sort_by_key(|finding| finding.level);
    if matches.get_flag("json") {
        table::print(&format!("{:#}\n", serde_json::json!({ "findings": findings })))?;
    } else {
        table::print(&render(&findings, terminal::wants_colour()))?;
    }
    Ok(if findings.count(Level::Error) == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A cluster that `rota up` started needs no file.
fn check_installation(path: Result<PathBuf, ConfigError>, findings: &mut Findings) {
    let mut client = Client::with_patience(Duration::ZERO);
    let pinged = client.ask(Ping);
    let live = pinged.as_ref().map(|pong| pong.now - host::now()).map_err(Clone::clone);
    controllers::check_running(&client.controllers(&pinged), findings);
    match (path, &live) {
        (Ok(path), _) => check_file(&path, findings),
        (Err(error), Err(_)) => findings.add(Level::Error, error, ""),
        (Err(_), Ok(_)) => {
            findings.add(Level::Note, "this host has no slurm.conf, so only the running cluster is checked", "")
        }
    }
    match live.and_then(|skew| Ok((skew, client.ask(ListNodes)?))) {
        Ok((skew, cluster)) => nodes::check(&cluster.nodes, skew, findings),
        Err(_) => findings.add(Level::Note, "no controller answers on this host, so the nodes are not checked", ""),
    }
}

fn check_file(path: &Path, findings: &mut Findings) {
    let loaded = match config::load(path) {
        Ok(loaded) => loaded,
        Err(error) => return findings.add(Level::Error, error, ""),
    };
    for remark in &loaded.remarks {
        let level = if remark.is_harmless() { Level::Note } else { Level::Warning };
        findings.add_about(&remark.key, level, &remark.text, "");
    }
    site::check(&loaded.config, path, findings);
    controllers::check_settings(&loaded.config.controller, findings);
    policy::check(&loaded.config, findings);
    local::check(&loaded.config, path, findings);
    runtimes::check(&loaded, findings);
}

fn render(findings: &Findings, coloured: bool) -> String {
    let mut text = String::new();
    for Finding { level, problem, fix, .. } in &findings.0 {
        let (label, colour) = match level {
            Level::Error => ("error", 31),
            Level::Warning => ("warning", 33),
            Level::Note => ("note", 36),
        };
        let label = if coloured { format!("\x1b[1;{colour}m{label}\x1b[0m") } else { label.into() };
        text += &format!("{label}: {}\n", cli::printable(problem));
        text.extend((!fix.is_empty()).then(|| format!("    fix: {}\n", cli::printable(fix))));
    }
    let tally = |level, noun: &str| match findings.count(level) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    };
    text + &format!(
        "{}, {}, {}\n",
        tally(Level::Error, "error"),
        tally(Level::Warning, "warning"),
        tally(Level::Note, "note")
    )
}
