//! Changes to users and their associations.

use super::editor::{Editor, Outcome, missing, nothing_to_do};
use super::report::echo;
use super::settings::{check_name, is_for_association};
use crate::model::accounts::*;
use crate::model::{Failure, FailureKind, Name};

impl Editor<'_> {
    pub(super) fn add_users(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        let new_users: Vec<_> =
            selection.users.iter().filter(|name| !self.directory.users.contains_key(*name)).collect();
        let adds_only_keys = !selection.wckeys.is_empty() && selection.accounts.is_empty() && new_users.is_empty();
        let added = if adds_only_keys { Vec::new() } else { self.enlist(selection, settings)? };
        let keys = self.add_wckeys(selection)?;
        if added.is_empty() && keys.is_empty() {
            return Err(nothing_to_do("Request didn't affect anything\nNothing added."));
        }
        added.iter().try_for_each(|key| self.set_association(key, settings))?;
        for name in &selection.users {
            self.set_person(name, settings, new_users.contains(&name))?;
        }
        if !new_users.is_empty() {
            self.report("Adding User(s)", new_users);
            let mut own = echo(settings.iter().filter(|setting| !is_for_association(setting)), 15, false);
            own.sort_by_key(|line| line.starts_with("Admin"));
            self.lines.push(" Settings".into());
            self.lines.extend(own.into_iter().map(|line| format!("  {line}")));
        }
        self.report_associations("Associations =", &added);
        self.report("Wckey(s)", keys);
        self.report(
            "Non Default Settings",
            echo(settings.iter().filter(|setting| is_for_association(setting)), 13, false),
        );
        Ok(())
    }

    pub(super) fn load_user(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        self.require(AdminLevel::Operator)?;
        for key in self.enlist(selection, settings)? {
            self.lines.push(format!(" Adding {key}"));
        }
        self.add_wckeys(selection)?;
        named_keys(selection, &selection.accounts).iter().try_for_each(|key| self.set_association(key, settings))?;
        selection.users.iter().try_for_each(|name| self.set_person(name, settings, false))
    }

    pub(super) fn modify_users(&mut self, selection: &Selection, settings: &[Setting]) -> Outcome {
        let keys = self.chosen_keys(selection);
        if keys.is_empty() || settings.is_empty() {
            return Err(nothing_to_do(" Nothing modified"));
        }
        keys.iter().try_for_each(|key| self.set_association(key, settings))?;
        if !settings.iter().all(is_for_association) {
            let names: std::collections::BTreeSet<_> = keys.iter().filter_map(|key| key.user.as_ref()).collect();
            names.iter().try_for_each(|name| self.set_person(name, settings, false))?;
            self.report("Modified users...", names);
        }
        if settings.iter().any(|setting| is_for_association(setting) && !matches!(setting, Setting::RawUsage(_))) {
            self.report_associations("Modified user associations...", &keys);
        }
        Ok(())
    }

    pub(super) fn delete_users(&mut self, selection: &Selection) -> Outcome {
        let keys = self.chosen_keys(selection);
        if keys.is_empty() {
            return Err(nothing_to_do(" Nothing deleted"));
        }
        keys.iter().try_for_each(|key| self.require_charge_of(&key.account))?;
        let doomed: foldhash::HashSet<_> = keys.iter().collect();
        let gone = self.remove_associations(|key| doomed.contains(key));
        if selection.accounts.is_empty() && selection.partitions.is_empty() && selection.clusters.is_empty() {
            self.report("Deleting users...", gone);
        } else {
            let lines: Vec<_> = keys.iter().map(|key| self.association_line(key, 10)).collect();
            self.report("Deleting user associations...", lines);
            self.report("Deleting users (No Associations)...", gone);
        }
        Ok(())
    }

    /// The associations of users that the selection finds, in the order of the tree.
    fn chosen_keys(&self, selection: &Selection) -> Vec<AssociationKey> {
        let is_chosen = |key: &AssociationKey| {
            let person = key.user.as_ref().and_then(|name| self.directory.users.get_key_value(name));
            selection.admits_key(key) && person.is_some_and(|(name, person)| selection.admits_user(name, person))
        };
        self.directory.branches().into_iter().map(|branch| branch.key).filter(is_chosen).collect()
    }

    /// Makes the users and associations that the selection names, and returns the associations that are new.
    fn enlist(&mut self, selection: &Selection, settings: &[Setting]) -> Result<Vec<AssociationKey>, Failure> {
        let default = settings
            .iter()
            .find_map(|setting| if let Setting::DefaultAccount(name) = setting { Some(name) } else { None });
        let accounts =
            if selection.accounts.is_empty() { Vec::from_iter(default.cloned()) } else { selection.accounts.clone() };
        if accounts.is_empty() || selection.users.is_empty() {
            return Err(FailureKind::Other("Need name of user and account to add.".into())
                .because("sacctmgr add user NAME account=ACCOUNT"));
        }
        let count = [accounts.len(), selection.users.len(), selection.partitions.len().max(1)];
        if count.into_iter().fold(1, usize::saturating_mul) > MOST_AT_ONCE {
            return Err(Failure::other(format!("one command adds at most {MOST_AT_ONCE} associations")));
        }
        selection
            .users
            .iter()
            .chain(selection.partitions.iter().filter(|name| !name.is_empty()))
            .try_for_each(|name| check_name(name))?;
        for account in &accounts {
            self.directory.accounts.get(account).ok_or_else(|| missing("account", account))?;
            self.require_charge_of(account)?;
        }
        for name in &selection.users {
            let default_account = accounts.first().cloned();
            self.directory.users.entry(name.clone()).or_insert_with(|| Person { default_account, ..Person::default() });
        }
        let mut keys = named_keys(selection, &accounts);
        keys.retain(|key| !self.directory.associations.contains_key(key));
        for key in keys.iter() {
            self.add_association(key.clone());
        }
        Ok(keys)
    }

    /// Applies those of the settings that concern the user in every account.
    fn set_person(&mut self, name: &Name, settings: &[Setting], is_new: bool) -> Outcome {
        let mut person = self.directory.users.get(name).cloned().ok_or_else(|| missing("user", name))?;
        let (own, mut new_name) = (is_new || *name == self.caller.name, None);
        let for_defaults = if own { AdminLevel::None } else { AdminLevel::Operator };
        for setting in settings {
            match setting {
                Setting::DefaultAccount(account) => {
                    self.require(for_defaults)?;
                    person.default_account = Some(account.clone());
                }
                Setting::DefaultWckey(key) => {
                    self.require(for_defaults)?;
                    person.default_wckey.clone_from(key);
                }
                Setting::Level(level) => {
                    self.require(person.level.max(*level))?;
                    self.require(for_defaults)?;
                    person.level = *level;
                }
                Setting::NewName(name) => new_name = Some(name),
                _ => {}
            }
        }
        self.directory.users.insert(name.clone(), person);
        new_name.map_or(Ok(()), |new_name| self.rename(name, new_name))
    }

    fn rename(&mut self, old: &Name, new: &Name) -> Outcome {
        self.require(AdminLevel::Admin)?;
        let Directory { users, associations, accounts, .. } = &mut self.directory;
        if users.contains_key(new) {
            return Err(Failure::other(format!("there is already a user {new}")));
        }
        let person = users.remove(old);
        users.extend(person.map(|person| (new.clone(), person)));
        let moved: Vec<_> = associations.extract_if(.., |key, _| key.user.as_ref() == Some(old)).collect();
        associations
            .extend(moved.into_iter().map(|(key, each)| (AssociationKey { user: Some(new.clone()), ..key }, each)));
        for account in accounts.values_mut() {
            if account.coordinators.remove(old) {
                account.coordinators.insert(new.clone());
            }
        }
        self.usage_edits.push(super::UsageEdit::Rename { old: old.clone(), new: new.clone() });
        Ok(())
    }
}

const MOST_AT_ONCE: usize = 100_000;

/// One key for each account, user and partition named.
fn named_keys(selection: &Selection, accounts: &[Name]) -> Vec<AssociationKey> {
    let mut partitions: Vec<_> =
        selection.partitions.iter().map(|name| Some(name).filter(|name| !name.is_empty())).collect();
    partitions.resize(partitions.len().max(1), None);
    let members =
        accounts.iter().flat_map(|account| selection.users.iter().map(|user| AssociationKey::of_user(account, user)));
    let with_each = |key: AssociationKey| {
        partitions.iter().map(move |name| AssociationKey { partition: name.cloned(), ..key.clone() })
    };
    members.flat_map(with_each).collect()
}
