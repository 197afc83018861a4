//! `sreport job`: what each account or wckey used, by the number of CPUs of its jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::lines::wckey;
use super::page;
use super::request::{Grouping, Request, SizesBy};
use crate::commands::table::{self, Field, Report, Style};
use crate::model::accounts::{Directory, ROOT, admits};
use crate::model::{Job, Name, Timestamp};
use crate::protocol::accounts::DirectoryView;

pub struct Sizes<'a> {
    request: &'a Request,
    by: SizesBy,
    view: &'a DirectoryView,
    now: Timestamp,
    /// Resource-seconds or jobs, by the account of a line and then by CPUs.
    used: BTreeMap<Name, BTreeMap<u64, f64>>,
}

/// A line's cluster, and its account or wckey.
type Label = (Name, Name);

const LABELS: &[Field<Label>] = &[
    Field::new("Account", |(_, account): &Label| account.into()).width(9),
    Field::new("Cluster", |(cluster, _): &Label| cluster.into()).width(9),
    Field::new("Wckey", |(_, wckey): &Label| wckey.into()).width(9),
];

impl<'a> Sizes<'a> {
    pub fn new(request: &'a Request, by: SizesBy, view: &'a DirectoryView, now: Timestamp) -> Self {
        Self { request, by, view, now, used: BTreeMap::new() }
    }

    pub fn enter(&mut self, job: &Job) {
        let request = self.request;
        let seconds = request.seconds_run(job, self.now);
        let is_wanted = seconds > 0.0 && admits(&request.users, &job.owner.name);
        let Some(run) = job.run().filter(|run| is_wanted && admits(&request.sizes.partitions, &run.partition)) else {
            return;
        };
        let held = request.resources.first().map_or(0, |resource| run.tres.get(resource));
        let amount = if request.sizes.counts_jobs { 1.0 } else { held as f64 * seconds };
        let accounts = lines_of(request, &self.view.directory, job.terms.account.as_deref().unwrap_or(ROOT));
        let lines = match self.by {
            SizesBy::Account => accounts,
            SizesBy::AccountAndWckey => accounts.iter().map(|name| format!("{name}:{}", wckey(job)).into()).collect(),
            SizesBy::Wckey if accounts.is_empty() => return,
            SizesBy::Wckey => vec![wckey(job)],
        };
        for line in lines {
            *self.used.entry(line).or_default().entry(run.tres.cpus).or_default() += amount;
        }
    }

    /// The columns depend on the request, so only the labels are fields.
    pub fn print(&self, style: Style) -> anyhow::Result<()> {
        let request = self.request;
        let usual = match self.by {
            SizesBy::Account => "Cluster,Account",
            SizesBy::AccountAndWckey => "Cluster,Account%-20",
            SizesBy::Wckey => "Cluster,Wckey",
        };
        let format = if request.format.is_empty() { usual.into() } else { request.format.join(",") };
        let labels = Report::new(LABELS, &format, Style { trailing: true, ..style.clone() })?;
        let bands = self.bands();
        let width = if request.unit.percent && request.unit.time.is_some() { 20 } else { 13 };
        let widths: Vec<_> = bands.iter().map(|_| width).chain([11, 12]).collect();
        let names = bands.iter().map(|(name, _)| name.as_str()).chain(["Total Count", "% of cluster"]);
        let headings = [names.map(String::from).collect(), widths.iter().map(|width| "-".repeat(*width)).collect()];

        let mut text = if style.no_header { String::new() } else { page::title(request) };
        for (start, cells) in labels.header().lines().zip(headings) {
            text += &line(start, cells, &widths, &style);
        }
        let whole = self.used.values().flat_map(BTreeMap::values).sum();
        for (account, used) in &self.used {
            let mut start = String::new();
            labels.write_row(&mut start, &mut String::new(), &(self.view.cluster.clone(), account.clone()));
            text += &line(start.trim_end_matches('\n'), self.cells(used, &bands, whole), &widths, &style);
        }
        Ok(table::print(&text)?)
    }

    /// Each column's heading, and the CPUs of its jobs.
    fn bands(&self) -> Vec<(String, RangeInclusive<u64>)> {
        let what = if self.request.resources == ["cpu"] { "CPUs" } else { "TRES" };
        match &self.request.sizes.grouping {
            Grouping::Individual => {
                let sizes: BTreeSet<_> = self.used.values().flat_map(BTreeMap::keys).collect();
                sizes.into_iter().map(|&size| (format!("{size} {what}"), size..=size)).collect()
            }
            Grouping::From(starts) => {
                let starts: Vec<u64> = [0].into_iter().chain(starts.iter().map(|start| start.get())).collect();
                let closed = starts
                    .windows(2)
                    .map(|pair| (format!("{}-{} {what}", pair[0], pair[1] - 1), pair[0]..=pair[1] - 1));
                closed.chain(starts.last().map(|&last| (format!(">= {last} {what}"), last..=u64::MAX))).collect()
            }
        }
    }

    fn cells(&self, used: &BTreeMap<u64, f64>, bands: &[(String, RangeInclusive<u64>)], whole: f64) -> Vec<String> {
        let sum = |cpus: RangeInclusive<u64>| used.range(cpus).fold(0.0, |sum, (_, amount)| sum + amount);
        let total = sum(0..=u64::MAX);
        let spell = |amount: f64| match self.request.sizes.counts_jobs {
            true => amount.to_string(),
            false => self.request.unit.cell(amount, total).to_string(),
        };
        let amounts = bands.iter().map(|(_, cpus)| sum(cpus.clone())).chain([total]);
        amounts.map(spell).chain([format!("{:.2}%", page::percent(total, whole))]).collect()
    }
}

/// The lines that the jobs of an account count for.
fn lines_of(request: &Request, directory: &Directory, account: &str) -> Vec<Name> {
    if request.sizes.flat {
        return Vec::from_iter(Some(account.into()).filter(|account| admits(&request.accounts, account)));
    }
    let mut lineage: Vec<Name> = directory.lineage(account).map(|(name, _)| name.clone()).collect();
    if lineage.is_empty() {
        lineage = vec![account.into(), ROOT.into()];
    }
    let is_named =
        |name: &Name| if request.accounts.is_empty() { name == ROOT } else { request.accounts.contains(name) };
    let named = lineage.iter().skip(usize::from(request.sizes.children)).map(is_named);
    lineage.iter().zip(named).filter(|(_, is_named)| *is_named).map(|(line, _)| line.clone()).collect()
}

fn line(start: &str, cells: Vec<String>, widths: &[usize], style: &Style) -> String {
    let rest: String = match &style.delimiter {
        Some(delimiter) => cells.join(delimiter) + if style.trailing { delimiter } else { "" },
        None => cells.iter().zip(widths).map(|(cell, &width)| format!("{cell:>width$} ")).collect(),
    };
    format!("{start}{rest}\n")
}
