//! A GPU as the node's line describes it.

use serde::{Deserialize, Serialize};

use super::{card, roll};
use crate::model::{IndexSet, Name, NodeSpec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub files: Vec<Name>,
    pub cores: IndexSet,
    /// The number by which its runtime is taken to know it if no driver says.
    pub(super) ordinal: u32,
}

/// The node's GPUs by position. The controller has put those that were detected into `node`.
pub fn of(node: &NodeSpec) -> Vec<Gpu> {
    let numbered = (0..).zip(roll::positions(node)).map(|(position, (_, device))| {
        let device = device.cloned().unwrap_or_default();
        let minor = device.files.first().and_then(|file| file.strip_prefix(card::NVIDIA_FILE)?.parse().ok());
        Gpu { files: device.files, cores: device.cores, ordinal: minor.unwrap_or(position) }
    });
    numbered.collect()
}
