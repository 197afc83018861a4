//! `sbatch`: queue a script.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::time::Duration;

use super::options::{self, Environment, Mistake, Options, Part, Setting, Tool};
use super::script::{Directive, Script};
use super::{grid, lsf};
use crate::commands::cli;
use crate::commands::flags::check_cluster;
use crate::model::edits::NewJob;
use crate::model::text::{excerpt, hostlist, moment};
use crate::model::{Failure, FailureKind, JobId, JobState, MOST_COMPONENTS};
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{Estimate, Submit, Submitted, WatchJob};

const NAME: &str = "sbatch";
const PREFIX: &str = "#SBATCH";
const SIGNAL_HINT: &str =
    "--signal reaches only steps, and the script has no srun; write --signal=B:SIGNAL to signal the script itself";

/// How long `--wait` outlasts a controller that is away.
const WAITING_PATIENCE: Duration = Duration::from_secs(24 * 3600);

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let (options, script) = match prepare(&arguments) {
        Ok(prepared) => prepared,
        Err(mistake) => return Ok(mistake.report(NAME).into()),
    };
    options.print_defined();
    options.print_warnings(NAME);
    let mut client = Client::default();
    check_cluster(&mut client, &options.clusters)?;
    if options.test_only {
        return Ok(estimate(NAME, &mut client, options.new_job()));
    }
    options.debug("asking the controller for a job");
    let submitted = match submit(&mut client, &options, script) {
        Ok(submitted) => submitted,
        Err(failure) => return Ok(refusal(&options, failure).report(NAME).into()),
    };
    submitted.messages.iter().filter(|_| !options.quiet).for_each(|message| cli::inform(NAME, message));
    announce(&options, &submitted)?;
    if options.batch.wait { Ok(wait(submitted.id)?.into()) } else { Ok(ExitCode::SUCCESS) }
}

fn prepare(arguments: &[OsString]) -> Result<(Options, Script), Mistake> {
    let parts = options::split_parts(Tool::Sbatch, arguments)?;
    parts.iter().for_each(|part| options::answer_questions(Tool::Sbatch, &part.typed));
    let wrap = parts.iter().flat_map(|part| &part.typed).rfind(|setting| setting.option.long == "wrap");
    let mut script = match (wrap, parts.last().and_then(|part| part.command.first())) {
        (Some(_), Some(_)) => {
            let mistake = Mistake::error("Script arguments not permitted with --wrap option");
            return Err(mistake.hint("put quotes around the whole command"));
        }
        (Some(wrap), None) => wrapped(&wrap.value),
        (None, path) => Script::read(path.map(OsString::as_os_str))?,
    };
    let mut options = interpret(&script, parts, Environment::current())?;
    if !options.batch.preamble.is_empty() {
        script = script.with_preamble(&options.batch.preamble)?;
        options.hints.push("there are no burst buffers, so the #BB and #DW lines of --bbf have no effect".into());
    }
    options.record_line(NAME, arguments);
    Ok((options, script))
}

fn wrapped(command: &[u8]) -> Script {
    let head: &[u8] = b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n";
    Script { name: "--wrap".into(), text: [head, command, b"\n"].concat() }
}

pub(super) fn interpret(script: &Script, mut parts: Vec<Part>, environment: Environment) -> Result<Options, Mistake> {
    if !script.has_interpreter() {
        let lines = [
            "This does not look like a batch script.  The first",
            "line must start with #! followed by the path to an interpreter.",
            "For instance: #!/bin/sh",
        ];
        return Err(
            Mistake::errors(&lines).hint(format_args!("{}make #!/bin/bash the very first line", script.line(1)))
        );
    }
    let mut groups = vec![Vec::new()];
    for directive in script.directives(PREFIX)? {
        let (settings, ends_component) = settings_of(&directive)?;
        if let Some(group) = groups.last_mut() {
            group.extend(settings);
        }
        if ends_component {
            groups.push(Vec::new());
        }
    }
    if groups.len() > MOST_COMPONENTS {
        return Err(options::too_many());
    }
    let command = parts.last().map(|part| part.command.clone()).unwrap_or_default();
    parts.resize(parts.len().max(groups.len()), Part { command, ..Part::default() });
    parts.iter_mut().zip(groups).for_each(|(part, directives)| part.directives = directives);
    let own = parts.iter().flat_map(|part| part.directives.iter().chain(&part.typed));
    let (settings, hints) = from_other_schedulers(script, own, &environment)?;
    parts[0].directives.splice(..0, settings);
    let mut options = Options::gather_all(Tool::Sbatch, parts, environment)?;
    options.hints.extend(hints);
    options.hints.extend(script.overlooked(PREFIX));
    if options.job.spec.warning.as_ref().is_some_and(|warning| !warning.batch_only) && !script.names_launcher() {
        options.hints.push(SIGNAL_HINT.into());
    }
    Ok(options)
}

/// What the script's `#PBS` or `#BSUB` lines add to the options in Slurm's own words, and hints about them.
fn from_other_schedulers<'a>(
    script: &Script,
    own: impl Iterator<Item = &'a Setting>,
    environment: &Environment,
) -> Result<(Vec<Setting>, Vec<String>), Mistake> {
    let given: Vec<_> = own.map(|setting| setting.option.long).collect();
    let variable = environment.get("", "SBATCH_IGNORE_PBS");
    if given.contains(&"ignore-pbs") || variable.is_some_and(|value| value != "0" && value != "no") {
        return Ok(Default::default());
    }
    let (mut settings, hints) = if script.has_directive("#PBS") {
        grid::settings_for_sbatch(script)?
    } else if script.has_directive(PREFIX) {
        // Its `#BSUB` lines are for another cluster, and would name that one's queues.
        Default::default()
    } else {
        lsf::settings_for_sbatch(script)
    };
    settings.retain(|setting| !given.iter().any(|long| options::are_rivals(long, setting.option.long)));
    Ok((settings, hints))
}

/// And whether the line ends a component.
fn settings_of(Directive { words, source }: &Directive) -> Result<(Vec<Setting>, bool), Mistake> {
    let (settings, rest) = options::split(Tool::Sbatch, words, source)?;
    let Some(stray) = rest.first().map(|word| excerpt(&word.to_string_lossy())) else { return Ok((settings, false)) };
    let fix = match settings.last() {
        _ if rest.len() == 1 && ["hetjob", "packjob"].contains(&stray.to_ascii_lowercase().as_str()) => {
            return Ok((settings, true));
        }
        Some(last) if matches!(&last.value[..], b"=" | b"") || stray.starts_with('=') => {
            format!("write --{}=VALUE with no blanks around the =, or put # before a comment", last.option.long)
        }
        Some(last) => {
            format!("put quotes around a value of --{} that has blanks, or # before a comment", last.option.long)
        }
        None => "an option starts with a dash, and a comment with #".into(),
    };
    Err(Mistake::unreadable(format_args!("Invalid directive found in batch script: {stray}"))
        .hint(format_args!("{source}{fix}")))
}

/// Answers `--test-only`.
pub fn estimate(command: &str, client: &mut Client, job: NewJob) -> ExitCode {
    match client.ask(Estimate(job)) {
        Ok(forecast) => {
            let start = forecast.start.map_or_else(|| "Unknown".into(), moment::iso);
            let (id, cpus, nodes, partition) =
                (forecast.id, forecast.cpus, hostlist::fold(&forecast.nodes), forecast.partition);
            cli::say(format_args!(
                "{command}: Job {id} to start at {start} using {cpus} processors on nodes {nodes} in partition {partition}"
            ));
            ExitCode::SUCCESS
        }
        Err(failure) => {
            failure.messages.iter().for_each(|message| cli::error(command, message));
            cli::say(format_args!("allocation failure: {failure}"));
            cli::hint(command, failure.detail);
            ExitCode::FAILURE
        }
    }
}

pub(super) fn submit(client: &mut Client, options: &Options, script: Script) -> Result<Submitted, Failure> {
    let mut job = options.new_job();
    if let Some(path) = options.command.first().and_then(|path| std::path::absolute(path).ok()) {
        job.spec.origin.command = path.into_os_string().into_vec().into();
    }
    client.ask(Submit { token: client::token(), job, batch: Some((script.text.into(), options.context())) })
}

fn refusal(options: &Options, failure: Failure) -> Mistake {
    let cause = match &failure.kind {
        FailureKind::BadGres if failure.messages.is_empty() => return Mistake::error(&failure).hint(failure.detail),
        FailureKind::NoSuchPartition if !options.job.spec.partitions.is_empty() => {
            Some(format!("invalid partition specified: {}", options.job.spec.partitions.join(",")))
        }
        FailureKind::OverLimit(limit) => Some(limit.clone()),
        _ => None,
    };
    let verdict = format!("{}: {failure}", Tool::Sbatch.refusal());
    let lines: Vec<&str> = failure.messages.iter().chain(&cause).chain([&verdict]).map(String::as_str).collect();
    Mistake::errors(&lines).hint(failure.detail)
}

fn announce(options: &Options, Submitted { id, cluster, hints, .. }: &Submitted) -> std::io::Result<()> {
    let line = match (options.batch.parsable, options.clusters.is_empty()) {
        _ if options.quiet => return Ok(()),
        (true, true) => format!("{id}\n"),
        (true, false) => format!("{id};{cluster}\n"),
        (false, true) => format!("Submitted batch job {id}\n"),
        (false, false) => format!("Submitted batch job {id} on cluster {cluster}\n"),
    };
    std::io::stdout().write_all(line.as_bytes())?;
    print_hints(NAME, options.hints.iter().chain(hints));
    Ok(())
}

/// Says nothing where standard error is the very pipe or file that a program reads the job's id from.
pub(super) fn print_hints<'a>(command: &str, hints: impl Iterator<Item = &'a String>) {
    let identity = |status: nix::sys::stat::FileStat| (status.st_dev, status.st_ino);
    let is_merged = || {
        let [output, error] = [nix::sys::stat::fstat(std::io::stdout()), nix::sys::stat::fstat(std::io::stderr())];
        !std::io::stderr().is_terminal() && output.map(identity) == error.map(identity)
    };
    hints.filter(|_| !is_merged()).for_each(|hint| cli::hint(command, hint));
}

/// The job's exit status, once it has ended. A job that did not end by its own exit gives 1.
pub(super) fn wait(id: JobId) -> Result<u8, Failure> {
    let job = Client::with_patience(WAITING_PATIENCE).follow(WatchJob { id, attend: false }, |_| {})?;
    Ok(match job.exit().code {
        0 if job.state() != JobState::Completed => 1,
        code => code,
    })
}
