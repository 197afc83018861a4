//! `scontrol show daemons` and `scontrol show slurmd`: what the controller knows of this host.

use std::process::ExitCode;

use super::Session;
use super::show::print_lines;
use super::words::complaint;
use crate::commands::{cli, host};
use crate::model::edits::JobFilter;
use crate::model::text::moment;
use crate::protocol::requests::{ListControllers, ListJobs, ListNodes, Ping};
use crate::protocol::views::NodeView;

/// The daemons that belong on this host, by Slurm's names.
pub fn show_local(session: &mut Session, _: Option<&str>) -> anyhow::Result<ExitCode> {
    let mut daemons = Vec::new();
    let pong = session.client.ask(Ping)?;
    let others = if pong.is_replicated { session.client.ask(ListControllers)?.all } else { Vec::new() };
    if host::is_here(&pong.host) || others.iter().any(|each| host::is_here(&each.name)) {
        daemons.push("slurmctld");
    }
    if session.client.ask(ListNodes)?.nodes.iter().any(|node| host::is_here(&node.spec.hostname)) {
        daemons.push("slurmd");
    }
    print_lines([daemons.join(" ")])
}

/// Where one host is several nodes, a job's variable tells which.
pub fn is_own(node: &&NodeView) -> bool {
    match std::env::var("SLURMD_NODENAME") {
        Ok(name) => node.spec.name == name,
        Err(_) => host::is_here(&node.spec.hostname),
    }
}

pub fn show_agent(session: &mut Session, _: Option<&str>) -> anyhow::Result<ExitCode> {
    let nodes = session.client.ask(ListNodes)?.nodes;
    let node = nodes.iter().filter(is_own).find(|node| node.responding);
    let Some((name, hardware)) = node.and_then(|node| Some((&node.spec.name, node.status.hardware.as_ref()?))) else {
        return Err(complaint("slurm_load_slurmd_status: Connection refused", "no agent of this host is connected"));
    };
    let filter = JobFilter { nodes: vec![name.clone()], ..JobFilter::default() };
    let views = session.client.list(ListJobs { filter, with_ended: false, with_hidden: true })?;
    let mut steps = Vec::new();
    for job in views.iter().map(|view| &view.job) {
        let Some(run) = job.active() else { continue };
        if job.has_script() && run.nodes.first().is_some_and(|grant| grant.node == *name) {
            steps.push(format!("{}.batch", job.id));
        }
        let here = run.steps.iter().filter(|step| step.nodes.iter().any(|grant| grant.node == *name));
        steps.extend(here.map(|step| format!("{}.{}", job.id, step.number)));
    }
    let rows = [
        ("Active Steps", if steps.is_empty() { "NONE".into() } else { steps.join(", ") }),
        ("Actual CPUs", hardware.cpus.to_string()),
        ("Actual sockets", hardware.sockets.to_string()),
        ("Actual cores", hardware.cores_per_socket.to_string()),
        ("Actual threads per core", hardware.threads_per_core.to_string()),
        ("Actual real memory", format!("{} MB", hardware.memory_mb)),
        ("Actual temp disk space", format!("{} MB", hardware.tmp_disk_mb)),
        ("Boot time", moment::iso(hardware.agent_started)),
        ("Hostname", name.to_string()),
        ("Version", cli::SLURM_VERSION.into()),
    ];
    print_lines(rows.map(|(label, value)| format!("{label:<24} = {value}")))
}
