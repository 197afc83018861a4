//! The directory, indexed for the questions that every pass asks.

use foldhash::HashMap;

use crate::model::Name;
use crate::model::accounts::*;

pub struct Tree {
    pub directory: Directory,
    /// Parents come before their children, so the root is first.
    pub branches: Vec<Branch>,
    /// For each branch, the limits that are checked there: an account's `Max` limits act only through its users.
    pub enforced: Vec<Limits>,
    pub qos: HashMap<Name, Qos>,
    pub highest_priority: u32,
    pub highest_qos_priority: u32,
    pub has_usage_thresholds: bool,
    accounts: HashMap<Name, usize>,
    /// The branches of each user.
    members: HashMap<Name, Vec<usize>>,
}

impl Tree {
    pub fn new(directory: Directory) -> Self {
        let branches = directory.branches();
        let (mut accounts, mut members) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
        for (index, Branch { key, .. }) in branches.iter().enumerate() {
            match &key.user {
                Some(user) => members.entry(user.clone()).or_default().push(index),
                None => {
                    accounts.insert(key.account.clone(), index);
                }
            }
        }
        Self {
            enforced: branches.iter().map(enforced_at).collect(),
            qos: directory.qos.clone().into_iter().collect(),
            highest_priority: branches.iter().filter_map(|branch| branch.rules.priority).max().unwrap_or(0),
            highest_qos_priority: directory.qos.values().map(|qos| qos.priority).max().unwrap_or(0),
            has_usage_thresholds: directory.qos.values().any(|qos| qos.usage_threshold.is_some()),
            directory,
            branches,
            accounts,
            members,
        }
    }

    /// Nobody has set up accounts, so every user counts as one of the root account's.
    pub fn is_bare(&self) -> bool {
        self.branches
            .iter()
            .all(|branch| branch.key.account == ROOT && branch.key.user.as_ref().is_none_or(|user| user == ROOT))
    }

    pub fn account(&self, name: &str) -> Option<usize> {
        self.accounts.get(name).copied()
    }

    pub fn branches_of(&self, user: &str) -> impl Iterator<Item = &Branch> {
        self.members.get(user).into_iter().flatten().map(|index| &self.branches[*index])
    }

    /// A user's association for this partition, or else the one for any.
    pub fn association(&self, account: Option<&Name>, user: &str, partition: &str) -> Option<usize> {
        let account = account?;
        let mut general = None;
        for &index in self.members.get(user)? {
            let key = &self.branches[index].key;
            match &key.partition {
                _ if key.account != *account => {}
                Some(own) if own == partition => return Some(index),
                Some(_) => {}
                None => general = Some(index),
            }
        }
        general
    }

    /// Where a member's usage counts. That of a user who has left stays with the account.
    pub fn charged(&self, member: &Member) -> Option<usize> {
        let own = self.association(member.account.as_ref(), &member.user, &member.partition);
        own.or_else(|| self.account(member.account.as_ref()?))
    }

    /// The branch and then each one above it.
    pub fn upwards(&self, from: Option<usize>) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(from, |index| self.branches[*index].parent)
    }
}

fn enforced_at(branch: &Branch) -> Limits {
    let mut limits = Limits::default();
    for Bound { limit, resource, value } in branch.rules.limits.iter() {
        let is_checked = match limit {
            // A budget on the whole cluster would end every job at once.
            Limit::GrpMinutes | Limit::GrpWall => branch.parent.is_some(),
            _ => branch.key.user.is_some() || limit.scope() == Scope::Group,
        };
        if is_checked {
            limits.set(*limit, resource, Some(*value));
        }
    }
    limits
}
