//! Nodes against time. The axis widens as it goes, so that a job of a week leaves room for those of an hour.

use std::collections::HashMap;

use super::capacity::Machine;
use super::layout::{Body, Page, Plan, Section, Shape, Text, address};
use super::scene::Scene;
use super::{nodes, words};
use crate::model::text::duration::{DAY, HOUR, MINUTE};
use crate::model::{Seconds, Timestamp};
use crate::protocol::views::{Block, NodePlan, Slot, SlotKind};

const LINES_PER_PAGE: usize = 30;

/// The marks of the axis, which stand equally far apart.
const MARKS: [(Seconds, &str); 8] = [
    (0, "now"),
    (15 * MINUTE, "15 min"),
    (HOUR, "1 h"),
    (4 * HOUR, "4 h"),
    (12 * HOUR, "12 h"),
    (2 * DAY, "2 d"),
    (7 * DAY, "7 d"),
    (30 * DAY, "30 d"),
];
const COLUMNS_PER_MARK: usize = 20;
/// Parts of a column, for `NodePlan::blocks` to find the middle of one.
const FINE: i64 = 1000;

pub fn page(scene: &Scene) -> Page {
    let lines = lines(scene.machines());
    let (shown, links) = scene.paged("plan", &lines, LINES_PER_PAGE);
    Page::new("Plan", [drawn(scene, shown, "").links(links)])
}

pub fn first_lines(scene: &Scene, most: usize) -> Section {
    let lines = lines(scene.machines());
    let more = (lines.len() > most).then(|| Text::link("Show all", "plan"));
    drawn(scene, &lines[..most.min(lines.len())], "Plan").links(more)
}

pub fn of_node(scene: &Scene, machine: &Machine) -> Section {
    drawn(scene, &[vec![machine]], "Plan")
}

/// Nodes with the same plan share a line, wherever they stand. Those with jobs to come are first, and empty ones last.
fn lines(machines: &[Machine]) -> Vec<Vec<&Machine>> {
    let (mut lines, mut known) = (Vec::<Vec<&Machine>>::new(), HashMap::new());
    for machine in machines {
        let NodePlan { slots, open, capacity, .. } = &machine.plan;
        let slots: Vec<_> = slots
            .iter()
            .map(|it| (it.kind, &it.holder, it.start, it.end, it.room.cpus * 1000 / capacity.cpus.max(1)))
            .collect();
        let at = *known.entry((*open, slots)).or_insert(lines.len());
        lines.resize_with(lines.len().max(at + 1), Vec::new);
        lines[at].push(machine);
    }
    lines.sort_by_key(|line| {
        (line[0].plan.slots.is_empty(), !line[0].plan.slots.iter().any(|it| it.kind == SlotKind::Booked))
    });
    lines
}

fn drawn(scene: &Scene, lines: &[Vec<&Machine>], title: &str) -> Section {
    let slots = || lines.iter().flat_map(|line| &line[0].plan.slots);
    if slots().next().is_none() {
        let none = if lines.is_empty() { nodes::none(scene) } else { "Nothing runs, and nothing is planned." };
        return Section::said("plan", title, none);
    }
    let reach = |slot: &Slot| if slot.kind == SlotKind::Reserved { slot.start } else { slot.end.unwrap_or(slot.start) };
    let needed = slots().map(|slot| reach(slot) - scene.now).max().unwrap_or(0);
    let steps = MARKS.iter().position(|(seconds, _)| *seconds > needed).unwrap_or(MARKS.len() - 1).max(3);
    let line = |alike: &Vec<&Machine>| {
        let plan = &alike[0].plan;
        let nodes = scene.nodes(alike.iter().map(|machine| machine.name()));
        (nodes, if plan.open { "" } else { "closed" }, shapes(scene, plan, steps))
    };
    let axis = MARKS[..=steps].iter().map(|(_, label)| *label).collect();
    Section::new("plan", title, Body::Plan(Plan { axis, lines: lines.iter().map(line).collect() }))
}

/// Where a moment so far ahead lies on the axis, in fine columns.
fn position(ahead: Seconds) -> i64 {
    let step = MARKS.iter().rposition(|(seconds, _)| *seconds <= ahead).unwrap_or(0).min(MARKS.len() - 2);
    let (from, to, width) = (MARKS[step].0, MARKS[step + 1].0, COLUMNS_PER_MARK as i64 * FINE);
    step as i64 * width + (ahead.clamp(from, to) - from) * width / (to - from)
}

fn shapes(scene: &Scene, plan: &NodePlan, steps: usize) -> Vec<Shape> {
    let (place, columns) = (|at: Timestamp| Timestamp(position(at - scene.now)), steps * COLUMNS_PER_MARK);
    // With the planner's padding, which would show as gaps, and at least one column wide.
    let padding = scene.state().config.scheduling.duration_offset;
    let slots = plan.slots.iter().map(|slot| {
        let start = place(slot.start);
        Slot { start, end: slot.end.map(|end| place(end + padding).max(start + FINE)), ..slot.clone() }
    });
    let on_axis = NodePlan { slots: slots.collect(), capacity: plan.capacity, ..NodePlan::default() };
    let across = |count: usize| count as f32 * 100.0 / columns as f32;
    let down = |cpus: u64| cpus as f32 * 100.0 / plan.capacity.cpus as f32;
    let shape = |Block { slot, columns, cpus }| {
        let slot = on_axis.slots.iter().position(|each| std::ptr::eq(each, slot)).map_or(slot, |at| &plan.slots[at]);
        let is_job = slot.kind != SlotKind::Reserved;
        let holder = slot.holder.as_ref().filter(|holder| !is_job || scene.shows_label(&holder.label));
        let who = holder
            .map_or("private".into(), |it| format!("{} {} {}", it.label, it.user, words::shortened(&it.job_name)));
        let (start, end) =
            (words::when(slot.start, scene.now), slot.end.map_or("no end".into(), |end| words::when(end, scene.now)));
        let height = down(cpus.end - cpus.start);
        let id = holder.filter(|_| is_job).map(|it| it.label.split("_[").next().unwrap_or_default());
        Shape {
            class: slot.kind.name(),
            left: across(columns.start),
            width: across(columns.len()),
            top: down(cpus.start),
            height,
            label: if holder.is_some() && columns.len() >= 6 && height >= 50.0 { who.clone() } else { String::new() },
            title: format!(
                "{}: {}, {}, {start} to {end}",
                who.trim(),
                slot.kind.name(),
                words::counted(slot.room.cpus, "CPU")
            ),
            address: id.map(|id| address("job", id)).unwrap_or_default(),
        }
    };
    on_axis.blocks(Timestamp(0), columns as i64 * FINE, columns).into_iter().map(shape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_keeps_its_width_beside_a_month() {
        let marks = [-5, 0, HOUR, 30 * DAY, 400 * DAY].map(|ahead| position(ahead) / FINE);
        assert_eq!(marks, [0, 0, 40, 140, 140]);
    }
}
