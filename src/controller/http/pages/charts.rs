//! The load and the waits of the last weeks.

use super::capacity::Machine;
use super::layout::{Bar, Body, Chart, Page, Section, Text};
use super::past::{DAYS, PERIOD, PERIODS_PER_DAY, Past, Series, Totals};
use super::scene::Scene;
use super::words::{self, amount};
use crate::model::text::duration::DAY;
use crate::model::text::moment;

const TOP_USERS: usize = 20;

/// What a user or an account has used.
#[derive(Default)]
pub struct Spent {
    pub tiles: Vec<(&'static str, Text)>,
    pub charts: Vec<Section>,
}

pub fn page(scene: &Scene) -> Page {
    let title = format!("The last {DAYS} days");
    if scene.private().usage {
        return Page::new(title, [Section::said("totals", "", "PrivateData keeps usage from this page.")]);
    }
    let Some(past) = scene.past() else {
        return Page::new(title, [Section::said("totals", "", "They are being added up.")]);
    };
    let mut sections = vec![Section::new("totals", "", Body::Tiles(tiles(&past.cluster)))];
    sections.extend(held(&past, &past.cluster, scene.machines()));
    sections.extend([waits(&past), levels(&past, "queue-chart", "Jobs waiting", &past.waiting, 0)]);
    if !scene.private().jobs {
        let mut users: Vec<_> = past.users.iter().map(|(name, totals)| (totals.cpus.hours(), name, totals)).collect();
        users.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        let row = |&(hours, name, totals): &(f64, &crate::model::Name, &Totals)| {
            let cpus = Text::from(amount(hours)).meter(hours / past.cluster.cpus.hours());
            vec![Text::of("user", name), cpus, amount(totals.gpus.hours()).into(), ended(totals)]
        };
        let rows = users.iter().take(TOP_USERS).map(row).collect();
        sections.push(Section::table(
            "top",
            "Who has used most",
            &["User", "CPU-hours", "GPU-hours", "Jobs ended"],
            rows,
            "Nobody.",
        ));
    }
    Page::new(title, sections)
}

/// For the first page.
pub fn of_cluster(scene: &Scene) -> Vec<Section> {
    let past = if scene.private().usage { None } else { scene.past() };
    let Some(past) = past.filter(|past| past.cluster.cpus.hours() > 0.0) else { return Vec::new() };
    held(&past, &past.cluster, scene.machines()).into_iter().take(1).chain([waits(&past)]).collect()
}

pub fn of_node(scene: &Scene, machine: &Machine) -> Vec<Section> {
    let past = if scene.private().usage { None } else { scene.past() };
    past.and_then(|past| Some(held(&past, past.nodes.get(machine.name())?, std::slice::from_ref(machine))))
        .unwrap_or_default()
}

pub fn of_spender(scene: &Scene, find: impl Fn(&Past) -> Option<&Totals>) -> Spent {
    let past = if scene.private().usage || scene.private().jobs { None } else { scene.past() };
    let spent = |past: &Past| find(past).map(|totals| Spent { tiles: tiles(totals), charts: held(past, totals, &[]) });
    past.and_then(|past| spent(&past)).unwrap_or_default()
}

fn tiles(totals: &Totals) -> Vec<(&'static str, Text)> {
    let hours = |series: &Series| Text::from(amount(series.hours())).aside(format!("in {DAYS} days"));
    let gpus = (totals.gpus.hours() > 0.0).then(|| ("GPU-hours", hours(&totals.gpus)));
    [("CPU-hours", hours(&totals.cpus))].into_iter().chain(gpus).chain([("Jobs ended", ended(totals))]).collect()
}

fn ended(totals: &Totals) -> Text {
    let badly =
        if totals.ended_badly > 0 { format!("({} badly)", words::number(totals.ended_badly)) } else { String::new() };
    Text::from(words::number(totals.ended)).aside(badly)
}

/// Against what the machines have today.
fn held(past: &Past, totals: &Totals, machines: &[Machine]) -> Vec<Section> {
    let cpus = machines.iter().map(|machine| machine.view.usable_cpus()).sum();
    let gpus = machines.iter().map(|machine| machine.cards.len() as u64).sum();
    let gpus =
        (gpus > 0 || totals.gpus.hours() > 0.0).then(|| levels(past, "gpu-chart", "GPUs in use", &totals.gpus, gpus));
    [levels(past, "cpu-chart", "CPUs in use", &totals.cpus, cpus)].into_iter().chain(gpus).collect()
}

/// The mean of each period.
fn levels(past: &Past, id: &'static str, title: &str, series: &Series, capacity: u64) -> Section {
    let start = |period: usize| past.since + period as i64 * PERIOD;
    let mean = |period: usize| series.get(period) / (past.until - start(period)).clamp(1, PERIOD) as f64;
    let periods = 0..DAYS * PERIODS_PER_DAY;
    let top = periods.clone().map(mean).fold(capacity.max(1) as f64, f64::max).round().max(1.0);
    let bar = |period| {
        let title = format!("{}: {}", moment::strftime(start(period), "%a %-d %b %H:%M"), amount(mean(period)));
        Bar { height: (100.0 * mean(period) / top).min(100.0), behind: 0.0, title }
    };
    let top = if top == capacity as f64 { format!("all {}", amount(top)) } else { amount(top) };
    let chart = Chart { top, bars: periods.map(bar).collect(), axis: axis(past) };
    Section::new(id, title, Body::Chart(chart)).note("The mean of every six hours.")
}

fn waits(past: &Past) -> Section {
    let percentile = |waits: &[u32], part: usize| {
        waits.get(waits.len().saturating_sub(1) * part / 100).map_or(0, |&wait| i64::from(wait))
    };
    let top = past.waits.iter().map(|waits| percentile(waits, 90)).max().unwrap_or(0).max(60);
    let bar = |(day, waits): (i64, &Vec<u32>)| {
        let (date, half, most) = (
            moment::strftime(past.since + day * DAY + DAY / 2, "%a %-d %b"),
            percentile(waits, 50),
            percentile(waits, 90),
        );
        let count = words::counted(waits.len() as u64, "job");
        let title =
            format!("{date}: {count}, half within {}, nine in ten within {}", words::span(half), words::span(most));
        Bar { height: 100.0 * half as f64 / top as f64, behind: 100.0 * most as f64 / top as f64, title }
    };
    let chart = Chart { top: words::span(top), bars: (0..).zip(&past.waits).map(bar).collect(), axis: axis(past) };
    Section::new("wait-chart", "Wait before starting", Body::Chart(chart))
        .note("Of each day's jobs, half started within the dark bar, and nine in ten within the pale one.")
}

fn axis(past: &Past) -> Vec<String> {
    (0..DAYS as i64).step_by(7).map(|day| moment::strftime(past.since + day * DAY + DAY / 2, "%-d %b")).collect()
}
