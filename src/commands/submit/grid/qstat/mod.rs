//! `qstat`: show jobs and queues.

mod engine;
mod pbs;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Arg, ArgMatches};

use super::qdel::UNKNOWN_JOB_STATUS;
use super::{configured_dialect, parse_job};
use crate::commands::cli::{self, flag, option};
use crate::commands::{host, inspect, table};
use crate::model::edits::JobFilter;
use crate::model::text::{excerpt, items};
use crate::model::{Dialect, FailureKind, Job, JobRef, Name};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListJobs, ListNodes, Ping};
use crate::protocol::views::JobView;

const NAME: &str = "qstat";

/// Options that Grid Engine's `qstat` does not have.
const ONLY_PBS: [&str; 7] = ["all", "nodes", "one-line", "ended", "server", "queues", "waiting"];

pub fn describe() -> clap::Command {
    cli::command(NAME, "Show jobs and queues, as in Torque, PBS or Grid Engine").args([
        Arg::new("operands").value_name("JOB|QUEUE").num_args(0..).help("Only these jobs, or the jobs of these queues"),
        option("user", 'u', "USERS", "Only these users' jobs; * is everyone"),
        flag("full", 'f', "PBS: every attribute of each job"),
        flag("all", 'a', "PBS: also what each job asked for"),
        flag("nodes", 'n', "PBS: like -a, with each job's nodes"),
        flag("one-line", '1', "PBS: keep the nodes on the job's line").short_alias('w'),
        flag("ended", 'x', "PBS: with -f, also jobs that have just ended; alone, XML as in Torque"),
        flag("tasks", 't', "A row for each waiting task of an array"),
        flag("running", 'r', "Only running jobs"),
        flag("waiting", 'i', "PBS: only waiting jobs"),
        flag("queues", 'Q', "PBS: the queues").short_alias('q'),
        flag("server", 'B', "PBS: the server"),
        option("job", 'j', "JOBS", "Grid Engine: the details of these jobs"),
        option("state", 's', "STATES", "Grid Engine: only p (waiting), r (running), s (suspended) or h (held) jobs"),
    ])
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let mut client = Client::default();
    let filter = read_filter(&matches)?;
    let named = filter.jobs.clone();
    let with_ended = matches.get_flag("ended") || (!named.is_empty() && !matches.contains_id("job"));
    let mut views = match client.list(ListJobs { filter, with_ended, with_hidden: true }) {
        Err(failure) if failure.kind == FailureKind::NoSuchJob => Vec::new(),
        listed => listed?,
    };
    views.sort_by_key(|view| (view.job.family(), view.job.task().is_none(), view.job.task()));
    let unknown: Vec<_> = named.iter().filter(|job| !views.iter().any(|view| job.touches(&view.job))).collect();
    views.retain(|view| is_shown(&matches, &view.job));
    let now = host::now();
    let dialect = choose_dialect(&matches, &views, &mut client)?;
    let text = match dialect {
        Dialect::GridEngine if matches.contains_id("job") => engine::details(&views),
        Dialect::GridEngine => engine::list(&views),
        _ if matches.get_flag("server") => pbs::server(&client.ask(Ping)?, &views, matches.get_flag("full")),
        _ if matches.get_flag("queues") => pbs::queues(&client.ask(ListNodes)?, &views),
        _ => pbs::jobs(&matches, if matches.get_flag("tasks") { each_task(views) } else { views }, now),
    };
    table::print(&text)?;
    Ok(complain(&unknown, dialect).into())
}

fn read_filter(matches: &ArgMatches) -> anyhow::Result<JobFilter> {
    let mut filter = JobFilter::default();
    let users = matches.get_one::<String>("user").into_iter().flat_map(|list| items(list));
    filter.users.extend(users.filter(|user| *user != "*").map(Name::from));
    for word in matches.get_one::<String>("job").into_iter().flat_map(|list| items(list)) {
        filter.jobs.push(parse_job(word).ok_or_else(|| anyhow::anyhow!("`{}` is not a job's id", excerpt(word)))?);
    }
    for word in matches.get_many::<String>("operands").into_iter().flatten().filter(|_| !matches.get_flag("server")) {
        match parse_job(word) {
            Some(job) => filter.jobs.push(job),
            None => filter.partitions.extend(word.split('@').next().filter(|queue| !queue.is_empty()).map(Name::from)),
        }
    }
    Ok(filter)
}

fn is_shown(matches: &ArgMatches, job: &Job) -> bool {
    let letter = match engine::state(job) {
        "qw" => "p",
        "hqw" => "ph",
        "s" => "s",
        _ => "r",
    };
    let is_asked = |states: &String| states.contains('a') || states.contains(|state| letter.contains(state));
    matches.get_one::<String>("state").is_none_or(is_asked)
        && (!matches.get_flag("running") || job.active().is_some())
        && (!matches.get_flag("waiting") || job.is_pending())
}

/// The options', else the site's, else that of the jobs themselves.
fn choose_dialect(matches: &ArgMatches, views: &[JobView], client: &mut Client) -> anyhow::Result<Dialect> {
    if matches.contains_id("job") || matches.contains_id("state") {
        return Ok(Dialect::GridEngine);
    }
    if ONLY_PBS.iter().any(|option| matches.get_flag(option)) || matches.contains_id("operands") {
        return Ok(Dialect::Pbs);
    }
    let has = |dialect| views.iter().any(|view| view.job.spec.origin.dialect == dialect);
    let of_jobs = if has(Dialect::GridEngine) && !has(Dialect::Pbs) { Dialect::GridEngine } else { Dialect::Pbs };
    Ok(configured_dialect(client)?.unwrap_or(of_jobs))
}

/// A record for each task that is still part of its array's.
fn each_task(views: Vec<JobView>) -> Vec<JobView> {
    let mut tasks = Vec::new();
    views.into_iter().for_each(|view| inspect::spread(view, &mut tasks));
    tasks
}

fn complain(unknown: &[&JobRef], dialect: Dialect) -> u8 {
    let ids = unknown.iter().map(|job| job.id.to_string());
    match dialect {
        _ if unknown.is_empty() => 0,
        Dialect::GridEngine => {
            cli::say("Following jobs do not exist: ");
            cli::say(ids.collect::<Vec<_>>().join(", "));
            1
        }
        _ => {
            ids.for_each(|id| cli::say(format_args!("{NAME}: Unknown Job Id {id}")));
            UNKNOWN_JOB_STATUS
        }
    }
}

/// Users' text as one word of a row.
fn word(text: &str) -> String {
    cli::printable(text).replace(char::is_whitespace, "_")
}

/// The slots that a job has, or the fewest that it waits for.
fn slots(job: &Job) -> u64 {
    let granted =
        job.run().map(|run| run.nodes.iter().map(|grant| u64::from(crate::model::text::dialect::slots(grant))).sum());
    granted.unwrap_or(job.spec.needs.tasks.map_or(job.terms.requested.cpus, u64::from))
}
