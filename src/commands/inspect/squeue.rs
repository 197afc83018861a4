//! `squeue`: the jobs that wait or run, and their steps.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;
use clap::ArgMatches;
use clap::parser::ValueSource;

use super::arrays;
use super::cells::NULL;
use super::job_row::{JobRow, Listing};
use super::options::{self, Format, failed, refusal};
use super::step_fields::StepRow;
use super::summary_fields::{self, SummaryRow};
use crate::commands::cli::{self, flag, option};
use crate::commands::flags::{self, Listed, no_effect};
use crate::commands::host;
use crate::commands::table::{self, Field, Layout, Notation, Order, Sheet, json};
use crate::model::edits::JobFilter;
use crate::model::text::{hostlist, job_ref};
use crate::model::{Failure, FailureKind, JobId, JobRef, JobState, Name, StepId, Timestamp};
use crate::protocol::client::Client;
use crate::protocol::guard::is_request_too_new;
use crate::protocol::requests::{ListJobs, ListNodes, ListQueue, ListStarts, Ping};
use crate::protocol::views::{JobView, Queued, Summaries};

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const DEFAULT_ORDER: &str = "P,t,-p";

/// The options that pick a format and an order, of which the first that is given wins.
const LAYOUTS: [(&str, &str, &str); 4] = [
    ("steps", "%.15i %.8j %.9P %.8u %.9M %N", "P,i"),
    ("start", "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R", "S,i"),
    ("only-job-state", "%.18i %.2t", DEFAULT_ORDER),
    ("long", "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R", DEFAULT_ORDER),
];

const LISTED: &[Listed] = &[
    Listed::Flag("all", "all"),
    Listed::Flag("array", "array"),
    Listed::Flag("federation", "federation"),
    Listed::Value("format", "format", NULL),
    Listed::Value("iterate", "iterate", "0"),
    Listed::Value("jobs", "jobs", NULL),
    Listed::Value("licenses", "licenses", NULL),
    Listed::Flag("local", "local"),
    Listed::Value("names", "name", NULL),
    Listed::Value("nodes", "nodelist", ""),
    Listed::Flag("only_job_state", "only-job-state"),
    Listed::Value("partitions", "partition", NULL),
    Listed::Flag("priority", "priority"),
    Listed::Value("reservation", "reservation", NULL),
    Listed::Flag("sibling", "sibling"),
    Listed::Value("sort", "sort", NULL),
    Listed::Value("states", "states", NULL),
    Listed::Value("steps", "steps", NULL),
    Listed::Value("users", "user", NULL),
];

pub fn describe() -> clap::Command {
    let optional = |arg: clap::Arg| arg.allow_hyphen_values(false).num_args(0..=1).default_missing_value("");
    cli::command("squeue", "Show the jobs that wait or run")
        .args(options::formats())
        .args([
            option("account", 'A', "ACCOUNTS", "Only the jobs of these accounts").alias("accounts"),
            flag("all", 'a', "Also the jobs in hidden partitions").overrides_with("hide"),
            flag("array", 'r', "A line for each task of an array"),
            flag("expand-patterns", None, "Fill in the patterns of StdIn, StdOut and StdErr"),
            flag("hide", None, "Not the jobs in hidden partitions"),
            optional(option("jobs", 'j', "JOBS", "Only these jobs, such as 7,9_2")),
            option("licenses", 'L', "NAMES", "Only the jobs that ask for these licences"),
            flag("long", 'l', "Also the state's full name and the time limit"),
            flag("me", None, "Only your own jobs").overrides_with("user"),
            option("name", 'n', "NAMES", "Only the jobs of these names").alias("names"),
            flag("noconvert", None, "Print sizes in megabytes"),
            option("nodelist", 'w', "NODES", "Only the jobs on these nodes").aliases(["node", "nodes"]),
            flag("notme", None, "Only other users' jobs"),
            flag("only-job-state", None, "Only each job's id and state"),
            option("partition", 'p', "PARTITIONS", "Only the jobs in these partitions").alias("partitions"),
            flag("priority", 'P', "A line for each partition that a job waits in"),
            option("qos", 'q', "NAMES", "Only the jobs with these QOS"),
            option("reservation", 'R', "NAMES", "Only the jobs in these reservations"),
            option("sort", 'S', "FIELDS", "Sort by these letters of --format; a minus reverses [default: P,t,-p]"),
            flag("start", None, "When and where waiting jobs are expected to start"),
            option("states", 't', "STATES", "Only the jobs in these states, or `all`"),
            optional(option("steps", 's', "STEPS", "Show steps: all, or those such as 7.0")),
            option("user", 'u', "USERS", "Only the jobs of these users").alias("users"),
            flags::clusters(),
            options::iterate(),
            flags::verbose("First list the options"),
            no_effect("federation", None),
            no_effect("local", None),
            no_effect("sibling", None),
        ])
        .args(json::options())
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let states = || JobState::ALL.iter().map(|state| state.name().to_lowercase()).collect();
    let help = match matches.contains_id("steps") {
        true => options::format_help(&matches, StepRow::FIELDS, states),
        false => options::format_help(&matches, JobRow::FIELDS, states),
    };
    if let Some(help) = help {
        table::print(&help)?;
        return Ok(ExitCode::SUCCESS);
    }
    let query = Query::new(&matches)?;
    if Notation::chosen(&matches).is_none() {
        flags::list_if_verbose(&matches, LISTED, 11)?;
    }
    let mut client = Client::default();
    options::repeat(&matches, || query.show(&mut client))
}

struct Query<'m> {
    matches: &'m ArgMatches,
    filter: JobFilter,
    all_states: bool,
    format: Format,
    order: String,
    /// What `--jobs` and `--steps` name.
    named: Vec<(JobRef, Option<StepId>)>,
}

/// How much is fetched of a job that merely waits.
#[derive(Clone, Copy)]
enum Detail {
    Whole,
    Summary { with_gres: bool },
}

/// Some of an answer.
#[derive(Default)]
struct Part {
    views: Vec<JobView>,
    waiting: Vec<Summaries>,
}

impl Part {
    fn whole(views: Vec<JobView>) -> Self {
        Self { views, waiting: Vec::new() }
    }

    fn of(queued: Vec<Queued>) -> Self {
        let mut part = Self::default();
        for each in queued {
            match each {
                Queued::Whole(view) => part.views.push(view),
                Queued::Waiting(waiting) => part.waiting.push(waiting),
            }
        }
        part
    }
}

impl<'m> Query<'m> {
    fn new(matches: &'m ArgMatches) -> anyhow::Result<Self> {
        let text = |option, variable| options::text(matches, option, variable).unwrap_or_default();
        let list = |option, variable| options::names(&text(option, Some(variable)));
        let ids = [text("jobs", None), text("steps", None)].join(" ");
        let named = match ids.trim() {
            "" => Vec::new(),
            ids => job_ref::parse_list(ids).map_err(|error| refusal(format!("Invalid job id: {ids}"), error))?,
        };
        let states = list("states", "SQUEUE_STATES");
        let all_states = states.iter().any(|state| state.eq_ignore_ascii_case("all"));
        let filter = JobFilter {
            jobs: named.iter().map(|(job, _)| job.clone()).collect(),
            users: match matches.get_flag("me") {
                true => vec![nix::unistd::geteuid().to_string().into()],
                false => list("user", "SQUEUE_USERS"),
            },
            names: list("name", "SQUEUE_NAMES"),
            partitions: list("partition", "SQUEUE_PARTITION"),
            accounts: options::names(&text("account", Some("SQUEUE_ACCOUNT")).to_lowercase()),
            qos: options::names(&text("qos", Some("SQUEUE_QOS")).to_lowercase()),
            reservations: options::names(&text("reservation", None)),
            licenses: list("licenses", "SQUEUE_LICENSES"),
            nodes: matches.get_one::<String>("nodelist").map_or(Ok(Vec::new()), |nodes| hostlist::expand(nodes))?,
            states: match states.as_slice() {
                _ if all_states => Vec::new(),
                [] if matches.get_flag("start") => vec![JobState::Pending],
                states => states.iter().map(|state| parse_state(state)).collect::<Result<_, _>>()?,
            },
            ..JobFilter::default()
        };
        let (format, order) = format_and_order(matches);
        Ok(Self { matches, filter, all_states, format, order, named })
    }

    fn show(&self, client: &mut Client) -> anyhow::Result<()> {
        let matches = self.matches;
        let named_cluster = flags::named_cluster(client, matches)?;
        let notation = Notation::chosen(matches);
        let shows_cluster = matches!(&self.format, Format::Names(names) if names.to_lowercase().contains("cluster"));
        let listing = Listing {
            now: host::now(),
            parser: json::Parser::default(),
            cluster: if notation.is_some() || shows_cluster { client.ask(Ping)?.cluster } else { Name::default() },
            in_megabytes: matches.get_flag("noconvert"),
            expand_patterns: matches.get_flag("expand-patterns"),
        };
        if let Some(notation) = notation {
            self.print_document(client, &listing, notation)
        } else if matches.contains_id("steps") {
            self.print(client, StepRow::FIELDS, named_cluster, |part, sheet| {
                let (layout, order) =
                    (self.format.layout(StepRow::FIELDS), Order::parse(StepRow::FIELDS, &self.order)?);
                StepRow::running(&part.views, &self.named, &listing)
                    .iter()
                    .for_each(|row| sheet.add(&layout, &order, row, ()));
                Ok(())
            })
        } else {
            self.print(client, JobRow::FIELDS, named_cluster, |part, sheet| {
                let (layout, order) = (self.format.layout(JobRow::FIELDS), Order::parse(JobRow::FIELDS, &self.order)?);
                for view in &part.views {
                    sheet.add(&layout, &order, &JobRow::new(view, &listing), tie_break(view, listing.now));
                }
                part.waiting.iter().try_for_each(|waiting| add_waiting(sheet, &layout, &order, waiting, &listing))
            })
        }
    }

    fn print_document(&self, client: &mut Client, listing: &Listing, notation: Notation) -> anyhow::Result<()> {
        let of_steps = self.matches.contains_id("steps");
        let views = self.fetch_with_parents(client)?;
        if of_steps {
            let rows = StepRow::running(&views, &self.named, listing);
            return Ok(notation.print_list("steps", rows.iter().map(|row| json::object(StepRow::FIELDS, row)))?);
        }
        Ok(notation.print_list("jobs", views.iter().map(|view| JobRow::new(view, listing)))?)
    }

    /// `lay_out` adds the lines of each part of the answer. Its rows borrow from that part, so it has its own layout.
    fn print<R, T: Ord + Default>(
        &self,
        client: &mut Client,
        fields: &[Field<R>],
        cluster: Option<Name>,
        lay_out: impl Fn(&Part, &mut Sheet<T>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (layout, order) = (self.format.layout(fields).warn("squeue", fields), Order::parse(fields, &self.order)?);
        let mut sheet = Sheet::default();
        let used = || layout.fields().chain(order.fields()).map(|field| field.name);
        // One job is answered at once, and whole.
        let detail = if self.matches.contains_id("steps") || self.named.len() == 1 || !used().all(summary_fields::has) {
            Detail::Whole
        } else {
            Detail::Summary { with_gres: used().any(|name| summary_fields::gres_per(name).is_some()) }
        };
        if used().any(|name| name == "Dependency") {
            lay_out(&Part::whole(self.fetch_with_parents(client)?), &mut sheet)?;
        } else {
            self.fetch(client, detail, |part| lay_out(&part, &mut sheet))?;
        }
        options::print_preamble(self.matches, cluster.as_ref())?;
        if flags::is_verbose(self.matches) {
            table::print(&format!("last_update_time={} records={}\n", host::now().0, sheet.line_count()))?;
        }
        Ok(sheet.print(if self.matches.get_flag("noheader") { String::new() } else { layout.header() }, &order)?)
    }

    /// All the jobs at once, with the arrays among their parents marked.
    fn fetch_with_parents(&self, client: &mut Client) -> anyhow::Result<Vec<JobView>> {
        let mut views = Vec::new();
        self.fetch(client, Detail::Whole, |part| {
            views.extend(part.views);
            Ok(())
        })?;
        arrays::star_parents(client, &mut views);
        Ok(views)
    }

    /// Hands on the jobs as they arrive, but the waiting tasks of arrays last and together.
    fn fetch(
        &self,
        client: &mut Client,
        detail: Detail,
        mut each: impl FnMut(Part) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let matches = self.matches;
        let with_hidden = options::is_set(matches, "all", "SQUEUE_ALL") && !matches.get_flag("hide");
        let request = ListJobs { filter: self.filter.clone(), with_ended: self.all_states, with_hidden };
        let left_out = matches.get_flag("notme").then(|| nix::unistd::geteuid().as_raw());
        let by_partition = options::is_set(matches, "priority", "SQUEUE_PRIORITY");
        let (mut waiting_tasks, mut found_any, mut outcome) = (Vec::new(), false, Ok(()));
        let mut take = |Part { mut views, waiting }| {
            found_any |= !views.is_empty() || waiting.iter().any(|waiting| !waiting.jobs.is_empty());
            views.retain(|view| Some(view.job.owner.uid) != left_out);
            if by_partition {
                views = views.iter().flat_map(|view| in_each_partition(view, &self.filter.partitions)).collect();
            }
            views.iter_mut().for_each(|view| arrays::narrow(view, &self.filter.jobs));
            waiting_tasks.extend(views.extract_if(.., |view| view.job.array.is_some() && view.job.is_pending()));
            if outcome.is_ok() {
                outcome = each(Part { views, waiting });
            }
        };
        let special = match detail {
            _ if matches.get_flag("start") => {
                Some(client.stream(ListStarts(request.clone()), |views| take(Part::whole(views))))
            }
            Detail::Summary { with_gres } if left_out.is_none() => {
                Some(client.stream(ListQueue { jobs: request.clone(), with_gres }, |queued| take(Part::of(queued))))
            }
            _ => None,
        };
        // An older controller has only whole jobs to show, with the starts that are booked.
        let streamed = special
            .filter(|streamed| !streamed.as_ref().is_err_and(is_request_too_new))
            .unwrap_or_else(|| client.stream(request, |views| take(Part::whole(views))));
        match streamed {
            Err(failure) if failure.kind == FailureKind::NoSuchJob && matches.contains_id("steps") => {}
            streamed => streamed.map_err(failed("slurm_load_jobs error"))?,
        }
        if !found_any {
            self.check_names(client)?;
        }
        if options::is_set(matches, "array", "SQUEUE_ARRAY") {
            std::mem::take(&mut waiting_tasks).into_iter().for_each(|view| arrays::spread(view, &mut waiting_tasks));
        } else if Notation::chosen(matches).is_none() {
            arrays::rejoin(&mut waiting_tasks);
        }
        outcome.and_then(|()| each(Part::whole(waiting_tasks)))
    }

    /// A misspelt name finds nothing, so names are looked up only then.
    fn check_names(&self, client: &mut Client) -> anyhow::Result<()> {
        if let Some(user) = options::unknown_user(&self.filter.users) {
            cli::error("squeue", format_args!("Invalid user: {user}"));
        }
        if !self.filter.nodes.is_empty() {
            let nodes = client.ask(ListNodes)?.nodes;
            let is_unknown = |name: &&Name| !nodes.is_empty() && nodes.iter().all(|node| node.spec.name != **name);
            if let Some(name) = self.filter.nodes.iter().find(is_unknown) {
                return Err(refusal(format!("Invalid node name {name}"), "`sinfo -N` lists the nodes").into());
            }
        }
        Ok(())
    }
}

fn format_and_order(matches: &ArgMatches) -> (Format, String) {
    let picked = LAYOUTS.iter().find(|(option, ..)| matches.value_source(option) == Some(ValueSource::CommandLine));
    let (format, order) = picked.map_or((DEFAULT_FORMAT, DEFAULT_ORDER), |&(_, format, order)| (format, order));
    (
        Format::chosen("squeue", matches, picked.is_some()).unwrap_or_else(|| Format::Letters(format.into())),
        options::text(matches, "sort", "SQUEUE_SORT").unwrap_or_else(|| order.into()),
    )
}

fn add_waiting<R>(
    sheet: &mut Sheet<Tie>,
    layout: &Layout<R>,
    order: &Order<R>,
    waiting: &Summaries,
    listing: &Listing,
) -> anyhow::Result<()> {
    let stencil = |group| {
        let shown = |field: &Field<R>| summary_fields::shown(field.name, group, listing);
        sheet.stencil(layout, order, shown, |field| summary_fields::ranked(field.name, group, listing))
    };
    let stencils = Vec::from_iter(waiting.groups.iter().map(stencil));
    for job in &waiting.jobs {
        let stencil = stencils.get(job.group as usize).and_then(Option::as_ref);
        let found = stencil.zip(waiting.names.get(job.name as usize));
        let (stencil, name) =
            found.with_context(|| format!("the controller's answer has too little of job {}", job.id))?;
        sheet.fill_in(stencil, &SummaryRow { job, name }, without_start(job.id, u32::MAX));
    }
    Ok(())
}

/// Slurm's order beneath any sort: the latest start first, and then the jobs without one, the newest first.
type Tie = (Reverse<Timestamp>, u32, u32);

fn tie_break(view: &JobView, now: Timestamp) -> Tie {
    let within = view.job.task().or(view.job.component().map(|component| component.offset));
    let (family, task) = (view.job.family(), within.unwrap_or(u32::MAX));
    view.start(now).map_or(without_start(family, task), |start| (Reverse(start), family.0, task))
}

fn without_start(family: JobId, task: u32) -> Tie {
    (Reverse(Timestamp(i64::MIN)), !family.0, task)
}

fn in_each_partition(view: &JobView, wanted: &[Name]) -> Vec<JobView> {
    let partitions = view.job.partitions().iter().filter(|name| wanted.is_empty() || wanted.contains(name));
    let only_in = |partition: &Name| {
        let mut view = view.clone();
        Arc::make_mut(&mut Arc::make_mut(&mut view.job).spec).partitions = [partition.clone()].into();
        view
    };
    partitions.map(only_in).collect()
}

fn parse_state(word: &str) -> Result<JobState, Failure> {
    JobState::parse(word)
        .ok_or_else(|| refusal(format!("Invalid job state specified: {word}"), "`squeue --helpstate` lists the states"))
}
