//! The kinds of GPU job that this cluster sees, and how many GPUs they could not use.

use crate::model::GPU;
use crate::scheduler::topology::{CPU, MEMORY, Machine};

/// Enough for the common kinds; a rare one gives way to the next newcomer.
const KINDS: usize = 128;
/// Counts are halved when they reach this in all, so that the mix follows the workload.
const MEMORY_SPAN: u64 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct JobMix {
    /// The CPUs, memory and GPUs that a job takes of one node, and how often that was asked for.
    kinds: Vec<([i64; 3], u64)>,
    seen: u64,
}

impl JobMix {
    pub fn learn(&mut self, need: [i64; 3], jobs: u64) {
        if need[2] == 0 {
            return;
        }
        let jobs = jobs.min(MEMORY_SPAN / 10);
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
        if self.seen >= MEMORY_SPAN {
            self.kinds.iter_mut().for_each(|(_, count)| *count = count.div_ceil(2));
            self.seen /= 2;
        }
    }

    /// How much more GPU capacity is stranded once `taken` is gone from `free`.
    pub fn stranding(&self, machine: &Machine, free: &[i64], taken: &[i64]) -> i64 {
        let before = summary(machine, free);
        if before[2] == 0 {
            return 0;
        }
        let taken = summary(machine, taken);
        let all = machine.count(GPU, &machine.capacity);
        self.stranded([0, 1, 2].map(|resource| before[resource] - taken[resource]), all) - self.stranded(before, all)
    }

    /// The free GPUs, once for each job seen that could not start there. One job that takes `all` of a node's GPUs is
    /// taken as seen, so that a new cluster keeps nodes whole too.
    fn stranded(&self, free: [i64; 3], all: i64) -> i64 {
        let shut_out =
            self.kinds.iter().filter(|(need, _)| need[0] > free[0] || need[1] > free[1] || need[2] > free[2]);
        free[2].saturating_mul(shut_out.map(|(_, count)| *count as i64).sum::<i64>() + i64::from(free[2] < all))
    }
}

/// CPUs, memory, and GPUs of all kinds.
pub fn summary(machine: &Machine, amounts: &[i64]) -> [i64; 3] {
    [amounts[CPU], amounts[MEMORY], machine.count(GPU, amounts)]
}
