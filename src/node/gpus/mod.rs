//! A node's GPUs: what their drivers say of them, which card each position means, and how a job is told of its own.

mod amd;
mod card;
mod naming;
mod nvidia;
mod reader;
mod roll;
mod verdict;

use serde::{Deserialize, Serialize};

pub use self::card::{GpuProcess, Reading, Survey};
pub use self::naming::{Exposure, expose};
pub use self::reader::{READER_FLAG, detect, serve_readings};
pub use self::roll::Roll;
pub use self::verdict::{Verdict, judge};
use crate::model::{GPU, IndexSet, Name, NodeSpec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub files: Vec<Name>,
    pub cores: IndexSet,
    /// The number by which its runtime is taken to know it if no driver says.
    ordinal: u32,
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

/// Whether there is any call to ask a driver.
pub fn are_expected(node: &NodeSpec) -> bool {
    node.detect_gpus || node.gres.iter().any(|pool| pool.name == GPU && pool.count > 0)
}
