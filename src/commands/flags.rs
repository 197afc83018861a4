//! Options that most of Slurm's commands have.

use clap::{Arg, ArgAction, ArgMatches};

use super::{cli, table};
use crate::model::text::items;
use crate::model::{Failure, FailureKind, Name};
use crate::protocol::client::Client;
use crate::protocol::requests::Ping;

/// A flag for something that rota does not have, or always does.
pub fn no_effect(long: &'static str, short: impl Into<Option<char>>) -> Arg {
    cli::flag(long, short, "Accepted, with no effect")
}

/// `-v`, which may be repeated.
pub fn verbose(help: &'static str) -> Arg {
    cli::flag("verbose", 'v', help).action(ArgAction::Count)
}

/// `-v` for a command that has nothing more to say.
pub fn never_verbose() -> Arg {
    no_effect("verbose", 'v').action(ArgAction::Count)
}

pub fn is_verbose(matches: &ArgMatches) -> bool {
    matches.get_count("verbose") > 0
}

/// One line of what `-v` lists: its label, and the option that it shows.
pub enum Listed {
    Flag(&'static str, &'static str),
    /// With what is shown if the option is not given.
    Value(&'static str, &'static str, &'static str),
}

/// With `-v`, lists the options between rules, as `squeue`, `sinfo` and `sprio` do.
pub fn list_if_verbose(matches: &ArgMatches, rows: &[Listed], label_width: usize) -> std::io::Result<()> {
    if !is_verbose(matches) {
        return Ok(());
    }
    let rule = "-".repeat(29);
    let mut text = format!("{rule}\n");
    for row in rows {
        let (label, value) = match *row {
            Listed::Flag(label, option) => (label, matches.get_flag(option).to_string()),
            Listed::Value(label, option, unset) => {
                let given = matches.get_raw(option).and_then(|mut values| values.next_back());
                (label, given.map_or(unset.into(), |value| value.to_string_lossy().into_owned()))
            }
        };
        text += &format!("{label:<label_width$} = {}\n", cli::printable(&value));
    }
    text += &format!("{:<label_width$} = {}\n", "verbose", matches.get_count("verbose"));
    table::print(&format!("{text}{rule}\n\n\n"))
}

/// The operands of a command that has a language of its own.
pub fn words(name: &'static str, help: &'static str) -> Arg {
    Arg::new("words").value_name(name).action(ArgAction::Append).help(help)
}

pub fn clusters() -> Arg {
    cli::option("clusters", 'M', "NAMES", "This cluster's name, or `all`").alias("cluster")
}

/// The cluster's name if [`clusters`] was given, which must then name no other.
pub fn named_cluster(client: &mut Client, matches: &ArgMatches) -> Result<Option<Name>, Failure> {
    let wanted = matches.get_one::<String>("clusters").cloned().or_else(|| std::env::var("SLURM_CLUSTERS").ok());
    let Some(wanted) = wanted.filter(|list| !list.is_empty()) else { return Ok(None) };
    let own = client.ask(Ping)?.cluster;
    items(&wanted).try_for_each(|name| require_among(&own, &[name.into()]))?;
    Ok(Some(own))
}

/// For a command that needs only one of the clusters. To name none is to name this one.
pub fn check_cluster(client: &mut Client, wanted: &[Name]) -> Result<(), Failure> {
    if wanted.is_empty() { Ok(()) } else { require_among(&client.ask(Ping)?.cluster, wanted) }
}

fn require_among(own: &str, wanted: &[Name]) -> Result<(), Failure> {
    if wanted.iter().any(|name| name.eq_ignore_ascii_case(own) || name.eq_ignore_ascii_case("all")) {
        return Ok(());
    }
    Err(FailureKind::Other(format!("No cluster '{}' known by database.", wanted.join(",")))
        .because(format!("this cluster is {own}, and rota reaches no other")))
}
