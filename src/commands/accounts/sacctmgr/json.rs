//! `sacctmgr --json show`, in the shape of Slurm's data parser v0.0.42.

use std::collections::BTreeSet;
use std::io;

use serde_json::{Value, json};

use super::columns::{PROTOCOL, Row};
use super::grammar::{Listing, Subject, Switch};
use super::show::numbered_resources;
use crate::commands::accounts::{amount_json, raw_share};
use crate::commands::table::Cell;
use crate::commands::table::json::{self, Shape};
use crate::model::accounts::*;
use crate::model::{Name, PreemptMode};
use crate::protocol::accounts::DirectoryView;

pub const ASSOCIATION_LIMITS: [(&str, Limit); 15] = [
    ("max.jobs.per.count", Limit::GrpJobs),
    ("max.jobs.per.accruing", Limit::GrpAccrue),
    ("max.jobs.per.submitted", Limit::GrpSubmit),
    ("max.jobs.per.wall_clock", Limit::MaxWall),
    ("max.jobs.active", Limit::MaxJobs),
    ("max.jobs.accruing", Limit::MaxAccrue),
    ("max.jobs.total", Limit::MaxSubmit),
    ("max.tres.total", Limit::GrpTres),
    ("max.tres.group.minutes", Limit::GrpMinutes),
    ("max.tres.group.active", Limit::GrpRunMinutes),
    ("max.tres.minutes.per.job", Limit::MaxMinutes),
    ("max.tres.per.job", Limit::MaxTres),
    ("max.tres.per.node", Limit::MaxPerNode),
    ("max.per.account.wall_clock", Limit::GrpWall),
    ("min.priority_threshold", Limit::MinPriority),
];

pub const QOS_LIMITS: [(&str, Limit); 23] = [
    ("max.active_jobs.accruing", Limit::GrpAccrue),
    ("max.active_jobs.count", Limit::GrpJobs),
    ("max.jobs.count", Limit::GrpSubmit),
    ("max.jobs.active_jobs.per.account", Limit::AccountJobs),
    ("max.jobs.active_jobs.per.user", Limit::MaxJobs),
    ("max.jobs.per.account", Limit::AccountSubmit),
    ("max.jobs.per.user", Limit::MaxSubmit),
    ("max.tres.total", Limit::GrpTres),
    ("max.tres.minutes.total", Limit::GrpMinutes),
    ("max.tres.minutes.per.qos", Limit::GrpRunMinutes),
    ("max.tres.minutes.per.job", Limit::MaxMinutes),
    ("max.tres.minutes.per.account", Limit::AccountRunMinutes),
    ("max.tres.minutes.per.user", Limit::UserRunMinutes),
    ("max.tres.per.account", Limit::AccountTres),
    ("max.tres.per.job", Limit::MaxTres),
    ("max.tres.per.node", Limit::MaxPerNode),
    ("max.tres.per.user", Limit::UserTres),
    ("max.wall_clock.per.qos", Limit::GrpWall),
    ("max.wall_clock.per.job", Limit::MaxWall),
    ("max.accruing.per.account", Limit::AccountAccrue),
    ("max.accruing.per.user", Limit::MaxAccrue),
    ("min.priority_threshold", Limit::MinPriority),
    ("min.tres.per.job", Limit::MinTres),
];

pub const QOS_FLAGS: [(QosFlag, &str); 11] = [
    (QosFlag::PartitionMinNodes, "PARTITION_MINIMUM_NODE"),
    (QosFlag::PartitionMaxNodes, "PARTITION_MAXIMUM_NODE"),
    (QosFlag::PartitionTimeLimit, "PARTITION_TIME_LIMIT"),
    (QosFlag::EnforceUsageThreshold, "ENFORCE_USAGE_THRESHOLD"),
    (QosFlag::NoReserve, "NO_RESERVE"),
    (QosFlag::RequiresReservation, "REQUIRED_RESERVATION"),
    (QosFlag::DenyOnLimit, "DENY_LIMIT"),
    (QosFlag::OverPartQos, "OVERRIDE_PARTITION_QOS"),
    (QosFlag::NoDecay, "NO_DECAY"),
    (QosFlag::UsageFactorSafe, "USAGE_FACTOR_SAFE"),
    (QosFlag::Relative, "RELATIVE"),
];

/// The rows are those of the table, in which an account or a user has one for each association that is shown.
pub fn document(listing: &Listing, rows: &[Row]) -> io::Result<Value> {
    let with_coordinators = listing.has(Switch::WithCoord);
    let (key, objects): (_, Value) = match listing.subject {
        Subject::Entity(Entity::Account) => {
            let accounts = rows.chunk_by(|a, b| a.account == b.account);
            ("accounts", accounts.filter_map(|rows| account(rows, with_coordinators)).collect())
        }
        Subject::Entity(entity @ (Entity::User | Entity::Coordinator)) => {
            let with_coordinators = with_coordinators || entity == Entity::Coordinator;
            ("users", rows.chunk_by(|a, b| a.user == b.user).filter_map(|rows| user(rows, with_coordinators)).collect())
        }
        Subject::Entity(Entity::Qos) => ("qos", rows.iter().filter_map(qos).collect()),
        Subject::Entity(Entity::Cluster) => ("clusters", rows.iter().map(cluster).collect()),
        Subject::Association => ("associations", rows.iter().filter_map(association).collect()),
        Subject::Tres => {
            ("TRES", rows.iter().filter_map(|row| row.tres).map(|(name, id)| amount_json(name, id, 0)).collect())
        }
        Subject::Wckey => ("wckeys", rows.iter().filter_map(|row| Some(wckey(row, row.user?, row.wckey?))).collect()),
        Subject::Entity(Entity::Resource) => return Err(io::Error::other("resources are shown only as text")),
        Subject::Absent { key, .. } => (key, json!([])),
        Subject::RunawayJobs => ("jobs", json!([])),
    };
    Ok(json!({key: objects}))
}

fn or_empty(name: Option<&Name>) -> &str {
    name.map_or("", Name::as_str)
}

fn bound(value: Option<impl Into<Cell<'static>>>) -> Value {
    Shape::Optional.of(&value.map_or(Cell::Unbounded(""), Into::into))
}

fn put_limits(object: &mut Value, paths: &[(&str, Limit)], limits: &Limits, view: &DirectoryView) {
    let amount = |each: &Bound| {
        let id = numbered_resources(view).find(|(name, _)| **name == each.resource).map_or(0, |(_, id)| id);
        amount_json(&each.resource, id, each.value)
    };
    for &(path, limit) in paths {
        match limit.measure().is_by_resource() {
            true => json::put(object, path, limits.of(limit).map(amount).collect::<Value>()),
            false => json::put(object, path, bound(limits.get(limit, ""))),
        }
    }
}

/// What names the row's association.
fn reference(row: &Row) -> Option<Value> {
    let Branch { key, rules, .. } = row.branch?;
    Some(json!({
        "account": key.account,
        "cluster": row.view.cluster,
        "partition": or_empty(key.partition.as_ref()),
        "user": or_empty(key.user.as_ref()),
        "id": rules.id,
    }))
}

fn association(row: &Row) -> Option<Value> {
    let Branch { key, rules, .. } = row.branch?;
    let parent = row.details().filter(|_| key.user.is_none()).and_then(|account| account.parent.as_ref());
    let is_default = row.person().is_none_or(|person| person.default_account.as_ref() == Some(&key.account));
    let mut object = reference(row)?;
    let mut put = |path: &str, value| json::put(&mut object, path, value);
    put("accounting", json!([]));
    put("comment", json!(rules.comment));
    put("default.qos", json!(or_empty(rules.default_qos.as_ref())));
    put("flags", json!([]));
    put("is_default", json!(is_default));
    put("lineage", json!(row.view.directory.path_of(key)));
    put("max.tres.minutes.total", json!([]));
    put("parent_account", json!(or_empty(parent)));
    put("priority", bound(rules.priority));
    put("qos", json!(rules.qos.granted()));
    put("shares_raw", json!(raw_share(rules.share)));
    put_limits(&mut object, &ASSOCIATION_LIMITS, &rules.limits, row.view);
    Some(object)
}

/// One is direct unless it follows from an account further up.
fn coordinators(names: &BTreeSet<&Name>, is_shown: bool, is_direct: impl Fn(&Name) -> bool) -> Value {
    names.iter().filter(|_| is_shown).map(|name| json!({"name": name, "direct": is_direct(name)})).collect()
}

fn account(rows: &[Row], with_coordinators: bool) -> Option<Value> {
    let row = rows.first()?;
    let details = row.details()?;
    Some(json!({
        "associations": rows.iter().filter_map(reference).collect::<Value>(),
        "coordinators": coordinators(&row.coordinators, with_coordinators, |user| details.coordinators.contains(user)),
        "description": details.description,
        "name": row.account,
        "organization": details.organization,
        "flags": [],
    }))
}

fn user(rows: &[Row], with_coordinators: bool) -> Option<Value> {
    let row = rows.first()?;
    let (name, person) = (row.user?, row.person()?);
    let is_direct =
        |account: &Name| row.view.directory.accounts.get(account).is_some_and(|it| it.coordinators.contains(name));
    Some(json!({
        "administrator_level": [person.level.name()],
        "associations": rows.iter().filter_map(reference).collect::<Value>(),
        "coordinators": coordinators(&row.coordinators, with_coordinators, is_direct),
        "default": {"account": or_empty(person.default_account.as_ref()), "wckey": or_empty(person.default_wckey.as_ref())},
        "flags": ["NONE"],
        "name": name,
        "old_name": "",
        "wckeys": person.all_wckeys().map(|key| wckey(row, name, key)).collect::<Value>(),
    }))
}

fn wckey(row: &Row, user: &Name, key: &Name) -> Value {
    json!({"accounting": [], "cluster": row.view.cluster, "name": key, "user": user, "flags": []})
}

fn qos(row: &Row) -> Option<Value> {
    let (name, qos) = row.qos?;
    let factor = |factor: Option<f64>| bound(factor.map(|factor| Cell::Real(factor, 6)));
    let mut limits = json!({"grace_time": qos.grace_time, "factor": factor(qos.limit_factor)});
    put_limits(&mut limits, &QOS_LIMITS, &qos.limits, row.view);
    let mode = match qos.preempt_mode {
        None | Some(PreemptMode::Off) => "DISABLED".into(),
        mode => preempt_mode_name(mode, false).to_uppercase(),
    };
    Some(json!({
        "description": qos.description,
        "flags": QOS_FLAGS.iter().filter(|(flag, _)| qos.has(*flag)).map(|(_, name)| *name).collect::<Value>(),
        "id": qos.id,
        "limits": limits,
        "name": name,
        "preempt": {"list": qos.preempts, "mode": [mode], "exempt_time": bound(qos.exempt_time)},
        "priority": bound(Some(qos.priority)),
        "usage_factor": factor(Some(qos.usage_factor)),
        "usage_threshold": factor(qos.usage_threshold),
    }))
}

fn cluster(row: &Row) -> Value {
    let (host, port) = &row.view.controller;
    json!({
        "controller": {"host": host, "port": port},
        "flags": [],
        "name": row.view.cluster,
        "associations": {"root": reference(row)},
        "rpc_version": PROTOCOL,
    })
}
