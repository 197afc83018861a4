//! `rota usage`: where the usage that `sshare` shows came from, or what jobs used between two dates.

mod period;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{ask, names, user_names, words};
use crate::commands::cli::{self, flag, option};
use crate::commands::table::{self, Cell, Field, Report, Style};
use crate::model::Name;
use crate::model::accounts::{Amounts, WALL, admits};
use crate::model::text::{duration, moment};
use crate::protocol::accounts::{AccountsQuery, UsageRow, UsageView};
use crate::protocol::client::Client;

const HOUR: f64 = 3600.0;

pub fn describe() -> clap::Command {
    cli::command("usage", "Show where the usage of an account or user came from")
        .args([
            option("account", 'A', "LIST", "Only these accounts and those beneath them"),
            option("user", 'u', "LIST", "Only these users"),
            option("by", None, "LIST", "One row for each user (the default), account, partition, month or resource"),
            option("start", 'S', "TIME", "Count from history, from this time on, with the GPU-hours that were used"),
            option("end", 'E', "TIME", "The same, up to this time"),
            flag("csv", None, "The same, as CSV").conflicts_with("json"),
            flag("json", None, "Print JSON"),
        ])
        .args(Style::options())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    User,
    Account,
    Partition,
    Resource,
    Month,
}

impl By {
    fn name(self) -> &'static str {
        GROUPINGS.iter().find(|(_, each)| *each == self).map_or("", |(name, _)| name)
    }
}

const GROUPINGS: &[(&str, By)] = &[
    ("user", By::User),
    ("account", By::Account),
    ("partition", By::Partition),
    ("resource", By::Resource),
    ("month", By::Month),
];

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let by = matches.get_one::<String>("by").map_or("user", String::as_str).split(',');
    let by: Vec<_> = by.map(|word| words::choose(GROUPINGS, word.trim(), "--by")).collect::<Result<_, _>>()?;
    let is_dated = matches.contains_id("start") || matches.contains_id("end") || matches.get_flag("csv");
    let by = match by[..] {
        [by] if by != By::Month && !is_dated => by,
        _ => return period::run(&matches, &by),
    };
    let mut view: UsageView = ask(&mut Client::default(), AccountsQuery::Usage)?;
    let (accounts, users) = (names(&matches, "account"), user_names(&matches, "user"));
    view.rows.retain(|row| {
        let is_within =
            |wanted: &Name| row.lineage.iter().chain(&row.member.account).any(|name| name.eq_ignore_ascii_case(wanted));
        admits(&users, &row.member.user) && (accounts.is_empty() || accounts.iter().any(is_within))
    });
    let (mut lines, total) = group(&view.rows, by);
    let name = by.name();
    if matches.get_flag("json") {
        let rows: Vec<_> = lines.iter().map(|line| line.json(name)).collect();
        let document =
            json!({"by": name, "half_life_seconds": view.half_life, "rows": rows, "total": total.json(name)});
        table::print(&format!("{document:#}\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let style = Style::from_matches(&matches);
    let is_for_people = style == Style::default();
    let width = lines.iter().map(|line| line.name.len()).fold(10, usize::max);
    let used = if by == By::Resource { "Used,Decayed,Unit" } else { "CPU-hours,GB-hours,GPU-hours" };
    lines.extend(is_for_people.then_some(total));
    Report::new(Line::FIELDS, &format!("{name}%-{width},{used},Billed,BilledDecayed,RawUsage,Part"), style)?
        .print(lines)?;
    if is_for_people {
        table::print(&legend(&view))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn legend(view: &UsageView) -> String {
    let reset = view.rows.iter().filter_map(|row| row.reset_at).max();
    let since = reset.map(|at| format!(" Usage was last reset at {}.", moment::iso(at))).unwrap_or_default();
    let decay = match view.half_life {
        0 => "Usage does not decay.".into(),
        half_life => format!("Usage decays by half in {}.", duration::long(half_life)),
    };
    let has_gpus = view.rows.iter().any(|row| hours(&row.raw, "gres/gpu") > 0.0);
    let gpus =
        if has_gpus { "GPU-hours are those held. With --start DATE, those used stand beside them.\n" } else { "" };
    format!(
        "\nBilled is in billing-hours. RawUsage is the decayed bill in seconds, as sshare shows it.\n{decay}{since}\n{gpus}"
    )
}

#[derive(Default)]
struct Line {
    name: Name,
    raw: Amounts,
    decayed: Amounts,
    /// The decayed bill of all lines together.
    whole: f64,
}

/// The lines, the dearest first, and their total.
fn group(rows: &[UsageRow], by: By) -> (Vec<Line>, Line) {
    let mut lines = BTreeMap::<Name, Line>::new();
    let mut total = Line { name: "total".into(), ..Line::default() };
    for UsageRow { member, raw, decayed, .. } in rows {
        total.add(raw, decayed);
        let name = match by {
            By::User => member.user.clone(),
            By::Account => member.account.clone().unwrap_or("(none)".into()),
            By::Partition => member.partition.clone(),
            By::Resource | By::Month => continue,
        };
        lines.entry(name).or_default().add(raw, decayed);
    }
    if by == By::Resource {
        for (name, _) in total.raw.0.iter().filter(|(name, _)| name != WALL && name != "billing") {
            let only = |amounts: &Amounts| Amounts(vec![(name.clone(), amounts.get(name))]);
            lines.entry(name.clone()).or_default().add(&only(&total.raw), &only(&total.decayed));
        }
    }
    total.whole = total.decayed.billed();
    let mut lines: Vec<_> = lines.into_iter().map(|(name, line)| Line { name, whole: total.whole, ..line }).collect();
    lines.sort_by(|a, b| b.decayed.billed().total_cmp(&a.decayed.billed()));
    (lines, total)
}

/// In the unit that [`unit`] names.
fn hours(amounts: &Amounts, resource: &str) -> f64 {
    amounts.get(resource).held / HOUR / if resource == "mem" { 1024.0 } else { 1.0 }
}

fn unit(resource: &str) -> String {
    let thing = match resource {
        "cpu" => "CPU",
        "mem" => "GB",
        _ if resource == "gres/gpu" || resource.starts_with("gres/gpu:") => "GPU",
        _ => resource.rsplit('/').next().unwrap_or_default(),
    };
    format!("{thing}-hours")
}

impl Line {
    const FIELDS: &[Field<Self>] = &[
        Field::new("User", |line| (&line.name).into()),
        Field::new("Account", |line| (&line.name).into()),
        Field::new("Partition", |line| (&line.name).into()),
        Field::new("Resource", |line| (&line.name).into()),
        Field::new("CPU-hours", |line: &Self| Cell::Real(hours(&line.raw, "cpu"), 2)).width(12),
        Field::new("GB-hours", |line: &Self| Cell::Real(hours(&line.raw, "mem"), 2)).width(12),
        Field::new("GPU-hours", |line| Cell::Real(hours(&line.raw, "gres/gpu"), 2)),
        Field::new("Used", |line: &Self| line.of_resource(Cell::Real(hours(&line.raw, &line.name), 2))).width(12),
        Field::new("Decayed", |line: &Self| line.of_resource(Cell::Real(hours(&line.decayed, &line.name), 2)))
            .width(12),
        Field::new("Unit", |line: &Self| line.of_resource(unit(&line.name).into())).width(-13),
        Field::new("Billed", |line: &Self| Cell::Real(line.raw.billed() / HOUR, 2)).width(12),
        Field::new("BilledDecayed", |line: &Self| Cell::Real(line.decayed.billed() / HOUR, 2)).width(13),
        Field::new("RawUsage", |line: &Self| (line.decayed.billed() as u64).into()).width(12),
        Field::new("Part", Self::part).width(6),
    ];

    fn add(&mut self, raw: &Amounts, decayed: &Amounts) {
        self.raw.add(raw, 1.0);
        self.decayed.add(decayed, 1.0);
    }

    /// Blank on the total, which has no one unit.
    fn of_resource<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        if self.raw.0.iter().any(|(resource, _)| *resource == self.name) { cell } else { Cell::BLANK }
    }

    fn part(&self) -> Cell<'_> {
        (self.whole > 0.0).then(|| format!("{:.1}%", 100.0 * self.decayed.billed() / self.whole)).into()
    }

    fn json(&self, key: &str) -> Value {
        let figures = |amounts: &Amounts| {
            let held = amounts.0.iter().filter(|(resource, _)| resource != "billing");
            let held: serde_json::Map<_, _> =
                held.map(|(name, _)| (name.to_string(), hours(amounts, name).into())).collect();
            json!({"hours": held, "billed_hours": amounts.billed() / HOUR})
        };
        json!({key: self.name, "raw": figures(&self.raw), "decayed": figures(&self.decayed), "raw_usage": self.decayed.billed()})
    }
}
