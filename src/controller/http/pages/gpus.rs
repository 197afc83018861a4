//! Which GPUs are free, and what jobs make of those that they hold.

use std::collections::BTreeMap;

use super::capacity::CardState;
use super::jobs;
use super::layout::{Page, Section, Text};
use super::nodes;
use super::scene::Scene;
use super::words::{self, number, percent};
use crate::model::text::hostlist;
use crate::model::{GpuProgress, Job, Name};

const ROWS_PER_PAGE: usize = 100;

pub fn page(scene: &Scene) -> Page {
    let none = if scene.private().nodes { nodes::none(scene) } else { "This cluster has no GPUs." };
    let Some(models) = by_model(scene) else { return Page::new("GPUs", [Section::said("models", "", none)]) };
    let holders = holders(scene);
    let (shown, links) = scene.paged("gpus", &holders, ROWS_PER_PAGE);
    let held = (!scene.private().jobs).then(|| {
        table(scene, "held", "Held by jobs", shown).explained("The longest idle and the least busy first.").links(links)
    });
    Page::new("GPUs", [Section { title: String::new(), ..models }].into_iter().chain(held))
}

#[derive(Default)]
struct Model<'a> {
    in_use: u64,
    /// How many each node has.
    free: Vec<(&'a Name, u64)>,
    unavailable: BTreeMap<&'static str, u64>,
}

pub fn by_model(scene: &Scene) -> Option<Section> {
    let mut models: BTreeMap<&Name, Model> = BTreeMap::new();
    for (node, card) in scene.machines().iter().flat_map(|it| it.cards.iter().map(move |card| (it.name(), card))) {
        let model = models.entry(&card.model).or_default();
        match (card.state, model.free.last_mut()) {
            (CardState::InUse, _) => model.in_use += 1,
            (CardState::Free, Some((last, count))) if *last == node => *count += 1,
            (CardState::Free, _) => model.free.push((node, 1)),
            (CardState::Unavailable(why), _) => *model.unavailable.entry(why).or_default() += 1,
        }
    }
    let row = |(name, mut model): (&Name, Model)| {
        model.free.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let place = |alike: &[(&Name, u64)]| {
            let nodes = words::shortened(&hostlist::fold(alike.iter().map(|(node, _)| *node)));
            format!("{}{} on {nodes}", alike[0].1, if alike.len() > 1 { " each" } else { "" })
        };
        let places: Vec<_> = model.free.chunk_by(|a, b| a.1 == b.1).map(place).collect();
        let reasons = match Vec::from_iter(&model.unavailable)[..] {
            [] => String::new(),
            [(why, _)] => format!("({why})"),
            ref several => {
                format!(
                    "({})",
                    several
                        .iter()
                        .map(|(why, count)| format!("{} {why}", number(**count)))
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
        };
        vec![
            Text::link(name, super::layout::address_with("nodes", [("q", name.as_str())])),
            Text::from(number(model.free.iter().map(|(_, count)| count).sum())).class("strong"),
            Text::from(places.join("; ")).class("prose"),
            number(model.in_use).into(),
            Text::from(number(model.unavailable.values().sum())).aside(reasons),
        ]
    };
    let headers = ["Model", "Free", "Where", "In use", "Unavailable"];
    let table = Section::table("models", "GPUs", &headers, models.into_iter().map(row).collect(), "");
    Some(table.explained("Free is what a job could start on now.")).filter(|table| !table.is_empty())
}

/// The jobs whose GPUs have all been idle for a minute or more.
pub fn idle(scene: &Scene, most: usize) -> Option<Section> {
    let mut holders = holders(scene);
    holders.retain(|(_, progress)| progress.idle_for >= 60);
    let more = (holders.len() > most).then(|| Text::link("Show all", "gpus"));
    Some(table(scene, "idle", "Held and idle", &holders[..most.min(holders.len())]).links(more))
        .filter(|it| !it.is_empty())
}

fn holders<'s>(scene: &'s Scene) -> Vec<(&'s Job, GpuProgress)> {
    let jobs = scene
        .state()
        .active_jobs()
        .filter(|job| job.run().is_some_and(|run| run.gpu_share() > 0.0) && scene.shows(job));
    let mut holders: Vec<_> = jobs.map(|job| (&**job, scene.shared.gpus.of(job).unwrap_or_default())).collect();
    let busy = |progress: &GpuProgress| progress.so_far.efficiency().unwrap_or(f64::INFINITY);
    holders.sort_by(|(_, a), (_, b)| b.idle_for.cmp(&a.idle_for).then(busy(a).total_cmp(&busy(b))));
    holders
}

fn table(scene: &Scene, id: &'static str, title: &str, holders: &[(&Job, GpuProgress)]) -> Section {
    let row = |(job, GpuProgress { so_far, lately, idle_for }): &(&Job, GpuProgress)| {
        let busy = |part: f64| Text::from(percent(part)).meter(part);
        let now = match idle_for {
            1.. => Text::from(format!("idle for {}", words::span(*idle_for))).class("trouble"),
            _ => lately.efficiency().map_or("not measured".into(), busy),
        };
        let memory = (so_far.memory_mb > 0)
            .then(|| format!("{} of {}", words::memory(so_far.peak_memory_mb), words::memory(so_far.memory_mb)));
        vec![
            jobs::link(job),
            Text::from(words::shortened(&job.spec.name)).class("name"),
            Text::of("user", &job.owner.name),
            words::amount(job.run().map_or(0.0, |run| run.gpu_share())).into(),
            scene.nodes(job.run().into_iter().flat_map(|run| &run.nodes).map(|grant| &grant.node)),
            now,
            so_far.efficiency().map(busy).unwrap_or_default(),
            memory.unwrap_or_default().into(),
        ]
    };
    let headers = ["Job", "Name", "User", "GPUs", "Nodes", "Busy now", "On average", "Peak memory"];
    Section::table(id, title, &headers, holders.iter().map(row).collect(), "None.")
}
