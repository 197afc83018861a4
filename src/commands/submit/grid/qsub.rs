//! `qsub`: queue a script that was written for Torque, PBS or Grid Engine.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use super::configured_dialect;
use super::defaults::translate;
use super::patterns::resolve;
use super::reading::{DEFAULT_SHELL, read, with_interpreter};
use super::syntax::{self, Row};
use super::translation::Translation;
use crate::commands::host;
use crate::commands::submit::options::{Environment, Mistake, Options, Tool};
use crate::commands::submit::sbatch;
use crate::commands::{cli, table};
use crate::model::text::dialect;
use crate::model::{Dialect, JobId};
use crate::protocol::client::Client;

const NAME: &str = "qsub";

pub fn describe() -> clap::Command {
    let list = |title: &str, dialect| {
        let line = |row: &Row| format!("  {:<22}{}\n", row.spelling, row.about);
        let rows: String = syntax::options_of(dialect).iter().filter(|row| row.action.is_some()).map(line).collect();
        format!("{title}:\n{rows}")
    };
    let script = clap::Arg::new("script").value_name("SCRIPT").num_args(0..).trailing_var_arg(true);
    cli::command(NAME, "Submit a script written for Torque, PBS or Grid Engine")
        .mut_arg("version", |version| version.short(None))
        .arg(script.help("The script and its arguments; without one, standard input"))
        .after_help([list("Torque and PBS", Dialect::Pbs), list("Grid Engine", Dialect::GridEngine)].join("\n"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    if let Some(question) =
        arguments.first().filter(|word| ["--help", "-help", "--version"].iter().any(|known| word == known))
    {
        cli::parse(describe(), vec![if question == "-help" { "--help".into() } else { question.clone() }])?;
    }
    Ok(submit(&arguments, &mut Client::default()).unwrap_or_else(|mistake| mistake.report(NAME)).into())
}

fn submit(arguments: &[OsString], client: &mut Client) -> Result<u8, Mistake> {
    let (job, script, operands) = read(arguments, || Ok(configured_dialect(client)?))?;
    let job = resolve(job, client)?;
    let (mut options, job) = translate(job, operands, Environment::current())?;
    let Some(script) = script else { return Err(interact(&job, &options)) };
    options.record_line(NAME, arguments);
    let script = with_interpreter(script, job.shell.as_deref());
    let submitted = sbatch::submit(client, &options, script)?;
    let say = |line: String| table::print(&format!("{}\n", cli::printable(&line))).map_err(Mistake::error);
    if !job.quiet {
        submitted.messages.iter().for_each(|message| cli::inform(NAME, message));
        say(receipt(&job, &options, submitted.id))?;
        sbatch::print_hints(NAME, job.hints.iter().chain(&submitted.hints));
    }
    let status = if job.wait { sbatch::wait(submitted.id)? } else { 0 };
    if job.wait && job.dialect == Dialect::GridEngine && !job.terse {
        say(format!("Job {} exited with exit code {status}.", submitted.id))?;
    }
    Ok(status)
}

fn receipt(job: &Translation, options: &Options, id: JobId) -> String {
    let name = &options.job.spec.name;
    let tasks = options.job.array.as_ref().map(|array| {
        let (first, last) = (array.tasks.first().unwrap_or(0), array.tasks.last().unwrap_or(0));
        format!(".{first}-{last}:{}", array.tasks.iter().nth(1).map_or(1, |second| second - first))
    });
    match (job.dialect, tasks) {
        (Dialect::GridEngine, tasks) if job.terse => format!("{id}{}", tasks.unwrap_or_default()),
        (Dialect::GridEngine, Some(tasks)) => format!("Your job-array {id}{tasks} (\"{name}\") has been submitted"),
        (Dialect::GridEngine, None) => format!("Your job {id} (\"{name}\") has been submitted"),
        (_, tasks) => format!("{id}{}.{}", tasks.map_or("", |_| "[]"), dialect::pbs_server(&host::name())),
    }
}

/// Becomes a `salloc` that runs a shell on the job's first node, and returns only if it cannot.
fn interact(job: &Translation, options: &Options) -> Mistake {
    let Ok(program) = std::env::current_exe() else { return Mistake::error("cannot find rota's own program") };
    let asked = job.settings.iter().filter(|setting| setting.option.tools.contains(&Tool::Salloc));
    let shell = job.shell.clone().or_else(|| std::env::var("SHELL").ok()).unwrap_or_else(|| DEFAULT_SHELL.into());
    let command = options.command.iter().map(|word| word.as_bytes()).collect::<Vec<_>>().join(&b' ');
    let variables = options.export.chosen.iter().filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsString::from_vec(name.to_vec()), OsString::from_vec(value[1..].to_vec())))
    });
    let mut salloc = std::process::Command::new(&program);
    salloc.arg0("salloc").args(asked.map(|setting| setting.as_argument())).arg(&program);
    salloc.args(["srun", "--pty", "--overlap", "--preserve-env", "--nodes=1", "--ntasks=1", "--relative=0", &shell]);
    salloc.args(job.binary.then(|| ["-c".into(), OsString::from_vec(command)]).into_iter().flatten());
    Mistake::error(format_args!(
        "cannot run salloc: {}",
        salloc.envs(variables).env("PBS_ENVIRONMENT", "PBS_INTERACTIVE").exec()
    ))
}
