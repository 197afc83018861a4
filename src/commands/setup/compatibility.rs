//! `rota compatibility`: what works, what is accepted with no effect and what is refused, straight from the tables.

use std::ffi::OsString;
use std::process::ExitCode;

use super::LINKED;
use super::manuals::spell_field;
use crate::commands::submit::options::{self, Effect, JobOption, Tool};
use crate::commands::submit::{QsubRow, qsub_tables};
use crate::commands::table::{self, FieldNote};
use crate::commands::{accounts, cli, commands, inspect};
use crate::config::{self, KeyInfo, Support};
use crate::policy;

const PREAMBLE: &str = "\
# Compatibility with Slurm

rota follows Slurm 24.11. `rota compatibility` prints this page from the tables that the commands themselves use,
and `rota doctor FILE` says which parts of it bear on your `slurm.conf`.

There are no federations, burst buffers or SPANK plugins. An option that would
change what a job gets is refused, or accepted with a hint that it has no effect; it is never dropped in silence.
[Asking for resources](requests.md#where-slurm-differs) lists the requests that the two read differently.
";

pub fn describe() -> clap::Command {
    cli::command("compatibility", "List the options, fields and keys of Slurm's that work here")
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    cli::parse(describe(), arguments)?;
    table::print(&page())?;
    Ok(ExitCode::SUCCESS)
}

fn page() -> String {
    let mut sections = vec![PREAMBLE.to_owned(), job_options(), other_options(), administration()];
    sections.extend(inspect::field_notes().iter().map(|(command, fields)| output_fields(command, fields)));
    sections.extend(config::key_tables().iter().map(|(place, rows)| keys(place, rows)));
    sections.extend(qsub_tables().map(|(title, rows)| {
        let status = |works| if works { "works" } else { "no effect, with a hint" };
        let row = |row: &QsubRow| [code(row.spelling), status(row.action.is_some()).into(), prose(row.about)];
        markdown(title, ["Name", "Status", "Notes"], rows.iter().map(row))
    }));
    let fields = policy::field_names()
        .map(|(name, is_written)| [code(name), if is_written { "read and written" } else { "read" }.into()]);
    sections.push(markdown("Fields of job_submit.lua's job_desc", ["Name", "Can be"], fields));
    sections.join("\n")
}

/// Slurm's words that are refused here, under what they follow.
const REFUSED_WORDS: [(&str, &str); 7] = [
    ("scontrol", "cluster errnumstr fsdampeningfactor getaddrs schedloglevel setdebugflags"),
    ("scontrol show", "bbstat dwstat"),
    ("scontrol update NodeName=", "CpuBind Extra InstanceId InstanceType"),
    ("scontrol update NodeName= State=", "FUTURE NoResp"),
    ("scontrol create reservation", "BurstBuffer"),
    ("sacctmgr", "archive clear shutdown"),
    ("sacctmgr show", "instance problem reservation stats"),
];

fn administration() -> String {
    let list = |words: Vec<&str>| words.into_iter().map(code).collect::<Vec<_>>().join(", ");
    let row = |(place, works): (&str, Vec<&str>)| {
        let refused = REFUSED_WORDS.iter().filter(|(own, _)| *own == place).flat_map(|(_, words)| words.split(' '));
        [code(place), list(works.clone()), list(refused.filter(|word| !works.contains(word)).collect())]
    };
    let rows = inspect::scontrol_words().into_iter().chain(accounts::sacctmgr_words()).map(row);
    markdown("Words of scontrol and sacctmgr", ["After", "These work", "These are refused"], rows)
}

fn markdown<const N: usize>(title: &str, headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    format!(
        "## {title}\n\n{}|{}\n{}",
        line(headings.map(String::from)),
        "---|".repeat(N),
        rows.map(line).collect::<String>()
    )
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

fn prose(text: &str) -> String {
    text.replace('*', "\\*")
}

fn job_options() -> String {
    let row = |option: &JobOption| {
        let (status, notes) = match option.effect {
            Effect::Works(_) => ("works", prose(option.help)),
            Effect::Alias(long) => ("works", format!("The same as --{long}")),
            Effect::Harmless => ("no effect", prose(option.help)),
            Effect::Ignored => ("no effect, with a hint", prose(option.help)),
            Effect::Refused => ("refused", prose(option.help)),
        };
        let short = option.short.map(|letter| format!(", `-{letter}`")).unwrap_or_default();
        let tools: Vec<_> = option.tools.iter().map(|tool| tool.name()).collect();
        let variables = option.tools.iter().flat_map(|&tool: &Tool| option.variables(tool));
        let variables: std::collections::BTreeSet<_> =
            variables.map(|(prefix, rest)| format!("`{prefix}{rest}`")).collect();
        let tools = if tools.len() == 3 { "all".into() } else { tools.join(", ") };
        [format!("`--{}`{short}", option.long), tools, status.into(), notes, Vec::from_iter(variables).join(" ")]
    };
    let mut sorted: Vec<_> = options::all().collect();
    sorted.sort_by_key(|option| option.long);
    let headings = ["Option", "Commands", "Status", "Notes", "Variables"];
    markdown("Options of sbatch, salloc and srun", headings, sorted.into_iter().map(row))
}

/// Slurm's other commands, whose names all start with an s.
fn other_options() -> String {
    let is_other =
        |name: &str| LINKED.contains(&name) && name.starts_with('s') && !["sbatch", "salloc", "srun"].contains(&name);
    let row = |command: clap::Command| {
        let is_inert = |option: &clap::Arg| {
            option.get_help().is_some_and(|help| help.to_string().to_lowercase().contains("no effect"))
        };
        let list = |inert| {
            let chosen = command.get_arguments().filter(|option| is_inert(option) == inert);
            chosen.filter_map(|option| Some(format!("`--{}`", option.get_long()?))).collect::<Vec<_>>().join(" ")
        };
        [command.get_name().to_owned(), list(false), list(true)]
    };
    let others = commands().filter(|command| is_other(command.name)).map(|command| row((command.describe)()));
    markdown("Options of the other commands", ["Command", "Works", "No effect"], others)
}

fn output_fields(command: &str, fields: &[FieldNote]) -> String {
    let list = |fixed: bool| {
        let chosen = fields.iter().filter(|field| field.fixed.is_some() == fixed);
        Some(chosen.map(spell_field).collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
    };
    let rows = [("works", list(false)), ("always the same", list(true))];
    let rows = rows.into_iter().filter_map(|(status, list)| Some([status.to_owned(), list?]));
    markdown(&format!("Fields of {command}"), ["Status", "Fields"], rows)
}

/// Keys that do nothing for the same reason share a row.
fn keys(place: &str, keys: &[KeyInfo]) -> String {
    let mut sorted: Vec<_> = keys.iter().collect();
    let reason = |key: &KeyInfo| (key.support != Support::Works).then_some(key.about);
    sorted.sort_by_key(|key| (key.support as u8, reason(key)));
    let row = |same: &[&KeyInfo]| {
        let (status, default) = match same[0].support {
            Support::Works => ("works", same[0].default),
            Support::Unneeded => ("not needed", ""),
            Support::Missing => ("not supported", ""),
            Support::Retired => ("retired", ""),
        };
        let names: Vec<_> = same.iter().map(|key| code(key.name)).collect();
        [names.join(" "), status.into(), code(default), prose(same[0].about)]
    };
    let groups = sorted.chunk_by(|left, right| reason(left).is_some() && reason(left) == reason(right));
    markdown(&format!("Keys of {place}"), ["Key", "Status", "Default", "Notes"], groups.map(row))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_in_docs_is_current() {
        let is_current = super::page() == include_str!("../../../docs/compatibility.md");
        assert!(is_current, "run `cargo run -- compatibility >docs/compatibility.md`");
    }
}
