//! What the store keeps about accounts. New variants go at the end: the position is what is stored.

use serde::{Deserialize, Serialize};

use super::{Account, Association, AssociationKey, Directory, Person, Qos, Reading, Resource, Spender};
use crate::model::{JobId, Name, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RecordKey {
    Account(Name),
    User(Name),
    Association(AssociationKey),
    Qos(Name),
    Usage(Spender),
    Accrual(JobId),
    LastReset,
    Resource(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Account(Name, Account),
    User(Name, Person),
    Association(AssociationKey, Association),
    Qos(Name, Qos),
    /// Written whenever one of the spender's jobs starts or stops running.
    Usage(Spender, Reading),
    /// When a job under an accrual limit began to age.
    Accrual(JobId, Timestamp),
    /// The start of the current `PriorityUsageResetPeriod`.
    LastReset(Timestamp),
    Resource(Name, Resource),
}

impl Directory {
    pub fn into_records(self) -> impl Iterator<Item = Record> {
        let accounts = self.accounts.into_iter().map(|(name, account)| Record::Account(name, account));
        let users = self.users.into_iter().map(|(name, person)| Record::User(name, person));
        let associations = self.associations.into_iter().map(|(key, each)| Record::Association(key, each));
        let qos = self.qos.into_iter().map(|(name, qos)| Record::Qos(name, qos));
        let resources = self.resources.into_iter().map(|(name, each)| Record::Resource(name, each));
        accounts.chain(users).chain(associations).chain(qos).chain(resources)
    }
}
