//! Commands that submit and cancel jobs.

pub mod options;
mod sbatch;
mod scancel;
mod script;

pub use sbatch::{check_cluster, estimate};

use super::Command;

pub(super) const COMMANDS: &[Command] = &[
    Command { name: "sbatch", describe: || options::describe(options::Tool::Sbatch), run: sbatch::run },
    Command { name: "scancel", describe: scancel::describe, run: scancel::run },
];
