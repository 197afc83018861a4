//! The routes of the controller, nodes, partitions, reservations and licences.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::call::{Call, Outcome};
use super::refusal::Refusal;
use super::schemas;
use crate::commands::host;
use crate::commands::inspect::{node_fields, partition_fields, reservation_fields, scontrol, sdiag};
use crate::commands::table::Field;
use crate::commands::table::json::{self, Parser};
use crate::model::text::{excerpt, items};
use crate::protocol::client::Client;
use crate::protocol::requests::{Diagnose, ListLicenses, ListNodes, ListReservations, Ping, Reconfigure};
use crate::protocol::views::BaseState;

/// The fields of `update_node_msg`, and the keys of `scontrol update` that they are.
const NODE_FIELDS: [(&str, &str); 7] = [
    ("comment", "Comment"),
    ("features", "AvailableFeatures"),
    ("features_act", "ActiveFeatures"),
    ("gres", "Gres"),
    ("reason", "Reason"),
    ("resume_after", "ResumeAfter"),
    ("weight", "Weight"),
];

pub fn ping(call: &mut Call) -> Outcome {
    let mut ping = pinged();
    ping["pinged"] = json!(if ping["responding"] == true { "UP" } else { "DOWN" });
    ping["mode"] = json!("primary");
    if let Some(object) = ping.as_object_mut().filter(|_| call.parser < Parser::V42) {
        object.retain(|key, _| key != "responding" && key != "primary");
    }
    Ok(json!({"pings": [ping]}).into())
}

pub fn ping_database(_: &mut Call) -> Outcome {
    Ok(json!({"pings": [pinged()]}).into())
}

fn pinged() -> Value {
    let asked = Instant::now();
    let pong = Client::with_patience(Duration::ZERO).ask(Ping);
    let host = pong.as_ref().map_or("unknown", |pong| &pong.host);
    json!({"hostname": host, "responding": pong.is_ok(), "latency": asked.elapsed().as_micros() as u64, "primary": true})
}

pub fn diagnostics(call: &mut Call) -> Outcome {
    let mut statistics = sdiag::document(&call.client.ask(Diagnose { reset: false })?, host::now());
    if let Some(object) = statistics.as_object_mut() {
        object.retain(|key, _| schemas::is_slurms_statistic(key, call.parser));
    }
    if call.parser == Parser::V40 {
        for key in ["rpcs_by_message_type", "rpcs_by_user"] {
            for timing in statistics[key].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                timing["average_time"] = timing["average_time"]["number"].take();
                timing.retain(|key, _| !["queued", "dropped", "cycle_last", "cycle_max"].contains(&key.as_str()));
            }
        }
    }
    Ok(json!({"statistics": statistics}).into())
}

pub fn reconfigure(call: &mut Call) -> Outcome {
    let warnings = call.client.list(Reconfigure)?;
    call.warnings.extend(warnings);
    Ok(json!({}).into())
}

pub fn licenses(call: &mut Call) -> Outcome {
    Ok(json!({"licenses": objects(scontrol::LICENSE_FIELDS, &call.client.list(ListLicenses)?)}).into())
}

pub fn nodes(call: &mut Call) -> Outcome {
    let mut nodes = call.client.ask(ListNodes)?.nodes;
    let with_future = call.names("flags").iter().any(|flag| flag.eq_ignore_ascii_case("future"));
    match call.name.as_str() {
        "" => nodes.retain(|node| with_future || node.state().base != BaseState::Future),
        name => nodes.retain(|node| node.spec.name == name),
    }
    if nodes.is_empty() && !call.name.is_empty() {
        return Err(Refusal::no_such_node(&excerpt(&call.name)));
    }
    Ok(json!({"nodes": objects(node_fields::FIELDS, &nodes)}).into())
}

pub fn update_nodes(call: &mut Call) -> Outcome {
    let mut fields = call.fields()?;
    let listed = fields.text("name")?.unwrap_or_default();
    let mut pairs = Vec::new();
    for (field, key) in NODE_FIELDS {
        pairs.extend(fields.text(field)?.map(|value| (key, value)));
    }
    match items(&fields.text("state")?.unwrap_or_default()).collect::<Vec<_>>()[..] {
        [] => {}
        [state] => pairs.push(("State", state.into())),
        _ => return Err(Refusal::bad_field("give one state at a time")),
    }
    call.warnings.extend(fields.warnings());
    if pairs.is_empty() {
        return Err(Refusal::bad_query("the body names nothing to change"));
    }
    scontrol::change_nodes(&mut call.client, if call.name.is_empty() { &listed } else { &call.name }, &pairs)?;
    Ok(json!({}).into())
}

pub fn partitions(call: &mut Call) -> Outcome {
    let views = named(call.client.ask(ListNodes)?.partitions, "partition", &call.name, |view| &view.partition.name)?;
    Ok(json!({"partitions": objects(partition_fields::FIELDS, &views)}).into())
}

pub fn reservations(call: &mut Call) -> Outcome {
    let views = named(call.client.list(ListReservations)?, "reservation", &call.name, |view| &view.reservation.name)?;
    Ok(json!({"reservations": objects(reservation_fields::FIELDS, &views)}).into())
}

/// All of them, for an empty name.
fn named<T>(mut all: Vec<T>, kind: &str, name: &str, name_of: fn(&T) -> &str) -> Result<Vec<T>, Refusal> {
    all.retain(|each| name.is_empty() || name_of(each) == name);
    if all.is_empty() && !name.is_empty() {
        return Err(Refusal::bad_query(format_args!("Unable to find {kind} {}", excerpt(name))));
    }
    Ok(all)
}

fn objects<R>(fields: &[Field<R>], rows: &[R]) -> Value {
    rows.iter().map(|row| json::object(fields, row)).collect()
}
