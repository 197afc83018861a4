//! `rota manuals`: manual pages from the tables that `--help` and the configuration's reader use.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Arg;

use super::roff::Page;
use super::{LINKED, examples};
use crate::commands::help::spell_argument;
use crate::commands::table::FieldNote;
use crate::commands::{cli, commands, inspect};
use crate::config::{self, KeyInfo, Support};

const DAEMONS: [&str; 2] = ["controller", "agent"];

const OVERVIEW: &str = "\
rota queues jobs and runs them on a cluster of 1 to 500 Linux machines.
It takes Slurm's configuration, scripts and commands, and scripts written for Torque, PBS and Grid Engine.

One program is the controller, the agent of each node, and every command.
A link to it that has a command's name, such as sbatch, runs that command.
`rota up` runs a cluster of one machine with no setup, and `rota init` begins a lasting one.";

const VARIABLES: [(&str, &str); 2] = [
    ("ROTA_CONF, SLURM_CONF", "The slurm.conf that the daemons read; see rota-config(5)"),
    ("ROTA_RUN_DIR", "The directory of the sockets that commands talk to, if it is not /run/rota"),
];

const FILES: [(&str, &str); 3] = [
    ("/etc/rota/slurm.conf", "The configuration; see rota-config(5)"),
    ("/etc/rota/cluster.key", "The secret that the daemons share. Whoever can read it is root on every node"),
    ("/var/lib/rota/rota.redb", "The queue, the accounts and the history; see rota-backup(1)"),
];

const CONFIGURATION: &str = "\
rota reads Slurm's slurm.conf, with gres.conf and cgroup.conf beside it.
It looks at $ROTA_CONF, $SLURM_CONF, /etc/rota, /etc/slurm and /etc/slurm-llnl, in that order.
The controller's copy rules: another host needs only SlurmctldHost, SlurmctldPort, and cluster.key beside the file.

A line holds KEY=VALUE pairs, and keys match in any case.
A # begins a comment, and `Include FILE` reads another file.
`rota doctor FILE` checks a file, and `scontrol reconfigure` puts it in force.

These are the keys that have an effect.
Slurm's other keys are accepted with a warning, and `rota compatibility` lists them.";

pub fn describe() -> clap::Command {
    let directory = Arg::new("directory").value_name("DIRECTORY").required(true);
    cli::command("manuals", "Write the manual pages")
        .arg(directory.value_parser(clap::value_parser!(PathBuf)).help("Where to put man1, man5 and man8"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let directory: PathBuf = cli::parse(describe(), arguments)?.remove_one("directory").unwrap_or_default();
    for page in pages() {
        let path = directory.join(&page.path);
        let written =
            path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, page.text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn pages() -> impl Iterator<Item = Page> {
    [overview(), configuration()].into_iter().chain(commands().map(|command| command_page((command.describe)())))
}

fn section_of(command: &str) -> u8 {
    if DAEMONS.contains(&command) { 8 } else { 1 }
}

fn about(command: &clap::Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

fn overview() -> Page {
    let mut page = Page::new("rota", 1, "A batch scheduler that takes Slurm's configuration, scripts and commands");
    page.section("Synopsis");
    page.verbatim("rota COMMAND [OPTION]...");
    page.section("Description");
    page.prose(OVERVIEW);
    page.section("Commands");
    let mut sorted = Vec::from_iter(commands());
    sorted.sort_by_key(|command| command.name);
    for command in sorted {
        let (name, about) = (command.name, about(&(command.describe)()));
        page.item(name, "", &format!("{about}; see rota-{name}({})", section_of(name)));
    }
    for (title, items) in [("Environment", &VARIABLES[..]), ("Files", &FILES)] {
        page.section(title);
        items.iter().for_each(|(term, meaning)| page.item(term, "", meaning));
    }
    add_examples(&mut page, "up");
    page
}

fn configuration() -> Page {
    let mut page = Page::new("rota-config", 5, "The keys of slurm.conf, gres.conf and cgroup.conf");
    page.section("Description");
    page.prose(CONFIGURATION);
    for (place, keys) in config::key_tables() {
        page.section(&format!("Keys of {place}"));
        for KeyInfo { name, default, about, .. } in keys.iter().filter(|key| key.support == Support::Works) {
            let default = if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
            page.item(name, "", &format!("{about}{default}"));
        }
    }
    page.section("Examples");
    page.verbatim(examples::CONFIGURATION);
    page.section("See also");
    page.prose("rota(1), rota-doctor(1), rota-init(1)");
    page
}

fn command_page(mut command: clap::Command) -> Page {
    let name = command.get_name().to_owned();
    let mut page = Page::new(&format!("rota-{name}"), section_of(&name), &about(&command));
    let usage = command.render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ");
    page.section("Synopsis");
    page.verbatim(&if LINKED.contains(&name.as_str()) {
        format!("{usage}\nrota {usage}")
    } else {
        format!("rota {usage}")
    });
    add_arguments(&mut page, &command);
    if let Some(details) = command.get_after_help() {
        page.section("Usage");
        page.verbatim(&details.to_string());
    }
    for (title, fields) in inspect::field_notes().iter().filter(|(title, _)| title.split(' ').next() == Some(&name)) {
        page.section(&format!("Fields of {title}"));
        page.prose(&Vec::from_iter(fields.iter().filter(|field| field.fixed.is_none()).map(spell_field)).join(",\n"));
    }
    add_examples(&mut page, &name);
    page.section("See also");
    page.prose("rota(1), rota-config(5)");
    page
}

/// Under the headings of `--help`, with the operands first.
fn add_arguments(page: &mut Page, command: &clap::Command) {
    fn heading(argument: &Arg) -> &str {
        argument.get_help_heading().unwrap_or(if argument.is_positional() { "Arguments" } else { "Options" })
    }
    let mut shown = Vec::from_iter(command.get_arguments().filter(|argument| !argument.is_hide_set()));
    let headings = Vec::from_iter(shown.iter().map(|argument| heading(argument)));
    shown.sort_by_key(|argument| {
        (!argument.is_positional(), headings.iter().position(|each| *each == heading(argument)))
    });
    for group in shown.chunk_by(|left, right| heading(left) == heading(right)) {
        page.section(heading(group[0]));
        for argument in group {
            let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
            let (names, value) = spell_argument(argument);
            page.item(&names, &value, &help);
        }
    }
}

pub fn spell_field(field: &FieldNote) -> String {
    field.letter.map_or_else(|| field.name.to_owned(), |letter| format!("{} (%{letter})", field.name))
}

fn add_examples(page: &mut Page, command: &str) {
    page.section("Examples");
    examples::of(command).for_each(|(line, meaning)| page.item(line, "", meaning));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    #[test]
    #[cfg_attr(feature = "internals", ignore = "`rota benchmark` is not in the manuals")]
    fn the_pages_in_man_are_current() {
        let man = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
        let list = |directory: &Path| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        let mut others: BTreeSet<_> = list(&man).flat_map(|section| list(&section)).collect();
        for page in super::pages() {
            let path = man.join(&page.path);
            let is_current = others.remove(&path) && fs::read_to_string(&path).unwrap() == page.text;
            assert!(is_current, "{} is stale: run `cargo run -- manuals man`", page.path);
        }
        assert_eq!(others, BTreeSet::new(), "these pages describe no command: remove them");
    }
}
