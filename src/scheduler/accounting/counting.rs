//! Keeping the totals of each limit that a job counts against.

use std::sync::Arc;

use smallvec::SmallVec;

use super::books::Accounting;
use super::holding::Who;
use super::meter::Meter;
use super::tally::{Holder, Tallies, Tally};
use crate::model::Timestamp;
use crate::model::accounts::{Limit, Member, Reading, Scope};

impl Accounting {
    /// Changes every tally that such a job counts in.
    pub(super) fn tally(&mut self, who: &Who, change: impl Fn(&mut Tally)) {
        for holder in self.holders(who) {
            let tally = Arc::make_mut(self.tallies.totals.entry(holder.clone()).or_default());
            change(tally);
            if tally.submitted == 0 && tally.accruing == 0 && tally.running.is_empty() {
                self.tallies.totals.remove(&holder);
            }
        }
    }

    pub(super) fn tally_budgets(&mut self, member: &Member, change: impl Fn(&mut Meter)) {
        if !self.tallies.budgets.is_empty() {
            for branch in self.tree.upwards(self.tree.charged(member)) {
                if let Some(meter) = self.tallies.budgets.get_mut(&branch) {
                    change(Arc::make_mut(meter));
                }
            }
        }
    }

    pub(super) fn retally(&mut self, now: Timestamp) {
        self.tallies = Tallies::default();
        for (who, count) in self.submitted.clone() {
            self.tally(&who, |tally| tally.submitted += count);
        }
        for (id, holding) in self.holdings.clone() {
            self.tally(&holding.who, |tally| tally.acquire(id, &holding));
        }
        self.retally_accruing();
        for (branch, limits) in self.tree.enforced.iter().enumerate() {
            if limits.iter().any(|bound| matches!(bound.limit, Limit::GrpMinutes | Limit::GrpWall)) {
                let meter = Meter::new(Reading { at: now, ..Reading::default() }, self.ledger.half_life);
                self.tallies.budgets.insert(branch, Arc::new(meter));
            }
        }
        for (member, meter) in self.ledger.clone().members() {
            self.tally_budgets(member, |budget| budget.absorb(meter));
        }
    }

    pub(super) fn holders(&self, who: &Who) -> SmallVec<[Holder; 4]> {
        let mut holders = SmallVec::new();
        if !self.config.accounting.enforce_limits {
            return holders;
        }
        let mut add = |holder| {
            if !holders.contains(&holder) {
                holders.push(holder);
            }
        };
        for partition in &who.partitions {
            for (_, qos) in self.qos_in_force(&who.qos, self.config.partition(partition)) {
                let scopes = qos.limits.iter().map(|bound| bound.limit.scope()).filter(|scope| *scope != Scope::Job);
                for scope in scopes {
                    add(Holder::in_qos(qos, scope, &who.account, &who.user));
                }
            }
            let branches = self.tree.upwards(self.tree.association(who.account.as_ref(), &who.user, partition));
            branches.filter(|branch| !self.tree.enforced[*branch].is_empty()).map(Holder::Branch).for_each(&mut add);
        }
        holders
    }
}
