//! Totals against limits. They follow from the live jobs, and are kept only where there is a limit.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Accounting;
use super::holding::{Holding, Who};
use super::meter::Meter;
use crate::model::accounts::*;
use crate::model::{JobId, Name, Timestamp};

/// The jobs that count together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Branch(usize),
    Qos(u32),
    QosUser(u32, Name),
    QosAccount(u32, Option<Name>),
}

impl Holder {
    pub fn in_qos(qos: &Qos, scope: Scope, account: &Option<Name>, user: &Name) -> Self {
        match scope {
            Scope::Group | Scope::Job => Self::Qos(qos.id),
            Scope::User => Self::QosUser(qos.id, user.clone()),
            Scope::Account => Self::QosAccount(qos.id, account.clone()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub submitted: u64,
    pub accruing: u64,
    pub running: imbl::OrdMap<JobId, Arc<Holding>>,
    /// How many of the jobs are on each node: a node counts once however many share it.
    pub nodes: imbl::OrdMap<Name, u64>,
    held: imbl::OrdMap<Name, u64>,
}

#[derive(Clone, Default)]
pub struct Tallies {
    pub totals: imbl::HashMap<Holder, Arc<Tally>>,
    /// The usage of each branch that has `GrpTRESMins` or `GrpWall`.
    pub budgets: imbl::HashMap<usize, Arc<Meter>>,
}

impl Tally {
    pub fn held(&self, resource: &str) -> u64 {
        if resource == "node" { self.nodes.len() as u64 } else { self.held.get(resource).map_or(0, |count| *count) }
    }

    pub fn acquire(&mut self, id: JobId, holding: &Arc<Holding>) {
        self.running.insert(id, holding.clone());
        self.count(holding, u64::saturating_add);
    }

    pub fn release(&mut self, id: JobId, holding: &Holding) {
        self.running.remove(&id);
        self.count(holding, u64::saturating_sub);
    }

    fn count(&mut self, holding: &Holding, combine: fn(u64, u64) -> u64) {
        let change = |counts: &mut imbl::OrdMap<Name, u64>, name: &str, by: u64| {
            match combine(counts.get(name).map_or(0, |count| *count), by) {
                0 => counts.remove(name),
                count => counts.insert(name.into(), count),
            };
        };
        holding.tres.iter().for_each(|(resource, count)| change(&mut self.held, resource, count));
        holding.nodes.iter().for_each(|node| change(&mut self.nodes, node, 1));
    }
}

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
                self.tallies.budgets.get_mut(&branch).into_iter().for_each(|meter| change(Arc::make_mut(meter)));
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
                scopes.for_each(|scope| add(Holder::in_qos(qos, scope, &who.account, &who.user)));
            }
            let branches = self.tree.upwards(self.tree.association(who.account.as_ref(), &who.user, partition));
            branches.filter(|branch| !self.tree.enforced[*branch].is_empty()).map(Holder::Branch).for_each(&mut add);
        }
        holders
    }
}
