//! `scrontab`: a user's table of jobs that recur.

use std::ffi::OsString;
use std::io::{IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::{Arg, ArgGroup};
use nix::unistd::User;

use super::options::{Environment, Mistake, Part};
use super::sbatch;
use super::script::Script;
use crate::commands::{Verbatim, cli, host, table, terminal};
use crate::model::Cron;
use crate::model::text::cron;
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{ReadCrontab, SetCrontab, Submit};

const NAME: &str = "scrontab";
const TEMPLATE: &str = "\
# Each entry is a job that waits for its time, runs, and waits again. The #SCRON lines above it are sbatch's options.
#
# #SCRON --time=30 --job-name=backup
# MINUTE HOUR DAY MONTH WEEKDAY COMMAND
# 30 4 * * mon-fri ./backup.sh
";

pub fn describe() -> clap::Command {
    cli::command(NAME, "Keep a table of jobs that recur")
        .args([
            Arg::new("file").value_name("FILE").help("Replace the table with this file; - is standard input"),
            cli::flag("edit", 'e', "Edit the table with $VISUAL or $EDITOR, which is the default"),
            cli::flag("list", 'l', "Print the table"),
            cli::flag("remove", 'r', "Remove the table and its jobs; one that runs goes on to its end"),
            cli::option("user", 'u', "USER", "Another user's table: an operator may list it, and root change it"),
        ])
        .group(ArgGroup::new("action").args(["file", "edit", "list", "remove"]))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let name = matches.get_one::<String>("user").map_or_else(host::own_uid, Into::into);
    let by_number = || User::from_uid(name.parse::<u32>().ok()?.into()).ok()?;
    let user = host::user(&name).or_else(by_number).with_context(|| format!("this host has no user {name}"))?;
    let mut client = Client::default();
    let old = client.ask(ReadCrontab(user.uid.as_raw()))?;
    let file = matches.get_one::<String>("file").map(String::as_str);
    if matches.get_flag("list") {
        table::print(
            &old.ok_or_else(|| Verbatim { line: format!("no crontab for {}", user.name), hint: String::new() })?,
        )?;
    } else if matches.get_flag("remove") {
        install(&mut client, &user, None)?;
    } else if let Some(path) = file.filter(|path| *path != "-") {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        install(&mut client, &user, Some(text))?;
    } else if file.is_some() || !(matches.get_flag("edit") || std::io::stdin().is_terminal()) {
        let mut text = String::new();
        std::io::stdin().read_to_string(&mut text)?;
        install(&mut client, &user, Some(text))?;
    } else {
        edit(&mut client, &user, old.as_deref().unwrap_or(TEMPLATE))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The draft is kept if it cannot be installed, so that no typing is lost.
fn edit(client: &mut Client, user: &User, old: &str) -> anyhow::Result<()> {
    let (file, path) = nix::unistd::mkstemp(&std::env::temp_dir().join("scrontab-XXXXXX"))?;
    std::fs::File::from(file).write_all(old.as_bytes())?;
    let editor = ["VISUAL", "EDITOR"].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    let command = format!("{} \"$1\"", editor.as_deref().unwrap_or("vi"));
    loop {
        let status = std::process::Command::new("/bin/sh").args(["-c", &command, "sh"]).arg(&path).status()?;
        ensure!(
            status.success(),
            "the editor ended with {status}, so nothing has changed; the draft is {}",
            path.display()
        );
        let text = std::fs::read_to_string(&path)?;
        let Err(error) = (if text == old { Ok(()) } else { install(client, user, Some(text)) }) else { break };
        crate::commands::report(NAME, &error);
        let mut answer = String::new();
        if std::io::stdin().is_terminal() {
            terminal::prompt("Edit it again? (y/n) ")?;
            std::io::stdin().read_line(&mut answer)?;
        }
        ensure!(answer.starts_with(['y', 'Y']), "nothing has changed; the draft is {}", path.display());
    }
    Ok(std::fs::remove_file(path)?)
}

fn install(client: &mut Client, user: &User, text: Option<String>) -> anyhow::Result<()> {
    let jobs =
        entries(text.as_deref().unwrap_or_default())?.iter().map(|entry| entry.job(user)).collect::<Result<_, _>>()?;
    let owner = (user.uid != nix::unistd::getuid()).then(|| (user.uid.as_raw(), user.gid.as_raw()));
    client.ask(SetCrontab { owner, text, jobs })?.iter().for_each(|message| cli::inform(NAME, message));
    Ok(())
}

#[derive(Debug, PartialEq)]
struct Entry {
    cron: Cron,
    options: Vec<String>,
    command: String,
}

fn entries(text: &str) -> anyhow::Result<Vec<Entry>> {
    let (mut entries, mut options, mut variables) = (Vec::new(), Vec::new(), Vec::new());
    for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        let is_name =
            |name: &str| name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_in_name);
        if let Some(option) = text.strip_prefix("#SCRON") {
            options.push(expand(option, &variables));
        } else if text.starts_with("#DISABLED:") {
            // They were for this entry, and not for the next.
            options.clear();
        } else if let Some((name, value)) = text.split_once('=').filter(|(name, _)| is_name(name.trim())) {
            let value = value.trim();
            let bare = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
            variables.push((name.trim(), expand(bare.unwrap_or(value), &variables)));
        } else if !text.is_empty() && !text.starts_with('#') {
            let fields = if text.starts_with('@') { 1 } else { 5 };
            let command =
                (0..fields).fold(text, |rest, _| rest.trim_start_matches(|it: char| !it.is_whitespace()).trim_start());
            let times = text[..text.len() - command.len()].trim_end();
            cron::parse(times).with_context(|| format!("line {line}"))?;
            ensure!(!command.is_empty(), "line {line}: a command has to follow the times");
            let cron = Cron { times: times.into(), line };
            entries.push(Entry { cron, options: std::mem::take(&mut options), command: expand(command, &variables) });
        }
    }
    Ok(entries)
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Puts in the table's own variables. Any other is left to the job's shell.
fn expand(text: &str, variables: &[(&str, String)]) -> String {
    let mut pieces = text.split('$');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        let bare = || piece.split_at(piece.len() - piece.trim_start_matches(is_in_name).len());
        let (name, rest) = piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or_else(bare);
        match variables.iter().rfind(|(own, _)| *own == name) {
            Some((_, value)) => done + value + rest,
            None => done + "$" + piece,
        }
    })
}

impl Entry {
    /// It gets the owner's login environment and none of this command's, and starts in the owner's home.
    fn job(&self, user: &User) -> anyhow::Result<Submit> {
        let (home, name) = (user.dir.to_string_lossy(), &self.command[..self.command.floor_char_boundary(256)]);
        let defaults = [format!("--chdir={home}"), format!("--job-name={name}"), "--export=NONE".into()];
        let defaults = defaults
            .iter()
            .map(|option| Ok(format!(" {}", shlex::try_quote(option)?)))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let directives: String =
            defaults.iter().chain(&self.options).map(|option| format!("#SBATCH{option}\n")).collect();
        let text = format!("#!/bin/sh\n# This job comes from a scrontab\n{directives}{}\n", self.command);
        let script = Script { name: NAME.into(), text: text.into_bytes() };
        let options = match sbatch::interpret(&script, vec![Part::default()], Environment { variables: Vec::new() }) {
            Ok(options) => options,
            Err(mistake) => {
                Mistake { hint: String::new(), ..mistake }.report(NAME);
                bail!("line {}: the #SCRON lines above it cannot be used", self.cron.line);
            }
        };
        let (mut job, mut context) = (options.new_job(), options.context());
        job.spec.annotations.get_or_insert_default().cron = Some(self.cron.clone());
        job.spec.origin.line = NAME.as_bytes().to_vec().into();
        context.limits.clear();
        Ok(Submit { token: client::token(), job, batch: Some((script.text.into(), context)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_and_variables_go_to_the_entries_below_them() {
        let text = "\u{feff}DIR = \"/a b\"\r\n#SCRON -t 5\r\n#DISABLED: @daily x\r\n#SCRON -D $DIR\r\n\r\n*/5\t* * * *  ls ${DIR}/c $DIRT A=1\r\n@hourly y";
        let entry = |times: &str, line, options: &[&str], command: &str| Entry {
            cron: Cron { times: times.into(), line },
            options: options.iter().map(|option| option.to_string()).collect(),
            command: command.into(),
        };
        assert_eq!(
            entries(text).unwrap(),
            [entry("*/5\t* * * *", 6, &[" -D /a b"], "ls /a b/c $DIRT A=1"), entry("@hourly", 7, &[], "y")]
        );
        assert!(format!("{:#}", entries("\n61 * * * * x").unwrap_err()).starts_with("line 2: "));
    }
}
