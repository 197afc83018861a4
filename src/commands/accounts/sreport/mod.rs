//! `sreport`: who used how much in a period, worked out from the jobs' history.

mod lines;
mod page;
mod request;
mod sizes;

use std::ffi::OsString;
use std::process::ExitCode;

use self::lines::Books;
use self::request::{Kind, Request};
use self::sizes::Sizes;
use super::ask;
use crate::commands::cli::{self, option};
use crate::commands::flags::{self, no_effect};
use crate::commands::host;
use crate::commands::table::Style;
use crate::model::{Failure, Job};
use crate::protocol::accounts::AccountsQuery;
use crate::protocol::client::Client;
use crate::protocol::requests::{ListHistory, ListNodes};

const REPORTS: &str = "\
Reports:
  cluster Utilization                 how much of the cluster was allocated and idle
  cluster AccountUtilizationByUser    the tree of accounts and their users; Tree indents it
  cluster UserUtilizationByAccount    each user in each account, the greatest first
  user TopUsage                       the TopCount=10 greatest users; Group joins their accounts
  job SizesByAccount                  accounts by the CPUs of their jobs: Grouping=50,250 or Grouping=individual;
                                      FlatView, AcctAsParent, PrintJobCount and Partitions=LIST

Each takes Start=TIME and End=TIME (yesterday, by default), Accounts=LIST, Users=LIST and Format=FIELDS.";

pub fn describe() -> clap::Command {
    cli::command("sreport", "Report how much accounts and users used in a period")
        .args([
            option("time", 't', "UNIT", "Seconds, Minutes (the default), Hours, Percent, SecPer, MinPer or HourPer"),
            option("tres", 'T', "LIST", "Report these resources, or ALL, instead of CPUs"),
            no_effect("all_clusters", 'a'),
            no_effect("quiet", 'Q'),
            no_effect("local", None),
            flags::words("REPORT", "The report and its options"),
        ])
        .args(Style::options())
        .args([flags::verbose(), flags::clusters()])
        .after_help(REPORTS)
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let (now, style) = (host::now(), Style::from_matches(&matches));
    let mut client = Client::default();
    let mut request = Request::parse(&matches, now)?;
    flags::named_cluster(&mut client, &matches)?;
    flags::check_cluster(&mut client, &request.clusters)?;
    let view = ask(&mut client, AccountsQuery::Directory)?;
    request.settle_resources(&view)?;
    match request.kind {
        Kind::JobSizes => {
            let mut sizes = Sizes::new(&request, &view, now);
            each_job(&mut client, &request, |job| sizes.enter(job))?;
            sizes.print(style)?;
        }
        Kind::Usage(breakdown) => {
            let mut books = Books::new(&request, now);
            each_job(&mut client, &request, |job| books.enter(job))?;
            let capacity: Vec<_> = client.ask(ListNodes)?.nodes.into_iter().map(|node| node.configured).collect();
            page::print(&request, breakdown, &books.lines(breakdown, &view, &capacity), style)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn each_job(client: &mut Client, request: &Request, mut enter: impl FnMut(&Job)) -> Result<(), Failure> {
    let (since, until) = (Some(request.start), Some(request.end));
    let history = ListHistory { since, until, all_attempts: true, ..ListHistory::default() };
    client.stream(history, |part| part.iter().for_each(|record| enter(&record.view.job)))
}
