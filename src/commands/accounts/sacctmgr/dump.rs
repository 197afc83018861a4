//! `sacctmgr dump`: the tree as a file that Slurm's `sacctmgr` loads too.

use anyhow::{Context, bail};

use super::columns::qos_list;
use crate::commands::accounts::raw_share;
use crate::commands::accounts::words::{self, Pair};
use crate::commands::table;
use crate::model::accounts::*;
use crate::protocol::accounts::DirectoryView;

const HEADING: &str = "\
# Accounts and users, for `sacctmgr load`. The QOS named here must exist before it is loaded.
# Each Account and User line belongs to the last Parent line above it.
";

/// In the order and under the names of Slurm's dumps.
const LIMITS: [(Limit, &str); 15] = [
    (Limit::GrpMinutes, "GrpTRESMins"),
    (Limit::GrpRunMinutes, "GrpTRESRunMins"),
    (Limit::GrpTres, "GrpTRES"),
    (Limit::GrpJobs, "GrpJobs"),
    (Limit::GrpAccrue, "GrpJobsAccrue"),
    (Limit::GrpSubmit, "GrpSubmitJobs"),
    (Limit::GrpWall, "GrpWall"),
    (Limit::MaxMinutes, "MaxTRESMinsPerJob"),
    (Limit::MaxTres, "MaxTRESPerJob"),
    (Limit::MaxPerNode, "MaxTRESPerNode"),
    (Limit::MaxJobs, "MaxJobs"),
    (Limit::MaxAccrue, "MaxJobsAccrue"),
    (Limit::MaxSubmit, "MaxSubmitJobs"),
    (Limit::MaxWall, "MaxWallDurationPerJob"),
    (Limit::MinPriority, "MinPrioThresh"),
];

pub fn write(arguments: &[String], view: &DirectoryView) -> anyhow::Result<()> {
    let mut file = None;
    for word in arguments {
        let (key, value) = Pair::of(word).map_or(("Cluster", word.as_str()), |pair| (pair.key, pair.value));
        if words::choose(&[("File", true), ("Cluster", false)], key, "option")? {
            file = Some(value.to_owned());
        } else if !value.eq_ignore_ascii_case(&view.cluster) {
            bail!("there is no cluster {value}; this one is {}", view.cluster);
        }
    }
    let path = file.clone().unwrap_or_else(|| format!("./{}.cfg", view.cluster));
    if file.is_none() {
        table::print(&format!(" No filename given, using {path}.\n"))?;
    }
    std::fs::write(&path, text(&view.cluster, &view.directory)).with_context(|| format!("cannot write {path}"))
}

pub fn text(cluster: &str, directory: &Directory) -> String {
    let branches = directory.branches();
    let mut children = vec![Vec::new(); branches.len()];
    for branch in &branches {
        branch.parent.into_iter().for_each(|parent| children[parent].push(&branch.key));
    }
    let own = |key: &AssociationKey| directory.associations.get(key).map(association).unwrap_or_default();
    let mut text = format!("{HEADING}Cluster - '{cluster}'{}\n", own(&AssociationKey::of_account(ROOT)));
    for (parent, children) in branches.iter().zip(children).filter(|(_, children)| !children.is_empty()) {
        text += &format!("Parent - '{}'\n", parent.key.account);
        text.extend(children.into_iter().map(|key| format!("{}{}\n", entity(directory, key), own(key))));
    }
    text
}

fn quoted(key: &str, value: Option<impl AsRef<str>>) -> String {
    value.map(|value| format!(":{key}='{}'", value.as_ref())).unwrap_or_default()
}

fn unless_empty(key: &str, value: &str) -> String {
    quoted(key, Some(value).filter(|value| !value.is_empty()))
}

fn entity(directory: &Directory, key: &AssociationKey) -> String {
    let Some((name, person)) = key.user.as_ref().and_then(|user| directory.users.get_key_value(user)) else {
        let account = directory.accounts.get(&key.account);
        let description = quoted("Description", account.map(|account| &account.description));
        return format!(
            "Account - '{}'{description}{}",
            key.account,
            quoted("Organization", account.map(|it| &it.organization))
        );
    };
    let coordinated = directory.accounts.iter().filter(|(_, account)| account.coordinators.contains(name));
    let parts = [
        quoted("Partition", key.partition.as_ref()),
        quoted("DefaultAccount", person.default_account.as_ref()),
        quoted("DefaultWCKey", person.default_wckey.as_ref()),
        quoted("AdminLevel", (person.level != AdminLevel::None).then(|| person.level.name())),
        unless_empty("Coordinator", &join(coordinated.map(|(account, _)| account))),
        unless_empty("WCKeys", &join(&person.wckeys)),
    ];
    format!("User - '{name}'{}", parts.concat())
}

fn association(own: &Association) -> String {
    let share = raw_share(own.share);
    let mut text = format!(
        "{}{}:Fairshare={share}",
        unless_empty("Comment", &own.comment),
        quoted("DefaultQOS", own.default_qos.as_ref())
    );
    for (limit, key) in LIMITS {
        // Memory in megabytes wherever a larger unit would round it.
        let values = own.limits.of(limit).map(|Bound { resource, value, .. }| match resource.as_str() {
            "" => value.to_string(),
            "mem" if value % 1024 == 0 && *value > 0 => format!("mem={}G", value / 1024),
            _ => format!("{resource}={value}"),
        });
        let mut values: Vec<_> = values.collect();
        values.sort_unstable();
        match join(values) {
            values if values.contains(':') => text += &quoted(key, Some(values)),
            values if !values.is_empty() => text += &format!(":{key}={values}"),
            _ => {}
        }
    }
    text.extend(own.priority.map(|priority| format!(":Priority={priority}")));
    text + &unless_empty("QOS", &qos_list(&own.qos))
}
