//! A refusal in Slurm's words and with Slurm's exit status, and the fix in rota's.

use std::fmt::Display;

use crate::commands::cli;

#[derive(Debug, PartialEq, Eq)]
pub struct Mistake {
    /// Each is printed after the command's name.
    pub lines: Vec<String>,
    pub hint: String,
    pub status: u8,
}

/// The status of Slurm's commands for an option that they cannot read.
const UNREADABLE: u8 = 255;

impl Mistake {
    pub fn error(message: impl Display) -> Self {
        Self::errors(&[&message.to_string()])
    }

    pub fn errors(lines: &[&str]) -> Self {
        Self { lines: lines.iter().map(|line| format!("error: {line}")).collect(), hint: String::new(), status: 1 }
    }

    pub fn fatal(message: impl Display) -> Self {
        Self { lines: vec![format!("fatal: {message}")], hint: String::new(), status: 1 }
    }

    /// As getopt complains.
    pub fn usage(message: impl Display) -> Self {
        Self { lines: vec![message.to_string()], hint: String::new(), status: UNREADABLE }
    }

    pub fn unreadable(message: impl Display) -> Self {
        Self { status: UNREADABLE, ..Self::error(message) }
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: hint.to_string(), ..self }
    }

    /// Prints it, and returns the exit status.
    pub fn report(&self, command: &str) -> u8 {
        self.lines.iter().for_each(|line| cli::say(format_args!("{command}: {line}")));
        if self.lines.iter().any(|line| !line.starts_with("error: ") && !line.starts_with("fatal: ")) {
            cli::say(format_args!("Try \"{command} --help\" for more information"));
        }
        cli::hint(command, cli::printable(&self.hint));
        self.status
    }
}
