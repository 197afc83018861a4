//! GPUs in parts: shards, and MPS. A job's parts are all of one GPU, which no job then gets whole.

use super::inventory::{Division, FIRST_GRES, Machine, amount};
use crate::model::{GPU, Grant, GresGrant, GresSpec, MPS, divides_gpus};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Free,
    Whole,
    /// The position of a pool, and how many of its parts are held.
    Parts(usize, i64),
}

/// What is held of each of a node's GPUs.
pub struct Occupancy<'a> {
    machine: &'a Machine,
    gpus: Vec<Use>,
}

impl Machine {
    pub(super) fn divide(&self) -> Vec<Division> {
        let each_gpu = |(position, pool)| self.device_range(position).map(move |gpu| (gpu, pool));
        let gpus: Vec<(u32, &GresSpec)> = self.pools(GPU).flat_map(each_gpu).collect();
        let division = |(position, pool): (usize, &GresSpec)| {
            let listed = |&(gpu, _): &(u32, _)| {
                let files = self.device(GPU, gpu).map_or(&[][..], |device| &device.files);
                pool.parts.iter().filter(|(file, _)| files.contains(file)).map(|&(_, count)| amount(count)).sum()
            };
            let mut parts: Vec<i64> = gpus.iter().map(listed).collect();
            if parts.iter().all(|&count| count == 0) {
                let is_of_type = |whole: &GresSpec| pool.kind.is_some() && whole.kind == pool.kind;
                let has_type = gpus.iter().any(|(_, whole)| is_of_type(whole));
                let own: Vec<_> = gpus.iter().filter(|(_, whole)| !has_type || is_of_type(whole)).collect();
                let (total, among) = (amount(pool.count), own.len() as i64);
                for (rank, (gpu, _)) in (0..).zip(own) {
                    parts[*gpu as usize] = total / among + i64::from(rank < total % among);
                }
            }
            Division { position, parts, one_gpu: pool.one_gpu.unwrap_or(pool.name == MPS) }
        };
        let is_parts = |pool: &GresSpec| divides_gpus(&pool.name) && !pool.inexhaustible && !gpus.is_empty();
        (FIRST_GRES..).zip(&self.spec.gres).filter(|(_, pool)| is_parts(pool)).map(division).collect()
    }

    pub fn division(&self, position: usize) -> Option<&Division> {
        self.divisions.iter().find(|division| division.position == position)
    }

    /// How many parts each GPU that is in service has.
    pub fn parts<'a>(&'a self, division: &'a Division) -> impl Iterator<Item = (u32, i64)> {
        (0..).zip(division.parts.iter().copied()).filter(|(gpu, _)| !self.withheld.contains(*gpu))
    }

    /// The most of a pool that one job can have.
    pub fn most_of_pool(&self, position: usize) -> i64 {
        let of_one_gpu = self.division(position).map(|division| self.parts(division).map(|(_, parts)| parts).max());
        of_one_gpu.map_or(i64::MAX, Option::unwrap_or_default).min(self.capacity[position])
    }

    /// The parts that the whole GPUs in `amounts` take with them. Which GPUs they are is not known, so it is the least.
    pub fn parts_of_whole_gpus(&self, division: &Division, amounts: &[i64]) -> i64 {
        let of_pool = |(position, _)| {
            let range = self.device_range(position);
            let least = self.parts(division).filter(|(gpu, _)| range.contains(gpu)).map(|(_, parts)| parts).min();
            amounts[position].max(0) * least.unwrap_or(0)
        };
        self.pools(GPU).map(of_pool).sum::<i64>().min(self.capacity[division.position])
    }

    /// `None` if no GPU of the node can be had in parts.
    pub fn whole_gpus_left<'g>(&self, grants: impl Iterator<Item = &'g Grant>) -> Option<i64> {
        let held = (!self.divisions.is_empty()).then(|| self.occupancy(grants))?;
        Some(self.pools(GPU).map(|(position, _)| held.whole_gpus(position)).sum())
    }

    pub fn add_parts_of_gpus(&self, amounts: &mut [i64]) {
        for division in &self.divisions {
            amounts[division.position] += self.parts_of_whole_gpus(division, amounts);
        }
    }

    /// The pool that parts count in: that of their type, or else the first of their name.
    pub(super) fn pool_of_parts(&self, held: &GresGrant) -> Option<usize> {
        let pools = self.pools(&held.name).filter(|(_, pool)| !pool.inexhaustible);
        pools.min_by_key(|(_, pool)| pool.kind != held.kind).map(|(position, _)| position)
    }

    pub fn occupancy<'g>(&self, grants: impl Iterator<Item = &'g Grant>) -> Occupancy<'_> {
        let mut gpus = vec![Use::Free; self.divisions.first().map_or(0, |division| division.parts.len())];
        for held in grants.flat_map(|grant| &grant.gres).filter(|held| held.name == GPU || divides_gpus(&held.name)) {
            for gpu in held.devices.iter() {
                let Some(used) = gpus.get_mut(gpu as usize) else { continue };
                *used = match (self.pool_of_parts(held).filter(|_| held.name != GPU), *used) {
                    (Some(pool), Use::Free) => Use::Parts(pool, amount(held.count)),
                    (Some(pool), Use::Parts(other, count)) if pool == other => {
                        Use::Parts(pool, count + amount(held.count))
                    }
                    _ => Use::Whole,
                };
            }
        }
        Occupancy { machine: self, gpus }
    }
}

impl Occupancy<'_> {
    /// How many GPUs of a pool can be had whole.
    pub fn whole_gpus(&self, position: usize) -> i64 {
        let is_free = |gpu: &u32| self.gpus[*gpu as usize] == Use::Free && !self.machine.withheld.contains(*gpu);
        self.machine.device_range(position).filter(is_free).count() as i64
    }

    /// The most parts that a job can get.
    pub fn most_parts(&self, division: &Division) -> i64 {
        self.rooms(division).map(|(_, room)| room).max().unwrap_or(0)
    }

    /// The GPU for so many parts, and how many it has in all: the fullest with room, which leaves the most whole.
    pub fn gpu_for(&self, division: &Division, count: i64) -> Option<(u32, u64)> {
        let roomy = self.rooms(division).filter(|&(_, room)| room >= count);
        let (gpu, _) = roomy.min_by_key(|&(gpu, room)| (self.gpus[gpu as usize] == Use::Free, room, gpu))?;
        Some((gpu, division.parts[gpu as usize] as u64))
    }

    fn rooms<'d>(&'d self, division: &'d Division) -> impl Iterator<Item = (u32, i64)> {
        let is_divided = |used: &Use| matches!(used, Use::Parts(pool, _) if *pool == division.position);
        let may_divide_another = !division.one_gpu || !self.gpus.iter().any(is_divided);
        self.machine.parts(division).filter_map(move |(gpu, parts)| match self.gpus[gpu as usize] {
            Use::Free if may_divide_another => Some((gpu, parts)),
            Use::Parts(pool, held) if pool == division.position => Some((gpu, parts - held)),
            _ => None,
        })
    }
}
