//! What a row of the option table is.

use std::fmt::{self, Display};
use std::rc::Rc;

use super::Options;
use super::values::{Bad, Value};
use crate::commands::cli;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tool {
    #[default]
    Sbatch,
    Salloc,
    Srun,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sbatch => "sbatch",
            Self::Salloc => "salloc",
            Self::Srun => "srun",
        }
    }

    /// What its variables start with.
    fn prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Sbatch => &["SBATCH_"],
            Self::Salloc => &["SALLOC_"],
            Self::Srun => &["SLURM_", "SRUN_"],
        }
    }
}

pub type Setter = fn(&mut Options, &Value) -> Result<(), Bad>;

#[derive(Debug)]
pub struct JobOption {
    pub long: &'static str,
    pub short: Option<char>,
    pub takes: Takes,
    pub tools: &'static [Tool],
    /// What it does, or why it does not.
    pub help: &'static str,
    pub effect: Effect,
    /// Separated by blanks, the weakest first. `*` stands for each tool's own prefix; `+` marks one that all read.
    variables: &'static str,
    /// A variable that hands the value on to the job.
    pub announced_as: Option<&'static str>,
    /// For one that has no effect: records it in the job, to be shown.
    pub note: Option<Setter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value(&'static str),
    /// A value that must be attached, and is empty if left out.
    Optional(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Works(Setter),
    /// Another spelling of the option of this name.
    Alias(&'static str),
    /// Changes nothing about what the job gets.
    Harmless,
    /// Accepted with a hint that it does nothing.
    Ignored,
    Refused,
}

/// `spelling` is as a manual has it: `-t --time=TIME`, `--hold`, `-k --no-kill[=off]`.
pub const fn row(spelling: &'static str, tools: &'static [Tool], help: &'static str, effect: Effect) -> JobOption {
    let (short, rest) = match spelling.as_bytes() {
        [b'-', letter, b' ', ..] => (Some(*letter as char), spelling.split_at(5).1),
        _ => (None, spelling.split_at(2).1),
    };
    let mut end = 0;
    while end < rest.len() && !matches!(rest.as_bytes()[end], b'=' | b'[') {
        end += 1;
    }
    let (long, value) = rest.split_at(end);
    let takes = match value.as_bytes() {
        [] => Takes::Nothing,
        [b'=', ..] => Takes::Value(value.split_at(1).1),
        _ => Takes::Optional(value.split_at(value.len() - 1).0.split_at(2).1),
    };
    JobOption { long, short, takes, tools, help, effect, variables: "", announced_as: None, note: None }
}

pub const fn works(spelling: &'static str, tools: &'static [Tool], help: &'static str, set: Setter) -> JobOption {
    row(spelling, tools, help, Effect::Works(set))
}

impl JobOption {
    pub const fn env(mut self, variables: &'static str) -> Self {
        self.variables = variables;
        self
    }

    pub const fn noted(mut self, note: Setter) -> Self {
        self.note = Some(note);
        self
    }

    pub const fn announced(mut self, variable: &'static str) -> Self {
        self.announced_as = Some(variable);
        self
    }

    /// The variables that `tool` reads it from, the weakest first, each as a prefix and the rest.
    pub fn variables(&self, tool: Tool) -> impl DoubleEndedIterator<Item = (&'static str, &'static str)> {
        self.variables.split_ascii_whitespace().filter_map(move |name| match name.split_at(1) {
            ("*", rest) => Some((tool.prefixes()[0], rest)),
            ("+", rest) => Some(("", rest)),
            _ => tool.prefixes().iter().any(|prefix| name.starts_with(prefix)).then_some(("", name)),
        })
    }

    fn argument(&self, tool: Tool) -> clap::Arg {
        let help = match self.effect {
            Effect::Works(_) => self.help.to_owned(),
            Effect::Alias(long) => format!("The same as --{long}"),
            Effect::Harmless | Effect::Ignored => format!("No effect: {}", self.help),
            Effect::Refused => format!("Refused: {}", self.help),
        };
        let variable = self.variables(tool).next_back().map(|(prefix, rest)| format!(" [{prefix}{rest}]"));
        let argument = match self.takes {
            Takes::Nothing => cli::flag(self.long, self.short, ""),
            Takes::Value(name) => cli::option(self.long, self.short, name, ""),
            Takes::Optional(name) => cli::option(self.long, self.short, name, "").num_args(0..=1).require_equals(true),
        };
        argument.help(help + &variable.unwrap_or_default()).hide(!matches!(self.effect, Effect::Works(_)))
    }
}

/// For `--help`, the manual and completion. Parsing does not go through it, as building it would slow every start.
pub fn describe(tool: Tool) -> clap::Command {
    let (about, operand) = match tool {
        Tool::Sbatch => ("Submit a batch script", "The script and its arguments; without one, standard input"),
        Tool::Salloc => ("Get an allocation and run a command in it", "The command; without one, a shell"),
        Tool::Srun => ("Run tasks in a job, asking for one if need be", "The program and its arguments"),
    };
    let name = if tool == Tool::Sbatch { "SCRIPT" } else { "COMMAND" };
    let operand = clap::Arg::new("command").value_name(name).num_args(0..).trailing_var_arg(true).help(operand);
    let command = clap::Command::new(tool.name()).about(about).version(env!("CARGO_PKG_VERSION"));
    let command = command.disable_help_flag(true).disable_version_flag(true).arg(operand);
    super::table::SECTIONS.iter().fold(command, |command, (heading, rows)| {
        let own = rows.iter().filter(|option| option.tools.contains(&tool));
        command.next_help_heading(*heading).args(own.map(|option| option.argument(tool)))
    })
}

/// One use of an option.
#[derive(Clone, Debug)]
pub struct Setting {
    pub option: &'static JobOption,
    pub value: Vec<u8>,
    pub source: Source,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// A script's name, and a line of it.
    Line(Rc<str>, usize),
    Variable(String),
    #[default]
    CommandLine,
}

/// As the start of a hint.
impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(script, number) => write!(f, "{script}, line {number}: "),
            Self::Variable(name) => write!(f, "variable {name}: "),
            Self::CommandLine => Ok(()),
        }
    }
}
