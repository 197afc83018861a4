//! A node's GPUs: what their drivers say of them, which card each position means, and how a job is told of its own.

mod amd;
mod card;
mod gpu;
mod naming;
mod nvidia;
mod reader;
mod roll;
mod verdict;

pub use self::card::{GpuProcess, Reading, Survey};
pub use self::gpu::{Gpu, of};
pub use self::naming::{Exposure, expose};
pub use self::reader::{READER_FLAG, detect, serve_readings};
pub use self::roll::Roll;
pub use self::verdict::{Verdict, judge};
use crate::model::{GPU, NodeSpec};

/// Whether there is any call to ask a driver.
pub fn are_expected(node: &NodeSpec) -> bool {
    node.detect_gpus || node.gres.iter().any(|pool| pool.name == GPU && pool.count > 0)
}
