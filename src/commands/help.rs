//! `--help` and `--usage`. For Slurm's commands they have the first line and the headings that programs look for.

use clap::{Arg, Command};

const PAGE_WIDTH: usize = 80;
/// Where the explanation of an option starts.
const HELP_COLUMN: usize = 32;
const HELP_HEADING: &str = "Help options";

enum Shape {
    /// `Usage: NAME [OPTIONS] OPERANDS`, and options under headings.
    Getopt { operands: &'static str },
    /// `NAME [<OPTION>] OPERANDS`, and one list of options.
    Keywords { operands: &'static str },
    /// One of rota's own commands.
    Own,
}

fn shape(command: &Command) -> Shape {
    match command.get_name() {
        "srun" => Shape::Getopt { operands: "executable [args...]" },
        "sbatch" => Shape::Getopt { operands: "[script [args...]]" },
        "salloc" => Shape::Getopt { operands: "[command [args...]]" },
        "sattach" => Shape::Getopt { operands: "<jobid.stepid>" },
        "sbcast" => Shape::Getopt { operands: "SOURCE DEST" },
        "scancel" => Shape::Getopt { operands: "[job_id[_task][.step]...]" },
        "squeue" | "sinfo" | "sprio" | "sshare" | "sdiag" => Shape::Getopt { operands: "" },
        "sacct" => Shape::Keywords { operands: "" },
        "sstat" => Shape::Keywords { operands: "-j <job[.step]>" },
        "scontrol" | "sacctmgr" | "sreport" => Shape::Keywords { operands: "[<COMMAND>]" },
        _ => Shape::Own,
    }
}

/// For `--help`.
pub fn page(command: &mut Command) -> String {
    let name = command.get_name().to_owned();
    let (synopsis, options) = match shape(command) {
        Shape::Getopt { operands } => (format!("Usage: {name} [OPTIONS] {operands}"), under_headings(command)),
        Shape::Keywords { operands } => (format!("{name} [<OPTION>] {operands}"), in_one_list(command)),
        Shape::Own => return command.render_help().to_string(),
    };
    let mut text = format!("{}\n{}.\n", synopsis.trim_end(), command.get_about().cloned().unwrap_or_default());
    for operand in command.get_positionals() {
        text += &format!("{}: {}.\n", spell_argument(operand).1, explanation(operand));
    }
    text += &options;
    if let Some(details) = command.get_after_help() {
        text += &format!("\n{details}\n");
    }
    text
}

/// For `--usage`.
pub fn usage(command: &mut Command) -> String {
    match shape(command) {
        Shape::Getopt { operands } if command.get_name() == "sattach" => {
            format!("Usage: sattach [options] {operands}\n")
        }
        Shape::Getopt { operands } => synopsis(command, operands),
        Shape::Keywords { .. } if command.get_after_help().is_some() => page(command),
        Shape::Keywords { operands } => {
            let synopsis = format!("Usage: {} [options] {operands}", command.get_name());
            format!("{}\n\tUse --help for help\n", synopsis.trim_end())
        }
        Shape::Own => page(command),
    }
}

fn options(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_positional() && !argument.is_hide_set())
}

fn explanation(argument: &Arg) -> String {
    argument.get_help().map(ToString::to_string).unwrap_or_default()
}

fn heading(option: &Arg) -> &str {
    match option.get_long() {
        Some("help" | "usage" | "version" | "helpformat" | "helpFormat" | "helpstate") => HELP_HEADING,
        _ => option.get_help_heading().unwrap_or("Options"),
    }
}

fn under_headings(command: &Command) -> String {
    let mut sorted = Vec::from_iter(options(command));
    sorted.sort_by_key(|option| heading(option) == HELP_HEADING);
    let mut text = String::new();
    for group in sorted.chunk_by(|left, right| heading(left) == heading(right)) {
        text += &format!("\n{}:\n", heading(group[0]));
        for option in group {
            let (names, value) = spell_argument(option);
            let indent = if option.get_short().is_some() { "  " } else { "      " };
            text += &format!("{:<HELP_COLUMN$}{}\n", format!("{indent}{names}{value}  "), explanation(option));
        }
    }
    text
}

fn in_one_list(command: &Command) -> String {
    let mut text = String::from("\nValid <OPTION> values are:\n");
    for option in options(command) {
        let (names, value) = spell_argument(option);
        let label = format!("  {names}: {}  ", value.replace('=', ""));
        text += &format!("{label:<HELP_COLUMN$}{}\n", explanation(option));
    }
    text
}

/// Each option in brackets, in lines that fit the page.
fn synopsis(command: &Command, operands: &str) -> String {
    let bracketed = |option: &Arg| {
        let (long, value) = (option.get_long().unwrap_or_default(), spell_argument(option).1);
        match (option.get_short(), value.strip_prefix('=')) {
            (Some(letter), Some(value)) => format!("[-{letter} {value}]"),
            (None, Some(value)) => format!("[--{long}={value}]"),
            (_, None) => format!("[--{long}]"),
        }
    };
    let mut words: Vec<_> = options(command).filter(|option| heading(option) != HELP_HEADING).map(bracketed).collect();
    words.extend(["[--help]", "[--usage]", "[--version]", operands].map(String::from));
    let mut line = format!("Usage: {}", command.get_name());
    let (mut text, margin) = (String::new(), " ".repeat(line.len()));
    for word in words.iter().filter(|word| !word.is_empty()) {
        if line.len() + 1 + word.len() > PAGE_WIDTH {
            text += &std::mem::replace(&mut line, margin.clone());
            text.push('\n');
        }
        line.extend([" ", word]);
    }
    text + &line + "\n"
}

/// Its names, and the value that follows them.
pub fn spell_argument(argument: &Arg) -> (String, String) {
    let short = argument.get_short().map(|letter| format!("-{letter}"));
    let names = Vec::from_iter(short.into_iter().chain(argument.get_long().map(|long| format!("--{long}"))));
    let value = match argument.get_value_names().and_then(<[_]>::first) {
        None => String::new(),
        Some(value) if argument.is_positional() => value.to_string(),
        Some(value) if argument.get_num_args().is_some_and(|count| count.min_values() == 0) => format!("[={value}]"),
        Some(value) => format!("{}{value}", if argument.get_long().is_some() { '=' } else { ' ' }),
    };
    (names.join(", "), value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(name: &str) -> Command {
        (crate::commands::commands().find(|command| command.name == name).unwrap().describe)()
    }

    #[test]
    fn help_names_every_option_that_is_not_hidden() {
        for command in crate::commands::commands() {
            let mut command = (command.describe)();
            let text = page(&mut command);
            for long in options(&command).filter_map(Arg::get_long) {
                assert!(text.contains(&format!("--{long}")), "{} --{long}", command.get_name());
            }
        }
    }

    #[test]
    fn help_has_the_marks_that_programs_look_for() {
        let cases = [
            ("scancel", "Usage: scancel [OPTIONS] [job_id", "\nHelp options:\n"),
            ("srun", "Usage: srun [OPTIONS] executable", "\nParallel run options:\n  -J, --job-name=NAME "),
            ("sacct", "sacct [<OPTION>]\n", "\n  -j, --jobs: JOBS "),
            ("scontrol", "scontrol [<OPTION>] [<COMMAND>]\n", "\nValid <COMMAND> values are:\n"),
        ];
        for (name, start, part) in cases {
            let text = page(&mut described(name));
            assert!(text.starts_with(start) && text.contains(part), "{text}");
        }
    }

    #[test]
    fn usage_is_options_in_brackets_and_then_the_operands() {
        let text = usage(&mut described("srun"));
        assert!(text.starts_with("Usage: srun [-J NAME] [-p LIST] ") && text.ends_with(" executable [args...]\n"));
        assert!(text.lines().all(|line| line.len() <= PAGE_WIDTH && line.ends_with(']')), "{text}");
    }
}
