//! `rota usage` between two dates, from the jobs' history.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Context;
use clap::ArgMatches;
use serde_json::{Map, Value};

use super::super::{ask, names, user_names};
use super::{By, HOUR};
use crate::commands::host;
use crate::commands::table::{self, Cell, Field, Report, Style};
use crate::model::accounts::admits;
use crate::model::text::moment;
use crate::model::{Name, Timestamp};
use crate::protocol::accounts::{AccountsQuery, UsageView};
use crate::protocol::client::Client;
use crate::protocol::requests::ListHistory;
use crate::protocol::views::HistoryView;

const FIGURES: &str = "Jobs,CPU-hours,GB-hours,GPU-hours,GPU-hours-used,GPU-hours-unread,GPU-use,GPU-kWh,Billed";
const LEGEND: &str = "\nGPU-hours are those held. Used are those in which kernels ran, and unread those in which \
                      use could not be read.\nBilled is in billing-hours.\n";

/// What is not grouped by is empty.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    month: String,
    account: Name,
    user: Name,
    partition: Name,
}

#[derive(Default)]
struct Line {
    key: Key,
    jobs: u64,
    cpu_hours: f64,
    gb_hours: f64,
    gpu_hours: f64,
    used_gpu_hours: f64,
    unread_gpu_hours: f64,
    kilowatt_hours: f64,
    billed_hours: f64,
}

pub fn run(matches: &ArgMatches, by: &[By]) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(!by.contains(&By::Resource), "--by resource goes with no other grouping, date or --csv");
    let now = host::now();
    let time = |name| matches.get_one::<String>(name).map(|text| moment::parse_past(text, now)).transpose();
    let (start, end) = (time("start")?.unwrap_or(Timestamp(0)), time("end")?.unwrap_or(now).min(now));
    anyhow::ensure!(start <= end, "the period ends at {}, before it starts", moment::iso(end));

    let mut client = Client::default();
    let (accounts, users) = (accounts_within(&mut client, names(matches, "account"))?, user_names(matches, "user"));
    let (mut lines, mut total) = (BTreeMap::<Key, Line>::new(), Line::default());
    let history = ListHistory { since: Some(start), until: Some(end), all_attempts: true, ..ListHistory::default() };
    client.stream(history, |part| {
        for record in &part {
            let job = &record.view.job;
            let account = job.terms.account.clone().unwrap_or("(none)".into());
            let is_wanted = admits(&users, &job.owner.name) && admits(&accounts, &account.to_lowercase().into());
            let Some(run) = job.run().filter(|_| is_wanted) else { continue };
            let ended = job.verdict().map_or(now, |(at, _)| at);
            let (from, to) = (run.started.max(start), ended.min(end));
            if from > to || (from == to && run.started < ended) {
                continue;
            }
            // Suspensions and use are taken to be spread evenly over the run.
            let part_of_run = |from: Timestamp, to: Timestamp| (to - from) as f64 / (ended - run.started).max(1) as f64;
            total.add(record, part_of_run(from, to), now);
            let name = |of, name: &Name| if by.contains(&of) { name.clone() } else { Name::default() };
            let (account, user) = (name(By::Account, &account), name(By::User, &job.owner.name));
            let key = Key { month: String::new(), account, user, partition: name(By::Partition, &run.partition) };
            let spans = if by.contains(&By::Month) { months(from, to) } else { vec![(String::new(), from, to)] };
            for (month, from, to) in spans {
                lines.entry(Key { month, ..key.clone() }).or_default().add(record, part_of_run(from, to), now);
            }
        }
    })?;
    let mut lines: Vec<_> = lines.into_iter().map(|(key, line)| Line { key, ..line }).collect();
    lines.sort_by(|a, b| a.key.month.cmp(&b.key.month).then(b.billed_hours.total_cmp(&a.billed_hours)));
    print(matches, by, lines, total)?;
    Ok(ExitCode::SUCCESS)
}

/// The accounts, in lower case, and those beneath them that have usage.
fn accounts_within(client: &mut Client, named: Vec<Name>) -> anyhow::Result<Vec<Name>> {
    let named: Vec<Name> = named.iter().map(|name| name.to_lowercase().into()).collect();
    if named.is_empty() {
        return Ok(named);
    }
    let view: UsageView = ask(client, AccountsQuery::Usage)?;
    let beneath = view.rows.into_iter().filter(|row| row.lineage.iter().any(|name| named.contains(name)));
    Ok(beneath.filter_map(|row| row.member.account).chain(named.clone()).collect())
}

/// A span of time, cut where the months of the local calendar begin.
fn months(mut from: Timestamp, to: Timestamp) -> Vec<(String, Timestamp, Timestamp)> {
    let mut spans = Vec::new();
    loop {
        let until = moment::next_month(from).map_or(to, |next| next.min(to));
        spans.push((moment::strftime(from, "%Y-%m"), from, until));
        if until >= to {
            return spans;
        }
        from = until;
    }
}

fn print(matches: &ArgMatches, by: &[By], mut lines: Vec<Line>, mut total: Line) -> anyhow::Result<()> {
    let longest = |line: &Line| line.key.account.len().max(line.key.user.len()).max(line.key.partition.len());
    let width = lines.iter().map(longest).fold(10, usize::max);
    let keys: String = by.iter().map(|by| format!("{}%-{width},", by.name())).collect();
    let style = Style::from_matches(matches);
    let report = Report::new(Line::FIELDS, &(keys + FIGURES), style.clone())?;
    if matches.get_flag("json") {
        let object = |line: &Line| {
            let value = |cell: Cell| match cell {
                Cell::Number(number) => Value::from(number),
                Cell::Real(number, _) => number.into(),
                cell => Some(cell.to_string()).filter(|text| !text.is_empty()).into(),
            };
            let name = |field: &Field<Line>| field.name.to_lowercase().replace('-', "_");
            Map::from_iter(report.fields().map(|field| (name(field), value(field.value(line)))))
        };
        let document = serde_json::json!({"rows": Vec::from_iter(lines.iter().map(object)), "total": object(&total)});
        return Ok(table::print(&format!("{document:#}\n"))?);
    }
    if matches.get_flag("csv") {
        let mut writer = csv::Writer::from_writer(Vec::new());
        if !style.no_header {
            writer.write_record(report.fields().map(|field| field.name))?;
        }
        for line in &lines {
            writer.write_record(report.fields().map(|field| not_a_formula(field.value(line).to_string())))?;
        }
        return Ok(table::print(&String::from_utf8(writer.into_inner().context("cannot write CSV")?)?)?);
    }
    if style != Style::default() {
        return Ok(report.print(lines)?);
    }
    match by[0] {
        By::Month => total.key.month = "total".into(),
        By::Account => total.key.account = "total".into(),
        By::Partition => total.key.partition = "total".into(),
        By::User | By::Resource => total.key.user = "total".into(),
    }
    lines.push(total);
    report.print(lines)?;
    Ok(table::print(LEGEND)?)
}

/// Where accounts are not enforced, a user may call one anything, and a spreadsheet would run it.
fn not_a_formula(text: String) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text }
}

impl Line {
    const FIELDS: &[Field<Self>] = &[
        Field::new("Month", |line| line.key.month.as_str().into()),
        Field::new("Account", |line| (&line.key.account).into()),
        Field::new("User", |line| (&line.key.user).into()),
        Field::new("Partition", |line| (&line.key.partition).into()),
        Field::new("Jobs", |line: &Self| line.jobs.into()).width(8),
        Field::new("CPU-hours", |line: &Self| Cell::Real(line.cpu_hours, 2)).width(12),
        Field::new("GB-hours", |line: &Self| Cell::Real(line.gb_hours, 2)).width(12),
        Field::new("GPU-hours", |line| Cell::Real(line.gpu_hours, 2)),
        Field::new("GPU-hours-used", |line: &Self| Cell::Real(line.used_gpu_hours, 2)).width(14),
        Field::new("GPU-hours-unread", |line: &Self| Cell::Real(line.unread_gpu_hours, 2)).width(16),
        Field::new("GPU-use", Self::gpu_use).width(7),
        Field::new("GPU-kWh", |line| Cell::Real(line.kilowatt_hours, 2)),
        Field::new("Billed", |line: &Self| Cell::Real(line.billed_hours, 2)).width(12),
    ];

    /// Adds a part of an attempt's run.
    fn add(&mut self, record: &HistoryView, part: f64, now: Timestamp) {
        let Some(run) = record.view.job.run() else { return };
        let hours = record.view.job.elapsed(now) as f64 * part / HOUR;
        let (gpu_hours, gpus) = (run.gpu_share() * hours, record.gpus.unwrap_or_default());
        self.jobs += 1;
        self.cpu_hours += run.tres.cpus as f64 * hours;
        self.gb_hours += run.tres.memory_mb as f64 / 1024.0 * hours;
        self.gpu_hours += gpu_hours;
        let read_hours = gpu_hours * gpus.coverage(run.gpu_share() * record.view.job.elapsed(now) as f64);
        self.used_gpu_hours += read_hours * gpus.efficiency().unwrap_or(0.0);
        self.unread_gpu_hours += gpu_hours - read_hours;
        self.kilowatt_hours += gpus.kilowatt_hours() * part;
        self.billed_hours += run.tres.billing as f64 * hours;
    }

    fn gpu_use(&self) -> Cell<'_> {
        let read = self.gpu_hours - self.unread_gpu_hours;
        (read > 1e-9).then(|| format!("{:.0}%", 100.0 * self.used_gpu_hours / read)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_cut_at_the_start_of_each_month() {
        let at = |text| moment::parse(text, Timestamp(0)).unwrap();
        let spans = months(at("2026-12-31T23:00:00"), at("2027-02-01T00:00:00"));
        let hours: Vec<_> = spans.iter().map(|(month, from, to)| (month.as_str(), (*to - *from) / 3600)).collect();
        assert_eq!(hours, [("2026-12", 1), ("2027-01", 31 * 24)]);
    }
}
