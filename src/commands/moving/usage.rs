//! From `scontrol show assoc_mgr` to the usage of each association and QOS.

use super::file::Row;
use super::values::pairs;
use crate::model::Name;
use crate::model::accounts::{Amount, Amounts, Member, Spender, WALL};

/// Slurm keeps no usage by partition, unless the association is for one.
const ANY_PARTITION: &str = "(slurm)";
/// An account has used more than its members if some have been deleted.
const FORMER_USERS: &str = "(former)";

#[derive(Default)]
struct Entry {
    qos: Option<Name>,
    account: Name,
    user: Option<Name>,
    partition: Option<Name>,
    parent: Option<Name>,
    /// With that of all beneath it.
    used: Amounts,
}

pub fn usage(lines: &[Row]) -> Vec<(Spender, Amounts)> {
    let mut entries = Vec::new();
    lines.iter().for_each(|row| read_line(&row.text("Line"), &mut entries));
    let mut beneath = foldhash::HashMap::<&Name, Amounts>::default();
    for entry in &entries {
        if let Some(above) = if entry.user.is_some() { Some(&entry.account) } else { entry.parent.as_ref() } {
            beneath.entry(above).or_default().add(&entry.used, 1.0);
        }
    }
    let own = |entry: &Entry| {
        let mut used = entry.used.clone();
        if let Some(members) = beneath.get(&entry.account).filter(|_| entry.user.is_none() && entry.qos.is_none()) {
            used.add(members, -1.0);
        }
        // What is left of rounding is nobody's.
        used.0.retain(|(_, amount)| amount.counted >= 1.0 || amount.billed >= 0.01);
        let member = Member {
            account: Some(entry.account.clone()),
            user: entry.user.clone().unwrap_or(FORMER_USERS.into()),
            partition: entry.partition.clone().unwrap_or(ANY_PARTITION.into()),
        };
        (entry.qos.clone().map_or(Spender::Member(member), Spender::Qos), used)
    };
    entries.iter().map(own).filter(|(_, used)| !used.0.is_empty()).collect()
}

fn read_line(line: &str, entries: &mut Vec<Entry>) {
    // A name is followed by its id, as in `alice(1000)`.
    let name = |value: &str| value.split('(').next().filter(|name| !name.is_empty()).map(Name::from);
    if let Some(qos) = line.strip_prefix("QOS=") {
        return entries.push(Entry { qos: name(qos), ..Entry::default() });
    }
    if line.starts_with("ClusterName=") {
        let between = |key, next| line.split_once(key).and_then(|(_, rest)| name(rest.split(next).next()?));
        return entries.push(Entry {
            account: between(" Account=", " UserName=").unwrap_or_default(),
            user: between(" UserName=", " Partition="),
            partition: between(" Partition=", " "),
            ..Entry::default()
        });
    }
    let Some(entry) = entries.last_mut().filter(|_| !line.trim_start().starts_with("Comment=")) else { return };
    if let Some(parent) = line.trim_start().strip_prefix("ParentAccount=") {
        entry.parent = name(parent).filter(|parent| !parent.starts_with(' '));
    }
    // A limit is followed by its use in minutes, as in `600(25)`.
    let counted = |value: &str| {
        let seconds =
            value.trim_end_matches(')').rsplit('(').next().and_then(|used| used.parse::<f64>().ok()).unwrap_or(0.0)
                * 60.0;
        Amount { held: seconds, counted: seconds, billed: 0.0 }
    };
    let mut add = |resource: &str, amount| entry.used.add(&Amounts(vec![(resource.into(), amount)]), 1.0);
    for (key, value) in line.split_whitespace().filter_map(|word| word.split_once('=')) {
        match key {
            "UsageRaw" | "UsageRaw/Norm/Efctv" => {
                let billed = value.split('/').next().and_then(|raw| raw.parse().ok()).unwrap_or(0.0);
                add("billing", Amount { billed, ..Amount::default() });
            }
            "GrpWall" => add(WALL, counted(value)),
            "GrpTRESMins" => pairs(value).for_each(|(resource, value)| add(resource, counted(value))),
            _ => {}
        }
    }
}
