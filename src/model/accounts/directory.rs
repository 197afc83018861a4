//! The tree of accounts and users as administrators set it up.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Limits, NORMAL, Qos, Resource};
use crate::model::Name;

/// The account at the top of the tree, and the user that it starts with.
pub const ROOT: &str = "root";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub accounts: BTreeMap<Name, Account>,
    pub users: BTreeMap<Name, Person>,
    /// One for each account, and one for each user in each of their accounts.
    pub associations: BTreeMap<AssociationKey, Association>,
    pub qos: BTreeMap<Name, Qos>,
    /// By `NAME@SERVER`, which is how jobs ask for them.
    #[serde(default)]
    pub resources: BTreeMap<Name, Resource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// `None` for the root alone.
    pub parent: Option<Name>,
    pub description: Name,
    pub organization: Name,
    pub coordinators: BTreeSet<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub default_account: Option<Name>,
    pub default_wckey: Option<Name>,
    pub level: AdminLevel,
    #[serde(default)]
    pub wckeys: BTreeSet<Name>,
}

impl Person {
    /// The default is one of them, whether it was added or not.
    pub fn all_wckeys(&self) -> impl Iterator<Item = &Name> {
        self.wckeys.iter().chain(self.default_wckey.iter().filter(|key| !self.wckeys.contains(*key)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AdminLevel {
    #[default]
    None,
    Operator,
    Admin,
}

impl AdminLevel {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "None",
            Self::Operator => "Operator",
            Self::Admin => "Administrator",
        }
    }
}

/// An account sorts before its users.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AssociationKey {
    pub account: Name,
    pub user: Option<Name>,
    pub partition: Option<Name>,
}

impl AssociationKey {
    pub fn of_account(account: &str) -> Self {
        Self { account: account.into(), user: None, partition: None }
    }

    pub fn of_user(account: &str, user: &str) -> Self {
        Self { account: account.into(), user: Some(user.into()), partition: None }
    }
}

impl std::fmt::Display for AssociationKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "user {user} in ")?;
        }
        write!(f, "account {}", self.account)?;
        self.partition.iter().try_for_each(|partition| write!(f, " on partition {partition}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Association {
    pub id: u32,
    pub share: Share,
    pub priority: Option<u32>,
    pub qos: QosChoice,
    pub default_qos: Option<Name>,
    pub comment: Name,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Share {
    Count(u32),
    /// A user stands for the whole account; an account's children compete with its siblings.
    Parent,
}

impl Default for Share {
    fn default() -> Self {
        Self::Count(1)
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Parent => f.pad("parent"),
        }
    }
}

/// The QOS that an association may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QosChoice {
    Only(BTreeSet<Name>),
    /// The parent's, with changes.
    Inherited {
        added: BTreeSet<Name>,
        removed: BTreeSet<Name>,
    },
}

impl Default for QosChoice {
    fn default() -> Self {
        Self::Inherited { added: BTreeSet::new(), removed: BTreeSet::new() }
    }
}

impl QosChoice {
    /// The names that are given here. After [`Association::under`], all that may be used.
    pub fn granted(&self) -> &BTreeSet<Name> {
        match self {
            Self::Only(names) | Self::Inherited { added: names, .. } => names,
        }
    }
}

impl Association {
    /// With everything filled in that it takes over from its parent, which is itself filled in.
    pub fn under(&self, parent: &Self) -> Self {
        let mut filled = self.clone();
        filled.limits.inherit(&parent.limits);
        filled.priority = self.priority.or(parent.priority);
        filled.default_qos = self.default_qos.as_ref().or(parent.default_qos.as_ref()).cloned();
        if let QosChoice::Inherited { added, removed } = &self.qos {
            filled.qos = QosChoice::Only(&(parent.qos.granted() | added) - removed);
        }
        filled
    }
}

/// An association at its place in the tree.
#[derive(Clone, Debug)]
pub struct Branch {
    pub key: AssociationKey,
    /// The position of its parent in the same list.
    pub parent: Option<usize>,
    pub depth: usize,
    /// With what it inherits.
    pub rules: Association,
}

impl Directory {
    /// What a new cluster has.
    pub fn initial() -> Self {
        let account =
            Account { description: "default root account".into(), organization: ROOT.into(), ..Account::default() };
        let person = Person { default_account: Some(ROOT.into()), level: AdminLevel::Admin, ..Person::default() };
        let top = Association { id: 1, qos: QosChoice::Only([NORMAL.into()].into()), ..Association::default() };
        let member = Association { id: 2, ..Association::default() };
        Self {
            accounts: [(ROOT.into(), account)].into(),
            users: [(ROOT.into(), person)].into(),
            associations: [(AssociationKey::of_account(ROOT), top), (AssociationKey::of_user(ROOT, ROOT), member)]
                .into(),
            qos: [(NORMAL.into(), Qos::new(1, "Normal QOS default".into()))].into(),
            resources: BTreeMap::new(),
        }
    }

    /// The account and then each one above it.
    pub fn lineage<'a>(&'a self, account: &str) -> impl Iterator<Item = (&'a Name, &'a Account)> + use<'a> {
        let first = self.accounts.get_key_value(account);
        std::iter::successors(first, |(_, each)| self.accounts.get_key_value(each.parent.as_ref()?))
    }

    /// Slurm's `Lineage`, such as `/physics/0-ann/`.
    pub fn path_of(&self, key: &AssociationKey) -> String {
        let accounts = self.lineage(&key.account).filter(|(_, account)| account.parent.is_some());
        let path = accounts.fold(String::new(), |path, (name, _)| format!("{name}/{path}"));
        let user = key.user.iter().map(|user| format!("0-{user}/"));
        ["/".into(), path].into_iter().chain(user).chain(key.partition.iter().map(|name| format!("{name}/"))).collect()
    }

    pub fn is_within(&self, account: &str, ancestor: &str) -> bool {
        account == ancestor || self.lineage(account).any(|(name, _)| name == ancestor)
    }

    pub fn coordinates(&self, user: &str, account: &str) -> bool {
        self.lineage(account).any(|(_, each)| each.coordinators.contains(user))
    }

    /// The account's own association, and then its users'.
    pub fn associations_of<'a>(
        &'a self,
        account: &'a str,
    ) -> impl Iterator<Item = (&'a AssociationKey, &'a Association)> {
        self.associations
            .range(AssociationKey::of_account(account)..)
            .take_while(move |(key, _)| key.account == account)
    }

    /// Every association, depth first: an account, its users by name, then its accounts by name.
    pub fn branches(&self) -> Vec<Branch> {
        let mut children: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, account) in self.accounts.iter().rev() {
            account.parent.iter().for_each(|parent| children.entry(parent).or_default().push(name));
        }
        let mut branches: Vec<Branch> = Vec::with_capacity(self.associations.len());
        let mut waiting = vec![(ROOT, None)];
        while let Some((account, above)) = waiting.pop() {
            let own = Some(branches.len());
            for (key, association) in self.associations_of(account) {
                let parent: Option<usize> = if key.user.is_some() { own } else { above };
                let (depth, rules) = match parent.and_then(|parent| branches.get(parent)) {
                    Some(parent) => (parent.depth + 1, association.under(&parent.rules)),
                    None => (0, association.clone()),
                };
                branches.push(Branch { key: key.clone(), parent, depth, rules });
            }
            waiting.extend(children.get(account).into_iter().flatten().map(|child| (*child, own)));
        }
        branches
    }
}

impl Directory {
    /// The user's own in the account, or else that of the nearest account above.
    pub fn default_qos(&self, account: &str, user: &str) -> Option<Name> {
        let above = self.lineage(account).map(|(name, _)| AssociationKey::of_account(name));
        let mut keys = [AssociationKey::of_user(account, user)].into_iter().chain(above);
        keys.find_map(|key| self.associations.get(&key)?.default_qos.clone())
    }
}
