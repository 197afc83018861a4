//! `rota completions`: scripts that teach a shell the commands and their options.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Arg;
use clap_complete::Shell;

use super::LINKED;
use crate::commands::{cli, commands, table};

pub fn describe() -> clap::Command {
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(clap::value_parser!(Shell));
    let command =
        Arg::new("command").value_name("COMMAND").default_value("rota").value_parser([&["rota"], LINKED].concat());
    cli::command("completions", "Print a script that completes rota's commands in a shell")
        .arg(shell.help("The shell that is to read it"))
        .arg(command.help("The program to complete: rota, or one of the links to it"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let mut matches = cli::parse(describe(), arguments)?;
    let shell = matches.remove_one("shell").unwrap_or(Shell::Bash);
    table::print(&script(shell, &matches.remove_one::<String>("command").unwrap_or_default()))?;
    Ok(ExitCode::SUCCESS)
}

fn script(shell: Shell, name: &str) -> String {
    let mut command = match commands().find(|command| command.name == name) {
        Some(command) => (command.describe)(),
        None => clap::Command::new("rota")
            .disable_help_subcommand(true)
            .subcommands(commands().map(|command| (command.describe)())),
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shell_learns_the_options_of_sbatch_under_both_names() {
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            assert!(script(shell, "rota").contains("cpus-per-task"));
            assert!(script(shell, "sbatch").contains("cpus-per-task"));
            assert!(!script(shell, "squeue").contains("cpus-per-task"));
        }
    }
}
