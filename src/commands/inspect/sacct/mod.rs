//! `sacct`: the accounting records of jobs and their steps.

mod fields;
mod json;
mod record;
mod selection;
mod units;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::{ArgAction, ArgMatches};

use super::arrays;
use super::options;
use super::step_fields::names_step;
use crate::commands::cli::{self, flag, option};
use crate::commands::flags::{self, no_effect};
use crate::commands::host;
use crate::commands::table::{self, Notation, Report, Style};
use crate::model::{Bytes, Failure, JobRef, Step, StepId, Timestamp};
use crate::protocol::client::Client;
use crate::protocol::requests::{ReadEnvironment, ReadScript};
use crate::protocol::views::{HistoryView, implicit_steps, job_label};
use record::Listing;
pub use record::Record;
use selection::Selection;
use units::Units;

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,\
    MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,\
    NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,\
    ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,\
    TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

const TIME_FORMATS: &str = "\
For --starttime and --endtime, valid start/end time formats are...
  a day and a time     2030-01-31, 2030-01-31T08:00, 01/31/30-08:00, 0131
  a time of today      08:00, 8:00:30pm, midnight, noon
  counted from now     now, now-2hours, now-7days, today, tomorrow";

pub fn describe() -> clap::Command {
    let list = |long, short, value, help| option(long, short, value, help).action(ArgAction::Append);
    let command = cli::command("sacct", "Show the accounting records of jobs and their steps");
    command
        .mut_arg("help", |help| help.short('h'))
        .after_help(TIME_FORMATS)
        .args(Style::options())
        .args([
            list("accounts", Some('A'), "ACCOUNTS", "Only the jobs of these accounts"),
            flag("allclusters", 'L', "Whatever --clusters says"),
            flag("allocations", 'X', "Only jobs, without their steps"),
            flag("allusers", 'a', "Every user's jobs, not only your own"),
            flag("array", None, "A line for each waiting task of an array"),
            flag("batch-script", 'B', "Print the scripts of the jobs that --jobs names"),
            flag("brief", 'b', "Only the id, the state and the exit code"),
            list("clusters", Some('M'), "NAMES", "Only if this cluster is among these, or `all`"),
            list("constraints", Some('C'), "FEATURES", "Only the jobs that asked for these features"),
            option("delimiter", None, "TEXT", "What -p and -P print instead of `|`"),
            flag("duplicates", 'D', "Every attempt of a requeued job"),
            option("endtime", 'E', "TIME", "Only jobs that were eligible or running before this"),
            flag("env-vars", None, "Print the variables that the jobs of --jobs were submitted with"),
            flag("expand-patterns", None, "Fill in the patterns of StdIn, StdOut and StdErr"),
            list("flags", Some('F'), "FLAGS", "Only jobs with any of these: SchedMain, SchedBackfill, StartReceived"),
            list("format", Some('o'), "FIELDS", "Fields by name, such as JobID,JobName%30").alias("fields"),
            list("group", Some('g'), "GROUPS", "Only the jobs of these groups").alias("gid"),
            flag("helpformat", 'e', "List the fields"),
            list("jobs", Some('j'), "JOBS", "Only these jobs or steps, of any age, such as 7,9_2,8.batch"),
            flag("long", 'l', "Many more fields"),
            list("name", None, "NAMES", "Only the jobs of these names"),
            option("ncpus", 'I', "MIN[-MAX]", "Only the jobs with so many CPUs"),
            option("nnodes", 'i', "MIN[-MAX]", "Only the jobs with so many nodes"),
            flag("noconvert", None, "Print sizes in the units that they are kept in"),
            list("nodelist", Some('N'), "NODES", "Only the jobs that ran on these nodes"),
            list("partition", Some('r'), "PARTITIONS", "Only the jobs in these partitions"),
            list("qos", Some('q'), "NAMES", "Only the jobs with these QOS"),
            list("reason", Some('R'), "REASONS", "Only the jobs that wait, or ended, for these reasons"),
            option("starttime", 'S', "TIME", "Only jobs that were eligible or running after this [default: midnight]"),
            list("state", Some('s'), "STATES", "Only the jobs in these states at some time between -S and -E"),
            option("timelimit-max", 'K', "TIME", "Only the jobs with at most this time limit"),
            option("timelimit-min", 'k', "TIME", "Only the jobs with this time limit, or with -K at least this"),
            flag("truncate", 'T', "Hold start and end times between -S and -E"),
            option("units", None, "K|M|G|T|P", "Print sizes in this unit").value_parser(Units::parse),
            list("user", Some('u'), "USERS", "Only the jobs of these users").aliases(["uid", "users"]),
            // `--w` is also the start of `--whole-hetjob`.
            list("wckeys", Some('W'), "KEYS", "Only the jobs with these keys").alias("w"),
            flags::verbose("First say which period is searched"),
            no_effect("completion", 'c'),
            no_effect("federation", None),
            no_effect("local", None),
            no_effect("use-local-uid", None),
            option("whole-hetjob", None, "yes|no", "Accepted, with no effect").num_args(0..=1).require_equals(true),
        ])
        .args(table::json::options())
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    if matches.get_flag("helpformat") {
        let names = Record::FIELDS.iter().filter(|field| field.listed).map(|field| field.name);
        table::print(&table::in_columns(names, 20, 4))?;
        return Ok(ExitCode::SUCCESS);
    }
    let now = host::now();
    let selection = Selection::new(&matches, now)?;
    if flags::is_verbose(&matches) {
        cli::inform("sacct", selection.summary(now));
    }
    let query = Query::new(matches, selection, now);
    let [scripts, variables] = ["batch-script", "env-vars"].map(|flag| query.matches.get_flag(flag));
    ensure!(!(scripts && variables), "Options --batch-script and --env-vars are mutually exclusive");
    if scripts {
        let read = |client: &mut Client, job| Ok(client.ask(ReadScript(job))?.into_vec());
        query.print_stored("batch-script", |job| format!("Batch Script for {job}"), read)?;
    } else if variables {
        let lines = |variables: Vec<Bytes>| variables.iter().flat_map(|each| [&each[..], b"\n"].concat()).collect();
        let read = |client: &mut Client, job| client.ask(ReadEnvironment(job)).map(lines);
        query.print_stored("env-vars", |job| format!("Environment used for {job} (must be batch to display)"), read)?;
    } else if let Some(notation) = Notation::chosen(&query.matches) {
        query.print_document(notation)?;
    } else {
        query.print_report()?;
    }
    Ok(ExitCode::SUCCESS)
}

pub struct Query {
    matches: ArgMatches,
    selection: Selection,
    listing: Listing,
}

impl Query {
    fn new(matches: ArgMatches, selection: Selection, now: Timestamp) -> Self {
        let units = if matches.get_flag("noconvert") { Units::AsStored } else { Units::Fitting };
        let window = (selection.since.unwrap_or(Timestamp(0)), selection.until.unwrap_or(now));
        let listing = Listing {
            now,
            units: matches.get_one("units").copied().unwrap_or(units),
            expand_patterns: matches.get_flag("expand-patterns"),
            window: matches.get_flag("truncate").then_some(window),
        };
        Self { matches, selection, listing }
    }

    /// What `sacct` would ask with these options.
    pub fn with_options(options: Vec<String>) -> anyhow::Result<Self> {
        let matches =
            describe().try_get_matches_from(options).map_err(|error| anyhow::anyhow!(cli::first_paragraphs(&error)))?;
        let now = host::now();
        let selection = Selection::new(&matches, now)?;
        Ok(Self::new(matches, selection, now))
    }

    pub fn records(&self, client: &mut Client) -> anyhow::Result<Vec<HistoryView>> {
        let mut records = Vec::new();
        self.fetch_through(client, true, |part| {
            records.extend_from_slice(part);
            Ok(())
        })?;
        Ok(records)
    }

    pub fn json(&self, history: &HistoryView) -> serde_json::Value {
        self.record(history).json(self.steps(history, &self.implicit_steps(history)))
    }

    fn print_report(&self) -> anyhow::Result<()> {
        let format = self.format();
        let report = |style| Report::new(Record::FIELDS, &format, style);
        let mut style = Style::from_matches(&self.matches);
        let sums_steps = report(style.clone())?.fields().any(|field| field.name.ends_with("CPU"));
        // Each part is printed as it comes, so a long history takes little memory.
        self.fetch(sums_steps || !self.matches.get_flag("allocations"), |part| {
            let implicit: Vec<_> = part.iter().map(|history| self.implicit_steps(history)).collect();
            let lines = part.iter().zip(&implicit).flat_map(|(history, implicit)| {
                std::iter::once(self.record(history)).chain(self.steps(history, implicit))
            });
            let lines = lines.filter(|line| line.step.is_some() || self.names_job(line));
            Report::new(Record::FIELDS, &format, style.clone())?.print(lines)?;
            style.no_header = true;
            Ok(())
        })
    }

    fn print_document(&self, notation: Notation) -> anyhow::Result<()> {
        let records = self.records(&mut Client::default())?;
        Ok(notation.print_list("jobs", records.iter().map(|history| self.json(history)))?)
    }

    fn print_stored(
        &self,
        option: &str,
        heading: fn(String) -> String,
        read: impl Fn(&mut Client, JobRef) -> Result<Vec<u8>, Failure>,
    ) -> anyhow::Result<()> {
        ensure!(!self.selection.named.is_empty(), "--{option} needs --jobs to name the jobs");
        let mut client = Client::default();
        self.fetch(false, |part| {
            for job in part.iter().map(|history| &history.view.job) {
                if !self.matches.get_flag("noheader") {
                    table::print(&format!("{}\n{:-<80}\n", heading(job_label(job).to_string()), ""))?;
                }
                let stored = read(&mut client, job.id.into());
                std::io::stdout().write_all(stored.as_deref().unwrap_or(b"NONE\n"))?;
                stored.err().into_iter().for_each(|failure| cli::hint("sacct", failure.detail));
            }
            Ok(())
        })
    }

    fn fetch(&self, with_steps: bool, each: impl FnMut(&[HistoryView]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.fetch_through(&mut Client::default(), with_steps, each)
    }

    /// Hands on each part of the answer, of which there is at least one.
    fn fetch_through(
        &self,
        client: &mut Client,
        with_steps: bool,
        mut each: impl FnMut(&[HistoryView]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        let mut found_any = false;
        client.stream(self.selection.request(with_steps), |mut part| {
            found_any |= !part.is_empty();
            part.retain(|history| self.selection.accepts(history));
            part.iter_mut().for_each(|history| arrays::narrow(&mut history.view, &self.selection.filter.jobs));
            if self.matches.get_flag("array") {
                part = part.into_iter().flat_map(for_each_task).collect();
            }
            if outcome.is_ok() {
                outcome = each(&part);
            }
        })?;
        if !found_any && let Some(user) = options::unknown_user(&self.selection.filter.users) {
            bail!("Invalid user id: {user}");
        }
        outcome
    }

    fn format(&self) -> String {
        let picked = [("brief", BRIEF_FORMAT), ("long", LONG_FORMAT)]
            .map(|(flag, format)| if self.matches.get_flag(flag) { format } else { "" });
        match [&selection::joined(&self.matches, "format"), picked[0], picked[1]].join(",") {
            empty if empty == ",," => std::env::var("SACCT_FORMAT").unwrap_or(DEFAULT_FORMAT.into()),
            given => given,
        }
    }

    /// Not where only its steps are named.
    fn names_job(&self, line: &Record) -> bool {
        let named = &self.selection.named;
        named.is_empty()
            || self.matches.get_flag("allocations")
            || named.iter().any(|(job, step)| step.is_none() && job.touches(line.job))
    }

    fn record<'a>(&'a self, history: &'a HistoryView) -> Record<'a> {
        Record { history, job: &history.view.job, step: None, listing: &self.listing }
    }

    fn implicit_steps(&self, history: &HistoryView) -> Vec<(StepId, Step)> {
        if self.matches.get_flag("allocations") { Vec::new() } else { implicit_steps(&history.view.job) }
    }

    fn steps<'a>(
        &'a self,
        history: &'a HistoryView,
        implicit: &'a [(StepId, Step)],
    ) -> impl Iterator<Item = Record<'a>> {
        let numbered = history.steps.iter().filter(|_| !self.matches.get_flag("allocations"));
        let steps = implicit.iter().map(|(id, step)| (*id, step));
        steps
            .chain(numbered.map(|step| (StepId::Numbered(step.number), step)))
            .filter(|(id, _)| names_step(&self.selection.named, &history.view.job, *id))
            .map(|step| Record { step: Some(step), ..self.record(history) })
    }
}

fn for_each_task(history: HistoryView) -> impl Iterator<Item = HistoryView> {
    let mut views = Vec::new();
    arrays::spread(history.view.clone(), &mut views);
    views.into_iter().map(move |view| HistoryView { view, ..history.clone() })
}
