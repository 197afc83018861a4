//! Trackable resources: what a job holds, as accounts count it.

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mb: u64,
    pub nodes: u64,
    pub billing: u64,
    /// Sorted by name and without zeros: `gres/gpu`, `gres/gpu:a100`, `license/matlab`.
    pub others: Vec<(Name, u64)>,
}

impl Tres {
    /// Every resource under Slurm's name for it, in the order that `scontrol` prints.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let fixed = [("cpu", self.cpus), ("mem", self.memory_mb), ("node", self.nodes), ("billing", self.billing)];
        fixed.into_iter().chain(self.others.iter().map(|(name, count)| (name.as_str(), *count)))
    }

    pub fn get(&self, name: &str) -> u64 {
        match name {
            "cpu" => self.cpus,
            "mem" => self.memory_mb,
            "node" => self.nodes,
            "billing" => self.billing,
            _ => self.others.iter().find(|(each, _)| each == name).map_or(0, |&(_, count)| count),
        }
    }

    pub fn add_other(&mut self, name: Name, count: u64) {
        match self.others.binary_search_by(|(each, _)| each.cmp(&name)) {
            Ok(index) => self.others[index].1 = self.others[index].1.saturating_add(count),
            Err(index) if count > 0 => {
                // Every job has one, with hardly ever more than two entries.
                self.others.reserve_exact(1);
                self.others.insert(index, (name, count));
            }
            Err(_) => {}
        }
    }
}
