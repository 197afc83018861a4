//! Fair share, and the page of each user and account.

use std::collections::HashMap;

use super::jobs::{self, Search};
use super::layout::{Body, Page, Section, Text};
use super::scene::Scene;
use super::{charts, words};
use crate::controller::accounts;
use crate::controller::http::nobody;
use crate::model::Name;
use crate::model::accounts::{ROOT, Share};
use crate::protocol::accounts::{AccountsQuery, ShareRow, SharesView};

const ROWS_PER_PAGE: usize = 200;

pub fn shares(scene: &Scene) -> anyhow::Result<Page> {
    let view = view(scene)?;
    let rows: Vec<_> = view.rows.iter().collect();
    let (shown, links) = scene.paged("shares", &rows, ROWS_PER_PAGE);
    let none = if scene.private().usage { "PrivateData keeps usage from this page." } else { "None." };
    Ok(Page::new("Fair share", [table(scene, &view, shown, "", none).links(links)]))
}

pub fn user(scene: &Scene, name: &str) -> anyhow::Result<Option<Page>> {
    let search = Search { user: name, ..Search::default() };
    let charts = charts::of_spender(scene, |past| past.users.get(name));
    page(scene, format!("User {name}"), search, |row| row.key.user.as_deref() == Some(name), charts)
}

pub fn account(scene: &Scene, name: &str) -> anyhow::Result<Option<Page>> {
    let (search, directory) = (Search { account: name, ..Search::default() }, scene.state().accounting.directory());
    let charts = charts::of_spender(scene, |past| past.accounts.get(name));
    page(scene, format!("Account {name}"), search, |row| directory.is_within(&row.key.account, name), charts)
}

/// `None` if nothing is known of them.
fn page(
    scene: &Scene,
    title: String,
    search: Search,
    is_own: impl Fn(&ShareRow) -> bool,
    past: charts::Spent,
) -> anyhow::Result<Option<Page>> {
    if search.user.is_empty() && search.account.is_empty() {
        return Ok(None);
    }
    let view = view(scene)?;
    let own: Vec<_> = view.rows.iter().filter(|row| is_own(row)).collect();
    let more = (own.len() > ROWS_PER_PAGE).then(|| Text::link("Show all", "shares"));
    let shares = table(scene, &view, &own[..own.len().min(ROWS_PER_PAGE)], "Fair share", "").links(more);
    let lists = jobs::all_three(scene, search, 15)?;
    if shares.is_empty() && past.tiles.is_empty() && lists.iter().all(Section::is_empty) {
        return Ok(None);
    }
    let tiles = (!past.tiles.is_empty()).then(|| Section::new("totals", "", Body::Tiles(past.tiles)));
    let shares = Some(shares).filter(|table| !table.is_empty());
    Ok(Some(Page::new(title, tiles.into_iter().chain(lists).chain(shares).chain(past.charts))))
}

fn view(scene: &Scene) -> anyhow::Result<SharesView> {
    let mut view = SharesView::try_from(accounts::answer(scene.state(), &nobody(), AccountsQuery::Shares, scene.now)?)?;
    let is_root = |row: &ShareRow| row.key.user.is_none() && row.parent.is_none();
    view.rows.retain(|row| !is_root(row) && row.key.partition.as_ref().is_none_or(|name| scene.shows_partition(name)));
    Ok(view)
}

fn table(scene: &Scene, view: &SharesView, rows: &[&ShareRow], title: &str, none: &str) -> Section {
    let directory = scene.state().accounting.directory();
    let own_rows = view.rows.iter().filter(|row| row.key.user.is_none());
    let share_of: HashMap<&Name, Share> = own_rows.map(|row| (&row.key.account, row.share)).collect();
    let has_gpus = view.resources.iter().any(|name| name == "gres/gpu");
    let depth = |row: &ShareRow| directory.lineage(&row.key.account).count() + usize::from(row.key.user.is_some());
    let least_depth = rows.iter().map(|row| depth(row)).min().unwrap_or(0);
    let line = |row: &&ShareRow| {
        let ShareRow { key, standing, .. } = row;
        let name = match &key.user {
            Some(user) => Text::of("user", user)
                .aside(key.partition.as_ref().map(|name| format!("in {name}")).unwrap_or_default()),
            None => Text::of("account", &key.account).class("strong"),
        };
        // Fair Tree compares those who have the same account above them, and passes over one with `Fairshare=parent`.
        let mut above = directory.lineage(&key.account).map(|(name, _)| name).skip(usize::from(key.user.is_none()));
        let whole = above
            .find(|name| share_of.get(name) != Some(&Share::Parent))
            .filter(|name| view.fair_tree && *name != ROOT);
        let whole = whole.map_or("the cluster", Name::as_str);
        let part = |part: f64, of: String| Text::from(format!("{:.1}%", 100.0 * part)).aside(of).meter(part);
        let used = if view.fair_tree { standing.effective_usage } else { standing.norm_usage };
        let (share, used) = if row.share == Share::Parent {
            ("as its account".into(), Text::default())
        } else {
            (part(standing.norm_shares, format!("of {whole}")), part(used, format!("of {whole}'s usage")))
        };
        let hours = |resource| Text::from(words::amount(row.used.get(resource).held / 3600.0));
        let factor = standing.factor.map(|factor| format!("{factor:.3}")).unwrap_or_default();
        let cells = [Text { indent: depth(row) - least_depth, ..name }, share, used, factor.into(), hours("cpu")];
        cells.into_iter().chain(has_gpus.then(|| hours("gres/gpu"))).collect()
    };
    let headers = ["Account or user", "Entitled to", "Has used", "Factor", "CPU-hours", "GPU-hours"];
    let fading = match scene.state().config.priority.decay_half_life {
        0 => String::new(),
        half_life => format!(" Usage and hours fade by half every {}.", words::span(half_life)),
    };
    Section::table("shares", title, &headers[..5 + usize::from(has_gpus)], rows.iter().map(line).collect(), none)
        .explained(format!(
            "Who has used less than they are entitled to gets a factor nearer to 1, and so a higher priority.{fading}"
        ))
}
