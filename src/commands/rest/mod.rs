//! `slurmrestd`: Slurm's REST API. It is a client of the controller like any command, and holds no key: each request
//! goes on with its token, which the controller checks.

mod account_edits;
mod accounting;
mod body;
mod call;
mod cluster;
mod description;
mod exchange;
mod jobs;
mod listeners;
mod openapi;
mod refusal;
mod routes;
mod schemas;
mod server;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use clap::{ArgAction, ArgMatches, value_parser};
use nix::unistd::{self, Gid, Group, Uid, User};

use self::listeners::Listener;
use self::routes::{Offer, Plugin};
use self::server::Settings;
use super::cli::{self, flag, option};
use super::table::{self, json::Parser};
use super::{Command, host, log};

pub(super) const COMMANDS: &[Command] = &[Command { name: "slurmrestd", describe, run }];

const AUTHENTICATION: [&str; 2] = ["rest_auth/jwt", "rest_auth/local"];
const PLUGINS: [&str; 2] = ["openapi/slurmctld", "openapi/slurmdbd"];
const PARSERS: [&str; 3] = ["data_parser/v0.0.40", "data_parser/v0.0.41", "data_parser/v0.0.42"];

const ABOUT_VARIABLES: &str = "\
SLURMRESTD_LISTEN, SLURMRESTD_AUTH_TYPES, SLURMRESTD_DATA_PARSER_PLUGINS, SLURMRESTD_OPENAPI_PLUGINS and
SLURMRESTD_MAX_CONNECTIONS stand for the addresses, -a, -d, -s and --max-connections. SLURMRESTD_JSON=pretty indents
the answers. SLURMRESTD_SECURITY=disable_user_check lets it serve as root.";

fn describe() -> clap::Command {
    let count = || value_parser!(u16).range(1..);
    cli::command("slurmrestd", "Serve Slurm's REST API")
        .mut_arg("help", |help| help.short('h'))
        .after_help(ABOUT_VARIABLES)
        .args([
            clap::Arg::new("addresses")
                .value_name("ADDRESS")
                .num_args(0..)
                .help("[HOST]:PORT or unix:PATH; without one, standard input and output are the one connection"),
            option("auth", 'a', "TYPES", "rest_auth/jwt (the default), rest_auth/local, or list"),
            option("data-parsers", 'd', "VERSIONS", "The versions to serve, latest, or list [default: all]"),
            option("plugins", 's', "PLUGINS", "slurmctld, slurmdbd, or list [default: both]"),
            option("user", 'u', "USER", "Become this user once the sockets are open"),
            option("group", 'g', "GROUP", "Take this group and no other [default: that of -u]"),
            option("threads", 't', "COUNT", "The most requests that are worked on at once")
                .value_parser(count())
                .default_value("64"),
            option("max-connections", None, "COUNT", "Further clients wait to be accepted [default: 1000]"),
            flag("generate-openapi-spec", None, "Print the OpenAPI document"),
            flag("verbose", 'v', "Log each request").action(ArgAction::Count),
            option("config", 'f', "FILE", "Accepted, with no effect: only the controller reads slurm.conf"),
        ])
}

fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let given = |option, variable| matches.get_one::<String>(option).cloned().or_else(|| std::env::var(variable).ok());
    let lists = [
        (given("auth", "SLURMRESTD_AUTH_TYPES"), &AUTHENTICATION[..]),
        (given("plugins", "SLURMRESTD_OPENAPI_PLUGINS"), &PLUGINS[..]),
        (given("data-parsers", "SLURMRESTD_DATA_PARSER_PLUGINS"), &PARSERS[..]),
    ];
    if let Some((_, known)) = lists.iter().find(|(list, _)| list.as_deref() == Some("list")) {
        table::print(&(known.join("\n") + "\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let [authentication, plugins, parsers] =
        lists.map(|(list, known)| list.map(|list| choose(&list, known)).transpose());
    let authentication = authentication?.unwrap_or(vec![0]);
    let offer = Offer {
        plugins: plugins?.map_or(Plugin::ALL.into(), |chosen| chosen.iter().map(|&at| Plugin::ALL[at]).collect()),
        parsers: parsers?.map_or(Parser::ALL.into(), |chosen| chosen.iter().map(|&at| Parser::ALL[at]).collect()),
    };
    if matches.get_flag("generate-openapi-spec") {
        table::print(&format!("{:#}\n", openapi::document(&offer)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let most =
        given("max-connections", "SLURMRESTD_MAX_CONNECTIONS").map(|count| count.parse::<std::num::NonZeroU16>());
    let settings = Settings {
        offer,
        takes_tokens: authentication.contains(&0),
        takes_own_user: authentication.contains(&1),
        max_connections: most
            .transpose()
            .context("--max-connections takes 1 to 65535")?
            .map_or(1000, |it| it.get().into()),
        is_pretty: std::env::var("SLURMRESTD_JSON").is_ok_and(|style| style == "pretty"),
        is_verbose: matches.get_count("verbose") > 0,
    };
    serve(&matches, settings)
}

fn serve(matches: &ArgMatches, settings: Settings) -> anyhow::Result<ExitCode> {
    let mut addresses: Vec<String> = matches.get_many("addresses").into_iter().flatten().cloned().collect();
    if addresses.is_empty() {
        let listed = std::env::var("SLURMRESTD_LISTEN").unwrap_or_default();
        addresses.extend(listed.split(',').filter(|address| !address.is_empty()).map(String::from));
    }
    log::to_stderr();
    // A request that panics fails alone.
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    let (_, most_files) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)?;
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Standard input and output take a thread each.
    let threads = usize::from(matches.get_one::<u16>("threads").copied().unwrap_or(1)) + 2;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(threads).build()?;
    let served = runtime.block_on(async {
        let listeners = addresses.iter().map(|address| Listener::open(address)).collect::<Result<Vec<_>, _>>()?;
        drop_privileges(matches)?;
        let peer = listeners::peer_on_standard_input();
        let may_be_root = std::env::var("SLURMRESTD_SECURITY").is_ok_and(|words| words.contains("disable_user_check"));
        ensure!(
            !unistd::geteuid().is_root() || may_be_root || (listeners.is_empty() && peer.is_own_user),
            "slurmrestd should not be run as root; name an unprivileged user with -u"
        );
        if listeners.is_empty() {
            server::serve_standard_streams(settings, peer).await
        } else {
            server::serve(settings, listeners).await
        }
    });
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

/// The positions in `known` of the names in a list. A name may lack its kind, and its `+flags` change nothing here.
fn choose(list: &str, known: &[&str]) -> anyhow::Result<Vec<usize>> {
    let position = |item: &str| {
        let name = item.split('+').next().unwrap_or(item);
        let is_named = |each: &&str| *each == name || each.split_once('/').is_some_and(|(_, short)| short == name);
        match known.iter().position(is_named) {
            Some(position) => Ok(position),
            None if name == "latest" && known == PARSERS => Ok(known.len() - 1),
            None => bail!("there is no plugin `{name}`; there are {}", known.join(", ")),
        }
    };
    list.split(',').map(position).collect()
}

fn drop_privileges(matches: &ArgMatches) -> anyhow::Result<()> {
    let find_user = |name: &String| {
        let by_number = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
        host::user(name).or_else(by_number).with_context(|| format!("there is no user {name}"))
    };
    let find_group = |name: &String| {
        let by_name = Group::from_name(name).ok().flatten().map(|group| group.gid);
        by_name.or_else(|| name.parse().ok().map(Gid::from_raw)).with_context(|| format!("there is no group {name}"))
    };
    let user = matches.get_one::<String>("user").map(find_user).transpose()?;
    let group = matches.get_one::<String>("group").map(find_group).transpose()?;
    if let Some(gid) = group.or(user.as_ref().map(|user| user.gid)) {
        if unistd::geteuid().is_root() {
            unistd::setgroups(&[])?;
        }
        unistd::setgid(gid).context("cannot take the group of -g or -u")?;
    }
    if let Some(user) = user {
        unistd::setuid(user.uid).context("cannot become the user of -u")?;
    }
    Ok(nix::sys::prctl::set_no_new_privs()?)
}
