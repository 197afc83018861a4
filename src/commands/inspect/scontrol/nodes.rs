//! `scontrol reboot`, `cancel_reboot`, `power` and `setdebug`, and creating and deleting nodes.

use std::process::ExitCode;

use anyhow::ensure;

use super::Session;
use super::words::{self, Setting, Vocabulary, complaint, starts_any};
use crate::commands::inspect::options::failed;
use crate::model::edits::{MembershipEdit, NodeChange, NodeEdit};
use crate::model::text::hostlist;
use crate::model::{LogLevel, Name, NextState};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListNodes, SetLogLevel};

const NEXT_STATES: &Vocabulary<NextState> = &[("RESUME", NextState::Resume), ("DOWN", NextState::Down)];

pub fn named(client: &mut Client, list: &str) -> anyhow::Result<Vec<Name>> {
    let nodes = match list.eq_ignore_ascii_case("all") {
        true => client.ask(ListNodes)?.nodes.into_iter().map(|node| node.spec.name).collect(),
        false => hostlist::expand(list)?,
    };
    ensure!(!nodes.is_empty(), "NodeName names no node");
    Ok(nodes)
}

/// The words of a command that takes one list of nodes, some bare words and some settings, in any order.
#[derive(Default)]
struct Words<'a> {
    list: Option<&'a str>,
    bare: Vec<&'static str>,
    reason: Option<Name>,
    next: Option<NextState>,
}

impl<'a> Words<'a> {
    fn read(words: &'a [String], bare: &[&'static str], usage: &str) -> anyhow::Result<Self> {
        let mut read = Self::default();
        for word in words {
            match (word.split_once('='), bare.iter().find(|known| known.eq_ignore_ascii_case(word))) {
                (Some((key, text)), _) if starts_any(key, "reason") => {
                    read.reason = Some(text.trim_matches('"').into())
                }
                (Some((key, state)), _) if starts_any(key, "nextstate") && usage.contains("nextstate") => {
                    let refuse = |hint| complaint(format!("Invalid state: {state}"), hint);
                    read.next = Some(words::find(NEXT_STATES, state).map_err(refuse)?.1);
                }
                (None, Some(known)) => read.bare.push(known),
                (None, None) if read.list.is_none() => read.list = Some(word),
                _ => return Err(complaint(format!("unexpected argument: {word}"), usage)),
            }
        }
        read.list.ok_or_else(|| complaint("Missing node list. Specify ALL|<NodeList>", usage))?;
        Ok(read)
    }

    fn ask(self, session: &mut Session, change: NodeChange, error: &'static str) -> anyhow::Result<ExitCode> {
        let nodes = named(&mut session.client, self.list.unwrap_or_default())?;
        let edit = NodeEdit { nodes, state: Some(change), reason: self.reason, ..NodeEdit::default() };
        session.client.ask(edit).map_err(failed(error))?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn reboot(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let read =
        Words::read(words, &["asap"], "write `scontrol reboot [ASAP] [nextstate=RESUME|DOWN] [reason=TEXT] NODES`")?;
    let change = NodeChange::Reboot { drains: !read.bare.is_empty(), next: read.next };
    read.ask(session, change, "scontrol_reboot_nodes error")
}

pub fn cancel_reboot(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    Words::read(words, &[], "write `scontrol cancel_reboot NODES`")?.ask(
        session,
        NodeChange::CancelReboot,
        "slurm_update error",
    )
}

pub fn power(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let usage = "write `scontrol power up NODES` or `scontrol power down [asap|force] NODES [reason=TEXT]`";
    let read = Words::read(words, &["up", "down", "asap", "force"], usage)?;
    let change = match read.bare[..] {
        ["up"] => NodeChange::PowerUp,
        ["down"] => NodeChange::PowerDown,
        ["down", "asap"] => NodeChange::PowerDownSoon,
        ["down", "force"] => NodeChange::PowerDownNow,
        _ => return Err(complaint("unexpected arguments", usage)),
    };
    read.ask(session, change, "scontrol_power_nodes error")
}

pub fn set_log_level(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let usage = "write `scontrol setdebug LEVEL [nodes=NODES]`, with error, info, debug or debug2";
    let (level, nodes) = match &Setting::parse_all(words.get(1..).unwrap_or_default())[..] {
        [] => (words.first(), Vec::new()),
        [only] if starts_any(only.key, "nodes") => (words.first(), named(&mut session.client, only.value)?),
        _ => return Err(complaint("too many arguments for keyword:setdebug", usage)),
    };
    let level = level.map_or("", String::as_str);
    let level = LogLevel::parse(level).ok_or_else(|| complaint(format!("invalid debug level: {level}"), usage))?;
    session.client.ask(SetLogLevel { level, nodes }).map_err(failed("slurm_set_debug_level error"))?;
    Ok(ExitCode::SUCCESS)
}

pub fn create(session: &mut Session, names: &str, settings: &[Setting]) -> anyhow::Result<()> {
    let mut line = format!("NodeName={names}");
    for setting in settings {
        ensure!(!setting.value.contains(['"', '\n']), "the value of {} has a quote or a line break", setting.key);
        line += &format!(" {}=\"{}\"", setting.key, setting.plain()?);
    }
    Ok(session.client.ask(MembershipEdit::Create(line)).map_err(failed("Error creating node(s)"))?)
}

pub fn delete(session: &mut Session, list: &str) -> anyhow::Result<()> {
    Ok(session.client.ask(MembershipEdit::Delete(hostlist::expand(list)?)).map_err(failed("delete_node"))?)
}
