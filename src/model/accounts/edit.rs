//! The changes that `sacctmgr` asks for.

use serde::{Deserialize, Serialize};

use super::{AdminLevel, AssociationKey, Limit, QosFlag, ResourceSetting, Share};
use crate::model::trail::Subject;
use crate::model::{Name, PreemptMode, Seconds};

/// All of the changes are made, or none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AccountsEdit {
    pub changes: Vec<Change>,
    /// Start from a new cluster's accounts and users: `load clean`.
    pub clean: bool,
    /// Only say what would happen.
    pub dry_run: bool,
}

impl AccountsEdit {
    /// Whose usage it sets, as the command names them, and to what. Usage is no part of their records.
    pub fn usage_resets(&self) -> Vec<(Subject, u64)> {
        let mut resets = Vec::new();
        for Change { entity, selection, settings, .. } in self.changes.iter().filter(|_| !self.dry_run) {
            let (names, subject): (_, fn(Name) -> Subject) = match entity {
                Entity::Qos => (&selection.qos, Subject::Qos),
                Entity::User => (&selection.users, Subject::User),
                _ => (&selection.accounts, Subject::Account),
            };
            for setting in settings {
                let Setting::RawUsage(usage) = *setting else { continue };
                resets.extend(names.iter().map(|name| (subject(name.clone()), usage)));
                resets.extend(names.is_empty().then_some((Subject::Cluster, usage)));
            }
        }
        resets
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub entity: Entity,
    pub selection: Selection,
    pub settings: Vec<Setting>,
    /// Its line in a loaded file.
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Add,
    Modify,
    Delete,
    /// Add what is missing and modify what is there.
    Load,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entity {
    Account,
    User,
    Coordinator,
    Qos,
    Cluster,
    Resource,
}

/// The conditions of a `where`. An empty list accepts everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub clusters: Vec<Name>,
    pub accounts: Vec<Name>,
    /// An empty name stands for an account's own association, here and among the partitions.
    pub users: Vec<Name>,
    pub partitions: Vec<Name>,
    pub qos: Vec<Name>,
    pub parents: Vec<Name>,
    pub default_accounts: Vec<Name>,
    pub descriptions: Vec<Name>,
    pub organizations: Vec<Name>,
    pub levels: Vec<AdminLevel>,
    pub ids: Vec<u32>,
    #[serde(default)]
    pub wckeys: Vec<Name>,
    #[serde(default)]
    pub resources: Vec<Name>,
    #[serde(default)]
    pub servers: Vec<Name>,
}

/// Whether a list of a [`Selection`] lets a value through.
pub fn admits<T: PartialEq>(wanted: &[T], value: &T) -> bool {
    wanted.is_empty() || wanted.contains(value)
}

impl Selection {
    /// How many values it lists in all.
    pub fn terms(&self) -> usize {
        let Self {
            clusters,
            accounts,
            users,
            partitions,
            qos,
            parents,
            default_accounts,
            descriptions,
            organizations,
            levels,
            ids,
            wckeys,
            resources,
            servers,
        } = self;
        let names =
            [clusters, accounts, users, partitions, qos, parents, default_accounts, descriptions, organizations];
        names.into_iter().chain([wckeys, resources, servers]).map(Vec::len).sum::<usize>() + levels.len() + ids.len()
    }

    pub fn admits_key(&self, key: &AssociationKey) -> bool {
        admits(&self.accounts, &key.account)
            && admits(&self.users, &key.user.clone().unwrap_or_default())
            && admits(&self.partitions, &key.partition.clone().unwrap_or_default())
    }

    pub fn admits_account(&self, name: &Name, account: &super::Account) -> bool {
        admits(&self.accounts, name)
            && admits(&self.parents, &account.parent.clone().unwrap_or_default())
            && admits(&self.descriptions, &account.description)
            && admits(&self.organizations, &account.organization)
    }

    pub fn admits_user(&self, name: &Name, person: &super::Person) -> bool {
        admits(&self.users, name)
            && admits(&self.default_accounts, &person.default_account.clone().unwrap_or_default())
            && admits(&self.levels, &person.level)
            && (self.wckeys.is_empty() || person.all_wckeys().any(|key| self.wckeys.contains(key)))
    }

    /// `full_name` is `NAME@SERVER`.
    pub fn admits_resource(&self, full_name: &str) -> bool {
        let (name, server) = full_name.split_once('@').unwrap_or((full_name, ""));
        admits(&self.resources, &name.into()) && admits(&self.servers, &server.into())
    }

    pub fn admits_qos(&self, name: &Name, qos: &super::Qos) -> bool {
        admits(&self.qos, name) && admits(&self.ids, &qos.id) && admits(&self.descriptions, &qos.description)
    }
}

/// One `KEY=VALUE` of a `set`. `None` clears the value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Setting {
    Description(Name),
    Organization(Name),
    Parent(Name),
    DefaultAccount(Name),
    DefaultWckey(Option<Name>),
    Level(AdminLevel),
    NewName(Name),
    Share(Share),
    Priority(Option<u32>),
    Qos(SetEdit<Name>),
    DefaultQos(Option<Name>),
    Comment(Name),
    /// A value for each resource, or one under an empty name.
    Limit(Limit, Vec<(Name, Option<u64>)>),
    /// In billing-seconds.
    RawUsage(u64),
    Flags(SetEdit<QosFlag>),
    Preempts(SetEdit<Name>),
    PreemptMode {
        mode: Option<PreemptMode>,
        within: bool,
    },
    GraceTime(Seconds),
    ExemptTime(Option<Seconds>),
    UsageFactor(Option<f64>),
    UsageThreshold(Option<f64>),
    LimitFactor(Option<f64>),
    Resource(ResourceSetting),
}

/// `=`, or `+=` and `-=`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetEdit<T> {
    Replace(Vec<T>),
    Adjust { add: Vec<T>, remove: Vec<T> },
}

impl<T: Ord + Clone> SetEdit<T> {
    pub fn apply(&self, set: &mut std::collections::BTreeSet<T>) {
        match self {
            Self::Replace(items) => *set = items.iter().cloned().collect(),
            Self::Adjust { add, remove } => {
                set.extend(add.iter().cloned());
                set.retain(|item| !remove.contains(item));
            }
        }
    }

    pub fn mentions(&self) -> impl Iterator<Item = &T> {
        match self {
            Self::Replace(items) => items.iter().chain(&[]),
            Self::Adjust { add, remove } => add.iter().chain(&remove[..]),
        }
    }
}
