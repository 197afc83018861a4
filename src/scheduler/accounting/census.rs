//! What counts against the limits of each association and QOS at one moment, whether it has limits or not.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::books::Accounting;
use super::holding::Who;
use crate::model::accounts::*;
use crate::model::{Job, Name, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Occupancy {
    pub submitted: u64,
    pub running: u64,
    pub accruing: u64,
    /// A node counts once, however many of the jobs share it.
    pub held: BTreeMap<Name, u64>,
    #[serde(skip)]
    nodes: BTreeSet<Name>,
    /// What running jobs may still use.
    pub promised: Amounts,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct QosOccupancy {
    /// Decayed.
    pub used: Amounts,
    pub all: Occupancy,
    pub accounts: BTreeMap<Name, Occupancy>,
    pub users: BTreeMap<Name, Occupancy>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Census {
    /// By id, with all beneath each. Those without jobs are left out.
    pub associations: BTreeMap<u32, Occupancy>,
    pub qos: BTreeMap<Name, QosOccupancy>,
}

impl Accounting {
    pub fn census<'a>(&self, jobs: impl Iterator<Item = &'a Job>, now: Timestamp) -> Census {
        let mut census = Census::default();
        for name in self.directory().qos.keys() {
            let mut meter = self.ledger.get(&Spender::Qos(name.clone())).cloned().unwrap_or_default();
            meter.advance(now);
            census.qos.insert(name.clone(), QosOccupancy { used: meter.reading.decayed, ..QosOccupancy::default() });
        }
        for job in jobs.filter(|job| job.verdict().is_none()) {
            let Who { account, user, qos, partitions } = Who::of(job);
            let own = partitions.iter().map(|partition| self.tree.association(account.as_ref(), &user, partition));
            for branch in own.flat_map(|own| self.tree.upwards(own)).collect::<BTreeSet<_>>() {
                self.add_to(census.associations.entry(self.tree.branches[branch].rules.id).or_default(), job, now);
            }
            let in_force = partitions.iter().flat_map(|name| self.qos_in_force(&qos, self.config.partition(name)));
            for name in in_force.map(|(name, _)| name).collect::<BTreeSet<_>>() {
                let QosOccupancy { all, accounts, users, .. } = census.qos.entry(name.clone()).or_default();
                let of_account = account.clone().map(|account| accounts.entry(account).or_default());
                for occupancy in [all, users.entry(user.clone()).or_default()].into_iter().chain(of_account) {
                    self.add_to(occupancy, job, now);
                }
            }
        }
        census
    }

    fn add_to(&self, occupancy: &mut Occupancy, job: &Job, now: Timestamp) {
        occupancy.submitted += job.count();
        if job.is_pending() && self.accrual.start_of(job).is_some() {
            occupancy.accruing += job.count();
        }
        let Some(holding) = self.holdings.get(&job.id) else { return };
        occupancy.running += 1;
        for (resource, count) in holding.tres.iter() {
            *occupancy.held.entry(resource.into()).or_default() += count;
        }
        occupancy.nodes.extend(holding.nodes.iter().cloned());
        occupancy.held.insert("node".into(), occupancy.nodes.len() as u64);
        occupancy.promised.add(&holding.rate, holding.seconds_left(now) as f64);
    }
}
