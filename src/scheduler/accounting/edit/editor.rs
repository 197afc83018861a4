//! The copy of the directory that one request works on, and what its caller may do to it.

use crate::config::Config;
use crate::model::accounts::*;
use crate::model::{Failure, FailureKind, Name, Timestamp, User};

pub struct Editor<'a> {
    pub directory: Directory,
    pub config: &'a Config,
    pub caller: &'a User,
    pub level: AdminLevel,
    /// The licences that running jobs hold.
    pub held: &'a [(Name, u32)],
    pub now: Timestamp,
    /// What `sacctmgr` prints.
    pub lines: Vec<String>,
    pub usage_edits: Vec<UsageEdit>,
    pub last_association_id: u32,
}

pub enum UsageEdit {
    /// For an account, of everything beneath it.
    Clear(AssociationKey),
    SetQos(Name, u64),
    Rename {
        old: Name,
        new: Name,
    },
}

pub type Outcome = Result<(), Failure>;

/// Slurm's words for a request that changes nothing, which scripts look for on standard output.
pub fn nothing_to_do(words: impl Into<String>) -> Failure {
    FailureKind::AlreadyDone.because(words)
}

pub fn missing(kind: &str, name: &str) -> Failure {
    FailureKind::Other(format!("there is no {kind} '{name}'")).because(format!("`sacctmgr add {kind} {name}` makes it"))
}

impl Editor<'_> {
    pub fn require(&self, level: AdminLevel) -> Outcome {
        if self.level >= level {
            return Ok(());
        }
        Err(FailureKind::Denied.because(format!("this needs AdminLevel={}", level.name())))
    }

    /// The caller may manage what lies beneath `account`.
    pub fn require_charge_of(&self, account: &str) -> Outcome {
        if self.level >= AdminLevel::Operator || self.directory.coordinates(&self.caller.name, account) {
            return Ok(());
        }
        Err(FailureKind::Denied.because(format!("this needs an operator, or a coordinator of account {account}")))
    }

    /// The account directly above an association. The root counts as its own.
    pub fn above(&self, key: &AssociationKey) -> Name {
        let parent = self.directory.accounts.get(&key.account).and_then(|account| account.parent.as_ref());
        parent.filter(|_| key.user.is_none()).unwrap_or(&key.account).clone()
    }

    pub fn add_association(&mut self, key: AssociationKey) {
        self.last_association_id += 1;
        self.directory.associations.insert(key, Association { id: self.last_association_id, ..Association::default() });
    }

    /// Removes associations, and the users who are left with none.
    pub fn remove_associations(&mut self, is_doomed: impl Fn(&AssociationKey) -> bool) -> Vec<Name> {
        let Directory { associations, users, accounts, .. } = &mut self.directory;
        associations.retain(|key, _| !is_doomed(key));
        let staying: foldhash::HashSet<&Name> = associations.keys().filter_map(|key| key.user.as_ref()).collect();
        let gone = users.extract_if(.., |name, _| !staying.contains(name)).map(|(name, _)| name).collect();
        for account in accounts.values_mut() {
            account.coordinators.retain(|name| staying.contains(name));
        }
        gone
    }
}
