//! The fields of a node, under `scontrol`'s keys.

use super::cells::{NA, NULL, filled};
use crate::commands::table::json::Shape::*;
use crate::commands::table::{Cell, Field};
use crate::model::text::tres;
use crate::model::{Hardware, NextState, Tres};
use crate::protocol::views::NodeView;

type F = Field<NodeView>;

#[rustfmt::skip]
pub const FIELDS: &[F] = &[
    F::new("NodeName", |n| (&n.spec.name).into()).json("name", Text),
    F::new("Arch", |n| hardware(n).map(|it| &it.architecture).into()).json("architecture", Text),
    F::new("CoresPerSocket", |n| n.spec.cores_per_socket.into()).json("cores", Number),
    F::new("CPUAlloc", |n| n.cpu_counts()[0].into()).json("alloc_cpus", Number),
    F::new("", |n| (n.usable_cpus() - n.cpu_counts()[0]).into()).json("alloc_idle_cpus", Number),
    F::new("CPUEfctv", |n| n.usable_cpus().into()).json("effective_cpus", Number),
    F::new("CPUTot", |n| n.spec.cpus.into()).json("cpus", Number),
    F::new("CPULoad", |n| load(n.load.map_or(0, |load| load.cpu_hundredths.into()))).json("cpu_load", Number),
    F::new("AvailableFeatures", |n| Cell::list(&n.spec.features, NULL)).json("features", List),
    F::new("ActiveFeatures", |n| Cell::list(&n.spec.features, NULL)).json("active_features", List),
    F::new("Gres", |n| Cell::or(n.gres(), NULL)).json("gres", Text),
    F::new("GresDrain", |n| Cell::or(n.withheld_gpus.as_ref().map(|(all, _)| format!("gpu:{}(IDX:{all})", all.len())), NA)).json("gres_drained", Text),
    F::new("GresUsed", |n| n.gres_used().into()).json("gres_used", Text),
    F::new("NodeAddr", |n| (&n.spec.address).into()).json("address", Text),
    F::new("NodeHostName", |n| (&n.spec.hostname).into()).json("hostname", Text),
    F::new("Port", |n| u32::from(n.spec.port).into()).json("port", Number),
    F::new("Version", |n| hardware(n).map(|it| &it.version).into()).json("version", Text),
    F::new("OS", |n| hardware(n).map(|it| &it.os).into()).json("operating_system", Text),
    F::new("RealMemory", |n| n.spec.memory_mb.into()).json("real_memory", Number),
    F::new("AllocMem", |n| n.allocated.memory_mb.into()).json("alloc_memory", Number),
    F::new("FreeMem", |n| Cell::or(n.load.map(|load| load.free_memory_mb), NA)).json("free_mem", Optional),
    F::new("Sockets", |n| n.spec.sockets.into()).json("sockets", Number),
    F::new("Boards", |n| n.spec.boards.into()).json("boards", Number),
    F::new("CPUSpecList", |n| filled(n.spec.reserved_cpus.to_string(), "")).json("specialized_cpus", Text),
    F::new("MemSpecLimit", |n| Some(n.spec.reserved_memory_mb).filter(|size| *size > 0).into()).json("specialized_memory", Number),
    F::new("State", |n| n.state().parts().join("+").into()),
    F::new("", |n| n.state().parts().join(",").into()).json("state", List),
    F::new("NextState", next_state),
    F::new("ThreadsPerCore", |n| n.spec.threads_per_core.into()).json("threads", Number),
    F::new("TmpDisk", |n| n.spec.tmp_disk_mb.into()).json("temporary_disk", Number),
    F::new("Weight", |n| n.spec.weight.into()).json("weight", Number),
    F::new("Partitions", |n| Cell::list(&n.partitions, "")).json("partitions", List),
    F::new("BootTime", |n| Cell::or(hardware(n).map(|it| it.booted), "None")).json("boot_time", Set),
    F::new("SlurmdStartTime", |n| Cell::or(hardware(n).map(|it| it.agent_started), "None")).json("slurmd_start_time", Set),
    F::new("Owner", |n| Cell::or(n.owner.as_ref().map(|user| format!("{}({})", user.name, user.uid)), NA)),
    F::new("", |n| n.owner.as_ref().map(|user| &user.name).into()).json("owner", Text),
    F::new("MCS_label", |n| Cell::or(n.mcs_label.as_ref(), NA)).json("mcs_label", Text),
    F::new("ResumeAfterTime", |n| Cell::or(n.status.resume_at, "None")).json("resume_after", Set),
    F::new("LastBusyTime", last_busy).json("last_busy", Set),
    F::new("CfgTRES", |n| without_node_count(&n.configured)).json("tres", Text),
    F::new("AllocTRES", |n| without_node_count(&Tres { billing: 0, ..n.allocated.clone() })).json("tres_used", Text),
    F::new("Reason", |n| n.notice().map(|it| format!("{} [{}@{}]", it.reason, it.by, Cell::Moment(it.at))).into()),
    F::new("", |n| n.notice().map(|it| &it.reason).into()).json("reason", Text),
    F::new("", |n| n.notice().map(|it| it.at).into()).json("reason_changed_at", Set),
    F::new("", |n| n.notice().map(|it| &it.by).into()).json("reason_set_by_user", Text),
    F::new("Comment", |n| n.spec.comment.as_ref().into()).json("comment", Text),
    F::new("ReservationName", |n| n.reservation.as_ref().map(|(name, _)| name).into()).json("reservation", Text),
];

pub fn load(hundredths: u64) -> Cell<'static> {
    super::cells::measure(hundredths, format!("{}.{:02}", hundredths / 100, hundredths % 100))
}

fn hardware(node: &NodeView) -> Option<&Hardware> {
    node.status.hardware.as_ref()
}

fn last_busy(node: &NodeView) -> Cell<'_> {
    Cell::or(node.last_busy.or(hardware(node).map(|it| it.agent_started)), "Unknown")
}

fn without_node_count(amounts: &Tres) -> Cell<'static> {
    tres::format(&Tres { nodes: 0, ..amounts.clone() }).into()
}

fn next_state(node: &NodeView) -> Cell<'_> {
    let word = node.status.reboot.as_ref().and_then(|reboot| match reboot.next {
        Some(NextState::Resume) => Some("RESUME"),
        Some(NextState::Down) => Some("DOWN"),
        None => reboot.drains.then_some("UNDRAIN"),
    });
    word.into()
}
