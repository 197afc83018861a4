//! `scontrol show config` and `scontrol write config`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;

use super::Session;
use super::show::print_lines;
use crate::commands::inspect::options::failed;
use crate::commands::table::{self, Cell};
use crate::commands::{cli, host};
use crate::config::{self, PATH_ROW};
use crate::model::text::moment;
use crate::protocol::requests::{ListNodes, ShowConfig};

pub fn show(session: &mut Session, _: Option<&str>) -> anyhow::Result<ExitCode> {
    let mut rows = session.client.list(ShowConfig).map_err(failed("slurm_load_ctl_conf error"))?;
    let after_path = rows.iter().position(|(name, _)| name == PATH_ROW).map_or(rows.len(), |position| position + 1);
    rows.insert(after_path, ("SLURM_VERSION".into(), cli::SLURM_VERSION.into()));
    if let Some(notation) = session.notation {
        notation.print(json!({"config": rows.into_iter().collect::<serde_json::Value>()}))?;
        return Ok(ExitCode::SUCCESS);
    }
    for (_, value) in rows.iter_mut().filter(|(name, _)| name == "SlurmUser" || name == "SlurmdUser") {
        if let Some(user) = host::user(value) {
            *value += &format!("({})", user.uid);
        }
    }
    table::print(&format!("Configuration data as of {}\n", moment::iso(host::now())))?;
    print_lines(rows.iter().map(|(name, value)| format!("{name:<23} = {}", Cell::from(value))).chain([String::new()]))?;
    super::controllers::ping(session, &[])
}

/// The file's name ends in the date, and no file is ever replaced.
pub fn write(session: &mut Session, stem: Option<&String>) -> anyhow::Result<ExitCode> {
    let rows = session.client.list(ShowConfig).map_err(failed("slurm_load_ctl_conf error"))?;
    let cluster = session.client.ask(ListNodes)?;
    let in_force = rows.iter().find(|(name, path)| name == PATH_ROW && path.starts_with('/')).map(|(_, path)| path);
    let stem = stem.cloned().or_else(|| std::env::var("SLURM_CONF_OUT").ok()).or(in_force.cloned());
    let date = moment::iso(host::now());
    let path = format!("{}.{date}", stem.as_deref().unwrap_or("slurm.conf"));
    let nodes = cluster.nodes.iter().map(|node| &node.spec);
    let text = config::file_text(&rows, nodes, cluster.partitions.iter().map(|view| &view.partition));
    std::fs::File::create_new(&path)
        .and_then(|mut file| file.write_all(format!("# The settings in force at {date}.\n{text}").as_bytes()))
        .with_context(|| format!("cannot write {path}"))?;
    print_lines([format!("Slurm config saved to {path}")])
}
