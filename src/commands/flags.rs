//! Options that most of Slurm's commands have.

use clap::{Arg, ArgAction, ArgMatches};

use super::cli;
use crate::model::text::items;
use crate::model::{Failure, FailureKind, Name};
use crate::protocol::client::Client;
use crate::protocol::requests::Ping;

/// A flag for something that rota does not have, or always does.
pub fn no_effect(long: &'static str, short: impl Into<Option<char>>) -> Arg {
    cli::flag(long, short, "Accepted, with no effect")
}

/// `-v`, which may be repeated.
pub fn verbose() -> Arg {
    no_effect("verbose", 'v').action(ArgAction::Count)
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
