//! The fields of a reservation, under `scontrol`'s keys, with the headers of `sinfo -T`.

use super::cells::{NULL, filled};
use crate::commands::table::json::Shape::*;
use crate::commands::table::{Cell, Field};
use crate::model::text::{licenses, tres};
use crate::model::{ReservationFlag, Tres};
use crate::protocol::views::ReservationView;

pub const NONE_EXIST: &str = "No reservations in the system\n";

/// In the order that they are printed.
pub const FLAGS: [(ReservationFlag, &str); 20] = [
    (ReservationFlag::Maint, "MAINT"),
    (ReservationFlag::Flex, "FLEX"),
    (ReservationFlag::Overlap, "OVERLAP"),
    (ReservationFlag::IgnoreJobs, "IGNORE_JOBS"),
    (ReservationFlag::Hourly, "HOURLY"),
    (ReservationFlag::Daily, "DAILY"),
    (ReservationFlag::Weekday, "WEEKDAY"),
    (ReservationFlag::Weekend, "WEEKEND"),
    (ReservationFlag::Weekly, "WEEKLY"),
    (ReservationFlag::SpecNodes, "SPEC_NODES"),
    (ReservationFlag::AllNodes, "ALL_NODES"),
    (ReservationFlag::AnyNodes, "ANY_NODES"),
    (ReservationFlag::Static, "STATIC"),
    (ReservationFlag::TimeFloat, "TIME_FLOAT"),
    (ReservationFlag::Replace, "REPLACE"),
    (ReservationFlag::ReplaceDown, "REPLACE_DOWN"),
    (ReservationFlag::PurgeComp, "PURGE_COMP"),
    (ReservationFlag::NoHoldJobsAfterEnd, "NO_HOLD_JOBS_AFTER_END"),
    (ReservationFlag::Magnetic, "MAGNETIC"),
    (ReservationFlag::UserDelete, "USER_DELETE"),
];

type F = Field<ReservationView>;

#[rustfmt::skip]
pub const FIELDS: &[F] = &[
    F::new("ReservationName", |r| (&r.reservation.name).into()).header("RESV_NAME").json("name", Text),
    F::new("StartTime", |r| r.reservation.start.into()).header("START_TIME").json("start_time", Set),
    F::new("EndTime", |r| r.reservation.end.into()).header("END_TIME").json("end_time", Set),
    F::new("Duration", |r| Cell::Long(r.reservation.end - r.reservation.start)).header("DURATION").spills(),
    F::new("Nodes", |r| Cell::hosts(r.reservation.nodes.iter().map(|part| &part.node), NULL)).header("NODELIST").json("node_list", Text),
    F::new("NodeCnt", |r| r.reservation.nodes.len().into()).json("node_count", Number),
    F::new("CoreCnt", |r| r.cores.into()).json("core_count", Number),
    F::new("Features", |r| Cell::or(r.reservation.features.as_ref(), NULL)).json("features", Text),
    F::new("PartitionName", |r| Cell::or(r.reservation.partition.as_ref(), NULL)).json("partition", Text),
    F::new("Flags", |r| flags_with_times(r).into()),
    F::new("", flags).json("flags", List),
    F::new("MaxStartDelay", |r| Cell::or(r.reservation.max_start_delay.map(Cell::Long), NULL)),
    F::new("", |r| Cell::Number(r.reservation.max_start_delay.unwrap_or(0))).json("max_start_delay", Number),
    F::new("TRES", |r| Cell::or((r.cpus > 0).then(|| resources(r)), NULL)).json("tres", Text),
    F::new("Users", |r| Cell::list(&r.reservation.users, NULL)).json("users", Text),
    F::new("Groups", |r| Cell::list(&r.reservation.groups, NULL)).json("groups", Text),
    F::new("Accounts", |r| Cell::list(&r.reservation.accounts, NULL)).json("accounts", Text),
    F::new("Licenses", |r| filled(licenses::format(&r.reservation.licenses), NULL)).json("licenses", Text),
    F::new("State", |r| if r.active { "ACTIVE" } else { "INACTIVE" }.into()).header("STATE"),
    F::new("Comment", |r| r.reservation.comment.as_ref().into()),
];

pub fn flags(view: &ReservationView) -> Cell<'_> {
    let names = FLAGS.iter().filter(|(flag, _)| view.reservation.has(*flag)).map(|(_, name)| *name);
    names.collect::<Vec<_>>().join(",").into()
}

fn flags_with_times(view: &ReservationView) -> String {
    let purge = view.reservation.purge_after.map(|time| format!("={}", Cell::Long(time))).unwrap_or_default();
    flags(view).to_string().replace("PURGE_COMP", &format!("PURGE_COMP{purge}"))
}

fn resources(view: &ReservationView) -> String {
    let mut all = Tres { cpus: view.cpus, ..Tres::default() };
    for gres in view.reservation.nodes.iter().flat_map(|node| &node.gres) {
        all.add_other(format!("gres/{}", gres.name).into(), gres.count);
    }
    tres::format(&all)
}
