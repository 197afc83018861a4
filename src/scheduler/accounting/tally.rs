//! Totals against limits. They follow from the live jobs, and are kept only where there is a limit.

use std::sync::Arc;

use super::holding::Holding;
use super::meter::Meter;
use super::shared_map::SharedMap;
use crate::model::accounts::*;
use crate::model::{JobId, Name};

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
    pub totals: SharedMap<Holder, Arc<Tally>>,
    /// The usage of each branch that has `GrpTRESMins` or `GrpWall`.
    pub budgets: SharedMap<usize, Arc<Meter>>,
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
        for (resource, count) in holding.tres.iter() {
            change(&mut self.held, resource, count);
        }
        for node in holding.nodes.iter() {
            change(&mut self.nodes, node, 1);
        }
    }
}
