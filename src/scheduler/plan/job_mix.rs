//! The kinds of GPU job that this cluster sees, and how many GPUs they could not use.

use crate::model::GPU;
use crate::scheduler::nodes::{Footprint, Machine};

/// Enough for the common kinds; a new kind then replaces the rarest.
const KINDS: usize = 128;
/// Counts are halved when they reach this in all, so that the mix follows the workload.
const HALVING_COUNT: u64 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct JobMix {
    /// What a job takes of one node, and how often that was asked for.
    kinds: Vec<(Footprint, u64)>,
    seen: u64,
}

impl JobMix {
    pub fn learn(&mut self, need: Footprint, jobs: u64) {
        if need.gpus == 0 {
            return;
        }
        let jobs = jobs.min(HALVING_COUNT / 10);
        let known = self.kinds.iter().position(|(kind, _)| *kind == need);
        let index = known.unwrap_or_else(|| {
            if let Some(rarest) = (0..self.kinds.len()).min_by_key(|&index| self.kinds[index].1)
                && self.kinds.len() >= KINDS
            {
                self.kinds.swap_remove(rarest);
            }
            self.kinds.push((need, 0));
            self.kinds.len() - 1
        });
        self.kinds[index].1 += jobs;
        self.seen += jobs;
        if self.seen >= HALVING_COUNT {
            for (_, count) in self.kinds.iter_mut() {
                *count = count.div_ceil(2);
            }
            self.seen /= 2;
        }
    }

    /// How much more GPU capacity is stranded once `taken` is gone from `free`.
    pub fn stranding(&self, machine: &Machine, free: &[i64], taken: &[i64]) -> i64 {
        let before = Footprint::of(machine, free);
        if before.gpus == 0 {
            return 0;
        }
        let taken = Footprint::of(machine, taken);
        let all = machine.count(GPU, &machine.capacity);
        self.stranded(before.minus(taken), all) - self.stranded(before, all)
    }

    /// The free GPUs, counted once for each past job that could not start in `free`. One job that needs `all` of the
    /// node's GPUs is always counted, so that a cluster without a history keeps nodes whole too.
    fn stranded(&self, free: Footprint, all: i64) -> i64 {
        let shut_out = self.kinds.iter().filter(|(need, _)| need.exceeds_in_any(free));
        free.gpus.saturating_mul(shut_out.map(|(_, count)| *count as i64).sum::<i64>() + i64::from(free.gpus < all))
    }
}
