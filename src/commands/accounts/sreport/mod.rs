//! `sreport`: who used how much in a period, worked out from the jobs' history.

mod lines;
mod page;
mod request;
mod reservations;
mod sizes;

use std::ffi::OsString;
use std::process::ExitCode;

use self::lines::Books;
use self::request::{Kind, Request, Unit};
use self::sizes::Sizes;
use super::{ask, words};
use crate::commands::cli::{self, option};
use crate::commands::flags::{self, no_effect};
use crate::commands::table::{self, Style};
use crate::commands::{help, host, terminal};
use crate::model::{Failure, Job};
use crate::protocol::accounts::AccountsQuery;
use crate::protocol::client::Client;
use crate::protocol::requests::{ListHistory, ListNodes};

const REPORTS: &str = "\
Valid <COMMAND> values are:
  cluster Utilization                 how much of the cluster was allocated and idle
  cluster AccountUtilizationByUser    the tree of accounts and their users; Tree indents it
  cluster AccountUtilizationByQOS     the tree of accounts, and the QOS that their jobs had
  cluster UserUtilizationByAccount    each user in each account, the greatest first
  cluster UserUtilizationByWckey      each user with each --wckey, the greatest first
  cluster WCKeyUtilizationByUser      each --wckey and its users
  user TopUsage                       the TopCount=10 greatest users; Group joins their accounts
  job SizesByAccount                  accounts by the CPUs of their jobs: Grouping=50,250 or Grouping=individual;
                                      FlatView, AcctAsParent, PrintJobCount, and Partitions=, Nodes=, Jobs=, GID=
  job SizesByAccountAndWckey          the same, for each --wckey of an account
  job SizesByWckey                    the same, for each --wckey
  reservation Utilization             how much jobs used of each reservation that still exists; Names=, Nodes=
  version, help

Each report takes Start=TIME and End=TIME (yesterday, by default), Accounts=LIST, Users=LIST, Wckeys=LIST, QOS=LIST
and Format=FIELDS. With no command, commands are read from standard input, where parsable, parsable2, nonparsable
and `time UNIT` apply to the reports after them.";

#[derive(Clone, Copy)]
enum Verb {
    Report,
    Delimit { trailing: bool },
    Align,
    Time,
    Help,
    Version,
    Quit,
    Nothing,
}

const VERBS: &[(&str, Verb)] = &[
    ("cluster", Verb::Report),
    ("user", Verb::Report),
    ("job", Verb::Report),
    ("reservation", Verb::Report),
    ("parsable", Verb::Delimit { trailing: true }),
    ("parsable2", Verb::Delimit { trailing: false }),
    ("nonparsable", Verb::Align),
    ("time", Verb::Time),
    ("help", Verb::Help),
    ("version", Verb::Version),
    ("quit", Verb::Quit),
    ("exit", Verb::Quit),
    ("quiet", Verb::Nothing),
    ("verbose", Verb::Nothing),
];

pub fn describe() -> clap::Command {
    cli::command("sreport", "Report how much accounts and users used in a period")
        .args([
            option("time", 't', "UNIT", "Seconds, Minutes (the default), Hours, Percent, SecPer, MinPer or HourPer"),
            option("tres", 'T', "LIST", "Report these resources, or ALL, instead of CPUs"),
            no_effect("all_clusters", 'a'),
            no_effect("quiet", 'Q'),
            no_effect("local", None),
            flags::words("COMMAND", "The report and its options"),
        ])
        .args(Style::options())
        .args([flags::never_verbose(), flags::clusters()])
        .after_help(REPORTS)
}

struct Reporter {
    client: Client,
    style: Style,
    unit: Unit,
    /// `--tres`.
    resources: Option<String>,
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let mut reporter = Reporter {
        client: Client::default(),
        style: Style::from_matches(&matches),
        unit: Unit::parse(matches.get_one::<String>("time").map_or("Minutes", String::as_str))?,
        resources: matches.get_one::<String>("tres").cloned().or_else(|| std::env::var("SREPORT_TRES").ok()),
    };
    flags::named_cluster(&mut reporter.client, &matches)?;
    match matches.get_many::<String>("words") {
        Some(words) => reporter.obey(&words.cloned().collect::<Vec<_>>()),
        None => {
            let quits = |word: &str| matches!(words::lookup(VERBS.iter().copied(), word), Some(Verb::Quit));
            terminal::converse("sreport", quits, |words| reporter.obey(words))
        }
    }
}

impl Reporter {
    fn obey(&mut self, words: &[String]) -> anyhow::Result<ExitCode> {
        let Some((verb, rest)) = words.split_first() else { return Ok(ExitCode::SUCCESS) };
        match words::choose(VERBS, verb, "kind of report")? {
            Verb::Report => self.report(words)?,
            Verb::Delimit { trailing } => (self.style.delimiter, self.style.trailing) = (Some("|".into()), trailing),
            Verb::Align => self.style.delimiter = None,
            Verb::Time => self.unit = Unit::parse(rest.first().map_or("", String::as_str))?,
            Verb::Help => table::print(&help::page(&mut describe()))?,
            Verb::Version => table::print(&format!("slurm {}\n", cli::SLURM_VERSION))?,
            Verb::Quit | Verb::Nothing => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    fn report(&mut self, words: &[String]) -> anyhow::Result<()> {
        let (now, style, client) = (host::now(), self.style.clone(), &mut self.client);
        let mut request = Request::parse(words, self.unit, self.resources.as_deref(), now)?;
        flags::check_cluster(client, &request.clusters)?;
        let view = ask(client, AccountsQuery::Directory)?;
        request.settle_resources(&view)?;
        match request.kind {
            Kind::JobSizes(by) => {
                let mut sizes = Sizes::new(&request, by, &view, now);
                each_job(client, &request, |job| sizes.enter(job))?;
                sizes.print(style)
            }
            Kind::Usage(breakdown) => {
                let mut books = Books::new(&request, breakdown, now);
                each_job(client, &request, |job| books.enter(job))?;
                let capacity: Vec<_> = client.ask(ListNodes)?.nodes.into_iter().map(|node| node.configured).collect();
                page::print(&request, breakdown, &books.lines(&view, &capacity), style)
            }
            Kind::Reservations => reservations::print(client, &request, &view.cluster, style, now),
        }
    }
}

fn each_job(client: &mut Client, request: &Request, mut enter: impl FnMut(&Job)) -> Result<(), Failure> {
    let (since, until) = (Some(request.start), Some(request.end));
    let history = ListHistory { filter: request.filter.clone(), since, until, all_attempts: true, with_steps: false };
    client.stream(history, |part| part.iter().for_each(|record| enter(&record.view.job)))
}
