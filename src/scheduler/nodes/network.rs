//! The switches, with nodes by their positions.

use crate::model::{IndexSet, Name, Switch};

/// Empty without a topology.
#[derive(Debug, Default)]
pub struct Network {
    /// The level of each switch, and the nodes beneath it. The nodes of no switch count as under one of their own.
    pub switches: Vec<(u32, IndexSet)>,
    /// For each node, the position of the first leaf switch that has it.
    leaves: Vec<usize>,
}

impl Network {
    pub fn new(switches: &[Switch], node_count: usize, find: impl Fn(&Name) -> Option<usize>) -> Self {
        if switches.is_empty() {
            return Self::default();
        }
        let beneath = |switch: &Switch| switch.nodes.iter().filter_map(&find).map(|node| node as u32).collect();
        let mut switches: Vec<(u32, IndexSet)> = switches.iter().map(|each| (each.level, beneath(each))).collect();
        let leaf_of = |node| switches.iter().position(|(level, nodes)| *level == 0 && nodes.contains(node));
        let leaves: Vec<_> = (0..node_count as u32).map(|node| leaf_of(node).unwrap_or(switches.len())).collect();
        let left_out = (0..).zip(&leaves).filter(|(_, leaf)| **leaf == switches.len()).map(|(node, _)| node).collect();
        switches.push((0, left_out));
        Self { switches, leaves }
    }

    pub fn is_known(&self) -> bool {
        !self.switches.is_empty()
    }

    pub fn leaf_of(&self, node: usize) -> usize {
        self.leaves.get(node).copied().unwrap_or(0)
    }

    /// How many leaf switches the nodes are under.
    pub fn spanned_by(&self, nodes: impl Iterator<Item = usize>) -> u32 {
        nodes.map(|node| self.leaf_of(node) as u32).collect::<IndexSet>().len() as u32
    }
}
