//! `sacctmgr show event` and `show transactions`: the audit trail, in Slurm's columns.

use std::collections::HashMap;

use crate::commands::accounts::words::{self, Pair};
use crate::commands::host;
use crate::commands::table::{Cell, Field, Report, Style};
use crate::model::text::{hostlist, moment, tres};
use crate::model::trail::{Subject, Topic, TrailEntry};
use crate::model::{Failure, FailureKind, Name, Timestamp, Tres};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListNodes, Ping, ReadTrail};

const EVENT_KEYS: &str = "Format Start End Clusters Nodes States Reason User Event All_Clusters All_Time";
const TRANSACTION_KEYS: &str = "Format Start End Clusters Action Actor Accounts Users ID WithAssoc";

/// The values of each key that was given.
struct Conditions(HashMap<&'static str, String>);

impl Conditions {
    fn read(words: &[String], keys: &'static str) -> Result<Self, Failure> {
        let known = || keys.split(' ');
        let mut conditions = HashMap::new();
        for word in words.iter().filter(|word| !word.eq_ignore_ascii_case("where")) {
            let (key, value) = Pair::of(word).map_or((word.as_str(), ""), |pair| (pair.key, pair.value));
            let unknown = || {
                FailureKind::Other(format!("Unknown condition: {word}")).because(format!("the conditions are: {keys}"))
            };
            let key = words::lookup(known().map(|key| (key, key)), key)
                .or_else(|| known().find(|known| key.eq_ignore_ascii_case(&format!("{known}Time"))));
            conditions.insert(key.ok_or_else(unknown)?, value.to_owned());
        }
        Ok(Self(conditions))
    }

    fn time(&self, key: &str) -> anyhow::Result<Option<Timestamp>> {
        Ok(self.0.get(key).map(|text| moment::parse_past(text, host::now())).transpose()?)
    }

    /// Whether the key's list, if it is given, has one of the values.
    fn admits<'a>(&self, key: &str, values: impl IntoIterator<Item = &'a str>) -> bool {
        let Some(list) = self.0.get(key) else { return true };
        values.into_iter().any(|value| words::names(list).iter().any(|wanted| wanted.eq_ignore_ascii_case(value)))
    }

    fn format<'a>(&'a self, default: &'a str) -> &'a str {
        self.0.get("Format").map_or(default, String::as_str)
    }
}

/// A time for which a node was out of service, in one state and for one reason.
struct Event {
    cluster: Name,
    node: Name,
    start: Timestamp,
    end: Option<Timestamp>,
    /// As the trail has it: `DOWN+DRAIN`.
    state: String,
    reason: String,
    user: String,
    tres: Tres,
}

impl Event {
    fn has(&self, flag: &str) -> bool {
        self.state.split('+').any(|own| own == flag)
    }

    /// `None` for a state in which the node works, or is only switched off.
    fn word(&self) -> Option<&'static str> {
        let words = [("REBOOT_ISSUED", "BOOT^"), ("DRAIN", "DRAIN"), ("DOWN", "DOWN")];
        words.into_iter().find_map(|(flag, word)| self.has(flag).then_some(word))
    }

    /// Slurm's number: down or idle, and a bit for a drain.
    fn number(&self) -> u32 {
        (if self.has("DOWN") || self.has("REBOOT_ISSUED") { 1 } else { 2 }) | u32::from(self.has("DRAIN")) << 9
    }
}

#[rustfmt::skip]
const EVENT_FIELDS: &[Field<Event>] = &[
    Field::<Event>::new("Cluster", |it| (&it.cluster).into()).width(10),
    Field::<Event>::new("NodeName", |it| (&it.node).into()).width(-15),
    Field::<Event>::new("TimeStart", |it| it.start.into()).aliases(&["Start"]).width(19),
    Field::<Event>::new("TimeEnd", |it| Cell::or(it.end, "Unknown")).aliases(&["End"]).width(19),
    Field::<Event>::new("Duration", |it| Cell::Long(it.end.unwrap_or_else(host::now) - it.start)).width(13),
    Field::<Event>::new("State", |it| it.word().into()).width(6),
    Field::<Event>::new("StateRaw", |it| it.number().into()).width(8),
    Field::<Event>::new("Reason", |it| it.reason.as_str().into()).width(30),
    Field::<Event>::new("User", |it| it.user.as_str().into()).width(10),
    Field::<Event>::new("TRES", |it| tres::format_sorted(&it.tres).into()).width(20),
    Field::<Event>::new("Event", |_| "Node".into()).width(7),
    Field::<Event>::new("EventRaw", |_| Cell::Number(2)).width(8),
    Field::<Event>::new("ClusterNodes", |_| Cell::BLANK).header("Cluster Nodes").width(20),
];

pub fn show_events(client: &mut Client, words: &[String], style: Style) -> anyhow::Result<()> {
    let wanted = Conditions::read(words, EVENT_KEYS)?;
    let report =
        Report::new(EVENT_FIELDS, wanted.format("Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User"), style)?;
    let nodes = wanted.0.get("Nodes").map(|list| hostlist::expand(list)).transpose()?;
    // As in Slurm, the start is that of yesterday. With states and no start, only those that still last are shown.
    let yesterday = moment::parse_past("00:00", host::now() - 86_400).ok().filter(|_| !wanted.0.contains_key("States"));
    let since = wanted.time("Start")?.or(wanted.0.contains_key("All_Time").then_some(Timestamp(0))).or(yesterday);
    let until = wanted.time("End")?.unwrap_or(Timestamp::NEVER);
    let mut events = events(client)?;
    events.retain(|event| {
        event.word().is_some()
            && event.start <= until
            && event.end.is_none_or(|end| since.is_some_and(|since| end >= since))
            && nodes.as_ref().is_none_or(|nodes| nodes.contains(&event.node))
            && wanted.admits("States", event.state.split('+').chain(event.word()))
            && wanted.admits("User", event.user.split(['(', ')']))
            && wanted.admits("Event", ["node"])
            && wanted.admits("Clusters", [event.cluster.as_str()])
            && wanted.0.get("Reason").is_none_or(|part| event.reason.contains(part))
    });
    Ok(report.print(&events)?)
}

fn events(client: &mut Client) -> Result<Vec<Event>, Failure> {
    let cluster = client.ask(ListNodes)?;
    let tres: HashMap<_, _> = cluster.nodes.iter().map(|node| (&node.spec.name, &node.configured)).collect();
    let event = |node: &Name, start, (state, reason): (&str, &str), user| Event {
        cluster: cluster.cluster.clone(),
        node: node.clone(),
        start,
        end: None,
        state: state.into(),
        reason: reason.into(),
        user,
        tres: tres.get(node).map(|&tres| tres.clone()).unwrap_or_default(),
    };
    let (mut events, mut open) = (Vec::<Event>::new(), HashMap::<Name, usize>::new());
    client.stream(ReadTrail { topic: Topic::NodeStates, since: None, until: None }, |part| {
        for entry in part {
            let Subject::Node(node) = &entry.subject else { continue };
            let user = entry.actor.as_ref().map_or("root(0)".into(), |actor| format!("{}({})", actor.name, actor.uid));
            let [state, reason] = ["State", "Reason"].map(|key| entry.value(key).unwrap_or_default());
            let new = event(node, entry.at, (state, reason), user);
            let last = open.get(node).map(|&position| &mut events[position]);
            if last.as_ref().is_none_or(|last| {
                (last.number(), last.word(), &last.reason) != (new.number(), new.word(), &new.reason)
            }) {
                last.into_iter().for_each(|last| last.end = Some(entry.at));
                open.insert(node.clone(), events.len());
                events.push(new);
            }
        }
    })?;
    // What began before the trail did, or in the part of it that has been purged.
    for node in cluster.nodes.iter().filter(|node| !open.contains_key(&node.spec.name)) {
        let (state, reason) = node.status.in_words();
        let user = |by: &Name| host::user(by).map_or(by.to_string(), |user| format!("{by}({})", user.uid));
        events.extend(
            node.status.notice().map(|notice| event(&node.spec.name, notice.at, (&state, &reason), user(&notice.by))),
        );
    }
    events.sort_by_key(|event| event.start);
    Ok(events)
}

struct Transaction {
    cluster: Name,
    entry: TrailEntry,
}

impl Transaction {
    fn action(&self) -> String {
        let verb = match self.entry.action.as_str() {
            "create" => "Add",
            "delete" => "Remove",
            _ => "Modify",
        };
        let coordinators =
            self.entry.differences.iter().find(|each| each.key == "Coordinators").filter(|_| verb == "Modify");
        let noun = match (&self.entry.subject, coordinators) {
            (_, Some(change)) if change.new.len() > change.old.len() => return "Add Account Coord".into(),
            (_, Some(_)) => return "Remove Account Coords".into(),
            (Subject::Account(_), _) => "Accounts",
            (Subject::User(_), _) => "Users",
            (Subject::Qos(_), _) => "QOS",
            (Subject::Resource(_), _) => "Resources",
            _ => "Associations",
        };
        format!("{verb} {noun}")
    }

    fn place(&self) -> String {
        self.entry.subject.to_string().split_once(' ').map(|(_, name)| name.into()).unwrap_or_default()
    }

    fn actor(&self) -> &str {
        self.entry.actor.as_ref().map_or("root", |actor| &actor.name)
    }
}

#[rustfmt::skip]
const TRANSACTION_FIELDS: &[Field<Transaction>] = &[
    Field::<Transaction>::new("Time", |it| it.entry.at.into()).aliases(&["TimeStamp"]).width(19),
    Field::<Transaction>::new("Action", |it| it.action().into()).width(20),
    Field::<Transaction>::new("Actor", |it| it.actor().into()).width(10),
    Field::<Transaction>::new("Where", |it| it.place().into()).width(20),
    Field::<Transaction>::new("Info", |it| Vec::from_iter(it.entry.differences.iter().map(ToString::to_string)).join(", ").into()).width(20),
    Field::<Transaction>::new("ID", |it| it.entry.number.into()).width(6),
    Field::<Transaction>::new("Cluster", |it| (&it.cluster).into()).width(10),
    Field::<Transaction>::new("Host", |it| it.entry.actor.as_ref().map(|actor| &actor.host).into()).width(15),
];

pub fn show_transactions(client: &mut Client, words: &[String], style: Style) -> anyhow::Result<()> {
    let wanted = Conditions::read(words, TRANSACTION_KEYS)?;
    let report = Report::new(TRANSACTION_FIELDS, wanted.format("Time,Action,Actor,Where,Info"), style)?;
    let cluster = client.ask(Ping)?.cluster;
    let entries =
        client.list(ReadTrail { topic: Topic::Directory, since: wanted.time("Start")?, until: wanted.time("End")? })?;
    let rows = entries.into_iter().map(|entry| Transaction { cluster: cluster.clone(), entry }).filter(|row| {
        let (account, user) = match &row.entry.subject {
            Subject::Account(name) => (Some(name), None),
            Subject::User(name) => (None, Some(name)),
            Subject::Association(key) => (Some(&key.account), key.user.as_ref()),
            _ => (None, None),
        };
        wanted.admits("Action", [row.action().as_str()])
            && wanted.admits("Actor", [row.actor()])
            && wanted.admits("Accounts", account.map(Name::as_str))
            && wanted.admits("Users", user.map(Name::as_str))
            && wanted.admits("ID", [row.entry.number.to_string().as_str()])
            && wanted.admits("Clusters", [cluster.as_str()])
    });
    Ok(report.print(rows)?)
}
