//! Changes to remote licences.

use super::editor::{Editor, Outcome, nothing_to_do};
use super::report::echo;
use super::settings::check_name;
use crate::model::accounts::*;
use crate::model::text::licenses;
use crate::model::{Failure, FailureKind, Name};

const MOST_RESOURCES: usize = 1024;

impl Editor<'_> {
    pub(super) fn add_resources(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        self.require(AdminLevel::Admin)?;
        let server = selection.servers.first().map_or(DEFAULT_SERVER, Name::as_str);
        let mut added = Vec::new();
        for name in &selection.resources {
            let full_name = Name::from(format!("{name}@{server}"));
            check_name(&full_name)?;
            if name.contains('@') || licenses::parse(&full_name).ok() != Some(vec![(full_name.clone(), 1)]) {
                return Err(Failure::other(format!("no job could ask for a licence named {full_name}")));
            }
            let known = self.directory.resources.get(&full_name);
            if known.is_some_and(|it| it.allowed.is_some() || selection.clusters.is_empty()) {
                continue;
            }
            if known.is_none() && !settings.iter().any(|it| matches!(it, Setting::Resource(ResourceSetting::Count(_))))
            {
                return Err(FailureKind::Other("Need to designate a resource count".into()).because("add Count=N"));
            }
            let fresh = Resource { description: name.clone(), ..Resource::default() };
            self.directory.resources.entry(full_name.clone()).or_insert(fresh);
            self.set_resource(&full_name, settings)?;
            added.push(full_name);
        }
        if self.directory.resources.len() > MOST_RESOURCES {
            return Err(Failure::other(format!("a cluster has at most {MOST_RESOURCES} resources")));
        }
        if added.is_empty() {
            return Err(nothing_to_do(" Nothing new added."));
        }
        self.report("Adding Resource(s)", added);
        self.report("Settings", echo(settings, 14, false));
        Ok(())
    }

    pub(super) fn modify_resources(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        let names = self.chosen_resources(selection, " Nothing modified")?;
        names.iter().try_for_each(|name| self.set_resource(name, settings))?;
        self.report("Modified server resource ...", names);
        Ok(())
    }

    /// With a cluster among the conditions, only its part goes.
    pub(super) fn delete_resources(&mut self, selection: &Selection) -> Outcome {
        let names = self.chosen_resources(selection, " Nothing deleted")?;
        for name in &names {
            if selection.clusters.is_empty() {
                self.directory.resources.remove(name);
            } else if let Some(resource) = self.directory.resources.get_mut(name) {
                resource.allowed = None;
            }
        }
        self.report("Deleting resource(s)...", names);
        Ok(())
    }

    fn chosen_resources(&self, selection: &Selection, if_none: &str) -> Result<Vec<Name>, Failure> {
        self.require(AdminLevel::Admin)?;
        let names = self.directory.resources.keys().filter(|name| selection.admits_resource(name)).cloned();
        Some(names.collect::<Vec<_>>()).filter(|names| !names.is_empty()).ok_or_else(|| nothing_to_do(if_none))
    }

    fn set_resource(&mut self, name: &Name, settings: &[Setting]) -> Outcome {
        let Some(resource) = self.directory.resources.get_mut(name) else { return Ok(()) };
        for setting in settings.iter().cloned() {
            match setting {
                Setting::Description(text) => resource.description = text,
                Setting::Resource(ResourceSetting::ServerType(text)) => resource.server_type = text,
                Setting::Resource(ResourceSetting::Count(count)) => resource.count = count,
                Setting::Resource(ResourceSetting::Allowed(part)) => resource.allowed = Some(part),
                Setting::Resource(ResourceSetting::Absolute(is_set)) => resource.is_absolute = is_set,
                Setting::Resource(ResourceSetting::LastConsumed(count)) => resource.last_consumed = count,
                _ => {}
            }
        }
        let most = if resource.is_absolute { resource.count } else { 100 };
        if resource.allowed > Some(most) {
            let fix = "Allowed is a percentage of Count, or with Flags=Absolute a number of licences";
            return Err(FailureKind::Other(format!("Allowed of {name} can be at most {most}")).because(fix));
        }
        let held = self.held.iter().find(|(each, _)| each == name).map_or(0, |(_, count)| *count);
        (resource.last_deficit, resource.updated) = (resource.deficit(held), self.now);
        Ok(())
    }
}
