//! The routes that change accounts, users, associations and QOS. All that one request asks for is done, or none of it.

use serde_json::json;

use super::body::{Fields, INFINITE};
use super::call::{Call, Outcome};
use super::refusal::Refusal;
use crate::commands::accounts::parse_setting;
use crate::commands::accounts::sacctmgr::json::{ASSOCIATION_LIMITS, QOS_FLAGS, QOS_LIMITS};
use crate::model::accounts::{AccountsEdit, Action, Change, Entity, Limit, Selection, Setting};
use crate::model::text::items;
use crate::model::{Failure, FailureKind, Name};

/// Fields, and `sacctmgr`'s keys for them.
type Keys = [(&'static str, &'static str)];

const ACCOUNT: &Keys = &[("description", "Description"), ("organization", "Organization")];
const USER: &Keys = &[("administrator_level", "AdminLevel"), ("default.wckey", "DefaultWCKey")];
const ASSOCIATION: &Keys = &[
    ("comment", "Comment"),
    ("default.qos", "DefaultQOS"),
    ("priority", "Priority"),
    ("qos", "QosLevel"),
    ("shares_raw", "Fairshare"),
];
const QOS: &Keys = &[
    ("description", "Description"),
    ("limits.factor", "LimitFactor"),
    ("limits.grace_time", "GraceTime"),
    ("preempt.list", "Preempt"),
    ("priority", "Priority"),
    ("usage_factor", "UsageFactor"),
    ("usage_threshold", "UsageThreshold"),
];

pub type Reader = fn(&mut Fields) -> Result<Vec<Change>, Refusal>;

pub fn put_accounts(call: &mut Call) -> Outcome {
    put(call, "accounts", account)
}

pub fn put_users(call: &mut Call) -> Outcome {
    put(call, "users", user)
}

pub fn put_associations(call: &mut Call) -> Outcome {
    put(call, "associations", association)
}

pub fn put_qos(call: &mut Call) -> Outcome {
    put(call, "qos", qos)
}

/// Adds what is missing, and changes what is there.
fn put(call: &mut Call, key: &str, read: Reader) -> Outcome {
    let mut changes = Vec::new();
    for mut fields in call.fields()?.objects(key)? {
        changes.extend(read(&mut fields)?);
        // A record that was read from here comes back with what only the controller sets.
        ["id", "lineage"].into_iter().for_each(|field| drop(fields.take(field)));
        call.warnings.extend(fields.warnings());
    }
    if changes.is_empty() {
        return Err(Refusal::bad_query(format_args!("the body lists no {key}")));
    }
    commit(call, changes)?;
    Ok(json!({}).into())
}

pub fn account(fields: &mut Fields) -> Result<Vec<Change>, Refusal> {
    let selection = Selection { accounts: required(fields, "name", true)?, ..Selection::default() };
    Ok(vec![change(Action::Load, Entity::Account, selection, settings(fields, ACCOUNT)?)])
}

pub fn user(fields: &mut Fields) -> Result<Vec<Change>, Refusal> {
    let (users, mut settings) = (required(fields, "name", false)?, settings(fields, USER)?);
    let accounts = names(fields, "default.account", true)?;
    settings.extend(accounts.first().cloned().map(Setting::DefaultAccount));
    if accounts.is_empty() && settings.is_empty() {
        return Err(Refusal::bad_field(
            "a user exists only in an account: give default.account, or use users_association",
        ));
    }
    let action = if accounts.is_empty() { Action::Modify } else { Action::Load };
    Ok(vec![change(action, Entity::User, Selection { users, accounts, ..Selection::default() }, settings)])
}

pub fn association(fields: &mut Fields) -> Result<Vec<Change>, Refusal> {
    let (accounts, users) = (required(fields, "account", true)?, names(fields, "user", false)?);
    let (clusters, partitions) = (names(fields, "cluster", true)?, names(fields, "partition", false)?);
    let mut settings = [settings(fields, ASSOCIATION)?, limits(fields, "", &ASSOCIATION_LIMITS)?].concat();
    let (parent, is_default) = (names(fields, "parent_account", true)?, fields.flag("is_default")? == Some(true));
    let entity = if users.is_empty() { Entity::Account } else { Entity::User };
    settings.extend(match entity {
        Entity::Account => parent.first().cloned().map(Setting::Parent),
        _ => is_default.then(|| Setting::DefaultAccount(accounts[0].clone())),
    });
    Ok(vec![change(
        Action::Load,
        entity,
        Selection { accounts, users, clusters, partitions, ..Selection::default() },
        settings,
    )])
}

pub fn qos(fields: &mut Fields) -> Result<Vec<Change>, Refusal> {
    let selection = Selection { qos: required(fields, "name", true)?, ..Selection::default() };
    let mut settings = [settings(fields, QOS)?, limits(fields, "limits.", &QOS_LIMITS)?].concat();
    if let Some(flags) = fields.text("flags")? {
        let own = |word| QOS_FLAGS.iter().find(|(_, name)| *name == word).map_or(word, |(flag, _)| flag.name());
        settings.push(parse_setting(&format!("Flags={}", items(&flags).map(own).collect::<Vec<_>>().join(",")))?);
    }
    if let Some(mode) = fields.text("preempt.mode")? {
        settings.push(parse_setting(&format!("PreemptMode={}", mode.replace("DISABLED", "cluster")))?);
    }
    if let Some(seconds) = fields.text("preempt.exempt_time")? {
        settings.push(Setting::ExemptTime(bound("preempt.exempt_time", &seconds)?.and_then(|it| it.try_into().ok())));
    }
    Ok(vec![change(Action::Load, Entity::Qos, selection, settings)])
}

pub fn add_accounts(call: &mut Call) -> Outcome {
    let change = addition(&mut call.fields()?, Entity::Account)?;
    Ok(json!({"added_accounts": commit(call, vec![change])?}).into())
}

pub fn add_users(call: &mut Call) -> Outcome {
    let change = addition(&mut call.fields()?, Entity::User)?;
    Ok(json!({"added_users": commit(call, vec![change])?}).into())
}

pub fn addition(body: &mut Fields, entity: Entity) -> Result<Change, Refusal> {
    let mut object = |path| Fields::of(body.take(path).unwrap_or_default(), path);
    let (mut rules, mut condition) = (object("association_condition.association")?, object("association_condition")?);
    let mut selection = Selection { clusters: names(&mut condition, "clusters", true)?, ..Selection::default() };
    selection.accounts = required(&mut condition, "accounts", true)?;
    let mut all = if entity == Entity::User {
        selection.users = required(&mut condition, "users", false)?;
        selection.partitions = names(&mut condition, "partitions", false)?;
        selection.wckeys = names(&mut condition, "wckeys", true)?;
        let keys =
            [("adminlevel", "AdminLevel"), ("defaultaccount", "DefaultAccount"), ("defaultwckey", "DefaultWCKey")];
        settings(&mut object("user")?, &keys)?
    } else {
        settings(&mut object("account")?, ACCOUNT)?
    };
    // These fields have `sacctmgr`'s own names.
    for key in rules.left() {
        all.extend(rules.text(&key)?.map(|value| setting(&key, &value)).transpose()?);
    }
    Ok(change(Action::Add, entity, selection, all))
}

pub fn delete_account(call: &mut Call) -> Outcome {
    let accounts = vec![call.name.to_lowercase().into()];
    delete(call, Entity::Account, Selection { accounts, ..Selection::default() })
}

pub fn delete_user(call: &mut Call) -> Outcome {
    delete(call, Entity::User, Selection { users: vec![call.name.as_str().into()], ..Selection::default() })
}

pub fn delete_qos(call: &mut Call) -> Outcome {
    delete(call, Entity::Qos, Selection { qos: vec![call.name.to_lowercase().into()], ..Selection::default() })
}

pub fn delete_associations(call: &mut Call) -> Outcome {
    let lower = |key| Vec::from_iter(call.names(key).iter().map(|name| Name::from(name.to_lowercase())));
    let (accounts, clusters) = (lower("account"), lower("cluster"));
    let (partitions, users) = (call.names("partition"), call.names("user"));
    // A condition that was passed over would delete more than was meant.
    if users.is_empty() || !call.warnings.is_empty() {
        return Err(Refusal::bad_query("name the user, and at most an account, a cluster and a partition besides"));
    }
    if accounts.is_empty() && call.is_given("account") {
        return Err(Refusal::bad_query("account is empty; leave it out to take the user out of every account"));
    }
    delete(call, Entity::User, Selection { accounts, clusters, partitions, users, ..Selection::default() })
}

fn delete(call: &mut Call, entity: Entity, selection: Selection) -> Outcome {
    commit(call, vec![change(Action::Delete, entity, selection, Vec::new())])?;
    Ok(json!({}).into())
}

/// What `sacctmgr` would have printed. That there was nothing to do is only a warning.
fn commit(call: &mut Call, changes: Vec<Change>) -> Result<String, Refusal> {
    let mut clusters = changes.iter().flat_map(|change| &change.selection.clusters);
    if clusters.any(|name| *name != call.who.cluster) {
        return Err(Refusal::bad_field(format_args!("this is cluster {}, and there is no other", call.who.cluster)));
    }
    match call.client.list(AccountsEdit { changes, ..AccountsEdit::default() }) {
        Err(Failure { kind: FailureKind::AlreadyDone, detail, .. }) => {
            call.warnings.push(detail.trim().into());
            Ok(String::new())
        }
        lines => Ok(lines?.join("\n")),
    }
}

fn change(action: Action, entity: Entity, selection: Selection, settings: Vec<Setting>) -> Change {
    Change { action, entity, selection, settings, line: None }
}

fn names(fields: &mut Fields, path: &str, is_lower: bool) -> Result<Vec<Name>, Refusal> {
    let text = fields.text(path)?.unwrap_or_default();
    Ok(items(&if is_lower { text.to_lowercase() } else { text }).map(Name::from).collect())
}

fn required(fields: &mut Fields, path: &str, is_lower: bool) -> Result<Vec<Name>, Refusal> {
    let names = Some(names(fields, path, is_lower)?).filter(|names| !names.is_empty());
    names.ok_or_else(|| Refusal::bad_field(format_args!("{path} is missing")))
}

/// An empty value is what a record has where nothing is set, and so changes nothing.
fn settings(fields: &mut Fields, keys: &Keys) -> Result<Vec<Setting>, Refusal> {
    let mut settings = Vec::new();
    for (path, key) in keys {
        settings.extend(
            fields.text(path)?.filter(|value| !value.is_empty()).map(|value| setting(key, &value)).transpose()?,
        );
    }
    Ok(settings)
}

fn setting(key: &str, value: &str) -> Result<Setting, Failure> {
    parse_setting(&format!("{key}={}", if value == INFINITE { "-1" } else { value }))
}

fn limits(fields: &mut Fields, prefix: &str, paths: &[(&str, Limit)]) -> Result<Vec<Setting>, Refusal> {
    let mut settings = Vec::new();
    for &(path, limit) in paths {
        let Some(text) = fields.text(&format!("{prefix}{path}"))?.filter(|text| !text.is_empty()) else { continue };
        let amount = |item: &str| match item.split_once('=') {
            Some((resource, count)) if limit.measure().is_by_resource() => Ok((resource.into(), bound(path, count)?)),
            None if !limit.measure().is_by_resource() => Ok((Name::default(), bound(path, item)?)),
            _ => Err(Refusal::bad_field(format_args!("{path} is not of the kind that /openapi/v3 gives"))),
        };
        settings.push(Setting::Limit(limit, items(&text).map(amount).collect::<Result<_, _>>()?));
    }
    Ok(settings)
}

/// `None` lifts the limit.
fn bound(path: &str, text: &str) -> Result<Option<u64>, Refusal> {
    match text {
        INFINITE | "-1" => Ok(None),
        _ => text.parse().map(Some).map_err(|_| Refusal::bad_field(format_args!("{path} must be a whole number"))),
    }
}
