//! `sacctmgr`'s changes. They are made on a copy of the directory, which is checked as a whole before it is used.

mod accounts;
mod editor;
mod qos;
mod report;
mod resources;
mod settings;
mod users;
mod validate;
mod wckeys;

use std::sync::Arc;

use self::editor::{Editor, Outcome, UsageEdit, nothing_to_do};
use super::books::Accounting;
use super::tree::Tree;
use crate::model::accounts::*;
use crate::model::{Caller, Failure, FailureKind, Name, Timestamp};

impl Accounting {
    /// Fails with `AlreadyDone`, and what to print as the detail, if there is nothing to change.
    /// `held` has the licences that running jobs hold.
    pub fn edit(
        &mut self,
        caller: &Caller,
        edit: AccountsEdit,
        held: &[(Name, u32)],
        now: Timestamp,
    ) -> Result<Vec<String>, Failure> {
        let mut editor = Editor {
            directory: self.directory().clone(),
            config: &self.config,
            caller: &caller.user,
            level: self.level(&caller.user),
            held,
            now,
            lines: Vec::new(),
            usage_edits: Vec::new(),
            last_association_id: self.directory().associations.values().map(|each| each.id).max().unwrap_or(0),
        };
        if edit.changes.len() > 1 {
            editor.require(AdminLevel::Operator)?;
        }
        if edit.clean {
            editor.require(AdminLevel::Admin)?;
            editor.directory =
                Directory { qos: editor.directory.qos, resources: editor.directory.resources, ..Directory::initial() };
        }
        for change in &edit.changes {
            editor.apply(change).map_err(|failure| match change.line {
                Some(line) => FailureKind::Other(format!("line {line}: {failure}")).because(failure.detail),
                None => failure,
            })?;
        }
        let Editor { directory, lines, usage_edits, .. } = editor;
        let tree = Tree::new(directory);
        validate::keeps_jobs(&self.tree, &tree, self.submitted.keys())?;
        validate::tree(&tree)?;
        if !edit.dry_run {
            self.adopt(tree, &usage_edits, now);
        }
        Ok(lines)
    }

    fn adopt(&mut self, tree: Tree, usage_edits: &[UsageEdit], now: Timestamp) {
        self.note_differences(&tree.directory);
        let old = std::mem::replace(&mut self.tree, Arc::new(tree));
        self.ledger.spare(&self.tree.directory, Some(now));
        self.reprice(now);
        let tree = &self.tree;
        self.ledger.forget(|spender| match spender {
            Spender::Qos(name) => !tree.qos.contains_key(name),
            Spender::Member(member) => {
                member.account.as_ref().is_some_and(|name| old.account(name).is_some() && tree.account(name).is_none())
            }
        });
        for edit in usage_edits {
            match edit {
                UsageEdit::Clear(key) => self
                    .ledger
                    .reset(now, |spender| matches!(spender, Spender::Member(member) if is_beneath(tree, member, key))),
                UsageEdit::Rename { old, new } => self.ledger.rename(old, new, now),
                UsageEdit::SetQos(name, usage) => {
                    let meter = self.ledger.meter_mut(Spender::Qos(name.clone()));
                    meter.reset(now);
                    let usage = *usage as f64;
                    meter
                        .reading
                        .decayed
                        .0
                        .push(("billing".into(), Amount { held: usage, counted: usage, billed: usage }));
                }
            }
        }
        self.recount(now);
    }
}

fn is_beneath(tree: &Tree, member: &Member, key: &AssociationKey) -> bool {
    *key == AssociationKey::of_account(ROOT)
        || tree.upwards(tree.charged(member)).any(|branch| tree.branches[branch].key == *key)
}

impl Editor<'_> {
    fn apply(&mut self, change: &Change) -> Outcome {
        let Change { action, entity, selection, settings, .. } = change;
        let cluster = &self.config.cluster_name;
        if *action != Action::Load && !selection.clusters.iter().all(|name| name.eq_ignore_ascii_case(cluster)) {
            return Err(Failure::other(format!("this controller keeps the accounts of cluster {cluster} only")));
        }
        settings.iter().try_for_each(|setting| self.check_setting(*entity, setting))?;
        match (action, entity) {
            (Action::Delete, Entity::User) if !selection.wckeys.is_empty() => self.delete_wckeys(selection),
            (Action::Add | Action::Load, Entity::Resource) => self.add_resources(selection, settings),
            (Action::Modify, Entity::Resource) => self.modify_resources(selection, settings),
            (Action::Delete, Entity::Resource) => self.delete_resources(selection),
            (Action::Add, Entity::Account) => self.add_accounts(selection, settings),
            (Action::Add, Entity::User) => self.add_users(selection, settings),
            (Action::Add | Action::Load, Entity::Coordinator) => self.add_coordinators(selection),
            (Action::Add, Entity::Qos) => self.add_qos(selection, settings),
            (Action::Add, Entity::Cluster) => {
                Err(nothing_to_do(format!(" This cluster {cluster} already exists.  Not adding.")))
            }
            (Action::Modify, Entity::Account) => self.modify_accounts(selection, settings),
            (Action::Modify, Entity::User) => self.modify_users(selection, settings),
            (Action::Modify, Entity::Qos) => self.modify_qos(selection, settings),
            (Action::Modify | Action::Load, Entity::Cluster) => self.modify_cluster(settings),
            (Action::Modify, Entity::Coordinator) => Err(Failure::other("coordinators can only be added and deleted")),
            (Action::Delete, Entity::Account) => self.delete_accounts(selection),
            (Action::Delete, Entity::User) => self.delete_users(selection),
            (Action::Delete, Entity::Coordinator) => self.delete_coordinators(selection),
            (Action::Delete, Entity::Qos) => self.delete_qos(selection),
            (Action::Delete, Entity::Cluster) => Err(Failure::other("a controller cannot delete its own cluster")),
            (Action::Load, Entity::Account) => self.load_account(selection, settings),
            (Action::Load, Entity::User) => self.load_user(selection, settings),
            (Action::Load, Entity::Qos) => self.load_qos(selection, settings),
        }
    }
}
