//! The status page, which is many: each address is built from the latest snapshot when it is asked for.

mod capacity;
mod charts;
mod gpus;
mod job;
mod jobs;
mod layout;
mod nodes;
mod overview;
mod past;
mod people;
mod plan;
mod scene;
mod words;

use std::sync::Arc;

use askama::Template;
use percent_encoding::percent_decode_str;

use self::layout::{Frame, Page, Section};
use self::scene::{Scene, SlowAnswers};
use crate::controller::shared::Shared;
use crate::model::text::moment;

pub struct Site {
    shared: Arc<Shared>,
    slow: SlowAnswers,
}

impl Site {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, slow: SlowAnswers::default() }
    }

    /// Whether there is such a page, and its text or that of an apology.
    pub fn page(&self, path: &str, query: &str) -> anyhow::Result<(bool, String)> {
        let scene = Scene::new(&self.shared, &self.slow, query);
        let path = path.strip_prefix('/').unwrap_or(path);
        let (kind, name) = path.split_once('/').unwrap_or((path, ""));
        let name = percent_decode_str(name).decode_utf8_lossy();
        let page = match (kind, name.as_ref()) {
            ("", "") => Some(overview::page(&scene)?),
            ("jobs", "") => Some(jobs::page(&scene)?),
            ("nodes", "") => Some(nodes::list(&scene)),
            ("gpus", "") => Some(gpus::page(&scene)),
            ("plan", "") => Some(plan::page(&scene)),
            ("shares", "") => Some(people::shares(&scene)?),
            ("history", "") => Some(charts::page(&scene)),
            ("job", id) => job::page(&scene, id)?,
            ("node", name) => nodes::one(&scene, name)?,
            ("user", name) => people::user(&scene, name)?,
            ("account", name) => people::account(&scene, name)?,
            _ => None,
        };
        let is_found = page.is_some();
        let nothing = || Section::said("missing", "", "There is no such page, or what it would show is private.");
        let frame = Frame {
            page: page.unwrap_or_else(|| Page::new("Not found", [nothing()])),
            cluster: &scene.state().config.cluster_name,
            now: moment::strftime(scene.now, "%Y-%m-%d %H:%M:%S %Z"),
            root: "./".to_owned() + &"../".repeat(path.matches('/').count()),
            kind,
            is_unfinished: scene.is_unfinished.get(),
        };
        Ok((is_found, frame.render()?))
    }
}
