//! What `PrivateData` keeps from whom. Whatever builds an answer about jobs, nodes or reservations asks here.

use super::State;
use crate::model::trail::{Subject, TrailEntry};
use crate::model::{Caller, Job, Name, Partition, Reservation};
use crate::scheduler::reservations::OthersReservation;

impl State {
    pub fn may_see(&self, caller: &Caller, job: &Job) -> bool {
        !self.config.accounting.private.jobs || self.may_manage(caller, job)
    }

    pub fn may_see_nodes(&self, caller: &Caller) -> bool {
        !self.config.accounting.private.nodes || self.is_operator(caller)
    }

    pub fn may_see_partitions(&self, caller: &Caller) -> bool {
        !self.config.accounting.private.partitions || self.is_operator(caller)
    }

    /// Whether it is shown to the caller without `--all`.
    pub fn lists_partition(&self, caller: &Caller, partition: &Partition) -> bool {
        let mut groups = caller.groups.iter().chain([&caller.user.group]);
        let is_open = partition.allow_groups.is_empty() || groups.any(|group| partition.allow_groups.contains(group));
        self.is_operator(caller) || (!partition.hidden && is_open)
    }

    pub fn may_see_reservation(&self, caller: &Caller, reservation: &Reservation) -> bool {
        !self.config.accounting.private.reservations || self.is_operator(caller) || self.is_for(reservation, caller)
    }

    pub fn may_see_entry(&self, caller: &Caller, entry: &TrailEntry) -> bool {
        let (private, user) = (self.config.accounting.private, &caller.user);
        let coordinates = |account: &Name| self.accounting.coordinates(user, account);
        let is_own = |name: &Name| *name == user.name;
        self.is_operator(caller)
            || match &entry.subject {
                Subject::Jobs { owner, account, .. } => {
                    !private.jobs || is_own(owner) || account.as_ref().is_some_and(coordinates)
                }
                Subject::Node(_) => !private.nodes && !private.events,
                Subject::Partition(name) => {
                    !private.partitions
                        && self.config.partition(name).is_some_and(|it| self.lists_partition(caller, it))
                }
                Subject::Reservation(_) => !private.reservations,
                Subject::Account(name) => !(private.accounts || private.users) || coordinates(name),
                Subject::User(name) => !private.users || is_own(name),
                Subject::Association(key) => {
                    !(private.accounts || private.users)
                        || key.user.as_ref().is_some_and(is_own)
                        || coordinates(&key.account)
                }
                Subject::Crontab(name) => is_own(name),
                Subject::Qos(_) | Subject::Resource(_) | Subject::Cluster => true,
            }
    }

    pub fn name_for(&self, caller: &Caller, reservation: &OthersReservation) -> Option<&Name> {
        let reservation = self.reservations.find(reservation)?;
        self.may_see_reservation(caller, reservation).then_some(&reservation.name)
    }
}
