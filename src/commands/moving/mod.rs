//! Moving a site from Slurm. The export keeps what Slurm's commands print, as they print it; the import makes sense of it.

mod accounts;
mod arguments;
mod export;
mod file;
mod history;
mod import;
mod queue;
mod replay;
mod site;
mod slurm;
#[cfg(test)]
mod tests;
mod usage;
mod values;

pub use replay::Past;

use super::Command;

pub(super) const COMMANDS: &[Command] = &[
    Command { name: export::NAME, describe: export::describe, run: export::run },
    Command { name: import::NAME, describe: import::describe, run: import::run },
];
