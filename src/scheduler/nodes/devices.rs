//! Which of a node's pools and devices a grant stands for. The node's line may have changed since it was made.

use std::ops::Range;

use super::inventory::{FIRST_GRES, Machine, amount};
use crate::model::{Device, GPU, Grant, GresGrant, GresSpec, IndexSet, divides_gpus};

/// More GPUs than this on one node are counted, and not numbered.
const MOST_NUMBERED: u64 = 4096;

/// Parts are given out by the numbers of their GPUs.
fn numbered_as(name: &str) -> &str {
    if divides_gpus(name) { GPU } else { name }
}

fn device_count(pool: &GresSpec) -> u32 {
    if pool.name == GPU { pool.count.min(MOST_NUMBERED) as u32 } else { pool.devices.len() as u32 }
}

impl Machine {
    /// The numbers of a pool's devices among the node's devices of that name. GPUs are numbered even without files.
    pub fn device_range(&self, position: usize) -> Range<u32> {
        let pool = &self.spec.gres[position - FIRST_GRES];
        let earlier = self.pools(&pool.name).take_while(|&(each, _)| each < position);
        let first = earlier.map(|(_, pool)| device_count(pool)).sum();
        first..first + device_count(pool)
    }

    pub fn device(&self, name: &str, number: u32) -> Option<&Device> {
        let pools = self.spec.gres.iter().filter(|pool| pool.name == numbered_as(name));
        pools.flat_map(|pool| &pool.devices).nth(number as usize)
    }

    /// For `GresGrant::checksum`.
    pub fn checksum(&self, name: &str, numbers: &IndexSet) -> u32 {
        let mut checksum = flate2::Crc::new();
        for (_, pool) in self.pools(name).filter(|_| numbers.is_empty()) {
            checksum.update(format!("{};", pool.kind.as_deref().unwrap_or("")).as_bytes());
        }
        for file in numbers.iter().filter_map(|number| self.device(name, number)).flat_map(|device| &device.files) {
            checksum.update(file.as_bytes());
        }
        checksum.sum()
    }

    /// Whether the node's line no longer tells which of its devices a grant has.
    pub fn has_lost_track_of(&self, grant: &Grant) -> bool {
        grant.gres.iter().any(|held| !self.can_locate(held))
    }

    fn can_locate(&self, held: &GresGrant) -> bool {
        let devices: u32 = self.pools(numbered_as(&held.name)).map(|(_, pool)| device_count(pool)).sum();
        let mut pools = self.pools(&held.name).map(|(_, pool)| pool);
        let is_as_granted = held.checksum == 0 || held.checksum == self.checksum(&held.name, &held.devices);
        match held.devices.last() {
            None if !divides_gpus(&held.name) && devices > 0 => pools.all(|pool| pool.inexhaustible),
            None => is_as_granted && pools.any(|pool| pool.kind == held.kind),
            Some(last) => is_as_granted && last < devices && pools.next().is_some(),
        }
    }

    /// How much of each pool the grants have.
    pub fn in_use<'a>(&self, grants: impl Iterator<Item = &'a Grant> + Clone) -> Vec<GresGrant> {
        let of_pool = |(position, pool): (usize, &GresSpec)| {
            let range = self.device_range(position);
            let held = grants.clone().flat_map(|grant| &grant.gres).filter(|held| held.name == pool.name);
            let mut devices: IndexSet = held.clone().flat_map(|held| held.devices.iter()).collect();
            let count = if range.is_empty() || pool.inexhaustible {
                held.filter(|held| held.kind == pool.kind).map(|held| held.count).sum()
            } else {
                devices = devices.iter().filter(|number| range.contains(number)).collect();
                devices.len()
            };
            GresGrant { name: pool.name.clone(), kind: pool.kind.clone(), count, devices, ..GresGrant::default() }
        };
        (FIRST_GRES..).zip(&self.spec.gres).map(of_pool).collect()
    }

    /// Adds what `held` keeps from other jobs. Devices count in the pool that has them now, whatever its type is called.
    pub(super) fn charge(&self, held: &GresGrant, amounts: &mut [i64]) {
        let counted = || self.pools(&held.name).filter(|(_, pool)| !pool.inexhaustible).map(|(position, _)| position);
        if !self.can_locate(held) {
            return self.charge_all_that_may_be(held, amounts);
        }
        // What is withheld is no part of the capacity.
        let devices = held.devices.without(&self.withheld);
        if divides_gpus(&held.name) {
            if let Some(position) = self.pool_of_parts(held).filter(|_| devices == held.devices) {
                amounts[position] += amount(held.count);
            }
            return;
        }
        if held.devices.is_empty() {
            let is_own = |position: &usize| self.spec.gres[position - FIRST_GRES].kind == held.kind;
            if let Some(position) = counted().find(is_own) {
                amounts[position] += amount(held.count);
            }
            return;
        }
        let devices = if held.name == GPU { &devices } else { &held.devices };
        for position in counted() {
            let range = self.device_range(position);
            amounts[position] += devices.iter().filter(|number| range.contains(number)).count() as i64;
        }
    }

    /// The pools of its name; or, if the node has none left, all that it may have been renamed to.
    fn charge_all_that_may_be(&self, held: &GresGrant, amounts: &mut [i64]) {
        let is_renamed = self.pools(&held.name).next().is_none();
        for (position, pool) in (FIRST_GRES..).zip(&self.spec.gres).filter(|(_, pool)| !pool.inexhaustible) {
            let is_alike = pool.name == held.name || pool.name == numbered_as(&held.name);
            if is_alike || (is_renamed && (device_count(pool) == 0) == held.devices.is_empty()) {
                amounts[position] = self.capacity[position];
            }
        }
    }
}
