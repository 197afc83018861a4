//! `scontrol update`, `create` and `delete`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::{bail, ensure};

use super::words::{self, Change, Setting, Vocabulary, complaint, first_name};
use super::{Session, nodes, reservations, update_job};
use crate::commands::inspect::options::failed;
use crate::commands::{cli, table};
use crate::model::edits::{NodeChange, NodeEdit, PartitionEdit, ReservationEdit};
use crate::model::text::hostlist;
use crate::model::{Name, Reservation};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListNodes, ListReservations};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entity {
    Job,
    Step,
    Node,
    Reservation,
    Partition,
}

const ENTITIES: &Vocabulary<Entity> = &[
    ("JobId Job Jobs", Entity::Job),
    ("StepId", Entity::Step),
    ("NodeName Node", Entity::Node),
    ("ReservationName", Entity::Reservation),
    ("PartitionName", Entity::Partition),
];

pub const NODE_STATES: &Vocabulary<NodeChange> = &[
    ("DOWN", NodeChange::Down),
    ("DRAIN DRAINED DRAINING FAIL", NodeChange::Drain),
    ("UNDRAIN", NodeChange::Undrain),
    ("RESUME IDLE", NodeChange::Resume),
    ("POWER_UP", NodeChange::PowerUp),
    ("POWER_DOWN", NodeChange::PowerDown),
    ("POWER_DOWN_ASAP", NodeChange::PowerDownSoon),
    ("POWER_DOWN_FORCE", NodeChange::PowerDownNow),
    ("CANCEL_REBOOT", NodeChange::CancelReboot),
];

/// With the key of a `NodeName` line that each sets.
pub const NODE_KEYS: &Vocabulary<&str> = &[
    ("State", "State"),
    ("Reason", "Reason"),
    ("ResumeAfter", "ResumeAfter"),
    ("Weight", "Weight"),
    ("AvailableFeatures ActiveFeatures Features", "Features"),
    ("Gres", "Gres"),
    ("Comment", "Comment"),
    ("NodeAddr", "NodeAddr"),
    ("NodeHostname", "NodeHostname"),
];

/// The keys of a `PartitionName` line that may be shortened. The controller judges every key and value.
const PARTITION_KEYS: &str = "AllocNodes AllowAccounts AllowGroups AllowQos Alternate Default DefaultTime \
    DefMemPerCPU DefMemPerNode DenyAccounts DenyQos DisableRootJobs ExclusiveUser GraceTime Hidden LLN \
    MaxCPUsPerNode MaxCPUsPerSocket MaxMemPerCPU MaxMemPerNode MaxNodes MaxTime MinNodes Nodes OverSubscribe \
    OverTimeLimit PreemptMode Priority PriorityJobFactor PriorityTier QOS ReqResv RootOnly State \
    TRESBillingWeights";

/// What is changed, its name, and the other settings. A job can name a partition and a reservation, and a
/// reservation a partition, so the earliest kind in `ENTITIES` wins wherever it stands.
fn split<'a>(verb: &str, words: &'a [String]) -> anyhow::Result<(Entity, &'a str, Vec<Setting<'a>>)> {
    let mut settings = Setting::parse_all(words);
    let kind = |setting: &Setting| words::find(ENTITIES, setting.key).ok().map(|(_, entity)| *entity);
    let position_of =
        |(_, entity): &(_, Entity)| Some((*entity, settings.iter().position(|it| kind(it) == Some(*entity))?));
    let leading = settings.first().and_then(kind).filter(|entity| *entity == Entity::Reservation || verb != "update");
    let is_job = settings.iter().any(|setting| kind(setting) == Some(Entity::Job));
    let found = leading.filter(|_| !is_job).map(|entity| (entity, 0)).or_else(|| ENTITIES.iter().find_map(position_of));
    let Some((entity, position)) = found else {
        let hint = match settings.iter().find(|setting| setting.key.to_ascii_lowercase().starts_with("suspendexc")) {
            Some(_) => "what is kept on is set in slurm.conf alone: edit it and run `scontrol reconfigure`",
            None => "name one with JobId=, NodeName=, PartitionName= or ReservationName=",
        };
        return Err(complaint(format!("No valid entity in {verb} command"), hint));
    };
    let mut name = settings.remove(position).value;
    // As in `create reservation ReservationName=course`.
    if let Some(again) = settings.iter().position(|setting| name.is_empty() && kind(setting) == Some(entity)) {
        name = settings.remove(again).value;
    }
    Ok((entity, name, settings))
}

pub fn update(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let (entity, name, settings) = split("update", words)?;
    if settings.is_empty() {
        return Err(complaint(
            "No changes specified",
            "add settings, as in `scontrol update NodeName=n1 State=RESUME`",
        ));
    }
    let failed = failed("slurm_update error");
    match entity {
        Entity::Job => return update_job::run(session, name, &settings),
        Entity::Step => return update_job::limit_steps(session, name, &settings),
        Entity::Node => {
            for edit in one_address_each(node_edit(&mut session.client, name, &settings)?)? {
                session.client.ask(edit).map_err(&failed)?;
            }
        }
        Entity::Partition => {
            let settings = partition_settings(session, name, &settings)?;
            session.client.ask(PartitionEdit::Update(name.into(), settings)).map_err(failed)?;
        }
        Entity::Reservation => {
            let views = session.client.list(ListReservations).map_err(&failed)?;
            let old = views.into_iter().map(|view| view.reservation).find(|it| it.name == name).unwrap_or_default();
            let settings = reservations::read(&settings, &old)?;
            session.client.ask(ReservationEdit::Update(name.into(), settings)).map_err(failed)?;
            table::print("Reservation updated.\n")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn create(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    match split("create", words)? {
        (Entity::Partition, name, settings) => {
            ensure!(!name.is_empty(), "PartitionName must be given.");
            let edit = PartitionEdit::Create(name.into(), partition_settings(session, name, &settings)?);
            session.client.ask(edit).map_err(failed("Error creating the partition"))?;
        }
        (Entity::Reservation, name, settings) => {
            let settings = reservations::read(&settings, &Reservation::default())?;
            let edit = ReservationEdit::Create((!name.is_empty()).then(|| name.into()), settings);
            let name = session.client.ask(edit).map_err(failed("Error creating the reservation"))?;
            table::print(&format!("Reservation created: {name}\n"))?;
        }
        (Entity::Node, names, settings) => nodes::create(session, names, &settings)?,
        (Entity::Job | Entity::Step, ..) => bail!("jobs and steps are created by sbatch, salloc and srun"),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn delete(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let (entity, name, settings) = split("delete", words)?;
    ensure!(settings.is_empty(), "too many arguments for keyword:delete");
    match entity {
        Entity::Partition => {
            session.client.ask(PartitionEdit::Delete(name.into())).map_err(failed("delete_partition"))?
        }
        Entity::Reservation => {
            session.client.ask(ReservationEdit::Delete(name.into())).map_err(failed("delete_reservation"))?;
        }
        Entity::Node => nodes::delete(session, name)?,
        Entity::Job | Entity::Step => bail!("jobs and steps are ended by scancel"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Does what `update NodeName=LIST KEY=VALUE...` would.
pub fn change_nodes(client: &mut Client, list: &str, pairs: &[(&str, String)]) -> anyhow::Result<()> {
    let settings: Vec<_> = pairs.iter().map(|(key, value)| Setting { key, change: Change::Set, value }).collect();
    Ok(one_address_each(node_edit(client, list, &settings)?)?.into_iter().try_for_each(|edit| client.ask(edit))?)
}

fn node_edit(client: &mut Client, list: &str, settings: &[Setting]) -> anyhow::Result<NodeEdit> {
    let mut edit = NodeEdit { nodes: nodes::named(client, list)?, ..NodeEdit::default() };
    for setting in settings {
        match (setting.find(NODE_KEYS)?.1, setting.plain()?) {
            ("State", state) => {
                let refuse = |hint| complaint(format!("Invalid input: {}={state}\nRequest aborted", setting.key), hint);
                edit.state = Some(words::find(NODE_STATES, state).map_err(refuse)?.1);
            }
            ("Reason", reason) => edit.reason = Some(reason.trim().into()).filter(|reason: &Name| !reason.is_empty()),
            ("ResumeAfter", "-1") => edit.resume_after = None,
            ("ResumeAfter", seconds) => {
                let refuse = |_| complaint(format!("Invalid value {seconds} for ResumeAfter"), "give seconds, or -1");
                edit.resume_after = Some(seconds.parse::<u32>().map_err(refuse)?.into());
            }
            (key, value) => edit.settings.push((key.into(), value.into())),
        }
    }
    if matches!(edit.state, Some(NodeChange::Down | NodeChange::Drain)) && edit.reason.is_none() {
        let line = "You must specify a reason when DOWNING or DRAINING a node. Request denied";
        return Err(complaint(line, "add one, as in Reason=\"new disk\""));
    }
    Ok(edit)
}

/// `NodeAddr` and `NodeHostname` are lists, with a value for each node.
fn one_address_each(edit: NodeEdit) -> anyhow::Result<Vec<NodeEdit>> {
    let is_list = |key: &Name| key.starts_with("Node");
    if edit.nodes.len() == 1 || !edit.settings.iter().any(|(key, _)| is_list(key)) {
        return Ok(vec![edit]);
    }
    let mut edits: Vec<_> =
        edit.nodes.iter().map(|node| NodeEdit { nodes: vec![node.clone()], ..edit.clone() }).collect();
    for (position, (key, list)) in edit.settings.iter().enumerate().filter(|(_, (key, _))| is_list(key)) {
        let values = hostlist::expand(list)?;
        ensure!(
            values.len() == edits.len(),
            "{key} has {} values for {} nodes; give one for each",
            values.len(),
            edits.len()
        );
        edits.iter_mut().zip(values).for_each(|(edit, value)| edit.settings[position].1 = value.into());
    }
    Ok(edits)
}

fn partition_settings(session: &mut Session, name: &str, settings: &[Setting]) -> anyhow::Result<Vec<(Name, String)>> {
    let keys: Vec<_> = PARTITION_KEYS.split(' ').map(|key| (key, ())).collect();
    let mut read = Vec::new();
    for setting in settings {
        let key = words::find(&keys, setting.key).map_or(setting.key, |(names, ())| first_name(names));
        match (key, setting.signed()) {
            ("Nodes", (Change::Add | Change::Remove, _)) => {
                read.push((key.into(), changed_nodes(&mut session.client, name, setting)?));
            }
            _ if key.eq_ignore_ascii_case("JobDefaults") => {
                let defaults = setting.plain()?.split(',').map(|item| item.split_once('=').unwrap_or((item, "")));
                read.extend(defaults.map(|(key, value)| (key.into(), value.into())));
            }
            _ => read.push((key.into(), setting.plain()?.into())),
        }
    }
    Ok(read)
}

/// The partition's nodes after `Nodes+=` or `Nodes-=`. As in Slurm, a node set can be added and not removed.
fn changed_nodes(client: &mut Client, partition: &str, setting: &Setting) -> anyhow::Result<String> {
    let items = setting.signed_items(&hostlist::expand(setting.value)?)?;
    let cluster = client.ask(ListNodes)?;
    let known: HashSet<&Name> = cluster.nodes.iter().map(|node| &node.spec.name).collect();
    let strangers = items.iter().filter(|(change, name)| *change == Change::Remove && !known.contains(name));
    let strangers = hostlist::fold(strangers.map(|(_, name)| name));
    if !strangers.is_empty() {
        cli::hint(
            "scontrol",
            format_args!("nothing is removed for {strangers}: name nodes, and not a node set or ALL"),
        );
    }
    let own = cluster.partitions.iter().find(|view| view.partition.name == partition);
    let mut nodes = own.map(|view| view.partition.nodes.clone()).unwrap_or_default();
    words::list_edit(items, nodes.clone()).apply(&mut nodes);
    Ok(hostlist::fold(nodes))
}
