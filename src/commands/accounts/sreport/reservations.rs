//! `sreport reservation Utilization`. A reservation counts from its start to its end, whatever the period.

use anyhow::ensure;

use super::page;
use super::request::{Request, Unit};
use crate::commands::inspect::reservation_flags;
use crate::commands::table::{self, Cell, Field, Report, Style};
use crate::model::accounts::admits;
use crate::model::edits::JobFilter;
use crate::model::{Failure, Name, Reservation, Timestamp};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListHistory, ListReservations};
use crate::protocol::views::ReservationView;

const DEFAULT_FORMAT: &str = "Cluster,Name,Start,End,TresName,Allocated,Idle";

struct Row {
    cluster: Name,
    view: ReservationView,
    /// In CPU-seconds.
    used: f64,
    unit: Unit,
}

const FIELDS: &[Field<Row>] = &[
    Field::new("Allocated", |row: &Row| row.time(row.used)).width(20),
    Field::new("Cluster", |row: &Row| (&row.cluster).into()).width(9),
    Field::new("End", |row: &Row| row.view.reservation.end.into()).width(19),
    Field::new("Flags", |row: &Row| reservation_flags(&row.view)).width(20),
    Field::new("Idle", |row: &Row| row.time((row.offered() - row.used).max(0.0))).width(20),
    Field::new("Name", |row: &Row| (&row.view.reservation.name).into()).width(9),
    Field::new("Nodes", |row: &Row| Cell::hosts(row.view.reservation.nodes.iter().map(|part| &part.node), ""))
        .width(15),
    Field::new("Start", |row: &Row| row.view.reservation.start.into()).width(19),
    Field::new("TotalTime", |row: &Row| Cell::Long(row.view.reservation.end - row.view.reservation.start)).width(9),
    Field::new("TresCount", |row: &Row| row.view.cpus.into()).header("TRES count"),
    Field::new("TresName", |_: &Row| "cpu".into()).header("TRES Name").width(14),
    Field::new("TresTime", |row: &Row| row.time(row.offered())).header("TRES Time").width(20),
];

impl Row {
    fn offered(&self) -> f64 {
        self.view.cpus as f64 * (self.view.reservation.end - self.view.reservation.start) as f64
    }

    fn time(&self, seconds: f64) -> Cell<'static> {
        self.unit.cell(seconds, self.offered())
    }
}

pub fn print(
    client: &mut Client,
    request: &Request,
    cluster: &Name,
    style: Style,
    now: Timestamp,
) -> anyhow::Result<()> {
    ensure!(request.resources.iter().any(|name| name == "cpu"), "the report of reservations counts only cpu");
    let format = if request.format.is_empty() { DEFAULT_FORMAT.into() } else { request.format.join(",") };
    let title = if style.no_header { String::new() } else { page::title(request) };
    let report = Report::new(FIELDS, &format, style)?;
    let mut rows = Vec::new();
    for view in client.list(ListReservations)? {
        if is_wanted(request, &view.reservation) {
            let used = cpu_seconds(client, &view.reservation, now)?;
            rows.push(Row { cluster: cluster.clone(), view, used, unit: request.unit });
        }
    }
    table::print(&title)?;
    Ok(report.print(rows)?)
}

fn is_wanted(request: &Request, reservation: &Reservation) -> bool {
    let JobFilter { reservations, nodes, .. } = &request.filter;
    reservation.start < request.end
        && reservation.end > request.start
        && admits(reservations, &reservation.name)
        && (nodes.is_empty() || reservation.nodes.iter().any(|part| nodes.contains(&part.node)))
}

fn cpu_seconds(client: &mut Client, reservation: &Reservation, now: Timestamp) -> Result<f64, Failure> {
    let filter = JobFilter { reservations: vec![reservation.name.clone()], ..JobFilter::default() };
    let (since, until) = (Some(reservation.start), Some(reservation.end));
    let mut used = 0.0;
    client.stream(ListHistory { filter, since, until, all_attempts: true, with_steps: false }, |part| {
        for job in part.iter().map(|record| &record.view.job) {
            let Some(run) = job.run() else { continue };
            let ended = job.verdict().map_or(now, |(at, _)| at);
            let seconds = (ended.min(reservation.end) - run.started.max(reservation.start)).max(0);
            used += run.tres.cpus as f64 * seconds as f64;
        }
    })?;
    Ok(used)
}
