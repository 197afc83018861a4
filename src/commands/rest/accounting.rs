//! The routes that read history and accounts. Their parameters become the words of `sacct` and `sacctmgr show`.

use serde_json::Value;

use super::call::{Call, Outcome, Payload};
use crate::commands::accounts::{self, sacctmgr, sshare};
use crate::commands::inspect::sacct;
use crate::commands::table::json::Parser;
use crate::model::accounts::admits;
use crate::protocol::accounts::{AccountsQuery, SharesView};

/// A parameter, and `sacct`'s option.
const HISTORY_FILTERS: [(&str, &str); 15] = [
    ("account", "accounts"),
    ("cluster", "clusters"),
    ("constraints", "constraints"),
    ("end_time", "endtime"),
    ("groups", "group"),
    ("job_name", "name"),
    ("node", "nodelist"),
    ("partition", "partition"),
    ("qos", "qos"),
    ("reason", "reason"),
    ("start_time", "starttime"),
    ("state", "state"),
    ("step", "jobs"),
    ("users", "user"),
    ("wckey", "wckeys"),
];

/// Parameters that are true or false, and the words that they are.
const SWITCHES: [(&str, &str); 6] = [
    ("with_assocs", "withassoc"),
    ("WithAssociations", "withassoc"),
    ("with_coords", "withcoord"),
    ("WithCoordinators", "withcoord"),
    ("only_defaults", "onlydefaults"),
    ("with_sub_accts", "withsubaccounts"),
];

pub fn history(call: &mut Call) -> Outcome {
    let mut options = Vec::new();
    for (parameter, option) in HISTORY_FILTERS {
        let Some(value) = call.parameter(parameter) else { continue };
        let is_stamp = parameter.ends_with("_time") && value.parse::<u64>().is_ok();
        options.push(format!("--{option}={}{value}", if is_stamp { "uts" } else { "" }));
    }
    if !call.name.is_empty() {
        options.push(format!("--jobs={}", call.name));
    }
    let flags = [
        ("--allusers", call.parameter("users").is_none()),
        ("--duplicates", call.is_on("show_duplicates")),
        ("--allocations", call.is_on("skip_steps")),
    ];
    options.extend(flags.iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| String::from(*flag)));
    let query = sacct::Query::with_options(options)?;
    let records = query.records(&mut call.client)?;
    Ok(Payload::History(Box::new(query), records))
}

pub fn shares(call: &mut Call) -> Outcome {
    let view: SharesView = accounts::ask(&mut call.client, AccountsQuery::Shares)?;
    let (accounts, users) = (call.names("accounts"), call.names("users"));
    let mut document = sshare::document(&view, |row| {
        admits(&accounts, &row.key.account) && row.key.user.as_ref().is_none_or(|user| admits(&users, user))
    });
    if call.parser < Parser::V42 {
        for row in document["shares"]["shares"].as_array_mut().into_iter().flatten() {
            for pointer in ["/effective_usage", "/fairshare/factor", "/fairshare/level"] {
                row.pointer_mut(pointer).into_iter().for_each(|value| *value = plain_number(value));
            }
        }
    }
    Ok(document.into())
}

/// Slurm writes `Infinity` here, which is no JSON.
fn plain_number(optional: &Value) -> Value {
    if optional["infinite"] == true { f64::MAX.into() } else { optional["number"].clone() }
}

pub fn accounts(call: &mut Call) -> Outcome {
    show(call, "accounts", &[("description", "Descriptions")])
}

pub fn users(call: &mut Call) -> Outcome {
    show(call, "users", &[("admin_level", "AdminLevel"), ("default_account", "DefaultAccount")])
}

pub fn associations(call: &mut Call) -> Outcome {
    let conditions = [
        ("account", "Accounts"),
        ("cluster", "Clusters"),
        ("id", "Ids"),
        ("parent_account", "Parents"),
        ("partition", "Partitions"),
        ("qos", "QosLevel"),
        ("user", "Users"),
    ];
    let mut document = listing(call, "associations", &conditions)?;
    if call.parser == Parser::V40 {
        for row in document["associations"].as_array_mut().into_iter().flatten() {
            let keys = ["account", "cluster", "partition", "user", "id"];
            row["id"] = keys.into_iter().map(|key| (key, row[key].clone())).collect();
        }
    }
    Ok(document.into())
}

pub fn qos(call: &mut Call) -> Outcome {
    show(call, "qos", &[("description", "Descriptions"), ("id", "Ids"), ("name", "Names")])
}

pub fn wckeys(call: &mut Call) -> Outcome {
    show(call, "wckeys", &[("name", "Names"), ("user", "Users")])
}

/// `conditions` has parameters, and `sacctmgr`'s keys for them.
pub fn show(call: &mut Call, subject: &str, conditions: &[(&str, &str)]) -> Outcome {
    Ok(listing(call, subject, conditions)?.into())
}

fn listing(call: &mut Call, subject: &str, conditions: &[(&str, &str)]) -> anyhow::Result<Value> {
    let mut words = vec![subject.to_owned()];
    words.extend((!call.name.is_empty()).then(|| format!("Names={}", call.name)));
    words
        .extend(conditions.iter().filter_map(|(parameter, key)| Some(format!("{key}={}", call.parameter(parameter)?))));
    words.extend(SWITCHES.iter().filter(|(parameter, _)| call.is_on(parameter)).map(|(_, word)| String::from(*word)));
    sacctmgr::document(&mut call.client, &words)
}
