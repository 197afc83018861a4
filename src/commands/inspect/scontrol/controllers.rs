//! `scontrol ping` and `scontrol takeover`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Session;
use super::words::complaint;
use crate::commands::inspect::options::failed;
use crate::commands::{cli, table};
use crate::config;
use crate::model::Name;
use crate::protocol::client::Client;
use crate::protocol::controllers::{ControllerView, Role};
use crate::protocol::requests::{ListControllers, Ping, TakeOver};

/// A controller that is restarting is back within this, and is not down.
const PING_PATIENCE: Duration = Duration::from_millis(250);

/// Slurm's names go by the order of the lines, whichever controller is in charge.
fn mode(position: usize) -> String {
    if position == 0 { "primary".into() } else { format!("backup{position}") }
}

/// For when no controller tells of itself. An agent passes requests only to a leader, and so has no answer without one.
fn configured_hosts() -> Vec<Name> {
    let loaded = config::locate().and_then(|path| config::load(&path));
    let hosts = loaded.map(|loaded| loaded.config.controller.hosts).unwrap_or_default();
    if hosts.is_empty() { vec!["unknown".into()] } else { hosts.into_iter().map(|(name, _)| name).collect() }
}

pub fn ping(session: &mut Session, _: &[String]) -> anyhow::Result<ExitCode> {
    let (asked, mut client) = (Instant::now(), Client::with_patience(PING_PATIENCE));
    let answer = client.ask(Ping);
    let latency = asked.elapsed().as_micros() as u64;
    let replicated = client.controllers(&answer).all;
    let view = |name: Name, role: Role| ControllerView { name, role, ..ControllerView::default() };
    let all: Vec<ControllerView> = match &answer {
        _ if !replicated.is_empty() => replicated.clone(),
        Ok(pong) => vec![view(pong.host.clone(), Role::Leads)],
        Err(_) => configured_hosts().into_iter().map(|name| view(name, Role::Silent)).collect(),
    };
    let is_up = |each: &ControllerView| !matches!(each.role, Role::Silent | Role::Fails);
    let state = |each: &ControllerView| if is_up(each) { "UP" } else { "DOWN" };
    if let Some(notation) = session.notation {
        let ping = |(position, each): (usize, &ControllerView)| {
            json!({
                "hostname": each.name,
                "pinged": state(each),
                "responding": is_up(each),
                "latency": latency,
                "mode": mode(position),
                "primary": position == 0,
            })
        };
        notation.print(json!({"pings": Vec::from_iter(all.iter().enumerate().map(ping))}))?;
    } else {
        for (position, each) in all.iter().enumerate() {
            table::print(&format!("Slurmctld({}) at {} is {}\n", mode(position), each.name, state(each)))?;
        }
    }
    for each in &replicated {
        let files = if each.files_differ { "; its slurm.conf differs from the one in force" } else { "" };
        cli::hint("scontrol", format_args!("{}{files}", each.describe()));
    }
    let Err(failure) = answer else { return Ok(ExitCode::SUCCESS) };
    cli::hint("scontrol", failure.detail);
    Ok(ExitCode::FAILURE)
}

pub fn take_over(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let position = match words {
        [] => Some(1),
        [word] => word.parse().ok().or_else(|| {
            let all = session.client.ask(ListControllers).ok()?.all;
            all.iter().position(|each| each.name == word.as_str()).map(|position| position as u32)
        }),
        _ => None,
    };
    let advice = "name a controller, or give its position among the SlurmctldHost lines, from 0";
    let position =
        position.ok_or_else(|| complaint(format!("invalid backup controller: {}", words.join(" ")), advice))?;
    session.client.ask(TakeOver(position)).map_err(failed("slurm_takeover error"))?;
    Ok(ExitCode::SUCCESS)
}
