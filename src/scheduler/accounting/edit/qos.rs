//! Changes to QOS.

use super::editor::{Editor, Outcome, UsageEdit, nothing_to_do};
use super::report::echo;
use super::settings::{check_name, set_limit};
use crate::model::accounts::*;
use crate::model::{FailureKind, Name};

impl Editor<'_> {
    pub(super) fn add_qos(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        let added = self.make_qos(selection)?;
        let Some(last) = added.last() else { return Err(nothing_to_do(" Nothing new added.")) };
        for name in added.iter() {
            self.set_qos(name, settings);
        }
        self.report("Adding QOS(s)", &added);
        let description = self.directory.qos.get(last).map(|qos| format!("Description    = {}", qos.description));
        let others = echo(settings.iter().filter(|setting| !matches!(setting, Setting::Description(_))), 24, true);
        self.report("Settings", description.into_iter().chain(others));
        Ok(())
    }

    pub(super) fn load_qos(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        let added = self.make_qos(selection)?;
        self.lines.extend(added.iter().map(|name| format!(" Adding QOS {name}")));
        for name in selection.qos.iter() {
            self.set_qos(name, settings);
        }
        Ok(())
    }

    pub(super) fn modify_qos(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        self.require(AdminLevel::Admin)?;
        let names = self.chosen_qos(selection);
        if names.is_empty() || settings.is_empty() {
            return Err(nothing_to_do(" Nothing modified"));
        }
        for name in names.iter() {
            self.set_qos(name, settings);
        }
        self.report("Modified qos...", names);
        Ok(())
    }

    pub(super) fn delete_qos(&mut self, selection: &Selection) -> Outcome {
        self.require(AdminLevel::Admin)?;
        let names = self.chosen_qos(selection);
        if names.is_empty() {
            return Err(nothing_to_do(" Nothing deleted"));
        }
        let is_doomed = |name: &Option<Name>| name.as_ref().is_some_and(|name| names.contains(name));
        if let Some((key, _)) = self.directory.associations.iter().find(|(_, each)| is_doomed(&each.default_qos)) {
            return Err(
                FailureKind::Other(format!("that is the default QOS of {key}")).because("set another DefaultQOS first")
            );
        }
        let stays = |name: &Name| !names.contains(name);
        self.directory.qos.retain(|name, _| stays(name));
        for qos in self.directory.qos.values_mut() {
            qos.preempts.retain(stays);
        }
        for association in self.directory.associations.values_mut() {
            match &mut association.qos {
                QosChoice::Only(granted) => {
                    granted.retain(stays);
                    if granted.is_empty() {
                        association.qos = QosChoice::default();
                    }
                }
                QosChoice::Inherited { added, removed } => {
                    [added, removed].into_iter().for_each(|set| set.retain(stays))
                }
            }
        }
        self.report("Deleting QOS(s)...", &names);
        Ok(())
    }

    fn chosen_qos(&self, selection: &Selection) -> Vec<Name> {
        self.directory
            .qos
            .iter()
            .filter(|(name, qos)| selection.admits_qos(name, qos))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Makes those that are named and missing, and returns their names.
    fn make_qos(&mut self, selection: &Selection) -> Result<Vec<Name>, crate::model::Failure> {
        self.require(AdminLevel::Admin)?;
        let mut added = Vec::new();
        let mut id = self.directory.qos.values().map(|qos| qos.id).max().unwrap_or(0);
        for name in &selection.qos {
            check_name(name)?;
            if !self.directory.qos.contains_key(name) {
                id += 1;
                self.directory.qos.insert(name.clone(), Qos::new(id, name.clone()));
                added.push(name.clone());
            }
        }
        Ok(added)
    }

    fn set_qos(&mut self, name: &Name, settings: &[Setting]) {
        let Some(qos) = self.directory.qos.get_mut(name) else { return };
        for setting in settings {
            match setting {
                Setting::Description(text) => qos.description = text.clone(),
                Setting::Priority(priority) => qos.priority = priority.unwrap_or(0),
                Setting::Limit(limit, values) => set_limit(&mut qos.limits, *limit, values),
                Setting::RawUsage(usage) => self.usage_edits.push(UsageEdit::SetQos(name.clone(), *usage)),
                Setting::Flags(edit) => edit.apply(&mut qos.flags),
                Setting::Preempts(edit) => edit.apply(&mut qos.preempts),
                Setting::PreemptMode { mode, within } => (qos.preempt_mode, qos.preempts_within) = (*mode, *within),
                Setting::GraceTime(seconds) => qos.grace_time = *seconds,
                Setting::ExemptTime(seconds) => qos.exempt_time = *seconds,
                Setting::UsageFactor(factor) => qos.usage_factor = factor.unwrap_or(1.0),
                Setting::UsageThreshold(threshold) => qos.usage_threshold = *threshold,
                Setting::LimitFactor(factor) => qos.limit_factor = *factor,
                _ => {}
            }
        }
    }
}
