//! Talking with whoever types the commands.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;

use super::cli;

pub fn wants_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Prints text that ends no line.
pub fn prompt(text: &str) -> io::Result<()> {
    io::stdout().write_all(cli::printable(text).as_bytes())?;
    io::stdout().flush()
}

/// Obeys the words of each line of standard input, up to one that starts with a word to quit. Fails if any line did.
/// The line `!!` repeats the one before it.
pub fn converse(
    command: &str,
    quits: impl Fn(&str) -> bool,
    mut obey: impl FnMut(&[String]) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    let mut last = String::new();
    loop {
        if io::stdin().is_terminal() {
            prompt(&format!("{command}: "))?;
        }
        // The input is not kept locked, since a line may ask a question that the next one answers.
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 || line.split_whitespace().next().is_some_and(&quits) {
            return Ok(status);
        }
        match line.trim() {
            "" => continue,
            "!!" => {}
            _ => last = line,
        }
        let outcome = shlex::split(last.trim()).context("a quote is left open").and_then(|words| obey(&words));
        if outcome.unwrap_or_else(|error| super::report(command, &error)) != ExitCode::SUCCESS {
            status = ExitCode::FAILURE;
        }
    }
}
