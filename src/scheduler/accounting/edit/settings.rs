//! Which settings belong where, and their effect on an association.

use super::editor::{Editor, Outcome, UsageEdit, missing};
use crate::model::accounts::*;
use crate::model::{Failure, FailureKind, Name};

const LONGEST_NAME: usize = 255;
const LONGEST_TEXT: usize = 4096;

pub fn check_name(name: &str) -> Outcome {
    let is_odd = |character: char| character.is_control() || "'\",|=".contains(character);
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains(is_odd) {
        let rule = format!(
            "a name has 1 to {LONGEST_NAME} bytes, and no quotes, commas, bars, equals signs or control characters"
        );
        return Err(FailureKind::Other(format!("{name:?} cannot be a name")).because(rule));
    }
    Ok(())
}

fn check_text(text: &str) -> Outcome {
    if text.len() > LONGEST_TEXT || text.contains(|character: char| character.is_control() || character == '\'') {
        return Err(Failure::other(format!(
            "a text has at most {LONGEST_TEXT} bytes, and no apostrophes or control characters"
        )));
    }
    Ok(())
}

pub fn is_for_association(setting: &Setting) -> bool {
    use Setting::*;
    match setting {
        Limit(limit, _) => !limit.is_for_qos_only(),
        other => matches!(other, Share(_) | Priority(_) | Qos(_) | DefaultQos(_) | Comment(_) | RawUsage(_)),
    }
}

fn belongs_to(entity: Entity, setting: &Setting) -> bool {
    use Setting::*;
    match (entity, setting) {
        (Entity::Account, Description(_) | Organization(_) | Parent(_)) => true,
        (Entity::User, DefaultAccount(_) | DefaultWckey(_) | Level(_) | NewName(_)) => true,
        (Entity::Account | Entity::User | Entity::Cluster, _) => is_for_association(setting),
        (Entity::Qos, Description(_) | Priority(_) | Limit(..) | RawUsage(_) | Flags(_) | Preempts(_)) => true,
        (Entity::Qos, PreemptMode { .. } | GraceTime(_) | ExemptTime(_)) => true,
        (Entity::Qos, other) => matches!(other, UsageFactor(_) | UsageThreshold(_) | LimitFactor(_)),
        (Entity::Resource, other) => matches!(other, Description(_) | Resource(_)),
        (Entity::Coordinator, _) => false,
    }
}

impl Editor<'_> {
    pub(super) fn check_setting(&self, entity: Entity, setting: &Setting) -> Outcome {
        let name = || setting.describe(entity == Entity::Qos).0;
        if !belongs_to(entity, setting) {
            return Err(Failure::other(format!("{} is not a setting of {entity:?} records", name())));
        }
        let known_qos = |name: &Name| self.directory.qos.get(name).map(drop).ok_or_else(|| missing("qos", name));
        match setting {
            Setting::Description(text) | Setting::Organization(text) | Setting::Comment(text) => check_text(text),
            Setting::Resource(ResourceSetting::ServerType(text)) => check_text(text),
            Setting::NewName(name) | Setting::DefaultWckey(Some(name)) => check_name(name),
            Setting::Qos(edit) | Setting::Preempts(edit) => edit.mentions().try_for_each(known_qos),
            Setting::DefaultQos(name) => name.iter().try_for_each(known_qos),
            Setting::Limit(limit, values) => values.iter().try_for_each(|value| self.check_resource(*limit, value)),
            Setting::RawUsage(1..) if entity != Entity::Qos => {
                Err(Failure::other("Raw usage can only be set to 0 (zero)"))
            }
            Setting::UsageFactor(Some(value))
            | Setting::UsageThreshold(Some(value))
            | Setting::LimitFactor(Some(value))
                if !(0.0..=1e9).contains(value) =>
            {
                Err(Failure::other(format!("{} must be from 0 to 1000000000", name())))
            }
            Setting::GraceTime(seconds) | Setting::ExemptTime(Some(seconds)) if u32::try_from(*seconds).is_err() => {
                Err(Failure::other(format!("{} is out of range", name())))
            }
            _ => Ok(()),
        }
    }

    fn check_resource(&self, limit: Limit, (resource, value): &(Name, Option<u64>)) -> Outcome {
        let is_known = if limit.measure().is_by_resource() {
            BUILT_IN_RESOURCES.contains(&resource.as_str()) || self.config.accounting.tracked.contains(resource)
        } else {
            resource.is_empty()
        };
        if is_known || value.is_none() {
            return Ok(());
        }
        let is_meant = |known: &&Name| known.split_once('/').is_some_and(|(_, name)| name == resource.as_str());
        let fix = match self.config.accounting.tracked.iter().find(is_meant) {
            Some(known) => format!("did you mean {known}?"),
            None if resource.contains('/') => {
                format!("add {resource} to AccountingStorageTRES; `sacctmgr show tres` lists those that are known")
            }
            None => "`sacctmgr show tres` lists those that are known; AccountingStorageTRES adds gres/NAME or \
                     license/NAME"
                .into(),
        };
        Err(FailureKind::Other(format!("no TRES known by type {resource}")).because(fix))
    }

    /// Applies those of the settings that concern an association.
    pub(super) fn set_association(&mut self, key: &AssociationKey, settings: &[Setting]) -> Outcome {
        let settings = || settings.iter().filter(|setting| is_for_association(setting));
        if self.level < AdminLevel::Operator {
            settings().try_for_each(|setting| self.check_coordinator(key, setting))?;
        }
        let Some(association) = self.directory.associations.get_mut(key) else { return Ok(()) };
        for setting in settings() {
            match setting {
                Setting::Share(share) => association.share = *share,
                Setting::Priority(priority) => association.priority = *priority,
                Setting::Qos(edit) => edit_choice(&mut association.qos, edit),
                Setting::DefaultQos(name) => association.default_qos.clone_from(name),
                Setting::Comment(text) => association.comment = text.clone(),
                Setting::Limit(limit, values) => set_limit(&mut association.limits, *limit, values),
                Setting::RawUsage(_) => self.usage_edits.push(UsageEdit::Clear(key.clone())),
                _ => {}
            }
        }
        Ok(())
    }

    /// A coordinator hands out no more than the account itself has.
    fn check_coordinator(&self, key: &AssociationKey, setting: &Setting) -> Outcome {
        let above = self.above(key);
        self.require_charge_of(&above)?;
        let lineage: Vec<_> =
            self.directory.lineage(&above).map(|(name, _)| AssociationKey::of_account(name)).collect();
        let from_the_top = lineage.iter().rev().filter_map(|key| self.directory.associations.get(key));
        let parent = from_the_top.fold(Association::default(), |parent, own| own.under(&parent));
        let is_more = match setting {
            Setting::Limit(limit, values) => values.iter().any(|(resource, value)| {
                value.zip(parent.limits.get(*limit, resource)).is_some_and(|(value, most)| value > most)
            }),
            Setting::Qos(SetEdit::Replace(names) | SetEdit::Adjust { add: names, .. }) => {
                names.iter().any(|name| !parent.qos.granted().contains(name))
            }
            Setting::Priority(priority) => *priority > parent.priority,
            Setting::RawUsage(_) => return self.require(AdminLevel::Operator),
            _ => false,
        };
        if is_more {
            let why = format!("a coordinator cannot set {} beyond that of account {above}", setting.describe(false).0);
            return Err(FailureKind::Denied.because(why));
        }
        Ok(())
    }
}

pub fn set_limit(limits: &mut Limits, limit: Limit, values: &[(Name, Option<u64>)]) {
    for (resource, value) in values.iter() {
        limits.set(limit, resource, *value);
    }
}

fn edit_choice(choice: &mut QosChoice, edit: &SetEdit<Name>) {
    match (edit, &mut *choice) {
        (SetEdit::Replace(names), _) if names.is_empty() => *choice = QosChoice::default(),
        (SetEdit::Replace(names), _) => *choice = QosChoice::Only(names.iter().cloned().collect()),
        (SetEdit::Adjust { .. }, QosChoice::Only(names)) => edit.apply(names),
        (SetEdit::Adjust { add, remove }, QosChoice::Inherited { added, removed }) => {
            edit.apply(added);
            SetEdit::Adjust { add: remove.clone(), remove: add.clone() }.apply(removed);
        }
    }
}
