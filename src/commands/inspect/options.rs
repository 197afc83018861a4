//! Options, and ways of answering, that several of these commands have.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Arg, ArgMatches};

use crate::commands::host::now;
use crate::commands::table::{self, Field, Layout, in_columns};
use crate::commands::{Verbatim, cli, flags};
use crate::model::text::{items, moment};
use crate::model::{Failure, FailureKind, Name, Timestamp};

/// `Fri Dec 25 14:37:03 2026`.
pub fn date(at: Timestamp) -> String {
    moment::strftime(at, "%a %b %d %H:%M:%S %Y")
}

pub fn iterate() -> Arg {
    cli::option("iterate", 'i', "SECONDS", "Print again at this interval")
        .value_parser(clap::value_parser!(u32).range(1..))
}

/// The option's value, or else the environment variable's.
pub fn text(matches: &ArgMatches, option: &str, variable: impl Into<Option<&'static str>>) -> Option<String> {
    matches.get_one::<String>(option).cloned().or_else(|| std::env::var(variable.into()?).ok())
}

/// The flag, or else whether the environment variable is set.
pub fn is_set(matches: &ArgMatches, flag: &str, variable: &str) -> bool {
    matches.get_flag(flag) || std::env::var_os(variable).is_some()
}

/// `--all` or its environment variable, unless `--hide` is given.
pub fn shows_hidden(matches: &ArgMatches, variable: &str) -> bool {
    is_set(matches, "all", variable) && !matches.get_flag("hide")
}

/// The names between commas.
pub fn names(list: &str) -> Vec<Name> {
    items(list).map(Name::from).collect()
}

/// The first of the users who is neither a number nor known on this host.
pub fn unknown_user(users: &[Name]) -> Option<&Name> {
    users.iter().find(|user| user.parse::<u32>().is_err() && matches!(nix::unistd::User::from_name(user), Ok(None)))
}

/// Shows once, or at each interval of `-i` until interrupted.
pub fn repeat(matches: &ArgMatches, mut show: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    show()?;
    while let Some(seconds) = matches.get_one::<u32>("iterate") {
        table::print("\n")?;
        std::thread::sleep(Duration::from_secs((*seconds).into()));
        show()?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the lines that `-l`, `-i`, `-v` and `-M` put above the header.
pub fn print_preamble(matches: &ArgMatches, cluster: Option<&Name>) -> std::io::Result<()> {
    if matches.get_flag("noheader") {
        return Ok(());
    }
    let is_dated = matches.get_flag("long") || matches.contains_id("iterate") || flags::is_verbose(matches);
    let lines = [is_dated.then(|| date(now())), cluster.map(|name| format!("CLUSTER: {name}"))];
    table::print(&lines.into_iter().flatten().map(|line| line + "\n").collect::<String>())
}

/// `-o`, `-O`, and the options that list what they take.
pub fn formats() -> [Arg; 6] {
    [
        cli::flag("noheader", 'h', "Print no header"),
        cli::option("format", 'o', "FORMAT", "Fields by letter, such as '%.10P %N'").conflicts_with("Format"),
        cli::option("Format", 'O', "FIELDS", "Fields by name, such as Partition:.10,NodeList"),
        cli::flag("helpformat", None, "List the letters of --format"),
        cli::flag("helpFormat", None, "List the names of --Format"),
        cli::flag("helpstate", None, "List the states"),
    ]
}

/// The list that one of the help options of [`formats`] asks for.
pub fn format_help<R>(matches: &ArgMatches, fields: &[Field<R>], states: impl Fn() -> Vec<String>) -> Option<String> {
    let listed = fields.iter().filter(|field| field.listed);
    if matches.get_flag("helpformat") {
        Some(in_columns(listed.filter_map(|field| field.letter).map(|letter| format!("%{letter}")), 6, 8))
    } else if matches.get_flag("helpFormat") {
        Some(in_columns(listed.map(|field| field.name), 20, 4))
    } else {
        matches.get_flag("helpstate").then(|| in_columns(states(), 0, 1))
    }
}

pub enum Format {
    Letters(String),
    Names(String),
}

impl Format {
    /// From `-o` or `-O`; or else, unless an option has picked the layout, from `COMMAND_FORMAT` or `COMMAND_FORMAT2`.
    pub fn chosen(command: &str, matches: &ArgMatches, is_picked: bool) -> Option<Self> {
        let variable = |suffix| std::env::var(command.to_uppercase() + suffix).ok().filter(|_| !is_picked);
        let given = text(matches, "format", None).map(Self::Letters).or(text(matches, "Format", None).map(Self::Names));
        given.or_else(|| variable("_FORMAT").map(Self::Letters)).or_else(|| variable("_FORMAT2").map(Self::Names))
    }

    pub fn layout<'t, R>(&self, fields: &'t [Field<R>]) -> Layout<'t, R> {
        match self {
            Self::Letters(format) => Layout::from_letters(fields, format),
            Self::Names(format) => Layout::from_names(fields, format),
        }
    }
}

/// Gives a failure the words that Slurm's library puts before it, which clients match on.
pub fn failed(call: &'static str) -> impl Fn(Failure) -> Verbatim {
    move |failure| Verbatim { line: format!("{call}: {failure}"), hint: failure.detail }
}

/// A whole number, or else an error that names what it is for.
pub fn number<T: std::str::FromStr>(text: &str, what: &str) -> anyhow::Result<T> {
    text.parse().ok().with_context(|| format!("Invalid {what} value: `{text}` is not a whole number in range"))
}

/// An error in Slurm's words, with a hint.
pub fn refusal(message: String, hint: impl ToString) -> Failure {
    FailureKind::Other(message).because(hint.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hide_prevails_over_the_variable() {
        let shows = |words: &[&str]| {
            let matches = crate::commands::inspect::sinfo::describe().try_get_matches_from(words).unwrap();
            // Any variable that is set will do.
            shows_hidden(&matches, "PATH")
        };
        assert!(shows(&[]) && !shows(&["--hide"]) && shows(&["--hide", "--all"]));
    }
}
