//! `scancel`: cancel or signal jobs and steps.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches};

use crate::commands::cli::{self, flag, option};
use crate::commands::flags::{self, check_cluster};
use crate::commands::{Verbatim, host, terminal};
use crate::model::edits::{JobAction, JobFilter, SignalTarget};
use crate::model::text::{digits, excerpt, hostlist, items, job_ref, signal};
use crate::model::{Failure, FailureKind, IndexSet, Job, JobRef, JobState, Name, StepId};
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{ActOnJobs, ListJobs};

const NAME: &str = "scancel";

/// Slurm exits with the low byte of its error number.
const DENIED_STATUS: u8 = 210;
const NO_STEP_STATUS: u8 = 225;

pub fn describe() -> clap::Command {
    cli::command(NAME, "Cancel or signal jobs and steps").args([
        Arg::new("jobs").value_name("JOB").num_args(0..).help("Jobs, array tasks or steps: 7, 7_3, 7_[1-4], 7.0"),
        option("signal", 's', "SIGNAL", "Send this signal to the steps, and do not cancel"),
        flag("batch", 'b', "Signal the batch script alone"),
        flag("full", 'f', "Signal the batch script, its children and the steps"),
        option("user", 'u', "USER", "Only this user's jobs"),
        flag("me", None, "Only your own jobs"),
        option("name", 'n', "NAME", "Only jobs of this name").alias("jobname"),
        option("partition", 'p', "PARTITION", "Only jobs in this partition"),
        option("account", 'A', "ACCOUNT", "Only this account's jobs"),
        option("qos", 'q', "QOS", "Only jobs of this QOS"),
        option("reservation", 'R', "NAME", "Only jobs in this reservation"),
        option("state", 't', "STATE", "Only jobs that are PENDING, RUNNING or SUSPENDED"),
        option("nodelist", 'w', "NODES", "Only jobs on any of these nodes"),
        option("wckey", None, "KEY", "Only jobs with this label"),
        flags::clusters(),
        flag("interactive", 'i', "Ask about each job"),
        flag("quiet", 'Q', "Say nothing of jobs that have already ended"),
        flag("verbose", 'v', "Say what is done").action(ArgAction::Count),
        flag("ctld", None, "No effect: the controller always does the work"),
        flag("hurry", 'H', "No effect: there are no burst buffers"),
        flag("cron", 'c', "Also jobs of a scrontab, where ScronParameters has explicit_scancel"),
    ])
}

struct Request {
    /// Without the jobs that are named.
    filter: JobFilter,
    named: BTreeMap<Option<StepId>, Vec<JobRef>>,
    signal: Option<i32>,
    target: SignalTarget,
    verbose: bool,
    quiet: bool,
}

/// An option's value, or else its `SCANCEL_` variable's.
fn value(matches: &ArgMatches, long: &str) -> Option<String> {
    let variable =
        || std::env::var(format!("SCANCEL_{}", long.to_ascii_uppercase())).ok().filter(|value| !value.is_empty());
    matches.get_one::<String>(long).cloned().or_else(variable)
}

fn is_on(matches: &ArgMatches, long: &str) -> bool {
    let variable = std::env::var(format!("SCANCEL_{}", long.to_ascii_uppercase())).unwrap_or_default();
    matches.get_flag(long) || ["t", "true", "yes", "1"].contains(&variable.to_ascii_lowercase().as_str())
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let mut request = Request::read(&matches)?;
    let mut client = Client::default();
    let clusters = value(&matches, "clusters").or_else(|| std::env::var("SLURM_CLUSTERS").ok()).unwrap_or_default();
    check_cluster(&mut client, &items(&clusters.to_lowercase()).map(Name::from).collect::<Vec<_>>())?;
    if is_on(&matches, "interactive") {
        request.confirm(&mut client)?;
    }
    let mut status = 0;
    for (&step, jobs) in &request.named {
        let filter = JobFilter { jobs: jobs.clone(), with_cron: is_on(&matches, "cron"), ..request.filter.clone() };
        if request.verbose {
            targets(&mut client, &filter)?.iter().for_each(|job| request.narrate(job, step));
        }
        for (job, failure) in client.list(ActOnJobs { token: client::token(), filter, action: request.action(step) })? {
            status = status.max(request.complain(&job, step, &failure));
        }
    }
    Ok(status.into())
}

impl Request {
    fn read(matches: &ArgMatches) -> anyhow::Result<Self> {
        let filter = read_filter(matches)?;
        let mut named: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for word in matches.get_many::<String>("jobs").into_iter().flatten() {
            let invalid = FailureKind::Other(format!("Invalid job id {}", excerpt(word)));
            let jobs = job_ref::parse_list(word).map_err(|error| invalid.clone().because(error))?;
            // An empty word must not leave the filters to match every job.
            if jobs.is_empty() {
                bail!(invalid);
            }
            jobs.into_iter().for_each(|(job, step)| named.entry(step).or_default().push(job));
        }
        if named.is_empty() {
            if filter == JobFilter::default() {
                bail!(FailureKind::Other("No job identification provided".into()).because("name a job, or use --me"));
            }
            named.insert(None, Vec::new());
        }
        let read_signal = |name: &String| {
            signal::parse(name).map_err(|error| Verbatim {
                line: format!("Unknown job signal: {}", excerpt(name)),
                hint: error.into(),
            })
        };
        let target = match (is_on(matches, "full"), is_on(matches, "batch")) {
            (true, _) => SignalTarget::Everything,
            (false, true) => SignalTarget::BatchShell,
            (false, false) => SignalTarget::Steps,
        };
        Ok(Self {
            filter,
            named,
            signal: matches.get_one::<String>("signal").map(read_signal).transpose()?,
            target,
            verbose: matches.get_count("verbose") > 0 || std::env::var_os("SCANCEL_VERBOSE").is_some(),
            quiet: matches.get_flag("quiet"),
        })
    }

    /// KILL to a whole job is a cancellation, as it is in Slurm.
    fn action(&self, step: Option<StepId>) -> JobAction {
        match (self.signal, step) {
            (None | Some(libc::SIGKILL), None) => JobAction::Cancel,
            (None | Some(libc::SIGKILL), Some(step)) => JobAction::CancelStep(step),
            (Some(signal), None) => JobAction::Signal(signal, self.target),
            (Some(signal), Some(step)) => JobAction::Signal(signal, SignalTarget::Step(step)),
        }
    }

    fn narrate(&self, job: &JobRef, step: Option<StepId>) {
        let what = step.map_or_else(|| format!("job {job}"), |step| format!("step {job}.{step}"));
        match self.signal {
            Some(signal) => cli::say(format_args!("{NAME}: Signal {signal} to {what}")),
            None => cli::say(format_args!("{NAME}: Terminating {what}")),
        }
    }

    /// Returns the exit status. To cancel a job that is already gone is no error: clients count on that.
    fn complain(&self, job: &JobRef, step: Option<StepId>, failure: &Failure) -> u8 {
        let is_gone = matches!(failure.kind, FailureKind::NoSuchJob | FailureKind::AlreadyDone);
        let is_plain = self.signal.is_none() && step.is_none();
        let status = match &failure.kind {
            FailureKind::Denied => DENIED_STATUS,
            _ if is_gone && self.quiet => return 0,
            _ if is_gone && step.is_some() => NO_STEP_STATUS,
            FailureKind::AlreadyDone if is_plain => 0,
            FailureKind::NoSuchJob if is_plain && self.filter == JobFilter::default() => 0,
            _ => 1,
        };
        if status != 0 || self.verbose {
            let kind = if is_gone && !is_plain { &FailureKind::NoSuchJob } else { &failure.kind };
            let what = if step.is_some() { "job step id" } else { "job id" };
            cli::error(NAME, format_args!("Kill job error on {what} {job}: {kind}"));
            cli::hint(NAME, &failure.detail);
        }
        status
    }

    /// Narrows the request to the jobs that the user says yes to.
    fn confirm(&mut self, client: &mut Client) -> anyhow::Result<()> {
        let verb = self.signal.map_or_else(|| "Cancel".into(), |signal| format!("Send signal {signal} to"));
        for (step, named) in &mut self.named {
            let filter = JobFilter { jobs: named.clone(), ..self.filter.clone() };
            let views = client.list(ListJobs { filter, with_ended: false, with_hidden: true })?;
            let mut chosen = Vec::new();
            for view in views {
                let (job, partitions) = (reference(&view.job, named), view.job.partitions().join(","));
                let what = step.map_or_else(|| format!("job_id={job}"), |step| format!("step_id={job}.{step}"));
                chosen.extend(
                    ask(&format!("{verb} {what} name={} partition={partitions} [y/n]? ", view.job.spec.name))?
                        .then_some(job),
                );
            }
            *named = chosen;
        }
        self.named.retain(|_, jobs| !jobs.is_empty());
        Ok(())
    }
}

/// The jobs that are named, or else those that the filter finds.
fn targets(client: &mut Client, filter: &JobFilter) -> Result<Vec<JobRef>, Failure> {
    if !filter.jobs.is_empty() {
        return Ok(filter.jobs.clone());
    }
    let views = client.list(ListJobs { filter: filter.clone(), with_ended: false, with_hidden: true })?;
    Ok(views.iter().map(|view| reference(&view.job, &[])).collect())
}

/// The part of a record that was named, or all of it.
fn reference(job: &Job, named: &[JobRef]) -> JobRef {
    let Some(tasks) = job.waiting_tasks().cloned().or_else(|| job.task().map(|task| IndexSet::from_iter([task])))
    else {
        return if job.is_pending() { job.family().into() } else { JobRef::part_of(job, None) };
    };
    let chosen: Option<Vec<_>> =
        named.iter().filter(|each| each.touches(job)).map(|each| each.tasks.as_ref()).collect();
    let chosen = chosen.filter(|sets| !sets.is_empty()).map(|sets| sets.into_iter().flat_map(IndexSet::iter).collect());
    JobRef {
        id: job.family(),
        tasks: Some(chosen.map_or_else(|| tasks.clone(), |chosen| tasks.intersection(&chosen))),
        offset: None,
    }
}

/// The end of input is a no.
fn ask(question: &str) -> std::io::Result<bool> {
    loop {
        terminal::prompt(question)?;
        let mut answer = String::new();
        match (std::io::stdin().read_line(&mut answer)?, answer.trim_start().chars().next()) {
            (_, Some('y' | 'Y')) => return Ok(true),
            (0, _) | (_, Some('n' | 'N')) => return Ok(false),
            _ => {}
        }
    }
}

/// An empty value matches no job: it must never widen what is cancelled.
fn read_filter(matches: &ArgMatches) -> anyhow::Result<JobFilter> {
    let whole = |long| Vec::from_iter(value(matches, long).map(Name::from));
    let split = |text: String| text.split(',').map(Name::from).collect::<Vec<_>>();
    let list = |long| value(matches, long).map(split).unwrap_or_default();
    let lower = |long| list(long).iter().map(|name| name.to_lowercase().into()).collect();
    let state = |name: &Name| {
        let line = format!("Invalid job state specified: {}", excerpt(name));
        JobState::parse(name)
            .ok_or_else(|| Verbatim { line, hint: "choose from PENDING, RUNNING and SUSPENDED".into() })
    };
    let nodes = value(matches, "nodelist").map(|list| hostlist::expand(&list)).transpose()?;
    if nodes.as_ref().is_some_and(Vec::is_empty) {
        bail!("--nodelist names no node");
    }
    let own = matches.get_flag("me").then(|| vec![host::own_uid()]);
    Ok(JobFilter {
        users: own.map_or_else(|| list("user").iter().map(|name| user_id(name)).collect(), Ok)?,
        names: whole("name"),
        partitions: list("partition"),
        accounts: lower("account"),
        qos: lower("qos"),
        reservations: whole("reservation"),
        wckeys: whole("wckey"),
        nodes: nodes.unwrap_or_default(),
        states: list("state").iter().map(state).collect::<Result<_, _>>()?,
        ..JobFilter::default()
    })
}

fn user_id(name: &str) -> anyhow::Result<Name> {
    let known = host::user(name).map(|user| user.uid.as_raw());
    let uid = known.or_else(|| digits(name)).ok_or_else(|| anyhow!("Invalid user name: {}", excerpt(name)))?;
    Ok(uid.to_string().into())
}
