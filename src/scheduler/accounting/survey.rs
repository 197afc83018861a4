//! The whole picture at one moment, for `sshare` and `rota usage`.

use super::books::Accounting;
use super::shares::Shares;
use super::weights::Formula;
use crate::model::Timestamp;
use crate::model::accounts::*;

/// One association, with the figures of all beneath it included.
pub struct Position {
    pub branch: Branch,
    pub standing: Standing,
    /// Decayed.
    pub used: Amounts,
    /// What running jobs may still use.
    pub promised: Amounts,
}

impl Accounting {
    pub fn uses_fair_tree(&self) -> bool {
        self.weights.formula == Formula::FairTree
    }

    /// Each member's usage up to `now`, and the account that it counts for.
    pub fn readings(&self, now: Timestamp) -> impl Iterator<Item = (&Member, Option<&str>, Reading)> {
        let by_default = self.tree.is_bare().then_some(ROOT);
        self.ledger.members().map(move |(member, meter)| {
            let mut meter = meter.clone();
            meter.advance(now);
            let account = self.tree.charged(member).map(|branch| self.tree.branches[branch].key.account.as_str());
            (member, account.or(by_default), meter.reading)
        })
    }

    /// Depth first. Where no accounts are set up, each user who has run a job comes last.
    pub fn positions(&self, now: Timestamp) -> Vec<Position> {
        let shares = Shares::of(self, now);
        let mut guests: Vec<_> = shares.guests.iter().collect();
        guests.sort_unstable_by_key(|(_, index)| **index);
        let guests = guests.into_iter().map(|(user, _)| Branch {
            key: AssociationKey::of_user(ROOT, user),
            parent: Some(0),
            depth: 1,
            rules: Association::default(),
        });
        let position = |(branch, standing): (Branch, &Standing)| Position {
            branch,
            standing: *standing,
            used: Amounts::default(),
            promised: Amounts::default(),
        };
        let mut all: Vec<_> =
            self.tree.branches.iter().cloned().chain(guests).zip(&shares.standings).map(position).collect();
        let mut charge = |member: &Member, add: &dyn Fn(&mut Position)| {
            let own = self.tree.association(member.account.as_ref(), &member.user, &member.partition);
            let mut next =
                own.or_else(|| shares.guests.get(&member.user).copied()).or_else(|| self.tree.charged(member));
            while let Some(position) = next.and_then(|index| all.get_mut(index)) {
                add(position);
                next = position.branch.parent;
            }
        };
        for (member, _, reading) in self.readings(now) {
            charge(member, &|position| position.used.add(&reading.decayed, 1.0));
        }
        for holding in self.holdings.values() {
            charge(&holding.member, &|position| position.promised.add(&holding.rate, holding.seconds_left(now) as f64));
        }
        all
    }
}
