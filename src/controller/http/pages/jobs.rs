//! Lists of jobs: waiting, running and ended, and the search through them.

use std::cmp::Reverse;
use std::sync::Arc;

use super::layout::{Body, Filter, Page, Section, Text, address, address_with};
use super::scene::Scene;
use super::words;
use crate::controller::http::nobody;
use crate::controller::queries;
use crate::model::text::job_ref;
use crate::model::{Attempt, Job, JobId, JobRef, JobState, Timestamp};
use crate::protocol::views::{cause_of_end, job_label};

const ROWS_PER_PAGE: usize = 100;
/// One request searches so many ended jobs, and then offers to go on.
const MOST_SEARCHED: usize = 4000;
/// A wait for a thousand jobs names them all, which only the job's own page has room for.
const LONGEST_WHY: usize = 300;
const MOST_WORDS: usize = 8;

const STATES: [(&str, &str); 5] =
    [("", "All"), ("waiting", "Waiting"), ("running", "Running"), ("ended", "Ended"), ("failed", "Ended badly")];

/// Jobs that match every part that is not empty.
#[derive(Clone, Copy, Default)]
pub struct Search<'a> {
    pub words: &'a str,
    pub user: &'a str,
    pub account: &'a str,
    pub node: &'a str,
}

/// How much of a list is shown.
#[derive(Clone, Copy)]
pub enum Extent {
    /// So many, and a link to all.
    First(usize),
    /// The part that the page's parameters ask for.
    Paged,
}

impl<'a> Search<'a> {
    fn parameters(&self) -> [(&'static str, &'a str); 4] {
        [("q", self.words), ("user", self.user), ("account", self.account), ("node", self.node)]
    }

    pub fn address(&self, state: &str) -> String {
        address_with("jobs", self.parameters().into_iter().chain([("state", state)]))
    }

    fn test(self, scene: &'a Scene) -> impl Fn(&Job) -> bool + 'a {
        let read = |word: &str| (word.to_lowercase(), job_ref::parse(word).ok().map(|(job, _)| job));
        let words: Vec<_> = self.words.split_whitespace().take(MOST_WORDS).map(read).collect();
        let is_on = |job: &Job, node: &str| job.run().is_some_and(|run| run.grant(node).is_some());
        let has = move |job: &Job, (word, id): &(String, Option<JobRef>)| {
            let mut partitions = job.partitions().iter().filter(|name| name.eq_ignore_ascii_case(word));
            let names = [&job.owner.name, job.terms.account.as_deref().unwrap_or(""), job.state().name()];
            id.as_ref().is_some_and(|id| id.touches(job))
                || names.iter().any(|name| name.eq_ignore_ascii_case(word))
                || partitions.any(|name| scene.shows_partition(name))
                || job.run().is_some_and(|run| run.nodes.iter().any(|grant| grant.node.eq_ignore_ascii_case(word)))
                || job.spec.name.to_lowercase().contains(word)
        };
        let directory = scene.state().accounting.directory();
        let is_charged = move |own: &str| own == self.account || directory.is_within(own, self.account);
        move |job| {
            (self.user.is_empty() || job.owner.name == self.user)
                && (self.account.is_empty() || job.terms.account.as_deref().is_some_and(is_charged))
                && (self.node.is_empty() || is_on(job, self.node))
                && scene.shows(job)
                && words.iter().all(|word| has(job, word))
        }
    }
}

pub fn page(scene: &Scene) -> anyhow::Result<Page> {
    let [words, user, account, node, state] =
        ["q", "user", "account", "node", "state"].map(|key| scene.parameter(key).unwrap_or(""));
    let search = Search { words, user, account, node };
    let kept = search.parameters().into_iter().skip(1).filter(|(_, value)| !value.is_empty());
    let filter = Filter {
        address: "jobs",
        words: words.into(),
        hint: "Id, name, user, account, partition or node",
        states: STATES.iter().map(|&(value, name)| (value, name, value == state)).collect(),
        kept: kept.map(|(key, value)| (key, value.into())).collect(),
    };
    let title: String = filter.kept.iter().map(|(key, value)| format!(", {key} {value}")).collect();
    let lists = match state {
        "waiting" => vec![waiting(scene, search, Extent::Paged)],
        "running" => vec![running(scene, search, Extent::Paged)],
        "ended" | "failed" => vec![ended(scene, search, Extent::Paged, state == "failed")?],
        _ => all_three(scene, search, 25)?,
    };
    Ok(Page::new(format!("Jobs{title}"), [Section::new("filter", "", Body::Filter(filter))].into_iter().chain(lists)))
}

/// Those that are empty come last, so that what was looked for is at the top.
pub fn all_three(scene: &Scene, search: Search, rows: usize) -> anyhow::Result<Vec<Section>> {
    if scene.private().jobs {
        return Ok(vec![Section::said(
            "private",
            "Jobs",
            "PrivateData keeps jobs from this page. squeue and sacct show your own.",
        )]);
    }
    let first = Extent::First(rows);
    let mut lists =
        vec![waiting(scene, search, first), running(scene, search, first), ended(scene, search, first, false)?];
    lists.sort_by_key(Section::is_empty);
    Ok(lists)
}

/// In the order of their priority. Places count all shown jobs of a partition, whatever is searched for.
pub fn waiting(scene: &Scene, search: Search, extent: Extent) -> Section {
    let (state, is_wanted) = (scene.state(), search.test(scene));
    let mut priority = state.priorities();
    let queue = state.jobs().filter(|job| job.is_pending() && scene.shows(job));
    let mut queue: Vec<_> =
        queue.map(|job| ((Reverse(priority(job)), job.family(), job.task(), job.id), job)).collect();
    queue.sort_unstable_by_key(|(rank, _)| *rank);
    let mut places = foldhash::HashMap::default();
    let placed = queue
        .into_iter()
        .map(|(_, job)| (*places.entry(job.partitions().first()).and_modify(|place| *place += 1).or_insert(1), job));
    let found: Vec<_> = placed.filter(|(_, job)| is_wanted(job)).collect();
    let (shown, links) = part(scene, &found, extent, || search.address("waiting"));
    let starts = shown.first().and_then(|_| scene.starts());
    let row = |&(place, job): &(u64, &Arc<Job>)| {
        let expected = starts.as_ref().and_then(|starts| starts.get(&job.id)).filter(|_| job.hold.is_none());
        let view = queries::view(state, job.clone(), scene.now);
        let start = expected.copied().or_else(|| view.start(scene.now)).map(|start| start.max(scene.now + 1));
        let why = if scene.may_explain(job) { state.headline(&nobody(), job, scene.now) } else { view.reason.into() };
        let why = Text::from(words::in_one_unit(&why[..why.floor_char_boundary(LONGEST_WHY)])).class("prose");
        with_identity(
            scene,
            job,
            [words::number(place).into(), start.map(|at| scene.moment(at)).unwrap_or_default(), why],
        )
    };
    let headers = ["Job", "Name", "User", "Size", "Place", "Starts", "Why"];
    let title = titled("Waiting", found.iter().map(|(_, job)| job.count()).sum());
    Section::table("waiting", title, &headers, shown.iter().map(row).collect(), "None.").links(links)
}

/// The latest to start first.
pub fn running(scene: &Scene, search: Search, extent: Extent) -> Section {
    let is_wanted = search.test(scene);
    let mut found: Vec<_> = scene.state().active_jobs().filter(|job| is_wanted(job)).collect();
    found.sort_unstable_by_key(|job| Reverse((job.run().map(|run| run.started), job.id)));
    let (shown, links) = part(scene, &found, extent, || search.address("running"));
    let row = |job: &&Arc<Job>| {
        let nodes = scene.nodes(job.run().into_iter().flat_map(|run| &run.nodes).map(|grant| &grant.node));
        let state = Some(job.state()).filter(|state| *state != JobState::Running).map(state_word);
        with_identity(scene, job, [time_used(job, scene.now), nodes.aside(state.unwrap_or_default())])
    };
    let (headers, title) = (["Job", "Name", "User", "Size", "Time", "Nodes"], titled("Running", found.len() as u64));
    Section::table("running", title, &headers, shown.iter().map(row).collect(), "None.").links(links)
}

/// The latest to end first.
pub fn ended(scene: &Scene, search: Search, extent: Extent, only_bad: bool) -> anyhow::Result<Section> {
    let (store, is_wanted) = (&scene.shared.store, search.test(scene));
    let is_wanted = |job: &Job| is_wanted(job) && (!only_bad || has_ended_badly(job));
    let (most, before) = match extent {
        Extent::First(rows) => (rows, None),
        Extent::Paged => (ROWS_PER_PAGE, scene.parameter("before").and_then(read_position)),
    };
    let (mut found, mut searched, mut last) = (Vec::new(), 0, None);
    store.visit_ended_before(before, |job| {
        (searched, last) = (searched + 1, job.ending().map(|ending| (ending.at, job.attempt())));
        found.extend(is_wanted(&job).then_some(job));
        found.len() < most && searched < MOST_SEARCHED
    })?;
    let last = last.filter(|_| found.len() == most || searched == MOST_SEARCHED);
    // A job that is asked for by its id is found however old it is.
    if let (Ok((id, _)), true) = (job_ref::parse(search.words), before.is_none() && found.len() < most) {
        let keys = store.ended_among(&[id])?;
        let named = store.ended(&keys[keys.len().saturating_sub(most)..])?.into_iter().rev().filter(is_wanted);
        let named: Vec<_> = named.filter(|job| found.iter().all(|other| other.attempt() != job.attempt())).collect();
        found.extend(named);
    }
    let row = |job: &Job| {
        let outcome = Text::from(state_word(job.state())).class(if has_ended_badly(job) { "trouble" } else { "" });
        let cause =
            job.verdict().filter(|_| job.state() != JobState::Completed).map(|(_, outcome)| cause_of_end(job, outcome));
        let at = job.ending().map(|ending| scene.moment(ending.at)).unwrap_or_default();
        let time = job.run().map(|_| words::span(job.elapsed(scene.now))).unwrap_or_default();
        with_identity(scene, job, [outcome.aside(shareable(job, cause)), at, time.into()])
    };
    let state = if only_bad { "failed" } else { "ended" };
    let older = last.map(|(at, Attempt { job, number })| {
        let position = format!("{}.{job}.{number}", at.0);
        let text =
            if found.len() < most { format!("Search on from {}", words::when(at, scene.now)) } else { "Older".into() };
        Text::link(
            text,
            address_with("jobs", search.parameters().into_iter().chain([("state", state), ("before", &position)])),
        )
    });
    let (headers, title) =
        (["Job", "Name", "User", "Size", "Outcome", "Ended", "Ran"], if only_bad { "Ended badly" } else { "Ended" });
    let none = if older.is_some() { "None among the latest." } else { "None." };
    Ok(Section::table(state, title, &headers, found.iter().map(row).collect(), none).links(older))
}

/// Why a launch failed is told with the job's paths, which are shown nowhere here.
pub fn shareable(job: &Job, cause: Option<String>) -> String {
    match job.verdict() {
        Some((_, crate::model::Outcome::LaunchFailed(_))) => "it could not be started; rota why says more".into(),
        _ => cause.unwrap_or_default(),
    }
}

fn read_position(text: &str) -> Option<(Timestamp, Attempt)> {
    let [at, job, number] = text.split('.').collect::<Vec<_>>()[..] else { return None };
    Some((Timestamp(at.parse().ok()?), Attempt { job: JobId(job.parse().ok()?), number: number.parse().ok()? }))
}

fn part<'t, T>(scene: &Scene, all: &'t [T], extent: Extent, whole: impl Fn() -> String) -> (&'t [T], Vec<Text>) {
    match extent {
        Extent::Paged => scene.paged("jobs", all, ROWS_PER_PAGE),
        Extent::First(rows) if all.len() > rows => (&all[..rows], vec![Text::link("Show all", whole())]),
        Extent::First(_) => (all, Vec::new()),
    }
}

fn titled(title: &str, count: u64) -> String {
    if count == 0 { title.into() } else { format!("{title}: {}", words::number(count)) }
}

fn with_identity(scene: &Scene, job: &Job, rest: impl IntoIterator<Item = Text>) -> Vec<Text> {
    let name = Text::link(words::shortened(&job.spec.name), link(job).address).class("name");
    let user = Text::of("user", &job.owner.name);
    [link(job), name, user, Text::from(size(job)).aside(scene.partitions_of(job))].into_iter().chain(rest).collect()
}

pub fn link(job: &Job) -> Text {
    let label = job_label(job);
    let id = if job.waiting_tasks().is_some() { job.family().to_string() } else { label.clone() };
    Text::link(words::shortened(&label), address("job", &id))
}

pub fn size(job: &Job) -> String {
    match job.run() {
        Some(run) => words::size_of(run.tres.cpus, run.tres.memory_mb, run.gpu_share()),
        None => words::size_of(
            job.terms.requested.cpus,
            job.terms.requested.memory_mb,
            job.terms.requested.get("gres/gpu") as f64,
        ),
    }
}

pub fn time_used(job: &Job, now: Timestamp) -> Text {
    let elapsed = job.elapsed(now);
    match job.terms.time_limit.seconds() {
        Some(limit) => Text::from(words::span(elapsed))
            .aside(format!("of {}", words::span(limit)))
            .meter(elapsed as f64 / limit as f64),
        None => Text::from(words::span(elapsed)).aside("no limit"),
    }
}

pub fn state_word(state: JobState) -> String {
    state.name().to_lowercase().replace('_', " ")
}

pub fn has_ended_badly(job: &Job) -> bool {
    job.ending().is_some() && !matches!(job.state(), JobState::Completed | JobState::Cancelled | JobState::Requeued)
}
