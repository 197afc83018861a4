//! The manners that all commands share: getopt's habits, and how they complain.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches};

use super::help;

/// The release of Slurm whose commands these follow. Clients read it to learn which options they may use.
pub const SLURM_VERSION: &str = "24.11.5";

/// A command with getopt's habits: any unique prefix names an option, and the last of a repeated option wins.
/// `-h` is left free, as it means "no header" to several commands.
pub fn command(name: &'static str, about: &'static str) -> clap::Command {
    clap::Command::new(name)
        .about(about)
        .version(env!("CARGO_PKG_VERSION"))
        .no_binary_name(true)
        .infer_long_args(true)
        .args_override_self(true)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .arg(Arg::new("help").long("help").alias("usage").action(ArgAction::Help).help("Print this help"))
        .arg(Arg::new("version").short('V').long("version").action(ArgAction::Version).help("Print the version"))
}

/// An option without a value, known by its long name.
pub fn flag(long: &'static str, short: impl Into<Option<char>>, help: &'static str) -> Arg {
    Arg::new(long).long(long).short(short.into()).action(ArgAction::SetTrue).help(help)
}

/// An option with a value, known by its long name.
pub fn option(long: &'static str, short: impl Into<Option<char>>, value: &'static str, help: &'static str) -> Arg {
    Arg::new(long).long(long).short(short.into()).value_name(value).allow_hyphen_values(true).help(help)
}

/// Prints the help or the version and exits, if that is what was asked for.
pub fn parse(mut command: clap::Command, arguments: Vec<OsString>) -> anyhow::Result<ArgMatches> {
    command.try_get_matches_from_mut(&arguments).map_err(|error| {
        let text = match error.kind() {
            ErrorKind::DisplayHelp if arguments.iter().any(|word| word == "--usage") => help::usage(&mut command),
            ErrorKind::DisplayHelp => help::page(&mut command),
            ErrorKind::DisplayVersion => format!("slurm {SLURM_VERSION}\n"),
            _ => return anyhow::anyhow!(first_paragraphs(&error)),
        };
        std::process::exit(std::io::stdout().write_all(text.as_bytes()).map_or(1, |()| 0))
    })
}

/// clap's message and its tip on one line, without the usage.
pub fn first_paragraphs(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines: Vec<_> = lines.map(str::trim).filter(|line| !line.is_empty()).collect();
    lines.join("; ").trim_start_matches("error: ").to_owned()
}

pub fn error(command: &str, message: impl Display) {
    say(format_args!("{command}: error: {message}"));
}

/// A line of `-v`, or other news that is no error.
pub fn inform(command: &str, message: impl Display) {
    say(format_args!("{command}: {message}"));
}

/// What rota has to add to Slurm's words. Nothing is printed for an empty message.
pub fn hint(command: &str, message: impl Display) {
    for line in message.to_string().lines() {
        say(format_args!("{command}: hint: {line}"));
    }
}

/// One line on standard error, in one write. A closed stream is no reason to stop.
pub fn say(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{}\n", printable(&line.to_string())).as_bytes());
}

/// Users' text with its control characters replaced, so that it can steer no terminal and forge no line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| character.is_control() && character != '\t';
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if !is_plain && text.contains(steers) { text.replace(steers, "?").into() } else { text.into() }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_ascii_lowercase();
    let score = |candidate: &'a str| {
        let (lower, longest) = (candidate.to_ascii_lowercase(), word.len().max(candidate.len()));
        let score = strsim::jaro_winkler(&word, &lower);
        // A word that merely begins alike is another word, and would lead the reader astray.
        let is_slip = || strsim::osa_distance(&word, &lower) <= (longest / 4).max(1);
        (score > 0.82 && (lower.contains(&word) || word.contains(&lower) || is_slip())).then_some((score, candidate))
    };
    candidates.into_iter().filter_map(score).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, each)| each)
}
