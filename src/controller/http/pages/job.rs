//! One job's page: what `rota why` and `seff` say of it.

use std::sync::Arc;

use super::jobs::{self, Search};
use super::layout::{Body, Page, Section, Text};
use super::scene::Scene;
use super::words::{self, percent, span};
use crate::controller::http::nobody;
use crate::controller::queries;
use crate::model::edits::JobEdit;
use crate::model::explanation::{Blocker, Explanation, NodeGroup};
use crate::model::text::{hostlist, job_ref};
use crate::model::{Job, JobRef, Outcome, Step};
use crate::protocol::views::{Figures, HistoryView, fate, job_label};

/// Of an array that has ended, so many of the last tasks are looked through for one that failed.
const MOST_TASKS: usize = 2000;
const MOST_STEPS: usize = 100;

pub fn page(scene: &Scene, id: &str) -> anyhow::Result<Option<Page>> {
    let Ok((reference, _)) = job_ref::parse(id) else { return Ok(None) };
    let Some(job) = find(scene, &reference)? else { return Ok(None) };
    let mut sections = Vec::new();
    if job.is_pending() {
        sections.extend(waiting(scene, &job, reference));
    } else {
        let fate = match job.verdict() {
            Some((_, Outcome::LaunchFailed(_))) => format!("has failed: {}", jobs::shareable(&job, None)),
            _ => fate(&job, scene.now),
        };
        sections.push(headline(format!("It {fate}."), jobs::has_ended_badly(&job)));
        sections.extend(usage(scene, &job)?);
    }
    let family = job.has_relatives().then(|| {
        let text = if job.array.is_some() { "All tasks of its array" } else { "All its components" };
        Text::link(text, Search { words: &job.family().to_string(), ..Search::default() }.address(""))
    });
    sections.insert(sections.len().min(2), Section::new("facts", "", Body::Facts(facts(scene, &job))).links(family));
    Ok(Some(Page::new(format!("Job {}", words::shortened(&job_label(&job))), sections)))
}

/// Of an array: the tasks that wait, or else one that runs, or else one that fared badly.
fn find(scene: &Scene, reference: &JobRef) -> anyhow::Result<Option<Arc<Job>>> {
    let live = scene.state().named(reference).filter(|job| scene.shows(job)).min_by_key(|job| !job.is_pending());
    if live.is_some() {
        return Ok(live.cloned());
    }
    let mut keys = scene.shared.store.ended_among(std::slice::from_ref(reference))?;
    keys.reverse();
    keys.dedup_by_key(|key| key.attempt.job);
    keys.truncate(MOST_TASKS);
    let ended = scene.shared.store.ended(&keys)?.into_iter().filter(|job| reference.touches(job) && scene.shows(job));
    Ok(ended.max_by_key(jobs::has_ended_badly).map(Arc::new))
}

fn headline(sentence: String, is_bad: bool) -> Section {
    Section::new(if is_bad { "bad-headline" } else { "headline" }, "", Body::Sentences(vec![sentence]))
}

fn facts(scene: &Scene, job: &Arc<Job>) -> Vec<(&'static str, Text)> {
    let view = queries::view(scene.state(), job.clone(), scene.now);
    let moment = |at: Option<_>| at.map(|at| scene.moment(at)).unwrap_or_default();
    let nodes: Vec<_> = job.run().into_iter().flat_map(|run| &run.nodes).map(|grant| &grant.node).collect();
    let waited = job.run().zip(job.eligible).map(|(run, eligible)| span(run.started - eligible));
    let all = [
        ("Name", Text::from(&job.spec.name)),
        ("State", jobs::state_word(job.state()).into()),
        ("User", Text::of("user", &job.owner.name)),
        ("Account", Text::of("account", job.terms.account.as_deref().unwrap_or(""))),
        ("Partition", scene.partitions_of(job).into()),
        ("QOS", (&job.terms.qos).into()),
        ("Size", Text::from(jobs::size(job)).aside(format!("on {}", words::counted(view.nodes.into(), "node")))),
        ("Time limit", job.terms.time_limit.seconds().map_or("none".into(), span).into()),
        ("Nodes", Text { text: hostlist::fold(nodes.iter().copied()), ..scene.nodes(nodes) }),
        ("Submitted", moment(Some(job.submitted))),
        ("Waited", waited.unwrap_or_default().into()),
        ("Started", moment(job.run().map(|run| run.started))),
        ("Ends by", moment(job.active().and_then(|_| view.end(scene.now)))),
        ("Ended", moment(job.ending().map(|ending| ending.at))),
        (
            "Requeued",
            if job.restarts > 0 { words::counted(job.restarts.into(), "time").into() } else { Text::default() },
        ),
    ];
    all.into_iter().filter(|(_, text)| !text.is_blank()).collect()
}

fn waiting(scene: &Scene, job: &Arc<Job>, reference: JobRef) -> Vec<Section> {
    let reason = scene.state().reason(job, scene.now);
    if !scene.may_explain(job) {
        let start = queries::view(scene.state(), job.clone(), scene.now).start(scene.now);
        let start = start.map(|at| format!(" It should start {}.", when(scene, at))).unwrap_or_default();
        return vec![headline(format!("It waits ({reason}).{start}"), false)];
    }
    let why = words::in_one_unit(&scene.state().headline(&nobody(), job, scene.now));
    let mut sections = vec![headline(format!("It waits ({reason}): {why}."), false)];
    match scene.explanation(reference).as_deref() {
        Some(Some(explanation)) => sections.extend(explained(scene, job, explanation)),
        Some(None) => {}
        None => {
            let start = scene.starts().and_then(|all| all.get(&job.id).copied());
            let said = start.map(|at| format!("It should start {}.", when(scene, at)));
            sections.push(Section::said("outlook", "", said.as_deref().unwrap_or("Its start is being worked out.")));
        }
    }
    sections
}

fn when(scene: &Scene, at: crate::model::Timestamp) -> String {
    format!("{}, {}", words::when(at, scene.now), words::how_far(at.max(scene.now + 1), scene.now))
}

fn explained(scene: &Scene, job: &Job, explanation: &Explanation) -> Vec<Section> {
    let mut sentences = Vec::from_iter(explanation.prospect.as_ref().map(|prospect| {
        let nodes = hostlist::fold(&prospect.nodes);
        match prospect.start {
            Some(start) => {
                format!("It should start {}, on {nodes}, if jobs run to their time limits.", when(scene, start))
            }
            None => format!("It will start on {nodes} when jobs without a time limit have ended there."),
        }
    }));
    sentences.extend(
        explanation
            .likely_start
            .map(|start| format!("By guessed run times, it is likely to start {}.", when(scene, start))),
    );
    sentences.extend(explanation.place.as_ref().map(|place| {
        let why = place.decided_by.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
        format!(
            "It is number {} of {} in partition {}{why}.",
            words::number(place.position),
            words::number(place.of),
            place.partition
        )
    }));
    sentences.extend(explanation.notes.iter().map(|note| words::in_one_unit(note)));
    for suggestion in &explanation.suggestions {
        if matches!(&suggestion.edit, JobEdit::Partitions(names) if !names.iter().all(|name| scene.shows_partition(name)))
        {
            continue;
        }
        let start = suggestion.start.filter(|_| !suggestion.starts_now).map_or("now".into(), |at| when(scene, at));
        sentences.push(format!(
            "With {} it would start {start}: scontrol update job {} {}",
            words::in_one_unit(&suggestion.option),
            job.id,
            suggestion.setting
        ));
    }
    let group = |group: &NodeGroup| {
        vec![scene.nodes(&group.nodes), Text::from(words::in_one_unit(&group.detail)).class("prose")]
    };
    let blocker = |blocker: &Blocker| {
        let (job, user) = match blocker.who.as_ref().filter(|(label, _)| scene.shows_label(label)) {
            Some((label, user)) => (Text::of("job", label), Text::of("user", user)),
            None => ("another job".into(), Text::default()),
        };
        let ends = blocker.ends.map_or("no certain end".into(), |end| scene.moment(end));
        vec![job, user, words::size_of(blocker.cpus, 0, blocker.gpus as f64).into(), scene.nodes(&blocker.nodes), ends]
    };
    let more = (explanation.more_blockers > 0)
        .then(|| format!("and {} more", words::number(explanation.more_blockers)).into());
    let blockers = explanation.blockers.iter().map(blocker).collect();
    let tables = [
        Section::table(
            "obstacles",
            "Why not now",
            &["Nodes", "Why"],
            explanation.nodes.iter().map(group).collect(),
            "",
        ),
        Section::table("blockers", "In its way", &["Job", "User", "Holds", "Nodes", "Ends by"], blockers, "")
            .links(more),
    ];
    let outlook = Section::new("outlook", "", Body::Sentences(sentences));
    [outlook].into_iter().chain(tables.into_iter().filter(|table| !table.is_empty())).collect()
}

fn usage(scene: &Scene, job: &Arc<Job>) -> anyhow::Result<Vec<Section>> {
    let mut steps = scene.shared.store.ended_steps(job.attempt())?;
    steps.extend(job.active().into_iter().flat_map(|run| run.steps.iter().cloned()));
    let progress = scene.shared.gpus.of(job);
    let (view, cluster) =
        (queries::view(scene.state(), job.clone(), scene.now), scene.state().config.cluster_name.clone());
    let record = HistoryView { view, steps, cluster, gpus: progress.map(|progress| progress.so_far) };
    let Some(figures) = Figures::of(&record, scene.now) else { return Ok(Vec::new()) };

    let part = |part: f64, of: String| Text::from(percent(part)).aside(of).meter(part);
    let mut tiles = vec![("Time", jobs::time_used(job, scene.now))];
    // Nodes report these when the script ends.
    if job.ending().is_some() {
        let [used, held] =
            [figures.cpu_seconds, figures.elapsed * figures.cpus].map(|seconds| span(seconds.round() as i64));
        tiles.push(("CPU efficiency", part(figures.cpu_efficiency(), format!("{used} of {held} held"))));
        let [used, held] = [figures.used_memory_mb, figures.memory_mb].map(|size| words::memory(size.ceil() as u64));
        tiles
            .push(("Memory efficiency", part(figures.used_memory_mb / figures.memory_mb, format!("{used} of {held}"))));
    }
    let gpus = figures.gpu_usage;
    if figures.gpus > 0.0 {
        let read = if figures.are_gpus_read() {
            "on average".into()
        } else {
            format!("read {} of the time", percent(figures.gpu_coverage()))
        };
        tiles.push(("GPU efficiency", gpus.efficiency().map_or("not measured".into(), |busy| part(busy, read))));
    }
    if let Some((busy, idle_for)) = progress.and_then(|it| Some((it.lately.efficiency()?, it.idle_for))) {
        tiles.push((
            "GPUs now",
            part(busy, if idle_for > 0 { format!("idle for {}", span(idle_for)) } else { "busy".into() }),
        ));
    }
    if gpus.memory_mb > 0 {
        let peak = format!("{} of {} at the peak", words::memory(gpus.peak_memory_mb), words::memory(gpus.memory_mb));
        tiles.push(("GPU memory", part(gpus.peak_memory_mb as f64 / gpus.memory_mb as f64, peak)));
    }
    tiles.extend((gpus.joules > 0).then(|| ("GPU energy", format!("{:.3} kWh", gpus.kilowatt_hours()).into())));

    let mut sections = vec![Section::new("usage", "", Body::Tiles(tiles))];
    let faults: Vec<_> = job
        .gpu_record()
        .into_iter()
        .flat_map(|it| &it.faults)
        .map(|(node, fault)| format!("On {node}, {fault}."))
        .collect();
    sections.extend((!faults.is_empty()).then(|| Section::new("faults", "Faults", Body::Sentences(faults))));
    sections.extend(steps_table(scene, &record.steps));
    Ok(sections)
}

fn steps_table(scene: &Scene, steps: &[Step]) -> Option<Section> {
    let row = |step: &Step| {
        let memory =
            step.ended.map(|_| words::memory(step.usage.summed_rss_kb.max(step.usage.peak_rss_kb).div_ceil(1024)));
        vec![
            step.number.into(),
            Text::from(words::shortened(&step.name)).class("name"),
            span(step.ended.unwrap_or(scene.now) - step.started).into(),
            memory.unwrap_or_default().into(),
            step.ended.map_or("running".into(), |_| step.exit.to_string()).into(),
        ]
    };
    let rows = steps.iter().rev().take(MOST_STEPS).map(row).collect();
    let title = if steps.len() > MOST_STEPS { format!("The last {MOST_STEPS} steps") } else { "Steps".into() };
    Some(Section::table("steps", title, &["Step", "Name", "Ran", "Memory", "Exit"], rows, ""))
        .filter(|it| !it.is_empty())
}
