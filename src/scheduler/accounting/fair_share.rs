//! From shares and usage to each association's fair-share factor.

use foldhash::HashMap;

use super::books::Accounting;
use super::shares::Shares;
use super::weights::Formula;
use crate::model::Timestamp;
use crate::model::accounts::{Amounts, Share, Standing};

/// An association as the formulas see it. Parents come before their children.
#[derive(Clone, Copy)]
struct Entrant {
    parent: Option<usize>,
    share: Share,
    is_user: bool,
}

struct Contest {
    entrants: Vec<Entrant>,
    standings: Vec<Standing>,
    /// For each account, those who compete directly beneath it. One that has `fairshare=parent` passes them up.
    rivals: Vec<Vec<usize>>,
    /// For each entrant, the account beneath which it competes.
    arena: Vec<usize>,
}

impl Shares {
    pub fn of(accounting: &Accounting, now: Timestamp) -> Self {
        let tree = &accounting.tree;
        let entrants = tree.branches.iter();
        let mut entrants: Vec<_> = entrants
            .map(|each| Entrant { parent: each.parent, share: each.rules.share, is_user: each.key.user.is_some() })
            .collect();
        let mut usage = vec![0.0; entrants.len()];
        let mut guests = HashMap::default();
        let is_bare = tree.is_bare();
        for (member, meter) in accounting.ledger.members() {
            let charged = match tree.charged(member) {
                Some(branch) if !is_bare || entrants[branch].is_user => branch,
                _ if is_bare => *guests.entry(member.user.clone()).or_insert_with(|| {
                    entrants.push(Entrant { parent: Some(0), share: Share::default(), is_user: true });
                    usage.push(0.0);
                    usage.len() - 1
                }),
                _ => continue,
            };
            usage[charged] += meter.decayed(now, Amounts::billed);
        }
        let mut contest = Contest::new(entrants, usage);
        match accounting.weights.formula {
            Formula::FairTree => contest.fair_tree(),
            formula => contest.classic(formula, f64::from(accounting.config.priority.dampening.max(1))),
        }
        Self { standings: contest.standings, guests, stranger: f64::from(is_bare) }
    }
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Contest {
    fn new(entrants: Vec<Entrant>, mut usage: Vec<f64>) -> Self {
        for (index, entrant) in entrants.iter().enumerate().rev() {
            if let Some(parent) = entrant.parent {
                usage[parent] += usage[index];
            }
        }
        let mut arena = vec![0; entrants.len()];
        let mut rivals = vec![Vec::new(); entrants.len()];
        for (index, entrant) in entrants.iter().enumerate() {
            let Some(parent) = entrant.parent else { continue };
            arena[index] = if entrants[parent].share == Share::Parent { arena[parent] } else { parent };
            rivals[arena[index]].push(index);
        }
        let standing = |&own: &f64| Standing { usage: own, norm_usage: ratio(own, usage[0]), ..Standing::default() };
        Self { standings: usage.iter().map(standing).collect(), entrants, rivals, arena }
    }

    /// Each entrant's part of the shares in its arena. `None` for `fairshare=parent`.
    fn parts(&self) -> Vec<Option<f64>> {
        let count = |index: usize| match self.entrants[index].share {
            Share::Count(count) => Some(f64::from(count)),
            Share::Parent => None,
        };
        let totals: Vec<f64> =
            self.rivals.iter().map(|rivals| rivals.iter().filter_map(|&rival| count(rival)).sum()).collect();
        (0..self.entrants.len()).map(|index| Some(ratio(count(index)?, totals[self.arena[index]]))).collect()
    }

    fn fair_tree(&mut self) {
        for (index, part) in self.parts().into_iter().enumerate().skip(1) {
            let above = self.standings[self.arena[index]];
            let standing = &mut self.standings[index];
            standing.norm_shares = part.unwrap_or(above.norm_shares);
            standing.effective_usage = ratio(standing.usage, above.usage);
            standing.level = match part {
                None => self.entrants[index].is_user.then_some(f64::INFINITY),
                Some(0.0) => Some(0.0),
                Some(part) => Some(part / standing.effective_usage),
            };
        }
        if let Some(root) = self.standings.first_mut() {
            root.effective_usage = 1.0;
            let users = self.entrants.iter().filter(|entrant| entrant.is_user).count();
            self.rank(&[0], false, &mut Ranking { users, left: users, rank: users });
        }
    }

    /// Ranks all the users beneath some accounts that tie. Its depth is that of the tree, which is bounded.
    fn rank(&mut self, accounts: &[usize], mut ties_with_last: bool, ranking: &mut Ranking) {
        // Single precision, so that rounding in the decay does not break a tie.
        let keyed = |&index: &usize| Some((self.standings[index].level? as f32, self.entrants[index].is_user, index));
        let mut rivals: Vec<_> = accounts.iter().flat_map(|&account| &self.rivals[account]).filter_map(keyed).collect();
        rivals.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        for equals in rivals.chunk_by(|a, b| a.0 == b.0) {
            let (users, accounts) = equals.split_at(equals.partition_point(|(_, is_user, _)| *is_user));
            for &(_, _, user) in users {
                self.standings[user].factor = Some(ranking.next(ties_with_last));
                ties_with_last = true;
            }
            let accounts: Vec<usize> = accounts.iter().map(|&(_, _, account)| account).collect();
            if !accounts.is_empty() {
                self.rank(&accounts, ties_with_last, ranking);
            }
            ties_with_last = false;
        }
    }

    fn classic(&mut self, formula: Formula, dampening: f64) {
        let parts = self.parts();
        let counted = |&rival: &usize| parts[rival].map(|_| self.standings[rival].norm_usage);
        let rivals_usage: Vec<f64> = self.rivals.iter().map(|rivals| rivals.iter().filter_map(counted).sum()).collect();
        for (index, part) in parts.into_iter().enumerate() {
            let arena = self.arena[index];
            let (above, own) = (self.standings[arena], self.standings[index].norm_usage);
            let norm_shares = if index == 0 { 1.0 } else { above.norm_shares * part.unwrap_or(1.0) };
            let effective_usage = match part {
                _ if index == 0 => 1.0,
                _ if arena == 0 => own,
                None => above.effective_usage,
                Some(part) if formula == Formula::Classic => own + (above.effective_usage - own) * part,
                Some(_) => depth_oblivious(&above, rivals_usage[arena], own, norm_shares),
            };
            let factor = if norm_shares > 0.0 { libm::exp2(-effective_usage / norm_shares / dampening) } else { 0.0 };
            self.standings[index] =
                Standing { norm_shares, effective_usage, factor: Some(factor), ..self.standings[index] };
        }
    }
}

/// The effective usage under `DEPTH_OBLIVIOUS`: a child's own excess counts less the further its parent errs the
/// other way.
fn depth_oblivious(above: &Standing, rivals_usage: f64, usage: f64, shares: f64) -> f64 {
    if [shares, above.norm_shares, above.effective_usage, usage].contains(&0.0) {
        return usage;
    }
    let parent = above.effective_usage / above.norm_shares;
    let local = ratio(usage / shares, rivals_usage / above.norm_shares);
    let lean = libm::log(parent);
    let damping = if lean * libm::log(local) >= 0.0 { 1.0 } else { 1.0 / (1.0 + (5.0 * lean).powi(2)) };
    parent * libm::pow(local, damping) * shares
}

/// Hands out factors from 1 downwards. Those who tie share the best of their places.
struct Ranking {
    users: usize,
    left: usize,
    rank: usize,
}

impl Ranking {
    fn next(&mut self, ties_with_last: bool) -> f64 {
        if !ties_with_last {
            self.rank = self.left;
        }
        self.left -= 1;
        self.rank as f64 / self.users as f64
    }
}
