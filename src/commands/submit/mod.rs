//! Commands that submit and cancel jobs.

mod described;
mod grid;
mod lsf;
pub mod options;
mod recover;
mod sbatch;
mod scancel;
mod script;
mod scrontab;

pub use described::Described;
pub use grid::{Row as QsubRow, tables as qsub_tables};
pub use recover::recover;
pub use sbatch::estimate;

use super::Command;

pub(super) const COMMANDS: &[Command] = &[
    Command { name: "sbatch", describe: || options::describe(options::Tool::Sbatch), run: sbatch::run },
    Command { name: "scancel", describe: scancel::describe, run: scancel::run },
    Command { name: "scrontab", describe: scrontab::describe, run: scrontab::run },
    Command { name: "qsub", describe: grid::qsub::describe, run: grid::qsub::run },
    Command { name: "qstat", describe: grid::qstat::describe, run: grid::qstat::run },
    Command { name: "qdel", describe: grid::qdel::describe, run: grid::qdel::run },
];
