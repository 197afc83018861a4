//! A report's title and columns.

use super::lines::Line;
use super::request::{Breakdown, Kind, Request, SizesBy, Unit};
use crate::commands::host;
use crate::commands::table::{self, Cell, Field, Report, Style};
use crate::model::text::moment;

pub fn print(request: &Request, breakdown: Breakdown, lines: &[Line], style: Style) -> anyhow::Result<()> {
    let title = if style.no_header { String::new() } else { title(request) };
    let fields = fields(request, lines);
    let format = if request.format.is_empty() { default_format(request, breakdown) } else { request.format.join(",") };
    let report = Report::new(&fields, &format, style)?;
    table::print(&title)?;
    Ok(report.print(lines.iter().map(|line| Row { line, unit: request.unit }))?)
}

pub fn title(request: &Request) -> String {
    let name = match request.kind {
        Kind::Usage(Breakdown::Utilization) => "Cluster Utilization".into(),
        Kind::Usage(Breakdown::AccountByUser) => "Cluster/Account/User Utilization".into(),
        Kind::Usage(Breakdown::UserByAccount) => "Cluster/User/Account Utilization".into(),
        Kind::Usage(Breakdown::AccountByQos) => "Cluster/Account/QOS Utilization".into(),
        Kind::Usage(Breakdown::UserByWckey) => "Cluster/User/WCKey Utilization".into(),
        Kind::Usage(Breakdown::WckeyByUser) => "Cluster/WCKey/User Utilization".into(),
        Kind::Reservations => "Reservation Utilization".into(),
        Kind::JobSizes(SizesBy::Wckey) => "Job Sizes by Wckey".into(),
        Kind::JobSizes(_) => "Job Sizes".into(),
        Kind::Usage(Breakdown::TopUsers) => format!("Top {} Users", request.top_count),
    };
    let length = if matches!(request.kind, Kind::Usage(Breakdown::Utilization) | Kind::Reservations) {
        String::new()
    } else {
        format!(" ({} secs)", request.end - request.start)
    };
    let (rule, from, to) = ("-".repeat(80), moment::iso(request.start), moment::iso(request.end - 1));
    format!("{rule}\n{name} {from} - {to}{length}\n{}\n{rule}\n", units(request))
}

fn units(request: &Request) -> String {
    let unit = |what: &str| match request.unit {
        Unit { time: None, .. } => "Percentage of Total".into(),
        Unit { time: Some((time, _)), percent: true } => format!("{what}{time}/Percentage of Total"),
        Unit { time: Some((time, _)), percent: false } => format!("{what}{time}"),
    };
    let resource =
        if request.names_resources { format!("TRES type is {}\n", request.resources.join(",")) } else { String::new() };
    match request.kind {
        Kind::JobSizes(_) if request.sizes.counts_jobs => format!("{resource}Units are in number of jobs ran"),
        Kind::Reservations => format!("Usage reported in {}", unit("TRES ")),
        Kind::JobSizes(_) => format!("{resource}Time reported in {}", unit("")),
        _ => format!("Usage reported in {}", unit(if request.names_resources { "TRES " } else { "CPU " })),
    }
}

fn default_format(request: &Request, breakdown: Breakdown) -> String {
    let (resource, energy) = if request.names_resources { ("TresName", "") } else { ("", "Energy") };
    match breakdown {
        // Slurm 24.11 prints `Planned` twice, and programs count columns.
        Breakdown::Utilization => format!("Cluster,{resource},Allocated,Down,Planned,Idle,Planned,Reported"),
        Breakdown::AccountByUser => format!("Cluster,Accounts,Login,Proper,{resource},Used,{energy}"),
        Breakdown::AccountByQos => format!("Cluster,Accounts,QOS,{resource},Used,{energy}"),
        Breakdown::UserByWckey => format!("Cluster,Login,Proper,WCKey,{resource},Used"),
        Breakdown::WckeyByUser => format!("Cluster,WCKey,Login,Proper,{resource},Used"),
        Breakdown::UserByAccount | Breakdown::TopUsers => {
            format!("Cluster,Login,Proper,Accounts,{resource},Used,{energy}")
        }
    }
}

struct Row<'a> {
    line: &'a Line,
    unit: Unit,
}

fn idle(line: &Line) -> f64 {
    (line.reported - line.used - line.planned).max(0.0)
}

fn fields<'a>(request: &Request, lines: &[Line]) -> Vec<Field<Row<'a>>> {
    // A column of time is as wide as its greatest figure is in seconds.
    let wide = |figure: fn(&Line) -> f64| {
        let digits = format!("{:.0}", lines.iter().map(figure).fold(0.0, f64::max)).len().clamp(8, 20) as i16;
        if request.unit.percent && request.unit.time.is_some() { digits + 9 } else { digits }
    };
    let new = Field::<Row<'a>>::new;
    vec![
        new("Accounts", |row| (&row.line.account).into()).header("Account").width(if request.tree { -20 } else { 15 }),
        new("Allocated", |row| row.time(row.line.used)).width(wide(|line| line.used)),
        new("Cluster", |row| (&row.line.cluster).into()).width(9),
        new("Down", |row| row.time(0.0)).width(wide(|_| 0.0)),
        new("Energy", |row| row.time(0.0)).width(wide(|_| 0.0)),
        new("Idle", |row| row.time(idle(row.line))).width(wide(idle)),
        new("Login", |row| (&row.line.user).into()).width(9),
        new("Overcommitted", |row| row.time((row.line.used - row.line.reported).max(0.0))).header("Over Comm").width(9),
        new("Planned", |row| row.time(row.line.planned)).aliases(&["Reserved"]).width(wide(|line| line.planned)),
        new("PlannedDown", |row| row.time(0.0)).header("PLND Down").width(wide(|_| 0.0)),
        new("Proper", |row| proper_name(&row.line.user).into()).header("Proper Name").width(15),
        new("QOS", |row| (&row.line.qos).into()).width(12),
        new("Reported", |row| row.time(row.line.reported)).width(wide(|line| line.reported)),
        new("TresCount", |row| row.line.count.into()).aliases(&["CPUCount", "Count"]).header("TRES Count"),
        new("TresName", |row| (&row.line.resource).into()).header("TRES Name").width(14),
        new("Used", |row| row.time(row.line.used)).width(wide(|line| line.used)),
        new("WCKey", |row| (&row.line.wckey).into()).width(15),
    ]
}

impl Row<'_> {
    fn time(&self, seconds: f64) -> Cell<'static> {
        self.unit.cell(seconds, self.line.reported)
    }
}

impl Unit {
    pub fn cell(self, seconds: f64, whole: f64) -> Cell<'static> {
        let percent = percent(seconds, whole);
        match self {
            Self { time: None, .. } => format!("{percent:.2}%").into(),
            Self { time: Some((_, length)), percent: true } => format!("{:.0}({percent:.2}%)", seconds / length).into(),
            Self { time: Some((_, length)), percent: false } => Cell::Real(seconds / length, 0),
        }
    }
}

pub fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 0.0 }
}

fn proper_name(user: &str) -> Option<String> {
    host::user(user)?.gecos.to_string_lossy().split(',').next().map(String::from)
}
