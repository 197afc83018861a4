//! `sprio`: the factors that make up each waiting job's priority.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context;
use clap::ArgMatches;

use super::{ask, names, user_names};
use crate::commands::cli::{self, flag, option};
use crate::commands::flags::{self, Listed};
use crate::commands::table::{self, Cell, Field, Layout, Order};
use crate::model::JobId;
use crate::model::accounts::{Factors, Priority, join};
use crate::model::text::job_ref;
use crate::protocol::accounts::{AccountsQuery, ListPriorities, PriorityView, WeightsView};
use crate::protocol::client::Client;

const LISTED: &[Listed] = &[
    Listed::Value("format", "format", "(null)"),
    Listed::Value("jobs", "jobs", "(null)"),
    Listed::Value("partition", "partition", "(null)"),
    Listed::Value("users", "user", "(null)"),
];

pub fn describe() -> clap::Command {
    cli::command("sprio", "Show the factors that make up the priorities of waiting jobs")
        .args([
            option("jobs", 'j', "LIST", "Only these jobs").num_args(0..=1).allow_hyphen_values(false),
            option("user", 'u', "LIST", "Only these users' jobs").alias("users"),
            option("partition", 'p', "LIST", "Only in these partitions"),
            flag("long", 'l', "More columns"),
            flag("norm", 'n', "Show the factors without their weights"),
            flag("weights", 'w', "Show the weights"),
            flag("noheader", 'h', "Print no header"),
            option("format", 'o', "FORMAT", "The columns, each as %[.][WIDTH]LETTER"),
            option("sort", 'S', "KEYS", "Sort by these letters; a leading - reverses"),
        ])
        .args(["federation", "local", "sibling"].map(|name| flags::no_effect(name, None)))
        .args([flags::verbose("First list the options"), flags::clusters()])
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    flags::list_if_verbose(&matches, LISTED, 10)?;
    let mut client = Client::default();
    flags::named_cluster(&mut client, &matches)?;
    let settings: WeightsView = ask(&mut client, AccountsQuery::Weights)?;
    if !settings.multifactor {
        cli::say("You are not running a supported priority plugin");
        cli::say("(priority/basic).");
        cli::say("Only 'priority/multifactor' is supported.");
        return Ok(ExitCode::FAILURE);
    }
    let views = if matches.get_flag("weights") { Vec::new() } else { client.list(query(&matches)?)? };
    let has_pinned = views.iter().any(|view| matches!(view.priority, Priority::Pinned(_)));
    let format = matches.get_one::<String>("format").cloned().or_else(|| std::env::var("SPRIO_FORMAT").ok());
    let format = format.unwrap_or_else(|| default_format(&matches, &settings, has_pinned));
    let layout = Layout::from_letters(Row::FIELDS, &format).warn("sprio", Row::FIELDS);
    let with_header = !matches.get_flag("noheader");
    if matches.get_flag("weights") {
        let mut text = if with_header { layout.header() } else { String::new() };
        layout.write_line(&mut text, &mut String::new(), |field| weight(&settings, field.letter));
        table::print(&text)?;
    } else {
        let rows: Vec<_> = views.iter().map(|view| Row { view, settings: &settings }).collect();
        let keys = matches.get_one::<String>("sort").map_or("", String::as_str);
        layout.print(with_header, Order::parse(Row::FIELDS, &format!("{keys},i"))?.sorted(&rows))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn query(matches: &ArgMatches) -> anyhow::Result<ListPriorities> {
    let id =
        |word: &str| job_ref::parse(word).map(|(job, _)| job.id).with_context(|| format!("Invalid job id: {word}"));
    let jobs = names(matches, "jobs").iter().map(|word| id(word)).collect::<anyhow::Result<Vec<JobId>>>()?;
    Ok(ListPriorities { jobs, users: user_names(matches, "user"), partitions: names(matches, "partition") })
}

type Term = fn(&Factors) -> f64;

/// Each factor's letter, which in lower case shows it without its weight.
const TERMS: [(char, Term); 7] = [
    ('A', |factors| factors.age),
    ('B', |factors| factors.association),
    ('F', |factors| factors.fair_share),
    ('J', |factors| factors.job_size),
    ('P', |factors| factors.partition),
    ('Q', |factors| factors.qos),
    ('D', |factors| factors.idle_user),
];

fn term(factors: &Factors, letter: char) -> Option<f64> {
    TERMS.iter().find(|(each, _)| each.eq_ignore_ascii_case(&letter)).map(|(_, term)| term(factors))
}

/// Factors without weight are left out of the short form. Columns that Slurm lacks come last, and only when in use.
fn default_format(matches: &ArgMatches, settings: &WeightsView, has_pinned: bool) -> String {
    let (long, norm) = (matches.get_flag("long"), matches.get_flag("norm"));
    let weighs = |letter| term(&settings.weights, letter) > Some(0.0);
    let columns = [
        ("%.15i %9r", "%.15i %9r", true),
        ("%.8u", "%.8u", long || matches.contains_id("user")),
        ("%.8o", "%.8o", long),
        ("%.10Y %.10S", "%10y", true),
        ("%.10A", "%10a", long || weighs('A')),
        ("%.10B", "%10b", long || weighs('B')),
        ("%.10F", "%10f", long || weighs('F')),
        ("%.10J", "%10j", long || weighs('J')),
        ("%.10P", "%10p", long || weighs('P')),
        ("%.10n", "%10n", long),
        ("%.10Q", "%10q", long || weighs('Q')),
        ("%.11N", "", long && !norm),
        ("%.20T", "%20t", long || !settings.tres.weights.is_empty()),
        ("%.10D", "%10d", weighs('D')),
        ("%k", "%k", has_pinned),
    ];
    let shown = columns.into_iter().filter(|(.., is_shown)| *is_shown);
    shown.map(|(weighted, plain, _)| if norm { plain } else { weighted }).collect::<Vec<_>>().join(" ")
}

fn weight(settings: &WeightsView, letter: Option<char>) -> Cell<'static> {
    match letter {
        Some('i') => Cell::Absent("Weights"),
        Some('S') => 1.into(),
        Some('T') => join(settings.tres.weights.iter().map(|(resource, weight)| format!("{resource}={weight}"))).into(),
        letter => letter
            .and_then(|letter| term(&settings.weights, letter))
            .map_or(Cell::BLANK, |weight| Cell::Real(weight, 0)),
    }
}

struct Row<'a> {
    view: &'a PriorityView,
    settings: &'a WeightsView,
}

impl<'a> Row<'a> {
    const FIELDS: &'a [Field<Self>] = &[
        Self::field('i', "JOBID", |row| row.view.job.0.into()),
        Self::field('r', "PARTITION", |row| (&row.view.partition).into()),
        Self::field('u', "USER", |row| (&row.view.user).into()),
        Self::field('o', "ACCOUNT", |row| Cell::or(row.view.account.as_ref(), "(null)")),
        Self::field('n', "QOSNAME", |row| (&row.view.qos).into()),
        Self::field('c', "CLUSTER", |row| (&row.settings.cluster).into()),
        Self::field('Y', "PRIORITY", |row| row.view.priority.value().into()),
        Self::field('y', "PRIORITY", |row| Cell::Real(f64::from(row.view.priority.value()) / f64::from(u32::MAX), 14)),
        Self::field('S', "SITE", |row| row.factors().site.into()),
        Self::field('N', "NICE", |row| row.factors().nice.into()),
        Self::field('A', "AGE", |row| row.weighted('A')),
        Self::field('a', "AGE", |row| row.plain('A')),
        Self::field('B', "ASSOC", |row| row.weighted('B')),
        Self::field('b', "ASSOC", |row| row.plain('B')),
        Self::field('F', "FAIRSHARE", |row| row.weighted('F')),
        Self::field('f', "FAIRSHARE", |row| row.plain('F')),
        Self::field('J', "JOBSIZE", |row| row.weighted('J')),
        Self::field('j', "JOBSIZE", |row| row.plain('J')),
        Self::field('P', "PARTITION", |row| row.weighted('P')),
        Self::field('p', "PARTITION", |row| row.plain('P')),
        Self::field('Q', "QOS", |row| row.weighted('Q')),
        Self::field('q', "QOS", |row| row.plain('Q')),
        Self::field('D', "IDLEUSER", |row| row.weighted('D')),
        Self::field('d', "IDLEUSER", |row| row.plain('D')),
        Self::field('T', "TRES", |row| row.tres(|part, _| format!("{part:.0}"))),
        Self::field('t', "TRES", |row| row.tres(|part, weight| format!("{:.2}", part / weight))),
        Self::field('k', "NOTE", |row| matches!(row.view.priority, Priority::Pinned(_)).then_some("pinned").into()),
    ];

    const fn field(letter: char, header: &'static str, value: fn(&Self) -> Cell<'_>) -> Field<Self> {
        Field::new("", value).letter(letter).header(header)
    }

    /// No factor has a part in a pinned priority.
    fn factors(&self) -> Factors {
        if let Priority::Computed(factors) = self.view.priority { factors } else { Factors::default() }
    }

    fn weighted(&self, letter: char) -> Cell<'static> {
        Cell::Real(term(&self.factors(), letter).unwrap_or(0.0), 0)
    }

    fn plain(&self, letter: char) -> Cell<'static> {
        let weight = term(&self.settings.weights, letter).filter(|weight| *weight > 0.0);
        Cell::Real(term(&self.factors(), letter).zip(weight).map_or(0.0, |(part, weight)| part / weight), 7)
    }

    fn tres(&self, spell: fn(f64, f64) -> String) -> Cell<'static> {
        let parts = self.view.tres.iter().zip(&self.settings.tres.weights);
        let parts = parts.filter(|((_, part), _)| *part != 0.0 && self.factors().tres != 0.0);
        join(parts.map(|((resource, part), (_, weight))| format!("{resource}={}", spell(*part, *weight)))).into()
    }
}
