//! Which rank runs where.

use crate::commands::submit::options::Distribution;
use crate::model::{Grant, Name};

/// The longest value that PMI passes on.
const LONGEST_MAPPING: usize = 1000;

/// The ranks on each node, given how many tasks each runs.
pub fn number(counts: &[u32], distribution: Distribution) -> Vec<Vec<u32>> {
    let at_a_time = match distribution {
        Distribution::Block | Distribution::Arbitrary => u32::MAX,
        Distribution::Cyclic => 1,
        Distribution::Plane(size) => size.max(1),
    };
    let mut ranks = vec![Vec::new(); counts.len()];
    let (mut next, total) = (0, counts.iter().sum());
    while next < total {
        for (own, count) in ranks.iter_mut().zip(counts) {
            let taken = at_a_time.min(count - own.len() as u32);
            own.extend(next..next + taken);
            next += taken;
        }
    }
    ranks
}

/// The ranks on each of these nodes, given the node of each rank.
pub fn as_listed(nodes: &[Grant], hosts: &[Name]) -> Vec<Vec<u32>> {
    let ranks_on =
        |grant: &Grant| (0..).zip(hosts).filter(|(_, host)| **host == grant.node).map(|(rank, _)| rank).collect();
    nodes.iter().map(ranks_on).collect()
}

/// `(vector,(FIRST_NODE,NODES,TASKS_ON_EACH),...)`. Empty if too long: MPI then compares host names.
pub fn pmi_mapping(ranks: &[Vec<u32>]) -> String {
    let mut places: Vec<(u32, usize)> =
        ranks.iter().enumerate().flat_map(|(node, own)| own.iter().map(move |rank| (*rank, node))).collect();
    places.sort_unstable();
    let runs: Vec<(usize, usize)> = places.chunk_by(|a, b| a.1 == b.1).map(|run| (run[0].1, run.len())).collect();
    let blocks = runs.chunk_by(|a, b| b.0 == a.0 + 1 && a.1 == b.1);
    let blocks: String = blocks.map(|block| format!(",({},{},{})", block[0].0, block.len(), block[0].1)).collect();
    if blocks.len() > LONGEST_MAPPING { String::new() } else { format!("(vector{blocks})") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uneven_nodes_are_numbered_in_each_way() {
        assert_eq!(number(&[4, 2], Distribution::Block), [vec![0, 1, 2, 3], vec![4, 5]]);
        assert_eq!(number(&[4, 2], Distribution::Cyclic), [vec![0, 2, 4, 5], vec![1, 3]]);
        assert_eq!(number(&[5, 1], Distribution::Plane(2)), [vec![0, 1, 3, 4, 5], vec![2]]);
    }

    #[test]
    fn the_mapping_joins_neighbours_that_are_alike() {
        assert_eq!(pmi_mapping(&number(&[2, 2, 1], Distribution::Block)), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(pmi_mapping(&number(&[2, 2], Distribution::Cyclic)), "(vector,(0,2,1),(0,2,1))");
    }
}
