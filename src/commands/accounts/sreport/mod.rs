//! `sreport`: who used how much in a period, worked out from the jobs' history.

mod lines;
mod page;
mod request;

use std::ffi::OsString;
use std::process::ExitCode;

use self::lines::Books;
use self::request::Request;
use super::{ask, inert_options};
use crate::commands::cli::{self, flag, option};
use crate::commands::table::Style;
use crate::protocol::accounts::AccountsQuery;
use crate::protocol::client::Client;
use crate::protocol::requests::{ListHistory, ListNodes};

const REPORTS: &str = "\
Reports:
  cluster Utilization                 how much of the cluster was allocated and idle
  cluster AccountUtilizationByUser    the tree of accounts and their users; Tree indents it
  cluster UserUtilizationByAccount    each user in each account, the greatest first
  user TopUsage                       the TopCount=10 greatest users; Group joins their accounts

Each takes Start=TIME and End=TIME (yesterday, by default), Accounts=LIST, Users=LIST and Format=FIELDS.";

pub fn describe() -> clap::Command {
    cli::command("sreport", "Report how much accounts and users used in a period")
        .args([
            option("time", 't', "UNIT", "Seconds, Minutes (the default), Hours, Percent, SecPer, MinPer or HourPer"),
            option("tres", 'T', "LIST", "Report these resources, or ALL, instead of CPUs"),
            flag("all_clusters", 'a', "Accepted, no effect"),
            flag("quiet", 'Q', "Accepted, no effect"),
            flag("local", None, "Accepted, no effect"),
            clap::Arg::new("words")
                .value_name("REPORT")
                .num_args(0..)
                .action(clap::ArgAction::Append)
                .help("The report and its options"),
        ])
        .args(Style::options())
        .args(inert_options())
        .after_help(REPORTS)
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let now = std::time::SystemTime::now().into();
    let mut client = Client::default();
    let mut request = Request::parse(&matches, now)?;
    let view = ask(&mut client, AccountsQuery::Directory)?;
    request.settle_resources(&view)?;
    let mut books = Books::new(&request, now);
    let history =
        ListHistory { since: Some(request.start), until: Some(request.end), all_attempts: true, ..Default::default() };
    client.stream(history, |part| part.iter().for_each(|record| books.enter(&record.view.job)))?;
    let capacity: Vec<_> = client.ask(ListNodes)?.nodes.into_iter().map(|node| node.configured).collect();
    page::print(&request, &books.lines(&view, &capacity), Style::from_matches(&matches))?;
    Ok(ExitCode::SUCCESS)
}
