//! What the running cluster shows of its nodes.

use std::collections::BTreeMap;

use super::Findings;
use super::Level::{self, Error, Note, Warning};
use crate::commands::setup::machine;
use crate::model::text::hostlist;
use crate::model::{Hardware, NodeSpec, NoticeCause, Seconds};
use crate::protocol::versions::Mismatch;
use crate::protocol::views::NodeView;

/// More than a reading in whole seconds and a slow answer can explain.
const SKEW_TOLERANCE: Seconds = 5;
const CLOCK_FIX: &str = "run chrony or systemd-timesyncd on every host";

type Remark = (Level, String, String);

/// `own_skew` is the controller's clock less this host's. Nodes with the same trouble are named together.
pub fn check(nodes: &[NodeView], own_skew: Seconds, findings: &mut Findings) {
    if own_skew.abs() > SKEW_TOLERANCE {
        findings.add(
            Warning,
            format_args!("this host's clock is {} seconds from the controller's", own_skew.abs()),
            CLOCK_FIX,
        );
    }
    let mut grouped: BTreeMap<Remark, Vec<&str>> = BTreeMap::new();
    for node in nodes {
        remarks(node).into_iter().for_each(|remark| grouped.entry(remark).or_default().push(&node.spec.name));
    }
    for ((level, problem, fix), names) in grouped {
        let names = hostlist::fold(names);
        findings.add(level, format_args!("{names}: {problem}"), fix.replace("NODES", &names));
    }
}

fn remarks(node: &NodeView) -> Vec<Remark> {
    let mut remarks = Vec::new();
    let notice = node.status.down.as_ref().or(node.status.drain.as_ref());
    match notice.map(|notice| (notice.cause, &notice.reason)) {
        Some((NoticeCause::Mismatch, reason)) if Mismatch::is_told_by(reason) => remarks.push((
            Error,
            format!("takes no jobs: {reason}"),
            "install one release on both hosts, and restart the daemon that is behind; running jobs go on".into(),
        )),
        Some((NoticeCause::Mismatch, reason)) => remarks.push((
            Error,
            format!("takes no jobs: {reason}"),
            "correct its NodeName line or its hardware".into(),
        )),
        None if node.status.is_excused() || node.state().powered_down => {}
        Some((NoticeCause::Silent, _)) | None if !node.responding => {
            remarks.push((Warning, "no agent is connected".into(), "start `rota agent` there".into()))
        }
        Some((cause, reason)) => {
            let level = if matches!(cause, NoticeCause::Admin | NoticeCause::Configured) { Note } else { Warning };
            remarks.push((
                level,
                format!("takes no jobs: {reason}"),
                "when it is ready, run `scontrol update NodeName=NODES State=RESUME`".into(),
            ));
        }
        None => {}
    }
    if let Some((_, notice)) = &node.withheld_gpus {
        let fix = "end the process, or reset the card and run `scontrol update NodeName=NODES State=RESUME`";
        remarks.push((Warning, format!("not all GPUs are given out: {}", notice.reason), fix.into()));
    }
    let mend = |warning: &String| (Note, warning.clone(), "`rota agent -C` there prints what it has".into());
    remarks.extend(node.warnings.iter().map(mend));
    remarks.extend(node.status.hardware.as_ref().and_then(|hardware| difference(&node.spec, hardware)));
    if let Some(skew) = node.load.map(|load| load.clock_skew.abs()).filter(|&skew| skew > SKEW_TOLERANCE) {
        remarks.push((Warning, format!("its clock is {skew} seconds from the controller's"), CLOCK_FIX.into()));
    }
    remarks
}

/// Memory that is left out on purpose, up to a fifth, is no difference.
pub fn difference(spec: &NodeSpec, found: &Hardware) -> Option<Remark> {
    let is_close = (found.memory_mb / 5 * 4..=found.memory_mb).contains(&spec.memory_mb);
    let cores = found.sockets.saturating_mul(found.cores_per_socket);
    let problem = format!(
        "its line says {} CPUs and {} MB, and the host has {} and {}",
        spec.cpus, spec.memory_mb, found.cpus, found.memory_mb
    );
    let fix = format!("write {}", machine::sizes(&machine::offer_of(found.clone())));
    (!is_close || ![found.cpus, cores].contains(&spec.cpus)).then_some((Warning, problem, fix))
}
