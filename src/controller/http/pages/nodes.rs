//! The list of nodes, and each node's page.

use super::capacity::{self, Machine};
use super::jobs::{self, Extent, Search};
use super::layout::{Body, Filter, Page, Section, Text};
use super::scene::Scene;
use super::{charts, plan, words};
use crate::model::text::hostlist;

const ROWS_PER_PAGE: usize = 100;
const STATES: [(&str, &str); 4] =
    [("", "All"), ("free", "With room"), ("busy", "With jobs"), ("trouble", "Out of service")];
const HEADERS: [&str; 6] = ["Node", "State", "CPUs in use", "Memory in use", "GPUs", "Note"];

pub fn list(scene: &Scene) -> Page {
    let [words, state] = ["q", "state"].map(|key| scene.parameter(key).unwrap_or(""));
    let listed: foldhash::HashSet<_> = hostlist::expand(words).unwrap_or_default().into_iter().collect();
    let is_wanted = |machine: &&Machine| {
        let (view, models) = (&machine.view, machine.cards.iter().map(|card| &card.model));
        let mut labels =
            view.partitions.iter().filter(|_| !scene.private().partitions).chain(&view.spec.features).chain(models);
        let is_in_state = match state {
            "free" => !machine.offers.is_empty(),
            "busy" => view.jobs > 0,
            "trouble" => machine.is_troubled(),
            _ => true,
        };
        is_in_state
            && (machine.name().contains(words)
                || listed.contains(machine.name())
                || labels.any(|it| it.eq_ignore_ascii_case(words)))
    };
    let found: Vec<_> = scene.machines().iter().filter(is_wanted).collect();
    let (shown, links) = scene.paged("nodes", &found, ROWS_PER_PAGE);
    let states = STATES.iter().map(|&(value, name)| (value, name, value == state)).collect();
    let hint = "Name, range, partition, feature or GPU model";
    let filter = Filter { address: "nodes", words: words.into(), hint, states, kept: Vec::new() };
    let table =
        Section::table("nodes", "", &HEADERS, shown.iter().map(|machine| row(scene, machine)).collect(), none(scene));
    Page::new("Nodes", [Section::new("filter", "", Body::Filter(filter)), table.links(links)])
}

pub fn none(scene: &Scene) -> &'static str {
    if scene.private().nodes { "PrivateData keeps nodes from this page." } else { "None." }
}

/// Nodes that are out of service for one reason share a row.
pub fn troubled(scene: &Scene, most: usize) -> Option<Section> {
    let troubled =
        scene.machines().iter().filter(|machine| machine.is_troubled() || machine.view.withheld_gpus.is_some());
    let mut all: Vec<_> = troubled.map(|machine| (state(machine).text, note(machine), machine.name())).collect();
    all.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    let groups = all.chunk_by(|a, b| (&a.0, &a.1) == (&b.0, &b.1));
    let more = (groups.clone().count() > most).then(|| Text::link("Show all", "nodes?state=trouble"));
    let row = |alike: &[(String, String, _)]| {
        let (state, note, _) = &alike[0];
        let note = Text::from(words::shortened(note)).class("prose");
        vec![scene.nodes(alike.iter().map(|(.., name)| *name)), Text::from(state).class("trouble"), note]
    };
    let table = Section::table(
        "trouble",
        "Out of service",
        &["Nodes", "State", "Why"],
        groups.take(most).map(row).collect(),
        "",
    );
    Some(table.links(more)).filter(|table| !table.is_empty())
}

pub fn one(scene: &Scene, name: &str) -> anyhow::Result<Option<Page>> {
    let Some(machine) = scene.machines().iter().find(|machine| machine.name() == name) else { return Ok(None) };
    let view = &machine.view;
    let facts = [
        ("State", state(machine)),
        (
            "Note",
            Text::from(note(machine))
                .aside(view.notice().map(|it| format!("since {}", words::when(it.at, scene.now))).unwrap_or_default()),
        ),
        ("CPUs in use", cpus(machine)),
        ("Memory in use", memory(machine)),
        ("GPUs", machine.squares()),
        (
            "Load",
            view.load.map(|load| words::amount(f64::from(load.cpu_hundredths) / 100.0)).unwrap_or_default().into(),
        ),
        ("Partitions", partitions(scene, machine).into()),
        ("Features", view.spec.features.join(", ").into()),
        ("Booted", view.status.hardware.as_ref().map(|it| scene.moment(it.booted)).unwrap_or_default()),
    ];
    let facts =
        Section::new("facts", "", Body::Facts(facts.into_iter().filter(|(_, text)| !text.is_blank()).collect()));
    let mut sections = vec![facts, capacity::offers(scene, [machine], 8), plan::of_node(scene, machine)];
    if !scene.private().jobs {
        let search = Search { node: name, ..Search::default() };
        sections.extend([
            jobs::running(scene, search, Extent::First(50)),
            jobs::ended(scene, search, Extent::First(10), false)?,
        ]);
    }
    sections.extend(charts::of_node(scene, machine));
    Ok(Some(Page::new(format!("Node {name}"), sections)))
}

fn row(scene: &Scene, machine: &Machine) -> Vec<Text> {
    let name = Text::of("node", machine.name()).aside(partitions(scene, machine));
    vec![
        name,
        state(machine),
        cpus(machine),
        memory(machine),
        machine.squares(),
        Text::from(words::shortened(&note(machine))).class("prose"),
    ]
}

fn partitions(scene: &Scene, machine: &Machine) -> String {
    if scene.private().partitions { String::new() } else { machine.view.partitions.join(", ") }
}

fn state(machine: &Machine) -> Text {
    let state = machine.view.state();
    let word = [state.word(), if state.silent { ", not responding" } else { "" }].concat();
    Text::from(word).class(if machine.is_troubled() { "trouble" } else { "" })
}

fn note(machine: &Machine) -> String {
    let reserved = machine.view.reservation.as_ref().map(|(name, _)| format!("reservation {name}"));
    machine.view.notice().map(|notice| notice.reason.to_string()).or(reserved).unwrap_or_default()
}

fn cpus(machine: &Machine) -> Text {
    let (used, all) = (machine.view.cpu_counts()[0], machine.view.usable_cpus());
    Text::from(format!("{used} of {all}")).meter(used as f64 / all as f64)
}

fn memory(machine: &Machine) -> Text {
    let (used, all) = (machine.view.allocated.memory_mb, machine.view.spec.memory_mb);
    Text::from(format!("{} of {}", words::amount(used as f64 / 1024.0), words::memory(all)))
        .meter(used as f64 / all as f64)
}
