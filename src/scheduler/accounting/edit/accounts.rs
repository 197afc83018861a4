//! Changes to accounts, their coordinators, and the cluster's defaults.

use super::editor::{Editor, Outcome, missing, nothing_to_do};
use super::report::echo;
use super::settings::{check_name, is_for_association};
use crate::model::accounts::*;
use crate::model::{Failure, FailureKind, Name};

fn parent_in(settings: &[Setting]) -> Option<&Name> {
    settings.iter().rev().find_map(|setting| if let Setting::Parent(name) = setting { Some(name) } else { None })
}

fn is_for_account(setting: &Setting) -> bool {
    matches!(setting, Setting::Description(_) | Setting::Organization(_))
}

impl Editor<'_> {
    pub(super) fn add_accounts(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        let (old, new): (Vec<_>, Vec<_>) =
            selection.accounts.iter().partition(|name| self.directory.accounts.contains_key(*name));
        let cluster = &self.config.cluster_name;
        self.lines.extend(old.iter().map(|name| format!(" Already existing account {name} on cluster {cluster}")));
        if new.is_empty() {
            return Err(nothing_to_do(self.lines.join("\n")));
        }
        new.iter().try_for_each(|name| self.add_account(name, settings))?;
        self.report("Adding Account(s)", &new);
        let given = |label: &str, default: &str| {
            let value = settings.iter().map(|setting| setting.describe(false)).rfind(|(name, _)| name == label);
            format!("{label:<15} = {}", value.map_or(default.into(), |(_, value)| value))
        };
        self.report("Settings", [given("Description", "Account Name"), given("Organization", "Parent/Account Name")]);
        self.report_associations(
            "Associations =",
            &new.iter().map(|name| AssociationKey::of_account(name)).collect::<Vec<_>>(),
        );
        self.report("Settings", echo(settings.iter().filter(|setting| !is_for_account(setting)), 13, false));
        Ok(())
    }

    pub(super) fn load_account(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        for name in &selection.accounts {
            if self.directory.accounts.contains_key(name) {
                self.set_account(name, settings)?;
            } else {
                self.add_account(name, settings)?;
                self.lines.push(format!(" Adding account {name}"));
            }
        }
        Ok(())
    }

    pub(super) fn modify_accounts(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        let names = self.chosen_accounts(selection);
        if names.is_empty() || settings.is_empty() {
            return Err(nothing_to_do(" Nothing modified"));
        }
        let changes_association =
            settings.iter().any(|setting| !is_for_account(setting) && !matches!(setting, Setting::RawUsage(_)));
        let lines: Vec<_> =
            names.iter().filter(|_| changes_association).flat_map(|name| self.affected(name, settings)).collect();
        names.iter().try_for_each(|name| self.set_account(name, settings))?;
        self.report("Modified accounts...", names.iter().filter(|_| settings.iter().any(is_for_account)));
        self.report("Modified account associations...", lines);
        Ok(())
    }

    pub(super) fn modify_cluster(&mut self, settings: &[Setting]) -> Outcome {
        self.require(AdminLevel::Admin)?;
        self.set_association(&AssociationKey::of_account(ROOT), settings)?;
        if !settings.is_empty() {
            self.report("Setting", std::iter::once("Default Limits:".into()).chain(echo(settings, 13, false)));
            self.report("Modified cluster defaults for associations...", self.affected(&ROOT.into(), settings));
        }
        Ok(())
    }

    pub(super) fn delete_accounts(&mut self, selection: &Selection) -> Outcome {
        let chosen = self.chosen_accounts(selection);
        if chosen.is_empty() {
            return Err(nothing_to_do(" Nothing deleted"));
        }
        if chosen.iter().any(|name| name == ROOT) {
            return Err(Failure::other("You are not allowed to remove the root account."));
        }
        chosen.iter().try_for_each(|name| self.require_charge_of(&self.above(&AssociationKey::of_account(name))))?;
        let is_doomed = |name: &&Name| self.directory.lineage(name).any(|(each, _)| chosen.binary_search(each).is_ok());
        let doomed: std::collections::BTreeSet<Name> =
            self.directory.accounts.keys().filter(is_doomed).cloned().collect();
        self.directory.accounts.retain(|name, _| !doomed.contains(name));
        let users = self.remove_associations(|key| doomed.contains(&key.account));
        self.report("Deleting accounts...", doomed);
        self.report("Deleting users (No Associations)...", users);
        Ok(())
    }

    pub(super) fn add_coordinators(&mut self, selection: &Selection) -> Outcome {
        if selection.users.is_empty() || selection.accounts.is_empty() {
            return Err(Failure::other("a coordinator needs both Names= and Account="));
        }
        for account in &selection.accounts {
            selection.users.iter().try_for_each(|user| self.add_coordinator(user, account))?;
        }
        self.report("Adding Coordinator User(s)", &selection.users);
        self.report("To Account(s) and all sub-accounts", &selection.accounts);
        Ok(())
    }

    fn add_coordinator(&mut self, user: &Name, account: &Name) -> Outcome {
        self.require_charge_of(account)?;
        if !self.directory.users.contains_key(user) {
            return Err(missing("user", user));
        }
        self.directory
            .accounts
            .get_mut(account)
            .ok_or_else(|| missing("account", account))?
            .coordinators
            .insert(user.clone());
        Ok(())
    }

    pub(super) fn delete_coordinators(&mut self, selection: &Selection) -> Outcome {
        let mut lines = Vec::new();
        for name in self.chosen_accounts(selection) {
            let permission = self.require_charge_of(&name);
            let Some(account) = self.directory.accounts.get_mut(&name) else { continue };
            for user in account.coordinators.extract_if(.., |user| admits(&selection.users, user)) {
                permission.clone()?;
                lines.push(format!("U = {user:<9} A = {name:<10}"));
            }
        }
        if lines.is_empty() {
            return Err(nothing_to_do(" Nothing removed"));
        }
        self.report("Removing Coordinators with user name", &selection.users);
        self.report("From Account(s)", &selection.accounts);
        self.report("Removed Coordinators (sub accounts not listed)...", lines);
        Ok(())
    }

    /// In order of name.
    fn chosen_accounts(&self, selection: &Selection) -> Vec<Name> {
        let chosen = self.directory.accounts.iter().filter(|(name, account)| selection.admits_account(name, account));
        chosen.map(|(name, _)| name.clone()).collect()
    }

    fn add_account(&mut self, name: &Name, settings: &[Setting]) -> Outcome {
        check_name(name)?;
        let parent = parent_in(settings).cloned().unwrap_or(ROOT.into());
        self.check_parent(name, &parent)?;
        let organization = if parent == ROOT { name.clone() } else { parent.clone() };
        let account = Account { parent: Some(parent), description: name.clone(), organization, ..Account::default() };
        self.directory.accounts.insert(name.clone(), account);
        self.add_association(AssociationKey::of_account(name));
        self.set_account(name, settings)
    }

    fn check_parent(&self, name: &Name, parent: &Name) -> Outcome {
        self.require_charge_of(parent)?;
        if !self.directory.accounts.contains_key(parent) {
            return Err(missing("account", parent));
        }
        if self.directory.is_within(parent, name) {
            let problem = format!("account {name} cannot be put under {parent}: that would make a cycle");
            return Err(FailureKind::Other(problem).because(format!("{parent} is within {name}; move it out first")));
        }
        Ok(())
    }

    fn set_account(&mut self, name: &Name, settings: &[Setting]) -> Outcome {
        let key = AssociationKey::of_account(name);
        self.require_charge_of(&self.above(&key))?;
        parent_in(settings).iter().try_for_each(|parent| self.check_parent(name, parent))?;
        let account = self.directory.accounts.get_mut(name).ok_or_else(|| missing("account", name))?;
        for setting in settings {
            match setting {
                Setting::Description(text) => account.description = text.clone(),
                Setting::Organization(text) => account.organization = text.clone(),
                Setting::Parent(parent) => account.parent = Some(parent.clone()),
                _ => {}
            }
        }
        self.set_association(&key, settings)
    }

    /// A line for the account, and for each child that takes one of the settings over from it.
    fn affected(&self, name: &Name, settings: &[Setting]) -> Vec<String> {
        let takes_over = |child: &Association| {
            settings.iter().any(|setting| match setting {
                Setting::Limit(limit, _) => limit.scope() != Scope::Group && child.limits.of(*limit).next().is_none(),
                Setting::Priority(_) => child.priority.is_none(),
                Setting::DefaultQos(_) => child.default_qos.is_none(),
                Setting::Qos(_) => matches!(child.qos, QosChoice::Inherited { .. }),
                other => !is_for_association(other) && !is_for_account(other),
            })
        };
        let Directory { accounts, associations, .. } = &self.directory;
        let beneath = accounts.iter().filter(|(_, account)| account.parent.as_ref() == Some(name));
        let beneath = beneath.filter_map(|(child, _)| associations.get_key_value(&AssociationKey::of_account(child)));
        let children =
            self.directory.associations_of(name).skip(1).chain(beneath).filter(|(_, child)| takes_over(child));
        let parent =
            accounts.get(name).and_then(|account| account.parent.as_ref()).map(|parent| format!(" of {parent}"));
        let own = self.association_line(&AssociationKey::of_account(name), 0) + &parent.unwrap_or_default();
        std::iter::once(own).chain(children.map(|(key, _)| self.association_line(key, 20))).collect()
    }
}
