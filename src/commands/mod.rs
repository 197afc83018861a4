//! A module for each command, and the choice between them.

mod accounts;
mod cli;
mod flags;
mod help;
mod host;
mod inspect;
mod log;
mod moving;
mod operate;
mod rest;
mod run;
mod setup;
mod submit;
mod table;
mod terminal;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::model::Failure;

/// One role of the binary.
struct Command {
    name: &'static str,
    /// Its options, help and manual.
    describe: fn() -> clap::Command,
    /// Takes the arguments after the command's name.
    run: fn(Vec<OsString>) -> anyhow::Result<ExitCode>,
}

/// An error that Slurm prints without the command's name before it.
#[derive(Debug, thiserror::Error)]
#[error("{line}")]
struct Verbatim {
    line: String,
    hint: String,
}

fn commands() -> impl Iterator<Item = &'static Command> {
    [
        submit::COMMANDS,
        run::COMMANDS,
        inspect::COMMANDS,
        accounts::COMMANDS,
        operate::COMMANDS,
        rest::COMMANDS,
        moving::COMMANDS,
        setup::COMMANDS,
    ]
    .into_iter()
    .flatten()
}

/// Runs the command that the program's name, or else its first argument, names.
pub fn main() -> ExitCode {
    abort_on_panic();
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let find = |name: &std::ffi::OsStr| commands().find(|command| name == command.name);
    let command = match Path::new(&program).file_name().and_then(find) {
        Some(linked) => linked,
        None => match arguments.next() {
            Some(word) => match find(&word) {
                Some(named) => named,
                None => return explain(&word.to_string_lossy()),
            },
            None => return explain(""),
        },
    };
    (command.run)(arguments.collect()).unwrap_or_else(|error| report(command.name, &error))
}

/// A daemon that lost only one task to a panic would limp on, where a new one would serve. The controller, which can
/// recover, takes the hook off again.
fn abort_on_panic() {
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::abort();
    }));
}

fn report(command: &str, error: &anyhow::Error) -> ExitCode {
    // The reader has what it wanted, as with `squeue | head`.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(Verbatim { line, hint }) = error.downcast_ref() {
        line.lines().for_each(cli::say);
        cli::hint(command, hint);
        return ExitCode::FAILURE;
    }
    let messages = error.downcast_ref::<Failure>().into_iter().flat_map(|failure| &failure.messages);
    messages.for_each(|message| cli::error(command, message));
    cli::error(command, format_args!("{error:#}"));
    if let Some(failure) = error.downcast_ref::<Failure>() {
        cli::hint(command, &failure.detail);
    }
    ExitCode::FAILURE
}

/// Answers a first argument that names no command.
fn explain(word: &str) -> ExitCode {
    use std::io::Write;
    let overview = || {
        let line = |command: &Command| {
            format!("  {:<15}{}\n", command.name, (command.describe)().get_about().cloned().unwrap_or_default())
        };
        let commands: String = commands().map(line).collect();
        format!("Usage: rota COMMAND [OPTION]...\n\n{commands}\n`rota COMMAND --help` describes each.\n")
    };
    let text = match word {
        "-V" | "--version" | "version" => format!("rota {}\n", env!("CARGO_PKG_VERSION")),
        "" | "-h" | "--help" | "help" => overview(),
        _ => {
            cli::error("rota", format_args!("there is no command `{word}`"));
            match cli::nearest(word, commands().map(|command| command.name)) {
                Some(name) => cli::hint("rota", format_args!("did you mean `{name}`?")),
                None => cli::hint("rota", "`rota --help` lists the commands"),
            }
            return ExitCode::FAILURE;
        }
    };
    std::io::stdout().write_all(text.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
