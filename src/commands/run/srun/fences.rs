//! PMIx at `srun`: joins the nodes' parts of each fence, and passes questions about a rank to its node.

use std::collections::{HashMap, VecDeque};

use crate::model::{Bytes, IndexSet};
use crate::protocol::step::Pmix;

pub struct Fences {
    /// Those of each node.
    ranks: Vec<IndexSet>,
    /// By the ranges of their ranks.
    open: HashMap<Vec<(u32, u32)>, Parts>,
}

/// What each node has brought to the fences of one set of ranks that are not complete.
type Parts = HashMap<usize, VecDeque<Bytes>>;

impl Fences {
    pub fn new(ranks: Vec<IndexSet>) -> Self {
        Self { ranks, open: HashMap::new() }
    }

    /// Returns what is to be sent, and to which nodes.
    pub fn route(&mut self, from: usize, message: Pmix) -> Option<(Vec<usize>, Pmix)> {
        match message {
            Pmix::Fence { ranks, data } => {
                let nodes = self.nodes_of(&ranks);
                let parts = self.open.entry(ranks.ranges().to_vec()).or_default();
                parts.entry(from).or_default().push_back(data);
                if !nodes.iter().all(|node| parts.contains_key(node)) {
                    return None;
                }
                let data: Vec<u8> =
                    nodes.iter().filter_map(|node| parts.get_mut(node)?.pop_front()).flatten().collect();
                parts.retain(|_, later| !later.is_empty());
                self.open.retain(|_, parts| !parts.is_empty());
                Some((nodes, Pmix::Fence { ranks, data: data.into() }))
            }
            Pmix::Ask { rank, ticket, .. } => Some(match self.ranks.iter().position(|own| own.contains(rank)) {
                Some(node) => (vec![node], Pmix::Ask { rank, ticket, asker: from as u32 }),
                None => (vec![from], Pmix::Answer { ticket, asker: from as u32, data: None }),
            }),
            Pmix::Answer { asker, .. } => {
                ((asker as usize) < self.ranks.len()).then(|| (vec![asker as usize], message))
            }
        }
    }

    /// Whether a fence waits for this node.
    pub fn awaits(&self, node: usize) -> bool {
        let is_among = |ranks: &[(u32, u32)]| self.ranks[node].intersects(&ranks.to_vec().into());
        self.open.iter().any(|(ranks, parts)| !parts.contains_key(&node) && is_among(ranks))
    }

    fn nodes_of(&self, ranks: &IndexSet) -> Vec<usize> {
        (0..self.ranks.len()).filter(|&node| self.ranks[node].intersects(ranks)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_waits_for_the_nodes_of_its_ranks_and_for_no_other() {
        let mut fences =
            Fences::new(vec![[0, 1].into_iter().collect(), [2].into_iter().collect(), [3].into_iter().collect()]);
        let part = |data: &str| Pmix::Fence { ranks: [1, 3].into_iter().collect(), data: Bytes::from(data) };
        assert!(fences.route(2, part("c")).is_none() && fences.route(2, part("next")).is_none());
        assert_eq!([0, 1, 2].map(|node| fences.awaits(node)), [true, false, false]);
        assert_eq!(fences.route(0, part("a")), Some((vec![0, 2], part("ac"))));
        assert_eq!(fences.route(0, part("b")), Some((vec![0, 2], part("bnext"))));
        assert!(!fences.awaits(0));
    }
}
