//! Commands that set a machine up: its first configuration, the check of it, the manuals and the shell completions.

mod compatibility;
mod completions;
mod doctor;
mod examples;
mod init;
mod machine;
mod manuals;
mod roff;

pub use init::write_key;
pub use machine::{memory_per_cpu, node_line, own_node_line, survey};

use super::Command;

pub(super) const COMMANDS: &[Command] = &[
    Command { name: "init", describe: init::describe, run: init::run },
    Command { name: "doctor", describe: doctor::describe, run: doctor::run },
    Command { name: "compatibility", describe: compatibility::describe, run: compatibility::run },
    Command { name: "manuals", describe: manuals::describe, run: manuals::run },
    Command { name: "completions", describe: completions::describe, run: completions::run },
];

/// The commands that other schedulers have too, and that links make available under their own names.
pub const LINKED: &[&str] = &[
    "qdel",
    "qstat",
    "qsub",
    "sacct",
    "sacctmgr",
    "salloc",
    "sattach",
    "sbatch",
    "sbcast",
    "scancel",
    "scontrol",
    "scrontab",
    "sdiag",
    "seff",
    "sinfo",
    "slurmrestd",
    "sprio",
    "squeue",
    "sreport",
    "srun",
    "sshare",
    "sstat",
];
