//! The status page. The template escapes every value that it is given.

use std::cmp::Reverse;
use std::collections::HashMap;

use askama::Template;

use super::Status;
use crate::model::accounts::Share;
use crate::model::text::{duration, hostlist, moment, size};
use crate::model::{GPU, Job, Name, Seconds, Timestamp};
use crate::protocol::accounts::ShareRow;
use crate::protocol::views::{Block, JobView, NodePlan, NodeView, PlanView, job_label, offset_label};

pub const CONTENT_TYPE: &str = "text/html; charset=utf-8";

/// Of the running jobs, and again of the waiting ones. `squeue` is for longer lists.
const MAX_JOBS: usize = 100;

/// The plan's resolution.
const COLUMNS: usize = 240;

#[derive(Template)]
#[template(path = "status.html")]
struct Page<'a> {
    cluster: &'a str,
    now: String,
    totals: [Meter; 3],
    jobs_running: u64,
    jobs_waiting: u64,
    nodes: Vec<NodeLine<'a>>,
    axis: Vec<String>,
    plan: Vec<PlanLine>,
    queues: [Queue<'a>; 2],
    shares: Vec<ShareLine<'a>>,
}

struct Meter {
    name: &'static str,
    used: u64,
    total: u64,
    text: String,
}

struct NodeLine<'a> {
    name: &'a str,
    partitions: String,
    state: String,
    is_troubled: bool,
    meters: [Meter; 2],
    /// Each GPU's name, and whether it is in use.
    gpus: Vec<(String, bool)>,
    note: String,
}

struct PlanLine {
    nodes: String,
    open: bool,
    shapes: Vec<Shape>,
    gaps: Vec<String>,
}

/// Placed in percent of its line.
struct Shape {
    kind: &'static str,
    left: f32,
    width: f32,
    top: f32,
    height: f32,
    label: String,
    title: String,
}

struct Queue<'a> {
    title: &'static str,
    time_header: &'static str,
    place_header: &'static str,
    lines: Vec<JobLine<'a>>,
    left_out: usize,
}

struct JobLine<'a> {
    id: String,
    name: &'a str,
    user: &'a str,
    partition: String,
    state: String,
    size: String,
    time: String,
    place: String,
}

struct ShareLine<'a> {
    depth: usize,
    name: &'a str,
    is_account: bool,
    shares: String,
    /// Its share and its usage.
    percents: [f64; 2],
    factor: String,
}

/// `why` says in a line what a job waits for.
pub fn render(status: &Status, plan: &PlanView, why: impl Fn(&Job) -> String) -> anyhow::Result<String> {
    let nodes = &status.cluster.nodes;
    let span = plan.natural_span();
    let page = Page {
        cluster: &status.cluster.cluster,
        now: moment::strftime(status.now, "%Y-%m-%d %H:%M:%S %Z"),
        totals: [cpus(nodes), memory(nodes), gpus(nodes)],
        jobs_running: status.counters.jobs_running,
        jobs_waiting: status.counters.jobs_pending,
        nodes: nodes.iter().map(node_line).collect(),
        axis: (0..4).map(|quarter| offset_label(span * quarter / 4)).collect(),
        plan: plan.alike().map(|nodes| plan_line(nodes, status.now, span)).collect(),
        queues: [waiting(status, why), running(status)],
        shares: share_lines(&status.shares),
    };
    Ok(page.render()?)
}

impl Meter {
    fn new(name: &'static str, nodes: &[NodeView], amounts: fn(&NodeView) -> (u64, u64)) -> Self {
        let (used, total) = nodes.iter().map(amounts).fold((0, 0), |sum, next| (sum.0 + next.0, sum.1 + next.1));
        Self { name, used, total, text: format!("{used} / {total}") }
    }
}

fn cpus(nodes: &[NodeView]) -> Meter {
    Meter::new("CPUs", nodes, |node| (node.cpu_counts()[0], node.usable_cpus()))
}

fn memory(nodes: &[NodeView]) -> Meter {
    let meter = Meter::new("Memory", nodes, |node| (node.allocated.memory_mb, node.spec.memory_mb));
    Meter { text: format!("{:.0} / {:.0} GiB", meter.used as f64 / 1024.0, meter.total as f64 / 1024.0), ..meter }
}

fn gpus(nodes: &[NodeView]) -> Meter {
    Meter::new("GPUs", nodes, |node| {
        let cards = gpu_cards(node);
        (cards.iter().filter(|(_, in_use)| *in_use).count() as u64, cards.len() as u64)
    })
}

fn gpu_cards(node: &NodeView) -> Vec<(String, bool)> {
    /// More than any host holds: a count past it is no count of cards.
    const MAX_CARDS: u64 = 256;
    let mut cards = Vec::new();
    for (spec, used) in node.spec.gres.iter().zip(&node.gres_used).filter(|(spec, _)| spec.name == GPU) {
        for position in 0..spec.count.min(MAX_CARDS) {
            let index = cards.len() as u32;
            let in_use = if used.devices.is_empty() { position < used.count } else { used.devices.contains(index) };
            cards.push((format!("{} {index}", spec.kind.as_deref().unwrap_or("GPU")), in_use));
        }
    }
    cards
}

fn node_line(node: &NodeView) -> NodeLine<'_> {
    let (state, alone) = (node.state(), std::slice::from_ref(node));
    let reserved = node.reservation.as_ref().map(|(name, _)| format!("reservation {name}"));
    NodeLine {
        name: &node.spec.name,
        partitions: node.partitions.join(", "),
        state: [state.word(), if state.silent { ", not responding" } else { "" }].concat(),
        is_troubled: state.is_closed() || state.silent,
        meters: [cpus(alone), memory(alone)],
        gpus: gpu_cards(node),
        note: node.notice().map(|notice| notice.reason.to_string()).or(reserved).unwrap_or_default(),
    }
}

fn plan_line(alike: &[NodePlan], now: Timestamp, span: Seconds) -> PlanLine {
    let node = &alike[0];
    let across = |columns: usize| columns as f32 * 100.0 / COLUMNS as f32;
    let down = |cpus: u64| cpus as f32 * 100.0 / node.capacity.cpus as f32;
    let shape = |Block { slot, columns, cpus }| {
        let holder = slot.holder.as_ref();
        let who = holder.map_or("private".into(), |it| format!("{} {} {}", it.label, it.user, it.job_name));
        let (end, height) = (slot.end.map_or("no end".into(), moment::iso), down(cpus.end - cpus.start));
        let has_room_for_label = columns.len() >= 8 && height >= 25.0;
        Shape {
            kind: slot.kind.name(),
            left: across(columns.start),
            width: across(columns.len()),
            top: down(cpus.start),
            height,
            label: holder
                .filter(|_| has_room_for_label)
                .map(|it| format!("{} {}", it.label, it.job_name))
                .unwrap_or_default(),
            title: format!(
                "{who}: {}, {} CPUs, {} to {end}",
                slot.kind.name(),
                slot.room.cpus,
                moment::iso(slot.start)
            ),
        }
    };
    PlanLine {
        nodes: hostlist::fold(alike.iter().map(|node| &node.name)),
        open: node.open,
        shapes: node.blocks(now, span, COLUMNS).into_iter().map(shape).collect(),
        gaps: node.gaps.iter().map(ToString::to_string).collect(),
    }
}

fn waiting(status: &Status, why: impl Fn(&Job) -> String) -> Queue<'_> {
    let mut views: Vec<_> = status.jobs.iter().filter(|view| view.job.is_pending()).collect();
    views.sort_by_key(|view| (view.start(status.now).unwrap_or(Timestamp::NEVER), Reverse(view.priority), view.job.id));
    let lines = views.iter().take(MAX_JOBS).map(|view| {
        let start = view.start(status.now).map(|start| moment::strftime(start, "%a %H:%M"));
        job_line(view, start.unwrap_or_default(), why(&view.job))
    });
    let left_out = views.len().saturating_sub(MAX_JOBS);
    Queue { title: "Waiting", time_header: "Starts", place_header: "Why", lines: lines.collect(), left_out }
}

fn running(status: &Status) -> Queue<'_> {
    let views: Vec<_> = status.jobs.iter().filter_map(|view| Some((view, view.job.active()?))).collect();
    let lines = views.iter().take(MAX_JOBS).map(|(view, run)| {
        let limit = view.job.terms.time_limit.seconds().map_or("no limit".into(), duration::short);
        let time = format!("{} of {limit}", duration::short(view.job.elapsed(status.now)));
        job_line(view, time, hostlist::fold(run.nodes.iter().map(|grant| &grant.node)))
    });
    let left_out = views.len().saturating_sub(MAX_JOBS);
    Queue { title: "Running", time_header: "Time", place_header: "Nodes", lines: lines.collect(), left_out }
}

fn job_line(view: &JobView, time: String, place: String) -> JobLine<'_> {
    let (job, tres) = (&view.job, view.tres());
    let gpus = Some(tres.get("gres/gpu")).filter(|gpus| *gpus > 0).map(|gpus| format!(", {gpus} GPU"));
    JobLine {
        id: job_label(job),
        name: &job.spec.name,
        user: &job.owner.name,
        partition: job.partitions().join(", "),
        state: job.state().name().to_lowercase(),
        size: format!("{} CPU, {}{}", tres.cpus, size::format_mb(tres.memory_mb), gpus.unwrap_or_default()),
        time,
        place,
    }
}

fn share_lines<'a>(rows: &'a [ShareRow]) -> Vec<ShareLine<'a>> {
    let mut depths: HashMap<&Name, usize> = HashMap::new();
    let line = |row: &'a ShareRow| {
        let above = if row.key.user.is_some() { Some(&row.key.account) } else { row.parent.as_ref() };
        let depth = above.and_then(|account| depths.get(account)).map_or(0, |depth| depth + 1);
        depths.entry(&row.key.account).or_insert(depth);
        ShareLine {
            depth,
            name: row.key.user.as_ref().unwrap_or(&row.key.account),
            is_account: row.key.user.is_none(),
            shares: if let Share::Count(count) = row.share { count.to_string() } else { "parent".into() },
            percents: [row.standing.norm_shares * 100.0, row.standing.effective_usage * 100.0],
            factor: row.standing.factor.map(|factor| format!("{factor:.3}")).unwrap_or_default(),
        }
    };
    rows.iter().map(line).collect()
}
