//! Whom an advance reservation is for. Its lists of users, groups and accounts must all let a job in.

use super::State;
use crate::model::{Caller, Job, Name, Reservation, User};

impl State {
    /// Whether a job is among those that a reservation is for.
    pub fn admits_to(&self, reservation: &Reservation, job: &Job, groups: &[Name]) -> bool {
        admits_user(reservation, &job.owner, groups) && self.admits_account(reservation, job.terms.account.as_ref())
    }

    /// Whether the caller is among its users. Where it names no user or group, that takes an association in one of its
    /// accounts.
    pub fn is_for(&self, reservation: &Reservation, caller: &Caller) -> bool {
        let names_people = reservation.users.iter().chain(&reservation.groups).any(|name| !name.starts_with('-'));
        let has_account =
            || self.accounting.accounts_of(&caller.user).any(|account| self.admits_account(reservation, Some(account)));
        admits_user(reservation, &caller.user, &caller.groups)
            && (names_people || reservation.accounts.is_empty() || has_account())
    }

    fn admits_account(&self, reservation: &Reservation, account: Option<&Name>) -> bool {
        lets_in(&reservation.accounts, |name| account.is_some_and(|own| self.accounting.is_within(own, name)))
    }
}

fn admits_user(reservation: &Reservation, user: &User, groups: &[Name]) -> bool {
    let is_user = |name: &str| name == user.name || name.parse() == Ok(user.uid);
    let in_group = |name: &str| name == user.group || groups.iter().any(|group| group == name);
    // Someone whom the directory could not name might be anyone whom the reservation bars.
    let bars_any = |list: &[Name]| list.iter().any(|name| name.starts_with('-'));
    let is_nameless = user.name.parse() == Ok(user.uid);
    !(is_nameless && (bars_any(&reservation.users) || bars_any(&reservation.groups)))
        && lets_in(&reservation.users, is_user)
        && lets_in(&reservation.groups, in_group)
}

/// No name with a leading `-` may match. If the list has other names, one of those must.
fn lets_in(list: &[Name], matches: impl Fn(&str) -> bool) -> bool {
    let mut allowed = list.iter().filter(|name| !name.starts_with('-')).peekable();
    !list.iter().filter_map(|name| name.strip_prefix('-')).any(&matches)
        && (allowed.peek().is_none() || allowed.any(|name| matches(name.as_str())))
}
