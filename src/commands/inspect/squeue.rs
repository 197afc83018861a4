//! `squeue`: the jobs that wait or run, and their steps.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgMatches;

use super::arrays;
use super::job_row::{JobRow, Listing};
use super::options::{self, failed, no_effect, refusal};
use super::step_fields::StepRow;
use crate::commands::cli::{self, flag, option};
use crate::commands::table::{self, Field, Layout, Order, json};
use crate::model::edits::JobFilter;
use crate::model::text::{hostlist, job_ref};
use crate::model::{Failure, FailureKind, JobRef, JobState, Name, StepId, Timestamp};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListJobs, ListNodes, Ping};
use crate::protocol::views::JobView;

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const STEP_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";

/// The flags that pick a layout, of which the first that is given wins.
const LAYOUTS: [(&str, &str); 3] = [
    ("start", "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"),
    ("only-job-state", "%.18i %.2t"),
    ("long", "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"),
];

pub fn describe() -> clap::Command {
    let optional = |arg: clap::Arg| arg.allow_hyphen_values(false).num_args(0..=1).default_missing_value("");
    cli::command("squeue", "Show the jobs that wait or run").args(options::formats()).args([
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
        json::option(),
        options::clusters(),
        options::iterate(),
        options::verbose(),
        no_effect("federation", None),
        no_effect("local", None),
        no_effect("sibling", None),
    ])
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
    let mut client = Client::default();
    options::repeat(&matches, || query.show(&mut client))
}

struct Query<'m> {
    matches: &'m ArgMatches,
    filter: JobFilter,
    all_states: bool,
    /// What `--jobs` and `--steps` name.
    named: Vec<(JobRef, Option<StepId>)>,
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
        Ok(Self { matches, filter, all_states, named })
    }

    fn show(&self, client: &mut Client) -> anyhow::Result<()> {
        let matches = self.matches;
        let cluster = options::named_cluster(client, matches)?;
        let views = self.fetch(client)?;
        let as_json = matches.contains_id("json");
        let fields = options::text(matches, "Format", "SQUEUE_FORMAT2").unwrap_or_default().to_lowercase();
        let listing = Listing {
            now: options::now(),
            cluster: if as_json || fields.contains("cluster") { client.ask(Ping)?.cluster } else { Name::default() },
            in_megabytes: matches.get_flag("noconvert"),
            expand_patterns: matches.get_flag("expand-patterns"),
        };
        if matches.contains_id("steps") {
            let rows = StepRow::running(&views, &self.named, &listing);
            return match as_json {
                true => Ok(json::print_list("steps", rows.iter().map(|row| json::object(StepRow::FIELDS, row)))?),
                false => self.print(StepRow::FIELDS, &rows, Some(STEP_FORMAT), "P,i", cluster),
            };
        }
        let mut rows: Vec<_> = views.iter().map(|view| JobRow::new(view, &listing)).collect();
        if as_json {
            return Ok(json::print_list("jobs", rows.iter().map(JobRow::json))?);
        }
        rows.sort_by_cached_key(|row| tie_break(row.view, listing.now));
        let picked = LAYOUTS.iter().find(|(flag, _)| matches.get_flag(flag)).map(|(_, format)| *format);
        self.print(JobRow::FIELDS, &rows, picked, if matches.get_flag("start") { "S,i" } else { "P,t,-p" }, cluster)?;
        if !matches.contains_id("iterate") {
            // The process ends next, and freeing a long queue takes as long as printing it.
            std::mem::forget(views);
        }
        Ok(())
    }

    fn fetch(&self, client: &mut Client) -> anyhow::Result<Vec<JobView>> {
        let (matches, filter) = (self.matches, &self.filter);
        let is_specific = !filter.jobs.is_empty() || !filter.partitions.is_empty();
        let with_hidden = !matches.get_flag("hide") && (is_specific || options::is_set(matches, "all", "SQUEUE_ALL"));
        let mut views = match client.list(ListJobs { filter: filter.clone(), with_ended: self.all_states, with_hidden })
        {
            Err(failure) if failure.kind == FailureKind::NoSuchJob && matches.contains_id("steps") => Vec::new(),
            answer => answer.map_err(failed("slurm_load_jobs error"))?,
        };
        if views.is_empty() {
            self.check_names(client)?;
        }
        if matches.get_flag("notme") {
            let me = nix::unistd::geteuid().as_raw();
            views.retain(|view| view.job.owner.uid != me);
        }
        views.iter_mut().for_each(|view| arrays::narrow(view, &filter.jobs));
        if options::is_set(matches, "array", "SQUEUE_ARRAY") {
            std::mem::take(&mut views).into_iter().for_each(|view| arrays::spread(view, &mut views));
        } else if !matches.contains_id("json") {
            arrays::rejoin(&mut views);
        }
        if options::is_set(matches, "priority", "SQUEUE_PRIORITY") {
            views = views.iter().flat_map(|view| in_each_partition(view, &filter.partitions)).collect();
        }
        Ok(views)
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

    fn print<R>(
        &self,
        fields: &[Field<R>],
        rows: &[R],
        picked: Option<&str>,
        default_order: &str,
        cluster: Option<Name>,
    ) -> anyhow::Result<()> {
        let layout = options::chosen_layout("squeue", self.matches, fields, picked.is_some())
            .unwrap_or_else(|| Layout::from_letters(fields, picked.unwrap_or(DEFAULT_FORMAT)));
        let order = options::text(self.matches, "sort", "SQUEUE_SORT");
        let order = Order::parse(fields, order.as_deref().unwrap_or(default_order))?;
        options::print_preamble(self.matches, cluster.as_ref())?;
        Ok(layout.print(!self.matches.get_flag("noheader"), order.sorted(rows))?)
    }
}

/// Slurm's order beneath any sort: the latest start first, and then the jobs without one, the newest first.
fn tie_break(view: &JobView, now: Timestamp) -> impl Ord + use<> {
    let (start, family) = (view.start(now), i64::from(view.job.family().0));
    (Reverse(start), if start.is_some() { family } else { -family }, view.job.task().unwrap_or(u32::MAX))
}

fn in_each_partition(view: &JobView, wanted: &[Name]) -> Vec<JobView> {
    let partitions = view.job.partitions().iter().filter(|name| wanted.is_empty() || wanted.contains(name));
    let only_in = |partition: &Name| {
        let mut view = view.clone();
        Arc::make_mut(&mut Arc::make_mut(&mut view.job).spec).partitions = vec![partition.clone()];
        view
    };
    partitions.map(only_in).collect()
}

fn parse_state(word: &str) -> Result<JobState, Failure> {
    JobState::parse(word)
        .ok_or_else(|| refusal(format!("Invalid job state specified: {word}"), "`squeue --helpstate` lists the states"))
}
