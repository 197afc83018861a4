//! `sacctmgr`: shows and changes accounts, users, associations and QOS.

mod columns;
mod dump;
mod grammar;
pub mod json;
mod load;
mod settings;
mod show;
#[cfg(test)]
mod tests;
mod trail;

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::bail;
use nix::poll::{PollFd, PollFlags, poll};

pub use self::load::changes as dump_changes;
pub use self::settings::parse as parse_setting;
use super::{ask, words};
use crate::commands::cli::{self, flag};
use crate::commands::table::{self, Notation, Style};
use crate::commands::{flags, help, host, terminal};
use crate::model::accounts::{AccountsEdit, Action};
use crate::model::text::moment;
use crate::model::{Failure, FailureKind};
use crate::protocol::accounts::{AccountsQuery, DirectoryView};
use crate::protocol::client::Client;
use crate::protocol::requests::ShowConfig;

const SECONDS_TO_DECIDE: u16 = 30;

const GRAMMAR: &str = "\
Valid <COMMAND> values are:
  add account|user|qos|coordinator|resource NAME[,NAME]... [KEY=VALUE]...
  modify account|user|qos|cluster|resource [where] [NAME] [KEY=VALUE]... set KEY=VALUE...
  delete account|user|qos|coordinator|resource [where] [NAME] [KEY=VALUE]...
  show|list <ENTITY> [NAME] [KEY=VALUE]... [WithAssoc] [Tree] [Format=FIELDS]
  show configuration
  dump CLUSTER [File=PATH]
  load PATH [clean]
  ping, version, help, quit

<ENTITY> may be account, user, association, qos, cluster, tres, wckey, resource, event or transaction.
A limit set to -1 is lifted. With no command, commands are read from standard input.";

/// The rows of `scontrol show config` that bear on accounts.
const CONFIGURATION: [&str; 7] =
    ["AccountingStorage", "BOOT_TIME", "ClusterName", "PrivateData", "SlurmUser", "SLURM_CONF", "TrackWCKey"];

pub fn describe() -> clap::Command {
    cli::command("sacctmgr", "Show and change accounts, users, QOS and their limits")
        .args([
            flag("immediate", 'i', "Make changes without asking"),
            flag("readonly", 'r', "Refuse to make changes"),
            flag("associations", 's', "Show users and accounts with their associations"),
            flags::no_effect("quiet", 'Q'),
            flags::never_verbose(),
            flags::words("COMMAND", "What to do"),
        ])
        .args(table::json::options())
        .args(Style::options())
        .after_help(GRAMMAR)
}

struct Manager {
    client: Client,
    style: Style,
    notation: Option<Notation>,
    immediate: bool,
    read_only: bool,
    with_associations: bool,
}

#[derive(Clone, Copy)]
enum Verb {
    Change(Action),
    Show,
    Dump,
    Ping,
    Help,
    Version,
    Quit,
    /// Asks for work that a separate database would need.
    Nothing,
}

const VERBS: &[(&str, Verb)] = &[
    ("add", Verb::Change(Action::Add)),
    ("create", Verb::Change(Action::Add)),
    ("modify", Verb::Change(Action::Modify)),
    ("update", Verb::Change(Action::Modify)),
    ("delete", Verb::Change(Action::Delete)),
    ("remove", Verb::Change(Action::Delete)),
    ("show", Verb::Show),
    ("list", Verb::Show),
    ("load", Verb::Change(Action::Load)),
    ("dump", Verb::Dump),
    ("ping", Verb::Ping),
    ("help", Verb::Help),
    ("version", Verb::Version),
    ("quit", Verb::Quit),
    ("exit", Verb::Quit),
    ("reconfigure", Verb::Nothing),
    ("rollup", Verb::Nothing),
];

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let mut manager = Manager {
        client: Client::default(),
        style: Style::from_matches(&matches),
        notation: Notation::chosen(&matches),
        immediate: matches.get_flag("immediate"),
        read_only: matches.get_flag("readonly"),
        with_associations: matches.get_flag("associations"),
    };
    match matches.get_many::<String>("words") {
        Some(words) => manager.obey(&words.cloned().collect::<Vec<_>>()),
        None => {
            let quits = |word: &str| matches!(words::lookup(VERBS.iter().copied(), word), Some(Verb::Quit));
            terminal::converse("sacctmgr", quits, |words| manager.obey(words))
        }
    }
}

/// What `sacctmgr --json show WORDS` prints.
pub fn document(client: &mut Client, words: &[String]) -> anyhow::Result<serde_json::Value> {
    Ok(show::document(&grammar::listing(words, false)?, &ask(client, AccountsQuery::Directory)?)?)
}

impl Manager {
    fn obey(&mut self, words: &[String]) -> anyhow::Result<ExitCode> {
        let Some((verb, words)) = words.split_first() else { return Ok(ExitCode::SUCCESS) };
        match words::choose(VERBS, verb, "keyword")? {
            Verb::Change(Action::Load) => return self.commit(load::edit(words)?),
            Verb::Change(action) => {
                return self.commit(AccountsEdit {
                    changes: vec![grammar::change(action, words)?],
                    ..AccountsEdit::default()
                });
            }
            Verb::Show if words.first().is_some_and(|word| names_configuration(word)) => self.show_configuration()?,
            Verb::Show if let Some(show) = words.first().and_then(|word| trail_listing(word)) => {
                anyhow::ensure!(
                    self.notation.is_none(),
                    "this listing has no JSON or YAML; `rota history --json` has all of it"
                );
                show(&mut self.client, &words[1..], self.style.clone())?;
            }
            Verb::Show => show::print(
                &grammar::listing(words, self.with_associations)?,
                &self.directory()?,
                self.style.clone(),
                self.notation,
            )?,
            Verb::Dump => dump::write(words, &self.directory()?)?,
            Verb::Ping => table::print(&format!("slurmdbd(primary) at {} is UP\n", self.directory()?.controller.0))?,
            Verb::Help => table::print(&help::page(&mut describe()))?,
            Verb::Version => table::print(&format!("slurm {}\n", cli::SLURM_VERSION))?,
            Verb::Quit | Verb::Nothing => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    fn show_configuration(&mut self) -> anyhow::Result<()> {
        let mut rows = self.client.list(ShowConfig)?;
        rows.retain(|(name, _)| CONFIGURATION.iter().any(|start| name.starts_with(start)));
        rows.push(("SLURM_VERSION".into(), cli::SLURM_VERSION.into()));
        let heading = format!("Configuration data as of {}\n", moment::iso(host::now()));
        let line = |text: &mut String, (name, value): (String, String)| {
            *text += &format!("{name:<22} = {}\n", cli::printable(&value));
        };
        Ok(table::print_rows(heading, rows, line)?)
    }

    fn directory(&mut self) -> Result<DirectoryView, Failure> {
        ask(&mut self.client, AccountsQuery::Directory)
    }

    fn commit(&mut self, edit: AccountsEdit) -> anyhow::Result<ExitCode> {
        if self.read_only {
            bail!("Can't run this command in readonly mode.");
        }
        let print = |lines: Vec<&str>| {
            table::print_rows(String::new(), lines, |text, line| text.extend([&*cli::printable(line), "\n"]))
        };
        match self.client.list(AccountsEdit { dry_run: !self.immediate, ..edit.clone() }) {
            Ok(lines) => print(lines.iter().map(String::as_str).collect())?,
            Err(Failure { kind: FailureKind::AlreadyDone, detail, .. }) => {
                print(detail.lines().collect())?;
                return Ok(ExitCode::FAILURE);
            }
            Err(failure) => return Err(failure.into()),
        }
        if self.immediate {
            return Ok(ExitCode::SUCCESS);
        }
        match confirm()? {
            Some(true) => drop(self.client.list(edit)?),
            Some(false) => table::print(" Changes Discarded\n")?,
            None => {
                return Err(FailureKind::Other("no answer came, so nothing was changed".into())
                    .because("-i does not ask")
                    .into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

type TrailListing = fn(&mut Client, &[String], Style) -> anyhow::Result<()>;

const TRAIL_LISTINGS: [(&str, TrailListing); 3] =
    [("events", trail::show_events), ("transactions", trail::show_transactions), ("txn", trail::show_transactions)];

/// A shorter start of a word with `t` means TRES.
fn trail_listing(word: &str) -> Option<TrailListing> {
    words::lookup(TRAIL_LISTINGS, word).filter(|_| words::lookup([("tres", ())], word).is_none())
}

/// The words that work, under what they follow.
pub fn vocabulary() -> Vec<(&'static str, Vec<&'static str>)> {
    let entities = grammar::SUBJECTS.iter().map(|(name, _)| *name).chain(TRAIL_LISTINGS.map(|(name, _)| name));
    vec![
        ("sacctmgr", VERBS.iter().map(|(name, _)| *name).collect()),
        ("sacctmgr show", entities.chain(["configuration"]).collect()),
    ]
}

/// A shorter start means clusters or coordinators.
fn names_configuration(word: &str) -> bool {
    word.len() > 2 && words::lookup([("configuration", ())], word).is_some()
}

/// `None` if the input ends, or if nobody at the terminal answers in time.
fn confirm() -> anyhow::Result<Option<bool>> {
    table::print(&format!("Would you like to commit changes? (You have {SECONDS_TO_DECIDE} seconds to decide)\n"))?;
    terminal::prompt("(N/y): ")?;
    let (input, mut answer) = (stdin(), String::new());
    if !input.is_terminal() {
        table::print("\n")?;
    } else if poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], SECONDS_TO_DECIDE * 1000)? == 0 {
        return Ok(None);
    }
    Ok((input.read_line(&mut answer)? > 0).then(|| answer.trim_start().starts_with(['y', 'Y'])))
}
