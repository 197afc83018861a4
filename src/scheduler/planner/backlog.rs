//! How much work each user has waiting, so that work which is cut into pieces counts as the whole that it is.

use foldhash::HashMap;

use crate::model::Seconds;
use crate::model::text::duration::DAY;
use crate::scheduler::plan::Outline;

/// So many piles above a job's own hold jobs like it.
const LARGER_PILES: u32 = 2;

/// By owner. Each has a pile for each power of two, so a look costs the same however many jobs wait.
#[derive(Clone, Default)]
pub struct Backlog(HashMap<u32, Vec<Pile>>);

/// A job's share of the cluster times its time limit. It is a whole number so that sums do not drift.
#[derive(Clone, Copy, Debug)]
pub struct Work(u64);

/// Jobs whose work has the same logarithm.
#[derive(Clone)]
struct Pile {
    log: u32,
    jobs: u64,
    work: u128,
}

impl Work {
    pub fn of(job: Outline, length: Seconds) -> Self {
        Self(((job.share * length.min(365 * DAY) as f64 * 1024.0).ceil() as u64).max(1))
    }
}

impl Backlog {
    pub fn add(&mut self, owner: u32, Work(each): Work, jobs: u64) {
        let (piles, work) = (self.0.entry(owner).or_default(), u128::from(each) * u128::from(jobs));
        match piles.iter_mut().find(|pile| pile.log == each.ilog2()) {
            Some(pile) => (pile.jobs, pile.work) = (pile.jobs + jobs, pile.work + work),
            None => piles.push(Pile { log: each.ilog2(), jobs, work }),
        }
    }

    pub fn remove(&mut self, owner: u32, Work(each): Work, jobs: u64) {
        let Some(piles) = self.0.get_mut(&owner) else { return };
        if let Some(pile) = piles.iter_mut().find(|pile| pile.log == each.ilog2()) {
            (pile.jobs, pile.work) = (pile.jobs - jobs, pile.work - u128::from(each) * u128::from(jobs));
        }
        piles.retain(|pile| pile.jobs > 0);
    }

    /// How many more jobs like this one its owner has waiting. A smaller job counts by its part of this one's work, and
    /// a larger one as one. Far larger jobs do not count, so that they do not hold up their owner's quick test.
    pub fn others_like(&self, owner: u32, Work(own): Work) -> f64 {
        let piles = self.0.get(&owner).into_iter().flatten().filter(|pile| pile.log <= own.ilog2() + LARGER_PILES);
        (piles.map(|pile| (pile.work as f64 / own as f64).min(pile.jobs as f64)).sum::<f64>() - 1.0).max(0.0)
    }
}
