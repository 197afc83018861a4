//! The first page: how the cluster is doing, with the head of each list.

use super::capacity::{self, CardState, Machine};
use super::jobs::{self, Search};
use super::layout::{Body, Page, Section, Text};
use super::scene::Scene;
use super::words::{self, number};
use super::{charts, gpus, nodes, plan};
use crate::controller::http::is_hidden;
use crate::protocol::controllers::ControllerView;

pub fn page(scene: &Scene) -> anyhow::Result<Page> {
    let mut sections = vec![Section::new("totals", "", Body::Tiles(tiles(scene)))];
    let has_nodes = !scene.machines().is_empty();
    sections.extend(gpus::by_model(scene));
    sections.extend(gpus::idle(scene, 5));
    sections.extend(has_nodes.then(|| capacity::offers(scene, scene.machines(), 3)));
    sections.extend(jobs::all_three(scene, Search::default(), 8)?);
    sections.extend(has_nodes.then(|| plan::first_lines(scene, 12)));
    sections.extend(nodes::troubled(scene, 8));
    sections.extend(controllers(scene));
    sections.extend(charts::of_cluster(scene));
    Ok(Page::new("", sections))
}

/// Why one fails may name paths and addresses, and is left to `scontrol ping`.
fn controllers(scene: &Scene) -> Option<Section> {
    let row = |each: ControllerView| {
        let note = if each.files_differ { "Its slurm.conf differs from the one in force" } else { "" };
        let lag = each.lag.map(number).unwrap_or_default();
        vec![each.name.into(), each.role.name().into(), lag.into(), each.release.into(), note.into()]
    };
    let rows = Vec::from_iter(scene.shared.controllers().all.into_iter().map(row));
    let headers = ["Controller", "Role", "Commits behind", "Release", "Note"];
    (!rows.is_empty()).then(|| Section::table("controllers", "Controllers", &headers, rows, ""))
}

fn tiles(scene: &Scene) -> Vec<(&'static str, Text)> {
    let (state, machines) = (scene.state(), scene.machines());
    let (mut running, mut waiting) = (0, 0);
    for job in state.jobs().filter(|job| !is_hidden(state, job)) {
        *(if job.is_pending() { &mut waiting } else { &mut running }) += job.count();
    }
    let mut tiles = vec![
        ("Running", Text::link(number(running), Search::default().address("running"))),
        ("Waiting", Text::link(number(waiting), Search::default().address("waiting"))),
    ];
    let sum = |of: &dyn Fn(&Machine) -> u64| machines.iter().map(of).sum::<u64>();
    let cards = |wanted: CardState| sum(&|it| it.cards.iter().filter(|card| card.state == wanted).count() as u64);
    let [count, memory]: [fn(u64) -> String; 2] = [number, words::memory];
    let resources = [
        ("GPUs free", "gpus", count, cards(CardState::Free), cards(CardState::InUse), sum(&|it| it.cards.len() as u64)),
        (
            "CPUs free",
            "nodes?state=free",
            count,
            sum(&|it| it.free().cpus),
            sum(&|it| it.view.cpu_counts()[0]),
            sum(&|it| it.view.usable_cpus()),
        ),
        (
            "Memory free",
            "nodes?state=free",
            memory,
            sum(&|it| it.free().memory_mb),
            sum(&|it| it.view.allocated.memory_mb),
            sum(&|it| it.view.spec.memory_mb),
        ),
    ];
    for (name, address, spell, free, used, all) in resources.into_iter().filter(|(.., all)| *all > 0) {
        let rest = Some(all.saturating_sub(free + used)).filter(|rest| *rest > 0);
        let rest = rest.map(|rest| format!(", {} unavailable", spell(rest))).unwrap_or_default();
        tiles.push((name, Text::link(spell(free), address).aside(format!("{} in use{rest}", spell(used)))));
    }
    let (troubled, all) = (sum(&|it| it.is_troubled().into()), machines.len() as u64);
    tiles.extend((all > 0).then(|| {
        ("Nodes in service", Text::link(number(all - troubled), "nodes").aside(format!("of {}", number(all))))
    }));
    tiles
}
