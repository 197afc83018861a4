//! `sstat`: what the tasks of running steps have used so far, asked of their nodes.

use std::ffi::OsString;
use std::process::ExitCode;

use super::attach::ask_node;
use crate::commands::cli;
use crate::commands::table::{self, Cell, Field, Report, Style};
use crate::model::edits::JobFilter;
use crate::model::text::job_ref;
use crate::model::{FailureKind, Job, Name, StepId};
use crate::protocol::client::Client;
use crate::protocol::requests::{Attach, ListJobs};
use crate::protocol::step::{Purpose, TaskSample};

const DEFAULT_FORMAT: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,\
    MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin,\
    ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,\
    MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,\
    TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot";

struct Row {
    label: String,
    tasks: Vec<(Name, TaskSample)>,
    /// `--noconvert`.
    exact: bool,
}

/// Something that is measured of each task, and how it is written.
#[derive(Clone, Copy)]
struct Measure(fn(&TaskSample) -> u64, fn(u64, bool) -> String);

const CPU: Measure = Measure(|task| task.cpu_ms, |ms, _| crate::model::text::duration::long((ms / 1000) as i64));
const RSS: Measure = Measure(|task| task.peak_rss_kb, |kb, exact| scaled(kb, &["K", "M", "G", "T"], exact));
const VIRTUAL: Measure = Measure(|task| task.virtual_kb, RSS.1);
const PAGES: Measure =
    Measure(|task| task.major_faults, |count, exact| scaled(count, &["", "K", "M", "G", "T"], exact));
const READ: Measure = Measure(|task| task.read_bytes, PAGES.1);
const WRITTEN: Measure = Measure(|task| task.written_bytes, PAGES.1);
const GPU_MEMORY: Measure = Measure(|task| task.gpus.map_or(0, |gpus| gpus.peak_memory_mb << 10), RSS.1);
const GPU_USE: Measure =
    Measure(|task| task.gpus.and_then(|it| it.peak_percent).unwrap_or(0).into(), |it, _| it.to_string());
const ENERGY: Measure = Measure(|task| task.gpus.map_or(0, |gpus| gpus.joules), GPU_USE.1);
const TRES_IN: &[(&str, Measure)] = &[
    ("cpu", CPU),
    ("fs/disk", READ),
    ("gres/gpumem", GPU_MEMORY),
    ("gres/gpuutil", GPU_USE),
    ("mem", RSS),
    ("pages", PAGES),
    ("vmem", VIRTUAL),
];
const TRES_OUT: &[(&str, Measure)] = &[("fs/disk", WRITTEN)];

/// How the tasks' measures become one value.
#[derive(Clone, Copy)]
enum Of {
    Average,
    Total,
    Max(Part),
    Min(Part),
}

#[derive(Clone, Copy)]
enum Part {
    Value,
    Node,
    Task,
}

const FIELDS: &[Field<Row>] = {
    use Of::*;
    use Part::*;
    type F = Field<Row>;
    &[
        F::new("AveCPU", |row| row.one(CPU, Average)),
        F::fixed("AveCPUFreq", "0"),
        F::new("AveDiskRead", |row| row.one(READ, Average)).width(12),
        F::new("AveDiskWrite", |row| row.one(WRITTEN, Average)).width(12),
        F::new("AvePages", |row| row.one(PAGES, Average)),
        F::new("AveRSS", |row| row.one(RSS, Average)),
        F::new("AveVMSize", |row| row.one(VIRTUAL, Average)),
        F::new("ConsumedEnergy", |row| row.one(ENERGY, Total)).width(14),
        F::new("ConsumedEnergyRaw", |row| row.one(ENERGY, Total)).width(17),
        F::new("JobID", |row| row.label.clone().into()).width(-12),
        F::new("MaxDiskRead", |row| row.one(READ, Max(Value))).width(12),
        F::new("MaxDiskReadNode", |row| row.one(READ, Max(Node))).width(15),
        F::new("MaxDiskReadTask", |row| row.one(READ, Max(Task))).width(15),
        F::new("MaxDiskWrite", |row| row.one(WRITTEN, Max(Value))).width(12),
        F::new("MaxDiskWriteNode", |row| row.one(WRITTEN, Max(Node))).width(16),
        F::new("MaxDiskWriteTask", |row| row.one(WRITTEN, Max(Task))).width(16),
        F::new("MaxPages", |row| row.one(PAGES, Max(Value))).width(8),
        F::new("MaxPagesNode", |row| row.one(PAGES, Max(Node))).width(12),
        F::new("MaxPagesTask", |row| row.one(PAGES, Max(Task))).width(14),
        F::new("MaxRSS", |row| row.one(RSS, Max(Value))),
        F::new("MaxRSSNode", |row| row.one(RSS, Max(Node))),
        F::new("MaxRSSTask", |row| row.one(RSS, Max(Task))),
        F::new("MaxVMSize", |row| row.one(VIRTUAL, Max(Value))),
        F::new("MaxVMSizeNode", |row| row.one(VIRTUAL, Max(Node))).width(14),
        F::new("MaxVMSizeTask", |row| row.one(VIRTUAL, Max(Task))).width(14),
        F::new("MinCPU", |row| row.one(CPU, Min(Value))),
        F::new("MinCPUNode", |row| row.one(CPU, Min(Node))),
        F::new("MinCPUTask", |row| row.one(CPU, Min(Task))),
        F::new("Nodelist", |row| Cell::hosts(row.tasks.chunk_by(|a, b| a.0 == b.0).map(|same| &same[0].0), ""))
            .width(20),
        F::new("NTasks", |row| Cell::Number(row.tasks.len() as i64)).width(8),
        F::new("Pids", Row::pids).width(20),
        F::fixed("ReqCPUFreq", "Unknown"),
        F::fixed("ReqCPUFreqMin", "Unknown").width(13),
        F::fixed("ReqCPUFreqMax", "Unknown").width(13),
        F::fixed("ReqCPUFreqGov", "Unknown").width(13),
        F::new("TRESUsageInAve", |row| row.all(TRES_IN, Average)).width(14),
        F::new("TRESUsageInMax", |row| row.all(TRES_IN, Max(Value))).width(14),
        F::new("TRESUsageInMaxNode", |row| row.all(TRES_IN, Max(Node))).width(18),
        F::new("TRESUsageInMaxTask", |row| row.all(TRES_IN, Max(Task))).width(18),
        F::new("TRESUsageInMin", |row| row.all(TRES_IN, Min(Value))).width(14),
        F::new("TRESUsageInMinNode", |row| row.all(TRES_IN, Min(Node))).width(18),
        F::new("TRESUsageInMinTask", |row| row.all(TRES_IN, Min(Task))).width(18),
        F::new("TRESUsageInTot", |row| row.all(TRES_IN, Total)).width(14),
        F::new("TRESUsageOutAve", |row| row.all(TRES_OUT, Average)).width(15),
        F::new("TRESUsageOutMax", |row| row.all(TRES_OUT, Max(Value))).width(15),
        F::new("TRESUsageOutMaxNode", |row| row.all(TRES_OUT, Max(Node))).width(19),
        F::new("TRESUsageOutMaxTask", |row| row.all(TRES_OUT, Max(Task))).width(19),
        F::new("TRESUsageOutMin", |row| row.all(TRES_OUT, Min(Value))).width(15),
        F::new("TRESUsageOutMinNode", |row| row.all(TRES_OUT, Min(Node))).width(19),
        F::new("TRESUsageOutMinTask", |row| row.all(TRES_OUT, Min(Task))).width(19),
        F::new("TRESUsageOutTot", |row| row.all(TRES_OUT, Total)).width(15),
    ]
};

pub fn describe() -> clap::Command {
    cli::command("sstat", "Show what running steps have used so far")
        .arg(cli::option("jobs", 'j', "JOB[.STEP],...", "The steps to show; a job alone is its first running step"))
        .arg(cli::flag("allsteps", 'a', "Show every running step of a job"))
        .arg(
            cli::option("format", 'o', "FIELDS", "The fields to print").alias("fields").action(clap::ArgAction::Append),
        )
        .arg(cli::flag("helpformat", 'e', "List the fields"))
        .arg(cli::flag("pidformat", 'i', "Show each step's processes"))
        .arg(cli::flag("noconvert", None, "Do not scale sizes to larger units"))
        .arg(cli::flag("verbose", 'v', "Accepted, with no effect"))
        .args(Style::options())
        .arg(clap::Arg::new("job").value_name("JOB[.STEP],...").help("The same as --jobs"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    if matches.get_flag("helpformat") {
        table::print(&table::in_columns(FIELDS.iter().map(|field| field.name), 20, 4))?;
        return Ok(ExitCode::SUCCESS);
    }
    let Some(named) = matches.get_one::<String>("jobs").or(matches.get_one("job")) else {
        anyhow::bail!("You didn't give me any jobs to stat.");
    };
    let chosen = matches.get_many::<String>("format").map(|parts| Vec::from_iter(parts.cloned()).join(","));
    let usual = if matches.get_flag("pidformat") { "JobID,Nodelist,Pids" } else { DEFAULT_FORMAT };
    let report = Report::new(FIELDS, chosen.as_deref().unwrap_or(usual), Style::from_matches(&matches))?;
    let (mut client, mut rows) = (Client::default(), Vec::new());
    for (reference, step) in job_ref::parse_list(named)? {
        let filter = JobFilter { jobs: vec![reference.clone()], ..JobFilter::default() };
        let views = match client.list(ListJobs { filter, with_ended: false, with_hidden: true }) {
            Err(failure) if failure.kind == FailureKind::NoSuchJob => Vec::new(),
            views => views?,
        };
        let job = views.iter().map(|view| &view.job).find(|job| reference.tasks.is_some() || job.id == reference.id);
        let steps = job.map(|job| choose_steps(job, step, matches.get_flag("allsteps"))).unwrap_or_default();
        if steps.is_empty() {
            cli::error("sstat", format_args!("no steps running for job {reference}"));
        }
        for (job, (step, nodes)) in job.into_iter().cycle().zip(steps) {
            let tasks = measure(job, step, nodes)?;
            rows.push(Row { label: format!("{}.{step}", job.id), tasks, exact: matches.get_flag("noconvert") });
        }
    }
    report.print(rows)?;
    Ok(ExitCode::SUCCESS)
}

/// With their nodes. A job without a numbered step is shown by its script.
fn choose_steps(job: &Job, wanted: Option<StepId>, all: bool) -> Vec<(StepId, Vec<Name>)> {
    let Some(run) = job.active() else { return Vec::new() };
    let names = |grants: &[crate::model::Grant]| {
        Vec::from_iter(grants.iter().filter(|grant| !grant.finished).map(|grant| grant.node.clone()))
    };
    let batch = job.has_script().then(|| (StepId::Batch, names(&run.nodes[..1])));
    let numbered = run.steps.iter().map(|step| (StepId::Numbered(step.number), names(&step.nodes)));
    match wanted {
        None if !all => numbered.chain(batch).take(1).collect(),
        _ => {
            batch.into_iter().chain(numbered).filter(|(step, _)| wanted.is_none_or(|wanted| wanted == *step)).collect()
        }
    }
}

fn measure(job: &Job, step: StepId, nodes: Vec<Name>) -> anyhow::Result<Vec<(Name, TaskSample)>> {
    let mut tasks = Vec::new();
    for node in nodes {
        let samples =
            ask_node::<TaskSample>(Attach { node: node.clone(), attempt: job.attempt(), step }, Purpose::Sample);
        let samples = samples.map_err(|error| error.context(format!("cannot ask {node} about {}.{step}", job.id)))?;
        tasks.extend(samples.into_iter().map(|sample| (node.clone(), sample)));
    }
    Ok(tasks)
}

impl Row {
    fn text(&self, Measure(of_task, write): Measure, of: Of) -> String {
        let total = || self.tasks.iter().map(|(_, task)| of_task(task)).sum::<u64>();
        let (extreme, part) = match of {
            Of::Average => return write(total() / self.tasks.len().max(1) as u64, self.exact),
            Of::Total => return write(total(), self.exact),
            Of::Max(part) => (self.tasks.iter().rev().max_by_key(|(_, task)| of_task(task)), part),
            Of::Min(part) => (self.tasks.iter().min_by_key(|(_, task)| of_task(task)), part),
        };
        extreme.map_or_else(String::new, |(node, task)| match part {
            Part::Value => write(of_task(task), self.exact),
            Part::Node => node.to_string(),
            Part::Task => task.rank.to_string(),
        })
    }

    fn one(&self, measure: Measure, of: Of) -> Cell<'_> {
        self.text(measure, of).into()
    }

    fn all(&self, measures: &[(&str, Measure)], of: Of) -> Cell<'_> {
        let gpus = || self.tasks.iter().filter_map(|(_, task)| task.gpus);
        let known = measures.iter().filter(|(name, _)| match *name {
            "gres/gpumem" => gpus().next().is_some(),
            "gres/gpuutil" => gpus().any(|gpus| gpus.peak_percent.is_some()),
            _ => true,
        });
        Vec::from_iter(known.map(|(name, measure)| format!("{name}={}", self.text(*measure, of)))).join(",").into()
    }

    fn pids(&self) -> Cell<'_> {
        Vec::from_iter(self.tasks.iter().flat_map(|(_, task)| &task.pids).map(i32::to_string)).join(",").into()
    }
}

/// As Slurm scales: only as far as that loses nothing.
fn scaled(mut amount: u64, units: &[&str], exact: bool) -> String {
    let mut units = units.iter();
    let mut unit = units.next().filter(|_| amount > 0);
    while !exact && amount >= 1024 && amount.is_multiple_of(1024) && units.len() > 0 {
        (amount, unit) = (amount / 1024, units.next());
    }
    format!("{amount}{}", unit.unwrap_or(&""))
}
