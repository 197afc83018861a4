//! A request on its way through a route, and the document that answers it.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::body::{self, Fields};
use super::refusal::Refusal;
use super::routes::{Found, Route};
use crate::commands::host;
use crate::commands::inspect::job_row::{JobRow, Listing};
use crate::commands::inspect::sacct;
use crate::commands::table::json::{self, ListDocument, Parser, Shape};
use crate::model::text::{excerpt, items};
use crate::model::{Failure, FailureKind, Name};
use crate::protocol::client::Client;
use crate::protocol::requests::{Credentials, Identified, Identify};
use crate::protocol::views::{HistoryView, JobView};

pub struct Call {
    /// Asks in the caller's name.
    pub client: Client,
    pub credentials: Option<Credentials>,
    pub who: Identified,
    pub parser: Parser,
    /// What stands in the path for the route's `{parameter}`.
    pub name: String,
    pub warnings: Vec<String>,
    route: &'static Route,
    query: Vec<(String, String)>,
    body: Value,
    source: String,
}

/// Long lists stay as they came from the controller until they are written.
pub enum Payload {
    Object(Value),
    Queue(Vec<JobView>),
    History(Box<sacct::Query>, Vec<HistoryView>),
}

pub type Outcome = Result<Payload, Refusal>;

impl From<Value> for Payload {
    fn from(object: Value) -> Self {
        Self::Object(object)
    }
}

impl Call {
    pub fn new(
        Found { route, parser, name }: Found,
        query: &str,
        credentials: Option<Credentials>,
        source: String,
    ) -> Self {
        let (query, unknown): (Vec<_>, _) =
            form_urlencoded::parse(query.as_bytes()).into_owned().partition(|(key, _)| route.takes(key));
        let warn =
            |(key, _): &(String, _)| format!("Ignoring the parameter \"{}\", which has no effect here", excerpt(key));
        Self {
            client: Client::default().with_credentials(credentials.clone()),
            who: Identified::default(),
            warnings: unknown.iter().take(100).map(warn).collect(),
            body: Value::Null,
            credentials,
            parser,
            name,
            route,
            query,
            source,
        }
    }

    pub fn identify(&mut self) -> Result<(), Failure> {
        self.who = self.client.ask(Identify)?;
        Ok(())
    }

    pub fn run(&mut self, identified: Result<(), Failure>, body: &[u8]) -> Outcome {
        match identified {
            // That the controller is away is what a ping is there to tell.
            Err(failure) if failure.kind == FailureKind::Unreachable && self.route.path == "ping/" => {}
            identified => identified?,
        }
        self.body = body::parse(body)?;
        (self.route.run)(self)
    }

    pub fn fields(&mut self) -> Result<Fields, Refusal> {
        Fields::of(self.body.take(), "the body")
    }

    /// With commas between, if it was given several times.
    pub fn parameter(&self, key: &str) -> Option<String> {
        let values = self.query.iter().filter(|(each, value)| each == key && !value.is_empty());
        values.map(|(_, value)| value.clone()).reduce(|all, next| all + "," + &next)
    }

    pub fn names(&self, key: &str) -> Vec<Name> {
        items(&self.parameter(key).unwrap_or_default()).map(Name::from).collect()
    }

    /// With a value or without.
    pub fn is_given(&self, key: &str) -> bool {
        self.query.iter().any(|(each, _)| each == key)
    }

    pub fn is_on(&self, key: &str) -> bool {
        let is_off = |value: &str| ["false", "no", "0"].iter().any(|off| off.eq_ignore_ascii_case(value));
        self.query.iter().any(|(each, value)| each == key && !is_off(value))
    }

    pub fn write(&self, outcome: Outcome, output: impl Write, is_pretty: bool) -> io::Result<()> {
        fn put(document: &impl Serialize, output: impl Write, is_pretty: bool) -> io::Result<()> {
            Ok(if is_pretty {
                serde_json::to_writer_pretty(output, document)
            } else {
                serde_json::to_writer(output, document)
            }?)
        }
        match outcome {
            Ok(Payload::Object(object)) => put(&self.ended(object, None), output, is_pretty),
            Ok(Payload::Queue(views)) => {
                let cluster = self.who.cluster.clone();
                let listing = Listing { now: host::now(), cluster, parser: self.parser, ..Listing::default() };
                let rows = views.iter().map(|view| JobRow::new(view, &listing));
                put(&ListDocument::new("jobs", rows, self.ended(json!({}), None)), output, is_pretty)
            }
            Ok(Payload::History(query, records)) => {
                let rows = records.iter().map(|history| query.json(history));
                put(&ListDocument::new("jobs", rows, self.ended(json!({}), None)), output, is_pretty)
            }
            Err(refusal) => {
                // Generated clients cannot read an answer, and so its errors, that lacks its list.
                let object = self.route.list_key().map_or(json!({}), |key| json!({key: []}));
                put(&self.ended(object, Some(refusal)), output, is_pretty)
            }
        }
    }

    fn ended(&self, mut object: Value, refusal: Option<Refusal>) -> Value {
        let (source, plugin) = (self.route.operation_id(self.parser), self.route.plugin.name());
        for key in self.route.stamps() {
            object[key] = Shape::Set.of(&host::now().into());
        }
        let mut slurm = json::release();
        slurm["cluster"] = json!(self.who.cluster);
        object["meta"] = json!({
            "plugin": {
                "type": format!("openapi/{plugin}"),
                "name": format!("rota {plugin}"),
                "data_parser": format!("data_parser/{}", self.parser.name()),
                "accounting_storage": "accounting_storage/slurmdbd",
            },
            "client": {"source": self.source, "user": self.who.user.name, "group": self.who.user.group},
            "command": [],
            "slurm": slurm,
        });
        object["errors"] = refusal.iter().map(|refusal| refusal.json(&source)).collect();
        object["warnings"] = self.warnings.iter().map(|text| json!({"description": text, "source": source})).collect();
        object
    }
}
