//! What one page is built from, and what of it a stranger may see.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::capacity::{self, Machine};
use super::layout::{Text, address_with};
use super::past::Past;
use super::words;
use crate::config::PrivateData;
use crate::controller::http::background::Background;
use crate::controller::http::{is_hidden, nobody};
use crate::controller::queries;
use crate::controller::shared::{Shared, Snapshot, now};
use crate::model::explanation::Explanation;
use crate::model::text::hostlist;
use crate::model::{Job, JobId, JobRef, Name, Timestamp};
use crate::scheduler::State;

/// What takes the whole queue or the whole history to work out.
pub struct SlowAnswers {
    starts: Background<(), HashMap<JobId, Timestamp>>,
    explanations: Background<String, Option<Explanation>>,
    past: Background<(), Past>,
}

impl Default for SlowAnswers {
    fn default() -> Self {
        let (briefly, longer) = (Duration::from_secs(3), Duration::from_secs(30));
        Self { starts: Background::new(briefly), explanations: Background::new(briefly), past: Background::new(longer) }
    }
}

pub struct Scene<'a> {
    pub shared: &'a Arc<Shared>,
    pub now: Timestamp,
    /// A slow answer was not there yet.
    pub is_unfinished: Cell<bool>,
    snapshot: Arc<Snapshot>,
    slow: &'a SlowAnswers,
    query: Vec<(String, String)>,
    machines: OnceCell<Vec<Machine>>,
}

impl<'a> Scene<'a> {
    pub fn new(shared: &'a Arc<Shared>, slow: &'a SlowAnswers, query: &str) -> Self {
        let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let (snapshot, is_unfinished, machines) = (shared.snapshot(), Cell::new(false), OnceCell::new());
        Self { shared, now: now(), is_unfinished, snapshot, slow, query, machines }
    }

    pub fn state(&self) -> &State {
        &self.snapshot.state
    }

    pub fn private(&self) -> PrivateData {
        self.state().config.accounting.private
    }

    pub fn parameter(&self, key: &str) -> Option<&str> {
        self.query.iter().find(|(each, _)| each == key).map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn shows(&self, job: &Job) -> bool {
        !self.private().jobs && !is_hidden(self.state(), job)
    }

    /// Whether the job that a label such as `7_[1-4]` names is shown.
    pub fn shows_label(&self, label: &str) -> bool {
        let id = label.split(['_', '+']).next().and_then(|id| id.parse().ok()).map(|id| JobRef::from(JobId(id)));
        id.is_some_and(|id| self.state().named(&id).take(64).all(|job| self.shows(job)))
    }

    pub fn shows_partition(&self, name: &str) -> bool {
        self.state().config.partition(name).is_none_or(|partition| !partition.hidden)
    }

    /// A sentence may name an account's usage or a partition. Slurm's word for a wait is open to anyone.
    pub fn may_explain(&self, job: &Job) -> bool {
        self.private() == PrivateData::default() && job.partitions().iter().all(|name| self.shows_partition(name))
    }

    pub fn partitions_of(&self, job: &Job) -> String {
        let shown = job.partitions().iter().filter(|name| self.shows_partition(name));
        shown.map(Name::as_str).collect::<Vec<_>>().join(", ")
    }

    /// The nodes that are shown.
    pub fn machines(&self) -> &[Machine] {
        self.machines.get_or_init(|| capacity::machines(self.shared, self.state(), self.now))
    }

    /// Folded into ranges, and a link to the node or to a list of them.
    pub fn nodes<'n>(&self, names: impl IntoIterator<Item = &'n Name>) -> Text {
        let names: Vec<_> = names.into_iter().collect();
        let folded = hostlist::fold(names.iter().copied());
        match names[..] {
            _ if self.private().nodes => words::shortened(&folded).into(),
            [] => Text::default(),
            [only] => Text::of("node", only),
            _ => Text::link(words::shortened(&folded), address_with("nodes", [("q", folded.as_str())])),
        }
    }

    pub fn moment(&self, at: Timestamp) -> Text {
        Text::from(words::when(at, self.now)).aside(words::how_far(at, self.now))
    }

    /// The part of a list that `page=` asks for, and the links to the parts around it.
    pub fn paged<'t, T>(&self, path: &str, all: &'t [T], each: usize) -> (&'t [T], Vec<Text>) {
        let last = all.len().div_ceil(each).max(1);
        let page = self.parameter("page").and_then(|page| page.parse().ok()).unwrap_or(1).clamp(1, last);
        let link = |text: &str, page: usize| Text::link(text, self.address_but(path, "page", &page.to_string()));
        let (start, end) = ((page - 1) * each, (page * each).min(all.len()));
        let [first_shown, last_shown, count] = [start + 1, end, all.len()].map(|count| words::number(count as u64));
        let links = [
            (page > 2).then(|| link("First", 1)),
            (page > 1).then(|| link("Previous", page - 1)),
            (last > 1).then(|| format!("{first_shown} to {last_shown} of {count}").into()),
            (page < last).then(|| link("Next", page + 1)),
            (page + 1 < last).then(|| link("Last", last)),
        ];
        (&all[start..end], links.into_iter().flatten().collect())
    }

    /// This page's address, with one parameter set anew.
    pub fn address_but(&self, path: &str, key: &str, value: &str) -> String {
        let others =
            self.query.iter().filter(|(each, _)| each != key).map(|(key, value)| (key.as_str(), value.as_str()));
        address_with(path, others.chain([(key, value)]))
    }

    /// When waiting jobs are expected to start.
    pub fn starts(&self) -> Option<Arc<HashMap<JobId, Timestamp>>> {
        let shared = self.shared.clone();
        self.awaited(self.slow.starts.get((), move || queries::expected_starts(&shared)))
    }

    /// What `rota why` says of a waiting job.
    pub fn explanation(&self, job: JobRef) -> Option<Arc<Option<Explanation>>> {
        let (shared, snapshot) = (self.shared.clone(), self.snapshot.clone());
        let key = job.to_string();
        self.awaited(
            self.slow
                .explanations
                .get(key, move || queries::explain(&shared, &snapshot, &nobody(), &job).ok()?.waiting),
        )
    }

    pub fn past(&self) -> Option<Arc<Past>> {
        let (shared, snapshot) = (self.shared.clone(), self.snapshot.clone());
        self.awaited(self.slow.past.get((), move || Past::read(&shared.store, &snapshot.state, now())))
    }

    fn awaited<T>(&self, answer: Option<T>) -> Option<T> {
        self.is_unfinished.set(self.is_unfinished.get() || answer.is_none());
        answer
    }
}
