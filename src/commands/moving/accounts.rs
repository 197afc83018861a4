//! From Slurm's QOS and its dump of associations to one edit of the accounts.

use std::collections::BTreeSet;

use super::file::Row;
use super::values::megabytes;
use crate::commands::accounts::{dump_changes, parse_setting};
use crate::model::accounts::*;
use crate::model::{Failure, FailureKind, Name};

/// Each is both a field of `sacctmgr show qos` and a key of `set`.
#[rustfmt::skip]
pub const QOS_COLUMNS: &[&str] = &[
    "Name", "Priority", "GraceTime", "Preempt", "PreemptExemptTime", "PreemptMode", "Flags", "UsageThreshold",
    "UsageFactor", "LimitFactor", "GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "GrpJobs", "GrpJobsAccrue",
    "GrpSubmitJobs", "GrpWall", "MaxTRESPerJob", "MaxTRESPerNode", "MaxTRESMinsPerJob", "MaxWall", "MaxTRESPerUser",
    "MaxJobsPerUser", "MaxJobsAccruePerUser", "MaxSubmitJobsPerUser", "MaxTRESPerAccount", "MaxJobsPerAccount",
    "MaxJobsAccruePerAccount", "MaxSubmitJobsPerAccount", "MaxTRESRunMinsPerAccount", "MaxTRESRunMinsPerUser",
    "MinPrioThreshold", "MinTRESPerJob", "Description",
];

/// Slurm's word prevails for all that it has, so a limit that it has lifted since the last import is lifted here too.
pub fn edit(qos: &[Row], dump: &[Row], present: &Directory, notes: &mut Vec<String>) -> Result<AccountsEdit, Failure> {
    let mut changes: Vec<_> = qos.iter().map(|row| load_qos(row, Vec::new())).collect();
    changes.extend(qos.iter().map(|row| load_qos(row, qos_settings(row, notes))));
    let loaded = dump_changes(&dump_text(dump)).map_err(|failure| {
        FailureKind::Other(format!("Slurm's dump of its associations, {failure}")).because(failure.detail)
    })?;
    changes.extend(loaded.into_iter().map(|change| Change { line: None, ..change }));
    let mut named = BTreeSet::new();
    for change in changes.iter_mut().filter(|change| change.entity != Entity::Coordinator) {
        let key = key_of(change);
        let cleared = match (change.entity, present.associations.get(&key)) {
            (Entity::Qos, _) => change
                .selection
                .qos
                .iter()
                .flat_map(|name| present.qos.get(name))
                .flat_map(|qos| lifted(&qos.limits))
                .collect(),
            (entity, Some(association)) => cleared(entity, association),
            (_, None) => Vec::new(),
        };
        change.settings.splice(..0, cleared);
        named.insert(key);
    }
    if !dump.is_empty() {
        changes.extend(dismissals(&changes, present, &named));
        let others = present.associations.keys().filter(|key| !named.contains(key));
        notes.extend(others.map(|key| format!("{key} is here and not in Slurm; it stays")));
    }
    Ok(AccountsEdit { changes, ..AccountsEdit::default() })
}

fn load_qos(row: &Row, settings: Vec<Setting>) -> Change {
    let selection = Selection { qos: vec![row.text("Name").to_lowercase().into()], ..Selection::default() };
    Change { action: Action::Load, entity: Entity::Qos, selection, settings, line: None }
}

fn qos_settings(row: &Row, notes: &mut Vec<String>) -> Vec<Setting> {
    let mut words = Vec::new();
    for column in row.columns().into_iter().filter(|column| *column != "Name") {
        let value = row.text(column).replace(char::is_control, " ");
        match column {
            // One at a time, so that a flag which rota lacks costs no other.
            "Flags" => {
                words.push("Flags=".into());
                words.extend(value.split(',').filter(|flag| !flag.is_empty()).map(|flag| format!("Flags+={flag}")));
            }
            _ => words.push(in_whole_megabytes(&format!("{column}={value}"))),
        }
    }
    let read = |word: &String| {
        let note = |failure| notes.push(format!("QOS {}: {word} stays behind: {failure}", row.text("Name")));
        parse_setting(word).map_err(note).ok()
    };
    words.iter().filter_map(read).collect()
}

/// A text between quotes may go on over several lines.
fn dump_text(dump: &[Row]) -> String {
    let (mut text, mut is_quoted) = (String::new(), false);
    for line in dump.iter().map(|row| row.text("Line")) {
        if is_quoted || !line.starts_with('#') {
            is_quoted ^= line.matches('\'').count() % 2 == 1;
            text += &in_whole_megabytes(&line.replace(char::is_control, " "));
            text.push(if is_quoted { ' ' } else { '\n' });
        }
    }
    text
}

/// Slurm prints `mem=1.50G`, and reads no fractions.
fn in_whole_megabytes(text: &str) -> String {
    let whole = |part: &str| {
        let (size, rest) = part.split_at(part.find([',', ':', '\'']).unwrap_or(part.len()));
        megabytes(size).filter(|_| size.contains('.')).map_or(part.into(), |count| format!("{count}M{rest}"))
    };
    let mut parts = text.split("mem=");
    Vec::from_iter(parts.next().map(String::from).into_iter().chain(parts.map(whole))).join("mem=")
}

fn key_of(Change { selection, .. }: &Change) -> AssociationKey {
    AssociationKey {
        account: selection.accounts.first().cloned().unwrap_or(ROOT.into()),
        user: selection.users.first().cloned(),
        partition: selection.partitions.first().cloned(),
    }
}

fn lifted(limits: &Limits) -> impl Iterator<Item = Setting> {
    limits.iter().map(|bound| Setting::Limit(bound.limit, vec![(bound.resource.clone(), None)]))
}

/// A dump leaves out what is not set.
fn cleared(entity: Entity, association: &Association) -> Vec<Setting> {
    let mut settings = vec![Setting::Priority(None), Setting::DefaultQos(None)];
    settings.extend(lifted(&association.limits));
    if entity != Entity::Cluster {
        settings.push(Setting::Qos(SetEdit::Replace(Vec::new())));
    }
    if entity == Entity::User {
        settings.push(Setting::Level(AdminLevel::None));
    }
    settings
}

/// For the coordinators here of Slurm's accounts who are none there.
fn dismissals(changes: &[Change], present: &Directory, named: &BTreeSet<AssociationKey>) -> Vec<Change> {
    let appointments: Vec<_> = changes.iter().filter(|change| change.entity == Entity::Coordinator).collect();
    let mut dismissals = Vec::new();
    for (name, account) in present.accounts.iter().filter(|(name, _)| named.contains(&AssociationKey::of_account(name)))
    {
        let stays = |user: &Name| {
            appointments
                .iter()
                .any(|each| each.selection.accounts.contains(name) && each.selection.users.contains(user))
        };
        let users: Vec<_> = account.coordinators.iter().filter(|user| !stays(user)).cloned().collect();
        if !users.is_empty() {
            let selection = Selection { accounts: vec![name.clone()], users, ..Selection::default() };
            dismissals.push(Change {
                action: Action::Delete,
                entity: Entity::Coordinator,
                selection,
                settings: vec![],
                line: None,
            });
        }
    }
    dismissals
}
