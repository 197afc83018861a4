//! What pages are made of. There is one template, which escapes every value that it is given.

use askama::Template;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Template)]
#[template(path = "status.html")]
pub struct Frame<'a> {
    pub page: Page,
    pub cluster: &'a str,
    pub now: String,
    /// The way from this page to the first, from where all links start. So a proxy may serve them under any path.
    pub root: String,
    /// The first part of the path.
    pub kind: &'a str,
    /// Something is still being worked out, so the page should be asked for again soon.
    pub is_unfinished: bool,
}

impl Frame<'_> {
    const MENU: [(&'static str, &'static str); 6] = [
        ("jobs", "Jobs"),
        ("nodes", "Nodes"),
        ("gpus", "GPUs"),
        ("plan", "Plan"),
        ("shares", "Fair share"),
        ("history", "History"),
    ];
}

pub struct Page {
    pub title: String,
    pub sections: Vec<Section>,
}

pub struct Section {
    pub id: &'static str,
    pub title: String,
    /// Says how to read it, or that there is nothing.
    pub note: String,
    pub body: Body,
    pub links: Vec<Text>,
}

pub enum Body {
    Nothing,
    /// Large figures, each under its name.
    Tiles(Vec<(&'static str, Text)>),
    Facts(Vec<(&'static str, Text)>),
    Sentences(Vec<String>),
    Table(Table),
    Filter(Filter),
    Plan(Plan),
    Chart(Chart),
}

pub struct Table {
    pub headers: Vec<&'static str>,
    pub rows: Vec<Vec<Text>>,
}

/// A value, with all that may go with one.
#[derive(Clone, Default)]
pub struct Text {
    pub text: String,
    /// Smaller, and after it.
    pub aside: String,
    pub address: String,
    pub class: &'static str,
    pub indent: usize,
    /// A bar that is full to this part.
    pub meter: Option<f64>,
    /// Squares, each with its class and what it stands for.
    pub squares: Vec<(&'static str, String)>,
}

pub struct Filter {
    pub address: &'static str,
    pub words: String,
    pub hint: &'static str,
    /// Each state's value and name, and whether it is the chosen one.
    pub states: Vec<(&'static str, &'static str, bool)>,
    /// Other parameters, which stay as they are.
    pub kept: Vec<(&'static str, String)>,
}

pub struct Plan {
    pub axis: Vec<&'static str>,
    /// Nodes, the class of their line, and what is on it.
    pub lines: Vec<(Text, &'static str, Vec<Shape>)>,
}

/// Placed in percent of its line.
pub struct Shape {
    pub class: &'static str,
    pub left: f32,
    pub width: f32,
    pub top: f32,
    pub height: f32,
    pub label: String,
    pub title: String,
    pub address: String,
}

pub struct Chart {
    /// What the top of it stands for.
    pub top: String,
    pub bars: Vec<Bar>,
    pub axis: Vec<String>,
}

/// Heights are in percent.
pub struct Bar {
    pub height: f64,
    /// Of a paler one behind it.
    pub behind: f64,
    pub title: String,
}

impl Page {
    pub fn new(title: impl Into<String>, sections: impl IntoIterator<Item = Section>) -> Self {
        Self { title: title.into(), sections: sections.into_iter().collect() }
    }
}

impl Section {
    pub fn new(id: &'static str, title: impl Into<String>, body: Body) -> Self {
        Self { id, title: title.into(), note: String::new(), body, links: Vec::new() }
    }

    pub fn said(id: &'static str, title: impl Into<String>, note: impl Into<String>) -> Self {
        Self::new(id, title, Body::Nothing).note(note)
    }

    /// A table, or `if_empty` in its place.
    pub fn table(
        id: &'static str,
        title: impl Into<String>,
        headers: &[&'static str],
        rows: Vec<Vec<Text>>,
        if_empty: &str,
    ) -> Self {
        if rows.is_empty() {
            return Self::said(id, title, if_empty);
        }
        Self::new(id, title, Body::Table(Table { headers: headers.into(), rows }))
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    /// Only where there is something to explain.
    pub fn explained(self, note: impl Into<String>) -> Self {
        if self.is_empty() { self } else { self.note(note) }
    }

    pub fn links(mut self, links: impl IntoIterator<Item = Text>) -> Self {
        self.links.extend(links);
        self
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.body, Body::Nothing)
    }
}

impl<T: std::fmt::Display> From<T> for Text {
    fn from(text: T) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }
}

impl Text {
    pub fn link(text: impl std::fmt::Display, address: impl Into<String>) -> Self {
        Self { address: address.into(), ..text.into() }
    }

    /// The name of a job, node, user or account, which leads to its page.
    pub fn of(kind: &str, name: &str) -> Self {
        if name.is_empty() { Self::default() } else { Self::link(name, address(kind, name)) }
    }

    pub fn aside(self, aside: impl Into<String>) -> Self {
        Self { aside: aside.into(), ..self }
    }

    pub fn class(self, class: &'static str) -> Self {
        Self { class, ..self }
    }

    pub fn meter(self, part: f64) -> Self {
        Self { meter: Some(if part.is_finite() { part.clamp(0.0, 1.0) } else { 0.0 }), ..self }
    }

    pub fn is_blank(&self) -> bool {
        self.text.is_empty() && self.aside.is_empty() && self.squares.is_empty()
    }
}

pub fn address(kind: &str, name: &str) -> String {
    format!("{kind}/{}", utf8_percent_encode(name, RESERVED))
}

/// Parameters without a value are left out.
pub fn address_with<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let given = parameters.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}
